"""The one pure step, shared by the live decider, recovery, `explain` and `replay`.

The same inputs, with the same `now`, always give the same events.
"""

from bisect import insort
from hashlib import blake2b
from typing import Any, NamedTuple

from msgspec import Struct, msgpack

from tidebook.domain.autoscaler import decide as autoscaler
from tidebook.domain.autoscaler.state import Autoscaler, policy_named
from tidebook.domain.errors import BadInput
from tidebook.domain.events import Checkpointed, Event, Faulted, Removed
from tidebook.domain.machine import RESEND_S, Rules, State
from tidebook.domain.observations import MAX_SKEW_S, Declaration, Lag, Observation, Removal, Reset, Sample, Skip
from tidebook.domain.pool import decide as pool
from tidebook.domain.pool.observations import PoolDeclaration, PoolMessage
from tidebook.domain.pool.state import Pool

CHECKPOINT_S = 600
MAX_SOURCES = 256
# Sample times kept per source, to know a repeat by. A sample older than all of them is dropped.
REMEMBERED = 64
FORGET_SOURCE_S = 600
_MAX_ROUNDS = 50
CLOCK_WAS_WRONG = "the clock was wrong, and has been set"

Seen = Observation | PoolMessage
_encode = msgpack.Encoder().encode
# The two machines: the state that each declaration starts, and that state's rules.
_DECLARED: dict[type, Any] = {Declaration: Autoscaler, PoolDeclaration: Pool}
_RULES: dict[type, Rules] = {Autoscaler: autoscaler, Pool: pool}


class Undeclared(BadInput):
    """An input for a workload that has not been declared, or not yet."""


class FromTheFuture(BadInput):
    pass


class Input(Struct, array_like=True, gc=False):
    seq: int
    now: float
    seen: Seen


class Fact(NamedTuple):
    """An event, with its place in the stream."""

    version: int
    at: float
    # The last input before it.
    seq: int
    event: Event
    # The state that a checkpoint seals.
    snapshot: bytes | None = None


def digest(data: bytes) -> str:
    return blake2b(data, digest_size=16).hexdigest()


class Stream(Struct):
    """One autoscaler's or pool's state, and how far its inputs and events have come."""

    name: str
    state: Autoscaler | Pool | None = None
    seq: int = 0
    version: int = 0
    now: float = 0.0
    input_at: float = 0.0
    inputs_digest: bytes = b""
    active_s: float = 0.0
    sampled_at: dict[str, list[float]] = {}
    # The newest sample of any source that has been forgotten.
    forgotten_at: float = 0.0
    # What was ordered when the state was dropped. An outside executor has no other way to tell the next one.
    last_count: int | None = None

    @classmethod
    def restore(cls, snapshot: bytes) -> "Stream":
        return msgpack.decode(snapshot, type=cls)

    def snapshot(self) -> bytes:
        return _encode(self)

    @property
    def autoscaler(self) -> Autoscaler | None:
        return self.state if isinstance(self.state, Autoscaler) else None

    @property
    def pool(self) -> Pool | None:
        return self.state if isinstance(self.state, Pool) else None

    @property
    def deadline(self) -> float | None:
        if type(state := self.state) is not Autoscaler:
            return state.review_at if state else None
        tick, review = state.tick_at, state.review_at
        return review if tick is None or (review is not None and review < tick) else tick

    def advance(self, now: float) -> list[Fact]:
        """Fires every timer that is due, each at its own deadline."""
        facts: list[Fact] = []
        while (due := self.deadline) is not None and due <= now:
            self.now, before = due, self.version
            self._react(None, facts)
            # Commands that are repeated for want of an executor need checkpoints too, or retention could never cut.
            if self.version != before and due - self.input_at > CHECKPOINT_S:
                self.active_s += 2.0
                self._seal_if_due(facts)
        return facts

    def admits(self, seen: Seen, now: float) -> bool:
        """Whether an input is new. Raises BadInput for one that cannot be used."""
        if seen.at > now + MAX_SKEW_S:
            raise FromTheFuture(
                f"its time is {seen.at - now:.0f} s in the future; "
                "`at` must be Unix seconds, from a clock that agrees with the decider's"
            )
        if type(seen) is Declaration:
            policy_named(seen.settings.policy)
        state: State | None = self.state
        if state is None:
            if not isinstance(seen, Declaration | PoolDeclaration | Removal | Reset):
                raise Undeclared(f"no workload {self.name!r} is declared")
            return not isinstance(seen, Removal)
        return state.is_news(seen) and (type(seen) is not Sample or self._is_new_sample(seen))

    def step(self, seen: Seen, now: float) -> list[Fact]:
        """Takes an admitted input."""
        # A timer that fell due while nobody decided fires now: nothing was done at its deadline.
        facts = self.advance(seen.at if type(seen) is Skip else now)
        # Time asleep does not count towards the next checkpoint. A pool's inputs come in bursts, and each is dear
        # to work through again, so they count by number.
        quiet_s = now - self.input_at
        self.active_s += 2.0 if quiet_s > 2.0 or type(self.state) is Pool else quiet_s
        self.seq, self.now, self.input_at = self.seq + 1, now, now
        self.inputs_digest = blake2b(self.inputs_digest + _encode((now, seen)), digest_size=16).digest()
        if type(seen) is Sample:
            self._remember(seen)
        if type(seen) is Reset:
            self.inputs_digest, self.active_s, self.sampled_at, self.forgotten_at = b"", 0.0, {}, 0.0
            self._fault(seen.cause, facts)
            self.last_count = seen.replicas
        elif type(seen) is Skip:
            self._skip(seen, facts)
        else:
            self._react(seen, facts)
        self._seal_if_due(facts)
        return facts

    def _skip(self, skip: Skip, facts: list[Fact]) -> None:
        if skip.afresh:
            # A checkpoint follows at once, so that no later question has to start from the misdated inputs.
            self.active_s, self.sampled_at, self.forgotten_at = CHECKPOINT_S, {}, 0.0
            if self.state and self.state.removed:
                self.state.declared_at = min(self.state.declared_at, self.now - MAX_SKEW_S)
                self._emit(Removed(), facts)
            else:
                count = self.autoscaler.replicas if self.autoscaler else self.last_count
                self._fault(CLOCK_WAS_WRONG, facts)
                self.last_count = count
            return
        if state := self.autoscaler:
            # A start that spans the gap was not timed, and the result of a command may be in the backlog.
            state.tick_at = state.starting = None
            state.resend_at = state.resend_at and max(state.resend_at, round(self.now + RESEND_S, 3))
        elif self.pool:
            self.pool.skipped_to = self.now
        self._react(Lag(workload=self.name, at=self.now, behind=True), facts)

    def _seal_if_due(self, facts: list[Fact]) -> None:
        if self.active_s >= CHECKPOINT_S:
            self.active_s, self.version = 0.0, self.version + 1
            snapshot = self.snapshot()
            sealed = Checkpointed(digest(snapshot), self.inputs_digest.hex())
            facts.append(Fact(self.version, self.now, self.seq, sealed, snapshot))

    def _react(self, seen: Any, facts: list[Fact]) -> None:
        state: State | None = self.state
        now = self.now
        try:
            if type(seen) in _DECLARED and (state is None or state.removed or state.config.executor != seen.executor):
                kind = _DECLARED[type(seen)]
                self._emit(config := _RULES[kind].configured(seen), facts)
                state = self.state = kind.start(config, now)
                state.observe(seen, now)
                if self.autoscaler:
                    self.autoscaler.last_count = self.last_count
                seen = self.last_count = None
            elif state is None or not state.observe(seen, now):
                return
            rules = _RULES[type(state)]
            for _ in range(_MAX_ROUNDS):
                if not (events := rules.decide(state, seen, now)):
                    state.review_at = rules.next_review(state, now)
                    return
                for event in events:
                    self._emit(event, facts)
                    state.evolve(event, self.version, now)
                seen = None
            raise RuntimeError("the decisions did not settle")
        except BadInput:
            raise
        except Exception as error:
            # One broken policy must not stop the other workloads. The fault is an event, so it replays too.
            self._fault(f"{type(error).__name__}: {error}"[:500], facts)

    def _emit(self, event: Event, facts: list[Fact]) -> None:
        self.version += 1
        facts.append(Fact(self.version, self.now, self.seq, event))

    def _fault(self, cause: str, facts: list[Fact]) -> None:
        self._emit(Faulted(cause), facts)
        if (state := self.autoscaler) and state.config.logic >= 2:
            self.last_count = state.replicas
        self.state = None

    def _is_new_sample(self, sample: Sample) -> bool:
        if (times := self.sampled_at.get(sample.source)) is None:
            if len(self.sampled_at) - len(self._silent_sources(sample.at)) >= MAX_SOURCES:
                raise BadInput(f"its workload already has {MAX_SOURCES} sources of samples")
            return sample.at > self.forgotten_at
        if sample.at > times[-1]:
            if len(times) == REMEMBERED and sample.at < times[0] + 1:
                raise BadInput(f"its source sends more than {REMEMBERED} samples a second for one workload")
            return True
        return sample.at not in times and sample.at > (times[0] if len(times) == REMEMBERED else self.forgotten_at)

    def _remember(self, sample: Sample) -> None:
        if (times := self.sampled_at.get(sample.source)) is None:
            for source in self._silent_sources(sample.at):
                self.forgotten_at = max(self.forgotten_at, self.sampled_at.pop(source)[-1])
            times = self.sampled_at[sample.source] = []
        if times and sample.at < times[-1]:
            insort(times, sample.at)
        else:
            times.append(sample.at)
        if len(times) > REMEMBERED:
            del times[0]

    def _silent_sources(self, at: float) -> list[str]:
        return [source for source, times in self.sampled_at.items() if times[-1] < at - FORGET_SOURCE_S]

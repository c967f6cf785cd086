"""The one pure step, which the live decider, recovery, `explain`, `replay` and the simulator all call.

A stream is one autoscaler, pool or HPA: its inputs go in one by one, and its events come out. The same inputs, with the
same `now`, always give the same events.
"""

from collections.abc import Sequence
from hashlib import blake2b
from typing import Any, NamedTuple, Self
from zlib import crc32

from msgspec import Struct, convert, field, msgpack

from tidebook.domain import checkpoint
from tidebook.domain.autoscaler import decide as autoscaler_rules
from tidebook.domain.autoscaler.registry import policy_named
from tidebook.domain.autoscaler.state import Autoscaler
from tidebook.domain.dedup import SampleTimes
from tidebook.domain.errors import BadInput
from tidebook.domain.events import Checkpointed, Event, Faulted, Removed
from tidebook.domain.hpa import decide as hpa_rules
from tidebook.domain.hpa.report import HpaReport
from tidebook.domain.hpa.state import RecordedHpa, rules_of
from tidebook.domain.machine import Rules, State
from tidebook.domain.observations import (
    MAX_SKEW_S,
    RECORDED,
    Declaration,
    Lag,
    Message,
    Observation,
    Removal,
    Reset,
    Sample,
    Skip,
)
from tidebook.domain.pool import decide as pool_rules
from tidebook.domain.pool.observations import PoolDeclaration, PoolMessage
from tidebook.domain.pool.state import Pool

# A checkpoint is made after so much activity, which bounds the inputs that `explain` has to work through.
CHECKPOINT_S = 600
# A stream's first checkpoint comes earlier by up to this share, or a fleet that was adopted at once would have all its
# checkpoints at once, for ever.
_CHECKPOINT_SPREAD = 0.1
# No input counts as more activity than this, so time asleep brings no checkpoint nearer.
_MAX_ACTIVITY_S = 2.0
# Rules that still return events after so many rounds are going in circles.
_MAX_ROUNDS = 50
CLOCK_WAS_WRONG = "the clock was wrong, and has been set"

AnyMessage = Message | PoolMessage | HpaReport
AnyObservation = Observation | PoolMessage | HpaReport
# For the pair of an input's time and its observation, which is what is hashed.
encode_input = msgpack.Encoder().encode
# Copying it takes half as long as making one.
_BLANK_HASH = blake2b(digest_size=16)
_RULES: dict[type, Rules] = {Autoscaler: autoscaler_rules, Pool: pool_rules, RecordedHpa: hpa_rules}


class Undeclared(BadInput):
    """An input for a workload that has not been declared, or not yet."""


class FromTheFuture(BadInput):
    """An input that is dated ahead of the decider's clock. A sample like that would push the true ones aside."""


class Input(Struct, array_like=True, gc=False):
    """An observation as the log stores it: with its number in the stream, and the time at which it was taken in."""

    seq: int
    now: float
    observation: AnyObservation


class NewEvent(NamedTuple):
    """An event that has just been decided, with its place in the stream."""

    version: int
    at: float
    # The number of the last input before it.
    seq: int
    event: Event
    # With `Checkpointed`: the record that it seals.
    snapshot: bytes | None = None


def digest(data: bytes) -> str:
    return blake2b(data, digest_size=16).hexdigest()


def _state_for(declaration: Declaration | PoolDeclaration) -> Any:
    if type(declaration) is PoolDeclaration:
        return Pool
    return RecordedHpa if declaration.executor in RECORDED else Autoscaler


class Stream(Struct):
    name: str
    # None before the first declaration, and after a fault.
    state: Autoscaler | Pool | RecordedHpa | None = None
    # The numbers of its last input and of its last event.
    seq: int = 0
    version: int = 0
    # The times of its last input or timer, and of its last input.
    now: float = 0.0
    input_at: float = 0.0
    # A running hash of all inputs, which each checkpoint seals.
    inputs_digest: bytes = b""
    # The activity since the last checkpoint.
    active_s: float = 0.0
    samples: SampleTimes = field(default_factory=SampleTimes)
    # What had been ordered when the state was dropped. With an outside executor, the next state has no other source.
    last_count: int | None = None

    @classmethod
    def restore(cls, snapshot: bytes) -> Self:
        """Raises DecodeError."""
        return convert(checkpoint.decode(snapshot), cls)

    def snapshot(self) -> bytes:
        return checkpoint.encode(self)

    @property
    def autoscaler(self) -> Autoscaler | None:
        return self.state if isinstance(self.state, Autoscaler) else None

    @property
    def pool(self) -> Pool | None:
        return self.state if isinstance(self.state, Pool) else None

    @property
    def hpa(self) -> RecordedHpa | None:
        return self.state if isinstance(self.state, RecordedHpa) else None

    @property
    def workload(self) -> Autoscaler | RecordedHpa | None:
        """Its state, unless it is a pool."""
        return self.autoscaler or self.hpa

    @property
    def deadline(self) -> float | None:
        """When its next timer is due."""
        return self.state.deadline if self.state else None

    @property
    def earliest_checkpoint_at(self) -> float:
        """No input before this completes a checkpoint's worth of activity."""
        return self.input_at + CHECKPOINT_S - self.active_s

    def admits(self, observation: AnyObservation, now: float) -> bool:
        """Whether an observation tells anything new. Raises BadInput for one that cannot be used."""
        if observation.at > now + MAX_SKEW_S:
            raise FromTheFuture(
                f"its time is {observation.at - now:.0f} s in the future; "
                "`at` must be Unix seconds, from a clock that agrees with the decider's"
            )
        if type(observation) is Declaration:
            # This refuses a policy that is not installed.
            policy_named(observation.settings.policy)
            if observation.executor in RECORDED:
                rules_of(observation.settings)
        state: State | None = self.state
        if state is None:
            if not isinstance(observation, Declaration | PoolDeclaration | Removal | Reset):
                raise Undeclared(f"no workload {self.name!r} is declared")
            return not isinstance(observation, Removal)
        if not state.is_news(observation):
            return False
        return type(observation) is not Sample or self.samples.is_new(observation)

    def advance(self, now: float) -> list[NewEvent]:
        """Fires every timer that is due by `now`, each at its own deadline."""
        return self._fire_timers(now)

    def _fire_timers(self, now: float) -> list[NewEvent]:
        events: list[NewEvent] = []
        while self.state and (due := self.state.deadline) is not None and due <= now:
            self.now, version_before = due, self.version
            self._react(None, events)
            # A stream may have no inputs and still repeat a command for ever. Retention can cut it only at checkpoints.
            if self.version != version_before and due - self.input_at > CHECKPOINT_S:
                self.active_s += _MAX_ACTIVITY_S
                self._checkpoint_if_due(events)
        return events

    def step(self, observation: AnyObservation, now: float) -> list[NewEvent]:
        """Takes in an observation that `admits` has let through."""
        # No timer fires within time that was skipped, since nothing was done then.
        events = self._fire_timers(observation.at if type(observation) is Skip else now)
        self._take(observation, now, events)
        return events

    def _take(self, observation: AnyObservation, now: float, events: list[NewEvent]) -> None:
        self.seq += 1
        self._count_input(observation, now)
        if type(observation) is Sample:
            self.samples.remember(observation)
        if type(observation) is Reset:
            self._reset(observation, events)
        elif type(observation) is Skip:
            self._skip(observation, events)
        else:
            self._react(observation, events)
        self._checkpoint_if_due(events)

    def _count_input(self, observation: AnyObservation, now: float) -> None:
        self._count_inputs([encode_input((now, observation))], [now])

    def _count_inputs(self, encoded: Sequence[bytes], times: Sequence[float]) -> None:
        # A pool's inputs come in bursts and are costly to work through again, so each counts in full.
        in_full = type(self.state) is Pool
        active_s, input_at, inputs_digest = self.active_s, self.input_at, self.inputs_digest
        for now in times:
            quiet_s = now - input_at
            active_s += _MAX_ACTIVITY_S if in_full or quiet_s > _MAX_ACTIVITY_S else quiet_s
            input_at = now
        for each in encoded:
            hashing = _BLANK_HASH.copy()
            hashing.update(inputs_digest + each)
            inputs_digest = hashing.digest()
        self.active_s, self.inputs_digest = active_s, inputs_digest
        self.now = self.input_at = input_at

    def _react(self, observation: Any, events: list[NewEvent]) -> None:
        """Lets the state take in an observation, or with None a timer, and then decides until nothing is left."""
        state: State | None = self.state
        try:
            if type(observation) in (Declaration, PoolDeclaration) and self._starts_anew(observation):
                self._decide(self._start(observation, events), None, events)
            elif state is not None and state.observe(observation, self.now):
                self._decide(state, observation, events)
        except BadInput:
            raise
        except Exception as error:
            # One broken policy must not stop the other workloads. The fault is an event, so it replays too.
            self._drop_state(f"{type(error).__name__}: {error}"[:500], events)

    def _starts_anew(self, declaration: Declaration | PoolDeclaration) -> bool:
        return self.state is None or self.state.removed or self.state.config.executor != declaration.executor

    def _start(self, declaration: Declaration | PoolDeclaration, events: list[NewEvent]) -> State:
        kind = _state_for(declaration)
        config = _RULES[kind].configured(declaration)
        self._emit(config, events)
        if self.seq == 1 and declaration.logic >= 2:
            self.active_s += int(CHECKPOINT_S * _CHECKPOINT_SPREAD * crc32(self.name.encode()) / 2**32)
        self.state = kind.start(config, self.now)
        state: State = self.state
        state.observe(declaration, self.now)
        if self.autoscaler:
            self.autoscaler.target.last_count = self.last_count
        self.last_count = None
        return state

    def _decide(self, state: State, observation: Any, events: list[NewEvent]) -> None:
        rules = _RULES[type(state)]
        for _ in range(_MAX_ROUNDS):
            decided = rules.decide(state, observation, self.now)
            if not decided:
                state.review_at = rules.next_review(state, self.now)
                return
            for event in decided:
                self._emit(event, events)
                state.evolve(event, self.version, self.now)
            observation = None
        raise RuntimeError("the decisions did not settle")

    def _reset(self, reset: Reset, events: list[NewEvent]) -> None:
        self.inputs_digest, self.active_s, self.samples = b"", 0.0, SampleTimes()
        self._drop_state(reset.cause, events)
        self.last_count = reset.replicas

    def _skip(self, skip: Skip, events: list[NewEvent]) -> None:
        if skip.afresh:
            self._forget_times(events)
            return
        if self.state:
            self.state.skip_to(self.now)
        self._react(Lag(workload=self.name, at=self.now, behind=True), events)

    def _forget_times(self, events: list[NewEvent]) -> None:
        """The clock was wrong, so no time that the state holds can be used."""
        # A checkpoint follows at once, so that no later question has to start from the misdated inputs.
        self.active_s, self.samples = CHECKPOINT_S, SampleTimes()
        if self.state and self.state.removed:
            self.state.declared_at = min(self.state.declared_at, self.now - MAX_SKEW_S)
            self._emit(Removed(), events)
            return
        count = self.autoscaler.replicas if self.autoscaler else self.last_count
        self._drop_state(CLOCK_WAS_WRONG, events)
        self.last_count = count

    def _drop_state(self, cause: str, events: list[NewEvent]) -> None:
        self._emit(Faulted(cause), events)
        if self.autoscaler and self.autoscaler.config.logic >= 2:
            self.last_count = self.autoscaler.replicas
        self.state = None

    def _emit(self, event: Event, events: list[NewEvent]) -> None:
        self.version += 1
        events.append(NewEvent(self.version, self.now, self.seq, event))

    def _checkpoint_if_due(self, events: list[NewEvent]) -> None:
        if self.active_s < CHECKPOINT_S:
            return
        self.active_s = 0.0
        self.version += 1
        snapshot = self.snapshot()
        sealed = Checkpointed(digest(snapshot), self.inputs_digest.hex())
        events.append(NewEvent(self.version, self.now, self.seq, sealed, snapshot))

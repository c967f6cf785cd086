"""A stream that does the full step only where something may be decided.

During a `Leap`, a sample that fits is only numbered and put aside, and no tick fires. Those samples are applied later,
many at once and with just the last tick. So its events, and its state once it is settled, are exactly those of a plain
`Stream`. `replay` and `explain` use the plain one, and so check this one.
"""

from collections.abc import Callable
from typing import Any

from msgspec import field, msgpack
from msgspec.structs import replace

from tidebook.domain import checkpoint
from tidebook.domain.autoscaler import leap as leaps
from tidebook.domain.autoscaler import steady_inputs
from tidebook.domain.autoscaler.leap import Heard, Leap
from tidebook.domain.autoscaler.policy import TICK_S
from tidebook.domain.autoscaler.state import Autoscaler
from tidebook.domain.dedup import origin_of
from tidebook.domain.machine import whole_ms
from tidebook.domain.observations import Lag, Sample, Skip
from tidebook.domain.stream import AnyObservation, NewEvent, Stream, encode_input

# Samples are applied for each snapshot, or once there are this many, which bounds their memory.
_RUN = 32
# A shorter leap saves less than it costs to find. Each try that gives none doubles the wait for the next.
_SHORTEST_S = 4 * TICK_S
_LONGEST_WAIT_S = 16 * TICK_S
_decode_inputs = msgpack.Decoder(list[tuple[float, Sample | Lag]]).decode


class QuickStream(Stream):
    # A simulation keeps no log, so it hashes no inputs and makes no checkpoints. It may also `rest`.
    simulated: bool = False
    # None of the following is saved: a stream that is restored finds its leap again.
    leap: Leap | None = None
    # The inputs that have been put aside, each with its time. Outside a simulation they are encoded, as they will be
    # hashed, in which form they take a third of the memory.
    aside: list[Any] = []
    # The last sample of each origin that went through the full step, or ended a leap.
    latest: dict[str, Heard] = field(default_factory=dict)
    # When a leap was last looked for, and how long after that the next may be.
    tried_at: float = 0.0
    wait_s: float = 0.0
    # Why the inputs that were put aside could not be applied. The next `advance` or `step` drops the state for it.
    fault: str = ""

    @property
    def deadline(self) -> float | None:
        if self.leap:
            return self.leap.deadline
        if self.fault:
            return self.now
        return self.state.deadline if self.state else None

    @property
    def behind(self) -> bool:
        """Whether it has been told that the decider is behind."""
        return self.leap.behind if self.leap else self.state is not None and self.state.behind

    def take_steady(self, sample: Sample, now: float) -> bool:
        """Takes in a sample if it fits the leap. Such a sample is new and usable, and leads to no event."""
        leap = self.leap
        if leap is None or not leap.take(sample, now):
            return False
        self._put_aside(sample, now)
        return True

    def admits(self, observation: AnyObservation, now: float) -> bool:
        if type(observation) in (Sample, Lag):
            self.settle()
        return super().admits(observation, now)

    def advance(self, now: float) -> list[NewEvent]:
        if self.leap and self.leap.lasts(now):
            return []
        events = self._end_leap(now) if self.leap or self.fault else []
        while self.state and (due := self.state.deadline) is not None and due <= now and not self.leap:
            fired = self._fire_timers(due)
            events += fired
            if not fired and not 0 <= due - self.tried_at < self.wait_s:
                self._begin_leap(lasting_to=now)
        return events

    def step(self, observation: AnyObservation, now: float) -> list[NewEvent]:
        if type(observation) is Skip:
            self.latest.clear()
            return self._end_leap(observation.at) + Stream.step(self, observation, now)
        events = self.advance(now)
        if self.leap:
            if type(observation) is Sample and self.take_steady(observation, now):
                return events
            if type(observation) is Lag and self._take_steady_lag(observation, now):
                return events
            events += self._end_leap(now)
            events += self._fire_timers(now)
        if type(observation) is Sample:
            self._note_latest(observation, now)
        self._take(observation, now, events)
        state = self.state
        if type(state) is Autoscaler and state.evidence.expired:
            self._keep(leaps.over_expired(state, self._last_samples()), lasting_to=now)
        return events

    def snapshot(self) -> bytes:
        self.settle()
        return checkpoint.encode_fault(self.fault) if self.fault else super().snapshot()

    def settle(self) -> None:
        """Brings the state up to the last input. A leap goes on."""
        if self.aside:
            self._guarded(self._apply_all)

    def rest(self, until: float, lead_s: float) -> float | None:
        """For a simulation whose one source has sent a sample of no load, and would send one more each second.

        Passes over those samples as far as the leap lets it, and returns the time of the last. That is `lead_s` before
        a tick that is due by `until`. No input may come before that tick.
        """
        state, leap = self.state, self.leap
        if type(state) is not Autoscaler or leap is None or not leap.may_rest:
            return None
        (source,) = leap.sources.values()
        at = state.next_tick(until if until < leap.until else leap.until) - TICK_S - lead_s
        if at <= source.last.at:
            return None
        source.last = replace(source.last, at=at)
        source.heard_at = at
        leap.renew()
        self._guarded(lambda: self._rest(state, source.last))
        return at

    def _count_input(self, observation: AnyObservation, now: float) -> None:
        if self.simulated:
            self.now = self.input_at = now
        else:
            Stream._count_input(self, observation, now)

    # Beginning and ending a leap

    def _note_latest(self, sample: Sample, now: float) -> None:
        origin = origin_of(sample)
        known = self.latest.get(origin)
        if known is None:
            self.latest = {name: heard for name, heard in self.latest.items() if name in self.samples.times}
        if known is None or sample.at > known.last.at:
            self.latest[origin] = Heard(sample, sample.at if sample.at < now else now)

    def _begin_leap(self, lasting_to: float) -> None:
        state, now = self.state, self.now
        if type(state) is not Autoscaler or not leaps.could_begin(state, now):
            return
        self.tried_at = now
        self.wait_s = min(2 * self.wait_s or TICK_S, _LONGEST_WAIT_S)
        # A source that has only just fallen silent counts as active, and so prevents the leap.
        read_until = max((heard.heard_at for heard in self.latest.values()), default=now) if state.behind else now
        since = read_until - state.settings.stale_after - 2
        known = self._last_samples()
        if self.samples.origins_since(since) <= known.keys():
            self._keep(leaps.find(state, known, since, now, self.simulated), lasting_to)

    def _last_samples(self) -> dict[str, Heard]:
        return {origin: heard for origin, heard in self.latest.items() if self.samples.is_last(heard.last)}

    def _keep(self, leap: Leap | None, lasting_to: float) -> None:
        if leap is None:
            return
        if not self.simulated:
            # The input that completes a checkpoint's worth of activity takes the full step.
            leap.until = min(leap.until, self.earliest_checkpoint_at - 0.01)
        if leap.until >= self.now + _SHORTEST_S and leap.lasts(lasting_to):
            self.leap = leap

    def _take_steady_lag(self, lag: Lag, now: float) -> bool:
        """Falling behind must not cost each workload a full step, or it would put the decider further behind."""
        falls_behind = lag.behind and not self.behind
        if not (self.leap and self.autoscaler and falls_behind and leaps.outlasts_lag(self.autoscaler)):
            return False
        self.leap.behind = True
        self.leap.renew()
        self._put_aside(lag, now)
        return True

    def _end_leap(self, now: float) -> list[NewEvent]:
        events: list[NewEvent] = []
        leap = self.leap
        if leap:
            self.settle()
            self.leap = None
            for origin, source in leap.sources.items():
                self.latest[origin] = source
            if self.input_at - self.tried_at >= _SHORTEST_S:
                self.wait_s = 0.0
        if self.fault:
            self.now = now
            self._drop_state(self.fault, events)
            self.fault = ""
        return events

    # Applying what was put aside

    def _put_aside(self, observation: Sample | Lag, now: float) -> None:
        self.seq += 1
        self.aside.append((now, observation) if self.simulated else encode_input((now, observation)))
        if len(self.aside) >= _RUN:
            self._guarded(self._apply_up_to_last_tick)

    def _read_aside(self) -> tuple[list[Any], list[float]]:
        """The inputs, and their times."""
        pairs = self.aside
        if not self.simulated:
            # This is how MessagePack begins an array.
            pairs = _decode_inputs(b"\xdd" + len(pairs).to_bytes(4) + b"".join(pairs))
        return [each for _, each in pairs], [now for now, _ in pairs]

    def _guarded(self, apply: Callable[[], None]) -> None:
        """A band that is too wide, or a policy that raises, costs this workload its state and stops no other."""
        state, seq, version = self.autoscaler, self.seq, self.version
        replicas = state.replicas if state else 0
        try:
            apply()
        except Exception as error:
            self.fault = f"{type(error).__name__}: {error}"[:500]
            self.leap, self.aside = None, []
            # The events that it made are not on record, and no order among them was sent.
            self.state, self.seq, self.version = state, seq, version
            if state:
                state.order.replicas = replicas

    def _apply_all(self) -> None:
        self._apply_up_to_last_tick()
        inputs = zip(*self._read_aside(), strict=True)
        self.seq -= len(self.aside)
        self.aside = []
        for each, now in inputs:
            events = Stream.step(self, each, now)
            if events:
                raise RuntimeError(f"load that was within its policy's band has led to {events[0].event!r}")

    def _apply_up_to_last_tick(self) -> None:
        """Applies the inputs from before the last tick that was due, and sets the tick that follows them."""
        state = self.state
        if type(state) is not Autoscaler:
            return
        inputs, times = self._read_aside()
        if self.leap and self.leap.expiry_s:
            self._count_aside(times)
            for each in inputs:
                self.samples.remember(each)
            return
        last_tick = whole_ms(state.next_tick(times[-1]) - TICK_S)
        count = len(times)
        while count and times[count - 1] >= last_tick:
            count -= 1
        if count:
            self._apply(state, inputs[:count], times[:count])
            state.assessment.tick_at = state.next_tick(times[count - 1])

    def _count_aside(self, times: list[float]) -> None:
        """Counts the first of the inputs that are aside, which have these times, and takes them off."""
        if self.simulated:
            self.now = self.input_at = times[-1]
        else:
            self._count_inputs(self.aside[: len(times)], times)
        del self.aside[: len(times)]

    def _rest(self, state: Autoscaler, last: Sample) -> None:
        if self.aside:
            self._apply(state, *self._read_aside())
        self.samples.remember(last)
        self.now = self.input_at = last.at
        steady_inputs.rest(state, last)

    def _apply(self, state: Autoscaler, inputs: list[Any], times: list[float]) -> None:
        """Applies the first of the inputs that are aside."""
        leap = self.leap
        if leap and leap.behind != state.behind and len(inputs) > 1 and Lag in map(type, inputs):
            # The samples on either side of the Lag are still applied in runs, so falling behind costs no more.
            index = list(map(type, inputs)).index(Lag)
            for part in slice(index), slice(index, index + 1), slice(index + 1, None):
                if inputs[part]:
                    self._apply(state, inputs[part], times[part])
            return
        self._count_aside(times)
        if leap and len(leap.sources) == 1 and type(inputs[0]) is Sample and not inputs[0].signal:
            self.samples.remember_run(inputs)
            steady_inputs.apply_run(state, inputs, times)
            return
        for each in inputs:
            if type(each) is Sample:
                self.samples.remember(each)
        steady_inputs.apply_mixed(state, inputs, times)

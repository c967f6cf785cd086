"""A stream that does the full step only where something may be decided.

During a `Leap`, a sample that fits is only numbered and put aside, and no tick fires. Those samples are applied later,
many at once and with just the last tick. So its events, and its state once it is settled, are exactly those of a plain
`Stream`. `replay` and `explain` use the plain one, and so check this one.
"""

from typing import Any

from msgspec import field

from tidebook.domain.autoscaler import leap as leaps
from tidebook.domain.autoscaler import steady_inputs
from tidebook.domain.autoscaler.leap import Leap
from tidebook.domain.autoscaler.policy import TICK_S
from tidebook.domain.autoscaler.state import Autoscaler
from tidebook.domain.dedup import origin_of
from tidebook.domain.observations import Lag, Sample, Skip
from tidebook.domain.stream import CHECKPOINT_S, AnyObservation, NewEvent, Stream

# Samples are applied in runs of about this many, which bounds their memory.
_RUN = 16
# A shorter leap saves less than it costs to find. Each try that gives none doubles the wait for the next.
_SHORTEST_S = 4 * TICK_S
_LONGEST_WAIT_S = 16 * TICK_S


class QuickStream(Stream):
    # None of these is saved: a stream that is restored finds its leap again.
    leap: Leap | None = None
    # The inputs that have been put aside, and the times at which they were taken in.
    aside: list[Sample | Lag] = []
    aside_at: list[float] = []
    # When the leap ends if no more samples come, or earlier. It is worked out again only once it has passed.
    leap_deadline: float = 0.0
    # Whether ticks would go on through the leap. Otherwise one would follow each sample.
    ticking: bool = False
    # The last sample of each origin that went through the full step, or ended a leap.
    latest: dict[str, Sample] = field(default_factory=dict)
    # When a leap was last looked for, and how long after that the next may be.
    tried_at: float = 0.0
    wait_s: float = 0.0
    simulated: bool = False

    @property
    def deadline(self) -> float | None:
        if self.leap:
            return self.leap_deadline
        return self.state.deadline if self.state else None

    @property
    def behind(self) -> bool:
        """Whether it has been told that the decider is behind."""
        return self.leap.behind if self.leap else self.state is not None and self.state.behind

    def take_steady(self, sample: Sample, now: float) -> bool:
        """Takes in a sample if it fits the leap. Such a sample is new and usable, and leads to no event."""
        leap = self.leap
        if leap is None or (now >= self.leap_deadline and not self._lasts(leap, now)):
            return False
        lane = leap.lanes.get(origin_of(sample) if sample.signal else sample.source)
        if lane is None or not lane.fits(sample, now):
            return False
        lane.last = sample
        self.seq += 1
        self.aside.append(sample)
        self.aside_at.append(now)
        if len(self.aside) >= _RUN:
            self._apply_up_to_last_tick()
        return True

    def admits(self, observation: AnyObservation, now: float) -> bool:
        if type(observation) is Sample:
            self.settle()
        return super().admits(observation, now)

    def advance(self, now: float) -> list[NewEvent]:
        if self.leap:
            if now < self.leap_deadline or self._lasts(self.leap, now):
                return []
            self._end_leap()
        events: list[NewEvent] = []
        while (due := self.deadline) is not None and due <= now and not self.leap:
            fired = self._fire_timers(due)
            events += fired
            if not fired and not 0 <= due - self.tried_at < self.wait_s:
                self._begin_leap(lasting_to=now)
        return events

    def step(self, observation: AnyObservation, now: float) -> list[NewEvent]:
        events = [] if type(observation) is Skip else self.advance(now)
        if type(observation) is Sample and self.take_steady(observation, now):
            return events
        if type(observation) is Lag and self._take_steady_lag(observation, now):
            return events
        self._end_leap()
        events += self._fire_timers(observation.at if type(observation) is Skip else now)
        if type(observation) is Sample:
            self._note_latest(observation)
        elif type(observation) is Skip:
            self.latest.clear()
        return events + super().step(observation, now)

    def snapshot(self) -> bytes:
        self.settle()
        return super().snapshot()

    def settle(self) -> None:
        """Brings the state up to the last input. A leap goes on."""
        if not self.aside:
            return
        self._apply_up_to_last_tick()
        inputs = list(zip(self.aside, self.aside_at, strict=True))
        self.aside, self.aside_at = [], []
        leap, self.leap = self.leap, None
        self.seq -= len(inputs)
        for sample, now in inputs:
            if super().step(sample, now):
                raise RuntimeError(f"a sample of {self.name} that fitted its band has led to an event")
        self.leap = leap

    def rest(self, at: float) -> None:
        """For a simulation: as if each source had followed a sample of no load with one each second, up to `at`."""
        state, leap = self.autoscaler, self.leap
        if state is None or leap is None:
            raise RuntimeError("only a workload in a leap can rest")
        self.settle()
        state.rest(at)
        for lane in leap.lanes.values():
            lane.last = Sample(workload=self.name, at=at, source=lane.last.source, gateway=lane.last.gateway)
        self.leap_deadline = leap.deadline

    def _take_steady_lag(self, lag: Lag, now: float) -> bool:
        """Falling behind must not cost each workload a full step, or it would put the decider further behind."""
        if not (self.leap and self.autoscaler and lag.behind and leaps.outlasts_lag(self.autoscaler)):
            return False
        self.leap.behind = True
        self.leap_deadline = self.leap.deadline
        self.seq += 1
        self.aside.append(lag)
        self.aside_at.append(now)
        return True

    def _lasts(self, leap: Leap, now: float) -> bool:
        self.leap_deadline = leap.deadline
        return now < self.leap_deadline

    def _note_latest(self, sample: Sample) -> None:
        origin = origin_of(sample)
        known = self.latest.get(origin)
        if known is None:
            self.latest = {name: last for name, last in self.latest.items() if name in self.samples.times}
        if known is None or sample.at > known.at:
            self.latest[origin] = sample

    def _begin_leap(self, lasting_to: float) -> None:
        state, now = self.state, self.now
        if type(state) is not Autoscaler or state.removed or not state.has_just_ticked(now):
            return
        self.tried_at = now
        self.wait_s = min(2 * self.wait_s or TICK_S, _LONGEST_WAIT_S)
        # A source that has only just fallen silent counts as active, and so prevents the leap.
        read_until = max((sample.at for sample in self.latest.values()), default=now) if state.behind else now
        since = read_until - state.settings.stale_after - 2
        if not self.samples.are_known(self.latest, since):
            return
        leap = leaps.find(state, self.latest, since, now, self.simulated)
        if leap is None:
            return
        # The input that completes a checkpoint's worth of activity takes the full step.
        leap.until = min(leap.until, self.input_at + CHECKPOINT_S - self.active_s - 0.01)
        if leap.until >= now + _SHORTEST_S and self._lasts(leap, lasting_to):
            self.leap = leap
            self.ticking = state.assessment.tick_at is not None

    def _end_leap(self) -> None:
        if self.leap:
            self.settle()
            self.latest |= {origin: lane.last for origin, lane in self.leap.lanes.items()}
            self.leap = None
            if self.input_at - self.tried_at >= _SHORTEST_S:
                self.wait_s = 0.0

    def _apply_up_to_last_tick(self) -> None:
        """Applies the samples from before the last tick that was due, and makes that tick the next timer."""
        state = self.autoscaler
        if state is None:
            return
        last_tick = round(state.next_tick(self.aside_at[-1]) - TICK_S, 3)
        count = len(self.aside_at)
        while count and self.aside_at[count - 1] >= last_tick:
            count -= 1
        inputs, times = self.aside[:count], self.aside_at[:count]
        del self.aside[:count], self.aside_at[:count]
        if inputs:
            self._apply(state, inputs, times)
        if self.ticking and not state.behind:
            state.assessment.tick_at = max(state.assessment.tick_at or 0.0, last_tick)
        elif inputs:
            state.assessment.tick_at = state.next_tick(times[-1])

    def _apply(self, state: Autoscaler, inputs: list[Any], times: list[float]) -> None:
        self._count_inputs(inputs, times)
        # If the leap is behind and the state is not yet, a Lag is among those that have been put aside.
        one_source = self.leap and len(self.leap.lanes) == 1 and self.leap.behind == state.behind
        if one_source and not inputs[0].signal:
            self.samples.remember_run(inputs)
            steady_inputs.apply_run(state, inputs, times)
            return
        for each in inputs:
            if type(each) is Sample:
                self.samples.remember(each)
        steady_inputs.apply_mixed(state, inputs, times)

"""The policies `knative` and `standard`: Knative's pod autoscaler (KPA), with a switch for each departure from it.

The count follows the average load over the stable window. When the load over the short panic window is far above what
the ready pods can take, the policy panics: it follows that window too, and lowers nothing for a stable window.
"""

import math
from typing import Self

from tidebook.domain.autoscaler import steady
from tidebook.domain.autoscaler.carried_load import CarriedLoad
from tidebook.domain.autoscaler.policy import TICK_S, Advice, Band, Outlook, Policy, Situation, excess_burst
from tidebook.domain.autoscaler.settings import (
    APPLY_AT_ONCE,
    CARRY_MISSING,
    MAX_COUNT,
    PARTIAL_SCRAPES,
    RAISE_ON_SAMPLE,
    SIZE_JUMPS,
    WAKE_AT_ONCE,
    Settings,
)
from tidebook.domain.autoscaler.slow_start import SlowStart
from tidebook.domain.autoscaler.steady import Limits
from tidebook.domain.autoscaler.summed_load import SummedLoad
from tidebook.domain.observations import Sample

# Limits are drawn in by this factor, so that no rounding can take an average across one.
_JUST_OVER = 1 + 1e-5


def _load_class(settings: Settings) -> type[SummedLoad] | type[CarriedLoad]:
    return CarriedLoad if CARRY_MISSING in settings.departures else SummedLoad


def _limited(pods: int, reason: str, settings: Settings, ready: int) -> tuple[int, str]:
    """Applies the scale rates and the activation scale. The reason changes if one of them decides the count."""
    ceiling = math.ceil(min(settings.max_scale_up_rate * ready, MAX_COUNT))
    floor = math.floor(ready / settings.max_scale_down_rate) if settings.reachable else 0
    limited = pods if floor <= pods <= ceiling else min(max(pods, floor), ceiling)
    if pods > 0 and limited < settings.activation_scale:
        return settings.activation_scale, "activation_scale"
    if limited == pods:
        return pods, reason
    return limited, "scale_up_rate" if limited < pods else "scale_down_rate"


def _panic_limits(settings: Settings, ready: int, load: float) -> Limits:
    """Between which loads there is no panic, and the excess burst keeps its sign."""
    calm_pods = math.ceil(settings.panic_threshold * max(1, ready) / _JUST_OVER) - 1
    calm = calm_pods * settings.target / _JUST_OVER
    spare = ready * settings.total - settings.target_burst_capacity
    if settings.target_burst_capacity <= 0 or spare < 0:
        return Limits(-1.0, calm)
    if excess_burst(settings, ready, load) < 0:
        return Limits(spare * _JUST_OVER, calm)
    return Limits(-1.0, min(calm, spare / _JUST_OVER))


class Kpa(Policy):
    load: SummedLoad | CarriedLoad
    # When the panic threshold was last passed. None outside panic mode.
    panic_since: float | None
    # The highest count of this panic.
    peak: int
    # The scale-down delay in seconds. Knative keeps the one that it started with, whatever the settings say later.
    delay: float
    # (tick, count) of the counts that the delay still holds, highest and oldest first.
    delayed: list[tuple[int, int]] = []
    # The last second in which a gateway had a request. A scraped gauge can miss short ones.
    requested_at: int | None = None
    slow_start: SlowStart | None = None

    @classmethod
    def start(cls, workload: Situation, now: float) -> Self:
        settings = workload.settings
        ready = workload.ready
        load = _load_class(settings).start(settings)
        slow_start = SlowStart(now) if settings.allow_for_start_time else None
        # Running pods imply load that the empty window cannot show. Starting in panic keeps them for one window.
        panic_since = now if ready > 1 else None
        return cls(load, panic_since, peak=ready, delay=settings.scale_down_delay, slow_start=slow_start)

    def reconfigure(self, workload: Situation, now: float) -> None:
        settings = workload.settings
        if isinstance(self.load, _load_class(settings)):
            self.load.reconfigure(settings, now)
        else:
            fresh = self.start(workload, now)
            self.load, self.panic_since, self.peak = fresh.load, fresh.panic_since, fresh.peak
        if APPLY_AT_ONCE in settings.departures:
            self.delay = settings.scale_down_delay
        if not settings.allow_for_start_time:
            self.slow_start = None
        elif self.slow_start is None:
            self.slow_start = SlowStart(now)

    def record(self, sample: Sample, workload: Situation, now: float) -> bool:
        settings = workload.settings
        desired = workload.desired
        departures = settings.departures
        # Summed windows would add a partial scrape to the complete one that follows it.
        if sample.partial and not (PARTIAL_SCRAPES in departures and CARRY_MISSING in departures):
            return False
        self.load.record(sample, workload, now)
        if sample.gateway and sample.concurrency:
            if WAKE_AT_ONCE in departures:
                self.requested_at = max(self.requested_at or 0, int(sample.at))
            if desired == 0 or (desired < 0 and WAKE_AT_ONCE in departures):
                return True
        # Only load beyond what the desired pods can take is worth a decision ahead of the tick.
        return RAISE_ON_SAMPLE in departures and self.load.latest(settings) > desired * settings.target

    def record_all(self, samples: list[Sample], workload: Situation, times: list[float]) -> None:
        settings = workload.settings
        # A subclass may note more of each sample than its load.
        at_once = type(self) is Kpa and type(self.load) is CarriedLoad and self.load.extend(samples, times, settings)
        if not at_once:
            super().record_all(samples, workload, times)
        elif samples[-1].gateway and WAKE_AT_ONCE in settings.departures:
            requested = [int(sample.at) for sample in samples if sample.concurrency]
            self.requested_at = max(self.requested_at or 0, *requested) if requested else self.requested_at

    def advise(self, workload: Situation, now: float) -> Advice | None:
        settings = workload.settings
        averages = self._averages(workload, now)
        if averages is None:
            return None
        stable, panic = averages
        sustained = self.load.sustained(settings) if SIZE_JUMPS in settings.departures else 0.0
        slow_start = self.slow_start
        if slow_start:
            stable, panic, sustained = slow_start.adjust((stable, panic, sustained), self.load, workload, now)
        ready = max(1, workload.ready)

        stable_pods, stable_reason = self._stable_count(stable, workload, now)
        if slow_start and panic:
            ramp_pods = math.ceil(slow_start.ahead / settings.target)
            if ramp_pods > max(1, stable_pods):
                stable_pods, stable_reason = ramp_pods, "ramp"
        desired, reason = _limited(stable_pods, stable_reason, settings, ready)

        panic_pods, panic_reason = math.ceil(panic / settings.target), "panic_load"
        jump_pods = math.ceil(sustained / settings.target)
        if jump_pods > panic_pods and self._is_jump(sustained, settings, ready, stable):
            panic_pods, panic_reason = jump_pods, "jump"
        if panic_pods / ready >= settings.panic_threshold:
            self.panic_since = now
        elif self.panic_since is not None and now > self.panic_since + settings.stable_window:
            self.panic_since = None
            self.peak = 0
        if self.panic_since is not None:
            panic_pods, panic_reason = _limited(panic_pods, panic_reason, settings, ready)
            if panic_pods > desired:
                desired, reason = panic_pods, panic_reason
            if self.peak > desired:
                desired, reason = self.peak, "panic_hold"
            self.peak = desired

        if self.delay and settings.reachable:
            held = self._delayed(desired, now)
            if held > desired:
                desired, reason = held, "scale_down_delay"
        if slow_start and slow_start.counted and reason in ("stable_load", "panic_load", "jump") and desired > 1:
            reason = "arrivals"
        return Advice(
            at=now,
            desired=desired,
            reason=reason,
            observed_stable=round(averages[0], 6),
            observed_panic=round(averages[1], 6),
            ready=workload.ready,
            panic=self.panic_since is not None,
            excess_burst=excess_burst(settings, workload.ready, averages[1]),
            sustained=sustained if reason == "jump" else None,
            settled=desired == stable == panic == 0 and self.panic_since is None,
        )

    def _averages(self, workload: Situation, now: float) -> tuple[float, float] | None:
        return self.load.averages(workload.settings, now)

    def _stable_count(self, stable: float, workload: Situation, now: float) -> tuple[int, str]:
        pods = math.ceil(stable / workload.settings.target)
        if pods < 1 and self.requested_at is not None and now < self.requested_at + workload.settings.stable_window:
            return 1, "recent_request"
        return pods, "stable_load"

    def _is_jump(self, sustained: float, settings: Settings, ready: int, stable: float) -> bool:
        """Whether the load of two samples in a row is far above what the pods can take."""
        # Pods that come up during a panic must not hide the rest of the jump.
        base = ready * settings.target if self.panic_since is None else min(ready * settings.target, stable)
        return sustained >= settings.panic_threshold * base

    def _delayed(self, desired: int, now: float) -> int:
        """Notes this count, and returns the highest one within the scale-down delay."""
        tick = int(now // TICK_S)
        oldest = tick - math.ceil(self.delay / TICK_S)
        self.delayed = [(noted, pods) for noted, pods in self.delayed if noted > oldest and pods > desired]
        self.delayed.append((tick, desired))
        return self.delayed[0][1]

    def band(self, workload: Situation, load: float, now: float) -> Band | None:
        return self.band_of(workload, load, now, one_source=False)

    def band_of(self, workload: Situation, load: float, now: float, one_source: bool) -> Band | None:
        """With `one_source`, it may be a `SumsBand`."""
        settings = workload.settings
        # A slow start looks for ramps at every tick. In a longer window, the least load is rounded to zero.
        if self.slow_start or settings.stable_window > 1800:
            return None
        averages = self.load.averages(settings, now)
        window = self.load.window(settings, load)
        if averages is None or window is None:
            return None
        panic = _panic_limits(settings, workload.ready, averages[1])
        # The panic window leaves out a rise that only one sample has shown, and so may be as low as this.
        if panic.low >= 0 and self.load.sustained(settings) <= panic.low:
            return None
        until = math.inf
        if self.panic_since is None:
            pods = math.ceil(averages[0] / settings.target)
            stable = Limits((pods - 1) * settings.target * _JUST_OVER, pods * settings.target / _JUST_OVER)
            if not pods and self.requested_at is not None and self.requested_at + settings.stable_window > now:
                until = self.requested_at + settings.stable_window
        elif self.peak >= max(1, settings.activation_scale):
            # Until the panic ends, its peak stands for any load that so many pods can take.
            stable = Limits(-1.0, self.peak * settings.target / _JUST_OVER)
            panic.high = min(panic.high, stable.high)
            until = self.panic_since + settings.stable_window
        else:
            return None
        stable = self._narrowed(stable, averages[0], workload)
        if len(self.delayed) > 1:
            until = min(until, (self.delayed[0][0] - 1) * TICK_S + self.delay)
        if one_source and not window.several and steady.is_noisy(window, stable, panic):
            jump = settings.panic_threshold * max(1, workload.ready) * settings.target / _JUST_OVER
            return steady.SumsBand(0.0, jump, until, sums=steady.Sums.of(window, stable, panic))
        band = steady.band(window, stable, panic)
        if band and until < band.until:
            band.until = until
        return band

    def _narrowed(self, stable: Limits, load: float, workload: Situation) -> Limits:
        """For a subclass that has limits of its own on the stable window's mean."""
        return stable

    def rest(self, workload: Situation, at: float) -> None:
        self.load.rest(at, workload.settings)

    def repeat(self, sample: Sample, workload: Situation) -> None:
        """In a simulation of rates, takes the place of that sample in each second since the last."""
        self.load.repeat(sample, workload.settings)
        if sample.concurrency and WAKE_AT_ONCE in workload.settings.departures:
            self.requested_at = int(sample.at)

    def expires_at(self, workload: Situation, now: float) -> float:
        """When a panic or a delay next lets go of a count."""
        ends = math.inf if self.panic_since is None else self.panic_since + workload.settings.stable_window + 1
        if len(self.delayed) > 1:
            ends = min(ends, self.delayed[0][0] * TICK_S + self.delay)
        return ends

    def outlook(self, workload: Situation, now: float) -> Outlook:
        settings = workload.settings
        ends = {}
        busy_at = [at for at in (self.load.busy_at(settings), self.requested_at) if at is not None]
        if busy_at:
            ends["load_in_window"] = float(max(busy_at) + settings.stable_window)
        if self.panic_since is not None:
            ends["panic"] = self.panic_since + settings.stable_window
        held_ticks = [tick for tick, pods in self.delayed if pods]
        if self.delay and settings.reachable and held_ticks:
            ends["scale_down_delay"] = held_ticks[-1] * TICK_S + self.delay
        if isinstance(self.load, CarriedLoad):
            return Outlook(ends, self.load.missing(settings), self.load.silent(settings))
        return Outlook(ends)

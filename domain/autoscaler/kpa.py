"""The policies `knative` and `standard`: one algorithm, with each departure behind its own switch."""

import math
from typing import Self

from tidebook.domain.autoscaler.carried import CarriedLoad
from tidebook.domain.autoscaler.policy import TICK_S, Advice, Outlook, Policy, Situation, excess_burst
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
from tidebook.domain.autoscaler.window import SummedLoad
from tidebook.domain.observations import Sample


def _reading(settings: Settings) -> type[SummedLoad] | type[CarriedLoad]:
    return CarriedLoad if CARRY_MISSING in settings.departures else SummedLoad


def _limited(pods: int, reason: str, settings: Settings, ready: int) -> tuple[int, str]:
    ceiling = math.ceil(min(settings.max_scale_up_rate * ready, MAX_COUNT))
    floor = math.floor(ready / settings.max_scale_down_rate) if settings.reachable else 0
    limited = min(max(pods, floor), ceiling)
    if pods > 0 and limited < settings.activation_scale:
        return settings.activation_scale, "activation_scale"
    if limited == pods:
        return pods, reason
    return limited, "scale_up_rate" if limited < pods else "scale_down_rate"


class Kpa(Policy):
    load: SummedLoad | CarriedLoad
    panic_since: float | None
    peak: int
    delay: float
    # (slot, count) of the counts that the delay still holds, highest and oldest first.
    delayed: list[tuple[int, int]] = []
    # The last second in which a gateway had a request. A scraped gauge can miss short ones.
    requested_at: int | None = None
    slow_start: SlowStart | None = None

    @classmethod
    def start(cls, workload: Situation, now: float) -> Self:
        # Running pods imply load that the empty window cannot show, so nothing shrinks for one window.
        settings, ready = workload.settings, workload.ready
        load = _reading(settings).start(settings)
        slow_start = SlowStart(now) if settings.allow_for_start_time else None
        return cls(load, now if ready > 1 else None, ready, settings.scale_down_delay, slow_start=slow_start)

    def reconfigure(self, workload: Situation, now: float) -> None:
        settings = workload.settings
        if isinstance(self.load, _reading(settings)):
            self.load.reconfigure(settings, now)
        else:
            fresh = self.start(workload, now)
            self.load, self.panic_since, self.peak = fresh.load, fresh.panic_since, fresh.peak
        if APPLY_AT_ONCE in settings.departures:
            self.delay = settings.scale_down_delay
        self.slow_start = (self.slow_start or SlowStart(now)) if settings.allow_for_start_time else None

    def record(self, sample: Sample, workload: Situation, now: float) -> bool:
        settings, desired = workload.settings, workload.desired
        departures = settings.departures
        # Summed windows would add a partial scrape to the complete one that follows it.
        if sample.partial and not (PARTIAL_SCRAPES in departures and CARRY_MISSING in departures):
            return False
        self.load.record(sample, settings, workload.ready, now)
        if sample.gateway and sample.concurrency:
            if WAKE_AT_ONCE in departures:
                self.requested_at = max(self.requested_at or 0, int(sample.at))
            if desired == 0 or (desired < 0 and WAKE_AT_ONCE in departures):
                return True
        # A sample that the pods already asked for can take has no say in a raise.
        return RAISE_ON_SAMPLE in departures and self.load.latest(settings) > desired * settings.target

    def advise(self, workload: Situation, now: float) -> Advice | None:
        settings = workload.settings
        if (averages := self._averages(workload, now)) is None:
            return None
        stable, panic = averages
        sustained = self.load.sustained(settings) if SIZE_JUMPS in settings.departures else 0.0
        if slow_start := self.slow_start:
            stable, panic, sustained = slow_start.adjust((stable, panic, sustained), self.load, workload, now)
        ready = max(1, workload.ready)
        stable_pods, stable_reason = self._stable_count(stable, workload, now)
        if slow_start and panic and (ramp_pods := math.ceil(slow_start.ahead / settings.target)) > max(1, stable_pods):
            stable_pods, stable_reason = ramp_pods, "ramp"
        panic_pods, panic_reason = math.ceil(panic / settings.target), "panic_load"
        jump_pods = math.ceil(sustained / settings.target)
        if jump_pods > panic_pods and self._is_jump(sustained, settings, ready, stable):
            panic_pods, panic_reason = jump_pods, "jump"

        if panic_pods / ready >= settings.panic_threshold:
            self.panic_since = now
        elif self.panic_since is not None and now > self.panic_since + settings.stable_window:
            self.panic_since, self.peak = None, 0

        desired, reason = _limited(stable_pods, stable_reason, settings, ready)
        if self.panic_since is not None:
            for pods, why in _limited(panic_pods, panic_reason, settings, ready), (self.peak, "panic_hold"):
                if pods > desired:
                    desired, reason = pods, why
            self.peak = desired
        if self.delay and settings.reachable and (held := self._delayed(desired, now)) > desired:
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
        slot = int(now // TICK_S)
        oldest = slot - math.ceil(self.delay / TICK_S)
        self.delayed = [(noted, pods) for noted, pods in self.delayed if noted > oldest and pods > desired]
        self.delayed.append((slot, desired))
        return self.delayed[0][1]

    def steady_until(self, workload: Situation, now: float) -> float:
        # Averages only fall from here. So load that one pod can take asks for that pod until it leaves the window.
        settings, ready = workload.settings, workload.ready
        stable, panic = self.load.averages(settings, now) or (math.inf, math.inf)
        if self.panic_since is not None or max(stable, panic) > settings.target or (self.delay and ready > 1):
            return now
        if (excess_burst(settings, ready, panic) < 0) != (excess_burst(settings, ready, 0.0) < 0):
            return now
        # In a longer window the least load is rounded away before it leaves. Ramps are looked for at each tick.
        if settings.stable_window > 1800 or self.slow_start:
            return now
        ends = (end - TICK_S for end in self.outlook(workload, now).ends.values() if end > now - TICK_S)
        return min(ends, default=math.inf)

    def rest(self, workload: Situation, at: float) -> None:
        self.load.rest(at, workload.settings)

    def outlook(self, workload: Situation, now: float) -> Outlook:
        settings = workload.settings
        ends = {}
        if busy_at := [at for at in (self.load.busy_at(settings), self.requested_at) if at is not None]:
            ends["load_in_window"] = float(max(busy_at) + settings.stable_window)
        if self.panic_since is not None:
            ends["panic"] = self.panic_since + settings.stable_window
        if self.delay and settings.reachable and (slots := [slot for slot, pods in self.delayed if pods]):
            ends["scale_down_delay"] = slots[-1] * TICK_S + self.delay
        if isinstance(self.load, CarriedLoad):
            return Outlook(ends, self.load.missing(settings), self.load.silent(settings))
        return Outlook(ends)

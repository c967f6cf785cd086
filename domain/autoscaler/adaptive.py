"""The policy `adaptive`: `standard`, but an idle workload has a pod only while a request is likely enough.

`history.py` works out the chances of the next request, and `idle_plan.py` the periods in which they are worth a pod.
With an `overload-budget`, `headroom.py` also learns how many pods to have beyond those that the load needs.
"""

import math
from typing import Self

from msgspec import field

from tidebook.domain.autoscaler.headroom import Headroom
from tidebook.domain.autoscaler.history import PAUSE_S, History
from tidebook.domain.autoscaler.idle_plan import plan
from tidebook.domain.autoscaler.kpa import Kpa
from tidebook.domain.autoscaler.policy import TICK_S, Advice, Band, Outlook, Situation
from tidebook.domain.autoscaler.settings import COLD_START_COST_S
from tidebook.domain.autoscaler.steady import Limits
from tidebook.domain.observations import POLLER, Sample

_WEEK_S = 7 * 86400


def lead_time(workload: Situation) -> int:
    """How many seconds early a pod is started: its measured start time, plus 20 % and 0.5 s for a slower start."""
    return math.ceil(1.2 * workload.start_time + 0.5)


class Adaptive(Kpa):
    history: History = field(default_factory=History)
    # The planned periods, in Unix time, in which to have a pod if no load comes. Empty while there is load.
    periods: list[tuple[int, int]] = field(default_factory=list, name="stretches")
    # When a gateway last reported load.
    gateway_at: float = 0.0
    headroom: Headroom | None = None

    @classmethod
    def start(cls, workload: Situation, now: float) -> Self:
        policy = super().start(workload, now)
        policy.headroom = Headroom.start(workload, now) if workload.settings.overload_budget else None
        return policy

    def reconfigure(self, workload: Situation, now: float) -> None:
        super().reconfigure(workload, now)
        self.periods = []
        if not workload.settings.overload_budget:
            self.headroom = None
        elif self.headroom is None or self.headroom.metric != workload.settings.metric:
            self.headroom = Headroom.start(workload, now)

    def record(self, sample: Sample, workload: Situation, now: float) -> bool:
        # Proxied load counts too: a pod's gauge can miss a short request that the gateway saw.
        if sample.concurrency or sample.rps:
            second = int(min(sample.at, now))
            self.history.note_load(second)
            self.history.note_requests(second, self._requests_in(sample), workload.start_time)
            if sample.gateway:
                self.gateway_at = max(self.gateway_at, sample.at)
            self.periods = []
        at_once = super().record(sample, workload, now)
        self._measure(sample, workload, now, is_run=False)
        return at_once

    def repeat(self, sample: Sample, workload: Situation) -> None:
        if sample.concurrency or sample.rps:
            self.history.prolong(int(sample.at))
            self.gateway_at = sample.at
        super().repeat(sample, workload)
        self._measure(sample, workload, sample.at, is_run=True)

    def rest(self, workload: Situation, at: float) -> None:
        super().rest(workload, at)
        if self.headroom:
            self.headroom.measure(0.0, int(at), workload, is_run=True, can_queue=False)

    def _measure(self, sample: Sample, workload: Situation, now: float, is_run: bool) -> None:
        if self.headroom:
            settings = workload.settings
            can_queue = settings.metric == "concurrency" and sample.source != POLLER
            self.headroom.measure(self.load.latest(settings), int(min(sample.at, now)), workload, is_run, can_queue)

    def expires_at(self, workload: Situation, now: float) -> float:
        return min(super().expires_at(workload, now), self.headroom.slot.ends_at if self.headroom else math.inf)

    def advise(self, workload: Situation, now: float) -> Advice | None:
        advice = self._advise_by_plan(workload, now)
        if advice and self.headroom:
            self.headroom.note_advice(advice.desired, now)
            if not advice.desired:
                advice.next_at = min(filter(None, (advice.next_at, self.headroom.wakes_at)), default=None)
        return advice

    def _advise_by_plan(self, workload: Situation, now: float) -> Advice | None:
        advice = super().advise(workload, now)
        if advice is None or not self.history.spells:
            return advice
        if not self.periods:
            if self.history.is_enough and self._pause_ends > now:
                advice.next_at = float(self._pause_ends)
            return advice
        advice.next_at = self._next_edge(now)
        if self.history.is_enough and not advice.desired:
            advice.at_once = True
            advice.settled = not advice.panic
        return advice

    def band(self, workload: Situation, load: float, now: float) -> Band | None:
        band = super().band(workload, load, now)
        if band is None:
            return None
        if self.headroom:
            band.until = min(band.until, self.headroom.slot.ends_at - TICK_S)
        if load:
            # The spell must go on with no pause. Advice can prolong it, so no load may ask for that between two ticks.
            high = min(band.high, workload.desired * workload.settings.target)
            return None if self.periods else Band(max(band.low, 0.001), high, band.until, PAUSE_S - 1)
        if band.low or (self.history.spells and not self.periods):
            return None
        return Band(0.0, 0.0, min(band.until, (self._next_edge(now) or math.inf) - TICK_S))

    def _narrowed(self, stable: Limits, load: float, workload: Situation) -> Limits:
        if self.headroom is None:
            return stable
        own = self.headroom.limits(load, workload.settings.total)
        return Limits(max(stable.low, own.low), min(stable.high, own.high))

    def _requests_in(self, sample: Sample) -> int:
        # A gateway's first rate after a wake is over less than a second, and can be high for a single request.
        period_s = min(1.0, max(0.0, sample.at - self.gateway_at)) if sample.gateway else 1.0
        return max(0, int((sample.load("rps") or 0.0) * period_s + 0.05))

    def _next_edge(self, now: float) -> float | None:
        """The next time at which a planned period starts or ends."""
        for start, end in self.periods:
            if start > now:
                return float(start)
            if end > now:
                return float(end)
        return None

    @property
    def _pause_ends(self) -> int:
        """From this second on, load would begin a new spell."""
        return self.history.spells[-1].end + PAUSE_S + 1

    def _averages(self, workload: Situation, now: float) -> tuple[float, float] | None:
        averages = super()._averages(workload, now)
        if averages is None and workload.desired == 0 and self.history.spells:
            # A workload at zero has no samples, but the plan may still call for a pod.
            return 0.0, 0.0
        return averages

    def _stable_count(self, stable: float, workload: Situation, now: float) -> tuple[int, str]:
        pods, reason = self._planned_count(stable, workload, now)
        with_headroom = self.headroom.count(stable, workload, now) if self.headroom else 0
        return (with_headroom, "headroom") if with_headroom > pods and workload.settings.reachable else (pods, reason)

    def _planned_count(self, stable: float, workload: Situation, now: float) -> tuple[int, str]:
        pods, reason = super()._stable_count(stable, workload, now)
        if not self.periods:
            if not self.history.spells or now < self._pause_ends - 2:
                return pods, reason
            if stable and self.load.latest(workload.settings) > 0:
                # Its source is slow or late, and has not reported that the load is over.
                self.history.prolong(int(now))
            if now < self._pause_ends:
                return pods, reason
            self.periods = self.planned(workload)
        wanted = workload.settings.reachable and any(start <= now < end for start, end in self.periods)
        if not self.history.is_enough:
            return (1, "little_history") if wanted and not pods else (pods, reason)
        if pods > 1:
            return pods, reason
        return (1, "request_expected") if wanted else (0, "none_expected")

    def planned(self, workload: Situation) -> list[tuple[int, int]]:
        """The periods in which to have a pod if the last spell is over, in Unix time."""
        settings = workload.settings
        if self.history.is_enough:
            cost = settings.cold_start_cost * self.history.crowd
            periods = plan(self.history.chances(), cost, lead_time(workload), settings.stable_window / 2)
        else:
            # A high cold-start-cost applies to a workload's first few silences too, so its pod stays that much longer.
            extra_s = int(settings.cold_start_cost - COLD_START_COST_S)
            periods = [(0, settings.stable_window + extra_s if extra_s > 0 else 0)]
        quiet_since = self.history.spells[-1].end
        return [(quiet_since + start, quiet_since + end) for start, end in periods]

    def outlook(self, workload: Situation, now: float) -> Outlook:
        outlook = super().outlook(workload, now)
        if self.history.spells:
            if self.history.is_enough and workload.desired <= max(1, workload.settings.activation_scale):
                outlook.ends.pop("load_in_window", None)
            code = "request_expected" if self.history.is_enough else "little_history"
            for start, end in self.periods or self.planned(workload):
                if start <= now < end:
                    outlook.ends[code] = float(end)
        if self.headroom and self.headroom.pods and workload.settings.reachable:
            outlook.ends["headroom"] = self.headroom.changes_at(workload, now, _WEEK_S) or now + _WEEK_S
        return outlook

"""`allow-for-start-time`: ask for the pods that will be needed once they are ready, and not for their queue.

While pods start, requests queue, and each counts as load. Sized on that, the count overshoots and then collapses.
"""

import math
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from tidebook.domain.autoscaler.carried_load import CarriedLoad
from tidebook.domain.autoscaler.policy import Situation
from tidebook.domain.autoscaler.summed_load import SummedLoad

# To find a ramp, the stable window is cut into this many parts.
_PARTS = 10
# A ramp's slope is the least of this many rises from part to part. A single step shows in at most two.
_RISES = 3
# The share of the stable window in which a queue is to be worked off.
QUEUE_CLEAR_SHARE = 0.25
# This many requests must have been served before their duration is estimated.
_ENOUGH_SERVED = 10

# Over the stable window, over the panic window, and in the last two samples.
Loads = tuple[float, float, float]


class SlowStart(Struct, array_like=True):
    """Stored in checkpoints as an array, so its fields keep their order."""

    # When it last adjusted the loads.
    at: float
    # Seconds spent on requests, and requests served, over about the last stable window that had any.
    work: float = 0.0
    served: float = 0.0
    # The concurrency at the last adjustment, and when it was last above what the ready pods admit.
    concurrency: float = 0.0
    queued_at: float | None = None
    # The loads that count, while they are less than those measured.
    counted: Loads | None = None
    # The mean load of each of the last parts, and the load-seconds and seconds of the one under way.
    parts: list[float] = []
    part: tuple[float, float] = (0.0, 0.0)
    # The load that a ramp is heading for. It is kept until the stable window can have caught up with it.
    ahead: float = 0.0
    ahead_until: float = 0.0

    @property
    def request_s(self) -> float | None:
        return self.work / self.served if self.served >= _ENOUGH_SERVED else None

    def adjust(self, measured: Loads, load: SummedLoad | CarriedLoad, workload: Situation, now: float) -> Loads:
        """Returns the loads to size the workload on, and updates `ahead`."""
        settings = workload.settings
        elapsed_s = now - self.at
        self.at = now
        self.counted = None
        if elapsed_s > settings.stable_window:
            self.parts = []
            self.part = (0.0, 0.0)
            elapsed_s = 0.0
        _, demand, _ = measured
        by_rate = replace(settings, metric="rps")
        rates = load.averages(by_rate, now) if settings.metric == "concurrency" else None
        if rates:
            stable_rate, panic_rate = rates
            self._time_requests(demand, panic_rate, elapsed_s, workload)
            queued_lately = self.queued_at is not None and now <= self.queued_at + settings.stable_window
            request_s = self.request_s
            if queued_lately and request_s:
                arrivals = (stable_rate, panic_rate, load.sustained(by_rate))
                needed = _needed(measured, arrivals, request_s, QUEUE_CLEAR_SHARE * settings.stable_window)
                self.counted = needed if needed != measured else None
                demand = min(demand, panic_rate * request_s)
        self._follow_ramp(demand, elapsed_s, workload)
        return self.counted or measured

    def _time_requests(self, concurrency: float, rate: float, elapsed_s: float, workload: Situation) -> None:
        """Updates the estimate of how long a request takes in a pod, without its time in a queue."""
        settings = workload.settings
        slots_per_pod = settings.container_concurrency or math.inf
        slots = workload.ready * slots_per_pod if workload.ready else 0
        if concurrency > slots:
            self.queued_at = self.at
        serving = min(concurrency, slots)
        if serving:
            decay = 1 - elapsed_s / settings.stable_window
            self.work = self.work * decay + serving * elapsed_s
            # The requests that were served are those that arrived, less the growth of those in flight.
            self.served = self.served * decay + rate * elapsed_s - (concurrency - self.concurrency)
        self.concurrency = concurrency

    def _follow_ramp(self, demand: float, elapsed_s: float, workload: Situation) -> None:
        window_s = workload.settings.stable_window
        if self.at >= self.ahead_until:
            self.ahead = 0.0
        load_seconds, part_s = self.part
        load_seconds += demand * elapsed_s
        part_s += elapsed_s
        if round(part_s, 3) < window_s / _PARTS:
            self.part = (load_seconds, part_s)
            return
        self.parts = [*self.parts, load_seconds / part_s][-_PARTS:]
        self.part = (0.0, 0.0)
        # Noise seldom makes two new highs in a row.
        if len(self.parts) > _RISES and self.parts[-1] > self.parts[-2] > max(self.parts[:-2]):
            rise = min([after - before for before, after in pairwise(self.parts[-1 - _RISES :])])
            # The last part's mean is half a part old, and the next check is a part away, which makes 1.5 parts.
            horizon_s = workload.start_time + workload.settings.panic_window / 2 + 1.5 * part_s
            ahead = self.parts[-1] + max(0.0, rise) / part_s * horizon_s
            if ahead > self.ahead:
                self.ahead = ahead
                self.ahead_until = self.at + workload.start_time + window_s / 2


def _needed(measured: Loads, rates: Loads, request_s: float, clear_in_s: float) -> Loads:
    """The concurrency that serves the arrivals and works off the queue, by Little's law. At most what was measured."""
    stable, panic, latest = (
        min(concurrency, (rate + concurrency / clear_in_s) * request_s)
        for concurrency, rate in zip(measured, rates, strict=True)
    )
    return stable, panic, latest

"""Counts one workload's requests in the gateway, averaged over time."""

from tidebook.consumers.role import Clock
from tidebook.domain.observations import Sample, rounded
from tidebook.infra.platform.workloads import Workload

# Refusals are added up for this long, so that an overload does not write an event a second.
REFUSALS_S = 5
# A last sample that is further ahead than this means that the clock was set back.
AHEAD_S = 10


class Meter:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._changed_at = clock()
        # The period is added up step by step, as the load is, so a clock that is set back cannot shorten it alone.
        self._period_s = 0.0
        self._sampled_at = self._refusals_at = 0.0
        self._queued = self._forwarded = 0
        self._queued_s = self._forwarded_s = 0.0
        self._passed_on = self._told_early = 0
        self.arrived = self.cold_starts = self.timed_out = self.overflowed = 0

    @property
    def idle(self) -> bool:
        counts = self._queued, self._forwarded, self._queued_s, self._forwarded_s
        return not (any(counts) or self.arrived or self.timed_out or self.overflowed)

    def change(self, queued: int = 0, forwarded: int = 0) -> None:
        now = self._clock()
        elapsed, self._changed_at = max(0.0, now - self._changed_at), now
        self._period_s += elapsed
        self._queued_s += self._queued * elapsed
        self._forwarded_s += self._forwarded * elapsed
        self._queued += queued
        self._forwarded += forwarded
        self._passed_on += forwarded > 0

    def restart(self) -> None:
        """Begins a new period without reporting the one before."""
        self._changed_at, self._period_s = self._clock(), 0.0

    def first_request(self, workload: Workload, source: str) -> Sample | None:
        """Tells of a waiting request at once. The next sample leaves it out, as Knative's activator does."""
        if self._told_early:
            return None
        self._told_early = 1
        return Sample(
            workload=workload.name,
            at=self._next_time(),
            source=source,
            gateway=True,
            concurrency=1.0,
            rps=1.0,
            queued=1.0,
            cold_starts=self._take_cold_starts(),
        )

    def handed_over(self, workload: Workload, source: str) -> Sample:
        """Tells at once that waiting requests have gone to a pod, whose next scrape will count them."""
        return Sample(
            workload=workload.name,
            at=self._next_time(),
            source=source,
            gateway=True,
            concurrency=float(self._queued + self._forwarded),
            proxied_concurrency=float(self._forwarded),
            queued=float(self._queued),
            cold_starts=self._take_cold_starts(),
        )

    def sample(self, workload: Workload, source: str) -> Sample:
        self.change()
        period = max(self._period_s, 0.001)
        queued, forwarded = self._queued_s / period, self._forwarded_s / period
        sample = Sample(
            workload=workload.name,
            at=self._next_time(),
            source=source,
            gateway=True,
            concurrency=rounded(queued + forwarded - self._told_early),
            rps=rounded(self.arrived / period - self._told_early),
            queued=rounded(queued),
            cold_starts=self._take_cold_starts(),
        )
        if workload.pods_count_proxied:
            # The pods' gauges are read at an instant, so a request that has since left the queue is theirs.
            passed_on = forwarded + max(0.0, queued - self._queued)
            sample.proxied_concurrency = min(rounded(passed_on), sample.concurrency or 0.0)
            sample.proxied_rps = rounded(self._passed_on / period)
        if (self.timed_out or self.overflowed) and not 0 <= sample.at - self._refusals_at < REFUSALS_S:
            sample.timed_out, sample.overflowed, self._refusals_at = (self.timed_out, self.overflowed, sample.at)
            self.timed_out = self.overflowed = 0
        self._period_s = self._queued_s = self._forwarded_s = 0.0
        self.arrived = self._passed_on = self._told_early = 0
        return sample

    def _take_cold_starts(self) -> int:
        count, self.cold_starts = self.cold_starts, 0
        return count

    def _next_time(self) -> float:
        now = self._clock()
        if self._sampled_at > now + AHEAD_S:
            self._sampled_at = 0.0
        # A sample is known by its source and time, so two must not share a millisecond.
        self._sampled_at = round(max(now, self._sampled_at + 0.001), 3)
        return self._sampled_at

"""Averages one workload's requests in a gateway into samples. The real gateway and the simulated one both use it."""

from tidebook.domain.observations import Sample, rounded
from tidebook.domain.report_times import ReportTimes

_SHORTEST_PERIOD_S = 0.001


class LoadMeter:
    """Adds up request-seconds over a period, which each sample ends. A request is either queued or forwarded."""

    def __init__(self, now: float, sampled_at: float = 0.0, concurrency_decimals: int | None = None) -> None:
        """With `concurrency_decimals`, the concurrency is first rounded to that many, and then as every load is."""
        self._times = ReportTimes(sampled_at, whole_ms=True)
        self._concurrency_decimals = concurrency_decimals
        self._counted_to = now
        self._queued = self._forwarded = 0
        self._queued_s = self._forwarded_s = 0.0
        self._reported_early = 0
        # The period is added up step by step, as the load is, so a clock that is set back cannot shorten it alone.
        self.period_s = 0.0
        # The caller counts these. Each goes back to zero when a sample reports it.
        self.arrived = self.passed_on = self.cold_starts = self.timed_out = self.overflowed = 0

    @property
    def has_load(self) -> bool:
        """Whether the period so far has had a request in it."""
        return bool(self.arrived or self._queued or self._forwarded or self._queued_s or self._forwarded_s)

    def count(self, now: float, queued: int = 0, forwarded: int = 0) -> None:
        """Brings the sums up to now, and then changes the numbers of requests by these amounts."""
        elapsed_s = now - self._counted_to
        self._counted_to = now
        if elapsed_s > 0:
            self.period_s += elapsed_s
            self._queued_s += self._queued * elapsed_s
            self._forwarded_s += self._forwarded * elapsed_s
        self._queued += queued
        self._forwarded += forwarded

    def correct(self, queued_s: float = 0.0, forwarded_s: float = 0.0) -> None:
        """Adds request-seconds, or takes them off, for changes that were counted later than they happened."""
        self._queued_s += queued_s
        self._forwarded_s += forwarded_s

    def begin_period(self, now: float) -> None:
        """Begins a new period without reporting the one before."""
        self._counted_to = now
        self.period_s = self._queued_s = self._forwarded_s = 0.0

    def early_sample(self, now: float, workload: str, source: str) -> Sample | None:
        """Reports a waiting request at once. The period's sample leaves it out, as Knative's activator does."""
        if self._reported_early:
            return None
        self._reported_early = 1
        return self._sample(now, workload, source, concurrency=1.0, rps=1.0, queued=1.0)

    def instant_sample(self, now: float, workload: str, source: str) -> Sample:
        """The requests of this moment. It has no request rate, and the period goes on."""
        sample = self._sample(now, workload, source, float(self._queued + self._forwarded), None, float(self._queued))
        sample.proxied_concurrency = float(self._forwarded)
        return sample

    def end_period(self, now: float, workload: str, source: str, pods_count_proxied: bool = False) -> Sample:
        """The averages over the period. `pods_count_proxied` adds the part of them that the pods report too."""
        self.count(now)
        period_s = max(self.period_s, _SHORTEST_PERIOD_S)
        queued = self._queued_s / period_s
        forwarded = self._forwarded_s / period_s
        concurrency = queued + forwarded - self._reported_early
        if concurrency and self._concurrency_decimals:
            concurrency = round(concurrency, self._concurrency_decimals)
        rps = self.arrived / period_s - self._reported_early
        sample = self._sample(now, workload, source, rounded(concurrency), rounded(rps), rounded(queued))
        if pods_count_proxied:
            # The pods' gauges are read at an instant, so a request that has since left the queue is theirs.
            in_pods = forwarded + max(0.0, queued - self._queued)
            sample.proxied_concurrency = min(rounded(in_pods), sample.concurrency or 0.0)
            sample.proxied_rps = rounded(self.passed_on / period_s)
        self.period_s = self._queued_s = self._forwarded_s = 0.0
        self.arrived = self.passed_on = self._reported_early = 0
        return sample

    def move_refusals_to(self, sample: Sample) -> None:
        sample.timed_out = self.timed_out
        sample.overflowed = self.overflowed
        self.timed_out = self.overflowed = 0

    def _sample(
        self, now: float, workload: str, source: str, concurrency: float, rps: float | None, queued: float
    ) -> Sample:
        cold_starts = self.cold_starts
        self.cold_starts = 0
        return Sample(
            workload=workload,
            at=self._times.next(now),
            source=source,
            gateway=True,
            concurrency=concurrency,
            rps=rps,
            queued=queued,
            cold_starts=cold_starts,
        )

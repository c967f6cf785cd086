"""The gateway's meter for one workload: a `LoadMeter` that reads the clock, and reports refusals in batches."""

from tidebook.consumers.role import Clock
from tidebook.domain.meter import LoadMeter
from tidebook.domain.observations import Sample
from tidebook.infra.platform.workloads import Workload

# Refusals are added up for this long, so that an overload does not write an event a second.
REFUSALS_S = 5


class Meter(LoadMeter):
    def __init__(self, clock: Clock) -> None:
        super().__init__(clock())
        self._clock = clock
        self._refusals_reported_at = 0.0

    @property
    def idle(self) -> bool:
        return not (self.has_load or self.timed_out or self.overflowed)

    def set(self, queued: int, forwarded: int) -> None:
        self.count(self._clock(), queued - self._queued, forwarded - self._forwarded)

    def restart(self) -> None:
        self.begin_period(self._clock())

    def first_request(self, workload: Workload, source: str) -> Sample | None:
        return self.early_sample(self._clock(), workload.name, source)

    def handed_over(self, workload: Workload, source: str) -> Sample:
        """Reports at once that waiting requests have gone to a pod, whose next scrape will count them."""
        return self.instant_sample(self._clock(), workload.name, source)

    def sample(self, workload: Workload, source: str) -> Sample:
        now = self._clock()
        self.count(now)
        # A correction from a proxy with a clock of its own may have taken off a little too much.
        self.correct(max(0.0, -self._queued_s), max(0.0, -self._forwarded_s))
        sample = self.end_period(now, workload.name, source, workload.pods_count_proxied)
        reported_lately = 0 <= sample.at - self._refusals_reported_at < REFUSALS_S
        if (self.timed_out or self.overflowed) and not reported_lately:
            self.move_refusals_to(sample)
            self._refusals_reported_at = sample.at
        return sample

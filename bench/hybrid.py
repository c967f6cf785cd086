"""The hybrid histogram of "Serverless in the Wild", as a baseline that the simulator can run.

It takes the place of `adaptive`'s plan and nothing else, so both see the same samples, take the same steps to zero,
start pods equally early and scale alike above one pod.
"""

from bisect import bisect_left
from itertools import accumulate
from statistics import fmean

from msgspec import field

from tidebook.domain.autoscaler.adaptive import Adaptive, lead_time
from tidebook.domain.autoscaler.policy import Situation
from tidebook.domain.observations import Sample

BINS, BIN_S = 240, 60
HEAD, TAIL, MARGIN, FORECAST_MARGIN = 0.05, 0.99, 0.10, 0.15
# With fewer idle times than this, or bins that vary less, the histogram is not trusted.
MIN_SILENCES, LEAST_VARIATION = 5, 2


class Hybrid(Adaptive):
    bins: list[int] = field(default_factory=lambda: [0] * BINS)
    # The idle times that were too long for the histogram.
    beyond: list[int] = []

    def record(self, sample: Sample, workload: Situation, now: float) -> bool:
        if (requests := self._requests_in(sample)) and self.history.spells:
            if (idle := int(sample.at) - self.history.spells[-1].end) < BINS * BIN_S:
                self.bins[idle // BIN_S] += 1
            else:
                self.beyond.append(idle)
            self.bins[0] += requests - 1
        return super().record(sample, workload, now)

    def planned(self, workload: Situation) -> list[tuple[int, int]]:
        start, end = map(round, self._window())
        quiet_since, start = self.history.spells[-1].end, max(0, start - lead_time(workload))
        return [(quiet_since + start, quiet_since + end)]

    def _window(self) -> tuple[float, float]:
        count = sum(self.bins)
        if len(self.beyond) > max(count, 2):
            # In place of ARIMA, which has next to nothing to fit: a day holds at most five such idle times.
            forecast = fmean(self.beyond[-5:])
            return forecast * (1 - FORECAST_MARGIN), forecast * (1 + FORECAST_MARGIN)
        if count < MIN_SILENCES or BINS * sum([each * each for each in self.bins]) / count**2 - 1 < LEAST_VARIATION**2:
            return 0, BINS * BIN_S
        totals = list(accumulate(self.bins))
        head, tail = bisect_left(totals, HEAD * count), bisect_left(totals, TAIL * count) + 1
        return head * BIN_S * (1 - MARGIN), tail * BIN_S * (1 + MARGIN)

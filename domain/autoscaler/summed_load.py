"""How Knative averages load: samples add up by the second, and a second without any counts as zero.

The arithmetic is IEEE double in Knative's order, because the last bit can tip a decision.
"""

import math
from collections.abc import Iterable

from msgspec import Struct

from tidebook.domain.autoscaler import steady
from tidebook.domain.autoscaler.policy import Situation
from tidebook.domain.autoscaler.settings import APPLY_AT_ONCE, Settings
from tidebook.domain.observations import Sample


def weighted_average(newest_first: Iterable[float], size: int, silent_s: int = 0) -> float:
    """The weights are not scaled to add up to 1, so a window that is not yet full reads low, as in Knative."""
    smoothing = max(0.2, 1 - math.pow(0.0001, 1 / size))
    weight = smoothing * math.pow(1 - smoothing, silent_s)
    total = 0.0
    for value in newest_first:
        total += value * weight
        weight *= 1 - smoothing
    return total


def _six_decimals(value: float) -> float:
    # Halves go away from zero, where Python's `round` goes to the even neighbour.
    fraction, whole = math.modf(value * 1e6)
    if abs(fraction) >= 0.5:
        whole += math.copysign(1, fraction)
    return whole / 1e6


class Window(Struct, array_like=True):
    """A ring of one-second buckets."""

    buckets: list[float]
    # The earliest and the latest second that have been recorded.
    first: int | None = None
    last: int | None = None
    # A running sum. Rounding makes it drift from the buckets' true sum, and Knative's decisions include the drift.
    total: float = 0.0

    def record(self, second: int, value: float) -> None:
        size = len(self.buckets)
        if self.last is None or second - self.last >= size:
            self.buckets = [0.0] * size
            self.total = 0.0
            self.first = self.last = second
        elif second <= self.last - size:
            return
        elif second != self.last:
            if self.first is None or second < self.first:
                self.first = second
            self.move_to(second)
        self.buckets[second % size] += value
        self.total += value

    def move_to(self, second: int) -> None:
        """Empties the buckets of the seconds up to this one."""
        if self.last is not None and self.last < second:
            buckets = self.buckets
            size = len(buckets)
            for expired in range(self.last + 1, min(second, self.last + size) + 1):
                if load := buckets[expired % size]:
                    self.total -= load
                    buckets[expired % size] = 0.0
            self.last = second

    def fill(self, second: int, value: float) -> None:
        """Gives that value to each second after the last, up to this one."""
        size = len(self.buckets)
        for each in range(max((self.last or 0) + 1, second - size + 1), second + 1):
            self.buckets[each % size] = value
        self.last, self.total = second, sum(self.buckets)

    def is_empty(self, second: int) -> bool:
        return self.last is None or second - self.last > len(self.buckets)

    def newest(self, count: int) -> list[float]:
        last = self.last or 0
        size = len(self.buckets)
        newest = last % size
        return (self.buckets[newest::-1] + self.buckets[:newest:-1])[:count]

    def average(self, second: int, weighted: bool) -> float:
        size = len(self.buckets)
        if self.last is None:
            return 0.0
        silent_s = max(0, second - self.last)
        if silent_s >= size:
            return 0.0
        if weighted:
            return weighted_average(self.newest(size - silent_s), size, silent_s)
        total = self.total
        for expired in range(self.last + 1, self.last + 1 + silent_s):
            total -= self.buckets[expired % size]
        span = size - silent_s if self.first is None else min(self.last - self.first + 1, size - silent_s)
        return _six_decimals(total / span)

    def resize(self, size: int, second: int) -> None:
        old_size = len(self.buckets)
        if size == old_size:
            return
        kept = [] if self.is_empty(second) else self.newest(size)
        self.buckets = [0.0] * size
        self.total = 0.0
        self.first = None
        if kept and self.last is not None:
            self.first = self.last - old_size + 1
            for back, value in enumerate(kept):
                self.buckets[(self.last - back) % size] = value
                self.total += value


class SummedLoad(Struct, tag=True):
    """A stable and a panic window for each metric."""

    windows: dict[str, tuple[Window, Window]]
    weighted: bool

    @classmethod
    def start(cls, settings: Settings) -> "SummedLoad":
        windows = {
            metric: (Window([0.0] * settings.stable_window), Window([0.0] * settings.panic_window))
            for metric in ("concurrency", "rps")
        }
        return cls(windows, settings.algorithm != "linear")

    def reconfigure(self, settings: Settings, now: float) -> None:
        for stable, panic in self.windows.values():
            stable.resize(settings.stable_window, int(now))
            panic.resize(settings.panic_window, int(now))
        if APPLY_AT_ONCE in settings.departures:
            self.weighted = settings.algorithm != "linear"

    def record(self, sample: Sample, workload: Situation, now: float) -> None:
        # With no pod to scrape, Knative records nothing.
        if sample.pods == 0:
            return
        for metric, windows in self.windows.items():
            load = sample.load(metric)
            if load is not None:
                for window in windows:
                    window.record(int(sample.at), load)

    def rest(self, at: float, settings: Settings) -> None:
        """As if a sample of no load had been followed by one each second, up to `at`."""
        for windows in self.windows.values():
            for window in windows:
                window.move_to(int(at))

    def repeat(self, sample: Sample, settings: Settings) -> None:
        """As if its one source had sent that sample in each second since its last."""
        for metric, windows in self.windows.items():
            if metric == settings.metric or settings.allow_for_start_time:
                for window in windows:
                    window.fill(int(sample.at), sample.load(metric) or 0.0)

    def averages(self, settings: Settings, now: float) -> tuple[float, float] | None:
        stable, panic = self.windows[settings.metric]
        # With unlimited burst capacity nothing is scraped, and Knative takes silence for no load.
        if stable.is_empty(int(now)) and settings.target_burst_capacity != -1:
            return None
        return stable.average(int(now), self.weighted), panic.average(int(now), self.weighted)

    def window(self, settings: Settings, load: float) -> steady.Window | None:
        """None if its last second has more than the `load` of the sources' latest samples, or its sum has drifted."""
        stable = self.windows[settings.metric][0]
        loads = stable.newest(settings.stable_window)[::-1]
        if stable.last is None or loads[-1] > load or abs(stable.total - sum(loads)) > 1e-8:
            return None
        return steady.Window(loads, stable.last, settings.stable_window, settings.panic_window, carried=False)

    def latest(self, settings: Settings) -> float:
        return self.windows[settings.metric][0].newest(1)[0]

    def sustained(self, settings: Settings) -> float:
        return min(self.windows[settings.metric][0].newest(2))

    def busy_at(self, settings: Settings) -> int | None:
        stable = self.windows[settings.metric][0]
        last = stable.last or 0
        buckets = stable.buckets
        size = len(buckets)
        return next((second for second in range(last, last - size, -1) if buckets[second % size] > 0), None)

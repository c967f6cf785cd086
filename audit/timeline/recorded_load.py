"""The samples that a workload's sources reported, added up and then averaged for each point of a chart."""

import math
import time
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from msgspec import Struct

from tidebook.audit.hpas.samples import inputs_with_samples
from tidebook.domain.autoscaler.carried_load import CARRY_S
from tidebook.domain.autoscaler.signal import MAX_VALUE
from tidebook.domain.observations import Sample, rounded
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Status

BUDGET_S = 4
# A sample may reach the log up to this long after it was taken.
_LATE_S = 120
_FIRST_SLICE_S = 300


class LoadSeries(Struct):
    """Point i covers `step` seconds from `start + i × step`. It is null where no source reported."""

    start: float
    step: float
    mean: list[float | None]
    peak: list[float | None]
    # The most requests that waited for a pod. It is null where no source reported its queue, and empty for a signal
    # that is not in requests.
    queued: list[float | None]


class RecordedLoad:
    """The samples of one time range. All signals are read in one pass, as unpacking the log is what takes the time."""

    def __init__(self, start: float, end: float, points: int) -> None:
        self._end = end
        self._start = start
        # Later than the range's start if the time for reading ran out.
        self.read_from = start
        self._step = max(1, math.ceil((end - start) / points))
        self._first = start // self._step * self._step
        self._size = int((end - self._first) // self._step) + 1
        # By metric and source: rows of (second, load, queued requests, whether it reported its queue).
        self._requests: dict[str, dict[str, array[float]]] = defaultdict(_by_source)
        # By signal and source: rows of (time, value). The value is NaN in a sample that has none.
        self._readings: dict[str, dict[str, array[float]]] = defaultdict(_by_source)
        # When each complete sample of requests was taken.
        self.measured = array("d")

    def read(self, reader: Reader, status: Status, metrics: Collection[str], of_pods: bool, back_s: float) -> None:
        """`back_s` is how long a sample from before the range can still count in it.

        With `of_pods`, a gateway's sample does not count as a measurement of the whole workload.
        """
        deadline = time.monotonic() + BUDGET_S
        earliest = self._start - back_s
        read_from = self._end + _LATE_S
        slice_s = _FIRST_SLICE_S
        # The newest first, so that a range that is too long loses its oldest part.
        while read_from > earliest and time.monotonic() < deadline:
            since = max(earliest, read_from - slice_s)
            for at, sample in _samples(reader, status, since, read_from):
                if sample.signal:
                    value = math.nan if sample.value is None else sample.value
                    self._readings[sample.signal][sample.source].extend((at, value))
                else:
                    self._take_requests(at, sample, metrics, of_pods)
                if time.monotonic() > deadline:
                    break
            else:
                read_from = since
                slice_s *= 2
        self.read_from = min(max(read_from, self._start), self._end)

    def _take_requests(self, at: float, sample: Sample, metrics: Collection[str], of_pods: bool) -> None:
        for metric in metrics:
            load = sample.load(metric)
            if load is not None:
                row = at // 1, max(load, 0.0), sample.queued or 0.0, sample.queued is not None
                self._requests[metric][sample.source].extend(row)
                if not (sample.partial or (of_pods and sample.gateway)):
                    self.measured.append(at)

    def of_requests(self, metric: str, stale_after: float) -> LoadSeries:
        by_source = [_each_second(reported, stale_after) for reported in self._requests[metric].values()]
        rows = np.concatenate([np.empty((0, 4)), *by_source])
        rows = rows[(rows[:, 0] >= self.read_from // 1) & (rows[:, 0] <= self._end)]
        seconds, which = np.unique(rows[:, 0], return_inverse=True)
        totals = np.bincount(which, rows[:, 1])
        point = self._point(seconds)
        with_queue = np.bincount(point, np.bincount(which, rows[:, 3]), self._size)
        queued = self._highest(point, np.bincount(which, rows[:, 2]))
        return self._series(point, totals, np.ones(len(point)), _or_null(queued, with_queue))

    def of_signal(self, name: str, lifetimes: list[tuple[float, float]]) -> LoadSeries:
        """A value stands until the next sample, or for its lifetime, as in the decider.

        `lifetimes` are steps of (since, seconds). They are 0 wherever the signal can have no value.
        """
        times, values = _summed(self._readings[name].values())
        changes, lasts = np.array([(-math.inf, 0.0), *lifetimes]).T
        stops = np.append(changes[lasts == 0], math.inf)
        ends = np.minimum(times + lasts[_latest(changes, times)], stops[np.searchsorted(stops, times)])
        # Between two neighbouring cuts the value is constant, and within one point. Its period may be an hour, so
        # going second by second, as for requests, would be too slow.
        edges = self._first + self._step * np.arange(self._size)
        cuts = np.unique(np.clip(np.concatenate([times, ends, edges, [self._end]]), self.read_from, self._end))
        starts, lengths = cuts[:-1], np.diff(cuts)
        sample = _latest(times, starts)
        known = (starts < ends[sample]) & ~np.isnan(values[sample])
        return self._series(self._point(starts[known]), values[sample[known]], lengths[known], [])

    def _point(self, times: Any) -> Any:
        return ((times - self._first) // self._step).astype(int)

    def _highest(self, point: Any, values: Any) -> Any:
        highest = np.zeros(self._size)
        np.maximum.at(highest, point, values)
        return highest

    def _series(self, point: Any, values: Any, seconds: Any, queued: list[float | None]) -> LoadSeries:
        """Each of the values lasted so many seconds, at that point."""
        covered = np.bincount(point, seconds, self._size)
        mean = np.bincount(point, values * seconds, self._size) / np.where(covered > 0, covered, 1)
        peak = self._highest(point, values)
        return LoadSeries(self._first, self._step, _or_null(mean, covered), _or_null(peak, covered), queued)


def _by_source() -> "dict[str, array[float]]":
    return defaultdict(lambda: array("d"))


def _latest(times: Any, moments: Any) -> Any:
    """For each moment, the index of the last of the times that is not after it."""
    return np.searchsorted(times, moments, side="right") - 1


def _summed(sources: "Collection[array[float]]") -> tuple[Any, Any]:
    """The time of each sample of a signal, in order, and the sum of its sources then. NaN if that sample has no value.

    The first is a sample with no value at the beginning of time, so that every moment has a latest one.
    """
    by_source = [np.array(reported).reshape(-1, 2) for reported in sources]
    times = np.unique(np.concatenate([[0.0], *(rows[:, 0] for rows in by_source)]))
    totals = np.zeros(len(times))
    totals[0] = math.nan
    for unsorted in by_source:
        rows = unsorted[np.argsort(unsorted[:, 0], kind="stable")]
        missing = np.isnan(rows[:, 1])
        totals[np.searchsorted(times, rows[missing, 0])] = math.nan
        at, values = rows[~missing].T
        if len(at):
            # A sender that has stopped still counts for a time, while the others go on.
            reach = slice(np.searchsorted(times, at[0]), _latest(times, at[-1] + CARRY_S) + 1)
            own = _latest(at, times[reach])
            totals[reach] += np.where(times[reach] - at[own] <= CARRY_S, values[own], 0.0)
    return times, totals


def _or_null(values: Any, counts: Any) -> list[float | None]:
    return [rounded(value, MAX_VALUE) if count else None for value, count in zip(values.tolist(), counts, strict=True)]


def _samples(reader: Reader, status: Status, since: float, until: float) -> Iterator[tuple[float, Sample]]:
    for item in inputs_with_samples(reader, status, since, until):
        if type(item.observation) is Sample:
            yield min(item.observation.at, item.now), item.observation


def _each_second(reported: "array[float]", stale_after: float) -> Any:
    """One source's highest value in each second. It carries over a missed second or two, as in the decider."""
    rows = np.array(reported).reshape(-1, 4)
    rows = rows[np.argsort(rows[:, 0], kind="stable")]
    seconds, firsts = np.unique(rows[:, 0], return_index=True)
    lasts = np.diff(seconds, append=seconds[-1] + 1).astype(int)
    lasts[lasts > stale_after] = 1
    filled = np.repeat(np.maximum.reduceat(rows, firsts), lasts, axis=0)
    filled[:, 0] += np.arange(len(filled)) - np.repeat(np.cumsum(lasts) - lasts, lasts)
    return filled

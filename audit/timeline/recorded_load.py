"""The load that a workload's sources reported, added up for each second and then for each point of a chart."""

import math
import time
from array import array
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from tidebook.domain.autoscaler.settings import Settings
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
    # The most requests that waited for a pod. It is null where no source reported its queue.
    queued: list[float | None]


class RecordedLoad(NamedTuple):
    load: LoadSeries
    # Later than the range's start if the time for reading ran out.
    read_from: float
    # When a complete sample was taken, in order.
    measured: Any


def recorded_load(
    reader: Reader, status: Status, settings: Settings, of_pods: bool, start: float, end: float, points: int
) -> RecordedLoad:
    """With `of_pods`, a gateway's sample does not count as a measurement of the whole workload."""
    sources: dict[str, array[float]] = defaultdict(lambda: array("d"))
    measured = array("d")
    deadline = time.monotonic() + BUDGET_S
    earliest = start - settings.stale_after
    read_from = end + _LATE_S
    slice_s = _FIRST_SLICE_S
    # The newest first, so that a range that is too long loses its oldest part.
    while read_from > earliest and time.monotonic() < deadline:
        since = max(earliest, read_from - slice_s)
        for at, sample in _samples(reader, status, since, read_from):
            load = sample.load(settings.metric)
            if load is not None:
                sources[sample.source].extend(
                    (at // 1, max(load, 0.0), sample.queued or 0.0, sample.queued is not None)
                )
                if not (sample.partial or (of_pods and sample.gateway)):
                    measured.append(at)
            if time.monotonic() > deadline:
                break
        else:
            read_from = since
            slice_s *= 2
    read_from = min(max(read_from, start), end)
    by_source = [_each_second(reported, settings.stale_after) for reported in sources.values()]
    rows = np.concatenate([np.empty((0, 4)), *by_source])
    rows = rows[(rows[:, 0] >= read_from // 1) & (rows[:, 0] <= end)]
    return RecordedLoad(_series(rows, start, end, points), read_from, np.sort(measured))


def _series(rows: Any, start: float, end: float, points: int) -> LoadSeries:
    """Each row is one source's (second, load, queued requests, whether it reported its queue)."""
    step = max(1, math.ceil((end - start) / points))
    first = start // step * step
    size = int((end - first) // step) + 1
    seconds, which = np.unique(rows[:, 0], return_inverse=True)
    totals = np.bincount(which, rows[:, 1])
    waiting = np.bincount(which, rows[:, 2])
    point = ((seconds - first) // step).astype(int)
    counts = np.bincount(point, minlength=size)
    peak, queued = np.zeros((2, size))
    np.maximum.at(peak, point, totals)
    np.maximum.at(queued, point, waiting)
    mean = np.bincount(point, totals, size) / np.maximum(counts, 1)
    with_queue = np.bincount(point, np.bincount(which, rows[:, 3]), size)
    return LoadSeries(first, step, _or_null(mean, counts), _or_null(peak, counts), _or_null(queued, with_queue))


def _or_null(values: Any, counts: Any) -> list[float | None]:
    return [rounded(value) if count else None for value, count in zip(values.tolist(), counts, strict=True)]


def _samples(reader: Reader, status: Status, since: float, until: float) -> Iterator[tuple[float, Sample]]:
    for item in reader.inputs_between(status, since, until):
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

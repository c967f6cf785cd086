"""Rebuilds requests from recorded samples.

Recorded concurrency includes the time spent waiting for pods, so it cannot be replayed as it is. Arrivals come from
the request rates. Durations come from the concurrency less the queue, by Little's law.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from tidebook.audit.simulation.loop import Count
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import Sample
from tidebook.infra.traces.formats import DURATION_S
from tidebook.infra.traces.trace import MAX_REQUESTS, Floats, Requests

_INSTANT_S = 0.001


class TooManyRequests(BadInput):
    pass


class Readings:
    """The samples of one workload, by source, kept small."""

    def __init__(self) -> None:
        self.rows: dict[tuple[str, bool], list[tuple[float | None, ...]]] = defaultdict(list)

    def add(self, seen: Sample) -> None:
        # A gateway's word that it has handed requests over is of an instant, not of a period.
        if not (seen.gateway and seen.rps is None and seen.proxied_concurrency is not None):
            loads = seen.rps, seen.proxied_rps or 0.0, seen.concurrency, seen.proxied_concurrency or 0.0, seen.queued
            self.rows[seen.source, seen.gateway].append((seen.at, *loads))


class RebuiltDemand(NamedTuple):
    requests: Requests
    # Between each two edges: the requests that were waiting, and whether the ready pods had more than they can take.
    edges: Floats
    waiting: Floats
    loaded: "np.typing.NDArray[np.bool_]"
    overloaded: "np.typing.NDArray[np.bool_]"
    has_arrivals: bool
    has_durations: bool
    waiting_is: Literal["measured", "estimated", "unknown"]

    def seconds(self, since: float, until: float) -> Floats:
        """How much of the time between each two edges lies in that range."""
        return np.diff(np.clip(self.edges, since, until))


class _Source:
    """Its periods, and how many requests and request-seconds each had."""

    def __init__(
        self, rows: list[tuple[float | None, ...]], gateway: bool, stale_after: float, counts: Sequence[Count]
    ) -> None:
        table = np.array(sorted(rows, key=lambda row: row[0] or 0.0), dtype=float)
        at, rps, proxied_rps, concurrency, proxied, queued = table.T
        gap = np.diff(at, prepend=-np.inf)
        period = np.where(gap <= stale_after, gap, 1.0)
        self.gateway, self.counts_requests = gateway, not np.isnan(rps).all()
        self.has_queue, self.has_concurrency = not np.isnan(queued).all(), not np.isnan(concurrency).all()

        # A gateway tells of a first request at once, and leaves it out of its next sample.
        was_quiet = (gap > 1.5) | (np.roll(concurrency, 1) == 0)
        first = gateway & (rps == 1) & (concurrency == 1) & np.where(np.isnan(queued), was_quiet, queued == 1)
        second = np.roll(first, 1) & (gap <= stale_after) & ~first
        period[first] = np.minimum(gap[first], _INSTANT_S)
        rps, concurrency, queued = np.nan_to_num(rps), np.nan_to_num(concurrency), np.nan_to_num(queued)
        # No source can cancel another's load. A gateway may pass on requests that arrived in an earlier period.
        proxied = np.minimum(proxied, concurrency)
        proxied_rps = proxied_rps if gateway else np.minimum(proxied_rps, rps)
        concurrency = np.where(second, np.where(concurrency > 0, concurrency + 1, queued), concurrency)
        # That sample's period began with the request only if the workload was asleep at the sample before.
        awake = np.roll((counts_at(counts, at)[0] > 0) | (concurrency > 0), 2) & (np.roll(gap, 1) < 1.5)
        measured = np.where(second & awake, period + np.roll(gap, 1), period)
        arrived = np.where(second, np.maximum(np.round((rps + 1) * measured) - 1, 0), rps * period)

        self.times = np.column_stack([at - period, at]).ravel()
        self.arrived, self.passed_on = np.where(first, 1.0, arrived), proxied_rps * period
        self.busy, self.proxied, self.queued = concurrency * measured, proxied * measured, queued * measured

    def spread(self, amounts: Floats, edges: Floats) -> Floats:
        running = np.cumsum(amounts)
        return np.diff(np.interp(edges, self.times, np.column_stack([running - amounts, running]).ravel()))


def counts_at(counts: Sequence[Count], times: Floats) -> tuple[Floats, Floats]:
    """The pods ordered, and those ready."""
    table = np.array(counts, dtype=float)
    _, ordered, ready = table[np.maximum(np.searchsorted(table[:, 0], times, side="right") - 1, 0)].T
    return ordered, ready


def rebuild(readings: Readings, counts: Sequence[Count], settings: Settings) -> RebuiltDemand:
    sources = [_Source(rows, gateway, settings.stale_after, counts) for (_, gateway), rows in readings.rows.items()]
    edges = np.unique(np.round(np.concatenate([[counts[0].at], *(source.times for source in sources)]), 3))
    lengths = np.diff(edges)

    # Pods that show only a gauge do no harm, if all their requests came through a gateway that counted them.
    uncounted = sum(source.busy.sum() for source in sources if not source.counts_requests)
    all_seen = uncounted * 0.8 <= sum(source.proxied.sum() for source in sources if source.gateway)
    counted_twice = not all_seen or any(source.counts_requests and not source.gateway for source in sources)
    arrived, busy, queued = np.zeros((3, len(lengths)))
    for source in sources:
        if source.counts_requests:
            arrived += source.spread(source.arrived - source.passed_on * counted_twice, edges)
        elif not all_seen:
            # Requests of one second each give the same concurrency.
            arrived += source.spread(source.busy - source.proxied, edges)
        busy += source.spread(source.busy - source.proxied, edges)
        queued += source.spread(source.queued, edges)
    if arrived.sum() > MAX_REQUESTS:
        raise TooManyRequests(
            f"That time has {arrived.sum():,.0f} requests, and at most {MAX_REQUESTS:,} can be simulated. "
            "Choose a shorter one with --from and --to."
        )

    _, ready = counts_at(counts, edges)
    ready = np.maximum(ready[:-1], ready[1:])
    concurrency, waiting = (np.round(np.maximum(amounts, 0) / lengths, 4) for amounts in (busy, queued))
    has_queue, has_gateway = any(each.has_queue for each in sources), any(each.gateway for each in sources)
    in_queue = waiting
    if has_gateway and not has_queue:
        waiting = np.where(ready > 0, 0.0, concurrency)
    if slots := settings.container_concurrency:
        # Requests also wait inside a pod.
        waiting = np.where(ready > 0, np.maximum(waiting, concurrency - ready * slots), waiting)
    waiting_is: Literal["measured", "estimated", "unknown"] = "unknown"
    if has_queue and np.allclose(waiting, in_queue, atol=0.01):
        waiting_is = "measured"
    elif has_queue or has_gateway or waiting.any():
        waiting_is = "estimated"
    concurrency = np.maximum(concurrency, waiting)
    loaded = (concurrency > 0) | (abs(arrived) > 1e-4)

    pieces = [
        _stretch(edges[start : end + 1], arrived[start:end], concurrency[start:end], waiting[start:end])
        for start, end in np.flatnonzero(np.diff(loaded, prepend=False, append=False)).reshape(-1, 2)
    ]
    arrivals, durations = np.concatenate([np.zeros((2, 0)), *map(np.array, pieces)], axis=1)
    measured = durations > 0
    durations[~measured] = np.median(durations[measured]) if measured.any() else DURATION_S
    load = arrived / np.maximum(lengths, 1) if settings.metric == "rps" else concurrency
    overloaded = (ready > 0) & (load > ready * settings.total)
    has_durations = any(source.has_concurrency for source in sources)
    requests = Requests(np.maximum(arrivals, counts[0].at), durations)
    return RebuiltDemand(
        requests, edges, waiting, loaded, overloaded, bool(all_seen), has_durations or not sources, waiting_is
    )


def _stretch(edges: Floats, arrived: Floats, concurrency: Floats, waiting: Floats) -> Requests:
    """The requests of a time with load, between two times with none."""
    come = np.maximum.accumulate(np.concatenate([[0.0], np.cumsum(arrived)]))
    # Those that were already running when the samples begin.
    come += max(0.0, float((concurrency - come[1:]).max()), 0.0 if come[-1] else 1.0)
    before, after, lengths = come[:-1], come[1:], np.diff(edges)
    count = max(1, round(come[-1]))
    ranks = (np.arange(count) + 0.5) * come[-1] / count

    # On average over a period, those that have come are those that are inside and those that have gone.
    most_gone = np.minimum.accumulate((after - concurrency)[::-1])[::-1]
    gone = np.maximum.accumulate(np.clip((before + after) / 2 - concurrency, 0, most_gone))
    average = np.clip(gone + concurrency, before, after)
    # So a high average puts a period's arrivals early in it, and a low one late.
    early = np.clip(np.divide(average - before, after - before, out=lengths * 0, where=after > before), 0.01, 0.99)
    first = edges[:-1] + lengths * np.maximum(0, 1 - 2 * early)
    last = edges[:-1] + lengths * np.minimum(1, 2 - 2 * early)
    arrivals = np.interp(ranks, np.column_stack([before, after]).ravel(), np.column_stack([first, last]).ravel())

    def when(through: Floats) -> Floats:
        """When each request gets past a point, first in and first out."""
        counts = np.maximum.accumulate(np.concatenate([[0.0], through, come[-1:]]))
        return np.array(np.interp(ranks, counts, np.concatenate([edges[:1], edges[:-1] + lengths / 2, edges[-1:]])))

    durations = np.maximum(when(gone) - when(average - waiting), _INSTANT_S)
    # They must add up to the work on record. What a stretch's two ends cut off is let pass, or a steady load would
    # come out a hair too high, and ask for one pod more.
    if abs((ratio := (concurrency - waiting) @ lengths / durations.sum()) - 1) > 0.02:
        durations *= ratio
    return Requests(arrivals, durations)

"""Rebuilds requests from recorded samples.

Recorded concurrency includes the time spent waiting for pods, so it cannot be replayed as it is. Arrivals come from
the request rates. Durations come from the concurrency less the queue, by Little's law.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import Literal, NamedTuple

import numpy as np

from tidebook.audit.simulation.outcome import Count
from tidebook.audit.simulation.pods import capacities
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import Sample
from tidebook.infra.traces.formats import DURATION_S
from tidebook.infra.traces.trace import MAX_REQUESTS, Floats, Requests

_INSTANT_S = 0.001
WaitingBasis = Literal["measured", "estimated", "unknown"]


class TooMuchLoad(BadInput):
    pass


class Readings:
    """The samples of one workload, by source, kept small."""

    def __init__(self) -> None:
        self.rows: dict[tuple[str, bool], list[tuple[float | None, ...]]] = defaultdict(list)

    def add(self, sample: Sample) -> None:
        # The sample that a gateway sends as it hands requests to a pod describes an instant, and is no average.
        if not (sample.gateway and sample.rps is None and sample.proxied_concurrency is not None):
            loads = (
                sample.rps,
                sample.proxied_rps or 0.0,
                sample.concurrency,
                sample.proxied_concurrency or 0.0,
                sample.queued,
            )
            self.rows[sample.source, sample.gateway].append((sample.at, *loads))


class RebuiltDemand(NamedTuple):
    requests: Requests
    # Between each two edges: the requests that were waiting, and whether the ready pods had more than they can take.
    edges: Floats
    waiting: Floats
    loaded: "np.typing.NDArray[np.bool_]"
    overloaded: "np.typing.NDArray[np.bool_]"
    has_arrivals: bool
    has_durations: bool
    waiting_is: WaitingBasis

    def seconds(self, since: float, until: float) -> Floats:
        """How much of the time between each two edges lies in that range."""
        return np.diff(np.clip(self.edges, since, until))


class _Source:
    """The periods that one source's samples cover, and how many requests and request-seconds each had."""

    def __init__(
        self, rows: list[tuple[float | None, ...]], gateway: bool, stale_after: float, counts: Sequence[Count]
    ) -> None:
        table = np.array(sorted(rows, key=lambda row: row[0] or 0.0), dtype=float)
        at, rps, proxied_rps, concurrency, proxied, queued = table.T
        interval = np.diff(at, prepend=-np.inf)
        period = np.where(interval <= stale_after, interval, 1.0)
        self.gateway = gateway
        self.counts_requests = not np.isnan(rps).all()
        self.has_queue = not np.isnan(queued).all()
        self.has_concurrency = not np.isnan(concurrency).all()

        # A gateway reports a request that finds no pod at once (`first`), and leaves it out of its next (`second`).
        was_quiet = (interval > 1.5) | (np.roll(concurrency, 1) == 0)
        first = gateway & (rps == 1) & (concurrency == 1) & np.where(np.isnan(queued), was_quiet, queued == 1)
        second = np.roll(first, 1) & (interval <= stale_after) & ~first
        period[first] = np.minimum(interval[first], _INSTANT_S)
        rps, concurrency, queued = np.nan_to_num(rps), np.nan_to_num(concurrency), np.nan_to_num(queued)
        # No source can cancel another's load. A gateway may pass on requests that arrived in an earlier period.
        proxied = np.minimum(proxied, concurrency)
        proxied_rps = proxied_rps if gateway else np.minimum(proxied_rps, rps)
        concurrency = np.where(second, np.where(concurrency > 0, concurrency + 1, queued), concurrency)
        # That sample's period began with the request only if the workload was asleep at the sample before.
        awake = np.roll((counts_at(counts, at)[0] > 0) | (concurrency > 0), 2) & (np.roll(interval, 1) < 1.5)
        measured = np.where(second & awake, period + np.roll(interval, 1), period)
        arrived = np.where(second, np.maximum(np.round((rps + 1) * measured) - 1, 0), rps * period)

        self.times = np.column_stack([at - period, at]).ravel()
        self.arrived = np.where(first, 1.0, arrived)
        self.passed_on = proxied_rps * period
        self.busy = concurrency * measured
        self.proxied = proxied * measured
        self.queued = queued * measured

    def spread(self, amounts: Floats, edges: Floats) -> Floats:
        """Shares out each period's amount evenly over time, and adds it up again between the edges."""
        running = np.cumsum(amounts)
        return np.diff(np.interp(edges, self.times, np.column_stack([running - amounts, running]).ravel()))

    def ends_of_periods(self, edges: Floats) -> Floats:
        """For the time between each two edges, the end of the period that holds it, or its own end if none does."""
        following = np.searchsorted(self.times, (edges[:-1] + edges[1:]) / 2)
        return np.where(following % 2, self.times.take(following, mode="clip"), edges[1:])


def counts_at(counts: Sequence[Count], times: Floats) -> tuple[Floats, Floats]:
    """The pods ordered, and those ready."""
    table = np.array(counts, dtype=float)
    _, ordered, ready = table[np.maximum(np.searchsorted(table[:, 0], times, side="right") - 1, 0)].T
    return ordered, ready


def rebuild(readings: Readings, counts: Sequence[Count], settings: Settings) -> RebuiltDemand:
    sources = [_Source(rows, gateway, settings.stale_after, counts) for (_, gateway), rows in readings.rows.items()]
    edges = np.unique(np.round(np.concatenate([[counts[0].at], *(source.times for source in sources)]), 3))
    lengths = np.diff(edges)
    arrived, busy, queued, all_counted = _add_up(sources, edges)

    _, ready = counts_at(counts, edges)
    ready = np.maximum(ready[:-1], ready[1:])
    concurrency, in_queue = (np.round(np.maximum(amounts, 0) / lengths, 4) for amounts in (busy, queued))
    waiting, waiting_is = _waiting(sources, concurrency, in_queue, ready, settings.container_concurrency)
    concurrency = np.maximum(concurrency, waiting)
    loaded = (concurrency > 0) | (abs(arrived) > 1e-4)

    averaged_to = reduce(np.maximum, (source.ends_of_periods(edges) for source in sources), edges[1:])
    by_edge = np.array([arrived, concurrency, waiting, averaged_to])
    pieces = [
        _busy_period(edges[start : end + 1], *by_edge[:, start:end])
        for start, end in np.flatnonzero(np.diff(loaded, prepend=False, append=False)).reshape(-1, 2)
    ]
    arrivals, durations = np.concatenate([np.zeros((2, 0)), *map(np.array, pieces)], axis=1)
    measured = durations > 0
    durations[~measured] = np.median(durations[measured]) if measured.any() else DURATION_S
    loads = {"rps": arrived / np.maximum(lengths, 1), "concurrency": concurrency}
    overloaded = np.zeros_like(loaded)
    for metric, total in capacities(settings):
        overloaded |= (ready > 0) & (loads[metric] > ready * total)
    return RebuiltDemand(
        requests=Requests(np.maximum(arrivals, counts[0].at), durations),
        edges=edges,
        waiting=waiting,
        loaded=loaded,
        overloaded=overloaded,
        has_arrivals=all_counted,
        has_durations=not sources or any(source.has_concurrency for source in sources),
        waiting_is=waiting_is,
    )


def _add_up(sources: Sequence[_Source], edges: Floats) -> tuple[Floats, Floats, Floats, bool]:
    """Arrivals, request-seconds and queued seconds between the edges, and whether every arrival was counted."""
    # Pods that show only a gauge do no harm, if all their requests came through a gateway that counted them.
    uncounted = sum(source.busy.sum() for source in sources if not source.counts_requests)
    all_counted = uncounted * 0.8 <= sum(source.proxied.sum() for source in sources if source.gateway)
    counted_twice = not all_counted or any(source.counts_requests and not source.gateway for source in sources)
    arrived, busy, queued = np.zeros((3, len(edges) - 1))
    for source in sources:
        if source.counts_requests:
            own = source.arrived - source.passed_on if counted_twice else source.arrived
            arrived += source.spread(own, edges)
        elif not all_counted:
            # Requests of one second each give the same concurrency.
            arrived += source.spread(source.busy - source.proxied, edges)
        busy += source.spread(source.busy - source.proxied, edges)
        queued += source.spread(source.queued, edges)
    if arrived.sum() > MAX_REQUESTS:
        raise TooMuchLoad(
            f"That time has {arrived.sum():,.0f} requests, and at most {MAX_REQUESTS:,} can be simulated. "
            "Choose a shorter one with --from and --to."
        )
    return arrived, busy, queued, bool(all_counted)


def _waiting(
    sources: Sequence[_Source], concurrency: Floats, in_queue: Floats, ready: Floats, slots: int
) -> tuple[Floats, WaitingBasis]:
    """How many requests were waiting between the edges, and how well that is known."""
    has_queue = any(source.has_queue for source in sources)
    has_gateway = any(source.gateway for source in sources)
    waiting = in_queue
    if has_gateway and not has_queue:
        waiting = np.where(ready > 0, 0.0, concurrency)
    if slots:
        # Requests also wait inside a pod.
        waiting = np.where(ready > 0, np.maximum(waiting, concurrency - ready * slots), waiting)
    if has_queue and np.allclose(waiting, in_queue, atol=0.01):
        return waiting, "measured"
    if has_queue or has_gateway or waiting.any():
        return waiting, "estimated"
    return waiting, "unknown"


def _busy_period(edges: Floats, arrived: Floats, concurrency: Floats, waiting: Floats, averaged_to: Floats) -> Requests:
    """The requests of a period with load, between two periods with none."""
    cumulative = np.maximum.accumulate(np.concatenate([[0.0], np.cumsum(arrived)]))
    # Where another source's edge cuts a period in two, the first part's average holds the second part's arrivals.
    unexplained = concurrency - np.interp(averaged_to, edges, cumulative)
    already_running = max(float(unexplained.max()), 0.0 if cumulative[-1] else 1.0)
    cumulative += already_running
    before, after = cumulative[:-1], cumulative[1:]
    lengths = np.diff(edges)
    count = max(1, round(cumulative[-1]))
    ranks = (np.arange(count) + 0.5) * cumulative[-1] / count

    # On average over a period, the requests that have arrived are those in flight plus those that have gone.
    most_gone = np.minimum.accumulate((already_running - unexplained)[::-1])[::-1]
    gone = np.maximum.accumulate(np.clip((before + after) / 2 - concurrency, 0, most_gone))
    average = np.clip(gone + concurrency, before, after)
    # So a high average puts a period's arrivals early in it, and a low one late.
    early = np.clip(np.divide(average - before, after - before, out=lengths * 0, where=after > before), 0.01, 0.99)
    first = edges[:-1] + lengths * np.maximum(0, 1 - 2 * early)
    last = edges[:-1] + lengths * np.minimum(1, 2 - 2 * early)
    arrivals = np.interp(ranks, np.column_stack([before, after]).ravel(), np.column_stack([first, last]).ravel())

    def when(through: Floats) -> Floats:
        """When each request gets past a point, first in and first out."""
        counts = np.maximum.accumulate(np.concatenate([[0.0], through, cumulative[-1:]]))
        return np.array(np.interp(ranks, counts, np.concatenate([edges[:1], edges[:-1] + lengths / 2, edges[-1:]])))

    durations = np.maximum(when(gone) - when(average - waiting), _INSTANT_S)
    # The durations must add up to the recorded work. The period's ends cut some off, so 2 % is tolerated:
    # correcting that would make a steady load slightly too high, and ask for one pod more.
    ratio = (concurrency - waiting) @ lengths / durations.sum()
    if abs(ratio - 1) > 0.02:
        durations *= ratio
    return Requests(arrivals, durations)

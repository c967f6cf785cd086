"""The cold starts and refusals that sources counted exactly, unlike the load, which is rebuilt from averages."""

import numpy as np

from tidebook.audit.simulation.outcome import Count
from tidebook.domain.observations import Sample
from tidebook.infra.traces.trace import Requests


class Counted:
    """Cold starts and refusals. A figure is None unless every source that could have had some counts them."""

    def __init__(self) -> None:
        self._cold_starts: list[tuple[float, int]] = []
        self._refusals: list[tuple[float, int]] = []
        self._counts_cold_starts = self._counts_refusals = False
        # When a gateway had requests, and did not count that figure.
        self._without_cold_starts: list[float] = []
        self._without_refusals: list[float] = []

    def add(self, sample: Sample) -> None:
        had_requests = sample.gateway and bool(sample.concurrency or sample.rps)
        if sample.cold_starts is not None:
            self._counts_cold_starts = True
            if sample.cold_starts:
                self._cold_starts.append((sample.at, sample.cold_starts))
        elif had_requests:
            self._without_cold_starts.append(sample.at)
        # Refusals default to zero, so only a source that reports its queue is known to count them.
        if refused := sample.timed_out + sample.overflowed:
            self._refusals.append((sample.at, refused))
        if refused or sample.queued is not None:
            self._counts_refusals = True
        elif had_requests:
            self._without_refusals.append(sample.at)

    def cold_starts(self, since: float, until: float) -> int | None:
        complete = self._counts_cold_starts and not any(since <= at <= until for at in self._without_cold_starts)
        return _sum(self._cold_starts, since, until) if complete else None

    def refused(self, since: float, until: float) -> int | None:
        complete = self._counts_refusals and not any(since <= at <= until for at in self._without_refusals)
        return self.refused_at_least(since, until) if complete else None

    def refused_at_least(self, since: float, until: float) -> int:
        return _sum(self._refusals, since, until)

    def fitted(self, requests: Requests, counts: list[Count]) -> Requests:
        """Moves arrivals later, so that a period with no ready pod has no more than its counted cold starts.

        A sample does not say when in its second its requests came. Callers who wait for an answer send many more once
        a pod is ready, and an even spread would put those before it.
        """
        arrivals = requests.arrivals.copy()
        at, _, ready = np.array(counts, dtype=float).T
        flips = at[np.flatnonzero(np.diff(ready == 0, prepend=False))]
        begins, ends = flips[::2], flips[1::2]
        reported_at, cold = np.array(self._cold_starts, dtype=float).reshape(-1, 2).T
        # A count may come up to a second after its period without pods has ended, so it goes to the last that began.
        totals = np.bincount(np.searchsorted(begins, reported_at, side="right"), cold, len(begins) + 1)[1:]
        uncounted = np.searchsorted(begins, self._without_cold_starts, side="right") - 1
        totals[uncounted[uncounted >= 0]] = 0
        for begin, end, total in zip(begins, ends, totals.astype(int), strict=False):
            first, last = np.searchsorted(requests.arrivals, [begin, end])
            if 0 < total < last - first:
                # They share the second after the pod's start with those that were put there already.
                following = np.searchsorted(requests.arrivals, end + 1)
                latest = max(end, requests.arrivals[following - 1])
                arrivals[first + total : following] = np.linspace(end, latest, following - first - total)
        return Requests(np.maximum.accumulate(arrivals), requests.durations)


def _sum(counts: list[tuple[float, int]], since: float, until: float) -> int:
    return sum(count for at, count in counts if since <= at <= until)

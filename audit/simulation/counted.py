"""What the sources counted where it happened, as against what has to be rebuilt from their averages."""

import numpy as np

from tidebook.audit.simulation.loop import Count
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

    def add(self, seen: Sample) -> None:
        had_requests = seen.gateway and bool(seen.concurrency or seen.rps)
        if seen.cold_starts is not None:
            self._counts_cold_starts = True
            if seen.cold_starts:
                self._cold_starts.append((seen.at, seen.cold_starts))
        elif had_requests:
            self._without_cold_starts.append(seen.at)
        # Refusals default to zero, so only a source that tells of its queue is known to count them.
        if refused := seen.timed_out + seen.overflowed:
            self._refusals.append((seen.at, refused))
        if refused or seen.queued is not None:
            self._counts_refusals = True
        elif had_requests:
            self._without_refusals.append(seen.at)

    def cold_starts(self, since: float, until: float) -> int | None:
        whole = self._counts_cold_starts and not any(since <= at <= until for at in self._without_cold_starts)
        return _sum(self._cold_starts, since, until) if whole else None

    def refused(self, since: float, until: float) -> int | None:
        whole = self._counts_refusals and not any(since <= at <= until for at in self._without_refusals)
        return self.refused_at_least(since, until) if whole else None

    def refused_at_least(self, since: float, until: float) -> int:
        return _sum(self._refusals, since, until)

    def fitted(self, requests: Requests, counts: list[Count]) -> Requests:
        """Leaves no more requests in a time with no ready pod than were counted there.

        A sample does not say when in its second its requests came. Callers who wait for an answer send many more once
        a pod is ready, and an even spread would put those before it.
        """
        arrivals = requests.arrivals.copy()
        at, _, ready = np.array(counts, dtype=float).T
        flips = at[np.flatnonzero(np.diff(ready == 0, prepend=False))]
        begins, ends = flips[::2], flips[1::2]
        told_at, cold = np.array(self._cold_starts, dtype=float).reshape(-1, 2).T
        # A count is told up to a second after its time has ended, so it goes to the last one that had begun.
        totals = np.bincount(np.searchsorted(begins, told_at, side="right"), cold, len(begins) + 1)[1:]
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

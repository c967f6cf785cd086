"""A load that is level between one time and the next, and how the pods that there were measure up to it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tidebook.audit.simulation.outcome import Count
from tidebook.infra.traces.trace import Floats, Requests


class Steps(NamedTuple):
    # Where each step begins, and where the last one ends.
    edges: Floats
    # NaN where it is not known.
    values: Floats

    def at(self, times: Floats) -> Floats:
        """It is not known outside the edges."""
        return np.concatenate([[np.nan], self.values, [np.nan]])[np.searchsorted(self.edges, times, side="right")]


class Overload(NamedTuple):
    # The load times its seconds, and the part of that which was above the ready pods' capacity.
    load: float = 0.0
    excess: float = 0.0
    # For how long any was.
    seconds: float = 0.0

    @property
    def share(self) -> float:
        return self.excess / self.load if self.load else 0.0


def pods_of(counts: Sequence[Count], until: float) -> tuple[Steps, Steps]:
    """The pods that were ordered, and those that were ready."""
    at, ordered, ready = np.array(counts, dtype=float).T
    edges = np.append(at, max(until, at[-1]))
    return Steps(edges, ordered), Steps(edges, ready)


def aligned(since: float, until: float, *series: Steps) -> list[Floats]:
    """The length of each part of that range in which none of them changes and all are known, and then their values."""
    edges = np.unique(np.clip(np.concatenate([each.edges for each in series]), since, until))
    values = np.array([each.at(edges[:-1]) for each in series])
    known = ~np.isnan(values).any(axis=0)
    return [np.diff(edges)[known], *values[:, known]]


def overload(load: Steps, ready: Steps, capacity: float, since: float = 0, until: float = np.inf) -> Overload:
    """`capacity` is that of one pod."""
    lengths, amounts, pods = aligned(since, until, load, ready)
    excess = np.maximum(amounts - pods * capacity * (1 + 1e-9), 0)
    return Overload(float(lengths @ amounts), float(lengths @ excess), float(lengths[excess > 0].sum()))


def offered(requests: Requests, metric: str) -> Steps:
    """Each second's rate, or its mean concurrency if no request has to wait."""
    starts = requests.arrivals
    ends = starts + requests.durations if metric == "concurrency" else starts[:0]
    seconds = np.unique(np.floor(np.concatenate([starts, ends])))
    edges = np.union1d(seconds, seconds + 1)

    def count(times: Floats) -> tuple[Floats, Floats]:
        """In each step, how many of the times there are, and how much of their seconds had gone by at them."""
        index = np.searchsorted(edges, times, side="right") - 1
        counts, parts = np.bincount(index, minlength=len(edges)), np.bincount(index, times % 1, len(edges))
        return counts.astype(float), parts.astype(float)

    (begun, late), (ended, lasted) = count(starts), count(ends)
    values = np.cumsum(begun - ended) - late + lasted if metric == "concurrency" else begun
    return Steps(edges, np.round(values[:-1], 6))

"""Requests as a flow: their rate and concurrency over time, and their queue while no pod has room for them."""

from collections import deque
from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from tidebook.audit.simulation.outcome import Outcome
from tidebook.audit.simulation.steps import Steps
from tidebook.domain.autoscaler.history import PAUSE_S
from tidebook.domain.autoscaler.settings import Settings
from tidebook.infra.traces.trace import Floats, RateTrace, WorkloadTrace

# With fewer requests than this in a stable window, one window in 400 has none, and lets the last pod go.
_SPARSE = 6
# Next to a silence, fewer requests than this in a step and in a minute begin and end well within their step. They also
# have pauses between them, from which `adaptive` learns to wait for more.
_FEW = 180
# When the thirds of a long request's concurrency are taken to begin, as shares of its duration.
_RAMP = 1 / 6, 1 / 2, 5 / 6


class Flow(NamedTuple):
    """The values of each step. The rates are NaN in a gap."""

    edges: Floats
    rates: Floats
    # If no request has to wait.
    concurrency: Floats

    @property
    def duration_s(self) -> float:
        """The mean of all requests."""
        lengths = np.diff(self.edges)
        return float(np.nansum(self.concurrency * lengths) / (np.nansum(self.rates * lengths) or 1))

    def steps(self, metric: str) -> Steps:
        return Steps(self.edges, self.rates if metric == "rps" else self.concurrency)


def flow_of(trace: RateTrace, seed: int, window_s: float) -> Flow:
    """Where requests are so few that the time between two matters, each is placed at random, and lasts a second."""
    starts, ends = np.round(trace.edges[:-1]), np.round(trace.edges[1:])
    is_sparse = trace.rates * window_s < _SPARSE
    padded = np.pad(is_sparse, 1)
    is_sparse |= (padded[:-2] | padded[2:]) & (trace.rates * np.maximum(ends - starts, 60) < _FEW)
    lone = trace._replace(rates=np.where(is_sparse, trace.rates, 0.0)).requests(seed)
    lone_at, lone_s = _whole_seconds(lone.arrivals), np.maximum(np.round(lone.durations), 1)
    steady = np.where(is_sparse, 0.0, np.nan_to_num(trace.rates))

    arriving = [(starts, ends, steady), (lone_at, lone_at + 1, np.ones(len(lone_at)))]
    running = [(lone_at, lone_at + lone_s, lone.durations / lone_s)]
    for share in _RAMP:
        delays = np.floor(share * trace.durations)
        running.append((starts + delays, ends + delays, steady * trace.durations / len(_RAMP)))
    edges = np.unique(np.concatenate([times for first, last, _ in arriving + running for times in (first, last)]))
    in_gap = np.isnan(Steps(np.append(starts, ends[-1]), trace.rates).at(edges[:-1])) & (edges[:-1] < ends[-1])
    return Flow(edges, *(np.where(in_gap, np.nan, _added(parts, edges)) for parts in (arriving, running)))


def assumptions(loads: Sequence[WorkloadTrace | RateTrace], policy: str) -> list[str]:
    """What the reader of a simulation under that policy must know of the loads that are rates."""
    rates = [load.rates for load in loads if isinstance(load, RateTrace)]
    if not rates:
        return []
    told = ["Requests come evenly within a step, or at random by the seed where they are few."]
    if policy == "adaptive" and any((each == 0).any() and ((each > 0) & (each * 60 < _FEW)).any() for each in rates):
        told.append(
            "Rates do not show the pauses between requests, from which adaptive learns. In short spells of under "
            f"{_FEW // 60} requests a second it can cost a quarter more than this. A log of single requests would tell."
        )
    return told


def _whole_seconds(arrivals: Floats) -> Floats:
    """Each run of requests moves as one, or fewer would follow its first within a pod's start than really do."""
    is_first = np.diff(arrivals, prepend=-inf) > PAUSE_S
    firsts = arrivals[is_first][np.cumsum(is_first) - 1]
    seconds: Floats = np.floor(firsts) + np.floor(arrivals - firsts)
    return seconds


def _added(parts: list[tuple[Floats, Floats, Floats]], edges: Floats) -> Floats:
    """The sum of amounts that each last from one of the edges to another."""
    changes = np.zeros(len(edges))
    present = np.zeros(len(edges), dtype=int)
    for starts, ends, amounts in parts:
        for times, sign in (starts, 1), (ends, -1):
            index = np.searchsorted(edges, times)
            np.add.at(changes, index, sign * amounts)
            np.add.at(present, index, sign * (amounts > 0))
    # Rounding would leave a trace of load where there is none, which would keep a pod.
    return np.where(np.cumsum(present) > 0, np.round(np.cumsum(changes), 6), 0.0)[:-1]


class Queue:
    """First come, first served. It counts in fractions of a request."""

    def __init__(self, settings: Settings, flow: Flow) -> None:
        self._settings = settings
        self._duration_s = flow.duration_s
        self.length = 0.0
        # Up to then the pods have so many more requests, for their having waited.
        self.matters_until = self._late = 0.0
        # When each part of it arrived, and its size.
        self._parts: deque[tuple[float, float]] = deque()
        self._cold_starts = self._refused = 0.0
        self._waits: list[tuple[float, float]] = []
        # Until that moment the rate is lower by so much, as one request of the step has come ahead of the others.
        self._ahead_until = self._ahead_rate = 0.0

    def wake(self, now: float, step_end: float) -> None:
        """It takes a whole request to wake a workload, and that one waits for all of the pod's start."""
        self._parts.append((now, 1.0))
        self.length += 1
        self._cold_starts += 1
        self._ahead_until, self._ahead_rate = step_end, 1 / (step_end - now)

    def flow(self, since: float, until: float, rate: float, concurrency: float, ready: int) -> float:
        """Returns the request-seconds of that time, in the queue and in the pods."""
        settings, elapsed_s, before = self._settings, until - since, self.length
        duration_s = self._duration_s
        slots = ready * (settings.container_concurrency or inf) if ready else 0
        if slots == inf:
            # Those that have waited all enter a pod at once, and are there later than they would have been.
            if before and duration_s:
                self._late = sum(size * min(1, (since - at) / duration_s) for at, size in self._parts)
                self.matters_until = since + duration_s
            self._leave(inf, since, since)
            return concurrency * elapsed_s + self._late * max(0.0, min(until, self.matters_until) - since)
        if since < self._ahead_until:
            rate = max(0.0, rate - self._ahead_rate)
        if rate:
            self._parts.append(((since + until) / 2, rate * elapsed_s))
            self.length += rate * elapsed_s
        if ready:
            self._leave(slots * elapsed_s / duration_s if duration_s else inf, since, until)
        else:
            self._cold_starts += rate * elapsed_s
        self._refuse(until)
        in_pods = slots if self.length else min(slots, concurrency + before * duration_s / elapsed_s)
        return (in_pods + (before + self.length) / 2) * elapsed_s

    def _leave(self, room: float, since: float, until: float) -> None:
        while self._parts and room > 0:
            at, size = self._parts.popleft()
            if size > room:
                self._parts.appendleft((at, size - room))
            if at < since:
                self._waits.append(((since + until) / 2 - at, min(size, room)))
            self.length -= min(size, room)
            room -= size
        self.length = self.length if self._parts else 0.0

    def _refuse(self, now: float) -> None:
        timeout_s, parts = self._settings.queue_timeout, self._parts
        before = self.length
        while parts and parts[0][0] + timeout_s < now:
            _, size = parts.popleft()
            self._waits.append((timeout_s, size))
            self.length -= size
        if parts and self.length > self._settings.queue_depth:
            at, size = parts.pop()
            parts.append((at, size - self.length + self._settings.queue_depth))
            self.length = self._settings.queue_depth
        self.length = self.length if parts else 0.0
        self._refused += before - self.length

    def count_into(self, outcome: Outcome) -> None:
        """Hands over what it has counted since the last call."""
        outcome.cold_starts, outcome.refused = round(self._cold_starts), round(self._refused)
        outcome.shared_waits = self._waits
        self._cold_starts, self._refused, self._waits = 0.0, 0.0, []

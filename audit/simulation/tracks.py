"""What the log holds of each named signal: one track of values, with all of its sources added up."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from tidebook.audit.gaps import known_parts, within
from tidebook.audit.simulation.arrivals import Inflow, Stretch, inflow
from tidebook.audit.simulation.demand import TooMuchLoad, counts_at
from tidebook.audit.simulation.drain import Drain, capacity, fit
from tidebook.audit.simulation.outcome import BacklogFigures, Count
from tidebook.domain.autoscaler.readings import Readings
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.autoscaler.signal import Signal
from tidebook.domain.observations import Sample
from tidebook.infra.store.rows import Gap

MAX_SAMPLES = 2_000_000


class Point(Struct, gc=False):
    at: float
    # As it was declared then.
    signal: Signal
    value: float | None
    problem: str = ""
    partial: bool = False
    most_pods: int | None = None
    # How much had arrived since the track began, and whether a counter said so. If not, it is the value's growth.
    arrived: float = 0.0
    counted: bool = False


class Track(NamedTuple):
    points: list[Point]
    # For a backlog: its samples and its arrivals between one gap in the log and the next, and how its pods drain it.
    stretches: Sequence[Stretch] = ()
    inflows: Sequence[Inflow] = ()
    drain: Drain | None = None

    @property
    def signal(self) -> Signal:
        return self.points[-1].signal

    def is_idle_at(self, at: float) -> bool:
        last = self.points[-1]
        return last.value == 0 and at <= last.at + last.signal.stale_after

    def delayed(self, seconds: float) -> "Track":
        """A backlog's arrivals also move against its polls, by half a period for each second."""
        points = [replace(point, at=point.at + seconds) for point in self.points]
        later_s = seconds * (1 + self.signal.period / 2)
        inflows = [each._replace(times=each.times + later_s) for each in self.inflows]
        return self._replace(points=points, inflows=inflows)

    def loaded(self, since: float, until: float) -> int:
        """How many of its samples in that range show load."""
        inside = [point for point in self.points if since <= point.at < until]
        return sum(bool(point.value) or point.arrived > before.arrived for before, point in pairwise(inside))

    def recorded_backlog(self, since: float, until: float) -> BacklogFigures:
        """The backlog is taken to change evenly from one sample to the next."""
        peak = item_seconds = items = left = 0.0
        for times, values, arrived in self.stretches:
            if times[-1] < since or times[0] > until:
                continue
            edges = np.unique(np.clip(times, since, until))
            backlog = np.interp(edges, times, values)
            peak, left = max(peak, backlog.max()), backlog[-1]
            item_seconds += float(np.diff(edges) @ (backlog[1:] + backlog[:-1])) / 2
            items += float(backlog[0] + np.ptp(np.interp(edges, times, arrived)))
        return BacklogFigures.of(peak, item_seconds, items, left)

    def overloaded_s(self, counts: Sequence[Count], since: float, until: float) -> float:
        """For how long it was above the recorded target of the pods that were ready."""
        rows = [(point.at, point.value or 0.0, point.signal.target, point.signal.stale_after) for point in self.points]
        at, value, target, stale_after = np.array(rows).T
        changed_at = [count.at for count in counts]
        edges = np.unique(np.clip(np.concatenate([at, at + stale_after, changed_at]), since, until))
        point = np.maximum(np.searchsorted(at, edges[:-1], side="right") - 1, 0)
        _, pods = counts_at(counts, edges[:-1])
        fresh = (at[point] <= edges[:-1]) & (edges[:-1] < (at + stale_after)[point])
        # Load that finds no pod counts too: unlike a request, it is in no other figure.
        return float(np.diff(edges)[fresh & (value[point] > pods * target[point] * (1 + 1e-9))].sum())


class Recorder:
    """Collects the samples of named signals, as the log's inputs are read in order."""

    def __init__(self, settings: Settings) -> None:
        self._samples: dict[str, list[tuple[Sample, Signal]]] = defaultdict(list)
        self._count = 0.0
        self.declare(settings)

    def declare(self, settings: Settings) -> None:
        self._signals = {signal.name: signal for signal in settings.all_signals if not signal.in_requests}

    def add(self, sample: Sample) -> None:
        if sample.signal not in self._signals:
            return
        self._samples[sample.signal].append((sample, self._signals[sample.signal]))
        self._count_samples(1)

    def _count_samples(self, count: float) -> None:
        self._count += count
        if self._count > MAX_SAMPLES:
            raise TooMuchLoad(
                f"That time has more than the {MAX_SAMPLES:,} samples of signals that can be simulated. "
                "Choose a shorter one with --from and --to."
            )

    def tracks(self, counts: Sequence[Count], gaps: Sequence[Gap], until: float, start_s: float) -> list[Track]:
        tracks = []
        for name in sorted(self._samples.keys() | self._signals.keys()):
            points = list(_added_up(self._samples[name], counts[0].at))
            signal = self._signals.get(name) or points[-1].signal
            if signal.from_pods:
                # It gets a sample in each period, with pods or without.
                self._count_samples((until - counts[0].at) / signal.period - len(points))
                points = _with_times_without_pods(points, signal, counts, gaps, until)
            if not signal.from_pods and any(point.counted for point in points):
                stretches = _stretches(points, gaps)
                most_pods = max(point.most_pods or 0 for point in points)
                drain = fit(stretches, counts, start_s, most_pods, signal.target)
                inflows = [inflow(each, capacity(drain, counts, each.times), drain.linger_s) for each in stretches]
                tracks.append(Track(points, stretches, inflows, drain))
            elif points:
                tracks.append(Track(points))
        return tracks


def _added_up(samples: list[tuple[Sample, Signal]], start: float) -> Iterator[Point]:
    """Adds up the sources as the decider does, and their arrivals too."""
    readings = Readings(awaited_since=start)
    counters: dict[str, _Counter] = defaultdict(_Counter)
    arrived = 0.0
    for sample, signal in sorted(samples, key=lambda pair: pair[0].at):
        readings.take(sample, sample.at)
        # A partial sample's counter may lack a partition, which would look like a reset and then like a flood.
        is_whole = sample.value is not None and not sample.partial
        if is_whole:
            arrived += counters[sample.source].arrivals(sample, signal)
        yield Point(
            at=max(start, round(sample.at, 3)),
            signal=signal,
            value=readings.value if readings.has_value else None,
            problem=sample.problem,
            partial=sample.partial,
            most_pods=sample.most_pods,
            arrived=arrived,
            counted=is_whole and sample.arrived is not None,
        )


class _Counter:
    """Turns one source's `arrived` into the arrivals since its last sample."""

    def __init__(self) -> None:
        self._last: tuple[Sample, Signal] | None = None
        self._rate = 0.0

    def arrivals(self, sample: Sample, signal: Signal) -> float:
        last, self._last = self._last, (sample, signal)
        if last is None:
            return sample.value or 0.0
        before, declared = last
        elapsed_s = sample.at - before.at
        # The backlog also grows by what is delivered again, which no counter shows.
        growth = max(0.0, (sample.value or 0.0) - (before.value or 0.0))
        reads_the_same = (declared.kind, declared.source, declared.topics) == (
            signal.kind,
            signal.source,
            signal.topics,
        )
        if sample.arrived is None or before.arrived is None or not reads_the_same:
            return growth
        if sample.arrived < before.arrived:
            # After a reset the count is of the time since. But a sum also drops, to far more, if one of its parts goes.
            return max(growth, min(sample.arrived, self._rate * elapsed_s))
        counted = sample.arrived - before.arrived
        self._rate = counted / max(elapsed_s, 0.001)
        return max(growth, counted)


def _stretches(points: Sequence[Point], gaps: Sequence[Gap]) -> list[Stretch]:
    """What the pods did during a gap is not known, so the backlog starts again from its first value after each."""
    # Of several samples at one moment, the last has them all.
    rows = {point.at: (point.value, point.arrived) for point in points if point.value is not None and not point.partial}
    table = np.array([(at, *row) for at, row in rows.items()])
    parts = np.split(table, np.searchsorted(table[:, 0], [gap.ended_at for gap in gaps]))
    return [Stretch(*part.T) for part in parts if len(part)]


def _with_times_without_pods(
    points: list[Point], signal: Signal, counts: Sequence[Count], gaps: Sequence[Gap], until: float
) -> list[Point]:
    """A signal from the pods has no value while none is ready, but a simulation may have pods then.

    While none was wanted there was no load, so they read zero. While the first was starting there was load of an
    unknown size, so they have nothing to read yet. Neither is a silence.
    """
    added = []
    for count, later in pairwise([*counts, Count(until, 0, 0)]):
        if not count.ready:
            for since, end in known_parts(within(gaps, count.at, later.at), count.at, later.at):
                times = np.arange(since, end, signal.period).round(3).tolist()
                added += [Point(at, signal, None if count.ordered else 0.0) for at in times]
    _, ready = counts_at(counts, np.array([point.at for point in points]))
    kept = [point for point, pods in zip(points, ready, strict=True) if pods]
    return sorted(kept + added, key=lambda point: point.at)

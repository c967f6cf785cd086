"""A workload's load, pods, phase and panic over a stretch of time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec import structs

from tidebook.audit import units
from tidebook.audit.replay.rewind import dropped_samples
from tidebook.audit.timeline.recorded_load import LoadSeries, recorded_load
from tidebook.audit.timeline.time_range import Frame, Mark, Steps, stretch
from tidebook.domain.autoscaler import events as e
from tidebook.domain.events import CommandFinished, Event, Faulted, Removed
from tidebook.domain.overrides import MAX_SCHEDULES
from tidebook.domain.stream import CLOCK_WAS_WRONG
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Gap, Status

_DRAWN: tuple[type[Event], ...] = (
    *(e.Configured, Removed, Faulted, e.Adopted, e.ScaleDecided, e.PodsChanged, e.LoadAssessed, e.PhaseChanged),
    *(e.HoldChanged, e.Overridden, e.OverrideEnded, e.MinimumChanged, e.RequestsRefused, e.Drifted, CommandFinished),
)
_DECISIONS = "ScaleDecided", "Adopted", "Overridden", "OverrideEnded"
_SERIES = "desired", "ready", "phase", "panic", "hold", "override", "minimum"


class Timeline(Frame, kw_only=True):
    metric: str
    # The settings that were written, as of the range's end.
    settings: dict[str, str]
    load: LoadSeries | None
    # Later than `events_from` if the earlier samples have been dropped, or are too many to read.
    load_from: float
    # When pods were ready, and no complete sample of their load came.
    gaps: list[tuple[float, float]]
    # The load that each pod is meant to have.
    target: Steps[float]
    desired: Steps[int]
    ready: Steps[int]
    phase: Steps[str]
    panic: Steps[bool]
    hold: Steps[str]
    override: Steps[str]
    minimum: Steps[int]
    marks: list[Mark]
    # When the count was changed or overridden. None is left out, however many share a point of the chart.
    decisions: list[float]


def timeline(
    reader: Reader, status: Status, since: float | None, until: float | None, points: int, now: float
) -> Timeline:
    found = stretch(reader, status, [kind.__name__ for kind in _DRAWN], since, until, now)
    frame, steps, marked = found.frame, defaultdict[str, Steps[Any]](list), []
    # A pin can stand behind later schedules.
    depths = {kind.__name__: 2 * MAX_SCHEDULES if kind is e.Overridden else 1 for kind in _DRAWN}
    earlier = sorted(entry for kind, depth in depths.items() for entry in found.earlier(reader, kind, depth))
    for entry in earlier + found.entries:
        change = _changes(event := entry.event())
        if (trouble := _is_trouble(event)) is not None:
            marked.append((entry, trouble))
        if change.get("config") and (not steps["phase"] or steps["phase"][-1][1] is None):
            change = {"phase": "Activating"} | change
        for name, value in change.items():
            steps[name].append((entry.at, value))

    configs = [(at, config.settings) for at, config in steps["config"] if config]
    settings = configs[-1][1] if configs else None
    target: Steps[float] = [(at, each.target if each.metric == configs[-1][1].metric else None) for at, each in configs]
    unrecorded = reader.gaps(status.workload, frame.events_from, frame.end)
    for name in _SERIES:
        steps[name] = broken(steps[name], unrecorded, frame.end)
    kept = reader.kept(status.workload)
    load, load_from, gaps = None, min(frame.end, max(frame.events_from, kept.samples_from)), []
    frame.notes += filter(None, [dropped_samples(kept, frame.events_from)])
    if settings and (first := max(load_from, frame.begins)) < (last := min(frame.end, frame.known_until)):
        config: Any = steps["config"][-1][1]
        of_pods = config.load_from != "gateway" and settings.scraped
        share = max(1, round(points * (last - first) / (frame.end - frame.start)))
        load, read_from, measured = recorded_load(reader, status, settings, of_pods, first, last, share)
        gaps = _joined(_gaps(steps["ready"], measured, read_from, last, settings.stale_after), load.step)
        if read_from > first:
            load_from = read_from
            frame.notes.append(f"There are too many samples to draw load before {units.moment(load_from)}. Zoom in.")
    series: dict[str, Any] = {name: found.thinned(steps[name], points) for name in _SERIES}
    return Timeline(
        **structs.asdict(frame),
        metric=settings.metric if settings else "concurrency",
        settings=settings.given if settings else {},
        load=load,
        load_from=load_from,
        gaps=gaps,
        target=found.thinned(broken(target, unrecorded, frame.end), points),
        **series,
        marks=found.marks(marked, points),
        decisions=sorted({entry.at for entry in found.entries if entry.type in _DECISIONS}),
    )


def broken(steps: Steps[Any], gaps: Sequence[Gap], end: float) -> Steps[Any]:
    """With no value in the periods of which the log has no record."""
    for gap in gaps:
        before = [step for step in steps if step[0] < gap.started_at]
        resumed = [(gap.ended_at, value) for at, value in steps if at <= gap.ended_at <= end][-1:]
        steps = [*before, (gap.started_at, None), *resumed, *(step for step in steps if step[0] > gap.ended_at)]
    return steps


def _changes(event: Event) -> dict[str, Any]:
    match event:
        case e.Configured():
            return {"config": event}
        case Removed() | Faulted():
            return dict.fromkeys(_SERIES)
        case e.Adopted() | e.ScaleDecided():
            return {"desired": event.replicas}
        case e.PodsChanged():
            return {"ready": event.ready}
        case e.LoadAssessed():
            return {"panic": event.panic}
        case e.PhaseChanged():
            return {"phase": event.phase.value}
        case e.HoldChanged():
            return {"hold": event.hold}
        case e.Overridden(override) if override.action in ("pin", "pause", "resume"):
            return {"override": None if override.action == "resume" else override.action}
        case e.OverrideEnded():
            return {"override": None}
        case e.MinimumChanged():
            return {"minimum": event.replicas or None}
    return {}


def _is_trouble(event: Event) -> bool | None:
    """None for an event that gets no mark."""
    match event:
        case Faulted() if event.cause == CLOCK_WAS_WRONG:
            return False
        case e.RequestsRefused() | e.Drifted() | Faulted():
            return True
        case e.PhaseChanged(reason="TimedOut") | CommandFinished(outcome="failed"):
            return True
        case e.Configured() | Removed() | e.Overridden():
            return False
        case e.Adopted() if event.reason != "first_seen":
            return False
    return None


def _gaps(ready: Steps[int], measured: Any, start: float, end: float, limit: float) -> Iterator[tuple[float, float]]:
    running = _joined(((a, b) for (a, count), (b, _) in pairwise([*ready, (end, 0)]) if count and b > start), 0)
    for since, until in running:
        since, until = max(since, start), min(until, end)
        inside = measured[np.searchsorted(measured, since) : np.searchsorted(measured, until)]
        times = np.concatenate([[since], inside, [until]])
        for index in np.flatnonzero(np.diff(times) > limit):
            yield float(times[index]), float(times[index + 1])


def _joined(spans: Iterator[tuple[float, float]], within: float) -> list[tuple[float, float]]:
    joined: list[tuple[float, float]] = []
    for since, until in spans:
        joined.append((joined.pop()[0] if joined and since - joined[-1][1] <= within else since, until))
    return joined

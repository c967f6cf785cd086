"""A workload's load, signals, pods, phase and panic over a time range."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec import structs

from tidebook.audit import units
from tidebook.audit.replay.rewind import dropped_samples, events_in_force
from tidebook.audit.simulation.changes import written
from tidebook.audit.timeline.recorded_load import LoadSeries, RecordedLoad
from tidebook.audit.timeline.signal_timeline import SignalHistory, SignalTimeline, deciding
from tidebook.audit.timeline.time_range import Frame, Mark, Steps, TimeRange, read_range
from tidebook.domain.autoscaler import events as e
from tidebook.domain.autoscaler.carried_load import CARRY_S
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.chain import StoredEvent
from tidebook.domain.events import CommandFinished, Event, Faulted, Removed
from tidebook.domain.hpa import events as hpa
from tidebook.domain.observations import RECORDED
from tidebook.domain.stream import CLOCK_WAS_WRONG
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Gap, Status

_DRAWN: tuple[type[Event], ...] = (
    *(e.Configured, Removed, Faulted, e.Adopted, e.ScaleDecided, e.PodsChanged, e.LoadAssessed, e.PhaseChanged),
    *(e.HoldChanged, e.Overridden, e.OverrideEnded, e.MinimumChanged, e.RequestsRefused, e.Drifted, CommandFinished),
    *hpa.ALL,
)
_DECISIONS = "ScaleDecided", "Adopted", "Overridden", "OverrideEnded", "HpaScaled", "HpaFound"
_SERIES = "desired", "ready", "phase", "panic", "hold", "override", "minimum", "deciding_signal", "keda"


class Timeline(Frame, kw_only=True):
    # What `load` counts. Null for a workload with no port, which has no requests.
    metric: str | None
    # The settings that were written and each signal's target, as of the range's end, as a what-if takes them.
    settings: dict[str, str]
    load: LoadSeries | None
    # Later than `events_from` if the earlier samples have been dropped, or are too many to read.
    load_from: float
    # When pods were ready, and no complete sample of their load came.
    gaps: list[tuple[float, float]]
    # The load that each pod is meant to have. Null while requests have no target.
    target: Steps[float]
    # Empty unless the workload names its signals. Those in requests are then listed too.
    signals: list[SignalTimeline]
    # The named signal that asked for the count in force. Null at zero, and where a bound or an override set it.
    deciding_signal: Steps[str]
    desired: Steps[int]
    ready: Steps[int]
    phase: Steps[str]
    panic: Steps[bool]
    hold: Steps[str]
    override: Steps[str]
    minimum: Steps[int]
    # For a ScaledObject: active, cooldown, idle, paused, failing or fallback.
    keda: Steps[str]
    marks: list[Mark]
    # When the count was changed or overridden. None is left out, however many share a point of the chart.
    decisions: list[float]


def timeline(
    reader: Reader, status: Status, since: float | None, until: float | None, points: int, now: float
) -> Timeline:
    kinds = [kind.__name__ for kind in _DRAWN] + ["SignalChanged"]
    time_range = read_range(reader, status, kinds, since, until, now)
    frame = time_range.frame
    steps, marked = _read_history(reader, time_range)
    configs: Steps[e.Configured] = steps["config"]
    config = configs[-1][1] if configs else None
    settings = config.settings if config else None
    metric = next(iter(settings.request_metrics), None) if settings else "concurrency"
    target: Steps[float] = [(at, _request_target(then.settings, metric)) for at, then in configs if then]
    history = SignalHistory(reader, time_range, configs, steps["ready"])
    steps["deciding_signal"] = deciding(steps["asked"], steps["desired"], steps["override"], history.ailments)
    gaps = reader.gaps(status.workload, frame.events_from, frame.end)

    unwatched = _unwatched(status.partition, steps["hold"], frame.end)

    def drawn(series: Steps[Any]) -> Steps[Any]:
        unknown = gaps if series is steps["hold"] else [*gaps, *unwatched]
        return time_range.thinned(broken(series, unknown, frame.end), points)

    kept = reader.kept(status.workload)
    if dropped := dropped_samples(kept, frame.events_from):
        frame.notes.append(dropped)
    load = recorded = None
    unmeasured = []
    load_from = min(frame.end, max(frame.events_from, kept.samples_from))
    first = max(load_from, frame.begins)
    last = min(frame.end, frame.known_until)
    if config and first < last:
        recorded = RecordedLoad(first, last, max(1, round(points * (last - first) / (frame.end - frame.start))))
        _read_samples(recorded, reader, status, config, history)
        if metric:
            stale_after = config.settings.stale_after
            load = recorded.of_requests(metric, stale_after)
            ready = broken(steps["ready"], gaps, frame.end)
            periods = _unmeasured(ready, np.sort(recorded.measured), recorded.read_from, last, stale_after)
            unmeasured = _joined(periods, load.step)
        if recorded.read_from > first:
            load_from = recorded.read_from
            frame.notes.append(f"There are too many samples to draw load before {units.moment(load_from)}. Zoom in.")
    series: dict[str, Any] = {name: drawn(steps[name]) for name in _SERIES}
    return Timeline(
        **structs.asdict(frame),
        metric=metric,
        settings=written(settings) if settings else {},
        load=load,
        load_from=load_from,
        gaps=unmeasured,
        target=drawn(target),
        signals=history.timelines(recorded, drawn),
        **series,
        marks=time_range.marks(marked, points),
        decisions=sorted({entry.at for entry in time_range.entries if entry.type in _DECISIONS}),
    )


def _unwatched(partition: int, holds: Steps[str], end: float) -> list[Gap]:
    """While a shadow cannot reach the cluster, the log goes on and knows nothing of an HPA."""
    periods = pairwise([*holds, (end + 1, None)])
    return [Gap(partition, since, until, "down") for (since, hold), (until, _) in periods if hold == "unwatched"]


def _request_target(settings: Settings, metric: str | None) -> float | None:
    """A target in another metric cannot be drawn on the same axis."""
    return next((signal.target for signal in settings.all_signals if signal.kind == metric), None)


def _read_samples(
    recorded: RecordedLoad, reader: Reader, status: Status, config: e.Configured, history: SignalHistory
) -> None:
    settings, signals = config.settings, history.signals.values()
    metrics = {*settings.request_metrics, *(signal.metric for signal in signals if signal.in_requests)}
    lifetimes = [max(signal.stale_after, CARRY_S if signal.kind == "sent" else 0) for signal in signals]
    of_pods = config.load_from != "gateway" and settings.scraped
    recorded.read(reader, status, metrics, of_pods, back_s=max([settings.stale_after, *lifetimes]))


def _read_history(
    reader: Reader, time_range: TimeRange
) -> tuple[dict[str, Steps[Any]], list[tuple[StoredEvent, bool]]]:
    """The steps of each series, and the events to mark, each with whether it is trouble."""
    earlier: list[StoredEvent] = []
    for kind in _DRAWN:
        earlier += time_range.earlier(reader, kind.__name__, events_in_force(kind))
    steps: dict[str, Steps[Any]] = defaultdict(list)
    marked = []
    for entry in sorted(earlier) + time_range.entries:
        event = entry.event()
        trouble = _is_trouble(event)
        if trouble is not None:
            marked.append((entry, trouble))
        change = _changes(event)
        config = steps["config"][-1][1] if steps["config"] else None
        if isinstance(event, e.PodsChanged) and config and config.executor in RECORDED:
            # The target shows a change before the HPA's status does, and also one that the HPA has not made.
            change["desired"] = event.replicas
        # A new workload begins in Activating, which no event records.
        if change.get("config") and (not steps["phase"] or steps["phase"][-1][1] is None):
            change = {"phase": "Activating"} | change
        for name, value in change.items():
            steps[name].append((entry.at, value))
    return steps, marked


def broken(steps: Steps[Any], gaps: Sequence[Gap], end: float) -> Steps[Any]:
    """The same steps, with no value during the gaps."""
    for gap in gaps:
        before = [step for step in steps if step[0] < gap.started_at]
        resumed = [(gap.ended_at, value) for at, value in steps if at <= gap.ended_at <= end][-1:]
        steps = [*before, (gap.started_at, None), *resumed, *(step for step in steps if step[0] > gap.ended_at)]
    return steps


def _changes(event: Event) -> dict[str, Any]:
    match event:
        case e.Configured():
            return {"config": event} if event.settings.names_signals else {"config": event, "asked": None}
        case Removed() | Faulted():
            return dict.fromkeys((*_SERIES, "asked"))
        case e.Adopted() | e.ScaleDecided():
            return {"desired": event.replicas}
        case e.PodsChanged():
            return {"ready": event.ready}
        case e.LoadAssessed():
            winner = next((each for each in event.signals or () if each.name == event.signal), None)
            return {"panic": event.panic, "asked": winner}
        case e.PhaseChanged():
            return {"phase": event.phase.value}
        case e.HoldChanged() | hpa.HpaHeld():
            return {"hold": event.hold}
        case e.Overridden(override) if override.action in ("pin", "pause", "resume"):
            return {"override": None if override.action == "resume" else override.action}
        case e.OverrideEnded():
            return {"override": None}
        case hpa.KedaChanged():
            return {"keda": "fallback" if event.fallback else event.state}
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
        case hpa.HpaScaled(by="other") | hpa.HpaHeld(hold="cannot_scale"):
            return True
        case e.Configured() | Removed() | e.Overridden() | hpa.HpaFound(reason="missed"):
            return False
        case e.Adopted() if event.reason != "first_seen":
            return False
    return None


def _unmeasured(
    ready: Steps[int], measured: Any, start: float, end: float, longer_than_s: float
) -> Iterator[tuple[float, float]]:
    """The periods in which pods were ready and no complete sample came."""
    steps = pairwise([*ready, (end, 0)])
    with_pods = ((since, until) for (since, count), (until, _) in steps if count and until > start)
    for since, until in _joined(with_pods, 0):
        since, until = max(since, start), min(until, end)
        inside = measured[np.searchsorted(measured, since) : np.searchsorted(measured, until)]
        times = np.concatenate([[since], inside, [until]])
        for index in np.flatnonzero(np.diff(times) > longer_than_s):
            yield float(times[index]), float(times[index + 1])


def _joined(periods: Iterator[tuple[float, float]], within_s: float) -> list[tuple[float, float]]:
    joined: list[tuple[float, float]] = []
    for since, until in periods:
        if joined and since - joined[-1][1] <= within_s:
            since, _ = joined.pop()
        joined.append((since, until))
    return joined

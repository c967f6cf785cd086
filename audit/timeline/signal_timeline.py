"""Each named signal over a time range: its values, its target, its silences, and when it set the count."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import groupby
from operator import itemgetter
from typing import Any

from msgspec import Struct, structs

from tidebook.audit.history import signal_words
from tidebook.audit.timeline.recorded_load import LoadSeries, RecordedLoad
from tidebook.audit.timeline.time_range import Steps, TimeRange
from tidebook.domain.autoscaler import events as e
from tidebook.domain.autoscaler.signal import MAX_SIGNALS, Kind, Signal
from tidebook.domain.autoscaler.tracker import Tracker
from tidebook.domain.chain import StoredEvent
from tidebook.infra.store.reader import Reader

# Signals come and go with the manifest, so a long range can have had any number.
_MOST_SIGNALS = 2 * MAX_SIGNALS
# The events that can start a signal afresh, which ends its silence with no event of its own.
_RESTARTS = "Configured", "Removed", "Faulted"
_MOST_RESTARTS = 200


class SignalLabel(Struct, kw_only=True):
    name: str
    kind: Kind
    # What its values count. Empty if the manifest does not say.
    unit: str

    @staticmethod
    def of(signal: Signal) -> "SignalLabel":
        return SignalLabel(name=signal.name, kind=signal.kind, unit=signal_words.unit(signal))


class Ailment(Struct, frozen=True, order=True):
    """What is wrong with a signal. With the health `ok`, it has its value and a problem too."""

    health: e.SignalHealth
    problem: str


class SignalTimeline(SignalLabel, kw_only=True):
    # Where its values come from, in words.
    reads: str
    # False if it had been taken out of the manifest by the range's end.
    present: bool
    values: LoadSeries | None
    # What one pod should carry. Null while the workload did not have the signal, or had it in another unit.
    target: Steps[float]
    # Null while nothing is wrong.
    ailments: Steps[Ailment]


class SignalHistory:
    def __init__(self, reader: Reader, time_range: TimeRange, configs: Steps[e.Configured], ready: Steps[int]) -> None:
        self._settings = [(at, config.settings) for at, config in configs if config]
        self._ready = ready
        # By name, each signal as it last was. Those of the latest settings come first.
        self.signals: dict[str, Signal] = {}
        if any(settings.names_signals for _, settings in self._settings):
            for _, settings in reversed(self._settings):
                for signal in settings.all_signals:
                    self.signals.setdefault(signal.name, signal)
        if len(self.signals) > _MOST_SIGNALS:
            self.signals = dict(list(self.signals.items())[:_MOST_SIGNALS])
            time_range.frame.notes.append(f"Only the latest {_MOST_SIGNALS} signals are drawn. Zoom in for the others.")
        entries = _earlier(reader, time_range, self.signals) + time_range.entries if self.signals else []
        self.ailments = _ailments(entries)

    def timelines(
        self, recorded: RecordedLoad | None, drawn: Callable[[Steps[Any]], Steps[Any]]
    ) -> list[SignalTimeline]:
        """`drawn` makes a series fit for the chart."""
        timelines = []
        for name, signal in self.signals.items():
            versions = self._versions(signal)
            timeline = SignalTimeline(
                **structs.asdict(SignalLabel.of(signal)),
                reads=signal_words.reads(signal),
                present=versions[-1][1] is not None,
                values=self._values(recorded, signal, versions) if recorded else None,
                target=drawn([(at, signal_words.target(then) if then else None) for at, then in versions]),
                ailments=drawn(self.ailments[name]),
            )
            timelines.append(timeline)
        return timelines

    def _versions(self, signal: Signal) -> Steps[Signal]:
        """The signal under each of the settings. In another unit it cannot be drawn on the same axis."""
        label = SignalLabel.of(signal)
        return [
            (at, next((then for then in settings.all_signals if SignalLabel.of(then) == label), None))
            for at, settings in self._settings
        ]

    def _values(self, recorded: RecordedLoad, signal: Signal, versions: Steps[Signal]) -> LoadSeries:
        if signal.in_requests:
            return recorded.of_requests(signal.metric, self._settings[-1][1].stale_after)
        lifetimes = [
            (at, then.stale_after if then and (ready or not signal.from_pods) else 0.0)
            for at, (then, ready) in _together(_from_ever(versions), _from_ever(self._ready))
        ]
        return recorded.of_signal(signal.name, lifetimes)


def deciding(
    asked: Steps[e.SignalCount], desired: Steps[int], override: Steps[str], ailments: Mapping[str, Steps[Ailment]]
) -> Steps[str]:
    """`asked` is the highest signal's count. It set the count if it asked for all the pods, or `max-scale` cut it."""
    if not any(winner for _, winner in asked):
        return []
    names = list(ailments)
    steps: Steps[str] = []
    for at, (winner, ordered, action, *ailing) in _together(asked, desired, override, *ailments.values()):
        sets_count = winner and ordered and not action and (winner.count or 0) >= ordered
        ailment = dict(zip(names, ailing, strict=True)).get(winner.name) if sets_count else None
        is_silent = ailment is not None and ailment.health == "silent"
        steps.append((at, winner.name if sets_count and not is_silent else None))
    return steps


def _from_ever(steps: Steps[Any]) -> Steps[Any]:
    """A sample that reaches into the range may be older than the first step that is known."""
    return [(0.0, value) for _, value in steps[:1]] + steps


def _together(*series: Steps[Any]) -> Iterator[tuple[float, list[Any]]]:
    """The value of every series, at each moment at which one changes."""
    changes = [(at, index, value) for index, steps in enumerate(series) for at, value in steps]
    values: list[Any] = [None] * len(series)
    for at, group in groupby(sorted(changes, key=itemgetter(0)), itemgetter(0)):
        for _, index, value in group:
            values[index] = value
        yield at, values


def _earlier(reader: Reader, time_range: TimeRange, signals: Mapping[str, Signal]) -> list[StoredEvent]:
    """Each signal's last change before the range, and the events that tell whether that still held."""
    changes: list[StoredEvent] = []
    for signal in signals.values():
        if not signal.in_requests:
            changes += time_range.earlier(reader, "SignalChanged", 1, about=("signal", signal.name))
    return sorted(changes + time_range.earlier(reader, _RESTARTS, _MOST_RESTARTS if changes else 1))


def _ailments(entries: list[StoredEvent]) -> dict[str, Steps[Ailment]]:
    ailments: dict[str, Steps[Ailment]] = defaultdict(list)
    config = None
    for entry in entries:
        event = entry.event() if entry.type in ("SignalChanged", *_RESTARTS) else None
        if isinstance(event, e.SignalChanged):
            is_well = event.health == "ok" and not event.problem
            ailments[event.signal].append((entry.at, None if is_well else Ailment(event.health, event.problem)))
        elif event is not None:
            before, config = config, event if isinstance(event, e.Configured) else None
            for name, steps in ailments.items():
                if not _goes_on(name, before, config):
                    steps.append((entry.at, None))
    return ailments


def _goes_on(name: str, before: e.Configured | None, after: e.Configured | None) -> bool:
    """Whether the decider kept what it knew of a signal when the settings changed."""
    if after is None or before is None:
        # With no earlier settings, retention has dropped them, and has kept only the silences that went on.
        return after is not None
    trackers = [Tracker(signal=signal) for signal in before.settings.all_signals if signal.name == name]
    kept = any(tracker.can_become(signal) for tracker in trackers for signal in after.settings.all_signals)
    return kept and before.executor == after.executor

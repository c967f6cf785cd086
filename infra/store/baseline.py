"""The baseline: the events that still hold at a retention cut.

Without it, a count of pods or a pod that is older than the cut would be unknown.
"""

from collections.abc import Iterable

from msgspec import json

from tidebook.domain.autoscaler.events import Configured
from tidebook.domain.autoscaler.tracker import Tracker
from tidebook.domain.chain import StoredEvent

# Each of these holds until the next of its type.
_STATES = {
    "Adopted",
    "Configured",
    "GaugeJudged",
    "HoldChanged",
    "HpaFound",
    "HpaHeld",
    "HpaScaled",
    "KedaChanged",
    "LoadAssessed",
    "MinimumChanged",
    "Overridden",
    "OverrideEnded",
    "PhaseChanged",
    "PodsChanged",
    "PoolChanged",
    "PoolConfigured",
    "PoolResized",
    "ScaleDecided",
    "ScrapesChanged",
    "TemplateChanged",
}
_OF_PODS = {"PodMoved", "LoadChanged", "ClaimEnded"}

_BySubject = dict[tuple[str, str], dict[object, StoredEvent]]


def baseline_of(entries: Iterable[StoredEvent]) -> list[StoredEvent]:
    """The last of each state, each function's settings, and the last step of each kind that each living pod took.

    Of each signal that has a problem, it has the last event, and the one with which its silence began.
    """
    by_subject: _BySubject = {}
    for entry in entries:
        if entry.type == "Configured":
            _forget_replaced_signals(by_subject, entry)
        if entry.type in ("Removed", "Faulted"):
            by_subject.clear()
        elif entry.type == "SignalChanged":
            _note_signal(by_subject, entry)
        elif entry.type in _STATES:
            by_subject["state", entry.type] = {None: entry}
        elif entry.type == "FunctionConfigured":
            by_subject["function", json.decode(entry.payload)["function"]] = {None: entry}
        elif entry.type == "FunctionRemoved":
            by_subject.pop(("function", json.decode(entry.payload)["function"]), None)
        elif entry.type in _OF_PODS:
            event = json.decode(entry.payload)
            pod = ("pod", event["pod"])
            stage = event.get("stage")
            if stage == "gone":
                by_subject.pop(pod, None)
            elif stage or pod in by_subject:
                by_subject.setdefault(pod, {})[entry.type, stage or event["function"]] = entry
    return sorted({entry for group in by_subject.values() for entry in group.values()})


def _note_signal(by_subject: _BySubject, entry: StoredEvent) -> None:
    event = json.decode(entry.payload)
    subject = ("signal", event["signal"])
    earlier = by_subject.pop(subject, {})
    if event["health"] in ("silent", "fallback"):
        by_subject[subject] = {"silent_from": earlier.get("silent_from", entry), "last": entry}
    elif event["problem"]:
        by_subject[subject] = {"last": entry}


def _forget_replaced_signals(by_subject: _BySubject, configured: StoredEvent) -> None:
    """A signal that is removed, or now reads something else, loses its problem with no event of its own."""
    subjects = [subject for subject in by_subject if subject[0] == "signal"]
    earlier = by_subject.get(("state", "Configured"))
    if subjects and earlier:
        kept = carried_over(earlier[None], configured)
        for subject in subjects:
            if subject[1] not in kept:
                del by_subject[subject]


def carried_over(earlier: StoredEvent, later: StoredEvent) -> set[str]:
    """The signals that read the same thing under both of these `Configured` events."""
    before, after = earlier.event(), later.event()
    if not (isinstance(before, Configured) and isinstance(after, Configured)) or before.executor != after.executor:
        return set()
    trackers = [Tracker(signal=signal) for signal in before.settings.all_signals]
    return {signal.name for signal in after.settings.all_signals if any(old.can_become(signal) for old in trackers)}

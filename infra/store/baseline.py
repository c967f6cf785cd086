"""The baseline: the events that still hold at a retention cut.

Without it, a count of pods or a pod that is older than the cut would be unknown.
"""

from collections.abc import Iterable

from msgspec import json

from tidebook.domain.chain import StoredEvent

# Each of these holds until the next of its type.
_STATES = {
    "Adopted",
    "Configured",
    "GaugeJudged",
    "HoldChanged",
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
}
_OF_PODS = {"PodMoved", "LoadChanged", "ClaimEnded"}


def baseline_of(entries: Iterable[StoredEvent]) -> list[StoredEvent]:
    """The last of each state, each function's settings, and the last step of each kind that each living pod took."""
    by_subject: dict[tuple[str, str], dict[object, StoredEvent]] = {}
    for entry in entries:
        if entry.type in ("Removed", "Faulted"):
            by_subject.clear()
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
    return sorted(entry for group in by_subject.values() for entry in group.values())

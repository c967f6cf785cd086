"""Which events still hold at a cut. Without them, a count or a pod that is older than the cut would be unknown."""

from collections.abc import Iterable

from msgspec import json

from tidebook.domain.chain import StoredEvent

# Each of these holds until the next of its type.
_STATES = {
    *("Configured", "PodsChanged", "ScrapesChanged", "LoadAssessed", "HoldChanged", "PhaseChanged", "ScaleDecided"),
    *("Adopted", "Overridden", "OverrideEnded", "MinimumChanged", "GaugeJudged"),
    *("PoolConfigured", "PoolChanged", "PoolResized"),
}
_OF_PODS = {"PodMoved", "LoadChanged", "ClaimEnded"}


def baseline_of(entries: Iterable[StoredEvent]) -> list[StoredEvent]:
    """The last of each state, each function's settings, and the last step of each kind that each living pod took."""
    standing: dict[tuple[str, str], dict[object, StoredEvent]] = {}
    for entry in entries:
        if entry.type in ("Removed", "Faulted"):
            standing.clear()
        elif entry.type in _STATES:
            standing["state", entry.type] = {None: entry}
        elif entry.type == "FunctionConfigured":
            standing["function", json.decode(entry.payload)["function"]] = {None: entry}
        elif entry.type == "FunctionRemoved":
            standing.pop(("function", json.decode(entry.payload)["function"]), None)
        elif entry.type in _OF_PODS:
            event = json.decode(entry.payload)
            pod, stage = ("pod", event["pod"]), event.get("stage")
            if stage == "gone":
                standing.pop(pod, None)
            elif stage or pod in standing:
                standing.setdefault(pod, {})[entry.type, stage or event["function"]] = entry
    return sorted(entry for group in standing.values() for entry in group.values())

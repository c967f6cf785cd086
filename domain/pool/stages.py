"""A pool pod's lifecycle, as one table. Its stages are the sub-states of its four phases."""

from enum import StrEnum
from functools import cache
from typing import NamedTuple

from tidebook.domain.lifecycle import Lifecycle, Transition


class Stage(StrEnum):
    STARTING = "starting"
    WARM = "warm"
    CLAIMED = "claimed"
    SPECIALIZING = "specializing"
    SERVING = "serving"
    DRAINING = "draining"
    QUARANTINED = "quarantined"
    GONE = "gone"

    @property
    def phase(self) -> str:
        return _PHASES.get(self, "Inactive")


_PHASES = {
    Stage.STARTING: "Activating",
    Stage.WARM: "Active",
    Stage.CLAIMED: "Active",
    Stage.SPECIALIZING: "Active",
    Stage.SERVING: "Specialized",
}
AWAKE = tuple(_PHASES)


class PodConditions(NamedTuple):
    gone: bool
    ready: bool
    retired: bool
    shared: bool
    # The states of its loads.
    loads: frozenset[str]
    # Why it should go or has gone, if that is known.
    verdict: str


def gone(pod: PodConditions) -> bool:
    return pod.gone


def ready(pod: PodConditions) -> bool:
    return pod.ready


def unready(pod: PodConditions) -> bool:
    return not pod.ready


def retired(pod: PodConditions) -> bool:
    return pod.retired


def load_failed(pod: PodConditions) -> bool:
    # One function that does not load must not take a shared pod's others with it.
    return "failed" in pod.loads and not pod.shared


def all_loads_failed(pod: PodConditions) -> bool:
    return pod.loads == {"failed"}


def ordered(pod: PodConditions) -> bool:
    return "ordered" in pod.loads


def loading(pod: PodConditions) -> bool:
    return "loading" in pod.loads


def loaded(pod: PodConditions) -> bool:
    return "serving" in pod.loads


def stopped(pod: PodConditions) -> bool:
    return pod.verdict == "stopped"


def deleted(pod: PodConditions) -> bool:
    return pod.verdict == "deleted"


def missing(pod: PodConditions) -> bool:
    return pod.verdict == "missing"


def request_timeout(pod: PodConditions) -> bool:
    return pod.verdict == "request_timeout"


def lease_expired(pod: PodConditions) -> bool:
    return pod.verdict == "lease_expired"


def over_cap(pod: PodConditions) -> bool:
    return pod.verdict == "over_cap"


def stayed_unready(pod: PodConditions) -> bool:
    return pod.verdict == "stayed_unready"


def function_removed(pod: PodConditions) -> bool:
    return pod.verdict == "function_removed"


def function_changed(pod: PodConditions) -> bool:
    return pod.verdict == "function_changed"


def replaceable(pod: PodConditions) -> bool:
    return pod.verdict == "replaceable"


def used_once(pod: PodConditions) -> bool:
    return pod.verdict == "used_once"


def idle(pod: PodConditions) -> bool:
    return pod.verdict == "idle"


_GENERIC = (Stage.STARTING, Stage.WARM)
_TAKEN = (Stage.CLAIMED, Stage.SPECIALIZING)
_RETIRED = (Stage.DRAINING, Stage.QUARANTINED)

# A pod that is found with a load, as after a restore, skips the stages that it has been through.
_TABLE: tuple[Transition[Stage, PodConditions], ...] = (
    Transition("Stopped", (*AWAKE, *_RETIRED), Stage.GONE, [stopped]),
    Transition("Missing", (*AWAKE, *_RETIRED), Stage.GONE, [missing]),
    Transition("Deleted", _RETIRED, Stage.GONE, [deleted]),
    Transition("Vanished", (*AWAKE, *_RETIRED), Stage.GONE, [gone]),
    Transition("LoadFailed", (*_GENERIC, *_TAKEN), Stage.QUARANTINED, [load_failed]),
    Transition("RequestTimedOut", AWAKE, Stage.DRAINING, [request_timeout]),
    Transition("LeaseExpired", AWAKE, Stage.DRAINING, [lease_expired]),
    Transition("OverCap", AWAKE, Stage.DRAINING, [over_cap]),
    Transition("StayedUnready", AWAKE, Stage.DRAINING, [stayed_unready]),
    Transition("FoundRetired", AWAKE, Stage.DRAINING, [retired]),
    Transition("FunctionRemoved", AWAKE, Stage.DRAINING, [function_removed]),
    Transition("FunctionChanged", AWAKE, Stage.DRAINING, [function_changed]),
    Transition("Loaded", (*_GENERIC, *_TAKEN), Stage.SERVING, [loaded]),
    Transition("Broken", (*_TAKEN, Stage.SERVING), Stage.DRAINING, [unready]),
    Transition("RuntimeChanged", (Stage.SERVING,), Stage.DRAINING, [replaceable]),
    Transition("UsedOnce", (Stage.SERVING,), Stage.DRAINING, [used_once]),
    Transition("Idle", (Stage.SERVING,), Stage.DRAINING, [idle]),
    Transition("Loading", (*_GENERIC, Stage.CLAIMED), Stage.SPECIALIZING, [loading]),
    Transition("Claimed", (Stage.WARM,), Stage.CLAIMED, [ordered]),
    Transition("Freed", _TAKEN, Stage.WARM, [all_loads_failed]),
    Transition("Ready", (Stage.STARTING,), Stage.WARM, [ready]),
    Transition("Unready", (Stage.WARM,), Stage.STARTING, [unready]),
)

LIFECYCLE = Lifecycle(Stage, _TABLE)
# Every pod is looked at after every input, and there are only so many sets of facts.
next_stage = cache(LIFECYCLE.next)

"""A pool pod's lifecycle, as one table. Its stages are the sub-states of its four phases.

Every change of stage is a row of the table, from a pod's first stage to the removal of its pool.
"""

from collections.abc import Callable
from enum import StrEnum
from functools import cache
from typing import Literal, NamedTuple

from tidebook.domain.lifecycle import START, Lifecycle, Transition
from tidebook.domain.pool.observations import RetireCause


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
# The stages of a pod that has been neither retired nor lost.
AWAKE = tuple(_PHASES)

# Why a pod should go, or how it went. It is empty if there is no such reason.
Verdict = Literal[
    RetireCause,
    "pool_removed",
    "stopped",
    "missing",
    "deleted",
    "function_removed",
    "function_changed",
    "replaceable",
    "used_once",
    "idle",
]


class PodConditions(NamedTuple):
    """All that the table's guards may know of a pod."""

    # What the platform shows.
    gone: bool
    ready: bool
    retired: bool
    has_code: bool
    # Whether its pool is shared.
    shared: bool
    # The states of its loads, as the log has them.
    loads: frozenset[str]
    verdict: Verdict


def already_running(pod: PodConditions) -> bool:
    return pod.ready or pod.has_code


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


def verdict_is(verdict: Verdict) -> Callable[[PodConditions], bool]:
    return lambda pod: pod.verdict == verdict


_GENERIC = (Stage.STARTING, Stage.WARM)
_TAKEN = (Stage.CLAIMED, Stage.SPECIALIZING)
_RETIRED = (Stage.DRAINING, Stage.QUARANTINED)
_PRESENT = (*AWAKE, *_RETIRED)

# The first row that fits is taken. A pod that is found with a load, as after a restore, skips the stages that it has
# been through.
_TABLE: tuple[Transition[Stage, PodConditions], ...] = (
    Transition("Found", (START,), Stage.STARTING, [already_running]),
    Transition("Created", (START,), Stage.STARTING),
    Transition("PoolRemoved", _PRESENT, Stage.GONE, [verdict_is("pool_removed")]),
    Transition("Stopped", _PRESENT, Stage.GONE, [verdict_is("stopped")]),
    Transition("Missing", _PRESENT, Stage.GONE, [verdict_is("missing")]),
    Transition("Deleted", _RETIRED, Stage.GONE, [verdict_is("deleted")]),
    Transition("Vanished", _PRESENT, Stage.GONE, [gone]),
    Transition("LoadFailed", (*_GENERIC, *_TAKEN), Stage.QUARANTINED, [load_failed]),
    Transition("RequestTimedOut", AWAKE, Stage.DRAINING, [verdict_is("request_timeout")]),
    Transition("LeaseExpired", AWAKE, Stage.DRAINING, [verdict_is("lease_expired")]),
    Transition("OverCap", AWAKE, Stage.DRAINING, [verdict_is("over_cap")]),
    Transition("StayedUnready", AWAKE, Stage.DRAINING, [verdict_is("stayed_unready")]),
    Transition("FoundRetired", AWAKE, Stage.DRAINING, [retired]),
    Transition("FunctionRemoved", AWAKE, Stage.DRAINING, [verdict_is("function_removed")]),
    Transition("FunctionChanged", AWAKE, Stage.DRAINING, [verdict_is("function_changed")]),
    Transition("Loaded", (*_GENERIC, *_TAKEN), Stage.SERVING, [loaded]),
    Transition("Broken", (*_TAKEN, Stage.SERVING), Stage.DRAINING, [unready]),
    Transition("RuntimeChanged", (Stage.SERVING,), Stage.DRAINING, [verdict_is("replaceable")]),
    Transition("UsedOnce", (Stage.SERVING,), Stage.DRAINING, [verdict_is("used_once")]),
    Transition("Idle", (Stage.SERVING,), Stage.DRAINING, [verdict_is("idle")]),
    Transition("Loading", (*_GENERIC, Stage.CLAIMED), Stage.SPECIALIZING, [loading]),
    Transition("Claimed", (Stage.WARM,), Stage.CLAIMED, [ordered]),
    Transition("Freed", _TAKEN, Stage.WARM, [all_loads_failed]),
    Transition("Ready", (Stage.STARTING,), Stage.WARM, [ready]),
    Transition("Unready", (Stage.WARM,), Stage.STARTING, [unready]),
)

LIFECYCLE = Lifecycle(Stage, _TABLE)
# Every pod is reviewed after every input, so answers are cached. The conditions have few values.
next_stage = cache(LIFECYCLE.next)

"""An autoscaler's lifecycle as one table: its phases, whose sub-states are the steps to zero.

Only the phase is on record. The sub-state follows from the conditions, so each review starts at the first sub-state of
the phase, and takes rows until none fits or it enters a phase. A sub-state is thus left again when its condition ends,
as when a probe's answer grows old.
"""

from enum import StrEnum
from functools import cache
from typing import NamedTuple

from msgspec import Struct

from tidebook.domain.lifecycle import Lifecycle, Transition


class Phase(StrEnum):
    ACTIVATING = "Activating"
    ACTIVE = "Active"
    INACTIVE = "Inactive"


class SubState(StrEnum):
    # Activating: too few pods are ready.
    STARTING = "starting"
    # No load calls for the pods any more, but they get until the progress deadline to start.
    AWAITING_PODS = "awaiting_pods"
    TIMED_OUT = "timed_out"

    # Active: enough pods are ready.
    SERVING = "serving"
    # The last pod stays until the workload has been active for a stable window.
    KEEPING_LAST_POD = "keeping_last_pod"
    DEACTIVATING = "deactivating"

    # Inactive: traffic goes to the gateway.
    IDLE = "idle"
    # A probe must confirm that the gateway is in the path.
    PROBING = "probing"
    RETENTION_PERIOD = "retention_period"
    GRACE_PERIOD = "grace_period"
    ZERO = "zero"


_ACTIVATING = SubState.STARTING, SubState.AWAITING_PODS, SubState.TIMED_OUT
_ACTIVE = SubState.SERVING, SubState.KEEPING_LAST_POD, SubState.DEACTIVATING
_INACTIVE = SubState.IDLE, SubState.PROBING, SubState.RETENTION_PERIOD, SubState.GRACE_PERIOD, SubState.ZERO
# Each phase is entered at its first sub-state.
SUB_STATES = {Phase.ACTIVATING: _ACTIVATING, Phase.ACTIVE: _ACTIVE, Phase.INACTIVE: _INACTIVE}
_ENTERED = {sub_states[0]: phase for phase, sub_states in SUB_STATES.items()}


class Conditions(Struct, frozen=True, gc=False):
    # The count that load, bounds and overrides call for: none, some, or not known yet.
    no_load: bool = False
    has_load: bool = False
    load_unknown: bool = False
    # Whether any pod must be ready for the workload to count as serving, and whether so many are.
    needs_pods: bool = True
    enough_ready: bool = False
    # The waits on the way to zero.
    deadline_passed: bool = False
    window_passed: bool = False
    gateway_in_path: bool = False
    retention_passed: bool = False
    grace_passed: bool = False
    # The live count has just been adopted, and is zero.
    found_at_zero: bool = False


def no_load(now: Conditions) -> bool:
    return now.no_load


def has_load(now: Conditions) -> bool:
    return now.has_load


def load_unknown(now: Conditions) -> bool:
    return now.load_unknown


def needs_pods(now: Conditions) -> bool:
    return now.needs_pods


def needs_no_pods(now: Conditions) -> bool:
    return not now.needs_pods


def enough_ready(now: Conditions) -> bool:
    return now.enough_ready


def too_few_ready(now: Conditions) -> bool:
    return not now.enough_ready


def deadline_passed(now: Conditions) -> bool:
    return now.deadline_passed


def window_passed(now: Conditions) -> bool:
    return now.window_passed


def gateway_in_path(now: Conditions) -> bool:
    return now.gateway_in_path


def retention_passed(now: Conditions) -> bool:
    return now.retention_passed


def grace_passed(now: Conditions) -> bool:
    return now.grace_passed


def found_at_zero(now: Conditions) -> bool:
    return now.found_at_zero


_WITH_PODS = SubState.STARTING, SubState.AWAITING_PODS, SubState.SERVING, SubState.KEEPING_LAST_POD
_WANTING_NONE = SubState.TIMED_OUT, SubState.DEACTIVATING, *_INACTIVE[1:]

LIFECYCLE: Lifecycle[SubState, Conditions] = Lifecycle(
    SubState,
    [
        # The steps to zero, within a phase.
        Transition("Wait", [SubState.STARTING], SubState.AWAITING_PODS, [no_load]),
        Transition("Wait", [SubState.AWAITING_PODS], SubState.TIMED_OUT, [deadline_passed]),
        Transition("Wait", [SubState.SERVING], SubState.KEEPING_LAST_POD, [no_load]),
        Transition("Wait", [SubState.KEEPING_LAST_POD], SubState.DEACTIVATING, [window_passed]),
        Transition("Wait", [SubState.IDLE], SubState.PROBING, [no_load]),
        Transition("Wait", [SubState.PROBING], SubState.RETENTION_PERIOD, [gateway_in_path]),
        Transition("Wait", [SubState.RETENTION_PERIOD], SubState.GRACE_PERIOD, [retention_passed]),
        Transition("Wait", [SubState.GRACE_PERIOD], SubState.ZERO, [grace_passed]),
        # Into a phase. These reasons are Knative's.
        Transition("TimedOut", [SubState.TIMED_OUT], SubState.IDLE, [needs_pods]),
        Transition("NoTraffic", _WANTING_NONE, SubState.IDLE),
        Transition("NoTraffic", [*_WITH_PODS, SubState.IDLE], SubState.IDLE, [needs_no_pods]),
        Transition("NoTraffic", list(_ENTERED), SubState.IDLE, [found_at_zero]),
        Transition("NoTraffic", [SubState.IDLE], SubState.IDLE, [load_unknown, too_few_ready]),
        Transition("Queued", _WITH_PODS, SubState.STARTING, [too_few_ready]),
        Transition("Queued", [SubState.IDLE], SubState.STARTING, [has_load, too_few_ready]),
        Transition("Serving", _WITH_PODS, SubState.SERVING, [enough_ready]),
        Transition("Serving", [SubState.IDLE], SubState.SERVING, [has_load, enough_ready]),
    ],
)


class Position(NamedTuple):
    # The last sub-state that it has reached in the phase that it was in.
    sub_state: SubState
    # The phase that it enters from there, which may be the same, and the reason. None if no row fits.
    enters: tuple[Phase, str] | None


# Triggering the machine takes longer than all the rest of a decision, and there are only so many conditions.
@cache
def walk(phase: Phase, conditions: Conditions) -> Position:
    sub_state = SUB_STATES[phase][0]
    while (taken := LIFECYCLE.next(sub_state, conditions)) is not None:
        dest, reason = taken
        if dest in _ENTERED:
            return Position(sub_state, (_ENTERED[dest], reason))
        sub_state = dest
    return Position(sub_state, None)

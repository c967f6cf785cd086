"""Turns the policy's count into what is asked of the target: it applies the bounds, and finds the phase and route."""

import math

from msgspec import Struct

from tidebook.domain.autoscaler.events import Mode
from tidebook.domain.autoscaler.phases import Conditions, Phase, SubState, walk
from tidebook.domain.autoscaler.settings import MAX_COUNT, Settings
from tidebook.domain.observations import RouteState

# A count that is not known yet.
UNKNOWN = -1
# Pods get this long past the progress deadline, so that the platform has time to say why they failed.
ACTIVATION_BUFFER_S = 30
MIN_ACTIVATORS = 2


class ScalerInput(Struct, kw_only=True):
    """All that the scaler reads of a workload."""

    # What the policy asks for, and what has been ordered.
    desired: int
    replicas: int
    phase: Phase
    # How long it has been in that phase.
    age: float
    # Whether it has ever reached its initial scale.
    initialized: bool
    mode: Mode
    # How long the gateway has been in the path, and whether a probe has confirmed that it is.
    proxy_for: float
    probe_ok: bool
    ready: int = 0
    excess_burst: int = 0
    route: RouteState = "ready"
    # A count that an operator has fixed.
    pinned: int | None = None
    # The policy wants the last pod gone without its stable window. The other steps to zero still apply.
    at_once: bool = False


class Scaling(Struct):
    # The count that is wanted, which can be 0 while the last pod waits to go.
    want: int
    reason: str
    # The count to order now, or None if there is nothing to change.
    write: int | None = None
    # When Knative would look again, and when the wait that `reason` names really ends.
    recheck_in: float | None = None
    ends_in: float | None = None
    # Whether the answer of a probe was looked at.
    probed: bool = False

    @property
    def needs_probe(self) -> bool:
        return self.reason == "activator_probe"


class Review(Struct):
    scaling: Scaling
    # The phase to be in and the reason, or None if both stay as they are.
    phase: tuple[Phase, str] | None
    initialized: bool
    mode: Mode
    activators: int

    def shown_scale(self, before: int | None) -> int:
        """The count to show in the workload's status, where an unknown one never replaces a known one."""
        if self.scaling.want < 0 and before is not None and before >= 0:
            return before
        return self.scaling.want


def apply_bounds_and_lifecycle(settings: Settings, workload: ScalerInput) -> Review:
    """One whole pass over a workload."""
    routed = workload.route != "missing"
    ready = workload.ready if routed else 0
    needed = _pods_needed(settings, workload)
    scaling = _bounded(settings, workload) if routed else Scaling(UNKNOWN, "no_route")
    conditions = _conditions(settings, workload, scaling, needed, ready)
    position = walk(workload.phase, conditions)
    if conditions.no_load:
        scaling = _on_the_way_to_zero(position.sub_state, settings, workload)
    if scaling.write == workload.replicas:
        scaling.write = None
    return Review(
        scaling,
        position.enters,
        initialized=workload.initialized or (routed and ready >= needed),
        mode=_mode(settings, scaling, workload),
        activators=_activators(settings, ready) if routed and settings.serves else MIN_ACTIVATORS,
    )


def _mode(settings: Settings, scaling: Scaling, workload: ScalerInput) -> Mode:
    if not settings.serves:
        return "None"
    return "Serve" if scaling.want > 0 and workload.excess_burst >= 0 else "Proxy"


def _min_scale(settings: Settings) -> int:
    """No minimum applies to a workload that no route leads to."""
    return settings.min_scale if settings.reachable else 0


def _pods_needed(settings: Settings, workload: ScalerInput) -> int:
    """How many pods must be ready for the workload to count as serving."""
    needed = 1 if workload.initialized else settings.initial_scale
    if settings.min_scale > needed and settings.reachable:
        needed = settings.min_scale
    return needed if workload.pinned is None else min(needed, workload.pinned)


def _bounded(settings: Settings, workload: ScalerInput) -> Scaling:
    if workload.pinned is not None:
        return Scaling(workload.pinned, "pinned", write=workload.pinned)
    if workload.desired < 0 and workload.phase != Phase.ACTIVATING:
        return Scaling(workload.desired, "unknown_load")
    least, reason = _min_scale(settings), "min_scale"
    if not workload.initialized and settings.initial_scale > max(1, least) and settings.reachable:
        least, reason = settings.initial_scale, "initial_scale"
    if workload.desired < least:
        want = least
    elif 0 < settings.max_scale < workload.desired:
        want, reason = settings.max_scale, "max_scale"
    else:
        want, reason = workload.desired, "load"
    if not want and not settings.enable_scale_to_zero:
        want, reason = 1, "scale_to_zero_disabled"
    return Scaling(want, reason, write=want)


def _activation_timeout(settings: Settings) -> float:
    return settings.progress_deadline + ACTIVATION_BUFFER_S


def _retention_period(settings: Settings) -> float:
    return settings.retention_period if settings.reachable else 0.0


def _is_probed(settings: Settings) -> bool:
    """With unlimited burst capacity the gateway never leaves the path, so there is nothing to confirm."""
    return settings.target_burst_capacity != -1


def _conditions(settings: Settings, workload: ScalerInput, bounded: Scaling, needed: int, ready: int) -> Conditions:
    # A pin at zero takes no steps.
    no_load = bounded.want == 0 and workload.pinned is None
    age = workload.age
    return Conditions(
        no_load=no_load,
        has_load=bounded.want > 0,
        load_unknown=bounded.want < 0,
        needs_pods=needed > 0,
        enough_ready=ready >= needed,
        # The waits matter only on the way to zero.
        deadline_passed=no_load and age > _activation_timeout(settings),
        window_passed=no_load and (age >= settings.stable_window or workload.at_once),
        gateway_in_path=no_load and (workload.probe_ok or not _is_probed(settings)),
        retention_passed=no_load and age >= _retention_period(settings),
        grace_passed=no_load and (age >= settings.grace_period or workload.proxy_for >= settings.grace_period),
    )


def _on_the_way_to_zero(sub_state: SubState, settings: Settings, workload: ScalerInput) -> Scaling:
    """What each step asks of the target, and how long it lasts."""
    age, probed = workload.age, _is_probed(settings)
    match sub_state:
        case SubState.AWAITING_PODS:
            timeout = _activation_timeout(settings)
            return Scaling(UNKNOWN, "activating", recheck_in=timeout, ends_in=timeout - age)
        case SubState.TIMED_OUT:
            return Scaling(0, "activation_timeout", write=0)
        case SubState.KEEPING_LAST_POD:
            left = settings.stable_window - age
            return Scaling(1, "stable_window", write=1, recheck_in=left, ends_in=left)
        case SubState.DEACTIVATING:
            return Scaling(0, "going_inactive", recheck_in=3.0 if workload.mode == "Proxy" else None)
        case SubState.PROBING:
            return Scaling(0, "activator_probe", probed=True)
        case SubState.RETENTION_PERIOD:
            left = _retention_period(settings) - age
            return Scaling(0, "retention_period", recheck_in=left, ends_in=left, probed=probed)
        case SubState.GRACE_PERIOD:
            left = settings.grace_period - workload.proxy_for
            ends_in = min(left, settings.grace_period - age)
            return Scaling(0, "grace_period", recheck_in=left, ends_in=ends_in, probed=probed)
        case SubState.ZERO:
            return Scaling(0, "idle", write=0, probed=probed)
    raise ValueError(f"{sub_state} is no step to zero")


def _activators(settings: Settings, ready: int) -> int:
    """How many gateways it takes to carry the ready pods' capacity and the target burst."""
    if settings.target_burst_capacity == 0:
        return MIN_ACTIVATORS
    burst = settings.target_burst_capacity if settings.target_burst_capacity > 0 else 0
    needed = (ready * settings.total + burst) / settings.activator_capacity
    return MIN_ACTIVATORS if needed <= MIN_ACTIVATORS else math.ceil(min(MAX_COUNT, needed))

"""What an autoscaler does next. These functions are its `machine.Rules`: they read the state, and return events.

`decide` is asked again after its events have been applied, so each call need only take the next step.
"""

from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from tidebook.domain.autoscaler import events as e
from tidebook.domain.autoscaler import holds, reports, scaler
from tidebook.domain.autoscaler.parts import CONTESTED_S, GatewayProbe
from tidebook.domain.autoscaler.phases import Phase
from tidebook.domain.autoscaler.policy import Advice
from tidebook.domain.autoscaler.settings import APPLY_AT_ONCE, MAX_COUNT
from tidebook.domain.autoscaler.state import Autoscaler
from tidebook.domain.events import Event
from tidebook.domain.machine import whole_ms
from tidebook.domain.observations import Declaration, Observation

# The prober tries for 45 s, so an answer that takes longer than this was lost.
PROBE_LOST_S = 50
PROBE_RETRY_S = 1
# The last pod goes only on a probe that is this recent.
PROBE_VALID_S = 5
# These reasons may lower the count even while there is a hold.
_NEEDS_NO_EVIDENCE = ("pinned", "max_scale", "activation_timeout")

configured = e.Configured.of


def decide(state: Autoscaler, observation: Observation | None, now: float) -> list[Event]:
    if type(observation) is Declaration:
        return [configured(observation)]
    if observation is not None and (events := reports.events_of(state, observation, now)):
        return events
    if state.removed:
        return []
    if event := _ended_override(state, now) or _changed_signal(state, now) or _changed_hold(state, now):
        return [event]
    if state.target.report and _has_count_to_adopt(state):
        # Nothing is ordered until the live count has been adopted, which waits for the backlog to be read.
        return reports.events_of(state, state.target.report, now)
    if event := _judged_gauge(state):
        return [event]
    if state.assessment.advice and state.has_new_advice(now):
        return [_assessed(state, state.assessment.advice)]
    if not state.target.epoch:
        return reports.assume_count(state) if state.config.executor == "external" else []
    return _act(state, now)


def next_review(state: Autoscaler, now: float) -> float | None:
    if state.removed or reports.has_lost_history(state):
        return None
    due = next_wait(state, now)
    if state.settings.names_signals and not state.behind:
        return min([*state.assessment.deadlines(state, now), *filter(None, [due])], default=None)
    return due


def next_wait(state: Autoscaler, now: float) -> float | None:
    """When the next wait ends that no sample can prolong."""
    target, overrides, order = state.target, state.overrides, state.order
    times = []
    if overrides.active:
        times.append(overrides.active.until)
    if overrides.minimum:
        times.append(overrides.minimum.until)
    if target.held_until > now:
        times.append(target.held_until)
    if target.drifts and target.is_contested(now):
        times.append(target.drifts[0] + CONTESTED_S)
    if target.epoch and order.resend_at is not None:
        times.append(order.resend_at)
    if order.replicas and (state.assessment.desired <= 0 or state.evidence.hold):
        scaling = review(state, now).scaling
        times += [now + wait for wait in (scaling.recheck_in, scaling.ends_in) if wait is not None]
        if scaling.needs_probe:
            times.append(_probe_due(state.probe, now))
    return round(max(min(times), now + 0.001), 3) if times else None


def review(state: Autoscaler, now: float) -> scaler.Review:
    """The scaler's pass, with the overrides and the hold on top of it."""
    settings, workload = state.settings, _scaler_input(state, now)
    minimum, override = state.overrides.minimum, state.overrides.active
    scheduled = minimum is not None and minimum.replicas > settings.min_scale
    if minimum and scheduled:
        settings = replace(settings, min_scale=min(minimum.replicas, settings.max_scale or MAX_COUNT))
    result = scaler.apply_bounds_and_lifecycle(settings, workload)
    if result.scaling.reason == "idle" and state.probe.state == "ok" and now - state.probe.at > PROBE_VALID_S:
        # The route may have changed since the probe, so it is made again before the last pod goes.
        workload.probe_ok = False
        result = scaler.apply_bounds_and_lifecycle(settings, workload)
    if state.evidence.hold:
        _apply_hold(state, result.scaling)
    if result.scaling.reason == "min_scale" and scheduled:
        result.scaling.reason = "schedule"
    elif override and override.action == "pause":
        result.scaling.reason = "paused"
    return result


def _ended_override(state: Autoscaler, now: float) -> Event | None:
    active, minimum = state.overrides.active, state.overrides.minimum
    if active and active.until <= now:
        return e.OverrideEnded(active.action)
    if minimum and minimum.until <= now:
        return e.MinimumChanged(0, now)
    return None


def _changed_signal(state: Autoscaler, now: float) -> Event | None:
    # While the decider is behind, every reading looks old, which says nothing of its source.
    if state.config.settings.signals is UNSET or state.behind:
        return None
    return state.assessment.changed_signal(state, now)


def _changed_hold(state: Autoscaler, now: float) -> Event | None:
    hold = holds.hold_at(state, now)
    return e.HoldChanged(hold) if hold != state.evidence.hold else None


def _has_count_to_adopt(state: Autoscaler) -> bool:
    if reports.has_lost_history(state):
        return True
    return state.order.at_least and state.config.logic >= 2 and not state.behind and reports.has_kept_more_pods(state)


def _judged_gauge(state: Autoscaler) -> Event | None:
    screening = state.evidence.screening
    if screening is None:
        return None
    verdict = screening.verdict(state.settings)
    return e.GaugeJudged(verdict, screening.reading) if verdict != state.evidence.gauge else None


def _assessed(state: Autoscaler, advice: Advice) -> Event:
    held_by = state.evidence.hold if advice.desired < state.desired else None
    assessment = state.assessment
    winner = assessment.deciding
    return e.LoadAssessed(
        desired=state.desired if held_by else advice.desired,
        reason=held_by or advice.reason,
        observed_stable=advice.observed_stable,
        observed_panic=advice.observed_panic,
        target=winner.signal.target if winner else 0.0,
        ready=advice.ready,
        panic=advice.panic,
        excess_burst=advice.excess_burst,
        signal=assessment.winner or UNSET,
        signals=assessment.counts(state) if state.settings.names_signals else UNSET,
    )


def _apply_hold(state: Autoscaler, scaling: scaler.Scaling) -> None:
    """While there is a hold, the count is lowered no further than max-scale demands."""
    hold = state.evidence.hold
    if not hold or scaling.write is None or scaling.reason in _NEEDS_NO_EVIDENCE:
        return
    floor = min(state.replicas, state.settings.max_scale or MAX_COUNT)
    if scaling.write >= floor:
        return
    if floor == state.replicas:
        scaling.write, scaling.reason = None, hold
    else:
        scaling.write, scaling.reason = floor, "max_scale"


def _scaler_input(state: Autoscaler, now: float) -> scaler.ScalerInput:
    pods, override = state.pods, state.overrides.active
    pinned = None
    if override:
        # A pause is a pin at whatever the count is.
        pinned = override.replicas if override.action == "pin" else state.replicas
    return scaler.ScalerInput(
        desired=_desired(state),
        replicas=state.replicas,
        ready=pods.ready,
        phase=state.status.phase,
        age=whole_ms(now - _phase_timed_from(state, now)),
        initialized=state.status.initialized,
        excess_burst=state.assessment.excess_burst,
        route=pods.route,
        mode=state.order.mode,
        proxy_for=0.0 if pods.proxy_since is None else whole_ms(now - pods.proxy_since),
        # Tidebook cannot probe what it does not run.
        probe_ok=state.probe.state == "ok" or state.config.executor in ("external", "shadow"),
        pinned=pinned,
        at_once=state.assessment.drops_last_pod_at_once,
    )


def _desired(state: Autoscaler) -> int:
    if state.assessment.desired >= 0 and state.evidence.hold is None:
        return state.assessment.desired
    activating = state.status.phase == Phase.ACTIVATING
    held = state.evidence.hold is not None and not _signal_wants_pods(state)
    if activating and held and not state.ready and state.desired <= state.replicas:
        # The activation timeout needs no evidence, so a held count must not keep it from running.
        return scaler.UNKNOWN
    bounds_apply_at_once = state.overrides.minimum or APPLY_AT_ONCE in state.settings.departures
    if state.desired < 0 and not activating and bounds_apply_at_once:
        # Knative applies no bound until it has seen load. Taking the present count for the load applies them.
        return state.replicas
    return state.desired


def _signal_wants_pods(state: Autoscaler) -> bool:
    """Whether a signal with data asks for pods, while another that has none holds the count."""
    advice = state.assessment.advice
    return state.evidence.hold in ("silent_signal", "unread_signal") and advice is not None and advice.desired > 0


def _phase_timed_from(state: Autoscaler, now: float) -> float:
    """Pods are not given up on for time in which the decider could not see them become ready."""
    if state.status.phase != Phase.ACTIVATING or state.config.logic < 2:
        return state.status.since
    return now if state.behind else max(state.status.since, state.evidence.caught_up_at)


def _act(state: Autoscaler, now: float) -> list[Event]:
    result = review(state, now)
    events: list[Event] = []
    if result.initialized and not state.status.initialized:
        events.append(e.Initialized())
    phase, phase_reason = state.status.phase, state.status.reason
    if result.phase and result.phase[0] != phase:
        phase, phase_reason = result.phase
        events.append(e.PhaseChanged(phase, phase_reason, state.pods.problems if phase_reason == "TimedOut" else {}))
    if order := _order(state, result, phase, phase_reason, now):
        events.append(order)
    if result.scaling.needs_probe and state.replicas and _probe_due(state.probe, now) <= now:
        events.append(e.ProbeRequested())
    return events


def _order(state: Autoscaler, result: scaler.Review, phase: Phase, phase_reason: str, now: float) -> e.Order | None:
    """The command to send, if the count, the route or the shown status has changed, or a repeat is due."""
    scaling, last = result.scaling, state.order
    shown = _shown_status(state, result, phase, phase_reason, now) if state.config.executor == "cluster" else None
    route_changes = result.mode != last.mode or result.activators != last.activators
    repeat_is_due = last.resend_at is not None and last.resend_at <= now
    if scaling.write is None and not (route_changes or repeat_is_due) and shown == last.shown_status:
        return None
    fields: dict[str, Any] = {
        "replicas": state.replicas if scaling.write is None else scaling.write,
        "mode": result.mode,
        "activators": result.activators,
        "uid": state.target.uid,
        "epoch": state.target.epoch,
        "mark": state.target.mark,
        "at_least": state.behind and scaling.reason not in _NEEDS_NO_EVIDENCE,
        "shown_status": shown,
        "shadow": state.config.executor == "shadow",
    }
    if scaling.write is not None:
        reason = _scale_reason(state, scaling)
        limited = reason == "scale_down_rate"
        signal = state.assessment.winner if scaling.reason in ("load", "max_scale") and not limited else ""
        return e.ScaleDecided(reason, **fields, previous=state.replicas, signal=signal or UNSET)
    if route_changes:
        return e.RouteDecided("no_pods_wanted" if scaling.want <= 0 else "burst_capacity", **fields)
    return e.CommandIssued(last.resend_reason if repeat_is_due else "status", **fields)


def _shown_status(state: Autoscaler, result: scaler.Review, phase: Phase, reason: str, now: float) -> e.ShownStatus:
    before, scaling = state.order.shown_status, result.scaling
    return e.ShownStatus(
        phase=phase,
        phase_reason=reason,
        initialized=result.initialized,
        desired=result.shown_scale(before.desired if before else None),
        scale_reason=before.scale_reason if before and scaling.write is None else _scale_reason(state, scaling),
        contested=state.target.is_contested(now),
        silent=state.assessment.silent or UNSET,
    )


def _scale_reason(state: Autoscaler, scaling: scaler.Scaling) -> str:
    """Where no bound or wait has had a say, the policy's own reason is the more exact."""
    assessment = state.assessment
    by_policy = scaling.reason == "load" or (scaling.reason == "idle" and assessment.drops_last_pod_at_once)
    return assessment.advice.reason if by_policy and assessment.advice else scaling.reason


def _probe_due(probe: GatewayProbe, now: float) -> float:
    wait_s = {"asked": PROBE_LOST_S, "failed": PROBE_RETRY_S}.get(probe.state)
    return now if wait_s is None else round(probe.at + wait_s, 3)

"""What a PodAutoscaler does next: its `machine.Rules`."""

from typing import Any

from msgspec.structs import replace

from tidebook.domain.autoscaler import events as e
from tidebook.domain.autoscaler import intake, scaler
from tidebook.domain.autoscaler.phases import Phase
from tidebook.domain.autoscaler.settings import APPLY_AT_ONCE, MAX_COUNT
from tidebook.domain.autoscaler.state import CONTESTED_S, Autoscaler
from tidebook.domain.events import Event
from tidebook.domain.observations import Declaration, Observation

# The prober tries for 45 s, so an answer that takes longer than this was lost.
PROBE_LOST_S = 50
PROBE_RETRY_S = 1
# The step to zero needs a probe this recent.
PROBE_VALID_S = 5
# What may lower the count even while there is a hold.
_NEEDS_NO_EVIDENCE = ("pinned", "max_scale", "activation_timeout")


def configured(declaration: Declaration) -> e.Configured:
    return e.Configured(declaration.settings, declaration.load_from, declaration.executor, declaration.logic)


def decide(state: Autoscaler, seen: Observation | None, now: float) -> list[Event]:
    if type(seen) is Declaration:
        return [configured(seen)]
    if seen is not None and (events := intake.record(state, seen, now)):
        return events
    if state.removed:
        return []
    if state.override and state.override.until <= now:
        return [e.OverrideEnded(state.override.action)]
    if state.minimum and state.minimum.until <= now:
        return [e.MinimumChanged(0, now)]
    if (hold := state.hold_at(now)) != state.hold:
        return [e.HoldChanged(hold)]
    if intake.has_lost_history(state):
        # Nothing is ordered until the live count is known.
        return intake.record(state, state.report, now) if state.report else []
    if state.config.logic >= 2 and not state.behind and state.report and intake.kept_more(state):
        return intake.record(state, state.report, now)
    if (screening := state.screening) and (verdict := screening.verdict(state.settings)) != state.gauge:
        return [e.GaugeJudged(verdict, screening.reading)]
    if state.has_new_advice(now):
        return _assess(state)
    if not state.epoch:
        return _assume_initial_scale(state) if state.config.executor == "external" else []
    return _act(state, now)


def review(state: Autoscaler, now: float) -> scaler.Review:
    """The scaler's pass, with overrides and the hold on top of it."""
    settings, facts = state.settings, _facts(state, now)
    if scheduled := state.minimum and state.minimum.replicas > settings.min_scale and state.minimum.replicas:
        settings = replace(settings, min_scale=min(scheduled, settings.max_scale or MAX_COUNT))
    result = scaler.review(settings, facts)
    if result.scaling.reason == "idle" and state.probe == "ok" and now - state.probe_at > PROBE_VALID_S:
        facts.probe_ok = False
        result = scaler.review(settings, facts)
    scaling = result.scaling
    if state.hold and scaling.write is not None and scaling.reason not in _NEEDS_NO_EVIDENCE:
        floor = min(state.replicas, settings.max_scale or MAX_COUNT)
        if scaling.write < floor:
            scaling.write, scaling.reason = (None, state.hold) if floor == state.replicas else (floor, "max_scale")
    if scaling.reason == "min_scale" and scheduled:
        scaling.reason = "schedule"
    elif state.override and state.override.action == "pause":
        scaling.reason = "paused"
    return result


def _facts(state: Autoscaler, now: float) -> scaler.Facts:
    desired, override = state.desired, state.override
    if state.hold and state.phase == Phase.ACTIVATING and not state.ready and desired <= state.replicas:
        # The activation timeout needs no evidence, so a held count must not keep it from running.
        desired = scaler.UNKNOWN
    elif desired < 0 and state.phase != Phase.ACTIVATING:
        # Knative applies no bound until it has seen load.
        desired = state.replicas if state.minimum or APPLY_AT_ONCE in state.settings.departures else desired
    return scaler.Facts(
        desired=desired,
        replicas=state.replicas,
        ready=state.ready,
        phase=state.phase,
        age=round(now - _timed_from(state, now), 3),
        initialized=state.initialized,
        excess_burst=state.excess_burst,
        route=state.pods.route if state.pods else "ready",
        mode=state.mode,
        activators=state.activators,
        proxy_for=0.0 if state.proxy_since is None else round(now - state.proxy_since, 3),
        probe_ok=state.probe == "ok" or state.config.executor in ("external", "shadow"),
        pinned=None if override is None else override.replicas if override.action == "pin" else state.replicas,
        at_once=state.lets_go,
    )


def _timed_from(state: Autoscaler, now: float) -> float:
    """Pods are not given up on for time in which the decider could not see them become ready."""
    if state.phase != Phase.ACTIVATING or state.config.logic < 2:
        return state.phase_since
    return now if state.behind else max(state.phase_since, state.caught_up_at)


def next_review(state: Autoscaler, now: float) -> float | None:
    if state.removed or intake.has_lost_history(state):
        return None
    times = [ending.until for ending in (state.override, state.minimum) if ending]
    times += [state.held_until] if state.held_until > now else []
    times += [state.drifts[0] + CONTESTED_S] if state.is_contested(now) else []
    times += [state.resend_at] if state.epoch and state.resend_at is not None else []
    if state.replicas and (state.desired <= 0 or state.hold):
        scaling = review(state, now).scaling
        times += [now + wait for wait in (scaling.recheck_in, scaling.ends_in) if wait is not None]
        times += [_probe_due(state, now)] if scaling.needs_probe else []
    return round(max(min(times), now + 0.001), 3) if times else None


def _assume_initial_scale(state: Autoscaler) -> list[Event]:
    settings = state.settings
    if (count := state.last_count) is not None:
        adopted = e.Adopted("first_seen", count, "", 1, "", count > 0)
        return [adopted, e.Initialized()] if count else [adopted, e.PhaseChanged(Phase.INACTIVE, "NoTraffic")]
    return [e.Adopted("first_seen", max(settings.initial_scale, settings.min_scale), "", 1, "", False)]


def _assess(state: Autoscaler) -> list[Event]:
    if (advice := state.advice) is None:
        return []
    held = state.hold if advice.desired < state.desired else None
    assessed = e.LoadAssessed(
        desired=state.desired if held else advice.desired,
        reason=held or advice.reason,
        observed_stable=advice.observed_stable,
        observed_panic=advice.observed_panic,
        target=state.settings.target,
        ready=advice.ready,
        panic=advice.panic,
        excess_burst=advice.excess_burst,
    )
    return [assessed]


def _act(state: Autoscaler, now: float) -> list[Event]:
    result = review(state, now)
    scaling = result.scaling
    events: list[Event] = []
    if result.initialized and not state.initialized:
        events.append(e.Initialized())
    phase = state.phase, state.phase_reason
    if result.phase and result.phase[0] != state.phase:
        phase = result.phase
        events.append(e.PhaseChanged(*phase, state.pods.problems if state.pods and phase[1] == "TimedOut" else {}))

    by_policy = scaling.reason == "load" or (scaling.reason == "idle" and state.lets_go)
    reason = state.advice.reason if by_policy and state.advice else scaling.reason
    standing = None
    if state.config.executor == "cluster":
        shown = result.shown_scale(state.standing.desired if state.standing else None)
        why = state.standing.scale_reason if state.standing and scaling.write is None else reason
        standing = e.Standing(*phase, result.initialized, shown, why, state.is_contested(now))
    order: dict[str, Any] = {
        "replicas": state.replicas if scaling.write is None else scaling.write,
        "mode": result.mode,
        "activators": result.activators,
        "uid": state.uid,
        "epoch": state.epoch,
        "mark": state.mark,
        "at_least": state.behind and scaling.reason not in _NEEDS_NO_EVIDENCE,
        "standing": standing,
        "shadow": state.config.executor == "shadow",
    }
    if scaling.write is not None:
        events.append(e.ScaleDecided(reason, **order, previous=state.replicas))
    elif (result.mode, result.activators) != (state.mode, state.activators):
        events.append(e.RouteDecided("no_pods_wanted" if scaling.want <= 0 else "burst_capacity", **order))
    elif state.resend_at is not None and state.resend_at <= now:
        events.append(e.CommandIssued(state.resend_reason, **order))
    elif standing != state.standing:
        events.append(e.CommandIssued("status", **order))
    if scaling.needs_probe and state.replicas and _probe_due(state, now) <= now:
        events.append(e.ProbeRequested())
    return events


def _probe_due(state: Autoscaler, now: float) -> float:
    wait = {"asked": PROBE_LOST_S, "failed": PROBE_RETRY_S}.get(state.probe)
    return now if wait is None else round(state.probe_at + wait, 3)

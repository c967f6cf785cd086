"""The events that follow directly from an input, before anything is decided about the count."""

from tidebook.domain import adoption
from tidebook.domain.autoscaler import events as e
from tidebook.domain.autoscaler.phases import Conditions, Phase, walk
from tidebook.domain.autoscaler.state import Autoscaler
from tidebook.domain.events import CommandFinished, Event, Removed
from tidebook.domain.observations import (
    CommandResult,
    Observation,
    OverridesReport,
    PodsReport,
    ProbeReport,
    Removal,
    Sample,
    ScrapeReport,
)


def events_of(state: Autoscaler, observation: Observation, now: float) -> list[Event]:
    match observation:
        case Sample() if observation.timed_out or observation.overflowed:
            return [e.RequestsRefused(observation.timed_out, observation.overflowed, state.ready, state.pods.problems)]
        case PodsReport():
            return _of_pods(state, observation)
        case CommandResult():
            return _of_result(state, observation)
        case ProbeReport():
            return [e.ProbeAnswered(observation.ok, observation.detail)]
        case ScrapeReport():
            return [e.ScrapesChanged.of(observation)]
        case OverridesReport():
            return _of_overrides(state, observation, now)
        case Removal():
            return [Removed()]
    return []


def has_lost_history(state: Autoscaler) -> bool:
    """Whether the target shows an order that this log does not have, and its count has yet to be adopted."""
    report = state.target.report
    if report is None or report.fence <= state.order.fence:
        return False
    return state.config.logic >= 2 and state.config.executor != "shadow" and report.fence.epoch >= state.target.epoch


def has_kept_more_pods(state: Autoscaler) -> bool:
    """Whether an order for at least so many pods has found more, and left them."""
    report = state.target.report
    if not (report and state.order.at_least):
        return False
    return report.fence == state.fence and report.replicas > state.replicas


def assume_count(state: Autoscaler) -> list[Event]:
    """An outside executor need not report its pods, so the first count is assumed."""
    last_count = state.target.last_count
    if last_count is None:
        replicas = max(state.settings.initial_scale, state.settings.min_scale)
        return [e.Adopted("first_seen", replicas, uid="", epoch=1, mark="", held=False)]
    adopted = e.Adopted("first_seen", last_count, uid="", epoch=1, mark="", held=last_count > 0)
    return [adopted, e.Initialized()] if last_count else [adopted, *_found_at_zero(state)]


def _found_at_zero(state: Autoscaler) -> list[Event]:
    """A workload that is found at zero must not be started only to go through the steps to zero."""
    entered = walk(state.status.phase, Conditions(found_at_zero=True)).enters
    return [e.PhaseChanged(*entered)] if entered else []


def _after_restore(state: Autoscaler, replicas: int) -> list[Event]:
    if replicas or state.config.logic < 2 or state.status.phase == Phase.INACTIVE:
        return []
    return _found_at_zero(state)


def _of_pods(state: Autoscaler, report: PodsReport) -> list[Event]:
    if state.behind and has_lost_history(state):
        # The backlog tells of counts that are long past. Only the last of them is adopted.
        return []
    pods = e.PodsChanged(report.replicas, report.ready, report.problems, report.route, report.proxying)
    events = e.TemplateChanged.after(state.pods.template, report)
    if pods != state.pods.latest:
        events.append(pods)
    return events + _adopt_or_repair(state, report)


def _adopt_or_repair(state: Autoscaler, report: PodsReport) -> list[Event]:
    target, override = state.target, state.overrides.active
    live = adoption.Count(report.uid, report.fence, report.mark, report.replicas)
    ordered = adoption.Count(target.uid, state.fence, target.mark, state.replicas) if target.epoch else None
    if live == ordered and not target.lost_fence:
        return []

    def adopted(reason: e.AdoptionReason, replicas: int = report.replicas, *, epoch: int, held: bool = True) -> Event:
        return e.Adopted(reason, replicas, report.uid, epoch, report.mark or target.mark, held)

    difference = adoption.compare(live, ordered)
    new_epoch = adoption.next_epoch(target.epoch, report.fence)
    if difference == "first_seen":
        # An HPA that hands over keeps its count whether or not the pods are ready.
        held = report.ready > 0 or bool(state.settings.hpa and report.replicas)
        events = [adopted("first_seen", epoch=new_epoch, held=held)]
        if report.established:
            events.append(e.Initialized())
        return events if report.replicas else events + _found_at_zero(state)
    if difference == "recreated":
        return [adopted("recreated", epoch=new_epoch)]
    if state.config.executor == "shadow":
        # The count is another scaler's, so it differs from ours all the time.
        return []
    if difference == "fence_ahead":
        events = [adopted("fence_ahead", epoch=new_epoch)]
        return events + _after_restore(state, report.replicas) if has_lost_history(state) else events
    if difference == "woken":
        return [adopted("woken_by_gateway", max(report.replicas, state.replicas), epoch=target.epoch)]
    if override and override.action == "pause" and report.replicas != state.replicas:
        return [adopted("paused", epoch=target.epoch, held=False)]
    if state.config.logic >= 2 and has_kept_more_pods(state):
        # The backlog may hold a later report, so this waits until it has been read.
        return [] if state.behind else [adopted("fence_ahead", epoch=target.epoch)]
    # Logic version 1 adopted each higher count as it came, also from the backlog of an earlier epoch.
    more_from_earlier = report.fence.epoch < target.epoch and report.replicas > state.replicas
    if state.config.logic < 2 and state.behind and (more_from_earlier or has_kept_more_pods(state)):
        return [adopted("fence_ahead", epoch=target.epoch)]
    if (difference == "drifted" or target.lost_fence) and state.order.resend_reason != "drift":
        return [e.Drifted(report.replicas, state.replicas)]
    return []


def _of_result(state: Autoscaler, result: CommandResult) -> list[Event]:
    events: list[Event] = []
    target = state.target
    # The result of a command that this log never gave belongs to a history that was lost.
    if result.fence <= state.fence:
        events.append(CommandFinished(result.fence, result.outcome, result.detail))
    # A result from the backlog may be long out of date. The order is sent again on catching up, and gets a fresh one.
    from_backlog = state.behind and state.config.logic >= 2
    if target.epoch and result.found > state.fence and not from_backlog:
        events.append(e.Adopted("fence_ahead", result.replicas, target.uid, result.found.epoch + 1, target.mark, True))
        events += _after_restore(state, result.replicas)
    # An outside executor need not report pods. Its word that a count is applied then stands for them.
    applied = result.outcome == "applied" and result.fence == state.fence
    if applied and state.config.executor == "external" and target.report is None and state.ready != state.replicas:
        events.append(e.PodsChanged(state.replicas, state.replicas, {}, "ready", proxying=False))
    return events


def _of_overrides(state: Autoscaler, report: OverridesReport, now: float) -> list[Event]:
    known = state.overrides
    new = sorted((each for each in report.overrides if not known.is_recorded(each)), key=lambda each: each.at)
    events: list[Event] = [e.Overridden(override) for override in new]
    replaced = any(override.action in ("pin", "pause", "resume") for override in new)
    if known.active and known.active not in report.overrides and not replaced:
        events.append(e.OverrideEnded(known.active.action))
    minimum = e.MinimumChanged(report.minimum, report.minimum_until) if now < report.minimum_until else None
    if minimum != known.minimum:
        events.append(minimum or e.MinimumChanged(0, now))
    return events

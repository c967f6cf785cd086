"""The events that follow directly from an input: what it reports, and how the target compares with the order."""

from typing import Any

from tidebook.domain.autoscaler import events as e
from tidebook.domain.autoscaler.phases import Phase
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


def record(state: Autoscaler, seen: Observation, now: float) -> list[Event]:
    match seen:
        case Sample() if seen.timed_out or seen.overflowed:
            problems = state.pods.problems if state.pods else {}
            return [e.RequestsRefused(seen.timed_out, seen.overflowed, state.ready, problems)]
        case PodsReport() if has_lost_history(state) and state.behind:
            # The backlog tells of counts that are long past. Only the last is adopted.
            return []
        case PodsReport():
            pods = e.PodsChanged(seen.replicas, seen.ready, seen.problems, seen.route, seen.proxying)
            return [*([pods] if pods != state.pods else []), *_compare_with_target(state, seen)]
        case CommandResult():
            return _finish(state, seen)
        case ProbeReport():
            return [e.ProbeAnswered(seen.ok, seen.detail)]
        case ScrapeReport():
            return [e.ScrapesChanged(seen.error, seen.problems, seen.route)]
        case OverridesReport():
            return _override(state, seen, now)
        case Removal():
            return [Removed()]
    return []


def has_lost_history(state: Autoscaler) -> bool:
    """Whether the target shows an order that this log does not have, as after a restore."""
    if state.config.logic < 2 or state.config.executor == "shadow" or not state.report:
        return False
    return state.report.fence > state.fence and state.report.fence.epoch >= state.epoch


def kept_more(state: Autoscaler) -> bool:
    """Whether an order for at least so many pods has found more, and left them."""
    report = state.report
    return bool(state.at_least and report and report.fence == state.fence and report.replicas > state.replicas)


def _compare_with_target(state: Autoscaler, target: PodsReport) -> list[Event]:
    def adopt(reason: Any, replicas: int, epoch: int, held: bool = True) -> list[Event]:
        return [e.Adopted(reason, replicas, target.uid, epoch, target.mark or state.mark, held)]

    new_epoch = max(state.epoch, target.fence.epoch) + 1
    if not state.epoch:
        events = adopt("first_seen", target.replicas, new_epoch, held=target.ready > 0)
        if target.established:
            events.append(e.Initialized())
        return events if target.replicas else [*events, e.PhaseChanged(Phase.INACTIVE, "NoTraffic")]
    if target.uid != state.uid:
        return adopt("recreated", target.replicas, new_epoch)
    if state.config.executor == "shadow":
        return []
    if has_lost_history(state):
        return [*adopt("fence_ahead", target.replicas, new_epoch), *_at_rest(state, target.replicas)]
    if target.fence > state.fence:
        return adopt("fence_ahead", target.replicas, new_epoch)
    if target.mark not in ("", state.mark):
        return adopt("woken_by_gateway", max(target.replicas, state.replicas), state.epoch)
    if state.override and state.override.action == "pause" and target.replicas != state.replicas:
        return adopt("paused", target.replicas, state.epoch, held=False)
    if state.config.logic >= 2 and kept_more(state):
        return [] if state.behind else adopt("fence_ahead", target.replicas, state.epoch)
    # After a restore, the backlog tells of counts that the lost part of the log had ordered.
    not_ours = target.fence.epoch < state.epoch or (target.fence == state.fence and state.at_least)
    if state.config.logic < 2 and state.behind and not_ours and target.replicas > state.replicas:
        return adopt("fence_ahead", target.replicas, state.epoch)
    drifted = state.unfenced or (target.fence == state.fence and target.replicas != state.replicas)
    return [e.Drifted(target.replicas, state.replicas)] if drifted and state.resend_reason != "drift" else []


def _at_rest(state: Autoscaler, replicas: int) -> list[Event]:
    """A workload that is found at zero must not be started only to go through the steps to zero."""
    if replicas or state.config.logic < 2 or state.phase == Phase.INACTIVE:
        return []
    return [e.PhaseChanged(Phase.INACTIVE, "NoTraffic")]


def _finish(state: Autoscaler, result: CommandResult) -> list[Event]:
    # The result of a command that this log never gave belongs to a history that was lost.
    events: list[Event] = []
    if result.fence <= state.fence:
        events.append(CommandFinished(result.fence, result.outcome, result.detail))
    # One from the backlog may be long out of date. The order goes out again on catching up, and gets a fresh one.
    if state.epoch and result.found > state.fence and not (state.behind and state.config.logic >= 2):
        events.append(e.Adopted("fence_ahead", result.replicas, state.uid, result.found.epoch + 1, state.mark, True))
        events += _at_rest(state, result.replicas)
    # An outside executor need not report pods. Its word that a count is applied then stands for them.
    applied = result.outcome == "applied" and result.fence == state.fence
    if applied and state.config.executor == "external" and state.report is None and state.ready != state.replicas:
        events.append(e.PodsChanged(state.replicas, state.replicas, {}, "ready", False))
    return events


def _override(state: Autoscaler, report: OverridesReport, now: float) -> list[Event]:
    new = sorted((each for each in report.overrides if each.at > state.overridden_at), key=lambda each: each.at)
    new = [each for each in new if each.at not in state.misdated_overrides]
    events: list[Event] = [*map(e.Overridden, new)]
    replaced = any(each.action in ("pin", "pause", "resume") for each in new)
    if state.override and state.override not in report.overrides and not replaced:
        events.append(e.OverrideEnded(state.override.action))
    minimum = e.MinimumChanged(report.minimum, report.minimum_until) if now < report.minimum_until else None
    if minimum != state.minimum:
        events.append(minimum or e.MinimumChanged(0, now))
    return events

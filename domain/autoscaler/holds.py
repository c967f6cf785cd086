"""Why an autoscaler's load may not lower its count: what is known of it is old, partial or missing."""

from typing import TYPE_CHECKING

from tidebook.domain.autoscaler.events import Hold

if TYPE_CHECKING:
    from tidebook.domain.autoscaler.state import Autoscaler


def hold_at(state: "Autoscaler", now: float) -> Hold | None:
    """Why load may not lower the count at this moment, or None if it may."""
    evidence = state.evidence
    if evidence.behind:
        # Lag says nothing of a workload's own samples, and is worth an event only where it keeps a count up.
        return "behind" if state.config.logic < 2 or could_lower(state) else evidence.hold
    if now < state.target.held_until:
        return "adopted"
    settings = state.config.settings
    passed_over_to = evidence.passed_over_to
    if passed_over_to is not None and now < passed_over_to + settings.stable_window and could_lower(state):
        return "was_behind"
    if not settings.names_signals:
        return for_requests(state, now)
    for_signals = state.assessment.hold(state, now)
    if for_signals == "silent_signal" or not settings.request_metrics:
        return for_signals
    return for_requests(state, now) or for_signals


def for_requests(state: "Autoscaler", now: float) -> Hold | None:
    evidence = state.evidence
    if waits_for_outside_source(state) and not is_fresh(state, evidence.measured_at or state.created_at, now):
        return "silent_source"
    if not state.config.settings.needs_evidence:
        return None
    if not state.order.replicas or is_fresh(state, evidence.measured_at, now):
        late_at = evidence.screening.late_at if evidence.screening else None
        return "partial_data" if late_at is not None and is_fresh(state, late_at, now) else None
    if is_fresh(state, evidence.partial_at, now):
        return "partial_data"
    return "new_pods" if is_fresh(state, state.pods.first_ready_at, now) else "no_data"


def could_lower(state: "Autoscaler") -> bool:
    """Whether its load, as last assessed, calls for fewer pods."""
    advice, settings = state.assessment.advice, state.settings
    if advice and advice.desired < state.desired:
        return True
    return state.replicas > max(state.desired, settings.min_scale if settings.reachable else 0)


def waits_for_outside_source(state: "Autoscaler") -> bool:
    """Whether it is at zero until a producer on the topic reports requests."""
    config = state.config
    if config.load_from != "external" and config.executor != "external":
        return False
    return config.settings.serves and not state.replicas and config.logic >= 2


def is_fresh(state: "Autoscaler", at: float | None, now: float) -> bool:
    return at is not None and now - at <= state.config.settings.stale_after

"""Applies inputs that are known to lead to no decision, many at once. The state becomes what the full step gives."""

from typing import Any

from tidebook.domain.autoscaler import backlog
from tidebook.domain.autoscaler.decide import next_review
from tidebook.domain.autoscaler.screening import without_negative_load
from tidebook.domain.autoscaler.state import Autoscaler
from tidebook.domain.observations import Lag, Sample


def apply_mixed(state: Autoscaler, inputs: list[Any], times: list[float]) -> None:
    reviewed_at = None
    for each, now in zip(inputs, times, strict=True):
        if type(each) is Lag:
            backlog.take_lag(state, each, now)
            reviewed_at = now
        elif each.signal:
            state.assessment.record_reading(each, state, now)
            reviewed_at = now
        else:
            state.note_requests(each, now)
    if reviewed_at is not None:
        state.review_at = next_review(state, reviewed_at)


def apply_run(state: Autoscaler, samples: list[Sample], times: list[float]) -> None:
    """For samples of requests, in order, from a workload's only source."""
    evidence = state.evidence
    evidence.note_measurement(samples[-1], times[-1])
    if evidence.screening:
        evidence.screening.note_run(samples, times, state.settings)
    if samples[-1].proxied_concurrency is not None:
        samples = list(map(without_negative_load, samples))
    for tracker in state.assessment.trackers:
        if tracker.readings is None:
            tracker.policy.record_all(samples, tracker.situation(state), times)


def rest(state: Autoscaler, last: Sample) -> None:
    """Takes the place of a sample of no load in each second, from a workload's only source, up to this one."""
    evidence = state.evidence
    evidence.note_measurement(last, last.at)
    if evidence.screening:
        evidence.screening.screen(last, state.settings, last.at)
    state.assessment.tick_at = state.next_tick(last.at)
    for tracker in state.assessment.trackers:
        if tracker.readings is None:
            tracker.policy.rest(tracker.situation(state), last.at)

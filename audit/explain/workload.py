"""Why this count, why no change, and what keeps a workload from zero."""

from collections.abc import Collection, Iterator, Sequence

from tidebook.audit import gaps, units
from tidebook.audit.explain import signals
from tidebook.audit.explain.cause import cause, deciding_code, deciding_signal, winner_of
from tidebook.audit.explain.explanation import Basis, Explanation
from tidebook.audit.explain.forecast import wakes_at
from tidebook.audit.explain.signals import SignalView
from tidebook.audit.explain.why_no_change import keeps_from_zero, why_no_change
from tidebook.audit.explain.why_this_count import is_plug_in, overruling, why_this_count
from tidebook.audit.history import signal_words, words
from tidebook.audit.hpas import policy as hpa_policy
from tidebook.audit.hpas.explain import explain_hpa
from tidebook.audit.replay.rewind import from_events, last_assessment, rewind
from tidebook.audit.status.freshness import ends_before
from tidebook.audit.status.lag import behind_at
from tidebook.audit.units import moment, pods
from tidebook.domain.autoscaler import settings as switches
from tidebook.domain.autoscaler.decide import review
from tidebook.domain.autoscaler.events import LoadAssessed
from tidebook.domain.autoscaler.policy import TICK_S, Advice
from tidebook.domain.autoscaler.state import Autoscaler
from tidebook.domain.errors import BadInput
from tidebook.domain.hpa.state import RecordedHpa
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Gap

SHADOW_BLIND_SPOT = "It cannot see requests that are held in an activator or a gateway, only those inside pods."
_NO_SAMPLES = (
    "This is what the events say: retention has dropped the samples from before {}. Without them, the load at this "
    "very moment, what would have changed the count, and what kept it from zero are no longer known."
)
DEPARTURES = {
    switches.CARRY_MISSING: "a second without a sample carries the last measured load, instead of zero",
    switches.PARTIAL_SCRAPES: "a sample from only some of the pods may raise the count, but never lower it",
    switches.RAISE_ON_SAMPLE: "a raise is decided on every sample, not every 2 s",
    switches.SIZE_JUMPS: "a large jump that holds is sized from the latest samples",
    switches.APPLY_AT_ONCE: "changed settings apply at once",
    switches.WAKE_AT_ONCE: "any request wakes the workload at once, and keeps a pod as load would",
}


def explain(reader: Reader, workload: str, at: float) -> Explanation:
    status = reader.status(workload)
    name = status.workload
    head = reader.heads()[status.partition]
    now = min(at, head.clock)
    samples_from = reader.kept(name).samples_from
    if gap := gaps.gap_at(reader, name, now):
        return _not_known(name, now, gap)
    has_samples = now >= samples_from
    state = rewind(reader, status, now).workload if has_samples else from_events(reader, name, now)
    if state is None or state.removed:
        raise _not_scaled(reader, name, at)
    if isinstance(state, RecordedHpa):
        explanation = explain_hpa(name, state, now)
    elif has_samples:
        explanation = explain_state(name, state, now)
    else:
        explanation = explain_events(name, state, now, *last_assessment(reader, name, now))
    if not has_samples:
        explanation.notes.insert(0, _NO_SAMPLES.format(moment(samples_from)))
    changes = ("HpaScaled", "HpaFound") if isinstance(state, RecordedHpa) else "ScaleDecided"
    for entry in reader.latest_entries(name, 1, until=now, kind=changes):
        explanation.last_change = f"{moment(entry.at)}: {words.describe_entry(entry, state.settings)}"
    for entry in reader.latest_entries(name, 1, now - state.settings.stable_window, now, "RequestsRefused"):
        explanation.notes.append(f"{moment(entry.at)}: {words.describe_entry(entry)}.")
    explanation.notes[:0] = ends_before(head, at) + behind_at(reader, status.partition, now)
    return explanation


def explain_state(name: str, state: Autoscaler, now: float) -> Explanation:
    views = signals.views_of(state, now)
    code = deciding_code(state, review(state, now).scaling, views)
    explanation = _outline(name, state, now, "samples", code, views)
    winner = winner_of(state, views)
    if winner and winner.advice and winner.health != "fallback":
        explanation.observed_stable = winner.advice.observed_stable
        explanation.observed_panic = winner.advice.observed_panic
    if hpa := state.settings.hpa:
        hpa_policy.complete(explanation, state, hpa, overruling(state, code, views))
    else:
        explanation.why_this_count = why_this_count(state, code, views, now)
    explanation.why_no_change = list(why_no_change(state, code, views, now))
    explanation.keeps_from_zero = list(keeps_from_zero(state, views, now)) if state.replicas else []
    ends = [blocker.until for blocker in explanation.keeps_from_zero]
    explanation.zero_at = max(filter(None, ends)) if ends and None not in ends else None
    explanation.wakes_at = wakes_at(state, views, now)
    return explanation


def explain_events(
    name: str, state: Autoscaler, now: float, assessed: LoadAssessed | None = None, unchanged: Collection[str] = ()
) -> Explanation:
    """Explains a state that was made from events alone, as its samples have been dropped."""
    views = signals.recorded_views(state, assessed, unchanged)
    advice = state.assessment.advice
    code = deciding_code(state, review(state, now).scaling, views)
    hold = state.evidence.hold
    is_held = hold in ("silent_signal", "unread_signal") and state.ready > 0 and code != "fallback"
    if hold and is_held and advice and now - advice.at > TICK_S and deciding_signal(state, code, views):
        # A lower count is not put on record under a hold, so the signal may long since have asked for one.
        code = hold
    explanation = _outline(name, state, now, "events", code, views)
    if overruled := overruling(state, code, views):
        explanation.why_this_count.append(overruled)
    if advice and views:
        explanation.why_this_count.append(_as_recorded(state, views, advice, unchanged))
    elif not overruled:
        explanation.why_this_count.append("No load had been put on record by then.")
    return explanation


def _as_recorded(state: Autoscaler, views: Sequence[SignalView], advice: Advice, unchanged: Collection[str]) -> str:
    named = state.settings.names_signals
    subject, it = ("Its signals were", "they") if named else ("The load was", "it")
    because = signal_words.reason(advice.reason, named) if named else cause(advice.reason, state, views)
    text = f"{subject} last put on record at {moment(advice.at)}, when {it} called for {pods(advice.desired)}"
    text += f" because of {because}."
    winner = winner_of(state, views)
    if winner is None or "fallback" in (advice.reason, winner.health) or (named and winner.name not in unchanged):
        return text
    if state.settings.hpa:
        return f"{text} It was then at {winner.amount(advice.observed_stable)} in all."
    return (
        f"{text} {units.capitalized(winner.subject) if named else 'It'} then averaged "
        f"{winner.amount(advice.observed_stable)} over the longer (stable) window, "
        f"and {winner.figure(advice.observed_panic)} over the shorter (panic) one."
    )


def _not_known(name: str, now: float, gap: Gap) -> Explanation:
    return Explanation(
        workload=name,
        at=now,
        basis="nothing",
        phase="Unknown",
        reason="not_recorded",
        summary=f"Its pods and its load at this moment are not known: {gaps.CAUSES[gap.cause]}.",
        notes=[gaps.describe(gap), "The first and the last of those moments can be explained."],
    )


def _outline(
    name: str, state: Autoscaler, now: float, basis: Basis, code: str, views: Sequence[SignalView]
) -> Explanation:
    """The part of an answer that needs no samples."""
    settings = state.settings
    winner, deciding = winner_of(state, views), deciding_signal(state, code, views)
    return Explanation(
        workload=name,
        at=now,
        basis=basis,
        policy=settings.policy,
        phase=state.status.phase.value,
        desired=state.replicas if state.target.epoch else None,
        ready=state.ready if _has_pods_reported(state) else None,
        mode=state.order.mode if settings.serves and state.order.mode != "None" else None,
        panic=state.assessment.panic,
        reason=code,
        summary=_summary(state, code, views),
        target=signal_words.target(winner.signal) if winner else None,
        signals=[signals.explained(view, view is deciding) for view in views],
        deciding_signal=deciding.name if deciding else None,
        notes=[*signals.troubles(state, views, now), *_notes(state, now)],
        departures=_departures(state),
    )


def _departures(state: Autoscaler) -> dict[str, str]:
    """Those that can matter to this workload."""
    settings = state.settings
    if is_plug_in(state) or settings.hpa or not settings.all_signals:
        return {}
    moot = () if settings.serves else (switches.WAKE_AT_ONCE, switches.PARTIAL_SCRAPES)
    return {switch: DEPARTURES.get(switch, "") for switch in settings.departures if switch not in moot}


def _has_pods_reported(state: Autoscaler) -> bool:
    """An outside executor need not report pods. The decider then takes a count that was applied to be ready."""
    return state.pods.latest is not None and (state.target.report is not None or state.config.executor != "external")


def _summary(state: Autoscaler, code: str, views: Sequence[SignalView]) -> str:
    if not state.target.epoch:
        return "Its pods are not known yet."
    ordered = "would be ordered" if state.config.executor == "shadow" else "ordered"
    ready = f" and {state.ready} ready" if _has_pods_reported(state) else ""
    return f"{pods(state.replicas)} {ordered}{ready}, because of {cause(code, state, views)}."


def _not_scaled(reader: Reader, name: str, at: float) -> BadInput:
    for entry in reader.latest_entries(name, 1, until=at):
        return BadInput(f"{name} was not being scaled then. {moment(entry.at)}: {words.describe_entry(entry)}.")
    begins = next((f" It begins at {moment(entry.at)}." for entry in reader.entries(name, dated=True)), "")
    return BadInput(f"The log has nothing of {name} at {moment(at)}.{begins}")


def _notes(state: Autoscaler, now: float) -> Iterator[str]:
    live_pods = state.pods.latest
    scrapes = state.evidence.scrapes
    result = state.order.result
    if state.config.executor == "shadow":
        live = live_pods.replicas if live_pods else "not known"
        blind_spot = f" {SHADOW_BLIND_SPOT}" if state.settings.serves else ""
        yield f"This is a shadow: nothing is applied, and the live count is {live}.{blind_spot}"
    if state.status.timed_out:
        yield words.describe(state.status.timed_out) + "."
    if state.replicas and state.evidence.gauge != "sound":
        yield words.GAUGES[state.evidence.gauge] + "."
    if state.target.is_contested(now):
        yield "Something else keeps changing the count: a GitOps tool, perhaps."
    if live_pods and live_pods.problems:
        yield f"Pods in trouble: {units.problems(live_pods.problems)}."
    if state.replicas and state.settings.serves and scrapes and (scrapes.error or scrapes.problems):
        yield words.describe(scrapes) + "."
    if state.target.epoch and not _has_pods_reported(state):
        yield "The log has no report of its pods, so how many are ready is not known. An applied count stands in."
    if result and result.fence == state.fence and result.outcome != "applied":
        yield words.describe(result) + "."
    elif state.order.resends:
        yield "No executor confirms the commands. Is one running?"

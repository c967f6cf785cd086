"""Why this count, why no change, and what keeps a workload from zero."""

from collections.abc import Iterator

from tidebook.audit import gaps, units
from tidebook.audit.explain.explanation import Basis, Explanation
from tidebook.audit.explain.forecast import wakes_at
from tidebook.audit.explain.why_no_change import keeps_from_zero, why_no_change
from tidebook.audit.explain.why_this_count import (
    cause,
    deciding_code,
    is_plug_in,
    load_text,
    overruling,
    why_this_count,
)
from tidebook.audit.history import words
from tidebook.audit.replay.rewind import from_events, rewind
from tidebook.audit.status.freshness import ends_before
from tidebook.audit.units import moment, number, pods
from tidebook.domain.autoscaler import settings as switches
from tidebook.domain.autoscaler.decide import review
from tidebook.domain.autoscaler.state import Autoscaler
from tidebook.domain.errors import BadInput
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
    state = rewind(reader, status, now).autoscaler if has_samples else from_events(reader, name, now)
    if state is None or state.removed:
        raise _not_scaled(reader, name, at)
    explanation = explain_state(name, state, now) if has_samples else explain_events(name, state, now)
    if not has_samples:
        explanation.notes.insert(0, _NO_SAMPLES.format(moment(samples_from)))
    for entry in reader.latest_entries(name, 1, until=now, kind="ScaleDecided"):
        explanation.last_change = f"{moment(entry.at)}: {words.describe_entry(entry)}"
    for entry in reader.latest_entries(name, 1, now - state.settings.stable_window, now, "RequestsRefused"):
        explanation.notes.append(f"{moment(entry.at)}: {words.describe_entry(entry)}.")
    explanation.notes[:0] = ends_before(head, at)
    return explanation


def explain_state(name: str, state: Autoscaler, now: float) -> Explanation:
    explanation = _outline(name, state, now, "samples")
    outlook = state.assessment.trackers[0].policy.outlook(state, now)
    advice = state.assessment.advice
    dropped_early = state.assessment.drops_last_pod_at_once and not state.replicas
    if state.evidence.hold == "silent_source" or (dropped_early and advice and advice.observed_stable):
        # No samples come while it sleeps, so the windows still hold what they did when the pod went.
        advice = None
    if advice:
        explanation.observed_stable, explanation.observed_panic = advice.observed_stable, advice.observed_panic
    explanation.why_this_count = why_this_count(state, explanation.reason, advice, outlook, now)
    explanation.why_no_change = list(why_no_change(state, explanation.reason, outlook, now))
    explanation.keeps_from_zero = list(keeps_from_zero(state, outlook, now)) if state.replicas else []
    ends = [blocker.until for blocker in explanation.keeps_from_zero]
    explanation.zero_at = max(filter(None, ends)) if ends and None not in ends else None
    explanation.wakes_at = wakes_at(state, now)
    return explanation


def explain_events(name: str, state: Autoscaler, now: float) -> Explanation:
    """Explains a state that was made from events alone, as its samples have been dropped."""
    explanation = _outline(name, state, now, "events")
    settings = state.settings
    if overruled := overruling(state, explanation.reason):
        explanation.why_this_count.append(overruled)
    if advice := state.assessment.advice:
        stable = load_text(advice.observed_stable, settings)
        explanation.why_this_count.append(
            f"The load was last put on record at {moment(advice.at)}, when it called for {pods(advice.desired)} "
            f"because of {cause(advice.reason, settings)}. It then averaged {stable} "
            f"over the longer (stable) window, and {number(advice.observed_panic)} over the shorter (panic) one."
        )
    elif not overruled:
        explanation.why_this_count.append("No load had been put on record by then.")
    return explanation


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


def _outline(name: str, state: Autoscaler, now: float, basis: Basis) -> Explanation:
    """The part of an answer that needs no samples."""
    settings = state.settings
    code = deciding_code(state, review(state, now).scaling)
    return Explanation(
        workload=name,
        at=now,
        basis=basis,
        policy=settings.policy,
        phase=state.status.phase.value,
        desired=state.replicas if state.target.epoch else None,
        ready=state.ready if _has_pods_reported(state) else None,
        mode=state.order.mode,
        panic=state.assessment.panic,
        reason=code,
        summary=_summary(state, code),
        target=settings.target,
        notes=list(_notes(state, now)),
        departures={switch: DEPARTURES.get(switch, "") for switch in settings.departures if not is_plug_in(state)},
    )


def _has_pods_reported(state: Autoscaler) -> bool:
    """An outside executor need not report pods. The decider then takes a count that was applied to be ready."""
    return state.pods.latest is not None and (state.target.report is not None or state.config.executor != "external")


def _summary(state: Autoscaler, code: str) -> str:
    if not state.target.epoch:
        return "Its pods are not known yet."
    ordered = "would be ordered" if state.config.executor == "shadow" else "ordered"
    ready = f" and {state.ready} ready" if _has_pods_reported(state) else ""
    return f"{pods(state.replicas)} {ordered}{ready}, because of {cause(code, state.settings)}."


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
        yield f"This is a shadow: nothing is applied, and the live count is {live}. {SHADOW_BLIND_SPOT}"
    if state.status.timed_out:
        yield words.describe(state.status.timed_out) + "."
    if state.replicas and state.evidence.gauge != "sound":
        yield words.GAUGES[state.evidence.gauge] + "."
    if state.target.is_contested(now):
        yield "Something else keeps changing the count: a GitOps tool, perhaps."
    if live_pods and live_pods.problems:
        yield f"Pods in trouble: {units.problems(live_pods.problems)}."
    if state.replicas and scrapes and (scrapes.error or scrapes.problems):
        yield words.describe(scrapes) + "."
    if state.target.epoch and not _has_pods_reported(state):
        yield "The log has no report of its pods, so how many are ready is not known. An applied count stands in."
    if result and result.fence == state.fence and result.outcome != "applied":
        yield words.describe(result) + "."
    elif state.order.resends:
        yield "No executor confirms the commands. Is one running?"

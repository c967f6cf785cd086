"""The parts of an explanation that are particular to a workload under the policy `hpa`."""

from collections.abc import Iterator

from tidebook.audit.explain.explanation import Blocker, Explanation
from tidebook.audit.hpas import sentences
from tidebook.audit.hpas.sentences import Subject
from tidebook.audit.units import moment, span
from tidebook.domain.autoscaler.hpa import bounds_of, is_active
from tidebook.domain.autoscaler.settings import HpaSettings
from tidebook.domain.autoscaler.state import Autoscaler
from tidebook.domain.hpa.arithmetic import held_until


def _subject(state: Autoscaler, hpa: HpaSettings) -> Subject:
    return Subject(state.settings.all_signals, hpa, bounds_of(state.settings), "signal")


def complete(explanation: Explanation, state: Autoscaler, hpa: HpaSettings, overruled: str | None) -> None:
    """`overruled` is the sentence on a cause outside the policy, if there is one."""
    syncs, subject, code = state.assessment.syncs, _subject(state, hpa), explanation.reason
    lines = [overruled] if overruled and code not in ("min_scale", "max_scale") else []
    explanation.why_this_count = lines
    if syncs is None or syncs.last is None:
        lines.append("The policy has not been asked yet.")
        return
    last = syncs.last
    if code in sentences.HOLDS:
        explanation.held_by = code
        if code == "cooldown":
            explanation.held_until = syncs.active_at + hpa.cooldown
        elif code == last.reason != "tolerance":
            explanation.held_until = held_until(last, subject.bounds, hpa, syncs.memory_after(hpa))
    lines += filter(None, [sentences.held(subject, code, last.proposal, explanation.held_until)])
    if code in ("active", "cooldown"):
        lines.append(f"It keeps its last pods until no signal has been active for {span(hpa.cooldown)}.")
    if state.replicas:
        lines += sentences.from_metrics(subject, last)
        lines.append(f"Those are the values of its last sync, at {moment(last.at)}.")
    explanation.deciding_signal = last.signal if code == last.reason and state.assessment.find(last.signal) else None
    for shown, signal in zip(explanation.signals, subject.signals, strict=True):
        if shown.value is not None and shown.target is not None:
            shown.value_text = sentences.value(signal, shown.value, last.ready)
            shown.target_text = sentences.target(signal)


def thresholds(state: Autoscaler, hpa: HpaSettings) -> list[str]:
    """What raises the count, and then what lowers it."""
    return list(sentences.thresholds(_subject(state, hpa), state.replicas))


def blockers(state: Autoscaler, hpa: HpaSettings) -> Iterator[Blocker]:
    syncs = state.assessment.syncs
    if syncs is None or syncs.last is None:
        return
    pairs = zip(state.settings.all_signals, syncs.last.asks, strict=False)
    active = [signal.name for signal, ask in pairs if is_active(signal, ask, state.ready)]
    for name in active:
        yield Blocker("signal_busy", f"The signal {name} is above its activation threshold.", signal=name)
    if not (active or state.overrides.minimum) and syncs.last.count:
        text = f"Its last pods stay for {span(hpa.cooldown)} after a signal was last active (cooldown-period)."
        yield Blocker("cooldown", text, syncs.active_at + hpa.cooldown)

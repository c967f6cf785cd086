"""The `machine.Rules` of a recorded HPA: the events that bring the record up to what the cluster shows."""

from collections.abc import Iterator

from msgspec import UNSET

from tidebook.domain.autoscaler import events as shared
from tidebook.domain.autoscaler.phases import Phase
from tidebook.domain.events import Event, Removed
from tidebook.domain.hpa import events as e
from tidebook.domain.hpa.report import HpaReport, HpaStatus
from tidebook.domain.hpa.state import RecordedHpa
from tidebook.domain.hpa.verdict import Verdict, is_blamed
from tidebook.domain.observations import MAX_SKEW_S, Declaration, Observed, Removal

# Under these the count is what the metrics ask for, or the record cannot say what holds it.
_NO_HOLD = "metric", "unexplained"

configured = shared.Configured.of


def decide(state: RecordedHpa, observation: Observed | None, now: float) -> list[Event]:
    if type(observation) is Declaration:
        return [configured(observation)]
    if type(observation) is Removal:
        return [Removed()]
    if state.removed:
        return []
    events = [*_of_keda(state), *_of_signals(state)]
    if type(observation) is HpaReport and observation.status and not observation.unwatched:
        events += _of_count(state, observation, observation.status, now)
    return events or [*_of_pods(state), *_of_verdict(state)]


def next_review(state: RecordedHpa, now: float) -> float | None:
    return None if state.removed else state.recheck_at


def _of_keda(state: RecordedHpa) -> Iterator[Event]:
    keda = state.report.keda if state.report else None
    if keda:
        until = keda.active_at + state.hpa.cooldown if keda.active_at else None
        event = e.KedaChanged(keda.state, keda.fallback, keda.problem, until)
        if event != state.keda:
            yield event


def _of_signals(state: RecordedHpa) -> Iterator[Event]:
    """A message that changes, as with each pod's name, is not worth another event."""
    verdict, status = state.verdict, state.status
    if verdict is None or status is None:
        return
    for signal, ask in zip(state.settings.all_signals, verdict.sync.asks, strict=True):
        if verdict.agreement:
            is_silent = ask.value is None
        elif verdict.reason == "silent_signal":
            is_silent = signal.name in state.silent or is_blamed(signal, status.problem)
        else:
            is_silent = signal.name in state.silent and verdict.reason != "disabled"
        if is_silent != (signal.name in state.silent):
            problem = status.problem or "the HPA cannot read it, and its status does not say why"
            yield shared.SignalChanged(signal.name, *(("silent", problem) if is_silent else ("ok", "")))


def _of_count(state: RecordedHpa, report: HpaReport, status: HpaStatus, now: float) -> Iterator[Event]:
    if status.replicas is None:
        return
    recently = 2 * state.hpa.sync_period + MAX_SKEW_S
    is_first = state.found is None or state.found.uid != report.uid
    # Its time is in whole seconds, so two changes can share one.
    is_new = is_first or (status.scaled_at, status.replicas) != (state.scaled_at, state.count)
    seen_to_scale = is_new and status.rescaled and report.at - status.scaled_at <= recently
    before = status.current if seen_to_scale else status.replicas
    earlier_at = state.scaled_at if seen_to_scale else status.scaled_at
    if is_first:
        yield e.HpaFound("first_seen", before, report.uid, earlier_at)
    elif earlier_at != state.scaled_at or (before != state.count and now < state.watched_since + recently):
        yield e.HpaFound("missed", before, report.uid, earlier_at)
    elif before != state.count:
        yield _by_another(state, report, before)
    if seen_to_scale and (verdict := state.verdict):
        if verdict.agreement:
            yield _assessed(verdict)
        reason, signal = verdict.reason, verdict.signal
        yield e.HpaScaled(before, status.desired, "hpa", reason, signal, verdict.agreement, status.scaled_at)


def _by_another(state: RecordedHpa, report: HpaReport, replicas: int) -> Event:
    """The HPA has found a count that it did not set. KEDA is named only where its own status fits."""
    keda = report.keda.state if report.keda else None
    if not state.count and keda in ("active", "cooldown"):
        return e.HpaScaled(0, replicas, "keda", "active", "", None, state.scaled_at)
    if not replicas and keda == "idle":
        return e.HpaScaled(state.count, 0, "keda", "idle", "", None, state.scaled_at)
    return e.HpaScaled(state.count, replicas, "other", "drift", "", None, state.scaled_at)


def _of_pods(state: RecordedHpa) -> Iterator[Event]:
    if report := state.pods_report:
        yield from shared.TemplateChanged.after(state.template, report)
        pods = shared.PodsChanged(report.replicas, report.ready, report.problems, "ready", False)
    elif state.found:
        pods = shared.PodsChanged(state.count, state.count, {}, "ready", False)
    else:
        return
    if pods != state.pods:
        yield pods
    if not pods.replicas:
        phase, reason = Phase.INACTIVE, "NoTraffic"
    else:
        phase, reason = (Phase.ACTIVE, "Serving") if pods.ready else (Phase.ACTIVATING, "Queued")
    if phase != state.phase:
        yield shared.PhaseChanged(phase, reason)


def _of_verdict(state: RecordedHpa) -> Iterator[Event]:
    verdict, status = state.verdict, state.status
    if verdict and verdict.agreement and (state.assessed is None or _has_other_winner(state.assessed, verdict)):
        yield _assessed(verdict)
    hold = hold_of(state)
    if hold == state.held.hold or (status and verdict is None and state.is_watched):
        return
    if hold and hold != "unwatched" and verdict and status:
        wanted = verdict.sync.proposal if verdict.agreement == "agrees" else None
        until = state.held_until if verdict.sync.at >= state.unsure_until and hold != "tolerance" else None
        yield e.HpaHeld(hold, wanted, verdict.signal, until, status.problem)
    else:
        yield e.HpaHeld(hold)


def hold_of(state: RecordedHpa) -> str | None:
    if not state.is_watched:
        return "unwatched"
    verdict = state.verdict
    if verdict is None or verdict.reason in _NO_HOLD:
        return None
    # Zero and the last pod are KEDA's own matter, and have their own event.
    is_kedas = verdict.reason == "disabled" or (verdict.reason == "min_scale" and not state.settings.min_scale)
    return None if is_kedas and state.keda else verdict.reason


def _has_other_winner(assessed: shared.LoadAssessed, verdict: Verdict) -> bool:
    return verdict.agreement == "agrees" and assessed.signal != verdict.signal


def _assessed(verdict: Verdict) -> Event:
    """What the arithmetic makes of the metrics in the status."""
    sync = verdict.sync
    winner = next((ask for ask in sync.asks if ask.name == sync.signal), None)
    value = (winner and winner.value) or 0.0
    return shared.LoadAssessed(
        desired=sync.current if sync.proposal is None else sync.proposal,
        reason=winner.reason if winner else sync.reason,
        observed_stable=value,
        observed_panic=value,
        target=winner.target if winner else 0.0,
        ready=sync.ready,
        panic=False,
        excess_burst=-1,
        signal=sync.signal or UNSET,
        signals=sync.asks,
    )

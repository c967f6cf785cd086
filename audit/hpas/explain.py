"""Why a recorded HPA or ScaledObject had its count. Where the arithmetic does not bear the status out, it says so."""

from collections.abc import Iterator, Sequence

from tidebook.audit.explain.explanation import Blocker, Explanation, SignalExplanation
from tidebook.audit.history import signal_words
from tidebook.audit.hpas import sentences, words
from tidebook.audit.hpas.sentences import Subject
from tidebook.audit.units import moment, plural, pods, problems, span
from tidebook.domain.autoscaler.events import SignalCount
from tidebook.domain.autoscaler.signal import Signal
from tidebook.domain.hpa.state import RecordedHpa
from tidebook.domain.hpa.verdict import Verdict

_FLAGS = "--hpa-sync-period, --hpa-downscale-stabilization and --hpa-tolerance"


def explain_hpa(name: str, state: RecordedHpa, now: float) -> Explanation:
    """A state that was made from events alone has no report, and so only what those say."""
    if state.held.hold == "unwatched":
        summary = "Its pods and its metrics at this moment are not known: Tidebook could not watch the cluster."
        return Explanation(workload=name, at=now, basis="nothing", phase="Unknown", reason="unwatched", summary=summary)
    subject = Subject(state.settings.all_signals, state.hpa, state.bounds, "metric")
    code, verdict = _code(state), state.verdict
    signal = verdict.signal if verdict else state.held.signal or (state.assessed and state.assessed.signal) or ""
    if code not in ("metric", "unexplained", *sentences.HOLDS):
        signal = ""
    until = _until(state, code)
    ready_is_known = state.pods_report is not None or state.report is None
    count = f"{pods(state.replicas)}{f' and {state.ready} ready' if ready_is_known else ''}"
    summary = f"{count}, because of {words.cause(code, signal, recorded=True)}."
    return Explanation(
        workload=name,
        at=now,
        basis="samples" if state.report else "events",
        policy=state.settings.policy,
        phase=state.phase.value,
        desired=state.replicas if state.pods else None,
        ready=state.ready if state.pods and ready_is_known else None,
        reason=code,
        summary=summary if state.pods else "Its pods are not known yet.",
        signals=[_explained(state, each, each.name == signal) for each in subject.signals],
        deciding_signal=signal or None,
        held_by=code if code in sentences.HOLDS else None,
        held_until=until,
        agreement=verdict.agreement if verdict else None,
        why_this_count=list(_why_this_count(state, subject, code, until, now)),
        why_no_change=list(sentences.thresholds(subject, state.replicas)) if _follows_metrics(state, code) else [],
        keeps_from_zero=list(_keeps_from_zero(state)),
        notes=list(_notes(state, until, now)),
    )


def _code(state: RecordedHpa) -> str:
    keda, verdict = state.keda.state if state.keda else None, state.verdict
    if keda == "paused":
        return "paused"
    if keda and not state.replicas:
        return {"idle": "idle", "failing": "silent_signal"}.get(keda, "unsynced")
    if state.found is None or (state.report and verdict is None):
        return "unsynced"
    if keda in ("active", "cooldown") and not state.count:
        return "active"
    if state.replicas != state.count:
        return "drift"
    code = verdict.reason if verdict else state.held.hold or ("unexplained" if state.unexplained else "metric")
    if keda and code == "min_scale" and not state.settings.min_scale:
        return keda if keda in ("active", "cooldown") else "min_scale"
    return code


def _until(state: RecordedHpa, code: str) -> float | None:
    if code == "cooldown" and state.keda:
        return state.keda.until
    # After later events, the time in the one that began the hold may be out of date.
    return state.held_until if code in sentences.HOLDS and code != "tolerance" else None


def _follows_metrics(state: RecordedHpa, code: str) -> bool:
    return state.replicas > 0 and code not in ("paused", "cannot_scale", "silent_signal", "unsynced", "drift")


def _why_this_count(state: RecordedHpa, subject: Subject, code: str, until: float | None, now: float) -> Iterator[str]:
    verdict, status = state.verdict, state.status
    if state.keda and (code in ("paused", "active", "cooldown") or not state.replicas):
        yield f"{words.keda(state.keda)}."
    if code == "drift":
        yield f"Its target has {pods(state.replicas)}, and the HPA's latest status still has {state.count}."
    elif code == "unsynced" and state.replicas:
        yield f"The HPA has written no status {'since its spec was changed' if status else 'yet'}."
    elif code in ("silent_signal", "cannot_scale") and state.held.problem:
        problem = (status and status.problem) or state.held.problem
        yield f"The HPA changes nothing, and says: {problem.removesuffix('.')}."
        if code == "silent_signal" and subject.signals[1:]:
            yield "While one metric cannot be read, the others may raise the count, and none may lower it."
    elif code == "disabled":
        yield "An HPA leaves a target at zero alone, until something else gives it a pod."
    elif verdict and verdict.agreement == "agrees" and state.count:
        is_sure = now >= state.unsure_until
        yield from filter(None, [sentences.held(subject, code, verdict.sync.proposal, until, is_sure)])
        yield from sentences.from_metrics(subject, verdict.sync)
    elif state.count:
        yield from filter(None, [sentences.held(subject, code, None, None)])
        if verdict and verdict.agreement:
            yield from _difference(state, verdict)


def _difference(state: RecordedHpa, verdict: Verdict) -> Iterator[str]:
    if verdict.signal:
        yield f"Its status says that it went by the metric {verdict.signal}."
    computed = verdict.sync.count
    gives = f"gives {pods(computed)}" if computed != state.count else "gives this count too, but for other reasons"
    yield f"On the values in its status, the HPA's arithmetic {gives}, so Tidebook cannot fully account for this."
    if verdict.agreement == "too_early":
        since = moment(state.watched_since)
        yield f"It has watched the HPA only since {since}, and does not know what that had asked for before."
    else:
        yield (
            "A status does not show the controller's corrections for pods that are unready or have no metrics, nor "
            f"its restarts, nor its flags. If those are not the defaults, give the shadow {_FLAGS}."
        )


def _asked(state: RecordedHpa, signal: Signal) -> tuple[SignalCount, int]:
    """What a metric asks for, and the pods that it was measured on."""
    asks: Sequence[SignalCount] = ()
    ready = 0
    if state.verdict:
        asks, ready = state.verdict.sync.asks, state.verdict.sync.ready
    elif state.assessed and state.report is None and state.replicas and signal.name not in state.silent:
        asks, ready = state.assessed.signals or (), state.assessed.ready
    unknown = SignalCount(signal.name, None, signal.target, None, "no_data")
    return next((ask for ask in asks if (ask.name, ask.target) == (signal.name, signal.target)), unknown), ready


def _explained(state: RecordedHpa, signal: Signal, decides: bool) -> SignalExplanation:
    ask, ready = _asked(state, signal)
    silent_since, problem = state.silent.get(signal.name, (None, None))
    remarks = [
        "asks for the most" if decides else "",
        "within the tolerance" if ask.reason == "tolerance" else "",
        "cannot be read" if silent_since else "not in its status" if ask.value is None else "",
        f"active above {signal_words.figure(signal, signal.activation)}" if signal.activation else "",
    ]
    shown = "-" if ask.value is None else sentences.value(signal, ask.value, ready)
    return SignalExplanation(
        name=signal.name,
        kind=signal.kind,
        reads=signal_words.reads(signal),
        unit=signal_words.unit(signal),
        value=ask.value,
        target=signal.target,
        count=ask.count,
        reason=ask.reason,
        latest=ask.value if state.verdict else None,
        latest_at=state.verdict.sync.at if state.verdict and ask.value is not None else None,
        health="silent" if silent_since else "ok",
        problem=problem,
        silent_since=silent_since,
        value_text=shown,
        latest_text=shown if state.verdict else "-",
        target_text=sentences.target(signal),
        remark="; ".join(filter(None, remarks)),
    )


def _keeps_from_zero(state: RecordedHpa) -> Iterator[Blocker]:
    keda = state.keda
    if not (keda and state.replicas) or state.settings.min_scale:
        return
    if keda.state == "active":
        yield Blocker("active", f"A trigger is active. Zero comes {span(state.hpa.cooldown)} after the last one is.")
    elif keda.state == "cooldown":
        yield Blocker("cooldown", f"The cooldown of {span(state.hpa.cooldown)} runs.", keda.until)
    elif keda.state != "idle":
        yield Blocker(keda.state, f"{words.keda(keda)}.")


def _notes(state: RecordedHpa, until: float | None, now: float) -> Iterator[str]:
    for name, (since, problem) in state.silent.items():
        yield f"The metric {name} has not been readable since {moment(since)}: {problem.removesuffix('.')}."
    if state.keda and state.keda.fallback:
        yield f"{words.FALLBACK}."
    if state.pods and state.pods.problems:
        yield f"Its target is in trouble: {problems(state.pods.problems)}."
    if state.report and state.pods_report is None and state.pods:
        yield "Tidebook does not watch its target, so how many of its pods are ready is not known."
    syncs = (now - until) // state.hpa.sync_period if until else 0
    if until and syncs >= 4:
        overdue = f"{moment(until)}, {plural(int(syncs), 'sync period')} ago"
        yield f"The hold was due to end at {overdue}, and the status has not changed. Is the controller running?"

"""The parts of events that are about named signals, in plain words."""

from collections.abc import Sequence

from tidebook.audit.history import signal_words
from tidebook.audit.hpas import sentences as hpa_sentences
from tidebook.audit.units import number, pods
from tidebook.domain.autoscaler.events import LoadAssessed, SignalChanged, SignalCount
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.autoscaler.signal import Signal


def configured(settings: Settings) -> str:
    """What follows the settings. Empty for a workload that names no signals."""
    if not settings.names_signals:
        return ""
    port = "" if settings.serves else ". No port"
    return f"{port}. Signals: {declared(settings) or 'none, only schedules'}"


def declared(settings: Settings) -> str:
    return "; ".join(map(_declared, settings.all_signals))


def _declared(signal: Signal) -> str:
    target = signal_words.target(signal)
    if target is None:
        return f"{signal.name} (any number asks for one pod)"
    fallback = f", fallback {pods(signal.fallback)}" if signal.fallback else ""
    fallback += f", active above {signal_words.figure(signal, signal.activation)}" if signal.activation else ""
    reads = signal_words.reads(signal) + (f", `{signal.query}`" if signal.query else "")
    return f"{signal.name} ({reads}, at {signal_words.amount(signal, target)} for each pod{fallback})"


def changed(event: SignalChanged) -> str:
    subject = f"The signal {event.signal}"
    problem = event.problem.removesuffix(".")
    if event.health == "ok":
        # This is also the event for a signal of the pods when the last one goes, so it may have no value now.
        return f"{subject} has a problem: {problem}" if problem else f"{subject} has no problem any more"
    state = {
        "partial": "has only a part of its value",
        "silent": "is silent",
        "fallback": "is still silent, and asks for its fallback count",
    }[event.health]
    return f"{subject} {state}: {problem or 'no value comes'}"


def assessed(event: LoadAssessed, counts: Sequence[SignalCount], settings: Settings | None) -> str:
    known = {signal.name: signal for signal in settings.all_signals} if settings else {}
    averaged_over = event.ready if settings and settings.hpa else None
    each = "; ".join(_asks(count, known.get(count.name), averaged_over) for count in counts)
    detail = f" ({each})" if each else ""
    because = signal_words.reason(event.reason, names_signals=True)
    winner = next((count for count in counts if count.name == event.signal), None)
    if not event.desired:
        return f"No signal asks for a pod{detail}"
    if winner is None or winner.count != event.desired:
        return f"{pods(event.desired)} {'is' if event.desired == 1 else 'are'} kept, because of {because}{detail}"
    panic = ", in panic" if event.panic else ""
    by = "" if event.reason == "metric" else f", by {because}"
    return f"The signal {winner.name} calls for {pods(event.desired)}{by}{panic}{detail}"


def _asks(count: SignalCount, signal: Signal | None, averaged_over: int | None) -> str:
    """With `averaged_over`, a value is given as an HPA's owner knows it: for one of so many pods."""
    if count.count is None:
        return f"{count.name}: {'no pod to read' if count.reason == 'no_pods' else 'no data'}"
    if count.value is None:
        return f"{count.name}: fallback → {count.count}"
    if signal and averaged_over is not None and signal.kind != "requests":
        value = hpa_sentences.value(signal, count.value, averaged_over)
        return f"{count.name}: {value} against {hpa_sentences.target(signal)} → {count.count}"
    value = signal_words.amount(signal, count.value) if signal else number(count.value)
    target = signal_words.figure(signal, count.target) if signal else number(count.target)
    # No other signal can have the name `requests`.
    per_pod = "" if count.name == "requests" else f" at {target} a pod"
    return f"{count.name}: {value}{per_pod} → {'no say' if count.reason == 'never_zero' else count.count}"

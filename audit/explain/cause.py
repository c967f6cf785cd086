"""The one rule that settles a workload's count, as a code and in a few words."""

from collections.abc import Sequence

from tidebook.audit.explain.signals import SignalView, names
from tidebook.audit.history import signal_words
from tidebook.audit.hpas import words as hpa_words
from tidebook.domain.autoscaler.scaler import Scaling
from tidebook.domain.autoscaler.state import Autoscaler

_BOUNDS = "min_scale", "schedule", "max_scale", "initial_scale", "scale_to_zero_disabled"
# Under these the count follows from what `adaptive` expects, and the averages play no part.
LEARNT = "request_expected", "none_expected", "little_history"


def winner_of(state: Autoscaler, views: Sequence[SignalView]) -> SignalView | None:
    """The signal that the workload's advice is from, whether or not that settles the count."""
    advice = state.assessment.advice
    if not state.settings.names_signals:
        return views[0]
    if advice is None or advice.reason == "no_signal":
        return None
    return next((view for view in views if view.name == state.assessment.winner), None)


def hold_of(state: Autoscaler) -> str | None:
    """Lag is on record as a hold only where it keeps a count up, but it always keeps one from falling."""
    return "behind" if state.behind else state.evidence.hold


def deciding_code(state: Autoscaler, scaling: Scaling, views: Sequence[SignalView]) -> str:
    advice = state.assessment.advice
    hold = hold_of(state)
    if not state.target.epoch:
        return "unknown_pods"
    if state.overrides.active:
        return scaling.reason
    if not state.replicas:
        return _at_zero(state, views)
    if scaling.reason in _BOUNDS:
        return scaling.reason
    if hold and (advice is None or advice.desired < state.replicas or _is_carried(state, views)):
        return hold
    if scaling.reason != "load":
        return scaling.reason
    if advice:
        return advice.reason
    if state.desired < 0:
        return "unknown_load"
    return "no_advice" if state.settings.names_signals else "no_data"


def _is_carried(state: Autoscaler, views: Sequence[SignalView]) -> bool:
    """Whether the advice rests on requests that have not all been measured lately."""
    winner = winner_of(state, views)
    if winner is None or not winner.signal.in_requests:
        return False
    # The hold for a silent signal hides the one for requests.
    hold = state.evidence.hold
    return hold in ("no_data", "partial_data") or (hold == "silent_signal" and winner.health != "ok")


def _at_zero(state: Autoscaler, views: Sequence[SignalView]) -> str:
    advice = state.assessment.advice
    wakers = [view for view in views if not view.signal.from_pods]
    if state.status.reason == "TimedOut":
        return "activation_timeout"
    if state.evidence.hold == "silent_source":
        return "silent_source"
    if not wakers:
        return "no_signal"
    if any(view.is_silent and not view.signal.in_requests for view in wakers):
        return "silent_signal"
    if any(view.asks.reason == "unread" for view in wakers):
        return "unread_signal"
    return advice.reason if advice and advice.at_once else "idle"


def deciding_signal(state: Autoscaler, code: str, views: Sequence[SignalView]) -> SignalView | None:
    """The signal whose count is the one that is ordered. None if that is zero, or if any other rule settles it."""
    advice = state.assessment.advice
    if advice is None or code != advice.reason or code in ("scale_down_rate", state.evidence.hold):
        return None
    return winner_of(state, views) if advice.desired == state.replicas > 0 else None


def lacking(state: Autoscaler, views: Sequence[SignalView], code: str) -> list[SignalView]:
    """The signals behind the hold `silent_signal` or `unread_signal`."""
    polled = [view for view in views if not view.signal.in_requests]
    if code == "silent_signal":
        return [view for view in polled if view.health != "ok"]
    unread = ("unread", "no_pods") if state.replicas else ("unread",)
    return [view for view in polled if view.asks.reason in unread or view.is_partial]


def cause(code: str, state: Autoscaler, views: Sequence[SignalView]) -> str:
    """What follows "because of" in a summary, which has no room to explain a term."""
    settings = state.settings
    if settings.hpa and (text := hpa_words.cause(code, state.assessment.winner, recorded=False)):
        return text
    if settings.names_signals and (text := _cause_by_signals(code, state, views)):
        return text
    return {
        "stable_load": f"the load of the last {settings.stable_window} s",
        "panic_load": f"a burst of load in the last {settings.panic_window} s",
        "panic_hold": "a recent burst of load, whose pods are kept for a while",
        "min_scale": "its minimum (min-scale)",
        "max_scale": "its maximum (max-scale)",
        "initial_scale": "the count that it starts with (initial-scale)",
        "activation_scale": "its minimum under any load (activation-scale)",
        "scale_down_delay": "the wait before pods are removed (scale-down-delay)",
        "scale_up_rate": "the limit on how fast it grows (max-scale-up-rate)",
        "scale_down_rate": "the limit on how fast it shrinks (max-scale-down-rate)",
        "stable_window": f"the wait of {settings.stable_window} s before a pod that has just become ready may go",
        "activator_probe": "the wait for the gateway to confirm that it gets the requests",
        "grace_period": "the wait for the gateway to take over the requests",
        "retention_period": "the wait before the last pod goes",
        "behind": "Tidebook being behind with its samples",
        "adopted": "Tidebook having just taken over the count that it found",
    }.get(code) or signal_words.reason(code, settings.names_signals)


def _cause_by_signals(code: str, state: Autoscaler, views: Sequence[SignalView]) -> str | None:
    settings = state.settings
    if code in ("silent_signal", "unread_signal") and (without := lacking(state, views, code)):
        if code == "silent_signal":
            lack = "having no data" if all(view.is_silent for view in without) else "lacking some or all data"
        else:
            lack = f"not having been read{' in full' if any(view.is_partial for view in without) else ''} yet"
        text = f"{names(without)} {lack}"
        return text if state.replicas else f"nothing asking for a pod, with {text}"
    winner = winner_of(state, views)
    subject = winner.subject if winner else "its signals"
    return {
        "stable_load": f"{subject} over the last {settings.stable_window} s",
        "panic_load": f"a burst in {subject} in the last {settings.panic_window} s",
        "jump": f"a jump in {subject}",
        "ramp": f"a steady rise in {subject}, which pods must be started ahead of",
        "panic_hold": f"{subject} being in panic, which keeps its pods for a while",
        "most_pods": f"{subject}, whose pods are capped{f' at {winner.why_most_pods}' if winner else ''}",
        "fallback": f"the fallback count of {subject}, which is silent",
        "no_data": "its requests not being known",
        "no_advice": f"the policy {settings.policy} having given no count for a signal",
        "unknown_load": "no count having been worked out yet",
        "no_signal": "no schedule being in force",
        "idle": "no signal asking for a pod",
    }.get(code)

"""How the built-in policies get from one signal's averages to its count."""

import math
from collections.abc import Iterator

from tidebook.audit.explain.forecast import allowance, headroom
from tidebook.audit.explain.signals import SignalView
from tidebook.audit.history import signal_words
from tidebook.audit.units import capitalized, number, pods, span
from tidebook.domain.autoscaler.policy import Advice
from tidebook.domain.autoscaler.state import Autoscaler


def from_load(view: SignalView, advice: Advice) -> Iterator[str]:
    settings = view.settings
    summed = ", summed over its pods" if view.signal.from_pods else ""

    def window(name: str, seconds: int, load: float) -> str:
        averaged = f"{view.subject} averaged {view.amount(load)}{summed}"
        return f"Over the last {seconds} s (the {name} window) {averaged}. {_needs(view, load)}"

    stable = window("stable", settings.stable_window, advice.observed_stable)
    panic = window("panic", settings.panic_window, advice.observed_panic)
    allowed = list(allowance(view, advice))
    if advice.reason in ("ramp", "arrivals"):
        yield from reversed(allowed)
        allowed = []
    learnt = list(headroom(view))
    if advice.reason == "headroom":
        yield from learnt
        learnt = []
    if rule := _rule(view, advice):
        yield rule
    if advice.reason == "panic_load":
        yield panic
        yield _in_panic(view)
        yield stable
    else:
        yield stable
        if advice.panic:
            yield panic
            yield _in_panic(view)
    if view.outlook.missing_seconds:
        yield f"{view.outlook.missing_seconds} s of it had no sample, and carry the last measured load, not zero."
    for source in view.outlook.silent:
        yield f"The source {source!r} has gone silent, and its last load still counts."
    yield from allowed
    yield from learnt
    has_load = advice.observed_stable or advice.observed_panic
    if view.signal.from_settings and settings.target != settings.total and has_load:
        share = f"{number(100 * settings.target / settings.total)} % of the {number(settings.total)} that it may have"
        yield f"Each pod is given {number(settings.target)} (the target), which is {share}, to leave it some room."


def _needs(view: SignalView, load: float) -> str:
    if not load:
        return "That needs no pod."
    if view.signal.kind == "requests":
        return "Any number of requests asks for one pod, and the other signals decide on more."
    # The policy's target is a hair above the signal's, so that 2.1 / 0.7 is three pods in floating point too.
    count = math.ceil(load / view.settings.target)
    needed = load / view.signal.target
    shown = f"just over {needed:.0f}" if count > math.ceil(round(needed, 3)) > 0 else number(needed)
    target = view.figure(view.signal.target)
    rounding = "" if math.isclose(needed, count) else ", rounded up"
    return f"At {target} for each pod, that needs {pods(count)} ({view.figure(load)} / {target} = {shown}{rounding})."


def _in_panic(view: SignalView) -> str:
    threshold = number(view.settings.panic_threshold)
    subject = capitalized(view.subject) if view.settings.names_signals else "It"
    # After a restart, a silence or an edit, a signal's policy starts anew, and so in panic if it finds pods.
    anew = "" if view.signal.in_requests else ", or when its values begin or resume beside running pods"
    return (
        f"{subject} is in panic, which is how it meets a burst: it follows the higher of the two windows and removes "
        f"no pod. That begins when the load needs {threshold} times the ready pods{anew}."
    )


def _rule(view: SignalView, advice: Advice) -> str | None:
    """The rule that made the policy's count differ from what the averages call for, if one did."""
    settings = view.settings
    subject = capitalized(view.subject)
    count = pods(advice.desired)
    ready = f"{advice.ready} ready"
    if advice.reason == "jump":
        load = advice.sustained or 0.0
        # A named signal's value is held from one reading to the next, so these need not be two readings.
        lasting = "two samples in a row" if view.signal.in_requests else "two seconds"
        jumped = f"{subject} has jumped to {view.amount(load)} for {lasting}"
        return f"{jumped}, which counts ahead of the averages. {_needs(view, load)}"
    if advice.reason == "first_window":
        return f"Its values began under {settings.stable_window} s ago, so it keeps the {count} that it found."
    return {
        "panic_hold": f"A recent burst needed {count}, and none is removed until the burst is well over.",
        "recent_request": f"The gateway had a request in the last {settings.stable_window} s, which keeps 1 pod.",
        "most_pods": f"{subject} asks for no more than {count}, {view.why_most_pods}. Others would stand idle.",
        "scale_up_rate": f"{subject} needs more, but with {ready}, max-scale-up-rate lets it grow only to {count}.",
        "scale_down_rate": f"The load needs fewer, but with {ready}, max-scale-down-rate lets it fall only to {count}.",
        "activation_scale": f"The setting activation-scale gives any load at least {count}.",
        "scale_down_delay": (
            f"The setting scale-down-delay keeps the highest count of the last {span(settings.scale_down_delay)}: "
            f"{count}."
        ),
    }.get(advice.reason)


def route(state: Autoscaler, view: SignalView, advice: Advice) -> Iterator[str]:
    """Why requests go the way they do, if this signal's spare capacity settles that."""
    settings = view.settings
    proxied = advice.excess_burst < 0
    # On one machine every request passes the gateway, whatever the mode.
    if state.config.executor == "local" or settings.target_burst_capacity <= 0 or not state.replicas:
        return
    if proxied != (state.order.mode == "Proxy"):
        return
    room = max(0.0, advice.ready * settings.total - advice.observed_panic)
    way = "through the gateway, which can hold a burst" if proxied else "straight to the pods"
    more = f"more {signal_words.unit(view.signal)}" if settings.names_signals else "more"
    yield (
        f"Requests are to go {way} (mode {state.order.mode}). "
        f"The ready pods have room for {number(round(room, 1))} {more}, "
        f"and skipping the gateway takes room for {number(settings.target_burst_capacity)} (target-burst-capacity)."
    )

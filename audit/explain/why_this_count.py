"""Why a workload has its count: the deciding cause first, and then the load behind it.

A line may be read alone, so each explains the terms that it uses.
"""

import math
from collections.abc import Iterator

from tidebook.audit.explain.forecast import allowance, expectations
from tidebook.audit.units import moment, number, pods, span
from tidebook.domain.autoscaler.kpa import Kpa
from tidebook.domain.autoscaler.policy import Advice, Outlook
from tidebook.domain.autoscaler.reasons import reason
from tidebook.domain.autoscaler.scaler import Scaling
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.autoscaler.state import Autoscaler

_BOUNDS = "min_scale", "schedule", "max_scale", "initial_scale", "scale_to_zero_disabled"
# Under these the count follows from what `adaptive` expects, and the averages play no part.
_LEARNT = "request_expected", "none_expected", "little_history"


def deciding_code(state: Autoscaler, scaling: Scaling) -> str:
    """The code of the one rule that settles the count."""
    advice = state.assessment.advice
    hold = state.evidence.hold
    if not state.target.epoch:
        return "unknown_pods"
    if state.overrides.active:
        return scaling.reason
    if not state.replicas:
        if state.status.reason == "TimedOut":
            return "activation_timeout"
        if hold == "silent_source":
            return hold
        return advice.reason if advice and advice.at_once else "idle"
    if scaling.reason in _BOUNDS:
        return scaling.reason
    if hold and (advice is None or advice.desired < state.replicas or hold.endswith("data")):
        return hold
    if scaling.reason != "load":
        return scaling.reason
    if advice:
        return advice.reason
    return "no_data" if state.desired >= 0 else "unknown_load"


def cause(code: str, settings: Settings) -> str:
    """What follows "because of" in a summary, which has no room to explain a term."""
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
    }.get(code) or reason(code)


def is_plug_in(state: Autoscaler) -> bool:
    """Whether the policy's rules are unknown here, so that Knative's arithmetic would not explain its count."""
    return not isinstance(state.assessment.trackers[0].policy, Kpa)


def load_text(load: float, settings: Settings) -> str:
    unit = "a second" if settings.metric == "rps" else "at once"
    noun = "request" if number(load) == "1" else "requests"
    return f"{number(load)} {noun} {unit}"


def why_this_count(state: Autoscaler, code: str, advice: Advice | None, outlook: Outlook, now: float) -> list[str]:
    overruled = overruling(state, code)
    lines = [overruled] if overruled else []
    if is_plug_in(state):
        return [*lines, _advised(state.settings, advice)]
    expected = list(expectations(state, now))
    if code in _LEARNT:
        lines += [_learnt(code, state.settings), *expected]
        expected = []
    if advice is None:
        if code not in (*_LEARNT, "silent_source"):
            lines.append(_no_sample(state))
    elif code not in _LEARNT or advice.observed_stable:
        if overruled:
            lines.append(f"By its load alone it would have {pods(advice.desired)}.")
        lines += _from_load(state, advice, outlook)
        lines += _route(state, advice)
    return lines + expected


def overruling(state: Autoscaler, code: str) -> str | None:
    """The deciding cause, if that is anything but the policy's reading of the load."""
    settings = state.settings
    count = pods(state.replicas)
    if override := state.overrides.active:
        did = (
            f"pinned it at {pods(override.replicas)}" if override.action == "pin" else f"paused its scaling at {count}"
        )
        until = moment(override.until)
        return f"{override.who} has {did} until {until}, whatever the load. The reason given: {override.why}"
    if code == "schedule" and state.overrides.minimum:
        return f"A schedule keeps at least {count} until {moment(state.overrides.minimum.until)}."
    unwanted = "It has no load that needs a pod, but"
    return {
        "unknown_pods": "Nothing has reported its pods yet, and no count is ordered before that.",
        "min_scale": f"The setting min-scale keeps at least {count}.",
        "max_scale": f"The setting max-scale allows at most {pods(settings.max_scale)}.",
        "initial_scale": f"The setting initial-scale keeps {count}, until so many have once been ready.",
        "scale_to_zero_disabled": "The setting enable-scale-to-zero is off, which keeps 1 pod.",
        "activating": "Its pods are still starting, and the count is not lowered until they are ready or given up on.",
        "activation_timeout": "Its pods did not become ready in time (progress-deadline), so it was scaled to zero.",
        "stable_window": f"{unwanted} its last pod stays for {settings.stable_window} s after becoming ready.",
        "activator_probe": f"{unwanted} its last pod stays until the gateway confirms that it gets the requests.",
        "grace_period": f"{unwanted} its last pod stays until the gateway has taken over the requests.",
        "retention_period": f"{unwanted} scale-to-zero-pod-retention-period keeps its last pod for a while.",
        "no_route": "No route leads to it yet, so its count is left as it is.",
        "no_data": f"Its load is not known, as no recent sample has come. It keeps {count}: silence is not idleness.",
        "partial_data": f"Some of its pods do not say what load they have, or say it too late, so it keeps {count}.",
        "silent_source": "Its load is not known: the source that reports it is silent, and nothing else can wake it.",
        "new_pods": f"Its first ready pods have not been measured yet, so it keeps {count}.",
        "behind": f"Tidebook is behind with its samples, and keeps {count} until it has caught up.",
        "adopted": f"Tidebook has just found it with {count}, and keeps them while it measures the load.",
    }.get(code)


def _learnt(code: str, settings: Settings) -> str:
    return {
        "request_expected": "Going by its past requests, another is likely soon, so it has a pod.",
        "none_expected": "Going by its past requests, none is likely soon, so it needs no pod.",
    }.get(code, f"It has little history, and a cold-start-cost of {span(settings.cold_start_cost)} keeps its pod.")


def _advised(settings: Settings, advice: Advice | None) -> str:
    if advice is None:
        return f"The policy {settings.policy} has given no advice, so the count stands as it was."
    load = f"{number(advice.observed_stable)} as the long-term load and {number(advice.observed_panic)} as the latest"
    advises = f"advises {pods(advice.desired)}, because of {reason(advice.reason)}"
    return f"The policy {settings.policy} {advises}. It reports {load}."


def _no_sample(state: Autoscaler) -> str:
    if not state.target.epoch or state.replicas:
        return f"No sample of its load has come in the last {state.settings.stable_window} s."
    return "No load has been reported while it has had no pod."


def _needs(load: float, settings: Settings) -> str:
    needed = load / settings.target
    shown = f"just over {needed:.0f}" if math.ceil(needed) > math.ceil(round(needed, 3)) > 0 else number(needed)
    if not needed:
        return "That needs no pod."
    target = number(settings.target)
    rounding = "" if needed.is_integer() else ", rounded up"
    division = f"{number(load)} / {target} = {shown}{rounding}"
    return f"At {target} for each pod, that needs {pods(math.ceil(needed))} ({division})."


def _from_load(state: Autoscaler, advice: Advice, outlook: Outlook) -> Iterator[str]:
    settings = state.settings

    def window(name: str, seconds: int, load: float) -> str:
        averaged = f"the load averaged {load_text(load, settings)}"
        return f"Over the last {seconds} s (the {name} window) {averaged}. {_needs(load, settings)}"

    stable = window("stable", settings.stable_window, advice.observed_stable)
    panic = window("panic", settings.panic_window, advice.observed_panic)
    allowed = list(allowance(state, advice))
    if advice.reason in ("ramp", "arrivals"):
        yield from reversed(allowed)
        allowed = []
    if rule := _rule(settings, advice):
        yield rule
    if advice.reason == "panic_load":
        yield panic
        yield _in_panic(settings)
        yield stable
    else:
        yield stable
        if advice.panic:
            yield panic
            yield _in_panic(settings)
    if outlook.missing_seconds:
        yield f"{outlook.missing_seconds} s of it had no sample, and carry the last measured load, not zero."
    for source in outlook.silent:
        yield f"The source {source!r} has gone silent, and its last load still counts."
    yield from allowed
    if settings.target != settings.total and (advice.observed_stable or advice.observed_panic):
        share = f"{number(100 * settings.target / settings.total)} % of the {number(settings.total)} that it may have"
        yield f"Each pod is given {number(settings.target)} (the target), which is {share}, to leave it some room."


def _in_panic(settings: Settings) -> str:
    return (
        f"It is in panic, which is how it meets a burst: it follows the higher of the two windows and removes no pod. "
        f"That begins when the load needs {number(settings.panic_threshold)} times the ready pods."
    )


def _rule(settings: Settings, advice: Advice) -> str | None:
    """The rule that made the policy's count differ from what the averages call for, if one did."""
    count = pods(advice.desired)
    ready = f"{advice.ready} ready"
    if advice.reason == "jump":
        load = advice.sustained or 0.0
        jumped = f"The load has jumped to {load_text(load, settings)} for two samples in a row"
        return f"{jumped}, which counts ahead of the averages. {_needs(load, settings)}"
    return {
        "panic_hold": f"A recent burst needed {count}, and none is removed until the burst is well over.",
        "recent_request": f"The gateway had a request in the last {settings.stable_window} s, which keeps 1 pod.",
        "scale_up_rate": f"The load needs more, but with {ready}, max-scale-up-rate lets it grow only to {count}.",
        "scale_down_rate": f"The load needs fewer, but with {ready}, max-scale-down-rate lets it fall only to {count}.",
        "activation_scale": f"The setting activation-scale gives any load at least {count}.",
        "scale_down_delay": (
            f"The setting scale-down-delay keeps the highest count of the last {span(settings.scale_down_delay)}: "
            f"{count}."
        ),
    }.get(advice.reason)


def _route(state: Autoscaler, advice: Advice) -> Iterator[str]:
    settings = state.settings
    proxied = advice.excess_burst < 0
    # On one machine every request passes the gateway, whatever the mode.
    if state.config.executor == "local" or settings.target_burst_capacity <= 0 or not state.replicas:
        return
    if proxied != (state.order.mode == "Proxy"):
        return
    room = max(0.0, advice.ready * settings.total - advice.observed_panic)
    way = "through the gateway, which can hold a burst" if proxied else "straight to the pods"
    yield (
        f"Requests are to go {way} (mode {state.order.mode}). "
        f"The ready pods have room for {number(round(room, 1))} more, "
        f"and skipping the gateway takes room for {number(settings.target_burst_capacity)} (target-burst-capacity)."
    )

"""What it would take for a workload's count to change, and what keeps it from zero."""

import math
from collections.abc import Iterator, Sequence

from tidebook.audit.explain.cause import cause, hold_of
from tidebook.audit.explain.explanation import Blocker
from tidebook.audit.explain.forecast import headroom_of, wakes_at
from tidebook.audit.explain.signals import SignalView, names
from tidebook.audit.explain.why_this_count import is_plug_in
from tidebook.audit.history import words
from tidebook.audit.hpas import policy as hpa_policy
from tidebook.audit.units import capitalized, listed, moment, number, pods, span
from tidebook.domain.autoscaler.phases import Phase
from tidebook.domain.autoscaler.reasons import reason
from tidebook.domain.autoscaler.scaler import ACTIVATION_BUFFER_S
from tidebook.domain.autoscaler.state import Autoscaler


def why_no_change(state: Autoscaler, code: str, views: Sequence[SignalView], now: float) -> Iterator[str]:
    if state.overrides.active:
        yield words.override(state.overrides.active) + "."
    elif state.replicas and state.settings.hpa:
        yield from hpa_policy.thresholds(state, state.settings.hpa)
        if hold_of(state):
            yield _hold(state, views, now).text
    elif state.replicas:
        yield from _going_up(state, views)
        yield _going_down(state, code, views, now)
    elif state.target.epoch:
        wake_at = wakes_at(state, views, now)
        ahead = f" Failing that, a pod is started at {moment(wake_at)}." if wake_at else ""
        yield f"It is asleep. {_waking(state, views)}{ahead}"


def _waking(state: Autoscaler, views: Sequence[SignalView]) -> str:
    request = "request" if state.config.executor in ("local", "cluster") else "sample with load"
    if not state.settings.names_signals:
        return f"The next {request} wakes it."
    wakers = [view for view in views if not view.signal.from_pods]
    if not wakers:
        return "Only a schedule wakes it."
    if is_plug_in(state):
        return f"It wakes when the policy {state.settings.policy} asks for a pod, going by {names(wakers)}."
    ways = dict.fromkeys(
        f"at the next {request}"
        if view.signal.in_requests
        else f"when the signal {view.name} is above {_threshold(view)}"
        for view in wakers
        if not view.is_silent
    )
    text = f"It wakes {listed(list(ways), 'or')}." if ways else ""
    if silent := [view for view in wakers if view.is_silent]:
        text += f" No load that {names(silent)} would show can wake it, until there is data again."
    return text.strip()


def _threshold(view: SignalView) -> str:
    return view.amount(view.signal.activation) if view.signal.activation else "zero"


def _going_up(state: Autoscaler, views: Sequence[SignalView]) -> Iterator[str]:
    settings = state.settings
    if 0 < settings.max_scale <= state.replicas:
        yield f"It cannot go up: max-scale is {settings.max_scale}."
    elif not views:
        yield "Only a schedule raises it."
    elif not is_plug_in(state):
        yield from (_raised_by(state, view) for view in views)


def _raised_by(state: Autoscaler, view: SignalView) -> str:
    settings, signal = state.settings, view.signal
    count = state.replicas
    cannot = f"{capitalized(view.subject)} cannot raise it"
    if signal.kind == "requests":
        return "Requests cannot raise it: any number of them asks for one pod."
    if view.is_silent and not signal.in_requests:
        return f"{cannot} while it is silent{', except to its fallback' if signal.fallback > count else ''}."
    if view.asks.reason == "no_pods":
        return f"{cannot} until a pod is ready."
    if view.most_pods is not None and view.most_pods <= count:
        return f"{cannot}: it asks for at most {pods(view.most_pods)}, {view.why_most_pods}."
    if signal.kind == "memory" and view.asks.reason == "never_zero":
        return f"{cannot} while no other signal asks for a pod."
    in_panic = view.advice.panic if view.advice and settings.names_signals else state.assessment.panic
    below_panic = max(count, math.ceil(settings.panic_threshold * max(1, state.ready)) - 1)
    burst = view.figure((count if in_panic else below_panic) * signal.target)
    if headroom_of(view):
        by_load = view.amount(count * signal.target)
        return f"It goes up when {view.subject} and its headroom need another pod, and at the latest above {by_load}."
    return (
        f"It goes up when {view.subject} averages more than {view.amount(count * signal.target)} over "
        f"{settings.stable_window} s, or more than {burst} over {settings.panic_window} s."
    )


def _going_down(state: Autoscaler, code: str, views: Sequence[SignalView], now: float) -> str:
    settings = state.settings
    count = state.replicas
    if count <= settings.min_scale and settings.reachable:
        return f"It cannot go down: min-scale is {settings.min_scale}."
    minimum = state.overrides.minimum
    if minimum and count <= minimum.replicas:
        return f"It cannot go down: a schedule keeps {pods(count)} until {moment(minimum.until)}."
    if hold_of(state):
        return _hold(state, views, now).text
    if beginner := next((view for view in views if view.asks.reason == "first_window"), None):
        ends = moment(beginner.outlook.ends.get("panic", now))
        return f"It cannot go down until {beginner.subject} has had values for a stable window: not before {ends}."
    if panic_ends := _panic_ends(state, views):
        panic = "while a signal is in panic" if settings.names_signals else "so soon after a burst"
        return f"It cannot go down {panic}: not before {moment(panic_ends)}."
    if code in ("ramp", "scale_down_delay", "scale_down_rate", "activation_scale", "initial_scale"):
        return f"The load alone would lower it; it stays because of {cause(code, state, views)}."
    if is_plug_in(state):
        return f"The policy {settings.policy} has rules of its own for when the count changes."
    if count <= max(1, settings.activation_scale):
        return "The only step down is to zero."
    if any(map(headroom_of, views)):
        return f"It goes down when {pods(count - 1)} would hold the load and its headroom."
    limits = [
        f"{view.subject} averages {view.amount((count - 1) * view.signal.target)} or less"
        for view in views
        if view.signal.kind != "requests" and (view.most_pods is None or view.most_pods >= count)
    ]
    if not limits:
        return "No signal asks for this many pods, so it is on its way down."
    return f"It goes down when {listed(limits)}{',' if len(limits) > 1 else ''} over {settings.stable_window} s."


def _panic_ends(state: Autoscaler, views: Sequence[SignalView]) -> float | None:
    """When the last signal whose panic keeps this count may leave it."""
    if not state.settings.names_signals:
        return views[0].outlook.ends.get("panic") if state.assessment.panic else None
    keeping = [view for view in views if view.advice and view.advice.panic and (view.asks.count or 0) >= state.replicas]
    return max((view.outlook.ends.get("panic", 0.0) for view in keeping), default=None)


def _hold(state: Autoscaler, views: Sequence[SignalView], now: float) -> Blocker:
    code = hold_of(state) or ""
    text = f"It cannot go down because of {cause(code, state, views)}."
    if code.endswith("data"):
        measured_at = state.evidence.measured_at
        age = "there has been none" if measured_at is None else f"the last was {span(now - measured_at)} ago"
        text += f" Lowering takes a complete sample from the last {number(state.settings.stale_after)} s; {age}."
    return Blocker(code, text, state.target.held_until if code == "adopted" else None)


def keeps_from_zero(state: Autoscaler, views: Sequence[SignalView], now: float) -> Iterator[Blocker]:
    settings = state.settings
    if settings.min_scale and settings.reachable:
        yield Blocker("min_scale", f"min-scale is {settings.min_scale}.")
        return
    if not settings.enable_scale_to_zero:
        yield Blocker("scale_to_zero_disabled", "enable-scale-to-zero is off.")
        return
    blockers = [*_overrides(state), *_load_blockers(state, views, now), *_phase_blockers(state, views, now)]
    yield from blockers
    if state.status.phase == Phase.INACTIVE:
        yield from _last_steps(state, state.status.since, now)
    elif state.status.phase != Phase.ACTIVATING:
        ends = [now, *(blocker.until for blocker in blockers)]
        inactive_at = None if None in ends else max(filter(None, ends), default=now)
        yield from _last_steps(state, inactive_at, now)


def _overrides(state: Autoscaler) -> Iterator[Blocker]:
    if override := state.overrides.active:
        yield Blocker(override.action, f"An operator's {override.action}.", override.until)
    if minimum := state.overrides.minimum:
        yield Blocker("schedule", f"A scheduled minimum of {pods(minimum.replicas)}.", minimum.until)


def _load_blockers(state: Autoscaler, views: Sequence[SignalView], now: float) -> Iterator[Blocker]:
    if hold_of(state):
        yield _hold(state, views, now)
    if state.settings.hpa:
        yield from hpa_policy.blockers(state, state.settings.hpa)
        return
    for view in views:
        if view.signal.in_requests:
            yield from _in_windows(view, now)
        elif view.advice and not view.is_silent:
            yield from _signal_blockers(state, view, now)
    if state.assessment.advice is None and not hold_of(state) and state.status.phase != Phase.INACTIVE:
        if state.settings.names_signals:
            yield Blocker("no_advice", "No count has been worked out from its signals, so the one in force stands.")
        else:
            yield Blocker("no_data", "No samples are coming, so the count stands.")


def _signal_blockers(state: Autoscaler, view: SignalView, now: float) -> Iterator[Blocker]:
    subject, count = capitalized(view.subject), view.advice.desired if view.advice else 0
    if view.signal.kind == "cpu" and count > 1:
        text = f"{subject} asks for {pods(count)}. CPU leaves zero to the others only once it asks for one."
        yield Blocker("signal_busy", text, signal=view.name)
    elif view.signal.kind in ("cpu", "memory"):
        return
    elif is_plug_in(state):
        if count:
            text = f"The policy {state.settings.policy} asks for {pods(count)} for {view.subject}."
            yield Blocker("signal_busy", text, signal=view.name)
    elif view.latest:
        # Unlike a request, a backlog does not end when no more comes, so no time can be put on it.
        yield Blocker("signal_busy", f"{subject} is not zero: it reads {view.amount(view.latest)}.", signal=view.name)
    else:
        yield from _in_windows(view, now)


def _in_windows(view: SignalView, now: float) -> Iterator[Blocker]:
    settings = view.settings
    window = f"within the last {settings.stable_window} s (the stable window)"
    texts = {
        "load_in_window": f"It has had load {window}.",
        "request_expected": "A request is likely enough for the pod to be kept.",
        "little_history": "cold-start-cost keeps the pod for longer while there is little history.",
        "headroom": "The headroom for its overload-budget keeps a pod, until the peaks behind it have faded.",
        "panic": f"No pod is removed for {settings.stable_window} s after a burst (panic).",
        "scale_down_delay": f"scale-down-delay keeps each count for {number(settings.scale_down_delay)} s.",
    }
    if settings.names_signals:
        subject = capitalized(view.subject)
        texts |= {
            "load_in_window": f"{subject} has been above zero {window}.",
            "request_expected": f"{subject} is likely enough to have load again for the pod to be kept.",
            "panic": f"{subject} removes no pod in panic, nor in its first stable window of values.",
            "scale_down_delay": f"{subject} keeps each count for {span(settings.scale_down_delay)} (scale-down-delay).",
        }
    for code, end in view.outlook.ends.items():
        if end > now:
            yield Blocker(code, texts.get(code, reason(code)), end, view.name if settings.names_signals else None)


def _phase_blockers(state: Autoscaler, views: Sequence[SignalView], now: float) -> Iterator[Blocker]:
    status = state.status
    window_s = state.settings.stable_window
    expects = any("request_expected" in view.outlook.ends for view in views if not view.signal.from_pods)
    # A policy that has learnt when requests come does not wait out the stable window.
    learnt = state.assessment.drops_last_pod_at_once or expects or bool(state.settings.hpa)
    if status.phase == Phase.ACTIVATING:
        timeout_s = state.settings.progress_deadline + ACTIVATION_BUFFER_S
        text = f"Its pods are not ready yet. They are given {span(timeout_s)}"
        text += "." if learnt else f", and stay for {window_s} s once they are."
        yield Blocker("activating", text, None if state.desired > 0 else status.since + timeout_s)
    elif status.phase == Phase.ACTIVE and not learnt and status.since + window_s > now:
        yield Blocker("stable_window", f"Once ready, it keeps a pod for {window_s} s.", status.since + window_s)


def _last_steps(state: Autoscaler, inactive_at: float | None, now: float) -> Iterator[Blocker]:
    settings = state.settings
    if state.probe.state in ("asked", "failed"):
        yield Blocker("activator_probe", "The gateway has not yet confirmed that it gets the requests.")
    grace_from = inactive_at and min(inactive_at, state.pods.proxy_since or inactive_at)
    grace = "The gateway, which holds requests while there is no pod, must have been in their path for {} s."
    retention = settings.retention_period if settings.reachable else 0
    for code, start, length, text in (
        ("grace_period", grace_from, settings.grace_period, grace),
        ("retention_period", inactive_at, retention, "The last pod is kept for {} s after it is no longer needed."),
    ):
        if length and (start is None or start + length > now):
            yield Blocker(code, text.format(number(length)), start and round(start + length, 3))

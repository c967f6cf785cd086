"""What it would take for a workload's count to change, and what keeps it from zero."""

import math
from collections.abc import Iterator

from tidebook.audit.explain.explanation import Blocker
from tidebook.audit.explain.forecast import wakes_at
from tidebook.audit.explain.why_this_count import cause, is_plug_in, load_text
from tidebook.audit.history import words
from tidebook.audit.units import moment, number, pods, span
from tidebook.domain.autoscaler.phases import Phase
from tidebook.domain.autoscaler.policy import Outlook
from tidebook.domain.autoscaler.reasons import reason
from tidebook.domain.autoscaler.scaler import ACTIVATION_BUFFER_S
from tidebook.domain.autoscaler.state import Autoscaler


def why_no_change(state: Autoscaler, code: str, outlook: Outlook, now: float) -> Iterator[str]:
    if state.overrides.active:
        yield words.override(state.overrides.active) + "."
    elif state.replicas:
        yield from _going_up(state)
        yield _going_down(state, code, outlook, now)
    elif state.target.epoch:
        waker = "request" if state.config.executor in ("local", "cluster") else "sample with load"
        wake_at = wakes_at(state, now)
        ahead = f" Failing that, a pod is started at {moment(wake_at)}." if wake_at else ""
        yield f"It is asleep. The next {waker} wakes it.{ahead}"


def _going_up(state: Autoscaler) -> Iterator[str]:
    settings = state.settings
    count = state.replicas
    if 0 < settings.max_scale <= count:
        yield f"It cannot go up: max-scale is {settings.max_scale}."
    elif not is_plug_in(state):
        below_panic = max(count, math.ceil(settings.panic_threshold * max(1, state.ready)) - 1)
        burst = number((count if state.assessment.panic else below_panic) * settings.target)
        yield (
            f"It goes up when the load averages more than {load_text(count * settings.target, settings)} over "
            f"{settings.stable_window} s, or more than {burst} over {settings.panic_window} s."
        )


def _going_down(state: Autoscaler, code: str, outlook: Outlook, now: float) -> str:
    settings = state.settings
    count = state.replicas
    if count <= settings.min_scale and settings.reachable:
        return f"It cannot go down: min-scale is {settings.min_scale}."
    minimum = state.overrides.minimum
    if minimum and count <= minimum.replicas:
        return f"It cannot go down: a schedule keeps {pods(count)} until {moment(minimum.until)}."
    if state.evidence.hold:
        return _hold(state, now).text
    if state.assessment.panic and "panic" in outlook.ends:
        return f"It cannot go down so soon after a burst: not before {moment(outlook.ends['panic'])}."
    if code in ("ramp", "scale_down_delay", "scale_down_rate", "activation_scale", "initial_scale"):
        return f"The load alone would lower it; it stays because of {cause(code, settings)}."
    if is_plug_in(state):
        return f"The policy {settings.policy} has rules of its own for when the count changes."
    if count > max(1, settings.activation_scale):
        limit = load_text((count - 1) * settings.target, settings)
        return f"It goes down when the load averages {limit} or less over {settings.stable_window} s."
    return "The only step down is to zero."


def _hold(state: Autoscaler, now: float) -> Blocker:
    code = state.evidence.hold or ""
    text = f"It cannot go down because of {cause(code, state.settings)}."
    if code.endswith("data"):
        measured_at = state.evidence.measured_at
        age = "there has been none" if measured_at is None else f"the last was {span(now - measured_at)} ago"
        text += f" Lowering takes a complete sample from the last {number(state.settings.stale_after)} s; {age}."
    return Blocker(code, text, state.target.held_until if code == "adopted" else None)


def keeps_from_zero(state: Autoscaler, outlook: Outlook, now: float) -> Iterator[Blocker]:
    settings = state.settings
    if settings.min_scale and settings.reachable:
        yield Blocker("min_scale", f"min-scale is {settings.min_scale}.")
        return
    if not settings.enable_scale_to_zero:
        yield Blocker("scale_to_zero_disabled", "enable-scale-to-zero is off.")
        return
    blockers = [*_overrides(state), *_load_blockers(state, outlook, now), *_phase_blockers(state, outlook, now)]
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


def _load_blockers(state: Autoscaler, outlook: Outlook, now: float) -> Iterator[Blocker]:
    settings = state.settings
    if state.evidence.hold:
        yield _hold(state, now)
    texts = {
        "load_in_window": f"It has had load within the last {settings.stable_window} s (the stable window).",
        "request_expected": "A request is likely enough for the pod to be kept.",
        "little_history": "cold-start-cost keeps the pod for longer while there is little history.",
        "panic": f"No pod is removed for {settings.stable_window} s after a burst (panic).",
        "scale_down_delay": f"scale-down-delay keeps each count for {number(settings.scale_down_delay)} s.",
    }
    for code, end in outlook.ends.items():
        if end > now:
            yield Blocker(code, texts.get(code, reason(code)), end)
    if state.assessment.advice is None and not state.evidence.hold and state.status.phase != Phase.INACTIVE:
        yield Blocker("no_data", "No samples are coming, so the count stands.")


def _phase_blockers(state: Autoscaler, outlook: Outlook, now: float) -> Iterator[Blocker]:
    status = state.status
    window_s = state.settings.stable_window
    # A policy that has learnt when requests come does not wait out the stable window.
    learnt = state.assessment.drops_last_pod_at_once or "request_expected" in outlook.ends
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

"""Why a workload has its count: the deciding cause first, and then the load behind it.

A line may be read alone, so each explains the terms that it uses.
"""

from collections.abc import Iterator, Sequence

from tidebook.audit.explain.arithmetic import from_load, route
from tidebook.audit.explain.cause import LEARNT, cause, winner_of
from tidebook.audit.explain.forecast import can_plan, expectations
from tidebook.audit.explain.signals import SignalView, names
from tidebook.audit.units import listed, moment, pods, span
from tidebook.domain.autoscaler.hpa import Averages
from tidebook.domain.autoscaler.kpa import Kpa
from tidebook.domain.autoscaler.reasons import reason
from tidebook.domain.autoscaler.state import Autoscaler


def is_plug_in(state: Autoscaler) -> bool:
    """Whether the policy's rules are unknown here, so that no arithmetic can explain its count."""
    return any(not isinstance(tracker.policy, Kpa | Averages) for tracker in state.assessment.trackers)


def why_this_count(state: Autoscaler, code: str, views: Sequence[SignalView], now: float) -> list[str]:
    overruled = overruling(state, code, views)
    lines = [overruled] if overruled else []
    if state.settings.names_signals:
        return [*lines, *_by_signals(state, views, bool(overruled), now)]
    (view,) = views
    advice = view.advice
    if is_plug_in(state):
        return [*lines, _advised(view)]
    expected = list(expectations(view, now))
    if code in LEARNT:
        lines += [_learnt(code, view), *expected]
        expected = []
    if advice is None:
        if code not in (*LEARNT, "silent_source") and not state.behind:
            lines.append(_no_sample(state))
    elif code not in LEARNT or advice.observed_stable:
        if overruled:
            lines.append(f"By its load alone it would have {pods(advice.desired)}.")
        lines += from_load(view, advice)
        lines += route(state, view, advice)
    return lines + expected


def _by_signals(state: Autoscaler, views: Sequence[SignalView], overruled: bool, now: float) -> Iterator[str]:
    winner = winner_of(state, views)
    if not views:
        yield "It has no signals, so it runs only by its schedules."
    else:
        yield _ranking(views, winner, overruled)
    if winner and winner.asks.count:
        yield from _of_signal(winner, now)
    else:
        for view in filter(can_plan, views):
            yield from expectations(view, now)
    resources = [view for view in views if view.signal.kind in ("cpu", "memory")]
    if state.may_sleep and any(view is winner or view.asks.reason == "never_zero" for view in resources):
        yield _never_zero(resources)
    for view in views:
        if view.advice and view.signal.in_requests:
            yield from route(state, view, view.advice)


def _ranking(views: Sequence[SignalView], winner: SignalView | None, overruled: bool) -> str:
    """Which signal asks for the most, and what the others ask for."""
    if winner is None or not winner.asks.count:
        return f"Of its signals, {listed(list(map(_asks, views)))}." if views[1:] else f"The signal {_asks(views[0])}."
    others = [_asks(view) for view in views if view is not winner]
    if not others:
        return f"The signal {_asks(winner)}."
    wins = "the highest count of its signals" if overruled else "and the highest count wins"
    return f"The signal {_asks(winner)}, {wins}. Of the others, {listed(others)}."


def _asks(view: SignalView) -> str:
    count = view.asks.count
    if count is not None:
        return f"{view.name} asks for {pods(count) if count else 'no pod'}"
    lack = {
        "no_pods": "has no ready pod to be read from",
        "unread": "has not been read yet",
        "no_advice": "has no count from its policy",
    }.get(view.asks.reason, "is silent" if view.is_silent else "has no data")
    return f"{view.name} {lack}"


def _of_signal(view: SignalView, now: float) -> Iterator[str]:
    advice = view.advice
    if advice is None:
        return
    if advice.reason == "fallback":
        yield f"That is its fallback, as it has been silent for {view.settings.stable_window} s or more."
    elif not isinstance(view.tracker.policy, Kpa):
        yield _advised(view)
    elif advice.reason in LEARNT:
        yield _learnt(advice.reason, view)
        yield from expectations(view, now)
    else:
        yield from from_load(view, advice)


def _never_zero(views: Sequence[SignalView]) -> str:
    kinds = {view.signal.kind for view in views}
    rules = {"cpu": "CPU counts only if it needs more than one pod", "memory": "memory does not count"}
    return (
        f"Idle pods use CPU and memory too, so {names(views)} cannot say when the work is done. "
        f"While no other signal asks for a pod, {listed([rule for kind, rule in rules.items() if kind in kinds])}."
    )


def overruling(state: Autoscaler, code: str, views: Sequence[SignalView]) -> str | None:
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
    if settings.names_signals and (text := _overruling_signals(state, code, views)):
        return text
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
        "partial_data": f"Some of its pods or gateways do not report their load, or do so late, so it keeps {count}.",
        "silent_source": "Its load is not known: the source that reports it is silent, and nothing else can wake it.",
        "new_pods": f"Its first ready pods have not been measured yet, so it keeps {count}.",
        "behind": f"Tidebook is behind with its samples, and keeps {count} until it has caught up.",
        "was_behind": f"Tidebook was behind, and left out old samples. It keeps {count} until its window is whole.",
        "adopted": f"Tidebook has just found it with {count}, and keeps them while it measures the load.",
    }.get(code)


def _overruling_signals(state: Autoscaler, code: str, views: Sequence[SignalView]) -> str | None:
    count = pods(state.replicas)
    if code in ("silent_signal", "unread_signal") and state.replicas:
        return f"It keeps {count}, because of {cause(code, state, views)}: a lack of data is not a lack of load."
    if code == "scale_down_rate" and (advice := state.assessment.advice):
        limit = f"max-scale-down-rate lets it fall only to {pods(advice.desired)}"
        return f"Its signals need fewer, but with {advice.ready} ready, {limit}."
    return {
        "no_data": f"No recent sample of its requests has come. It keeps {count}: silence is not idleness.",
        "silent_source": "The source that reports its requests is silent, so no request can wake it.",
        "no_advice": f"It keeps {count} for as long as its policy gives no count for a signal that has data.",
        "adopted": f"Tidebook has just found it with {count}, and keeps them for {state.settings.stable_window} s.",
    }.get(code)


def _learnt(code: str, view: SignalView) -> str:
    if code == "little_history":
        return f"It has little history, and a cold-start-cost of {span(view.settings.cold_start_cost)} keeps its pod."
    past, more = ("its past requests", "another") if view.signal.in_requests else (f"the past of {view.name}", "load")
    if code == "request_expected":
        return f"Going by {past}, {more} is likely soon, so it has a pod."
    return f"Going by {past}, none is likely soon, so it needs no pod."


def _advised(view: SignalView) -> str:
    advice, policy = view.advice, view.settings.policy
    if advice is None:
        return f"The policy {policy} has given no advice, so the count stands as it was."
    stable, latest = map(view.figure, (advice.observed_stable, advice.observed_panic))
    subject = f" for {view.subject}" if view.settings.names_signals else ""
    advises = f"advises {pods(advice.desired)}{subject}, because of {reason(advice.reason)}"
    return f"The policy {policy} {advises}. It reports {stable} as the long-term load and {latest} as the latest."


def _no_sample(state: Autoscaler) -> str:
    if not state.target.epoch or state.replicas:
        return f"No sample of its load has come in the last {state.settings.stable_window} s."
    return "No load has been reported while it has had no pod."

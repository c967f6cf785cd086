"""In plain words: what `adaptive` expects, what headroom it has learnt, and what `allow-for-start-time` allows for."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import mul
from statistics import median_high

from tidebook.audit.explain.signals import SignalView
from tidebook.audit.units import capitalized, listed, moment, number, pods, span
from tidebook.domain.autoscaler.adaptive import Adaptive, lead_time
from tidebook.domain.autoscaler.headroom import Headroom
from tidebook.domain.autoscaler.history import MIN_SILENCES, History
from tidebook.domain.autoscaler.idle_plan import odds
from tidebook.domain.autoscaler.kpa import Kpa
from tidebook.domain.autoscaler.policy import Advice
from tidebook.domain.autoscaler.slow_start import QUEUE_CLEAR_SHARE
from tidebook.domain.autoscaler.state import Autoscaler


def wakes_at(state: Autoscaler, views: Sequence[SignalView], now: float) -> float | None:
    """When a pod will next be started ahead of its load, if none comes first."""
    settings = state.settings
    if not settings.reachable or not settings.enable_scale_to_zero or settings.min_scale:
        return None
    # A pin or a pause keeps the count as it is.
    override = state.overrides.active
    after = max(now, override.until) if override else now
    starts = [
        max(start, after)
        for view in views
        if isinstance(view.tracker.policy, Adaptive) and can_plan(view)
        for start, end in view.tracker.policy.periods
        if start > now and end > after
    ]
    for view in filter(can_plan, views):
        learnt = headroom_of(view)
        if learnt and not learnt.pods and (at := learnt.changes_at(view.situation, now, 3600)):
            starts += [at] if at >= after else []
    return min(starts, default=None)


def can_plan(view: SignalView) -> bool:
    """Whether its policy would be asked while there is no pod."""
    return view.signal.in_requests or not (view.signal.from_pods or view.is_silent)


def expectations(view: SignalView, now: float) -> Iterator[str]:
    policy, settings = view.tracker.policy, view.settings
    if not isinstance(policy, Adaptive) or not settings.reachable:
        return
    it = capitalized(view.subject) if settings.names_signals else "It"
    # Of a named signal, "silence" would be taken to mean that it has no data.
    lulls = "lulls" if settings.names_signals else "silences"
    request, requests = ("a request", "requests") if view.signal.in_requests else ("load", "spells of load")
    if learnt := policy.headroom:
        if not learnt.pods and (at := learnt.changes_at(view.situation, now, 3600)):
            yield f"Its headroom will start pods at {moment(at)}, as load came soon after that minute an hour before."
            return
        if learnt.pods:
            # What follows is of the last pod, which the headroom keeps anyway.
            return
    history = policy.history
    if not history.is_enough:
        yield (
            f"{it} has seen {max(0, history.count - 1)} of the {MIN_SILENCES} {lulls} between {requests} that it "
            "needs to expect anything, so it lets no pod go early and starts none ahead of time."
        )
        return
    if not policy.periods:
        yield f"{it} has load now. What to expect next is worked out when that ends."
        return
    cost = settings.cold_start_cost
    quiet_since = history.spells[-1].end
    chances = list(history.chances())
    crowd = round(history.crowd, 1)
    of_signal = f" of {view.subject}" if settings.names_signals else ""
    together = f"and {crowd:g} requests tend to come while a pod starts, " if crowd > 1 else ""
    yield (
        f"The last load{of_signal} was at {moment(quiet_since)}. "
        f"A cold start is worth {number(cost)} idle pod-seconds, "
        f"{together}so a pod is wanted while {request} has more than 1 chance in {cost * history.crowd:.0f} "
        "of coming each second."
    )

    def likely(start: float, end: float) -> str:
        estimate = odds(chances, start - quiet_since, end - quiet_since)
        return f"{_percent(estimate.chance)}, going mostly by {_basis(estimate.guess, history, requests, lulls)}"

    for start, end in policy.periods:
        if start <= now < end:
            since = "" if start == quiet_since else f"ahead of {request}, from {moment(start)} "
            chance = f"the chance of {request} by then is {likely(now, end)}"
            yield f"A pod is wanted {since}until {moment(end)}: {chance}."
            return
    later = [period for period in policy.periods if period[0] > now]
    passed = [period for period in policy.periods if period[1] <= now]
    if passed and passed[-1][0] > quiet_since:
        yield f"It expected {request} from {moment(passed[-1][0])} to {moment(passed[-1][1])}, and none came."
    elif passed and view.tracker.advice and view.tracker.advice.at_once:
        early_s = quiet_since + settings.stable_window - passed[-1][1]
        if early_s > 0:
            yield f"By that rule it stopped wanting its last pod {span(early_s)} before the stable window would have."
    since = f" since {moment(passed[-1][1])}" if passed else ""
    unwanted = f"No pod has been wanted{since}"
    if not later:
        yield f"{unwanted}, and at no time ahead is {request} likely enough."
        return
    start, end = later[0]
    before = _percent(odds(chances, now - quiet_since, start - quiet_since).chance)
    yield f"{unwanted}: the chance of {request} in the next {span(start - now)} is {before}."
    lead_s = lead_time(view.situation)
    yield (
        f"A pod is wanted from {moment(start)} to {moment(end)}, which gives it {lead_s} s to start. "
        f"The chance of {request} in that time is {likely(start, end)}."
    )


def _percent(chance: float) -> str:
    if chance < 0.01:
        return "under 1 %"
    if chance > 0.99:
        return "over 99 %"
    return f"{100 * chance:.0f} %"


def _basis(guess: str, history: History, requests: str, lulls: str) -> str:
    spells = history.spells
    match guess:
        case "silences":
            return f"the lengths of recent {lulls}"
        case "interval":
            recent = [after.start - before.start for before, after in pairwise(spells[-9:])]
            return f"the recent intervals between {requests}, whose median is {span(median_high(recent))}"
        case "minutes":
            return f"the minutes of the clock in which its last {len(spells)} spells of load began"
        case "hour":
            return "the minutes that had load in recent hours"
    return "a broad guess, as its history says little of this time"


def headroom_of(view: SignalView) -> Headroom | None:
    return view.tracker.policy.headroom if isinstance(view.tracker.policy, Adaptive) else None


def headroom(view: SignalView) -> Iterator[str]:
    """How much there is and why, and then how it has done."""
    learnt, settings = headroom_of(view), view.settings
    if learnt is None:
        return
    load, sized_for = learnt.sized, learnt.sized_for(learnt.sized)
    hour, older, hourly = (view.figure(_short(peak)) for peak in learnt.peaks)
    grounds = (
        f"as {100 * learnt.weights.load:.0f} % of the load",
        "because it is rising",
        f"for the last hour's peak of {hour}",
        f"for an older peak, which has faded to {older}",
        f"because it was {hourly} at about this minute of the last hour",
    )
    amounts = map(mul, learnt.weights, learnt.grounds(load))
    parts = sorted(zip(amounts, grounds, strict=True), reverse=True)
    named = [f"{view.figure(_short(amount))} {why}" for amount, why in parts if amount > 0.005 * sized_for]
    room = f"a headroom of {view.figure(_short(sized_for - load))} ({listed(named)})" if named else "no headroom"
    yield (
        f"To a load of {view.amount(round(load, 3))} it adds {room}. "
        f"At {view.figure(settings.total)} for each pod, and without a pod that would hardly be used, "
        f"that asks for {pods(learnt.pods)}."
    )
    budget = f"the overload-budget of {number(100 * (settings.overload_budget or 0))} %"
    if learnt.measured_s:
        share = f"{100 * learnt.overloaded_s / learnt.measured_s:.1f} % of about the last {span(learnt.measured_s)}"
        yield (
            f"Its pods were too few for {share}. The headroom grows above {budget}, and shrinks below it. "
            "It does not grow for pods that were asked for in time and did not come."
        )
    else:
        yield f"It begins with the headroom of a 70 % target, and will learn what {budget} takes."


def _short(value: float) -> float:
    return float(f"{value:.3g}")


def allowance(view: SignalView, advice: Advice) -> Iterator[str]:
    policy = view.tracker.policy
    slow_start = policy.slow_start if isinstance(policy, Kpa) else None
    if slow_start is None:
        return
    request_s = slow_start.request_s
    if slow_start.counted and request_s:
        stable, panic, latest = map(number, slow_start.counted)
        yield (
            f"Part of that load is a queue. Requests take {number(request_s)} s each, so allow-for-start-time counts "
            "what serves the arrivals and clears the queue in "
            f"{span(QUEUE_CLEAR_SHARE * view.settings.stable_window)}: "
            f"{stable} over the stable window, {panic} over the panic window and {latest} in the last two samples."
        )
    if advice.reason == "ramp":
        yield (
            f"{capitalized(view.subject)} has been rising steadily and a pod takes {span(view.situation.start_time)} "
            f"to start, so allow-for-start-time sizes for the {view.figure(slow_start.ahead)} that it is heading for: "
            f"{pods(advice.desired)}."
        )

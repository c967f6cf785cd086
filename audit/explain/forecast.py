"""In plain words: what `adaptive` expects and why, and what `allow-for-start-time` allows for."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import median_high

from tidebook.audit.units import moment, number, pods, span
from tidebook.domain.autoscaler.adaptive import Adaptive, lead_time
from tidebook.domain.autoscaler.history import MIN_SILENCES, History
from tidebook.domain.autoscaler.idle_plan import odds
from tidebook.domain.autoscaler.kpa import Kpa
from tidebook.domain.autoscaler.policy import Advice
from tidebook.domain.autoscaler.slow_start import QUEUE_CLEAR_SHARE
from tidebook.domain.autoscaler.state import Autoscaler


def wakes_at(state: Autoscaler, now: float) -> float | None:
    """When a pod will next be started ahead of a request, if no load comes first."""
    settings = state.settings
    policy = state.assessment.trackers[0].policy
    sleeps = settings.reachable and settings.enable_scale_to_zero and not settings.min_scale
    if not isinstance(policy, Adaptive) or not sleeps:
        return None
    # A pin or a pause keeps the count as it is.
    override = state.overrides.active
    after = max(now, override.until) if override else now
    return next((max(start, after) for start, end in policy.periods if start > now and end > after), None)


def expectations(state: Autoscaler, now: float) -> Iterator[str]:
    policy = state.assessment.trackers[0].policy
    if not isinstance(policy, Adaptive) or not state.settings.reachable:
        return
    history = policy.history
    if not history.is_enough:
        yield (
            f"It has seen {max(0, history.count - 1)} of the {MIN_SILENCES} silences between requests that it needs "
            "to expect anything, so it lets no pod go early and starts none ahead of time."
        )
        return
    if not policy.periods:
        yield "It has load now. What to expect next is worked out when that ends."
        return
    cost = state.settings.cold_start_cost
    quiet_since = history.spells[-1].end
    chances = list(history.chances())
    crowd = round(history.crowd, 1)
    together = f"and {crowd:g} requests tend to come while a pod starts, " if crowd > 1 else ""
    yield (
        f"The last load was at {moment(quiet_since)}. A cold start is worth {number(cost)} idle pod-seconds, "
        f"{together}so a pod is wanted while a request has more than 1 chance in {cost * history.crowd:.0f} "
        "of coming each second."
    )

    def likely(start: float, end: float) -> str:
        estimate = odds(chances, start - quiet_since, end - quiet_since)
        return f"{_percent(estimate.chance)}, going mostly by {_basis(estimate.guess, history)}"

    for start, end in policy.periods:
        if start <= now < end:
            since = "" if start == quiet_since else f"ahead of a request, from {moment(start)} "
            chance = f"the chance of a request by then is {likely(now, end)}"
            yield f"A pod is wanted {since}until {moment(end)}: {chance}."
            return
    later = [period for period in policy.periods if period[0] > now]
    passed = [period for period in policy.periods if period[1] <= now]
    if passed and passed[-1][0] > quiet_since:
        yield f"It expected a request from {moment(passed[-1][0])} to {moment(passed[-1][1])}, and none came."
    elif passed and state.assessment.drops_last_pod_at_once:
        early_s = quiet_since + state.settings.stable_window - passed[-1][1]
        if early_s > 0:
            yield f"By that rule it stopped wanting its last pod {span(early_s)} before the stable window would have."
    since = f" since {moment(passed[-1][1])}" if passed else ""
    if not later:
        yield f"No pod has been wanted{since}, and at no time ahead is a request likely enough."
        return
    start, end = later[0]
    before = _percent(odds(chances, now - quiet_since, start - quiet_since).chance)
    yield f"No pod has been wanted{since}: the chance of a request in the next {span(start - now)} is {before}."
    yield (
        f"A pod is wanted from {moment(start)} to {moment(end)}, which gives it {lead_time(state)} s to start. "
        f"The chance of a request in that time is {likely(start, end)}."
    )


def _percent(chance: float) -> str:
    if chance < 0.01:
        return "under 1 %"
    if chance > 0.99:
        return "over 99 %"
    return f"{100 * chance:.0f} %"


def _basis(guess: str, history: History) -> str:
    spells = history.spells
    match guess:
        case "silences":
            return "the lengths of recent silences"
        case "interval":
            recent = [after.start - before.start for before, after in pairwise(spells[-9:])]
            return f"the recent intervals between requests, whose median is {span(median_high(recent))}"
        case "minutes":
            return f"the minutes of the clock in which its last {len(spells)} spells of load began"
        case "hour":
            return "the minutes that had load in recent hours"
    return "a broad guess, as its history says little of this time"


def allowance(state: Autoscaler, advice: Advice) -> Iterator[str]:
    policy = state.assessment.trackers[0].policy
    slow_start = policy.slow_start if isinstance(policy, Kpa) else None
    if slow_start is None:
        return
    request_s = slow_start.request_s
    if slow_start.counted and request_s:
        stable, panic, latest = map(number, slow_start.counted)
        yield (
            f"Part of that load is a queue. Requests take {number(request_s)} s each, so allow-for-start-time counts "
            "what serves the arrivals and clears the queue in "
            f"{span(QUEUE_CLEAR_SHARE * state.settings.stable_window)}: "
            f"{stable} over the stable window, {panic} over the panic window and {latest} in the last two samples."
        )
    if advice.reason == "ramp":
        yield (
            f"The load has been rising steadily and a pod takes {span(state.start_time)} to start, so "
            f"allow-for-start-time sizes for the {number(slow_start.ahead)} that it is heading for: "
            f"{pods(advice.desired)}."
        )

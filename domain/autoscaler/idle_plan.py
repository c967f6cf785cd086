"""Plans when an idle workload should have a pod, from the chances of its next request.

A second of an idle pod costs 1, and saves a cold start if the request comes in that second. So a pod is wanted while
the chance of a request in the next second, given that none has come so far, is above 1 / cold-start-cost.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from math import fsum

from msgspec import Struct

from tidebook.domain.autoscaler.history import NEVER, PAUSE_S, Chance

MAX_PERIODS = 16


class _Period(Struct):
    """A time in which a pod is worth its cost, in seconds after the last load."""

    start: int
    end: int
    # The chance that no request comes before its start.
    reached: float
    # The expected saving, in pod-seconds.
    gain: float = 0.0


def plan(chances: Iterable[Chance], cost: float, lead_s: int, min_sleep_s: float) -> list[tuple[int, int]]:
    """The periods in which to have a pod, in seconds after the last load.

    Each pod is started `lead_s` before it is needed. Periods that would leave less than `min_sleep_s` between them
    are joined.
    """
    periods = [_Period(0, PAUSE_S + 1, reached=1.0)]
    # The chance that no request has come by the end of the range in hand.
    silent = 1.0
    for start, end, per_second in _summed(chances):
        silent_before = silent
        silent -= per_second * (end - start)
        saving = per_second * cost
        if saving <= silent or start >= NEVER:
            continue
        # `silent` falls steadily through the range, and a pod pays from the moment that it is below `saving`.
        pays_from = start if saving > silent_before else int(start + silent_before / per_second - cost)
        reached = silent + per_second * (end - pays_from)
        if pays_from - lead_s - periods[-1].end >= min_sleep_s:
            periods.append(_Period(pays_from, end, reached))
        period = periods[-1]
        period.end = max(period.end, end)
        period.gain += (end - pays_from) * (saving - (reached + silent) / 2)

    # The first period keeps the pod that is already there. A later one must also pay for starting a pod.
    planned = [(0, periods[0].end)]
    for period in periods[1:]:
        if period.gain > lead_s * period.reached:
            planned.append((period.start - lead_s, period.end))
    return planned[:MAX_PERIODS]


def _summed(chances: Iterable[Chance]) -> Iterator[tuple[int, int, float]]:
    """Adds up chances that overlap. Yields consecutive time ranges, each with its chance per second."""
    changes: dict[int, float] = defaultdict(float)
    for chance in chances:
        changes[chance.start] += chance.per_second
        changes[chance.end] -= chance.per_second
    per_second = 0.0
    for start, end in pairwise(sorted(changes)):
        per_second += changes[start]
        yield start, end, per_second


class Odds(Struct):
    """The chance of a request in a period, given that none comes before it."""

    chance: float
    # The guess that gives most of that chance.
    guess: str


def odds(chances: Sequence[Chance], start: float, end: float) -> Odds:
    by_guess: dict[str, float] = defaultdict(float)
    from_start = []
    for chance in chances:
        overlap_start = max(start, chance.start)
        by_guess[chance.guess] += chance.per_second * max(0.0, min(end, chance.end) - overlap_start)
        from_start.append(chance.per_second * max(0.0, chance.end - overlap_start))
    return Odds(fsum(by_guess.values()) / fsum(from_start), max(by_guess, key=by_guess.__getitem__))

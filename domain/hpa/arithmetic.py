"""How Kubernetes' HPA controller gets from metrics to a count. The policy `hpa` and the record of an HPA both use it.

Each metric proposes a count, and the highest is taken. Recent proposals then hold it back, and last the limits on its
rate and its bounds. The controller works in thousandths and in floating point, and so does this, to round as it does.
"""

import math
from collections.abc import Iterator, Sequence

from msgspec import Struct

from tidebook.domain.autoscaler.events import SignalCount
from tidebook.domain.autoscaler.settings import MAX_COUNT, Direction, HpaSettings
from tidebook.domain.autoscaler.signal import Signal

# With no `behavior`, one sync may double the count, or raise it to this.
PLAIN_LIMIT = 4


class Bounds(Struct, frozen=True):
    least: int
    most: int


class Memory(Struct):
    # For each count, when it was last proposed.
    proposals: dict[int, float] = {}
    # The time and the size of recent changes of the count.
    raises: list[tuple[float, int]] = []
    cuts: list[tuple[float, int]] = []

    def note_proposal(self, count: int, hpa: HpaSettings, at: float) -> None:
        oldest = at - max(hpa.up.delay, hpa.down.delay) - hpa.sync_period
        self.proposals = {other: when for other, when in self.proposals.items() if when > oldest}
        self.proposals[count] = max(at, self.proposals.get(count, 0.0))

    def note_change(self, before: int, after: int, hpa: HpaSettings, at: float) -> None:
        """An old change is forgotten only when a new one takes its place. Until then the other direction counts it."""
        if not hpa.has_behavior or before == after:
            return
        changes, direction = (self.raises, hpa.up) if after > before else (self.cuts, hpa.down)
        oldest = at - max(limit.period for limit in direction.limits)
        outdated = [index for index, (when, _) in enumerate(changes) if when <= oldest]
        if outdated:
            changes[outdated[-1]] = at, abs(after - before)
        else:
            changes.append((at, abs(after - before)))

    def within(self, window: float, now: float) -> list[int]:
        return [count for count, at in self.proposals.items() if now < round(at + window, 3)]

    def net_change(self, period: float, now: float) -> int:
        def total(changes: list[tuple[float, int]]) -> int:
            return sum(size for at, size in changes if now < round(at + period, 3))

        return total(self.raises) - total(self.cuts)


class Sync(Struct, kw_only=True):
    """One pass of the controller."""

    at: float
    current: int
    # The pods that an average was taken over.
    ready: int
    asks: tuple[SignalCount, ...]
    # The highest count that a metric asks for, and that metric. None if the pass did not get so far.
    proposal: int | None = None
    signal: str = ""
    # Whether a window changed the proposal, and the limit that then applied.
    stabilized: bool = False
    limit: str = ""
    count: int
    # The one thing that best accounts for the count.
    reason: str


def mean(signal: Signal, total: float, pods: int) -> float:
    """What the controller shows for one pod: a percentage is cut to a whole number, and all else to thousandths."""
    return _mean_thousandths(signal, round(total * 1000), max(1, pods)) / 1000


def _mean_thousandths(signal: Signal, total: int, pods: int) -> int:
    each = total // pods
    return each - each % 1000 if signal.percent else each


def propose(signal: Signal, total: float, ready: int, current: int, hpa: HpaSettings) -> SignalCount:
    """`total` is for the whole workload, as a signal's value always is."""
    amount, target = round(total * 1000), max(1, round(signal.target * 1000))
    if signal.is_averaged:
        pods = max(1, ready)
        ratio = _mean_thousandths(signal, amount, pods) / target
        if signal.from_pods and pods < current and ratio > 1:
            # Pods that are not ready count as idle, which may undo a raise but never turns it into a cut.
            pods = current
            ratio = max(1.0, _mean_thousandths(signal, amount, pods) / target)
        count = math.ceil(ratio * pods)
    else:
        ratio = amount / (target * current) if current else math.inf
        count = math.ceil(amount / target)
    if current and count != current and 1 - hpa.down.tolerance <= ratio <= 1 + hpa.up.tolerance:
        return SignalCount(signal.name, total, signal.target, current, "tolerance")
    return SignalCount(signal.name, total, signal.target, min(count, MAX_COUNT), "metric")


def sync(
    asks: Sequence[SignalCount], current: int, ready: int, bounds: Bounds, hpa: HpaSettings, memory: Memory, now: float
) -> Sync:
    """It changes nothing: the caller notes the proposal, and the change once it has been made."""
    result = Sync(at=now, current=current, ready=ready, asks=tuple(asks), count=current, reason="silent_signal")
    if not bounds.least <= current <= bounds.most:
        result.count = min(max(current, bounds.least), bounds.most)
        result.reason = "min_scale" if current < bounds.least else "max_scale"
        return result
    known = [ask for ask in asks if ask.count is not None]
    highest = max(known, key=lambda ask: ask.count or 0, default=None)
    # While one metric fails, the others may raise the count and none may lower it.
    if highest is None or highest.count is None or (len(known) < len(asks) and highest.count < current):
        return result
    proposal = highest.count
    stabilized = _stabilized(proposal, current, hpa, memory, now)
    result.proposal, result.signal, result.stabilized = proposal, highest.name, stabilized != proposal
    result.count, result.limit = _limited(stabilized, current, bounds, hpa, memory, now)
    result.reason = highest.reason if result.count == proposal else _held_by(proposal, result, bounds)
    return result


def _stabilized(proposal: int, current: int, hpa: HpaSettings, memory: Memory, now: float) -> int:
    highest = max([proposal, *memory.within(hpa.down.delay, now)])
    if not hpa.has_behavior:
        return highest
    lowest = min([proposal, *memory.within(hpa.up.delay, now)])
    return min(max(current, lowest), highest)


def _limited(
    wanted: int, current: int, bounds: Bounds, hpa: HpaSettings, memory: Memory, now: float
) -> tuple[int, str]:
    if not hpa.has_behavior:
        floor, ceiling = 0, max(2 * current, PLAIN_LIMIT)
    else:
        floor = min(current, _reach(hpa.down, -1, current, memory, now))
        ceiling = max(current, _reach(hpa.up, 1, current, memory, now))
    if wanted > min(ceiling, bounds.most):
        return (ceiling, "scale_up_policies") if ceiling < bounds.most else (bounds.most, "max_scale")
    if wanted < max(floor, bounds.least):
        return (floor, "scale_down_policies") if floor > bounds.least else (bounds.least, "min_scale")
    return wanted, ""


def _reach(direction: Direction, sign: int, current: int, memory: Memory, now: float) -> int:
    """How far the count may go that way. Each limit counts from the count at the start of its period."""
    if direction.select == "disabled":
        return current
    counts = []
    for limit in direction.limits:
        start = current - memory.net_change(limit.period, now)
        if not limit.percent:
            counts.append(start + sign * limit.amount)
        elif sign > 0:
            counts.append(math.ceil(start * (1 + limit.amount / 100)))
        else:
            counts.append(int(start * (1 - limit.amount / 100)))
    goes_furthest = direction.select == "max"
    return max(counts) if goes_furthest == (sign > 0) else min(counts)


def _held_by(proposal: int, result: Sync, bounds: Bounds) -> str:
    """Where a bound and a window both apply, the bound is named: it will still be there when the window is over."""
    if proposal > result.count:
        if result.count == bounds.most:
            return "max_scale"
        return result.limit if result.limit == "scale_up_policies" else "scale_up_delay"
    if result.count == bounds.least:
        return "min_scale"
    return result.limit if result.limit == "scale_down_policies" else "scale_down_delay"


def held_until(last: Sync, bounds: Bounds, hpa: HpaSettings, memory: Memory) -> float | None:
    """From when the count may move on towards the proposal, if that stays as it is. None if it never may."""
    if last.proposal is None:
        return None
    for at in sorted({round(at, 3) for at in _expiries(last, hpa, memory) if at > last.at}):
        wanted = _stabilized(last.proposal, last.count, hpa, memory, at)
        count, _ = _limited(wanted, last.count, bounds, hpa, memory, at)
        if abs(count - last.proposal) < abs(last.count - last.proposal):
            return at
    return None


def _expiries(last: Sync, hpa: HpaSettings, memory: Memory) -> Iterator[float]:
    yield last.at + hpa.sync_period
    for direction in hpa.up, hpa.down:
        yield from (at + direction.delay for at in memory.proposals.values())
        for limit in direction.limits:
            yield from (at + limit.period for at, _ in (*memory.raises, *memory.cuts))

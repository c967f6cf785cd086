"""Within which band of load, and for how long, the averages over a window stay between their limits."""

import math
from collections import deque
from collections.abc import Sequence

from msgspec import Struct

from tidebook.domain.autoscaler.policy import Band

# The least load that still asks for a pod after a whole window of averaging.
_LEAST = 0.001


class Limits(Struct, gc=False):
    """The load must stay above `low`, and at or below `high`."""

    low: float
    high: float


class Window(Struct, gc=False):
    # The load in each second, oldest first.
    loads: Sequence[float]
    last_second: int
    size: int
    # How many of the last seconds the panic window has.
    panic_size: int
    # Whether it is a plain mean in which a second with no sample has the load of the one before. Otherwise all that is
    # known is that it is no more than the highest load, and above zero while any is.
    carried: bool
    several: bool = False
    # With several sources: how much of the latest load is a rise, which the panic window may yet leave out.
    unconfirmed: float = 0.0


class Sums(Struct):
    """Follows the sums of both windows over one source's samples. So noise that averages out need not end a leap."""

    # The load in each second of the stable window, up to `last_second`.
    loads: deque[float]
    last_second: int
    panic_size: int
    stable: float
    panic: float
    stable_limits: Limits
    panic_limits: Limits

    @classmethod
    def of(cls, window: Window, stable: Limits, panic: Limits) -> "Sums":
        """The limits are those of the means."""
        loads, size, panic_size = window.loads, window.size, window.panic_size
        # A policy rounds each load, by no more than `_LEAST`.
        return cls(
            deque(loads, maxlen=size),
            window.last_second,
            panic_size,
            sum(loads),
            sum(loads[-panic_size:]),
            Limits((stable.low + _LEAST) * size, (stable.high - _LEAST) * size),
            Limits((panic.low + _LEAST) * panic_size, (panic.high - _LEAST) * panic_size),
        )

    def take(self, load: float, second: int) -> bool:
        """Adds the load of the next second, unless that would take a sum beyond its limits."""
        stable = self.stable + load - self.loads[0]
        panic = self.panic + load - self.loads[-self.panic_size]
        if second != self.last_second + 1 or not self.stable_limits.low < stable <= self.stable_limits.high:
            return False
        if not self.panic_limits.low < panic <= self.panic_limits.high:
            return False
        self.loads.append(load)
        self.last_second, self.stable, self.panic = second, stable, panic
        return True


class SumsBand(Band):
    """It holds only while its `sums` take each load too."""

    sums: Sums | None = None


def is_noisy(window: Window, stable: Limits, panic: Limits) -> bool:
    """Whether single seconds pass the limits of the means, in a full window whose sums can be followed."""
    loads = window.loads
    if not (window.carried and len(loads) == window.size >= window.panic_size and stable.low >= 0):
        return False
    least, most = min(loads), max(loads)
    return least >= 0 and (most > min(stable.high, panic.high) or least < max(stable.low, panic.low))


def band(window: Window, stable: Limits, panic: Limits) -> Band | None:
    """`stable` is for the mean of the whole window. `panic` is for each second, from the panic window on."""
    loads = window.loads
    least, most = min(loads), max(loads)
    recent = loads[-window.panic_size :]
    if least < 0 or max(recent) > panic.high or min(recent) <= panic.low:
        return None
    if not stable.high:
        return None if most else Band(0.0, 0.0)
    high = min(stable.high, panic.high)
    if stable.low > 0 or panic.low >= 0:
        panic = Limits(panic.low + window.unconfirmed, panic.high) if panic.low >= 0 else panic
        return _between(window, stable, panic, least, most) if window.carried else None
    if most > stable.high and not window.carried:
        return None
    until = math.inf if most <= stable.high else _holds_until(window, Limits(-1.0, stable.high), 0.0, high)
    if stable.low < 0:
        return Band(0.0, high, until)
    if least >= _LEAST and window.carried:
        return Band(_LEAST, high, until)
    return Band(0.0, high, min(until, _empties_at(window)))


def _empties_at(window: Window) -> float:
    """The first second in which the window could have no load left, and so call for no pod."""
    for age, load in enumerate(reversed(window.loads)):
        if load >= _LEAST:
            # A carried load in the last second may yet be replaced. A summed window follows a clock that is ahead.
            early_s = 0 if age and window.carried else 1
            return window.last_second - age + window.size - early_s
    return 0.0


def _between(window: Window, stable: Limits, panic: Limits, least: float, most: float) -> Band:
    # The load may go on to be as noisy as it has been, and a little more.
    margin = (most - least) / 10
    low = max(min(stable.low + _LEAST, least - margin), panic.low + _LEAST, 0.0)
    high = min(max(stable.high, most + margin), panic.high)
    if stable.low < least and most <= stable.high:
        return Band(max(stable.low, panic.low) + _LEAST, min(stable.high, panic.high))
    return Band(low, high, _holds_until(window, stable, low, high))


def _holds_until(window: Window, stable: Limits, low: float, high: float) -> float:
    """The first second in which the mean could leave its limits. The last one may yet change, like those to come."""
    known = window.loads[:-1]
    total, count = sum(known), len(known)
    oldest = 0
    for ahead in range(1, window.size + 1):
        if count + ahead > window.size:
            total -= known[oldest]
            oldest += 1
            count -= 1
        span = count + ahead
        if total + ahead * low <= stable.low * span or total + ahead * high > stable.high * span:
            return window.last_second + ahead - 1
    return math.inf

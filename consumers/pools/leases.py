"""The slots that are taken in one pod. Their times are monotonic, so that a clock that jumps ends none of them."""

from bisect import insort
from dataclasses import dataclass, field

from tidebook.domain.pool.observations import CodeLoad, Function, RetireCause, Use

# Fission's router taps for a stream every 30 s from its first byte on, and sends its taps every 5 s.
# This allows for one of them to be lost.
TAP_GAP_S = 2 * 30 + 5 + 10
# A renewal is reported this much later at most, and its lease must not seem to have ended meanwhile.
_REPORT_DELAY_S = 2


def lease_s(function: Function) -> float:
    return function.timeout + (TAP_GAP_S if function.streaming else 0)


@dataclass
class Leases:
    # When each ends, soonest first.
    ends: list[float] = field(default_factory=list)
    address: str = ""
    # The function that last took one.
    function: Function | None = None
    last_used: float = 0.0
    # Until then it may have requests that are not counted here, such as an earlier keeper's.
    unsure_until: float = 0.0
    # Until then a release may be for a lease that is not among these, and so proves nothing.
    stray_until: float = 0.0
    # A load that has ended, though the pod may not show that yet.
    loaded: CodeLoad | None = None
    # Why it is offered no more, though the pod may not show that yet.
    retired_for: RetireCause = ""
    told: Use | None = None

    def inherit(self, length_s: float, now: float) -> None:
        """A new keeper cannot know of the earlier one's leases, and assumes one."""
        self.suspect_until(now + length_s)
        self.stray_until = now + 2 * length_s

    def take(self, address: str, function: Function, now: float) -> None:
        self.address, self.function, self.last_used = address, function, now
        insort(self.ends, now + lease_s(function))

    def release(self, now: float) -> None:
        """Slots have no names, so it is the one that ends first that is given back."""
        if now < self.stray_until:
            self.suspect_until(self.ends[-1])
        del self.ends[0]
        self.last_used = now

    def renew(self, function: Function, now: float) -> None:
        """One tap stands for all the requests in the pod, as Fission's router merges them by address."""
        until = now + lease_s(function)
        self.ends, self.last_used = [max(end, until) for end in self.ends], now
        if not self.ends:
            self.suspect_until(until)

    def suspect_until(self, until: float) -> None:
        self.unsure_until = max(self.unsure_until, until)

    def is_overdue(self, now: float) -> bool:
        return bool(self.ends) and self.ends[0] <= now

    def expire(self, now: float) -> None:
        if self.function and self.is_overdue(now):
            self.ends = [end for end in self.ends if end > now]
            self.stray_until = now + 2 * lease_s(self.function)

    def use(self, now: float, to_wall: float, closed: bool) -> Use:
        """`to_wall` is what the wall clock is ahead of the monotonic one."""
        busy_until = self.unsure_until if self.unsure_until > now else 0.0
        if self.ends:
            busy_until = max(busy_until, self.ends[-1] + _REPORT_DELAY_S)
        busy_until, last_used = (round(at + to_wall, 3) if at else 0.0 for at in (busy_until, self.last_used))
        return Use(len(self.ends), busy_until, last_used, closed)

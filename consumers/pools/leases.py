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
    # When each lease ends, soonest first.
    ends: list[float] = field(default_factory=list)
    address: str = ""
    # The function that last took a slot.
    function: Function | None = None
    last_used: float = 0.0
    # Until then the pod may have requests that are not counted here, such as an earlier leader's.
    maybe_busy_until: float = 0.0
    # Until then a release may be for a lease that is not among these, and so proves nothing.
    unknown_releases_until: float = 0.0
    # A load that has ended, though the pod may not show that yet.
    loaded: CodeLoad | None = None
    # Why the pod is offered no more, though it may not show that yet.
    retired_for: RetireCause = ""
    last_reported: Use | None = None

    def inherit(self, length_s: float, now: float) -> None:
        """A new leader cannot know of the earlier one's leases, so it assumes that one has just begun."""
        self.assume_busy_until(now + length_s)
        self.unknown_releases_until = now + 2 * length_s

    def take(self, address: str, function: Function, now: float) -> None:
        self.address = address
        self.function = function
        self.last_used = now
        insort(self.ends, now + lease_s(function))

    def release(self, now: float) -> None:
        """Slots have no names, so it is the one that ends first that is given back."""
        if now < self.unknown_releases_until:
            self.assume_busy_until(self.ends[-1])
        del self.ends[0]
        self.last_used = now

    def renew(self, function: Function, now: float) -> None:
        """One tap stands for all the requests in the pod, as Fission's router merges them by address."""
        until = now + lease_s(function)
        self.ends = [max(end, until) for end in self.ends]
        self.last_used = now
        if not self.ends:
            self.assume_busy_until(until)

    def assume_busy_until(self, until: float) -> None:
        self.maybe_busy_until = max(self.maybe_busy_until, until)

    def are_taken_at(self, address: str) -> bool:
        return bool(self.ends) and self.address == address

    def is_overdue(self, now: float) -> bool:
        return bool(self.ends) and self.ends[0] <= now

    def expire(self, now: float) -> None:
        if self.function and self.is_overdue(now):
            self.ends = [end for end in self.ends if end > now]
            self.unknown_releases_until = now + 2 * lease_s(self.function)

    def use(self, now: float, wall_offset_s: float, closed: bool) -> Use:
        """The pod's use, in wall time. `wall_offset_s` is how far the wall clock is ahead of the monotonic one."""
        busy_until = self.maybe_busy_until if self.maybe_busy_until > now else 0.0
        if self.ends:
            busy_until = max(busy_until, self.ends[-1] + _REPORT_DELAY_S)

        def on_wall_clock(at: float) -> float:
            return round(at + wall_offset_s, 3) if at else 0.0

        return Use(len(self.ends), on_wall_clock(busy_until), on_wall_clock(self.last_used), closed)

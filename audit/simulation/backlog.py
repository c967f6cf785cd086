"""The model of a backlog: items flow in as they did, and each working pod takes them out at one rate."""

from bisect import bisect_right
from collections import deque
from math import floor, inf

from tidebook.audit.simulation.drain import Drain
from tidebook.audit.simulation.outcome import BacklogFigures
from tidebook.audit.simulation.tracks import Track

# Less than this is the noise of floating point.
_NOTHING = 1e-6


class Backlog:
    def __init__(self, track: Track, drain: Drain, now: float, ready: int) -> None:
        # False while the log that is simulated has a gap, whose time counts in no figure.
        self.on_record = True
        self._drain = drain
        self._now = now
        # Each is (until when, arrivals a second until then, the value to start again from then or None).
        self._flows: list[tuple[float, float, float | None]] = []
        for times, arrived, first_value in track.inflows:
            rates = (arrived[1:] - arrived[:-1]) / (times[1:] - times[:-1])
            self._flows.append((float(times[0]), 0.0, first_value))
            self._flows += [(at, rate, None) for at, rate in zip(times[1:].tolist(), rates.tolist(), strict=True)]
        self._flows.append((inf, 0.0, None))
        self._flow = 0
        # When each useful pod begins to work, in order.
        self._pods = [-inf] * min(ready, drain.most_pods)
        self._waiting = 0.0
        # (when, how many) of the items that pods had taken by then, as far back as any still counts.
        self._taken = deque([(now, 0.0)])
        self._in_whole_items = all((values == values.round()).all() for _, values, _ in track.stretches)
        self._fraction = 0.0
        self._peak = self._item_seconds = self._items = 0.0

    @property
    def is_empty(self) -> bool:
        return self._size() < _NOTHING

    def scale(self, replicas: int, ready_at: float, now: float) -> None:
        """Any new pods will be ready at that moment."""
        self.advance(now)
        useful = min(replicas, self._drain.most_pods)
        self._pods = self._pods[:useful] + [max(now, ready_at + self._drain.delay_s)] * (useful - len(self._pods))

    def read(self, now: float) -> float:
        """What a poll finds. A tenth of an item is one item at every tenth poll, or it would keep a pod for ever."""
        self.advance(now)
        size = 0.0 if self.is_empty else self._size()
        if not self._in_whole_items:
            return round(size, 6)
        whole = floor(size + self._fraction + _NOTHING)
        self._fraction += size - whole
        return float(whole)

    def figures(self, now: float) -> BacklogFigures:
        """Of the time since they were last asked for."""
        self.advance(now)
        left = self._size()
        figures = BacklogFigures.of(self._peak, self._item_seconds, self._items, left)
        self._peak, self._item_seconds, self._items = left, 0.0, left if self.on_record else 0.0
        return figures

    def advance(self, until: float) -> None:
        while True:
            ends_at, inflow, restart = self._flows[self._flow]
            if ends_at <= self._now:
                self._flow += 1
                if restart is not None:
                    self._restart(restart)
            elif self._now >= until:
                return
            else:
                working = bisect_right(self._pods, self._now)
                joins_at = self._pods[working] if working < len(self._pods) else inf
                self._run(min(until, ends_at, joins_at), inflow, working * self._drain.rate)

    def _restart(self, value: float) -> None:
        self._waiting = value
        self._taken = deque([(self._now, 0.0)])
        self._items += value
        self._peak = max(self._peak, value)

    def _run(self, until: float, inflow: float, capacity: float) -> None:
        """Goes on to that moment at these rates, or only until nothing waits."""
        if self._waiting > _NOTHING and capacity > inflow:
            until = min(until, self._now + max(self._waiting / (capacity - inflow), 0.001))
        elapsed_s = until - self._now
        taken = min(capacity * elapsed_s, self._waiting + inflow * elapsed_s)
        if self.on_record:
            # An item that is taken counts for a known time more, which is added at once.
            waiting = self._waiting + (inflow * elapsed_s - taken) / 2
            self._item_seconds += waiting * elapsed_s + taken * self._drain.linger_s
            self._items += inflow * elapsed_s
        self._waiting += inflow * elapsed_s - taken
        self._now = until
        self._taken.append((until, self._taken[-1][1] + taken))
        while len(self._taken) > 1 and self._taken[1][0] <= until - self._drain.linger_s:
            self._taken.popleft()
        if self.on_record:
            self._peak = max(self._peak, self._size())

    def _size(self) -> float:
        """The items that wait, and those that have been taken and still count."""
        if len(self._taken) == 1:
            return max(0.0, self._waiting)
        (first_at, first), (second_at, second) = self._taken[0], self._taken[1]
        share = max(0.0, self._now - self._drain.linger_s - first_at) / (second_at - first_at)
        return max(0.0, self._waiting + self._taken[-1][1] - first - share * (second - first))

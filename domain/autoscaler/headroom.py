"""`overload-budget`: learns how much room above the load keeps the time overloaded within the budget.

The headroom is a weighted sum of five grounds. Each second of overload raises the weights of the grounds that were
large when the pods should have been ordered, and each second without lowers them, in the budget's proportion. That is
a quantile regression of the load one start time ahead. Only arithmetic that IEEE 754 defines exactly is used.
"""

import math
from copy import deepcopy
from operator import mul
from typing import NamedTuple

from msgspec import Struct, field

from tidebook.domain.autoscaler.policy import Situation
from tidebook.domain.autoscaler.settings import MAX_COUNT
from tidebook.domain.autoscaler.steady import Limits

# It learns, and its peaks move, once in each slot.
SLOT_S = 120
_SLOTS_IN_HOUR = 3600 // SLOT_S
# In each slot the recent mean moves this share of the way to the load, and the older peak keeps this share.
_RECENT_RATE, _OLDER_KEEPS = 0.18, 0.996
# What one overload adds to the weight of the largest ground. One lasts a pod's start time, or about a minute at least.
_LEARNING_RATE, _SHORTEST_OVERLOAD_S = 0.05, 60
# It begins with the headroom of a 70 % target.
_FIRST_WEIGHTS = 3 / 7, 0.0, 0.0, 0.0, 0.0
_MOST_WEIGHT = 10.0
# A pod is added once so much of it would be used, and goes at the lower share. So noise at the edge moves none.
_ADD_AT, _DROP_AT = 0.2, 0.1


class Grounds(NamedTuple):
    """In the unit of the load."""

    load: float
    # How far it is above its mean of the last ten minutes or so.
    rise: float
    # How far it is below the last hour's peak, and below an older peak that fades by half in six hours.
    hour: float
    older: float
    # How far it is below the load that came within a pod's start time, an hour ago.
    hourly: float


class Slot(Struct, array_like=True):
    """What has been measured since the last slot ended."""

    ends_at: float
    seconds: int = 0
    load_seconds: float = 0.0
    # The time with too few ready pods, and the part of that in which it had not asked for enough in time.
    overloaded_s: int = 0
    mistaken_s: int = 0
    # How long it slept before its first sample in this slot.
    slept_s: int = 0

    @property
    def mean(self) -> float:
        return self.load_seconds / self.seconds if self.seconds else 0.0


class Headroom(Struct):
    metric: str
    slot: Slot
    weights: Grounds = Grounds(*_FIRST_WEIGHTS)
    # The load that it was last asked about, and the count that this and its headroom ask for.
    sized: float = 0.0
    pods: int = 0
    recent: float | None = None
    # The mean of each slot of the last hour, and the loads that the last three grounds are of.
    means: list[float] = field(default_factory=lambda: [0.0] * _SLOTS_IN_HOUR)
    peaks: tuple[float, float, float] = 0.0, 0.0, 0.0
    # The grounds at the end of each slot, as far back as a pod takes to start.
    earlier: list[Grounds] = []
    # The policy's counts of that time, each with when it began. The last is in force.
    asked: list[tuple[float, int]] = []
    # The last second that was measured, whether it had load, and the last in which requests may have queued.
    counted_to: int = 0
    was_loaded: bool = False
    queued_at: int = 0
    # Over about the last day.
    measured_s: float = 0.0
    overloaded_s: float = 0.0

    @classmethod
    def start(cls, workload: Situation, now: float) -> "Headroom":
        return cls(workload.settings.metric, Slot(now + SLOT_S), counted_to=int(now) - 1)

    def measure(self, load: float, second: int, workload: Situation, is_run: bool, can_queue: bool) -> None:
        """The load stands for the seconds since the last. After a silence it does so only with `is_run`."""
        elapsed_s, slot = second - self.counted_to, self.slot
        if elapsed_s <= 0:
            return
        if not is_run and elapsed_s > workload.settings.stale_after:
            # A workload that sleeps has no samples. Any other silence is not known to be idle.
            slot.slept_s += 0 if self.was_loaded else elapsed_s - 1
            elapsed_s = 1
        self.counted_to, self.was_loaded = second, load > 0
        total = workload.settings.total
        capacity = workload.ready * total * (1 + 1e-9)
        if load > capacity:
            slot.overloaded_s += elapsed_s
            # Pods that it asked for in time and did not get, as under max-scale or a pin, are no lack of headroom.
            if load > self._asked_in_time(workload, second) * total * (1 + 1e-9):
                slot.mistaken_s += elapsed_s
            if can_queue:
                # A queue is no demand, and must not be remembered as a peak.
                self.queued_at, load = second, max(capacity, total)
        elif can_queue and second <= self.queued_at + workload.settings.panic_window:
            load = min(load, slot.mean or total)
        slot.seconds += elapsed_s
        slot.load_seconds += load * elapsed_s

    def _asked_in_time(self, workload: Situation, now: float) -> int:
        """How many pods would be ready if the policy alone set the count."""
        least = MAX_COUNT
        for since, count in reversed(self.asked):
            least = min(least, count)
            if since <= now - workload.start_time - 1:
                return least
        return 0

    def note_advice(self, count: int, now: float) -> None:
        if not self.asked or self.asked[-1][1] != count:
            self.asked.append((now, count))

    def grounds(self, load: float) -> Grounds:
        rise = 0.0 if self.recent is None else max(0.0, load - self.recent)
        hour, older, hourly = self.peaks
        return Grounds(load, rise, max(0.0, hour - load), max(0.0, older - load), max(0.0, hourly - load))

    def sized_for(self, load: float) -> float:
        return load + math.fsum(map(mul, self.weights, self.grounds(load)))

    @property
    def wakes_at(self) -> float | None:
        """With no load, when to look again whether last hour's is about to come back."""
        return self.slot.ends_at if self.weights.hourly and any(self.means) else None

    def count(self, load: float, workload: Situation, now: float) -> int:
        if now >= self.slot.ends_at:
            self._end_slot(workload, now)
        self.sized = load
        wanted = min(self.sized_for(load) / workload.settings.total, MAX_COUNT)
        self.pods = min(max(self.pods, math.ceil(wanted - _ADD_AT)), math.ceil(wanted - _DROP_AT))
        return self.pods

    def changes_at(self, workload: Situation, now: float, within_s: float) -> float | None:
        """When it will go from some pods to none, or from none to some, if no more load comes."""
        future, at = deepcopy(self), now
        while bool(future.count(0.0, workload, at)) == bool(self.pods):
            at = future.slot.ends_at
            if at > now + within_s:
                return None
            if self.pods:
                future.measure(0.0, int(at), workload, is_run=True, can_queue=False)
        return at

    def limits(self, load: float, total: float) -> Limits:
        """Between which loads around this one the count stands, until the slot ends."""
        weights, wanted = self.weights, self.sized_for(load) / total
        falling = weights.hour + weights.older + weights.hourly
        steepest = max(1 + weights.load + weights.rise, falling) * (1 + 1e-5)
        to_add, to_drop = self.pods + _ADD_AT - wanted, wanted - (self.pods - 1 + _DROP_AT)
        if 1 + weights.load >= falling:
            # More load then never asks for less.
            return Limits(load - to_drop * total / steepest, load + to_add * total / steepest)
        room = min(to_add, to_drop) * total / steepest
        return Limits(load - room, load + room)

    def _end_slot(self, workload: Situation, now: float) -> None:
        slot, start_s = self.slot, workload.start_time
        missed = int((now - slot.ends_at) // SLOT_S)
        self.slot = Slot(slot.ends_at + SLOT_S * (missed + 1))
        while len(self.asked) > 1 and self.asked[1][0] < now - start_s - SLOT_S:
            del self.asked[0]
        self._learn(slot, workload.settings.overload_budget or 0.0, start_s)

        # A slot with no sample had no load if the workload slept. Otherwise the last measured one stands in for it.
        mean = slot.mean if slot.seconds or not self.was_loaded else self.means[-1]
        unmeasured = mean if self.was_loaded and not slot.slept_s else 0.0
        # They are followed for up to two days, by when all has faded.
        loads = [*[unmeasured] * min(missed, 1440), mean]
        recent, older = mean if self.recent is None else self.recent, self.peaks[1]
        for load in loads:
            recent += _RECENT_RATE * (load - recent)
            older = max(load, older * _OLDER_KEEPS)
        self.recent = recent
        self.means = [*self.means, *loads][-_SLOTS_IN_HOUR:]
        ahead = 1 + math.ceil(min(start_s, 1800) / SLOT_S)
        self.peaks = max(self.means), older, max(self.means[:ahead])
        self.earlier = [*self.earlier, self.grounds(mean)][-max(1, ahead - 1) :]

    def _learn(self, slot: Slot, budget: float, start_s: float) -> None:
        if self.earlier and (largest := max(self.earlier[0])):
            overloads = (slot.mistaken_s - budget * slot.seconds) / max(start_s, _SHORTEST_OVERLOAD_S)
            step = _LEARNING_RATE * overloads / largest
            pairs = zip(self.weights, self.earlier[0], strict=True)
            self.weights = Grounds(*(min(max(0.0, weight + step * ground), _MOST_WEIGHT) for weight, ground in pairs))
        keeps = max(0.0, 1 - (slot.seconds + slot.slept_s) / 86400)
        self.measured_s = self.measured_s * keeps + slot.seconds + slot.slept_s
        self.overloaded_s = self.overloaded_s * keeps + slot.overloaded_s

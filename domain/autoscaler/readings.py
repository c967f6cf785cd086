"""The latest value of a signal that is sampled by name, and whether that is still fresh.

A policy expects a sample each second, and a signal may be read far less often. So each value is held, and given to the
policy once a second, until the next replaces it or it grows stale.
"""

from msgspec import Struct

from tidebook.domain.autoscaler.carried_load import CARRY_S
from tidebook.domain.autoscaler.events import SignalChanged, SignalHealth
from tidebook.domain.autoscaler.signal import MAX_VALUE, Signal
from tidebook.domain.observations import Sample


class Readings(Struct, kw_only=True):
    # A silence counts from here at the earliest: no value could be expected before.
    awaited_since: float
    # The time and the value of each source's latest sample. The signal is their sum.
    sources: dict[str, tuple[float, float]] = {}
    value: float = 0.0
    # When that was taken. Zero if there has been none.
    valued_at: float = 0.0
    # The latest value that was not partial.
    complete: float = 0.0
    # These four are as the latest sample gave them.
    has_value: bool = False
    problem: str = ""
    partial: bool = False
    most_pods: int | None = None
    # When the policy's windows began.
    windows_from: float = 0.0
    # The last second for which the policy has had its sample.
    held_to: int = 0
    # What is on record, and since when it has been silent.
    health: SignalHealth = "ok"
    recorded_problem: str = ""
    silent_since: float = 0.0

    def take(self, sample: Sample, now: float) -> None:
        at = min(sample.at, now)
        known_at, known = self.sources.get(sample.source, (0.0, 0.0))
        if at < known_at:
            return
        self.has_value, self.problem, self.partial = sample.value is not None, sample.problem, sample.partial
        if sample.value is None:
            self.sources[sample.source] = at, known
            if not sample.problem:
                self.awaited_since = now
            return
        # A source that has stopped still counts for a time, as its load need not have stopped with it.
        self.sources = {name: latest for name, latest in self.sources.items() if at - latest[0] <= CARRY_S}
        self.sources[sample.source] = at, sample.value
        self.value = min(MAX_VALUE, sum(value for _, value in self.sources.values()))
        if sample.partial:
            # The part that is missing may have the rest of the load.
            self.value = max(self.value, self.complete)
        else:
            self.complete = self.value
        self.valued_at = max(at, self.valued_at)
        self.most_pods = sample.most_pods

    def forget(self, now: float) -> None:
        self.has_value, self.problem = False, ""
        self.value = self.complete = self.valued_at = 0.0
        self.awaited_since = now

    def is_fresh(self, signal: Signal, now: float) -> bool:
        return self.has_value and now <= round(self.valued_at + signal.stale_after, 3)

    def seconds_to_hold(self, signal: Signal, last: int) -> range:
        """The seconds up to `last` that the value stands for and the policy has not had. Each is returned once."""
        first = self.held_to + 1
        self.held_to = max(self.held_to, last)
        if not self.has_value:
            return range(0)
        return range(first, min(last, int(self.valued_at + signal.stale_after)) + 1)

    def judge(self, signal: Signal, window_s: float, now: float) -> tuple[SignalHealth, str]:
        """Its health at this moment, and the problem that goes with it."""
        if self.is_fresh(signal, now):
            # A partial value with no problem is from pods of which some are too young to be measured.
            return "partial" if self.partial and self.problem else "ok", self.problem
        problem = "" if self.has_value else self.problem
        if self.health in ("silent", "fallback"):
            falls_back = signal.fallback and (self.health == "fallback" or now >= self.fallback_at(window_s))
            return "fallback" if falls_back else "silent", problem
        if problem or now >= self._silent_at(signal):
            return "silent", problem
        return self.health, self.recorded_problem

    def deadlines(self, signal: Signal, window_s: float) -> list[float]:
        """When its freshness or its health changes, if no sample comes."""
        times = [self._silent_at(signal)]
        if self.has_value:
            times.append(round(self.valued_at + signal.stale_after + 0.001, 3))
        if signal.fallback and self.health == "silent":
            times.append(self.fallback_at(window_s))
        return times

    def record(self, event: SignalChanged, now: float) -> None:
        if self.health not in ("silent", "fallback"):
            self.silent_since = now
        self.health, self.recorded_problem = event.health, event.problem

    def _silent_at(self, signal: Signal) -> float:
        return round(max(self.valued_at, self.awaited_since) + signal.stale_after + 0.001, 3)

    def fallback_at(self, window_s: float) -> float:
        return round(max(self.silent_since, self.awaited_since) + window_s, 3)

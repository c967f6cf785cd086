"""The interface of a policy: samples go in, and a count of pods comes out. This is the whole public Python API."""

import math
from abc import abstractmethod
from typing import Annotated, Protocol, Self

from msgspec import Meta, Struct

from tidebook.domain.autoscaler.settings import MAX_COUNT, Settings
from tidebook.domain.observations import Count, Sample, Seconds, Text

__all__ = ["Advice", "Band", "Outlook", "Policy", "Sample", "Settings", "Situation"]

TICK_S = 2
_Finite = Annotated[float, Meta(ge=-1e300, le=1e300)]
_NotNegative = Annotated[float, Meta(ge=0)]


class Situation(Protocol):
    """What a policy may read of its workload."""

    @property
    def settings(self) -> Settings: ...

    @property
    def ready(self) -> int: ...

    @property
    def desired(self) -> int:
        """The count in force, before bounds; negative until there is one."""

    @property
    def start_time(self) -> float:
        """Seconds from ordering a pod to its being ready: the median of the last five. Zero until one is known."""

    @property
    def reads_backlog(self) -> bool:
        """Whether the decider is behind. An urgent sample may then come ahead of many that were taken before it."""


class Advice(Struct, kw_only=True, gc=False):
    at: float
    desired: Count
    # A code for the rule that settled the count.
    reason: Text
    observed_stable: _Finite
    observed_panic: _Finite
    # The ready pods that it was worked out with.
    ready: Count
    panic: bool = False
    # Spare capacity beyond the target burst. While it is negative, the gateway stays in the path.
    excess_burst: Annotated[int, Meta(ge=-MAX_COUNT, le=MAX_COUNT)] = 0
    # The load that a jump was sized from.
    sustained: float | None = None
    # Nothing will change before the next input, so the ticks can stop.
    settled: bool = False
    # When to be asked again, even if that is between two ticks or the ticks have stopped.
    next_at: Seconds | None = None
    # With a count of 0: the last pod need not have been active for a stable window.
    at_once: bool = False


class Band(Struct, gc=False):
    """The load of each second, summed over its sources, within which a policy's advice stands."""

    low: _NotNegative
    high: _NotNegative
    until: _NotNegative = math.inf
    # The longest that a source may then go without a sample, if that is less than `stale-after`.
    patience_s: _NotNegative = math.inf


class Outlook(Struct):
    """What a policy adds to an explanation."""

    # When each thing that keeps the count up will end, if no more load comes.
    ends: dict[str, float] = {}
    missing_seconds: int = 0
    # Sources whose last load is carried although they have stopped reporting.
    silent: list[str] = []


def excess_burst(settings: Settings, ready: int, load: float) -> int:
    """The capacity that the ready pods have to spare, beyond the load and the target burst."""
    if settings.target_burst_capacity <= 0:
        return int(settings.target_burst_capacity)
    spare = ready * settings.total - settings.target_burst_capacity - load
    return math.floor(max(-MAX_COUNT, min(spare, MAX_COUNT)))


class Policy(Struct):
    """A policy's fields are its whole memory, and are saved with each snapshot.

    It must be deterministic: no clock, no randomness and no I/O.
    """

    @classmethod
    @abstractmethod
    def start(cls, workload: Situation, now: float) -> Self: ...

    @abstractmethod
    def record(self, sample: Sample, workload: Situation, now: float) -> bool:
        """Takes in a sample. Returns True to be asked for advice at once, ahead of the tick."""

    @abstractmethod
    def advise(self, workload: Situation, now: float) -> Advice | None:
        """Called every two seconds. None means no data: the count in force is kept."""

    def reconfigure(self, workload: Situation, now: float) -> None:
        """Called after the settings have changed."""

    def band(self, workload: Situation, load: float, now: float) -> Band | None:
        """Lets the ticks be left out while the load is steady. Asked just after advice, with the latest load.

        While each source sends at most one sample a second and their sum stays in the band, no advice may differ from
        this one in `desired`, `panic`, `settled`, `at_once`, the sign of `excess_burst`, or whether it has a `next_at`.
        `record` still gets each sample, and the last tick is made. The policy's fields must then be what they would
        have been after all of the ticks. This call must not change them.
        """
        return None

    def record_all(self, samples: list[Sample], workload: Situation, times: list[float]) -> None:
        """Within a band, takes in a run of one source's samples, each with its `now`. Override it only for speed."""
        for sample, now in zip(samples, times, strict=True):
            self.record(sample, workload, now)

    def steady_until(self, workload: Situation, now: float) -> float:
        """A simpler `band`, which only simulations use: until when its advice stands if there is no more load."""
        return now

    def rest(self, workload: Situation, at: float) -> None:
        """In a simulation, takes the place of a sample of no load in each second up to `at`, within a band."""

    def outlook(self, workload: Situation, now: float) -> Outlook:
        return Outlook()

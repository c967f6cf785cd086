"""What a simulation counts, and why that may be doubted."""

import math
from array import array
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field
from msgspec.structs import asdict


class Count(NamedTuple):
    """The pods from this moment on."""

    at: float
    ordered: int
    ready: int


class Doubt(NamedTuple):
    """A reason to distrust an estimate."""

    text: str
    # It makes the estimate worthless, not just rough.
    fatal: bool


class BacklogFigures(Struct):
    """Amounts are in the signal's own unit."""

    peak: float
    # How long an item was in the backlog on average, by Little's law.
    mean_wait_s: float
    # What is still there at the end.
    left: float

    @classmethod
    def of(cls, peak: float, item_seconds: float, items: float, left: float) -> "BacklogFigures":
        mean_wait_s = item_seconds / items if items else 0.0
        return cls(round(float(peak), 1), round(float(mean_wait_s), 2), round(float(left), 1))


class Outcome(Struct):
    requests: int = 0
    # Requests that arrived while no pod was ready.
    cold_starts: int = 0
    # Requests that found the queue full, or timed out in it.
    refused: int = 0
    pod_starts: int = 0
    # From each pod's start to its end, and the part of that in which it was ready and had no request.
    pod_seconds: float = 0.0
    idle_pod_seconds: float = 0.0
    # The time with more load than the ready pods can take.
    overloaded_s: float = 0.0
    scale_changes: int = 0
    # How long each request that had to wait did so, in seconds.
    waits: "array[float]" = field(default_factory=lambda: array("d"))
    # The same for a simulation of rates: each wait, and how many requests had it.
    shared_waits: list[tuple[float, float]] = []
    # The load times its seconds, without any wait, and the part of that which was above the ready pods' capacity.
    load: float = 0.0
    excess: float = 0.0

    @property
    def waiting_s(self) -> float:
        return math.fsum([*self.waits, *(wait * count for wait, count in self.shared_waits)])

    def wait_at(self, percentile: float) -> float:
        """A percentile of the waits of all requests, including those that did not wait."""
        longer = int(self.requests * (100 - percentile) / 100)
        shared = np.array(self.shared_waits).reshape(-1, 2)
        waits = np.concatenate([self.waits, shared[:, 0]])
        longest_first = np.argsort(-waits)
        counts = np.concatenate([np.ones(len(self.waits)), shared[:, 1]])[longest_first]
        index = np.searchsorted(np.cumsum(counts), longer, side="right")
        return float(waits[longest_first[index]]) if index < len(waits) else 0.0


def total(outcomes: Iterable[Outcome]) -> Outcome:
    sums = asdict(Outcome())
    for outcome in outcomes:
        for name, value in asdict(outcome).items():
            sums[name] += value
    return Outcome(**sums)

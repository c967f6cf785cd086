"""A trace once it is read: each workload's requests or rates, and what had to be assumed to get them."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tidebook.domain.errors import BadInput

# The limit for one workload. Its requests are all in memory while it is simulated, at 100 bytes each.
MAX_REQUESTS = 10_000_000
# A trace whose times count only from its own start is put at 2024-01-01T00:00:00Z.
ORIGIN = 1_704_067_200
# A time below this, about three years, counts from the trace's start and is no Unix time.
RELATIVE_BELOW_S = 1e8

Floats = NDArray[np.float64]


class Requests(NamedTuple):
    # Unix seconds, in order.
    arrivals: Floats
    durations: Floats


class WorkloadTrace(NamedTuple):
    name: str
    # The arrival of each request. With `counts`, the start of each minute that has requests.
    times: Floats
    durations: Floats
    counts: NDArray[np.int64] | None = None

    @property
    def size(self) -> int:
        return len(self.times) if self.counts is None else int(self.counts.sum())

    def requests(self, seed: int) -> Requests:
        if self.counts is None:
            return Requests(self.times, self.durations)
        return _placed(self.name, seed, self.times, np.full(len(self.times), 60.0), self.counts, self.durations)


class RateTrace(NamedTuple):
    name: str
    # Where each step begins, and where the last one ends.
    edges: Floats
    # Requests a second. NaN where that is not known.
    rates: Floats
    durations: Floats

    @property
    def size(self) -> int:
        return round(np.nansum(self.rates * np.diff(self.edges)))

    def requests(self, seed: int) -> Requests:
        """What a step has beyond a whole number of requests is carried over to the next."""
        lengths = np.diff(self.edges)
        counts = np.diff(np.round(np.nancumsum(self.rates * lengths)), prepend=0).astype(np.int64)
        return _placed(self.name, seed, self.edges[:-1], lengths, counts, self.durations)


def _placed(
    name: str, seed: int, starts: Floats, lengths: Floats, counts: NDArray[np.int64], durations: Floats
) -> Requests:
    """Each request at random within its step."""
    if counts.sum() > MAX_REQUESTS:
        raise BadInput(
            f"{name} has {counts.sum():,} requests, and at most {MAX_REQUESTS:,} can be simulated one by one. "
            "Take a shorter time, or choose other workloads with --workload."
        )
    random = np.random.default_rng([seed, *blake2b(name.encode(), digest_size=8).digest()])
    offsets = random.integers(60_000, size=counts.sum()) / 1000 * np.repeat(lengths / 60, counts)
    return Requests(np.sort(np.repeat(starts, counts) + offsets), np.repeat(durations, counts))


class Trace(NamedTuple):
    format: str
    start: float
    end: float
    # In order of name.
    loads: Sequence[WorkloadTrace | RateTrace]
    assumptions: list[str]

"""A trace once it is read: each workload's requests, and what had to be assumed to get them."""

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
        if self.size > MAX_REQUESTS:
            raise BadInput(
                f"{self.name} has {self.size:,} requests, and at most {MAX_REQUESTS:,} can be simulated. "
                "Take fewer minutes, or choose other workloads with --workload."
            )
        random = np.random.default_rng([seed, *blake2b(self.name.encode(), digest_size=8).digest()])
        arrivals = np.repeat(self.times, self.counts) + random.integers(60_000, size=self.size) / 1000
        return Requests(np.sort(arrivals), np.repeat(self.durations, self.counts))


class Trace(NamedTuple):
    format: str
    start: float
    end: float
    # In order of name.
    loads: list[WorkloadTrace]
    assumptions: list[str]

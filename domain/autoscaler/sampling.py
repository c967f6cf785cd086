"""How many pods to scrape, and what their answers say of the whole workload."""

import math
from collections.abc import Sequence
from operator import attrgetter

from msgspec import Struct

# 1.96² × 100 / 5²: a margin of 5 at 95 % confidence, where the pods' variance is 100.
_SPREAD = 15.3664
_LOADS = attrgetter("concurrency", "proxied_concurrency", "rps", "proxied_rps")


class Stat(Struct, gc=False):
    """One pod's answer. A metric that its source does not have is None."""

    pod: str = ""
    concurrency: float | None = None
    proxied_concurrency: float | None = None
    rps: float | None = None
    proxied_rps: float | None = None
    uptime_s: float = 0.0
    timestamp: int = 0

    @property
    def loads(self) -> tuple[float | None, ...]:
        return self.concurrency, self.proxied_concurrency, self.rps, self.proxied_rps


def sample_size(pods: int) -> int:
    return pods if pods <= 3 else math.ceil(pods * _SPREAD / (pods + _SPREAD - 1))


def extrapolate(stats: Sequence[Stat], pods: int) -> Stat:
    """The whole workload's load: the mean of the pods that answered, times the number of pods."""
    concurrency, proxied_concurrency, rps, proxied_rps = zip(*map(_LOADS, stats), strict=True)
    return Stat(
        "service-scraper",
        _whole(concurrency, pods),
        _whole(proxied_concurrency, pods),
        _whole(rps, pods),
        _whole(proxied_rps, pods),
    )


def _whole(loads: Sequence[float | None], pods: int) -> float | None:
    known = len(loads) - loads.count(None)
    return math.fsum(filter(None, loads)) / known * pods if known else None

"""How many pods to scrape, and what their answers say of the whole workload."""

from collections.abc import Sequence
from math import ceil, fsum

from msgspec import Struct

# 1.96² × 100 / 5²: a margin of 5 at 95 % confidence, where the pods' variance is 100.
_SPREAD = 15.3664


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
    return pods if pods <= 3 else ceil(pods * _SPREAD / (pods + _SPREAD - 1))


def extrapolate(stats: Sequence[Stat], pods: int) -> Stat:
    """The whole workload's load: the mean of the pods that answered, times the number of pods."""
    concurrency, proxied_concurrency, rps, proxied_rps = [], [], [], []
    # It is spelled out because it runs for every scrape, and a loop over the metrics takes three times as long.
    for stat in stats:
        if stat.concurrency is not None:
            concurrency.append(stat.concurrency)
        if stat.proxied_concurrency is not None:
            proxied_concurrency.append(stat.proxied_concurrency)
        if stat.rps is not None:
            rps.append(stat.rps)
        if stat.proxied_rps is not None:
            proxied_rps.append(stat.proxied_rps)
    return Stat(
        "service-scraper",
        fsum(concurrency) / len(concurrency) * pods if concurrency else None,
        fsum(proxied_concurrency) / len(proxied_concurrency) * pods if proxied_concurrency else None,
        fsum(rps) / len(rps) * pods if rps else None,
        fsum(proxied_rps) / len(proxied_rps) * pods if proxied_rps else None,
    )

"""Makes the endpoints by which a pod is asked for its load, or for its page of metrics."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from tidebook.domain.autoscaler.sampling import Stat
from tidebook.domain.observations import MAX_LOAD
from tidebook.infra.knative import stats
from tidebook.infra.platform.base import Tunnel
from tidebook.infra.platform.workloads import MetricSource
from tidebook.infra.scraping import prometheus
from tidebook.infra.scraping.endpoint import Endpoint, Network
from tidebook.infra.scraping.polling import HttpClient, KeepAliveClient
from tidebook.infra.scraping.tunnel import TunnelClient


class ScrapeClient(Network):
    """Reads from pods, directly or through the API server's tunnel."""

    def __init__(
        self, clock: Callable[[], float], tunnel: Tunnel | None = None, http: HttpClient | None = None
    ) -> None:
        """`clock` times the rates of counters, so it must be monotonic."""
        super().__init__(TunnelClient(tunnel) if tunnel else http or KeepAliveClient())
        self.clock = clock

    async def aclose(self) -> None:
        self.sweep.close()
        self.http.close()
        # The requests that were cancelled let go of their connections in the next turn.
        await asyncio.sleep(0)

    def load_of(self, source: MetricSource, address: str, keep: bool = False) -> "LoadEndpoint":
        """`keep` is for a port that serves only metrics.

        On the callers' port a kept connection would take a worker, perhaps the only one. There each request has
        a connection of its own, and scrapes that overlap share one request.
        """
        return LoadEndpoint(self, source, address, keep, shared=not keep)

    def load_behind(self, source: MetricSource, service: str) -> "LoadEndpoint":
        """Each request has a new connection, or the Service would keep choosing the same pod."""
        return LoadEndpoint(self, replace(source, passthrough=False), service, keep=False, shared=False)

    def page_of(self, address: str, path: str, keep: bool) -> "PageEndpoint":
        return PageEndpoint(self, MetricSource(format="prometheus", path=path), address, keep, shared=True)


class Page(NamedTuple):
    body: bytes
    # When it came, on the client's clock.
    at: float


class PageEndpoint(Endpoint[Page]):
    """A pod's Prometheus text."""

    __slots__ = ()
    _network: ScrapeClient

    def _read(self, body: bytes) -> Page:
        return Page(body, self._network.clock())


class LoadEndpoint(Endpoint[Stat]):
    __slots__ = ("_counter",)
    _network: ScrapeClient

    def __init__(self, client: ScrapeClient, source: MetricSource, address: str, keep: bool, shared: bool) -> None:
        super().__init__(client, source, address, keep, shared)
        # The pod's request count and when that was read, to make a rate of.
        self._counter: tuple[float, float] | None = None

    def _read(self, body: bytes) -> Stat:
        stat = stats.decode_stat(body) if self._source.format == "knative" else self._read_prometheus(body)
        for load in stat.loads:
            if load and not 0 < load <= MAX_LOAD:
                raise ValueError("its load is negative, too large or not a number")
        return stat

    def _read_prometheus(self, body: bytes) -> Stat:
        source = self._source
        stat = Stat()
        if source.concurrency:
            stat.concurrency = prometheus.total(body, source.concurrency, source.path)
        if source.requests:
            count = prometheus.total(body, source.requests, source.path)
            now = self._network.clock()
            last_count, last_at = self._counter or (count, now)
            self._counter = count, now
            # The first reading gives no rate, and neither does one after the counter was reset.
            has_rate = now > last_at and count >= last_count
            stat.rps = (count - last_count) / (now - last_at) if has_rate else None
        return stat

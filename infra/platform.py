"""What the roles need of the place where pods run. None of it depends on the log or the bus."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import Literal, NamedTuple

from aiohttp import ClientResponse
from msgspec import Struct

from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.commands import Scale
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import Executor, LoadSource, RouteState
from tidebook.domain.overrides import Override
from tidebook.domain.pool.observations import Load
from tidebook.domain.target import Target, Verdict
from tidebook.infra import prometheus
from tidebook.infra.pools import Pool, PoolPods
from tidebook.infra.traffic import PodTraffic

# Gets a path from a pod's metrics address, where that cannot be connected to.
Tunnel = Callable[[str, str], AbstractAsyncContextManager[ClientResponse]]


class Pod(NamedTuple):
    name: str
    # host:port
    address: str
    metrics_address: str
    started_at: float


class MetricSource(Struct, frozen=True, kw_only=True):
    """How a workload's pods tell their load."""

    format: Literal["knative", "prometheus"]
    path: str = "/metrics"
    # With Prometheus text: gauges that add up to the concurrency, and counters of requests.
    concurrency: tuple[str, ...] = ()
    requests: tuple[str, ...] = ()
    # Where a mesh hides the pods: host:port of a Service in front of their metrics, and its name.
    service: str | None = None
    service_host: str = ""
    mesh: Literal["auto", "enabled", "disabled"] = "auto"
    passthrough: bool = False
    # The gauges include the scrape that reads them, so an idle pod says 1.
    counts_scrape: bool = False

    def check(self, settings: Settings) -> None:
        needed, series = ("requests", self.requests) if settings.metric == "rps" else ("concurrency", self.concurrency)
        if self.format == "prometheus" and not series:
            raise BadInput(f"metrics.{needed} must name the series to read, since metric is {settings.metric}.")
        if self.format == "knative" and (self.concurrency or self.requests):
            raise BadInput("metrics names series, which only `format: prometheus` has.")
        for text in (*self.concurrency, *self.requests):
            try:
                prometheus.selector(text)
            except ValueError as error:
                raise BadInput(f"metrics: {error}.") from None


class Workload(Struct, frozen=True, kw_only=True):
    name: str
    settings: Settings
    hosts: tuple[str, ...] = ()
    load_from: LoadSource = "gateway"
    metrics: MetricSource | None = None
    executor: Executor = "local"
    # None if another system is its executor.
    target: Target | None = None
    overrides: tuple[Override, ...] = ()
    # False for one that is refused but has been served: its traffic must still flow.
    scaled: bool = True
    # False after a bad edit. The log's settings then stand, and `settings` are only the best at hand.
    settings_valid: bool = True
    established: bool = False
    ready: tuple[Pod, ...] = ()
    problems: dict[str, str] = {}
    route: RouteState = "ready"
    proxying: bool = True
    # host:port by which its traffic enters.
    entrance: str | None = None
    entrance_host: str = ""

    @property
    def asleep(self) -> bool:
        return not self.ready and not (self.target and self.target.replicas)

    @property
    def scraped(self) -> bool:
        return self.scaled and self.metrics is not None and (self.settings.scraped or self.executor == "shadow")

    @property
    def pods_count_proxied(self) -> bool:
        """Whether the pods' load includes the gateway's requests, with no way to tell them apart."""
        if self.metrics is None:
            return self.load_from != "gateway" and self.settings.scraped
        return self.scraped and self.metrics.format == "prometheus"


class Platform(ABC):
    # Set if it has pools.
    pool_pods: PoolPods

    def __init__(self) -> None:
        self.workloads: dict[str, Workload] = {}
        self.pools: dict[str, Pool] = {}
        # Names that were once ours. They are remembered so that a restart cannot miss a removal.
        self.removed: set[str] = set()
        # The gateway's requests in flight, for each pod that it still uses.
        self.in_flight: Callable[[], Mapping[str, int]] | None = None
        # What the gateway has seen of each of those pods.
        self.traffic: Callable[[], Mapping[str, PodTraffic]] | None = None
        # Whether any workload that is neither in `workloads` nor pending has been deleted.
        self.lists_all = False
        self.pending: set[str] = set()
        self.tunnel: Tunnel | None = None
        # Tells this process's keeper of a pool's pod that has loaded, ahead of the write that tells everyone.
        self.on_loaded: Callable[[str, str, Load], None] = lambda pool, pod, load: None
        self._listeners: list[Callable[[str], None]] = []

    @contextmanager
    def watch(self, listener: Callable[[str], None]) -> Iterator[None]:
        """Calls the listener with each workload's and pool's name now, and again whenever it changes or goes."""
        self._listeners.append(listener)
        try:
            for name in (*self.workloads, *self.pools, *self.removed):
                listener(name)
            yield
        finally:
            self._listeners.remove(listener)

    def find(self, name: str) -> Workload | Pool | None:
        return self.workloads.get(name) or self.pools.get(name)

    def update(self, name: str, found: Workload | Pool | None) -> None:
        if found == self.find(name) and (found or name in self.removed):
            return
        self.removed.discard(name)
        if isinstance(found, Pool):
            self.pools[name] = found
        elif found:
            self.workloads[name] = found
        else:
            self.workloads.pop(name, None)
            self.pools.pop(name, None)
            self.removed.add(name)
        for listener in self._listeners:
            listener(name)

    def full_host(self, host: str, caller: str | None) -> str:
        """What a host name means to the caller at that address."""
        return host

    async def wait_until_unrouted(self, gateway: socket.socket) -> None:  # noqa: B027
        """Waits until the platform sends no more traffic to this process's gateway, which listens on that socket."""

    async def turn(self, urgent: bool) -> None:  # noqa: B027
        """Waits until the platform's rate limit allows a command."""

    @abstractmethod
    async def apply(self, command: Scale) -> Verdict:
        """Makes the write of `domain.target.apply`, atomically. An exception means: try again."""

    @abstractmethod
    async def add_override(self, name: str, override: Override) -> None:
        """Makes the write of `domain.overrides.add`, atomically."""

    @abstractmethod
    async def wake(self, name: str, mark: str) -> None:
        """Makes the write of `domain.target.wake`, atomically."""

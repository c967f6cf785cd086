"""The interface between the roles and the place where pods run. It depends on neither the log nor the bus."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from aiohttp import ClientResponse

from tidebook.domain.autoscaler.signal import Signal
from tidebook.domain.commands import Scale
from tidebook.domain.overrides import Override
from tidebook.domain.pool.observations import CodeLoad
from tidebook.domain.target import Verdict
from tidebook.infra.platform.inventory import Inventory
from tidebook.infra.platform.pools import PoolPods
from tidebook.infra.platform.traffic import PodTraffic
from tidebook.infra.platform.workloads import Workload
from tidebook.infra.signals.reading import NoData, Reading

# Takes a pod's metrics address and a path, and makes the GET. It is for pods that cannot be connected to directly.
Tunnel = Callable[[str, str], AbstractAsyncContextManager[ClientResponse]]


class Postponed(Exception):
    """A count cannot be lowered yet, as it is not known which pods should go."""


@dataclass
class Hooks:
    """Callbacks by which the roles of one process reach the platform, or each other, without the cluster."""

    # The gateway's requests in flight, for each pod that it still uses.
    in_flight: Callable[[], Mapping[str, int]] | None = None
    # The gateway's request counts for each of those pods.
    traffic: Callable[[], Mapping[str, PodTraffic]] | None = None
    # Tells this process's pool leader that a pod has loaded its code, ahead of the write that tells everyone.
    on_loaded: Callable[[str, str, CodeLoad], None] = lambda pool, pod, load: None


class Platform(ABC):
    """Makes the guarded writes. Its inventory lists the workloads and pools that can be written to."""

    # Only a platform with pools sets this.
    pool_pods: PoolPods
    # Whether `full_host` completes a host that has no dot.
    has_short_hosts = False

    def __init__(self) -> None:
        self.inventory = Inventory()
        self.hooks = Hooks()
        self.tunnel: Tunnel | None = None

    def full_host(self, host: str, caller: str | None) -> str:
        """Resolves a short host name as the caller at that IP address would."""
        return host

    def gateways(self, own_address: str) -> list[str] | None:
        """host:port of the peer port of every gateway, ready or not. None if they are not known yet.

        `own_address` is that of the gateway that asks, for a platform that has no other way to know of it.
        """
        return []

    async def wait_until_unrouted(self, ip: str, port: int) -> None:  # noqa: B027
        """Waits until the platform sends no more traffic to this process's gateway, which listens there."""

    async def turn(self, urgent: bool) -> None:  # noqa: B027
        """Waits until the platform's rate limit allows a command."""

    async def read_signal(self, workload: Workload, signal: Signal) -> Reading:
        """Reads the pods' CPU or memory, or a metric of the platform's own. Raises NoData."""
        raise NoData(f"this platform has no {signal.kind}")

    @abstractmethod
    async def apply(self, command: Scale) -> Verdict:
        """Makes the write of `domain.target.apply`, atomically. An exception means: try again."""

    @abstractmethod
    async def add_override(self, name: str, override: Override) -> None:
        """Makes the write of `domain.overrides.add`, atomically."""

    @abstractmethod
    async def wake(self, name: str, mark: str) -> None:
        """Makes the write of `domain.target.wake`, atomically."""

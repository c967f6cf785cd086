"""What the roles need of the place where pods run. None of it depends on the log or the bus."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from aiohttp import ClientResponse

from tidebook.domain.commands import Scale
from tidebook.domain.overrides import Override
from tidebook.domain.pool.observations import CodeLoad
from tidebook.domain.target import Verdict
from tidebook.infra.platform.inventory import Inventory
from tidebook.infra.platform.pools import PoolPods
from tidebook.infra.platform.traffic import PodTraffic

# Gets a path from a pod's metrics address, where that cannot be connected to.
Tunnel = Callable[[str, str], AbstractAsyncContextManager[ClientResponse]]


@dataclass
class Hooks:
    """What the roles of this process tell the platform, or each other, without going through the cluster."""

    # The gateway's requests in flight, for each pod that it still uses.
    in_flight: Callable[[], Mapping[str, int]] | None = None
    # What the gateway has seen of each of those pods.
    traffic: Callable[[], Mapping[str, PodTraffic]] | None = None
    # Tells this process's pool leader that a pod has loaded its code, ahead of the write that tells everyone.
    on_loaded: Callable[[str, str, CodeLoad], None] = lambda pool, pod, load: None


class Platform(ABC):
    """Makes the guarded writes. What there is to write to is in its inventory."""

    # Set if it has pools.
    pool_pods: PoolPods

    def __init__(self) -> None:
        self.inventory = Inventory()
        self.hooks = Hooks()
        self.tunnel: Tunnel | None = None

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

"""How the role `gateway` is put together. `wiring.py` gives it the platform and a reporter."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial

from prometheus_client import REGISTRY

from tidebook.app.config.address import Address
from tidebook.app.web.server import listen
from tidebook.consumers.gateway.gateway import Gateway
from tidebook.consumers.pools.leader import PoolLeader
from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import Clock, Role
from tidebook.infra.platform.base import Platform
from tidebook.infra.runtime import telemetry

# Waits until a server has no more requests to finish.
Drain = Callable[[], Awaitable[None]]


@dataclass(frozen=True)
class GatewayOptions:
    address: Address


@dataclass(frozen=True)
class WiredGateway:
    # By the name that health checks show: `gateway`, and the background work that it needs.
    roles: dict[str, Role]
    # To be awaited in this order when the process stops.
    drains: list[Drain]


class GatewayWiring:
    def __init__(self, options: GatewayOptions, stack: AsyncExitStack) -> None:
        """Takes the ports, before the platform is opened. They are closed with `stack`."""
        self._listener = stack.enter_context(listen("gateway", *options.address))

    async def wire(
        self, platform: Platform, reporter: Reporter, clock: Clock, instance: str, leader: PoolLeader | None
    ) -> WiredGateway:
        gateway = Gateway(platform, reporter, clock, instance, self._listener, leader)
        _export_traffic_metrics(gateway, platform)
        # Callers keep arriving until no Service routes here.
        drains: list[Drain] = [partial(platform.wait_until_unrouted, self._listener), gateway.drain]
        return WiredGateway({"gateway": gateway.run}, drains)


def _export_traffic_metrics(gateway: Gateway, platform: Platform) -> None:
    REGISTRY.register(telemetry.InFlight(gateway.in_flight))
    REGISTRY.register(telemetry.Traffic(lambda: platform.hooks.traffic() if platform.hooks.traffic else {}))

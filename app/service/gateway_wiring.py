"""How the role `gateway` is put together. `wiring.py` gives it the platform and a reporter."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from prometheus_client import REGISTRY

from tidebook.app.config.address import Address
from tidebook.app.config.gateway import ProxySettings
from tidebook.app.service import haproxy_wiring
from tidebook.app.web.server import listen
from tidebook.consumers.gateway.builtin import BuiltinProxy
from tidebook.consumers.gateway.gateway import Gateway
from tidebook.consumers.gateway.haproxy import HAProxyProxy
from tidebook.consumers.gateway.proxy import Proxy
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
    # Where other gateways reach this one. The port may be 0, for any.
    peer_address: Address | None = None
    proxy: ProxySettings = field(default_factory=ProxySettings)
    # Where an HAProxy runs that something else starts and stops.
    haproxy_folder: Path | None = None
    # That of local workloads. None in a cluster.
    state_folder: Path | None = None


@dataclass(frozen=True)
class WiredGateway:
    # By the name that health checks show: `gateway`, and the background work that it needs.
    roles: dict[str, Role]
    # To be awaited in this order when the process stops.
    drains: list[Drain]


class GatewayWiring:
    def __init__(self, options: GatewayOptions, stack: AsyncExitStack) -> None:
        """Takes the ports, before the platform is opened. They are closed with `stack`."""
        self._options = options
        self._stack = stack
        self._haproxy = None
        peer = options.peer_address
        if options.proxy.name == "haproxy":
            self._haproxy = haproxy_wiring.prepare(
                options.address, peer, options.proxy, options.haproxy_folder, options.state_folder, stack
            )
        else:
            self._listener = stack.enter_context(listen("gateway", *options.address))
            self._peer_listener = stack.enter_context(listen("peer", *peer)) if peer else None

    async def wire(
        self, platform: Platform, reporter: Reporter, clock: Clock, instance: str, leader: PoolLeader | None
    ) -> WiredGateway:
        gateway = Gateway(platform, reporter, clock, instance, await self._proxy(leader))
        _export_traffic_metrics(gateway, platform)
        # Callers keep arriving until no Service routes here.
        ip, port = haproxy_wiring.bind_of("gateway", self._options.address)
        drains: list[Drain] = [partial(platform.wait_until_unrouted, str(ip), port), gateway.drain]
        return WiredGateway({"gateway": gateway.run}, drains)

    async def _proxy(self, leader: PoolLeader | None) -> Proxy:
        if not self._haproxy:
            return BuiltinProxy(self._listener, leader, self._peer_listener)
        await self._haproxy.open()
        self._stack.push_async_callback(self._haproxy.stop)
        return HAProxyProxy(self._haproxy, leader)


def _export_traffic_metrics(gateway: Gateway, platform: Platform) -> None:
    REGISTRY.register(telemetry.InFlight(gateway.in_flight))
    REGISTRY.register(telemetry.Traffic(lambda: platform.hooks.traffic() if platform.hooks.traffic else {}))

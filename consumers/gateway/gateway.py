"""The gateway: a router, and the proxy that moves its bytes.

It needs only the platform, so it serves while the log and the bus are away.
"""

import socket

from tidebook.consumers.gateway.builtin import BuiltinProxy
from tidebook.consumers.gateway.proxy import Proxy
from tidebook.consumers.gateway.router import Router
from tidebook.consumers.pools.leader import PoolLeader
from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import Beat, Clock
from tidebook.infra.platform.base import Platform


class Gateway:
    def __init__(
        self,
        platform: Platform,
        reporter: Reporter,
        clock: Clock,
        source: str,
        proxy: Proxy | socket.socket,
        leader: PoolLeader | None = None,
    ) -> None:
        """Given a socket, it serves that with the built-in proxy."""
        self.proxy = proxy if isinstance(proxy, Proxy) else BuiltinProxy(proxy, leader)
        self.router = Router(platform, reporter, clock, source, self.proxy)

    async def run(self, beat: Beat) -> None:
        await self.router.run(beat)

    async def drain(self) -> None:
        await self.proxy.drain(self.router.drain_timeout())

    def in_flight(self) -> dict[str, int]:
        return self.router.in_flight()

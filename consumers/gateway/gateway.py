"""The gateway: a router, and the proxy that moves its bytes.

It needs only the platform, so it serves while the log and the bus are away.
"""

import secrets

from tidebook.consumers.gateway.peer_client import PeerClient
from tidebook.consumers.gateway.proxy import Proxy
from tidebook.consumers.gateway.router import Router
from tidebook.consumers.gateway.sharing import Sharing
from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import Beat, Clock
from tidebook.infra.platform.base import Platform


class Gateway:
    def __init__(self, platform: Platform, reporter: Reporter, clock: Clock, source: str, proxy: Proxy) -> None:
        self.proxy = proxy
        self._platform = platform
        self._peers = PeerClient()
        self._sharing = None
        if self.proxy.peer_address:
            self._sharing = Sharing(secrets.token_hex(8), self.proxy, self._list_gateways, self._peers.ask)
        self.router = Router(platform, reporter, clock, source, self.proxy, self._sharing)

    async def run(self, beat: Beat) -> None:
        try:
            await self.router.run(beat)
        finally:
            await self._peers.aclose()

    async def drain(self) -> None:
        if self._sharing:
            await self._sharing.leave()
        await self.proxy.drain(self.router.drain_timeout())

    def in_flight(self) -> dict[str, int]:
        return self.router.in_flight()

    def _list_gateways(self) -> list[str] | None:
        return self._platform.gateways(self.proxy.peer_address or "")

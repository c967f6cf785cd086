"""The gateway's server. It needs only the platform, so it serves while the log and the bus are away."""

import socket

from aiohttp import web

from tidebook.consumers.gateway import functions
from tidebook.consumers.gateway.lane import QueueFull, QueueTimeout, Ticket
from tidebook.consumers.gateway.router import Router
from tidebook.consumers.listener import Listener
from tidebook.consumers.pools.keeper import Keeper
from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import Beat, Clock
from tidebook.infra import telemetry
from tidebook.infra.fission.executor_api import Refusal
from tidebook.infra.platform import Platform
from tidebook.infra.proxy import ACTIVATOR, MAX_LINE_BYTES, PROBE_HEADER, PodBroke, PodUnreachable, Proxy


class Gateway:
    def __init__(
        self,
        platform: Platform,
        reporter: Reporter,
        clock: Clock,
        source: str,
        listener: socket.socket,
        keeper: Keeper | None = None,
    ) -> None:
        self._platform, self._keeper = platform, keeper
        self._listener = Listener(listener, self._handle, clock)
        self.router = Router(platform, reporter, clock, source)

    async def run(self, beat: Beat) -> None:
        self._proxy = Proxy()
        try:
            async with self._listener.serving(max_field_size=MAX_LINE_BYTES, max_line_size=MAX_LINE_BYTES):
                await self.router.run(beat)
        finally:
            await self._proxy.close()

    async def drain(self) -> None:
        await self._listener.drain(self.router.drain_timeout())

    def in_flight(self) -> dict[str, int]:
        return self.router.in_flight()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.headers.get(PROBE_HEADER) == ACTIVATOR:
            return web.Response(text=ACTIVATOR)
        host = request.headers.get("Host", "").lower()
        host = (host if host.endswith("]") else host.rpartition(":")[0] or host).rstrip(".")
        name = self._platform.full_host(host, request.remote)
        name = name if name in self.router.workloads or name in self.router.functions else "*"
        if workload := self.router.workloads.get(name):
            ticket = self.router.admit(workload)
            response = await self._forward(request, ticket)
            # A caller that keeps its connection would go on coming here after the workload has been handed back.
            if not ticket.lane.workload.scaled:
                response.force_close()
            return response
        if (function := self.router.functions.get(name)) and self._keeper:
            return await self._call(request, self._keeper, *function)
        usual = "Unless `hosts` says otherwise, each has NAME.NAMESPACE."
        return _refuse(404, "unknown_host", f"No workload has the host {host!a}. {usual}")

    async def _call(self, request: web.BaseRequest, keeper: Keeper, pool: str, function: str) -> web.StreamResponse:
        try:
            return await functions.call(keeper, self._platform.pools[pool], function, request, self._proxy)
        except Refusal as refusal:
            return _refuse(refusal.status, "function", str(refusal))

    async def _forward(self, request: web.BaseRequest, ticket: Ticket) -> web.StreamResponse:
        lane, exchange, broke = ticket.lane, self._proxy.exchange(request), False
        name, settings = lane.workload.name, lane.workload.settings
        try:
            while True:
                async with ticket as pod:
                    try:
                        return await exchange.send(pod.address)
                    except PodUnreachable:
                        lane.avoid(pod)
                    except PodBroke:
                        # Once only: it may be this very request that brings pods down.
                        if broke or not exchange.repeatable:
                            text = f"The pod {pod.name} closed the connection without an answer."
                            return _refuse(502, "pod_broke", text)
                        broke = True
                        lane.avoid(pod)
        except QueueFull:
            return _refuse(503, "queue_full", f"{settings.queue_depth} requests are already waiting for {name}.")
        except QueueTimeout:
            what = "had room" if lane.workload.ready else "became ready"
            return _refuse(504, "queue_timeout", f"No pod of {name} {what} within {settings.queue_timeout:g} s.")


def _refuse(status: int, cause: str, text: str) -> web.Response:
    telemetry.REQUESTS.labels(cause).inc()
    return web.Response(status=status, text=text + "\n", headers={"Retry-After": "1"} if status == 503 else None)

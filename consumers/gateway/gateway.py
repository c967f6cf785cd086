"""The gateway's server: it finds the workload for a request's host, waits for a slot on a pod, and forwards it.

It needs only the platform, so it serves while the log and the bus are away.
"""

import socket

from tidebook.consumers.gateway.functions import Functions
from tidebook.consumers.gateway.request_queue import QueueFull, QueueTimeout, Ticket
from tidebook.consumers.gateway.router import Router
from tidebook.consumers.pools.leader import PoolLeader
from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import Beat, Clock
from tidebook.infra.fission.executor_api import ApiError
from tidebook.infra.http.caller import Caller, Request
from tidebook.infra.http.pods import PodConnections, PodUnreachable
from tidebook.infra.http.port import Port, share_of_files
from tidebook.infra.http.proxy import ACTIVATOR, PROBE_HEADER, Exchange, PodBroke, PodTimedOut, Timeouts
from tidebook.infra.platform.base import Platform
from tidebook.infra.runtime import telemetry

# Callers may take this share of the limit on open files, and their connections to pods as much again.
FILES_SHARE = 5 / 16
_PROBE = PROBE_HEADER.lower().encode()


class Gateway:
    def __init__(
        self,
        platform: Platform,
        reporter: Reporter,
        clock: Clock,
        source: str,
        listener: socket.socket,
        leader: PoolLeader | None = None,
    ) -> None:
        self._platform = platform
        self._port = Port(listener, FILES_SHARE)
        self.router = Router(platform, reporter, clock, source)
        self._functions = None if leader is None else Functions(leader, platform.inventory, self.router.calls)

    async def run(self, beat: Beat) -> None:
        self._pods = PodConnections(share_of_files(FILES_SHARE))
        try:
            async with self._port.serving(lambda: Caller(self._port, self._handle)):
                await self.router.run(beat)
        finally:
            self._pods.close_all()

    async def drain(self) -> None:
        await self._port.drain(self.router.drain_timeout())

    def in_flight(self) -> dict[str, int]:
        return self.router.in_flight()

    async def _handle(self, request: Request) -> None:
        if ACTIVATOR.encode() in request.head.values(_PROBE):
            request.respond(200, ACTIVATOR)
            return
        host = _host_without_port(request)
        exchange = Exchange(request, self._pods)
        await exchange.hold_body()
        router = self.router
        route = self._platform.full_host(host, request.caller.address)
        if route not in router.workloads and route not in router.functions:
            route = "*"
        if workload := router.workloads.get(route):
            await self._forward(exchange, router.admit(workload))
        elif route in router.functions and self._functions:
            pool, function = router.functions[route]
            try:
                await self._functions.call(self._platform.inventory.pools[pool], function, exchange)
            except ApiError as error:
                _refuse(request, error.status, "function", str(error))
        else:
            hint = "Unless `hosts` says otherwise, each has NAME.NAMESPACE."
            _refuse(request, 404, "unknown_host", f"No workload has the host {host[:253]!a}. {hint}")

    async def _forward(self, exchange: Exchange, ticket: Ticket) -> None:
        """Tries pods until one answers, or tells the caller why none did."""
        request = exchange.request
        queue = ticket.queue
        name = queue.workload.name
        settings = queue.workload.settings
        a_pod_broke = a_pod_refused = False
        # A caller that keeps its connection would go on coming here after the workload has been handed back.
        request.keep_alive = request.keep_alive and queue.workload.scaled
        try:
            while True:
                async with ticket as pod:
                    try:
                        await exchange.send(pod.address, Timeouts(*settings.timeouts), queue.traffic[pod.name])
                        return
                    except PodUnreachable:
                        a_pod_refused = True
                        queue.avoid(pod)
                    except PodBroke:
                        # It is repeated only once, as it may be this very request that brings pods down.
                        if a_pod_broke or not exchange.repeatable:
                            raise
                        a_pod_broke = True
                        queue.avoid(pod)
        except PodBroke as fault:
            _refuse(request, 502, "pod_broke", f"The pod {pod.name} {fault}.")
        except PodTimedOut as fault:
            _refuse(request, 504, "pod_timeout", f"The pod {pod.name} {fault}.")
        except QueueFull:
            _refuse(request, 503, "queue_full", f"{settings.queue_depth} requests are already waiting for {name}.")
        except QueueTimeout:
            if not queue.workload.ready:
                awaited = "became ready"
            elif a_pod_refused:
                awaited = "had room and took the connection"
            else:
                awaited = "had room"
            _refuse(request, 504, "queue_timeout", f"No pod of {name} {awaited} within {settings.queue_timeout:g} s.")


def _host_without_port(request: Request) -> str:
    host = request.host.decode(errors="replace").lower()
    # The colons of an IPv6 address in brackets are no port's.
    if not host.endswith("]"):
        host = host.rpartition(":")[0] or host
    return host.rstrip(".")


def _refuse(request: Request, status: int, cause: str, text: str) -> None:
    telemetry.REQUESTS.labels(cause).inc()
    request.respond(status, text + "\n")

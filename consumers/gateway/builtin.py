"""The built-in proxy's server: it finds the workload for a request, waits for a slot on a pod, and forwards it."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from tidebook.consumers.gateway.functions import Functions
from tidebook.consumers.gateway.hosts import MAX_HOST_LENGTH
from tidebook.consumers.gateway.request_queue import PEER, QueueFull, QueueTimeout, RequestQueues, Ticket
from tidebook.consumers.gateway.router import Router
from tidebook.consumers.pools.leader import PoolLeader
from tidebook.infra.fission.executor_api import ApiError
from tidebook.infra.http.caller import Caller, Request
from tidebook.infra.http.pods import PodConnections, PodUnreachable
from tidebook.infra.http.port import Port, reachable_address, share_of_files
from tidebook.infra.http.proxy import (
    ACTIVATOR,
    PROBE_HEADER,
    REPORT_HEADER,
    ROUTE_HEADER,
    Exchange,
    PodBroke,
    PodTimedOut,
    Timeouts,
)
from tidebook.infra.platform.callers import WATCH_LAG_S
from tidebook.infra.platform.workloads import Pod
from tidebook.infra.runtime import telemetry

# Callers may take this share of the limit on open files, and their connections to pods as much again.
FILES_SHARE = 5 / 16
_POLL_S = 0.05
_PROBE = PROBE_HEADER.lower().encode()
_REPORT = REPORT_HEADER.lower().encode()
_ROUTE = ROUTE_HEADER.lower().encode()


class BuiltinProxy(RequestQueues):
    def __init__(
        self, listener: socket.socket, leader: PoolLeader | None = None, peer_listener: socket.socket | None = None
    ) -> None:
        super().__init__()
        self._port = Port(listener, FILES_SHARE)
        self._peer_port = peer_listener and Port(peer_listener, FILES_SHARE)
        self._leader = leader
        self.peer_address = reachable_address(peer_listener) if peer_listener else None

    @asynccontextmanager
    async def serving(self, router: Router) -> AsyncIterator[None]:
        self._router = router
        inventory = router.platform.inventory
        self._functions = None if self._leader is None else Functions(self._leader, inventory, router.calls)
        self._pods = PodConnections(share_of_files(FILES_SHARE))
        async with AsyncExitStack() as stack:
            stack.callback(self._pods.close_all)
            await stack.enter_async_context(_serving(self._port, self._handle))
            if self._peer_port:
                await stack.enter_async_context(_serving(self._peer_port, self._handle_peer))
            yield

    async def drain(self, timeout_s: float) -> None:
        deadline = asyncio.get_running_loop().time() + timeout_s
        await self._port.drain(timeout_s)
        # The peer port stays open, as the others need to know which requests are still in the pods.
        if self._peer_port:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await self._peer_port.until_quiet()

    async def _handle(self, request: Request) -> None:
        if ACTIVATOR.encode() in request.head.values(_PROBE):
            request.respond(200, ACTIVATOR)
            return
        host = _host_without_port(request)
        caller = request.caller.address
        exchange = Exchange(request, self._pods)
        await exchange.hold_body()
        pattern, name = await self._router.hosts.find_soon(host, caller) or ("", "")
        pool = self._router.platform.inventory.pools.get(name)
        if queue := self.queues.get(name):
            callers = queue.workload.callers
            if callers and not callers.admits(caller) and not await callers.admits_soon(caller):
                _refuse(request, 403, "forbidden", f"The NetworkPolicies of {name} do not admit the caller {caller}.")
                return
            await self._forward(exchange, Ticket(self.queues.get(name, queue)))
        elif pool and self._functions:
            try:
                await self._functions.call(pool, pool.hosts[pattern], exchange)
            except ApiError as error:
                _refuse(request, error.status, "function", str(error))
        else:
            hint = "Unless `hosts` says otherwise, each has NAME.NAMESPACE."
            _refuse(request, 404, "unknown_host", f"No workload has the host {host[:MAX_HOST_LENGTH]!a}. {hint}")

    async def _handle_peer(self, request: Request) -> None:
        """The gateway that passed the request on has found its workload, and has checked its caller."""
        caller = (request.caller.address or "").removeprefix("::ffff:")
        if caller not in self.peers:
            request.keep_alive = False
            request.respond(403, f"This port is for other gateways, and {caller} is not known as one.\n")
            return
        if request.head.values(_REPORT):
            request.respond(200, self._router.peer_report().decode())
            return
        exchange = Exchange(request, self._pods, from_peer=True)
        await exchange.hold_body()
        name = b"".join(request.head.values(_ROUTE)).decode(errors="replace")
        for _ in range(round(WATCH_LAG_S / _POLL_S)):
            if queue := self.queues.get(name):
                await self._forward(exchange, Ticket(queue))
                return
            await asyncio.sleep(_POLL_S)
        _refuse(request, 404, "unknown_host", f"There is no workload {name[:MAX_HOST_LENGTH]!a}.")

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
                        if pod.name == PEER:
                            await exchange.pass_to(pod.address, name)
                        else:
                            traffic = queue.counts.traffic[pod.name]
                            await exchange.send(pod.address, Timeouts(*settings.timeouts), traffic)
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
            _refuse(request, 502, "pod_broke", f"{_described(pod)} {fault}.")
        except PodTimedOut as fault:
            _refuse(request, 504, "pod_timeout", f"{_described(pod)} {fault}.")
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


def _serving(port: Port, handle: Callable[[Request], Awaitable[None]]) -> AbstractAsyncContextManager[None]:
    return port.serving(partial(Caller, port, handle))


def _described(pod: Pod) -> str:
    return f"The gateway {pod.address}" if pod.name == PEER else f"The pod {pod.name}"


def _host_without_port(request: Request) -> str:
    host = request.host.decode(errors="replace").lower()
    # The colons of an IPv6 address in brackets are no port's.
    if not host.endswith("]"):
        host = host.rpartition(":")[0] or host
    return host.rstrip(".")


def _refuse(request: Request, status: int, cause: str, text: str) -> None:
    telemetry.GATEWAY_ERRORS.labels(cause).inc()
    request.respond(status, text + "\n")

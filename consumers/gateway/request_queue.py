"""The built-in proxy's request queues: which pod each request goes to, and who waits. There are no sockets here."""

import asyncio
import math
from collections import OrderedDict
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from tidebook.consumers.gateway.counts import RequestCounts
from tidebook.consumers.gateway.proxy import Proxy, Route
from tidebook.infra.platform.workloads import Pod, Workload

if TYPE_CHECKING:
    from tidebook.consumers.gateway.router import Router

# A pod that refused a connection is left alone this long. By then its end has usually been noticed.
AVOID_S = 0.5
# The name of the `Pod` that stands for another gateway. No real pod can have it.
PEER = "(peer)"


class QueueFull(Exception):
    pass


class QueueTimeout(Exception):
    pass


class RequestQueue:
    def __init__(self, counts: RequestCounts, is_stalled: Callable[[], bool]) -> None:
        self.counts = counts
        self._is_stalled = is_stalled
        self._route = Route(counts.workload, {})
        # The ready pods, least recently chosen first.
        self._pods: dict[str, Pod] = {}
        # By address.
        self._avoided: set[str] = set()
        # A future for each waiting request, first in line first. Any of them can leave in constant time.
        self._waiting: OrderedDict[asyncio.Future[Pod], None] = OrderedDict()

    @property
    def workload(self) -> Workload:
        return self.counts.workload

    def update(self, route: Route) -> None:
        self._route = route
        self._pods = {pod.name: pod for pod in route.workload.ready}
        self._serve_waiting()
        self.counts.route_applied()

    async def acquire(self, deadline: float, is_retry: bool = False) -> Pod:
        """A slot on a pod, to be given back with `release`. Raises QueueFull, or TimeoutError at the deadline.

        A request that is retried, because its pod failed, keeps its place at the front.
        """
        pod = None if self._waiting else self._take_slot()
        if pod:
            return pod
        if len(self._waiting) >= self.workload.settings.queue_depth and not is_retry:
            raise QueueFull
        turn: asyncio.Future[Pod] = asyncio.get_running_loop().create_future()
        self._waiting[turn] = None
        self._waiting.move_to_end(turn, last=not is_retry)
        self.counts.change_waiting(1)
        try:
            async with asyncio.timeout_at(deadline):
                return await turn
        except BaseException:
            if turn in self._waiting:
                self._leave(turn)
            elif not turn.cancelled():
                # Its turn came just as its caller left.
                self.release(turn.result())
            raise

    def release(self, pod: Pod) -> None:
        if pod.name == PEER:
            self.counts.change_passed(-1)
        else:
            self.counts.end(pod.name)
        self._serve_waiting()

    def avoid(self, pod: Pod) -> None:
        if pod.address not in self._avoided:
            self._avoided.add(pod.address)
            asyncio.get_running_loop().call_later(AVOID_S, self._stop_avoiding, pod.address)

    def _stop_avoiding(self, address: str) -> None:
        self._avoided.remove(address)
        self._serve_waiting()

    def _take_slot(self) -> Pod | None:
        """Takes a slot on the pod with the fewest requests, or else with the peer. None if there is no room."""
        slots = self._route.slots
        if slots is not None and self._is_stalled():
            return None
        in_flight = self.counts.in_flight
        usable: Iterable[str] = self._pods
        if self._avoided:
            usable = [name for name, pod in self._pods.items() if pod.address not in self._avoided]
        if slots is not None:
            usable = [name for name in usable if in_flight[name] < slots.get(name, 0)]
        name = min(usable, key=in_flight.__getitem__, default=None)
        if name is None:
            return self._take_peer_slot()
        self.counts.begin(name)
        pod = self._pods[name] = self._pods.pop(name)
        return pod

    def _take_peer_slot(self) -> Pod | None:
        peer = self._route.peer
        if peer is None or peer.address in self._avoided:
            return None
        if self.counts.passed >= (math.inf if peer.slots is None else peer.slots):
            return None
        self.counts.change_passed(1)
        return Pod(PEER, peer.address, "", 0.0)

    def _leave(self, turn: "asyncio.Future[Pod]") -> None:
        del self._waiting[turn]
        self.counts.change_waiting(-1)

    def _serve_waiting(self) -> None:
        while self._waiting:
            turn = next(iter(self._waiting))
            if not turn.cancelled():
                pod = self._take_slot()
                if pod is None:
                    return
                turn.set_result(pod)
            self._leave(turn)


class Ticket:
    """One request in a queue. `async with ticket as pod` waits for a slot, holds it, and gives it back.

    It raises QueueFull or QueueTimeout. After a pod has failed, enter it once more for another.
    """

    def __init__(self, queue: RequestQueue) -> None:
        self.queue = queue
        self._deadline = asyncio.get_running_loop().time() + queue.workload.settings.queue_timeout
        self._pod: Pod | None = None
        self._tries = 0
        queue.counts.arrive()

    async def __aenter__(self) -> Pod:
        self._tries += 1
        try:
            # Unreachable pods that have room cause no wait that could time out, so the deadline is checked here too.
            if self._tries > 2 and asyncio.get_running_loop().time() >= self._deadline:
                raise TimeoutError
            self._pod = await self.queue.acquire(self._deadline, is_retry=self._tries > 1)
        except QueueFull:
            self.queue.counts.meter.overflowed += 1
            raise
        except TimeoutError:
            self.queue.counts.meter.timed_out += 1
            raise QueueTimeout from None
        return self._pod

    async def __aexit__(self, *_: object) -> None:
        if self._pod:
            self.queue.release(self._pod)


class RequestQueues(Proxy):
    """A queue for each route. By itself it is a proxy for a simulation, whose requests are `Ticket`s."""

    def __init__(self) -> None:
        self.queues: dict[str, RequestQueue] = {}
        self.peers: frozenset[str] = frozenset()
        # Those of removed workloads, for as long as a request holds on to them.
        self._removed: WeakValueDictionary[str, RequestQueue] = WeakValueDictionary()

    def serving(self, router: "Router") -> AbstractAsyncContextManager[object]:
        return nullcontext()

    def set_route(self, route: Route, counts: RequestCounts) -> None:
        name = route.workload.name
        queue = self.queues.get(name) or self._removed.pop(name, None)
        if queue is None or queue.counts is not counts:
            queue = RequestQueue(counts, self.is_stalled)
        self.queues[name] = queue
        queue.update(route)

    def remove_route(self, name: str) -> None:
        queue = self._removed[name] = self.queues.pop(name)
        queue.update(Route(queue.workload, {}))

    def set_host(self, host: str, name: str | None) -> None:
        """It keeps no copy, as it can ask the router."""

    def set_peers(self, ips: frozenset[str]) -> None:
        self.peers = ips

    async def settle(self) -> None:
        """Each change is in force at once."""

    async def drain(self, timeout_s: float) -> None:
        """It has no callers of its own."""

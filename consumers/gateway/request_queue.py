"""One workload's requests in the gateway: which pod each goes to, who waits, and how many there are."""

import asyncio
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable

from tidebook.consumers.gateway.meter import Meter
from tidebook.consumers.role import Clock
from tidebook.infra.platform.traffic import PodTraffic
from tidebook.infra.platform.workloads import Pod, Workload

# A pod that refused a connection is left alone this long. By then its end has usually been noticed.
AVOID_S = 0.5


class QueueFull(Exception):
    pass


class QueueTimeout(Exception):
    pass


class RequestQueue:
    def __init__(self, workload: Workload, clock: Clock, on_stranded: Callable[["RequestQueue"], None]) -> None:
        """`on_stranded` is called when requests begin to wait with no ready pod."""
        self.workload = workload
        self.meter = Meter(clock)
        # Requests by pod. A pod that is no longer ready stays here, and in `traffic`, until its last request ends.
        self.in_flight: Counter[str] = Counter()
        self.traffic: defaultdict[str, PodTraffic] = defaultdict(PodTraffic)
        self._on_stranded = on_stranded
        # The ready pods, least recently chosen first.
        self._pods = {pod.name: pod for pod in workload.ready}
        self._avoided: set[str] = set()
        # A future for each waiting request, first in line first. Any of them can leave in constant time.
        self._waiting: OrderedDict[asyncio.Future[Pod], None] = OrderedDict()

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def stranded(self) -> bool:
        """Whether requests wait with no ready pod."""
        return bool(self._waiting) and not self._pods

    def update(self, workload: Workload) -> None:
        was_stranded = self.stranded
        self.workload = workload
        self._pods = {pod.name: pod for pod in workload.ready}
        for name in self.traffic.keys() - self._pods.keys() - self.in_flight.keys():
            del self.traffic[name]
        self._serve_waiting()
        if self.stranded and not was_stranded:
            self._on_stranded(self)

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
        self.meter.change(queued=1)
        if self.stranded and len(self._waiting) == 1:
            self._on_stranded(self)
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
        self.in_flight[pod.name] -= 1
        if not self.in_flight[pod.name]:
            del self.in_flight[pod.name]
            if pod.name not in self._pods:
                self.traffic.pop(pod.name, None)
        self.meter.change(forwarded=-1)
        self._serve_waiting()

    def avoid(self, pod: Pod) -> None:
        if pod.name not in self._avoided:
            self._avoided.add(pod.name)
            asyncio.get_running_loop().call_later(AVOID_S, self._stop_avoiding, pod.name)

    def _stop_avoiding(self, name: str) -> None:
        self._avoided.remove(name)
        self._serve_waiting()

    def _take_slot(self) -> Pod | None:
        """Takes a slot on the pod with the fewest requests. None if every pod is full."""
        usable = [name for name in self._pods if name not in self._avoided] if self._avoided else self._pods
        name = min(usable, key=self.in_flight.__getitem__, default=None)
        if name is None or 0 < self.workload.settings.container_concurrency <= self.in_flight[name]:
            return None
        self.in_flight[name] += 1
        self.meter.change(forwarded=1)
        pod = self._pods[name] = self._pods.pop(name)
        return pod

    def _leave(self, turn: "asyncio.Future[Pod]") -> None:
        del self._waiting[turn]
        self.meter.change(queued=-1)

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
        queue.meter.arrived += 1
        if not queue.workload.ready:
            queue.meter.cold_starts += 1

    async def __aenter__(self) -> Pod:
        self._tries += 1
        try:
            # Unreachable pods that have room cause no wait that could time out, so the deadline is checked here too.
            if self._tries > 2 and asyncio.get_running_loop().time() >= self._deadline:
                raise TimeoutError
            self._pod = await self.queue.acquire(self._deadline, is_retry=self._tries > 1)
        except QueueFull:
            self.queue.meter.overflowed += 1
            raise
        except TimeoutError:
            self.queue.meter.timed_out += 1
            raise QueueTimeout from None
        return self._pod

    async def __aexit__(self, *_: object) -> None:
        if self._pod:
            self.queue.release(self._pod)

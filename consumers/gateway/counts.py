"""One workload's requests in one gateway, as its proxy counts them. The router reports them as load."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Protocol

from tidebook.consumers.gateway.meter import Meter
from tidebook.consumers.role import Clock
from tidebook.infra.platform.traffic import PodTraffic
from tidebook.infra.platform.workloads import Workload


class Listener(Protocol):
    def on_load(self, counts: "RequestCounts") -> None:
        """A request is about to be counted."""

    def on_stranded(self, counts: "RequestCounts") -> None:
        """Requests begin to wait with no ready pod."""

    def on_released(self, counts: "RequestCounts") -> None:
        """Waiting requests have gone to pods that were not ready before."""


class RequestCounts:
    """A proxy in this process tells it of each change. One that is polled calls `observe`."""

    def __init__(self, workload: Workload, clock: Clock, listener: Listener) -> None:
        self.workload = workload
        self.meter = Meter(clock)
        self.waiting = 0
        # Requests by pod. A pod that is no longer ready stays here, and in `traffic`, until its last request ends.
        self.in_flight: Counter[str] = Counter()
        self.traffic: defaultdict[str, PodTraffic] = defaultdict(PodTraffic)
        # Requests that are with another gateway.
        self.passed = 0
        self._listener = listener
        self._in_pods = 0
        self._ready = {pod.name for pod in workload.ready}
        self._was_stranded = False
        self._peer_reports = False
        self._covers_peer = False
        # How many waited when the ready pods last changed, until the proxy has counted again.
        self._waiting_for_new_pods = 0

    @property
    def stranded(self) -> bool:
        """Whether requests wait with no ready pod."""
        return bool(self.waiting) and not self._ready

    @property
    def idle(self) -> bool:
        return self.meter.idle and not self.passed

    def follow(self, workload: Workload, peer_reports: bool = False, covers_peer: bool = False) -> None:
        """Is called before the proxy is given a new route.

        With `peer_reports`, new requests go to a gateway that reports them as its load. With `covers_peer`, some go to
        one that cannot, so they are load here.
        """
        self.workload = workload
        self._peer_reports = peer_reports
        self._covers_peer = covers_peer
        self._ready = {pod.name for pod in workload.ready}
        self._waiting_for_new_pods = self.waiting
        self._forget_pods()
        self._recount()

    def arrive(self, count: int = 1) -> None:
        self._listener.on_load(self)
        if not self._peer_reports:
            self.meter.arrived += count
            if not self._ready:
                self.meter.cold_starts += count

    def change_waiting(self, by: int) -> None:
        self.waiting += by
        self._recount()

    def change_passed(self, by: int) -> None:
        self.passed += by
        self._recount()

    def begin(self, pod: str) -> None:
        self.in_flight[pod] += 1
        self._in_pods += 1
        self.meter.passed_on += 1
        self._recount()

    def end(self, pod: str) -> None:
        self.in_flight[pod] -= 1
        self._in_pods -= 1
        if not self.in_flight[pod]:
            del self.in_flight[pod]
            if pod not in self._ready:
                self.traffic.pop(pod, None)
        self._recount()

    def route_applied(self) -> None:
        """The waiting requests have taken what slots the last route gave them."""
        waiting_before = self._waiting_for_new_pods
        self._waiting_for_new_pods = 0
        if self.waiting < waiting_before and self._in_pods:
            self._listener.on_released(self)

    def observe(
        self,
        waiting: int,
        in_pods: Mapping[str, int],
        passed: int = 0,
        arrived: int = 0,
        sent: int = 0,
        timed_out: int = 0,
        overflowed: int = 0,
        seconds: tuple[float, float, float] = (0.0, 0.0, 0.0),
        period_s: float = 0.0,
    ) -> None:
        """The first three are the requests of this moment. The others are what has been added since the last call.

        `seconds` are the request-seconds that were spent waiting, in pods and with another gateway, in the
        `period_s` since then by the proxy's clock.
        """
        in_flight = +Counter(in_pods)
        if waiting or in_flight or passed or arrived or timed_out or overflowed or any(seconds):
            self.arrive(arrived)
        # The meter has gone on with the last numbers, and is told only the difference. So a steady load is exact,
        # however late this call is.
        waiting_s = seconds[0] - self.waiting * period_s
        in_pods_s = seconds[1] - self._in_pods * period_s
        passed_s = seconds[2] - self.passed * period_s
        self.meter.correct(waiting_s, in_pods_s + (passed_s if self._covers_peer else 0.0))
        self.meter.passed_on += sent
        self.meter.timed_out += timed_out
        self.meter.overflowed += overflowed
        self.waiting = waiting
        self.in_flight = in_flight
        self._in_pods = in_flight.total()
        self.passed = passed
        self._forget_pods()
        self._recount()
        # The route may not have been in force yet when an unchanged count was read.
        if waiting != self._waiting_for_new_pods:
            self.route_applied()

    def _forget_pods(self) -> None:
        for pod in self.traffic.keys() - self._ready - self.in_flight.keys():
            del self.traffic[pod]

    def _recount(self) -> None:
        self.meter.set(self.waiting, self._in_pods + (self.passed if self._covers_peer else 0))
        was_stranded = self._was_stranded
        self._was_stranded = self.stranded
        if self._was_stranded and not was_stranded:
            self._listener.on_stranded(self)

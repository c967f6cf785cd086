"""Which workload a request is for, and the reports of each one's load.

There are no sockets here, and no time but the loop's and the given clock's, so it also runs in a simulation.
"""

import asyncio
from collections import Counter

from msgspec.structs import replace

from tidebook.consumers.fallback_activator import FallbackActivator
from tidebook.consumers.gateway.request_queue import RequestQueue, Ticket
from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import Beat, Clock
from tidebook.domain.autoscaler.settings import CARRY_MISSING
from tidebook.infra.platform.base import Platform
from tidebook.infra.platform.traffic import PodTraffic

REPORT_S = 1.0


class Router:
    def __init__(self, platform: Platform, reporter: Reporter, clock: Clock, source: str) -> None:
        self._platform, self._reporter, self._clock, self._source = platform, reporter, clock, source
        self.queues: dict[str, RequestQueue] = {}
        # The workload that a host leads to, or else the pool and the function.
        self.workloads: dict[str, str] = {}
        self.functions: dict[str, tuple[str, str]] = {}
        # The lanes that are reported on, in a fixed order. A workload that is asleep costs nothing.
        self._awake: dict[RequestQueue, None] = {}
        self._fallback = FallbackActivator(platform, clock, source)

    async def run(self, beat: Beat) -> None:
        time = asyncio.get_running_loop().time
        self._platform.hooks.in_flight, self._platform.hooks.traffic = self.in_flight, self.traffic
        try:
            with self._platform.inventory.watch(self._follow):
                due = time()
                while True:
                    beat()
                    due = max(due + REPORT_S, time() + REPORT_S / 2)
                    await asyncio.sleep(due - time())
                    self._report()
        finally:
            await self._fallback.aclose()

    def admit(self, name: str) -> Ticket:
        """Counts a request for one of the workloads in `lanes`. Entering the ticket waits for a slot on a pod."""
        queue = self.queues[name]
        self._rouse(queue)
        return Ticket(queue)

    def in_flight(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for queue in self._awake:
            counts.update({pod.name: 0 for pod in queue.workload.ready} | queue.in_flight)
        return dict(counts)

    def traffic(self) -> dict[str, PodTraffic]:
        """Copies, for the same pods as `in_flight`."""
        unused = {name: PodTraffic() for name in self.in_flight()}
        return unused | {name: replace(seen) for queue in self._awake for name, seen in queue.traffic.items()}

    def drain_timeout(self) -> float:
        """The longest that any request which is here now may be waited for."""
        # A request wakes its lane only once its body has come, so there may be one while all lanes sleep.
        timeouts = [queue.workload.settings.drain_timeout for queue in self._awake or self.queues.values()]
        timeouts += [pool.settings.drain_timeout for pool in self._platform.inventory.pools.values()]
        return max(timeouts, default=0)

    def _follow(self, name: str) -> None:
        if pool := self._platform.inventory.pools.get(name):
            self.functions |= {host: (name, function) for host, function in pool.hosts.items()}
        workload, queue = self._platform.inventory.workloads.get(name), self.queues.get(name)
        for host in queue.workload.hosts if queue else ():
            if self.workloads.get(host) == name:
                del self.workloads[host]
        if workload is None or workload.target is None:
            if self.queues.pop(name, None) and queue:
                queue.update(replace(queue.workload, ready=()))
            return
        if queue is None:
            # Requests that were waiting when it went, as when a Deployment is replaced, are still served.
            kept = (each for each in self._awake if each.workload.name == name)
            queue = self.queues[name] = next(kept, None) or RequestQueue(workload, self._clock, self._wake)
        waiting, settings = queue.waiting, workload.settings
        queue.update(workload)
        # Only where a later sample replaces an earlier one; Knative's windows would add the two up.
        replaces = CARRY_MISSING in settings.departures and settings.metric == "concurrency"
        if queue.waiting < waiting and workload.pods_count_proxied and replaces:
            self._reporter.report(queue.meter.handed_over(workload, self._source), urgent=True)
        self.workloads |= dict.fromkeys(workload.hosts, name)
        if not workload.asleep:
            self._rouse(queue)

    def _rouse(self, queue: RequestQueue) -> None:
        if queue not in self._awake:
            queue.meter.restart()
            self._awake[queue] = None

    def _report(self) -> None:
        for queue in list(self._awake):
            gone = self.queues.get(queue.workload.name) is not queue
            # The last word on a workload is a zero.
            if queue.meter.idle and (gone or queue.workload.asleep):
                del self._awake[queue]
            sample = queue.meter.sample(queue.workload, self._source)
            if queue.workload.scaled and not gone:
                self._reporter.report(sample)

    def _wake(self, queue: RequestQueue) -> None:
        if sample := queue.meter.first_request(queue.workload, self._source):
            self._reporter.report(sample, urgent=True)
        self._fallback.watch(queue.workload.name, lambda: queue.stranded)

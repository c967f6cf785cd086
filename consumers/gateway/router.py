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
from tidebook.domain.pool.observations import PREFIX
from tidebook.infra.platform.base import Platform
from tidebook.infra.platform.traffic import PodTraffic
from tidebook.infra.platform.workloads import Workload

REPORT_S = 1.0


class Router:
    def __init__(self, platform: Platform, reporter: Reporter, clock: Clock, source: str) -> None:
        self._platform = platform
        self._reporter = reporter
        self._clock = clock
        self._source = source
        self.queues: dict[str, RequestQueue] = {}
        # The workload that a host leads to, or else the pool and the function.
        self.workloads: dict[str, str] = {}
        self.functions: dict[str, tuple[str, str]] = {}
        self._pool_hosts: dict[str, dict[str, str]] = {}
        # The calls to functions that are in each pod, by its pool and its name.
        self.calls: Counter[tuple[str, str]] = Counter()
        # The queues that are reported on, as an ordered set. A workload that is asleep costs nothing.
        self._awake: dict[RequestQueue, None] = {}
        self._fallback = FallbackActivator(platform, clock, source)

    async def run(self, beat: Beat) -> None:
        time = asyncio.get_running_loop().time
        self._platform.hooks.in_flight = self.in_flight
        self._platform.hooks.traffic = self.traffic
        try:
            with self._platform.inventory.watch(self._follow):
                due = time()
                while True:
                    beat()
                    due = max(due + REPORT_S, time() + REPORT_S / 2)
                    await asyncio.sleep(due - time())
                    self._report_loads()
        finally:
            await self._fallback.aclose()

    def admit(self, name: str) -> Ticket:
        """Counts a request for one of the workloads in `queues`. Entering the ticket waits for a slot on a pod."""
        queue = self.queues[name]
        self._start_reporting(queue)
        return Ticket(queue)

    def in_flight(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for queue in self._awake:
            counts.update({pod.name: 0 for pod in queue.workload.ready} | queue.in_flight)
        return dict(counts)

    def traffic(self) -> dict[str, PodTraffic]:
        """Copies, for the same pods as `in_flight`, and for those of a removed pool that still have calls."""
        traffic = {name: PodTraffic() for name in self.in_flight()}
        for queue in self._awake:
            traffic |= {name: replace(pod_traffic) for name, pod_traffic in queue.traffic.items()}
        # While a pool exists, it is the pool that waits for a pod's calls before the pod is stopped.
        pools = self._platform.inventory.pools
        return traffic | {
            pod: PodTraffic(callers=count) for (pool, pod), count in self.calls.items() if pool not in pools
        }

    def drain_timeout(self) -> float:
        """The longest that any request which is here now may be waited for."""
        # A request wakes its queue only once its body has come, so there may be one while all queues sleep.
        timeouts = [queue.workload.settings.drain_timeout for queue in self._awake or self.queues.values()]
        timeouts += [pool.settings.drain_timeout for pool in self._platform.inventory.pools.values()]
        return max(timeouts, default=0)

    def _follow(self, name: str) -> None:
        """Brings the routes and the queue of one workload or pool in line with the platform."""
        if name.startswith(PREFIX):
            self._follow_pool(name)
            return
        workload = self._platform.inventory.workloads.get(name)
        queue = self.queues.get(name)
        if queue:
            for host in queue.workload.hosts:
                if self.workloads.get(host) == name:
                    del self.workloads[host]
        if workload is None or workload.target is None or not workload.settings.serves:
            if queue:
                del self.queues[name]
                queue.update(replace(queue.workload, ready=()))
            return
        if queue is None:
            queue = self.queues[name] = self._queue_for(workload)
        self._update_queue(queue, workload)
        self.workloads |= dict.fromkeys(workload.hosts, name)
        if not workload.asleep:
            self._start_reporting(queue)

    def _follow_pool(self, name: str) -> None:
        pool = self._platform.inventory.pools.get(name)
        hosts = pool.hosts if pool else {}
        for host in self._pool_hosts.pop(name, {}).keys() - hosts.keys():
            # Another pool may have taken the host over already.
            if self.functions.get(host, ("", ""))[0] == name:
                del self.functions[host]
        if hosts:
            self._pool_hosts[name] = hosts
            self.functions |= {host: (name, function) for host, function in hosts.items()}

    def _queue_for(self, workload: Workload) -> RequestQueue:
        # Requests that were waiting when the workload went, as when a Deployment is replaced, are still served.
        for queue in self._awake:
            if queue.workload.name == workload.name:
                return queue
        return RequestQueue(workload, self._clock, self._ask_for_pod)

    def _update_queue(self, queue: RequestQueue, workload: Workload) -> None:
        """If waiting requests go on to pods, which will count them too, the decider hears of that at once."""
        waiting_before = queue.waiting
        queue.update(workload)
        # An extra sample is safe only where it replaces the earlier one. Knative's windows would add the two up.
        settings = workload.settings
        replaces_earlier = CARRY_MISSING in settings.departures and settings.request_metrics == ("concurrency",)
        if queue.waiting < waiting_before and workload.pods_count_proxied and replaces_earlier:
            self._reporter.report(queue.meter.handed_over(workload, self._source), urgent=True)

    def _start_reporting(self, queue: RequestQueue) -> None:
        if queue not in self._awake:
            queue.meter.restart()
            self._awake[queue] = None

    def _report_loads(self) -> None:
        for queue in list(self._awake):
            gone = self.queues.get(queue.workload.name) is not queue
            # A queue that falls asleep is reported once more, so that its last sample is a zero.
            if queue.meter.idle and (gone or queue.workload.asleep):
                del self._awake[queue]
            sample = queue.meter.sample(queue.workload, self._source)
            if queue.workload.scaled and not gone:
                self._reporter.report(sample, urgent=queue.workload.is_outgrown_by(sample))

    def _ask_for_pod(self, queue: RequestQueue) -> None:
        """A request waits with no ready pod. The decider hears of it at once, and the fallback acts if it does not."""
        if sample := queue.meter.first_request(queue.workload, self._source):
            self._reporter.report(sample, urgent=True)
        self._fallback.watch(queue.workload.name, lambda: queue.stranded)

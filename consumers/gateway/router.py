"""What both proxies have in common: which workload a request is for, the reports of its load, and waking it.

There are no sockets here, and no time but the loop's and the given clock's, so it also runs in a simulation.
"""

import asyncio
from collections import Counter

from msgspec import json
from msgspec.structs import replace

from tidebook.consumers.fallback_activator import FallbackActivator
from tidebook.consumers.gateway.counts import RequestCounts
from tidebook.consumers.gateway.hosts import Hosts
from tidebook.consumers.gateway.proxy import Proxy, Route
from tidebook.consumers.gateway.request_queue import RequestQueues
from tidebook.consumers.gateway.sharing import Sharing, route_alone
from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import Beat, Clock, together
from tidebook.domain.autoscaler.settings import CARRY_MISSING
from tidebook.domain.pool.observations import PREFIX
from tidebook.infra.platform.base import Platform
from tidebook.infra.platform.traffic import PodTraffic
from tidebook.infra.platform.workloads import Workload

REPORT_S = 1.0


class Router:
    def __init__(
        self,
        platform: Platform,
        reporter: Reporter,
        clock: Clock,
        source: str,
        proxy: Proxy | None = None,
        sharing: Sharing | None = None,
    ) -> None:
        """With no `proxy`, it has request queues that no socket leads to. With no `sharing`, it is the only gateway."""
        self._sharing = sharing
        self.platform = platform
        self.proxy = proxy or RequestQueues()
        self._reporter = reporter
        self._clock = clock
        self._source = source
        self.hosts = Hosts(platform, self.proxy.set_host)
        # For each workload that has a route.
        self.counts: dict[str, RequestCounts] = {}
        self._routes: dict[str, Route] = {}
        # The calls to functions that are in each pod, by its pool and its name.
        self.calls: Counter[tuple[str, str]] = Counter()
        # The counts that are reported on, as an ordered set. A workload that is asleep costs nothing.
        self._awake: dict[RequestCounts, None] = {}
        self._fallback = FallbackActivator(platform, clock, source)

    async def run(self, beat: Beat) -> None:
        self.platform.hooks.in_flight = self.in_flight
        self.platform.hooks.traffic = self.traffic
        try:
            with self.platform.inventory.watch(self._follow):
                if self._sharing:
                    self._sharing.prepare(self._reroute)
                async with self.proxy.serving(self):
                    sharing = [self._sharing.run()] if self._sharing else []
                    await together(self._keep_reporting(beat), *sharing)
        finally:
            await self._fallback.aclose()

    def peer_report(self) -> bytes:
        """What the other gateways need to know of this one."""
        return json.encode(self._sharing and self._sharing.report(self._awake))

    def in_flight(self) -> dict[str, int]:
        in_flight: Counter[str] = Counter()
        for counts in self._awake:
            in_flight.update({pod.name: 0 for pod in counts.workload.ready} | counts.in_flight)
        return dict(in_flight)

    def traffic(self) -> dict[str, PodTraffic]:
        """Copies, for the same pods as `in_flight`, and for those of a removed pool that still have calls."""
        traffic = {name: PodTraffic() for name in self.in_flight()}
        for counts in self._awake:
            traffic |= {name: replace(pod_traffic) for name, pod_traffic in counts.traffic.items()}
        # While a pool exists, it is the pool that waits for a pod's calls before the pod is stopped.
        pools = self.platform.inventory.pools
        return traffic | {
            pod: PodTraffic(callers=count) for (pool, pod), count in self.calls.items() if pool not in pools
        }

    def drain_timeout(self) -> float:
        """The longest that any request which is here now may be waited for."""
        # A request is counted only once its body has come, so there may be one while all workloads sleep.
        timeouts = [counts.workload.settings.drain_timeout for counts in self._awake or self.counts.values()]
        timeouts += [pool.settings.drain_timeout for pool in self.platform.inventory.pools.values()]
        return max(timeouts, default=0)

    def on_load(self, counts: RequestCounts) -> None:
        if counts not in self._awake:
            counts.meter.restart()
            self._awake[counts] = None

    def on_stranded(self, counts: RequestCounts) -> None:
        """The decider hears of it at once, and the fallback acts if it does not."""
        if sample := counts.meter.first_request(counts.workload, self._source):
            self._reporter.report(sample, urgent=True)
        self._fallback.watch(counts.workload.name, lambda: counts.stranded)

    def on_released(self, counts: RequestCounts) -> None:
        """If the pods will count those requests too, the decider hears at once that they wait no more."""
        workload = counts.workload
        # An extra sample is safe only where it replaces the earlier one. Knative's windows would add the two up.
        settings = workload.settings
        replaces_earlier = CARRY_MISSING in settings.departures and settings.request_metrics == ("concurrency",)
        if workload.pods_count_proxied and replaces_earlier:
            self._reporter.report(counts.meter.handed_over(workload, self._source), urgent=True)

    def _follow(self, name: str) -> None:
        """Brings the hosts and the route of one workload or pool in line with the platform."""
        inventory = self.platform.inventory
        if name.startswith(PREFIX):
            pool = inventory.pools.get(name)
            self.hosts.update(name, pool.hosts if pool else ())
            return
        workload = inventory.workloads.get(name)
        if workload is None or workload.target is None or not workload.settings.serves:
            self._remove(name)
            return
        if name not in self.counts:
            self.counts[name] = self._counts_for(workload)
        counts = self.counts[name]
        self._set_route(workload, counts)
        self.hosts.update(name, workload.hosts)
        if not workload.asleep:
            self.on_load(counts)

    def _reroute(self, name: str) -> None:
        counts = self.counts[name]
        self._set_route(counts.workload, counts)

    def _set_route(self, workload: Workload, counts: RequestCounts) -> None:
        route = self._sharing.route(workload) if self._sharing else route_alone(workload)
        # When the gateways change, most routes stay as they are.
        if route == self._routes.get(workload.name):
            return
        self._routes[workload.name] = route
        # Only a peer whose Tidebook is dead is given a number of slots, and it reports nothing.
        covers_peer = route.peer is not None and route.peer.slots is not None
        counts.follow(workload, peer_reports=route.peer is not None and not covers_peer, covers_peer=covers_peer)
        self.proxy.set_route(route, counts)

    def _remove(self, name: str) -> None:
        self.hosts.update(name, ())
        if counts := self.counts.pop(name, None):
            counts.follow(replace(counts.workload, ready=()))
            del self._routes[name]
            self.proxy.remove_route(name)
        if self._sharing:
            self._sharing.forget(name)

    def _counts_for(self, workload: Workload) -> RequestCounts:
        # Requests that were waiting when the workload went, as when a Deployment is replaced, are still served.
        for counts in self._awake:
            if counts.workload.name == workload.name:
                return counts
        return RequestCounts(workload, self._clock, self)

    async def _keep_reporting(self, beat: Beat) -> None:
        time = asyncio.get_running_loop().time
        due = time()
        while True:
            if problem := self.proxy.problem():
                beat(problem)
            else:
                beat()
            due = max(due + REPORT_S, time() + REPORT_S / 2)
            await asyncio.sleep(due - time())
            await self.proxy.refresh()
            # Counts that cannot be read would pass for idleness.
            if not self.proxy.problem():
                self._report_loads()

    def _report_loads(self) -> None:
        for counts in list(self._awake):
            workload = counts.workload
            gone = self.counts.get(workload.name) is not counts
            # A workload that falls asleep is reported once more, so that its last sample is a zero.
            if counts.idle and (gone or workload.asleep):
                del self._awake[counts]
            sample = counts.meter.sample(workload, self._source)
            if workload.scaled and not gone:
                self._reporter.report(sample, urgent=workload.is_outgrown_by(sample))

"""Which workload a request is for, and the reports of each one's load.

There are no sockets here, and no time but the loop's and the given clock's, so it also runs in a simulation.
"""

import asyncio
from collections import Counter

from msgspec.structs import replace

from tidebook.consumers.gateway.lane import Lane, Ticket
from tidebook.consumers.reporter import Reporter
from tidebook.consumers.rescuer import Rescuer
from tidebook.consumers.role import Beat, Clock
from tidebook.domain.autoscaler.settings import CARRY_MISSING
from tidebook.infra.platform import Platform
from tidebook.infra.traffic import PodTraffic

REPORT_S = 1.0


class Router:
    def __init__(self, platform: Platform, reporter: Reporter, clock: Clock, source: str) -> None:
        self._platform, self._reporter, self._clock, self._source = platform, reporter, clock, source
        self.lanes: dict[str, Lane] = {}
        # The workload that a host leads to, or else the pool and the function.
        self.workloads: dict[str, str] = {}
        self.functions: dict[str, tuple[str, str]] = {}
        # The lanes that are reported on, in a fixed order. A workload that is asleep costs nothing.
        self._awake: dict[Lane, None] = {}
        self._rescuer = Rescuer(platform, clock, source)

    async def run(self, beat: Beat) -> None:
        time = asyncio.get_running_loop().time
        self._platform.in_flight, self._platform.traffic = self.in_flight, self.traffic
        try:
            with self._platform.watch(self._follow):
                due = time()
                while True:
                    beat()
                    due = max(due + REPORT_S, time() + REPORT_S / 2)
                    await asyncio.sleep(due - time())
                    self._report()
        finally:
            await self._rescuer.aclose()

    def admit(self, name: str) -> Ticket:
        """Counts a request for one of the workloads in `lanes`. Entering the ticket waits for a slot on a pod."""
        lane = self.lanes[name]
        self._rouse(lane)
        return Ticket(lane)

    def in_flight(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for lane in self._awake:
            counts.update({pod.name: 0 for pod in lane.workload.ready} | lane.in_flight)
        return dict(counts)

    def traffic(self) -> dict[str, PodTraffic]:
        """Copies, for the same pods as `in_flight`."""
        unused = {name: PodTraffic() for name in self.in_flight()}
        return unused | {name: replace(seen) for lane in self._awake for name, seen in lane.traffic.items()}

    def drain_timeout(self) -> float:
        """The longest that any request which is here now may be waited for."""
        # A request wakes its lane only once its body has come, so there may be one while all lanes sleep.
        timeouts = [lane.workload.settings.drain_timeout for lane in self._awake or self.lanes.values()]
        timeouts += [pool.settings.drain_timeout for pool in self._platform.pools.values()]
        return max(timeouts, default=0)

    def _follow(self, name: str) -> None:
        if pool := self._platform.pools.get(name):
            self.functions |= {host: (name, function) for host, function in pool.hosts.items()}
        workload, lane = self._platform.workloads.get(name), self.lanes.get(name)
        for host in lane.workload.hosts if lane else ():
            if self.workloads.get(host) == name:
                del self.workloads[host]
        if workload is None or workload.target is None:
            if self.lanes.pop(name, None) and lane:
                lane.update(replace(lane.workload, ready=()))
            return
        if lane is None:
            # Requests that were waiting when it went, as when a Deployment is replaced, are still served.
            kept = (each for each in self._awake if each.workload.name == name)
            lane = self.lanes[name] = next(kept, None) or Lane(workload, self._clock, self._wake)
        waiting, settings = lane.waiting, workload.settings
        lane.update(workload)
        # Only where a later sample replaces an earlier one; Knative's windows would add the two up.
        replaces = CARRY_MISSING in settings.departures and settings.metric == "concurrency"
        if lane.waiting < waiting and workload.pods_count_proxied and replaces:
            self._reporter.report(lane.meter.handed_over(workload, self._source), urgent=True)
        self.workloads |= dict.fromkeys(workload.hosts, name)
        if not workload.asleep:
            self._rouse(lane)

    def _rouse(self, lane: Lane) -> None:
        if lane not in self._awake:
            lane.meter.restart()
            self._awake[lane] = None

    def _report(self) -> None:
        for lane in list(self._awake):
            gone = self.lanes.get(lane.workload.name) is not lane
            # The last word on a workload is a zero.
            if lane.meter.idle and (gone or lane.workload.asleep):
                del self._awake[lane]
            sample = lane.meter.sample(lane.workload, self._source)
            if lane.workload.scaled and not gone:
                self._reporter.report(sample)

    def _wake(self, lane: Lane) -> None:
        if sample := lane.meter.first_request(lane.workload, self._source):
            self._reporter.report(sample, urgent=True)
        self._rescuer.watch(lane.workload.name, lambda: lane.stranded)

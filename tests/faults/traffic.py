"""Callers of the workloads, who go through the real gateway, and the pods' side of the real scraper."""

import asyncio
from collections import Counter
from contextlib import suppress

from tests.faults.workloads import WORKLOADS
from tidebook.consumers.gateway.request_queue import QueueTimeout, Ticket
from tidebook.infra.scraping.polling import Answer, AwaitingClient, Unreachable

# How long a request takes, and how long its caller waits for a pod that has frozen.
WORK_S = 3
PATIENCE_S = 8


class Traffic(AwaitingClient):
    def __init__(self, dice, cluster, edges):
        self._dice = dice
        self._cluster = cluster
        self._edges = edges
        self._loop = asyncio.get_running_loop()
        self.callers = {name: [] for name in WORKLOADS}
        self._in_pods = Counter()
        self.scrapes_fail_until = 0.0

    def set(self, name, load):
        """Each caller keeps one request in flight."""
        callers = self.callers[name]
        while len(callers) < load:
            callers.append(self._loop.create_task(self._keep_calling(name)))
        while len(callers) > load:
            callers.pop().cancel()

    def can_be_measured(self, name):
        by_gateway = self._cluster.objects[name].load_from == "gateway"
        return by_gateway or not (self._loop.now < self.scrapes_fail_until or self._cluster.is_disturbed(name))

    async def _keep_calling(self, name):
        while True:
            workload = self._cluster.objects[name]
            edges = [edge for edge in self._edges() if name in edge.router.counts]
            if not workload.proxying:
                await self._work(self._dice.choice(workload.ready).name)
            elif edges:
                edge = self._dice.choice(edges)
                request = edge.spawn(self._through(edge, name))
                try:
                    await asyncio.wait([request])
                finally:
                    request.cancel()
            else:
                await asyncio.sleep(0.5)

    async def _through(self, edge, name):
        with suppress(QueueTimeout):
            async with Ticket(edge.router.proxy.queues[name]) as pod:
                await self._work(pod.name)

    async def _work(self, pod):
        self._in_pods[pod] += 1
        try:
            await asyncio.sleep(PATIENCE_S if pod in self._cluster.frozen else self._dice.uniform(1, WORK_S))
        finally:
            self._in_pods[pod] -= 1

    async def get(self, request):
        address = request.address
        if self._loop.now < self.scrapes_fail_until:
            raise Unreachable("refused")
        await asyncio.sleep(3600 if address in self._cluster.frozen else 0.002)
        return Answer(200, "text/plain", b"in_flight %d\n" % self._in_pods[address])

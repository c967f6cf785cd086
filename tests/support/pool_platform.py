"""Pool leaders on a virtual clock, with a pool in memory and no decider."""

import asyncio
import itertools
from random import Random
from types import SimpleNamespace
from urllib.parse import parse_qsl

from msgspec.structs import replace

from tests.faults.machine import START, Loop
from tidebook.consumers.pools.leader import PoolLeader
from tidebook.consumers.role import cancel
from tidebook.domain import target as targets
from tidebook.domain.pool.observations import Function, PodView, PoolSettings
from tidebook.domain.target import Target
from tidebook.infra.fission.executor_api import SlotRequest
from tidebook.infra.platform.base import Platform
from tidebook.infra.platform.pools import LivePool, LoadFailed, PoolPod

POOL = "pool:shop/python"
HELLO = "shop/hello"


class MemoryPool(Platform):
    """A new pod is warm at once. The first leader is the one that is named."""

    def __init__(self, size=3, settings=(), **function):
        super().__init__()
        self.pool_pods = self
        self.sent = []
        self.reports = []
        self.urgent = []
        self.broken = False
        self.leaders = {}
        self.tasks = []
        self._numbers = itertools.count(1)
        # While it is set, writes are not shown to the leaders.
        self.lagging = False
        self.pool = LivePool(
            name=POOL,
            settings=PoolSettings(runtime="r", min_size=size, max_size=max(size, 1), **dict(settings)),
            executor="cluster",
            deployment_description="the pool",
            target=Target("uid", size),
            functions={HELLO: Function(name=HELLO, version="v1", **function)},
            leader="leader-1",
        )
        self.change()

    @property
    def now(self):
        return asyncio.get_running_loop().time()

    def clock(self):
        return START + self.now

    def change(self, **fields):
        pool = replace(self.pool, **fields)
        pods = dict(pool.pods)
        members = [
            pod for pod in pods.values() if not pod.view.retired and (pool.settings.shared or not pod.view.loads)
        ]
        for _ in range(pool.target.replicas - len(members)):
            name = f"pod-{next(self._numbers):03}"
            pods[name] = PoolPod(PodView("r", ready=True), name)
        self.pool = replace(pool, pods=pods)
        if not self.lagging:
            self.inventory.update(POOL, self.pool)

    def view(self, pod):
        return self.pool.pods[pod].view

    def _report(self, message, urgent=False):
        self.reports.append(message)
        self.urgent += [message] * urgent

    async def leader(self):
        address = f"leader-{len(self.leaders) + 1}"
        reporter = SimpleNamespace(report=self._report)
        leader = self.leaders[address] = PoolLeader(self, reporter, self.clock, Random(address), address, self._post)
        self.tasks.append(asyncio.create_task(leader.run(lambda: None)))
        await asyncio.sleep(0)
        return leader

    def ask(self, leader, function=HELLO):
        self.tasks.append(asyncio.create_task(leader.acquire(SlotRequest(POOL, function, patient=True))))
        return self.tasks[-1]

    async def _post(self, address, path, body):
        route, _, query = path.partition("?")
        return await self.leaders[address].answer(route, dict(parse_qsl(query)), body)

    async def edit(self, pool, pod, change):
        found = self.pool.pods[pod]
        self.change(pods=self.pool.pods | {pod: found._replace(view=change(found.view))})
        return self.view(pod)

    async def read(self, pool, function):
        return [pod.view for pod in self.pool.pods.values() if pod.view.load_of(function)]

    async def load(self, pool, pod, function):
        self.sent.append((pod, function))
        await asyncio.sleep(0.1)
        if self.broken:
            raise LoadFailed("the runtime answered 500")

    async def wake(self, name, mark):
        self.change(target=targets.wake(self.pool.target, mark, self.clock()))

    async def apply(self, command):
        raise AssertionError("no leader applies a command")

    async def add_override(self, name, override):
        raise AssertionError("no leader writes an override")


def run(scenario, **options):
    """Gives the scenario a pool and its first leader."""

    async def main():
        platform = MemoryPool(**options)
        try:
            await scenario(platform, await platform.leader())
        finally:
            await cancel(*platform.tasks)

    with asyncio.Runner(loop_factory=Loop) as runner:
        runner.run(main())

"""A cluster whose pods take time to start, and each process's view of it, which lags."""

import asyncio
import itertools
from collections import deque

from msgspec.structs import replace

from tests.faults.machine import START
from tests.faults.workloads import SOURCES
from tidebook.domain import target as targets
from tidebook.domain.pool.observations import PodView
from tidebook.infra.platform.base import Platform
from tidebook.infra.platform.pools import LoadFailed, PoolPod
from tidebook.infra.platform.workloads import Pod


class Cluster:
    def __init__(self, dice, rules, workloads, pool):
        self.dice = dice
        self.rules = rules
        self.loop = asyncio.get_running_loop()
        self.objects = {workload.name: workload for workload in (*workloads, pool)}
        self.pool_name = pool.name
        self.views = []
        self._numbers = itertools.count(1)
        # Pods that count as ready, and answer nothing.
        self.frozen = set()
        self._pods = {workload.name: {} for workload in workloads}
        for name in self.objects:
            self.change(name)

    @property
    def pool(self):
        return self.objects[self.pool_name]

    def change(self, name, **fields):
        changed = replace(self.objects[name], **fields)
        self.objects[name] = self._refilled(changed) if name == self.pool_name else self._reconciled(changed)
        for view in self.views:
            view.see(name, self.objects[name])

    def _start_later(self, ready):
        pod = f"pod-{next(self._numbers)}"
        self.loop.call_later(self.dice.uniform(0.3, 2.5), ready, pod)
        return pod

    def _reconciled(self, workload):
        pods = self._pods[workload.name]

        def ready(pod):
            if pod in pods:
                pods[pod] = True
                self.change(workload.name)

        while len(pods) < workload.target.replicas:
            pods[self._start_later(ready)] = False
        while len(pods) > workload.target.replicas:
            pods.popitem()
        serving = tuple(Pod(name, name, name, START) for name, is_ready in pods.items() if is_ready)
        proxying = workload.target.mode == "Proxy" or not serving or workload.load_from == "gateway"
        return replace(workload, ready=serving, proxying=proxying)

    def freeze(self, name, pod, seconds):
        """Its readiness check fails after so long, and it is replaced. A pool's pod has no such check."""
        self.frozen.add(pod)
        if name != self.pool_name:
            self.loop.call_later(seconds, lambda: self._pods[name].pop(pod, None) and self.change(name))

    def is_disturbed(self, name):
        return not self.frozen.isdisjoint(self._pods[name])

    def _refilled(self, pool):
        pods = dict(pool.pods)
        runtime = pool.settings.runtime
        members = [name for name, (view, *_) in pods.items() if not view.loads and not view.retired]
        current = [name for name in members if pods[name].view.runtime == runtime]
        for _ in range(pool.target.replicas - len(current)):
            name = self._start_later(lambda pod: self.edit(pod, lambda view: replace(view, ready=True)))
            pods[name] = PoolPod(PodView(runtime), name)
        rolled_out = any(pods[name].view.ready for name in current)
        for name in current[pool.target.replicas :] + [name for name in members if name not in current and rolled_out]:
            del pods[name]
        return replace(pool, pods=pods)

    def edit(self, pod, change):
        before = self.pool.pods.get(pod)
        if before is None:
            return None
        view = change(before.view)
        if view != before.view:
            self.change(self.pool_name, pods=self.pool.pods | {pod: before._replace(view=view)})
            self.rules.pods_changed(self.pool)
        return view

    def read(self, function):
        return [pod.view for pod in self.pool.pods.values() if pod.view.load_of(function)]

    def remove(self, pod):
        self.change(self.pool_name, pods={name: kept for name, kept in self.pool.pods.items() if name != pod})

    def delete(self, pod):
        if pod in self.pool.pods:
            self.rules.deleting(pod)
            self.remove(pod)

    def apply(self, command, now):
        before = self.objects[command.workload].target
        verdict = targets.apply(command, before, now)
        if verdict.target != before:
            self.rules.applied(command, before, verdict.target)
            self.change(command.workload, target=verdict.target)
        return verdict

    def wake(self, name, mark, now):
        self.change(name, target=targets.wake(self.objects[name].target, mark, now))


class View(Platform):
    def __init__(self, cluster, process, signals):
        super().__init__()
        self.read_signal = signals.read
        self.inventory.sources = SOURCES
        self._cluster = cluster
        self._process = process
        self.pool_pods = self
        self._coming = deque()
        self._due = 0.0
        for name, workload in cluster.objects.items():
            self.inventory.update(name, workload)
        cluster.views = [*(view for view in cluster.views if view._process.alive), self]

    def see(self, name, workload):
        """Late, but in order."""
        process = self._process
        loop = self._cluster.loop
        delay = process.dice.expovariate(2) if process.dice.roll("watch delay") else 0.002
        self._due = max(self._due, loop.now + delay, process.stalled_until)
        self._coming.append((name, workload))
        loop.call_at(self._due, self._arrive, context=process.context)

    def _arrive(self):
        if self._process.alive:
            self.inventory.update(*self._coming.popleft())

    async def apply(self, command):
        return await self._process.call("cluster", self._cluster.apply, command, self._process.clock())

    async def wake(self, name, mark):
        await self._process.call("cluster", self._cluster.wake, name, mark, self._process.clock())

    async def add_override(self, name, override):
        raise AssertionError("no role writes overrides")

    async def edit(self, pool, pod, change):
        return await self._process.call("cluster", self._cluster.edit, pod, change)

    async def read(self, pool, function):
        return await self._process.call("cluster", self._cluster.read, function)

    async def load(self, pool, pod, function):
        await self._process.call("cluster", lambda: self._cluster.rules.code_sent(self._cluster.pool, pod, function))
        await asyncio.sleep(self._process.dice.uniform(0, 0.5))
        if function.endswith("broken") or pod not in self._cluster.pool.pods:
            raise LoadFailed("the fetcher answered 400")

    async def delete(self, pool, pod):
        await self._process.call("cluster", self._cluster.delete, pod)

    async def set_leader(self, pool, address):
        await self._process.call("cluster", lambda: self._cluster.change(pool.name, leader=address))

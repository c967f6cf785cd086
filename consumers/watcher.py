"""The watcher: it tells the decider which workloads and pools there are, and what their pods and operators do."""

import asyncio
from collections.abc import Hashable
from functools import partial

from msgspec.structs import replace

from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import Beat, Clock, Share, work_on_share
from tidebook.domain.observations import MAX_SKEW_S, Declaration, OverridesReport, PodsReport, Removal, Resync
from tidebook.domain.pool.observations import FunctionReport, PoolDeclaration, PoolPodReport, PoolReport, PoolResync
from tidebook.domain.target import Target
from tidebook.infra.bus.base import Bus, partition_of
from tidebook.infra.bus.wire import MAX_MESSAGE_BYTES, Message
from tidebook.infra.platform import schedules
from tidebook.infra.platform.inventory import Inventory
from tidebook.infra.platform.pools import LivePool, for_the_log
from tidebook.infra.platform.workloads import Workload

# Everything is said again as each minute begins: for schedules, and for a log that was lost.
# What is no news is not stored.
REPEAT_S = 60


class Watcher:
    def __init__(self, inventory: Inventory, bus: Bus, reporter: Reporter, clock: Clock) -> None:
        self._inventory, self._bus, self._reporter, self._clock = inventory, bus, reporter, clock
        self._at = 0.0

    async def run(self, beat: Beat) -> None:
        await work_on_share(self._bus, "watcher", partial(self._watch, beat))

    async def _watch(self, beat: Beat, share: Share) -> None:
        while True:
            minute = self._clock() // REPEAT_S
            with self._inventory.watch(partial(self._tell, share, {})):
                if self._inventory.lists_all:
                    self._resync(share)
                    self._inventory.removed.clear()
                while self._clock() // REPEAT_S == minute:
                    beat()
                    await asyncio.sleep(min(1, REPEAT_S - self._clock() % REPEAT_S))

    def _send(self, message: Message) -> None:
        # The decider orders reports by their time, so no two may share one.
        now = self._clock()
        self._at = self._at + 1e-6 if now <= self._at < now + MAX_SKEW_S else now
        self._reporter.report(replace(message, at=self._at))

    def _tell(self, share: Share, told: dict[str, dict[Hashable, Message]], name: str) -> None:
        if not share.has(name):
            return
        found, before = self._inventory.find(name), told.get(name, {})
        now: dict[Hashable, Message] = {Removal: Removal(workload=name, at=0)}
        if isinstance(found, LivePool):
            now = _describe_pool(found, before)
        elif found and found.scaled:
            now = {type(message): message for message in _describe(found, self._clock())}
        told[name] = now
        for key, message in now.items():
            if message != before.get(key):
                self._send(message)

    def _resync(self, share: Share) -> None:
        known = sorted(self._inventory.workloads.keys() | self._inventory.pools.keys() | self._inventory.pending)
        for partition in sorted(share.partitions):
            present = tuple(name for name in known if partition_of(name, share.out_of) == partition)
            if sum(len(name) + 3 for name in present) < MAX_MESSAGE_BYTES - 200:
                self._send(Resync(at=0, partition=partition, out_of=share.out_of, present=present))


def _describe(workload: Workload, now: float) -> list[Message]:
    name, (minimum, until) = workload.name, schedules.minimum_at(workload.overrides, now)
    messages: list[Message] = []
    if workload.settings_valid:
        declared = Declaration(
            workload=name, at=0, settings=workload.settings, load_from=workload.load_from, executor=workload.executor
        )
        messages.append(declared)
    messages.append(
        OverridesReport(workload=name, at=0, overrides=workload.overrides, minimum=minimum, minimum_until=until)
    )
    if target := workload.target:
        pods = PodsReport(
            workload=name,
            at=0,
            replicas=target.replicas,
            ready=len(workload.ready),
            problems=workload.problems,
            uid=target.uid,
            fence=target.fence,
            mark=target.mark,
            route=workload.route,
            proxying=workload.proxying,
            established=workload.established,
        )
        messages.append(pods)
    return messages


def _describe_pool(pool: LivePool, before: dict[Hashable, Message]) -> dict[Hashable, Message]:
    name, target = pool.name, pool.target or Target("", 0)
    declared = PoolDeclaration(workload=name, at=0, settings=pool.settings, executor=pool.executor)
    problems = dict(list(pool.problems.items())[:16])
    filler = PoolReport(
        workload=name, at=0, uid=target.uid, replicas=target.replicas, fence=target.fence, problems=problems
    )
    if target.mark:
        filler = replace(filler, mark=target.mark)
    now: dict[Hashable, Message] = {PoolDeclaration: declared, PoolReport: filler}
    # What has gone is told once, and then forgotten.
    for key, message in before.items():
        if isinstance(message, FunctionReport) and message.function:
            now[key] = replace(message, function=None)
        elif isinstance(message, PoolPodReport) and message.view:
            now[key] = replace(message, view=None)
    for key, stopped_at in pool.stopped.items():
        now["pod", key] = PoolPodReport(workload=name, at=0, pod=key, stopped_at=stopped_at)
    for key, function in pool.functions.items():
        now["function", key] = FunctionReport(workload=name, at=0, name=key, function=function)
    for key, pod in pool.pods.items():
        now["pod", key] = PoolPodReport(workload=name, at=0, pod=key, view=for_the_log(pod.view))
    if not before and sum(len(each) + 3 for each in (*pool.pods, *pool.functions)) < MAX_MESSAGE_BYTES - 500:
        now[PoolResync] = PoolResync(workload=name, at=0, pods=tuple(pool.pods), functions=tuple(pool.functions))
    return now

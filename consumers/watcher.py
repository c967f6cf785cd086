"""The watcher: it tells the decider which workloads and pools there are, and what their pods and operators do."""

import asyncio
from collections.abc import Hashable, Iterable
from functools import partial

from msgspec.structs import replace

from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import Beat, Clock, Share, work_on_share
from tidebook.domain.observations import Declaration, OverridesReport, PodsReport, Removal, Resync
from tidebook.domain.pool.observations import FunctionReport, PoolDeclaration, PoolPodReport, PoolReport, PoolResync
from tidebook.domain.report_times import ReportTimes
from tidebook.domain.target import Target
from tidebook.infra.bus.base import Bus, partition_of
from tidebook.infra.bus.wire import MAX_MESSAGE_BYTES, Message
from tidebook.infra.platform import schedules
from tidebook.infra.platform.inventory import Inventory
from tidebook.infra.platform.pools import LivePool, without_secrets
from tidebook.infra.platform.workloads import Workload

# Everything is reported again as each minute begins, for schedules and for a log that was lost.
# The decider stores only what is new.
REPEAT_S = 60
_MAX_PROBLEMS = 16

# The reports that describe one workload or pool, by their subject. Their `at` stays 0 until they are sent, so two
# descriptions can be compared.
Description = dict[Hashable, Message]


class Watcher:
    def __init__(self, inventory: Inventory, bus: Bus, reporter: Reporter, clock: Clock) -> None:
        self._inventory = inventory
        self._bus = bus
        self._reporter = reporter
        self._clock = clock
        self._times = ReportTimes()

    async def run(self, beat: Beat) -> None:
        await work_on_share(self._bus, "watcher", partial(self._watch, beat))

    async def _watch(self, beat: Beat, share: Share) -> None:
        while True:
            minute = self._clock() // REPEAT_S
            reported: dict[str, Description] = {}
            # A new watch first calls back for everything that there is, and then for each change.
            with self._inventory.watch(partial(self._report_changes, share, reported)):
                if self._inventory.lists_all:
                    self._resync(share)
                    self._inventory.removed.clear()
                while self._clock() // REPEAT_S == minute:
                    beat()
                    await asyncio.sleep(min(1, REPEAT_S - self._clock() % REPEAT_S))

    def _report_changes(self, share: Share, reported: dict[str, Description], name: str) -> None:
        if not share.has(name):
            return
        previous = reported.get(name, {})
        current = reported[name] = self._describe(name, previous)
        for subject, message in current.items():
            if message != previous.get(subject):
                self._send(message)

    def _describe(self, name: str, previous: Description) -> Description:
        workload = self._inventory.find(name)
        if isinstance(workload, LivePool):
            return _describe_pool(workload, previous)
        if workload and workload.scaled:
            return {type(message): message for message in _describe_workload(workload, self._clock())}
        return {Removal: Removal(workload=name, at=0)}

    def _resync(self, share: Share) -> None:
        """Lists all that each partition should have, so that the decider can remove the rest."""
        known = sorted(self._inventory.workloads.keys() | self._inventory.pools.keys() | self._inventory.pending)
        for partition in sorted(share.partitions):
            present = tuple(name for name in known if partition_of(name, share.out_of) == partition)
            if _fit_in_message(present, other_bytes=200):
                self._send(Resync(at=0, partition=partition, out_of=share.out_of, present=present))

    def _send(self, message: Message) -> None:
        self._reporter.report(replace(message, at=self._times.next(self._clock())))


def _fit_in_message(names: Iterable[str], other_bytes: int) -> bool:
    # In JSON each name takes two quotes and a comma.
    return sum(len(name) + 3 for name in names) + other_bytes < MAX_MESSAGE_BYTES


def _describe_workload(workload: Workload, now: float) -> list[Message]:
    name = workload.name
    messages: list[Message] = []
    if workload.settings_valid:
        declaration = Declaration(
            workload=name, at=0, settings=workload.settings, load_from=workload.load_from, executor=workload.executor
        )
        messages.append(declaration)
    minimum, until = schedules.minimum_at((*workload.overrides, *workload.schedules), now)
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


def _describe_pool(pool: LivePool, previous: Description) -> Description:
    name = pool.name
    target = pool.target or Target("", 0)
    problems = dict(list(pool.problems.items())[:_MAX_PROBLEMS])
    report = PoolReport(
        workload=name, at=0, uid=target.uid, replicas=target.replicas, fence=target.fence, problems=problems
    )
    if target.mark:
        report = replace(report, mark=target.mark)
    description: Description = {
        PoolDeclaration: PoolDeclaration(workload=name, at=0, settings=pool.settings, executor=pool.executor),
        PoolReport: report,
    }
    # Each known function and pod starts out as gone, and those that still exist are overwritten below.
    # So what has gone is reported once, and then forgotten.
    for subject, message in previous.items():
        if isinstance(message, FunctionReport) and message.function:
            description[subject] = replace(message, function=None)
        elif isinstance(message, PoolPodReport) and message.view:
            description[subject] = replace(message, view=None)
    for key, stopped_at in pool.stopped.items():
        description["pod", key] = PoolPodReport(workload=name, at=0, pod=key, stopped_at=stopped_at)
    for key, function in pool.functions.items():
        description["function", key] = FunctionReport(workload=name, at=0, name=key, function=function)
    for key, pod in pool.pods.items():
        description["pod", key] = PoolPodReport(workload=name, at=0, pod=key, view=without_secrets(pod.view))
    if not previous and _fit_in_message([*pool.pods, *pool.functions], other_bytes=500):
        resync = PoolResync(workload=name, at=0, pods=tuple(pool.pods), functions=tuple(pool.functions))
        description[PoolResync] = resync
    return description

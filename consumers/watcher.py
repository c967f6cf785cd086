"""The watcher: it tells the decider which workloads and pools there are, and what their pods and operators do.

It reports each change once. A report can be lost or refused, and a log restored, so the decider sends back a digest of
what it has of each partition. When none has matched for a while, the watcher reports the whole partition again.
"""

import asyncio
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import Beat, Clock, Share, work_on_share
from tidebook.domain.autoscaler.events import Configured
from tidebook.domain.digest import Digest, digest_of
from tidebook.domain.events import LOGIC_VERSION
from tidebook.domain.hpa.report import HpaReport
from tidebook.domain.observations import MAX_PROBLEMS, Declaration, OverridesReport, PodsReport, Removal, Resync
from tidebook.domain.pool.observations import FunctionReport, PoolDeclaration, PoolPodReport, PoolReport, PoolResync
from tidebook.domain.report_times import ReportTimes
from tidebook.domain.target import Target
from tidebook.infra.bus import wire
from tidebook.infra.bus.base import Bus, Record, partition_of
from tidebook.infra.bus.wire import MAX_MESSAGE_BYTES, Message
from tidebook.infra.platform import schedules
from tidebook.infra.platform.hpas import LiveHpa
from tidebook.infra.platform.inventory import Entry, Inventory
from tidebook.infra.platform.pools import LivePool, without_secrets
from tidebook.infra.platform.workloads import Workload

# A digest comes every 10 s, and differs while a report is on its way. So one that matches counts for three of them.
MATCH_LASTS_S = 35
# While none matches, a partition is reported again this often.
REPEAT_S = 60
_CLOCK_SET_S = 2

# The reports that describe one workload or pool, by their subject. Their `at` stays 0 until they are sent, so two
# descriptions can be compared.
Description = dict[Hashable, Message]


@dataclass
class _Partition:
    """What has been reported of one partition."""

    # On the event loop's clock.
    repeat_at: float
    descriptions: dict[str, Description] = field(default_factory=dict)
    digests: dict[str, int] = field(default_factory=dict)
    digest: int = 0
    # Those that are looked at as each minute begins. A schedule may begin or end then, and no digest covers a pool's
    # pods, so each pool is reported in full.
    each_minute: dict[str, None] = field(default_factory=dict)


class Watcher:
    def __init__(self, inventory: Inventory, bus: Bus, reporter: Reporter, clock: Clock) -> None:
        self._inventory = inventory
        self._bus = bus
        self._reporter = reporter
        self._clock = clock
        self._times = ReportTimes()
        self._partitions: dict[int, _Partition] = {}

    async def run(self, beat: Beat) -> None:
        await work_on_share(self._bus, "watcher", partial(self._watch, beat), self._take_digests)

    async def _watch(self, beat: Beat, share: Share) -> None:
        time = asyncio.get_running_loop().time
        self._partitions = {number: _Partition(time() + REPEAT_S) for number in sorted(share.partitions)}
        looked_at = self._clock()
        offset_s = looked_at - time()
        # A new watch first calls back for everything that there is, and then for each change.
        with self._inventory.watch(partial(self._report_changes, share)):
            self._resync(share, self._partitions)
            while True:
                beat()
                await asyncio.sleep(min(1, 60 - self._clock() % 60))
                now = self._clock()
                if now // 60 != looked_at // 60:
                    self._begin_minute(share)
                # What was sent before the clock was set may have been refused, or taken for old.
                was_set = abs(now - time() - offset_s) > _CLOCK_SET_S
                looked_at = now
                offset_s = now - time()
                due = [number for number, each in self._partitions.items() if was_set or each.repeat_at <= time()]
                if due:
                    self._repeat(share, due)

    def _take_digests(self, record: Record) -> None:
        partition = self._partitions.get(record.partition)
        # Nearly all that is on the topic is for the decider, and is not worth decoding.
        if partition and record.own and b'"digest"' in record.value:
            for message in wire.unpack(record.topic, record.value):
                if isinstance(message, Digest) and message.digest == partition.digest:
                    partition.repeat_at = asyncio.get_running_loop().time() + MATCH_LASTS_S

    def _begin_minute(self, share: Share) -> None:
        for partition in self._partitions.values():
            for name in list(partition.each_minute):
                self._report_changes(share, name, in_full=name in self._inventory.pools)
        if self._inventory.lists_all:
            # A resync tells of every removal.
            self._inventory.removed.clear()

    def _repeat(self, share: Share, numbers: list[int]) -> None:
        inventory = self._inventory
        for number in numbers:
            self._partitions[number] = _Partition(asyncio.get_running_loop().time() + REPEAT_S)
        for name in (*inventory.names, *inventory.removed):
            if partition_of(name, share.out_of) in numbers:
                self._report_changes(share, name)
        self._resync(share, numbers)

    def _report_changes(self, share: Share, name: str, in_full: bool = False) -> None:
        partition = self._partitions.get(partition_of(name, share.out_of))
        if partition is None:
            return
        previous = {} if in_full else partition.descriptions.get(name, {})
        entry = self._inventory.find(name)
        current = self._describe(name, entry, previous)
        if _executor(current) != _executor(previous):
            # The decider starts afresh then, and knows none of the reports.
            previous = {}
        changed = {subject for subject, message in current.items() if message != previous.get(subject)}
        for subject in current:
            if subject in changed:
                self._send(current[subject])
        partition.descriptions[name] = current
        # An HPA's status changes all the time, and is no part of the digest.
        if changed - {HpaReport} or current.keys() != previous.keys():
            partition.digest ^= partition.digests.get(name, 0)
            partition.digests[name] = _digest(name, current)
            partition.digest ^= partition.digests[name]
        if isinstance(entry, LivePool) or (isinstance(entry, Workload) and (entry.overrides or entry.schedules)):
            partition.each_minute[name] = None
        else:
            partition.each_minute.pop(name, None)
        if entry is None:
            del partition.descriptions[name]
            partition.digests.pop(name, None)

    def _describe(self, name: str, entry: Entry | None, previous: Description) -> Description:
        if isinstance(entry, LivePool):
            return _describe_pool(entry, previous)
        if isinstance(entry, LiveHpa):
            return _describe_hpa(entry, previous)
        if entry and entry.scaled:
            return {type(message): message for message in _describe_workload(entry, self._clock())}
        return {Removal: Removal(workload=name, at=0)}

    def _resync(self, share: Share, numbers: Iterable[int]) -> None:
        """Lists all that each partition should have, so that the decider can remove the rest."""
        if not self._inventory.lists_all:
            return
        names: dict[int, list[str]] = {number: [] for number in numbers}
        for name in sorted({*self._inventory.names, *self._inventory.pending}):
            names.get(partition_of(name, share.out_of), []).append(name)
        for number, present in names.items():
            if _fit_in_message(present, other_bytes=200):
                self._send(Resync(at=0, partition=number, out_of=share.out_of, present=tuple(present)))

    def _send(self, message: Message) -> None:
        self._reporter.report(replace(message, at=self._times.next(self._clock())))


def _executor(description: Description) -> str | None:
    declaration = description.get(Declaration)
    return declaration.executor if isinstance(declaration, Declaration) else None


def _digest(name: str, description: Description) -> int:
    """What the decider will make of these reports."""
    if Removal in description:
        return 0
    if PoolDeclaration in description:
        return digest_of(name)
    config = pods = overrides = None
    for sent in description.values():
        match wire.as_received(sent):
            case Declaration() as declaration:
                config = Configured.of(replace(declaration, logic=LOGIC_VERSION))
            case PodsReport() as pods_report:
                pods = pods_report
            case OverridesReport() as overrides_report:
                overrides = overrides_report
    return digest_of(name, config, pods, overrides)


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
            template=workload.template,
        )
        messages.append(pods)
    return messages


def _describe_hpa(hpa: LiveHpa, previous: Description) -> Description:
    declaration = Declaration(workload=hpa.name, at=0, settings=hpa.settings, load_from="none", executor=hpa.executor)
    description: Description = {Declaration: declaration}
    if hpa.pods:
        description[PodsReport] = hpa.pods
    elif PodsReport in previous and _executor(previous) == hpa.executor:
        # Its target has been deleted.
        description[PodsReport] = PodsReport(workload=hpa.name, at=0, replicas=0, ready=0)
    return description | {HpaReport: hpa.report}


def _describe_pool(pool: LivePool, previous: Description) -> Description:
    name = pool.name
    target = pool.target or Target("", 0)
    problems = dict(list(pool.problems.items())[:MAX_PROBLEMS])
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

"""Local processes as a platform.

Pods outlive a Tidebook that is killed, and the next one adopts them. Of the processes that serve
or scale them, one at a time supervises them, and the last to stop cleanly stops them too.
"""

import asyncio
import math
import secrets
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, ExitStack, suppress
from copy import deepcopy
from operator import add, is_
from pathlib import Path
from time import monotonic
from typing import BinaryIO

import aiohttp
import structlog
from msgspec import json
from msgspec.structs import astuple, replace

from tidebook.domain import overrides
from tidebook.domain import target as target_rules
from tidebook.domain.autoscaler.signal import Signal
from tidebook.domain.commands import Scale
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import printable
from tidebook.domain.overrides import Override
from tidebook.domain.target import Target, Verdict
from tidebook.infra.local.declared import Declared
from tidebook.infra.local.files import Files, PodSet
from tidebook.infra.local.gateways import GatewayList
from tidebook.infra.local.pools import LocalPools
from tidebook.infra.local.process import HOST
from tidebook.infra.local.replica_set import MAX_PROBLEM_LENGTH, ReplicaSet
from tidebook.infra.local.usage import Usage
from tidebook.infra.platform.base import Platform
from tidebook.infra.platform.traffic import PodTraffic
from tidebook.infra.platform.workloads import Pod, Workload
from tidebook.infra.runtime.locks import try_lock
from tidebook.infra.runtime.outage import Unavailable
from tidebook.infra.signals.reading import Reading

POLL_S, TIDY_S = 0.05, 1.0
# Processes that are signalled together reload within this time of each other.
BEHIND_S = 10.0

log = structlog.get_logger()


def _are_same(these: tuple[object, ...], those: tuple[object, ...]) -> bool:
    """By identity, which takes the same time for any number of workloads."""
    return len(these) == len(those) and all(map(is_, these, those))


class LocalPlatform(Platform):
    def __init__(self, folder: Path, declared: Declared, clock: Callable[[], float], supervise: bool) -> None:
        super().__init__()
        self._folder, self._clock, self._may_supervise = folder, clock, supervise
        self._declared = declared
        # It comes into force as the next turn begins, so that no turn sees two of them.
        self._next_declared: Declared | None = declared
        # `Declared.digests` of whichever process read the file last, and since when they have differed from ours.
        self._newest: Mapping[str, str] = {}
        self._behind_since: float | None = None
        self._pod_sets: Mapping[str, PodSet] = {}
        self._usage = Usage()
        self._gateways = GatewayList(folder)
        self._hurried = False
        self._changed = asyncio.Event()
        # None unless this process is the supervisor.
        self._replica_sets: dict[str, ReplicaSet] | None = None
        # Those that have pods or should have. The others are not looked at until a count or tidebook.yaml changes.
        self._awake: list[ReplicaSet] = []
        self._awake_for: tuple[object, ...] = ()
        # What the inventory's workloads were last made from.
        self._listed_from: tuple[object, ...] = ()
        self._saved = b""
        self._published: Mapping[str, PodTraffic] | None = None
        self._disk_problem = ""
        self._tidied_at = -TIDY_S
        # Each process that may supervise holds this lock shared, so the last one can tell that it is the last.
        self._user_lock: BinaryIO | None = None
        self._cleanup = ExitStack()

    async def open(self) -> None:
        async with AsyncExitStack() as on_failure:
            connector = aiohttp.TCPConnector(force_close=True, limit=0)
            self._session = await on_failure.enter_async_context(aiohttp.ClientSession(connector=connector))
            try:
                await self._open()
            except OSError as error:
                raise BadInput(f"Cannot keep the pods' state in {self._folder}: {error.strerror}.") from None
            on_failure.pop_all()

    async def _open(self) -> None:
        self._files = Files(self._folder)
        self._cleanup.callback(self._files.close)
        self._cleanup.callback(self._gateways.close)
        self.pool_pods = self._pools = LocalPools(
            self._declared.pools, self._declared.code, self._files, self._session, self._clock, self._changed.set
        )
        # It waits here while the previous last user is still stopping the pods.
        while self._may_supervise and not self._user_lock:
            self._user_lock = try_lock(self._folder / "users.lock", shared=True)
            await asyncio.sleep(0 if self._user_lock else POLL_S)
        await self._sync()

    async def run(self, beat: Callable[[], None]) -> None:
        while True:
            self._changed.clear()
            await self._sync()
            beat()
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_S):
                    await self._changed.wait()

    async def check_disk(self, beat: Callable[[], None]) -> None:
        """Runs as a role of its own, so that pods are still started and stopped while the disk is full."""
        while True:
            if self._disk_problem:
                raise Unavailable("The state directory", self._disk_problem)
            beat()
            await asyncio.sleep(TIDY_S)

    async def close(self, stop_pods: bool = True) -> None:
        if self._user_lock:
            self._user_lock.close()
            await self._tidy()
            exclusive_lock = try_lock(self._folder / "users.lock") if stop_pods else None
            if exclusive_lock:
                with exclusive_lock:
                    await self._stop_pods()
        for replica_set in (self._replica_sets or {}).values():
            replica_set.close()
        self._cleanup.close()
        await self._session.close()

    async def apply(self, command: Scale) -> Verdict:
        async with self._files.editing_targets() as stored:
            verdict = target_rules.apply(command, stored[command.workload], self._clock())
            stored[command.workload] = verdict.target
        self._changed.set()
        return verdict

    async def wake(self, name: str, mark: str) -> None:
        async with self._files.editing_targets() as stored:
            stored[name] = target_rules.wake(stored[name], mark, self._clock())
        self._changed.set()

    async def add_override(self, name: str, override: Override) -> None:
        async with self._files.editing_targets() as stored:
            stored[name] = replace(stored[name], overrides=overrides.add(stored[name].overrides, override))
        self._changed.set()

    async def read_signal(self, workload: Workload, signal: Signal) -> Reading:
        if signal.kind not in ("cpu", "memory"):
            return await super().read_signal(workload, signal)
        pods = self._pod_sets.get(workload.name, PodSet()).pods
        return await self._usage.read([pod for pod in pods if pod.state == "ready"], signal)

    def gateways(self, own_address: str) -> list[str]:
        return self._gateways.addresses(own_address)

    def take_up(self, declared: Declared) -> None:
        """Puts an edited tidebook.yaml in force."""
        self._next_declared = declared
        self._changed.set()

    def hurry(self) -> None:
        """Closing will not wait for the workers' jobs."""
        self._hurried = True

    async def _sync(self) -> None:
        if self._next_declared:
            self._put_in_force(self._next_declared)
            self._next_declared = None
        if monotonic() - self._tidied_at >= TIDY_S:
            await self._tidy()
        stored = await self._read_or_create_targets()
        # A process writes its digests before its targets, so reading them in the other order misses no name.
        self._newest = self._files.newest_digests() or self._newest
        if self._may_supervise and self._try_to_supervise():
            self._supervise(stored, self.hooks.traffic() if self.hooks.traffic else {})
        self._pod_sets = self._files.pod_sets()
        self._update_inventory(stored, self._pod_sets)
        self._publish_traffic()

    def _put_in_force(self, declared: Declared) -> None:
        self._files.write_newest_digests(declared.digests)
        self._declared, self._newest = declared, declared.digests
        self.inventory.sources = declared.sources
        self._pools.take_up(declared.pools, declared.code)
        if self._replica_sets is not None:
            for name, replica_set in self._replica_sets.items():
                replica_set.set_template(declared.templates.get(name))
            for name in declared.templates.keys() - self._replica_sets.keys():
                self._replica_sets[name] = self._replica_set(name, PodSet())

    async def _read_or_create_targets(self) -> Mapping[str, Target]:
        stored = self._files.targets()
        if _are_same((self._declared, stored), self._listed_from[:2]):
            return stored
        initial_counts = self._declared.initial_counts
        if initial_counts.keys() - stored.keys():
            async with self._files.editing_targets() as edited:
                for name, count in initial_counts.items():
                    # If the file was deleted under us, the count stays what it was.
                    entry = self.inventory.workloads.get(name) or self.inventory.pools.get(name)
                    edited.setdefault(name, (entry and entry.target) or Target(secrets.token_hex(8), count))
            return edited
        return stored

    def _publish_traffic(self) -> None:
        """Shares this process's request counts with the supervisor, which may be another process."""
        if not self.hooks.traffic:
            return
        traffic = self.hooks.traffic()
        if traffic != self._published:
            with suppress(OSError):
                self._files.write_traffic(traffic)
                self._published = traffic

    async def _tidy(self) -> None:
        self._tidied_at = monotonic()
        for replica_set in self._awake:
            replica_set.trim_logs()
        self._disk_problem = self._files.why_unwritable()
        if not self._disk_problem:
            with suppress(OSError, Unavailable):
                await self._files.move_back()
        if not self._files.is_in_place("pods"):
            self._saved = b""
        if not self._files.is_in_place("declared"):
            with suppress(OSError):
                self._files.write_newest_digests(self._files.newest_digests() or self._newest)
        self._warn_if_behind()

    def _warn_if_behind(self) -> None:
        if self._newest == self._declared.digests:
            self._behind_since = None
        elif self._behind_since is None:
            self._behind_since = monotonic()
        elif monotonic() - self._behind_since >= BEHIND_S:
            self._behind_since = math.inf
            log.warning("Another process has read an edited tidebook.yaml. Send SIGHUP to this one too")

    def _try_to_supervise(self) -> bool:
        """Whether this process is the supervisor. It becomes that, and adopts the pods, if the lock is free."""
        lock = try_lock(self._folder / "supervisor.lock") if self._replica_sets is None else None
        if lock:
            self._cleanup.enter_context(lock)
            records = {name: PodSet() for name in self._declared.templates} | deepcopy(dict(self._files.pod_sets()))
            self._replica_sets = {name: self._replica_set(name, record) for name, record in records.items()}
        return self._replica_sets is not None

    def _replica_set(self, name: str, record: PodSet) -> ReplicaSet:
        template = self._declared.templates.get(name)
        return ReplicaSet(name, template, record, self._folder / "logs" / name, self._save, self._changed.set)

    def _has_newer_pods(self, replica_set: ReplicaSet) -> bool:
        """Whether some of its pods are from an edit that this process has not read, and which it must not undo."""
        newest = self._newest.get(replica_set.name)
        if newest == self._declared.digests.get(replica_set.name):
            return False
        return any(pod.spec_digest == newest for pod in replica_set.record.pods)

    def _supervise(self, stored: Mapping[str, Target], own_traffic: Mapping[str, PodTraffic]) -> None:
        traffic = dict(own_traffic)
        for other in self._files.others_traffic():
            for pod, counts in other.items():
                traffic[pod] = PodTraffic(*map(add, astuple(counts), astuple(traffic.get(pod, PodTraffic()))))
        # There are no targets during shutdown, when a pool's taken pods must stop too.
        taken = self._pools.taken() if stored else {}
        replica_sets = self._replica_sets or {}
        if not _are_same((self._declared, stored), self._awake_for):
            self._awake_for = self._declared, stored
            self._awake = [each for each in replica_sets.values() if self._needs_care(each, stored)]
        for replica_set in list(self._awake):
            name = replica_set.name
            if stored and self._has_newer_pods(replica_set):
                replica_set.leave_as_is()
            else:
                replica_set.reconcile(stored[name].replicas if name in stored else 0, traffic, taken.get(name, {}))
            if name not in self._declared.templates and not replica_set.record.pods:
                del replica_sets[name]
                self._awake.remove(replica_set)
        # `check_disk` names the cause, and the next turn tries again.
        with suppress(OSError):
            self._save()

    def _needs_care(self, replica_set: ReplicaSet, stored: Mapping[str, Target]) -> bool:
        name = replica_set.name
        is_wanted = name in stored and stored[name].replicas > 0
        return is_wanted or replica_set.record != PodSet() or name not in self._declared.templates

    def _save(self) -> None:
        records = {replica_set.name: replica_set.record for replica_set in self._awake}
        encoded = json.encode(records)
        if encoded != self._saved:
            self._files.write_pod_sets(records)
            self._saved = encoded
            self._changed.set()

    def _update_inventory(self, stored: Mapping[str, Target], pod_sets: Mapping[str, PodSet]) -> None:
        sources = self._declared, stored, pod_sets, self._newest, self._disk_problem
        if not _are_same(sources, self._listed_from):
            self._update_workloads(stored, pod_sets)
            self._listed_from = sources
        for pool in self._pools.live_pools(stored, pod_sets):
            self.inventory.update(pool.name, pool)

    def _update_workloads(self, stored: Mapping[str, Target], pod_sets: Mapping[str, PodSet]) -> None:
        for workload in self._declared.workloads:
            if workload.name in self._declared.programs:
                workload = self._with_pods(workload, stored[workload.name], pod_sets.get(workload.name, PodSet()))
            self.inventory.update(workload.name, replace(workload, overrides=stored[workload.name].overrides))
        known = stored.keys() | self.inventory.workloads.keys() | self.inventory.pools.keys()
        undeclared = known - self._declared.digests.keys()
        # What another process has added is not reported as removed, only because this one has yet to reload.
        self.inventory.pending = undeclared & self._newest.keys()
        self.inventory.removed -= self.inventory.pending
        for name in undeclared:
            if name not in self.inventory.pending or self.inventory.find(name):
                self.inventory.update(name, None)

    def _with_pods(self, workload: Workload, target: Target, pod_set: PodSet) -> Workload:
        records = [pod for pod in pod_set.pods if pod.state == "ready"]
        ready = tuple(
            Pod(pod.name, f"{HOST}:{pod.port}", f"{HOST}:{pod.metrics_port}", pod.started_at) for pod in records
        )
        problems = pod_set.problems
        if self._disk_problem:
            # A report has room for 16 problems.
            problems = dict([*list(problems.items())[:15], ("disk", printable(self._disk_problem, MAX_PROBLEM_LENGTH))])
        metrics = workload.metrics
        if metrics and any(pod.counts_scrape for pod in records):
            metrics = replace(metrics, counts_scrape=True)
        # All traffic passes the gateway here. Following the mode keeps the timing a cluster would have.
        proxying = target.mode == "Proxy" or not ready
        return replace(workload, target=target, ready=ready, problems=problems, proxying=proxying, metrics=metrics)

    async def _stop_pods(self) -> None:
        while not self._try_to_supervise():
            await asyncio.sleep(POLL_S)
        await self._pools.note_shutdown()
        replica_sets = list((self._replica_sets or {}).values())
        if workers := sum(not pod.serves for replica_set in replica_sets for pod in replica_set.record.pods):
            log.info("Waiting for workers to finish their jobs. A second signal kills them", workers=workers)
        while any(replica_set.record.pods for replica_set in replica_sets):
            self._supervise({}, {})
            if self._hurried:
                for replica_set in replica_sets:
                    replica_set.kill_workers()
            await asyncio.sleep(POLL_S)

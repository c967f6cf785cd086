"""Local processes as a platform.

Pods outlive a Tidebook that is killed, and the next one adopts them. Of the processes that serve
or scale them, one at a time supervises them, and the last to stop cleanly stops them too.
"""

import asyncio
import math
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from operator import add
from pathlib import Path
from time import monotonic
from typing import BinaryIO

import aiohttp
from msgspec import json
from msgspec.structs import astuple, replace

from tidebook.domain import overrides
from tidebook.domain import target as targets
from tidebook.domain.commands import Scale
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import printable
from tidebook.domain.overrides import Override
from tidebook.domain.target import Target, Verdict
from tidebook.infra.local.files import Files, PodSet
from tidebook.infra.local.pools import Code, LocalPools
from tidebook.infra.local.process import HOST, Program
from tidebook.infra.local.replica_set import MAX_PROBLEM_LENGTH, ReplicaSet, Template
from tidebook.infra.platform.base import Platform
from tidebook.infra.platform.pools import LivePool
from tidebook.infra.platform.traffic import PodTraffic
from tidebook.infra.platform.workloads import Pod, Workload
from tidebook.infra.runtime.locks import try_lock
from tidebook.infra.runtime.outage import Unavailable

POLL_S, TIDY_S = 0.05, 1.0


class LocalPlatform(Platform):
    def __init__(
        self,
        folder: Path,
        declared: Sequence[Workload],
        programs: Mapping[str, Program],
        clock: Callable[[], float],
        supervise: bool,
        pools: Sequence[LivePool] = (),
        code: Mapping[str, Code] = {},
    ) -> None:
        """A declared workload without a program has another system as its executor."""
        super().__init__()
        self._folder, self._declared, self._programs = folder, declared, programs
        self._clock, self._may_supervise = clock, supervise
        self._declared_pools, self._code = pools, code
        self._changed = asyncio.Event()
        self._sets: dict[str, ReplicaSet] | None = None
        self._saved = b""
        self._published: Mapping[str, PodTraffic] | None = None
        self._disk_problem, self._tidied_at = "", -TIDY_S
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
        self.pool_pods = self._pools = LocalPools(
            self._declared_pools, self._code, self._files, self._session, self._clock, self._changed.set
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
        """A role of its own: while the disk is full, pods are still started and stopped."""
        while True:
            if self._disk_problem:
                raise Unavailable("The state directory", self._disk_problem)
            beat()
            await asyncio.sleep(TIDY_S)

    async def close(self, stop_pods: bool = True) -> None:
        if self._user_lock:
            self._user_lock.close()
            await self._tidy()
            if stop_pods and (last := try_lock(self._folder / "users.lock")):
                with last:
                    await self._stop_pods()
        for replica_set in (self._sets or {}).values():
            replica_set.close()
        self._cleanup.close()
        await self._session.close()

    async def apply(self, command: Scale) -> Verdict:
        async with self._files.editing_targets() as known:
            verdict = targets.apply(command, known[command.workload], self._clock())
            known[command.workload] = verdict.target
        self._changed.set()
        return verdict

    async def wake(self, name: str, mark: str) -> None:
        async with self._files.editing_targets() as known:
            known[name] = targets.wake(known[name], mark, self._clock())
        self._changed.set()

    async def add_override(self, name: str, override: Override) -> None:
        async with self._files.editing_targets() as known:
            known[name] = replace(known[name], overrides=overrides.add(known[name].overrides, override))
        self._changed.set()

    async def _sync(self) -> None:
        if monotonic() - self._tidied_at >= TIDY_S:
            await self._tidy()
        known = self._files.targets()
        first = {each.name: max(each.settings.initial_scale, each.settings.min_scale) for each in self._declared}
        first |= {pool.name: pool.settings.min_size for pool in self._declared_pools}
        if first.keys() - known.keys():
            async with self._files.editing_targets() as known:
                for name, count in first.items():
                    # If the file was deleted under us, the count stays what it was.
                    shown = self.inventory.find(name)
                    known.setdefault(name, (shown and shown.target) or Target(secrets.token_hex(8), count))
        if self._may_supervise and self._lead():
            self._supervise(known, self.hooks.traffic() if self.hooks.traffic else {})
        self._show(known, self._files.pod_sets())
        if self.hooks.traffic and (own := self.hooks.traffic()) != self._published:
            with suppress(OSError):
                self._files.write_traffic(own)
                self._published = own

    async def _tidy(self) -> None:
        self._tidied_at = monotonic()
        for replica_set in (self._sets or {}).values():
            replica_set.trim_logs()
        self._disk_problem = self._files.why_unwritable()
        if not self._disk_problem:
            with suppress(OSError, Unavailable):
                await self._files.move_back()
        if not self._files.is_in_place("pods"):
            self._saved = b""

    def _templates(self) -> dict[str, Template]:
        templates = {}
        for workload in self._declared:
            if program := self._programs.get(workload.name):
                settings = workload.settings
                start_timeout = min(settings.queue_timeout, settings.progress_deadline)
                templates[workload.name] = Template(program, settings.drain_timeout, start_timeout, workload.metrics)
        for pool in self._declared_pools:
            start_timeout = min((each.start_timeout for each in pool.functions.values()), default=math.inf)
            templates[pool.name] = Template(self._programs[pool.name], start_timeout=start_timeout)
        return templates

    def _lead(self) -> bool:
        if self._sets is None and (lock := try_lock(self._folder / "supervisor.lock")):
            self._cleanup.enter_context(lock)
            templates, logs = self._templates(), self._folder / "logs"
            records = {name: PodSet() for name in templates} | self._files.pod_sets()
            self._sets = {
                name: ReplicaSet(name, templates.get(name), record, logs / name, self._save, self._changed.set)
                for name, record in records.items()
            }
        return self._sets is not None

    def _supervise(self, known: Mapping[str, Target], own: Mapping[str, PodTraffic]) -> None:
        traffic = dict(own)
        for other in self._files.others_traffic():
            for pod, seen in other.items():
                traffic[pod] = PodTraffic(*map(add, astuple(seen), astuple(traffic.get(pod, PodTraffic()))))
        # With no targets, all is being stopped.
        taken = self._pools.taken() if known else {}
        for name, replica_set in (self._sets or {}).items():
            replica_set.reconcile(known[name].replicas if name in known else 0, traffic, taken.get(name, {}))
        # `check_disk` names the cause, and the next turn tries again.
        with suppress(OSError):
            self._save()

    def _save(self) -> None:
        records = {name: replica_set.record for name, replica_set in (self._sets or {}).items()}
        if (encoded := json.encode(records)) != self._saved:
            self._files.write_pod_sets(records)
            self._saved = encoded
            self._changed.set()

    def _show(self, known: Mapping[str, Target], pod_sets: Mapping[str, PodSet]) -> None:
        for workload in self._declared:
            if workload.name in self._programs:
                workload = self._with_pods(workload, known[workload.name], pod_sets.get(workload.name, PodSet()))
            self.inventory.update(workload.name, replace(workload, overrides=known[workload.name].overrides))
        for pool in self._pools.show(known, pod_sets):
            self.inventory.update(pool.name, pool)
        for name in known.keys() - self.inventory.workloads.keys() - self.inventory.pools.keys():
            self.inventory.update(name, None)

    def _with_pods(self, workload: Workload, target: Target, pod_set: PodSet) -> Workload:
        records = [pod for pod in pod_set.pods if pod.state == "ready"]
        ready = tuple(
            Pod(pod.name, f"{HOST}:{pod.port}", f"{HOST}:{pod.metrics_port}", pod.started_at) for pod in records
        )
        problems, metrics = pod_set.problems, workload.metrics
        if self._disk_problem:
            problems = dict([*list(problems.items())[:15], ("disk", printable(self._disk_problem, MAX_PROBLEM_LENGTH))])
        if metrics and any(pod.counts_scrape for pod in records):
            metrics = replace(metrics, counts_scrape=True)
        # All traffic passes the gateway here. Following the mode keeps the timing a cluster would have.
        proxying = target.mode == "Proxy" or not ready
        return replace(workload, target=target, ready=ready, problems=problems, proxying=proxying, metrics=metrics)

    async def _stop_pods(self) -> None:
        while not self._lead():
            await asyncio.sleep(POLL_S)
        await self._pools.note_shutdown()
        while any(replica_set.record.pods for replica_set in (self._sets or {}).values()):
            self._supervise({}, {})
            await asyncio.sleep(POLL_S)

"""The work on pool pods, tried again until it is done. What comes of it shows on the pod, which the watcher reports."""

import asyncio
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import Clock, cancel, log
from tidebook.domain.commands import Dismiss, Specialize
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import CommandResult, Fence, printable
from tidebook.domain.pool import target
from tidebook.domain.pool.observations import Function, PoolPodReport, RetireCause
from tidebook.infra.platform.base import Platform
from tidebook.infra.platform.pools import LivePool, LoadFailed, for_the_log
from tidebook.infra.runtime import telemetry

FIRST_RETRY_S, MAX_RETRY_S = 0.1, 5.0
# After this the repeats of the decider or the keeper take over, if they still want it done.
GIVE_UP_S = 30
# A watch does not miss this many pods, so a cap that is further off needs no reading to check it.
_FAR_FROM_CAP = 50

_Job = Callable[[LivePool], Awaitable[object]]


class PodOrders:
    def __init__(self, platform: Platform, reporter: Reporter, clock: Clock) -> None:
        self._platform, self._reporter, self._clock = platform, reporter, clock
        self._tasks: dict[tuple[str, ...], asyncio.Task[None]] = {}

    def take(self, order: Specialize | Dismiss) -> None:
        name, pod = order.workload, order.pod
        if isinstance(order, Specialize):
            self._begin(name, pod, order.load.claim, lambda pool: self._load(pool, order), order.version)
        elif order.action == "delete":
            self._begin(name, pod, "delete", lambda pool: self._platform.pool_pods.delete(pool, pod), order.version)
        else:
            self._begin(name, pod, "retire", lambda pool: self._retire(pool, pod, ""), order.version)

    def retire(self, name: str, pod: str, cause: RetireCause) -> None:
        self._begin(name, pod, "retire", lambda pool: self._retire(pool, pod, cause))

    def wake(self, name: str, mark: str) -> None:
        self._begin(name, "", "wake", lambda pool: self._platform.wake(pool.name, mark))

    async def aclose(self) -> None:
        await cancel(*self._tasks.values())

    def _begin(self, name: str, pod: str, what: str, job: _Job, version: int | None = None) -> None:
        """Jobs run side by side. The repeat of one that is still running is passed over."""
        key = name, pod, what
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(self._work(name, pod, job, version))
            self._tasks[key].add_done_callback(lambda _: self._tasks.pop(key))

    async def _work(self, name: str, pod: str, job: _Job, version: int | None) -> None:
        """`version` is that of the event which ordered it, if one did."""
        loop = asyncio.get_running_loop()
        delay, said, give_up_at = FIRST_RETRY_S, "", loop.time() + GIVE_UP_S
        while (pool := self._platform.inventory.pools.get(name)) and loop.time() < give_up_at:
            try:
                await job(pool)
                return
            except Exception as error:
                if printable(error) != said:
                    said = printable(error)
                    log.warning("A write to a pool failed, and will be tried again", pool=name, pod=pod, cause=said)
                    self._report_failure(name, version, said)
            await asyncio.sleep(delay)
            delay = min(delay * 2, MAX_RETRY_S)

    def _report_failure(self, name: str, version: int | None, cause: str) -> None:
        if version:
            telemetry.COMMANDS.labels("failed").inc()
            fence, at = Fence(0, version), self._clock()
            self._reporter.report(CommandResult(workload=name, at=at, fence=fence, outcome="failed", detail=cause))

    async def _retire(self, pool: LivePool, pod: str, cause: RetireCause) -> None:
        await self._platform.pool_pods.edit(pool, pod, lambda view: target.retire(view, cause))

    async def _load(self, pool: LivePool, order: Specialize) -> None:
        pods, load, shared = self._platform.pool_pods, order.load, pool.settings.shared
        timeout_s = order.until - self._clock()
        if timeout_s <= 0:
            return
        if (function := pool.functions.get(load.function)) is None or function.version != load.version:
            raise BadInput(f"this executor does not see version {load.version} of {load.function}")
        loop = asyncio.get_running_loop()
        deadline = loop.time() + min(timeout_s, function.start_timeout)
        view = await pods.edit(pool, order.pod, lambda pod: target.begin(pod, load, shared))
        if view is None or not target.is_loading(view, load):
            # A log that was restored may know of this pod only what was true long ago.
            found = PoolPodReport(workload=pool.name, at=self._clock(), pod=order.pod, view=for_the_log(view))
            self._reporter.report(found)
            return
        if await self._is_over_cap(pool, function):
            await self._retire(pool, order.pod, "over_cap")
            return
        began, done = loop.time(), replace(load, state="serving")
        try:
            async with asyncio.timeout_at(deadline):
                await pods.load(pool, order.pod, load.function)
            self._platform.hooks.on_loaded(pool.name, order.pod, done)
        except TimeoutError:
            done = replace(load, state="failed", failure="timed_out")
        except LoadFailed as error:
            done = replace(load, state="failed", failure=error.failure, said=error.said)
        done = replace(done, load_s=round(loop.time() - began, 4))
        await pods.edit(pool, order.pod, lambda pod: target.finish(pod, done, shared))
        log.info("Load ended", pod=order.pod, function=load.function, outcome=done.failure or "serving")

    async def _is_over_cap(self, pool: LivePool, function: Function) -> bool:
        """An order and a direct start may take two pods at once. Each writes and then reads, so the later sees both."""
        if pool.settings.shared or target.cap(pool.settings, function) > len(pool.pods) + _FAR_FROM_CAP:
            return False
        return target.is_over_cap(await self._platform.pool_pods.read(pool, function.name), pool.settings, function)

"""Carries out the orders for a pool's pods, with retries. The result shows on the pod, which the watcher reports."""

import asyncio
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import Clock, cancel, log
from tidebook.domain.commands import Dismiss, Specialize
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import CommandResult, Fence, printable
from tidebook.domain.pool import target
from tidebook.domain.pool.observations import CodeLoad, Function, PoolPodReport, RetireCause
from tidebook.infra.platform.base import Platform
from tidebook.infra.platform.pools import LivePool, LoadFailed, without_secrets
from tidebook.infra.runtime import telemetry
from tidebook.infra.runtime.backoff import Backoff

FIRST_RETRY_S = 0.1
MAX_RETRY_S = 5.0
# After this, the decider or the pool's leader repeats the order if it still wants it done.
GIVE_UP_S = 30
# A watch never lags by this many pods, so a cap that is further off needs no fresh read to check it.
_FAR_FROM_CAP = 50

_Job = Callable[[LivePool], Awaitable[object]]


class PodOrders:
    def __init__(self, platform: Platform, reporter: Reporter, clock: Clock) -> None:
        self._platform = platform
        self._reporter = reporter
        self._clock = clock
        self._tasks: dict[tuple[str, ...], asyncio.Task[None]] = {}

    def take(self, order: Specialize | Dismiss) -> None:
        name = order.workload
        pod = order.pod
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

    def _begin(self, name: str, pod: str, job_name: str, job: _Job, version: int | None = None) -> None:
        """Jobs run side by side. The repeat of one that is still running is passed over."""
        key = name, pod, job_name
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(self._retry(name, pod, job, version))
            self._tasks[key].add_done_callback(lambda _: self._tasks.pop(key))

    async def _retry(self, name: str, pod: str, job: _Job, version: int | None) -> None:
        """`version` is that of the event which ordered it, if one did."""
        loop = asyncio.get_running_loop()
        give_up_at = loop.time() + GIVE_UP_S
        backoff = Backoff(FIRST_RETRY_S, MAX_RETRY_S)
        last_cause = ""
        while loop.time() < give_up_at:
            pool = self._platform.inventory.pools.get(name)
            if not pool:
                return
            try:
                await job(pool)
                return
            except Exception as error:
                cause = printable(error)
                if cause != last_cause:
                    last_cause = cause
                    log.warning("A write to a pool failed, and will be tried again", pool=name, pod=pod, cause=cause)
                    self._report_failure(name, version, cause)
            await asyncio.sleep(backoff.next_delay())

    def _report_failure(self, name: str, version: int | None, cause: str) -> None:
        if version:
            telemetry.COMMANDS.labels("failed").inc()
            fence = Fence(0, version)
            result = CommandResult(workload=name, at=self._clock(), fence=fence, outcome="failed", detail=cause)
            self._reporter.report(result)

    async def _retire(self, pool: LivePool, pod: str, cause: RetireCause) -> None:
        await self._platform.pool_pods.edit(pool, pod, lambda view: target.retire(view, cause))

    async def _load(self, pool: LivePool, order: Specialize) -> None:
        """Marks the pod as loading, sends it the function's code, and writes the outcome on the pod."""
        pods = self._platform.pool_pods
        load = order.load
        shared = pool.settings.shared
        timeout_s = order.until - self._clock()
        if timeout_s <= 0:
            return
        function = pool.functions.get(load.function)
        if function is None or function.version != load.version:
            raise BadInput(f"this executor does not see version {load.version} of {load.function}")
        deadline = asyncio.get_running_loop().time() + min(timeout_s, function.start_timeout)
        view = await pods.edit(pool, order.pod, lambda pod: target.begin(pod, load, shared))
        if view is None or not target.is_loading(view, load):
            # A log that was restored may know of this pod only what was true long ago.
            report = PoolPodReport(workload=pool.name, at=self._clock(), pod=order.pod, view=without_secrets(view))
            self._reporter.report(report)
            return
        if await self._is_over_cap(pool, function):
            await self._retire(pool, order.pod, "over_cap")
            return
        ended = await self._send_code(pool, order.pod, load, deadline)
        # The caller that waits for this pod gets its answer before the outcome is written.
        await asyncio.sleep(0)
        await pods.edit(pool, order.pod, lambda pod: target.finish(pod, ended, shared))
        log.info("Load ended", pod=order.pod, function=load.function, outcome=ended.failure or "serving")

    async def _send_code(self, pool: LivePool, pod: str, load: CodeLoad, deadline: float) -> CodeLoad:
        """Returns the load as it ended: serving or failed."""
        loop = asyncio.get_running_loop()
        began_at = loop.time()
        ended = replace(load, state="serving")
        try:
            async with asyncio.timeout_at(deadline):
                await self._platform.pool_pods.load(pool, pod, load.function)
            self._platform.hooks.on_loaded(pool.name, pod, ended)
        except TimeoutError:
            ended = replace(load, state="failed", failure="timed_out")
        except LoadFailed as error:
            ended = replace(load, state="failed", failure=error.failure, said=error.said)
        return replace(ended, load_s=round(loop.time() - began_at, 4))

    async def _is_over_cap(self, pool: LivePool, function: Function) -> bool:
        """The decider cannot hold the cap alone, as it may not know of every start.

        It may not have read of a direct one, and it forgets its own in a restore, or when a wrong clock is set.
        Each start writes its pod and then reads the others, so of two that race, the later sees both.
        """
        if pool.settings.shared or target.cap(pool.settings, function) > len(pool.pods) + _FAR_FROM_CAP:
            return False
        while True:
            retiring = [task for (name, _, job), task in self._tasks.items() if (name, job) == (pool.name, "retire")]
            pods = await self._platform.pool_pods.read(pool, function.name)
            if not target.is_over_cap(pods, pool.settings, function):
                return False
            if not retiring:
                return True
            # This pod may be the replacement of one whose retirement is still being written.
            await asyncio.wait(retiring, return_when=asyncio.FIRST_COMPLETED)

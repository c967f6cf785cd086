"""The executor: it applies the newest command for each target, and reports what came of it."""

import asyncio
from contextlib import nullcontext
from typing import Any

from msgspec.structs import replace

from tidebook.consumers.pools.orders import PodOrders
from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import Beat, Clock, cancel, follow_commands, log
from tidebook.domain.commands import Command, Dismiss, Scale, Specialize
from tidebook.domain.observations import CommandResult, printable
from tidebook.domain.target import apply
from tidebook.infra.bus.base import Bus
from tidebook.infra.platform.base import Platform
from tidebook.infra.runtime import telemetry

FIRST_RETRY_S, MAX_RETRY_S = 0.1, 5.0
# What a command would do to its target, the most urgent first.
RAISES, CHANGES, REPEATS = range(3)


class Executor:
    def __init__(self, platform: Platform, bus: Bus, reporter: Reporter, clock: Clock) -> None:
        self._platform, self._bus, self._reporter, self._clock = platform, bus, reporter, clock
        self._pod_orders = PodOrders(platform, reporter, clock)
        self._newest: dict[str, Scale] = {}
        self._tasks: dict[str, tuple[asyncio.Task[None], int]] = {}
        # After a failover every command is given again. Those writes must not crowd out the ones that matter.
        self._repeating = asyncio.Semaphore(2)

    async def run(self, beat: Beat) -> None:
        try:
            await follow_commands(self._bus, "executor", self._take, beat)
        finally:
            await self._pod_orders.aclose()
            await cancel(*(task for task, _ in self._tasks.values()))
            self._tasks.clear()
            self._newest.clear()

    def _take(self, command: Command) -> None:
        name = command.workload
        if isinstance(command, Specialize | Dismiss):
            self._pod_orders.take(command)
        if not isinstance(command, Scale) or not self._is_ours(name):
            return
        if name in self._newest and command.fence <= self._newest[name].fence:
            return
        self._newest[name], effect = command, self._effect(command)
        if name in self._tasks:
            task, waiting_as = self._tasks[name]
            # It must not wait in the line of a command that was less urgent.
            if effect >= waiting_as:
                return
            task.cancel()
        self._tasks[name] = asyncio.create_task(self._work(name)), effect

    def _effect(self, command: Scale) -> int:
        if not ((found := self._platform.inventory.find(command.workload)) and (target := found.target)):
            return CHANGES
        if command.replicas > target.replicas:
            return RAISES
        same = replace(apply(command, target, self._clock()).target, fence=target.fence) == target
        return REPEATS if same else CHANGES

    def _is_ours(self, name: str) -> bool:
        workload = self._platform.inventory.workloads.get(name)
        return name in self._platform.inventory.pools or bool(
            workload and workload.scaled and workload.executor in ("local", "cluster")
        )

    async def _work(self, name: str) -> None:
        """One write at a time for each target, so that a slow one holds up no other."""
        delay, reported = FIRST_RETRY_S, None
        while self._is_ours(name):
            effect = self._effect(command := self._newest[name])
            self._tasks[name] = self._tasks[name][0], effect
            try:
                async with self._repeating if effect == REPEATS else nullcontext():
                    await self._platform.turn(urgent=effect == RAISES)
                    verdict = await self._platform.apply(command := self._newest[name])
            except Exception as error:
                if reported != (reported := (command.fence, printable(error))):
                    log.warning("A scale command failed, and will be tried again", workload=name, cause=str(error))
                    self._report(command, outcome="failed", detail=printable(error))
                await asyncio.sleep(delay)
                delay = min(delay * 2, MAX_RETRY_S)
                continue
            target = verdict.target
            found = {"found": target.fence, "replicas": target.replicas} if verdict.outcome == "stale" else {}
            self._report(command, outcome=verdict.outcome, detail=verdict.detail, **found)
            if verdict.outcome == "applied":
                telemetry.APPLY_TIME.observe(max(0.0, self._clock() - command.at))
                log.info("Applied", workload=name, replicas=target.replicas, mode=target.mode, fence=command.fence)
            if self._newest[name] is command:
                break
        del self._tasks[name], self._newest[name]

    def _report(self, command: Scale, **result: Any) -> None:
        telemetry.COMMANDS.labels(result["outcome"]).inc()
        self._reporter.report(CommandResult(workload=command.workload, at=self._clock(), fence=command.fence, **result))

"""The executor: it applies the newest command for each target, and reports the result to the decider."""

import asyncio
from contextlib import nullcontext
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from msgspec.structs import replace

from tidebook.consumers.pools.orders import PodOrders
from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import Beat, Clock, cancel, follow_commands, log
from tidebook.domain.commands import Command, Dismiss, Scale, Specialize
from tidebook.domain.observations import CommandResult, printable
from tidebook.domain.target import Verdict, apply
from tidebook.infra.bus.base import Bus
from tidebook.infra.platform.base import Platform
from tidebook.infra.runtime import telemetry
from tidebook.infra.runtime.backoff import Backoff

FIRST_RETRY_S = 0.1
MAX_RETRY_S = 5.0
# After a failover every command is sent again. Those writes must not crowd out the ones that change something.
MAX_REPEATS_AT_ONCE = 2


class Effect(IntEnum):
    """What a command would do to its target, the most urgent first."""

    RAISES = 0
    CHANGES = 1
    REPEATS = 2


@dataclass
class _Write:
    """The task that writes to one target, and the urgency with which it waits for its turn."""

    task: asyncio.Task[None]
    effect: Effect


class Executor:
    def __init__(self, platform: Platform, bus: Bus, reporter: Reporter, clock: Clock) -> None:
        self._platform = platform
        self._bus = bus
        self._reporter = reporter
        self._clock = clock
        self._pod_orders = PodOrders(platform, reporter, clock)
        self._newest: dict[str, Scale] = {}
        self._writes: dict[str, _Write] = {}
        self._repeats = asyncio.Semaphore(MAX_REPEATS_AT_ONCE)

    async def run(self, beat: Beat) -> None:
        try:
            await follow_commands(self._bus, "executor", self._take, beat)
        finally:
            await self._pod_orders.aclose()
            await cancel(*(write.task for write in self._writes.values()))
            self._writes.clear()
            self._newest.clear()

    def _take(self, command: Command) -> None:
        if isinstance(command, Specialize | Dismiss):
            self._pod_orders.take(command)
        elif isinstance(command, Scale) and self._may_scale(command.workload):
            self._take_scale(command)

    def _take_scale(self, command: Scale) -> None:
        name = command.workload
        if name in self._newest and command.fence <= self._newest[name].fence:
            return
        self._newest[name] = command
        effect = self._effect(command)
        if write := self._writes.get(name):
            if effect >= write.effect:
                # The running task will find the newer command.
                return
            # This command must not wait for the turn of one that was less urgent.
            write.task.cancel()
        self._writes[name] = _Write(asyncio.create_task(self._apply_newest(name)), effect)

    def _effect(self, command: Scale) -> Effect:
        workload = self._platform.inventory.find(command.workload)
        target = workload.target if workload else None
        if not target:
            return Effect.CHANGES
        if command.replicas > target.replicas:
            return Effect.RAISES
        after = apply(command, target, self._clock()).target
        only_fence_changes = replace(after, fence=target.fence) == target
        return Effect.REPEATS if only_fence_changes else Effect.CHANGES

    def _may_scale(self, name: str) -> bool:
        inventory = self._platform.inventory
        if name in inventory.pools:
            return True
        workload = inventory.workloads.get(name)
        return bool(workload and workload.scaled and workload.executor in ("local", "cluster"))

    async def _apply_newest(self, name: str) -> None:
        """Writes until the newest command has a result. Each target has its own task, so a slow one delays no other."""
        backoff = Backoff(FIRST_RETRY_S, MAX_RETRY_S)
        last_failure = None
        while self._may_scale(name):
            command = self._newest[name]
            effect = self._writes[name].effect = self._effect(command)
            try:
                async with self._repeats if effect == Effect.REPEATS else nullcontext():
                    await self._platform.turn(urgent=effect == Effect.RAISES)
                    # A newer command may have come during the wait.
                    command = self._newest[name]
                    verdict = await self._platform.apply(command)
            except Exception as error:
                failure = command.fence, printable(error)
                if failure != last_failure:
                    last_failure = failure
                    log.warning("A scale command failed, and will be tried again", workload=name, cause=str(error))
                    self._report(command, outcome="failed", detail=printable(error))
                await asyncio.sleep(backoff.next_delay())
                continue
            self._report_verdict(command, verdict)
            if self._newest[name] is command:
                break
        del self._writes[name]
        del self._newest[name]

    def _report_verdict(self, command: Scale, verdict: Verdict) -> None:
        target = verdict.target
        if verdict.outcome == "stale":
            # The decider needs to know which later order the target holds.
            self._report(command, outcome="stale", detail=verdict.detail, found=target.fence, replicas=target.replicas)
        else:
            self._report(command, outcome=verdict.outcome, detail=verdict.detail)
        if verdict.outcome == "applied":
            telemetry.APPLY_TIME.observe(max(0.0, self._clock() - command.at))
            log.info(
                "Applied", workload=command.workload, replicas=target.replicas, mode=target.mode, fence=command.fence
            )

    def _report(self, command: Scale, **result: Any) -> None:
        telemetry.COMMANDS.labels(result["outcome"]).inc()
        self._reporter.report(CommandResult(workload=command.workload, at=self._clock(), fence=command.fence, **result))

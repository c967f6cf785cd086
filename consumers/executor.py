"""The executor: it applies the newest command for each target, and reports the result to the decider."""

import asyncio
from contextlib import nullcontext
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

from msgspec.structs import replace

from tidebook.consumers.pools.orders import PodOrders
from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import Beat, Clock, cancel, log, read_commands
from tidebook.domain.commands import Command, Dismiss, Probe, Scale, Specialize
from tidebook.domain.observations import CommandResult, printable
from tidebook.domain.target import Verdict, apply
from tidebook.infra.bus.base import COMMANDS, Bus, Member
from tidebook.infra.platform.base import Platform, Postponed
from tidebook.infra.runtime import telemetry
from tidebook.infra.runtime.backoff import Backoff

FIRST_RETRY_S = 0.1
MAX_RETRY_S = 5.0
# After a failover every command is sent again. Those writes must not crowd out the ones that change something.
MAX_REPEATS_AT_ONCE = 2
# A command that came straight from the decider is remembered until its copy comes on the bus, or for this long.
AWAIT_COPY_S = 10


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


class _Early(NamedTuple):
    """A command that was taken ahead of its copy on the bus."""

    command: Command
    forget_at: float


def _subject(command: Command) -> tuple[str, int]:
    """Commands with the same subject replace each other. An order for a pod replaces no other."""
    return command.workload, 0 if isinstance(command, Scale) else command.version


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
        self._member: Member | None = None
        # By subject, the oldest first.
        self._early: dict[tuple[str, int], _Early] = {}

    async def run(self, beat: Beat) -> None:
        try:
            await self._bus.connect()
            async with self._bus.join("executor", [COMMANDS]) as self._member:
                await read_commands(self._member, self._take_from_bus, partial(self._forget_and_beat, beat))
        finally:
            self._member = None
            self._early.clear()
            await self._pod_orders.aclose()
            await cancel(*(write.task for write in self._writes.values()))
            self._writes.clear()
            self._newest.clear()

    def offer(self, partition: int, command: Command) -> bool:
        """Takes a command that has just been stored, if the bus would bring it here anyway."""
        is_ours = self._member and partition in self._member.partitions and self._may_scale(command.workload)
        if not is_ours or isinstance(command, Probe):
            return False
        subject = _subject(command)
        self._early.pop(subject, None)
        self._early[subject] = _Early(command, asyncio.get_running_loop().time() + AWAIT_COPY_S)
        self._take(command)
        return True

    def _take_from_bus(self, command: Command) -> None:
        """Passes over the copy of a command that came early, and the older ones that it has overtaken."""
        subject = _subject(command)
        early = self._early[subject].command if subject in self._early else None
        if command == early:
            del self._early[subject]
        elif not (isinstance(command, Scale) and isinstance(early, Scale) and command.fence < early.fence):
            self._take(command)

    def _forget_and_beat(self, beat: Beat) -> None:
        now = asyncio.get_running_loop().time()
        for subject in list(takewhile(lambda subject: self._early[subject].forget_at < now, self._early)):
            del self._early[subject]
        beat()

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
        inventory = self._platform.inventory
        workload = inventory.workloads.get(command.workload) or inventory.pools.get(command.workload)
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
                # Every try counts, as an alert must see that the trouble goes on.
                telemetry.COMMANDS.labels("postponed" if isinstance(error, Postponed) else "failed").inc()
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
        telemetry.COMMANDS.labels(verdict.outcome).inc()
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
        self._reporter.report(CommandResult(workload=command.workload, at=self._clock(), fence=command.fence, **result))

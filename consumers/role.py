"""What a role is, and the helpers that roles have in common: for tasks, shares of the partitions, and commands."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import structlog

from tidebook.domain.commands import Command
from tidebook.infra.bus import wire
from tidebook.infra.bus.base import COMMANDS, CONTROL, Bus, Member, Record, partition_of

# Unix time. It can be set, so a duration is taken from the event loop's clock.
Clock = Callable[[], float]


class Beat(Protocol):
    def __call__(self, problem: str = "", /) -> None:
        """A role's heartbeat, which it calls every few seconds. `problem` is what keeps it from doing its job."""


# A role runs until it is cancelled. If it raises, it is run again from the start.
Role = Callable[[Beat], Awaitable[None]]

log = structlog.get_logger()

# A role with nothing to do beats this often. Each waking of an idle process costs far more than the work that it does.
IDLE_BEAT_S = 3


class Share(NamedTuple):
    """The partitions that fall to this process."""

    partitions: frozenset[int]
    out_of: int

    def has(self, workload: str) -> bool:
        return partition_of(workload, self.out_of) in self.partitions


async def wait(event: asyncio.Event, timeout_s: float) -> None:
    """Returns when the event is set or the time is up, whichever comes first."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()


async def cancel(*tasks: "asyncio.Task[Any]") -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def together(*jobs: Coroutine[Any, Any, None]) -> None:
    """Runs the jobs until all are done. The first error stops the others, and is raised as it is."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        await asyncio.gather(*tasks)
    finally:
        await cancel(*tasks)


async def work_on_share(
    bus: Bus,
    group: str,
    work: Callable[[Share], Coroutine[Any, Any, None]],
    take: Callable[[Record], None] | None = None,
) -> None:
    """Runs `work` on this process's partitions, and starts it again whenever they change.

    `take` is given their new records on the topic `control`.
    """
    count = await bus.connect()
    async with bus.join(group, [CONTROL], prompt=False) as member:
        while True:
            share = Share(member.partitions, count)
            task = asyncio.create_task(work(share))
            task.add_done_callback(lambda _: member.interrupt())
            try:
                # Even if nothing is read, polling keeps this process in its group.
                while member.partitions == share.partitions and not task.done():
                    if take:
                        await _read_new(member, take)
                    else:
                        await member.poll(IDLE_BEAT_S)
                if task.done():
                    return task.result()
            finally:
                await cancel(task)


async def _read_new(member: Member, take: Callable[[Record], None]) -> None:
    await member.start_at_end()
    for record in await member.poll(IDLE_BEAT_S):
        take(record)
    # The decider reads the same topic, and records its losses.
    member.lost_messages()


async def follow_commands(bus: Bus, group: str, take: Callable[[Command], None], beat: Beat) -> None:
    """Hands each command to `take`, for a role that no request waits for.

    A lost one does no harm: the decider sends it again until it has a result.
    """
    await bus.connect()
    async with bus.join(group, [COMMANDS], prompt=False) as member:
        await read_commands(member, take, beat)


async def read_commands(member: Member, take: Callable[[Command], None], beat: Callable[[], None]) -> None:
    while True:
        for partition in member.unstarted():
            await member.start(partition)
        records = await member.poll(IDLE_BEAT_S)
        for record in records:
            command = wire.unpack_command(record.value)
            if isinstance(command, wire.RefusedMessage):
                log.warning("Passed over a command that cannot be read", cause=command.detail, offset=record.offset)
            else:
                take(command)
        for gap in member.lost_messages():
            log.warning("Commands may have been lost", detail=gap.detail)
        for partition in {record.partition for record in records}:
            member.commit(partition)
        beat()

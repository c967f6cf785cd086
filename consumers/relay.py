"""The relay: it publishes committed events, and the commands that they stand for.

A crash between publishing and noting that it has published repeats messages, and never loses one.
"""

import asyncio
from collections.abc import Iterator, Sequence
from functools import partial

from msgspec import DecodeError

from tidebook.consumers.role import Beat, Share, log, together, wait, work_on_share
from tidebook.domain.chain import StoredEvent
from tidebook.domain.commands import command_for
from tidebook.infra.bus import wire
from tidebook.infra.bus.base import COMMANDS, Bus, Outgoing
from tidebook.infra.store.outbox import PAGE, Outbox

# Marking events as published waits this long, so that it does not compete with the write that a command asks for.
MARK_DELAY_S = 0.01


class Relay:
    def __init__(self, outbox: Outbox, bus: Bus) -> None:
        self._outbox = outbox
        self._bus = bus

    async def run(self, beat: Beat) -> None:
        await asyncio.to_thread(self._outbox.database.check, create=True)
        relay = work_on_share(self._bus, "relay", partial(self._relay, beat))
        if self._bus.shared:
            # The decider may be in another process, and then only the database can ring the bell.
            await together(relay, self._outbox.listen())
        else:
            await relay

    async def _relay(self, beat: Beat, share: Share) -> None:
        # The bell rings when events have been committed.
        bell = self._outbox.new_events
        while True:
            bell.clear()
            pending = await asyncio.to_thread(self._outbox.pending, share.partitions)
            if pending:
                await self._publish(pending)
            if len(pending) < PAGE:
                await wait(bell, 1)
            beat()

    async def _publish(self, pending: Sequence[tuple[int, int, StoredEvent]]) -> None:
        messages = [message for partition, _, entry in pending for message in _messages(partition, entry)]
        # Commands go first, as requests may be waiting for them.
        await self._bus.send(sorted(messages, key=lambda message: message.topic != COMMANDS))
        await wait(self._outbox.new_events, MARK_DELAY_S)
        last_positions = {partition: position for partition, position, _ in pending}
        last_hashes = {partition: entry.hash for partition, _, entry in pending}
        await asyncio.to_thread(self._outbox.mark_relayed, last_positions, last_hashes)


def _messages(partition: int, entry: StoredEvent) -> Iterator[Outgoing]:
    try:
        if command := command_for(entry.workload, entry.version, entry.at, entry.event()):
            yield Outgoing(COMMANDS, partition, entry.workload, wire.encode(command))
    except DecodeError as error:
        log.error("A damaged event gives no command", workload=entry.workload, version=entry.version, cause=str(error))
    yield wire.cloud_event(entry, partition)

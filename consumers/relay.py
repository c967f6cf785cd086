"""The relay: it publishes committed events, and the commands that they stand for.

A crash between publishing and noting that it has published repeats messages, and never loses one.
"""

import asyncio
from collections.abc import Iterator
from functools import partial

from msgspec import DecodeError

from tidebook.consumers.role import Beat, Share, log, together, wait, work_on_share
from tidebook.domain.chain import StoredEvent
from tidebook.domain.commands import command_for
from tidebook.infra.bus import wire
from tidebook.infra.bus.base import COMMANDS, Bus, Outgoing
from tidebook.infra.store.outbox import PAGE, Outbox

# Noting what was published can wait this long, so that it does not slow the write that a command asks for.
GIVE_WAY_S = 0.01


class Relay:
    def __init__(self, outbox: Outbox, bus: Bus) -> None:
        self._outbox, self._bus = outbox, bus

    async def run(self, beat: Beat) -> None:
        await asyncio.to_thread(self._outbox.database.check, create=True)
        relay = work_on_share(self._bus, "relay", partial(self._relay, beat))
        await (together(relay, self._outbox.listen()) if self._bus.shared else relay)

    async def _relay(self, beat: Beat, share: Share) -> None:
        outbox = self._outbox
        while True:
            outbox.bell.clear()
            if pending := await asyncio.to_thread(outbox.pending, share.partitions):
                messages = [sent for partition, _, entry in pending for sent in _messages(partition, entry)]
                await self._bus.send(sorted(messages, key=lambda message: message.topic != COMMANDS))
                await wait(outbox.bell, GIVE_WAY_S)
                positions = {partition: position for partition, position, _ in pending}
                hashes = {partition: entry.hash for partition, _, entry in pending}
                await asyncio.to_thread(outbox.mark_relayed, positions, hashes)
            if len(pending) < PAGE:
                await wait(outbox.bell, 1)
            beat()


def _messages(partition: int, entry: StoredEvent) -> Iterator[Outgoing]:
    try:
        if command := command_for(entry.workload, entry.version, entry.at, entry.event()):
            yield Outgoing(COMMANDS, partition, entry.workload, wire.encode(command))
    except DecodeError as error:
        log.error("A damaged event gives no command", workload=entry.workload, version=entry.version, cause=str(error))
    yield wire.cloud_event(entry, partition)

"""The relay: it publishes committed events, and the commands that they stand for.

A decider in the same process hands its commits over. The log is read only for what did not come that way.
A crash between publishing and noting that it has published repeats messages, and never loses one.
"""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial

from msgspec import DecodeError

from tidebook.consumers.role import IDLE_BEAT_S, Beat, Share, log, together, wait, work_on_share
from tidebook.domain.chain import StoredEvent
from tidebook.domain.commands import Command, command_for
from tidebook.infra.bus import wire
from tidebook.infra.bus.base import COMMANDS, Bus, Outgoing
from tidebook.infra.runtime.outage import Unavailable
from tidebook.infra.store.outbox import PAGE, Outbox, Pending
from tidebook.infra.store.rows import Commit

# The log is read this often in any case, for a commit that nobody announced. What is published is noted then too.
READ_S = 1
# Such a commit comes only while partitions change hands. Later, a relay with nothing to note reads less often.
SETTLED_S = 30
# Work that no request waits for is put off this long, so that it does not compete with a command's writes.
LINGER_S = 0.1
# While Kafka takes nothing, any further events are left to the log.
MAX_IN_HAND = 10_000


class Relay:
    def __init__(self, outbox: Outbox, bus: Bus, offer: Callable[[int, Command], bool] = lambda *_: False) -> None:
        """`offer` gives a partition's command to the executor in this process, and says whether that took it."""
        self._outbox = outbox
        self._bus = bus
        self._offer = offer
        self._partitions: frozenset[int] = frozenset()
        self._in_hand: list[Pending] = []
        self._must_read = False
        self._bell = asyncio.Event()
        # By partition: the position of the last event published, and that event while the log has no note of it.
        self._published_to: dict[int, int] = {}
        self._unmarked: dict[int, Pending] = {}

    def publishes(self, partition: int) -> bool:
        return partition in self._partitions

    def take(self, commits: Iterable[Commit]) -> None:
        """Takes commits that the decider in this process has just stored."""
        is_urgent = False
        was_empty = not self._in_hand
        for commit in commits:
            partition = commit.head.partition
            for position, entry in enumerate(commit.changes.entries, commit.head.position + 1):
                command = _command(entry)
                if command and not self._offer(partition, command):
                    is_urgent = True
                if self.publishes(partition):
                    self._in_hand.append(Pending(partition, position, entry))
        if len(self._in_hand) > MAX_IN_HAND:
            self._in_hand.clear()
            self._ask_to_read()
        elif is_urgent:
            self._bell.set()
        elif was_empty:
            asyncio.get_running_loop().call_later(LINGER_S, self._bell.set)

    def _ask_to_read(self) -> None:
        self._must_read = True
        self._bell.set()

    async def run(self, beat: Beat) -> None:
        await asyncio.to_thread(self._outbox.database.check, create=True)
        relay = work_on_share(self._bus, "relay", partial(self._relay, beat))
        if self._bus.shared:
            # The decider may be in another process, and then only the database can ring the bell.
            await together(relay, self._outbox.listen(self._ask_to_read))
        else:
            await relay

    async def _relay(self, beat: Beat, share: Share) -> None:
        self._partitions = share.partitions
        settled_at = asyncio.get_running_loop().time() + SETTLED_S
        try:
            while True:
                await self._publish_from_log()
                beat()
                await self._publish_from_hand(settled_at)
                await self._mark()
        except asyncio.CancelledError:
            # After a clean stop, the next relay repeats nothing.
            with suppress(Unavailable):
                await self._mark()
            raise
        finally:
            self._partitions = frozenset()
            self._in_hand.clear()
            self._published_to.clear()
            self._unmarked.clear()

    async def _publish_from_log(self) -> None:
        # All that is in hand is stored, so the read finds it.
        self._in_hand.clear()
        self._must_read = False
        pending = await asyncio.to_thread(self._outbox.pending, self._partitions)
        if len(pending) >= PAGE:
            self._ask_to_read()
        await self._publish(pending)
        await self._mark()

    async def _publish_from_hand(self, settled_at: float) -> None:
        """Returns when the log has to be read."""
        time = asyncio.get_running_loop().time
        read_at = time() + (READ_S if time() < settled_at else IDLE_BEAT_S)
        while not self._must_read and time() < read_at:
            await wait(self._bell, read_at - time())
            self._bell.clear()
            events, self._in_hand = self._in_hand, []
            if not self._come_next(events):
                return
            await self._publish(events)
            if events:
                read_at = min(read_at, time() + READ_S)

    def _come_next(self, events: Iterable[Pending]) -> bool:
        """They do not if another decider wrote in between, a read found them first, or the log was restored."""
        last = dict(self._published_to)
        for partition, position, _ in events:
            if last.get(partition) != position - 1:
                return False
            last[partition] = position
        return True

    async def _publish(self, events: Sequence[Pending]) -> None:
        commands = []
        for partition, _, entry in events:
            if command := _command(entry):
                commands.append(Outgoing(COMMANDS, partition, entry.workload, wire.encode(command)))
        # Commands go first and alone, as requests may be waiting for them.
        if commands:
            await self._bus.send(commands)
            await wait(self._bell, LINGER_S)
        if events:
            await self._bus.send([wire.cloud_event(entry, partition) for partition, _, entry in events])
        for event in events:
            self._published_to[event.partition] = event.position
            self._unmarked[event.partition] = event

    async def _mark(self) -> None:
        if self._unmarked:
            positions = {partition: event.position for partition, event in self._unmarked.items()}
            hashes = {partition: event.entry.hash for partition, event in self._unmarked.items()}
            await asyncio.to_thread(self._outbox.mark_relayed, positions, hashes)
            self._unmarked.clear()


def _command(entry: StoredEvent) -> Command | None:
    try:
        return command_for(entry.workload, entry.version, entry.at, entry.event())
    except DecodeError as error:
        log.error("A damaged event gives no command", workload=entry.workload, version=entry.version, cause=str(error))
        return None

"""The bus of a single process. Like Kafka it keeps messages up to a size, and tells a reader what it has missed."""

import asyncio
import math
import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from tidebook.infra.bus.backlog import RECORD_OVERHEAD_BYTES, Backlog
from tidebook.infra.bus.base import DEFAULT_PARTITIONS, OWN_KEY, LostMessages, Offset, Outgoing, Record

# For each partition of a topic. Messages that a group has yet to commit are kept up to the higher limit.
RETAINED_BYTES = 2 * 2**20
UNCOMMITTED_BYTES = 32 * 2**20


@dataclass
class _TopicPartition:
    records: list[Record] = field(default_factory=list)
    start: int = 0
    size: int = 0

    @property
    def end(self) -> int:
        return self.start + len(self.records)

    def append(self, record: Record) -> None:
        self.records.append(record)
        self.size += len(record.value) + RECORD_OVERHEAD_BYTES

    def trim(self, needed_from: float) -> None:
        # Dropping a quarter at once spares moving the whole list for each new record.
        dropped = len(self.records) // 4
        if self.start + dropped <= needed_from or self.size > UNCOMMITTED_BYTES:
            self.size -= sum(len(old.value) + RECORD_OVERHEAD_BYTES for old in self.records[:dropped])
            self.start += dropped
            del self.records[:dropped]


class MemoryBus:
    shared = False

    def __init__(self, clock: Callable[[], float], partitions: int = DEFAULT_PARTITIONS) -> None:
        self.name = f"memory-{secrets.token_hex(8)}"
        self.clock = clock
        self.partitions = partitions
        self.logs: defaultdict[tuple[str, int], _TopicPartition] = defaultdict(_TopicPartition)
        self._committed: defaultdict[str, dict[int, dict[str, Offset]]] = defaultdict(dict)
        self._members: list[MemoryMember] = []

    async def connect(self) -> int:
        return self.partitions

    async def send(self, messages: Sequence[Outgoing]) -> None:
        self.deliver(messages)

    def deliver(self, messages: Sequence[Outgoing]) -> None:
        for topic, partition, key, value, _ in messages:
            log = self.logs[topic, partition]
            log.append(Record(topic, partition, log.end, self.clock(), value, own=key == OWN_KEY))
            if log.size > RETAINED_BYTES:
                log.trim(needed_from=self._committed_by_all(topic, partition))
            for member in self._members:
                if (topic, partition) in member.positions:
                    member.arrived.set()

    def _committed_by_all(self, topic: str, partition: int) -> float:
        by_topic = (group.get(partition, {}) for group in self._committed.values())
        return min((offsets[topic].next for offsets in by_topic if topic in offsets), default=math.inf)

    @asynccontextmanager
    async def join(self, group: str, topics: Sequence[str], prompt: bool = True) -> AsyncIterator["MemoryMember"]:
        member = MemoryMember(self, topics, self._committed[group])
        self._members.append(member)
        try:
            yield member
        finally:
            self._members.remove(member)

    async def aclose(self) -> None:
        self.logs.clear()


class MemoryMember:
    """The only member of its group, so it has every partition."""

    def __init__(self, bus: MemoryBus, topics: Sequence[str], committed: dict[int, dict[str, Offset]]) -> None:
        self._bus = bus
        self._topics = topics
        self._committed = committed
        self.partitions = frozenset(range(bus.partitions))
        # How far each (topic, partition) has been fetched. What is in the backlog has not been handed over yet.
        self.positions: dict[tuple[str, int], int] = {}
        self.backlog = Backlog()
        self.arrived = asyncio.Event()
        self._losses: list[LostMessages] = []

    def unstarted(self) -> list[int]:
        return sorted(number for number in self.partitions if (self._topics[0], number) not in self.positions)

    async def start(self, partition: int, offsets: Mapping[str, Offset] | None = None) -> None:
        offsets = self._committed.get(partition, {}) if offsets is None else offsets
        for topic in self._topics:
            self.positions[topic, partition] = offsets.get(topic, Offset(0)).next
        self.backlog.drop(partition)
        self.arrived.set()

    async def start_at_end(self) -> None:
        for partition in self.unstarted():
            for topic in self._topics:
                self.positions[topic, partition] = self._bus.logs[topic, partition].end

    async def poll(self, timeout: float, defer: str = "") -> list[Record]:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self.arrived.wait()
        self.arrived.clear()
        return self.take(self.positions, defer)

    def interrupt(self) -> None:
        self.arrived.set()

    def take(self, places: Iterable[tuple[str, int]], defer: str) -> list[Record]:
        """Fetches the unread records of each (topic, partition), without waiting."""
        records = []
        for place in places:
            topic, partition = place
            log = self._bus.logs[place]
            position = self.positions[place]
            if position == log.end:
                continue
            if position < log.start:
                detail = f"{log.start - position} messages of {topic} were dropped before they were read"
                self._losses.append(LostMessages(partition, "offsets_lost", detail))
                position = log.start
            if topic != defer:
                records += log.records[position - log.start :]
                position = log.end
            while position < log.end and not self.backlog.is_full(partition):
                self.backlog.add([log.records[position - log.start]])
                position += 1
            self.positions[place] = position
        return records

    def next_deferred(self) -> Record | None:
        record = self.backlog.pop()
        if record and not self.backlog.first(record.partition):
            place = record.topic, record.partition
            if self.positions[place] < self._bus.logs[place].end:
                self.arrived.set()
        return record

    def waiting_since(self, partition: int) -> float | None:
        record = self.backlog.first(partition)
        return record.sent_at if record else None

    def lost_messages(self) -> list[LostMessages]:
        losses, self._losses = self._losses, []
        return losses

    def offsets(self, partition: int) -> dict[str, Offset]:
        offsets = {topic: Offset(self.positions[topic, partition]) for topic in self._topics}
        if waiting := self.backlog.first(partition):
            offsets[waiting.topic] = Offset(waiting.offset)
        return offsets

    def current_as_of(self, partition: int) -> float:
        moment = self._bus.clock()
        for topic, offset in self.offsets(partition).items():
            log = self._bus.logs[topic, partition]
            if offset.next < log.start:
                return 0.0
            if offset.next < log.end:
                moment = min(moment, log.records[offset.next - log.start].sent_at)
        return moment

    def commit(self, partition: int) -> None:
        self._committed[partition] = self.offsets(partition)

"""The bus of a single process. Like Kafka it keeps messages after they are read, up to a size."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from tidebook.infra.bus.base import DEFAULT_PARTITIONS, OWN_KEY, LostMessages, Offset, Outgoing, Record

RETAINED_BYTES = 2 * 2**20
# Roughly the memory that a record takes besides its value.
_RECORD_OVERHEAD_BYTES = 200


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
        self.size += len(record.value) + _RECORD_OVERHEAD_BYTES
        if self.size > RETAINED_BYTES:
            # Dropping a quarter at once spares moving the whole list for each new record.
            dropped = len(self.records) // 4
            self.size -= sum(len(old.value) + _RECORD_OVERHEAD_BYTES for old in self.records[:dropped])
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
            for member in self._members:
                if (topic, partition) in member.positions:
                    member.arrived.set()

    @asynccontextmanager
    async def join(self, group: str, topics: Sequence[str]) -> AsyncIterator["MemoryMember"]:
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
        self.positions: dict[tuple[str, int], int] = {}
        self.arrived = asyncio.Event()
        self._losses: list[LostMessages] = []

    def unstarted(self) -> list[int]:
        return sorted(number for number in self.partitions if (self._topics[0], number) not in self.positions)

    async def start(self, partition: int, offsets: Mapping[str, Offset] | None = None) -> None:
        offsets = self._committed.get(partition, {}) if offsets is None else offsets
        for topic in self._topics:
            self.positions[topic, partition] = offsets.get(topic, Offset(0)).next
        self.arrived.set()

    async def poll(self, timeout: float) -> list[Record]:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self.arrived.wait()
        self.arrived.clear()
        return self.take(self.positions)

    def take(self, places: Iterable[tuple[str, int]]) -> list[Record]:
        """Returns the unread records of each (topic, partition), without waiting."""
        records = []
        for topic, partition in places:
            log = self._bus.logs[topic, partition]
            position = self.positions[topic, partition]
            if position < log.start:
                detail = f"{log.start - position} messages of {topic} were dropped before they were read"
                self._losses.append(LostMessages(partition, "offsets_lost", detail))
            records += log.records[max(0, position - log.start) :]
            self.positions[topic, partition] = log.end
        return records

    def lost_messages(self) -> list[LostMessages]:
        losses, self._losses = self._losses, []
        return losses

    def offsets(self, partition: int) -> dict[str, Offset]:
        return {topic: Offset(self.positions[topic, partition]) for topic in self._topics}

    def current_as_of(self, partition: int) -> float:
        moment = self._bus.clock()
        for topic in self._topics:
            log = self._bus.logs[topic, partition]
            position = self.positions[topic, partition]
            if position < log.end:
                moment = min(moment, log.records[max(0, position - log.start)].sent_at)
        return moment

    def commit(self, partition: int) -> None:
        self._committed[partition] = self.offsets(partition)

"""Reading from Kafka as a member of a consumer group, with the offsets kept by the caller."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from hashlib import blake2b
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition, errors
from aiokafka.coordinator.assignors.range import RangePartitionAssignor

from tidebook.infra.bus.base import OWN_KEY, LostMessages, Offset, Record
from tidebook.infra.runtime.outage import Unavailable

TIMEOUT_S = 5
# How long a dead process keeps its partitions. By default, a broker allows no less.
SESSION_S = 6
# If unread records do not arrive for this long, the client is stuck and is made anew.
STALL_S = 15
_OWN_KEY = OWN_KEY.encode()
FAILURES = (errors.KafkaError, OSError)
# What aiokafka raises for a record that it cannot read, such as one with a header whose name is not UTF-8.
_UNREADABLE = (ValueError, errors.CorruptRecordException, errors.UnsupportedCodecError)


def _digest(message: Any) -> str:
    return blake2b(b"%d:%b" % (message.timestamp, message.value or b""), digest_size=8).hexdigest()


class Unassigned(Unavailable):
    """The group is stable, but it shared the partitions out while a topic was missing."""

    def __init__(self) -> None:
        super().__init__("Kafka", "a consumer group has lost its partitions, as when a topic is deleted")


class KafkaMember(ConsumerRebalanceListener):  # type: ignore[misc]
    """The `Member` on Kafka. In this class, a `place` is one partition of one topic."""

    def __init__(
        self,
        client: dict[str, Any],
        topics: Mapping[str, str],
        count: int,
        clock: Callable[[], float],
        count_members: Callable[[], Awaitable[int]],
    ) -> None:
        """`topics` maps Kafka's name of each topic to Tidebook's. `count` is how many partitions each has."""
        self._topics = topics
        self._count = count
        self._clock = clock
        self._count_members = count_members
        self._consumer = AIOKafkaConsumer(
            **client,
            partition_assignment_strategy=(RangePartitionAssignor,),
            enable_auto_commit=False,
            # Any other policy skips or rewinds in silence.
            auto_offset_reset="none",
            isolation_level="read_committed",
            session_timeout_ms=SESSION_S * 1000,
            heartbeat_interval_ms=1000,
            request_timeout_ms=3 * SESSION_S * 1000,
            # Other requests to a broker queue behind a fetch that is waiting.
            fetch_max_wait_ms=500,
            metadata_max_age_ms=TIMEOUT_S * 1000,
            max_poll_records=2000,
        )
        self.partitions: frozenset[int] = frozenset()
        self._started: set[int] = set()
        self._offsets: dict[TopicPartition, Offset] = {}
        # The record before each of these offsets is read again, to see that it is still the same one.
        self._verifying: set[TopicPartition] = set()
        self._losses: list[LostMessages] = []
        self._to_commit: dict[TopicPartition, int] = {}
        # The latest readings of the broker's end offsets, each with its time.
        self._end_offsets: deque[tuple[float, dict[TopicPartition, int]]] = deque(maxlen=8)
        # For each partition, the time of the latest reading whose end offsets it has reached.
        self._current_as_of: dict[int, float] = {}
        self._check_now = asyncio.Event()
        self._progress_at = time.monotonic()
        # After an unreadable record, records are fetched singly until this time, to find out which one it is.
        self._one_by_one_until = 0.0
        self._assigned: set[TopicPartition] | None = None
        self._watcher: asyncio.Task[None] | None = None

    async def open(self) -> None:
        self._consumer.subscribe(list(self._topics), listener=self)
        try:
            async with asyncio.timeout(5 * SESSION_S):
                await self._consumer.start()
        except FAILURES as error:
            raise Unavailable("Kafka", error) from None
        self._watcher = asyncio.create_task(self._watch_broker())

    async def close(self) -> None:
        if self._watcher:
            self._watcher.cancel()
            await asyncio.gather(self._watcher, return_exceptions=True)
        # Stopping can take a whole request timeout when the broker is away, and nothing need wait for that.
        closing = asyncio.create_task(self._commit_and_stop())
        await asyncio.wait([closing], timeout=1)

    async def _commit_and_stop(self) -> None:
        await self._flush_commits()
        with suppress(*FAILURES):
            await self._consumer.stop()

    def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        """The work goes on through a rebalance. The database decides whose commits count."""

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        # If this were a coroutine, aiokafka would begin to fetch without waiting for it.
        self._consumer.pause(*assigned)
        for place in assigned:
            self._consumer.seek(place, 0)
        self.partitions = frozenset(place.partition for place in assigned)
        self._assigned = set(assigned)
        self._started.clear()
        self._to_commit.clear()

    def _topic_partitions(self, partition: int) -> list[TopicPartition]:
        return [TopicPartition(topic, partition) for topic in self._topics]

    def unstarted(self) -> list[int]:
        return sorted(self.partitions - self._started)

    async def start(self, partition: int, offsets: Mapping[str, Offset] | None = None) -> None:
        places = self._topic_partitions(partition)
        if offsets is None:
            try:
                async with asyncio.timeout(TIMEOUT_S):
                    committed = {self._topics[place.topic]: await self._consumer.committed(place) for place in places}
            except FAILURES as error:
                raise Unavailable("Kafka", error) from None
            offsets = {topic: Offset(offset) for topic, offset in committed.items() if offset is not None}
        for place in places:
            self._offsets[place] = offsets.get(self._topics[place.topic], Offset(0))
        if self._consumer.assignment().issuperset(places):
            for place in places:
                self._seek(place, self._offsets[place])
            self._consumer.resume(*places)
            self._started.add(partition)
            self._current_as_of.pop(partition, None)
            self._check_now.set()

    def _seek(self, place: TopicPartition, offset: Offset) -> None:
        self._offsets[place] = offset
        self._verifying.discard(place)
        if offset.digest:
            self._verifying.add(place)
            self._consumer.seek(place, offset.next - 1)
        else:
            self._consumer.seek(place, offset.next)

    async def poll(self, timeout: float) -> list[Record]:
        if self._watcher and self._watcher.done():
            self._watcher.result()
        if time.monotonic() < self._one_by_one_until:
            return await self._poll_one_by_one()
        try:
            fetched = await self._fetch(timeout)
            records = []
            for place, messages in fetched.items():
                records += self._accept(place, messages)
            await self._note_progress(bool(fetched))
        except FAILURES as error:
            raise Unavailable("Kafka", error) from None
        return records

    async def _fetch(self, timeout_s: float) -> Any:
        """The messages that have come, by place."""
        try:
            # During a rebalance, getmany() waits beyond its own timeout.
            async with asyncio.timeout(timeout_s + 0.25):
                return await self._consumer.getmany(timeout_ms=timeout_s * 1000)
        except TimeoutError:
            self._progress_at = time.monotonic()
        except errors.OffsetOutOfRangeError as error:
            await self._return_to_range(error.args[0])
        except _UNREADABLE:
            # The client does not say which record it was, and has dropped others that it had read.
            self._one_by_one_until = time.monotonic() + 1
            for place in self._started_topic_partitions():
                self._seek(place, self._offsets[place])
        return {}

    async def _poll_one_by_one(self) -> list[Record]:
        await asyncio.sleep(0.02)
        records = []
        for place in self._started_topic_partitions():
            try:
                with suppress(TimeoutError, errors.OffsetOutOfRangeError):
                    while fetched := await self._fetch_one(place):
                        records += self._accept(place, fetched[place])
            except _UNREADABLE as error:
                offset = self._offsets[place].next
                cause = f"the Kafka record cannot be read: {error!r}"
                records.append(Record(self._topics[place.topic], place.partition, offset, self._clock(), b"", cause))
                self._seek(place, Offset(offset + 1))
                self._one_by_one_until = time.monotonic() + 1
            except FAILURES as error:
                raise Unavailable("Kafka", error) from None
        return records

    async def _fetch_one(self, place: TopicPartition) -> Any:
        async with asyncio.timeout(1):
            return await self._consumer.getmany(place, max_records=1)

    def _started_topic_partitions(self) -> list[TopicPartition]:
        return [place for number in self._started for place in self._topic_partitions(number)]

    def _accept(self, place: TopicPartition, messages: list[Any]) -> list[Record]:
        """Turns fetched messages into records, less the one that was read again only to verify it."""
        topic = self._topics[place.topic]
        expected = self._offsets[place]
        if place in self._verifying:
            self._verifying.remove(place)
            if messages[0].offset == expected.next - 1:
                if _digest(messages[0]) != expected.digest:
                    self._start_over(place, f"has another message at offset {expected.next - 1} than before")
                    return []
                messages = messages[1:]
        if messages:
            self._offsets[place] = Offset(messages[-1].offset + 1, _digest(messages[-1]))
        return [
            Record(
                topic,
                place.partition,
                message.offset,
                sent_at=message.timestamp / 1000,
                value=message.value or b"",
                own=message.key == _OWN_KEY,
            )
            for message in messages
        ]

    async def _return_to_range(self, places: Collection[TopicPartition]) -> None:
        async with asyncio.timeout(TIMEOUT_S):
            firsts = await self._consumer.beginning_offsets(list(places))
        for place, first in firsts.items():
            if place.partition not in self._started:
                continue
            wanted = self._offsets[place].next
            if wanted > first:
                self._start_over(place, f"ends before offset {wanted - 1}, which has been read", first)
                continue
            if wanted < first:
                self._note_loss(
                    place, "offsets_lost", f"no longer has offsets {wanted} to {first - 1}, which were not read"
                )
            self._seek(place, Offset(first))

    def _start_over(self, place: TopicPartition, what: str, first: int = 0) -> None:
        self._note_loss(place, "topic_recreated", what)
        self._seek(place, Offset(first))
        self._end_offsets.clear()

    def _note_loss(self, place: TopicPartition, kind: str, what: str) -> None:
        detail = f"partition {place.partition} of {place.topic} {what}; it is read from its first message"
        self._losses.append(LostMessages(place.partition, kind, detail))

    def lost_messages(self) -> list[LostMessages]:
        losses, self._losses = self._losses, []
        return losses

    async def _note_progress(self, fetched: bool) -> None:
        waiting = False
        for partition in list(self._started):
            places = self._topic_partitions(partition)
            # Unlike our own offset, the client's position also passes a producer's transaction markers.
            # Asking for it does not wait for the broker.
            positions = {place: await self._consumer.position(place) for place in places}
            for at, ends in reversed(self._end_offsets):
                if all(place in ends and positions[place] >= ends[place] for place in places):
                    self._current_as_of[partition] = at
                    break
                waiting = True
        if fetched or not waiting:
            self._progress_at = time.monotonic()
        elif time.monotonic() - self._progress_at > STALL_S:
            raise Unavailable("Kafka", "it has messages that it does not deliver")

    def offsets(self, partition: int) -> dict[str, Offset]:
        return {self._topics[place.topic]: self._offsets[place] for place in self._topic_partitions(partition)}

    def current_as_of(self, partition: int) -> float:
        return self._current_as_of.get(partition, 0.0)

    def commit(self, partition: int) -> None:
        if partition in self._started:
            self._to_commit |= {place: self._offsets[place].next for place in self._topic_partitions(partition)}

    async def _flush_commits(self) -> None:
        offsets, self._to_commit = self._to_commit, {}
        # A failure is harmless: these offsets matter only to tools that show lag, and to how much is read twice.
        with suppress(*FAILURES):
            if offsets:
                async with asyncio.timeout(1):
                    await self._consumer.commit(offsets)

    async def _check_assignment(self) -> None:
        """An assignment must have the same partitions of each topic, and be empty only if members outnumber them."""
        assigned = self._assigned
        if assigned is None:
            return
        if len(assigned) != len(self.partitions) * len(self._topics):
            raise Unassigned
        if not assigned and 0 < await self._count_members() <= self._count and self._assigned is assigned:
            raise Unassigned

    async def _watch_broker(self) -> None:
        """aiokafka retries for ever and says nothing, so the broker is asked for its end offsets each second."""
        while True:
            self._check_now.clear()
            await self._read_end_offsets()
            self._check_partition_count()
            await self._check_assignment()
            await self._flush_commits()
            with suppress(TimeoutError):
                # A member that reads nothing has no lag to measure.
                async with asyncio.timeout(1 if self._started else 3):
                    await self._check_now.wait()

    async def _read_end_offsets(self) -> None:
        asked_at = self._clock()
        # A member that reads nothing asks about partition 0, so that it notices an outage too.
        places = [place for number in self._started or {0} for place in self._topic_partitions(number)]
        offsets_before = {place: self._offsets[place] for place in places if place.partition in self._started}
        try:
            async with asyncio.timeout(TIMEOUT_S):
                ends = await self._consumer.end_offsets(places)
        except FAILURES:
            raise Unavailable("Kafka", f"no answer about {', '.join(self._topics)} within {TIMEOUT_S} s") from None
        for place, offset in offsets_before.items():
            # A fetch does not notice when the topic is shorter by exactly the record that is read again.
            if ends[place] < offset.next and self._offsets[place] is offset and place.partition in self._started:
                self._start_over(place, f"ends before offset {offset.next - 1}, which has been read")
        self._end_offsets.append((asked_at, ends))

    def _check_partition_count(self) -> None:
        for topic in self._topics:
            count = len(self._consumer.partitions_for_topic(topic) or ())
            if count > self._count:
                raise Unavailable("Kafka", f"{topic} has gone from {self._count} to {count} partitions")

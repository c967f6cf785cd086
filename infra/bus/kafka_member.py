"""Reading from Kafka as a member of a consumer group, with the offsets kept by the caller."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from hashlib import blake2b
from typing import Any

from aiokafka import ConsumerRebalanceListener, TopicPartition, errors

from tidebook.infra.bus.backlog import Backlog
from tidebook.infra.bus.base import OWN_KEY, SCRAPES, LostMessages, Offset, Record
from tidebook.infra.bus.kafka_consumer import AT_ONCE, FAILURES, SESSION_S, TIMEOUT_S, Consumer
from tidebook.infra.runtime.outage import Unavailable, within_running_time

# If unread records do not arrive for this long, the client is stuck and is made anew.
STALL_S = 15
_OWN_KEY = OWN_KEY.encode()
# What aiokafka raises for a record that it cannot read, such as one with a header whose name is not UTF-8.
_UNREADABLE = (ValueError, errors.CorruptRecordException, errors.UnsupportedCodecError)


def _offset_after(record: Record) -> Offset:
    content = b"%d:%b" % (round(record.sent_at * 1000), record.value)
    return Offset(record.offset + 1, "" if record.unreadable else blake2b(content, digest_size=8).hexdigest())


class Unassigned(Unavailable):
    """The group is stable, but it shared the partitions out while a topic was missing."""

    def __init__(self) -> None:
        super().__init__("Kafka", "a consumer group has lost its partitions, as when a topic is deleted")


class KafkaMember(ConsumerRebalanceListener):  # type: ignore[misc]
    """The `Member` on Kafka. In this class, a `place` is one partition of one topic."""

    def __init__(
        self,
        consumer: Consumer,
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
        self._consumer = consumer
        self.partitions: frozenset[int] = frozenset()
        self._started: set[int] = set()
        # How far each place has been fetched. What is in the backlog has not been handed over yet.
        self._offsets: dict[TopicPartition, Offset] = {}
        self._backlog = Backlog()
        # For each partition that has a backlog, the record or the offset that comes just before it.
        self._before_backlog: dict[int, Record | Offset] = {}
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
        self._watcher.add_done_callback(lambda _: self.interrupt())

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
        for number in self._started:
            self._offsets |= self._handed_over(number)
            self._backlog.drop(number)
        self._started.clear()
        self._to_commit.clear()
        self.interrupt()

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
        self._backlog.drop(partition)
        if self._consumer.assignment().issuperset(places):
            for place in places:
                self._seek(place, self._offsets[place])
            self._consumer.resume(*places)
            self._started.add(partition)
            self._current_as_of.pop(partition, None)
            self._check_now.set()

    async def start_at_end(self) -> None:
        if places := {number: self._topic_partitions(number) for number in self.unstarted()}:
            ends = await self._ends_of([place for each in places.values() for place in each])
            for number, each in places.items():
                await self.start(number, {self._topics[place.topic]: Offset(ends[place]) for place in each})

    def _seek(self, place: TopicPartition, offset: Offset) -> None:
        self._offsets[place] = offset
        self._verifying.discard(place)
        if offset.digest:
            self._verifying.add(place)
            self._consumer.seek(place, offset.next - 1)
        else:
            self._consumer.seek(place, offset.next)

    async def poll(self, timeout: float, defer: str = "") -> list[Record]:
        if self._watcher and self._watcher.done():
            self._watcher.result()
        if time.monotonic() < self._one_by_one_until:
            return await self._poll_one_by_one(defer)
        records: list[Record] = []
        try:
            while fetched := await self._fetch(timeout, defer):
                self._progress_at = time.monotonic()
                for place, messages in fetched.items():
                    records += self._accept(place, self._as_records(place, messages), defer)
                if sum(map(len, fetched.values())) < AT_ONCE:
                    break
                timeout = 0
            await self._note_progress()
        except FAILURES as error:
            raise Unavailable("Kafka", error) from None
        return records

    def interrupt(self) -> None:
        self._consumer.interrupt()

    def next_deferred(self) -> Record | None:
        record = self._backlog.pop()
        if record:
            self._before_backlog[record.partition] = record
        return record

    def waiting_since(self, partition: int) -> float | None:
        record = self._backlog.first(partition)
        return record.sent_at if record else None

    async def _fetch(self, timeout_s: float, defer: str) -> Any:
        """Some of the messages that have come, by place."""
        try:
            return await self._consumer.take(self._with_room(defer) if self._backlog else [], timeout_s)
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

    async def _poll_one_by_one(self, defer: str) -> list[Record]:
        await asyncio.sleep(0.02)
        records = []
        for place in self._with_room(defer):
            try:
                with suppress(TimeoutError, errors.OffsetOutOfRangeError):
                    while fetched := await self._fetch_one(place):
                        records += self._accept(place, self._as_records(place, fetched[place]), defer)
            except _UNREADABLE as error:
                offset = self._offsets[place].next
                cause = f"the Kafka record cannot be read: {error!r}"
                unread = Record(self._topics[place.topic], place.partition, offset, self._clock(), b"", cause)
                self._verifying.discard(place)
                records += self._accept(place, [unread], defer)
                self._seek(place, self._offsets[place])
                self._one_by_one_until = time.monotonic() + 1
            except FAILURES as error:
                raise Unavailable("Kafka", error) from None
        return records

    async def _fetch_one(self, place: TopicPartition) -> Any:
        async with asyncio.timeout(1):
            return await self._consumer.getmany(place, max_records=1)

    def _with_room(self, defer: str) -> list[TopicPartition]:
        """The client fetches no more for a place until what it has is taken, so leaving one out bounds the memory."""
        places = self._started_topic_partitions()
        return [
            each for each in places if self._topics[each.topic] != defer or not self._backlog.is_full(each.partition)
        ]

    def _started_topic_partitions(self) -> list[TopicPartition]:
        return [place for number in self._started for place in self._topic_partitions(number)]

    def _as_records(self, place: TopicPartition, messages: list[Any]) -> list[Record]:
        topic, number = self._topics[place.topic], place.partition
        return [
            Record(topic, number, each.offset, each.timestamp / 1000, each.value or b"", own=each.key == _OWN_KEY)
            for each in messages
        ]

    def _accept(self, place: TopicPartition, records: list[Record], defer: str) -> list[Record]:
        """Returns those that are to be handed over now. One that was read again only to verify it is left out."""
        expected = self._offsets[place]
        if place in self._verifying:
            self._verifying.remove(place)
            if records[0].offset == expected.next - 1:
                if _offset_after(records[0]) != expected:
                    self._start_over(place, f"has another message at offset {expected.next - 1} than before")
                    return []
                records = records[1:]
        if records:
            self._offsets[place] = _offset_after(records[-1])
        if self._topics[place.topic] != defer:
            return records
        if not self._backlog.first(place.partition):
            self._before_backlog[place.partition] = expected
        self._backlog.add(records)
        return []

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

    async def _note_progress(self) -> None:
        latest_at = self._end_offsets[-1][0] if self._end_offsets else None
        unread = [number for number in self._started if self._current_as_of.get(number) != latest_at]
        for partition in unread:
            places = self._topic_partitions(partition)
            # The client takes up a new assignment some turns of the event loop before it tells of it.
            if not self._consumer.assignment().issuperset(places):
                continue
            # Unlike our own offset, the client's position also passes a producer's transaction markers.
            # Asking for it does not wait for the broker.
            positions = {self._topics[place.topic]: await self._consumer.position(place) for place in places}
            if waiting := self._backlog.first(partition):
                positions[waiting.topic] = waiting.offset
            for at, ends in reversed(self._end_offsets):
                if all(positions[self._topics[place.topic]] >= ends.get(place, math.inf) for place in places):
                    self._current_as_of[partition] = at
                    break
        if self._backlog or not latest_at or all(self._current_as_of.get(number) == latest_at for number in unread):
            self._progress_at = time.monotonic()
        elif time.monotonic() - self._progress_at > STALL_S:
            raise Unavailable("Kafka", "it has messages that it does not deliver")

    def offsets(self, partition: int) -> dict[str, Offset]:
        return {self._topics[place.topic]: offset for place, offset in self._handed_over(partition).items()}

    def _handed_over(self, partition: int) -> dict[TopicPartition, Offset]:
        offsets = {place: self._offsets[place] for place in self._topic_partitions(partition)}
        if waiting := self._backlog.first(partition):
            before = self._before_backlog[partition]
            place = next(place for place in offsets if self._topics[place.topic] == waiting.topic)
            offsets[place] = before if isinstance(before, Offset) else _offset_after(before)
        return offsets

    def current_as_of(self, partition: int) -> float:
        return self._current_as_of.get(partition, 0.0)

    def commit(self, partition: int) -> None:
        if partition in self._started:
            self._to_commit |= {place: offset.next for place, offset in self._handed_over(partition).items()}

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
        """aiokafka retries for ever and says nothing, so the broker is asked for its end offsets again and again."""
        while True:
            self._check_now.clear()
            await self._read_end_offsets()
            self._check_partition_count()
            await self._check_assignment()
            await self._flush_commits()
            with suppress(TimeoutError):
                # Only a reader of samples has a lag to measure.
                async with asyncio.timeout(1 if self._started and SCRAPES in self._topics.values() else 3):
                    await self._check_now.wait()

    async def _ends_of(self, places: list[TopicPartition]) -> dict[TopicPartition, int]:
        timeout_s = TIMEOUT_S + int(self._consumer.fetch_wait_s)
        with suppress(*FAILURES):
            return dict(await within_running_time(timeout_s, self._consumer.end_offsets(places)))
        raise Unavailable("Kafka", f"no answer about {', '.join(self._topics)} within {timeout_s} s")

    async def _read_end_offsets(self) -> None:
        asked_at = self._clock()
        # A member that reads nothing asks about partition 0, so that it notices an outage too.
        places = [place for number in self._started or {0} for place in self._topic_partitions(number)]
        offsets_before = {place: self._offsets[place] for place in places if place.partition in self._started}
        ends = await self._ends_of(places)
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

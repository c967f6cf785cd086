"""What is asked of a Kafka cluster to work out a lag. Every request here only reads."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

from aiokafka import errors
from aiokafka.protocol.admin import DescribeGroupsRequest
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.offset import OffsetRequest, OffsetResetStrategy

from tidebook.infra.signals.kafka_batch import Batcher
from tidebook.infra.signals.kafka_brokers import Address, Brokers, Tasks, Unreachable
from tidebook.infra.signals.kafka_records import Counted, count_messages
from tidebook.infra.signals.reading import NoData
from tidebook.infra.signals.sources import KafkaSource

T = TypeVar("T")

# New partitions are noticed within this time. A leader that has moved is noticed at once.
METADATA_AGE_S = 15.0
_READ_UNCOMMITTED, _READ_COMMITTED = 0, 1
_AS_CONSUMER = -1
_GROUP_KEY = 0
_PARTITION_BYTES, _FETCH_BYTES = 64 * 1024, 4 * 1024 * 1024


class Partition(NamedTuple):
    topic: str
    number: int

    def __str__(self) -> str:
        return f"{self.topic}/{self.number}"


class Span(NamedTuple):
    """The offsets that a partition holds."""

    start: int
    # Where its oldest open transaction begins, or else its end.
    stable: int
    end: int


Leaders = dict[Partition, Address | None]
Place = tuple[Partition, int]


@dataclass
class Group:
    name: str
    coordinator: Address | None = None
    # How it shared out the partitions when it last had members.
    assignor: str = ""


class _Topic(NamedTuple):
    error: int
    leaders: Leaders
    asked_at: float


class _Batchers(NamedTuple):
    spans: Batcher[Partition, Span]
    counts: Batcher[Place, Counted]


class Cluster:
    def __init__(self, source: KafkaSource, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._tasks = Tasks()
        self._brokers = Brokers(source, self._tasks)
        self._topics: dict[str, _Topic] = {}
        self._metadata = Batcher(self._describe_topics, self._tasks)
        # Each leader has its own, so that one that hangs delays no other.
        self._batchers: dict[Address, _Batchers] = {}

    async def aclose(self) -> None:
        await self._tasks.aclose()
        self._brokers.close()

    # Topics

    async def leaders(self, names: Iterable[str], anew: bool = False) -> Leaders:
        """Every partition of these topics, with its leader if it has one."""
        oldest = self._clock() - METADATA_AGE_S
        topics = {name: self._topics.get(name) for name in names}
        due = [name for name, topic in topics.items() if anew or topic is None or topic.asked_at < oldest]
        described = await self._metadata.get(due) if due else {}
        leaders: Leaders = {}
        for name, cached in topics.items():
            topic = described.get(name, cached)
            if topic is None or topic.error or not topic.leaders:
                raise _topic_error(name, topic.error if topic else 0)
            leaders |= topic.leaders
        return leaders

    async def _describe_topics(self, names: set[str]) -> dict[str, _Topic]:
        answer = await self._brokers.ask_any(MetadataRequest(list(names), allow_auto_topic_creation=False))
        addresses = {node: (host, port) for node, host, port, *_ in answer.brokers}
        self._brokers.advertise(addresses.values())
        self._batchers = {address: each for address, each in self._batchers.items() if address in addresses.values()}
        now = self._clock()
        described = {}
        for error, name, *_, partitions in answer.topics:
            leaders = {Partition(name, number): addresses.get(leader) for _, number, leader, *_ in partitions}
            described[name] = _Topic(error, leaders, now)
        self._topics = {
            name: topic
            for name, topic in (self._topics | described).items()
            if topic.leaders and not topic.error and now - topic.asked_at <= METADATA_AGE_S
        }
        return described

    # Partitions

    async def spans(self, leaders: Leaders) -> dict[Partition, Span]:
        """Leaves out each partition whose leader does not tell."""
        asked = _by_leader((leader, partition) for partition, leader in leaders.items())
        found = await _gather([self._batchers_of(leader).spans.get(keys) for leader, keys in asked.items()])
        return {
            partition: answers[partition]
            for partitions, answers in zip(asked.values(), found, strict=True)
            for partition in partitions
            if partition in answers
        }

    async def count(self, offsets: Mapping[Partition, int], leaders: Leaders) -> dict[Partition, Counted]:
        """Counts the messages in a little of each partition, from that offset. Leaves out any that cannot be read."""
        asked = _by_leader((leaders.get(partition), (partition, offset)) for partition, offset in offsets.items())
        found = await _gather([self._batchers_of(leader).counts.get(keys) for leader, keys in asked.items()])
        return {
            place[0]: answers[place]
            for places, answers in zip(asked.values(), found, strict=True)
            for place in places
            if place in answers
        }

    def _batchers_of(self, leader: Address) -> _Batchers:
        if leader not in self._batchers:
            self._batchers[leader] = _Batchers(
                Batcher(partial(self._list_spans, leader), self._tasks),
                Batcher(partial(self._count_places, leader), self._tasks),
            )
        return self._batchers[leader]

    async def _list_spans(self, leader: Address, partitions: set[Partition]) -> dict[Partition, Span]:
        try:
            # Each only grows, so in this order they do not cross, unless retention cuts into an open transaction.
            starts = await self._list(leader, partitions, OffsetResetStrategy.EARLIEST, _READ_UNCOMMITTED)
            stables = await self._list(leader, partitions, OffsetResetStrategy.LATEST, _READ_COMMITTED)
            ends = await self._list(leader, partitions, OffsetResetStrategy.LATEST, _READ_UNCOMMITTED)
        except Unreachable:
            return {}
        told = starts.keys() & stables.keys() & ends.keys()
        return {each: Span(starts[each], max(starts[each], stables[each]), ends[each]) for each in told}

    async def _list(
        self, leader: Address, partitions: set[Partition], which: int, isolation: int
    ) -> dict[Partition, int]:
        topics = _by_topic((topic, (number, which)) for topic, number in partitions)
        answer = await self._brokers.at(leader).ask(OffsetRequest(_AS_CONSUMER, isolation, topics))
        return {
            Partition(topic, number): offset
            for topic, rows in answer.topics
            for number, error, _, offset in rows
            if not error and offset >= 0
        }

    async def _count_places(self, leader: Address, places: set[Place]) -> dict[Place, Counted]:
        # A request can name a partition only once, and two groups may stand at different offsets in it.
        requests: list[dict[Partition, int]] = []
        taken: dict[Partition, int] = defaultdict(int)
        for partition, offset in places:
            if taken[partition] == len(requests):
                requests.append({})
            requests[taken[partition]][partition] = offset
            taken[partition] += 1
        counted: dict[Place, Counted] = {}
        for offsets in requests:
            try:
                counted |= await self._fetch(leader, offsets)
            except Unreachable:
                break
        return counted

    async def _fetch(self, leader: Address, offsets: dict[Partition, int]) -> dict[Place, Counted]:
        topics = _by_topic((topic, (number, offset, _PARTITION_BYTES)) for (topic, number), offset in offsets.items())
        request = FetchRequest(
            max_wait_time=0, min_bytes=0, max_bytes=_FETCH_BYTES, isolation_level=_READ_COMMITTED, topics=topics
        )
        answer = await self._brokers.at(leader).ask(request)
        counted = {}
        for topic, rows in answer.topics:
            for number, error, *fields, data in rows:
                # From version 11, the preferred replica comes between the aborted transactions and the data.
                aborted = fields[-2 if answer.API_VERSION >= 11 else -1]
                partition = Partition(topic, number)
                offset = offsets[partition]
                if not error:
                    try:
                        counted[partition, offset] = count_messages(data or b"", aborted or (), offset)
                    except errors.CorruptRecordException:
                        continue
        return counted

    # Groups

    async def committed(self, group: Group, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """Leaves out each partition in which the group has no offset."""
        request = OffsetFetchRequest(group.name, _by_topic(partitions))
        answer = await self._ask_coordinator(group, request, lambda answer: answer.error_code)
        offsets = {}
        for topic, rows in answer.topics:
            for number, offset, _, error in rows:
                if error:
                    raise _topic_error(topic, error)
                if offset >= 0:
                    offsets[Partition(topic, number)] = offset
        return offsets

    async def learn_assignor(self, group: Group) -> None:
        answer = await self._ask_coordinator(group, DescribeGroupsRequest([group.name]), lambda answer: 0)
        error, _, state, _, assignor, _ = answer.groups[0]
        # A group on the protocol of Kafka 4 is told as dead here. One that is empty or rebalancing names no assignor.
        if not error and (assignor or state == "Dead"):
            group.assignor = assignor

    async def _ask_coordinator(self, group: Group, request: Any, error_of: Callable[[Any], int]) -> Any:
        # The second try is for a coordinator that has moved.
        for _ in range(2):
            coordinator = group.coordinator or await self._find_coordinator(group.name)
            group.coordinator = None
            try:
                answer = await self._brokers.at(coordinator).ask(request)
            except Unreachable as error:
                failure = NoData(f"the coordinator of group {group.name}, at the address that it advertises: {error}")
                continue
            if not error_of(answer):
                group.coordinator = coordinator
                return answer
            failure = _group_error(group.name, error_of(answer))
        raise failure

    async def _find_coordinator(self, name: str) -> Address:
        answer = await self._brokers.ask_any(FindCoordinatorRequest(name, _GROUP_KEY))
        if answer.error_code:
            raise _group_error(name, answer.error_code)
        return answer.host, answer.port


async def _gather(calls: list[Any]) -> list[Any]:
    # With one broker, this saves a task for each read.
    return [await calls[0]] if len(calls) == 1 else await asyncio.gather(*calls)


def _by_leader(pairs: Iterable[tuple[Address | None, T]]) -> dict[Address, list[T]]:
    grouped = defaultdict(list)
    for leader, item in pairs:
        if leader:
            grouped[leader].append(item)
    return grouped


def _by_topic(pairs: Iterable[tuple[str, T]]) -> list[tuple[str, list[T]]]:
    grouped = defaultdict(list)
    for topic, item in pairs:
        grouped[topic].append(item)
    return list(grouped.items())


def _topic_error(name: str, code: int) -> NoData:
    error = errors.for_code(code)
    if error is errors.UnknownTopicOrPartitionError:
        return NoData(f"Kafka has no topic {name}. Create it, or correct the signal's `topics`")
    if error is errors.TopicAuthorizationFailedError:
        return NoData(f"Kafka denies access to topic {name}. Allow the source's user to Describe it")
    return NoData(f"Kafka cannot describe topic {name}: {error.__name__ if code else 'it has no partitions yet'}")


def _group_error(name: str, code: int) -> NoData:
    error = errors.for_code(code)
    if error is errors.GroupAuthorizationFailedError:
        return NoData(f"Kafka denies access to group {name}. Allow the source's user to Describe it")
    if error.retriable:
        return NoData(f"group {name} has no coordinator for now")
    return NoData(f"Kafka cannot give the offsets of group {name}: {error.__name__}")

"""The lag of a consumer group, on real Kafka."""

import asyncio
from collections import Counter

import pytest
from aiokafka.conn import AIOKafkaConnection
from confluent_kafka import Consumer

from tests.support import broker
from tests.support.lag import Lag, connections_to
from tests.support.live import until
from tidebook.infra.signals.reading import Reading
from tidebook.infra.signals.sources import KafkaSource

pytestmark = pytest.mark.slow


class Topic:
    """A topic, and a group of the same name."""

    def __init__(self, kafka, name):
        self.kafka, self.name = kafka, name

    def create(self, *messages):
        """With a partition for each of these counts."""
        broker.create_topic(self.kafka, self.name, len(messages))
        self.add(*messages)

    def add(self, *messages):
        for partition, count in enumerate(messages):
            if count:
                broker.produce(self.kafka, self.name, [b"job"] * count, partition)

    def commit(self, *offsets):
        places = {partition: offset for partition, offset in enumerate(offsets) if offset is not None}
        broker.commit(self.kafka, self.name, self.name, places)


@pytest.fixture
def topic(kafka, prefix):
    return Topic(kafka, prefix)


@pytest.fixture
async def lag(kafka, prefix):
    made = Lag(KafkaSource(kafka.hosts), prefix)
    yield made
    await made.reader.aclose()


@pytest.fixture
def requests(monkeypatch):
    """How many of each kind are sent."""
    sent, send = Counter(), AIOKafkaConnection.send

    def counting(connection, request):
        sent[type(request).__name__] += 1
        return send(connection, request)

    monkeypatch.setattr(AIOKafkaConnection, "send", counting)
    return sent


async def test_lag_is_what_lies_between_the_groups_offsets_and_the_ends(lag, topic, kafka):
    topic.create(30, 5, 0)
    assert await lag.until() == Reading(35, most_pods=3, arrived=35)
    assert topic.name not in broker.groups(kafka)

    topic.commit(12, 5)
    assert await lag.read() == Reading(18, most_pods=3, arrived=35)

    broker.add_partitions(kafka, [topic.name], 5)
    topic.add(0, 0, 0, 0, 2)
    lag.now += 16
    assert await lag.until() == Reading(20, most_pods=5, arrived=37)


@pytest.mark.parametrize("assignor", ["range", "roundrobin"])
async def test_several_topics_allow_as_many_pods_as_kafka_gives_partitions_to(lag, topic, kafka, assignor):
    other = Topic(kafka, f"{topic.name}-b")
    topic.create(1, 1)
    other.create(4)
    lag.watch(topics=(topic.name, other.name))
    assert await lag.until() == Reading(6, most_pods=3, arrived=6)

    options = {"group.id": topic.name, "partition.assignment.strategy": assignor, "heartbeat.interval.ms": 100}
    members = [Consumer(broker.settings(kafka) | options | {"enable.auto.commit": False}) for _ in range(3)]
    assigned = {}
    for number, member in enumerate(members):
        member.subscribe(
            list(lag.signal.topics),
            on_assign=lambda _, partitions, number=number: assigned.update({number: len(partitions)}),
            on_revoke=lambda *_, number=number: assigned.pop(number, None),
        )
    try:
        until(lambda: [member.poll(0) for member in members] and len(assigned) == sum(assigned.values()) == 3)
        with_work = sum(map(bool, assigned.values()))
        assert (await lag.read(after_s=16)).most_pods == with_work == {"range": 2, "roundrobin": 3}[assignor]
        members[0].commit(offsets=[broker.TopicPartition(topic.name, 0, 0)], asynchronous=False)
    finally:
        for member in members:
            member.close()
    assert (await lag.read(after_s=16)).most_pods == with_work


async def test_offsets_outside_the_log_count_only_what_is_there(lag, topic, kafka):
    topic.create(50, 7, 20)
    topic.commit(10, 900)
    broker.delete_records(kafka, topic.name, 0, 45)
    broker.delete_records(kafka, topic.name, 2, 20)

    # Consumers begin again at the start of the first, and of the second, which is what a topic made anew looks like.
    assert await lag.until() == Reading(5 + 7 + 0, most_pods=3, arrived=77)


async def test_a_group_that_begins_at_the_end_wakes_and_returns_to_zero_with_no_commit(lag, topic):
    async def with_a_pod_for_a_window():
        lag.pods = 1
        values = [(await lag.read(after_s)).value for after_s in (1, 59, 1)]
        lag.pods = 0
        return values

    topic.create(500)
    lag.watch(offset_reset="latest")
    first = await lag.until()
    assert first.value == 1
    assert f"no offset in partition {topic.name}/0" in first.problem
    assert await with_a_pod_for_a_window() == [1, 1, 0]
    assert (await lag.read(after_s=200)).value == 0

    topic.add(3)
    assert (await lag.read(after_s=200)).value == 3
    assert await with_a_pod_for_a_window() == [3, 3, 0]

    topic.commit(501)
    assert await lag.read() == Reading(2, most_pods=1, arrived=503)


async def test_markers_and_aborted_records_are_no_lag_but_one_message_is(lag, topic, kafka, requests):
    topic.create(0)
    transactions = broker.Transactions(kafka, topic.name)
    transactions.begin(2).commit()
    assert await lag.at_end(3) == 2

    topic.commit(2)
    assert broker.lag(kafka, topic.name, topic.name) == 1
    assert (await lag.read()).value == 0

    # More than one fetch holds.
    transactions.begin(300, size=2000).abort()
    await lag.until(lambda reading: (reading.arrived, reading.value) == (304, 0))
    requests.clear()
    assert [(await lag.read()).value for _ in range(3)] == [0, 0, 0]
    assert not requests["FetchRequest"]

    transactions.begin(1).commit()
    assert await lag.at_end(306) == 1

    topic.add(1)
    topic.commit(306)
    assert broker.lag(kafka, topic.name, topic.name) == 1
    assert (await lag.read()).value == 1


async def test_groups_at_different_offsets_of_one_partition_are_each_counted(lag, topic, kafka):
    topic.create(0)
    broker.Transactions(kafka, topic.name).begin(3).commit()
    await lag.at_end(4)
    for offset in range(1, 4):
        broker.commit(kafka, f"{topic.name}-{offset}", topic.name, {0: offset})

    readings = await asyncio.gather(*(lag.read(group=f"{topic.name}-{offset}") for offset in range(1, 4)))

    assert [reading.value for reading in readings] == [2, 1, 0]


async def test_an_open_transaction_is_no_work_until_it_commits(lag, topic, kafka):
    topic.create(2)
    topic.commit(2)
    transaction = broker.Transactions(kafka, topic.name).begin(5)
    assert await lag.until() == Reading(0, most_pods=1, arrived=7)
    assert (await lag.read(after_s=300)).problem == f"a transaction has long been open in partition {topic.name}/0"

    # This group reads uncommitted records, and is not past the end.
    broker.commit(kafka, f"{topic.name}-eager", topic.name, {0: 4})
    assert (await lag.read(group=f"{topic.name}-eager")).value == 3

    transaction.commit()
    assert await lag.until(lambda reading: reading.value) == Reading(5, most_pods=1, arrived=8)


async def test_a_stuck_partition_counts_for_one_pod_until_it_moves(lag, topic):
    topic.create(400, 3, 0)
    topic.commit(7, 3)
    await lag.until()
    assert [(await lag.read(after_s=200)).value for _ in range(3)] == [393] * 3, "no pod has had the chance"

    lag.pods = 3
    assert [(await lag.read(after_s=100)).value for _ in range(3)] == [393] * 3
    stuck = await lag.read(after_s=100)
    assert (stuck.value, stuck.partial) == (10, False)
    assert stuck.problem == (
        f"the group is stuck in partition {topic.name}/0, and a stuck partition counts for at most one pod"
    )

    lag.pods = 1
    topic.add(0, 50)
    await lag.read(after_s=100)
    await lag.read(after_s=250)
    topic.commit(None, 13)
    assert (await lag.read(after_s=100)).value == 10 + 40

    topic.commit(8)
    assert await lag.read(after_s=100) == Reading(392 + 40, most_pods=3, arrived=453)


async def test_a_partition_that_waits_its_turn_is_not_stuck(lag, topic):
    topic.create(100, 100)
    lag.pods = 1
    lag.watch(period=60)
    await lag.until()
    for done in range(1, 7):
        topic.commit(done)
        assert await lag.read(after_s=150) == Reading(200 - done, most_pods=2, arrived=200)

    # With a pod of its own, it has nothing to wait for.
    lag.pods = 2
    for done in range(7, 11):
        topic.commit(done)
        reading = await lag.read(after_s=150)
    assert (reading.value, f"stuck in partition {topic.name}/1," in reading.problem) == (90 + 10, True)


async def test_a_group_that_commits_seldom_is_not_stuck(lag, topic):
    topic.create(100, 100)
    lag.pods = 2
    await lag.until()
    for done in (0, 1):
        # Every 20 minutes.
        for _ in range(4):
            assert await lag.read(after_s=300) == Reading(200 - 2 * done, most_pods=2, arrived=200)
        topic.commit(done + 1, done + 1)


async def test_a_break_in_the_pods_or_the_reads_starts_the_wait_anew(lag, topic):
    topic.create(100)
    await lag.until()
    for lag.pods, after_s in [(1, 1), (1, 200), (0, 50), (1, 50), (1, 200), (1, 400), (1, 200)]:
        assert (await lag.read(after_s)).value == 100
    assert (await lag.read(after_s=100)).value == 10


async def test_a_thousand_groups_share_one_connection_and_their_requests(topic, kafka, requests):
    topic.create(4, 4)
    broker.commit(kafka, f"{topic.name}-7", topic.name, {0: 3})
    before = connections_to(kafka.port)
    # The seed is another name for the broker.
    lag = Lag(KafkaSource(f"localhost:{kafka.port}"), topic.name)
    try:
        await lag.until()
        for _ in range(2):
            requests.clear()
            outcomes = []
            for hundred in range(0, 1000, 100):
                reads = [lag.outcome(group=f"{topic.name}-{hundred + number}") for number in range(100)]
                outcomes += await asyncio.gather(*reads, lag.outcome(topics=("missing",)))
            values = Counter(getattr(outcome, "value", outcome) for outcome in outcomes)
            assert values == {
                8: 999,
                5: 1,
                "Kafka has no topic missing. Create it, or correct the signal's `topics`": 10,
            }
        assert len(connections_to(kafka.port) - before) == 1
    finally:
        await lag.reader.aclose()

    assert requests.keys() == {"OffsetFetchRequest", "OffsetRequest", "MetadataRequest"}
    # Unbatched, there would be 3,000.
    assert requests["OffsetRequest"] < 600
    await asyncio.sleep(0)
    assert not connections_to(kafka.port) - before

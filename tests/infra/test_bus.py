"""One contract for the in-process bus, the simulated one and Kafka."""

import asyncio
import time
from contextlib import asynccontextmanager

import pytest

from tests.faults.bus import Broker, Client
from tests.faults.machine import Dice, Process
from tests.support.broker import delete_records
from tidebook.infra.bus import backlog, memory
from tidebook.infra.bus.base import CONTROL, INPUT_TOPICS, SCRAPES, Outgoing, partition_of
from tidebook.infra.bus.kafka import KafkaBus, KafkaSettings
from tidebook.infra.bus.memory import MemoryBus


@pytest.fixture(params=["memory", "simulated", pytest.param("kafka", marks=pytest.mark.slow)])
async def bus(request, prefix):
    if request.param == "memory":
        made = MemoryBus(time.time, partitions=2)
    elif request.param == "simulated":
        process = Process("test", Dice(0), {"test": 0}, None)
        process.clock = time.time
        made = Client(Broker(time.time, process.dice), process)
    else:
        made = KafkaBus(KafkaSettings(request.getfixturevalue("kafka").hosts, prefix, partitions=2), "test", time.time)
    assert await made.connect() == 2
    yield made
    await made.aclose()


async def send(bus, *values, topic=SCRAPES, partition=0):
    await bus.send([Outgoing(topic, partition, None, value) for value in values])


@asynccontextmanager
async def started(bus, group="readers", offsets=None):
    async with bus.join(group, INPUT_TOPICS) as member:
        for partition in member.unstarted():
            await member.start(partition, offsets if partition == 0 else {})
        yield member


async def read(member, count):
    records = []
    async with asyncio.timeout(20):
        while len(records) < count:
            records += await member.poll(0.2)
    return records + await member.poll(0.3)


async def values(member, count):
    return [record.value for record in await read(member, count)]


async def test_each_group_gets_every_message_in_order_with_its_origin(bus):
    await send(bus, b"a", b"b")
    await send(bus, b"c", topic=CONTROL, partition=1)

    for group in "first", "second":
        async with started(bus, group) as member:
            records = sorted(await read(member, 3), key=lambda record: record.partition)
            assert [(r.topic, r.partition, r.offset, r.value) for r in records] == [
                (SCRAPES, 0, 0, b"a"),
                (SCRAPES, 0, 1, b"b"),
                (CONTROL, 1, 0, b"c"),
            ]


async def test_a_partition_delivers_nothing_until_it_is_started(bus):
    await send(bus, b"a")

    async with bus.join("readers", INPUT_TOPICS) as member:
        assert (member.partitions, member.unstarted(), await member.poll(0.5)) == ({0, 1}, [0, 1], [])
        await member.start(0, {})
        assert (await values(member, 1), member.unstarted()) == ([b"a"], [1])


async def test_the_callers_offsets_win_over_the_groups(bus):
    await send(bus, b"a")
    async with started(bus) as member:
        await read(member, 1)
        after_a = member.offsets(0)
        await send(bus, b"b")
        await read(member, 1)
        member.commit(0)
    await send(bus, b"c")

    async with started(bus, offsets=after_a) as member:
        assert (await values(member, 2), member.lost_messages()) == ([b"b", b"c"], [])
    async with started(bus, offsets=None) as member:
        assert await values(member, 1) == [b"c"]


async def test_it_is_current_only_once_the_backlog_has_been_handed_over(bus):
    await send(bus, b"a")
    sent_at = time.time()

    async with started(bus) as member:
        await asyncio.sleep(0.6)
        assert member.current_as_of(0) <= sent_at
        await read(member, 1)
        async with asyncio.timeout(10):
            while member.current_as_of(0) <= sent_at:
                await member.poll(0.1)


async def test_messages_that_were_dropped_unread_are_told_of(bus, request, monkeypatch):
    monkeypatch.setattr(memory, "RETAINED_BYTES", 800)
    await send(bus, b"0", b"1", b"2", b"3")
    if isinstance(bus, KafkaBus):
        delete_records(request.getfixturevalue("kafka"), f"{bus.name}.{SCRAPES}", 0, before=1)

    async with started(bus) as member:
        assert await values(member, 3) == [b"1", b"2", b"3"]
        assert [(gap.partition, gap.kind) for gap in member.lost_messages()] == [(0, "offsets_lost")]


async def test_a_deferred_topic_delays_no_other_and_counts_as_read_only_when_it_is_taken(bus):
    await send(bus, b"a", b"b", b"c")
    await send(bus, b"x", partition=1)
    await send(bus, b"prompt", topic=CONTROL)
    sent_at = time.time()

    async with started(bus) as member:
        records = []
        async with asyncio.timeout(20):
            while not (records and member.waiting_since(0) and member.waiting_since(1)):
                records += await member.poll(0.1, defer=SCRAPES)
        assert [record.value for record in records] == [b"prompt"]
        # The partitions take turns.
        assert {member.next_deferred().value, member.next_deferred().value} == {b"a", b"x"}
        async with asyncio.timeout(20):
            while member.current_as_of(1) <= sent_at:
                await member.poll(0.1, defer=SCRAPES)
        assert max(member.current_as_of(0), member.waiting_since(0)) <= sent_at
        after_a = member.offsets(0)

    async with started(bus, offsets=after_a) as member:
        assert (sorted(await values(member, 3)), member.lost_messages()) == ([b"b", b"c", b"x"], [])


async def test_only_a_bounded_part_of_a_backlog_is_held_and_all_of_it_comes_in_order(bus, monkeypatch):
    monkeypatch.setattr(backlog, "_FULL_BYTES", 2000)
    sent = [b"%d" % number for number in range(300)]
    await send(bus, *sent)
    taken = []

    async with started(bus) as member, asyncio.timeout(20):
        while len(taken) < len(sent):
            for _ in range(3):
                await member.poll(0.01, defer=SCRAPES)
            held = [record.value for record in iter(member.next_deferred, None)]
            assert len(held) < 50
            taken += held

    assert taken == sent


async def test_the_in_process_bus_keeps_more_for_a_group_that_is_behind_but_not_without_end(monkeypatch):
    monkeypatch.setattr(memory, "RETAINED_BYTES", 2000)
    monkeypatch.setattr(memory, "UNCOMMITTED_BYTES", 20_000)
    bus = MemoryBus(time.time, 1)

    async with started(bus) as member:
        member.commit(0)
        await send(bus, *[b"x"] * 90)
        assert (len(await member.poll(0)), member.lost_messages()) == (90, [])
        await send(bus, *[b"x"] * 200)
        assert len(await member.poll(0)) < 100
        assert [loss.kind for loss in member.lost_messages()] == ["offsets_lost"]


def test_keys_go_where_javas_producer_puts_them():
    # murmur2("foobar") is -790332482 in Kafka's own tests.
    assert partition_of("foobar", 1000) == (-790332482 & 0x7FFFFFFF) % 1000


async def test_a_member_that_starts_at_the_end_reads_only_what_is_sent_later(bus):
    await send(bus, b"before", topic=CONTROL)

    async with bus.join("latecomers", [CONTROL], prompt=False) as member:
        await member.start_at_end()
        await send(bus, b"after", topic=CONTROL)

        assert [record.value for record in await read(member, 1)] == [b"after"]


@pytest.mark.parametrize("after_s", [None, 0.1], ids=["before it", "during it"])
async def test_a_wait_can_be_interrupted_and_the_next_still_gets_its_records(bus, after_s):
    async with started(bus) as member:
        await member.poll(0)
        if after_s:
            asyncio.get_running_loop().call_later(after_s, member.interrupt)
        else:
            member.interrupt()

        assert await asyncio.wait_for(member.poll(600), 20) == []
        await send(bus, b"a")
        assert await values(member, 1) == [b"a"]

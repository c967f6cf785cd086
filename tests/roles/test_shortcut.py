"""An urgent sample that goes straight to the decider in its process."""

import asyncio

import pytest

from tests.support.roles import start
from tidebook.consumers.reporter import LINGER_S, Reporter
from tidebook.consumers.shortcut import CURRENT_S, Shortcut
from tidebook.domain.observations import Sample
from tidebook.infra.bus import wire
from tidebook.infra.bus.base import INPUT_TOPICS, PROBES, SCRAPES, Outgoing, partition_of
from tidebook.infra.bus.memory import MemoryBus

ON_VIRTUAL_TIME = True
SAMPLE = Sample(workload="shop/cart", at=100, source="gateway", concurrency=1.0)
PARTITION = partition_of(SAMPLE.workload, 2)


class Scene:
    now = 100.0

    def __init__(self):
        self.bus = MemoryBus(lambda: self.now, partitions=2)
        self.shortcut = Shortcut(lambda: self.now)


@pytest.fixture
async def scene():
    made = Scene()
    async with made.bus.join("decider", INPUT_TOPICS) as made.member:
        await made.member.start(PARTITION, {})
        await made.member.poll(0)
        yield made


async def test_a_copy_ends_the_deciders_wait_and_is_handed_over_once(scene):
    with scene.shortcut.open_to(scene.member, 2):
        polling = asyncio.create_task(scene.member.poll(600))
        await asyncio.sleep(0)

        assert scene.shortcut.offer(SAMPLE)

        assert scene.shortcut.offered.is_set()
        assert await asyncio.wait_for(polling, 10) == []
        (copy,) = scene.shortcut.take()
        assert (copy.topic, copy.partition, wire.unpack(copy.topic, copy.value)) == (PROBES, PARTITION, [SAMPLE])
        assert (scene.shortcut.take(), scene.shortcut.offered.is_set()) == ([], False)


async def test_nothing_is_taken_for_a_decider_that_has_ended_or_does_not_read_the_partition(scene):
    with scene.shortcut.open_to(scene.member, 2):
        scene.shortcut.offer(SAMPLE)
        scene.member.partitions = frozenset([1 - PARTITION])
        assert not scene.shortcut.offer(SAMPLE)
        scene.member.partitions = frozenset([0, 1])

    assert (scene.shortcut.offer(SAMPLE), scene.shortcut.take()) == (False, [])


async def test_a_copy_overtakes_no_report_that_has_long_been_on_the_bus(scene):
    await scene.bus.send([Outgoing(PROBES, PARTITION, None, b"a report")])
    scene.now += CURRENT_S + 1

    with scene.shortcut.open_to(scene.member, 2):
        assert not scene.shortcut.offer(SAMPLE)
        await scene.member.poll(0)
        assert scene.shortcut.offer(SAMPLE)


@pytest.mark.parametrize("is_taken", [False, True])
async def test_the_sample_goes_on_the_bus_too_and_at_once_unless_the_decider_has_it(scene, stack, is_taken):
    reporter = Reporter(scene.bus, lambda _: is_taken)
    await start(stack, reporter.run)
    sent = scene.bus.logs[SCRAPES, PARTITION].records

    reporter.report(SAMPLE, urgent=True)

    await asyncio.sleep(LINGER_S / 2)
    assert bool(sent) != is_taken
    await asyncio.sleep(LINGER_S)
    assert [wire.unpack(SCRAPES, record.value) for record in sent] == [[SAMPLE]]

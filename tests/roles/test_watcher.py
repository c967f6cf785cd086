"""The watcher with a real decider, on a virtual clock: nothing is repeated until the decider lacks something."""

import asyncio
from collections import Counter

import pytest
from msgspec.structs import replace

from tests.faults.machine import START, Dice, Loop, Process
from tests.faults.store import MemoryLog
from tests.support.roles import NAME, MemoryPlatform
from tidebook.consumers.decider.decider import Decider
from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import cancel
from tidebook.consumers.watcher import Watcher
from tidebook.domain.observations import Declaration, OverridesReport, Resync
from tidebook.domain.target import Target
from tidebook.infra.bus.memory import MemoryBus
from tidebook.infra.platform import schedules

# It is in the other partition.
OTHER = "shop/pay"


class Rig:
    def __init__(self):
        self.process = Process("test", Dice(0), Counter(), None)
        self.bus = MemoryBus(self.process.clock, partitions=2)
        self.platform = MemoryPlatform(replicas=0, executor="cluster", established=True)
        self.inventory = self.platform.inventory
        self.inventory.update(OTHER, replace(self.inventory.workloads[NAME], name=OTHER))
        self.inventory.lists_all = True
        self.sent = []
        self.is_losing = False
        self.watcher_off_s = 0
        self._reporter = Reporter(self.bus)
        watcher = Watcher(self.inventory, self.bus, self, lambda: self.process.clock() + self.watcher_off_s)
        self.process.spawn(watcher.run(lambda: None))
        self.process.spawn(self._reporter.run(lambda: None))
        self.start_decider(MemoryLog())

    def start_decider(self, log):
        self.log = log
        self._decider = Decider(log, log.reading, self.bus, self.process.clock, "test", lambda _: None)
        self.deciding = self.process.spawn(self._decider.run(lambda problem="": None))

    def report(self, message):
        self.sent.append(message)
        if not self.is_losing:
            self._reporter.report(message)

    def state(self, name=NAME):
        streams = [partition.streams.get(name) for partition in self._decider._partitions.values()]
        return next((chained.stream.state for chained in streams if chained), None)

    async def sent_in(self, seconds):
        self.sent.clear()
        await asyncio.sleep(seconds)
        return self.sent


def on_virtual_clock(scene):
    async def play():
        rig = Rig()
        try:
            await asyncio.sleep(100)
            await scene(rig)
        finally:
            await cancel(*rig.process.tasks)

    loop = Loop()
    try:
        loop.run_until_complete(play())
    finally:
        loop.close()


def test_nothing_is_repeated_while_the_decider_has_it_all():
    async def scene(rig):
        assert [message.workload for message in rig.sent if type(message) is Declaration] == [NAME, OTHER]
        # The decider reads this whole number as a float, and keeps the problems in the order in which they came.
        settings = replace(rig.inventory.workloads[NAME].settings, stale_after=7)
        rig.platform.change(settings=settings, problems={"a": "1", "b": "2"})
        rig.platform.change(problems={"b": "2", "a": "1"})
        rig.inventory.update("shop/gone", replace(rig.inventory.workloads[NAME], name="shop/gone"))
        await asyncio.sleep(1)
        rig.inventory.update("shop/gone", None)

        assert await rig.sent_in(600) == []

    on_virtual_clock(scene)


@pytest.mark.parametrize("cause", ["lost", "from the future", "from the past"])
@pytest.mark.parametrize("change", ["settings", "pods", "removal"])
def test_a_report_that_did_not_count_is_sent_again(cause, change):
    def has_arrived(state):
        return state.removed or state.settings.max_scale == 3 or state.target.report.uid == "new"

    async def scene(rig):
        rig.is_losing = cause == "lost"
        rig.watcher_off_s = {"from the future": 3600, "from the past": -3600}.get(cause, 0)
        if change == "settings":
            rig.platform.change(settings=replace(rig.inventory.workloads[NAME].settings, max_scale=3))
        elif change == "pods":
            rig.platform.change(target=Target("new", 0))
        else:
            rig.inventory.update(NAME, None)
        await asyncio.sleep(2)
        rig.is_losing = False
        rig.watcher_off_s = 0
        assert not has_arrived(rig.state())

        repeated = await rig.sent_in(36)

        assert has_arrived(rig.state())
        # A clock that was set may have spoilt any report.
        assert (OTHER in {message.workload for message in repeated}) == (cause != "lost")
        assert await rig.sent_in(200) == []

    on_virtual_clock(scene)


def test_a_log_that_is_lost_with_the_topics_is_filled_again():
    async def scene(rig):
        await cancel(rig.deciding)
        for log in rig.bus.logs.values():
            log.start = log.end
            log.records.clear()
        rig.start_decider(MemoryLog())
        await asyncio.sleep(2)
        assert rig.state() is None

        await asyncio.sleep(36)

        assert rig.state().target.report.uid == rig.state(OTHER).target.report.uid == "uid"

    on_virtual_clock(scene)


def test_with_no_decider_each_partition_is_repeated_once_a_minute():
    async def scene(rig):
        await cancel(rig.deciding)

        repeated = await rig.sent_in(180)

        assert Counter(message.partition for message in repeated if type(message) is Resync) == {0: 3, 1: 3}

    on_virtual_clock(scene)


def test_a_schedule_is_reported_as_it_begins_and_as_it_ends():
    async def scene(rig):
        # The virtual clock starts at 08:00.
        rig.platform.change(schedules=schedules.read([{"replicas": 2, "hours": "08:05-08:08", "zone": "UTC"}]))

        reports = [message for message in await rig.sent_in(600) if type(message) is OverridesReport]

        assert [(round(report.at - START), report.minimum) for report in reports] == [(300, 2), (480, 0)]

    on_virtual_clock(scene)

"""When the scraper asks, and when a sample is urgent, on a virtual clock."""

import asyncio
from collections import defaultdict
from random import Random

import pytest
from msgspec.structs import replace

from tests.faults.machine import Loop
from tests.support.roles import NAME, MemoryPlatform, Reports
from tidebook.consumers.role import cancel
from tidebook.consumers.scraper.scraper import Scraper
from tidebook.domain.observations import Sample, ScrapeReport
from tidebook.infra.bus.memory import MemoryBus
from tidebook.infra.platform.workloads import MetricSource, Pod
from tidebook.infra.scraping.polling import Answer, AwaitingClient

GAUGE = MetricSource(format="prometheus", concurrency=("load",))
POD = Pod("pod", "pod:80", "pod:9090", 0)


class Rig(AwaitingClient):
    """Every pod answers with `load`, once the event loop has had some turns."""

    def __init__(self, settings=(), workloads=1, ready=(POD,)):
        self.loop = Loop()
        self.load = 1
        self.reports = Reports()
        self.urgent = []
        self.platform = MemoryPlatform(settings, metrics=GAUGE, ready=ready)
        for number in range(1, workloads):
            name = f"shop/w{number}"
            self.platform.inventory.update(name, replace(self.platform.inventory.workloads[NAME], name=name))

    def report(self, message, urgent=False):
        self.reports.append(message)
        if type(message) is Sample:
            self.urgent.append(urgent)

    async def get(self, request):
        for _ in range(3):
            await asyncio.sleep(0.001)
        return Answer(200, "text/plain", b"load %d\n" % self.load)

    def stall(self, at, seconds):
        self.loop.call_at(at, lambda: setattr(self.loop, "now", self.loop.now + seconds))

    def run(self, seconds, start=1e9):
        def clock():
            return start + self.loop.now

        async def scrape():
            role = Scraper(self.platform, MemoryBus(clock), self, clock, Random(1), lambda: self)
            task = asyncio.create_task(role.run(lambda: None))
            await asyncio.sleep(seconds)
            await cancel(task)

        self.loop.run_until_complete(scrape())
        self.loop.close()
        assert not self.loop.broken

    def seconds(self):
        """The whole second of each sample, by workload."""
        seconds = defaultdict(list)
        for sample in self.reports.of(Sample):
            seconds[sample.workload].append(int(sample.at))
        return seconds


@pytest.mark.parametrize("start", [0, 0.099, 0.5, 0.999])
def test_each_second_has_one_sample_although_the_process_is_often_late(start):
    rig = Rig(workloads=20)
    random = Random(1)
    for number in range(2, 100):
        rig.stall(0.3 * number, random.uniform(0, 0.25))

    rig.run(30, 1e9 + start)

    assert len(rig.seconds()) == 20
    for seconds in rig.seconds().values():
        assert seconds == list(range(seconds[0], seconds[0] + len(seconds))) and len(seconds) >= 29


def test_after_a_long_stall_no_second_has_two_samples():
    rig = Rig(workloads=20)
    for number in range(1, 20):
        rig.stall(3 * number + 0.6, 0.1 * number)

    rig.run(60)

    assert all(len(set(seconds)) == len(seconds) > 30 for seconds in rig.seconds().values())
    assert len(rig.seconds()) == 20


def test_a_stall_of_this_process_is_not_blamed_on_the_pods():
    rig = Rig(workloads=20)
    rig.stall(2.0505, 5)

    rig.run(10)

    assert [report.problems for report in rig.reports.of(ScrapeReport)] == [{}] * 20


@pytest.mark.parametrize(
    ("settings", "load", "urgent"),
    [({"target": "10"}, 10, False), ({"target": "10"}, 11, True), ({"target": "10", "max-scale": "1"}, 500, False)],
)
def test_more_load_than_the_ordered_pods_take_is_urgent_unless_no_more_can_come(settings, load, urgent):
    rig = Rig(settings)
    rig.load = load

    rig.run(3)

    assert set(rig.urgent) == {urgent}


def test_the_load_is_no_longer_urgent_once_enough_pods_are_ordered():
    rig = Rig({"target": "10"})
    rig.load = 95
    target = rig.platform.inventory.workloads[NAME].target
    rig.loop.call_at(0.9, lambda: rig.platform.change(target=replace(target, replicas=10)))

    rig.run(3)

    assert rig.urgent == [True, False, False]

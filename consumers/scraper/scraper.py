"""The scraper's loop: once a second it begins a scrape of each workload that has pods."""

import asyncio
import itertools
from collections.abc import Callable
from contextlib import aclosing
from functools import partial
from random import Random

from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import IDLE_BEAT_S, Beat, Clock, Share, wait, work_on_share
from tidebook.consumers.scraper.workload import Tools, WorkloadScraper
from tidebook.infra.bus.base import Bus, partition_of
from tidebook.infra.platform.base import Platform
from tidebook.infra.scraping.polling import HttpClient, KeepAliveClient
from tidebook.infra.scraping.scrape_client import ScrapeClient

# Workloads are scraped in groups, each at its own moment of the wall clock's second. A group has whole partitions if
# their number is a multiple of the groups', and then each partition gets one message and one commit a second.
# The moments keep away from the second's edges, above all from its end, as a scrape may be late but is never early.
# Two samples in one second and none in the next would end the workload's leap in the decider.
MOMENTS_S = (0.05, 0.25, 0.45, 0.65)
# A group that is later than this waits for its next moment.
_MOST_LATE_S = 0.5
# The most scrapes that begin in one turn of the event loop. When CPU is short, the rounds get longer and the other
# roles keep their turns. With a much lower limit, the scraper would be the one to starve.
AT_ONCE = 200

_Group = dict[str, WorkloadScraper]


class Scraper:
    def __init__(
        self,
        platform: Platform,
        bus: Bus,
        reporter: Reporter,
        clock: Clock,
        random: Random,
        http: Callable[[], HttpClient] = KeepAliveClient,
    ) -> None:
        self._platform = platform
        self._bus = bus
        self._reporter = reporter
        self._clock = clock
        self._random = random
        self._http = http
        self._has_added = asyncio.Event()

    async def run(self, beat: Beat) -> None:
        time = asyncio.get_running_loop().time
        async with aclosing(ScrapeClient(time, self._platform.tunnel, self._http())) as client:
            await work_on_share(self._bus, "scraper", partial(self._scrape_share, client, beat))

    async def _scrape_share(self, client: ScrapeClient, beat: Beat, share: Share) -> None:
        groups: list[_Group] = [{} for _ in MOMENTS_S]
        async with asyncio.TaskGroup() as tasks:
            tools = Tools(client, self._reporter, self._clock, self._random, tasks)
            try:
                with self._platform.inventory.watch(partial(self._follow, tools, share, groups)):
                    await self._take_turns(groups, beat)
            finally:
                for group in groups:
                    for scraper in group.values():
                        scraper.stop()

    def _follow(self, tools: Tools, share: Share, groups: list[_Group], name: str) -> None:
        workload = self._platform.inventory.workloads.get(name)
        group = groups[partition_of(name, len(groups))]
        if not (workload and workload.scraped and not workload.asleep and share.has(name)):
            if name in group:
                group.pop(name).stop()
        elif name in group:
            group[name].update(workload)
        else:
            group[name] = WorkloadScraper(tools, workload)
            self._has_added.set()

    async def _take_turns(self, groups: list[_Group], beat: Beat) -> None:
        last_seconds: dict[float, float] = {}
        for moment_s, group in itertools.cycle(zip(MOMENTS_S, groups, strict=True)):
            beat()
            while not any(groups):
                self._has_added.clear()
                await wait(self._has_added, IDLE_BEAT_S)
                beat()
            late_s = (self._clock() - moment_s) % 1
            await asyncio.sleep(1 - late_s if late_s > _MOST_LATE_S else 0)
            second = self._clock() // 1
            # Its last turn may have been so late that it fell in this second. Knative's windows would add the two up.
            if second != last_seconds.get(moment_s):
                last_seconds[moment_s] = second
                await _begin_scrapes(group)


async def _begin_scrapes(group: _Group) -> None:
    for count, scraper in enumerate(list(group.values()), 1):
        scraper.begin()
        if count % AT_ONCE == 0:
            await asyncio.sleep(0)

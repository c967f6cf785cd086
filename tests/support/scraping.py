"""One workload's scraper, which scrapes when a test says so."""

import asyncio
import time
from random import Random

from tests.support.live import eventually
from tests.support.roles import Reports
from tidebook.consumers.scraper.workload import Tools, WorkloadScraper
from tidebook.domain.observations import Sample


class Scraping:
    def __init__(self, client, clock=time.time):
        self.reports = Reports()
        self._tools = Tools(client, self.reports, clock, Random(1), asyncio.get_running_loop())
        self._scraper = None

    async def samples(self, workload, scrapes=1):
        """Begins that many scrapes at once, and returns their samples when they have ended."""
        before = len(self.reports.of(Sample))
        self._scraper = self._scraper or WorkloadScraper(self._tools, workload)
        self._scraper.update(workload)
        for _ in range(scrapes):
            self._scraper.begin()
        await eventually(lambda: not self._scraper.open)
        return self.reports.of(Sample)[before:]

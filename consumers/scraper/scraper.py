"""The scraper's loop: each workload that has pods, once a second."""

import asyncio
import itertools
from collections.abc import Callable
from contextlib import aclosing
from functools import partial
from random import Random

from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import Beat, Clock, Share, work_on_share
from tidebook.consumers.scraper.scrape import Scrape, WorkloadScraper
from tidebook.domain.autoscaler.sampling import Stat, extrapolate
from tidebook.domain.autoscaler.settings import PARTIAL_SCRAPES
from tidebook.domain.observations import SCRAPER, Message, Sample, ScrapeReport, printable, rounded
from tidebook.infra.bus.base import Bus, partition_of
from tidebook.infra.platform.base import Platform
from tidebook.infra.platform.workloads import MetricSource, Workload
from tidebook.infra.runtime import telemetry
from tidebook.infra.scraping.polling import HttpClient, Poller
from tidebook.infra.scraping.scrape_client import ScrapeClient

# Spread over the second, but in groups: waking for each workload alone would cost more than its scrape.
PERIOD_S, GROUPS = 1.0, 10
# Scrapes begun in one turn of the event loop. Short of CPU, the rounds get longer and the other roles keep their turns.
# With far fewer, the scraper would be the one to starve.
AT_ONCE = 200
# A pod that fails now and then must not fill the log.
HEALTH_REPORT_S = 5


class Scraper:
    def __init__(
        self,
        platform: Platform,
        bus: Bus,
        reporter: Reporter,
        clock: Clock,
        random: Random,
        http: Callable[[], HttpClient] = Poller,
    ) -> None:
        self._platform, self._bus, self._reporter = platform, bus, reporter
        self._clock, self._random, self._http = clock, random, http

    async def run(self, beat: Beat) -> None:
        time = asyncio.get_running_loop().time
        async with aclosing(ScrapeClient(time, self._platform.tunnel, self._http())) as client:
            await work_on_share(self._bus, "scraper", partial(self._scrape_share, client, beat))

    async def _scrape_share(self, client: ScrapeClient, beat: Beat, share: Share) -> None:
        groups: list[dict[str, ScrapeLoop]] = [{} for _ in range(GROUPS)]

        def follow(name: str) -> None:
            workload, group = self._platform.inventory.workloads.get(name), groups[partition_of(name, GROUPS)]
            if not (workload and workload.scraped and not workload.asleep and share.has(name)):
                if name in group:
                    group.pop(name).stop()
            elif name not in group:
                group[name] = ScrapeLoop(WorkloadScraper(client, self._random), self._reporter.report, self._clock)

        due = (time := asyncio.get_running_loop().time)()
        async with asyncio.TaskGroup() as scrapes:
            with self._platform.inventory.watch(follow):
                for group in itertools.cycle(groups):
                    beat()
                    for count, name in enumerate(list(group), 1):
                        if name in group:
                            group[name].begin(self._platform.inventory.workloads[name], scrapes)
                        if not count % AT_ONCE:
                            await asyncio.sleep(0)
                    # Rounds that were missed are not made up for: Knative's windows would add their samples up.
                    due = max(due + PERIOD_S / GROUPS, time() - PERIOD_S / 2)
                    await asyncio.sleep(due - time())


class ScrapeLoop:
    """Turns one workload's scrapes into samples, and into word of how scraping goes."""

    def __init__(self, scraper: WorkloadScraper, report: Callable[[Message], None], clock: Clock) -> None:
        self._scraper, self._report, self._clock = scraper, report, clock
        self._failing: dict[str, str] = {}
        self._health: ScrapeReport | None = None
        # On the loop's clock: when health was last reported, and when the scrape that it is judged by began.
        self._health_at = self._latest_start = 0.0
        self._running: list[asyncio.Task[None]] = []

    def begin(self, workload: Workload, scrapes: asyncio.TaskGroup) -> None:
        self._running = [scrape for scrape in self._running if not scrape.done()]
        # With partial scrapes they overlap, so that a pod which hangs delays no later one.
        if workload.metrics is not None and (not self._running or PARTIAL_SCRAPES in workload.settings.departures):
            self._running.append(scrapes.create_task(self.once(workload, workload.metrics)))

    def stop(self) -> None:
        for scrape in self._running:
            scrape.cancel()

    async def once(self, workload: Workload, source: MetricSource) -> None:
        time = asyncio.get_running_loop().time
        started, began = self._clock(), time()
        if not workload.ready:
            # Not silence: that no pod is there to have load is evidence too.
            if workload.settings.needs_evidence:
                at = round(started, 3)
                self._report(Sample(workload=workload.name, at=at, source=SCRAPER, concurrency=0.0, rps=0.0, pods=0))
            return
        use_partial, handed_in = PARTIAL_SCRAPES in workload.settings.departures, False

        def hand_in_early(so_far: Scrape) -> None:
            nonlocal handed_in
            handed_in = True
            self._sample(workload, so_far.answers, started - 0.001, partial=True)

        scrape = await self._scraper.scrape(workload, source, started, hand_in_early if use_partial else None)
        telemetry.SCRAPE_TIME.observe(time() - began)
        if scrape.error:
            telemetry.SCRAPE_ERRORS.labels(scrape.error).inc()
        if not scrape.error or (use_partial and scrape.answers and not handed_in):
            self._sample(workload, scrape.answers, started if use_partial else self._clock(), bool(scrape.error))
        if began >= self._latest_start:
            self._latest_start = began
            self._report_health(workload, scrape, time())

    def _sample(self, workload: Workload, answers: list[Stat], at: float, partial: bool) -> None:
        pods = len(workload.ready)
        loads = [None if load is None else rounded(load) for load in extrapolate(answers, pods).loads]
        if workload.executor == "shadow":
            # No activator reports to a shadow, so nothing else counts the proxied part.
            loads[1] = loads[3] = None
        sample = Sample(
            workload=workload.name,
            at=round(at, 3),
            source=SCRAPER,
            concurrency=loads[0],
            proxied_concurrency=loads[1],
            rps=loads[2],
            proxied_rps=loads[3],
            pods=pods,
            sampled=len(answers),
            partial=partial,
        )
        if sample.load(workload.settings.metric) is not None:
            self._report(sample)

    def _report_health(self, workload: Workload, scrape: Scrape, now: float) -> None:
        # A pod stays on the list until it answers or goes, whether or not it was in this sample.
        ready = {pod.name for pod in workload.ready}
        known = {pod: cause for pod, cause in self._failing.items() if pod in ready} | scrape.pods
        self._failing = {pod: printable(cause) for pod, cause in sorted(known.items()) if cause}
        problems, last = dict(list(self._failing.items())[:16]), self._health
        if last and (last.error, last.problems, last.route) == (scrape.error, problems, scrape.route):
            return
        # The first trouble is told at once.
        if last is None or not (last.error or last.problems) or now - self._health_at >= HEALTH_REPORT_S:
            self._health_at = now
            self._health = ScrapeReport(
                workload=workload.name, at=self._clock(), error=scrape.error, problems=problems, route=scrape.route
            )
            self._report(self._health)

"""The scraper's loop: once a second it scrapes each workload that has pods, and reports the load as a `Sample`."""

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
from tidebook.infra.scraping.polling import HttpClient, KeepAliveClient
from tidebook.infra.scraping.scrape_client import ScrapeClient

PERIOD_S = 1.0
# Scrapes are spread over the second in groups, as waking for each workload alone would cost more than its scrape.
GROUPS = 10
# The most scrapes that begin in one turn of the event loop. When CPU is short, the rounds get longer and the other
# roles keep their turns. With a much lower limit, the scraper would be the one to starve.
AT_ONCE = 200
# Health is reported at most this often, so that a pod which fails now and then does not fill the log.
HEALTH_REPORT_S = 5
_MAX_PROBLEMS = 16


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

    async def run(self, beat: Beat) -> None:
        time = asyncio.get_running_loop().time
        async with aclosing(ScrapeClient(time, self._platform.tunnel, self._http())) as client:
            await work_on_share(self._bus, "scraper", partial(self._scrape_share, client, beat))

    async def _scrape_share(self, client: ScrapeClient, beat: Beat, share: Share) -> None:
        groups: list[dict[str, ScrapeLoop]] = [{} for _ in range(GROUPS)]

        def follow(name: str) -> None:
            workload = self._platform.inventory.workloads.get(name)
            group = groups[partition_of(name, GROUPS)]
            wanted = workload and workload.scraped and not workload.asleep and share.has(name)
            if not wanted and name in group:
                group.pop(name).stop()
            elif wanted and name not in group:
                group[name] = ScrapeLoop(WorkloadScraper(client, self._random), self._reporter.report, self._clock)

        time = asyncio.get_running_loop().time
        due = time()
        async with asyncio.TaskGroup() as scrapes:
            with self._platform.inventory.watch(follow):
                for group in itertools.cycle(groups):
                    beat()
                    await self._begin_scrapes(group, scrapes)
                    # Rounds that were missed are not made up for: Knative's windows would add their samples up.
                    due = max(due + PERIOD_S / GROUPS, time() - PERIOD_S / 2)
                    await asyncio.sleep(due - time())

    async def _begin_scrapes(self, group: "dict[str, ScrapeLoop]", scrapes: asyncio.TaskGroup) -> None:
        for count, name in enumerate(list(group), 1):
            # A workload may have gone during a pause.
            if name in group:
                group[name].begin(self._platform.inventory.workloads[name], scrapes)
            if count % AT_ONCE == 0:
                await asyncio.sleep(0)


class ScrapeLoop:
    """Turns one workload's scrapes into samples, and into reports of whether scraping works."""

    def __init__(self, scraper: WorkloadScraper, report: Callable[[Message], None], clock: Clock) -> None:
        self._scraper = scraper
        self._report = report
        self._clock = clock
        # The cause for each pod that is failing.
        self._failing: dict[str, str] = {}
        self._last_health: ScrapeReport | None = None
        # Both are on the loop's clock. Scrapes may overlap, and health goes by the one that began last.
        self._health_reported_at = 0.0
        self._latest_began_at = 0.0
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
        started_at = self._clock()
        began_at = time()
        if not workload.ready:
            self._report_no_pods(workload, started_at)
            return
        use_partial = PARTIAL_SCRAPES in workload.settings.departures
        reported_early = False

        def report_early(so_far: Scrape) -> None:
            nonlocal reported_early
            reported_early = True
            # It is dated just before the complete sample, which can then replace it.
            self._report_sample(workload, so_far.answers, started_at - 0.001, partial=True)

        scrape = await self._scraper.scrape(workload, source, started_at, report_early if use_partial else None)
        telemetry.SCRAPE_TIME.observe(time() - began_at)
        if not scrape.error:
            self._report_sample(workload, scrape.answers, started_at if use_partial else self._clock(), partial=False)
        else:
            telemetry.SCRAPE_ERRORS.labels(scrape.error).inc()
            if use_partial and scrape.answers and not reported_early:
                self._report_sample(workload, scrape.answers, started_at, partial=True)
        if began_at >= self._latest_began_at:
            self._latest_began_at = began_at
            self._report_health(workload, scrape, time())

    def _report_no_pods(self, workload: Workload, now: float) -> None:
        """With no ready pod there is no load in pods. That is evidence, which silence would not be."""
        if workload.settings.needs_evidence:
            at = round(now, 3)
            self._report(Sample(workload=workload.name, at=at, source=SCRAPER, concurrency=0.0, rps=0.0, pods=0))

    def _report_sample(self, workload: Workload, answers: list[Stat], at: float, partial: bool) -> None:
        pods = len(workload.ready)
        loads = [None if load is None else rounded(load) for load in extrapolate(answers, pods).loads]
        concurrency, proxied_concurrency, rps, proxied_rps = loads
        if workload.executor == "shadow":
            # No activator reports to a shadow, so the proxied part must not be subtracted.
            proxied_concurrency = proxied_rps = None
        sample = Sample(
            workload=workload.name,
            at=round(at, 3),
            source=SCRAPER,
            concurrency=concurrency,
            proxied_concurrency=proxied_concurrency,
            rps=rps,
            proxied_rps=proxied_rps,
            pods=pods,
            sampled=len(answers),
            partial=partial,
        )
        if all(sample.load(metric) is not None for metric in workload.settings.request_metrics):
            self._report(sample)

    def _report_health(self, workload: Workload, scrape: Scrape, now: float) -> None:
        # A pod stays on the list until it answers or goes, whether or not it was in this sample.
        ready = {pod.name for pod in workload.ready}
        known = {pod: cause for pod, cause in self._failing.items() if pod in ready} | scrape.pods
        self._failing = {pod: printable(cause) for pod, cause in sorted(known.items()) if cause}
        problems = dict(list(self._failing.items())[:_MAX_PROBLEMS])
        last = self._last_health
        if last and (last.error, last.problems, last.route) == (scrape.error, problems, scrape.route):
            return
        # The first trouble is reported at once.
        was_healthy = last is None or not (last.error or last.problems)
        if was_healthy or now - self._health_reported_at >= HEALTH_REPORT_S:
            self._health_reported_at = now
            self._last_health = ScrapeReport(
                workload=workload.name, at=self._clock(), error=scrape.error, problems=problems, route=scrape.route
            )
            self._report(self._last_health)

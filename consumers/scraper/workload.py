"""Scrapes one workload: chooses the pods and the route, and turns the answers into samples."""

import asyncio
import math
from bisect import bisect_right
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import Clock
from tidebook.consumers.scraper.health import ScrapeHealth
from tidebook.consumers.scraper.scrape import MESH_SUSPECTED, DirectScrape, Scrape
from tidebook.consumers.scraper.service import scrape_service
from tidebook.domain.autoscaler.sampling import Stat, extrapolate, sample_size
from tidebook.domain.autoscaler.settings import PARTIAL_SCRAPES
from tidebook.domain.observations import SCRAPER, Sample, rounded
from tidebook.infra.platform.workloads import MetricSource, Pod, Workload
from tidebook.infra.runtime import telemetry
from tidebook.infra.scraping.scrape_client import LoadEndpoint, ScrapeClient


class Tools(NamedTuple):
    """What the scrapers of all workloads have in common."""

    client: ScrapeClient
    reporter: Reporter
    clock: Clock
    random: Random
    # For the scrapes that go through a Service.
    tasks: asyncio.TaskGroup


class WorkloadScraper:
    """All that depends only on the workload is worked out in `update`, and not for each scrape."""

    def __init__(self, tools: Tools, workload: Workload) -> None:
        self._tools = tools
        self._health = ScrapeHealth()
        # False once the Service has answered where a mesh kept the pods from doing so.
        self._addressable = True
        self._has_read_zero = False
        self._stopped = False
        # How many scrapes have begun and not ended.
        self.open = 0
        self._workload = workload
        self._endpoints: dict[Pod, LoadEndpoint] = {}
        self.update(workload)

    def update(self, workload: Workload) -> None:
        source = workload.metrics
        if source is None:
            raise ValueError(f"{workload.name} has no metrics to scrape")
        known = self._endpoints if source == self._workload.metrics else {}
        oldest_first = sorted(workload.ready, key=lambda pod: pod.started_at)
        self._endpoints = {pod: known.get(pod) or self._endpoint(source, pod) for pod in oldest_first}
        self._names = {endpoint: pod.name for pod, endpoint in self._endpoints.items()}
        self._start_times = [pod.started_at for pod in self._endpoints]
        self._workload = workload
        self._source = source
        self._needed = sample_size(len(self._endpoints))
        self._use_partial = PARTIAL_SCRAPES in workload.settings.departures
        self._needs_concurrency = "concurrency" in workload.settings.request_metrics
        self._needs_rps = "rps" in workload.settings.request_metrics
        self._most_concurrency = _capacity(workload, "concurrency")
        self._most_rps = _capacity(workload, "rps")

    def _endpoint(self, source: MetricSource, pod: Pod) -> LoadEndpoint:
        return self._tools.client.load_of(source, pod.metrics_address, keep=pod.metrics_address != pod.address)

    def stop(self) -> None:
        """Its open scrapes end by themselves, and report nothing."""
        self._stopped = True

    def begin(self) -> None:
        # With partial scrapes they overlap, so that a pod which hangs delays no later one.
        if self._stopped or (self.open and not self._use_partial):
            return
        client, _, clock, _, _ = self._tools
        if not self._needed:
            self._report_no_pods(clock())
            return
        self.open += 1
        scrape = Scrape(clock(), client.clock(), len(self._names))
        mesh = self._source.mesh
        if mesh == "enabled" or (mesh == "auto" and not self._addressable):
            self._tools.tasks.create_task(self._through_service(scrape, as_fallback=False))
        else:
            unasked = self._young_first(scrape.started_at)
            DirectScrape(self, client.sweep, scrape, self._names, unasked, self._needed, self._use_partial)

    def _young_first(self, now: float) -> list[LoadEndpoint]:
        """Young pods are asked last: they have had no time to take their share, and would read low."""
        endpoints = list(self._names)
        if len(endpoints) == self._needed:
            return endpoints
        count = bisect_right(self._start_times, now - self._workload.settings.stable_window)
        old = endpoints[:count]
        young = endpoints[count:]
        self._tools.random.shuffle(old if count >= self._needed else young)
        return young + old

    async def _through_service(self, begun: Scrape, as_fallback: bool) -> None:
        scrape = Scrape(begun.started_at, begun.began_at, begun.ready, "service")
        await scrape_service(self._tools.client, self._source, scrape, self._workload.settings.stable_window)
        if as_fallback:
            self._addressable = bool(scrape.error)
        self.on_end(scrape)

    def on_slow(self, scrape: Scrape) -> None:
        if not self._stopped:
            # It is dated just before the complete sample, which can then replace it.
            self._report_sample(scrape, scrape.started_at - 0.001, partial=True)

    def on_end(self, scrape: Scrape) -> None:
        if self._stopped:
            return
        client, reporter, clock, _, tasks = self._tools
        source = self._source
        if scrape.error == MESH_SUSPECTED and source.service and source.mesh != "disabled" and not source.passthrough:
            tasks.create_task(self._through_service(scrape, as_fallback=True))
            return
        self.open -= 1
        now = client.clock()
        telemetry.SCRAPE_TIME.observe(now - scrape.began_at)
        if not scrape.error:
            self._report_sample(scrape, scrape.started_at if self._use_partial else clock(), partial=False)
        else:
            telemetry.SCRAPE_ERRORS.labels(scrape.error).inc()
            if self._use_partial and scrape.answers and not scrape.was_slow:
                self._report_sample(scrape, scrape.started_at, partial=True)
        health = self._health.note(self._workload, scrape, now)
        if health:
            reporter.report(replace(health, at=clock()))

    def _report_no_pods(self, now: float) -> None:
        """With no ready pod there is no load in pods. That is evidence, which silence would not be."""
        workload = self._workload
        if workload.settings.needs_evidence:
            sample = Sample(workload=workload.name, at=round(now, 3), source=SCRAPER, concurrency=0.0, rps=0.0, pods=0)
            self._tools.reporter.report(sample)

    def _report_sample(self, scrape: Scrape, at: float, partial: bool) -> None:
        answers = scrape.answers
        if self._source.counts_scrape and scrape.route == "direct":
            answers = self._without_own_request(answers)
        whole = extrapolate(answers, scrape.ready)
        if (self._needs_concurrency and whole.concurrency is None) or (self._needs_rps and whole.rps is None):
            return
        if self._workload.executor == "shadow":
            # No activator reports to a shadow, so the proxied part must not be subtracted.
            whole.proxied_concurrency = whole.proxied_rps = None
        sample = Sample(
            workload=self._workload.name,
            at=round(at, 3),
            source=SCRAPER,
            concurrency=whole.concurrency and rounded(whole.concurrency),
            proxied_concurrency=whole.proxied_concurrency and rounded(whole.proxied_concurrency),
            rps=whole.rps and rounded(whole.rps),
            proxied_rps=whole.proxied_rps and rounded(whole.proxied_rps),
            pods=scrape.ready,
            sampled=len(answers),
            partial=partial,
        )
        is_too_much = (whole.concurrency or 0) > self._most_concurrency or (whole.rps or 0) > self._most_rps
        self._tools.reporter.report(sample, urgent=is_too_much)

    def _without_own_request(self, answers: list[Stat]) -> list[Stat]:
        """A gauge that counts the scrape itself can never read below 1. Once it has, nothing is subtracted."""
        self._has_read_zero |= any(stat.concurrency is not None and stat.concurrency < 1 for stat in answers)
        if self._has_read_zero:
            return answers
        return [replace(stat, concurrency=stat.concurrency and stat.concurrency - 1) for stat in answers]


def _capacity(workload: Workload, metric: str) -> float:
    signals = [signal for signal in workload.settings.all_signals if signal.in_requests and signal.metric == metric]
    return min(map(workload.capacity, signals), default=math.inf)

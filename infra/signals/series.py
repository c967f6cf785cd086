"""Signals from the pods' own Prometheus pages.

A pod that should have a value and has none counts as zero, and makes the reading partial. Were it given the others'
mean, each new pod would add load that is not there, and so order more pods.
"""

import asyncio
import math
from random import Random
from typing import NamedTuple

from tidebook.domain.autoscaler.sampling import sample_size
from tidebook.domain.autoscaler.signal import Signal
from tidebook.infra.platform.workloads import Pod, Workload
from tidebook.infra.scraping import prometheus
from tidebook.infra.scraping.endpoint import SILENT, PodFailure
from tidebook.infra.scraping.scrape_client import Page, PageEndpoint, ScrapeClient
from tidebook.infra.signals.reading import NoData, Reading

# A draw of pods stands for this long, so that signals which are due together ask the same pods.
_DRAW_S = 0.5
# The share of its period for which a poll waits for slow pods, once another has answered.
_PATIENCE = 0.8


class PodPages:
    """One workload's pages. Signals that ask for the same page at the same time share one request."""

    def __init__(self, client: ScrapeClient, random: Random) -> None:
        self._client = client
        self._random = random
        self._ready: tuple[Pod, ...] = ()
        self._drawn: list[Pod] = []
        self._drawn_at = -math.inf
        self._endpoints: dict[tuple[Pod, int, str], PageEndpoint] = {}

    def draw(self, ready: tuple[Pod, ...]) -> list[Pod]:
        """As many pods as the scraper asks. Each is as likely as any other, so that their sum can be scaled up."""
        now = asyncio.get_running_loop().time()
        if ready != self._ready:
            present = set(ready)
            self._endpoints = {key: endpoint for key, endpoint in self._endpoints.items() if key[0] in present}
        if ready != self._ready or now - self._drawn_at > _DRAW_S:
            self._ready = ready
            self._drawn = self._random.sample(ready, sample_size(len(ready)))
            self._drawn_at = now
        return self._drawn

    async def get(self, pod: Pod, signal: Signal) -> Page:
        """Raises PodFailure."""
        host, _, port = pod.metrics_address.rpartition(":")
        if not host or not (signal.port or port.strip("0")):
            raise PodFailure("it has no port to ask")
        address = f"{host}:{signal.port or port}"
        key = pod, signal.port, signal.path
        if key not in self._endpoints:
            self._endpoints[key] = self._client.page_of(address, signal.path, keep=address != pod.address)
        return await self._endpoints[key].get()


class _Values(NamedTuple):
    """What one pod's page says of one signal."""

    at: float
    gauges: float
    counters: dict[str, float]

    def since(self, last: "_Values | None") -> float | None:
        """The gauges plus the counters' rates. A first reading has no rate, and neither has one after a reset."""
        if not self.counters:
            return self.gauges
        if last is None or last.at >= self.at or last.counters.keys() != self.counters.keys():
            return None
        rises = [count - last.counters[series] for series, count in self.counters.items()]
        return self.gauges + sum(rises) / (self.at - last.at) if min(rises) >= 0 else None


class SeriesReader:
    """Reads one signal, poll after poll.

    A rate takes two readings of the same pod. So with counters, each draw of pods is read twice: once to start from,
    and in the next poll for the value.
    """

    def __init__(self, pages: PodPages) -> None:
        self._pages = pages
        self._has_counters = False
        # Of the last poll: the pods that were ready, those that were drawn, and what each that was asked gave.
        self._ready: tuple[Pod, ...] = ()
        self._drawn: list[Pod] = []
        self._answers: dict[Pod, _Values] = {}
        self._failing: list[Pod] = []

    async def read(self, workload: Workload, signal: Signal) -> Reading:
        ready = set(workload.ready)
        drawn = self._pages.draw(workload.ready)
        counted, population = drawn, ready
        if self._has_counters:
            counted = [pod for pod in self._drawn if pod in ready]
            population = ready.intersection(self._ready)
        # A pod that failed is asked until it answers, or the signal's health would change with each draw.
        failing = [pod for pod in self._failing if pod in ready]
        answers, failures = await self._ask(list(dict.fromkeys([*counted, *drawn, *failing])), signal)

        values = [answers[pod].since(self._answers.get(pod)) for pod in counted if pod in answers]
        known = [value for value in values if value is not None]
        self._ready, self._drawn, self._answers = workload.ready, drawn, answers
        self._failing = sorted(failures)[: len(drawn)]
        if answers:
            self._has_counters = any(answer.counters for answer in answers.values())

        problem = f"pod {self._failing[0].name}: {failures[self._failing[0]]}" if failures else ""
        if not answers and problem:
            raise NoData(problem)
        if not known:
            return Reading(None, problem=problem)
        partial = bool(failures) or len(known) < len(counted) or population != ready
        return Reading(math.fsum(known) * len(population) / len(counted), partial, problem)

    async def _ask(self, pods: list[Pod], signal: Signal) -> tuple[dict[Pod, _Values], dict[Pod, str]]:
        """The values of the pods that answered, and the cause for each of the others."""
        answers: dict[Pod, _Values] = {}
        failures = dict.fromkeys(pods, SILENT)

        async def ask(pod: Pod) -> None:
            try:
                answers[pod] = _values(await self._pages.get(pod, signal), signal)
                del failures[pod]
            except (PodFailure, ValueError) as failure:
                failures[pod] = str(failure)

        async with asyncio.TaskGroup() as group:
            asking = {group.create_task(ask(pod)) for pod in pods}
            if asking:
                _, asking = await asyncio.wait(asking, timeout=_PATIENCE * signal.period)
            while asking and not answers:
                _, asking = await asyncio.wait(asking, return_when="FIRST_COMPLETED")
            for task in asking:
                task.cancel()
        return answers, failures


def _values(page: Page, signal: Signal) -> _Values:
    """Raises ValueError."""
    totals = {series: prometheus.total(page.body, [series], signal.path) for series in signal.series}
    counters = {series: total for series, total in totals.items() if prometheus.is_counter(page.body, series)}
    return _Values(page.at, sum(total for series, total in totals.items() if series not in counters), counters)

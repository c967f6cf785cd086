"""One scrape of one workload: which pods to ask, by which route, and when there are enough answers."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from random import Random
from typing import Literal

from msgspec.structs import replace

from tidebook.consumers.role import cancel, together
from tidebook.domain.autoscaler.sampling import Stat, sample_size
from tidebook.infra.platform.workloads import MetricSource, Pod, Workload
from tidebook.infra.scraping.scrape_client import SILENT, PodFailure, Remembered, ScrapeClient

# How long a slow pod is waited for before another is asked, where partial scrapes are in use.
PATIENCE_S = 0.25
MAX_ATTEMPTS = 10

PODS_EXHAUSTED, MESH_SUSPECTED = "pods_exhausted", "mesh_suspected"
NO_ENDPOINTS, NO_NEW_POD, SERVICE_FAILED = "no_endpoints", "no_new_pod", "service_failed"


@dataclass
class Scrape:
    route: Literal["direct", "service"]
    answers: list[Stat] = field(default_factory=list)
    # The cause for each pod that failed, and None for each that answered.
    pods: dict[str, str | None] = field(default_factory=dict)
    # Empty if the sample is complete.
    error: str = ""


class WorkloadScraper:
    def __init__(self, client: ScrapeClient, random: Random) -> None:
        self._client, self._random = client, random
        self._addressable = True
        self._has_read_zero = False
        self._memory: dict[str, Remembered] = {}

    async def scrape(
        self, workload: Workload, source: MetricSource, now: float, on_slow: Callable[[Scrape], None] | None = None
    ) -> Scrape:
        """With `on_slow`, a slow pod is passed over, and the answers so far are handed in early."""
        if source.mesh == "enabled" or (source.mesh == "auto" and not self._addressable):
            return await self._through_service(workload, source)
        direct = await self._direct(workload, source, now, on_slow)
        if direct.error != MESH_SUSPECTED or source.mesh == "disabled" or source.passthrough or not source.service:
            return direct
        fallback = await self._through_service(workload, source)
        self._addressable = bool(fallback.error)
        return fallback

    def _in_order(self, workload: Workload, now: float) -> list[Pod]:
        """Old pods come first: a young one has had no time to take its share, and would read low."""
        born_by = now - workload.settings.stable_window
        old = [pod for pod in workload.ready if pod.started_at <= born_by]
        young = [pod for pod in workload.ready if pod.started_at > born_by]
        self._random.shuffle(old if len(old) >= sample_size(len(workload.ready)) else young)
        return old + young

    async def _direct(
        self, workload: Workload, source: MetricSource, now: float, on_slow: Callable[[Scrape], None] | None
    ) -> Scrape:
        unused, needed = self._in_order(workload, now), sample_size(len(workload.ready))
        for gone in self._memory.keys() - {pod.metrics_address for pod in unused}:
            del self._memory[gone]
        scrape, only_mesh_errors = Scrape("direct"), True
        asking: dict[asyncio.Task[Stat | PodFailure], Pod] = {}

        def note(pod: Pod, outcome: Stat | PodFailure) -> None:
            nonlocal only_mesh_errors
            scrape.pods[pod.name] = None if isinstance(outcome, Stat) else str(outcome)
            if isinstance(outcome, Stat):
                scrape.answers.append(outcome)
            else:
                only_mesh_errors &= outcome.mesh
                ask(1)

        def ask(count: int) -> None:
            for pod in unused[:count]:
                asking[asyncio.create_task(self._ask(source, pod))] = pod
            del unused[:count]

        # Most workloads have one pod, which has no other to be raced against.
        if len(unused) == 1:
            note(pod := unused.pop(), await self._ask(source, pod))
        ask(needed)
        try:
            # Requests are left to finish when the pods run out. Knative cancels them and counts that as
            # an error of their own, which hides a mesh whose 503s arrive at different moments.
            while asking and len(scrape.answers) < needed:
                done, _ = await asyncio.wait(asking, timeout=on_slow and PATIENCE_S, return_when="FIRST_COMPLETED")
                for task in [task for task in asking if task in done]:
                    note(asking.pop(task), task.result())
                if on_slow and not done:
                    scrape.pods |= {pod.name: SILENT for pod in asking.values()}
                    if unused and len(asking) <= needed - len(scrape.answers):
                        ask(len(asking))
                    elif scrape.answers:
                        on_slow(scrape)
                        on_slow = None
        finally:
            await cancel(*asking)
        if len(scrape.answers) < needed:
            scrape.error = MESH_SUSPECTED if only_mesh_errors and not scrape.answers else PODS_EXHAUSTED
        return scrape

    async def _ask(self, source: MetricSource, pod: Pod) -> Stat | PodFailure:
        try:
            separate_port = pod.metrics_address != pod.address
            stat = await self._client.ask_pod(source, pod.metrics_address, self._memory, keep=separate_port)
        except PodFailure as failure:
            return failure
        if source.counts_scrape and stat.concurrency is not None:
            # A gauge that counted the scrape could never be below 1. What it counted then was work of the pod's own.
            self._has_read_zero |= stat.concurrency < 1
            if not self._has_read_zero:
                return replace(stat, concurrency=stat.concurrency - 1)
        return stat

    async def _through_service(self, workload: Workload, source: MetricSource) -> Scrape:
        if source.service is None:
            return Scrape("service", error=NO_ENDPOINTS)
        ask = partial(self._client.ask_service, source, source.service)
        return await _sample_service(ask, sample_size(len(workload.ready)), workload.settings.stable_window)


async def _sample_service(ask: Callable[[], Awaitable[Stat]], needed: int, old_after_s: float) -> Scrape:
    """The Service chooses the pod, so the workers go on asking until enough distinct ones have answered."""
    scrape = Scrape("service")
    seen: set[str] = set()
    old: list[Stat] = []
    young: list[Stat] = []

    async def work() -> None:
        attempts = 0
        while True:
            attempts += 1
            try:
                stat = await ask()
                if stat.pod in seen:
                    raise _NoNewPod("it keeps choosing pods that have answered already")
            except PodFailure:
                if attempts >= MAX_ATTEMPTS:
                    raise
                continue
            seen.add(stat.pod)
            if stat.uptime_s >= old_after_s:
                return old.append(stat)
            if len(young) == needed:
                return None
            young.append(stat)

    try:
        await together(*(work() for _ in range(needed)))
    except PodFailure as failure:
        if not isinstance(failure, _NoNewPod) or len(old) + len(young) < needed:
            scrape.error = NO_NEW_POD if isinstance(failure, _NoNewPod) else SERVICE_FAILED
            scrape.pods["service"] = str(failure)
    scrape.answers = (old + young)[:needed]
    return scrape


class _NoNewPod(PodFailure):
    pass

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
from tidebook.infra.scraping.scrape_client import SILENT, PodFailure, ScrapeClient, ScrapeMemory

# How long a slow pod is waited for before another is asked, where partial scrapes are in use.
PATIENCE_S = 0.25
# How often each worker asks the Service before it gives up.
MAX_ATTEMPTS = 10

# Why a scrape is incomplete. The log records these names.
PODS_EXHAUSTED = "pods_exhausted"
MESH_SUSPECTED = "mesh_suspected"
NO_ENDPOINTS = "no_endpoints"
NO_NEW_POD = "no_new_pod"
SERVICE_FAILED = "service_failed"


@dataclass
class Scrape:
    route: Literal["direct", "service"]
    answers: list[Stat] = field(default_factory=list)
    # The cause for each pod that failed, and None for each that answered.
    pods: dict[str, str | None] = field(default_factory=dict)
    # Empty if the sample is complete.
    error: str = ""


class WorkloadScraper:
    """Asks one workload's pods directly, or through its Service where a mesh is in the way."""

    def __init__(self, client: ScrapeClient, random: Random) -> None:
        self._client = client
        self._random = random
        # False once the Service has answered where a mesh kept the pods from doing so.
        self._addressable = True
        self._has_read_zero = False
        # What the client keeps between scrapes of each pod, by its address.
        self._memory: dict[str, ScrapeMemory] = {}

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
        unasked = self._in_order(workload, now)
        needed = sample_size(len(workload.ready))
        for gone in self._memory.keys() - {pod.metrics_address for pod in unasked}:
            del self._memory[gone]
        scrape = Scrape("direct")
        only_mesh_errors = True
        asking: dict[asyncio.Task[Stat | PodFailure], Pod] = {}

        def note(pod: Pod, outcome: Stat | PodFailure) -> None:
            nonlocal only_mesh_errors
            if isinstance(outcome, Stat):
                scrape.pods[pod.name] = None
                scrape.answers.append(outcome)
            else:
                scrape.pods[pod.name] = str(outcome)
                only_mesh_errors &= outcome.mesh
                ask(1)

        def ask(count: int) -> None:
            for pod in unasked[:count]:
                asking[asyncio.create_task(self._ask(source, pod))] = pod
            del unasked[:count]

        # Most workloads have one pod, which needs no task as there is no other to turn to.
        if len(unasked) == 1:
            pod = unasked.pop()
            note(pod, await self._ask(source, pod))
        ask(needed)
        try:
            # Requests are left to finish when the pods run out. Knative cancels them and counts that as
            # an error of their own, which hides a mesh whose 503s arrive at different moments.
            while asking and len(scrape.answers) < needed:
                timeout_s = PATIENCE_S if on_slow else None
                done, _ = await asyncio.wait(asking, timeout=timeout_s, return_when="FIRST_COMPLETED")
                for task in [task for task in asking if task in done]:
                    note(asking.pop(task), task.result())
                if on_slow and not done:
                    scrape.pods |= {pod.name: SILENT for pod in asking.values()}
                    # Each slow pod gets one substitute. If those are slow too, the answers so far are handed in.
                    if unasked and len(asking) <= needed - len(scrape.answers):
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
            # A gauge that counts the scrape itself can never read below 1. Once it has, nothing is subtracted.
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
    answered_pods: set[str] = set()
    old: list[Stat] = []
    young: list[Stat] = []

    async def work() -> None:
        attempts = 0
        while True:
            attempts += 1
            try:
                stat = await ask()
                if stat.pod in answered_pods:
                    raise _NoNewPod("it keeps choosing pods that have answered already")
            except PodFailure:
                if attempts >= MAX_ATTEMPTS:
                    raise
                continue
            answered_pods.add(stat.pod)
            if stat.uptime_s >= old_after_s:
                old.append(stat)
                return
            # A young pod would read low, so it is kept only in case too few old ones answer.
            if len(young) == needed:
                return
            young.append(stat)

    try:
        await together(*(work() for _ in range(needed)))
    except _NoNewPod as failure:
        if len(old) + len(young) < needed:
            scrape.error = NO_NEW_POD
            scrape.pods["service"] = str(failure)
    except PodFailure as failure:
        scrape.error = SERVICE_FAILED
        scrape.pods["service"] = str(failure)
    scrape.answers = (old + young)[:needed]
    return scrape


class _NoNewPod(PodFailure):
    pass

"""Before a scale-down, gives a low pod-deletion-cost to the pods that should go: the broken, then the least busy."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass

import aiohttp
import structlog

from tidebook.infra.http.addresses import host_port
from tidebook.infra.kubernetes import pods
from tidebook.infra.kubernetes.api import ORDERS, Api, Object, Refused, full_name
from tidebook.infra.kubernetes.peers import GatewayPod
from tidebook.infra.kubernetes.probes import Probes
from tidebook.infra.platform.base import Postponed
from tidebook.infra.platform.workloads import Pod, Workload
from tidebook.infra.runtime import telemetry
from tidebook.infra.runtime.tokens import read_token
from tidebook.infra.scraping import prometheus
from tidebook.infra.scraping.endpoint import PodFailure
from tidebook.infra.scraping.scrape_client import ScrapeClient

# How long a gateway or a pod gets to report its load. It is generous, since a gateway that is skipped may have a
# request in the very pod that goes, and a scale-down is in no hurry.
SCRAPE_TIMEOUT_S = 3
# A pod that has no caller and leaves a probe unanswered for this long is broken.
PROBE_S = 3
# Below the default of 0, so that only the pods that go need a write.
GOES_FIRST = "-1000"
# The ReplicaSet controller has watches of its own, and must see the marks before it sees the count.
SETTLE_S = 0.1
# The load that is assumed if it cannot be read. It ranks the pod between an idle one and a busy one.
_UNKNOWN = 0.5
_SERIES = telemetry.IN_FLIGHT, telemetry.CALLERS, telemetry.ANSWERS


@dataclass
class _Load:
    requests: float = 0
    # The requests that someone still waits for.
    callers: float = 0
    # How many answers the gateways have seen it begin. None if they do not say.
    answers: float | None = None


class DeletionCosts:
    def __init__(self, api: Api, clock: Callable[[], float]) -> None:
        self._api = api
        self._scrapes = ScrapeClient(clock)
        self._probes = Probes()
        self._session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(SCRAPE_TIMEOUT_S))

    async def aclose(self) -> None:
        await self._probes.aclose()
        await self._scrapes.aclose()
        await self._session.close()

    async def mark(
        self, workload: Workload, pod_objects: Sequence[Object], keep: int, gateways: Collection[GatewayPod]
    ) -> None:
        """Pods that are not ready go first whatever their cost, so only ready ones are ranked. Raises Postponed."""
        if len(workload.ready) <= keep:
            return
        going = {pod.name for pod in await self._choose(workload, keep, gateways)}
        self._probes.forget(workload.name)
        patches = []
        for pod in pod_objects:
            goes = full_name(pod) in going
            is_marked = pod["cost"] == GOES_FIRST
            if pod["ready"] and goes != is_marked:
                patches.append(self._set_cost(pod["metadata"], GOES_FIRST if goes else None))
        if patches:
            await asyncio.gather(*patches)
            await asyncio.sleep(SETTLE_S)

    async def _choose(self, workload: Workload, keep: int, gateways: Collection[GatewayPod]) -> list[Pod]:
        timeout_s = max(workload.settings.drain_timeout, PROBE_S)
        probes = await self._probes.send(workload.name, workload.ready, PROBE_S, timeout_s)
        loads = {pod.name: _Load() for pod in workload.ready}
        has_gateways = any(gateway.ready for gateway in gateways)
        await asyncio.gather(
            *(self._ask_pod(workload, pod, loads[pod.name], has_gateways) for pod in workload.ready),
            *(self._ask_gateway(gateway, loads) for gateway in gateways),
        )
        works: dict[str, bool | None] = {}
        for name, load in loads.items():
            probes[name].note_answers(load.answers)
            # Silence proves nothing while a caller is in the pod, as it may have only one worker.
            works[name] = False if probes[name].works is None and not load.callers else probes[name].works
        ranked = sorted(
            workload.ready, key=lambda pod: (works[pod.name] is False, -loads[pod.name].requests, pod.started_at)
        )
        doubtful = [pod.name for pod in ranked[:keep] if works[pod.name] is None]
        if doubtful and any(works[pod.name] for pod in ranked[keep:]):
            raise Postponed(
                f"The pod {min(doubtful)} does not answer, and may be busy or broken. No pod goes until it answers, "
                f"its callers have left, or drain-timeout ({timeout_s:g} s) has passed."
            )
        return ranked[keep:]

    async def _ask_pod(self, workload: Workload, pod: Pod, load: _Load, has_gateways: bool) -> None:
        gateways_see_all = has_gateways and workload.proxying
        requests = 0 if gateways_see_all and not workload.metrics else _UNKNOWN
        if workload.metrics:
            with suppress(PodFailure, TimeoutError):
                async with asyncio.timeout(SCRAPE_TIMEOUT_S):
                    stat = await self._scrapes.load_of(workload.metrics, pod.metrics_address).get()
                requests = stat.concurrency or 0
        load.requests += requests
        if not gateways_see_all:
            load.callers += requests

    async def _ask_gateway(self, gateway: GatewayPod, loads: dict[str, _Load]) -> None:
        """One that is stopping is no longer ready, but may still have long requests in the pods."""
        url = f"http://{host_port(gateway.ip, gateway.admin_port)}/metrics"
        headers = {"Authorization": f"Bearer {read_token()}"}
        try:
            async with self._session.get(url, headers=headers, allow_redirects=False, raise_for_status=True) as answer:
                body = await answer.read()
        except (aiohttp.ClientError, OSError):
            if gateway.ready:
                for load in loads.values():
                    load.callers += _UNKNOWN
            return
        for name, load in loads.items():
            requests, callers, answers = (_read(body, series, name) for series in _SERIES)
            load.requests += requests or 0
            # A gateway of an earlier release does not count callers apart.
            load.callers += (requests or 0) if callers is None else callers
            if answers is not None:
                load.answers = (load.answers or 0) + answers

    async def _set_cost(self, metadata: Object, cost: str | None) -> None:
        body = {"metadata": {"annotations": {pods.DELETION_COST: cost}}}
        try:
            await self._api.call(
                "patch", pods.PODS.kind, metadata["namespace"], metadata["name"], body, ORDERS, fieldManager="tidebook"
            )
        except Refused as error:
            if error.status != 404:
                structlog.get_logger().warning("Could not mark an idle pod, so a busy one may go", cause=str(error))


def _read(metrics: bytes, series: str, pod: str) -> float | None:
    selector = f'{series}{{pod="{pod}"}}'
    return prometheus.total(metrics, [selector]) if selector.encode() in metrics else None

"""Notices a gateway that may have traffic but does not report it, so that the others' samples lower no count.

Each gateway is asked itself, because its samples may be going to another collector.
"""

import asyncio
import math
from collections.abc import Callable, Collection
from contextlib import suppress
from enum import Enum, auto
from time import monotonic

import aiohttp
from msgspec import DecodeError, Struct, json

from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import Clock, log
from tidebook.domain.observations import COLLECTOR, Sample
from tidebook.domain.report_times import ReportTimes
from tidebook.infra.http.addresses import host_port
from tidebook.infra.kubernetes.peers import GatewayPod
from tidebook.infra.platform.inventory import Inventory

# Two of these and the pause between checks stay under the default `stale-after`, at which a hold would lapse.
TIMEOUT_S = 1.5
# The decider carries a gateway's last value over a gap that is no longer than this.
CARRIED_S = 3
_MAX_ANSWER_BYTES = 64 * 1024


class _Silence(Enum):
    # It counts its requests, and will send the samples later.
    CUT_OFF = auto()
    # Its requests may not be counted at all, as when HAProxy serves while Tidebook restarts beside it.
    NOT_COUNTING = auto()


class _Health(Struct):
    roles: dict[str, str]


class SilentGateways:
    def __init__(
        self, gateways: Callable[[], Collection[GatewayPod]], inventory: Inventory, reporter: Reporter, clock: Clock
    ) -> None:
        self._gateways = gateways
        self._inventory = inventory
        self._reporter = reporter
        self._clock = clock
        self._session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT_S, ceil_threshold=math.inf))
        self._times = ReportTimes()
        # Since when each gateway has been silent, by its IP address.
        self._silent_since: dict[str, float] = {}
        # When load last went uncounted. The windows are too low for as long as they reach back to then.
        self._uncounted_at = -math.inf

    async def aclose(self) -> None:
        await self._session.close()

    async def check(self) -> None:
        gateways = list(self._gateways())
        answers = await asyncio.gather(*map(self._ask, gateways))
        now = monotonic()
        silent = {gateway.ip: silence for gateway, silence in zip(gateways, answers, strict=True) if silence}
        if new := silent.keys() - self._silent_since.keys():
            log.warning("A gateway does not report its load, so no count is lowered", gateways=",".join(sorted(new)))
        elif self._silent_since and not silent:
            log.info("Every gateway reports its load")
        self._silent_since = {ip: self._silent_since.get(ip, now) for ip in silent}
        for ip, silence in silent.items():
            if silence is _Silence.NOT_COUNTING and now - self._silent_since[ip] > CARRIED_S:
                self._uncounted_at = now
        self._report_missing_load(0 if silent else now - self._uncounted_at)

    def _report_missing_load(self, ago_s: float) -> None:
        at = self._times.next(self._clock())
        for workload in self._inventory.workloads.values():
            if ago_s < workload.settings.stable_window and workload.hosts and workload.scaled and not workload.asleep:
                sample = Sample(
                    workload=workload.name, at=at, source=COLLECTOR, gateway=True, partial=True, concurrency=0, rps=0
                )
                self._reporter.report(sample, urgent=True)

    async def _ask(self, gateway: GatewayPod) -> _Silence | None:
        roles = await self._roles(gateway)
        if roles.get("gateway") == "ok":
            return None if roles.get("reports") == "ok" else _Silence.CUT_OFF
        return _Silence.NOT_COUNTING if await _may_have_traffic(gateway) else None

    async def _roles(self, gateway: GatewayPod) -> dict[str, str]:
        url = f"http://{host_port(gateway.ip, gateway.admin_port)}/readyz"
        with suppress(aiohttp.ClientError, OSError, DecodeError):
            async with self._session.get(url, allow_redirects=False) as answer:
                if 0 < (answer.content_length or 0) <= _MAX_ANSWER_BYTES:
                    return json.decode(await answer.read(), type=_Health).roles
        return {}


async def _may_have_traffic(gateway: GatewayPod) -> bool:
    """A pod that is not ready keeps the connections that it has. One that cannot start, or is lost, has none."""
    try:
        async with asyncio.timeout(TIMEOUT_S):
            _, writer = await asyncio.open_connection(gateway.ip, gateway.http_port)
    except ConnectionRefusedError:
        return False
    except OSError:
        return gateway.ready
    writer.close()
    return True

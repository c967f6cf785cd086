"""The prober: before a workload's last pod goes, it confirms that the gateway is in the path."""

import asyncio

import aiohttp

from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import Beat, Clock, cancel, follow_commands
from tidebook.domain.commands import Command, Probe
from tidebook.domain.observations import ProbeReport
from tidebook.infra.bus.base import Bus
from tidebook.infra.http.proxy import ACTIVATOR, PROBE_HEADER
from tidebook.infra.platform.inventory import Inventory
from tidebook.infra.platform.workloads import Workload

PERIOD_S = 1.0
GIVE_UP_S = 45.0
TIMEOUT_S = 3


class Prober:
    def __init__(self, inventory: Inventory, bus: Bus, reporter: Reporter, clock: Clock) -> None:
        self._inventory = inventory
        self._bus = bus
        self._reporter = reporter
        self._clock = clock
        # The version of the latest event that asked for a probe of each workload. The report answers that one.
        self._versions: dict[str, int] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def run(self, beat: Beat) -> None:
        # A kept connection would go on reaching whatever stood behind the Service when it was made.
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as self._session:
            try:
                await follow_commands(self._bus, "prober", self._take, beat)
            finally:
                await cancel(*self._tasks.values())
                self._tasks.clear()

    def _take(self, command: Command) -> None:
        name = command.workload
        if isinstance(command, Probe) and name in self._inventory.workloads:
            self._versions[name] = command.version
            if name not in self._tasks:
                self._tasks[name] = asyncio.create_task(self._keep_probing(name))

    async def _keep_probing(self, name: str) -> None:
        time = asyncio.get_running_loop().time
        give_up_at = time() + GIVE_UP_S
        while True:
            failure = await self._probe(self._inventory.workloads.get(name))
            if not failure or time() >= give_up_at:
                break
            await asyncio.sleep(PERIOD_S)
        del self._tasks[name]
        version = self._versions.pop(name)
        self._reporter.report(
            ProbeReport(workload=name, at=self._clock(), version=version, ok=not failure, detail=failure)
        )

    async def _probe(self, workload: Workload | None) -> str:
        """Why it failed; empty if the gateway answered."""
        if workload is None or workload.service_address is None:
            return "the workload has no address to probe"
        if workload.pods_count_proxied and not workload.proxying:
            # The probe would reach the server itself, which would count it as load.
            return "its traffic is not routed through the gateway"
        headers = {PROBE_HEADER: ACTIVATOR, "User-Agent": "Knative-Autoscaling-Probe"}
        headers["Host"] = workload.service_host or workload.service_address
        url = f"http://{workload.service_address}/healthz"
        try:
            async with (
                asyncio.timeout(TIMEOUT_S),
                self._session.get(url, headers=headers, allow_redirects=False) as answer,
            ):
                if answer.status == 200 and await answer.content.read(64) == ACTIVATOR.encode():
                    return ""
                return f"something other than the gateway answers at {workload.service_address}, with {answer.status}"
        except (aiohttp.ClientError, OSError):
            return f"nothing answers at {workload.service_address}"

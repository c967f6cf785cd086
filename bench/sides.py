"""The two autoscalers that are compared, behind the same few methods. Each runs with its defaults, as one process."""

import asyncio
import itertools
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from bench.revisions import Revisions, until
from tests.services import knative
from tidebook.infra.store.reader import reading

KNATIVE_IP = "10.0.0.3"
# Knative's autoscaler takes the usual port on every address.
TIDEBOOK_STATS_PORT = 8081
ADMIN_PORT = 9091
_START_S = 300
_tidebook_ips = (f"10.0.1.{number}" for number in itertools.count(1))


class Knative:
    name = "Knative"
    stats_url = f"ws://{KNATIVE_IP}:{knative.STATS_PORT}"
    process: subprocess.Popen[bytes]

    def __init__(self, fleet: Revisions, log: Path) -> None:
        self._fleet = fleet
        self._log = log
        self._pod_number = 0
        self.started_at = time.monotonic()

    def launch(self) -> None:
        """Under the name of the last, as when a container restarts, so it has that one's lease at once."""
        kubeconfig = self._fleet.services.knative_kubeconfig
        self.process = knative.launch(kubeconfig, f"autoscaler-{self._pod_number}", KNATIVE_IP, self._log)

    async def settle(self) -> None:
        def leads() -> bool:
            assert self.process.poll() is None, f"Knative's autoscaler has ended:\n{self._log.read_text()[-3000:]}"
            return "Created Endpoints for Lease" in self._log.read_text()

        await until(leads, "Knative's autoscaler leads", every_s=0.5)
        await self._fleet.until_quiet()

    async def add_standby(self) -> None:
        """Two cannot listen in one network namespace, so the second is launched only at `hand_over`."""

    def hand_over(self) -> None:
        kill(self.process)
        self._pod_number += 1
        self.launch()


class Tidebook:
    name = "Tidebook"

    def __init__(self, fleet: Revisions, rig: Any, roles: str | None) -> None:
        self.rig = rig
        self._fleet = fleet
        self._roles = roles
        self._ip = next(_tidebook_ips)
        self._standby: Any = None
        self.process: Any = None
        self.started_at = time.monotonic()

    @property
    def stats_url(self) -> str:
        return f"ws://{self._ip}:{TIDEBOOK_STATS_PORT}"

    def launch(self) -> None:
        self.process = self._launch_at(self._ip)

    def _launch_at(self, ip: str) -> Any:
        """With the arguments and the rights that the chart gives, for all namespaces."""
        arguments = [word for word in self.rig.arguments if not word.startswith("--namespace")]
        addresses = f"--admin={ip}:{ADMIN_PORT}", f"--stats-listen={ip}:{TIDEBOOK_STATS_PORT}"
        process = self.rig.launch(self._roles, *arguments, *addresses)
        process.ip = ip
        process.admin = ADMIN_PORT
        return process

    async def until_ready(self, process: Any) -> None:
        await asyncio.to_thread(self.rig.wait_for, process, _START_S)

    async def settle(self, revisions: int) -> None:
        def has_adopted_all() -> bool:
            with reading(self.rig.database) as reader:
                return sum(status.executor == "cluster" for status in reader.statuses()) >= revisions

        await self.until_ready(self.process)
        await until(has_adopted_all, f"Tidebook has adopted {revisions} revisions", every_s=1)
        await self._fleet.until_quiet()

    async def add_standby(self) -> None:
        self._standby = self._launch_at(next(_tidebook_ips))
        await self.until_ready(self._standby)

    def hand_over(self) -> None:
        kill(self.process)
        self.process = self._standby
        self._ip = self.process.ip


Side = Knative | Tidebook


def kill(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()


@asynccontextmanager
async def run_knative(fleet: Revisions) -> AsyncIterator[Knative]:
    """Yields once it leads and has nothing more to write."""
    # An earlier one's lease would keep this one waiting for a minute.
    leases = f"/apis/coordination.k8s.io/v1/namespaces/{knative.NAMESPACE}/leases"
    fleet.services.kube.request(leases, "DELETE")
    with tempfile.TemporaryDirectory() as folder:
        side = Knative(fleet, Path(folder) / "knative.log")
        side.launch()
        try:
            await side.settle()
            print(f"Knative has settled after {time.monotonic() - side.started_at:.0f} s")
            yield side
        finally:
            kill(side.process)


@asynccontextmanager
async def run_tidebook(
    fleet: Revisions, rig: Any, revisions: int, mode: str = "replace", roles: str | None = None
) -> AsyncIterator[Tidebook]:
    """Yields once it has adopted that many revisions, and has nothing more to write."""
    await asyncio.to_thread(rig.install, plain=False, knative=mode)
    side = Tidebook(fleet, rig, roles)
    side.launch()
    await side.settle(revisions)
    print(f"Tidebook has settled after {time.monotonic() - side.started_at:.0f} s")
    yield side
    kill(side.process)

"""Runs the real service for the demo: in one process, or with Kafka in one for each role."""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import yaml

from tidebook.app.config.kafka_settings import kafka_settings
from tidebook.app.service.diagnostics import configure_logging
from tidebook.app.service.options import roles_for
from tidebook.domain.errors import BadInput
from tidebook.infra.bus.kafka import KafkaBus
from tidebook.infra.bus.kafka_consumer import SESSION_S
from tidebook.infra.local.process import HOST, free_port


@dataclass
class Running:
    port: int
    log: Path
    # By the port of their health checks.
    processes: dict[int, "subprocess.Popen[bytes]"] = field(default_factory=dict)
    # Of a process that knows the workloads, and so takes samples.
    api_url: str = ""

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}/"

    def output(self) -> str:
        return "\n".join(self.log.read_text().splitlines()[-20:])

    def check(self) -> None:
        if any(process.poll() is not None for process in self.processes.values()):
            raise BadInput(f"Tidebook stopped. It said:\n{self.output()}")

    async def is_ready(self) -> bool:
        try:
            async with aiohttp.ClientSession(raise_for_status=True) as session:
                for port in self.processes:
                    (await session.get(f"http://{HOST}:{port}/readyz")).close()
        except aiohttp.ClientError:
            return False
        return True


@contextmanager
def running(parts: Mapping[str, object], db: str, kafka: str | None, gateway: bool = True) -> Iterator[Running]:
    """Runs Tidebook until the block ends, with `parts` as the sections of its tidebook.yaml."""
    if kafka:
        configure_logging(as_json=False)
        asyncio.run(_make_sure_unused(KafkaBus(kafka_settings(kafka, os.environ), "demo", time.time)))
    env = os.environ | {"TIDEBOOK_DB": db, "TIDEBOOK_KAFKA": kafka or "", "TIDEBOOK_INSTANCE": ""}
    with tempfile.TemporaryDirectory() as folder:
        service = Running(free_port(), Path(folder, "output"))
        config = Path(folder, "tidebook.yaml")
        config.write_text(yaml.safe_dump({"listen": service.port, **parts}))
        run = [sys.executable, "-m", "tidebook.app", "run", "--config", str(config), "--text-logs"]
        flags_by_process = [["--role", role] for role in roles_for() if gateway or role != "gateway"] if kafka else [[]]
        try:
            for flags in flags_by_process:
                admin = free_port([service.port, *service.processes])
                if "executor" in flags or not flags:
                    service.api_url = f"http://{HOST}:{admin}/api/v1"
                with service.log.open("ab") as log:
                    # In a session of its own, so that Ctrl-C reaches it once, from us, and it stops cleanly.
                    service.processes[admin] = subprocess.Popen(
                        [*run, *flags, "--admin", str(admin)], env=env, stderr=log, start_new_session=True
                    )
            yield service
        finally:
            for process in service.processes.values():
                process.terminate()
            for process in service.processes.values():
                process.wait()


async def _make_sure_unused(bus: KafkaBus) -> None:
    """The demo's processes would otherwise take partitions from a Tidebook that is at work."""
    try:
        # One that has just stopped stays in its group for a session.
        for _ in range(SESSION_S + 3):
            if not await bus.has_members("decider"):
                return
            await asyncio.sleep(1)
    finally:
        await bus.aclose()
    raise BadInput(
        f"A Tidebook is already running on the topics {bus.name}.*. "
        "Stop it, or give the demo topics of its own with TIDEBOOK_KAFKA_PREFIX."
    )

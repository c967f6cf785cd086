"""`tidebook demo --worker`: a worker with no port, scaled on the backlog of a queue that the demo fills and reports."""

import asyncio
import signal
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
from msgspec import Struct

from tidebook.app.cli import simulation_terminal, terminal
from tidebook.app.demo import demo, jobs, load, service
from tidebook.audit.replay.verify import replay
from tidebook.audit.simulation.whatif import whatif
from tidebook.domain.errors import BadInput
from tidebook.infra.runtime.tokens import token
from tidebook.infra.store.database import Database
from tidebook.infra.store.reader import reading

TARGET, OTHER_TARGET = 10, 30
SETTINGS = {
    "window": "6s",
    "panic-window-percentage": "34",
    "max-scale": "8",
    "drain-timeout": "5s",
    "initial-scale": "0",
    "allow-zero-initial-scale": "true",
}
# For how many seconds jobs come at each rate.
_RATES = (3, 4), (10, 20), (6, 6)
_LOAD = f"4, then 20, then 6 jobs a second, of {jobs.JOB_S * 1000:.0f} ms each, for 19 s"


class WorkerDemoResult(Struct):
    workload: str
    jobs: int
    # Those that no worker finished.
    unfinished: int
    peak_backlog: int
    peak_replicas: int
    final_replicas: int
    phases: list[str]
    pod_seconds: float
    # An estimate, for the settings in `whatif_changes`.
    whatif_changes: dict[str, str]
    whatif_pod_seconds: float
    mismatches: int

    @property
    def passed(self) -> bool:
        return not (self.unfinished or self.final_replicas or self.mismatches) and self.peak_replicas > 0


def run_demo(db: str, kafka: str | None, quiet: bool) -> WorkerDemoResult:
    database = Database(db)
    name = "demo/worker" + demo.run_suffix(database, kafka, "demo/worker")
    terminal.console.quiet = quiet
    terminal.say(f"Scaling {name}, a worker with no port, from zero. The log is {database.name}.", "bold")
    terminal.say(f"Signal: backlog, the jobs that are not done yet, with a target of {TARGET} for each pod.")
    terminal.say("Settings: " + ", ".join(f"{key}={value}" for key, value in SETTINGS.items()))
    terminal.say(f"Load: {_LOAD}.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as folder:
        queue = jobs.JobQueue(Path(folder))
        workload = {
            "command": [sys.executable, "-I", jobs.__file__, folder],
            "protocol": "none",
            "signals": {"backlog": {"sent": True, "target": TARGET, "period": "1s", "unit": "jobs"}},
            "settings": SETTINGS,
        }
        with service.running({"workloads": {name: workload}}, db, kafka, gateway=False) as running:
            peak_backlog = asyncio.run(_watch(queue, running, database, name))
        result = _conclude(database, name, queue, peak_backlog)
    database.close()
    questions = [f"history {name}", f"whatif {name} --set signals.backlog.target=5"]
    demo.suggest(database, db, questions, "examples/kafka-worker/tidebook.yaml")
    return result


async def _fill(queue: jobs.JobQueue) -> None:
    start = time.monotonic()
    for at in load.steps(_RATES):
        await asyncio.sleep(start + at - time.monotonic())
        queue.add()


async def _watch(queue: jobs.JobQueue, running: service.Running, database: Database, name: str) -> int:
    """Sends the backlog each second, as any queue's owner could. Returns its peak."""
    status = await demo.wait_until_ready(running, database, name)
    demo.show_heading("JOBS NOT DONE")
    peak = 0
    start = time.monotonic()
    filling = asyncio.create_task(_fill(queue))
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {token()}"}) as session:
        for second in range(sum(length_s for length_s, _ in _RATES) + demo.PATIENCE_S):
            await asyncio.sleep(start + second - time.monotonic())
            backlog = queue.added - queue.done()
            peak = max(peak, backlog)
            sample = {"workload": name, "signal": "backlog", "value": backlog, "arrived": queue.added}
            await _send(session, running, sample)
            latest = await asyncio.to_thread(demo.status_of, running, database, name)
            status = latest or status
            demo.show_second(second, backlog, status, per_cell=2)
            if filling.done() and not (backlog or status.desired or status.ready):
                break
    await filling
    return peak


async def _send(session: aiohttp.ClientSession, running: service.Running, sample: dict[str, object]) -> None:
    try:
        async with session.post(f"{running.api_url}/samples", json=sample) as answer:
            if not answer.ok:
                raise BadInput(f"Tidebook refused the demo's sample: {await answer.text()}")
    except aiohttp.ClientError:
        raise BadInput(f"Tidebook did not take the demo's sample. It said:\n{running.output()}") from None


def _conclude(database: Database, name: str, queue: jobs.JobQueue, peak_backlog: int) -> WorkerDemoResult:
    changes = {"signals.backlog.target": str(OTHER_TARGET)}
    with reading(database) as reader:
        journey = demo.journey(reader, name)
        estimate = whatif(reader, name, changes)
        report = replay(reader, name)
    result = WorkerDemoResult(
        workload=name,
        jobs=queue.added,
        unfinished=queue.added - queue.done(),
        peak_backlog=peak_backlog,
        peak_replicas=journey.peak_replicas,
        final_replicas=journey.final_replicas,
        phases=journey.phases,
        pod_seconds=estimate.recorded.pod_seconds,
        whatif_changes=changes,
        whatif_pod_seconds=estimate.candidate.pod_seconds,
        mismatches=report.mismatches,
    )
    journey.explain_peak()
    demo.introduce(f"What `tidebook whatif` says of a target of {OTHER_TARGET}:")
    simulation_terminal.whatif(estimate)
    terminal.say()
    terminal.say(f"{result.jobs} jobs, {result.unfinished} unfinished; {journey}.", "bold")
    terminal.replay(report)
    return result

"""`tidebook demo --pool`: first calls to functions in a warm pool, beside first calls to the same code at zero pods."""

import asyncio
import signal
import statistics
import sys
import time
from pathlib import Path

import aiohttp
from msgspec import Struct
from rich.text import Text

from tidebook.app.cli import terminal
from tidebook.app.demo import demo, service
from tidebook.audit.pools import subjects
from tidebook.audit.pools.explain import explain
from tidebook.audit.replay.verify import replay
from tidebook.domain.errors import BadInput
from tidebook.infra.store.database import Database
from tidebook.infra.store.reader import reading

ROUNDS = 5
SIZE = 2
_RUNTIME = str(Path(__file__).with_name("runtime.py"))
_CODE = str(Path(__file__).with_name("function.py"))
_KINDS = {"pool": "from the pool", "plain": "from nothing", "again": "called again"}


class PoolDemoResult(Struct):
    pool: str
    requests: int
    failed: int
    # Medians, from sending a first request to its answer.
    pool_start_ms: float
    plain_start_ms: float
    warm_call_ms: float
    mismatches: int

    @property
    def passed(self) -> bool:
        return not (self.failed or self.mismatches)


def run_demo(db: str, kafka: str | None, quiet: bool) -> PoolDemoResult:
    database = Database(db)
    namespace = "demo" + demo.run_suffix(database, kafka, "pool:demo/python")
    plain = {"command": [sys.executable, _RUNTIME, _CODE, "main"], "settings": demo.SETTINGS}
    config = {
        "pools": {f"{namespace}/python": {"command": [sys.executable, _RUNTIME], "min-size": SIZE}},
        "functions": {f"{namespace}/pool-{n}": {"pool": "python", "code": _CODE} for n in range(1, ROUNDS + 1)},
        "workloads": {f"{namespace}/plain-{n}": plain for n in range(1, ROUNDS + 1)},
    }
    terminal.console.quiet = quiet
    terminal.say(f"Starting one small Python function in two ways. The log is {database.name}.", "bold")
    terminal.say(f"From a pool of {SIZE} warm processes, which only load its code; and from nothing, as a new process.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with service.running(config, db, kafka) as running:
        times, failed = asyncio.run(_call(running, database, namespace))
    with reading(database) as reader:
        explanation = explain(reader, subjects.find(reader, f"{namespace}/pool-{ROUNDS}"), time.time())
        report = replay(reader)
    database.close()
    medians_ms = {kind: round(statistics.median(times[kind]), 1) for kind in _KINDS}
    result = PoolDemoResult(
        pool=explanation.workload,
        requests=ROUNDS * len(_KINDS),
        failed=failed,
        pool_start_ms=medians_ms["pool"],
        plain_start_ms=medians_ms["plain"],
        warm_call_ms=medians_ms["again"],
        mismatches=report.mismatches,
    )
    terminal.section(
        f"What `tidebook explain {explanation.subject}` says of its start", explanation.sections["Its last starts"]
    )
    terminal.say()
    summary = ", ".join(f"{medians_ms[kind]:.0f} ms {label}" for kind, label in _KINDS.items())
    terminal.say(f"{result.requests} requests, {failed} failed. At the median: {summary}.", "bold")
    terminal.say("In a cluster a start from nothing takes seconds: it also schedules a pod and starts its containers.")
    terminal.replay(report)
    demo.suggest(database, db, ["status", f"history {explanation.workload}"], "examples/pool/tidebook.yaml")
    return result


async def _wait_until_full(running: service.Running, database: Database, pool: str) -> None:
    deadline = time.monotonic() + demo.PATIENCE_S
    while True:
        await asyncio.sleep(0.25)
        running.check()
        with reading(database) as reader:
            is_full = any(row.workload == pool and row.ready == SIZE for row in reader.statuses())
        if is_full and await running.is_ready():
            return
        if time.monotonic() > deadline:
            raise BadInput(f"The pool did not fill within {demo.PATIENCE_S} s. It said:\n{running.output()}")


async def _call(running: service.Running, database: Database, namespace: str) -> tuple[dict[str, list[float]], int]:
    """Returns the milliseconds that the calls of each kind took, and how many failed."""
    times: dict[str, list[float]] = {kind: [] for kind in _KINDS}
    failed = 0
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(demo.PATIENCE_S)) as session:
        for number in range(1, ROUNDS + 1):
            terminal.say()
            for kind, label in _KINDS.items():
                await _wait_until_full(running, database, f"pool:{namespace}/python")
                name = f"plain-{number}" if kind == "plain" else f"pool-{number}"
                began = time.perf_counter()
                try:
                    async with session.get(running.url, headers={"Host": f"{name}.{namespace}"}) as answer:
                        text = await answer.text()
                except (aiohttp.ClientError, OSError) as error:
                    text = repr(error)
                took_ms = 1000 * (time.perf_counter() - began)
                times[kind].append(took_ms)
                if not text.startswith("Hello"):
                    failed += 1
                bar = "█" * min(round(took_ms / 10), 40) or "▏"
                line = Text.assemble(f"{label:<14}{took_ms:>5.0f} ms ", (f"{bar:<41}", "cyan"), (text.strip(), "dim"))
                terminal.console.print(line)
    return times, failed

"""`tidebook demo --pool`: first calls to functions in a warm pool, beside first calls to the same code at zero pods."""

import asyncio
import secrets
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

ROUNDS, SIZE = 5, 2
_RUNTIME, _CODE = (str(Path(__file__).with_name(name)) for name in ("runtime.py", "function.py"))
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
    taken = demo.names_in(database, kafka)
    space = "demo" + (f"-{secrets.token_hex(2)}" if kafka or "pool:demo/python" in taken else "")
    plain = {"command": [sys.executable, _RUNTIME, _CODE, "main"], "settings": demo.SETTINGS}
    config = {
        "pools": {f"{space}/python": {"command": [sys.executable, _RUNTIME], "min-size": SIZE}},
        "functions": {f"{space}/pool-{n}": {"pool": "python", "code": _CODE} for n in range(1, ROUNDS + 1)},
        "workloads": {f"{space}/plain-{n}": plain for n in range(1, ROUNDS + 1)},
    }
    terminal.console.quiet = quiet
    terminal.say(f"Starting one small Python function in two ways. The log is {database.name}.", "bold")
    terminal.say(f"From a pool of {SIZE} warm processes, which only load its code; and from nothing, as a new process.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with service.running(config, db, kafka) as running:
        times, failed = asyncio.run(_call(running, database, space))
    with reading(database) as reader:
        found, report = explain(reader, subjects.find(reader, f"{space}/pool-{ROUNDS}"), time.time()), replay(reader)
    database.close()
    medians = [round(statistics.median(times[kind]), 1) for kind in _KINDS]
    result = PoolDemoResult(
        found.workload, ROUNDS * len(_KINDS), failed, medians[0], medians[1], medians[2], report.mismatches
    )
    terminal.section(f"What `tidebook explain {found.subject}` says of its start", found.sections["Its last starts"])
    terminal.say()
    told = ", ".join(f"{median:.0f} ms {words}" for median, words in zip(medians, _KINDS.values(), strict=True))
    terminal.say(f"{result.requests} requests, {failed} failed. At the median: {told}.", "bold")
    terminal.say("In a cluster a start from nothing takes seconds: it also schedules a pod and starts its containers.")
    terminal.replay(report)
    demo.suggest(database, db, ["status", f"history {found.workload}"], "examples/pool/tidebook.yaml")
    return result


async def _call(running: service.Running, database: Database, space: str) -> tuple[dict[str, list[float]], int]:
    def is_full() -> bool:
        running.check()
        with reading(database) as reader:
            return any(each.workload == f"pool:{space}/python" and each.ready == SIZE for each in reader.statuses())

    times: dict[str, list[float]] = {kind: [] for kind in _KINDS}
    failed = 0
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(demo.PATIENCE_S)) as session:
        for number in range(1, ROUNDS + 1):
            terminal.say()
            for kind, words in _KINDS.items():
                deadline = time.monotonic() + demo.PATIENCE_S
                while await asyncio.sleep(0.25, True) and not (is_full() and await running.is_ready()):
                    if time.monotonic() > deadline:
                        raise BadInput(
                            f"The pool did not fill within {demo.PATIENCE_S} s. It said:\n{running.output()}"
                        )
                host, began = f"{'plain' if kind == 'plain' else 'pool'}-{number}.{space}", time.perf_counter()
                try:
                    async with session.get(running.url, headers={"Host": host}) as answer:
                        text = await answer.text()
                except (aiohttp.ClientError, OSError) as error:
                    text = repr(error)
                times[kind].append(took := 1000 * (time.perf_counter() - began))
                failed += not text.startswith("Hello")
                bar = "█" * min(round(took / 10), 40) or "▏"
                line = Text.assemble(f"{words:<14}{took:>5.0f} ms ", (f"{bar:<41}", "cyan"), (text.strip(), "dim"))
                terminal.console.print(line)
    return times, failed

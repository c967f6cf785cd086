"""`tidebook demo`: the real service, as child processes, under real load. It learns what happens from the log."""

import asyncio
import math
import os
import secrets
import shlex
import shutil
import signal
import sys
import time
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from rich.text import Text

from tidebook.app.cli import terminal
from tidebook.app.demo import load, service
from tidebook.audit.explain.workload import explain
from tidebook.audit.replay.verify import replay
from tidebook.domain.autoscaler.events import PhaseChanged, PodsChanged, ScaleDecided
from tidebook.domain.errors import BadInput
from tidebook.infra.store.database import Database
from tidebook.infra.store.reader import reading
from tidebook.infra.store.rows import Status

SETTINGS = {
    "window": "6s",
    "panic-window-percentage": "34",
    "scale-to-zero-grace-period": "2s",
    "target": "5",
    "target-utilization-percentage": "100",
    "target-burst-capacity": "0",
    "max-scale": "8",
    "initial-scale": "0",
    "allow-zero-initial-scale": "true",
}
PATIENCE_S = 60
_BAR = 36


class DemoResult(Struct):
    workload: str
    requests: int
    failed: int
    peak_replicas: int
    final_replicas: int
    phases: list[str]
    mismatches: int

    @property
    def passed(self) -> bool:
        return not (self.failed or self.final_replicas or self.mismatches) and self.peak_replicas > 0


def run_demo(trace: Path | None, db: str, kafka: str | None, quiet: bool) -> DemoResult:
    plan = load.from_trace(trace) if trace else load.ramp()
    database = Database(db)
    taken = names_in(database, kafka)
    # Each run has a workload of its own. Kafka may still hold an earlier run that this log never saw.
    name = "demo/hello" + (f"-{secrets.token_hex(2)}" if kafka or "demo/hello" in taken else "")
    terminal.console.quiet = quiet
    terminal.say(f"Scaling {name}, a small web server, from zero. The log is {database.name}.", "bold")
    terminal.say("Settings: " + ", ".join(f"{key}={value}" for key, value in SETTINGS.items()))
    terminal.say(f"Load: {plan.description}.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with service.running(configured(name, SETTINGS), db, kafka) as running:
        tally = asyncio.run(_watch(plan, running, database, name))
    result = _conclude(database, name, tally)
    database.close()
    suggest(database, db, [f"history {name}", f"explain {name} --from '1h ago'"], "examples/tidebook.yaml")
    return result


def configured(name: str, settings: dict[str, str]) -> dict[str, object]:
    command = [sys.executable, "-m", "tidebook.app.demo.server"]
    return {"workloads": {name: {"command": command, "metrics": {"format": "knative"}, "settings": settings}}}


def names_in(database: Database, kafka: str | None) -> set[str]:
    """Makes sure that the demo can write to the log, and returns the names that it has."""
    if kafka and database.embedded:
        raise BadInput("With --kafka the demo needs Postgres too: give --db postgresql://...")
    database.check(create=True)
    with database.deciding(alone=True), reading(database) as reader:
        return {status.workload for status in reader.statuses()}


def suggest(database: Database, db: str, questions: list[str], example: str) -> None:
    where = "" if db in ("tidebook.db", os.environ.get("TIDEBOOK_DB")) else f" --db {shlex.quote(database.name)}"
    program = "tidebook" if shutil.which("tidebook") else min(os.path.relpath(sys.argv[0]), sys.argv[0], key=len)
    lines = [f"{program} {question}{where}" for question in (*questions, "ui")]
    # An installed package has no examples.
    if Path(example).exists():
        lines.append(f"{program} run --config {example}    (then put your own code in that file)")
    terminal.section("Try next", lines)


async def _watch(plan: load.LoadPlan, running: service.Running, database: Database, name: str) -> load.LoadTally:
    def look() -> Status | None:
        running.check()
        with reading(database) as reader:
            return next((status for status in reader.statuses() if status.workload == name), None)

    deadline = time.monotonic() + PATIENCE_S
    while True:
        status = await asyncio.to_thread(look)
        if status and not status.hold and await running.is_ready():
            break
        if time.monotonic() > deadline:
            raise BadInput(f"Tidebook did not get ready within {PATIENCE_S} s. It said:\n{running.output()}")
        await asyncio.sleep(0.1)

    terminal.say()
    terminal.say(f"{'TIME':>4}  {'REQUESTS IN FLIGHT':<{_BAR + 4}}  {'PODS':<12}  PHASE", "bold")
    tally = load.LoadTally()
    start = time.monotonic()
    _show(0, 0, status)
    sending = asyncio.create_task(load.send(plan, running.url, tally))
    for second in range(1, math.ceil(plan.times[-1]) + PATIENCE_S):
        await asyncio.sleep(start + second - time.monotonic())
        status = await asyncio.to_thread(look) or status
        _show(second, tally.sent - tally.done, status)
        if sending.done() and not (status.desired or status.ready):
            break
    await sending
    return tally


def _show(second: int, in_flight: int, status: Status) -> None:
    pods = "●" * min(status.ready, status.desired) + "○" * (status.desired - status.ready)
    line = Text.assemble(
        f"{second:>3}s  {in_flight:>3} ",
        (f"{'█' * min(in_flight, _BAR):<{_BAR}}", "cyan"),
        f"  {status.desired:>2} ",
        (f"{pods:<9}", "green"),
        (f"  {status.phase}", {"Activating": "yellow", "Active": "green"}.get(status.phase, "dim")),
        (", panic" if status.panic else "", "red"),
    )
    terminal.console.print(line)


def _conclude(database: Database, name: str, tally: load.LoadTally) -> DemoResult:
    with reading(database) as reader:
        events = [(entry.at, entry.event()) for entry in reader.entries(name)]
        status = reader.status(name)
        report = replay(reader, name)
        orders = [(event.replicas, at) for at, event in events if isinstance(event, ScaleDecided)]
        peak = explain(reader, name, max(orders, key=lambda order: order[0])[1]) if orders else None
    result = DemoResult(
        workload=name,
        requests=tally.sent,
        failed=tally.failures.total(),
        peak_replicas=max((event.ready for _, event in events if isinstance(event, PodsChanged)), default=0),
        final_replicas=max(status.desired, status.ready),
        phases=[event.phase.value for _, event in events if isinstance(event, PhaseChanged)],
        mismatches=report.mismatches,
    )
    if peak:
        terminal.say()
        terminal.say("What `tidebook explain` says of the moment of the peak:")
        terminal.say()
        terminal.explanation(replace(peak, departures={}))
    terminal.section("Failures", [f"{count} × {failure}" for failure, count in tally.failures.items()])
    terminal.say()
    journey = f"0 → {result.peak_replicas} → {result.final_replicas} pods"
    terminal.say(f"{result.requests:,} requests, {result.failed} failed; {journey}.", "bold")
    terminal.replay(report)
    return result

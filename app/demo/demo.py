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
from tidebook.app.cli.options import DEFAULT_DB
from tidebook.app.demo import load, service
from tidebook.audit.explain.explanation import Explanation
from tidebook.audit.explain.workload import explain
from tidebook.audit.replay.verify import replay
from tidebook.domain.autoscaler.events import PhaseChanged, PodsChanged, ScaleDecided
from tidebook.domain.errors import BadInput
from tidebook.infra.store.database import Database
from tidebook.infra.store.reader import Reader, reading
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
    name = "demo/hello" + run_suffix(database, kafka, "demo/hello")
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


def run_suffix(database: Database, kafka: str | None, name: str) -> str:
    """Each run has a workload of its own. Kafka may still hold an earlier run that this log never saw."""
    is_taken = name in names_in(database, kafka)
    return f"-{secrets.token_hex(2)}" if is_taken or kafka else ""


def suggest(database: Database, db: str, questions: list[str], example: str | None) -> None:
    where = "" if db in (DEFAULT_DB, os.environ.get("TIDEBOOK_DB")) else f" --db {shlex.quote(database.name)}"
    program = "tidebook" if shutil.which("tidebook") else min(os.path.relpath(sys.argv[0]), sys.argv[0], key=len)
    lines = [f"{program} {question}{where}" for question in (*questions, "ui")]
    # An installed package has no examples.
    if example and Path(example).exists():
        lines.append(f"{program} run --config {example}    (then put your own code in that file)")
    terminal.section("Try next", lines)


def status_of(running: service.Running, database: Database, name: str) -> Status | None:
    running.check()
    with reading(database) as reader:
        return next((status for status in reader.statuses() if status.workload == name), None)


async def wait_until_ready(running: service.Running, database: Database, name: str) -> Status:
    deadline = time.monotonic() + PATIENCE_S
    while True:
        status = await asyncio.to_thread(status_of, running, database, name)
        # A signal that the demo sends cannot be read before the demo begins.
        if status and status.hold in ("", "unread_signal", "silent_signal") and await running.is_ready():
            return status
        if time.monotonic() > deadline:
            raise BadInput(f"Tidebook did not get ready within {PATIENCE_S} s. It said:\n{running.output()}")
        await asyncio.sleep(0.1)


async def _watch(plan: load.LoadPlan, running: service.Running, database: Database, name: str) -> load.LoadTally:
    status = await wait_until_ready(running, database, name)
    show_heading("REQUESTS IN FLIGHT")
    tally = load.LoadTally()
    start = time.monotonic()
    show_second(0, 0, status)
    sending = asyncio.create_task(load.send(plan, running.url, tally))
    for second in range(1, math.ceil(plan.times[-1]) + PATIENCE_S):
        await asyncio.sleep(start + second - time.monotonic())
        latest = await asyncio.to_thread(status_of, running, database, name)
        status = latest or status
        show_second(second, tally.sent - tally.done, status)
        if sending.done() and not (status.desired or status.ready):
            break
    await sending
    return tally


def introduce(text: str, style: str | None = None) -> None:
    """Says which command's answer follows."""
    terminal.say()
    terminal.say(text, style)
    terminal.say()


def show_heading(load_title: str) -> None:
    terminal.say()
    terminal.say(f"{'TIME':>4}  {load_title:<{_BAR + 4}}  {'PODS':<12}  PHASE", "bold")


def show_second(second: int, amount: int, status: Status, per_cell: int = 1) -> None:
    pods = "●" * min(status.ready, status.desired) + "○" * (status.desired - status.ready)
    line = Text.assemble(
        f"{second:>3}s  {amount:>3} ",
        (f"{'█' * min(math.ceil(amount / per_cell), _BAR):<{_BAR}}", "cyan"),
        f"  {status.desired:>2} ",
        (f"{pods:<9}", "green"),
        (f"  {status.phase}", {"Activating": "yellow", "Active": "green"}.get(status.phase, "dim")),
        (", panic" if status.panic else "", "red"),
    )
    terminal.console.print(line)


class Journey(Struct):
    """What the log says of a workload's way from zero and back."""

    peak_replicas: int
    final_replicas: int
    phases: list[str]
    at_peak: Explanation | None

    def __str__(self) -> str:
        return f"0 → {self.peak_replicas} → {self.final_replicas} pods"

    def explain_peak(self) -> None:
        if self.at_peak:
            introduce("What `tidebook explain` says of the moment of the peak:")
            terminal.explanation(replace(self.at_peak, departures={}))


def journey(reader: Reader, name: str) -> Journey:
    events = [(entry.at, entry.event()) for entry in reader.entries(name)]
    status = reader.status(name)
    orders = [(event.replicas, at) for at, event in events if isinstance(event, ScaleDecided)]
    return Journey(
        peak_replicas=max((event.ready for _, event in events if isinstance(event, PodsChanged)), default=0),
        final_replicas=max(status.desired, status.ready),
        phases=[event.phase.value for _, event in events if isinstance(event, PhaseChanged)],
        at_peak=explain(reader, name, max(orders, key=lambda order: order[0])[1]) if orders else None,
    )


def _conclude(database: Database, name: str, tally: load.LoadTally) -> DemoResult:
    with reading(database) as reader:
        way = journey(reader, name)
        report = replay(reader, name)
    result = DemoResult(
        workload=name,
        requests=tally.sent,
        failed=tally.failures.total(),
        peak_replicas=way.peak_replicas,
        final_replicas=way.final_replicas,
        phases=way.phases,
        mismatches=report.mismatches,
    )
    way.explain_peak()
    terminal.section("Failures", [f"{count} × {failure}" for failure, count in tally.failures.items()])
    terminal.say()
    terminal.say(f"{result.requests:,} requests, {result.failed} failed; {way}.", "bold")
    terminal.replay(report)
    return result

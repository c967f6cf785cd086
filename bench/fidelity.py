"""The demo's service, server and load run live, first with the demo's settings and then with each of some others.
The simulator is given the same requests and the measured start time of a pod. A what-if is asked of the first run's
log, and compared with the run that really had those settings. A live run's pod-seconds are those in its log.
"""

import asyncio
import tempfile
import time
from argparse import ArgumentParser, Namespace
from contextlib import closing
from pathlib import Path

import numpy as np

from bench.figure import Figure, at_most
from tidebook.app.cli.options import open_log
from tidebook.app.demo import load, service
from tidebook.app.demo.demo import PATIENCE_S, SETTINGS, configured
from tidebook.audit.simulation import recording
from tidebook.audit.simulation.loop import POD_START_S, Simulation
from tidebook.audit.simulation.whatif import whatif
from tidebook.domain.autoscaler.setting_keys import parse
from tidebook.infra.store.database import Database
from tidebook.infra.traces.trace import ORIGIN, Requests

NAME = "demo/hello"
OTHERS = {"target": "10"}, {"window": "18s"}, {"policy": "knative"}
TARGET_PERCENT = 10


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--trace", type=Path, help="take the load from this trace, as `tidebook demo` does")


def measure(options: Namespace) -> list[Figure]:
    plan = load.from_trace(options.trace) if options.trace else load.ramp()
    with tempfile.TemporaryDirectory() as folder:
        live = run_live(plan, SETTINGS, first := f"{folder}/demo.db")
        with open_log(first) as reader:
            start_s = recording.read(reader, NAME).pod_start_s
        figures = [
            Figure("demo, live", live, "pod-seconds"),
            Figure("a pod's start", start_s, "s"),
            at_most("simulator, error", _error(_simulated(plan, start_s), live), "%", TARGET_PERCENT),
            Figure("the same with the default start of 2 s", _error(_simulated(plan, POD_START_S), live), "%"),
        ]
        for number, changes in enumerate(OTHERS):
            label = " ".join(f"{key}={value}" for key, value in changes.items())
            other = run_live(plan, SETTINGS | changes, f"{folder}/{number}.db")
            with open_log(first) as reader:
                estimate = whatif(reader, NAME, changes).candidate.pod_seconds
            figures.append(Figure(f"{label}, live", other, "pod-seconds"))
            figures.append(at_most(f"what if {label}, error", _error(estimate, other), "%", TARGET_PERCENT))
    return figures


def _error(estimate: float, live: float) -> float:
    return 100 * abs(estimate / live - 1)


def _simulated(plan: load.LoadPlan, start_s: float) -> float:
    arrivals = ORIGIN + np.array(plan.times)
    requests = Requests(arrivals, np.full(len(arrivals), plan.duration_s))
    return Simulation(NAME, requests, parse(SETTINGS), ORIGIN, start_s).finish(ORIGIN + plan.times[-1]).pod_seconds


def run_live(plan: load.LoadPlan, settings: dict[str, str], db: str) -> float:
    """Returns its pod-seconds."""

    async def asleep() -> None:
        deadline = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline:
            running.check()
            with open_log(db) as reader:
                quiet = [not (each.desired or each.ready or each.hold) for each in reader.statuses()]
            if any(quiet) and await running.is_ready():
                return
            await asyncio.sleep(0.25)
        raise TimeoutError(f"{NAME} is not at zero after {PATIENCE_S} s:\n{running.output()}")

    async def drive() -> None:
        await asleep()
        await load.send(plan, running.url, tally := load.LoadTally())
        if tally.failures:
            raise RuntimeError(f"Requests failed: {dict(tally.failures)}")
        await asleep()

    with closing(Database(db)) as database:
        database.check(create=True)
    with service.running(configured(NAME, settings), db, None) as running:
        asyncio.run(drive())
    with open_log(db) as reader:
        return whatif(reader, NAME, {"policy": "standard"}).recorded.pod_seconds

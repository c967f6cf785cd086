"""The demo's service, server and load run live, first with the demo's settings and then with each of some others.
The simulator is given the same requests and the measured start time of a pod. A what-if is asked of the first run's
log, and compared with the run that really had those settings. A live run's pod-seconds are those in its log.

The demo's worker and examples/kafka-worker each run live with a low and a high target for their backlog. A what-if of
each run, with the other's target, is compared with that other run.
"""

import asyncio
import json
import sys
import tempfile
import time
import uuid
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import aiohttp
import numpy as np
import yaml
from confluent_kafka import Producer

from bench.figure import Figure, at_most
from tests.services.servers import Kafka
from tests.support import broker
from tidebook.app.cli.options import open_log
from tidebook.app.demo import jobs, load, service, worker
from tidebook.app.demo.demo import PATIENCE_S, SETTINGS, configured
from tidebook.audit.simulation import recording
from tidebook.audit.simulation.loop import POD_START_S, Simulation
from tidebook.audit.simulation.whatif import whatif
from tidebook.domain.autoscaler.setting_keys import parse
from tidebook.infra.runtime.tokens import token
from tidebook.infra.store.database import Database
from tidebook.infra.traces.trace import ORIGIN, Requests

NAME = "demo/hello"
OTHERS = {"target": "10"}, {"window": "18s"}, {"policy": "knative"}
TARGET_PERCENT = 10
WORKER = "shop/worker"
WORKER_TARGET_PERCENT = 15
KAFKA_EXAMPLE = Path(__file__).parents[1] / "examples/kafka-worker"
KAFKA_PARTITIONS, KAFKA_JOB_S = 4, 0.5
# By the second in which they come. A low target answers a burst with pods that then idle, and so costs much more.
DEMO_JOBS = {0: 60, **dict.fromkeys(range(1, 22), 2), 22: 40}
# Four pods drain the brief load within three polls, which leaves the model little to go by.
KAFKA_JOBS = {0: 120, 40: 48, 65: 24, 85: 96}
BRIEF_KAFKA_JOBS = {0: 48, 25: 24, 40: 12}


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--trace", type=Path, help="take the load from this trace, as `tidebook demo` does")
    parser.add_argument("--only", choices=("http", "worker", "kafka"), help="run just this workload")
    parser.add_argument("--rounds", type=int, default=2, help="pairs of live runs of each worker (default: 2)")


def measure(options: Namespace) -> list[Figure]:
    figures = []
    if options.only in (None, "http"):
        figures += _of_http(load.from_trace(options.trace) if options.trace else load.ramp())
    if options.only in (None, "worker"):
        figures += _of_worker("demo's worker", run_demo_worker, (8, 30), options.rounds)
    if options.only in (None, "kafka"):
        kafka = Kafka()
        try:
            run = partial(run_kafka_worker, kafka.ensure_running())
            figures += _of_worker("Kafka worker", partial(run, KAFKA_JOBS), (10, 100), options.rounds)
            figures += _of_worker("Kafka worker, brief", partial(run, BRIEF_KAFKA_JOBS), (10, 60), options.rounds)
        finally:
            kafka.destroy()
    return figures


def _of_worker(label: str, run: Callable[[int, str], None], targets: tuple[int, int], rounds: int) -> Iterator[Figure]:
    for number in range(1, rounds + 1):
        estimates, live = {}, {}
        for target, other in targets, targets[::-1]:
            with tempfile.TemporaryDirectory() as folder:
                run(target, db := f"{folder}/worker.db")
                with open_log(db) as reader:
                    found = whatif(reader, WORKER, {"target": str(other)})
            live[target], estimates[other] = found.recorded.pod_seconds, found.candidate.pod_seconds
        for target in targets:
            name = f"{label}, round {number}, target={target}"
            error = _error(estimates[target], live[target])
            yield Figure(f"{name}, live", live[target], "pod-seconds")
            yield at_most(f"{name}, what-if's error", error, "%", WORKER_TARGET_PERCENT)


def _of_http(plan: load.LoadPlan) -> list[Figure]:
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


def run_demo_worker(target: int, db: str) -> None:
    async def send(queue: jobs.JobQueue, running: service.Running, count: int) -> int:
        for _ in range(count):
            queue.add()
        backlog = queue.added - queue.done()
        sample = {"workload": WORKER, "signal": "backlog", "value": backlog, "arrived": queue.added}
        async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {token()}"}) as session:
            (await session.post(f"{running.api_url}/samples", json=sample, raise_for_status=True)).close()
        return backlog

    with tempfile.TemporaryDirectory() as folder:
        queue = jobs.JobQueue(Path(folder))
        workload = {
            "command": [sys.executable, "-I", jobs.__file__, folder],
            "protocol": "none",
            "signals": {"backlog": {"sent": True, "target": target, "period": "1s"}},
            "settings": worker.SETTINGS,
        }
        with _running_worker({"workloads": {WORKER: workload}}, db) as running:
            _drive(running, db, DEMO_JOBS, lambda count: asyncio.run(send(queue, running, count)))


def run_kafka_worker(kafka: Kafka, by_second: dict[int, int], target: int, db: str) -> None:
    """The example as it is, but for its target, and with a topic and a group of its own."""
    topic = f"fidelity-{uuid.uuid4().hex}"
    broker.create_topic(kafka, topic, KAFKA_PARTITIONS)
    config = yaml.safe_load((KAFKA_EXAMPLE / "tidebook.yaml").read_text().replace("127.0.0.1:9092", kafka.hosts))
    workload = config["workloads"][WORKER]
    workload["command"] = [sys.executable, str(KAFKA_EXAMPLE / "worker.py")]
    workload["env"] |= {"KAFKA_TOPIC": topic, "KAFKA_GROUP": topic}
    workload["signals"]["backlog"] |= {"group": topic, "topics": [topic], "target": target}
    producer = Producer(broker.settings(kafka))

    def produce(count: int) -> int:
        for number in range(count):
            job = json.dumps({"id": uuid.uuid4().hex, "seconds": KAFKA_JOB_S})
            producer.produce(topic, job, partition=number % KAFKA_PARTITIONS)
        producer.flush(30)
        return count

    with _running_worker(config, db) as running:
        _drive(running, db, by_second, produce)
    if left := broker.lag(kafka, topic, topic):
        raise RuntimeError(f"{WORKER} went to zero with {left} jobs left.")


@contextmanager
def _running_worker(config: dict[str, object], db: str) -> Iterator[service.Running]:
    with closing(Database(db)) as database:
        database.check(create=True)
    with service.running(config, db, None) as running:
        deadline = time.monotonic() + PATIENCE_S
        while not (asyncio.run(running.is_ready()) and _pods(db) is not None):
            running.check()
            if time.monotonic() > deadline:
                raise TimeoutError(f"Tidebook is not ready after {PATIENCE_S} s:\n{running.output()}")
            time.sleep(0.25)
        yield running


def _drive(running: service.Running, db: str, by_second: dict[int, int], add: Callable[[int], int]) -> None:
    """Calls `add` each second, until it returns no backlog and the worker has been at zero for longer than a poll."""
    start, asleep_s = time.monotonic(), 0
    for second in range(max(by_second) + 2 * PATIENCE_S):
        time.sleep(max(0.0, start + second - time.monotonic()))
        running.check()
        backlog = add(by_second.get(second, 0))
        asleep_s = 0 if backlog or _pods(db) else asleep_s + 1
        if second > max(by_second) and asleep_s > 6:
            return
    raise TimeoutError(f"{WORKER} has not returned to zero:\n{running.output()}")


def _pods(db: str) -> int | None:
    with open_log(db) as reader:
        return next((max(status.desired, status.ready) for status in reader.statuses()), None)

"""CPU time and resident memory of one Tidebook process over 40 s, once its windows are full, under load with 30 % of
noise. `sent`: the decider and the relay, with a sample a second for each workload sent to Kafka. `scraped` and
`zero`: all roles, for Knative revisions with one pod that answers in protobuf, or with none, once the commands that
adopt them have ended. Growth compares the cost of a workload at 10,000 with that at 1,000.
"""

import asyncio
import random
import re
import time
from argparse import ArgumentParser, Namespace
from typing import Any

from bench import revisions, stack
from bench.figure import Figure, at_least, at_most
from tests.support.live import get
from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import cancel, follow_commands
from tidebook.domain.autoscaler import setting_keys
from tidebook.domain.commands import Command, Scale
from tidebook.domain.observations import CommandResult, Declaration, Sample, rounded
from tidebook.infra.bus.kafka import KafkaBus, KafkaSettings
from tidebook.infra.store.reader import reading

WARM_UP_S, MEASURED_S = 65, 40
CASES = ("sent", "scraped", "crowded", "zero")


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)


def measure(options: Namespace) -> list[Figure]:
    with stack.running() as services:
        return asyncio.run(_measure(services, options.only))


async def _measure(services: stack.Stack, cases: list[str]) -> list[Figure]:
    figures = []
    async with revisions.serving(services) as fleet:
        fleet.noise = 0.3
        if "sent" in cases:
            few, many = [await _sent(services, count) for count in (1000, 10_000)]
            figures += many.figures("10,000 sent to Kafka", 0.4, 400)
            figures.append(at_most("10,000 sent to Kafka: lag, worst", many.lag, "s", 1))
            figures.append(at_least("10,000 sent to Kafka: samples recorded", round(many.rate), "a second", 9500))
            growth = (many.cores / many.rate) / (few.cores / few.rate)
            figures.append(at_most("growth of CPU per workload", growth, "times", 1.5))
            figures.append(at_most("growth of memory per workload", many.megabytes / few.megabytes / 10, "times", 1.5))
        if "scraped" in cases:
            figures += await _revisions(services, fleet, "1,000 scraped in 100 namespaces", 1000, 100, 1, 0.2, 250)
        if "crowded" in cases:
            figures += await _revisions(services, fleet, "2,000 scraped in one namespace", 2000, 1, 1, 0.4, 300)
        if "zero" in cases:
            figures += await _revisions(services, fleet, "2,000 at zero", 2000, 1, 0, 0.01, None)
    return figures


def all_have(rig: Any, count: int, ready: int) -> bool:
    with reading(rig.database) as reader:
        return sum(each.ready == each.desired == ready for each in reader.statuses()) >= count


async def _revisions(
    services: stack.Stack,
    fleet: revisions.Revisions,
    title: str,
    count: int,
    namespaces: int,
    pods: int,
    cores: float,
    megabytes: float | None,
) -> list[Figure]:
    with services.rig() as rig:
        spaces = [rig.namespace + f"-{number}" * bool(number) for number in range(namespaces)]
        await fleet.create([f"{spaces[number % namespaces]}/r{number}" for number in range(count)], pods)
        process = await revisions.start(rig, everywhere=namespaces > 1)
        began = time.time()
        await asyncio.sleep(WARM_UP_S)
        await revisions.until(lambda: all_have(rig, count, pods))
        adopted = Figure(f"{title}: until the last command", await _last_command(process) - began, "s")
        before, cost = fleet.scrapes, await services.cost(process, MEASURED_S)
        share = (fleet.scrapes - before) / MEASURED_S / count
    scraped = [at_least(f"{title}: scrapes a second for each", round(share, 2), "", 0.98)] * pods
    return [*cost.figures(title, cores, megabytes), *scraped, adopted]


async def _last_command(process: Any) -> float:
    """Each is logged. Waits for 10 s without one, or gives up after four minutes."""
    give_up_at = time.time() + 240
    while time.time() < min((at := process.log.stat().st_mtime) + 10, give_up_at):
        await asyncio.sleep(1)
    return float(at)


async def _sent(services: stack.Stack, count: int) -> stack.Cost:
    names, settings = [f"n{number % 100}/w{number}" for number in range(count)], setting_keys.parse({})
    with services.rig() as rig:
        process = await asyncio.to_thread(rig.start, "decider,relay")
        reporter = Reporter(bus := KafkaBus(KafkaSettings(services.kafka.hosts, rig.prefix), "bench", time.time))

        def execute(command: Command) -> None:
            if isinstance(command, Scale):
                done = CommandResult(workload=command.workload, at=time.time(), fence=command.fence, outcome="applied")
                reporter.report(done)

        async def send() -> None:
            for name in names:
                reporter.report(Declaration(workload=name, at=time.time(), settings=settings, executor="external"))
            for step in range(10**9):
                await asyncio.sleep(began + (step + 1) / 10 - time.time())
                for name in names[step % 10 :: 10]:
                    load, at = rounded(random.uniform(24.5, 45.5)), round(time.time(), 3)
                    sample = Sample(workload=name, at=at, source="scraper", concurrency=load, rps=rounded(10 * load))
                    reporter.report(sample)

        async def lag() -> None:
            """How old the newest sample in the log is, in the partition that is furthest behind."""
            while True:
                await asyncio.sleep(1)
                lags.append(await asyncio.to_thread(_lag, rig))

        began, lags = time.time(), [0.0]
        jobs = reporter.run(lambda: None), follow_commands(bus, "bench", execute, lambda: None), send()
        tasks = [asyncio.create_task(job) for job in jobs]
        await asyncio.sleep(WARM_UP_S)
        tasks.append(asyncio.create_task(lag()))
        before, cost = _recorded(process), await services.cost(process, MEASURED_S)
        rate = (_recorded(process) - before) / MEASURED_S
        await cancel(*tasks)
        await bus.aclose()
    return cost._replace(lag=max(lags), rate=rate)


def _recorded(process: Any) -> float:
    return float(re.findall(r'inputs_total{outcome="recorded"} (\S+)', get(process.admin, "/metrics")[1])[0])


def _lag(rig: Any) -> float:
    with reading(rig.database) as reader:
        now = time.time()
        newest = [
            max(
                (item.observation.at for _, items in reader.inputs(number, head.commits - 2) for item in items),
                default=now,
            )
            for number, head in reader.heads().items()
        ]
    return now - min(newest)

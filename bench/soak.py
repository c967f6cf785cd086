"""A Deployment on the real API server, Kafka and Postgres, under load through its Service that goes between 0 and 12
callers. Each minute one of these is killed with -9 and started again, in turn: a decider and relay; the executor,
watcher, scraper and prober; the broker; Postgres. The gateway and a second decider are never killed, and their
resident memory in the last quarter is set against that in the second.
"""

import itertools
import statistics
import time
from argparse import ArgumentParser, Namespace

import psutil

from bench import stack
from bench.figure import Figure, at_most
from tests.kubernetes.rig import BOOK, IP, SCRAPED, autoscaler, deployment
from tidebook.audit.replay.verify import replay
from tidebook.domain.autoscaler.events import ScaleDecided
from tidebook.infra.store.reader import reading


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--minutes", type=int, default=20, choices=range(4, 1441), metavar="N")


def measure(options: Namespace) -> list[Figure]:
    with stack.running() as services, services.rig() as rig:
        rig.install().apply(deployment("cart"), autoscaler("cart", {"target-burst-capacity": 0}, metrics=SCRAPED))
        gateway = rig.launch_gateway(IP)
        launches = {"book": [BOOK], "edge": ["executor,watcher,scraper,prober,collector", *rig.arguments]}
        lasting, mortal = [gateway, rig.launch(BOOK)], {name: rig.launch(*how) for name, how in launches.items()}
        for process in *lasting, *mortal.values():
            rig.wait_for(process)
        load, memory, began = rig.enter(), [], time.monotonic()
        callers, victims = itertools.cycle([3, 12, 5, 0, 0]), itertools.cycle(["book", "edge", "kafka", "postgres"])
        for step in range(1, 4 * options.minutes + 1):
            load.set(next(callers))
            time.sleep(max(0, began + 15 * step - time.monotonic()))
            memory.append(sum(psutil.Process(process.pid).memory_info().rss for process in lasting) / 2**20)
            if step % 4 == 2 and (victim := next(victims)) in mortal:
                mortal[victim].kill()
                mortal[victim].wait()
                mortal[victim] = rig.launch(*launches[victim])
            elif step % 4 == 2:
                getattr(services, victim).stop()
                getattr(services, victim).start()
        load.set(0)
        with reading(rig.database) as reader:
            report = replay(reader)
        changes, quarter = len(rig.events(ScaleDecided)), len(memory) // 4
    early, late = statistics.mean(memory[quarter : 2 * quarter]), statistics.mean(memory[-quarter:])
    return [
        Figure("requests served", load.served, ""),
        Figure("scale changes", changes, ""),
        at_most("requests failed", len(load.failures), "", 0),
        at_most("mismatches", report.mismatches + len(report.not_replayable), "", 0),
        Figure("memory, last quarter", late, "MB"),
        at_most("memory, last quarter against second", late / early, "times", 1.05),
    ]

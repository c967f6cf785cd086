"""Seeded runs of the real decider, relay, executor, watcher, gateway, scraper, poller and pool leader in four
processes on a virtual clock, with two servers, a worker and a pool.
Each has 30 s of faults, with the rules checked at every commit,
message and write, and must then settle and replay.
`--first N --seeds 1` runs one seed again, exactly.
"""

import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from bench.figure import Figure, at_least, at_most
from tests.faults.machine import Broken
from tests.faults.run import Outcome, run


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--seeds", type=int, default=10_000, metavar="N", help="how many to run")
    parser.add_argument("--first", type=int, default=1, metavar="N", help="the seed to begin with")


def _attempt(seed: int) -> Outcome | None:
    try:
        return run(seed)
    except Broken as error:
        print(error, file=sys.stderr, flush=True)
        return None


def measure(options: Namespace) -> list[Figure]:
    with ProcessPoolExecutor() as cores:
        outcomes = list(cores.map(_attempt, range(options.first, options.first + options.seeds), chunksize=10))
    passed = [outcome for outcome in outcomes if outcome]
    faults = sum((outcome.faults for outcome in passed), Counter[str]())
    return [
        Figure("seeds", len(outcomes), ""),
        at_most("seeds that broke a rule", len(outcomes) - len(passed), "", 0),
        at_least("faults injected", faults.total(), "", 100 * len(outcomes)),
        Figure("events", sum(outcome.events for outcome in passed), ""),
        *(Figure(f"faults: {name}", count, "") for name, count in sorted(faults.items())),
    ]

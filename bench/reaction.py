"""Knative's autoscaler and one Tidebook process run side by side, each with 20 revisions of its own class that have one
scraped pod and the default settings. After a minute at a concurrency of 35, one revision of each side after another
steps to 690, which needs 10 pods. The steps come at random moments, about a second apart, so that Knative's limit on
writes holds none back. A watch on the Deployments times the patches.
"""

import asyncio
import random
import time
from argparse import ArgumentParser, Namespace
from functools import partial
from statistics import median

from bench import loads, manifests, revisions, sides, usage
from bench.figure import Figure, against, at_most, both
from bench.revisions import Revisions

NEEDED = 10
# A count that overshoots does so within the panic window.
_OVERSHOOT_S = 8


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--trials", type=int, default=20, help="revisions of each side (20)")
    parser.add_argument("--warm-up", type=float, default=65, help="seconds from the start to the first step (65)")
    usage.add_profile_option(parser)


def measure(options: Namespace) -> list[Figure]:
    return revisions.run(partial(_measure, options))


async def _measure(options: Namespace, fleet: Revisions) -> list[Figure]:
    ours = await fleet.name(options.trials)
    theirs = await fleet.name(options.trials)
    await fleet.create(dict.fromkeys(ours, 1), manifests.TIDEBOOK_CLASS)
    await fleet.create(dict.fromkeys(theirs, 1))
    stepped_at = {}

    async def median_until(count: int, names: list[str]) -> float:
        return median([await fleet.reached(name, count, stepped_at[name]) for name in names])

    with fleet.services.rig() as rig:
        async with sides.run_knative(fleet), sides.run_tidebook(fleet, rig, len(ours), "class") as tidebook:
            await asyncio.sleep(max(0, tidebook.started_at + options.warm_up - time.monotonic()))
            with usage.profiled(tidebook.process.pid, options.profile, "reaction"):
                for pair in zip(ours, theirs, strict=True):
                    await asyncio.sleep(random.uniform(0, 2))
                    fleet.load |= dict.fromkeys(pair, loads.SURGE)
                    stepped_at |= dict.fromkeys(pair, time.monotonic())
                await asyncio.sleep(_OVERSHOOT_S)
            first = [await median_until(2, names) for names in (ours, theirs)]
            whole = [await median_until(NEEDED, names) for names in (ours, theirs)]
        rig.assert_replays()
    most = max(count for name in ours for _, count in fleet.counts[name])
    return [
        *against(f"all {NEEDED} pods asked for, p50", *whole, "s", 0.3),
        *both("first patch, p50", *first, "s"),
        at_most("most pods that Tidebook asked for", most, "pods", NEEDED),
    ]

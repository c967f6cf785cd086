"""On the 1,000 busy revisions of `fleet`, Knative's autoscaler and then one Tidebook process with every role. The
process is killed with -9 just as 16 revisions' load steps from 35 to 690, and a watch times their raises.
`restart`: it is started again at once under the same name, and the time is until the first raise; the median of three.
`takeover`: the time is until another process has raised all 16. Tidebook's second process is already running; the
median of two. Knative's is started at the kill, as two cannot share a port, and waits out the default lease of 60 s;
one trial. A standby of Knative's would count that minute from the last renewal that it saw, within about 10 s of this.
`surplus` runs only if asked for: one revision's load falls from 690 to 35 five seconds before Tidebook is restarted,
and its pod-seconds above one pod are set against those of the same fall with no restart.
"""

import asyncio
import time
from argparse import ArgumentParser, Namespace
from functools import partial
from itertools import pairwise
from statistics import median

from bench import busy, loads, revisions, sides
from bench.figure import Figure, against
from bench.revisions import Revisions, until

CASES = ("restart", "takeover")


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--only", nargs="+", choices=(*CASES, "surplus"), default=CASES)
    busy.add_options(parser)


def measure(options: Namespace) -> list[Figure]:
    figures = []
    if "restart" in options.only:
        figures += _figures("first right decision after a restart", busy.results(options).restarts_s, 1)
    if "takeover" in options.only:
        figures += _figures("another process takes over", busy.results(options).takeovers_s, 0.1)
    if "surplus" in options.only:
        restarted = revisions.run(partial(_surplus, restart=True))
        left_running = revisions.run(partial(_surplus, restart=False))
        figures += against("surplus with a restart", restarted, left_running, "pod-seconds", 1.1, "itself with none")
    return figures


def _figures(title: str, seconds: dict[str, list[float]], target: float) -> list[Figure]:
    return against(title, median(seconds["Tidebook"]), median(seconds["Knative"]), "s", target)


async def _surplus(fleet: Revisions, restart: bool) -> float:
    (name,) = await fleet.name(1)
    await fleet.create({name: loads.MANY_PODS})
    fleet.load[name] = loads.SURGE
    fleet.with_pods_following = {name}
    with fleet.services.rig() as rig:
        async with sides.run_tidebook(fleet, rig, 1) as tidebook:
            await asyncio.sleep(loads.FOLLOW_S)
            fleet.load[name] = loads.load_for(1)
            fell_at = time.monotonic()
            if restart:
                await asyncio.sleep(5)
                sides.kill(tidebook.process)
                tidebook.launch()
            await until(lambda: fleet.count(name) == 1, f"{name} is down to one pod")
    counts = [(max(at, fell_at), count) for at, count in fleet.counts[name]]
    return sum((count - 1) * (end - start) for (start, count), (end, _) in pairwise(counts))

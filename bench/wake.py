"""Revisions at zero, woken one at a time: from sending an activator's first stat over the WebSocket until a watch
sees the patch. Knative's autoscaler and one Tidebook process with every role each get 50 new revisions, one after the
other, and a stat of zero for each beforehand. The log is on Postgres. `kafka` and `in-process` name Tidebook's bus.
`busy` is through Kafka, with both sides keeping the 1,000 busy revisions of `fleet` meanwhile.
`restarted` runs only if asked for: 7 wakes by Tidebook, each as soon as it is ready after a kill -9 and a restart.
"""

from argparse import ArgumentParser, Namespace
from functools import cache, partial

from bench import activator, busy, revisions, sides, usage
from bench.figure import Figure, against, at_most, both
from bench.revisions import Revisions
from bench.stack import percentile

CASES = ("kafka", "in-process", "busy")
RESTARTS = 7


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--only", nargs="+", choices=(*CASES, "restarted"), default=CASES)
    busy.add_options(parser)


def measure(options: Namespace) -> list[Figure]:
    figures = []
    if "kafka" in options.only:
        ours = revisions.run(partial(_tidebook, options, "kafka"))
        figures += _figures("wake through Kafka", ours, knative_times(options.trials), 1.5)
    if "in-process" in options.only:
        ours = revisions.run(partial(_tidebook, options, "in-process"))
        figures += _figures("wake with the in-process bus", ours, knative_times(options.trials), 1)
    if "busy" in options.only:
        times = busy.results(options).wakes_ms
        figures += _figures(f"wake among {options.count:,} busy", times["Tidebook"], times["Knative"], 2)
    if "restarted" in options.only:
        figures.append(at_most("first wake after a restart, p50", percentile(revisions.run(_restarted), 50), "ms", 50))
    return figures


def _figures(title: str, ours: list[float], theirs: list[float], target: float) -> list[Figure]:
    return [
        *against(f"{title}, p50", percentile(ours, 50), percentile(theirs, 50), "ms", target),
        *both(f"{title}, p95", percentile(ours, 95), percentile(theirs, 95), "ms"),
    ]


@cache
def knative_times(trials: int) -> list[float]:
    """In ms. They are measured once in a run, for `pool` too."""

    async def scene(fleet: Revisions) -> list[float]:
        names = await fleet.create_sleepers(trials)
        async with sides.run_knative(fleet) as knative:
            return await activator.wake_each(fleet, knative.stats_url, names)

    return revisions.run(scene)


async def _tidebook(options: Namespace, bus: str, fleet: Revisions) -> list[float]:
    names = await fleet.create_sleepers(options.trials)
    with fleet.services.rig(kafka=bus == "kafka") as rig:
        async with sides.run_tidebook(fleet, rig, len(names)) as tidebook:
            with usage.profiled(tidebook.process.pid, options.profile, f"wake-{bus}"):
                times = await activator.wake_each(fleet, tidebook.stats_url, names)
        rig.assert_replays()
    return times


async def _restarted(fleet: Revisions) -> list[float]:
    names = await fleet.create_sleepers(RESTARTS)
    times = []
    with fleet.services.rig() as rig:
        async with sides.run_tidebook(fleet, rig, len(names)) as tidebook:
            for name in names:
                sides.kill(tidebook.process)
                tidebook.launch()
                await tidebook.until_ready(tidebook.process)
                async with activator.connected(fleet, tidebook.stats_url) as waker:
                    times.append(1000 * await waker.wake(name))
        rig.assert_replays()
    return times

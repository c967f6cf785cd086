"""CPU time and the most resident memory of one Tidebook process, against those of Knative's autoscaler, both with
their defaults. In a busy fleet one workload in 25 has ten pods, and the rest one or two. Load has 30 % of noise, and
each minute a twentieth of the workloads need another count. A change is followed if that count is asked for in 70 s.
`scraped`: 1,000 revisions in 100 namespaces, whose pods come and go with their counts. Knative has them first, and is
measured for its second minute. Tidebook then has the same objects, with every role, and is measured for the 600 s that
end with its first repack. Those hold one checkpoint of each workload and one repack, as any 600 s would.
`sent`: the decider, relay and compactor, measured in the same way, with a sample a second of each of 10,000 workloads
sent to Kafka as JSON. Its lag is the age of the newest stored sample, in the partition that is furthest behind. It runs
beside `scraped`, so on a small machine see how much was idle, and use --only if that is little.
`zero`: 2,000 revisions with no pod, under Knative and then under Tidebook, for a minute once each has settled.
"""

from argparse import ArgumentParser, Namespace
from functools import partial

from bench import busy, cost, revisions, sides, usage
from bench.busy import Steady
from bench.figure import Figure, against, at_least, at_most, both
from bench.revisions import Revisions

CASES = ("scraped", "sent", "zero")
AT_ZERO_FOR_EACH_BUSY = 2
ZERO_MEASURED_S = 60


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    busy.add_options(parser)


def measure(options: Namespace) -> list[Figure]:
    figures = []
    if "scraped" in options.only:
        figures += _scraped(busy.results(options), options.count)
    if "sent" in options.only:
        figures += _sent(busy.results(options), options.count)
    if figures:
        figures += _surroundings(busy.results(options))
    if "zero" in options.only:
        figures += revisions.run(partial(_zero, options))
    return figures


def _scraped(results: busy.Results, count: int) -> list[Figure]:
    title = f"{count:,} scraped"
    ours = results.scraped["Tidebook"]
    theirs = results.scraped["Knative"]
    return [
        *against(f"{title}: CPU", ours.cost.cores, theirs.cost.cores, "cores", 0.6),
        *against(f"{title}: memory", ours.cost.megabytes, theirs.cost.megabytes, "MB", 1),
        at_least(f"{title}: scrapes, against Knative", ours.cost.rate / theirs.cost.rate, "times", 0.95),
        *both(f"{title}: scrapes", ours.cost.rate, theirs.cost.rate, "a second"),
        *_followed(title, "Tidebook", ours),
        *_upkept(title, ours),
    ]


def _sent(results: busy.Results, count: int) -> list[Figure]:
    workloads = busy.SENT_FOR_EACH_SCRAPED * count
    title = f"{workloads:,} sent"
    ours = results.sent["Tidebook"]
    theirs = results.scraped["Knative"]
    return [
        *against(f"{title}: CPU", ours.cost.cores, theirs.cost.cores, "cores", 1, f"Knative with {count:,} scraped"),
        at_most(f"{title}: memory", ours.cost.megabytes, "MB", 400),
        at_most(f"{title}: lag, worst", ours.worst_lag_s, "s", 1),
        at_least(f"{title}: samples stored", ours.cost.rate, "a second", 0.98 * workloads),
        *_followed(title, "Tidebook", ours),
        *_upkept(title, ours),
    ]


def _followed(title: str, side: str, steady: Steady) -> list[Figure]:
    return [
        at_least(f"{title}: changes followed: {side}", 100 * steady.followed_share, "%", 98),
        Figure(f"{title}: time to follow, p50: {side}", steady.follow_s, "s"),
    ]


def _upkept(title: str, steady: Steady) -> list[Figure]:
    """A short run misses this, so that its cost is not taken for the whole."""
    return [at_least(f"{title}: checkpoints and repacks included", 100 * steady.upkeep_share, "%", 100)]


def _surroundings(results: busy.Results) -> list[Figure]:
    figures = _followed("the peer", "Knative", results.scraped["Knative"])
    for name, used in results.services.items():
        figures.append(Figure(f"{name}, for the cases above: CPU", used.cores, "cores"))
        figures.append(Figure(f"{name}, for the cases above: memory", used.megabytes, "MB"))
    idle = results.idle_share
    return figures + both("the machine was idle", 100 * idle["Tidebook"], 100 * idle["Knative"], "%")


async def _zero(options: Namespace, fleet: Revisions) -> list[Figure]:
    count = AT_ZERO_FOR_EACH_BUSY * options.count
    seconds = min(options.seconds, ZERO_MEASURED_S)
    print(f"Creating {count:,} revisions at zero")
    names = await fleet.name(count, options.namespaces)
    await fleet.create(dict.fromkeys(names, 0))
    async with sides.run_knative(fleet) as knative:
        theirs = await cost.measure(knative.process, seconds)
    with fleet.services.rig() as rig:
        async with sides.run_tidebook(fleet, rig, count) as tidebook:
            with usage.profiled(tidebook.process.pid, options.profile, "fleet-zero"):
                ours = await cost.measure(tidebook.process, seconds)
    title = f"{count:,} at zero"
    woken = sum(len(fleet.counts[name]) > 1 for name in names)
    return [
        *against(f"{title}: CPU", ours.cores, theirs.cores, "cores", 0.5),
        *both(f"{title}: memory", ours.megabytes, theirs.megabytes, "MB"),
        at_most(f"{title}: woken by either", woken, "", 0),
    ]

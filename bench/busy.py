"""The busy fleet on which `wake`, `fleet` and `failover` measure. In one run it is made only once, for all three.

Knative's autoscaler has it first, while its objects are as Knative would have left them. Then the loads and counts are
put back, and Tidebook goes through the same steps on the same objects.
"""

import asyncio
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median
from typing import Any, NamedTuple

import psutil

from bench import activator, cost, loads, revisions, sent, sides, usage
from bench.revisions import Revisions, meanwhile
from bench.sides import Side, Tidebook

# The cases that are measured here, by benchmark.
CASES = {"fleet": {"scraped", "sent"}, "wake": {"busy"}, "failover": {"restart", "takeover"}}
SENT_FOR_EACH_SCRAPED = 10
FEWEST = 50
# Knative has no work that comes round less often, and its windows are full after a minute.
KNATIVE_WARM_UP_S, KNATIVE_MEASURED_S = 60, 60
RESTARTS = 3
# Knative's lease lasts a minute, which leaves little to chance and much to wait for.
TAKEOVERS = {"Knative": 1, "Tidebook": 2}
# So many of the revisions surge as the process is killed, which reaches every partition.
SURGING_SHARE = 0.016
_REST_S = 10


class Steady(NamedTuple):
    """What it cost to keep the fleet, and the evidence that it was kept."""

    cost: cost.Cost
    followed_share: float
    follow_s: float
    upkeep_share: float = 1
    worst_lag_s: float = 0


@dataclass
class Results:
    """Each is by the name of the side."""

    scraped: dict[str, Steady] = field(default_factory=dict)
    sent: dict[str, Steady] = field(default_factory=dict)
    wakes_ms: dict[str, list[float]] = field(default_factory=dict)
    restarts_s: dict[str, list[float]] = field(default_factory=dict)
    takeovers_s: dict[str, list[float]] = field(default_factory=dict)
    # The cores and megabytes of Postgres and Kafka while Tidebook was measured, and how much of the machine was idle.
    services: dict[str, cost.Cost] = field(default_factory=dict)
    idle_share: dict[str, float] = field(default_factory=dict)


_results: list[Results] = []


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--count", type=_count, default=1000, help="busy revisions (1000)")
    parser.add_argument("--namespaces", type=int, default=100, help="over which they are spread (100)")
    parser.add_argument(
        "--warm-up", type=float, default=90, help="seconds from a start until anything is measured (90)"
    )
    parser.add_argument("--seconds", type=float, default=cost.PERIOD_S, help="for which `fleet` measures (600)")
    parser.add_argument("--trials", type=int, default=50, help="wakes of each kind (50)")
    usage.add_profile_option(parser)


def _count(text: str) -> int:
    if int(text) < FEWEST:
        raise ArgumentTypeError(f"it is {text}, but the fleet's mix of workloads needs at least {FEWEST}")
    return int(text)


def results(options: Namespace) -> Results:
    """The first call measures for every benchmark of this run."""
    if not _results:
        cases = set().union(*(CASES.get(name, ()) for name in options.benchmarks))
        if len(options.benchmarks) == 1:
            cases &= set(options.only)
        _results.append(revisions.run(lambda fleet: _Scene(fleet, options, cases).play()))
    return _results[0]


class _Scene:
    def __init__(self, fleet: Revisions, options: Namespace, cases: set[str]) -> None:
        self._fleet = fleet
        self._options = options
        self._cases = cases
        self._counts: dict[str, int] = {}
        self._results = Results()
        self._sending: list[asyncio.Task[None]] = []

    async def play(self) -> Results:
        fleet, options = self._fleet, self._options
        print(f"Creating {options.count:,} busy revisions")
        self._counts = loads.first_counts(await fleet.name(options.count, options.namespaces))
        await fleet.create(self._counts)
        sleeper_count = options.trials if "busy" in self._cases else 0

        sleepers = await fleet.create_sleepers(sleeper_count)
        async with sides.run_knative(fleet) as knative:
            await self._go_through(knative, sleepers)
        await fleet.delete(sleepers)
        await fleet.restore(self._counts)

        if self._cases == {"sent"}:
            await self._measure_beside_services(self._sent())
            return self._results
        sleepers = await fleet.create_sleepers(sleeper_count)
        with fleet.services.rig() as rig:
            self._upkeep = cost.Upkeep(rig, options.seconds)
            async with asyncio.TaskGroup() as group:
                self._sending = [group.create_task(self._sent())] if "sent" in self._cases else []
                async with sides.run_tidebook(fleet, rig, options.count + sleeper_count) as tidebook:
                    await self._go_through(tidebook, sleepers)
        return self._results

    async def _go_through(self, side: Side, sleepers: list[str]) -> None:
        fleet = self._fleet
        is_tidebook = isinstance(side, Tidebook)
        warm_up_s = self._options.warm_up if is_tidebook else min(self._options.warm_up, KNATIVE_WARM_UP_S)
        fleet.is_noisy = True
        fleet.following = loads.Following()
        fleet.with_pods_following = set(self._counts)
        async with meanwhile(self._change_loads()):
            await asyncio.sleep(max(0, side.started_at + warm_up_s - time.monotonic()))
            if is_tidebook and "scraped" in self._cases:
                await self._measure_beside_services(self._scraped_by_tidebook(side))
            elif not is_tidebook and self._cases & CASES["fleet"]:
                await self._scraped_by_knative(side)
            if is_tidebook:
                await asyncio.gather(*self._sending)
            if sleepers:
                with self._profiled(side, "wake-busy"):
                    self._results.wakes_ms[side.name] = await activator.wake_each(fleet, side.stats_url, sleepers)
        # Pods for a surge would only keep the API server busy in the next trial.
        fleet.with_pods_following = set()
        await self._fail(side)
        fleet.is_noisy = False

    async def _change_loads(self) -> None:
        for name, pods in loads.changes(self._counts):
            self._fleet.load[name] = loads.load_for(pods)
            self._fleet.following.expect(name, pods, time.monotonic())
            await asyncio.sleep(loads.CHANGE_EVERY_S / len(self._counts))

    def _profiled(self, side: Side, case: str) -> Any:
        folder = self._options.profile if isinstance(side, Tidebook) else None
        return usage.profiled(side.process.pid, folder, case)

    # What it costs

    async def _scraped_by_knative(self, side: Side) -> None:
        seconds = min(self._options.seconds, KNATIVE_MEASURED_S)
        before = psutil.cpu_times()
        used = await cost.measure(side.process, seconds, lambda: self._fleet.scrapes)
        self._results.idle_share[side.name] = _idle_share_since(before)
        self._results.scraped[side.name] = _steady(used, self._fleet.following)

    async def _scraped_by_tidebook(self, side: Tidebook) -> None:
        print(f"Measuring the scraped revisions for {self._options.seconds:g} s")
        with self._profiled(side, "fleet-scraped"):
            used = await cost.measure(
                side.process, self._options.seconds, lambda: self._fleet.scrapes, self._upkeep.is_over
            )
        upkeep_share = await asyncio.to_thread(self._upkeep.share_done, list(self._counts))
        self._results.scraped[side.name] = _steady(used, self._fleet.following)._replace(upkeep_share=upkeep_share)

    async def _sent(self) -> None:
        options = self._options
        with self._fleet.services.rig() as rig:
            started_at = time.monotonic()
            upkeep = cost.Upkeep(rig, options.seconds)
            process = await asyncio.to_thread(rig.wait_for, rig.launch(sent.ROLES), 300)
            sender = sent.Sender(rig, SENT_FOR_EACH_SCRAPED * options.count)
            true_lag = sent.TrueLag(rig)
            lags: list[float] = []

            async def follow_lag() -> None:
                while True:
                    lags.append(max(await true_lag.read()))
                    await asyncio.sleep(1)

            async with meanwhile(sender.run()):
                await sender.settle()
                async with meanwhile(sender.change_loads()):
                    await asyncio.sleep(max(0, started_at + options.warm_up - time.monotonic()))
                    print(f"Measuring the sent workloads for {options.seconds:g} s")
                    with usage.profiled(process.pid, options.profile, "fleet-sent"):
                        async with meanwhile(follow_lag()):
                            used = await cost.measure(process, options.seconds, lambda: sender.samples, upkeep.is_over)
            # What the decider is still behind by was sent, but has cost it nothing yet.
            stored_share = min(1, 1 - (lags[-1] - lags[0]) / options.seconds)
            steady = _steady(used._replace(rate=used.rate * stored_share), sender.following)
            upkeep_share = await asyncio.to_thread(upkeep.share_done, sender.names)
            self._results.sent["Tidebook"] = steady._replace(upkeep_share=upkeep_share, worst_lag_s=max(lags))

    async def _measure_beside_services(self, measuring: Any) -> None:
        servers = {"Postgres": self._fleet.services.postgres, "Kafka": self._fleet.services.kafka}
        began = time.monotonic()
        machine_before = psutil.cpu_times()
        cpu_before = {name: usage.cpu_seconds(server.process.pid) for name, server in servers.items()}
        await measuring
        self._results.idle_share["Tidebook"] = _idle_share_since(machine_before)
        for name, server in servers.items():
            cores = (usage.cpu_seconds(server.process.pid) - cpu_before[name]) / (time.monotonic() - began)
            self._results.services[name] = cost.Cost(cores, usage.megabytes(server.process.pid), 0)

    # Failing over

    async def _fail(self, side: Side) -> None:
        # The changes of load take their revisions from the front.
        unused = (name for name in reversed(self._counts) if self._is_steady_at_one(name))
        if "restart" in self._cases:
            self._results.restarts_s[side.name] = [await self._restart(side, unused) for _ in range(RESTARTS)]
        if "takeover" in self._cases:
            trials = range(TAKEOVERS[side.name])
            self._results.takeovers_s[side.name] = [await self._take_over(side, unused) for _ in trials]

    def _is_steady_at_one(self, name: str) -> bool:
        return self._fleet.count(name) == 1 and self._fleet.load[name] == loads.load_for(1)

    async def _restart(self, side: Side, unused: Iterator[str]) -> float:
        sides.kill(side.process)
        raised = self._surge(unused)
        side.launch()
        with self._profiled(side, "failover-restart"):
            seconds = min(await raised)
        print(f"{side.name} decides again {seconds:.1f} s after a restart")
        await asyncio.sleep(_REST_S)
        return seconds

    async def _take_over(self, side: Side, unused: Iterator[str]) -> float:
        await side.add_standby()
        await asyncio.sleep(_REST_S if isinstance(side, Tidebook) else 0)
        side.hand_over()
        with self._profiled(side, "failover-takeover"):
            seconds = max(await self._surge(unused))
        print(f"Another process of {side.name} has taken over after {seconds:.1f} s")
        return seconds

    def _surge(self, unused: Iterator[str]) -> "asyncio.Future[list[float]]":
        """The seconds from now until each of the surging revisions has a count that its old load cannot explain."""
        began = time.monotonic()
        names = [next(unused) for _ in range(max(4, round(SURGING_SHARE * len(self._counts))))]
        self._fleet.load |= dict.fromkeys(names, loads.SURGE)
        return asyncio.gather(*(self._fleet.reached(name, 2, began) for name in names))


def _steady(used: cost.Cost, following: loads.Following) -> Steady:
    return Steady(used, following.share(time.monotonic()), median(following.delays or [0]))


def _idle_share_since(before: Any) -> float:
    after = psutil.cpu_times()
    idle_s = (after.idle - before.idle) + (after.iowait - before.iowait)
    return idle_s / (sum(after) - sum(before))

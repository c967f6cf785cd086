"""A process with the decider, relay and compactor keeps the 10,000 sent workloads of `fleet`. Another has the other
roles, for revisions at zero. Each workload gets more sources, up to 16, until the decider takes about half a core.
Its CPU time for each sample is then measured while it keeps up. For the next 60 s the input stays the same, and the
decider is let run, by SIGSTOP and SIGCONT, for only a part of every 40 ms: a third of the time that it was using. That
share is adjusted every 5 s, so that it stores a third of what is sent. Meanwhile a revision is woken every second,
over the stats socket. Then the decider is let go, and nothing else is done for it.
True lag is the age of the newest stored sample, in the partition that is furthest behind. The gauge is read as the
overload ends. A count is wrongly lowered if it falls below what the load needs, and below what each 60 s mean
of the last 5 s calls for.
"""

import asyncio
import itertools
import re
import time
from argparse import ArgumentParser, Namespace
from functools import partial
from statistics import fmean, median
from typing import Any, NamedTuple

from bench import activator, revisions, sent, sides, usage
from bench.confinement import confined
from bench.figure import Figure, against, at_least, at_most
from bench.revisions import Revisions, meanwhile
from tests.support.live import get
from tidebook.infra.store.reader import reading

OVERLOAD = 3
# At this load the decider's batches are large, its share of the time is not tiny, and it has room to catch up.
WANTED_CORES = 0.5
MOST_SOURCES = 16
CAUGHT_UP_S = 1
GIVE_UP_S = 300
EDGE_ROLES = "executor,watcher,scraper,prober,stats"
_STEP_S = 5


class _Mark(NamedTuple):
    """How far the decider has come."""

    at: float
    cpu_s: float
    lags: list[float]

    def stored_s(self, earlier: "_Mark") -> float:
        """How many seconds' worth of samples it has stored since then."""
        return (self.at - earlier.at) - (fmean(self.lags) - fmean(earlier.lags))

    def cores_needed(self, earlier: "_Mark") -> float:
        """The CPU time that a second's samples have taken since then."""
        return (self.cpu_s - earlier.cpu_s) / max(self.stored_s(earlier), 0.01)


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--workloads", type=int, default=10_000, help="that send samples (10000)")
    parser.add_argument("--sources", type=int, help="of each workload; by default, as many as take half a core")
    parser.add_argument("--warm-up", type=float, default=90, help="seconds until the first window is over (90)")
    parser.add_argument("--overload-seconds", type=int, default=60, metavar="N", help="how long it lasts (60)")
    usage.add_profile_option(parser)


def measure(options: Namespace) -> list[Figure]:
    return revisions.run(partial(_measure, options))


async def _measure(options: Namespace, fleet: Revisions) -> list[Figure]:
    sleepers = await fleet.create_sleepers(options.overload_seconds)
    with fleet.services.rig() as rig:
        decider = await asyncio.to_thread(rig.wait_for, rig.launch(sent.ROLES), 300)
        async with (
            sides.run_tidebook(fleet, rig, len(sleepers), roles=EDGE_ROLES) as edge,
            activator.connected(fleet, edge.stats_url) as waker,
        ):
            trial = _Trial(options, rig, decider)
            async with meanwhile(trial.sender.run()):
                await trial.warm_up()
                async with meanwhile(trial.sender.change_loads()):
                    figures = await trial.run(waker, sleepers)
    return figures


class _Trial:
    def __init__(self, options: Namespace, rig: Any, decider: Any) -> None:
        self.sender = sent.Sender(rig, options.workloads)
        self.sender.sources = options.sources or 1
        self._options = options
        self._rig = rig
        self._decider = decider
        self._true_lag = sent.TrueLag(rig)

    async def _mark(self) -> _Mark:
        lags = await self._true_lag.read()
        return _Mark(time.monotonic(), usage.cpu_seconds(self._decider.pid), lags)

    async def _cores_needed(self, seconds: float) -> float:
        before = await self._mark()
        await asyncio.sleep(seconds)
        return (await self._mark()).cores_needed(before)

    async def warm_up(self) -> None:
        began = time.monotonic()
        await self.sender.settle()
        # Part of the cost does not grow with the sources, so the first estimate falls short.
        for _ in range(0 if self._options.sources else 2):
            fitting = int(self.sender.sources * WANTED_CORES / await self._cores_needed(_STEP_S))
            # A source that fell silent would put its workload's load in doubt.
            self.sender.sources = max(self.sender.sources, min(fitting, MOST_SOURCES))
        await asyncio.sleep(max(0, began + self._options.warm_up - time.monotonic()))

    async def run(self, waker: activator.Activator, sleepers: list[str]) -> list[Figure]:
        pid = self._decider.pid
        usual_cores = await self._cores_needed(3 * _STEP_S)
        self.sender.wrongly_lowered = 0
        print(f"{self.sender.rate:,} samples a second take {usual_cores:.2f} cores. The overload begins.")
        async with confined(pid, min(usual_cores, 1) / OVERLOAD) as share:
            first = await self._mark()
            with usage.profiled(pid, self._options.profile, "overload"):
                async with meanwhile(self._keep_overloaded(share)), asyncio.TaskGroup() as group:
                    wakes = []
                    for name in sleepers:
                        wakes.append(group.create_task(waker.wake(name)))
                        await asyncio.sleep(1)
                last = await self._mark()
            true_before_s, gauge_s, true_after_s = await self._read_gauge()
            blamed = await asyncio.to_thread(self._count_blamed)
        let_go = await self._mark()
        catch_up_s = await self._catch_up()
        catching_up_us = 1e6 * (await self._mark()).cores_needed(let_go) / self.sender.rate
        wake_times = [wake.result() for wake in wakes]
        elapsed = last.at - first.at
        sample_us = [1e6 * cores / self.sender.rate for cores in (last.cores_needed(first), usual_cores)]
        # A confined process is slow to answer, and any true lag of that time would be right.
        gauge_ratio = gauge_s / median([true_before_s, gauge_s, true_after_s])
        return [
            at_most("slowest wake", max(wake_times), "s", 1),
            Figure("wake, p50", median(wake_times), "s"),
            at_most("counts wrongly lowered", self.sender.wrongly_lowered, "", 0),
            at_most("workloads whose source is said to be silent", blamed, "", 0),
            *against("CPU for each sample while behind", *sample_us, "µs", 1, "itself while not behind"),
            Figure("CPU for each sample while catching up", catching_up_us, "µs"),
            at_most("time to catch up unaided", catch_up_s, "s", GIVE_UP_S),
            Figure(
                "lag gauge, against the true lag, within a tenth", gauge_ratio, "times", 1, 0.9 <= gauge_ratio <= 1.1
            ),
            Figure("lag gauge", gauge_s, "s"),
            Figure("true lag as the gauge was asked for", true_before_s, "s"),
            Figure("true lag as it was given", true_after_s, "s"),
            Figure("samples sent", self.sender.rate, "a second"),
            at_least("samples sent for each that was stored", elapsed / max(last.stored_s(first), 0.01), "times", 2.7),
            Figure("CPU that the decider was given", (last.cpu_s - first.cpu_s) / elapsed, "cores"),
            at_most("lag before the overload", max(first.lags), "s", 2 * CAUGHT_UP_S),
        ]

    async def _keep_overloaded(self, share: Any) -> None:
        """How much a decider takes for its time changes with its batches, and with how often it is stopped."""
        before = await self._mark()
        while True:
            await asyncio.sleep(_STEP_S)
            now = await self._mark()
            excess = OVERLOAD * now.stored_s(before) / (now.at - before.at)
            share.value = min(1.0, share.value / min(max(excess, 0.8), 2))
            before = now

    async def _read_gauge(self) -> tuple[float, float, float]:
        """The true lag, then the gauge, then the true lag again."""
        before = max(await self._true_lag.read())
        _, text = await asyncio.to_thread(get, self._decider.admin, "/metrics", GIVE_UP_S)
        after = max(await self._true_lag.read())
        gauge = max(map(float, re.findall(r"^tidebook_lag_seconds\S* (\S+)", text, re.MULTILINE)), default=0)
        return before, gauge, after

    def _count_blamed(self) -> int:
        """Every source has gone on sending, so any word of an outage is false."""
        names = set(self.sender.names)
        with reading(self._rig.database) as reader:
            holds = [status.hold for status in reader.statuses() if status.workload in names]
        return sum(hold in ("no_data", "partial_data", "silent_source") for hold in holds)

    async def _catch_up(self) -> float:
        """If it never does, a little more than GIVE_UP_S."""
        began = time.monotonic()
        for look in itertools.count():
            lag = max(await self._true_lag.read())
            if lag <= CAUGHT_UP_S or time.monotonic() - began > GIVE_UP_S:
                break
            if look % 10 == 0:
                print(f"Catching up: {lag:.1f} s behind")
            await asyncio.sleep(1)
        return time.monotonic() - began

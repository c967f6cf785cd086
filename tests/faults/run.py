"""One seed's run: the real roles in four processes, under faults, and then in calm until all has settled."""

import asyncio
import math
from collections import Counter
from contextlib import suppress
from functools import partial
from hashlib import sha256
from random import Random
from typing import NamedTuple
from urllib.parse import parse_qsl

import structlog
from msgspec.structs import replace

from tests.faults.bus import Broker, Client
from tests.faults.cluster import Cluster, View
from tests.faults.machine import START, Broken, Dice, Loop, Process
from tests.faults.rules import Rules
from tests.faults.store import Connection, MemoryLog
from tests.faults.traffic import Traffic
from tidebook.consumers.decider.decider import Decider
from tidebook.consumers.executor import Executor
from tidebook.consumers.gateway.router import Router
from tidebook.consumers.pools.leader import PoolLeader
from tidebook.consumers.relay import Relay
from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import follow_commands
from tidebook.consumers.scraper.scraper import Scraper
from tidebook.consumers.watcher import Watcher
from tidebook.domain.autoscaler import setting_keys
from tidebook.domain.commands import Probe
from tidebook.domain.observations import ProbeReport
from tidebook.domain.pool.observations import Function, PoolSettings
from tidebook.domain.target import Target
from tidebook.infra.bus.base import COMMANDS, EVENTS, INPUT_TOPICS
from tidebook.infra.fission import executor_api as api
from tidebook.infra.platform.pools import LivePool
from tidebook.infra.platform.workloads import MetricSource, Workload
from tidebook.infra.runtime import backoff
from tidebook.infra.runtime.clock import LASTS_S

FAULTS_S, SETTLE_S = 30, 200
TARGET, LEASE_S, DAY_S = 2, 6.0, 86400
SETTINGS = {"window": "6s", "target": str(TARGET), "target-utilization-percentage": "100"}
LOADS = 0, 1, 5, 7
WORKLOADS, POOL = ("shop/cart", "shop/search"), "pool:shop/python"
PROCESSES = "book-0", "book-1", "edge-0", "edge-1"


class Outcome(NamedTuple):
    faults: Counter
    events: int
    # Of every event's hash.
    digest: str


def run(seed, log=None):
    """Raises Broken."""
    backoff.random.seed(seed)
    loop, before = Loop(), structlog.get_config()
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("critical"))
    main = loop.create_task(System(Dice(seed), log or MemoryLog()).run())
    main.add_done_callback(lambda _: loop.stop())
    try:
        loop.run_forever()
        broken, loop.broken = loop.broken, "it is over"
        while tasks := asyncio.all_tasks(loop):
            for task in tasks:
                task.cancel()
            loop.call_soon(loop.stop)
            loop.run_forever()
    finally:
        loop.close()
        structlog.configure(**before)
    if broken:
        raise Broken(f"seed {seed}, {broken}")
    return main.result()


class System:
    def __init__(self, dice, log):
        self.dice, self.log, self.processes, self.bells = dice, log, {}, []
        self.callers, self.jumps, self.clocks_right_since = [], Counter(), 0.0

    async def run(self):
        dice, self.loop, self.rules = self.dice, asyncio.get_running_loop(), Rules()
        self.broker = Broker(lambda: START + self.loop.now, dice)
        self.broker.on_message = self.rules.sent
        self.cluster = Cluster(dice, self.rules, [self._workload(name) for name in WORKLOADS], self._pool())
        self.traffic = Traffic(dice, self.cluster, self._edges)
        for name in PROCESSES:
            self._start(name)
        watching = self.loop.create_task(self._watch_counts())
        lasting = [self.loop.create_task(fault()) for fault in (self._jump, self._restore) if dice.random() < 0.3]
        try:
            await self._trouble(FAULTS_S)
            await asyncio.gather(*lasting)
            await self._settle()
            self.rules.replay()
        finally:
            for process in self.processes.values():
                process.alive = False
            watching.cancel()
        hashes = [entry.hash for _, chain in sorted(self.rules.entries.items()) for entry in chain]
        return Outcome(dice.injected, len(hashes), sha256("".join(hashes).encode()).hexdigest())

    async def _trouble(self, seconds):
        self.dice.active, end = True, self.loop.now + seconds
        while self.loop.now < end:
            await asyncio.sleep(self.dice.expovariate(1.5))
            self._happen()
        self.dice.active, self.traffic.scrapes_fail_until = False, 0
        for process in self.processes.values():
            process.skew = 0.0

    def _change_loads(self):
        for name, callers in self.traffic.callers.items():
            self.traffic.set(name, self.dice.choice([load for load in LOADS if load != len(callers)]))

    def _workload(self, name):
        choices = {
            "scale-to-zero-grace-period": self.dice.choice(["1s", "3s"]),
            "target-burst-capacity": self.dice.choice(["0", "-1", "4"]),
            "policy": self.dice.choice(["standard", "standard", "adaptive"]),
        }
        settings, target = setting_keys.parse(SETTINGS | choices), Target("uid", self.dice.randrange(3))
        workload = Workload(name=name, settings=settings, executor="cluster", target=target)
        gauge = MetricSource(format="prometheus", concurrency=("in_flight",))
        # The first is scraped, and the gateway measures the other.
        return replace(workload, load_from="pods", metrics=gauge) if name == WORKLOADS[0] else workload

    def _pool(self):
        dice, brief = self.dice, {"version": "1", "idle_timeout": 3.0, "timeout": LEASE_S, "start_timeout": 15.0}
        functions = [
            Function(name="shop/a", max_pods=2, requests_per_pod=dice.randint(1, 3), **brief),
            Function(name="shop/b", max_pods=3, once_only=dice.random() < 0.3, **brief),
            Function(name="shop/broken", **brief),
        ]
        sizes = {"min_size": dice.randint(0, 2), "max_size": dice.randint(2, 4), "size_window": 8.0}
        return LivePool(
            name=POOL,
            settings=PoolSettings(runtime="1", keep_failed=3.0, **sizes),
            executor="cluster",
            filler="the pool",
            target=Target("uid", sizes["min_size"]),
            functions={function.name: function for function in functions},
        )

    def _start(self, name):
        def on_crash(_):
            self.loop.call_later(self.dice.choice([0.5, 2, 8]), self._start, name)

        self.processes[name] = process = Process(name, self.dice, self.jumps, on_crash)
        bus, clock = Client(self.broker, process), process.clock
        if name.startswith("book"):
            log = Connection(self.log, self.bells, self.rules)
            roles = {
                "decider": lambda beat: Decider(log, log.reading, bus, clock, name, log.bell.set).run(beat),
                "relay": Relay(log, bus).run,
            }
        else:
            view = process.view = View(self.cluster, process)
            reporter = process.reporter = Reporter(bus)
            process.router = Router(view, reporter, clock, name)
            leader = process.leader = PoolLeader(view, reporter, clock, Random(self.dice.random()), name, self._post)
            roles = {
                "reports": reporter.run,
                "gateway": process.router.run,
                "pools": leader.run,
                "keeper": partial(leader.take_share, bus),
                "executor": Executor(view, bus, reporter, clock).run,
                "watcher": Watcher(view.inventory, bus, reporter, clock).run,
                "scraper": Scraper(view, bus, reporter, clock, Random(self.dice.random()), lambda: self.traffic).run,
                "prober": partial(follow_commands, bus, "prober", partial(self._probe, process)),
            }
        for role in roles.items():
            process.keep_running(*role)

    def _probe(self, process, command):
        if isinstance(command, Probe):
            ok = self.cluster.objects[command.workload].proxying
            process.reporter.report(
                ProbeReport(workload=command.workload, at=process.clock(), version=command.version, ok=ok)
            )

    def _edges(self):
        return [process for name, process in self.processes.items() if name.startswith("edge") and process.alive]

    async def _watch_counts(self):
        while True:
            await asyncio.sleep(1)
            green = all(process.is_green for process in self.processes.values())
            for name, callers in self.traffic.callers.items():
                wanted = math.ceil(len(callers) / TARGET) if self.traffic.can_be_measured(name) else None
                # `adaptive` may keep an idle pod for as long as it has learnt to.
                kept = wanted == 0 and self.cluster.objects[name].settings.policy == "adaptive"
                ordered = self.cluster.objects[name].target.replicas
                self.rules.watch_count(name, None if kept and ordered == 1 else wanted, ordered, green)
            if any(abs(process.off_s) > 2 for process in self.processes.values()):
                self.rules.forgive_samples()
                self.clocks_right_since = self.loop.now

    async def _jump(self):
        """The clock of every machine, or of one, is wrong for a moment or for long enough to be believed."""
        dice = self.dice
        await asyncio.sleep(dice.uniform(0, FAULTS_S))
        names = dice.choice([PROCESSES, PROCESSES, [dice.choice(PROCESSES)]])
        off_s, lasting_s = dice.choice([-1, 1]) * dice.choice([100, DAY_S, 365 * DAY_S]), dice.choice([3, 35, 60])
        dice.injected[f"clock jump {'ahead' if off_s > 0 else 'back'}"] += 1
        self.rules.clocks_have_jumped = True
        self.jumps.update(dict.fromkeys(names, off_s))
        self.loop.call_later(lasting_s, self.jumps.clear)
        if lasting_s > LASTS_S:
            # The load changes as the wrong time is believed, and there are faults as the right one is.
            await asyncio.sleep(LASTS_S + 1)
            self._change_loads()
            await asyncio.sleep(lasting_s - 6)
            if dice.random() < 0.5:
                await self._trouble(10)
        await asyncio.sleep(6)
        self._change_loads()

    async def _restore(self):
        await asyncio.sleep(self.dice.uniform(1, FAULTS_S / 2))
        dumps = self.log.dump(), self.rules.dump()
        await asyncio.sleep(self.dice.uniform(1, FAULTS_S / 2))
        self.dice.injected["restore"] += 1
        self.log.restore(dumps[0])
        self.rules.restore(dumps[1])
        if self.broker.generations or self.rules.clocks_have_jumped:
            self.rules.forgive_samples()
        for process in self.processes.values():
            process.cut_off.add("store")

    async def _post(self, address, path, body):
        """A call to a process's executor API. It hangs while that process is stalled, and breaks if it dies."""
        process, (route, _, query) = self.processes[address], path.partition("?")

        async def answer():
            await asyncio.sleep(max(0.001, process.stalled_until - self.loop.now))
            return await process.leader.answer(route, dict(parse_qsl(query)), body)

        if not process.alive:
            return None
        answering = process.spawn(answer())
        try:
            await asyncio.wait([answering])
        finally:
            answering.cancel()
        return None if answering.cancelled() else answering.result()

    async def _call(self, function, patience):
        """As Fission's router does. Returns the status."""

        def post(path, body):
            return self._post(self.dice.choice(["edge-0", "edge-1"]), path.replace(f"{api.PASSED_ON}=1", ""), body)

        leader, answer, lease_ends = self.processes.get(self.cluster.pool.leader), None, self.loop.now + LEASE_S - 1
        with suppress(TimeoutError):
            answer = await asyncio.wait_for(post(*api.acquisition(api.Ask(POOL, function))), patience)
        if answer is None or answer[0] != 200:
            return answer and answer[0]
        self.rules.served(pod := answer[1], function)
        # A slot that another process gave, while the keeper was away, is protected only once it has been reported.
        counted = leader is self.processes.get(self.cluster.pool.leader) and leader and leader.alive
        if pod in self.cluster.frozen:
            await asyncio.sleep(LEASE_S)
            await post(*api.timed_out(function, pod))
            await post(*api.release(function, pod))
            return 504
        duration = self.dice.uniform(0, 2)
        counted = bool(counted and leader.leader._slots[POOL]._oldest(pod)) and self.loop.now + duration < lease_ends
        self.rules.requests[pod] += counted
        await asyncio.sleep(duration)
        self.rules.requests[pod] -= counted
        await post(*api.release(function, pod))
        return 200

    def _happen(self):
        dice, cluster, now = self.dice, self.cluster, self.loop.now
        pool, process = cluster.pool, dice.choice(list(self.processes.values()))
        weights = {"load": 8, "call": 12, "rebalance": 3, "clock step": 2, "outage": 1, "scrape outage": 1.5}
        weights |= {"pod lost": 1, "pod frozen": 1, "drift": 1, "new code": 1, "new runtime": 1, "topic deleted": 0.3}
        (what,) = dice.choices(list(weights), list(weights.values()))
        if what == "load":
            self.traffic.set(dice.choice(WORKLOADS), dice.choice([0, *LOADS]))
        elif what == "call":
            function = dice.choices(list(pool.functions), [5, 5, 1])[0]
            for _ in range(dice.choice([1, 1, 4])):
                self.callers.append(self.loop.create_task(self._call(function, dice.choice([0.1, 2, 20, 20]))))
        elif what == "new code":
            function = pool.functions[dice.choice(["shop/a", "shop/b"])]
            changed = replace(function, version=str(int(function.version) + 1))
            cluster.change(POOL, functions=pool.functions | {function.name: changed})
        elif what == "new runtime":
            cluster.change(POOL, settings=replace(pool.settings, runtime=str(int(pool.settings.runtime) + 1)))
        elif what == "outage":
            dice.outage(dice.choice(["store", "bus", "cluster"]), now + dice.uniform(1, 10))
        else:
            dice.injected[what] += 1
        if what == "rebalance":
            self.broker.rebalance(
                dice.choice(["decider", "decider", "relay", "executor", "watcher", "keeper", "scraper"])
            )
        elif what == "clock step":
            process.skew = dice.uniform(-1, 1)
        elif what == "scrape outage":
            self.traffic.scrapes_fail_until = now + dice.uniform(3, 20)
        elif what == "topic deleted":
            self.broker.delete(dice.choice([*INPUT_TOPICS, COMMANDS, EVENTS]))
            self.rules.forgive_samples()
        elif what == "pod frozen":
            pods = [(name, pod.name) for name in WORKLOADS for pod in cluster.objects[name].ready]
            if pods := pods + [(POOL, name) for name, pod in pool.pods.items() if pod.view.loads]:
                cluster.freeze(*dice.choice(pods), dice.uniform(5, 30))
        elif what == "pod lost" and pool.pods:
            cluster.remove(dice.choice(list(pool.pods)))
        elif what == "drift":
            name = dice.choice([*WORKLOADS, POOL])
            cluster.change(name, target=replace(cluster.objects[name].target, replicas=dice.randrange(5)))

    async def _settle(self):
        await asyncio.gather(*self.callers)
        for name in WORKLOADS:
            if self.cluster.objects[name].settings.policy == "adaptive":
                # It may keep an idle pod for as long as it has learnt to.
                self.traffic.set(name, len(self.traffic.callers[name]) or 1)
        served, deadline = None, self.loop.now + SETTLE_S
        while cause := self._unsettled() or ("a call fails" if served != 200 else ""):
            self.rules.hold(self.loop.now < deadline, f"it does not settle: {cause}")
            if served != 200 and len(self._edges()) == 2:
                served = await self._call("shop/a", 20)
            await asyncio.sleep(1)

    def _unsettled(self):
        if self.loop.now < self.clocks_right_since + 5 or not all(each.is_green for each in self.processes.values()):
            return f"health is {[process.health.states() for process in self.processes.values()]}"
        for name, callers in self.traffic.callers.items():
            workload, wanted = self.cluster.objects[name], math.ceil((load := len(callers)) / TARGET)
            orders = [entry.event() for entry in self.rules.entries[name][::-1] if '"at_least"' in entry.payload][:1]
            if not (
                len(workload.ready) == workload.target.replicas == wanted and orders and orders[0].replicas == wanted
            ):
                return f"{name} has {workload.target.replicas} pods for a load of {load}"
        pool = self.cluster.pool
        views = [view for view, *_ in pool.pods.values()]
        if any(view.loads or view.retired or not view.ready for view in views) or len(views) != pool.settings.min_size:
            return f"the pool has {views}"
        return self.rules.unsettled()

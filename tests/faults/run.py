"""One seed's run: the real roles in four processes, under faults, and then in calm until all has settled.

What a seed does depends on the exact order of awaits, timers and dice rolls, here and in the roles.
"""

import asyncio
import math
from collections import Counter
from contextlib import suppress
from functools import partial
from hashlib import sha256
from random import Random
from typing import NamedTuple
from urllib.parse import parse_qsl

from msgspec.structs import replace

from tests.faults.bus import Broker, Client
from tests.faults.cluster import Cluster, View
from tests.faults.machine import START, Dice, Loop, Process
from tests.faults.rules import Rules
from tests.faults.signals import Signals
from tests.faults.store import Connection, MemoryLog
from tests.faults.traffic import Traffic
from tests.faults.workloads import LEASE_S, POOL, TARGET, WORKER, WORKLOADS, draw_pool, draw_worker, draw_workload
from tidebook.consumers.decider.decider import Decider
from tidebook.consumers.executor import Executor
from tidebook.consumers.gateway.router import Router
from tidebook.consumers.poller.poller import Poller
from tidebook.consumers.pools.leader import PoolLeader
from tidebook.consumers.relay import Relay
from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import follow_commands
from tidebook.consumers.scraper.scraper import Scraper
from tidebook.consumers.shortcut import Shortcut
from tidebook.consumers.watcher import Watcher
from tidebook.domain.commands import Probe
from tidebook.domain.observations import ProbeReport
from tidebook.infra.bus.base import COMMANDS, EVENTS, INPUT_TOPICS
from tidebook.infra.fission import executor_api as api
from tidebook.infra.runtime import backoff
from tidebook.infra.runtime.clock import LASTS_S

FAULTS_S = 30
# Time for a panic to end, and for the streams to begin their leaps.
CALM_S = 25
SETTLE_S = 200
DAY_S = 86400
LOADS = 0, 1, 5, 7
# The first two run the roles that use the log. The edges run all the others, and in some runs those too.
PROCESSES = "log-0", "log-1", "edge-0", "edge-1"


class Outcome(NamedTuple):
    faults: Counter
    events: int
    # A digest of every event's hash.
    digest: str


def run(seed, log=None):
    """Raises Broken."""
    backoff.random.seed(seed)
    return Loop().run_seed(seed, System(Dice(seed), log or MemoryLog()).run())


class System:
    jump_chance = 0.3

    def __init__(self, dice, log):
        self.dice = dice
        self.log = log
        self.processes = {}
        self.bells = []
        # Commands then go straight from a decider to the executor in its process.
        self.edges_decide = dice.random() < 0.3
        self.callers = []
        # How far the wall clock of each process is off.
        self.jumps = Counter()
        self.clocks_right_since = 0.0

    async def run(self):
        dice = self.dice
        self.loop = asyncio.get_running_loop()
        self.rules = Rules()
        self.broker = Broker(lambda: START + self.loop.now, dice)
        self.broker.on_message = self.rules.sent
        workloads = [*(draw_workload(dice, name) for name in WORKLOADS), draw_worker(dice)]
        self.cluster = Cluster(dice, self.rules, workloads, draw_pool(dice))
        self.signals = Signals(dice)
        self.traffic = Traffic(dice, self.cluster, self._edges)
        for name in PROCESSES:
            self._start(name)
        watching = self.loop.create_task(self._watch_counts())
        if dice.steady:
            self._change_loads()
            await asyncio.sleep(CALM_S)
        chances = {self._jump: self.jump_chance, self._restore: 0.3}
        lasting = [self.loop.create_task(fault()) for fault, chance in chances.items() if dice.random() < chance]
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
        self.dice.active = True
        end = self.loop.now + seconds
        while self.loop.now < end:
            await asyncio.sleep(self.dice.expovariate(1.5))
            self._happen()
        self.dice.active = False
        self.traffic.scrapes_fail_until = 0
        self.signals.heal()
        for process in self.processes.values():
            process.skew = 0.0

    def _change_loads(self):
        self.signals.change()
        for name, callers in self.traffic.callers.items():
            self.traffic.set(name, self.dice.choice([load for load in LOADS if load != len(callers)]))

    def _start(self, name):
        def on_crash(_):
            self.loop.call_later(self.dice.choice([0.5, 2, 8]), self._start, name)

        self.processes[name] = process = Process(name, self.dice, self.jumps, on_crash)
        process.shortcut = Shortcut(process.clock)
        roles = self._log_roles(process) if name.startswith("log") else self._edge_roles(process)
        if name.startswith("edge") and self.edges_decide:
            roles |= self._log_roles(process, process.executor.offer)
        for role_name, role in roles.items():
            process.keep_running(role_name, role)

    def _log_roles(self, process, *offer):
        bus = Client(self.broker, process)
        log = Connection(self.log, self.bells, self.rules)
        relay = Relay(log, bus, *offer)
        log.is_published_here = relay.publishes
        return {
            "decider": lambda beat: Decider(
                log, log.reading, bus, process.clock, process.name, relay.take, process.shortcut
            ).run(beat),
            "relay": relay.run,
        }

    def _edge_roles(self, process):
        bus = Client(self.broker, process)
        clock = process.clock
        view = process.view = View(self.cluster, process, self.signals)
        reporter = process.reporter = Reporter(bus, process.shortcut.offer)
        process.executor = Executor(view, bus, reporter, clock)
        process.router = Router(view, reporter, clock, process.name)
        process.leader = PoolLeader(view, reporter, clock, Random(self.dice.random()), process.name, self._post)
        return {
            "reports": reporter.run,
            "gateway": process.router.run,
            "pools": process.leader.run,
            "keeper": partial(process.leader.take_share, bus),
            "executor": process.executor.run,
            "watcher": Watcher(view.inventory, bus, reporter, clock).run,
            "scraper": Scraper(view, bus, reporter, clock, Random(self.dice.random()), lambda: self.traffic).run,
            "poller": Poller(
                view, bus, reporter, clock, Random(self.dice.random()), lambda _: self.signals, lambda: self.traffic
            ).run,
            "prober": partial(follow_commands, bus, "prober", partial(self._probe, process)),
        }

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
            self.rules.watch_count(WORKER, self.signals.wanted, self.cluster.objects[WORKER].target.replicas, green)
            if any(abs(process.off_s) > 2 for process in self.processes.values()):
                self.rules.forgive_samples()
                self.clocks_right_since = self.loop.now

    async def _jump(self):
        """The clock of every machine, or of one, is wrong for a moment or for long enough to be believed."""
        dice = self.dice
        await asyncio.sleep(dice.uniform(0, FAULTS_S))
        names = dice.choice([PROCESSES, PROCESSES, [dice.choice(PROCESSES)]])
        off_s = dice.choice([-1, 1]) * dice.choice([100, DAY_S, 365 * DAY_S])
        lasting_s = dice.choice([3, 35, 60])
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
        log_dump = self.log.dump()
        rules_dump = self.rules.dump()
        await asyncio.sleep(self.dice.uniform(1, FAULTS_S / 2))
        self.dice.injected["restore"] += 1
        self.log.restore(log_dump)
        self.rules.restore(rules_dump)
        if self.broker.generations or self.rules.clocks_have_jumped:
            self.rules.forgive_samples()
        for process in self.processes.values():
            process.cut_off.add("store")

    async def _post(self, address, path, body):
        """A call to a process's executor API. It hangs while that process is stalled, and breaks if it dies."""
        process = self.processes[address]
        route, _, query = path.partition("?")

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

    async def _call(self, function, patience_s):
        """As Fission's router does. Returns the status."""

        def post(path, body):
            return self._post(self.dice.choice(["edge-0", "edge-1"]), path.replace(f"{api.PASSED_ON}=1", ""), body)

        leader_process = self.processes.get(self.cluster.pool.leader)
        lease_ends = self.loop.now + LEASE_S - 1
        answer = None
        with suppress(TimeoutError):
            answer = await asyncio.wait_for(post(*api.acquisition(api.SlotRequest(POOL, function))), patience_s)
        if answer is None:
            return None
        status, pod = answer
        if status != 200:
            return status
        self.rules.served(pod, function)
        if pod in self.cluster.frozen:
            await asyncio.sleep(LEASE_S)
            await post(*api.timed_out(function, pod))
            await post(*api.release(function, pod))
            return 504
        duration = self.dice.uniform(0, 2)
        # A slot that another process gave, while the leader was away, is protected only once it has been reported.
        protected = self._leader_has_lease(leader_process, pod) and self.loop.now + duration < lease_ends
        if protected:
            self.rules.requests[pod] += 1
        await asyncio.sleep(duration)
        if protected:
            self.rules.requests[pod] -= 1
        await post(*api.release(function, pod))
        return 200

    def _leader_has_lease(self, process, pod):
        still_leads = process and process.alive and process is self.processes.get(self.cluster.pool.leader)
        return bool(still_leads and process.leader._slots[POOL].is_leased(pod))

    def _happen(self):
        dice = self.dice
        cluster = self.cluster
        pool = cluster.pool
        process = dice.choice(list(self.processes.values()))
        match dice.happening():
            case "load":
                self.traffic.set(dice.choice(WORKLOADS), dice.choice([0, *LOADS]))
            case "signal":
                self.signals.change()
            case "source outage":
                self.signals.fail()
            case "call":
                function = dice.choices(list(pool.functions), [5, 5, 1])[0]
                for _ in range(dice.choice([1, 1, 4])):
                    self.callers.append(self.loop.create_task(self._call(function, dice.choice([0.1, 2, 20, 20]))))
            case "new code":
                function = pool.functions[dice.choice(["shop/a", "shop/b"])]
                changed = replace(function, version=str(int(function.version) + 1))
                cluster.change(POOL, functions=pool.functions | {function.name: changed})
            case "new runtime":
                cluster.change(POOL, settings=replace(pool.settings, runtime=str(int(pool.settings.runtime) + 1)))
            case "outage":
                dice.outage(dice.choice(["store", "bus", "cluster"]), self.loop.now + dice.uniform(1, 10))
            case "slow decider":
                # Some five records come each second, so this is up to four times what one decider can take.
                record_s, until = dice.uniform(0.2, 0.8), self.loop.now + dice.uniform(5, 25)
                for each in self.processes.values():
                    each.record_s, each.slow_until = record_s, until
            case "rebalance":
                groups = ["decider", "decider", "relay", "executor", "watcher", "keeper", "scraper", "poller"]
                self.broker.rebalance(dice.choice(groups))
            case "clock step":
                process.skew = dice.uniform(-1, 1)
            case "scrape outage":
                self.traffic.scrapes_fail_until = self.loop.now + dice.uniform(3, 20)
            case "topic deleted":
                self.broker.delete(dice.choice([*INPUT_TOPICS, COMMANDS, EVENTS]))
                self.rules.forgive_samples()
            case "pod frozen":
                pods = [(name, pod.name) for name in WORKLOADS for pod in cluster.objects[name].ready]
                pods += [(POOL, name) for name, pod in pool.pods.items() if pod.view.loads]
                if pods:
                    cluster.freeze(*dice.choice(pods), dice.uniform(5, 30))
            case "pod lost" if pool.pods:
                cluster.remove(dice.choice(list(pool.pods)))
            case "drift":
                name = dice.choice([*WORKLOADS, WORKER, POOL])
                cluster.change(name, target=replace(cluster.objects[name].target, replicas=dice.randrange(5)))

    async def _settle(self):
        await asyncio.gather(*self.callers)
        for name in WORKLOADS:
            if self.cluster.objects[name].settings.policy == "adaptive":
                # It may keep an idle pod for as long as it has learnt to.
                self.traffic.set(name, len(self.traffic.callers[name]) or 1)
        deadline = self.loop.now + SETTLE_S
        call_works = False
        while cause := self._unsettled() or ("" if call_works else "a call fails"):
            self.rules.hold(self.loop.now < deadline, f"it does not settle: {cause}")
            if not call_works and len(self._edges()) == 2:
                call_works = await self._call("shop/a", 20) == 200
            await asyncio.sleep(1)

    def _unsettled(self):
        """What has yet to settle, or "" if all has."""
        green = all(process.is_green for process in self.processes.values())
        if self.loop.now < self.clocks_right_since + 5 or not green:
            return f"health is {[process.health.states() for process in self.processes.values()]}"
        needs = {name: math.ceil(len(callers) / TARGET) for name, callers in self.traffic.callers.items()}
        for name, wanted in (needs | {WORKER: self.signals.wanted}).items():
            workload = self.cluster.objects[name]
            if not len(workload.ready) == workload.target.replicas == self.rules.last_ordered(name) == wanted:
                return f"{name} has {workload.target.replicas} pods, and needs {wanted}"
        pool = self.cluster.pool
        views = [view for view, *_ in pool.pods.values()]
        if any(view.loads or view.retired or not view.ready for view in views) or len(views) != pool.settings.min_size:
            return f"the pool has {views}"
        return self.rules.unsettled()

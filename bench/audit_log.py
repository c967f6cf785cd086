"""Builds the log that `audit` measures: a day that the production code decides, and copies of it."""

import heapq
import itertools
import math
from random import Random

from sqlalchemy import text

from tests.support.pool_world import POOL, PoolWorld
from tests.support.world import START
from tidebook.consumers.compactor import PERIOD_S, Ages, compact
from tidebook.consumers.decider.early_messages import Origin
from tidebook.consumers.decider.partition import Partition
from tidebook.domain import target as targets
from tidebook.domain.autoscaler import setting_keys
from tidebook.domain.commands import Probe, Scale, command_for
from tidebook.domain.observations import CommandResult, Declaration, PodsReport, ProbeReport, Sample, rounded
from tidebook.domain.stream import Input
from tidebook.infra.store import schema
from tidebook.infra.store.writer import Writer

# The first is only scraped, and so has one sample a second. The others have a gateway in their path too.
SCRAPED, PROXIED, SLEEPY = "bench/scraped", "bench/proxied", "bench/sleepy"
NAMES = SCRAPED, PROXIED, SLEEPY, POOL
# With the default 8 partitions, this is a fleet of 10,000.
NEIGHBOURS = 1250


class Workload:
    """Its load, its executor, and pods that take 2 s to start."""

    def __init__(self, fleet, name, level, settings):
        self.fleet, self.name, self.level, self.random = fleet, name, level, Random(name)
        self.target, self.ready, self.wander, self.busy_until, self.samples = targets.Target(name, 1), 1, 0.0, 0.0, 0
        self.tell(Declaration, settings=setting_keys.parse({"target": "10"} | settings), executor="cluster")
        self.report()
        fleet.later(self.random.random(), self.sample)

    def tell(self, kind, **fields):
        # Reports carry the clock's full precision, as the real ones do.
        fields.setdefault("at", self.fleet.now)
        self.fleet.partition.take(kind(workload=self.name, **fields), Origin("bench", 0))

    def report(self):
        target = self.target
        self.ready = min(self.ready, target.replicas)
        seen = {"uid": target.uid, "fence": target.fence, "proxying": target.mode == "Proxy"}
        self.tell(PodsReport, replicas=target.replicas, ready=self.ready, **seen)

    def started(self, count):
        self.ready = max(self.ready, count)
        self.report()

    def execute(self, command):
        if isinstance(command, Probe):
            self.tell(ProbeReport, version=command.version, ok=True)
        elif isinstance(command, Scale):
            outcome, self.target, detail = targets.apply(command, self.target, self.fleet.now)
            self.tell(CommandResult, fence=command.fence, outcome=outcome, detail=detail)
            self.report()
            if self.target.replicas > self.ready:
                self.fleet.later(self.random.uniform(1.5, 2.5), self.started, self.target.replicas)

    def load(self, now):
        random = self.random
        if self.name == SLEEPY:
            if now > self.busy_until and random.random() < 1 / 150:
                self.busy_until = now + random.uniform(5, 60)
            if now > self.busy_until:
                return 0.0
        self.wander += random.gauss(0, 0.02) - self.wander / 200
        return self.level * math.exp(self.wander + 0.3 * math.sin(now / 86400 * math.tau) + random.gauss(0, 0.15))

    def sample(self, due=None):
        """Each is taken up to 20 ms late, and reaches the decider up to 100 ms after that."""
        random, due = self.random, due or self.fleet.now - 0.12
        at, load = round(due + random.uniform(0, 0.02), 3), self.load(due)
        proxied = self.target.mode == "Proxy" and self.name != SCRAPED

        def measured():
            concurrency, rps = rounded(load * random.gauss(1, 0.03)), rounded(load * random.gauss(10, 1))
            return {"at": at, "concurrency": concurrency, "rps": rps}

        if self.target.replicas:
            seen = measured() if self.ready else {"at": at, "concurrency": 0.0, "rps": 0.0}
            seen |= {f"proxied_{name}": seen[name] * proxied for name in ("concurrency", "rps")}
            self.tell(Sample, source="scraper", pods=self.ready, sampled=min(self.ready, 3), **seen)
            self.samples += 1
        if proxied and load:
            seen = measured()
            self.tell(Sample, source="gateway", gateway=True, queued=seen["concurrency"] * (not self.ready), **seen)
            self.samples += 1
        self.fleet.later(due + 1.02 + random.uniform(0, 0.1) - self.fleet.now, self.sample, due + 1)


class Fleet:
    """The production partition and writer, on a virtual clock."""

    def __init__(self, database):
        self.writer, self.now, self._due, self._order, self._handled = Writer(database), START, [], itertools.count(), 0
        self.writer.open_partitions(2)
        self.partition = Partition(self.writer.claim(1, "bench"), {}, set(), "bench")
        self.partition.advance(self.now)
        made = [
            Workload(self, SCRAPED, 50, {"target-burst-capacity": "0"}),
            Workload(self, PROXIED, 50, {}),
            Workload(self, SLEEPY, 12, {}),
        ]
        self.workloads = {each.name: each for each in made}

    def later(self, seconds, action, *arguments):
        heapq.heappush(self._due, (self.now + seconds, next(self._order), action, arguments))

    def run_until(self, end):
        while self._due[0][0] <= end:
            self.now, _, action, arguments = heapq.heappop(self._due)
            self.partition.advance(self.now)
            action(*arguments)
            entries = self.partition.changes.entries
            for entry in entries[self._handled :]:
                if command := command_for(entry.workload, entry.version, entry.at, entry.event()):
                    self.later(0.02, self.workloads[entry.workload].execute, command)
            self._handled = len(entries)

    def commit(self):
        self.partition.head, self._handled = self.writer.commit([self.partition.prepare_commit()])[1], 0

    def share(self, seconds):
        """Goes on with ten commits a second, which also hold a sample a second of each neighbour. Returns those."""
        random, start, each = Random(1), self.now, NEIGHBOURS // 10
        for tenth in range(seconds * 10):
            self.run_until(now := round(start + (tenth + 1) / 10, 3))
            for number in range(tenth % 10 * each, (tenth % 10 + 1) * each):
                name, load = f"bench/neighbour-{number}", random.uniform(30, 70)
                seen = {"concurrency": round(load, 3), "rps": round(load * random.uniform(8, 12), 3), "pods": 7}
                sample = Sample(workload=name, at=round(now - random.random() / 10, 3), source="scraper", **seen)
                self.partition.changes.inputs.append(Input(tenth // 10 + 1, now, sample))
            self.commit()
        return seconds * 10 * each


def decide_day(url, seconds):
    """Compacts as the compactor would, every ten minutes. Returns the database and its autoscalers."""
    pool, random = PoolWorld({"max_size": 8}, url), Random(2)
    fleet = Fleet(pool.database)
    for start in range(0, seconds, PERIOD_S):
        end = START + min(start + PERIOD_S, seconds)
        while pool.now < end - 200:
            pod = pool.start()
            pool.use(pod, last_used=pool.now)
            pool.wait(random.uniform(20, 60))
            for name in [name for name, view in pool.pods.items() if view.loads]:
                pool.use(name, last_used=pool.state.pods[name].last_used, closed=pool.pods[name].retired)
        pool.wait(end - pool.now)
        pool.commit()
        fleet.run_until(end)
        fleet.commit()
        compact(pool.database, Ages(), end)
    return pool.database, fleet


def multiply(database, copies):
    """Adds copies of the autoscalers under other names. All rows then lie in order of time, as in a real log."""
    renamed = {
        "workload": "CASE copy WHEN 0 THEN workload ELSE workload || '-' || copy END",
        "partition": "CASE copy WHEN 0 THEN partition ELSE 1 + copy END",
    }
    with database.write() as connection:
        for table, order in (schema.events, "at"), (schema.chunks, "last_at"), (schema.checkpoints, "at"):
            _copy(connection, table, renamed, copies, order)
        _copy(connection, schema.workloads, renamed, copies, "updated_at")
        clocks = "SELECT 1 + copy, owner, commits, position, clock, snapshot_commit, progress FROM partitions"
        connection.execute(
            text(f"INSERT INTO partitions {clocks}, generate_series(1, {copies}) copy WHERE partition = 1")
        )


def _copy(connection, table, renamed, copies, order):
    columns = [column.name for column in table.columns]
    for statement in (
        f"CREATE TEMPORARY TABLE original AS SELECT * FROM {table.name}",
        f"TRUNCATE {table.name}",
        f"INSERT INTO {table.name} ({', '.join(columns)}) SELECT {', '.join(renamed.get(c, c) for c in columns)} "
        f"FROM original, generate_series(0, {copies}) copy WHERE copy = 0 OR workload <> '{POOL}' "
        f"ORDER BY floor({order} / 10), copy",
        "DROP TABLE original",
    ):
        connection.execute(text(statement))

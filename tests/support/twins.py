"""A quick stream and a plain one, which are given the same random inputs and must agree after each."""

import math
from heapq import heappop, heappush
from random import Random

from msgspec import Struct

from tidebook.domain import target as targets
from tidebook.domain.autoscaler import setting_keys, signal_keys
from tidebook.domain.autoscaler.events import ScaleDecided
from tidebook.domain.commands import Probe, Scale, command_for
from tidebook.domain.errors import BadInput
from tidebook.domain.events import LOGIC_VERSION, Faulted
from tidebook.domain.observations import (
    POLLER,
    SCRAPER,
    CommandResult,
    Declaration,
    Lag,
    OverridesReport,
    PodsReport,
    ProbeReport,
    Sample,
    Skip,
)
from tidebook.domain.overrides import Override
from tidebook.domain.quick_stream import QuickStream
from tidebook.domain.stream import Stream

NAME = "shop/cart"
START = 1_800_000_000.0
SIGNALS = {
    "backlog": {"source": "orders", "group": "mailers", "topics": "mail", "target": 10},
    "cpu": {"resource": "cpu", "target": 10, "period": "2s"},
    "signups": {"source": "metrics", "query": "up", "target": 10, "period": "20s", "fallback": 2},
    "jobs": {"sent": True, "target": 10, "period": "2s"},
    "rps": {"target": 100},
}
# The sources of its requests, and its named signals.
SHAPES = {
    "scraped": ([SCRAPER], []),
    "gateway": (["gateway-0"], []),
    "two outside senders": (["mesh-0", "mesh-1"], []),
    "scraped behind two gateways": ([SCRAPER, "gateway-0", "gateway-1"], []),
    "worker": ([], ["backlog"]),
    "worker with three signals": ([], ["jobs", "cpu", "signups"]),
    "server with named signals": (["gateway-0"], ["cpu", "signups"]),
    "concurrency and rps": (["gateway-0", "gateway-1"], ["rps"]),
}
POLICIES = {"adaptive with a budget": {"policy": "adaptive", "overload-budget": "5%"}}
SETTINGS = {
    "window": ["6s", "20s", "20s", "20s", "30s", "30s", "60s", "60s", "5m"],
    "metric-aggregation-algorithm": ["linear"] * 5 + ["weighted-exponential"],
    "target-burst-capacity": ["211", "0", "-1", "15"],
    "panic-threshold-percentage": ["200", "200", "120"],
    "scale-down-delay": ["0s", "0s", "45s"],
    "scale-to-zero-pod-retention-period": ["0s", "0s", "25s"],
    "progress-deadline": ["600s", "10s"],
    "min-scale": ["0", "0", "0", "2"],
    "max-scale": ["0", "0", "6"],
    "stale-after": ["5s", "5s", "2500ms", "30s"],
    "allow-for-start-time": ["false"] * 29 + ["true"],
}


class Sender(Struct):
    # When in each second it samples, and how far its clock is ahead.
    phase: float
    skew_s: float = 0.0
    # How long its samples are on their way, and what share of them is lost.
    delay_s: float = 0.0
    loss: float = 0.0
    level: float = 0.0
    silent_until: float = 0.0
    # A gateway has a new name after each restart.
    restarts: int = 0


class Twins:
    """With a model of the senders, the executor and the pods. The seed decides everything that happens."""

    def __init__(self, seed, policy, shape):
        self.dice = dice = Random(f"{seed} {policy} {shape}")
        self.policy = policy
        # With an even seed less goes wrong, so its leaps are long enough to meet the ends of their bands.
        self.calm = seed % 2 == 0
        self.sources, self.signals = SHAPES[shape]
        self.quick, self.full = QuickStream(NAME), Stream(NAME)
        self.now = START + dice.choice([0, 0.5, round(dice.random(), 3)])
        self.executor = dice.choice(["cluster", "cluster", "local", "external", "shadow"])
        # Whether the pods or the gateways say which requests both of them count.
        self.pods_count_proxied = dice.random() < 0.5
        self.target = targets.Target("" if self.executor == "external" else "uid", dice.randrange(3))
        self.ready, self.ready_at = self.target.replicas, math.inf
        self.senders = {name: Sender(dice.choice([0.0, 0.3, 0.5, 0.995])) for name in self.sources + self.signals}
        self.behind_s = 0.0
        self.under_way = []
        self.samples = self.steady = self.sent = 0
        self.configure()
        self.report_pods()
        self.change_load()

    def run(self, seconds):
        dice = self.dice
        for second in range(int(self.now) + 1, int(self.now) + seconds):
            self.surprise()
            for name, sender in self.senders.items():
                if self.now >= sender.silent_until and dice.random() >= sender.loss:
                    self.send(name, sender, second)
            while self.under_way and self.under_way[0][0] < second + 1:
                arrives_at, _, sample = heappop(self.under_way)
                self.now = max(self.now, round(arrives_at, 3))
                self.tell(sample)
            self.now = max(self.now, second + 1.0)
            if self.ready_at <= self.now:
                self.ready, self.ready_at = self.target.replicas, math.inf
                self.report_pods()
            self.advance()
            if dice.random() < 0.02:
                self.compare_states()
        self.compare_states()

    # The two streams

    def tell(self, observation):
        self.advance()
        if type(observation) is Sample:
            self.samples += 1
            if self.quick.take_steady(observation, self.now):
                self.steady += 1
                assert self.full.admits(observation, self.now)
                assert self.full.step(observation, self.now) == []
                return
        is_news = _admits(self.full, observation, self.now)
        assert _admits(self.quick, observation, self.now) == is_news
        if is_news:
            was_leaping = self.quick.leap
            self.act(self.quick.step(observation, self.now), self.full.step(observation, self.now))
            if was_leaping and self.dice.random() < 0.7:
                self.compare_states()

    def advance(self):
        due = self.quick.deadline
        # As in the decider, the quick stream is advanced only when its own deadline has come.
        quick = self.quick.advance(self.now) if due is not None and due <= self.now else []
        self.act(quick, self.full.advance(self.now))

    def compare_states(self):
        quick = Stream.restore(self.quick.snapshot())
        assert quick.advance(self.now) == []
        assert quick == Stream.restore(self.full.snapshot())

    # The executor and the pods

    def act(self, quick, full):
        assert quick == full
        for new in full:
            assert type(new.event) is not Faulted
            command = command_for(NAME, new.version, new.at, new.event)
            if self.executor == "shadow" and type(new.event) is ScaleDecided:
                # The scaler that it shadows comes to the same count.
                self.target = targets.Target("uid", new.event.replicas)
                self.ready_at = self.now
            elif type(command) is Probe and self.dice.random() < 0.9:
                self.report(ProbeReport, version=command.version, ok=self.dice.random() < 0.9)
            elif type(command) is Scale and self.dice.random() < 0.97:
                outcome, self.target, _ = targets.apply(command, self.target, self.now)
                self.ready = min(self.ready, self.target.replicas)
                if self.ready < self.target.replicas:
                    self.ready_at = min(self.ready_at, self.now + self.dice.choice([0, 1, 2, 4] * 4 + [70]))
                self.report(CommandResult, fence=command.fence, outcome=outcome)
                self.report_pods()

    def report(self, kind, **fields):
        self.sent += 1
        self.tell(kind(workload=NAME, at=self.now + self.sent * 1e-6, **fields))

    def report_pods(self):
        target = self.target
        if self.executor != "external":
            counts = {"replicas": target.replicas, "ready": self.ready, "proxying": target.mode == "Proxy"}
            self.report(PodsReport, **counts, uid=target.uid, fence=target.fence, established=True)

    def configure(self, serves=True):
        chosen = {key: self.dice.choice(values) for key, values in SETTINGS.items()}
        settings = setting_keys.parse(chosen | POLICIES.get(self.policy, {"policy": self.policy}) | {"target": "14"})
        named = {name: SIGNALS[name] for name in self.signals}
        sources = self.sources if serves else []
        settings = signal_keys.add(settings, named, serves=bool(sources), by_metric="rps" in named, in_cluster=True)
        by_source = {SCRAPER: "pods", "gateway-0": "gateway", "mesh-0": "external"}
        load_from = by_source[sources[0]] if sources else "none"
        self.report(Declaration, settings=settings, load_from=load_from, executor=self.executor, logic=LOGIC_VERSION)

    # What happens

    def surprise(self):
        dice = self.dice
        sender = dice.choice(list(self.senders.values()))
        roll = dice.random() * 1000
        if roll < 6:
            self.change_load()
        elif roll < 30 and self.calm and dice.random() < 0.7:
            pass
        elif roll < 11:
            sender.silent_until = self.now + dice.choice([2, 3, 4, 4, 5, 6, 40])
        elif roll < 19:
            sender.skew_s = dice.choice([0, 0, 0.6, 0.95, 0.95, -1, 4])
            sender.delay_s = dice.choice([0, 0, 0, 0.7, 2.5])
            sender.loss = dice.choice([0, 0.01, 0.3, 0.7])
        elif roll < 20:
            sender.restarts += 1
        elif roll < 22:
            self.configure(serves="cpu" not in self.signals or dice.random() < 0.6)
        elif roll < 23:
            self.report(OverridesReport, minimum=3, minimum_until=round(self.now) + 50.0)
        elif roll < 24:
            override = Override(dice.choice(["pin", "pause"]), "me", "test", self.now, self.now + 45, dice.randrange(3))
            self.report(OverridesReport, overrides=(override,))
        elif roll < 26:
            self.quick = QuickStream.restore(self.quick.snapshot())
        elif roll < 27:
            self.behind_s = 1
            self.advance()
            skip = Skip(workload=NAME, at=self.now)
            self.now += 0.5
            self.act(self.quick.step(skip, self.now), self.full.step(skip, self.now))
        elif roll < 30 or (self.behind_s and roll < 55):
            self.behind_s = 0 if self.behind_s else dice.choice([1, 1, 1, 1, 25] if self.sources else [1])
            self.tell(Lag(workload=NAME, at=self.now, behind=bool(self.behind_s)))
        elif self.behind_s and roll < 65:
            self.advance()
            again = Lag(workload=NAME, at=self.now, behind=True)
            self.act(self.quick.step(again, self.now), self.full.step(again, self.now))
        elif 900 < roll < 915:
            sender.level *= dice.choice([0.75, 1.25])
        elif roll > 980:
            for each in self.senders.values():
                each.skew_s = each.delay_s = each.loss = 0.0
        elif self.behind_s:
            self.behind_s += dice.choice([0, 0, 0.5]) if self.behind_s < 12 else dice.choice([0.5, -0.9])

    def change_load(self):
        dice = self.dice
        self.noise = dice.choice([0, 0, 0.05, 0.05, 0.3, 1])
        # A load that creeps up or down meets the very edge of its band.
        self.trend = dice.choice([1, 0.996, 1.004])
        levels = dice.choice([[0], [0, 0.01, 1, 3], [0, 0.01, 4, 9.7, 25, 64], [13, 26, 37, 57], [26]])
        for sender in self.senders.values():
            sender.level = dice.choice(levels)
            # Requests that come in spells give a policy something to learn.
            if dice.random() < 0.1:
                sender.level = -1

    def send(self, name, sender, second):
        dice = self.dice
        sender.level *= self.trend
        level = sender.level if sender.level >= 0 else float(second % 9 == 0)
        load = round(level * dice.uniform(1 - self.noise, 1 + self.noise), 3)
        odd = dice.random() < (0.0005 if self.calm else 0.003)
        fields = (
            self.requests(name, sender, load, odd) if name in self.sources else self.reading(name, second, load, odd)
        )
        if fields is None:
            return
        at = second + sender.phase + dice.choice([0, 0.002, 0.01])
        stray_s = dice.choice([-3, 8]) if dice.random() < 0.001 else 0
        sample = Sample(workload=NAME, at=round(at + sender.skew_s + stray_s, 3), **fields)
        for _ in range(2 if dice.random() < 0.005 else 1):
            self.sent += 1
            # An urgent sample overtakes the backlog.
            backlog_s = self.behind_s if dice.random() < 0.99 else 0
            delay_s = backlog_s + sender.delay_s + dice.choice([0, 0.02, 0.1]) + 2 * (dice.random() < 0.001)
            heappush(self.under_way, (at + delay_s, self.sent, sample))

    def requests(self, name, sender, load, odd):
        fields = {"source": name, "concurrency": load, "rps": round(10 * load, 3)}
        if name.startswith("mesh"):
            return fields
        if not (self.target.replicas or load):
            return None
        if name == SCRAPER:
            fields |= {"pods": self.ready, "partial": odd} | ({} if self.ready else {"concurrency": 0.0})
        else:
            fields |= {"source": f"{name}-{sender.restarts}", "gateway": True, "timed_out": int(odd)}
        if SCRAPER in self.sources and self.ready and self.pods_count_proxied == (name == SCRAPER):
            proxied = round(load * self.dice.choice([0.99, 1.0] * 200 + [1.1]), 3) if name != SCRAPER else load / 4
            fields |= {"proxied_concurrency": proxied, "proxied_rps": 10 * proxied}
        return fields

    def reading(self, name, second, load, odd):
        signal = self.full.autoscaler.assessment.find(name).signal
        if signal.in_requests or second % signal.period or (signal.from_pods and not self.ready):
            return None
        # A second sender joins in, or takes over, after a restart.
        source = POLLER if signal.polled else f"producer-{self.dice.randint(0, self.senders[name].restarts)}"
        fields = {"source": source, "signal": name, "value": load, "most_pods": 5 if name == "backlog" else None}
        return fields | {"value": None, "problem": "refused"} if odd else fields


def _admits(stream, observation, now):
    try:
        return stream.admits(observation, now)
    except BadInput:
        return False

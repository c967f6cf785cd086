"""The quick path and the full step give the same events and the same state, whatever comes in."""

import math
from random import Random

import pytest

from tidebook.domain import target as targets
from tidebook.domain.autoscaler import setting_keys, signal_keys
from tidebook.domain.commands import Probe, Scale, command_for
from tidebook.domain.errors import BadInput
from tidebook.domain.events import LOGIC_VERSION, Faulted
from tidebook.domain.observations import (
    POLLER,
    CommandResult,
    Declaration,
    Lag,
    OverridesReport,
    PodsReport,
    ProbeReport,
    Sample,
    Skip,
)
from tidebook.domain.quick_stream import QuickStream
from tidebook.domain.stream import Stream

NAME = "shop/cart"
START = 1_800_000_000.0
SIGNALS = {
    "backlog": {"source": "orders", "group": "mailers", "topics": "mail", "target": 10},
    "cpu": {"resource": "cpu", "target": 10, "period": "2s"},
    "signups": {"source": "metrics", "query": "up", "target": 10, "period": "20s", "fallback": 2},
    "rps": {"target": 100},
}
# The sources of its requests, and its named signals.
SHAPES = {
    "scraped": (["scraper"], []),
    "gateway": (["gateway-0"], []),
    "scraped behind two gateways": (["scraper", "gateway-0", "gateway-1"], []),
    "worker": ([], ["backlog"]),
    "worker with three signals": ([], ["backlog", "cpu", "signups"]),
    "server with named signals": (["gateway-0"], ["cpu", "signups"]),
    "concurrency and rps": (["gateway-0", "gateway-1"], ["rps"]),
}
CHOICES = {
    "window": ["6s", "20s", "60s", "60s"],
    "metric-aggregation-algorithm": ["linear"] * 4 + ["weighted-exponential"],
    "target-burst-capacity": ["211", "0", "-1", "15"],
    "panic-threshold-percentage": ["200", "200", "120"],
    "scale-down-delay": ["0s", "0s", "45s"],
    "min-scale": ["0", "0", "0", "2"],
    "max-scale": ["0", "0", "6"],
    "stale-after": ["5s", "5s", "2500ms", "30s"],
    "allow-for-start-time": ["false"] * 9 + ["true"],
}


class Twins:
    """A quick stream and a plain one, with a model of the executor and the pods."""

    def __init__(self, seed, policy, shape):
        self.dice = Random(f"{seed} {policy} {shape}")
        self.policy = policy
        self.sources, self.signals = SHAPES[shape]
        self.quick, self.full = QuickStream(NAME), Stream(NAME)
        self.now = START + round(self.dice.random(), 3)
        self.target = targets.Target("uid", self.dice.randrange(3))
        self.ready, self.ready_at = self.target.replicas, math.inf
        self.samples = self.steady = self.reports = 0
        self.behind_s = 0
        self.levels = dict.fromkeys([*self.sources, *self.signals], 0.0)
        self.phases = {name: self.dice.choice([0.0, 0.3, 0.5, 0.995]) for name in self.levels}
        self.noise = 0.0
        self.silent_until = dict.fromkeys(self.levels, 0.0)
        self.configure()
        self.report_pods()

    def configure(self):
        chosen = {key: self.dice.choice(values) for key, values in CHOICES.items()}
        settings = setting_keys.parse(chosen | {"policy": self.policy, "target": "14"})
        named = {name: SIGNALS[name] for name in self.signals}
        by_metric = "rps" in named
        settings = signal_keys.add(settings, named, serves=bool(self.sources), by_metric=by_metric, in_cluster=True)
        load_from = "pods" if "scraper" in self.sources else "gateway" if self.sources else "none"
        self.report(Declaration, settings=settings, load_from=load_from, executor="cluster", logic=LOGIC_VERSION)

    def report(self, kind, **fields):
        self.reports += 1
        self.tell(kind(workload=NAME, at=self.now + self.reports * 1e-6, **fields))

    def report_pods(self):
        target = self.target
        proxying = target.mode == "Proxy"
        counts = {"replicas": target.replicas, "ready": self.ready}
        self.report(PodsReport, **counts, uid="uid", fence=target.fence, proxying=proxying, established=True)

    def tell(self, observation):
        self.advance()
        if type(observation) is Sample:
            self.samples += 1
            if self.quick.take_steady(observation, self.now):
                self.steady += 1
                assert self.full.admits(observation, self.now)
                assert self.full.step(observation, self.now) == []
                return
        is_news = admitted(self.full, observation, self.now)
        assert admitted(self.quick, observation, self.now) == is_news
        if is_news:
            self.act(self.quick.step(observation, self.now), self.full.step(observation, self.now))
            if self.dice.random() < 0.2:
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

    def act(self, quick, full):
        assert quick == full
        for new in full:
            assert type(new.event) is not Faulted
            command = command_for(NAME, new.version, new.at, new.event)
            if type(command) is Probe:
                self.report(ProbeReport, version=command.version, ok=True)
            elif type(command) is Scale:
                outcome, self.target, _ = targets.apply(command, self.target, self.now)
                self.ready = min(self.ready, self.target.replicas)
                if self.ready < self.target.replicas:
                    self.ready_at = min(self.ready_at, self.now + self.dice.uniform(0, 4))
                self.report(CommandResult, fence=command.fence, outcome=outcome)
                self.report_pods()

    def run(self, seconds):
        for second in range(int(self.now) + 1, int(self.now) + seconds):
            self.surprise()
            taken = [(second + phase + self.dice.uniform(0, 0.01), name) for name, phase in self.phases.items()]
            for at, name in sorted(taken):
                self.now = max(self.now, round(at + self.dice.uniform(-0.003, 0.1), 3))
                if self.ready_at <= self.now:
                    self.ready, self.ready_at = self.target.replicas, math.inf
                    self.report_pods()
                if self.now >= self.silent_until[name] and self.dice.random() > 0.01:
                    self.sample(name, second, round(at - self.behind_s, 3))
            self.advance()
            if self.dice.random() < 0.02:
                self.compare_states()
        self.compare_states()

    def surprise(self):
        dice = self.dice
        roll = dice.random() * 1000
        if roll < 7:
            self.noise = dice.choice([0, 0.05, 0.3, 1])
            idle = dice.random() < 0.3
            for name in self.levels:
                self.levels[name] = 0 if idle else dice.choice([0, 0.01, 3, 4, 9.7, 25, 64])
        elif roll < 9:
            self.silent_until[dice.choice(list(self.levels))] = self.now + dice.choice([2, 5, 7, 100])
        elif roll < 10:
            self.configure()
        elif roll < 11:
            self.report(OverridesReport, minimum=3, minimum_until=round(self.now) + 50.0)
        elif roll < 14 or (self.behind_s and roll < 22):
            self.behind_s = 0 if self.behind_s else 1
            self.tell(Lag(workload=NAME, at=self.now, behind=bool(self.behind_s)))
        elif roll < 15:
            self.behind_s = 1
            self.advance()
            self.now += 0.5
            skip = Skip(workload=NAME, at=self.now - 0.5)
            self.act(self.quick.step(skip, self.now), self.full.step(skip, self.now))
        elif self.behind_s:
            self.behind_s = max(1, self.behind_s + dice.choice([0, 0, 0.5, 1]))

    def sample(self, name, second, at):
        dice = self.dice
        load = round(self.levels[name] * dice.uniform(1 - self.noise, 1 + self.noise), 3)
        odd = dice.random() < 0.003
        if name in self.sources:
            if not (self.target.replicas or load):
                return
            fields = {"source": name, "concurrency": load, "rps": round(10 * load, 3)}
            if name == "scraper":
                fields |= {"pods": self.ready, "partial": odd} | ({} if self.ready else {"concurrency": 0.0})
            else:
                fields |= {"gateway": True, "timed_out": int(odd)}
                if "scraper" in self.sources and self.ready and name == "gateway-0":
                    fields["proxied_concurrency"] = load
        else:
            signal = self.full.autoscaler.assessment.find(name).signal
            if not signal.polled or second % signal.period or (signal.from_pods and not self.ready):
                return
            fields = {"source": POLLER, "signal": name, "value": load, "most_pods": 5 if name == "backlog" else None}
            if odd:
                fields |= {"value": None, "problem": "refused"}
        sample = Sample(workload=NAME, at=at, **fields)
        self.tell(sample)
        if dice.random() < 0.005:
            self.tell(sample)


def admitted(stream, observation, now):
    try:
        return stream.admits(observation, now)
    except BadInput as error:
        return str(error) and False


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("policy", ["standard", "knative", "adaptive"])
def test_the_quick_path_gives_what_the_full_step_gives(policy, shape):
    runs = [Twins(seed, policy, shape) for seed in range(3)]
    for twins in runs:
        twins.run(1300)

    assert sum(twins.full.version for twins in runs) > 50
    assert sum(twins.steady for twins in runs) > 0

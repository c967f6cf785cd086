"""One pool on a virtual clock: the real partition and log, with a model of its executor, pods and pool leader."""

import itertools

from msgspec import UNSET, json
from msgspec.structs import replace

from tests.support.world import START, World
from tidebook.audit.pools import subjects
from tidebook.audit.pools.explain import explain
from tidebook.consumers.decider.early_messages import Origin
from tidebook.domain import target as targets
from tidebook.domain.commands import Dismiss, Scale, Specialize, command_for
from tidebook.domain.pool import events as e
from tidebook.domain.pool import observations as o
from tidebook.domain.pool import target as pods
from tidebook.infra.store.reader import reading

POOL, HELLO = "pool:shop/python", "shop/hello"


class PoolWorld(World):
    """Takes the fields of PoolSettings. Pods start in `start_s`, and load in `load_s` unless the code is `broken`."""

    def __init__(self, settings, url, start_s=2.0, load_s=0.1):
        self.start_s, self.load_s, self.broken, self.problem = start_s, load_s, set(), ""
        self.pods, self.functions, self.commands, self.claims = {}, {}, [], {}
        self._later, self._numbers, self._settling = [], itertools.count(1), False
        super().__init__(settings, url, replicas=0)
        self.function(HELLO)
        self.wait(start_s)

    @property
    def stream(self):
        return self.partition.streams[POOL].stream

    def tell(self, kind, **fields):
        self._reports += 1
        fields.setdefault("at", self.now + self._reports * 1e-6)
        message = json.decode(json.encode(kind(workload=POOL, **fields)), type=kind)
        self.partition.advance(self.now)
        self.partition.take(message, Origin("test", 0))
        self.settle()

    def configure(self, settings):
        self.settings = o.PoolSettings(**{"runtime": "r1", "min_size": 3, "max_size": 3} | settings)
        self.tell(o.PoolDeclaration, settings=self.settings, executor="cluster")
        self.refill()

    def report_pods(self):
        target = self.target
        self.tell(o.PoolReport, uid=target.uid, replicas=target.replicas, fence=target.fence, mark=target.mark or UNSET)

    def function(self, name=HELLO, **fields):
        self.functions[name] = o.Function(**{"name": name, "version": "v1"} | fields)
        self.tell(o.FunctionReport, name=name, function=self.functions[name])

    def claim(self, name=HELLO):
        """Returns the claim's id. It is renewed for as long as it stays in `claims`."""
        claim, function = f"c{next(self._numbers)}", self.functions[name]
        times = {"asked_at": self.now, "until": self.now + function.start_timeout}
        self.claims[claim] = {"claim": claim, "function": name, "version": function.version} | times
        self._renew(claim)
        return claim

    def _renew(self, claim):
        if claim in self.claims and claim not in self.state.ended and self.now < self.claims[claim]["until"]:
            self.tell(o.Claim, **self.claims[claim])
            self.after(3, self._renew, claim)

    def start(self, name=HELLO):
        """Returns the pod that the function was loaded into."""
        claim = self.claim(name)
        self.wait(self.load_s)
        return next(pod for pod, view in self.pods.items() if any(load.claim == claim for load in view.loads))

    def use(self, pod, source="leader", **fields):
        self.tell(o.Usage, source=source, pods={pod: o.Use(**fields)})

    def show(self, pod, view):
        if view != self.pods.get(pod):
            self.pods = {name: shown for name, shown in (self.pods | {pod: view}).items() if shown}
            self.tell(o.PoolPodReport, pod=pod, view=view)
            self.refill()

    def refill(self):
        def generic():
            views = [(pod, view) for pod, view in self.pods.items() if view.runtime == self.settings.runtime]
            return [pod for pod, view in views if not view.retired and (self.settings.shared or not view.loads)]

        while len(generic()) < self.target.replicas:
            pod = f"python-{next(self._numbers)}"
            if not self.problem:
                self.after(self.start_s, self.change, pod, lambda view: replace(view, ready=True))
            self.show(pod, o.PodView(self.settings.runtime, problem=self.problem))
        while len(generic()) > self.target.replicas:
            self.show(generic()[-1], None)

    def change(self, pod, how, *arguments):
        if pod in self.pods:
            self.show(pod, how(self.pods[pod], *arguments))

    def after(self, seconds, action, *arguments):
        self._later = sorted([*self._later, (self.now + seconds, action, arguments)], key=lambda item: item[0])

    def wait(self, seconds):
        end = self.now + seconds
        while self._later and self._later[0][0] <= end:
            super().wait(max(0, self._later[0][0] - self.now))
            _, action, arguments = self._later.pop(0)
            action(*arguments)
        super().wait(end - self.now)
        self.now = round(end, 3)

    def settle(self):
        if self._settling:
            return
        self._settling = True
        entries = self.partition.changes.entries
        while self._handled < len(entries):
            entry = entries[self._handled]
            self._handled += 1
            event = entry.event()
            self.events.append((entry.at - START, event))
            if command := command_for(POOL, entry.version, entry.at, event):
                self.commands.append(command)
                if self.executor_works:
                    self.execute(command)
        self._settling = False

    def execute(self, command):
        match command:
            case Scale():
                self.target = targets.apply(command, self.target, self.now).target
                self.report_pods()
                self.refill()
            case Specialize(pod=pod, load=load):
                self.change(pod, pods.begin, load, self.settings.shared)
                done = replace(load, state="serving", load_s=self.load_s)
                if load.function in self.broken:
                    done = replace(done, state="failed", failure="the fetcher answered 500")
                self.after(self.load_s, self.change, pod, pods.finish, done, self.settings.shared)
            case Dismiss():
                self.change(command.pod, pods.retire if command.action == "retire" else lambda _: None)

    def stage(self, pod):
        return self.state.pods[pod].stage if pod in self.state.pods else "gone"

    def explain(self, name=POOL, at=None):
        self.commit()
        with reading(self.database) as reader:
            return explain(reader, subjects.find(reader, name), self.now if at is None else START + at)


def life(world, pod):
    return [(event.phase, event.reason) for event in world.of(e.PodMoved) if event.pod == pod]


def count(world, *stages):
    return sum(pod.stage in stages for pod in world.state.pods.values())


def outcomes(world):
    return [event.outcome for event in world.of(e.ClaimEnded)]

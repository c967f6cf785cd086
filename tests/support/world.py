"""One workload on a virtual clock: the real partition and log, with a model of its executor and pods."""

from msgspec import json

from tidebook.audit.explain.workload import explain
from tidebook.audit.replay.verify import replay
from tidebook.consumers.decider.early_messages import Origin
from tidebook.consumers.decider.partition import Partition
from tidebook.consumers.decider.recovery import recover
from tidebook.domain import target as targets
from tidebook.domain.autoscaler import setting_keys, signal_keys
from tidebook.domain.autoscaler.events import Order, ScaleDecided
from tidebook.domain.commands import Probe, Scale, command_for
from tidebook.domain.observations import POLLER, CommandResult, Declaration, PodsReport, ProbeReport, Sample
from tidebook.domain.stream import AnyMessage, Stream
from tidebook.infra.store.database import Database
from tidebook.infra.store.reader import reading
from tidebook.infra.store.writer import Writer

NAME = "shop/cart"
# 2027-01-15T08:00:00Z
START = 1_800_000_000.0
# The target is the count itself, which keeps the tests' arithmetic plain.
PLAIN = {"target": "10", "target-utilization-percentage": "100"}


class World:
    def __init__(self, settings, url, replicas=1, load_from="pods", most_ready=10**6, executor="local", signals=None):
        """`signals` are as a manifest has them. With `load_from="none"` the workload has no port."""
        self.signals, self.template = signals, None
        self.now, self.most_ready = START, most_ready
        self.executor_works = self.gateway_answers = True
        self.target = targets.Target("" if executor == "external" else "uid-1", replicas)
        self.events, self._handled, self._reports = [], 0, 0
        self._declared = {"load_from": load_from, "executor": executor}
        self.database = Database(url)
        self.database.upgrade()
        self.writer = Writer(self.database)
        self.writer.open_partitions(1)
        self.restart()
        self.configure(settings)
        self.report_pods()

    def restart(self):
        """As after kill -9: only what was committed is left."""
        head = self.writer.claim(0, "test")
        with reading(self.database) as reader:
            self.partition = Partition(head, *recover(reader, head), "test")
        self._handled = 0

    def jump(self, seconds, observed=False):
        """The decider's next turn finds the clock that much on, or back."""
        self.commit()
        self.now += seconds
        self.partition.keep_time(self.now, observed)
        self.partition.advance(self.now)
        self.settle()

    def catch_up(self):
        self.partition.set_behind(False)
        self.settle()

    def commit(self):
        self.partition.head = self.writer.commit([self.partition.prepare_commit()])[0]
        self._handled = 0

    @property
    def stream(self):
        """As the full step would have left it."""
        stream = Stream.restore(self.partition.streams[NAME].stream.snapshot())
        stream.advance(self.partition.now)
        return stream

    @property
    def state(self):
        return self.stream.state

    @property
    def replicas(self):
        return self.target.replicas

    def tell(self, kind, **fields):
        self._reports += 1
        fields.setdefault("at", self.now + (0 if kind is Sample else self._reports * 1e-6))
        message = json.decode(json.encode(kind(workload=NAME, **fields)), type=AnyMessage)
        self.partition.advance(self.now)
        self.partition.take(message, Origin("test", 0))
        self.settle()

    def configure(self, settings):
        resolved = signal_keys.add(
            setting_keys.parse(PLAIN | settings),
            self.signals,
            serves=self._declared["load_from"] != "none",
            by_metric=bool(signal_keys.METRIC_KEYS & settings.keys()),
            in_cluster=True,
            scheduled=not self.signals,
        )
        self.tell(Declaration, settings=resolved, **self._declared)

    def report_pods(self):
        target, ready = self.target, min(self.target.replicas, self.most_ready)
        identity = {"uid": target.uid, "fence": target.fence, "mark": target.mark, "template": self.template}
        if self._declared["executor"] != "external":
            self.tell(PodsReport, replicas=self.replicas, ready=ready, proxying=target.mode == "Proxy", **identity)

    def settle(self):
        entries = self.partition.changes.entries
        while self._handled < len(entries):
            entry = entries[self._handled]
            self._handled += 1
            event = entry.event()
            self.events.append((entry.at - START, event))
            command = command_for(NAME, entry.version, entry.at, event)
            if isinstance(command, Probe) and self.gateway_answers:
                self.tell(ProbeReport, version=command.version, ok=True)
            elif isinstance(command, Scale) and self.executor_works:
                outcome, self.target, detail = targets.apply(command, self.target, self.now)
                on_target = {"found": self.target.fence, "replicas": self.replicas} if outcome == "stale" else {}
                self.tell(CommandResult, fence=command.fence, outcome=outcome, detail=detail, **on_target)
                self.report_pods()

    def wait(self, seconds):
        end = self.now + seconds
        while (due := self.partition.next_timer) is not None and due <= end:
            self.now = max(self.now, due)
            self.partition.advance(self.now)
            self.settle()
        self.now = end
        self.partition.advance(end)

    def scrape(self, load, **fields):
        self.tell(Sample, **{"source": "scraper", "concurrency": load} | fields)

    def gateway(self, load, **fields):
        self.scrape(load, **{"source": "gateway", "gateway": True} | fields)

    def run(self, seconds, load, send=None, **fields):
        """A sample each second."""
        for _ in range(seconds):
            self.wait(1)
            (send or self.scrape)(load, **fields)

    def read(self, signal, value, **fields):
        sent = self.signals[signal].get("sent")
        self.tell(Sample, **{"source": "sender" if sent else POLLER, "signal": signal, "value": value} | fields)

    def poll(self, seconds, every=5, **values):
        """A sample of each of these signals in each period. None is a poll that fails."""
        for _ in range(seconds // every):
            self.wait(every)
            for signal, value in values.items():
                self.read(signal, value, problem="" if value is not None else "it cannot be reached")

    def of(self, kind, since=0):
        return [event for at, event in self.events if isinstance(event, kind) and at >= since]

    def ordered(self, since=0):
        return [event.replicas for event in self.of(Order, since)]

    def changes(self):
        return [(at, event.replicas) for at, event in self.events if isinstance(event, ScaleDecided)]

    def explain(self, at=None):
        self.commit()
        with reading(self.database) as reader:
            return explain(reader, NAME, self.now if at is None else START + at)

    def replay(self):
        self.commit()
        with reading(self.database) as reader:
            return replay(reader)

"""A poller whose sources and pods are played by the test."""

import asyncio
import itertools
from random import Random

from msgspec import json

from tests.support.roles import NAME, MemoryPlatform, start
from tidebook.consumers.poller.poller import Poller
from tidebook.domain.autoscaler import signal_keys
from tidebook.domain.autoscaler.setting_keys import parse
from tidebook.domain.observations import Sample
from tidebook.domain.target import Target
from tidebook.infra.bus.memory import MemoryBus
from tidebook.infra.platform.workloads import Pod, Workload
from tidebook.infra.scraping.polling import Answer, AwaitingClient, Unreachable
from tidebook.infra.signals.reading import Reading
from tidebook.infra.signals.sources import PrometheusSource

EPOCH = 1_700_000_000
CPU = {"resource": "cpu", "target": "500m", "period": "5s"}


def query(text="load", source="metrics", **keys):
    return {"source": source, "query": text, "target": 1} | keys


def series(*names, **keys):
    return {"series": list(names), "target": 1} | keys


def pods(count):
    return tuple(Pod(f"pod-{number}", f"pod-{number}:80", f"pod-{number}:9090", 0.0) for number in range(count))


def now():
    return asyncio.get_running_loop().time()


def clock():
    return EPOCH + now()


class Client:
    """Stands in for a source's client. It gives `answer`, or raises it, after `delay_s`."""

    def __init__(self):
        self.answer, self.delay_s = Reading(1.0), 0.01
        self.asked, self.busy, self.most_busy, self.closed = [], 0, 0, False

    async def read(self, workload, signal):
        assert not self.closed
        self.asked.append(now())
        self.busy += 1
        self.most_busy = max(self.most_busy, self.busy)
        try:
            await asyncio.sleep(self.delay_s)
        finally:
            self.busy -= 1
        if isinstance(self.answer, BaseException):
            raise self.answer
        return self.answer

    async def aclose(self):
        self.closed = True


class Rig(AwaitingClient):
    def __init__(self):
        self.platform, self.samples, self.urgent = MemoryPlatform(), [], []
        self.inventory = self.platform.inventory
        self.inventory.sources = {name: PrometheusSource(f"http://{name}") for name in ("metrics", "other")}
        self.clients = {"metrics": Client(), "other": Client(), "moved": Client(), "platform": Client()}
        self.platform.read_signal = self.clients["platform"].read
        self.connected, self.fetched = [], []
        # Given a pod's name: its page, None if it refuses, or the seconds for which it hangs.
        self.page = lambda pod: "queue 1"

    async def start(self, stack):
        role = Poller(self.platform, MemoryBus(clock), self, clock, Random(1), self.connect, lambda: self)
        self.task = await start(stack, role.run)

    def declare(self, name=NAME, ready=(), **signals):
        settings = signal_keys.add(parse({}), signals, serves=True, by_metric=False, in_cluster=True)
        self.inventory.update(name, Workload(name=name, settings=settings, ready=ready, target=Target("", len(ready))))

    def connect(self, source):
        self.connected.append(source.url.removeprefix("http://"))
        return self.clients[self.connected[-1]]

    def report(self, sample, urgent=False):
        # What the decider would refuse must not be sent.
        self.samples.append(json.decode(json.encode(sample), type=Sample))
        self.urgent.append(urgent)

    async def get(self, request):
        self.fetched.append((request.address, request.path, request.keep))
        page = self.page(request.address.partition(":")[0])
        await asyncio.sleep(0.01 if isinstance(page, str | None) else page)
        if not isinstance(page, str):
            raise Unreachable
        return Answer(200, "text/plain", page.encode() + b"\n")

    def of(self, signal, name=NAME):
        return [sample for sample in self.samples if (sample.workload, sample.signal) == (name, signal)]

    def gaps(self, signal, name=NAME):
        return [round(later.at - sample.at, 3) for sample, later in itertools.pairwise(self.of(signal, name))]

    async def next(self, signal="x"):
        """The next sample whose poll begins after this call."""
        asked_at = EPOCH + now()
        async with asyncio.timeout(100):
            while not (later := [sample for sample in self.of(signal) if sample.at >= round(asked_at, 3)]):
                await asyncio.sleep(0.005)
        return later[0]

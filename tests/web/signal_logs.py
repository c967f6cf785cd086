"""One log with a workload of each kind, each in a partition of its own. All run for the same 20 minutes."""

import math
from functools import partial
from unittest import mock

from tests.support.world import START, World
from tests.web.logs import MARKUP
from tidebook.consumers.decider.partition import Partition
from tidebook.domain.observations import OverridesReport

LENGTH_S = 1200
BACKLOG = {"backlog": {"source": "orders", "group": "mailers", "topics": ["mail"], "target": 1000}}
CPU_AND_QUERY = {
    "cpu": {"resource": "cpu", "target": "500m", "period": "5s"},
    "memory": {"resource": "memory", "target": "512Mi", "period": "5s"},
    "signups": {"source": "metrics", "query": MARKUP, "target": 50, "unit": "<i>signups</i> a second"},
}
MODEL = {
    "cache": {"series": ["vllm:kv_cache_usage_perc"], "target": 0.8},
    "queue": {"series": ["vllm:num_requests_waiting"], "target": 2, "unit": "prompts"},
}
LONG_NAME = "a-signal-with-the-longest-name-that-any-manifest-can-give-to-it"


class _Seated(World):
    def __init__(self, number, url, settings, *more, **options):
        self._number = number
        super().__init__(settings, url, *more, **options)

    def restart(self):
        self.writer.open_partitions(len(_WORKLOADS))
        self.partition = Partition(self.writer.claim(self._number, "test"), {}, set(), "test")

    def commit(self):
        self.writer.commit([self.partition.prepare_commit(snapshot=True)])


def _worker(make):
    """Messages come in bursts of a minute. A pod takes 20 a second."""
    world = make({"max-scale": "8", "queue-timeout": "60s"}, replicas=0, load_from="none", signals=BACKLOG)
    lag = arrived = 0
    for second in range(0, LENGTH_S, 5):
        world.wait(5)
        new = 5 * (90 if 30 <= second % 300 < 90 else 0)
        arrived, lag = arrived + new, max(0, lag + new - 5 * 20 * world.replicas)
        world.read("backlog", lag, arrived=arrived, most_pods=12)
    return world


def _cpu_and_query(make):
    """The query asks for 2 pods, then 5 from 200. It is silent from 405 to 705 and from 1105. CPU asks for 7 at 500."""
    world = make({"min-scale": "1"}, load_from="gateway", signals=CPU_AND_QUERY)
    for second in range(0, LENGTH_S, 5):
        world.run(5, 3, world.gateway, rps=9)
        world.read("cpu", 3.4 if 500 <= second < 620 else 0.35 + 0.05 * math.sin(second / 20))
        world.read("memory", (200 + 40 * world.replicas) * 2**20)
        if 400 <= second < 700 or second >= 1100:
            world.read("signups", None, problem=f"Prometheus answered 502: {MARKUP}")
        else:
            world.read("signups", 240 if 200 <= second < 400 else 80)
    return world


def _model_server(make):
    """8 requests wake it at 100. From 400 its cache asks for 3 pods, and from 700 its queue for 5."""
    world = make({"initial-scale": "0", "allow-zero-initial-scale": "true"}, 0, "gateway", signals=MODEL)
    world.wait(100)
    world.gateway(8, queued=8, rps=8)
    for second in range(100, LENGTH_S, 2):
        world.run(2, 8, world.gateway, queued=0, rps=1)
        world.read("cache", 2.1 if second >= 400 else 0.55, partial=900 <= second < 960, problem=_partly(second))
        world.read("queue", 9 if 700 <= second < 850 else 1)
    return world


def _partly(second):
    return "1 of 3 pods did not answer" if 900 <= second < 960 else ""


def _scheduled(make):
    world = make({"initial-scale": "0", "allow-zero-initial-scale": "true"}, replicas=0, load_from="none")
    world.wait(300)
    world.tell(OverridesReport, minimum=2, minimum_until=START + 7200)
    world.wait(LENGTH_S - 300)
    return world


def _long_names(make):
    signals = {LONG_NAME: {"sent": True, "target": 1e9, "unit": "W" * 40}}
    world = make({}, load_from="none", signals=signals)
    world.poll(LENGTH_S, **{LONG_NAME: 2.5e9})
    return world


_WORKLOADS = {
    "shop/mailer": _worker,
    "shop/signup": _cpu_and_query,
    "llm/chat": _model_server,
    "shop/reports": _scheduled,
    "shop/long": _long_names,
}


def fleet(url):
    for number, (name, run) in enumerate(_WORKLOADS.items()):
        with mock.patch("tests.support.world.NAME", name):
            world = run(partial(_Seated, number, url))
        world.commit()
        world.database.close()

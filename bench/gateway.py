"""Three proxies in front of the same pod: Knative's released queue proxy, and the chart's gateway with each of its own.
Tidebook has 1,000 PodAutoscalers at default settings, and runs on Kafka and Postgres. A gateway's CPU time includes
that of its HAProxy, and of all of Tidebook's other roles. The queue proxy's is its own.

The rate is of keep-alive requests with a 2-byte reply, on 32 connections, to one workload. The proxies take turns, and
each figure is the median of three passes of 4 s. The added latency is that of one connection, less the same straight to
the pod.

For the load, each gateway is offered the same requests on the same schedule, for 6 s of each shape: 200 a second that
take 10 ms, 5 a second that take 1 to 8 s, and bursts of 200 that take 50 to 300 ms. One shape goes to one gateway at a
time, as requests really last longer on a busy machine. The figures add up the samples in the log.
"""

import itertools
import math
import random
import statistics
import subprocess
import sys
import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import uvloop

from bench import callers, stack, usage
from bench.callers import Endpoint
from bench.figure import Figure, at_least, at_most
from tests.kubernetes.rig import IP, Rig, autoscaler, deployment
from tests.services import knative
from tests.support.live import get, until
from tests.support.ports import free_port
from tidebook.domain.observations import Sample

CONNECTIONS, PASSES, PASS_S = 32, 3, 4
OFFERED_S = 6
SHAPES = "short", "long", "bursts"
QUEUE, BUILTIN, HAPROXY = "Knative's queue proxy", "built in", "HAProxy"
GATEWAY_IPS = {BUILTIN: "10.0.0.4", HAPROXY: IP}
# It answers GET /N after N milliseconds. Its arguments are further addresses to listen on.
POD = """
import asyncio, os, sys, uvloop
OK = b"HTTP/1.1 200 OK\\r\\nContent-Length: 2\\r\\n\\r\\nok"
class Pod(asyncio.Protocol):
    def connection_made(self, transport): self.write = transport.write
    def data_received(self, data):
        if data[5:6].isdigit(): loop.call_later(int(data[5:].split()[0]) / 1000, self.write, OK)
        else: self.write(OK)
loop = uvloop.new_event_loop()
loop.run_until_complete(loop.create_server(Pod, [os.environ["POD_IP"], *sys.argv[1:]], 8012, backlog=1024))
loop.run_forever()
"""
# The queue proxy looks for its pod nowhere else.
DIRECT = Endpoint("127.0.0.1", 8012, "cart")


class Proxy(NamedTuple):
    endpoint: Endpoint
    # First the one that moves the bytes.
    pids: list[int]

    def cpu_seconds(self) -> list[float]:
        return list(map(usage.cpu_seconds, self.pids))


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--workloads", type=int, default=1000, help="how many PodAutoscalers there are")


def measure(options: Namespace) -> list[Figure]:
    queue_program = knative.program("queue")
    failures: Counter[str] = Counter()
    with stack.running() as services, services.rig() as rig:
        proxies = _start_gateways(rig)
        _declare(rig, options.workloads)
        with _queue_proxy(queue_program) as proxies[QUEUE]:
            figures = _rates(proxies, failures) + _latencies(proxies, failures)
        figures += _loads(rig, failures)
    return [*figures, *(at_most(f"failed requests: {name}", failures[name], "", 0) for name in proxies)]


def _declare(rig: Rig, count: int) -> None:
    """Four workloads have one pod each. It returns after Tidebook's first writes, which are no part of serving."""

    def workload(name: str, pods: int, *also_at: str) -> list[dict]:
        resource = autoscaler(name)
        resource["spec"]["settings"] = {"min-scale": pods, "max-scale": pods}
        return [deployment(name, pods, command=[sys.executable, "-c", POD, *also_at], lifecycle={}), resource]

    workloads = [workload("cart", 1, DIRECT.ip), *(workload(shape, 1) for shape in SHAPES)]
    workloads += [workload(f"quiet-{number}", 0) for number in range(count - len(workloads))]
    with ThreadPoolExecutor(4) as creators:
        list(creators.map(lambda first: rig.create(*itertools.chain(*workloads[first::4])), range(4)))

    def is_settled() -> bool:
        # Listing a thousand again and again would take the API server's time from the writes.
        time.sleep(5)
        statuses = [each.get("status", {}) for each in rig.list("tpa")]
        return all(status.get("mode") and status.get("phase") in ("Active", "Inactive") for status in statuses)

    until(is_settled, 900)
    for name, ip in itertools.product(("cart", *SHAPES), GATEWAY_IPS.values()):
        assert get(8000, ip=ip, host=f"{name}.{rig.namespace}") == (200, "ok")


def _start_gateways(rig: Rig) -> dict[str, Proxy]:
    rig.install(apiRate=1000, gateway={"proxy": "builtin"})
    gateways = {BUILTIN: rig.launch_gateway(GATEWAY_IPS[BUILTIN])}
    rig.install(apiRate=1000).set_gateways(*GATEWAY_IPS.values())
    rig.run()
    gateways[HAPROXY] = rig.gateway

    proxies = {}
    for name, ip in GATEWAY_IPS.items():
        assert bool(rig.sidecars[ip]) == (name == HAPROXY)
        processes = *rig.sidecars[ip], gateways[name], rig.edge, rig.book
        proxies[name] = Proxy(Endpoint(ip, 8000, f"cart.{rig.namespace}"), [process.pid for process in processes])
    return proxies


@contextmanager
def _queue_proxy(program: Path) -> Iterator[Proxy]:
    """With what Knative gives it for a revision at default settings."""
    port = free_port()
    env = {f"SERVING_{name}": "cart" for name in ("NAMESPACE", "CONFIGURATION", "REVISION", "POD")}
    env |= {"SERVING_POD_IP": "127.0.0.1", "SERVING_LOGGING_CONFIG": "", "SERVING_LOGGING_LEVEL": ""}
    env |= {"QUEUE_SERVING_PORT": str(port), "QUEUE_SERVING_TLS_PORT": str(free_port()), "USER_PORT": str(DIRECT.port)}
    env |= {"CONTAINER_CONCURRENCY": "0", "REVISION_TIMEOUT_SECONDS": "300"}
    with subprocess.Popen([program], env=env, stdout=subprocess.DEVNULL) as process:
        try:
            until(lambda: get(port) == (200, "ok"))
            yield Proxy(DIRECT._replace(port=port), [process.pid])
        finally:
            process.kill()


def _rates(proxies: dict[str, Proxy], failures: Counter[str]) -> list[Figure]:
    passes: dict[str, list[float]] = {name: [] for name in proxies}
    haproxys_shares = []
    for _, (name, proxy) in itertools.product(range(PASSES), proxies.items()):
        before = proxy.cpu_seconds()
        tally = uvloop.run(callers.one_after_another(proxy.endpoint, CONNECTIONS, PASS_S))
        used = [now - then for now, then in zip(proxy.cpu_seconds(), before, strict=True)]
        passes[name].append(len(tally.seconds) / sum(used))
        if name == HAPROXY:
            haproxys_shares.append(100 * used[0] / sum(used))
        failures[name] += tally.failed
    print({name: [round(rate) for rate in rates] for name, rates in passes.items()})
    rates = {name: statistics.median(rates) for name, rates in passes.items()}
    return [
        at_least("requests for each CPU second, HAProxy against Knative", rates[HAPROXY] / rates[QUEUE], "times", 3),
        *(Figure(f"requests for each CPU second: {name}", rate, "") for name, rate in rates.items()),
        Figure("HAProxy's own share of its gateway's CPU time", statistics.median(haproxys_shares), "%"),
    ]


def _latencies(proxies: dict[str, Proxy], failures: Counter[str]) -> list[Figure]:
    def median_ms(name: str, endpoint: Endpoint) -> float:
        tally = uvloop.run(callers.one_after_another(endpoint, 1, 1.5))
        failures[name] += tally.failed
        return 1000 * statistics.median(tally.seconds)

    direct = median_ms("", DIRECT)
    added = {name: median_ms(name, proxy.endpoint) - direct for name, proxy in proxies.items()}
    knatives = Figure(f"latency added, p50: {QUEUE}", added.pop(QUEUE), "ms")
    return [*(at_most(f"latency added, p50: {name}", ms, "ms", 1) for name, ms in added.items()), knatives]


def _offered() -> dict[str, list[tuple[float, int]]]:
    """When each request is sent, and how many milliseconds it takes."""
    chance = random.Random(0)

    def at_random(per_second: int) -> list[float]:
        return sorted(chance.uniform(0, OFFERED_S) for _ in range(per_second * OFFERED_S))

    # The bursts come at different phases of the gateways' seconds.
    bursts = [2.7 * number for number in range(math.ceil(OFFERED_S / 2.7)) for _ in range(200)]
    return {
        "short": [(at, 10) for at in at_random(200)],
        "long": [(at, chance.randint(1000, 8000)) for at in at_random(5)],
        "bursts": [(at, chance.randint(50, 300)) for at in bursts],
    }


def _loads(rig: Rig, failures: Counter[str]) -> list[Figure]:
    offered = _offered()
    tallies = {}
    began_at = time.time()
    for shape, (name, ip) in itertools.product(SHAPES, GATEWAY_IPS.items()):
        endpoint = Endpoint(ip, 8000, f"{shape}.{rig.namespace}")
        tallies[shape, name] = uvloop.run(callers.on_schedule(endpoint, offered[shape]))
    ended_at = time.time()
    figures = []
    for shape in SHAPES:
        totals = {name: _recorded(rig, shape, ip, began_at, ended_at) for name, ip in GATEWAY_IPS.items()}
        for index, what in enumerate(("request-seconds", "requests")):
            ours, theirs = totals[HAPROXY][index], totals[BUILTIN][index]
            label = f"{what}, {shape}: HAProxy's counters differ from the built-in meter by"
            figures.append(at_most(label, 100 * abs(ours / theirs - 1), "%", 5))
        timed = {name: sum(tallies[shape, name].seconds) for name in GATEWAY_IPS}
        # That much of a difference is in the requests themselves, as one proxy is quicker than the other.
        label = f"request-seconds, {shape}: what the two gateways' callers timed differs by"
        figures.append(Figure(label, 100 * abs(timed[HAPROXY] / timed[BUILTIN] - 1), "%"))
        for name, (seconds, _) in totals.items():
            failures[name] += tallies[shape, name].failed
            share = 100 * seconds / timed[name]
            figures.append(Figure(f"request-seconds, {shape}: {name}, of what its callers timed", share, "%"))
    return figures


def _recorded(rig: Rig, workload: str, gateway: str, began_at: float, ended_at: float) -> tuple[float, float]:
    """The request-seconds and the requests in the workload's log. A sample has the averages since the one before."""

    def complete() -> list[Sample] | None:
        inputs = rig.inputs(f"{rig.namespace}/{workload}")
        samples = [each for each in inputs if isinstance(each, Sample) and each.source == gateway]
        return samples if samples[-1].at > ended_at + 2 else None

    pairs = itertools.pairwise(until(complete))
    periods = [(later.at - earlier.at, later) for earlier, later in pairs if later.at > began_at]
    return (
        sum(seconds * sample.concurrency for seconds, sample in periods),
        sum(seconds * sample.rps for seconds, sample in periods),
    )

"""Kubernetes' own HPA controller, behind a stand-in for the metrics APIs, with a shadow that records it.

`decisions`: 32 HPAs with random metrics, bounds, tolerances and `behavior` sync every 3 s. Their values change each
second, metrics fail now and then, and counts are set by hand. Each status is then put to the policy `hpa`. A decision
is complete if its target's pods were all ready, in it and in every sync that its windows and limits remember, and if
none of those ends within 0.5 s of it.

`cost`: 1,000 HPAs sync every 15 s, and every status changes each time. A tenth of them scale up and down. The CPU is
that of `tidebook run --shadow` on SQLite, with its children, over two minutes.
"""

import atexit
import io
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from random import Random
from typing import Any

from bench import usage
from bench.figure import Figure, at_least, at_most
from bench.random_hpas import RandomHpa
from tests.kubernetes import hpa_rig
from tests.kubernetes.rig import Rig
from tests.services import namespace
from tests.services.kubernetes import ControlPlane, MetricsApis
from tests.support.hpa_decisions import decisions
from tests.support.live import until
from tidebook.infra.bus import wire
from tidebook.infra.store.reader import reading

HPAS, FLEET, MEASURED_S = 32, 1000, 120
_REASONS = (
    "tolerance",
    "scale_up_delay",
    "scale_down_delay",
    "scale_up_policies",
    "scale_down_policies",
    "min_scale",
    "max_scale",
)


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--only", choices=["decisions", "cost"])
    parser.add_argument("--hpa-seconds", type=float, default=300, help="how long the decisions are collected")
    parser.add_argument("--hpa-seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, metavar="FILE", help="write what the shadow recorded of the decisions")
    usage.add_profile_option(parser)


def measure(options: Namespace) -> list[Figure]:
    parts = {"decisions": _decisions, "cost": _cost}
    return [figure for name, part in parts.items() if options.only in (None, name) for figure in part(options)]


@contextmanager
def cluster(sync_s: int, window_s: int, name: str = "bench") -> Iterator[tuple[Rig, MetricsApis, list[str]]]:
    """With the flags that tell a shadow how the controller is set up."""
    with namespace.Namespace().entered(), tempfile.TemporaryDirectory() as folder:
        kube = ControlPlane("10.1")
        atexit.register(kube.destroy)
        flags = [f"sync-period={sync_s}s", f"downscale-stabilization={window_s}s"]
        kube.controllers.command += [f"--horizontal-pod-autoscaler-{flag}" for flag in flags]
        metrics = kube.start().start_metrics()
        rig = Rig(kube, name, Path(folder), f"{folder}/tidebook.db")
        try:
            yield rig, metrics, [f"--hpa-{flag}" for flag in flags]
        finally:
            # A rig prints its processes' logs as it ends.
            with redirect_stdout(io.StringIO()):
                rig.__exit__()
            kube.destroy()
            atexit.unregister(kube.destroy)


def _decisions(options: Namespace) -> list[Figure]:
    random = Random(options.hpa_seed)
    fleet = [RandomHpa(f"hpa-{number}", random) for number in range(HPAS)]
    with cluster(sync_s=3, window_s=8) as (rig, metrics, flags):
        rig.create(*(hpa_rig.idle_deployment(each.name, each.least) for each in fleet))
        shadow = hpa_rig.run_shadow(rig, *flags)
        for second in range(round(options.hpa_seconds)):
            feed: dict[str, Any] = {"usage": {}, "custom": {}, "external": {}}
            for each in fleet:
                each.feed(feed, rig.namespace)
            metrics.feed(**feed)
            if not second:
                rig.create(*(each.manifest for each in fleet))
            elif second % 4 == 0:
                by_hand = random.choice(fleet)
                rig.patch("deployment", by_hand.name, {"spec": {"replicas": random.randint(1, by_hand.most + 2)}})
            time.sleep(1)
        rig.stop(shadow)
        rig.assert_replays()
        recorded = [hpa_rig.messages(rig, each.name) for each in fleet]
    if options.keep:
        options.keep.write_bytes(b"".join(wire.encode(each) + b"\n" for messages in recorded for each in messages))
    return _figures([decision for messages in recorded for decision in decisions(messages)])


def _figures(found: list[Any]) -> list[Figure]:
    complete = [each for each in found if each.complete]
    others = [each for each in found if not each.complete]
    reasons = Counter(each.reason for each in complete)
    unexplained = "differs", "too_early"
    return [
        at_least("complete decisions", len(complete), "decisions", 2000),
        at_most(
            "of those, with another count from the policy", sum(d.ours != d.real for d in complete), "decisions", 0
        ),
        at_most("of those, not explained", sum(d.agreement in unexplained for d in complete), "decisions", 0),
        *(Figure(f"of those, settled by {reason}", reasons[reason], "decisions") for reason in _REASONS),
        Figure("of those, with a failing metric", sum(each.failing for each in complete), "decisions"),
        Figure("other decisions", len(others), "decisions"),
        Figure("of the others, not explained", sum(each.agreement in unexplained for each in others), "decisions"),
    ]


def _cost(options: Namespace) -> list[Figure]:
    with cluster(sync_s=15, window_s=30) as (rig, metrics, flags):
        # Their pods stay pending, which an external metric does not mind, and so there need be no processes.
        rig.kube.node.stop()
        names = [f"hpa-{number}" for number in range(FLEET)]
        rig.create(*(hpa_rig.idle_deployment(name) for name in names))
        until(lambda: all(each["status"].get("replicas") for each in rig.list("deployments")), 600)
        _feed_fleet(rig, metrics, 1)
        each_tenth = ("swing" if number % 10 == 0 else "noise" for number in range(FLEET))
        rig.create(*(hpa_rig.hpa(name, hpa_rig.external(next(each_tenth), 100), most=3) for name in names))
        shadow = hpa_rig.run_shadow(rig, *flags)
        _feed_fleet(rig, metrics, 30)
        pids = shadow.pid, rig.kube.controllers.process.pid
        began, before = time.time(), list(map(usage.cpu_seconds, pids))
        with usage.profiled(shadow.pid, options.profile, "hpa"):
            _feed_fleet(rig, metrics, MEASURED_S)
        seconds = time.time() - began
        ours, theirs = ((usage.cpu_seconds(pid) - then) / seconds for pid, then in zip(pids, before, strict=True))
        megabytes = usage.megabytes(shadow.pid)
        with reading(rig.database) as reader:
            inputs = [item for row in reader.statuses() for item in reader.inputs_between(row, began, began + seconds)]
    statuses = sum(type(item.observation).__name__ == "HpaReport" for item in inputs)
    return [
        at_most("CPU of the shadow for 1,000 HPAs", ours, "cores", 0.05),
        Figure("the same, against kube-controller-manager", ours / theirs, "times"),
        at_least("statuses recorded", statuses / seconds, "a second", 0.95 * FLEET / 15),
        Figure("memory of the shadow", megabytes, "MB"),
    ]


def _feed_fleet(rig: Rig, metrics: MetricsApis, seconds: int) -> None:
    for _ in range(seconds):
        now = time.time()
        noise = 50 + round(now % 47, 3)
        values = {"noise": noise, "swing": noise + 200 * (now % 120 < 60)}
        metrics.feed(external={f"{rig.namespace}/{name}": [{"value": str(value)}] for name, value in values.items()})
        time.sleep(1)

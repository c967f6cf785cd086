"""40 starts, one after another, each of another function and from a full pool of 3, on Kafka, Postgres and
kube-apiserver, with the decider in one process and the executor, watcher and pool leader in another.
A start is timed from sending the signed getServiceForFunction to its answer. The stand-in fetcher loads nothing, and
its own time is left in. The peer is Knative's wake on the same control plane, as `wake` measures it.
"""

import time
from argparse import ArgumentParser, Namespace
from typing import Any

from bench import stack, usage, wake
from bench.figure import Figure, against
from bench.stack import percentile
from tests.kubernetes.fission_rig import FissionRig, environment, function


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--starts", type=int, default=40, help="how many functions are started (40)")
    parser.add_argument("--trials", type=int, default=50, help="wakes by Knative (50)")
    usage.add_profile_option(parser)


def measure(options: Namespace) -> list[Figure]:
    wakes = wake.knative_times(options.trials)
    names = [f"f{number}" for number in range(options.starts)]
    starts = []
    slots = []
    with stack.running() as services, services.rig(FissionRig) as rig:
        rig.begin(environment(3), *map(function, names))
        with (
            usage.profiled(rig.book.pid, options.profile, "pool-decider"),
            usage.profiled(rig.edge.pid, options.profile, "pool-leader"),
        ):
            for name in names:
                starts.append(_call(rig, name))
                slots.append(_call(rig, name))
                rig.wait_until_full()
        rig.assert_all_went_well()
    return [
        *against(
            "start from a full pool, p50", percentile(starts, 50), percentile(wakes, 50), "ms", 2.5, "Knative's wake"
        ),
        Figure("start from a full pool, p95", percentile(starts, 95), "ms"),
        Figure("slot in a specialised pod, p50", percentile(slots, 50), "ms"),
    ]


def _call(rig: Any, name: str) -> float:
    """The ms until the function's address is given."""
    began = time.perf_counter()
    address = rig.take(name)
    elapsed_ms = 1000 * (time.perf_counter() - began)
    assert rig.visit(address)["loaded"] == [name]
    rig.release(name, address)
    time.sleep(0.3)
    return elapsed_ms

"""40 starts, one after another, each of another function and from a full pool of 3, on Kafka, Postgres and
kube-apiserver, with the decider in one process and the executor, watcher and pool leader in another.
A start is timed from sending the signed getServiceForFunction to its answer. The stand-in fetcher loads nothing, and
its own time is left in.
"""

import time
from argparse import Namespace

from bench import stack
from bench.figure import Figure, at_most
from tests.kubernetes.fission_rig import FissionRig, environment, function

STARTS = 40


def measure(_: Namespace) -> list[Figure]:
    names, starts, calls = [f"f{number}" for number in range(STARTS)], [], []
    with stack.running() as services, services.rig(FissionRig) as rig:
        rig.begin(environment(3), *map(function, names))
        for name in names:
            for times in starts, calls:
                began = time.perf_counter()
                address = rig.take(name)
                times.append(1000 * (time.perf_counter() - began))
                assert rig.visit(address)["loaded"] == [name]
                rig.release(name, address)
                time.sleep(0.3)
            rig.wait_until_full()
        rig.assert_all_went_well()
    return [
        at_most("start from a full pool, p50", stack.percentile(starts, 50), "ms", 50),
        Figure("start from a full pool, p95", stack.percentile(starts, 95), "ms"),
        Figure("slot in a specialised pod, p50", stack.percentile(calls, 50), "ms"),
    ]

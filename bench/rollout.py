"""Restarts the chart's two gateways with `kubectl rollout restart`, among 1,000 workloads that are at zero. Kubernetes'
own controllers run the Deployment, and Tidebook has the chart's arguments and rights. Ten times a second, a caller
connects to every address that any Service has led to in the last 2 s, which stands for a slow kube-proxy.
"""

from argparse import ArgumentParser, Namespace

from bench import stack
from bench.figure import Figure, at_most
from tests.kubernetes import rollout


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--workloads", type=int, default=1000, choices=range(1, 10_001), metavar="N")


def measure(options: Namespace) -> list[Figure]:
    with stack.running() as services, services.rig(kafka=False) as rig:
        rig.install().run(gateway=False)
        rollout.put_to_sleep(rig, options.workloads)
        outcome = rollout.restart_gateways(rig, timeout_s=600)
    for cause in sorted(set(outcome.refused)):
        print(cause)
    return [
        Figure("connections", outcome.connections, ""),
        at_most("connections refused", len(outcome.refused), "", 0),
        Figure("until both old gateways have ended", outcome.took_s, "s"),
    ]

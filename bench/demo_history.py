"""Records the history that `tidebook demo --hpa` shows: two HPAs under the real controller, with its usual timings.

python -m bench.demo_history

It takes 17 minutes. The load is made up, and fed to the stand-in for the metrics APIs.
"""

import time
from random import Random

import numpy as np

from bench.hpa import cluster
from tests.kubernetes import hpa_rig
from tests.support.live import ROOT, until
from tidebook.infra.bus import wire

# At each of these minutes: the checkout's CPU in percent of one pod's request, and the orders that wait.
_MINUTES = 0, 1.5, 2, 4.5, 5, 6, 6.5, 8.5, 9, 17
_CPU = 120, 125, 480, 520, 530, 500, 480, 300, 190, 180
_ORDERS = 20, 25, 60, 110, 420, 400, 200, 60, 30, 25
_ORDERS_FAIL = 7, 8.5


def main() -> None:
    random = Random(1)
    slowly = {"scaleUp": {"policies": [{"type": "Pods", "value": 2, "periodSeconds": 60}]}}
    checkout = hpa_rig.hpa(
        "checkout", hpa_rig.utilization(70), hpa_rig.external("orders_waiting", 30), least=2, most=10, behavior=slowly
    )
    search = hpa_rig.hpa("search", hpa_rig.utilization(60), least=2, most=8)
    with cluster(sync_s=15, window_s=300, name="shop") as (rig, metrics, _):
        rig.create(hpa_rig.idle_deployment("checkout", 2), hpa_rig.idle_deployment("search", 4))
        until(lambda: sum(each["status"].get("readyReplicas", 0) for each in rig.list("deployments")) == 6)
        shadow = hpa_rig.run_shadow(rig)
        began, has_hpas = time.time(), False
        while (minute := (time.time() - began) / 60) < _MINUTES[-1]:
            totals = {"checkout": np.interp(minute, _MINUTES, _CPU), "search": 250}
            each_pod = {name: total * random.uniform(0.97, 1.03) / rig.replicas(name) for name, total in totals.items()}
            orders = {"shop/orders_waiting": [{"value": str(round(np.interp(minute, _MINUTES, _ORDERS)))}]}
            metrics.feed(
                usage={f"shop/{name}-*": hpa_rig.usage(percent) for name, percent in each_pod.items()},
                external={} if _ORDERS_FAIL[0] < minute < _ORDERS_FAIL[1] else orders,
            )
            if not has_hpas:
                rig.create(checkout, search)
                has_hpas = True
            time.sleep(2)
        rig.stop(shadow)
        recorded = [message for name in totals for message in hpa_rig.messages(rig, name)]
    lines = (wire.encode(message) + b"\n" for message in sorted(recorded, key=lambda message: message.at))
    (ROOT / "app/demo/hpa-history.jsonl").write_bytes(b"".join(lines))


if __name__ == "__main__":
    main()

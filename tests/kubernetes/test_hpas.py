"""The real HPA controller, beside a shadow and beside the PodAutoscaler that takes over from it."""

import json
import time
from contextlib import contextmanager

import pytest
import yaml

from tests.kubernetes.hpa_rig import FLAGS, external, hpa, idle_deployment, run_shadow, usage, utilization
from tests.support.hpa_world import condition
from tests.support.live import until
from tidebook.audit.units import moment
from tidebook.domain.autoscaler.events import ScaleDecided
from tidebook.domain.hpa.events import HpaHeld, HpaScaled, KedaChanged

pytestmark = pytest.mark.slow


def feed(rig, metrics, queue):
    values = {f"{rig.namespace}/queue": [{"value": str(queue)}]}
    metrics.feed(usage={f"{rig.namespace}/*": usage(10)}, external=values)


def test_a_shadow_that_may_only_list_and_watch_explains_an_hpa_and_a_scaled_object(rig, metrics):
    feed(rig, metrics, 20)
    cooling = {
        "conditions": [condition("Active", "ScalerCooldown", status="False")],
        "lastActiveTime": "2027-01-01T00:00:00Z",
    }
    # It has the name of the HPA, which must then go by another.
    keda = {"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "metadata": {"name": "cart"}, "status": cooling}
    rig.apply(idle_deployment("cart", 2), idle_deployment("mail"))
    run_shadow(rig, *FLAGS)
    rig.apply(hpa("cart", utilization(70), external("queue", 10), most=4))
    until(lambda: rig.status().deciding_signal == "queue")

    feed(rig, metrics, 90)
    until(lambda: rig.status().capped and rig.status().ready == 4)
    feed(rig, metrics, 15)
    until(lambda: rig.status().hold == "scale_down_delay")
    held_at = moment(time.time())
    rig.settles_at(2)

    answer = json.loads(rig.cli("explain", rig.name, "--at", held_at, "--json").stdout)
    assert [answer[key] for key in ("desired", "deciding_signal", "held_by")] == [4, "queue", "scale_down_delay"]
    assert [(each.replicas, each.reason, each.agreement) for each in rig.events(HpaScaled)] == [
        (4, "max_scale", "agrees"),
        (2, "metric", "agrees"),
    ]
    assert "max_scale" in [each.hold for each in rig.events(HpaHeld)]

    rig.apply(keda | {"spec": {"scaleTargetRef": {"name": "mail"}, "triggers": []}})
    until(lambda: rig.events(KedaChanged) and rig.status(f"{rig.name}.hpa").desired == 2)
    assert (rig.status().executor, rig.status().desired) == ("keda", 1)
    rig.kubectl("delete", "scaledobject", "cart")
    until(lambda: (rig.status().executor, rig.status(f"{rig.name}.hpa").phase) == ("hpa", "Removed"))
    assert {verb for verb, _, _ in rig.requests()} == {"list", "watch"}
    rig.assert_replays()


@contextmanager
def counts_seen(rig):
    """Every count that the Deployment has, as a watch of the API server's own gives them."""
    version = rig.get("deployment")["metadata"]["resourceVersion"]
    seen = []
    yield seen
    query = f"?watch=true&timeoutSeconds=1&resourceVersion={version}"
    _, lines = rig.kube.request(f"/apis/apps/v1/namespaces/{rig.namespace}/deployments{query}")
    for line in lines.splitlines():
        count = json.loads(line)["object"]["spec"]["replicas"]
        seen += [count] if [count] != seen[-1:] else []


def test_an_hpa_is_converted_deleted_and_put_back_under_load_and_the_count_never_jumps(rig, metrics):
    original = hpa("cart", external("queue", 10), behavior={"scaleDown": {"stabilizationWindowSeconds": 3}})
    # That is within the tolerance of three pods. Whoever began from nothing would ask for four.
    feed(rig, metrics, 32)
    rig.install(gateway={"proxy": "builtin"}).apply(idle_deployment("cart", 3), original)
    (rig.folder / "hpa.yaml").write_text(rig.kubectl("get", "hpa", "--output=yaml").stdout)
    resource = yaml.safe_load(rig.cli("convert", "hpa.yaml").stdout)
    # The controller here syncs each second too.
    resource["spec"]["settings"] |= {"sync-period": "1s", "window": "6s"}
    resource["spec"]["signals"]["queue"]["period"] = "1s"
    rig.run(gateway=False)

    with counts_seen(rig) as seen:
        rig.apply(resource)
        until(lambda: rig.status().executor == "shadow" and rig.status().ready == 3)
        assert rig.condition("Accepted")[:2] == ("False", "TargetTaken")
        assert ("patch", "deployments", 200) not in rig.writes()

        rig.kubectl("delete", "hpa", "cart")
        until(lambda: rig.status().executor == "cluster" and rig.status().deciding_signal == "queue")
        feed(rig, metrics, 52)
        until(lambda: rig.replicas() == 6)
        feed(rig, metrics, 64)

        rig.apply(original)
        until(lambda: rig.status().executor == "shadow" and rig.get("hpa")["status"].get("currentMetrics"))
        feed(rig, metrics, 80)
        until(lambda: rig.replicas() == 8)
        rig.kubectl("delete", "tpa", "cart")

    assert seen == [3, 6, 8]
    assert [event.replicas for event in rig.events(ScaleDecided) if not event.shadow] == [6]
    rig.assert_replays()

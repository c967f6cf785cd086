"""What the platform reads from the three metrics APIs, through the real API server and with the chart's rights."""

import asyncio
import time

import pytest

from tests.kubernetes.rig import deployment, worker
from tests.services.metrics_apis import CUSTOM, EXTERNAL, RESOURCE
from tests.support.live import eventually
from tidebook.consumers.role import cancel
from tidebook.infra.kubernetes import metrics_apis
from tidebook.infra.kubernetes.plan import ClusterSettings
from tidebook.infra.kubernetes.platform import KubernetesPlatform
from tidebook.infra.signals.reading import NoData, Reading

pytestmark = pytest.mark.slow
SIGNALS = {
    "cores": {"resource": "cpu", "target": "500m"},
    "share": {"resource": "cpu", "target": "70%"},
    "memory": {"resource": "memory", "target": "70%"},
    "sessions": {"metric": "sessions", "of": "pods", "selector": "kind=live", "target": 5},
    "hits": {"metric": "hits", "of": "ingresses.networking.k8s.io/front", "target": "1500m"},
    "mail": {"metric": "cloud.example|depth", "selector": "queue in (mail,post)", "target": 0.8},
}


@pytest.fixture
def reader(rig, stack):
    """Opens a platform with the chart's account. Returns it, and a function that gives a reading or its problem."""

    async def opened(**settings):
        platform = KubernetesPlatform(ClusterSettings(rig.env["KUBECONFIG"], **settings), time.time, None)
        stack.push_async_callback(platform.close)
        await platform.open()
        stack.push_async_callback(cancel, asyncio.create_task(platform.run(lambda: None)))

        async def read(signal_name, name=rig.name):
            workload = platform.inventory.workloads[name]
            signal = next(each for each in workload.settings.all_signals if each.name == signal_name)
            try:
                return await platform.read_signal(workload, signal)
            except NoData as error:
                return str(error)

        return platform, read

    return opened


async def comes_to(read, signal, expected):
    """An answer is shared for a moment, so a change shows only after that."""
    give_up_at = time.monotonic() + 20
    while not ((got := await read(signal)) == expected or (isinstance(expected, str) and expected in str(got))):
        assert time.monotonic() < give_up_at, got
        await asyncio.sleep(0.1)
    return got


async def test_each_kind_is_read_and_each_lack_has_its_remedy(rig, metrics, reader):
    here = rig.namespace
    signals = SIGNALS | {"own": {"metric": "quota", "of": f"namespaces/{here}", "target": 1}}
    signals = {name: signal | {"period": "1s"} for name, signal in signals.items()}
    requests = {"requests": {"cpu": "200m"}}
    rig.install().apply(deployment("cart", 2, resources=requests), deployment("other"), worker("cart", signals))
    fed = {
        "usage": {f"{here}/*": {"containers": {"server": {"cpu": "150000000n", "memory": "10Mi"}}}},
        "custom": {
            f"{here}/pods/*/sessions": {"value": "3", "labels": {"kind": "live"}},
            f"{here}/ingresses.networking.k8s.io/front/hits": {"value": "2500m"},
            f"{here}/namespaces/{here}/quota": {"value": "1k"},
        },
        "external": {
            f"{here}/cloud.example|depth": [
                {"value": value, "labels": {"queue": queue}}
                for queue, value in (("mail", "2"), ("post", "5"), ("x", "9"))
            ]
        },
    }
    metrics.feed(**fed)
    _, read = await reader(namespace=here)

    await comes_to(read, "cores", Reading(0.3))
    await comes_to(read, "share", Reading(150))
    assert [await read(name) for name in ("sessions", "hits", "own", "mail")] == [
        Reading(value) for value in (6, 2.5, 1000, 7)
    ]
    assert "the container server has no memory request" in await read("memory")
    assert "150m" in rig.kubectl("top", "pods").stdout

    metrics.feed(external={f"{here}/cloud.example|depth": []}, fail={RESOURCE: "http://user:hunter2@prometheus"})
    await comes_to(read, "mail", "has no value of cloud.example|depth that matches queue in (mail,post)")
    await comes_to(read, "hits", "has no ingresses.networking.k8s.io/front/hits. Check the name")
    problem = await comes_to(read, "cores", f"kubectl get --raw '/apis/{RESOURCE}/v1beta1/namespaces/{here}/pods'")
    assert "hunter2" not in problem
    metrics.feed(external={f"{here}/cloud.example|depth": [{"value": "1", "labels": {"queue": "mail"}, "age": 700}]})
    await comes_to(read, "mail", "over 10 minutes old")

    metrics.feed(**fed)
    metrics.unregister([(RESOURCE, "v1beta1"), (CUSTOM, "v1beta2")])
    await comes_to(read, "cores", "the cluster has no metrics.k8s.io. Install metrics-server")
    await comes_to(read, "hits", Reading(2.5))
    assert f"{CUSTOM}/v1beta1/" in metrics.asked()[-1]
    assert [request for request in rig.requests() if request[2] == 403] == []

    role = rig.get("clusterrole", f"{here}-tidebook")
    rig.patch(
        "clusterrole", f"{here}-tidebook", {"rules": [r for r in role["rules"] if EXTERNAL not in r["apiGroups"]]}
    )
    await comes_to(read, "mail", f"lacks the right to read {EXTERNAL} in the namespace {here}. Grant get and list")


async def test_workloads_share_a_list_and_an_adapter_that_hangs_delays_nothing_else(rig, metrics, reader, monkeypatch):
    here = rig.namespace
    names = [f"cart-{number}" for number in range(70)]
    rig.install().create(deployment("cart"), *(deployment(name, 0) for name in names))
    rig.create(
        *(
            worker(name, {"memory": {"resource": "memory", "target": "1Gi"}, "own": {"metric": name, "target": 1}})
            for name in ("cart", *names)
        )
    )
    metrics.feed(usage={f"{here}/*": {"containers": {"server": {"memory": "1Ki"}}}}, hang=[EXTERNAL])
    # With this rate, a poll that took a turn would leave none for the wake.
    platform, read = await reader(namespace=here, api_rate=1)
    await eventually(lambda: platform.inventory.workloads[rig.name].ready)
    monkeypatch.setattr(metrics_apis, "TIMEOUT_S", 600)
    monkeypatch.setattr(metrics_apis, "MAX_SHARED_S", 600)

    def asked(group):
        return [path for path in metrics.asked() if path.startswith(f"/apis/{group}/") and here in path]

    hanging = asyncio.gather(*(read("own", f"{here}/{name}") for name in names))
    await eventually(lambda: len(asked(EXTERNAL)) >= metrics_apis.MAX_IN_FLIGHT)
    readings = await asyncio.gather(*(read("memory", f"{here}/{name}") for name in ("cart", *names) * 15))
    await platform.wake(f"{here}/cart-0", "mark")

    assert (readings[0], set(readings[1:71])) == (Reading(1024), {Reading(None)})
    assert (len(asked(RESOURCE)), len(asked(EXTERNAL))) == (1, metrics_apis.MAX_IN_FLIGHT)
    assert (rig.replicas("cart-0"), hanging.done()) == (1, False)
    metrics.feed(external={f"{here}/{name}": [{"value": "1"}] for name in names})
    assert set(await hanging) == {Reading(1)}


async def test_with_many_namespaces_one_list_serves_them_all(rig, metrics, reader, monkeypatch):
    signals = {"memory": {"resource": "memory", "target": "1Gi", "period": "1s"}}
    rig.install().apply(deployment("cart"), worker("cart", signals, {"min-scale": 1}))
    metrics.feed(usage={f"{rig.namespace}/*": {"containers": {"server": {"memory": "1Ki"}}}})
    monkeypatch.setattr(metrics_apis, "MAX_NAMESPACE_LISTS", 0)
    _, read = await reader()

    await comes_to(read, "memory", Reading(1024))

    assert metrics.asked()[-1] == f"/apis/{RESOURCE}/v1beta1/pods"

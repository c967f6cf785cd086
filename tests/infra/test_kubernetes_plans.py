"""What is written, and what is not, for objects that a scripted API server lists."""

import asyncio
import json
import time
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from tests.kubernetes.fission_rig import environment
from tests.kubernetes.rig import KNATIVE, autoscaler, deployment, revision
from tests.support.live import eventually
from tests.support.manifests import served
from tests.support.scripted_cluster import ScriptedCluster
from tidebook.consumers.role import cancel
from tidebook.infra.fission.settings import FissionSettings
from tidebook.infra.kubernetes import writer
from tidebook.infra.kubernetes.api import STATUSES
from tidebook.infra.kubernetes.plan import ClusterSettings
from tidebook.infra.kubernetes.platform import KubernetesPlatform

STORED = {"namespace": "n", "uid": "u", "resourceVersion": "1", "generation": 1, "creationTimestamp": "2026-01-01"}


@pytest.fixture
def start(serve, stack, tmp_path):
    """Returns the platform, and the bodies of its writes."""

    async def started(*objects, answer=(200, "done"), **settings):
        writes = []

        async def handle(request):
            if request.method != "GET":
                writes.append(await request.json())
                return web.json_response({"message": answer[1]}, status=answer[0])
            if "watch" in request.query:
                await asyncio.Future()
            matching = [each for each in objects if request.path.endswith(f"/{each['kind'].lower()}s")]
            items = [each | {"metadata": STORED | each["metadata"]} for each in matching]
            return web.json_response({"metadata": {"resourceVersion": "1"}, "items": items})

        clusters = [{"name": "c", "cluster": {"server": f"http://{await serve(handle)}"}}]
        config = {"clusters": clusters, "contexts": [{"name": "c", "context": {"cluster": "c"}}], "users": []}
        file = tmp_path / "config"
        file.write_text(json.dumps(config | {"current-context": "c"}))
        platform = KubernetesPlatform(ClusterSettings(str(file), **settings), time.time, STATUSES)
        stack.push_async_callback(platform.close)
        await platform.open()
        stack.push_async_callback(cancel, asyncio.create_task(platform.run(lambda: None)))
        return platform, writes

    return started


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ({"internalTrafficPolicy": "Local"}, "internalTrafficPolicy: Cluster"),
        ({"externalTrafficPolicy": "Local"}, "externalTrafficPolicy: Cluster"),
        ({"ipFamilies": ["IPv4", "IPv6"]}, "one IP family"),
    ],
)
async def test_a_service_is_not_taken_over_if_some_of_its_callers_would_find_no_endpoint(start, spec, named):
    metadata = {"name": "cart", "labels": {"tidebook.dev/autoscaler": "cart"}}
    service = {
        "kind": "Service",
        "metadata": metadata,
        "spec": {"clusterIP": "127.0.0.1", "ports": [{"port": 80}]} | spec,
    }
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "cart"}

    platform, writes = await start(service, deployment("cart"), autoscaler("cart", target=target))
    await eventually(lambda: writes)

    assert platform.inventory.workloads == {}
    (accepted,) = writes[0]["status"]["conditions"]
    assert accepted["reason"] == "ServiceTaken" and named in accepted["message"]


@pytest.mark.parametrize(
    ("port_name", "spec", "haproxy", "protocol", "refusal"),
    [
        ("grpc-api", {}, True, "h2c", ""),
        ("web", {"protocol": "h2c"}, True, "h2c", ""),
        ("grpc", {"protocol": "http"}, False, "http", ""),
        ("grpc-web", {}, False, "http", ""),
        ("h2c", {}, False, "h2c", "--proxy haproxy"),
        ("https", {}, True, "http", "is https"),
    ],
)
async def test_the_protocol_is_told_from_the_ports_name_and_h2c_needs_haproxy(
    stack, port_name, spec, haproxy, protocol, refusal
):
    target, resource = served("shop/cart", **spec)
    target["spec"]["template"]["spec"]["containers"][0]["ports"][0]["name"] = port_name

    cluster = await ScriptedCluster(target, resource).start(stack, h2c=haproxy)

    _, reason, message = cluster.condition("shop/cart", "Accepted")
    assert reason == ("UnsupportedProtocol" if refusal else "Accepted") and refusal in (message or "")
    (port,) = cluster.plans["shop/cart"].writes[0].body["spec"]["ports"]
    assert (cluster.workloads["shop/cart"].protocol, "appProtocol" in port) == (protocol, protocol == "h2c")


async def test_the_order_on_a_target_has_the_keys_that_earlier_releases_read(start):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "cart"}
    platform, writes = await start(deployment("cart", 0), autoscaler("cart", target=target))

    await platform.wake("n/cart", "mark")

    (patch,) = (body for body in writes if isinstance(body, list))
    assert list(json.loads(patch[-1]["value"])) == ["fence", "mark", "mode", "activators", "standing"]


async def test_a_pool_whose_namespace_is_missing_says_so(start):
    message = 'namespaces "functions" not found'

    platform, _ = await start(environment(), answer=(404, message), plain=False, fission=FissionSettings("fetcher:1"))

    await eventually(lambda: platform.inventory.pools["pool:n/python"].problems == {"write": message})


@pytest.mark.parametrize(
    ("answer", "cause"),
    [((409, "conflict"), "has no effect"), ((200, "done"), "has no effect"), ((400, "a webhook says no"), "says no")],
)
async def test_writes_that_get_nowhere_show_in_health(start, monkeypatch, answer, cause):
    monkeypatch.setattr(writer, "FIRST_RETRY_S", 0.01)
    monkeypatch.setattr(writer, "STALLED_S", 0.02)
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "cart"}

    platform, writes = await start(deployment("cart"), autoscaler("cart", target=target), answer=answer)
    problems = []
    await eventually(lambda: len(writes) > 3)
    checking = asyncio.create_task(platform.check_connection(problems.append))
    await eventually(lambda: problems)
    await cancel(checking)

    assert "no progress for n/cart" in problems[0] and cause in problems[0]


async def test_any_revision_that_knative_admits_is_scaled(start):
    # Its annotations, and a setting that they come to.
    admitted = {
        "deadline": ({"serving.knative.dev/progress-deadline": "0s"}, "progress_deadline", 1),
        "algorithm": ({KNATIVE + "metric-aggregation-algorithm": "median"}, "algorithm", "linear"),
        "metric": ({KNATIVE + "metric": "cpu"}, "metric", "concurrency"),
        "nan": ({KNATIVE + "panic-threshold-percentage": "NaN"}, "panic_threshold", 2),
        "infinite": ({KNATIVE + "target": "+Inf"}, "total", 1e9),
        "hexadecimal": ({KNATIVE + "target": "0x1p4"}, "total", 16),
        "typo": ({"tidebook.dev/policy": "knativ"}, "policy", "standard"),
        "wide": ({}, "container_concurrency", 5000),
    }
    objects = []
    for name, (annotations, _, _) in admitted.items():
        objects += revision(name)
        objects[-1]["metadata"]["annotations"] |= {KNATIVE + "class": "kpa.tidebook.dev"} | annotations
        objects[-1]["metadata"]["uid"] = name
    objects[-1]["spec"]["containerConcurrency"] = 5000

    platform, writes = await start(*objects, plain=False, knative="class")

    for name, (_, setting, value) in admitted.items():
        workload = platform.inventory.workloads[f"n/{name}"]
        assert (name, workload.scaled, getattr(workload.settings, setting)) == (name, True, value)

    def warned():
        return {each["involvedObject"]["name"] for each in writes if "involvedObject" in each}

    await eventually(lambda: warned() == {"algorithm", "metric", "nan", "typo"})


async def test_the_start_waits_for_deployments_however_slowly_they_are_listed(stack, monkeypatch):
    monkeypatch.setattr("tidebook.infra.kubernetes.platform.TARGET_SYNC_TIMEOUT_S", 0.01)

    class Slow(ScriptedCluster):
        @asynccontextmanager
        async def request(self, verb, kind, *arguments, **query):
            await asyncio.sleep(0.2 if kind.plural == "deployments" else 0)
            async with super().request(verb, kind, *arguments, **query) as answer:
                yield answer

    cluster = await Slow(*served("shop/cart")).start(stack)

    assert list(cluster.workloads) == ["shop/cart"]

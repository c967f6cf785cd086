"""The image and the chart on a real node, by the commands of their guide. Each test builds on the last."""

import json
import os
import subprocess
import sys

import grpc
import pytest
import yaml

from tests.kubernetes.rig import SCRAPED, autoscaler, deployment
from tests.node.guest import HOST_IP
from tests.node.images import IMAGE, PYTHON
from tests.services.kubernetes import ROOT
from tests.services.servers import Kafka
from tests.support import guides
from tests.support.live import Load, get, until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]
# Under emulation, everything in the guest takes ten to twenty times as long.
PATIENCE_S = 600
# So do answers to probes. A rollout can keep a process from the guest's two cores for longer than the chart's 5 s.
SLOW_PROBES = "--set probes.liveness.timeoutSeconds=50"
OURS = "--namespace=tidebook"
HELM = ["tidebook", "deploy/helm/tidebook", OURS]


def read(cluster, *what):
    return json.loads(cluster.kubectl("get", "--output=json", *what).stdout)


def status(cluster, name):
    path = f"/apis/tidebook.dev/v1alpha1/namespaces/default/podautoscalers/{name}"
    return json.loads(cluster.request(path)[1])["status"]


def pods(cluster, name):
    return json.loads(cluster.request(f"/api/v1/namespaces/default/pods?labelSelector=app={name}")[1])["items"]


def apply(cluster, *manifests):
    cluster.kubectl("apply", "--filename=-", text=yaml.safe_dump_all(manifests))


def wait_until_asleep(cluster, name):
    until(lambda: status(cluster, name)["phase"] == "Inactive" and not pods(cluster, name), PATIENCE_S)


def wait_for_rollout(cluster):
    for name in "deployment/tidebook-gateway", "statefulset/tidebook":
        cluster.kubectl(OURS, "rollout", "status", name, f"--timeout={2 * PATIENCE_S}s")


def service(cluster, name):
    """Requests go to its cluster IP, so the guest's kube-proxy routes them."""
    return {"ip": read(cluster, "service", name)["spec"]["clusterIP"], "host": f"{name}.default"}


def restarts(cluster):
    return {
        (pod["metadata"]["name"], each["name"]): each["restartCount"]
        for pod in read(cluster, OURS, "pods")["items"]
        for each in pod["status"]["containerStatuses"] + pod["status"].get("initContainerStatuses", [])
        if each["restartCount"]
    }


@pytest.fixture(scope="module", autouse=True)
def _tell_what_is_there(cluster):
    yield
    print(cluster.kubectl("get", "pods,tpa,events", "--all-namespaces", check=False).stdout)
    logs = "logs", "--selector=app.kubernetes.io/name=tidebook", "--all-containers", "--prefix", "--tail=60"
    print(cluster.kubectl(OURS, *logs, check=False).stdout)


def test_install(cluster):
    install, *_ = guides.commands("kubernetes.md", "Install")
    guides.follow(cluster, f"{install} {SLOW_PROBES}", IMAGE)
    wait_for_rollout(cluster)

    assert restarts(cluster) == {}


def test_a_wake_by_http(cluster):
    _, apply_hello, list_autoscalers, explain = guides.commands("kubernetes.md", "Install")
    guides.follow(cluster, apply_hello, IMAGE)
    wait_until_asleep(cluster, "hello")

    assert get(80, timeout=PATIENCE_S, **service(cluster, "hello"))[0] == 200
    assert "hello" in guides.follow(cluster, list_autoscalers, IMAGE)
    assert "default/hello" in guides.follow(cluster, explain, IMAGE)
    wait_until_asleep(cluster, "hello")


def test_a_wake_by_grpc(cluster):
    ready = {"tcpSocket": {"port": 8080}, "periodSeconds": 1}
    pod = {"image": "grpc:1", "command": None, "ports": [{"containerPort": 8080}], "readinessProbe": ready}
    apply(cluster, deployment("echo", 0, **pod), autoscaler("echo", port=8080, protocol="h2c"))
    wait_until_asleep(cluster, "echo")
    where = service(cluster, "echo")

    with grpc.insecure_channel(f"{where['ip']}:80", [("grpc.default_authority", where["host"])]) as channel:
        answers = channel.stream_stream("/test.Echo/Echo")(iter([b"one", b"two"]), timeout=PATIENCE_S)
        assert (list(answers), answers.code()) == ([b"one", b"two"], grpc.StatusCode.OK)


def test_serve_mode(cluster):
    names = {"POD_IP": "status.podIP", "POD_NAME": "metadata.name"}
    pod = {
        "image": PYTHON,
        "command": ["python3", "-S", "-c", _server(), "8012"],
        "env": [{"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}} for name, path in names.items()],
        "readinessProbe": {"tcpSocket": {"port": 8012}, "periodSeconds": 1},
        "lifecycle": {"preStop": {"sleep": {"seconds": 15}}},
    }
    settings = {"target-burst-capacity": 0, "window": "30s", "max-scale": 2}
    apply(cluster, deployment("cart", 0, **pod), autoscaler("cart", settings, metrics=SCRAPED))
    wait_until_asleep(cluster, "cart")
    load = Load(80, **service(cluster, "cart"))

    load.set(3)
    until(lambda: (now := status(cluster, "cart"))["readyReplicas"] == 2 and now["mode"] == "Serve", PATIENCE_S)
    endpoints = read(cluster, "endpointslice", "cart-tidebook")["endpoints"]
    served = load.served
    until(lambda: load.served > served + 50, PATIENCE_S)
    load.set(0)
    wait_until_asleep(cluster, "cart")

    assert [each["targetRef"]["kind"] for each in endpoints] == ["Pod", "Pod"]
    assert load.failures == []


def _server():
    # The first process of a container takes no signal for which it has no handler.
    handler = "import os, signal\nsignal.signal(signal.SIGTERM, lambda *_: os._exit(0))\n"
    return handler + (ROOT / "tests/support/pod.py").read_text()


def test_a_worker_with_no_port(cluster):
    kafka = Kafka(host=HOST_IP)
    try:
        kafka.start()

        def produce(jobs):
            command = [sys.executable, ROOT / "examples/kafka-worker/produce.py", str(jobs)]
            subprocess.run(command, env=os.environ | {"KAFKA_HOSTS": kafka.hosts}, check=True)

        produce(0)
        guides.run(cluster, "helm", "upgrade", *HELM, "--reuse-values", f"--set=sources.queue.kafka={kafka.hosts}")
        example = (ROOT / "examples/kubernetes/kafka-worker.yaml").read_text()
        cluster.kubectl("apply", "--filename=-", text=example.replace("kafka.kafka:9092", kafka.hosts))
        wait_until_asleep(cluster, "worker")

        produce(12)
        until(lambda: cluster.kubectl("logs", "deployment/worker").stdout.count("done ") == 12, PATIENCE_S)
        wait_until_asleep(cluster, "worker")
        cluster.kubectl("delete", "tpa/worker", "deployment/worker")
    finally:
        kafka.destroy()


@pytest.fixture
def load(cluster):
    """Callers of a workload that stays behind the gateways."""
    callers = Load(80, **service(cluster, "hello"))
    callers.set(1)
    until(lambda: callers.served, PATIENCE_S)
    yield callers
    callers.set(0)


def test_an_upgrade_under_load(cluster, load):
    before = {pod["metadata"]["uid"] for pod in read(cluster, OURS, "pods")["items"]}

    guides.run(cluster, "kubectl", "apply", "--filename=deploy/helm/tidebook/crds")
    guides.run(cluster, "helm", "upgrade", *HELM, "--reuse-values", "--set=podAnnotations.upgraded=once")
    wait_for_rollout(cluster)
    until(lambda: not before & {pod["metadata"]["uid"] for pod in read(cluster, OURS, "pods")["items"]}, PATIENCE_S)
    served = load.served
    until(lambda: load.served > served + 10, PATIENCE_S)

    assert (load.failures, restarts(cluster)) == ([], {})
    guides.run(cluster, "kubectl", "exec", OURS, "tidebook-0", "--", "tidebook", "replay")


def test_uninstall(cluster):
    cluster.kubectl("delete", "tpa", "--all", f"--timeout={PATIENCE_S}s")
    guides.run(cluster, "helm", "uninstall", "tidebook", OURS)
    until(lambda: not read(cluster, OURS, "pods")["items"], PATIENCE_S)

    assert read(cluster, "service", "hello")["spec"]["selector"] == {"app": "hello"}
    until(lambda: get(80, **service(cluster, "hello"))[0] == 200, PATIENCE_S)

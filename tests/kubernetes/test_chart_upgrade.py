"""`helm upgrade` from the chart of 0.1.0, whose one pod was also the gateway. The pods are only said to be ready."""

import subprocess

import pytest

from tests.services.kubernetes import CHART, ROOT
from tests.support.live import until

pytestmark = pytest.mark.slow

RELEASED = ROOT / "tests/releases/0.1.0/chart.tgz"


def helm(rig, verb, *arguments):
    where = f"--kubeconfig={rig.kube.kubeconfig}", f"--namespace={rig.namespace}"
    return subprocess.run([rig.kube.bin / "helm", verb, "tidebook", *arguments, *where], capture_output=True, text=True)


def make_ready(rig, part):
    """Returns the pods' addresses."""
    query = f"?labelSelector=tidebook.dev/part%3D{part}"
    pods = until(
        lambda: (
            len(found := rig.request("pods", query=query)["items"]) == {"edge": 1, "gateway": 2}[part]
            and all("podIP" in pod["status"] for pod in found)
            and found
        )
    )
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}
    for pod in pods:
        rig.patch("pod", pod["metadata"]["name"] + "/status", {"status": {"conditions": [ready]}})
    return {pod["status"]["podIP"] for pod in pods}


def gateways(rig):
    slices = rig.request("endpointslices", query="?labelSelector=kubernetes.io/service-name%3Dtidebook-gateway")[
        "items"
    ]
    endpoints = [endpoint for each in slices for endpoint in each["endpoints"] or ()]
    return {endpoint["addresses"][0] for endpoint in endpoints if endpoint["conditions"]["ready"]}


def uid(rig, kind, name):
    return rig.get(kind, name)["metadata"]["uid"]


def test_the_traffic_moves_only_to_gateways_that_are_ready_and_the_volume_and_the_token_stay(rig):
    assert helm(rig, "install", RELEASED, "--skip-crds").returncode == 0
    old = make_ready(rig, "edge")
    until(lambda: gateways(rig) == old)
    pod, volume = uid(rig, "pod", "tidebook-0"), uid(rig, "pvc", "data-tidebook-0")
    token = rig.get("secret", "tidebook-token")["data"]["token"]

    assert "--reset-then-reuse-values" in helm(rig, "upgrade", CHART, "--reuse-values").stderr
    assert "no gateway is ready" in helm(rig, "upgrade", CHART).stderr
    first = helm(rig, "upgrade", CHART, "--reset-then-reuse-values", "--set=gateway.standby=true")
    assert first.returncode == 0, first.stderr
    new = make_ready(rig, "gateway")
    rig.kubectl("rollout", "status", "deployment/tidebook-gateway", "--timeout=60s")
    assert gateways(rig) == old
    assert (uid(rig, "pod", "tidebook-0"), "deletionTimestamp" in rig.get("pod", "tidebook-0")["metadata"]) == (
        pod,
        False,
    )
    tokens = rig.get("secret", "tidebook-token")["data"]

    second = helm(rig, "upgrade", CHART, "--reset-then-reuse-values", "--set=gateway.standby=false")
    assert second.returncode == 0, second.stderr
    until(lambda: gateways(rig) == new and uid(rig, "pod", "tidebook-0") != pod)

    claims = [each.get("persistentVolumeClaim") for each in rig.get("pod", "tidebook-0")["spec"]["volumes"]]
    assert {"claimName": "data-tidebook-0"} in claims and uid(rig, "pvc", "data-tidebook-0") == volume
    assert rig.get("secret", "tidebook-token")["data"] == tokens and tokens["token"] == token
    assert "already carry it" in helm(rig, "upgrade", CHART, "--set=gateway.standby=true").stderr
    assert helm(rig, "uninstall").returncode == 0

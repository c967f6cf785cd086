"""NetworkPolicies through the chart's gateway, on a real control plane. Each caller has an address of its own."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest
import yaml

from tests.kubernetes.rig import IP, autoscaler, deployment
from tests.support.live import ROOT, until
from tests.support.manifests import NAME, admitting, block, in_namespace, labelled
from tidebook.domain.observations import Sample

pytestmark = pytest.mark.slow


def add_pod(rig, namespace, name, ip, **labels):
    """No node takes it, so the test can give it its address."""
    path = f"/api/v1/namespaces/{namespace}/pods"
    body = {"metadata": {"name": name, "labels": labels}, "spec": {"containers": [{"name": "c", "image": "too-big"}]}}
    # A new namespace has no service account at first.
    until(lambda: rig.kube.request(path, "POST", body)[0] == 201)
    assert rig.kube.request(f"{path}/{name}/status", "PATCH", {"status": {"podIP": ip}})[0] == 200


def connect(ip):
    return closing(HTTPConnection(IP, 8000, timeout=60, source_address=(ip, 0)))


def ask(connection, host, **headers):
    connection.request("GET", "/", headers={"Host": host} | headers)
    answer = connection.getresponse()
    return answer.status, answer.read().decode()


def call(ip, host, **headers):
    with connect(ip) as connection:
        return ask(connection, host, **headers)


def statuses(host, *ips):
    with ThreadPoolExecutor() as callers:
        return list(callers.map(lambda ip: call(ip, host)[0], ips))


@pytest.mark.parametrize(("proxy", "network"), [("builtin", "10.71"), ("haproxy", "10.72")])
def test_the_gateway_admits_only_the_callers_that_the_policy_admits(rig, proxy, network):
    front, newcomer, other, abroad, office, guest = (f"{network}.0.{number}" for number in (1, 2, 3, 4, 130, 200))
    away, host = f"{rig.namespace}-away", f"hello.{rig.namespace}"
    rig.name = f"{rig.namespace}/hello"
    rig.install(gateway={"proxy": proxy})
    for arguments in rig.arguments, rig.gateway_pod.arguments:
        arguments.remove(f"--namespace={rig.namespace}")
    rig.kubectl("create", "namespace", away)
    add_pod(rig, rig.namespace, "gateway", IP, **{"app.kubernetes.io/name": "tidebook"})
    add_pod(rig, rig.namespace, "front", front, role="frontend")
    add_pod(rig, rig.namespace, "other", other)
    add_pod(rig, away, "front", abroad, role="frontend")
    policy = yaml.safe_load((ROOT / "examples/kubernetes/network-policy.yaml").read_text())
    (rule,) = policy["spec"]["ingress"]
    rule["ports"] = [{"port": "web"}]
    target = deployment("hello", 0, ports=[{"name": "web", "containerPort": 8012}])
    rig.apply(policy, target, autoscaler("hello", {"window": "60s"}, hosts=[f"*.{proxy}.example"]))
    rig.run()

    # The example names the namespace `tidebook`, which is not where these gateways are.
    status, reason, message = until(lambda: rig.condition("Reachable", of="hello"))
    assert (status, reason, f"{NAME}: {rig.namespace}." in message) == ("False", "GatewaysShutOut", True)
    rule["from"][1] |= in_namespace(rig.namespace)
    rig.apply(policy)
    until(lambda: rig.condition("Reachable", of="hello")[:2] == ("True", "Restricted"))

    with ThreadPoolExecutor() as callers:
        forged = callers.submit(call, other, f"a.{proxy}.example", **{"X-Forwarded-For": front})
        assert statuses(host, other, abroad, office) == [403] * 3
    assert forged.result() == (403, f"The NetworkPolicies of {rig.name} do not admit the caller {other}.\n")
    assert rig.replicas("hello") == 0
    assert not any(each.concurrency or each.rps for each in rig.inputs() if isinstance(each, Sample))

    with connect(front) as kept_open, ThreadPoolExecutor() as callers:
        assert ask(kept_open, f"a.b.{proxy}.example")[0] == 200

        early = callers.submit(call, newcomer, host)
        time.sleep(0.3)
        add_pod(rig, rig.namespace, "newcomer", newcomer, role="frontend")
        assert early.result()[0] == 200

        partners = {"namespaceSelector": labelled(partner=proxy)}
        more = admitting(partners, block(f"{network}.0.128/25", f"{guest}/32"), podSelector={}, name="more")
        rig.apply(more)
        rig.kubectl("label", "namespace", away, f"partner={proxy}")
        rig.patch("pod", "front", {"metadata": {"labels": {"role": None}}})
        rig.patch("pod", "newcomer/status", {"status": {"phase": "Succeeded"}})
        until(lambda: statuses(host, abroad, office, guest, newcomer) == [200, 200, 403, 403])
        assert ask(kept_open, host)[0] == 403

    rig.kubectl("delete", "networkpolicies", "--all")
    until(lambda: statuses(host, other) == [200])
    until(lambda: "Reachable" not in str(rig.get("tpa", "hello")["status"]))
    assert [request for request in rig.requests("tidebook-gateway") if request[2] == 403] == []
    rig.kubectl("delete", "pod", "gateway")


def test_an_install_in_one_namespace_refuses_callers_that_it_cannot_identify_and_says_so(rig):
    front, abroad = "10.73.0.1", "10.73.0.2"
    rig.install(namespaced=True)
    add_pod(rig, rig.namespace, "front", front)
    policy = admitting({"podSelector": {}}, in_namespace("ingress"))
    rig.apply(policy, deployment("cart", 0), autoscaler("cart"))
    rig.run()

    status, reason, message = until(lambda: rig.condition("Reachable"))
    assert (status, reason) == ("False", "CallersUnknown")
    until(lambda: message in rig.kubernetes_events())
    assert statuses(f"cart.{rig.namespace}", front, abroad) == [200, 403]


def test_a_host_cannot_be_taken_by_an_edit_and_an_h2c_service_says_what_it_speaks(rig):
    grpc = deployment("cart", 0, ports=[{"name": "grpc", "containerPort": 8012}])
    rig.install().apply(deployment("aged", 0), autoscaler("aged"), grpc, autoscaler("cart", hosts=["taken.example"]))
    rig.run(gateway=False)
    until(lambda: rig.get("tpa")["status"]["hosts"] == ["taken.example"])
    ip = until(lambda: rig.get("service")["spec"]["clusterIP"])

    rig.apply(autoscaler("aged", hosts=["taken.example", ip, "free.example"]))

    until(lambda: rig.get("tpa", "aged")["status"]["hosts"] == ["free.example"])
    assert (rig.condition("Accepted", of="aged")[1], rig.condition("Accepted")[1]) == ("HostTaken", "Accepted")
    assert rig.get("service")["spec"]["ports"][0]["appProtocol"] == "kubernetes.io/h2c"

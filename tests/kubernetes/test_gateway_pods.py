"""The chart's gateways as processes of their own, with its arguments and their own account's rights."""

import json
import os
import ssl
import subprocess
import time
from contextlib import closing
from http.client import HTTPSConnection

import pytest

from tests.kubernetes import rollout
from tests.kubernetes.rig import ACCOUNTS, IP, autoscaler, deployment
from tests.support.live import NO_FALLBACK, Load, get, until
from tidebook.domain.autoscaler import events as e
from tidebook.domain.observations import Sample

pytestmark = pytest.mark.slow

SECOND_IP = "10.0.0.4"


def with_two_gateways(rig, *second_options):
    rig.set_gateways(IP, SECOND_IP)
    second = rig.launch_gateway(SECOND_IP, *second_options)
    rig.run()
    return second


def adoptions(rig, name):
    return [each.reason for each in rig.events(e.Adopted, f"{rig.namespace}/{name}")]


def test_with_only_roles_the_decider_wakes_a_workload_on_either_gateways_report(rig):
    names = {"cart": IP, "shop": SECOND_IP}
    rig.install(namespaced=True).apply(*(each for name in names for each in (deployment(name, 0), autoscaler(name))))
    rig.program = NO_FALLBACK
    rig.wait_for(with_two_gateways(rig))

    for name, ip in names.items():
        rig.enter(name)
        assert get(8000, ip=ip, host=f"{name}.{rig.namespace}")[0] == 200
        inputs = rig.inputs(f"{rig.namespace}/{name}")
        assert {each.source for each in inputs if isinstance(each, Sample) and each.cold_starts} == {ip}
        assert adoptions(rig, name) == ["first_seen"]
    until(lambda: rig.replicas("cart") == rig.replicas("shop") == 0)

    everywhere = rig.kubectl("get", "clusterrolebindings,validatingadmissionpolicies", "--output=name").stdout
    assert rig.namespace not in everywhere
    rig.assert_all_went_well()


def test_while_the_edge_pod_is_down_a_gateway_starts_serves_and_wakes_and_reports_it_all_afterwards(rig):
    rig.install().apply(deployment("cart", 0), autoscaler("cart"))
    rig.run()
    load = rig.enter()
    rig.edge.kill()
    rig.gateway.kill()
    rig.gateway.wait()

    gateway = rig.launch_gateway(SECOND_IP)
    until(lambda: get(gateway.admin, "/readyz", ip=SECOND_IP)[0] == 200)
    rig.set_gateways(SECOND_IP)
    until(lambda: rig.get("endpointslice", "cart-tidebook")["endpoints"][0]["addresses"] == [SECOND_IP])
    rig.enter()
    assert rig.call()[0] == 200
    load.set(5)
    back_at = time.time()
    rig.run(gateway=False)

    rig.settles_at(3)
    assert "woken_by_gateway" in adoptions(rig, "cart")
    assert any(isinstance(each, Sample) and each.cold_starts and each.at < back_at for each in rig.inputs())
    assert {request[:2] for request in rig.requests(ACCOUNTS[1]) if request[0] not in ("get", "list", "watch")} == {
        ("patch", "deployments"),
        ("patch", "endpointslices"),
    }
    assert load.failures == []
    rig.assert_all_went_well()


def test_haproxy_serves_on_while_the_tidebook_beside_it_restarts_and_that_silence_lowers_no_count(rig):
    rig.install().apply(deployment("cart", 3), autoscaler("cart"))
    rig.wait_for(with_two_gateways(rig))
    rig.enter()
    load = rig.load = Load(8000, ip=IP, host=f"cart.{rig.namespace}")
    load.set(5)
    rig.settles_at(3)
    until(lambda: not rig.status().hold)
    version = rig.status().version

    rig.gateway.kill()
    rig.gateway.wait()
    rig.set_gateways(SECOND_IP, unready=[IP])
    # That is 12 s of load, by when the window is full of the other gateway's zeros.
    served = load.served
    until(lambda: load.served > served + 120)
    assert rig.status().hold == "partial_data"
    rig.gateway = rig.wait_for(rig.launch_gateway(IP))

    until(lambda: not rig.status().hold)
    assert min(rig.ordered(after=version), default=3) >= 3
    rig.assert_all_went_well()


def test_the_zeros_of_one_gateway_lower_no_count_while_the_other_cannot_report(rig, tmp_path):
    rig.install().apply(deployment("cart", 0), autoscaler("cart"))
    secret = tmp_path / "secret"
    secret.write_text(right := rig.files["tidebook-token"]["gateway-token"])
    rig.wait_for(with_two_gateways(rig, f"--gateway-secret={secret}"))
    rig.enter()
    rig.load = Load(8000, ip=SECOND_IP, host=f"cart.{rig.namespace}")
    rig.load.set(5)
    rig.settles_at(3)
    version = rig.status().version

    secret.write_text("not the collector's secret")
    until(lambda: rig.status().hold == "partial_data")
    # By then the busy gateway's last value is forgotten, and the window is full of the other's zeros.
    emptied_at = time.time() + 12
    until(lambda: any(isinstance(each, Sample) and each.source == IP and each.at > emptied_at for each in rig.inputs()))
    assert min(rig.ordered(after=version), default=3) >= 3

    secret.write_text(right)
    rig.load.set(0)
    until(lambda: rig.replicas() < 3)
    rig.assert_all_went_well()


def test_the_certificate_in_a_secret_is_served_and_each_request_is_logged(rig, tmp_path):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=gateway"
    request += f" -addext subjectAltName=IP:{IP} -keyout tls.key -out tls.crt -config {os.devnull}"
    subprocess.run([rig.kube.bin / "openssl", *request.split()], cwd=tmp_path, check=True, capture_output=True)
    rig.files["certificate"] = {name: (tmp_path / name).read_text() for name in ("tls.crt", "tls.key")}
    rig.install(gateway={"tlsSecret": "certificate", "accessLog": True}).apply(deployment("cart"), autoscaler("cart"))
    rig.run()
    rig.enter()

    (port,) = (each for each in rig.get("service", "tidebook-gateway")["spec"]["ports"] if each["port"] == 443)
    trusted = ssl.create_default_context(cafile=tmp_path / "tls.crt")
    with closing(HTTPSConnection(IP, port["targetPort"], context=trusted)) as connection:
        connection.request("GET", "/over-tls", headers={"Host": f"cart.{rig.namespace}"})
        assert connection.getresponse().status == 200
    until(lambda: "/over-tls" in (rig.folder / f"sidecars-{IP}.log").read_text())


def test_a_gateways_account_can_wake_a_workload_and_change_nothing_else_of_it(rig):
    rig.install().apply(deployment("cart", 0))

    def refusal(kind, name, patch):
        account = f"--as=system:serviceaccount:{rig.namespace}:tidebook-gateway"
        arguments = "patch", kind, name, account, "--dry-run=server", "--patch", json.dumps(patch)
        return rig.kubectl(*arguments, check=False).stderr

    image = {"template": {"spec": {"containers": [{"name": "server", "image": "another"}]}}}
    until(lambda: "may only wake" in refusal("deployment", "cart", {"spec": image}))
    assert "may only wake" in refusal("deployment", "cart", {"spec": {"replicas": 2}})
    assert refusal("deployment", "cart", {"spec": {"replicas": 1}}) == ""


def test_a_rolling_restart_of_the_gateways_refuses_no_connection(rig):
    # At this rate, the gateways take longer to move the Services than a pod sleeps before its stop.
    # `python -m bench rollout` has 1,000 of them.
    rig.install(apiRate=1).run("--api-rate=1000", gateway=False)
    rollout.put_to_sleep(rig, 16)
    rig.stop(rig.edge)

    outcome = rollout.restart_gateways(rig, timeout_s=120)

    assert outcome.refused == []
    assert (len(outcome.gateways), len(outcome.last_gateways)) == (4, 2)
    rig.assert_all_went_well()

"""Tidebook's own resource, on a real control plane."""

import json
import math
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from itertools import groupby

import psutil
import pytest

from tests.kubernetes.rig import IP, SCRAPED, autoscaler, deployment
from tests.support import broker
from tests.support.live import ROOT, Load, get, until
from tidebook.domain.autoscaler import events as e
from tidebook.domain.events import CommandFinished
from tidebook.domain.observations import Sample

pytestmark = pytest.mark.slow


def paths(rig):
    """Where the Service has led, as the watcher saw it."""
    return [
        "Proxy" if proxying else "Serve" for proxying, _ in groupby(each.proxying for each in rig.events(e.PodsChanged))
    ]


def pod_ips(rig):
    return {pod["status"]["podIP"] for pod in rig.list("pods") if "deletionTimestamp" not in pod["metadata"]}


def slices(rig):
    return rig.request("endpointslices", query="?labelSelector=kubernetes.io/service-name%3Dcart")["items"]


def routed_to(rig):
    endpoints = [endpoint for each in slices(rig) for endpoint in each["endpoints"] or ()]
    return {endpoint["addresses"][0] for endpoint in endpoints if endpoint["conditions"]["ready"]}


def monitored(rig, port):
    """The pods that Prometheus finds behind that port of the Service, ready or not: by Endpoints, and by slices."""
    by_endpoints = {
        address["ip"]
        for subset in rig.get("endpoints").get("subsets", ())
        for address in (*subset.get("addresses", ()), *subset.get("notReadyAddresses", ()))
        if subset["ports"] == [{"name": port, "port": 8012, "protocol": "TCP"}]
        and address["targetRef"]["kind"] == "Pod"
    }
    by_slices = {
        endpoint["addresses"][0]
        for each in slices(rig)
        for endpoint in each["endpoints"] or ()
        if (each["ports"][0]["name"], each["ports"][0]["port"]) == (port, 8012) and "targetRef" in endpoint
    }
    return by_endpoints, by_slices


def test_a_deployment_goes_from_zero_and_back_and_from_proxy_to_serve_and_back(full_rig):
    rig = full_rig.install()
    rig.apply(deployment("cart", 0), autoscaler("cart", {"target-burst-capacity": 0}, metrics=SCRAPED))
    rig.run()
    load = rig.enter()
    until(lambda: rig.get("tpa")["status"]["phase"] == "Inactive")

    load.set(7)
    until(lambda: (status := rig.get("tpa")["status"])["readyReplicas"] >= 4 and status["mode"] == "Serve")
    until(lambda: rig.get("tpa")["status"]["phase"] == "Active" and load.served > 20)
    assert {each["targetRef"]["kind"] for each in rig.get("endpointslice", "cart-tidebook")["endpoints"]} == {"Pod"}
    until(lambda: monitored(rig, "http") == (pod_ips(rig),) * 2 and routed_to(rig) == pod_ips(rig))
    assert rig.kubectl("get", "tpa").stdout.splitlines()[1].split()[:4] == ["cart", "cart", "Accepted", "Active"]
    load.set(0)
    until(lambda: rig.replicas() == 0 and not rig.list("pods"), 60)

    assert paths(rig)[-3:] == ["Proxy", "Serve", "Proxy"]
    assert rig.events(e.ProbeAnswered)[-1].ok
    until(lambda: "Scaled from 1 to 0, because of no load." in rig.kubernetes_events())
    # It lists each kind once, and learns all else from its watches.
    lists = [resource for verb, resource, _ in rig.requests() if verb == "list"]
    assert len(lists) == len(set(lists))
    rig.assert_all_went_well()


def test_a_stale_command_sent_to_a_second_executor_changes_nothing(full_rig, kafka):
    rig = full_rig.install()
    rig.apply(deployment("cart"), autoscaler("cart", {"min-scale": 1}))
    rig.run()
    second = rig.wait_for(rig.launch("executor", *rig.arguments))
    rig.settles_at(1)
    rig.apply(autoscaler("cart", {"min-scale": 3}))
    rig.settles_at(3)
    # Any order that is still under way would change the Deployment's generation.
    until(lambda: rig.status().phase == "Active" and rig.is_applied())
    oldest, generation = (
        broker.read_all(kafka, f"{rig.prefix}.commands")[0],
        rig.get("deployment")["metadata"]["generation"],
    )

    def is_refused_by_the_second():
        for partition in range(4):
            broker.produce(kafka, oldest.topic(), [oldest.value()], partition)
        return 'outcome="stale"' in get(second.admin, "/metrics")[1]

    until(is_refused_by_the_second)

    assert json.loads(oldest.value())["replicas"] == 1
    assert (rig.replicas(), rig.get("deployment")["metadata"]["generation"]) == (3, generation)


def test_f12_traffic_and_wakes_go_on_while_the_decider_kafka_and_postgres_are_away(full_rig, kafka, postgres):
    rig = full_rig.install()
    rig.apply(deployment("cart"), autoscaler("cart"), deployment("cold", 0), autoscaler("cold"))
    rig.run()
    cold = rig.enter("cold").where
    rig.enter().set(3)
    rig.settles_at(2)

    for server in rig.book, kafka, postgres:
        server.kill() if server is rig.book else server.stop()
        time.sleep(2.5)
        assert get(9091, "/readyz", ip=IP)[0] == 200
    assert get(80, **cold)[0] == 200
    kafka.start(), postgres.start(), rig.start("decider,relay")

    rig.load.set(7)
    rig.settles_at(4)
    until(lambda: "woken_by_gateway" in [each.reason for each in rig.events(e.Adopted, f"{rig.namespace}/cold")])
    rig.assert_all_went_well()


@pytest.mark.parametrize("source", [{}, {"metrics": SCRAPED}], ids=["told by the gateway", "told by a scrape"])
def test_f8_the_idle_pods_go_and_the_busy_one_stays(rig, source):
    burst = {"target-burst-capacity": 0} if source else {}
    rig.install().apply(deployment("cart", 6), autoscaler("cart", burst | {"min-scale": 6}, **source))
    rig.run()
    rig.settles_at(6)
    until(lambda: rig.get("tpa")["status"]["mode"] == ("Serve" if source else "Proxy"))
    rig.enter()
    for _ in range(3):
        rig.call()

    with rig.long_request() as long_request:
        rig.apply(autoscaler("cart", burst, **source))
        (survivor,) = until(lambda: len(pods := rig.list("pods")) == 1 and pods)
        assert not long_request.done()

    assert long_request.result() == (200, survivor["metadata"]["name"])
    # By chance alone, the right pod would be kept one time in six.
    assert rig.writes().count(("patch", "pods", 200)) == 5


def test_a_frozen_pod_goes_first_although_it_has_a_request_but_not_under_its_caller(rig):
    rig.install().apply(deployment("cart", 2), autoscaler("cart", {"min-scale": 2}))
    rig.run()
    rig.settles_at(2)
    rig.enter()
    frozen, healthy = (pod["metadata"]["name"] for pod in rig.list("pods"))
    processes = psutil.Process(rig.kube.node.process.pid).children()
    process = next(each for each in processes if each.environ().get("POD_NAME") == frozen)
    process.suspend()
    try:
        with closing(HTTPConnection(rig.load.where["ip"], 80, timeout=2)) as caller:
            # The gateway takes its pods in turn, so one of two requests is left in the frozen one.
            with pytest.raises(TimeoutError):
                for _ in range(3):
                    caller.request("GET", "/", headers={"Host": f"cart.{rig.namespace}"})
                    # `getresponse` would hang up at its timeout.
                    caller.sock.recv(1, socket.MSG_PEEK)
                    caller.getresponse().read()
            rig.apply(autoscaler("cart", {"min-scale": 1, "max-scale": 1}))
            until(lambda: any(f"{frozen} does not answer" in each.detail for each in rig.events(CommandFinished)))
            assert rig.replicas() == 2
        until(lambda: rig.replicas() == 1 and len(pod_ips(rig)) == 1)
    finally:
        process.kill()

    assert rig.call() == (200, healthy)


@pytest.mark.alone
def test_f14_a_rollout_surge_leaves_the_count_alone(rig):
    settings, metrics = {"target": 4, "max-scale": 40}, {"format": "knative", "port": 9090}
    rig.install().apply(deployment("cart", 20), autoscaler("cart", settings | {"min-scale": 20}, metrics=metrics))
    rig.run()
    rig.settles_at(20)
    # Long requests, so that the callers' own time between them is no part of the load.
    rig.load = Load(8000, ip=IP, host=f"cart.{rig.namespace}")
    rig.load.path = "/?ms=2500"
    rig.load.set(79)
    full = time.time() + 2
    time.sleep(8)
    rig.apply(autoscaler("cart", settings, metrics=metrics))
    version = until(lambda: len(rig.events(e.Configured)) == 2 and rig.status().version)

    rig.kubectl("rollout", "restart", "deployment/cart")
    most = 0
    while rig.kubectl("rollout", "status", "deployment/cart", "--timeout=500ms", check=False).returncode:
        most = max(most, len(rig.list("pods")))
    time.sleep(3)

    assert most >= 25
    # On a starved machine the callers pause between requests, and the load really is lower for a moment.
    counted = [
        each.concurrency for each in rig.inputs() if isinstance(each, Sample) and each.gateway and each.at > full
    ]
    # The latest sample is carried into the second that has begun, so the lowest of a window can count twice.
    windows = [counted[first : first + 5] for first in range(len(counted) - 4)]
    least = math.ceil(min(sum(window) + min(window) for window in windows) / 6 / 4 - 0.1)
    assert least >= 17 and all(least <= count <= 20 for count in (*rig.ordered(after=version), rig.replicas()))
    rig.assert_all_went_well()


def test_f15_a_pin_at_zero_is_lifted_amid_conflicting_writes(rig):
    rig.install().apply(deployment("cart"), autoscaler("cart"))
    rig.run()
    rig.enter()
    assert rig.cli("pin", rig.name, "0", "--for", "2h", "--reason", "bad release", "--by", "on-call").returncode == 0
    until(lambda: rig.replicas() == 0 and rig.condition("Overridden")[:2] == ("True", "Pin"))
    until(lambda: not rig.list("pods"))

    with ThreadPoolExecutor() as others:
        waiting = others.submit(rig.call)
        until(lambda: any(isinstance(seen, Sample) and seen.queued for seen in rig.inputs()))
        time.sleep(3)  # longer than the gateway's patience
        assert (rig.replicas(), waiting.done()) == (0, False)
        conflicts = others.submit(
            lambda: [rig.patch("tpa", "cart", {"metadata": {"labels": {"n": f"n{n}"}}}) for n in range(25)]
        )
        assert rig.cli("resume", rig.name, "--reason", "rolled back").returncode == 0
        assert waiting.result()[0] == 200
        # Or it could be idle again before the last of the writes.
        rig.load.set(1)
        assert len(conflicts.result()) == 25

    until(lambda: rig.condition("Overridden")[0] == "False" and rig.get("tpa")["status"]["phase"] == "Active")
    history = json.loads(rig.cli("history", rig.name, "--json").stdout)["events"]
    pinned, resumed = (event for event in history if event["type"] == "Overridden")
    assert "by on-call: bad release" in pinned["text"]
    assert resumed["at"] in [event["at"] for event in history if event["type"] == "ScaleDecided"]
    rig.assert_all_went_well()


def test_a_pause_leaves_a_count_set_by_hand_and_otherwise_drift_is_repaired_until_it_is_a_tug_of_war(rig):
    rig.install().apply(deployment("cart"), autoscaler("cart", {"min-scale": 1, "max-scale": 1}))
    rig.run()
    rig.settles_at(1)

    rig.kubectl("rollout", "restart", "deployment/cart")
    assert rig.cli("pause", rig.name, "--for", "1h", "--reason", "debugging").returncode == 0
    # This puts the Deployment's old annotations back.
    rig.kubectl("rollout", "undo", "deployment/cart")
    rig.kubectl("scale", "deployment/cart", "--replicas=2")
    rig.settles_at(2)
    assert rig.cli("pause", rig.name, "--for", "5s", "--reason", "nearly done").returncode == 0
    until(lambda: rig.replicas() == 1 and rig.condition("Overridden")[0] == "False")
    assert rig.events(e.OverrideEnded) == [e.OverrideEnded("pause")]

    assert rig.events(e.Adopted)[-1].reason == "paused"

    while rig.condition("Contested")[:2] != ("True", "Reverted"):
        rig.kubectl("scale", "deployment/cart", "--replicas=3")
        until(lambda: rig.replicas() == 1)
    rig.assert_all_went_well()


def test_an_outage_of_the_api_server_and_a_restore_of_etcd_lose_no_change(rig, tmp_path):
    rig.install().apply(deployment("cart"), autoscaler("cart", {"min-scale": 1}))
    edge = rig.run()
    rig.enter().set(1)
    rig.settles_at(1)
    rig.kube.back_up(tmp_path / "backup")
    # The watches get far ahead of the backup, so that the restored server does not soon reach their versions.
    for number in range(150):
        rig.patch("tpa", "cart", {"metadata": {"labels": {"n": f"n{number}"}}})
    rig.apply(deployment("lost", 0), autoscaler("lost"))
    until(lambda: rig.status(f"{rig.namespace}/lost"))

    rig.kube.restore(tmp_path / "backup")
    until(lambda: any("Kubernetes API is unavailable" in line for line in rig.said(edge)))
    assert get(9091, "/readyz", ip=IP)[0] == 200
    rig.kube.start_if_stopped()
    restored_at = time.monotonic()
    rig.apply(autoscaler("cart", {"min-scale": 3}))

    until(lambda: rig.replicas() == 3 and rig.status(f"{rig.namespace}/lost").phase == "Removed")
    print(f"From the restored server being ready to the new count: {time.monotonic() - restored_at:.1f} s")
    until(lambda: rig.is_ready(edge))
    assert rig.load.failures == []


def test_bad_resources_are_refused_by_name_and_stop_no_other(rig):
    rig.install(gateway={"proxy": "builtin"})
    for change, named in ({"port": 0}, "spec.port"), ({"hosts": ["a.b.svc"]}, "spec.hosts"), ({"prot": 1}, "prot"):
        assert named in rig.apply(autoscaler("invalid", **change), check=False).stderr
    hpa = {"maxReplicas": 3, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "hpa"}}
    rig.apply(
        *(deployment(name, 0) for name in ("cart", "typo", "hpa", "tls", "host", "service")),
        deployment("grpc", 0, ports=[{"containerPort": 8012, "name": "grpc"}]),
        {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "hpa"}, "spec": hpa},
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "service"}, "spec": {"ports": [{"port": 80}]}},
        autoscaler("cart", hosts=["shop.example"]),
    )
    expected = {
        "typo": (autoscaler("typo", {"policy": "knativ"}), "BadSettings", "Did you mean 'knative'?"),
        "hpa": (autoscaler("hpa"), "TargetTaken", "HorizontalPodAutoscaler hpa"),
        "twin": (autoscaler("twin", target={"name": "cart"}), "TargetTaken", "PodAutoscaler cart"),
        "grpc": (autoscaler("grpc"), "UnsupportedProtocol", "--proxy haproxy"),
        "tls": (autoscaler("tls", protocol="tls"), "UnsupportedProtocol", "is tls"),
        "host": (autoscaler("host", hosts=["shop.example"]), "HostTaken", "shop.example"),
        "service": (autoscaler("service"), "ServiceTaken", "tidebook.dev/autoscaler=service"),
        "absent": (autoscaler("absent"), "NoTarget", "no Deployment absent"),
        "daemon": (autoscaler("daemon", target={"kind": "DaemonSet", "name": "x"}), "NoTarget", "scale subresource"),
        "set": (
            autoscaler("set", target={"kind": "ReplicaSet", "name": "x"}),
            "MissingRight",
            "to list replicasets.apps",
        ),
    }
    rig.apply(*(resource for resource, _, _ in expected.values()))
    rig.run()

    for name, (_, code, words) in expected.items():
        status, reason, message = until(lambda name=name: rig.condition("Accepted", of=name))
        assert (status, reason, words in message) == ("False", code, True), message
    rig.enter().where["host"] = "shop.example"
    assert rig.call()[0] == 200
    assert [each["workload"] for each in json.loads(rig.cli("status", "--json").stdout)["workloads"]] == [rig.name]

    # A bad edit to one that is being served leaves its last good settings in force.
    rig.apply(autoscaler("cart", {"min-scale": 11}, hosts=["shop.example"]))
    until(lambda: rig.condition("Accepted")[1] == "BadSettings")
    rig.load.set(5)
    rig.settles_at(3)

    # A rival stops its scaling, but not its traffic.
    rig.apply(
        {
            "apiVersion": "autoscaling/v2",
            "kind": "HorizontalPodAutoscaler",
            "metadata": {"name": "late"},
            "spec": hpa | {"scaleTargetRef": hpa["scaleTargetRef"] | {"name": "cart"}},
        }
    )
    until(lambda: rig.status().phase == "Removed")
    assert (rig.call()[0], rig.load.failures) == (200, [])


def test_a_kind_that_does_not_answer_does_not_keep_tidebook_from_starting(rig):
    spec = {"group": "down.example", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    spec |= {"service": {"namespace": rig.namespace, "name": "nobody"}, "insecureSkipTLSVerify": True}
    broken = autoscaler("broken", target={"apiVersion": "down.example/v1", "kind": "Thing", "name": "x"})
    rig.install().apply(deployment("cart", 0), autoscaler("cart"), broken)
    rig.apply(
        {
            "apiVersion": "apiregistration.k8s.io/v1",
            "kind": "APIService",
            "metadata": {"name": "v1.down.example"},
            "spec": spec,
        }
    )
    try:
        rig.run()
        rig.enter()
        assert rig.call()[0] == 200
        assert "down.example/v1 does not answer" in until(lambda: rig.condition("Accepted", of="broken"))[2]
    finally:
        rig.kubectl("delete", "apiservice", "v1.down.example")


def test_a_missing_right_names_the_verb_and_the_resource(rig):
    rig.install(shadow=True)

    done = rig.cli("run", "--kubernetes")

    assert done.returncode == 2
    assert re.findall(r"lacks the right to list (\S+) in all namespaces", done.stderr) == [
        "endpoints",
        "endpointslices.discovery.k8s.io",
        "namespaces",
        "networkpolicies.networking.k8s.io",
        "services",
    ]


def test_a_service_is_taken_over_and_deleting_the_resource_hands_a_running_workload_back(rig):
    metadata = {"name": "cart", "labels": {"tidebook.dev/autoscaler": "cart"}}
    spec = {"type": "NodePort", "selector": {"app": "cart"}, "ports": [{"name": "web", "port": 80, "targetPort": 8012}]}
    rig.install().apply(deployment("cart"), {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
    rig.run()
    rig.kubectl("rollout", "status", "deployment/cart")
    rig.enter().set(1)
    ports = rig.get("service")["spec"]["ports"]

    rig.apply(autoscaler("cart"))
    until(lambda: rig.get("tpa")["status"]["mode"] == "Proxy")
    until(lambda: monitored(rig, "web") == (pod_ips(rig),) * 2)
    assert routed_to(rig) == {IP}
    rig.load.set(0)
    until(lambda: rig.replicas() == 0)
    until(lambda: monitored(rig, "web") == (set(), set()))
    assert rig.call()[0] == 200
    until(lambda: monitored(rig, "web") == (pod_ips(rig),) * 2)
    until(lambda: rig.replicas() == 0)
    rig.kubectl("delete", "tpa", "cart")
    rig.stop(rig.edge)

    assert (rig.replicas(), rig.get("service")["spec"]["selector"]) == (1, {"app": "cart"})
    assert rig.get("service")["spec"]["ports"] == ports
    until(lambda: rig.get("endpoints")["subsets"][0]["addresses"] and routed_to(rig) == pod_ips(rig))
    # The node follows the endpoints in its own time.
    assert (until(rig.call)[0], rig.status().phase) == (200, "Removed")
    rig.assert_all_went_well()


def test_a_service_that_is_handed_back_keeps_its_endpoints_until_kubernetes_has_made_its_own(rig):
    rig.install().apply(deployment("cart"), autoscaler("cart", {"min-scale": 1}))
    rig.run()
    rig.settles_at(1)
    rig.enter()
    rig.kube.controllers.stop()

    rig.kubectl("delete", "tpa", "cart", "--wait=false")
    until(lambda: rig.get("service")["spec"]["selector"])
    time.sleep(1)
    assert rig.call()[0] == 200

    rig.kube.controllers.start()
    until(lambda: not rig.list("tpa"))


def test_any_kind_with_a_scale_subresource_and_one_deleted_while_nobody_watched(rig):
    scale = {
        "specReplicasPath": ".spec.herd.size",
        "statusReplicasPath": ".status.size",
        "labelSelectorPath": ".spec.which",
    }
    version = {"name": "v1", "served": True, "storage": True, "subresources": {"scale": scale}}
    version["schema"] = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "farm.example",
        "scope": "Namespaced",
        "names": {"kind": "Herd", "plural": "herds"},
        "versions": [version],
    }
    rig.apply(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": "herds.farm.example"},
            "spec": spec,
        }
    )
    herd = {"apiVersion": "farm.example/v1", "kind": "Herd"}
    body = herd | {"metadata": {"name": "cart"}, "spec": {"herd": {"size": 0}, "which": "app in (goat, sheep),!sold"}}
    until(lambda: rig.kubectl("create", "--filename", "-", text=json.dumps(body)))
    stateful = deployment("goat") | {"kind": "StatefulSet"}
    rig.install(otherTargets=[{"group": "farm.example", "resource": "herds"}]).apply(
        stateful,
        autoscaler("goat", {"min-scale": 2}, target={"kind": "StatefulSet", "name": "goat"}),
        autoscaler("cart", {"min-scale": 2}, target=herd | {"name": "cart"}),
    )
    edge = rig.run()

    rig.settles_at(2)
    assert rig.get("herd")["spec"]["herd"] == {"size": 2}
    rig.assert_all_went_well()

    rig.stop(edge)
    rig.patch("tpa", "cart", {"metadata": {"finalizers": None}})
    rig.kubectl("delete", "tpa/cart", "statefulset/goat")
    rig.run()
    until(lambda: rig.status().phase == "Removed")


def test_a_timed_out_activation_has_the_pods_own_reasons_on_record(rig):
    causes = {
        "pull": (deployment("pull", image="missing"), "ImagePullBackOff in server: no such image"),
        "crash": (deployment("crash", command=["false"]), "CrashLoopBackOff in server: it exited with 1 (Error)"),
        "big": (deployment("big", image="too-big"), "Unschedulable: no node has room"),
        "quota": (deployment("quota"), "FailedCreate"),
    }
    # Only this one's pods fall under the quota.
    quota = {
        "hard": {"pods": 0},
        "scopeSelector": {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "Exists"}]},
    }
    causes["quota"][0]["spec"]["template"]["spec"]["priorityClassName"] = "system-cluster-critical"
    rig.install().apply({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}, "spec": quota})
    until(lambda: rig.get("resourcequota", "none")["status"]["used"])
    for name, (manifest, _) in causes.items():
        rig.apply(manifest, autoscaler(name, {"progress-deadline": "1s"}))
    rig.run()

    for name, (_, cause) in causes.items():
        until(lambda name=name: rig.replicas(name) == 0, 60)
        (timed_out,) = rig.events(e.PhaseChanged, f"{rig.namespace}/{name}")
        assert (timed_out.reason, cause in str(timed_out.problems)) == ("TimedOut", True)
        assert cause in rig.cli("explain", f"{rig.namespace}/{name}").stdout
    assert "exceeded quota" in str(timed_out.problems)
    until(lambda: any("no such image" in message for message in rig.kubernetes_events()))


@pytest.mark.alone
@pytest.mark.timeout(600)
def test_f16_among_a_thousand_quiet_services_a_wake_goes_first_and_the_others_cause_no_write(rig):
    names = [f"quiet-{number}" for number in range(1000)]
    manifests = [each for name in names for each in (deployment(name, 0), autoscaler(name))]
    with ThreadPoolExecutor(4) as creators:
        list(creators.map(lambda first: rig.create(*manifests[first::4]), range(4)))
    rig.install(apiRate=20)
    edge = rig.run()

    def wake(name):
        """Returns whether the order came before the gateway's patience, of one tick, ran out."""
        asked_at = time.time()
        assert get(8000, ip=IP, host=f"{name}.{rig.namespace}")[0] == 200
        history = json.loads(rig.cli("history", f"{rig.namespace}/{name}", "--json").stdout)["events"]
        seen_at = next(each["at"] for each in history if each["type"] == "PodsChanged" and each["data"]["replicas"])
        print(f"From the request to the watcher's report of the new count: {seen_at - asked_at:.3f} s")
        return [each["data"]["reason"] for each in history if each["type"] == "Adopted"] == ["first_seen"]

    # On first sight, five thousand writes are queued behind the limit.
    until(lambda: rig.status(f"{rig.namespace}/{names[-1]}"))
    wake(names[-1])
    assert len(rig.writes()) < 1000

    rig.stop(edge)
    edge = rig.run("--api-rate=1000")

    def is_settled():
        statuses = [each.get("status", {}) for each in rig.list("tpa")]
        return all(each.get("phase") == "Inactive" and each.get("mode") for each in statuses) and not rig.list("pods")

    def is_quiet():
        before = len(rig.writes())
        time.sleep(3)
        return len(rig.writes()) == before

    # Quiet comes first, as listing a thousand again and again would take the API server's time from the writes.
    until(lambda: is_quiet() and is_settled(), 400)
    assert [line for line in rig.said(edge) if "failed" in line or "unavailable" in line] == []
    rig.stop(edge)
    settled = len(rig.writes())

    rig.run()
    time.sleep(6)
    assert rig.writes()[settled:] == []
    assert wake(names[500])
    assert len(rig.writes()) - settled < 15


def test_the_example_and_every_way_to_render_the_chart_are_accepted(rig):
    secret = {"secret": "tidebook-db"}
    for values in (
        {},
        {"database": secret, "settings": {"policy": "knative"}},
        {"database": secret, "kafka": {"hosts": "kafka:9092", "secret": "tidebook-kafka"}},
        {
            "database": secret,
            "kafka": {"hosts": "kafka:9092"},
            "knative": {"mode": "replace", "namespace": rig.namespace},
        },
        {"plain": False, "knative": {"mode": "class", "namespace": rig.namespace}},
        {"shadow": True, "knative": {"mode": "replace", "namespace": rig.namespace}},
    ):
        rig.kubectl("label", "namespace", rig.namespace, "--overwrite", "pod-security.kubernetes.io/warn=restricted")
        rendered = rig.kube.render("tidebook", rig.namespace, **values)
        done = rig.kubectl("apply", "--dry-run=server", "--warnings-as-errors", "--filename", "-", text=rendered)
        assert "statefulset" in done.stdout and ("job" in done.stdout) == ("database" in values)

    rig.kubectl("label", "namespace", rig.namespace, "pod-security.kubernetes.io/warn-")
    rig.install().kubectl("apply", "--filename", ROOT / "examples/kubernetes/hello.yaml")
    rig.run()
    rig.enter("hello")
    assert rig.call()[0] == 200

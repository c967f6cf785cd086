"""Warm pools on the real API server."""

import json
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.kubernetes.fission_rig import ASK, SECOND_IP, environment, function
from tests.kubernetes.rig import IP, deployment
from tests.support import broker
from tests.support.live import until
from tidebook.domain.pool import events as e

pytestmark = pytest.mark.slow


@pytest.mark.alone
def test_200_claims_over_two_processes_share_no_pod_and_the_pool_is_refilled_and_idle_pods_are_reaped(full_fission):
    names = [f"f{number}" for number in range(20)]
    functions = [function(name, idletimeout=2, functionTimeout=600) for name in names]
    rig = full_fission.begin(environment(20), *functions, start=False)
    rig.run_pools([IP, SECOND_IP])
    rig.wait_until_full()
    calls = [(names[number % 20], (IP, SECOND_IP)[number // 20 % 2]) for number in range(200)]

    with ThreadPoolExecutor(200) as callers:
        addresses = list(callers.map(lambda call: rig.take(call[0], ip=call[1]), calls))

    assert len(set(addresses)) == 200
    for (name, ip), address in zip(calls, addresses, strict=True):
        assert [each["LoadReq"]["FunctionMetadata"]["name"] for each in rig.visit(address)["sent"]] == [name]
        rig.release(name, address, ip=ip)
    until(lambda: not rig.pod_labels(managed="false"), 90)
    rig.wait_until_full()
    until(lambda: len(rig.pod_labels(managed="true")) == 20)
    assert sum(event.reason == "Idle" for event in rig.events(e.PodMoved)) == 200
    rig.assert_all_went_well()


@pytest.mark.timeout(300)
def test_f20_a_kill_at_each_step_of_a_start_leaks_no_pod_and_gives_none_two_owners(full_fission, kafka, tmp_path):
    steps = {"asked": "main", "claimed": "main", "relabelled": f"load={tmp_path}/relabelled"}
    steps |= {"specialised": f"reply={tmp_path}/specialised", "answered": "main"}
    brief = {"idletimeout": 1, "functionTimeout": 3}
    rig = full_fission.begin(
        environment(),
        function("steady", requestsPerPod=9, idletimeout=600),
        *(function(*step, **brief) for step in steps.items()),
    )
    steady, made = rig.invoke("steady")["pod"], rig.list("deployments")[0]["metadata"]["uid"]

    def pod_of(name):
        found = (pod for pod in rig.list("pods") if pod["metadata"]["labels"].get("functionName") == name)
        return next(found)["status"]["podIP"] + ":8888"

    def is_on_the_bus(name):
        batches = [json.loads(message.value()) for message in broker.read_all(kafka, f"{rig.prefix}.control")]
        return any(each["type"] == "claim" and each["function"].endswith(name) for batch in batches for each in batch)

    for step in steps:
        with ThreadPoolExecutor() as caller:
            if step in ("asked", "claimed"):
                rig.book.send_signal(signal.SIGSTOP)
            asking = caller.submit(rig.ask, step)
            if step in ("asked", "claimed"):
                until(lambda step=step: is_on_the_bus(step))
                # The decider is stopped, and a pod that is specialised is offered all the same.
                assert rig.invoke("steady")["pod"] == steady
            if step == "claimed":
                rig.edge.send_signal(signal.SIGSTOP)
                rig.book.send_signal(signal.SIGCONT)
                until(lambda: rig.events(e.PodClaimed)[-1].function.endswith("/claimed"))
            elif step == "relabelled":
                until(lambda: pod_of("relabelled"))
            elif step == "specialised":
                until(lambda: rig.visit(pod_of("specialised")))
            elif step == "answered":
                asking.result()
            for process in rig.book, rig.edge:
                process.kill()
                process.wait()
        (tmp_path / step).touch()
        rig.run_pools()
        answer = rig.invoke(step)
        assert {each["LoadReq"]["FunctionMetadata"]["name"] for each in answer["sent"]} == {step}

    until(lambda: list(rig.pod_labels(managed="false")) == [steady], 60)
    rig.wait_until_full()
    until(lambda: len(rig.pod_labels(managed="true")) == 3)
    assert rig.invoke("steady")["pod"] == steady
    assert [each["metadata"]["uid"] for each in rig.list("deployments")] == [made]
    owners = {(event.pod, event.function) for event in rig.events(e.PodClaimed)}
    assert len(owners) == len({pod for pod, _ in owners})
    rig.assert_replays()


def test_a_start_speaks_fissions_protocol_and_bad_input_is_refused_by_name(fission):
    secrets = [{"namespace": "code", "name": "key"}]
    rig = fission.begin(
        environment(),
        function("hello", "hello.main", secrets=secrets),
        function("broken", "status=400"),
        function("deployed", executor="newdeploy"),
    )
    hello = rig.functions["hello"]

    address = rig.take("hello")
    answer = rig.visit(address)
    (sent,) = answer["sent"]
    assert sent["FetchReq"] == {
        "fetchType": 1,
        "package": {"name": "hello-code", "namespace": "code", "resourceVersion": "7"},
        "url": "",
        "storagesvcurl": "",
        "filename": "deployarchive",
        "keeparchive": False,
        "secretList": secrets,
        "configMapList": None,
    }
    assert sent["LoadReq"] | {"FunctionMetadata": sent["LoadReq"]["FunctionMetadata"]["uid"]} == {
        "filepath": "/userfunc/deployarchive",
        "functionName": "hello.main",
        "url": "",
        "envVersion": 3,
        "FunctionMetadata": hello["metadata"]["uid"],
    }
    labels = {"managed": "false", "functionUid": hello["metadata"]["uid"], "fission.io/served": "true"}
    assert list(until(lambda: rig.pod_labels(**labels))) == [answer["pod"]]
    tap = {"FnMetadata": {"name": "hello", "namespace": rig.namespace}, "FnExecutorType": "poolmgr"}
    assert rig.post("/v2/tapServices", [tap | {"ServiceURL": f"http://{address}"}])[0] == 200
    assert rig.post("/v2/tapServices", [tap | {"ServiceURL": "http://10.9.9.9:8888"}])[0] == 404
    rig.release("hello", address)
    status, another = rig.post("/v2/ensureCapacity", {"function": hello, "observedReadyEndpoints": 1})
    assert (status, another != address) == (200, True)

    unknown = hello | {"metadata": hello["metadata"] | {"name": "helo"}}
    nowhere = hello | {"spec": hello["spec"] | {"environment": {"name": "pyton"}}}
    for (status, text), expected, cause in (
        (rig.ask("hello", secret=b"other"), 401, "signature is wrong"),
        (rig.ask("hello", at=time.time() - 100), 401, "more than 60 s"),
        (rig.post(ASK, b"{"), 400, "cannot be read"),
        (rig.post(ASK, b" " * (4 * 2**20 + 1)), 413, "larger than 4 MiB"),
        (rig.post(ASK, unknown), 500, f"Did you mean '{rig.namespace}/hello'?"),
        (rig.post(ASK, nowhere), 500, f"no environment '{rig.namespace}/pyton'"),
        (rig.ask("deployed"), 501, "'newdeploy', and Tidebook serves only poolmgr"),
        (rig.post("/v2/ensureCapacity", {"function": rig.functions["deployed"]}), 400, "only poolmgr"),
        (rig.ask("broken"), 500, "the fetcher answered 400: SyntaxError"),
    ):
        assert (status, cause in text) == (expected, True), text

    failed = until(lambda: [event.pod for event in rig.events(e.PodMoved) if event.reason == "LoadFailed"])[0]
    assert "functionName" not in rig.pod_labels()[failed]
    rig.put(environment(annotations={"keep-failed": "1s"}))
    until(lambda: len(rig.pod_labels()) == 3 + 2 and failed not in rig.pod_labels())
    assert "hunter2" not in repr(rig.inputs()) + rig.edge.log.read_text()
    assert answer["pod"] in rig.cli("explain", f"{rig.namespace}/hello").stdout
    rig.assert_all_went_well()


def test_f17_f18_f19_a_caller_that_leaves_a_burst_against_the_cap_and_a_dead_pod(fission, tmp_path):
    slow = function("slow", f"load={tmp_path}/loaded", idletimeout=6)
    rig = fission.begin(environment(10), slow, function("capped", concurrency=5))

    with closing(rig.send(ASK, rig.functions["slow"])):
        (pod,) = until(lambda: rig.pod_labels(functionName="slow"))
    until(lambda: rig.events(e.ClaimEnded))
    (tmp_path / "loaded").touch()
    until(lambda: pod in rig.pods_in("serving"))
    assert rig.invoke("slow")["pod"] == pod
    assert [event.outcome for event in rig.events(e.ClaimEnded)] == ["left"]

    with ThreadPoolExecutor(50) as callers:
        answers = list(callers.map(lambda _: rig.ask("capped"), range(50)))
    addresses = {address for status, address in answers if status == 200}
    assert (len(addresses), len(rig.pod_labels(functionName="capped"))) == (5, 5)
    assert [status for status, text in answers if "at its cap of 5 pods" in text] == [429] * 45

    address = addresses.pop()
    dead = rig.visit(address)["pod"]
    rig.kubectl("delete", "pod", dead, "--wait=false")
    until(lambda: rig.life(dead)[-1] == "Vanished")
    assert rig.take("capped") not in (address, *addresses)
    rig.release("capped", address)
    assert rig.ask("capped")[0] == 429
    until(lambda: rig.life(pod)[-2:] == ["Idle", "Deleted"])
    rig.assert_all_went_well()


def test_f21_a_new_image_and_new_code_replace_busy_pods_with_no_failed_request(fission):
    rig = fission.begin(environment(2), function("hello"))
    seen, stop = [], threading.Event()

    def call():
        while not stop.is_set():
            answer = rig.invoke("hello", ms=200)
            seen.append((answer["image"], answer["sent"][0]["LoadReq"]["functionName"], answer["pod"]))

    with ThreadPoolExecutor() as callers:
        calling = [callers.submit(call) for _ in range(3)]
        try:
            until(lambda: len(set(seen)) >= 3)
            for change, wanted in (
                (environment(2, "python:2"), ("python:2", "main")),
                (function("hello", "new"), ("python:2", "new")),
            ):
                old = {pod for *_, pod in seen}
                rig.put(change)
                until(lambda old=old, wanted=wanted: not old & rig.pod_labels().keys() and seen[-1][:2] == wanted)
        finally:
            stop.set()
    assert [each.result() for each in calling] == [None] * 3

    def only_new_pods_are_left():
        """A pod may have been given the old code and never reached a caller, and so not be among the old ones."""
        taken, (pool_deployment,) = rig.pod_labels(managed="false"), rig.list("deployments")
        runtime = pool_deployment["spec"]["template"]["metadata"]["labels"]["fission.io/env-runtime-hash"]
        new = {"fission.io/env-runtime-hash": runtime, "fission.io/function-generation": "2"}
        settled = taken.keys() == rig.pods_in("serving") and not rig.pods_in("claimed", "specializing", "draining")
        return settled and all(new.items() <= labels.items() for labels in taken.values()) and taken

    kept = until(only_new_pods_are_left)
    rig.put(environment(3, "python:2"))
    until(lambda: rig.status().desired == 3 and rig.pods_in("warm") == rig.pod_labels(managed="true").keys())
    until(lambda: rig.status().ready == 3)
    assert only_new_pods_are_left() and rig.pods_in("serving") == kept.keys()

    rig.kubectl("delete", "environment", "python")
    until(lambda: not rig.list("deployments") and not rig.pod_labels() and rig.status().phase == "Removed")
    rig.assert_all_went_well()


def test_taking_over_from_fission_clears_what_it_left_and_a_bad_environment_says_why(fission):
    stuck = function("stuck", executor="newdeploy")
    stuck["metadata"]["finalizers"] = ["fission.io/function-cleanup"]
    rig = fission.begin(environment(1, annotations={"max-size": "4"}), function("hello"), stuck, start=False)
    uid = rig.get("environment", "python")["metadata"]["uid"]
    labels = {"executorType": "poolmgr", "environmentName": "python", "environmentNamespace": rig.namespace}
    theirs = deployment("poolmgr-python-1", 1, labels | {"environmentUid": uid, "managed": "true"})
    theirs["metadata"]["labels"] = labels
    pod = {"apiVersion": "v1", "kind": "Pod", "spec": theirs["spec"]["template"]["spec"]}
    pod["metadata"] = {"name": "theirs", "labels": labels | {"environmentUid": uid, "managed": "false"}}
    published = {"fission.io/managed-by": "fission", "functionUid": rig.functions["hello"]["metadata"]["uid"]}
    service = {"apiVersion": "v1", "kind": "Service", "spec": {"clusterIP": "None"}}
    service["metadata"] = {"name": "fn-hello", "labels": published | {"executorType": "poolmgr"}}
    until(lambda: rig.get("serviceaccount", "default"))
    rig.apply(theirs, pod, service)
    rig.kubectl("delete", "function", "stuck", "--wait=false")

    rig.run_pools()
    until(lambda: [len(rig.list("functions")), rig.learn_services(), len(rig.list("deployments"))] == [1, {}, 1])
    until(lambda: [name[:22] for name in rig.pod_labels()] == [f"poolmgr-python-{rig.namespace}"[:22]])

    # It is held still, so that the four come as one burst.
    rig.edge.send_signal(signal.SIGSTOP)
    burst = [rig.send(ASK, rig.functions["hello"]) for _ in range(4)]
    rig.edge.send_signal(signal.SIGCONT)
    assert [connection.getresponse().status for connection in burst] == [200] * 4
    until(lambda: rig.list("deployments")[0]["spec"]["replicas"] >= 3)
    assert "that a pod takes to start" in rig.cli("history", rig.name).stdout

    twice = environment(1)
    twice["spec"]["runtime"]["container"]["ports"] = [{"name": "http-env", "containerPort": 1}]
    rig.put(twice)
    until(lambda: any("has the name 'http-env' twice" in message for message in rig.kubernetes_events()))
    until(lambda: "'http-env' twice" in json.loads(rig.cli("explain", rig.name, "--json").stdout)["notes"][0])
    assert rig.invoke("hello")["loaded"] == ["hello"] and len(rig.pod_labels(managed="false")) == 5
    rig.assert_all_went_well()


def test_the_newer_process_has_its_way_with_the_template_and_an_orphan_is_confirmed_before_it_goes(full_fission):
    rig = full_fission.begin(environment(1), function("hello"))
    pod = rig.invoke("hello")["pod"]
    rig.env["FETCHER_IMAGE"] = "fetcher:2"
    rig.wait_for(rig.launch("executor", *rig.arguments))

    def template():
        (found,) = rig.list("deployments")
        return found["metadata"]["generation"], found["spec"]["template"]["spec"]["containers"][1]["image"]

    until(lambda: template()[1] == "fetcher:2")
    before = template()
    time.sleep(2)
    assert (template(), rig.invoke("hello")["pod"]) == (before, pod)

    rig.kubectl("delete", "environment", "python")
    until(lambda: not rig.pod_labels())
    assert ("get", "environments", 404) in rig.requests()


def test_a_tenants_function_starts_with_the_log_away_and_its_namespace_gets_both_accounts(full_fission):
    tenants = environment(1)
    tenants["spec"]["runtime"]["container"]["env"].append({"name": "TENANT", "value": f":{full_fission.namespace}"})
    rig = full_fission.begin(tenants, function("hello", concurrency=1))
    assert {"fission-fetcher", "fission-builder"} <= {each["metadata"]["name"] for each in rig.list("serviceaccounts")}

    rig.book.send_signal(signal.SIGSTOP)
    pod = rig.invoke("hello")["pod"]
    rig.book.send_signal(signal.SIGCONT)

    assert [event.pod for event in until(lambda: rig.events(e.StartedDirectly))] == [pod]
    until(lambda: list(rig.pod_labels(managed="false")) == [pod] == list(rig.pods_in("serving")))
    rig.assert_replays()


def test_a_shared_pod_takes_many_functions_and_outlives_one_that_fails(fission):
    shared = environment(5, allowedFunctionsPerContainer="infinite")
    rig = fission.begin(shared, function("a"), function("b"), function("broken", "status=400"), ENABLE_ISTIO="true")

    first = rig.take("a")
    assert (rig.ask("broken")[0], rig.take("a"), rig.take("b")) == (500, first, first)
    answer = rig.visit(first)
    assert (answer["loaded"], list(rig.pod_labels(managed="true"))) == (["a", "b"], [answer["pod"]])
    assert answer["sent"][0]["FetchReq"]["filename"] == rig.functions["a"]["metadata"]["uid"]
    rig.assert_all_went_well()


@pytest.mark.parametrize(
    ("switch", "begins", "port"), [("ENABLE_ISTIO", "istio", 8888), ("TIDEBOOK_FUNCTION_SERVICES", "svc", 80)]
)
def test_a_function_is_reached_through_its_service_which_goes_with_it(fission, switch, begins, port):
    name = "a-function-with-a-name-that-is-far-too-long-for-a-service"
    rig = fission.begin(environment(2), function(name), **{switch: "true"})
    (host,) = until(rig.learn_services)

    def runs(answer, entry):
        return answer["sent"][-1]["LoadReq"]["functionName"] == entry and answer

    for entry in "main", "new":
        rig.put(function(name, entry))
        address = rig.take(name)
        # A Service follows its pods' labels a moment later.
        answer = until(lambda address=address, entry=entry: runs(rig.visit(address), entry))
        rig.release(name, address)
        assert (address, list(rig.pod_labels(**{"fission.io/served": "true"}))) == (f"{host}:{port}", [answer["pod"]])
    assert host.startswith(f"{begins}-a-function") and len(host.partition(".")[0]) <= 63

    rig.kubectl("delete", "function", name)
    until(lambda: not rig.learn_services() and not rig.pod_labels(managed="false"))
    rig.assert_all_went_well()

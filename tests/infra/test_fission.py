"""The pool's pod template, signing, and the call to the fetcher."""

import copy
import socket
import time

import aiohttp
import pytest
from aiohttp import web

from tests.kubernetes.fission_rig import environment, function
from tidebook.domain.errors import BadInput
from tidebook.domain.pool.observations import CodeLoad
from tidebook.infra.fission import fetcher, pods, settings, sources, template
from tidebook.infra.fission.signing import Signer
from tidebook.infra.http.addresses import host_port
from tidebook.infra.platform.pools import LoadFailed

USUAL = {"FETCHER_IMAGE": "fetcher:1"}


def made(variables=(), patch=None, container=None, podspec=None, **spec):
    given = environment(runtime={"image": "python:1", "container": container, "podspec": podspec}, **spec)
    given["metadata"] |= {"namespace": "shop", "uid": "u1", "labels": {"team": "a", "managed": "no"}}
    given["metadata"]["annotations"] |= {"note": "n", "tidebook.dev/max-size": "9"}
    before = copy.deepcopy(given)
    found = template.pod_template(given, settings.read(USUAL | dict(variables), patch or settings.POD_SPEC_PATCH))
    assert given == before
    return found


def test_the_template_has_fissions_labels_containers_and_mounts():
    pod = made({"RUNTIME_IMAGE_PULL_POLICY": "Sometimes", "FETCHER_MINCPU": "10m"}, terminationGracePeriod=None)
    spec, (runtime, sidecar) = pod["spec"], pod["spec"]["containers"]

    assert pod["metadata"]["labels"] | {template.RUNTIME: ""} == {
        "team": "a",
        "executorType": "poolmgr",
        "environmentName": "python",
        "environmentNamespace": "shop",
        "environmentUid": "u1",
        "managed": "true",
        template.RUNTIME: "",
    }
    assert pod["metadata"]["annotations"] == {"note": "n", "executorInstanceId": "tidebook"}
    assert (runtime["name"], runtime["image"], runtime["imagePullPolicy"]) == ("python", "python:1", "IfNotPresent")
    assert {port["name"]: port["containerPort"] for port in runtime["ports"]} == {
        "http-fetcher": 8000,
        "http-env": 8888,
    }
    shared = ["/userfunc", "/secrets", "/configs", "/etc/podinfo"]
    assert [mount["mountPath"] for mount in runtime["volumeMounts"]] == shared
    assert [mount["mountPath"] for mount in sidecar["volumeMounts"]][:-1] == shared
    assert (sidecar["name"], sidecar["resources"]["requests"]) == ("fetcher", {"cpu": "10m"})
    assert (spec["serviceAccountName"], spec["automountServiceAccountToken"]) == ("fission-fetcher", False)
    assert (spec["terminationGracePeriodSeconds"], "imagePullSecrets" in spec) == (90, False)


@pytest.mark.parametrize(("grace", "override", "sleep"), [(90, None, 30), (90, 10, 5), (0, None, None)])
def test_the_drain_leaves_part_of_the_grace_period_for_sigterm(grace, override, sleep):
    pod = made(terminationGracePeriod=grace, podspec={"terminationGracePeriodSeconds": override})

    lifecycle = sleep and {"preStop": {"sleep": {"seconds": sleep}}}
    assert [each.get("lifecycle") for each in pod["spec"]["containers"]] == [lifecycle] * 2


def test_the_fetcher_gets_the_secret_and_the_registries_that_fissions_release_has():
    def variables(**given):
        return {each.pop("name"): each for each in made(given)["spec"]["containers"][1]["env"]}

    usual = variables()
    other = variables(FISSION_INTERNAL_AUTH_SECRET_NAME="ours", FETCHER_ALLOW_INSECURE_REGISTRIES="registry:5000")

    secrets = [each[settings.SECRET]["valueFrom"]["secretKeyRef"]["name"] for each in (usual, other)]
    assert secrets == ["fission-internal-auth", "ours"]
    assert [other[name] for name in other.keys() - usual] == [{"value": "registry:5000"}]


def test_istio_is_kept_out_only_of_an_environment_that_may_reach_outside():
    def injected(istio, outside):
        annotations = made({"ENABLE_ISTIO": istio}, allowAccessToExternalNetwork=outside)["metadata"]["annotations"]
        return annotations.get("sidecar.istio.io/inject")

    assert [injected("true", True), injected("true", False), injected("false", True)] == ["false", None, None]


def test_the_parts_are_merged_in_fissions_order_and_by_its_rules(tmp_path):
    patch = tmp_path / "patch.yaml"
    patch.write_text("{nodeSelector: {disk: ssd}, priorityClassName: low}")
    spec = made(
        patch=patch,
        imagepullsecret="pull",
        resources={"limits": {"cpu": "1", "memory": "1Gi"}},
        container={"name": "renamed", "image": "", "args": ["a"], "resources": {"limits": {"cpu": "2"}}},
        podspec={
            "containers": [{"name": "extra"}, {"name": "renamed", "args": ["b"]}, {"name": "fetcher", "image": "mine"}],
            "initContainers": [{"name": "init"}],
            "nodeSelector": {"disk": "hdd", "zone": "z"},
            "imagePullSecrets": [{"name": "more"}],
            "priorityClassName": "high",
            "dnsConfig": {"searches": ["ignored"]},
        },
    )["spec"]

    runtime, sidecar, _ = spec["containers"]
    assert [each["name"] for each in spec["containers"] + spec["initContainers"]] == [
        "renamed",
        "fetcher",
        "extra",
        "init",
    ]
    assert (runtime["image"], runtime["args"], sidecar["image"]) == ("python:1", ["a", "b"], "mine")
    assert (runtime["resources"], len(runtime["volumeMounts"])) == ({"limits": {"cpu": "2", "memory": "1Gi"}}, 4)
    assert (spec["nodeSelector"], spec["priorityClassName"]) == ({"disk": "ssd", "zone": "z"}, "high")
    assert (spec["imagePullSecrets"], "dnsConfig" in spec) == ([{"name": "pull"}, {"name": "more"}], False)


@pytest.mark.parametrize(
    "parts",
    [
        {"container": {"env": [{"name": "A"}, {"name": "A"}]}},
        {"container": {"volumeMounts": [{"name": "userfunc"}]}},
        {"podspec": {"volumes": [{"name": "secrets"}]}},
    ],
)
def test_a_repeated_name_is_refused(parts):
    with pytest.raises(BadInput, match="twice"):
        made(**parts)


def test_an_environment_cannot_reach_the_node_or_the_fetchers_token():
    mounts = [{"name": name, "mountPath": f"/{name}"} for name in ("root", "token", "fission-fetcher-sa-token", "fine")]
    context = {"privileged": True, "capabilities": {"add": ["SYS_ADMIN", "NET_BIND_SERVICE"]}}
    volumes = [
        {"name": "root", "hostPath": {"path": "/"}},
        {"name": "token", "projected": {"sources": [{"serviceAccountToken": {}}]}},
        {"name": "fine", "emptyDir": {}},
    ]
    given = {"volumes": volumes, "hostPID": True, "serviceAccountName": "admin", "automountServiceAccountToken": True}

    spec = made(container={"securityContext": context, "volumeMounts": mounts}, podspec=given)["spec"]

    runtime = spec["containers"][0]
    assert runtime["securityContext"] == {"privileged": False, "capabilities": {"add": ["NET_BIND_SERVICE"]}}
    assert [mount["name"] for mount in runtime["volumeMounts"]][4:] == ["fine"]
    assert [volume["name"] for volume in spec["volumes"]][4:] == ["fission-fetcher-sa-token", "fine"]
    assert (spec.get("hostPID"), spec["serviceAccountName"]) == (None, "fission-fetcher")


def test_only_a_new_runtime_changes_the_digest():
    def digest(variables=(), **spec):
        return made(variables, **spec)["metadata"]["labels"][template.RUNTIME]

    assert digest() == digest({"FETCHER_IMAGE": "fetcher:2"}, poolsize=7) != digest(imagepullsecret="pull")


def test_a_pod_is_not_ready_without_container_statuses_or_after_a_restart_with_code_in_it():
    def view(statuses, loads="[]"):
        annotations = {pods.LOADS: f'{{"loads": {loads}, "restarts": 1}}'} | template.INSTANCE
        metadata = {
            "creationTimestamp": "2027-01-01T00:00:00Z",
            "annotations": annotations,
            "labels": {"managed": "true"},
        }
        status = {"phase": "Running", "podIP": "::1", "conditions": [{"type": "Ready", "status": "True"}]}
        status["containerStatuses"] = [{"restartCount": count} for count in statuses]
        return pods.PODS.trim({"metadata": metadata, "spec": {}, "status": status})["view"]

    loaded = '[{"function": "a/b", "version": "1", "claim": "c", "state": "serving"}]'
    assert [each.ready for each in (view([]), view([2]), view([1], loaded), view([2], loaded))] == [
        False,
        True,
        True,
        False,
    ]
    assert view([1], loaded).loads == (CodeLoad("a/b", "1", "c", "serving"),)


def test_a_runtime_is_ready_only_while_it_listens_unless_it_has_a_probe_of_its_own():
    own = {"httpGet": {"path": "/healthz", "port": 8888}}
    usual, given = (made(container=each)["spec"]["containers"][0] for each in (None, {"readinessProbe": own}))

    assert (usual["readinessProbe"]["tcpSocket"], given["readinessProbe"]) == ({"port": 8888}, own)


@pytest.mark.parametrize(
    ("streaming", "timeout", "streams"), [(None, 5, False), ({}, 60, True), ({"idleTimeoutSeconds": 600}, 600, True)]
)
def test_a_stream_is_bounded_by_its_idle_timeout_as_in_fissions_router(streaming, timeout, streams):
    given = function("hello", functionTimeout=5, streaming=streaming)
    given["metadata"] |= {"namespace": "shop", "uid": "u"}

    found = sources.FUNCTIONS.trim(given)["settings"]

    assert (found.timeout, bool(found.streaming)) == (timeout, streams)


def test_a_signature_is_fissions_own_and_an_old_secret_is_still_accepted():
    headers = Signer([b"old"], "executor").headers("/v2/unTapService?a=b", b"{}", 1_800_000_075)

    def fault(secrets, path="/v2/unTapService?a=b"):
        return Signer(secrets, "executor").fault("POST", path, b"{}", headers, 1_800_000_020)

    # As Fission's pkg/auth/hmac gives it.
    assert headers["X-Fission-Auth-Signature"] == "d38cefbc569f301741bbfd328631c8c2d8836932a8bac5069aec805a313a78aa"
    assert (fault([b"new", b"old"]), fault([b"", b"other"])) == ("", "")
    assert "wrong" in fault([b"new"]) and "wrong" in fault([b"old"], "/v2/unTapService")


@pytest.mark.parametrize(
    ("statuses", "calls", "failure"),
    [([500, 429, 200], 3, None), ([404, 200], 1, "answered 404"), ([500] * 30, 20, "answered 500")],
)
async def test_the_fetcher_is_tried_again_as_fission_does_also_over_ipv6(stack, monkeypatch, statuses, calls, failure):
    monkeypatch.setattr(fetcher, "MAX_PAUSE_S", 0.001)
    seen = []

    async def answer(request):
        seen.append(request.path)
        return web.Response(status=statuses[len(seen) - 1])

    listener = socket.create_server(("::1", 0), family=socket.AF_INET6)
    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.SockSite(runner, listener).start()
    session = await stack.enter_async_context(aiohttp.ClientSession())
    calling = fetcher.specialize(session, host_port(*listener.getsockname()[:2]), b"{}", [Signer([], "")], time.time)

    if failure:
        with pytest.raises(LoadFailed, match=failure):
            await calling
    else:
        await calling
    assert seen == ["/specialize"] * calls

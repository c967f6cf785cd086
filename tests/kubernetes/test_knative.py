"""In place of Knative's autoscaler, and as its shadow."""

import asyncio
import json
import threading
import time
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection

import pytest
import yaml
from aiohttp import web

from tests.kubernetes.rig import IP, KNATIVE, KPA, config_map, deployment, revision
from tests.kubernetes.test_plain import paths
from tests.support.live import NO_FALLBACK, Cluster, get, until
from tests.support.ports import free_port
from tidebook.domain.autoscaler import events as e
from tidebook.domain.observations import Sample
from tidebook.infra.knative.stats import decode_batch

pytestmark = pytest.mark.slow
QUICK = config_map("config-autoscaler", scale_to_zero_grace_period="2s", allow_zero_initial_scale="true")
NO_BURST = {"target-burst-capacity": 0}


def begin(rig, *manifests, mode="replace", options=()):
    rig.install(plain=False, knative=mode).apply(QUICK, *manifests)
    rig.run(*options)
    rig.run_activator()
    return rig


def conditions(rig, name="cart"):
    return {each["type"]: each["status"] for each in rig.get(KPA, name)["status"]["conditions"]}


def test_the_stats_socket_admits_the_activators_pods_and_no_other(rig):
    rig.install(plain=False, knative="class", stats_from=[]).apply(deployment("activator"), deployment("cart"))
    rig.run()

    def status_for(app):
        (pod,) = rig.request("pods", query=f"?labelSelector=app%3D{app}")["items"]
        upgrade = {"Connection": "upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
        with closing(HTTPConnection(IP, 8080, source_address=(pod["status"]["podIP"], 0))) as connection:
            connection.request("GET", "/", headers=upgrade | {"Sec-WebSocket-Key": "A" * 22 + "=="})
            return connection.getresponse().status

    until(lambda: status_for("activator") == 101)
    assert until(lambda: status_for("cart")) == 403


def test_a_revision_goes_ready_and_from_zero_and_back_and_from_proxy_to_serve_and_back(full_rig):
    full_rig.program = NO_FALLBACK
    rig = begin(full_rig, *revision("cart", NO_BURST | {"min-scale": 1}))
    until(lambda: set(conditions(rig).values()) == {"True"})
    status, router = rig.get(KPA)["status"], rig.get("sks")
    assert conditions(rig).keys() == {"Active", "Ready", "SKSReady", "ScaleTargetInitialized"}
    assert (status["serviceName"], status["metricsServiceName"], status["actualScale"]) == ("cart", "cart-private", 1)
    assert (router["metadata"]["ownerReferences"][0]["controller"], router["spec"]["objectRef"]["name"]) == (
        True,
        "cart-deployment",
    )
    rig.apply(revision("cart", NO_BURST)[1])
    until(lambda: not rig.list("pods") and rig.condition("Active", KPA)[:2] == ("False", "NoTraffic"), 60)

    rig.enter().set(7)
    until(lambda: rig.status().ready >= 4 and rig.get("sks")["spec"]["mode"] == "Serve" and rig.load.served > 20)
    rig.load.set(0)
    until(lambda: rig.replicas("cart-deployment") == 0 and not rig.list("pods"), 60)

    assert paths(rig)[-3:] == ["Proxy", "Serve", "Proxy"]
    assert (rig.get(KPA)["status"]["desiredScale"], conditions(rig)["ScaleTargetInitialized"]) == (0, "True")
    assert [each.reason for each in rig.events(e.Adopted)] == ["first_seen"]
    rig.assert_all_went_well()


def test_f12_the_activator_stays_healthy_and_wakes_go_on_while_the_log_is_away(full_rig, kafka, postgres):
    rig = begin(full_rig, *revision("cart"), *revision("cold", {"initial-scale": 0}, replicas=0))
    cold = rig.enter("cold").where
    # It goes Ready without ever having had a pod.
    until(lambda: rig.get(KPA, "cold")["status"]["serviceName"])
    until(lambda: conditions(rig, "cold")["ScaleTargetInitialized"] == "True")
    rig.enter().set(3)
    rig.settles_at(2)

    for server in rig.book, kafka, postgres:
        server.kill() if server is rig.book else server.stop()
        time.sleep(2.5)
        assert rig.activator_is_healthy()
    assert get(80, **cold)[0] == 200
    kafka.start(), postgres.start(), rig.start("decider,relay")

    rig.load.set(7)
    until(lambda: rig.status().ready >= 4)
    until(lambda: "woken_by_gateway" in [each.reason for each in rig.events(e.Adopted, f"{rig.namespace}/cold")])
    rig.assert_all_went_well()


def test_f13_a_broken_old_revision_leaves_panic_and_reaches_zero(rig):
    # The minimum keeps its pod until it is broken, and does not hold for a revision that cannot be reached.
    manifests = revision("cart", {"min-scale": 1})
    manifests[1]["metadata"]["annotations"]["serving.knative.dev/progress-deadline"] = "1s"
    begin(rig, *manifests).settles_at(1)
    rig.enter()

    rig.kubectl("patch", "deployment", "cart-deployment", "--type=json", "--patch", json.dumps([
        {"op": "replace", "path": "/spec/strategy", "value": {"type": "Recreate"}},
        {"op": "replace", "path": "/spec/template/spec/containers/0/command", "value": ["false"]},
    ]))  # fmt: skip
    until(lambda: rig.status().ready == 0)
    rig.load.set(6)
    until(lambda: rig.status().panic and rig.status().desired == 3)
    rig.patch(KPA, "cart", {"spec": {"reachability": "Unreachable"}})
    rig.load.set(0)

    until(lambda: rig.replicas("cart-deployment") == 0 and not rig.status().panic)
    assert {status for status, _ in rig.load.failures} == {504}
    assert "CrashLoopBackOff" in str(rig.events(e.PhaseChanged)[-1].problems)


def test_the_config_map_is_followed_live_and_a_bad_edit_keeps_the_last_good_settings(rig):
    begin(
        rig,
        *revision("cart"),
        *revision("typo", {"window": "1s"}),
        config_map("config-network", mesh_compatibility_mode="sometimes"),
    )
    rig.apply(config_map("config-autoscaler", min_scale="2"))
    rig.settles_at(2)

    rig.apply(config_map("config-autoscaler", min_scale="3", stable_window="1s"))

    until(lambda: any("stable-window is '1s'" in text and "last good" in text for text in rig.kubernetes_events()))
    assert (rig.replicas("cart-deployment"), rig.events(e.Configured)[-1].settings.min_scale) == (2, 2)
    assert any("mesh-compatibility-mode is 'sometimes'" in line for line in rig.said(rig.edge))
    assert until(lambda: rig.condition("Ready", KPA, "typo"))[1:] == (
        "BadSettings",
        "window is '1s', but must be a duration with a unit, such as 90s or 2m, in whole seconds from 6s to 1h.",
    )
    rig.apply(config_map("config-autoscaler", min_scale="3"))
    rig.settles_at(3)


@contextmanager
def stock_stats_server():
    """Yields its address, and the revisions that it has been told of."""
    reported, port, loop = [], free_port(), asyncio.new_event_loop()

    async def handle(request):
        ws = web.WebSocketResponse()
        await ws.prepare(request)
        async for frame in ws:
            reported.extend(entry.name for entry in decode_batch(frame.data))
        return ws

    handler = web.Server(handle, loop=loop)
    server = loop.run_until_complete(loop.create_server(handler, "127.0.0.1", port))
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield f"ws://127.0.0.1:{port}", reported
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        server.close()
        loop.run_until_complete(handler.shutdown(0.1))
        loop.close()


def test_one_service_moves_to_our_class_and_back_and_knatives_own_class_is_left_while_its_autoscaler_runs(rig):
    def move(to):
        rig.patch(
            KPA, "cart", {"metadata": {"annotations": {KNATIVE + "class": to, KNATIVE + "metric": "concurrency"}}}
        )

    with stock_stats_server() as (url, reported):
        stock = deployment("autoscaler")
        begin(rig, stock, *revision("cart"), *revision("other"), options=[f"--pass-stats-to={url}"])
        assert get(8012, ip="10.0.0.3", host=f"other.{rig.namespace}")[0] == 200
        until(lambda: "other" in reported)
        assert rig.writes() == []

        move("kpa.tidebook.dev")
        rig.enter().set(5)
        until(lambda: rig.status().ready >= 3)
        assert "status" not in rig.get(KPA, "other")

        move("kpa.autoscaling.knative.dev")
        until(lambda: rig.status().phase == "Removed" and "cart" in reported)
        time.sleep(2)  # for a write that was already under way
        writes, count = len(rig.writes()), rig.replicas("cart-deployment")
        rig.load.set(0)
        time.sleep(9)  # long enough to have been scaled down
        assert (len(rig.writes()), rig.replicas("cart-deployment")) == (writes, count)

    rig.kubectl("scale", "deployment/autoscaler", "--replicas=0")
    until(lambda: conditions(rig, "other")["ScaleTargetInitialized"] == "True" and rig.status().phase != "Removed")
    rig.assert_all_went_well()


def shadowing(rig, tmp_path, account, *options):
    """A shadow's own log and account, with the `arguments` to run it."""
    knative = {"mode": "replace", "namespace": rig.namespace}
    rendered = rig.kube.render(account, rig.namespace, shadow=True, plain=False, knative=knative)
    rig.apply(*(each for each in yaml.safe_load_all(rendered) if each and each["kind"] != "StatefulSet"))
    if "--scrape-through-api" in options:
        rig.kubectl("create", "role", "proxy", "--verb=get", "--resource=pods/proxy")
        rig.kubectl("create", "rolebinding", "proxy", "--role=proxy", f"--serviceaccount={rig.namespace}:{account}")
    token = rig.kubectl("create", "token", account).stdout
    kubeconfig = rig.kube.write_kubeconfig(f"{rig.namespace}-{account}", token)
    folder = tmp_path / account
    folder.mkdir()
    shadow = Cluster(folder, str(folder / "tidebook.db"))
    where = f"--kubeconfig={kubeconfig}", f"--namespace={rig.namespace}", f"--knative-namespace={rig.namespace}"
    shadow.name, shadow.arguments = rig.name, ["--shadow", *where, *options]
    return shadow


def explained_difference(shadow):
    """While new pods start, the shadow may give their missing samples as the cause."""
    done = shadow.cli("compare", "--pods=1")
    return "live 9" in done.stdout and "the live scaler saw other load or has other settings" in done.stdout and done


def test_a_shadow_only_reads_follows_the_live_scaler_on_proxied_traffic_and_explains_a_difference(rig, tmp_path):
    # The live scaler is Tidebook under Knative's policy. All traffic passes the activator, so it scrapes nothing.
    # That policy adds up reports that a stall has pushed into one second, and must not panic over them.
    settings = {"target-burst-capacity": -1, "panic-threshold-percentage": 1000}
    live = begin(rig, *revision("cart", settings), options=["--set=policy=knative"])
    live.enter().set(5)

    with (
        shadowing(rig, tmp_path, "inside") as inside,
        shadowing(rig, tmp_path, "outside", "--scrape-through-api") as outside,
    ):
        shadows = {"inside": inside, "outside": outside}
        live.settles_at(3)
        processes = [shadow.launch(None, *shadow.arguments) for shadow in shadows.values()]
        for process in processes:
            inside.wait_for(process)
        time.sleep(7)
        live.load.set(7)
        live.settles_at(4)
        time.sleep(8)
        for shadow in shadows.values():
            agreeing = shadow.cli("compare", "--pods=1", "--seconds=3", "--json")
            (summary,) = json.loads(agreeing.stdout)["workloads"]
            assert (agreeing.returncode, summary["differences"], summary["seconds"] > 12) == (0, [], True)
            assert shadow.status().desired >= 3
            assert {seen.proxied_concurrency for seen in shadow.inputs() if isinstance(seen, Sample)} == {None}

        # The planted difference: the live scaler is held at 9, which the shadows do not know of.
        live.stop(live.edge)
        live.kubectl("scale", "deployment/cart-deployment", "--replicas=9")
        for (account, shadow), process in zip(shadows.items(), processes, strict=True):
            differing = until(partial(explained_difference, shadow))
            shadow.stop(process)

            assert differing.returncode == 1
            assert "cannot see requests that are held in an activator" in differing.stdout
            assert {verb for verb, _, _ in rig.requests(account)} <= {"get", "list", "watch"}
            shadow.assert_replays()

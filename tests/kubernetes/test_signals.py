"""Signals, schedules and workloads with no port, on a real control plane and with the chart's rights."""

import json
import re
import subprocess
import sys

import pytest
import yaml

from tests.kubernetes.rig import autoscaler, deployment, worker
from tests.services.metrics_apis import EXTERNAL
from tests.support import broker
from tests.support.live import ROOT, Cluster, until
from tidebook.app.config.file import load_sources
from tidebook.app.service.options import roles_for
from tidebook.domain.autoscaler import events as e
from tidebook.domain.observations import Sample
from tidebook.infra.signals import sources

pytestmark = pytest.mark.slow
ALWAYS = {"replicas": 2, "hours": "00:00-24:00", "zone": "UTC"}
DEPTH = {"metric": "depth", "target": 10, "period": "1s"}
SLEEPER = {"command": ["sleep", "600"], "ports": [], "lifecycle": {}}


def example(name):
    """Its manifests, and the one container of its Deployment. Only its times are shortened."""
    manifests = list(yaml.safe_load_all((ROOT / "examples/kubernetes" / name).read_text()))
    spec = manifests[-1]["spec"]
    spec["settings"] |= {"window": "6s", "scale-down-delay": "0s"}
    for signal in spec["signals"].values():
        signal["period"] = "1s"
    container = manifests[0]["spec"]["template"]["spec"]["containers"][0]
    container.pop("lifecycle", None)
    return manifests, container


def conditions(rig, name):
    return {each["type"] for each in rig.get("tpa", name)["status"]["conditions"]}


def test_a_consumer_wakes_on_lag_stays_within_its_partitions_drains_them_and_returns_to_zero(rig, kafka):
    topic = group = rig.namespace
    broker.create_topic(kafka, topic, 3)
    manifests, container = example("kafka-worker.yaml")
    manifests[0]["spec"]["replicas"] = 0
    container["command"] = [sys.executable, str(ROOT / "examples/kafka-worker/worker.py")]
    for variable, value in zip(container["env"], (kafka.hosts, topic, group), strict=True):
        variable["value"] = value
    manifests[-1]["spec"]["signals"]["backlog"] |= {"group": group, "topics": [topic]}
    rig.install().apply(*manifests)
    rig.name = f"{rig.namespace}/worker"
    rig.run()

    # The operator adds the source to a Tidebook that is running.
    assert "no kafka source has that name" in until(lambda: rig.condition("Accepted", of="worker"))[2]
    rig.install(sources={"queue": {"kafka": kafka.hosts}})
    until(lambda: rig.get("tpa", "worker")["status"]["phase"] == "Inactive")
    assert rig.replicas("worker") == 0

    for partition in range(3):
        broker.produce(kafka, topic, [{"id": number, "seconds": 0.03} for number in range(100)], partition)
    until(lambda: rig.replicas("worker") == 3)
    until(lambda: rig.replicas("worker") == 0 and not rig.list("pods"), 90)

    assert broker.lag(kafka, group, topic) == 0
    assert max(rig.ordered()) == 3
    assert "most_pods" in {each.reason for each in rig.events(e.LoadAssessed)}
    assert {resource for _, resource, _ in rig.writes()} == {"deployments", "podautoscalers", "events"}
    assert "Routed" not in conditions(rig, "worker") and "mode" not in rig.get("tpa", "worker")["status"]

    rig.kubectl("delete", "tpa", "worker")
    assert rig.replicas("worker") == 1
    rig.assert_all_went_well()


def test_the_highest_signal_wins_a_silent_one_holds_and_a_bad_edit_outlasts_a_restart(rig, metrics):
    here = rig.namespace

    def feed(depth, cpu, **more):
        usage = {
            f"{here}/site-*": {"containers": {"site": {"cpu": cpu}}},
            f"{here}/cart-*": {"containers": {"server": {"cpu": cpu}}},
        }
        metrics.feed(usage=usage, external={f"{here}/depth": [{"value": depth}]}, **more)

    site, _ = example("cpu-service.yaml")
    site[-1]["spec"]["settings"]["max-scale"] = 3
    signals = {"depth": DEPTH, "cpu": {"resource": "cpu", "target": "250m", "period": "1s"}}
    good = worker("cart", signals, {"max-scale": 4}, schedules=[ALWAYS])
    # A worker's ports do not matter.
    rig.install().apply(
        *site, deployment("cart", 0, ports=[{"containerPort": 8012, "name": "grpc"}], lifecycle={}), good
    )
    feed("0", "10m")
    rig.run()
    rig.settles_at(2)
    assert rig.events(e.ScaleDecided)[-1].reason == "schedule"

    # After a bad edit and a restart, the last good signals are still polled, and the schedule still holds.
    rig.apply(worker("cart", signals | {"cpu": {"resource": "cpu", "target": "250Mi"}}))
    assert "signal cpu: target is '250Mi'" in until(lambda: rig.condition("Accepted")[2])
    rig.edge.kill()
    rig.edge.wait()
    rig.run()
    feed("25", "10m")
    rig.settles_at(3)
    assert rig.events(e.ScaleDecided)[-1].signal == "depth"

    feed("0", "10m", fail={EXTERNAL: "down"})
    until(lambda: f"depth: {EXTERNAL} is unavailable" in rig.condition("Silent")[2])
    until(lambda: (assessed := rig.events(e.LoadAssessed)[-1]).signal == "cpu" and assessed)
    # 300m is 120 % of cart's target for each pod, and 150 % of site's request.
    feed("0", "300m", fail={EXTERNAL: "down"})
    until(lambda: (rig.replicas(), rig.replicas("site")) == (4, 3))
    assert rig.events(e.ScaleDecided)[-1].signal == "cpu"
    assert rig.ordered() == sorted(rig.ordered())

    feed("0", "10m")
    until(lambda: rig.replicas() == 2 and rig.condition("Silent")[0] == "False")
    assert min(count for count in rig.ordered() if count) == 2 and rig.condition("Accepted")[1] == "BadSettings"
    until(lambda: rig.replicas("site") < 3)
    assert rig.get("service", "site")["spec"]["selector"] == {"app": "site"}
    assert {resource for _, resource, _ in rig.writes()} == {"deployments", "podautoscalers", "events"}
    rig.assert_all_went_well()


def test_eight_held_requests_wake_one_model_server_whose_cache_then_decides_and_a_shadow_follows(rig, tmp_path):
    manifests, container = example("model-server.yaml")
    manifests[0]["spec"]["replicas"] = 0
    serve = f'exec {sys.executable} -m http.server --bind "$POD_IP" --directory {tmp_path} 8000'
    container["command"] = ["sh", "-c", f"until [ -e {tmp_path}/metrics ]; do sleep 0.1; done; {serve}"]
    rig.install().apply(*manifests)
    rig.name = f"{rig.namespace}/chat"
    rig.run()

    def report(cache):
        (tmp_path / "new").write_text(f"vllm:num_requests_waiting 0\nvllm:kv_cache_usage_perc {cache}\n")
        (tmp_path / "new").replace(tmp_path / "metrics")

    rig.enter("chat").set(8)
    until(lambda: sum(isinstance(seen, Sample) and seen.queued == 8 for seen in rig.inputs()) >= 3)
    assert (rig.replicas("chat"), max(rig.ordered())) == (1, 1)
    report(0.5)
    until(lambda: rig.load.served >= 8)
    rig.load.set(0)

    # No gateway tells a shadow of requests, so it needs a minimum.
    manifests[-1]["spec"]["settings"] |= {"min-scale": 1, "max-scale": 2}
    rig.apply(manifests[-1])
    (folder := tmp_path / "shadow").mkdir()
    rendered = yaml.safe_load_all(rig.kube.render("shadow", rig.namespace, shadow=True))
    rig.apply(*(each for each in rendered if each and each["kind"] != "StatefulSet"))
    kubeconfig = rig.kube.write_kubeconfig(f"{rig.namespace}-shadow", rig.kubectl("create", "token", "shadow").stdout)
    with Cluster(folder, str(folder / "tidebook.db")) as shadow:
        shadow.name = rig.name
        shadow.wait_for(shadow.launch(None, "--shadow", f"--kubeconfig={kubeconfig}", f"--namespace={rig.namespace}"))
        report(0.9)
        for each in rig, shadow:
            until(lambda each=each: (last := each.events(e.LoadAssessed)[-1]).signal == "cache" and last.desired >= 2)
        rig.settles_at(2)
        assert rig.get("tpa", "chat")["status"]["mode"] == "Proxy"
        assert shadow.events(e.Configured)[-1].load_from == "none"
    rig.assert_all_went_well()


def test_bad_signals_are_refused_by_name_and_a_port_can_neither_come_nor_go(rig):
    rig.install(sources={"metrics": {"prometheus": "http://127.0.0.1:1"}})
    refused = {
        "typo": ({"signals": {"a": DEPTH | {"peroid": "5s"}}}, "'peroid' is not a key here. Did you mean 'period'?"),
        "query": ({"signals": {"a": {"source": "metrics", "query": "sum(", "target": 1}}}, "query is 'sum('"),
        "source": ({"signals": {"a": {"source": "metric", "query": "up", "target": 1}}}, "Did you mean 'metrics'?"),
        "unit": ({"signals": {"a": DEPTH | {"target": "70%"}}}, "signal a: target is '70%'"),
        "asleep": ({"signals": {"a": {"resource": "cpu", "target": 0.8}}}, "nothing could wake it"),
        "page": ({"signals": {"a": {"series": "up", "target": 1}, "b": DEPTH}}, "signal a: it needs `port`"),
        "abroad": ({"signals": {"a": DEPTH | {"of": "namespaces/default"}}}, "only its own namespace"),
        "schedule": ({"schedules": [ALWAYS | {"dais": "Mon"}]}, "schedule 1: 'dais' is not a key"),
        "nothing": ({}, "needs `signals` or `schedules`"),
    }
    # Without validation, as Helm and many other clients send it.
    rig.create(*(each for name, (spec, _) in refused.items() for each in (deployment(name, 0), worker(name, **spec))))
    rig.apply(autoscaler("web"), deployment("cart", 0, **SLEEPER), worker("cart", schedules=[ALWAYS]))
    rig.run()

    for name, (_, words) in refused.items():
        status, reason, message = until(lambda name=name: rig.condition("Accepted", of=name))
        assert (status, reason, words in message) == ("False", "BadSettings", True), message
    rig.settles_at(2)
    assert [each["workload"] for each in json.loads(rig.cli("status", "--json").stdout)["workloads"]] == [rig.name]
    for resource, words in (
        (worker("web", {"a": DEPTH}), "port cannot be added or removed"),
        (autoscaler("cart"), "port cannot be added or removed"),
        (autoscaler("new", protocol="none"), "protocol none takes no port"),
        (worker("new", protocol="http"), "any other protocol needs one"),
        (worker("new", hosts=["a.example"]), "need a port"),
    ):
        assert words in rig.apply(resource, check=False).stderr


def test_the_chart_mounts_credentials_as_files_and_refuses_them_in_its_values(rig, tmp_path):
    source = {"prometheus": "https://prometheus:9090", "token-file": "/etc/secrets/prometheus/token"}
    values = {"sources": {"metrics": source}, "sourceSecrets": ["prometheus"]}
    rendered = rig.kube.render("tidebook", rig.namespace, **values)
    rig.kubectl("apply", "--dry-run=server", "--filename", "-", text=rendered)

    by_kind = {each["kind"]: each for each in yaml.safe_load_all(rendered) if each}
    (tmp_path / "sources.yaml").write_text(by_kind["ConfigMap"]["data"]["sources.yaml"])
    pod = by_kind["StatefulSet"]["spec"]["template"]["spec"]
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    mounted = {mount["mountPath"]: volumes.get(mount["name"]) for mount in pod["containers"][0]["volumeMounts"]}
    token_file = load_sources(tmp_path / "sources.yaml")["metrics"].token_file
    assert mounted[str(token_file.parent)]["secret"]["secretName"] == "prometheus"
    assert mounted["/etc/tidebook"]["configMap"]["name"] == by_kind["ConfigMap"]["metadata"]["name"]

    every_key = {key: {} for kind, keys in sources._KEYS.items() for key in (kind, *keys)}
    rig.kube.render("tidebook", rig.namespace, sources={"all": every_key})
    for leak in {"password": "x"}, {"prometheus": "http://a:b@c"}, {"headers": {"Authorization": "Bearer x"}}:
        with pytest.raises(subprocess.CalledProcessError):
            rig.kube.render("tidebook", rig.namespace, sources={"metrics": source | leak})


def test_the_chart_and_the_compose_file_start_each_role_and_no_other(rig):
    on_kafka = rig.kube.render("tidebook", rig.namespace, database={"secret": "db"}, kafka={"hosts": "kafka:9092"})

    for text, collector in (on_kafka, True), ((ROOT / "deploy/compose.yaml").read_text(), False):
        roles = ",".join(re.findall(r"--role=([\w,]+)", text)).split(",")
        assert sorted(roles) == sorted(roles_for(collector=collector))

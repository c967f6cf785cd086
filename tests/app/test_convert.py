import io
import json
import sys

import pytest
import yaml

from tests.kubernetes.hpa_rig import external, hpa, utilization
from tests.support.logs import command
from tidebook.infra.platform import schedules

PROMETHEUS = {"serverAddress": "http://prometheus.monitoring.svc:9090", "query": "sum(jobs)", "threshold": "2.5"}
KAFKA = {"bootstrapServers": "a.kafka:9092, b.kafka:9092", "consumerGroup": "mail", "topic": "orders.eu"}
SLOW_TO_RISE = {"horizontalPodAutoscalerConfig": {"behavior": {"scaleUp": {"stabilizationWindowSeconds": 60}}}}
CRON = {"timezone": "Europe/Berlin", "start": "0 8 * * 1-5", "end": "30 18 * * 1-5", "desiredReplicas": "3"}


def trigger(kind, metadata, **fields):
    return {"type": kind, "metadata": metadata} | fields


def scaled_object(*triggers, annotations=None, **spec):
    metadata = {"name": "mail", "namespace": "shop", "annotations": annotations}
    spec = {"scaleTargetRef": {"name": "mail"}, "triggers": list(triggers)} | spec
    return {"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "metadata": metadata, "spec": spec}


@pytest.fixture
def run(capfd, monkeypatch):
    return lambda *arguments: command(capfd, monkeypatch, "convert", *arguments)


@pytest.fixture
def convert(run, tmp_path):
    def converted(*manifests):
        (file := tmp_path / "all.yaml").write_text(yaml.safe_dump_all(manifests))
        code, out, _ = run(file, "--json")
        answer = json.loads(out)
        assert code == (1 if answer["left_out"] else 0)
        return answer

    return converted


def test_an_hpa_keeps_its_bounds_behavior_and_every_type_of_metric(convert):
    average = {"type": "AverageValue", "averageValue": "500m"}
    ingress = {"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "name": "main"}
    selector = {
        "matchLabels": {"queue": "mail"},
        "matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}],
    }
    latency = {"describedObject": ingress, "metric": {"name": "latency"}, "target": {"type": "Value", "value": "2k"}}
    metrics = (
        utilization(70),
        {"type": "Resource", "resource": {"name": "memory", "target": average | {"averageValue": "1Gi"}}},
        {"type": "ContainerResource", "containerResource": {"name": "cpu", "container": "app", "target": average}},
        {"type": "Pods", "pods": {"metric": {"name": "rps"}, "target": average}},
        {"type": "Object", "object": latency},
        {"type": "External", "external": {"metric": {"name": "Queue.Depth", "selector": selector}, "target": average}},
    )
    policies = [
        {"type": "Pods", "value": 2, "periodSeconds": 60},
        {"type": "Percent", "value": 10, "periodSeconds": 30},
    ]
    down = {"stabilizationWindowSeconds": 0, "policies": policies, "selectPolicy": "Min", "tolerance": "50m"}

    (resource,) = convert(hpa("site", *metrics, least=2, most=9, behavior={"scaleDown": down}))["resources"]

    assert resource["spec"] == {
        "target": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "site"},
        "settings": {
            "policy": "hpa",
            "min-scale": 2,
            "max-scale": 9,
            "scale-up-policies": "100%/15s,4/15s",
            "scale-down-delay": "0s",
            "scale-down-policies": "2/60s,10%/30s",
            "scale-down-select": "min",
            "scale-down-tolerance": "0.05",
        },
        "signals": {
            "cpu": {"resource": "cpu", "target": "70%"},
            "memory": {"resource": "memory", "target": "1024Mi"},
            "cpu-app": {"resource": "cpu", "container": "app", "target": "500m"},
            "rps-2": {"metric": "rps", "of": "pods", "target": "0.5"},
            "latency": {
                "metric": "latency",
                "of": "ingresses.networking.k8s.io/main",
                "target": "2000",
                "per-pod": True,
            },
            "queue-depth": {"metric": "Queue.Depth", "selector": "queue=mail,zone in (a)", "target": "0.5"},
        },
    }


@pytest.mark.parametrize(("spec", "target"), [({"targetCPUUtilizationPercentage": 55}, "55%"), ({}, "80%")])
def test_version_1_has_cpu_and_the_api_servers_defaults(convert, spec, target):
    spec = {
        "scaleTargetRef": {"apiVersion": "extensions/v1beta1", "kind": "Deployment", "name": "a"},
        "maxReplicas": 4,
    } | spec

    (resource,) = convert(hpa("a.b") | {"apiVersion": "autoscaling/v1", "spec": spec})["resources"]

    assert (resource["metadata"], resource["spec"]["target"]["apiVersion"]) == ({"name": "a-b"}, "apps/v1")
    assert resource["spec"]["signals"] == {"cpu": {"resource": "cpu", "target": target}}
    assert resource["spec"]["settings"] == {"policy": "hpa", "min-scale": 1, "max-scale": 4, "scale-down-delay": "300s"}


def test_a_scaled_object_keeps_its_triggers_and_lists_their_sources_without_secrets(convert):
    secrets = {"serverAddress": "https://me:hunter2@prom:9090", "customHeaders": "X-Scope-OrgID=a,X-Api-Key=hunter2"}
    triggers = (
        trigger("prometheus", PROMETHEUS | secrets | {"activationThreshold": "1"}, name="jobs"),
        trigger("kafka", KAFKA | {"tls": "enable"}, authenticationRef={"name": "login"}),
        trigger("cpu", {"value": "60"}, metricType="Utilization"),
        trigger("cron", CRON),
    )
    spec = {"idleReplicaCount": 0, "minReplicaCount": 2, "fallback": {"failureThreshold": 3, "replicas": 6}}

    answer = convert(scaled_object(*triggers, **spec))

    polled = {"period": "15s", "fallback": 6}
    (spec,) = (resource["spec"] for resource in answer["resources"])
    assert spec["signals"] == {
        "jobs": {
            "source": "prometheus-prom",
            "query": "sum(jobs)",
            "empty-is-zero": True,
            "target": "2.5",
            "activation": "1",
        }
        | polled,
        "orders-eu": {
            "source": "a-kafka",
            "group": "mail",
            "topics": ["orders.eu"],
            "offset-reset": "latest",
            "target": "10",
        }
        | polled,
        "cpu": {"resource": "cpu", "target": "60%"},
    }
    assert spec["schedules"] == [{"replicas": 3, "days": "Mon-Fri", "hours": "08:00-18:30", "zone": "Europe/Berlin"}]
    wanted = {"min-scale": 0, "activation-scale": 2, "max-scale": 100, "cooldown-period": "300s", "window": "45s"}
    assert spec["settings"].items() >= wanted.items()
    assert answer["sources"] == {
        "prometheus-prom": {"prometheus": "https://prom:9090", "headers": {"X-Scope-OrgID": "a"}},
        "a-kafka": {"kafka": "a.kafka:9092,b.kafka:9092", "tls": True},
    }
    assert "TriggerAuthentication shop/login" in str(answer["notes"])
    assert "hunter2" not in str(answer)


def test_with_only_cpu_a_scaled_object_keeps_one_pod_as_it_does_under_keda(convert):
    (resource,) = convert(scaled_object(trigger("cpu", {"type": "Utilization", "value": "60"})))["resources"]

    assert resource["spec"]["settings"]["min-scale"] == 1


@pytest.mark.parametrize(
    ("start", "end", "hours"),
    [
        ("0 22 * * *", "0 6 * * *", {22, 23, 24, 29, 166, 167, 0, 5}),
        # With no end at the weekend, Friday's night lasts until Monday.
        ("0 20 * * FRI", "0 4 * * MON", {116, 120, 150, 167, 0, 3}),
        ("0 0 ? * 0", "0 0 ? * 1", {144, 167}),
    ],
)
def test_a_cron_trigger_is_in_force_in_the_same_hours_of_the_week(convert, start, end, hours):
    cron = trigger("cron", CRON | {"start": start, "end": end, "timezone": "UTC"})
    monday = 1_704_067_200

    (resource,) = convert(scaled_object(cron))["resources"]

    read = schedules.read(resource["spec"]["schedules"])
    active = {hour for hour in range(168) if schedules.minimum_at(read, monday + 3600 * hour + 1800)[0]}
    assert hours <= active
    assert len(active) == {"0 22 * * *": 56, "0 20 * * FRI": 56, "0 0 ? * 0": 24}[start]


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (scaled_object(trigger("prometheus", PROMETHEUS), trigger("rabbitmq", {})), "trigger 2 (rabbitmq)"),
        (scaled_object(trigger("kafka", KAFKA | {"allowIdleConsumers": "true"})), "allowIdleConsumers"),
        (scaled_object(trigger("kafka", KAFKA | {"topicFromEnv": "T"})), "topicFromEnv"),
        (scaled_object(trigger("kafka", KAFKA | {"topic": ""})), "no topic"),
        (scaled_object(trigger("prometheus", PROMETHEUS | {"queryParameters": "a=b"})), "queryParameters"),
        (scaled_object(trigger("prometheus", PROMETHEUS | {"query": "sum("})), "query is"),
        (scaled_object(trigger("cron", CRON | {"start": "0 8 1 * *"})), "depends on the date"),
        (scaled_object(trigger("cron", CRON | {"timezone": "Berlin"})), "time zone"),
        (scaled_object(trigger("cron", CRON), advanced={"scalingModifiers": {"formula": "a"}}), "scalingModifiers"),
        (scaled_object(trigger("cron", CRON), advanced={"restoreToOriginalReplicaCount": True}), "move the count"),
        (scaled_object(trigger("cron", CRON), annotations={"autoscaling.keda.sh/paused-replicas": "0"}), "paused"),
        (scaled_object(trigger("cron", CRON), advanced=SLOW_TO_RISE), "would not keep to its scaleUp behavior"),
        (scaled_object(trigger("cron", CRON)) | {"kind": "ScaledJob"}, "no Jobs"),
        (hpa("a", utilization(70), least=0), "minReplicas is 0"),
        (hpa("a", utilization(70), least=11), "min-scale is 11"),
        (hpa("a", utilization(70), minReplica=3), "spec.minReplica is not known"),
        (hpa("a", utilization(70), most="ten"), "spec.maxReplicas"),
        (hpa("a", utilization(70, "ephemeral-storage")), "ephemeral-storage"),
        (hpa("a", *(external(f"m{number}", 1) for number in range(9))), "at most 8"),
        (hpa("a", utilization(70)) | {"apiVersion": "autoscaling/v1"}, "apiVersion wrong"),
        (hpa("a", utilization(70)) | {"apiVersion": "autoscaling/v2beta1"}, "hpa.v2.autoscaling"),
    ],
)
def test_what_cannot_be_kept_is_named_and_that_workload_alone_is_left_out(convert, manifest, words):
    answer = convert(manifest, hpa("fine", utilization(70)))

    assert ([each["metadata"]["name"] for each in answer["resources"]], answer["sources"]) == (["fine"], {})
    assert words in " ".join(answer["left_out"][0]["reasons"])


def test_kedas_own_hpa_and_a_copy_count_once_and_rivals_for_one_target_are_left_out(convert):
    owned = hpa("keda-hpa-mail", external("s0-cron", 1))
    owned["metadata"] |= {"namespace": "shop", "ownerReferences": [{"kind": "ScaledObject", "name": "mail"}]}
    mail, rival = scaled_object(trigger("cron", CRON)), hpa("a", utilization(50)) | {"metadata": {"name": "b"}}

    answer = convert(mail, owned, mail, hpa("a", utilization(70)), rival)

    assert [each["metadata"]["name"] for each in answer["resources"]] == ["mail"]
    assert [each["name"] for each in answer["left_out"]] == ["a", "b"]
    assert "belongs to the ScaledObject mail" in convert(owned)["left_out"][0]["reasons"][0]


def test_a_list_a_folder_and_standard_input_give_the_same_yaml(run, tmp_path, monkeypatch):
    manifest = hpa("site", utilization(70), behavior=None) | {"status": {"currentReplicas": 3}}
    listed = {"apiVersion": "v1", "kind": "List", "items": [{"kind": "Service"}, manifest]}
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep/site.yml").write_text(yaml.safe_dump_all([{"kind": "Service"}, None, manifest]), "utf-16")
    (tmp_path / "template.yaml").write_text("a: {{ .Values.a }}: [")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(json.dumps(listed, indent="\t").encode())))

    from_folder, from_input = run(tmp_path), run("-")

    assert from_folder == from_input
    assert (from_input[0], from_input[2]) == (0, "Converted 1, and left out 0.\n")
    assert yaml.safe_load(from_input[1])["spec"]["signals"] == {"cpu": {"resource": "cpu", "target": "70%"}}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("kind: Service", "no HorizontalPodAutoscaler or ScaledObject"),
        ("NAME  REFERENCE\nsite  Deployment/site", "--output yaml"),
        ("kind: HorizontalPodAutoscaler\nspec:\n  {{- if .Values.a }}\n  a: 1", "helm template"),
        (None, "cannot read it"),
    ],
)
def test_input_that_cannot_be_read_is_refused_with_the_cause(run, tmp_path, text, words):
    if text:
        (tmp_path / "a.yaml").write_text(text)

    code, out, error = run(tmp_path / "a.yaml")

    assert (code, out, words in error) == (2, "", True), error

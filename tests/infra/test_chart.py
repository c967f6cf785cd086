"""What the chart's pods need beside their arguments, which the cluster tests run."""

import json
import subprocess

import pytest
import yaml

from tests.services import install
from tests.services.kubernetes import CHART
from tidebook.domain.autoscaler import setting_keys

pytestmark = pytest.mark.slow

SEVERAL = {"kafka": {"hosts": "kafka:9092"}, "database": {"secret": "db"}}
FISSION = {"fission": {"enabled": True, "fetcherImage": "fetcher:1", "authSecret": "ours"}}
EDGE, BOOK, GATEWAY = ("StatefulSet", "tb-edge"), ("StatefulSet", "tb-book"), ("Deployment", "tb-gateway")
JOB = "Job", "tb-migrate"


def helm(values):
    command = [install.kubernetes() / "helm", "template", "tb", CHART, "--kubeconfig=/dev/null", "--values", "-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def render(**values):
    done = helm(values)
    assert done.returncode == 0, done.stderr
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(done.stdout) if each}


def pod(manifest):
    spec = manifest["spec"]["template"]["spec"]
    container = spec["containers"][0]
    sources = {each["name"]: each.get("valueFrom", {}).get("secretKeyRef", each) for each in container["env"]}
    return spec, container, {name: source.get("value", source["name"]) for name, source in sources.items()}


def labels(manifest):
    return manifest["spec"]["template"]["metadata"]["labels"]


def selected_by(selector, made):
    return {key for key in (EDGE, BOOK, GATEWAY, JOB) if key in made and selector.items() <= labels(made[key]).items()}


def admitted(made, port):
    rules = [rule for rule in made["NetworkPolicy", "tb"]["spec"]["ingress"] if {"port": port} in rule["ports"]]
    peers = [peer["podSelector"]["matchLabels"] for rule in rules for peer in rule["from"]]
    return set().union(*(selected_by(peer, made) for peer in peers))


def test_all_pods_have_one_token_and_the_log_so_that_an_edge_pod_shows_and_overrides():
    made, given = render(**SEVERAL), render(token={"secret": "mine"})

    for key in BOOK, EDGE:
        variables = pod(made[key])[2]
        assert (variables["TIDEBOOK_TOKEN"], variables["TIDEBOOK_DB"]) == ("tb-token", "db")
    tokens = set(made["Secret", "tb-token"]["data"].values())
    assert len(tokens) == 3 and all(len(token) > 40 for token in tokens)
    assert pod(given["StatefulSet", "tb"])[2]["TIDEBOOK_TOKEN"] == "mine" and ("Secret", "tb-token") not in given


def test_the_gateways_are_the_same_with_kafka_and_have_none_of_the_other_pods_secrets():
    made = render(**SEVERAL, sourceSecrets=["prometheus"])
    spec, container, variables = pod(made[GATEWAY])

    assert made[GATEWAY] == render()[GATEWAY]
    assert not variables.keys() & {"TIDEBOOK_TOKEN", "TIDEBOOK_DB", "TIDEBOOK_KAFKA"}
    assert [item["key"] for each in spec["volumes"] if "secret" in each for item in each["secret"]["items"]] == [
        "gateway-token"
    ]
    assert "--report-to=tb.default.svc:8002" in container["args"]
    collector = made["Service", "tb"]["spec"]
    assert selected_by(collector["selector"], made) == {EDGE} and 8002 in [each["port"] for each in collector["ports"]]


def test_only_gateways_reach_the_peer_port_and_the_collector():
    made = render(**SEVERAL)

    assert selected_by(made["Service", "tb-gateway"]["spec"]["selector"], made) == {GATEWAY}
    assert {"name": "peer", "port": 8001} in made["Service", "tb-gateway"]["spec"]["ports"]
    assert admitted(made, 8001) == admitted(made, 8002) == {GATEWAY}


def test_narrowing_the_callers_and_the_admins_leaves_the_edge_pods_their_way_to_the_gateways():
    team = [{"podSelector": {"matchLabels": {"team": "a"}}}]
    made = render(**SEVERAL, networkPolicy={"callers": team, "admins": team})

    assert admitted(made, 8000) == admitted(made, 9091) == {EDGE}


def test_a_shadow_too_admits_only_the_admins():
    team = [{"podSelector": {"matchLabels": {"team": "a"}}}]
    made = render(shadow=True, networkPolicy={"admins": team})

    assert made["NetworkPolicy", "tb"]["spec"]["ingress"] == [{"ports": [{"port": 9091}], "from": team}]


def test_each_set_of_pods_has_its_own_disruption_budget_and_resources():
    made = render(**SEVERAL, gateway={"resources": {"limits": {"memory": "1Gi"}}}, book={"maxUnavailable": "50%"})

    for key, most in (EDGE, 1), (BOOK, "50%"), (GATEWAY, 1):
        budget = made["PodDisruptionBudget", key[1]]["spec"]
        assert (selected_by(budget["selector"]["matchLabels"], made), budget["maxUnavailable"]) == ({key}, most)
    usual = {"requests": {"cpu": "200m", "memory": "300Mi"}}
    assert pod(made[GATEWAY])[1]["resources"] == usual | {"limits": {"memory": "1Gi"}}
    assert pod(made[EDGE])[1]["resources"] == pod(made[JOB])[1]["resources"] == usual


def test_values_for_all_pods_are_added_to_the_charts_own_and_a_sets_values_win():
    volume, mount = {"name": "extra", "emptyDir": {}}, {"name": "extra", "mountPath": "/extra"}
    values = {
        "podSpec": {"volumes": [volume], "securityContext": {"runAsUser": 1000}},
        "volumeMounts": [mount],
        "podAnnotations": {"team": "platform"},
        "env": {"LEVEL": 1_000_000},
        "probes": {"startup": {"failureThreshold": 7}},
        "edge": {"env": {"LEVEL": "edge"}, "podSpec": {"automountServiceAccountToken": False}},
    }
    made = render(**values, kafka=SEVERAL["kafka"], database={"secret": "db", "caSecret": "ca"})

    for key in EDGE, BOOK, GATEWAY, JOB:
        spec, container, variables = pod(made[key])
        assert volume in spec["volumes"] and mount in container["volumeMounts"]
        assert {each["name"] for each in container["volumeMounts"]} == {each["name"] for each in spec["volumes"]}
        assert (spec["securityContext"]["runAsUser"], spec["securityContext"]["runAsGroup"]) == (1000, 65532)
        assert made[key]["spec"]["template"]["metadata"]["annotations"] == {"team": "platform"}
        assert variables["LEVEL"] == ("edge" if key == EDGE else "1000000")
        assert variables.get("PGSSLROOTCERT") == (None if key == GATEWAY else "/etc/postgres/ca.crt")
        assert container.get("startupProbe", {}).get("failureThreshold") == (None if key == JOB else 7)
        assert not spec["automountServiceAccountToken"]


def test_a_large_number_is_written_out_and_the_volume_takes_a_storage_class():
    made = render(settings={"queue-depth": 1_000_000}, apiRate=1_000_000, database={"storageClass": "fast"})

    edge = made["StatefulSet", "tb"]
    for each in edge, made[GATEWAY]:
        assert {"--set=queue-depth=1000000", "--api-rate=1000000"} <= set(pod(each)[1]["args"])
    assert edge["spec"]["volumeClaimTemplates"][0]["spec"]["storageClassName"] == "fast"


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"kafak": {"hosts": "x"}}, "kafak"),
        ({"gateway": {"probes": {"startup": {"failureTreshold": 3}}}}, "failureTreshold"),
        ({"settings": {"max-scael": 3}}, "max-scael"),
        ({"gateway": {"proxy": "nginx"}}, "haproxy"),
        ({"gateway": {"proxy": "builtin", "tlsSecret": "tls"}}, "need gateway.proxy=haproxy"),
        ({"namespaced": True, "otherTargets": [{"group": "a.b", "resource": "c"}]}, "ClusterRole"),
    ],
)
def test_a_value_that_would_do_nothing_or_fail_later_is_refused(values, named):
    done = helm(values)

    assert done.returncode and named in done.stderr


def test_the_schema_knows_every_setting():
    schema = json.loads((CHART / "values.schema.json").read_text())

    assert schema["properties"]["settings"]["propertyNames"]["enum"] == sorted(setting_keys.KEYS)


def test_it_fits_a_cluster_that_is_older_has_ipv6_and_pulls_from_a_private_registry():
    secrets = {"imagePullSecrets": [{"name": "registry"}]}
    made = render(**SEVERAL, ipv6=True, podSpec=secrets)

    assert made[EDGE]["spec"]["serviceName"]
    assert {"--admin=[::]:9091", "--collector-listen=[::]:8002"} <= set(pod(made[EDGE])[1]["args"])
    assert {"--admin=[::]:9091", "--gateway-listen=[::]:8000"} <= set(pod(made[GATEWAY])[1]["args"])
    assert all(secrets.items() <= pod(made[key])[0].items() for key in (EDGE, GATEWAY, JOB))


def test_beside_fission_the_pods_reach_each_other_and_have_its_secret_and_its_pod_spec():
    made = render(**SEVERAL, **FISSION)

    spec, container, variables = pod(made[EDGE])
    assert admitted(made, 8888) == selected_by({"svc": "executor"}, made) == {EDGE}
    assert variables["FISSION_INTERNAL_AUTH_SECRET"] == variables["FISSION_INTERNAL_AUTH_SECRET_NAME"] == "ours"
    (volume,) = (each["name"] for each in container["volumeMounts"] if each["mountPath"] == "/etc/fission")
    assert {"name": volume, "configMap": {"name": "runtime-podspec-patch", "optional": True}} in spec["volumes"]

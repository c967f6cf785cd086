"""What the chart's pods need beside their arguments, which the cluster tests run."""

import json
import subprocess

import pytest
import yaml

from tests.services import install
from tests.services.kubernetes import CHART

pytestmark = pytest.mark.slow

SEVERAL = {"kafka": {"hosts": "kafka:9092"}, "database": {"secret": "db"}}
FISSION = {"fission": {"enabled": True, "fetcherImage": "fetcher:1", "authSecret": "ours"}}


def render(**values):
    command = [install.kubernetes() / "helm", "template", "tb", CHART, "--kubeconfig=/dev/null", "--values", "-"]
    text = subprocess.run(command, input=json.dumps(values), stdout=subprocess.PIPE, text=True, check=True).stdout
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text) if each}


def pod(manifest):
    spec = manifest["spec"]["template"]["spec"]
    (container,) = spec["containers"]
    sources = {each["name"]: each.get("valueFrom", {}).get("secretKeyRef", each) for each in container["env"]}
    return spec, container, {name: source.get("value", source["name"]) for name, source in sources.items()}


def test_all_pods_have_one_token_and_the_log_so_that_an_edge_pod_shows_and_overrides():
    made, given = render(**SEVERAL), render(token={"secret": "mine"})

    for part in "book", "edge":
        variables = pod(made["StatefulSet", f"tb-{part}"])[2]
        assert (variables["TIDEBOOK_TOKEN"], variables["TIDEBOOK_DB"]) == ("tb-token", "db")
    assert len(made["Secret", "tb-token"]["data"]["token"]) > 40
    assert pod(given["StatefulSet", "tb"])[2]["TIDEBOOK_TOKEN"] == "mine" and ("Secret", "tb-token") not in given


def test_it_fits_a_cluster_that_is_older_has_ipv6_and_pulls_from_a_private_registry():
    secrets = {"imagePullSecrets": [{"name": "registry"}]}
    made = render(**SEVERAL, ipv6=True, podSpec=secrets)

    edge, job = made["StatefulSet", "tb-edge"], made["Job", "tb-migrate"]
    assert edge["spec"]["serviceName"]
    assert {"--admin=[::]:9091", "--gateway-listen=[::]:8000"} <= set(pod(edge)[1]["args"])
    assert all(secrets.items() <= pod(each)[0].items() for each in (edge, job))


def test_beside_fission_the_pods_reach_each_other_and_have_its_secret_and_its_pod_spec():
    made = render(**SEVERAL, **FISSION)

    edge = made["StatefulSet", "tb-edge"]
    spec, container, variables = pod(edge)
    (rule,) = (each for each in made["NetworkPolicy", "tb"]["spec"]["ingress"] if {"port": 8888} in each["ports"])
    labels = edge["spec"]["template"]["metadata"]["labels"]
    assert any(peer["podSelector"]["matchLabels"].items() <= labels.items() for peer in rule["from"])
    assert variables["FISSION_INTERNAL_AUTH_SECRET"] == variables["FISSION_INTERNAL_AUTH_SECRET_NAME"] == "ours"
    (volume,) = (each["name"] for each in container["volumeMounts"] if each["mountPath"] == "/etc/fission")
    assert {"name": volume, "configMap": {"name": "runtime-podspec-patch", "optional": True}} in spec["volumes"]

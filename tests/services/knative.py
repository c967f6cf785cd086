"""Knative's released programs, which benchmarks and tests run beside Tidebook. Run this module to install some."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.services import install

VERSION = "v0.48.2"
NAMESPACE = "knative-serving"
STATS_PORT = 8080
# The autoscaler does not start without them. Empty ones give Knative's defaults.
_CONFIG_MAPS = {
    "config-autoscaler": {},
    "config-deployment": {"queue-sidecar-image": "queue"},
    "config-leader-election": {},
    "config-logging": {},
    "config-network": {},
    "config-observability": {},
}
_METRIC_DEFINITION = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: metrics.autoscaling.internal.knative.dev}
spec:
  group: autoscaling.internal.knative.dev
  scope: Namespaced
  names: {kind: Metric, plural: metrics}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
"""


def _go(*arguments, **variables):
    go = shutil.which("go") or install._from_conda_forge("go", "go-nocgo>=1.25") / "go"
    env = os.environ | {"CGO_ENABLED": "0"} | variables
    return subprocess.run([go, *arguments], env=env, stdout=subprocess.PIPE, check=True).stdout


def program(name="autoscaler"):
    """Builds it the first time, which takes some minutes and needs the network."""
    with install._once(f"knative-{VERSION}-{name}") as (folder, missing):
        if missing:
            _go("install", f"knative.dev/serving/cmd/{name}@{VERSION}", GOBIN=str(folder.resolve()))
    return folder / name


def manifests():
    """Knative's own, from its released modules, as steps that are each a list of paths. There is no webhook."""

    def folder(module):
        return Path(json.loads(_go("mod", "download", "-json", module))["Dir"])

    with install._once(f"knative-{VERSION}-config") as (config, missing):
        if missing:
            serving = folder(f"knative.dev/serving@{VERSION}")
            shutil.copytree(serving / "config/core", config / "serving")
            for name in "networking", "caching":
                version = re.search(rf"knative.dev/{name} (\S+)", (serving / "go.mod").read_text())[1]
                shutil.copytree(folder(f"knative.dev/{name}@{version}") / "config", config / name)
    core = config / "serving"
    first = [core / "100-namespace.yaml", core / "300-resources", config / "networking", config / "caching"]
    programs = [core / "deployments" / f"{name}.yaml" for name in ("activator", "autoscaler", "controller")]
    return first, [core / "200-roles", core / "200-serviceaccount.yaml", core / "configmaps", *programs]


def prepare(cluster):
    """Gives the control plane what the autoscaler needs, and returns the autoscaler's kubeconfig.

    It gets a service account, as Tidebook does, so that the API server queues and audits the requests of both alike.
    """
    objects = [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}},
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "controller", "namespace": NAMESPACE}},
        {
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": "knative"},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "name": "controller", "namespace": NAMESPACE}],
        },
    ]
    for name, data in _CONFIG_MAPS.items():
        metadata = {"name": name, "namespace": NAMESPACE}
        objects.append({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
    documents = [_METRIC_DEFINITION, *map(json.dumps, objects)]
    cluster.kubectl("apply", "--filename", "-", text="\n---\n".join(documents))
    token = cluster.kubectl("create", "token", "controller", "--namespace", NAMESPACE, "--duration=24h").stdout
    return cluster.write_kubeconfig("knative", token)


def launch(kubeconfig, pod_name, ip, log):
    """It listens on every address, so only one can run in a network namespace."""
    env = {"KUBECONFIG": str(kubeconfig), "SYSTEM_NAMESPACE": NAMESPACE, "POD_NAME": pod_name, "POD_IP": ip}
    with log.open("ab") as output:
        return subprocess.Popen([program()], env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)


if __name__ == "__main__":
    for name in sys.argv[1:] or ["autoscaler"]:
        program(name)
    manifests()

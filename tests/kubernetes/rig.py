"""Tidebook on the test cluster, with only the rights that its rendered chart grants."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import yaml

from tests.services import activator
from tests.support.live import POD, Cluster, Load, get, until

BOOK = "decider,relay"
# Where Tidebook's own pod is.
IP = "10.0.0.2"
KNATIVE = "autoscaling.knative.dev/"
SETTINGS = {"window": "6s", "target": 2, "target-utilization-percentage": 100, "max-scale": 10}
SCRAPED = {"concurrency": ["in_flight"]}
KPA = "podautoscalers.autoscaling.internal.knative.dev"
# The kinds that tests ask about again and again, with where the API server has them. kubectl finds the others.
_PLACES = {
    "tpa": ("apis/tidebook.dev/v1alpha1", "podautoscalers"),
    KPA: ("apis/autoscaling.internal.knative.dev/v1alpha1", "podautoscalers"),
    "sks": ("apis/networking.internal.knative.dev/v1alpha1", "serverlessservices"),
    "deployment": ("apis/apps/v1", "deployments"),
    "endpointslice": ("apis/discovery.k8s.io/v1", "endpointslices"),
    "function": ("apis/fission.io/v1", "functions"),
    **{kind: ("api/v1", f"{kind}s") for kind in ("pod", "service", "event", "endpoint")},
}


def deployment(name, replicas=1, labels=None, **container):
    labels = labels or {"app": name}
    usual = {
        "name": "server",
        "image": "server",
        "command": [*POD[:-1], "8012"],
        "ports": [{"containerPort": 8012}],
        "lifecycle": {"preStop": {"sleep": {"seconds": 3}}},
    }
    template = {"metadata": {"labels": labels}, "spec": {"containers": [usual | container]}}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def autoscaler(name, settings=(), **spec):
    settings = SETTINGS | {"scale-to-zero-grace-period": "2s"} | dict(settings)
    spec = {"target": {"name": name}, "port": 8012, "settings": settings} | spec
    return {"apiVersion": "tidebook.dev/v1alpha1", "kind": "PodAutoscaler", "metadata": {"name": name}, "spec": spec}


def worker(name, signals=None, settings=(), **spec):
    """A resource with no port."""
    spec = {"target": {"name": name}, "settings": {"window": "6s", "max-scale": 10} | dict(settings)} | spec
    return autoscaler(name) | {"spec": spec | ({"signals": signals} if signals else {})}


def revision(name, settings=(), replicas=1, **container):
    """What Knative's revision controller makes."""
    annotations = {KNATIVE + key: str(value) for key, value in (SETTINGS | dict(settings)).items()}
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": f"{name}-deployment"}
    resource = {
        "apiVersion": "autoscaling.internal.knative.dev/v1alpha1",
        "kind": "PodAutoscaler",
        "metadata": {"name": name, "annotations": {KNATIVE + "class": "kpa.autoscaling.knative.dev"} | annotations},
        "spec": {"scaleTargetRef": target, "protocolType": "http1", "reachability": "Reachable"},
    }
    return deployment(target["name"], replicas, {"serving.knative.dev/revision": name}, **container), resource


def config_map(name, **data):
    data = {key.replace("_", "-"): value for key, value in data.items()}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def _is_placed(kind):
    return kind in _PLACES or kind.removesuffix("s") in _PLACES


class Rig(Cluster):
    """Each test has a Kubernetes namespace for both its Tidebook and its workloads."""

    def __init__(self, kube, namespace, *arguments):
        super().__init__(*arguments)
        self.kube, self.namespace, self.name = kube.start_if_stopped(), namespace, f"{namespace}/cart"
        self._helpers = []
        kube.kubectl("create", "namespace", namespace)

    def __exit__(self, *error):
        super().__exit__(*error)
        for helper in self._helpers:
            helper.kill()
            helper.wait()
        self.kube.start_if_stopped()
        # Only what would keep the node busy is deleted. The rest is out of every other test's sight.
        self.request(KPA, method="DELETE")
        for each in self.list("deployments"):
            if each["spec"]["replicas"]:
                self.kube.request(self._path("deployment", each["metadata"]["name"]), "DELETE")

    def _path(self, kind, name):
        root, plural = _PLACES.get(kind) or _PLACES[kind.removesuffix("s")]
        return f"/{root}/namespaces/{self.namespace}/{plural}/{name}"

    def request(self, kind, name="", method="GET", body=None, query=""):
        status, answer = self.kube.request(self._path(kind, name) + query, method, body)
        assert status < 300, answer
        return json.loads(answer)

    def install(self, **values):
        """Applies all of the chart but its pods, whose arguments are kept for `launch`."""
        values["knative"] = {"mode": values.get("knative", ""), "namespace": self.namespace}
        manifests = [
            each for each in yaml.safe_load_all(self.kube.render("tidebook", self.namespace, **values)) if each
        ]
        self.apply(*(each for each in manifests if each["kind"] not in ("StatefulSet", "Job")))
        token = self.kubectl("create", "token", "tidebook").stdout
        self.env["KUBECONFIG"] = str(self.kube.write_kubeconfig(self.namespace, token))
        pods = next(each for each in manifests if each["kind"] == "StatefulSet")
        rendered = [word.replace("0.0.0.0", IP) for word in pods["spec"]["template"]["spec"]["containers"][0]["args"]]
        self.arguments = [word for word in rendered[1:] if not word.startswith(("--admin", "--pass-stats-to"))]
        self.arguments.append(f"--namespace={self.namespace}")
        self.arguments = [word.replace("/etc/tidebook", str(self.folder)) for word in self.arguments]
        # As the kubelet mounts it, or renews it.
        for each in manifests:
            if each["kind"] == "ConfigMap":
                (new := self.folder / "new.yaml").write_text(each["data"]["sources.yaml"])
                new.replace(self.folder / "sources.yaml")
        if values.get("plain", True) and not values.get("shadow"):
            self.set_gateways(IP)
        return self

    def set_gateways(self, *ips):
        """Says which gateways are ready, as Kubernetes would of the chart's pods."""
        ports = [{"name": "http", "port": 8000}, {"name": "admin", "port": 9091}]
        metadata = {"name": "gateways", "labels": {"kubernetes.io/service-name": "tidebook-gateway"}}
        body = {"metadata": metadata, "addressType": "IPv4", "ports": ports}
        body["endpoints"] = [{"addresses": [ip]} for ip in ips]
        self.apply({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice"} | body)

    def run(self, *options, roles=None):
        """The chart's edge pod; with Kafka, beside a process for the decider."""
        if self.prefix:
            self.book = self.launch(BOOK)
            roles = "executor,watcher,scraper,prober," + ("gateway" if "--kubernetes" in self.arguments else "stats")
        self.edge = self.launch(roles, *self.arguments, f"--admin={IP}:9091", *options)
        self.edge.ip, self.edge.admin, self.env["TIDEBOOK_URL"] = IP, 9091, f"{IP}:9091"
        for process in self.started[-2 if self.prefix else -1 :]:
            self.wait_for(process)
        return self.edge

    def stop(self, process):
        """Nothing here takes a stopping gateway out of its Service, so it is told not to wait for that."""
        process.send_signal(signal.SIGTERM)
        until(lambda: process.poll() is not None or any("no Service leads here" in line for line in self.said(process)))
        super().stop(process)

    def run_activator(self, stats_url=f"ws://{IP}:8080"):
        self._helpers.append(
            subprocess.Popen([sys.executable, Path(activator.__file__), self.kube.kubeconfig, stats_url])
        )
        until(self.activator_is_healthy)

    def activator_is_healthy(self):
        return get(8012, "/activator-health", ip="10.0.0.3")[0] == 200

    def kubectl(self, *arguments, **options):
        return self.kube.kubectl("--namespace", self.namespace, *arguments, **options)

    def apply(self, *manifests, check=True):
        return self.kubectl(
            "apply",
            "--filename",
            "-",
            text=json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests}),
            check=check,
        )

    def create(self, *manifests):
        """Much quicker than `apply` for many."""
        self.kubectl("create", "--validate=false", "--filename", "-", text="\n".join(map(json.dumps, manifests)))

    def patch(self, kind, name, body):
        if _is_placed(kind):
            self.request(kind, name, "PATCH", body)
        else:
            self.kubectl("patch", kind, name, "--type=merge", "--patch", json.dumps(body))

    def get(self, kind, name="cart"):
        if _is_placed(kind):
            return self.request(kind, name)
        return json.loads(self.kubectl("get", kind, *filter(None, [name]), "--output=json").stdout)

    def list(self, kind):
        return self.get(kind, "")["items"]

    def replicas(self, name="cart"):
        return self.get("deployment", name)["spec"]["replicas"]

    def condition(self, name, kind="tpa", of="cart"):
        found = next(each for each in self.get(kind, of)["status"]["conditions"] if each["type"] == name)
        return found["status"], found.get("reason"), found.get("message", "")

    def kubernetes_events(self):
        return [event["message"] for event in self.list("events") if event["source"].get("component") == "tidebook"]

    def enter(self, name="cart"):
        """From now on, load goes through that Service, and by no other way."""
        ip = until(lambda: self.get("service", name)["spec"]["clusterIP"])
        self.load = Load(80, ip=ip, host=f"{name}.{self.namespace}")
        # A gateway answers this itself, and wakes nothing.
        until(lambda: get(80, headers={"K-Network-Probe": "activator"}, **self.load.where)[0] == 200)
        return self.load

    def call(self, path="/", timeout=60):
        return get(80, path, timeout, **self.load.where)

    def requests(self, account="tidebook"):
        """What Tidebook's account has asked of the API server: (verb, resource, status)."""
        user = f"system:serviceaccount:{self.namespace}:{account}"
        lines = (self.kube.api.folder / "audit.log").read_text().split("\n")[:-1]
        entries = [json.loads(line) for line in lines if user in line]
        return [
            (entry["verb"], entry.get("objectRef", {}).get("resource"), entry["responseStatus"]["code"])
            for entry in entries
            # A list of one asks only for the server's version.
            if not entry["requestURI"].endswith("?limit=1")
            and entry["stage"] == ("ResponseStarted" if entry["verb"] == "watch" else "ResponseComplete")
        ]

    def writes(self):
        return [request for request in self.requests() if request[0] not in ("get", "list", "watch")]

    def assert_all_went_well(self):
        assert self.load.failures == []
        assert [request for request in self.requests() if request[2] == 403] == []
        assert [line for line in self.edge.log.read_text().splitlines() if '"level": "error"' in line] == []
        self.assert_replays()

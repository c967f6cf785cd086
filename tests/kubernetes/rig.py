"""Tidebook on the test cluster, with only the rights that its rendered chart grants."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

from tests.kubernetes import chart_pod
from tests.services import activator, install
from tests.support.live import POD, Cluster, Load, get, until

BOOK = "decider,relay"
# Where the edge pod is, and the first gateway too. So a gateway's admin port is not the chart's.
IP = "10.0.0.2"
GATEWAY_ADMIN = 9092
ACCOUNTS = "tidebook", "tidebook-gateway"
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
    "hpa": ("apis/autoscaling/v2", "horizontalpodautoscalers"),
    "endpointslice": ("apis/discovery.k8s.io/v1", "endpointslices"),
    "function": ("apis/fission.io/v1", "functions"),
    **{kind: ("api/v1", f"{kind}s") for kind in ("pod", "service", "event", "endpoint", "serviceaccount")},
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
        # What is in each Secret and ConfigMap, and the sidecars of the gateway at each address.
        self.files, self.sidecars = {}, {}
        self.gateway = self._gateways = None
        # The path of a Unix socket must be short.
        self._volumes = Path(tempfile.mkdtemp(prefix="pods-"))
        kube.kubectl("create", "namespace", namespace)

    def __exit__(self, *error):
        super().__exit__(*error)
        for helper in self._helpers:
            helper.kill()
            helper.wait()
        self.kube.start_if_stopped()
        # Only what would keep the node busy is deleted. The rest is out of every other test's sight.
        self.request(KPA, method="DELETE")
        self.request("hpa", method="DELETE")
        for each in self.list("deployments"):
            if each["spec"]["replicas"]:
                self.kube.request(self._path("deployment", each["metadata"]["name"]), "DELETE")
        for kind in "validatingadmissionpolicies", "validatingadmissionpolicybindings":
            path = f"/apis/admissionregistration.k8s.io/v1/{kind}/{self.namespace}-tidebook-gateway"
            self.kube.request(path, "DELETE")
        self._end_gateway_pods()

    def _end_gateway_pods(self):
        """Only this rig's own: the node's children that were given its volumes."""
        pods = []
        with suppress(psutil.Error):
            pods = psutil.Process(self.kube.node.process.pid).children() if self.kube.node.process else []
        for process in pods:
            with suppress(psutil.Error):
                if any(str(self._volumes) in word for word in process.cmdline()):
                    process.kill()
        for log in *self._volumes.glob("*/tmp/output.log"), *self.folder.glob("sidecars-*.log"):
            print(f"--- {log}\n{log.read_text()[-4000:]}")
        shutil.rmtree(self._volumes, ignore_errors=True)

    def _path(self, kind, name):
        root, plural = _PLACES.get(kind) or _PLACES[kind.removesuffix("s")]
        return f"/{root}/namespaces/{self.namespace}/{plural}/{name}"

    def request(self, kind, name="", method="GET", body=None, query=""):
        status, answer = self.kube.request(self._path(kind, name) + query, method, body)
        assert status < 300, answer
        return json.loads(answer)

    def install(self, **values):
        """Applies all of the chart but its pods, which are kept for `run`."""
        values["knative"] = {"mode": values.get("knative", ""), "namespace": self.namespace}
        # Every address here is this machine's, and a stand-in for an activator is no pod.
        values["knative"]["statsFrom"] = values.pop("stats_from", ["10.0.0.0/8"])
        manifests = [
            each for each in yaml.safe_load_all(self.kube.render("tidebook", self.namespace, **values)) if each
        ]
        self.apply(*(each for each in manifests if each["kind"] not in ("StatefulSet", "Deployment", "Job")))
        for each in manifests:
            name = each["metadata"]["name"]
            # Helm keeps the Secret's tokens across an upgrade.
            if each["kind"] == "ConfigMap" or (each["kind"] == "Secret" and name not in self.files):
                self.files[name] = chart_pod.files_of(each)
        by_kind = {each["kind"]: each for each in manifests}
        self.env["KUBECONFIG"] = self.kubeconfig_of("tidebook")
        edge = chart_pod.read(by_kind["StatefulSet"], self.files, self._volumes).at(IP)
        self.env["TIDEBOOK_READ_TOKEN"] = edge.env["TIDEBOOK_READ_TOKEN"]
        self.arguments = [word for word in edge.arguments if not word.startswith(("--admin", "--pass-stats-to"))]
        own_namespace = [] if values.get("namespaced") else [f"--namespace={self.namespace}"]
        self.arguments += own_namespace
        self._gateways = by_kind.get("Deployment")
        if self._gateways:
            self.gateway_pod = chart_pod.read(self._gateways, self.files, self._volumes)
            self.gateway_pod.arguments.extend([f"--report-to={IP}:8002", *own_namespace])
            self.gateway_pod.env["KUBECONFIG"] = self.kubeconfig_of("tidebook-gateway")
            self.gateway_pod.env["PATH"] = f"{Path(install.haproxy()).parent}:{os.environ['PATH']}"
            self.set_gateways(IP)
        return self

    def kubeconfig_of(self, account):
        token = self.request("serviceaccount", f"{account}/token", "POST", {"spec": {}})["status"]["token"]
        return str(self.kube.write_kubeconfig(f"{self.namespace}-{account}", token))

    def set_gateways(self, *ips, unready=()):
        """Says which gateways there are, as Kubernetes would of the chart's pods."""
        numbers = {"http": 8000, "peer": 8001, "admin": GATEWAY_ADMIN}
        ports = [{"name": name, "port": number} for name, number in numbers.items()]
        metadata = {"name": "gateways", "labels": {"kubernetes.io/service-name": "tidebook-gateway"}}
        body = {"metadata": metadata, "addressType": "IPv4", "ports": ports}
        body["endpoints"] = [{"addresses": [ip], "conditions": {"ready": ip in ips}} for ip in (*ips, *unready)]
        self.apply({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice"} | body)

    def run(self, *options, gateway=True):
        """The chart's edge pod, with one gateway unless that runs already. With Kafka, the decider is beside them."""
        first = len(self.started)
        roles = None
        if self.prefix:
            self.book = self.launch(BOOK)
            roles = "executor,watcher,scraper,prober," + ("collector" if self._gateways else "stats")
        self.edge = self.launch(roles, *self.arguments, f"--admin={IP}:9091", *options)
        self.edge.ip, self.edge.admin, self.env["TIDEBOOK_URL"] = IP, 9091, f"{IP}:9091"
        if gateway and self._gateways and (self.gateway is None or self.gateway.poll() is not None):
            self.gateway = self.launch_gateway(IP, *options)
        for process in self.started[first:]:
            self.wait_for(process)
        return self.edge

    def launch_gateway(self, ip, *options):
        """The Tidebook container of a gateway pod, and its sidecars unless they run already."""
        pod = self.gateway_pod.at(ip)
        pod.make_folders()
        if ip not in self.sidecars:
            with (self.folder / f"sidecars-{ip}.log").open("wb") as log:
                self.sidecars[ip] = [
                    subprocess.Popen(each, env=pod.env, stdout=log, stderr=log) for each in pod.sidecars
                ]
            self._helpers += self.sidecars[ip]
        usual = self.env
        self.env = {name: value for name, value in usual.items() if not name.startswith("TIDEBOOK_")} | pod.env
        try:
            process = self.launch(None, *pod.arguments, f"--admin={ip}:{GATEWAY_ADMIN}", *options)
        finally:
            self.env = usual
        process.ip, process.admin = ip, GATEWAY_ADMIN
        return process

    def deploy_gateways(self):
        """Has Kubernetes itself run the chart's Deployment, and keep the endpoints of its Service."""
        self.request("endpointslice", "gateways", "DELETE")
        spec = self._gateways["spec"]["template"]["spec"]
        spec["containers"][0] |= {
            "command": [sys.executable, chart_pod.__file__, json.dumps(self.gateway_pod)],
            "args": [],
            "env": [],
        }
        spec["containers"][0]["ports"].insert(0, {"containerPort": chart_pod.READY_PORT})
        self.apply(self._gateways)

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
        entries = [json.loads(line) for line in lines if f'"{user}"' in line]
        return [
            (entry["verb"], entry.get("objectRef", {}).get("resource"), entry["responseStatus"]["code"])
            for entry in entries
            # A list of one asks only for the server's version.
            if not entry["requestURI"].endswith("?limit=1")
            and entry["stage"] == ("ResponseStarted" if entry["verb"] == "watch" else "ResponseComplete")
        ]

    def writes(self):
        requests = [request for account in ACCOUNTS for request in self.requests(account)]
        return [request for request in requests if request[0] not in ("get", "list", "watch")]

    def assert_all_went_well(self):
        assert self.load.failures == []
        assert [request for account in ACCOUNTS for request in self.requests(account) if request[2] == 403] == []
        for process in filter(None, (self.edge, self.gateway)):
            assert [line for line in process.log.read_text().splitlines() if '"level": "error"' in line] == []
        self.assert_replays()

"""A real control plane: etcd, kube-apiserver with RBAC, and kube-controller-manager. The nodes are stand-ins."""

import base64
import http.client
import json
import os
import secrets
import shutil
import signal
import ssl
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import yaml

from tests.services import install, metrics_apis
from tests.services.servers import Server
from tests.support.live import until
from tests.support.ports import free_port

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/helm/tidebook"
API_FLAGS = """
    --secure-port={port} --endpoint-reconciler-type=none
    --cert-dir=. --token-auth-file=tokens.csv --authorization-mode=RBAC
    --service-account-issuer=https://127.0.0.1 --service-account-key-file=key.pem
    --service-account-signing-key-file=key.pem --audit-policy-file=audit.yaml --audit-log-path=audit.log
    --enable-admission-plugins=OwnerReferencesPermissionEnforcement --feature-gates=HPAConfigurableTolerance=true
"""
CONTROLLER_FLAGS = """
    --leader-elect=false --secure-port=0 --kube-api-qps=500 --kube-api-burst=1000
    --controllers=deployment,replicaset,statefulset,garbagecollector,serviceaccount,resourcequota
    --controllers=endpoint,endpointslice,endpointslicemirroring,clusterrole-aggregation
    --controllers=horizontalpodautoscaling --feature-gates=HPAConfigurableTolerance=true
    --horizontal-pod-autoscaler-sync-period=1s --horizontal-pod-autoscaler-downscale-stabilization=5s
    --horizontal-pod-autoscaler-cpu-initialization-period=0s
"""
_API_SERVICES = "/apis/apiregistration.k8s.io/v1/apiservices"
_SYSTEM_SERVICES = "/api/v1/namespaces/kube-system/services"
# Everything that a service account asks for, so that a test can see what Tidebook did and tried.
AUDIT = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
}


class Part(Server):
    def __init__(self, program, arguments, is_up=lambda: True):
        super().__init__(program.name)
        self.command, self.is_up = [program, *arguments], is_up

    def start(self):
        self._launch([str(word).format(port=self.port) for word in self.command], self.is_up)


class MetricsApis(Part):
    """The stand-in for metrics-server and an adapter, which the API server reaches as it would those."""

    def __init__(self, cluster):
        arguments = [metrics_apis.__file__, cluster.kubeconfig, "{port}", cluster.node.process.pid]
        super().__init__(Path(sys.executable), arguments, lambda: (self.folder / "listening").exists())
        self._cluster = cluster
        certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 365 -subj /CN=metrics"
        certificate += " -addext subjectAltName=DNS:metrics.kube-system.svc -keyout key.pem -out certificate.pem"
        command = [cluster.bin / "openssl", *certificate.split(), "-config", os.devnull]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)
        self.feed()

    def feed(self, **sections):
        """Replaces all that it has been fed. `metrics_apis.py` describes the sections."""
        (new := self.folder / "new.json").write_text(json.dumps(sections))
        new.replace(self.folder / "feed.json")

    def asked(self):
        """The path and query of each request for metrics."""
        return [line for line in (self.folder / "log").read_text().splitlines() if line.startswith("/apis/")]

    def register(self, apis=metrics_apis.APIS):
        """Returns once the API server passes each on. An ExternalName needs no endpoints, which refuse 127.x."""
        address = {"type": "ExternalName", "externalName": "127.0.0.1"}
        self._cluster.request(_SYSTEM_SERVICES, "POST", {"metadata": {"name": "metrics"}, "spec": address})
        for group, version in apis:
            spec = {"group": group, "version": version, "groupPriorityMinimum": 100, "versionPriority": 100}
            spec["service"] = {"namespace": "kube-system", "name": "metrics", "port": self.port}
            spec["caBundle"] = base64.b64encode((self.folder / "certificate.pem").read_bytes()).decode()
            self._cluster.request(_API_SERVICES, "POST", {"metadata": {"name": f"{version}.{group}"}, "spec": spec})
        until(lambda: all(self._status(*api) == 200 for api in apis))
        return self

    def unregister(self, apis=metrics_apis.APIS):
        for group, version in apis:
            self._cluster.request(f"{_API_SERVICES}/{version}.{group}", "DELETE")
        until(lambda: all(self._status(*api) == 404 for api in apis))

    def _status(self, group, version):
        return self._cluster.request(f"/apis/{group}/{version}")[0]


class ControlPlane:
    def __init__(self, pod_network, host="127.0.0.1", services="127.96.0.0/16"):
        """Pods get addresses in that /16, such as "127.1". The API server listens on the host."""
        self.host = host
        self.bin, self._token, client = install.kubernetes(), secrets.token_hex(), f"http://127.0.0.1:{free_port()}"
        peer, self._etcd_url = "http://127.0.0.1:{port}", client
        self.etcd = Part(
            self.bin / "etcd",
            f"--data-dir=data --listen-client-urls={client} --advertise-client-urls={client} --listen-peer-urls={peer} "
            f"--initial-advertise-peer-urls={peer} --initial-cluster=default={peer} "
            # As kubeadm sets it. A quiet watch gets its bookmarks from this.
            "--experimental-watch-progress-notify-interval=5s".split(),
        )
        places = f"--etcd-servers={client} --bind-address={host} --advertise-address={host}"
        flags = f"{places} --service-cluster-ip-range={services} {API_FLAGS}"
        self.api = Part(self.bin / "kube-apiserver", flags.split(), self._is_ready)
        folder = self.api.folder
        (folder / "tokens.csv").write_text(f'{self._token},admin,1,"system:masters"\n')
        (folder / "audit.yaml").write_text(json.dumps(AUDIT))
        key = ["ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", folder / "key.pem"]
        subprocess.run([self.bin / "openssl", *key], check=True)
        self.kubeconfig = self.write_kubeconfig("admin", self._token)
        self.controllers = Part(
            self.bin / "kube-controller-manager",
            [f"--kubeconfig={self.kubeconfig}", *CONTROLLER_FLAGS.split()],
            lambda: self._has("/api/v1/namespaces/default/serviceaccounts/default"),
        )
        self.node = Part(Path(sys.executable), [Path(__file__).with_name("node.py"), self.kubeconfig, pod_network])
        # So that it stops its pods first.
        self.node.stop_signal = signal.SIGTERM
        self.parts = [self.etcd, self.api, self.controllers, self.node]

    def _is_ready(self):
        return self._has("/readyz")

    def _has(self, path):
        with suppress(OSError):
            return self.request(path)[0] == 200
        return False

    def request(self, path, method="GET", body=None):
        """The status and the body. Tests ask ten times a second, and starting kubectl takes most of that time."""
        trusted = ssl.create_default_context(cafile=self.api.folder / "apiserver.crt")
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": content_type}
        with closing(http.client.HTTPSConnection(self.host, self.api.port, timeout=60, context=trusted)) as api:
            api.request(method, path, body and json.dumps(body), headers)
            answer = api.getresponse()
            return answer.status, answer.read()

    def back_up(self, file):
        self._etcdctl(f"--endpoints={self._etcd_url}", "snapshot", "save", file)

    def restore(self, file):
        """As Kubernetes asks for it, with the API server stopped. `start_if_stopped` starts that again."""
        for part in self.controllers, self.api, self.etcd:
            part.stop()
        shutil.rmtree(self.etcd.folder / "data")
        peer = f"http://127.0.0.1:{self.etcd.port}"
        where = "--data-dir=data", f"--initial-cluster=default={peer}", f"--initial-advertise-peer-urls={peer}"
        self._etcdctl("snapshot", "restore", file, *where)
        self.etcd.start()

    def _etcdctl(self, *arguments):
        subprocess.run([self.bin / "etcdctl", *arguments], cwd=self.etcd.folder, check=True)

    def start(self):
        for part in self.parts:
            part.ensure_running()
            if part is self.api:
                for crds in CHART / "crds", *Path(__file__).parent.glob("*-crds.yaml"):
                    self.kubectl("apply", "--filename", crds)
                # The EndpointSlice controller passes over pods whose node it does not know.
                self.kubectl("apply", "--filename", "-", text="apiVersion: v1\nkind: Node\nmetadata: {name: node}")
                # It fails at once on a definition that has no conditions yet.
                until(lambda: self.kubectl("wait", "--for=condition=Established", "crd", "--all"))
        return self

    def start_metrics(self):
        """Starts the metrics APIs beside it, as one more of its parts."""
        self.parts.append(metrics := MetricsApis(self))
        return metrics.ensure_running().register()

    def start_if_stopped(self):
        for part in self.api, self.controllers:
            part.ensure_running()
        return self

    def destroy(self):
        for part in reversed(self.parts):
            part.destroy()

    def write_kubeconfig(self, name, token):
        server = {
            "server": f"https://{self.host}:{self.api.port}",
            "certificate-authority": str(self.api.folder / "apiserver.crt"),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": name}}],
            "current-context": "test",
        }
        (path := self.api.folder / f"{name}.kubeconfig").write_text(yaml.safe_dump(config))
        return path

    def kubectl(self, *arguments, text=None, check=True):
        command = [
            self.bin / "kubectl",
            f"--kubeconfig={self.kubeconfig}",
            f"--cache-dir={self.api.folder}/cache",
            *arguments,
        ]
        done = subprocess.run(command, input=text, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done

    def render(self, release, namespace, **values):
        command = [self.bin / "helm", "template", release, CHART, "--namespace", namespace, "--values", "-"]
        env = os.environ | {"KUBECONFIG": os.devnull}
        return subprocess.run(
            command, input=json.dumps(values), env=env, stdout=subprocess.PIPE, text=True, check=True
        ).stdout

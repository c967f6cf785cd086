"""Tidebook in place of Fission's executor, and a caller that does what Fission's router does."""

import http.client
import json
import sys
import time
from contextlib import closing

from tests.kubernetes.rig import BOOK, IP, Rig
from tests.support import pool_pod
from tests.support.live import get, until
from tidebook.domain.pool import events as e

SECOND_IP = "10.0.0.4"
ASK = "/v2/getServiceForFunction"


def environment(size=3, image="python:1", annotations=(), **spec):
    runs = {"command": [sys.executable, "-S", pool_pod.__file__], "env": [{"name": "IMAGE", "value": image}]}
    usual = {
        "version": 3,
        "poolsize": size,
        "terminationGracePeriod": 2,
        "runtime": {"image": image, "container": runs},
    }
    metadata = {
        "name": "python",
        "annotations": {f"tidebook.dev/{key}": text for key, text in dict(annotations).items()},
    }
    return {"apiVersion": "fission.io/v1", "kind": "Environment", "metadata": metadata, "spec": usual | spec}


def function(name, entry="main", executor="poolmgr", **spec):
    usual = {
        "environment": {"name": "python"},
        "package": {"packageref": {"name": f"{name}-code", "namespace": "code", "resourceversion": "7"}},
        "InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": executor}},
    }
    usual["package"]["functionName"] = entry
    return {"apiVersion": "fission.io/v1", "kind": "Function", "metadata": {"name": name}, "spec": usual | spec}


class FissionRig(Rig):
    def begin(self, *resources, start=True, **env):
        self.install(plain=False, fission={"enabled": True, "fetcherImage": "fetcher:1"})
        self.name, self.hosts = f"pool:{self.namespace}/python", {}
        # In place of the cluster's DNS, Tidebook gets a hosts file of its own.
        hosts = self.folder / "hosts"
        hosts.touch()
        self.wrapper = ["unshare", "--mount", "sh", "-c", f'mount --bind {hosts} /etc/hosts && exec "$@"', "-"]
        self.env |= {"FETCHER_IMAGE": "fetcher:1", "FISSION_INTERNAL_AUTH_SECRET": pool_pod.SECRET.decode()} | env
        self.put(*resources)
        if start:
            self.run_pools()
            self.wait_until_full()
        return self

    def __exit__(self, *error):
        super().__exit__(*error)
        for kind in "environments", "functions":
            self.kubectl("delete", "--raw", f"/apis/fission.io/v1/namespaces/{self.namespace}/{kind}")
        self.kubectl("delete", "--raw", f"/api/v1/namespaces/{self.namespace}/pods")

    def put(self, *resources):
        self.apply(*resources)
        self.functions = {each["metadata"]["name"]: each for each in self.list("functions")}

    def run_pools(self, ips=(IP,)):
        """With Kafka, the decider is a process of its own."""
        first = len(self.started)
        self.book = self.launch(BOOK) if self.prefix else None
        for ip in ips:
            options = *self.arguments, f"--admin={ip}:9091", f"--executor-listen={ip}:8888"
            self.edge = self.launch("executor,watcher,pools" if self.prefix else None, *options)
            self.edge.ip, self.edge.admin = ip, 9091
        return [self.wait_for(process) for process in self.started[first:]]

    def wait_until_full(self):
        until(lambda: (status := self.status()).ready == status.desired > 0 and self.leader())

    def leader(self):
        return self.list("deployments")[0]["metadata"]["annotations"].get("tidebook.dev/keeper")

    def pod_labels(self, **wanted):
        pods = [pod["metadata"] for pod in self.list("pods") if "deletionTimestamp" not in pod["metadata"]]
        return {pod["name"]: pod["labels"] for pod in pods if wanted.items() <= pod["labels"].items()}

    def send(self, path, body, ip=IP, secret=pool_pod.SECRET, at=None):
        """The connection on which the answer will come."""
        data, at = body if isinstance(body, bytes) else json.dumps(body).encode(), int(at or time.time())
        signature = pool_pod.sign("executor", path, data, at, secret)
        connection = http.client.HTTPConnection(ip, 8888, timeout=120)
        connection.request("POST", path, data, {"X-Fission-Auth-Timestamp": at, "X-Fission-Auth-Signature": signature})
        return connection

    def post(self, path, body, **options):
        with closing(self.send(path, body, **options)) as connection:
            answer = connection.getresponse()
            return answer.status, answer.read().decode()

    def ask(self, name, **options):
        return self.post(ASK, self.functions[name], **options)

    def take(self, name, **options):
        status, address = self.ask(name, **options)
        assert status == 200, address
        return address

    def release(self, name, address, **options):
        body = {"FnMetadata": self.functions[name]["metadata"], "FnExecutorType": "poolmgr", "ServiceURL": address}
        assert self.post("/v2/unTapService", body, **options) == (200, "")

    def visit(self, address, ms=0):
        host, _, port = address.rpartition(":")
        status, text = get(int(port), f"/?ms={ms}", ip=self.hosts.get(host, host))
        assert status == 200
        return json.loads(text)

    def invoke(self, name, ms=0, **options):
        address = self.take(name, **options)
        answer = self.visit(address, ms)
        self.release(name, address, **options)
        return answer

    def learn_services(self):
        """Those of the functions. The chart has one of its own."""
        services = {each["metadata"]["name"]: each["spec"]["clusterIP"] for each in self.list("services")}
        names = {f"{name}.{self.namespace}": ip for name, ip in services.items() if name != "tidebook"}
        (self.folder / "hosts").write_text("".join(f"{ip} {name}\n" for name, ip in names.items()))
        self.hosts = names
        return names

    def pods_in(self, *stages):
        """As the log has it."""
        latest = {event.pod: event.stage for event in self.events(e.PodMoved)}
        return {pod for pod, stage in latest.items() if stage in stages}

    def life(self, pod):
        return [event.reason for event in self.events(e.PodMoved) if event.pod == pod]

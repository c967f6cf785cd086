"""A stand-in kubelet whose pods have networks of their own, as Knative's programs listen on every address.

A container is a process of this machine. It gets its variables, its service account and the Services' names. Of its
volumes it gets only empty folders, and its root file system is the machine's.
"""

import base64
import http.client
import itertools
import json
import os
import shutil
import subprocess
import threading
import time
from contextlib import suppress

from tests.support.live import get
from tidebook.infra.kubernetes.plan import timestamp

NODE_IP, POD_NETWORK = "10.0.0.1", "192.168.0.0/16"
_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
_ENTER = f"""
    mount --bind "$1" /etc/hosts && mount -t tmpfs tmpfs /var/run && mkdir -p {_ACCOUNT} && cp "$2"/* {_ACCOUNT} &&
    echo entered && exec sleep infinity
"""


def _run(command):
    subprocess.run(command.split(), check=True)


class Kubelet:
    def __init__(self, cluster, folder, programs):
        """`programs` has the command for each image."""
        self.cluster, self.folder, self.programs = cluster, folder, programs
        self.hosts = folder / "hosts"
        self.listed, self.pods = {}, {}
        self.stopping = threading.Event()
        self._numbers = itertools.count(1)
        self._thread = threading.Thread(target=self._follow)

    def __enter__(self):
        self.hosts.touch()
        _run("sysctl --quiet --write net.ipv4.ip_forward=1")
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        for thread in self._thread, *self.pods.values():
            thread.join()

    def read(self, path):
        return json.loads(self.cluster.request(path)[1])

    def _follow(self):
        while not self.stopping.wait(0.2):
            self._name_services()
            self.listed = {pod["metadata"]["uid"]: pod for pod in self.read("/api/v1/pods")["items"]}
            for uid in self.listed.keys() - self.pods.keys():
                self.pods[uid] = threading.Thread(target=Pod(self, self.listed[uid], next(self._numbers)).run)
                self.pods[uid].start()

    def _name_services(self):
        text = "127.0.0.1 localhost\n"
        for service in self.read("/api/v1/services")["items"]:
            name = "{name}.{namespace}".format(**service["metadata"])
            if (ip := service["spec"].get("clusterIP", "None")) != "None":
                text += f"{ip} {name} {name}.svc {name}.svc.cluster.local\n"
        if text != self.hosts.read_text():
            # In place, as the file is mounted in each pod.
            with self.hosts.open("r+") as file:
                file.write(text)
                file.truncate()


class Pod:
    def __init__(self, kubelet, pod, number):
        self._kubelet, self._number = kubelet, number
        self._metadata, self._spec = pod["metadata"], pod["spec"]
        self._namespace = "/api/v1/namespaces/" + self._metadata["namespace"]
        self._path = f"{self._namespace}/pods/{self._metadata['name']}"
        self._ip = f"192.168.{number // 250}.{number % 250 + 1}"
        self._folder = kubelet.folder / f"{self._metadata['name']}.{number}"
        self._started = timestamp(time.time())
        self._processes = {}

    def run(self):
        request = self._kubelet.cluster.request
        request(f"{self._path}/binding", "POST", {"metadata": self._metadata, "target": {"name": "node"}})
        sandbox = self._make_sandbox()
        try:
            for container in self._spec["containers"]:
                self._processes[container["name"]] = self._launch(container, sandbox)
            self._report_until_deleted()
            if not self._kubelet.stopping.is_set():
                stops = [threading.Thread(target=self._stop, args=(each,)) for each in self._spec["containers"]]
                for stop in stops:
                    stop.start()
                for stop in stops:
                    stop.join()
        finally:
            for process in *self._processes.values(), sandbox:
                process.kill()
                process.wait()
        request(self._path, "DELETE", {"gracePeriodSeconds": 0, "preconditions": {"uid": self._metadata["uid"]}})

    def _make_sandbox(self):
        """A process that holds the pod's namespaces."""
        cluster, account = self._kubelet.cluster, self._folder / "account"
        account.mkdir(parents=True)
        tokens = f"{self._namespace}/serviceaccounts/{self._spec['serviceAccountName']}/token"
        token = json.loads(cluster.request(tokens, "POST", {"spec": {"expirationSeconds": 86400}})[1])
        (account / "token").write_text(token["status"]["token"])
        (account / "namespace").write_text(self._metadata["namespace"])
        shutil.copy(cluster.api.folder / "apiserver.crt", account / "ca.crt")
        command = ["unshare", "--net", "--mount", "sh", "-c", _ENTER, "sh", self._kubelet.hosts, account]
        sandbox = subprocess.Popen(command, stdout=subprocess.PIPE)
        with sandbox.stdout:
            assert sandbox.stdout.readline() == b"entered\n"
        link, inside = f"pod{self._number}", f"nsenter --target {sandbox.pid} --net ip"
        _run(f"ip link add name {link} up type veth peer name eth0 netns {sandbox.pid}")
        _run(f"ip route add {self._ip} dev {link} src {NODE_IP}")
        for step in "link set lo up", "link set eth0 up", f"address add {self._ip} dev eth0":
            _run(f"{inside} {step}")
        _run(f"{inside} route add default via {NODE_IP} dev eth0 onlink")
        return sandbox

    def _launch(self, container, sandbox):
        env = {key: os.environ[key] for key in ("PATH", "PYTHONPATH") if key in os.environ}
        env |= {"KUBERNETES_SERVICE_HOST": NODE_IP, "KUBERNETES_SERVICE_PORT": str(self._kubelet.cluster.api.port)}
        env |= {each["name"]: self._value(each) for each in container.get("env", ())}
        for mount in container.get("volumeMounts", ()):
            (folder := self._folder / mount["name"]).mkdir(exist_ok=True)
            for name, value in env.items():
                if value.startswith(mount["mountPath"] + "/") and name != "PYTHONPATH":
                    env[name] = str(folder) + value.removeprefix(mount["mountPath"])
        enter = "nsenter", f"--target={sandbox.pid}", "--net", "--mount", f"--wd={self._folder}"
        command = [*enter, *self._kubelet.programs[container["image"]], *container.get("args", ())]
        with (self._folder / f"{container['name']}.log").open("wb") as log:
            return subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def _value(self, variable):
        match variable.get("valueFrom"):
            case {"fieldRef": {"fieldPath": "status.podIP"}}:
                return self._ip
            case {"fieldRef": {"fieldPath": "status.hostIP"}}:
                return NODE_IP
            case {"fieldRef": {"fieldPath": path}}:
                return self._metadata[path.removeprefix("metadata.")]
            case {"secretKeyRef": {"name": name, "key": key}}:
                return base64.b64decode(self._kubelet.read(f"{self._namespace}/secrets/{name}")["data"][key]).decode()
        return variable.get("value", "")

    def _report_until_deleted(self):
        reported = None
        while not self._kubelet.stopping.wait(0.2):
            pod = self._kubelet.listed.get(self._metadata["uid"])
            if not pod or "deletionTimestamp" in pod["metadata"]:
                return
            ready = {each["name"]: self._is_ready(each) for each in self._spec["containers"]}
            if ready != reported:
                self._report(reported := ready)

    def _is_ready(self, container):
        if self._processes[container["name"]].poll() is not None:
            return False
        probe = container.get("readinessProbe", {}).get("httpGet")
        return not probe or 200 <= self._get(container, probe, timeout=5) < 400

    def _get(self, container, action, timeout):
        ports = {port.get("name"): port["containerPort"] for port in container.get("ports", ())}
        headers = {each["name"]: each["value"] for each in action.get("httpHeaders", ())}
        port, path = ports.get(action["port"], action["port"]), action.get("path", "/")
        try:
            return get(port, path, timeout, self._ip, headers=headers | {"User-Agent": "kube-probe/1.34"})[0]
        except (OSError, http.client.HTTPException):
            return 0

    def _report(self, ready):
        running = {"image": "", "imageID": "", "restartCount": 0, "state": {"running": {}}}
        status = {"phase": "Running", "podIP": self._ip, "podIPs": [{"ip": self._ip}], "startTime": self._started}
        status["containerStatuses"] = [running | {"name": name, "ready": value} for name, value in ready.items()]
        condition = {"type": "Ready", "status": str(all(ready.values())), "lastTransitionTime": timestamp(time.time())}
        self._kubelet.cluster.request(f"{self._path}/status", "PATCH", {"status": status | {"conditions": [condition]}})

    def _stop(self, container):
        process = self._processes[container["name"]]
        deadline = time.monotonic() + self._spec["terminationGracePeriodSeconds"]
        before = container.get("lifecycle", {}).get("preStop", {})
        if "httpGet" in before:
            self._get(container, before["httpGet"], deadline - time.monotonic())
        time.sleep(before.get("sleep", {}).get("seconds", 0))
        process.terminate()
        while process.poll() is None and time.monotonic() < deadline and not self._kubelet.stopping.is_set():
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)

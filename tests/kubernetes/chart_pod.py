"""Turns a pod of the rendered chart into processes. As a program, it runs them as a kubelet would run the containers.

python chart_pod.py POD_AS_JSON
"""

import base64
import ctypes
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

POD_IP = "$(POD_IP)"
# The stand-in node calls a pod ready once its first port is open. The program opens this one when the probe passes.
READY_PORT = 9099
_SET_PARENT_DEATH_SIGNAL = 1


class ChartPod(NamedTuple):
    """Its texts have POD_IP where the pod's address goes."""

    arguments: list
    sidecars: list
    env: dict
    empty_folders: list

    def at(self, ip):
        return ChartPod(*json.loads(json.dumps(self).replace(POD_IP, ip)))

    def make_folders(self):
        for folder in self.empty_folders:
            Path(folder).mkdir(parents=True, exist_ok=True)


def files_of(manifest):
    if manifest["kind"] == "Secret":
        return {key: base64.b64decode(value).decode() for key, value in manifest["data"].items()}
    return manifest["data"]


def read(owner, files, folder):
    """The pod of a Deployment or StatefulSet, with its volumes in `folder`.

    `files` has what is in each Secret and ConfigMap. They are written anew each time, as the kubelet renews them.
    """
    spec = owner["spec"]["template"]["spec"]
    volumes = {volume["name"]: volume for volume in spec["volumes"]}
    (container,) = spec["containers"]
    places, empty_folders = {}, []
    for mount in container["volumeMounts"]:
        volume = volumes.get(mount["name"], {})
        if "emptyDir" in volume:
            empty_folders.append(str(folder / POD_IP / mount["name"]))
            places[mount["mountPath"]] = empty_folders[-1]
        elif source := volume.get("secret") or volume.get("configMap"):
            place = folder / owner["metadata"]["name"] / mount["name"]
            _mount(source, files.get(source.get("secretName") or source["name"], {}), place)
            places[mount["mountPath"]] = str(place)
    env = {"TMPDIR": places.pop("/tmp")} | dict(_variables(container, files))
    places["=0.0.0.0:"] = f"={POD_IP}:"
    # In a container, all processes end with the first.
    places["haproxy -W"] = "setpriv --pdeathsig KILL haproxy -W"
    pattern = re.compile("|".join(map(re.escape, places)))

    def moved(words):
        return [pattern.sub(lambda match: places[match[0]], word) for word in words]

    sidecars = [moved(sidecar["command"]) for sidecar in spec.get("initContainers", ())]
    return ChartPod(moved(container["args"][1:]), sidecars, env, empty_folders)


def _mount(source, files, place):
    place.mkdir(parents=True, exist_ok=True)
    for item in source.get("items") or [{"key": key, "path": key} for key in files]:
        (new := place / "new").write_text(files[item["key"]])
        new.replace(place / item["path"])


def _variables(container, files):
    for variable in container["env"]:
        source = variable.get("valueFrom", {})
        if secret := source.get("secretKeyRef"):
            yield variable["name"], files.get(secret["name"], {}).get(secret["key"], "")
        else:
            # The pod's address does for its name too.
            yield variable["name"], variable.get("value", POD_IP)


def _start(command, pod):
    def end_with_parent():
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)

    with Path(pod.env["TMPDIR"], "output.log").open("ab") as log:
        return subprocess.Popen(command, env=os.environ | pod.env, stdout=log, stderr=log, preexec_fn=end_with_parent)


def _is_ready(ip):
    with (
        suppress(OSError),
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{ip}:9091/readyz"),
    ):
        return True
    return False


def main(pod, ip):
    pod.make_folders()
    sidecars = [_start(command, pod) for command in pod.sidecars]
    tidebook = _start([sys.executable, "-m", "tidebook.app", "run", *pod.arguments], pod)
    signal.signal(signal.SIGTERM, lambda *_: tidebook.terminate())
    while tidebook.poll() is None and not _is_ready(ip):
        time.sleep(0.2)
    with socket.create_server((ip, READY_PORT)):
        tidebook.wait()
    for sidecar in sidecars:
        sidecar.terminate()
        sidecar.wait()
    sys.exit(tidebook.returncode)


if __name__ == "__main__":
    main(ChartPod(*json.loads(sys.argv[1])), os.environ["POD_IP"])

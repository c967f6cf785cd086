"""A cluster with one real node. The control plane, its DNS and Kafka run beside the guest, in one network namespace."""

import os
import shutil
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from tests.node import guest
from tests.services import install
from tests.services.kubernetes import ControlPlane, Part
from tests.services.namespace import Namespace
from tests.support.live import until

PACKAGES = "qemu-system-x86 mmdebstrap buildah iproute2 e2fsprogs"
PROGRAMS = "qemu-system-x86_64", "mmdebstrap", "buildah", "ip", "mke2fs"
CONTROLLERS = """
    job,namespace,disruption,clusterrole-aggregation,root-ca-cert-publisher,persistentvolume-binder,pvc-protection
"""
BEGAN_AT = time.monotonic()


def _volume():
    """A local one, as a hostPath would ignore fsGroup."""
    anywhere = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    spec = {"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": guest.VOLUME}}
    spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [anywhere]}}
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "volume"}, "spec": spec}


def _control_plane(dns_program):
    plane = ControlPlane("", host=guest.HOST_IP, services=guest.SERVICE_NETWORK)
    plane.parts.remove(plane.node)
    plane.api.command += ["--endpoint-reconciler-type=lease", "--kubelet-preferred-address-types=InternalIP"]
    plane.controllers.command += [f"--controllers={CONTROLLERS.strip()}"]
    plane.controllers.command += [f"--root-ca-file={plane.api.folder}/apiserver.crt"]
    scheduler = [f"--kubeconfig={plane.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
    dns = Part(dns_program, ["-conf", "Corefile"])
    zone = f".:53 {{\n kubernetes cluster.local {{\n  kubeconfig {plane.kubeconfig}\n }}\n}}\n"
    (dns.folder / "Corefile").write_text(zone)
    plane.parts += [Part(plane.bin / "kube-scheduler", scheduler), dns]
    return plane


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    assert os.geteuid() == 0, "Building the guest and the images needs root."
    assert all(map(shutil.which, PROGRAMS)), f"On Debian: apt-get install {PACKAGES}"
    folder = tmp_path_factory.mktemp("node")
    print(f"The guest's console is {folder}/console.log", file=sys.stderr)
    guest.import_images(folder)
    dns_program = install._from_conda_forge("coredns", "coredns") / "coredns"
    install.java(), install.kafka()
    with Namespace().entered(), ExitStack() as stack:
        guest.connect()
        plane = _control_plane(dns_program)
        stack.callback(plane.destroy)
        plane.start()
        # The chart brings its own definition, and the kubelet its own Node.
        plane.kubectl("delete", "node/node", "crd/podautoscalers.tidebook.dev")
        plane.kubectl("apply", "--filename=-", text=yaml.safe_dump(_volume()))
        stack.enter_context(guest.running(folder, plane))
        until(lambda: plane.kubectl("wait", "--for=condition=Ready", "node/node"), 900)
        # No controller of nodes runs here to take it off.
        plane.kubectl("taint", "node", "node", "node.kubernetes.io/not-ready-")
        yield plane


def pytest_terminal_summary(terminalreporter):
    """Its last line says what passed."""
    here = str(Path(__file__).parent.name)
    outcomes = {
        outcome: [
            report.head_line.removeprefix("test_").replace("_", " ") for report in reports if here in report.nodeid
        ]
        for outcome, reports in terminalreporter.stats.items()
        if outcome in ("passed", "failed", "error")
    }
    said = ". ".join(f"{outcome.capitalize()}: {'; '.join(names)}" for outcome, names in outcomes.items())
    minutes = (time.monotonic() - BEGAN_AT) / 60
    terminalreporter.config.add_cleanup(lambda: print(f"On a real node, in {minutes:.0f} minutes. {said}."))

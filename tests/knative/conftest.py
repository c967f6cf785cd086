"""Knative Serving as released, from its own manifests, with the real kube-proxy between its pods and Tidebook's."""

import shutil
import sys

import pytest

from tests.knative.kubelet import NODE_IP, POD_NETWORK, Kubelet
from tests.services import knative
from tests.services.kubernetes import ControlPlane, Part
from tests.services.namespace import Namespace
from tests.support.live import POD, TIDEBOOK, until

PROGRAMS = "activator", "autoscaler", "controller", "queue"
# With the conntrack settings at zero it leaves the machine's own alone.
PROXY_FLAGS = f"""
    --proxy-mode=nftables --hostname-override=node --cluster-cidr={POD_NETWORK} --conntrack-max-per-core=0
    --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0 --oom-score-adj=0
"""


@pytest.fixture
def cluster(tmp_path):
    missing = [name for name in ("nft", "ip", "nsenter", "sysctl") if not shutil.which(name)]
    assert not missing, "On Debian: sudo apt-get install nftables iproute2 util-linux procps"
    programs = {f"ko://knative.dev/serving/cmd/{name}": [knative.program(name)] for name in PROGRAMS}
    programs |= {"ko.local/server": [*POD[:-1], "8080"], "tidebook": TIDEBOOK}
    manifests = knative.manifests()
    with Namespace().entered():
        plane = ControlPlane("", host=NODE_IP, services="10.96.0.0/16")
        plane.parts.remove(plane.node)
        flags = [f"--kubeconfig={plane.kubeconfig}", *PROXY_FLAGS.split()]
        plane.parts.append(Part(plane.bin / "kube-proxy", flags))
        try:
            plane.start()
            for step in manifests:
                plane.kubectl("apply", "--server-side", "--force-conflicts", *(f"--filename={each}" for each in step))
                until(lambda: plane.kubectl("wait", "--for=condition=Established", "crd", "--all"))
            with Kubelet(plane, tmp_path, programs):
                yield plane
        finally:
            plane.destroy()
            print(f"The pods' logs are in {tmp_path}", file=sys.stderr)

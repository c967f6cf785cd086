"""The servers that the examples for Kubernetes carry in their manifests."""

import socket
import subprocess
import sys

import pytest
import yaml

from tests.support.live import ROOT, get, until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("name", "ip"), [("hello", "127.80.0.1"), ("cpu-service", "127.80.0.2")])
def test_it_handles_sigterm_and_finishes_the_request_in_hand(name, ip):
    deployment = next(yaml.safe_load_all((ROOT / f"examples/kubernetes/{name}.yaml").read_text()))
    command = deployment["spec"]["template"]["spec"]["containers"][0]["command"]
    with subprocess.Popen([sys.executable, *command[1:]], env={"POD_IP": ip}) as server:
        try:
            until(lambda: get(8080, ip=ip)[0] == 200)
            with socket.create_connection((ip, 8080)) as caller:
                caller.sendall(b"GET / HTTP/1.1\r\n")
                # Connections are accepted in order, so the first is now in hand.
                get(8080, ip=ip)
                server.terminate()
                caller.sendall(b"\r\n")
                assert caller.makefile("rb").read().startswith(b"HTTP/1.0 200")
            # Without a handler it would be -15 here, and as a container's first process it would not end at all.
            assert server.wait(10) == 0
        finally:
            server.kill()

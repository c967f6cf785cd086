"""`tidebook run` with HAProxy, under load, while either of the two is killed."""

import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from tests.services import install
from tests.support.live import POD, QUICK, ROOT, get, haproxies_in, until
from tests.support.ports import is_listening

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(cluster):
    install.haproxy()
    cluster.proxy = "haproxy"
    return cluster


def keeps_serving(cluster):
    served = cluster.load.served
    until(lambda: cluster.load.served > served + 20)


def test_no_request_fails_through_kill_9_a_workload_that_comes_and_goes_and_scaling_down(cluster):
    other = {"shop/other": {"command": POD, "hosts": ["other.example"], "settings": QUICK}}
    tidebook = cluster.start()
    cluster.held.set(5)
    cluster.load.path = "/?ms=20"
    cluster.load.set(1)
    cluster.settles_at(3)
    haproxies = haproxies_in(cluster.folder)

    tidebook.kill()
    tidebook.wait()
    keeps_serving(cluster)
    tidebook = cluster.start()
    assert "Adopted HAProxy" in cluster.said(tidebook)
    # The requests from before the kill are load still.
    until(lambda: sum(map(float, in_flight(tidebook))) >= 5)

    for others, pod in (other, "other"), ({}, "cart"):
        cluster.configure(others=others)
        tidebook.send_signal(signal.SIGHUP)
        until(lambda pod=pod: pod in get(cluster.port, host="other.example")[1])
        keeps_serving(cluster)

    cluster.held.set(0)
    until(lambda: len(cluster.pods()) == 1)
    keeps_serving(cluster)
    assert haproxies_in(cluster.folder) == haproxies
    cluster.load.set(0)
    assert cluster.load.failures + cluster.held.failures == []

    with cluster.long_request() as request:
        tidebook.send_signal(signal.SIGTERM)
        until(lambda: not is_listening(cluster.port))
        assert tidebook.poll() is None
    assert (request.result()[0], tidebook.wait(30), haproxies_in(cluster.folder)) == (200, 0, [])


def in_flight(tidebook):
    lines = get(tidebook.admin, "/metrics")[1].split("\n")
    return [line.split()[-1] for line in lines if line.startswith("tidebook_gateway_in_flight{")]


def test_a_request_that_comes_while_tidebook_is_dead_is_held_and_a_dead_haproxy_is_started_again(cluster):
    tidebook = cluster.start()
    tidebook.kill()
    tidebook.wait()

    with socket.create_connection(("127.0.0.1", cluster.port), timeout=60) as caller:
        caller.sendall(b"GET / HTTP/1.1\r\nHost: cart.shop\r\n\r\n")
        # The new Tidebook also changes the configuration, so the request must cross a reload.
        cluster.wait_for(cluster.launch(None, "--access-log"))
        assert caller.recv(1000).startswith(b"HTTP/1.1 200")

    for process in haproxies_in(cluster.folder):
        process.kill()
    until(lambda: get(cluster.port, "/after")[0] == 200)
    until(lambda: '"/after" HTTP/1.1 200' in (cluster.folder / ".tidebook/tidebook/haproxy.log").read_text())


def test_a_function_is_called_through_haproxy(cluster):
    (cluster.folder / "hello.py").write_text("def main(path, body):\n    return 'hello'\n")
    pools = {"python": {"command": [sys.executable, str(ROOT / "examples/pool/runtime.py")]}}
    config = {"listen": cluster.port, "pools": pools, "functions": {"hello": {"pool": "python", "code": "hello.py"}}}
    (cluster.folder / "tidebook.yaml").write_text(yaml.safe_dump(config | {"proxy": "haproxy"}))
    cluster.proxy = None
    cluster.start()

    with ThreadPoolExecutor() as callers:
        assert set(callers.map(get, [cluster.port] * 3)) == {(200, "hello")}
    assert (get(cluster.port, "/specialize")[0], len(haproxies_in(cluster.folder))) == (404, 2)


def test_a_port_that_is_taken_is_refused_before_anything_starts(cluster):
    with socket.create_server(("127.0.0.1", cluster.port)):
        refused = cluster.cli("run", "--proxy", "haproxy")

    assert (refused.returncode, "Address already in use" in refused.stderr) == (2, True)
    assert haproxies_in(cluster.folder) == []

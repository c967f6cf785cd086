"""Two real gateways on one machine keep one hard limit, with no Kafka, database or decider."""

import json
import signal
import time
from contextlib import suppress

import psutil
import pytest
import yaml

from tests.gateway.sharing_load import POD, Callers, is_listening
from tests.support.live import Cluster, get, until
from tests.support.ports import free_port
from tidebook.consumers.gateway.agreement import LOST_S
from tidebook.consumers.gateway.sharing import KNOWN_POD_S

pytestmark = pytest.mark.slow


class Gateways(Cluster):
    def __init__(self, folder, proxy):
        # Nothing listens where Kafka should be.
        super().__init__(folder, str(folder / "none.db"), f"127.0.0.1:{free_port()}", "sharing")
        self.proxy = proxy
        self.addresses = [("127.0.0.1", free_port()) for _ in range(2)]
        self.processes = {}
        self.callers = Callers(folder, "cart.shop")
        self._haproxies = set()

    def __exit__(self, *error):
        for process in self.started:
            self._note_haproxy(process)
        super().__exit__(*error)
        for haproxy in self._haproxies:
            with suppress(psutil.Error):
                haproxy.kill()
        self.callers.stop()

    def begin(self, address):
        settings = {"container-concurrency": "1", "target": "1", "initial-scale": "2", "min-scale": "2"}
        self.port = address[1]
        self.configure(settings, command=[*POD, "$PORT"])
        file = self.folder / "tidebook.yaml"
        file.write_text(yaml.safe_dump(yaml.safe_load(file.read_text()) | {"proxy": self.proxy}))
        process = self.processes[address] = self.launch("gateway")
        until(lambda: json.loads(get(process.admin, "/readyz")[1])["roles"]["gateway"] == "ok")
        self._note_haproxy(process)

    def metrics(self, address):
        return get(self.processes[address].admin, "/metrics")[1]

    def with_its_proxy(self, address):
        """A gateway's Tidebook, and any processes of its HAProxy."""
        listening = {each.pid for each in psutil.net_connections("tcp") if each.laddr == address and not each.raddr}
        workers = [process for process in map(psutil.Process, listening) if process.name() == "haproxy"]
        haproxies = {*workers, *(parent for each in workers if (parent := each.parent()).name() == "haproxy")}
        children = {child for each in haproxies for child in each.children()}
        return [psutil.Process(self.processes[address].pid), *haproxies | children]

    def _note_haproxy(self, process):
        with suppress(psutil.Error):
            children = psutil.Process(process.pid).children(recursive=True)
            self._haproxies.update(child for child in children if child.name() == "haproxy")


@pytest.fixture(params=["builtin", "haproxy"])
def gateways(request, tmp_path):
    with Gateways(tmp_path, request.param) as made:
        for address in made.addresses:
            made.begin(address)
        until(lambda: made.callers.call(made.addresses[0]) and len(made.callers.peaks) == 2)
        yield made
        made.callers.stop()
        assert made.callers.failures == []
        assert set(made.callers.peaks.values()) == {1}


def test_the_idle_pod_serves_through_either_gateway_and_each_restarts_under_load(gateways):
    callers = gateways.callers
    callers.assert_the_idle_pod_serves(gateways.addresses)

    for address in gateways.addresses:
        callers.start(address)
    for address in gateways.addresses:
        callers.wait_for_more()
        # Its pod is not to be used again by whichever gateway takes over.
        with callers.long_request(address) as long:
            callers.stop(address)
            gateways.processes[address].send_signal(signal.SIGTERM)
            until(lambda address=address: not is_listening(address))
            callers.wait_for_more()
        assert long.result()
        assert gateways.processes[address].wait(30) == 0
        gateways.begin(address)
        callers.start(address)
    callers.wait_for_more()
    callers.stop()
    callers.assert_the_idle_pod_serves(gateways.addresses)


def test_a_gateway_serves_while_the_other_is_frozen_and_after_it_is_killed(gateways):
    """Either may be the one that admits, so each is frozen in turn. A passed request shares its gateway's fate."""
    callers = gateways.callers
    for frozen, other in gateways.addresses, gateways.addresses[::-1]:
        processes = gateways.with_its_proxy(frozen)
        for process in processes:
            process.suspend()
        until(lambda other=other: "\ntidebook_gateway_lost_peers 1" in gateways.metrics(other))
        assert "Going on without another gateway" in gateways.said(gateways.processes[other])
        assert callers.call(other)
        for process in processes:
            process.resume()
        callers.assert_the_idle_pod_serves([other])
        callers.start(other)
        callers.start(frozen)
        callers.wait_for_more()
        callers.stop()
        until(lambda other=other: "\ntidebook_gateway_lost_peers 0" in gateways.metrics(other))

    killed, survivor = gateways.addresses
    for process in gateways.with_its_proxy(killed):
        process.kill()
    gateways.processes[killed].wait()
    callers.assert_the_idle_pod_serves([survivor])


@pytest.mark.parametrize("gateways", ["haproxy"], indirect=True)
def test_the_limit_holds_while_only_the_haproxy_of_a_gateway_is_left(gateways):
    callers = gateways.callers
    for address in gateways.addresses:
        callers.start(address)
    for address in gateways.addresses:
        # Until then, a pod is not taken to be known to it.
        time.sleep(2 * KNOWN_POD_S)
        gateways.processes[address].kill()
        # That is longer than the other would wait before it took the pods for itself.
        time.sleep(LOST_S + 1)
        callers.wait_for_more()
        gateways.begin(address)
    callers.wait_for_more()

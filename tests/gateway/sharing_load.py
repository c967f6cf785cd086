"""Callers of two real gateways, whose pods are those of `sharing_pod.py`."""

import http.client
import socket
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from tests.support.live import until

POD = [sys.executable, "-S", str(Path(__file__).with_name("sharing_pod.py"))]


def is_listening(address):
    try:
        socket.create_connection(address).close()
    except ConnectionError:
        return False
    return True


class Callers:
    def __init__(self, folder, host):
        self.served = Counter()
        self.failures = []
        # The most requests that each pod has had at once.
        self.peaks = {}
        self._folder = folder
        self._host = host
        # For each gateway's (ip, port): what stops its callers, and their threads.
        self._running = {}

    def call(self, gateway, path="/?ms=20"):
        """Returns the pod's name. It is a POST, so that no proxy can hide a failure by sending it again."""
        connection = http.client.HTTPConnection(*gateway, timeout=60)
        try:
            connection.request("POST", path, headers={"Host": self._host})
            answer = connection.getresponse()
            text = answer.read().decode()
        finally:
            connection.close()
        if answer.status != 200:
            raise http.client.HTTPException(answer.status, text)
        pod, peak = text.split()
        self.peaks[pod] = max(int(peak), self.peaks.get(pod, 0))
        return pod

    @contextmanager
    def long_request(self, gateway):
        """It is in its pod throughout the block. Yields its future."""
        gate = self._folder / f"gate-{len(list(self._folder.glob('gate-*')))}"
        with ThreadPoolExecutor() as caller:
            request = caller.submit(self.call, gateway, f"/?until={gate}")
            try:
                until(gate.with_suffix(".reached").exists)
                yield request
            finally:
                gate.touch()

    def start(self, gateway):
        stop = threading.Event()
        threads = [threading.Thread(target=self._keep_calling, args=(gateway, stop), daemon=True) for _ in range(3)]
        self._running[gateway] = stop, threads
        for thread in threads:
            thread.start()

    def stop(self, *gateways):
        """With none, it stops all."""
        stopping = [self._running.pop(gateway) for gateway in gateways or list(self._running)]
        for stop, _ in stopping:
            stop.set()
        for _, threads in stopping:
            for thread in threads:
                thread.join()

    def wait_for_more(self, count=15):
        before = self.served.copy()
        until(lambda: all(self.served[gateway] >= before[gateway] + count for gateway in self._running))

    def assert_the_idle_pod_serves(self, gateways):
        """With two pods and a limit of 1. If slots were split among the gateways, a call here would never return."""
        for busy in gateways:
            with self.long_request(busy) as long:
                others = {self.call(gateway) for gateway in gateways * 3}
            assert len(others) == 1 and long.result() not in others

    def _keep_calling(self, gateway, stop):
        while not stop.is_set():
            try:
                self.call(gateway)
                self.served[gateway] += 1
            except (OSError, http.client.HTTPException) as error:
                self.failures.append(repr(error))
                stop.wait(0.05)

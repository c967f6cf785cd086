"""A real HAProxy that runs on its own, as in a container beside Tidebook's, and a gateway that adopts it."""

import asyncio
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from tests.services import install
from tests.support.gateway import Rig
from tests.support.ports import free_port
from tidebook.consumers.gateway.haproxy import HAProxyProxy
from tidebook.infra.haproxy.config import Bind, Config, Folder
from tidebook.infra.haproxy.master import NoAnswer
from tidebook.infra.haproxy.process import HAProxy

LOOPBACK = ip_address("127.0.0.1")
# It starts HAProxy again whenever that ends, as the kubelet would.
_SIDECAR = """while :; do
    [ -f haproxy.cfg ] && "$0" "$@"
    sleep 0.02
done"""


class Sidecar:
    def __init__(self):
        # pytest's own folders have paths that are too long for a socket.
        self.folder = Folder(Path(tempfile.mkdtemp(prefix="haproxy-")))
        self.port, self.tls_port, self.peer_port = free_port(), free_port(), free_port()
        self.log = self.folder.path / "output"
        with self.log.open("ab") as output:
            self._shell = subprocess.Popen(
                ["sh", "-c", _SIDECAR, install.haproxy(), *self.folder.arguments],
                cwd=self.folder.path,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def destroy(self):
        # The worker is in a group of its own, and ends with its master.
        with suppress(ProcessLookupError):
            os.killpg(self._shell.pid, signal.SIGKILL)
        self._shell.wait()
        shutil.rmtree(self.folder.path)


class HAProxyRig(Rig):
    def __init__(self, stack, serve, sidecar):
        super().__init__(stack, serve)
        self.sidecar, self.port = sidecar, sidecar.port
        # A test may set these before it starts the rig.
        self.tls, self.access_log, self.has_peers = None, False, False

    async def open_proxy(self):
        config = Config(
            gateway=Bind(LOOPBACK, self.port),
            tls=self.tls and Bind(LOOPBACK, self.sidecar.tls_port),
            peers=Bind(LOOPBACK, self.sidecar.peer_port) if self.has_peers else None,
            access_log=self.access_log,
        )
        self.haproxy = HAProxy(self.sidecar.folder, config, self.tls, logs=None)
        await self.haproxy.open()
        while True:
            with suppress(NoAnswer):
                await self.haproxy.workers()
                break
            await asyncio.sleep(0.01)
        return HAProxyProxy(self.haproxy)

    async def until_it_keeps(self, requests):
        """One that waited behind the inner hop leaves the queue with its caller, and ends when it next looks."""
        async with asyncio.timeout(2):
            await self.gateway.proxy.settle()
            while self.gateway.proxy._open_requests != requests:
                await self.gateway.proxy.settle()

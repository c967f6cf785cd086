"""The HAProxy of one gateway. It is started or adopted, kept running, and reloaded when its configuration changes."""

import asyncio
import os
import re
import shutil
import socket
import subprocess
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Any

import psutil
import structlog

from tidebook.domain.errors import BadInput
from tidebook.infra.haproxy.config import Config, Folder
from tidebook.infra.haproxy.master import PATIENCE_S, Absent, Master, NoAnswer, Processes
from tidebook.infra.haproxy.tls import TlsFiles
from tidebook.infra.haproxy.worker import Worker
from tidebook.infra.http.addresses import reachable_at
from tidebook.infra.local.logs import Logs
from tidebook.infra.runtime.backoff import Backoff

log = structlog.get_logger()
# The TLS files are read, and the log's size is looked at, this often.
LOOK_S = 2.0
_POLL_S = 0.01
_LOG = "haproxy"


def find_program() -> str:
    # Debian puts it in a folder that only root has on PATH.
    program = shutil.which("haproxy") or shutil.which("haproxy", path="/usr/sbin:/usr/local/sbin")
    if not program:
        raise BadInput(
            "proxy is haproxy, but no such program is on PATH. Install HAProxy 2.6 or later, with Lua "
            "(on Debian or Ubuntu: sudo apt-get install haproxy), or choose the proxy `builtin`."
        )
    return program


def is_running(folder: Folder) -> bool:
    with socket.socket(socket.AF_UNIX) as trial:
        return trial.connect_ex(str(folder.master)) == 0


class HAProxy:
    def __init__(self, folder: Folder, config: Config, tls: TlsFiles | None, logs: Path | None) -> None:
        """With no folder for its `logs`, something else starts and stops it, as the kubelet does a sidecar."""
        self.folder = folder
        self.peer_address = reachable_at(str(config.peers.ip), config.peers.port) if config.peers else None
        self._program = find_program()
        self._config = config
        self._tls = tls
        self._logs = Logs(logs) if logs else None
        self._master = Master(folder.master)
        self._workers: dict[int, Worker] = {}
        self._child: subprocess.Popen[bytes] | None = None
        self._changing = asyncio.Lock()
        self._master_process: psutil.Process | None = None
        self._absent_since: float | None = None
        self._restarts = Backoff(0.1, 5)
        self._started_at = self._start_after = self._looked_at = 0.0
        self._bad_pem: bytes | None = None
        # The version of the configuration that is to be in force.
        self._wanted = ""
        if tls:
            self._config = replace(config, pem=tls.read())
            tls.check(self._config.pem, folder.path)

    async def open(self) -> None:
        """Raises BadInput if none runs, and none can be started."""
        running = is_running(self.folder)
        try:
            await self.change()
        except BadInput as error:
            if not running:
                raise
            log.error("HAProxy goes on with its last configuration", cause=str(error))
        if running:
            log.info("Adopted HAProxy", folder=str(self.folder.path))
        elif self._logs:
            await self._start(self._logs)

    async def workers(self) -> list[Worker]:
        """Those from before a reload, and last the one that takes new callers. Raises NoAnswer."""
        if monotonic() - self._looked_at >= LOOK_S:
            self._looked_at = monotonic()
            await self._look_at_files()
        try:
            processes = await self._processes()
            if self._wanted not in ("", self._workers[processes.worker].version):
                await self._reload(processes)
        except Absent:
            self._absent_since = self._absent_since or monotonic()
            if self._logs and (self.is_gone or not _is_alive(self._master_process)):
                await self._restart(self._logs)
            raise NoAnswer("it is not running") from None
        return list(self._workers.values())

    def forget(self, worker: Worker) -> None:
        """It is met anew, if it still runs."""
        self._workers.pop(worker.pid, None)

    async def change(self, **changes: Any) -> None:
        """Changes those fields of the configuration. The next call of `workers` reloads. Raises BadInput."""
        async with self._changing:
            config = replace(self._config, **changes)
            try:
                version = self.folder.write(config)
                await self._check(version)
                self.folder.choose(version)
            except OSError as error:
                raise BadInput(f"HAProxy's configuration cannot be put in {self.folder.path}: {error}.") from None
            self._config, self._wanted = config, version

    async def close_ports(self) -> None:
        """The reload that follows also has each open connection closed, once its requests are answered."""
        try:
            await self.change(gateway=None, tls=None)
        except BadInput as error:
            log.warning("The gateway takes new callers until it stops", cause=str(error))

    @property
    def is_up_to_date(self) -> bool:
        return any(worker.version == self._wanted for worker in self._workers.values()) or not self._wanted

    @property
    def is_gone(self) -> bool:
        """Its socket is also away for a moment in each reload."""
        return self._absent_since is not None and monotonic() - self._absent_since > PATIENCE_S

    async def stop(self) -> None:
        if not self._logs:
            return
        with suppress(Absent, NoAnswer):
            await self._processes()
        with suppress(psutil.Error, TimeoutError):
            async with asyncio.timeout(PATIENCE_S):
                if self._master_process:
                    self._master_process.terminate()
                while _is_alive(self._master_process):
                    await asyncio.sleep(_POLL_S)
        self._kill()
        self.folder.keep_only(())

    def _kill(self) -> None:
        """The workers end with their master."""
        if self._master_process:
            with suppress(psutil.Error):
                self._master_process.kill()
        if self._child:
            self._child.kill()
            self._child.wait()

    async def _check(self, version: str) -> None:
        command = self._program, "-c", "-f", self.folder.file_of(version)
        check = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        output, _ = await check.communicate()
        if check.returncode:
            cause = _alerts(output.decode(errors="replace"))
            raise BadInput(f"{self._program} refuses its configuration. It must be 2.6 or later, with Lua: {cause}")

    async def _look_at_files(self) -> None:
        if self._logs:
            self._logs.trim(_LOG)
        if not self._tls:
            return
        pem = b""
        try:
            pem = self._tls.read()
            if pem not in (self._config.pem, self._bad_pem):
                self._tls.check(pem, self.folder.path)
                await self.change(pem=pem)
                log.info("Took up a renewed certificate", file=str(self._tls.certificate))
        except (BadInput, OSError) as error:
            if pem != self._bad_pem:
                log.warning("The gateway keeps its last certificate", cause=str(error))
            self._bad_pem = pem

    async def _processes(self) -> Processes:
        processes = await self._master.processes()
        self._absent_since = None
        if self._logs and not _is_alive(self._master_process):
            with suppress(psutil.Error):
                self._master_process = psutil.Process(processes.master)
        workers = {}
        for pid in *processes.old_workers, processes.worker:
            workers[pid] = self._workers.get(pid) or await Worker.meet(self._master, pid)
        self._workers = workers
        return processes

    async def _reload(self, before: Processes) -> None:
        self.folder.choose(self._wanted)
        with suppress(NoAnswer):
            await self._master.ask("reload")
        deadline = monotonic() + PATIENCE_S
        processes = before
        while processes.reloads == before.reloads and monotonic() < deadline:
            await asyncio.sleep(_POLL_S)
            with suppress(NoAnswer, Absent):
                processes = await self._processes()
        if processes.reloads == before.reloads:
            # It is slow, which is not to say that it refuses. The next call finds the new worker, or asks again.
            raise NoAnswer("it is still reloading")
        in_force = self._workers[processes.worker].version
        if in_force != self._wanted:
            log.error("HAProxy goes on with its last configuration", cause=self._last_alerts() or "see its output")
            # It must also start with that one, should it die.
            self.folder.choose(in_force)
            self._wanted = in_force
        self.folder.keep_only([in_force])

    async def _restart(self, logs: Logs) -> None:
        if monotonic() < self._start_after:
            return
        if monotonic() - self._started_at > PATIENCE_S:
            self._restarts.reset()
        self._start_after = monotonic() + self._restarts.next_delay()
        log.warning("HAProxy has ended, and is started again", log=str(logs.path(_LOG)))
        try:
            # Whatever tidies the machine's temporary files may have taken it.
            if not self.folder.config.exists():
                await self.change()
            await self._start(logs)
        except (BadInput, OSError) as error:
            raise NoAnswer(str(error)) from None

    async def _start(self, logs: Logs) -> None:
        self._kill()
        self._started_at = monotonic()
        self._absent_since = None
        # In a session of its own, it outlives a Tidebook that is killed, and gets no signal from the terminal.
        with logs.open(_LOG) as output:
            self._child = child = subprocess.Popen(
                [self._program, *self.folder.arguments],
                cwd=logs.path(_LOG).parent,
                env={},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        while child.poll() is None and monotonic() < self._started_at + PATIENCE_S:
            with suppress(Absent, NoAnswer):
                await self._processes()
                log.info("Started HAProxy", pid=child.pid, log=str(logs.path(_LOG)))
                return
            await asyncio.sleep(_POLL_S)
        if child.returncode is not None:
            # Its last words are still on their way to the file.
            await asyncio.sleep(0.1)
            raise BadInput(f"HAProxy did not start: {self._last_alerts()}")

    def _last_alerts(self) -> str:
        if not self._logs:
            return ""
        with suppress(OSError), self._logs.path(_LOG).open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 2000))
            return _alerts(file.read().decode(errors="replace").rpartition("[NOTICE]")[2])
        return ""


def _is_alive(process: psutil.Process | None) -> bool:
    try:
        return process is not None and process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _alerts(output: str) -> str:
    return " ".join(re.findall(r"^\[ALERT\][^:]*: (.*)", output, re.MULTILINE)[:3]) or output.strip()[-500:]

"""One pod as an operating-system process, whether this Tidebook started it or an earlier one did."""

import os
import random
import re
import signal
import socket
import subprocess
import sys
from collections.abc import Collection
from contextlib import suppress
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO

import psutil
from msgspec import Struct, json

HOST = "127.0.0.1"
# Below the ports that systems hand to outgoing connections: one of those could take the port
# during a slow start.
_PORTS = range(20000, 30000)
# The command runs only once its pid is on record. If Tidebook dies first, the pipe closes and it never does.
_GATE = 'read -r _ && exec "$@" </dev/null'
_VARIABLE = re.compile(r"\$(\{)?(PORT|METRICS_PORT|POD_NAME)(?(1)\}|\b)")


class Program(Struct, frozen=True):
    """What a workload's pods run. It can hold secrets, so it never enters the log."""

    command: tuple[str, ...]
    directory: str
    env: dict[str, str] = {}
    # Without one, a pod is ready once its port accepts connections.
    ready_path: str | None = None
    separate_metrics_port: bool = False

    @property
    def digest(self) -> str:
        return sha256(json.encode(self, order="sorted")).hexdigest()[:16]


def free_port(taken: Collection[int] = ()) -> int:
    for port in random.sample(_PORTS, 200):
        with socket.socket() as probe, suppress(OSError):
            probe.bind((HOST, port))
            if port not in taken:
                return port
    raise OSError(f"no free port between {_PORTS.start} and {_PORTS.stop}")


def is_bound(port: int) -> bool:
    """Whether something listens there. Unlike a connection, asking this takes no place in its listen queue."""
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return True
    return False


@cache
def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def _identity(pid: int) -> str:
    """The boot and the tick since then at which it began, which no step of the clock changes. Empty without /proc."""
    try:
        # The fields that follow the command's name, which may itself hold spaces and brackets (proc(5), starttime).
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return f"{_boot_id()}+{int(fields[19])}"
    except OSError:
        return ""


class Process:
    def __init__(self, process: psutil.Process, child: "subprocess.Popen[bytes] | None" = None) -> None:
        self._process, self._child = process, child
        self.pid, self.started_at = process.pid, process.create_time()
        self.identity = _identity(self.pid)
        self._process_tree = [process]
        self._survivors: list[psutil.Process] = []

    @classmethod
    def prepare(cls, program: Program, name: str, port: int, metrics_port: int, output: BinaryIO) -> "Process":
        """A process that waits for `release`."""
        variables = {"PORT": str(port), "METRICS_PORT": str(metrics_port), "POD_NAME": name}
        fill = partial(_VARIABLE.sub, lambda match: variables[match[2]])
        command = map(fill, program.command)
        env = {key: fill(value) for key, value in program.env.items()}
        # Tidebook's own variables can hold the database's and Kafka's passwords.
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("TIDEBOOK_")}
        # A runtime written in Python can fall back on this one, which has aiohttp.
        inherited["TIDEBOOK_PYTHON"] = sys.executable
        child = subprocess.Popen(
            ["/bin/sh", "-c", _GATE, name, *command],
            cwd=program.directory,
            env=inherited | env | variables,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        return cls(psutil.Process(child.pid), child)

    def release(self) -> None:
        if self._child and self._child.stdin:
            with suppress(BrokenPipeError), self._child.stdin as gate:
                gate.write(b"\n")

    @classmethod
    def find(cls, pid: int, started_at: float, identity: str = "") -> "Process | None":
        """The process with that number, unless it is a later one that got the same."""
        with suppress(psutil.Error):
            process = cls(psutil.Process(pid))
            # Start times derive from the boot time, which moves when the clock is set, so they are only a fallback.
            is_same = process.identity == identity if identity else abs(process.started_at - started_at) < 2
            if is_same:
                return process
        return None

    def ended(self) -> str | None:
        """How it ended; None while it runs."""
        if self._child:
            status = self._child.poll()
            if status is None:
                return None
            return f"exited with status {status}" if status >= 0 else f"was killed by signal {-status}"
        return None if _runs(self._process) else "exited"

    def find_children(self) -> None:
        with suppress(psutil.Error):
            self._process_tree = [self._process, *self._process.children(recursive=True)]

    def is_stopped(self, port: int) -> bool:
        """Whether every one of its processes that has the port is stopped. Workers serve on under a stopped master."""
        if not any(map(_is_stopped, self._process_tree)):
            return False
        self.find_children()
        serving = [process for process in self._process_tree if _has_port(process, port)]
        return all(map(_is_stopped, serving or self._process_tree))

    def is_main_stopped(self) -> bool:
        """Whether its main process is stopped. Under a wrapper such as `sh -c`, that is the wrapper's only child."""
        if not any(map(_is_stopped, self._process_tree)):
            return False
        with suppress(psutil.Error):
            line = [self._process]
            while len(line) == 1:
                if _is_stopped(line[0]):
                    return True
                line = line[0].children()
        return False

    def has_survivors(self) -> bool:
        """Whether any process of its group still runs, once the first has ended."""
        # The group still exists while it has zombies, which a container's first process may never wait for.
        self._survivors = list(filter(_runs, self._survivors)) or list(filter(_runs, _group(self.pid)))
        return bool(self._survivors)

    def terminate_first(self) -> None:
        """Sends SIGTERM to its first process alone, as Kubernetes does. A child that runs a job would die of it."""
        with suppress(psutil.Error):
            self._process.terminate()

    def signal(self, number: signal.Signals) -> None:
        """Reaches its children too."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)


def _group(leader: int) -> list[psutil.Process]:
    members = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if os.getpgid(pid) == leader:
                members.append(psutil.Process(pid))
    return members


def _runs(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _is_stopped(process: psutil.Process) -> bool:
    try:
        return process.status() == psutil.STATUS_STOPPED
    except psutil.Error:
        return False


def _has_port(process: psutil.Process, port: int) -> bool:
    try:
        return any(connection.laddr and connection.laddr.port == port for connection in process.net_connections("tcp"))
    except psutil.Error:
        return False

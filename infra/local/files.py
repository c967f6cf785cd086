"""The folder through which Tidebook's processes on one machine share targets and pods.

It plays the part of Kubernetes' API server, and so outlives both the log and any one process.
A file that its disk will not take is kept in shared memory until it does, so that a full disk stops no pod from
starting. Like the pods, that copy outlives a Tidebook that is killed and is lost when the machine restarts.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, BinaryIO, Literal

from msgspec import DecodeError, Struct, field, json

from tidebook.domain.pool.observations import CodeLoad, RetireCause
from tidebook.domain.target import Target
from tidebook.infra.platform.traffic import PodTraffic
from tidebook.infra.runtime.locks import try_lock
from tidebook.infra.runtime.outage import Unavailable

SHARED_MEMORY = Path("/dev/shm")
# The size of the file that tests for free space. It is more than the few blocks that replacing a file sets free.
_PROBE_BYTES = 64 * 1024

PodState = Literal["starting", "ready", "unready", "suspect", "draining", "stopping"]


class PodRecord(Struct, kw_only=True):
    name: str
    pid: int
    started_at: float
    # With the pid, it tells the process from a later one that got the same number.
    identity: str = ""
    port: int
    metrics_port: int
    # Of the command and environment that it was started with.
    spec_digest: str
    drain_timeout: float
    state: PodState
    # Whether its gauges read 1 before it had any caller, which shows that they count the scrape itself.
    counts_scrape: bool = False
    # False for a worker, which need not listen on its port.
    serves: bool = True
    # When it first became ready, on the monotonic clock, which the processes of one machine share.
    ready_since: float = 0.0


class PodSet(Struct):
    pods: list[PodRecord] = []
    problems: dict[str, str] = {}


class PodMarks(Struct, omit_defaults=True):
    """What has been done with a pool's pod. In a cluster, an annotation on the pod holds the same."""

    loads: tuple[CodeLoad, ...] = ()
    retired: bool = False
    deleted: bool = False
    retired_for: RetireCause = ""


class PoolMarks(Struct):
    leader: str = field(default="", name="keeper")
    pods: dict[str, PodMarks] = {}
    # For each pod that Tidebook stopped as it shut down, the time at which it did.
    stopped: dict[str, float] = {}


def _replace(path: Path, data: bytes) -> None:
    draft = path.with_suffix(f".{os.getpid()}.draft")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    except OSError:
        with suppress(OSError):
            draft.unlink()
        raise


def _decode(copies: list[bytes], kind: Any) -> Any:
    for data in copies:
        # Only a power cut leaves half a file, and then no pod is left either.
        with suppress(DecodeError):
            return json.decode(data, type=kind)
    return {}


class Files:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self._memory_folder = (
            SHARED_MEMORY / f"tidebook-{os.getuid()}-{sha256(bytes(folder.resolve())).hexdigest()[:16]}"
        )
        self._gateway_name = f"gateway-{os.getpid()}-{id(self)}"
        self._gateway_lock: BinaryIO | None = None
        # By file: its bytes when they were last decoded, and what they hold.
        self._views: dict[str, tuple[list[bytes], Mapping[str, Any]]] = {}

    def close(self) -> None:
        if self._gateway_lock:
            self._gateway_lock.close()
            self._forget_gateway(self._gateway_name)
        with suppress(OSError):
            self._memory_folder.rmdir()

    def why_unwritable(self) -> str:
        """Empty if the folder takes writes. One that was deleted is made again."""
        probe = self.folder / f"{os.getpid()}.probe"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            probe.write_bytes(bytes(_PROBE_BYTES))
        except OSError as error:
            return f"cannot write in {self.folder}: {error.strerror}"
        finally:
            with suppress(OSError):
                probe.unlink()
        return ""

    def is_in_place(self, name: str) -> bool:
        """False if the file should be written again: it is in shared memory, or has been deleted."""
        return [place for place in self._places() if (place / f"{name}.json").exists()] == [self.folder]

    def targets(self) -> Mapping[str, Target]:
        return self._view("targets", dict[str, Target])

    def editing_targets(self) -> AbstractAsyncContextManager[dict[str, Target]]:
        return self._editing("targets", dict[str, Target])

    def pool_marks(self) -> dict[str, PoolMarks]:
        return dict(self._read("pools", dict[str, PoolMarks]))

    def editing_pool_marks(self) -> AbstractAsyncContextManager[dict[str, PoolMarks]]:
        return self._editing("pools", dict[str, PoolMarks])

    async def move_back(self) -> None:
        """Returns the files that any process edits from shared memory to the folder."""
        for name in "targets", "pools":
            if (self._memory_folder / f"{name}.json").exists():
                async with self._locked(name):
                    self._write(name, self._read(name, Any))

    def pod_sets(self) -> Mapping[str, PodSet]:
        return self._view("pods", dict[str, PodSet])

    def write_pod_sets(self, pod_sets: Mapping[str, PodSet]) -> None:
        self._write("pods", pod_sets)

    def newest_digests(self) -> Mapping[str, str]:
        """`Declared.digests` of the process that read tidebook.yaml last."""
        return self._view("declared", dict[str, str])

    def write_newest_digests(self, digests: Mapping[str, str]) -> None:
        self._write("declared", digests)

    def write_traffic(self, traffic: Mapping[str, PodTraffic]) -> None:
        self._gateway_lock = self._gateway_lock or try_lock(self.folder / f"{self._gateway_name}.lock")
        self._write(self._gateway_name, traffic)

    def others_traffic(self) -> list[dict[str, PodTraffic]]:
        """The request counts of each other live gateway. The files of a dead one, whose lock is free, are deleted."""
        traffic = []
        names = {path.stem for place in self._places() for path in place.glob("gateway-*.json")}
        for name in names - {self._gateway_name}:
            if lock := try_lock(self.folder / f"{name}.lock"):
                with lock:
                    self._forget_gateway(name)
            else:
                traffic.append(self._read(name, dict[str, PodTraffic]))
        return traffic

    def _forget_gateway(self, name: str) -> None:
        for path in *(place / f"{name}.json" for place in self._places()), self.folder / f"{name}.lock":
            with suppress(OSError):
                path.unlink()

    @asynccontextmanager
    async def _editing(self, name: str, kind: Any) -> AsyncIterator[Any]:
        async with self._locked(name):
            content = self._read(name, kind)
            before = json.encode(content)
            yield content
            if json.encode(content) != before:
                self._write(name, content)

    @asynccontextmanager
    async def _locked(self, name: str) -> AsyncIterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        for _ in range(500):
            if lock := try_lock(self.folder / f"{name}.lock"):
                with lock:
                    yield
                    return
            await asyncio.sleep(0.004)
        raise Unavailable(str(self.folder), f"another process keeps {name}.lock")

    def _places(self) -> list[Path]:
        """Where a file may be, the newer copy first. A folder that another user has made is not trusted."""
        with suppress(OSError):
            status = self._memory_folder.lstat()
            if status.st_uid == os.getuid() and not status.st_mode & 0o077:
                return [self._memory_folder, self.folder]
        return [self.folder]

    def _view(self, name: str, kind: Any) -> Mapping[str, Any]:
        """The same object for as long as the file stays the same, so nothing in it may be changed."""
        copies = self._copies(name)
        if name not in self._views or self._views[name][0] != copies:
            self._views[name] = copies, _decode(copies, kind)
        return self._views[name][1]

    def _read(self, name: str, kind: Any) -> Any:
        return _decode(self._copies(name), kind)

    def _copies(self, name: str) -> list[bytes]:
        copies = []
        for place in self._places():
            with suppress(FileNotFoundError):
                copies.append((place / f"{name}.json").read_bytes())
        return copies

    def _write(self, name: str, value: object) -> None:
        data, file = json.encode(value), f"{name}.json"
        try:
            _replace(self.folder / file, data)
        except OSError as error:
            with suppress(OSError):
                self._memory_folder.mkdir(mode=0o700, exist_ok=True)
                if self._memory_folder in self._places():
                    _replace(self._memory_folder / file, data)
                    return
            raise OSError(error.errno, error.strerror, str(self.folder / file)) from None
        if self._memory_folder in self._places():
            (self._memory_folder / file).unlink(missing_ok=True)

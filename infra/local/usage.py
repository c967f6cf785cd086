"""The CPU and memory of pods, each with all of its processes. It needs only the pods' records."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

import psutil

from tidebook.domain.autoscaler.signal import Signal
from tidebook.infra.local.files import PodRecord
from tidebook.infra.signals.reading import NoData, Reading

# A pod counts from this long after it became ready. A server has started by then, but a worker is still importing.
SERVER_WARM_UP_S, WORKER_WARM_UP_S = 3.0, 10.0
# CPU is a rate between two readings. A pod's first is taken this long before its second, within one poll.
FIRST_SPAN_S = 0.5
# One list of the machine's processes serves all pods for this long.
LIST_KEPT_S = 0.5


class ProcessList:
    """Which of the machine's processes belong to which pod."""

    def __init__(self) -> None:
        self._children: dict[int, list[int]] = defaultdict(list)
        self._sessions: dict[int, list[int]] = defaultdict(list)
        self._parents: dict[int, int] = {}
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                session, parent = os.getsid(pid), psutil.Process(pid).ppid()
                self._parents[pid] = parent
                self._children[parent].append(pid)
                self._sessions[session].append(pid)
        self.taken_at = monotonic()

    def of_pod(self, pid: int) -> list[int]:
        """Parents come before their children. A pod leads a session, in which its orphans stay."""
        session = set(self._sessions.get(pid, ()))
        members = [member for member in session if self._parents[member] not in session]
        seen = set(members)
        for member in members:
            children = [child for child in self._children.get(member, ()) if child not in seen]
            seen.update(children)
            members += children
        return members


class _Seconds(NamedTuple):
    own: float
    # Of the children that it has waited for, which are gone.
    reaped: float


class _CpuTimes(NamedTuple):
    at: float
    # A `psutil.Process` does not equal a later one that got the same number.
    processes: dict[psutil.Process, _Seconds]

    def cores_since(self, earlier: "_CpuTimes") -> float:
        own = reaped = 0.0
        for process, seconds in self.processes.items():
            before = earlier.processes.get(process, _Seconds(0, 0))
            own += seconds.own - before.own
            reaped += seconds.reaped - before.reaped
        # A child that ends hands its whole time to its parent, of which some has been counted already.
        counted = sum(sum(seconds) for process, seconds in earlier.processes.items() if process not in self.processes)
        return (own + max(0, reaped - counted)) / (self.at - earlier.at)


def _cpu_times(pids: Sequence[int]) -> _CpuTimes:
    while True:
        processes = {}
        for pid in pids:
            with suppress(psutil.NoSuchProcess):
                process = psutil.Process(pid)
                times = process.cpu_times()
                processes[process] = _Seconds(times.user + times.system, times.children_user + times.children_system)
        if len(processes) == len(pids):
            return _CpuTimes(monotonic(), processes)
        # One may have ended just after its parent was read, and its time would then be in neither.
        pids = [process.pid for process in processes]


def _bytes(pid: int) -> float:
    """The proportional set size, in which a page that N processes share counts 1/N for each."""
    try:
        process = psutil.Process(pid)
        with suppress(psutil.AccessDenied):
            memory = process.memory_full_info()
            # Only Linux has it. Elsewhere shared pages are left out.
            return float(getattr(memory, "pss", memory.uss))
        return process.memory_info().rss
    except psutil.NoSuchProcess:
        return 0


class Usage:
    def __init__(self) -> None:
        self._list: ProcessList | None = None
        self._listing = asyncio.Lock()
        # By pod and signal: the latest reading, and until when a rate may be taken from it.
        self._earlier: dict[tuple[str, str], tuple[_CpuTimes, float]] = {}

    async def read(self, ready: Sequence[PodRecord], signal: Signal) -> Reading:
        warm = [pod for pod in ready if _is_warm(pod)]
        if not warm:
            return Reading(None, partial=bool(ready))
        try:
            values = await (self._cores(warm, signal) if signal.kind == "cpu" else self._memory(warm))
        except psutil.AccessDenied:
            raise NoData("the system does not let Tidebook read its pods' processes") from None
        return Reading(sum(values) if values else None, partial=len(values) < len(ready))

    async def _memory(self, pods: Iterable[PodRecord]) -> list[float]:
        members = await self._members(pods)
        # The kernel walks a process's page tables for this, which takes milliseconds for a large one.
        return await asyncio.to_thread(lambda: [sum(map(_bytes, pids)) for pids in members.values()])

    async def _cores(self, pods: Sequence[PodRecord], signal: Signal) -> list[float]:
        earlier = {}
        for pod in pods:
            times, usable_until = self._earlier.get((pod.name, signal.name), (None, 0.0))
            if times and monotonic() < usable_until:
                earlier[pod.name] = times
        if new := [pod for pod in pods if pod.name not in earlier]:
            earlier |= await self._cpu_times(new)
        # Times are counted in hundredths of a second, so a rate over a much shorter span would be noise.
        latest_at = max((times.at for times in earlier.values()), default=0.0)
        await asyncio.sleep(latest_at + FIRST_SPAN_S - monotonic())
        current = await self._cpu_times(pods)
        for name, times in current.items():
            self._earlier[name, signal.name] = times, times.at + signal.stale_after
        return [times.cores_since(earlier[name]) for name, times in current.items() if name in earlier]

    async def _cpu_times(self, pods: Iterable[PodRecord]) -> dict[str, _CpuTimes]:
        members = await self._members(pods)
        return await asyncio.to_thread(lambda: {name: _cpu_times(pids) for name, pids in members.items()})

    async def _members(self, pods: Iterable[PodRecord]) -> dict[str, list[int]]:
        """A pod that has just ended is left out."""
        async with self._listing:
            if self._list is None or monotonic() - self._list.taken_at >= LIST_KEPT_S:
                self._list = await asyncio.to_thread(ProcessList)
                self._earlier = {key: kept for key, kept in self._earlier.items() if monotonic() < kept[1]}
            members = {pod.name: self._list.of_pod(pod.pid) for pod in pods}
        return {name: pids for name, pids in members.items() if pids}


def _is_warm(pod: PodRecord) -> bool:
    return monotonic() - pod.ready_since >= (SERVER_WARM_UP_S if pod.serves else WORKER_WARM_UP_S)

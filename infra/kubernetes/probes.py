"""Whether a pod that Kubernetes calls ready still answers. Without a readiness probe, a frozen one stays ready."""

import asyncio
from collections.abc import Sequence
from contextlib import closing

from tidebook.infra.http.addresses import split_address
from tidebook.infra.platform.workloads import Pod

# A postponed scale-down is tried again every 5 s. Probes whose result is not asked for in this time are dropped.
FORGET_S = 30


class PodProbe:
    """One request, which stays open: a pod with one worker answers it as soon as it is free."""

    def __init__(self, address: str, timeout_s: float) -> None:
        self.task = asyncio.create_task(_answers(address, timeout_s))
        self._first_count: float | None = None
        self._answered_others = False

    def note_answers(self, count: float | None) -> None:
        """A caller's kept connection can hold the only worker, so answers to callers are a sign of life too."""
        if self._first_count is None:
            self._first_count = count
        self._answered_others |= count not in (None, self._first_count)

    @property
    def works(self) -> bool | None:
        """None while that is not known."""
        if self._answered_others:
            return True
        return self.task.result() if self.task.done() else None


class Probes:
    def __init__(self) -> None:
        self._by_workload: dict[str, dict[str, PodProbe]] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}

    async def send(self, workload: str, pods: Sequence[Pod], wait_s: float, timeout_s: float) -> dict[str, PodProbe]:
        """Probes the pods that have no probe yet, and waits up to `wait_s`. A probe fails after `timeout_s`."""
        if timer := self._timers.get(workload):
            timer.cancel()
        self._timers[workload] = asyncio.get_running_loop().call_later(FORGET_S, self.forget, workload)
        probes = self._by_workload.setdefault(workload, {})
        probes |= {pod.name: PodProbe(pod.address, timeout_s) for pod in pods if pod.name not in probes}
        await asyncio.wait([probes[pod.name].task for pod in pods], timeout=wait_s)
        return probes

    def forget(self, workload: str) -> None:
        if timer := self._timers.pop(workload, None):
            timer.cancel()
        for probe in self._by_workload.pop(workload, {}).values():
            probe.task.cancel()

    async def aclose(self) -> None:
        tasks = [probe.task for probes in self._by_workload.values() for probe in probes.values()]
        for workload in list(self._by_workload):
            self.forget(workload)
        await asyncio.gather(*tasks, return_exceptions=True)


async def _answers(address: str, timeout_s: float) -> bool:
    """`OPTIONS *` asks for nothing. Any reply will do, and so will hanging up: either takes a running server."""
    try:
        async with asyncio.timeout(timeout_s):
            reader, writer = await asyncio.open_connection(*split_address(address))
            with closing(writer):
                writer.write(f"OPTIONS * HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n".encode())
                await reader.read(4096)
    except ConnectionResetError:
        return True
    except OSError:
        return False
    return True

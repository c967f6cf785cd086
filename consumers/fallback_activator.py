"""Wakes a workload without the decider, when a request has waited and no order has come."""

import asyncio
from collections.abc import Callable

from tidebook.consumers.role import Clock, cancel, log
from tidebook.domain.overrides import in_force
from tidebook.infra.platform.base import Platform

# A working decider sends its order well within this time.
PATIENCE_S = 2.0


class FallbackActivator:
    def __init__(self, platform: Platform, clock: Clock, source: str) -> None:
        self._platform = platform
        self._clock = clock
        self._source = source
        self._watches: dict[str, asyncio.Task[None]] = {}

    def watch(self, name: str, is_waiting: Callable[[], bool]) -> None:
        if name not in self._watches:
            self._watches[name] = asyncio.create_task(self._watch(name, is_waiting))

    async def aclose(self) -> None:
        await cancel(*self._watches.values())
        self._watches.clear()

    async def _watch(self, name: str, is_waiting: Callable[[], bool]) -> None:
        while is_waiting():
            await asyncio.sleep(PATIENCE_S)
            if is_waiting() and self._may_wake(name):
                await self._wake(name)
        del self._watches[name]

    def _may_wake(self, name: str) -> bool:
        """An operator's override stands, even if it keeps the workload at zero."""
        workload = self._platform.inventory.workloads.get(name)
        return bool(workload and workload.asleep and not in_force(workload.overrides, self._clock()))

    async def _wake(self, name: str) -> None:
        log.warning("No order came for a waiting request, so the workload is woken directly", workload=name)
        # The mark stays on the target, and the log learns of the wake from it later.
        mark = f"{self._source}@{self._clock():.3f}"
        try:
            await self._platform.wake(name, mark)
        except Exception as error:
            log.warning("Could not wake the workload", workload=name, cause=str(error))

"""Wakes a workload without the decider, when a request has waited and no order has come."""

import asyncio
from collections.abc import Callable

from tidebook.consumers.role import Clock, cancel, log
from tidebook.domain.overrides import in_force
from tidebook.infra.platform.base import Platform

PATIENCE_S = 2.0


class FallbackActivator:
    def __init__(self, platform: Platform, clock: Clock, source: str) -> None:
        self._platform, self._clock, self._source = platform, clock, source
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
            workload = self._platform.inventory.workloads.get(name)
            if is_waiting() and workload and workload.asleep and not in_force(workload.overrides, self._clock()):
                log.warning("No order came for a waiting request, so the workload is woken directly", workload=name)
                try:
                    await self._platform.wake(name, f"{self._source}@{self._clock():.3f}")
                except Exception as error:
                    log.warning("Could not wake the workload", workload=name, cause=str(error))
        del self._watches[name]

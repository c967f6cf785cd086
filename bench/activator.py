"""Wakes revisions as Knative's activator does, over an autoscaler's stats socket."""

import asyncio
import random
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp

from bench.revisions import Revisions, meanwhile
from tidebook.domain.autoscaler.sampling import Stat
from tidebook.infra.knative.stats import encode_stat

# Knative decides every 2 s.
_DECIDED_S = 3


def _field(number: int, value: bytes) -> bytes:
    """A protobuf field of fewer than 128 bytes."""
    return bytes([number << 3 | 2, len(value)]) + value


def _frame(name: str, requests: float) -> bytes:
    namespace, short = name.split("/")
    stat = encode_stat(Stat("activator", requests, 0.0, requests, 0.0, 0.0))
    return _field(1, _field(1, namespace.encode()) + _field(2, short.encode()) + _field(3, stat))


class Activator:
    def __init__(self, fleet: Revisions, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._fleet = fleet
        self._socket = socket

    async def report_idle(self, names: list[str]) -> None:
        """Knative wakes at once only a revision that it has itself decided is at zero, and that takes a stat."""
        for name in names:
            await self._socket.send_bytes(_frame(name, 0))
        await asyncio.sleep(_DECIDED_S)

    async def wake(self, name: str) -> float:
        """The seconds from the first stat of a waiting request until a watch sees the patch."""
        assert self._fleet.count(name) == 0, f"{name} is awake already"
        frame = _frame(name, 1)
        began = time.monotonic()
        await self._socket.send_bytes(frame)
        async with meanwhile(self._repeat(frame)):
            return await self._fleet.reached(name, 1, began)

    async def _repeat(self, frame: bytes) -> None:
        while True:
            await asyncio.sleep(1)
            await self._socket.send_bytes(frame)

    async def answer_pings(self) -> None:
        async for _ in self._socket:
            pass


@asynccontextmanager
async def connected(fleet: Revisions, url: str) -> AsyncIterator[Activator]:
    async with aiohttp.ClientSession() as session, session.ws_connect(url) as socket:
        activator = Activator(fleet, socket)
        reader = asyncio.create_task(activator.answer_pings())
        try:
            yield activator
        finally:
            reader.cancel()


async def wake_each(fleet: Revisions, url: str, names: list[str]) -> list[float]:
    """One at a time, and slowly enough for Knative's limit of 10 writes a second. The times are in ms."""
    times = []
    async with connected(fleet, url) as activator:
        await activator.report_idle(names)
        for name in names:
            times.append(1000 * await activator.wake(name))
            await asyncio.sleep(random.uniform(0.1, 0.3))
    return times

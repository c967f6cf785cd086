"""Joins the questions that come close together into one request."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterable
from typing import Generic, TypeVar

from tidebook.infra.signals.kafka_brokers import Tasks

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

# The poller begins reads together, ten times a second. This lets them all get their group's offsets first.
_GATHER_S = 0.03


class Batcher(Generic[K, V]):
    """One batch is under way at a time, so a slow broker gets larger requests and not more of them."""

    def __init__(self, ask: Callable[[set[K]], Awaitable[dict[K, V]]], tasks: Tasks) -> None:
        self._ask = ask
        self._tasks = tasks
        self._turn = asyncio.Lock()
        self._keys: set[K] = set()
        self._next: asyncio.Task[dict[K, V]] | None = None

    async def get(self, keys: Iterable[K]) -> dict[K, V]:
        """The answers for the whole batch, which is sent only after this call. So none is older than the call."""
        self._keys.update(keys)
        if self._next is None:
            self._next = self._tasks.start(self._send())
        return await asyncio.shield(self._next)

    async def _send(self) -> dict[K, V]:
        await asyncio.sleep(_GATHER_S)
        async with self._turn:
            keys = self._keys
            self._keys, self._next = set(), None
            return await self._ask(keys)

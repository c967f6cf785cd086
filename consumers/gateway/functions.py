"""Requests for functions: the gateway takes a slot for each, as Fission's router does."""

import asyncio
import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from tidebook.consumers.pools.leader import PoolLeader
from tidebook.domain.pool.observations import Function
from tidebook.infra.fission.executor_api import ApiError, SlotRequest
from tidebook.infra.http.pods import PodUnreachable
from tidebook.infra.http.proxy import Exchange, PodBroke, PodTimedOut, Timeouts
from tidebook.infra.platform.inventory import Inventory
from tidebook.infra.platform.pools import LivePool
from tidebook.infra.platform.traffic import PodTraffic

# A pod that refuses connections is tried for 50 * 0.1 s = 5 s. By then the platform has noticed its end.
RETRY_S = 0.1
MAX_TRIES = 50


class Functions:
    def __init__(self, leader: PoolLeader, inventory: Inventory, calls: Counter[tuple[str, str]]) -> None:
        """It keeps `calls` up to date: how many are in each pod, by its pool and its name."""
        self._leader, self._inventory, self._calls = leader, inventory, calls
        self._releases: set[asyncio.Task[None]] = set()

    async def call(self, pool: LivePool, name: str, exchange: Exchange) -> None:
        """Forwards the request to a pod of the function. Raises ApiError."""
        if _is_specialize_path(exchange.request.target):
            raise ApiError(404, "That path is the runtime's own, and is not passed on.")
        function = pool.functions[name]
        a_pod_broke = False
        for _ in range(MAX_TRIES):
            address = await self._leader.acquire(SlotRequest(pool.name, function.name, patient=True))
            renewing = asyncio.create_task(self._renew(function, address))
            try:
                with self._counted(pool.name, address):
                    await exchange.send(address, Timeouts(start=function.timeout), PodTraffic())
                return
            except PodUnreachable:
                pass
            except PodBroke as fault:
                # It is repeated only once, as it may be this very request that brings pods down.
                if a_pod_broke or not exchange.repeatable:
                    raise ApiError(502, f"A pod of {function.name} {fault}.") from None
                a_pod_broke = True
            except PodTimedOut as fault:
                raise ApiError(504, f"A pod of {function.name} {fault}, which is the function's timeout.") from None
            finally:
                # The release has its own task, so a caller who hangs up cannot stop it and a 504 need not wait for it.
                release = asyncio.create_task(self._release(function, address, renewing, exchange.unanswered))
                self._releases.add(release)
                release.add_done_callback(self._releases.discard)
            await asyncio.sleep(RETRY_S)
        raise ApiError(502, f"The pods of {function.name} refuse connections.")

    @contextmanager
    def _counted(self, pool: str, address: str) -> Iterator[None]:
        live = self._inventory.pools.get(pool)
        pods = live.pods if live else {}
        key = pool, next((name for name, pod in pods.items() if pod.address == address), "")
        self._calls[key] += 1
        try:
            yield
        finally:
            self._calls[key] -= 1
            if not self._calls[key]:
                del self._calls[key]

    async def _renew(self, function: Function, address: str) -> None:
        while True:
            await asyncio.sleep(function.timeout / 3)
            await self._leader.tap(function.name, address)

    async def _release(self, function: Function, address: str, renewing: "asyncio.Task[None]", stuck: bool) -> None:
        try:
            # The slot is kept until the pod is retired, or the next caller would be sent there.
            if stuck:
                await self._leader.timed_out(function.name, address)
        finally:
            renewing.cancel()
            await self._leader.release(function.name, address)


def _is_specialize_path(target: bytes) -> bool:
    """A runtime takes code on the port that serves the function, and no caller may give it any."""
    path = unquote(re.split(rb"[?#]", target, maxsplit=1)[0])
    return posixpath.normpath(path).strip("/").lower() in ("specialize", "v2/specialize")

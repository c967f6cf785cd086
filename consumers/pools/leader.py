"""Hands out the slots of pools. Every process runs a `PoolLeader`, and the platform names one as each pool's leader.

The others pass their requests on to that one. While it cannot be reached, each process keeps slots of its own. A pod
may then get more requests than it should, but no call fails, and the cap on pods still holds.
"""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from random import Random

from tidebook.consumers.pools.direct import DirectStarts
from tidebook.consumers.pools.orders import PodOrders
from tidebook.consumers.pools.slots import Slots
from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import Beat, Clock, Share, cancel, log, wait, work_on_share
from tidebook.domain.errors import BadInput, did_you_mean
from tidebook.domain.observations import printable
from tidebook.domain.pool.observations import PREFIX, Claim, CodeLoad, Function, PoolMessage
from tidebook.infra.bus.base import Bus
from tidebook.infra.fission import executor_api as api
from tidebook.infra.fission.executor_api import ApiError
from tidebook.infra.platform.base import Platform
from tidebook.infra.runtime.outage import Unavailable

# A caller may know of a function a moment before our watch does.
CATCH_UP_S = 2.0
# A leader that does not answer within PATIENCE_S gets no requests for AVOID_S.
PATIENCE_S = 2.0
AVOID_S = 5.0
_CHECKS_PER_S = 4


# Posts a body to a path of another process's executor API.
# Gives the status and the text, or None if it cannot be reached.
Post = Callable[[str, str, bytes], Awaitable[tuple[int, str] | None]]


def _monotonic() -> float:
    return asyncio.get_running_loop().time()


class PoolLeader:
    def __init__(
        self, platform: Platform, reporter: Reporter, clock: Clock, random: Random, address: str, post: Post
    ) -> None:
        self._platform = platform
        self._reporter = reporter
        self._clock = clock
        self._random = random
        self._address = address
        self._post = post
        self._slots: dict[str, Slots] = {}
        self._orders = PodOrders(platform, reporter, clock)
        self._direct: dict[str, DirectStarts] = {}
        self._avoided_until: dict[str, float] = {}
        self._checked_at: dict[str, float] = {}
        self._changed = asyncio.Event()

    async def run(self, beat: Beat) -> None:
        with self._platform.inventory.watch(self._follow):
            self._platform.hooks.on_loaded = self._loaded
            try:
                for turn in itertools.count(1):
                    beat()
                    await asyncio.sleep(1 / _CHECKS_PER_S)
                    for direct in self._direct.values():
                        direct.check(_monotonic())
                    if turn % _CHECKS_PER_S == 0:
                        for slots in self._slots.values():
                            slots.tick()
                            self._retire_given_up(slots)
            finally:
                await self._orders.aclose()

    async def take_share(self, bus: Bus, beat: Beat) -> None:
        """Names this process the leader of the pools in its share.

        It is a role of its own, so that the last leader goes on serving while Kafka is away.
        """
        # The consumer group's name is stored in Kafka, and shared with processes of earlier releases.
        await work_on_share(bus, "keeper", partial(self._lead_share, beat))

    async def _lead_share(self, beat: Beat, share: Share) -> None:
        while True:
            for pool in list(self._platform.inventory.pools.values()):
                if share.has(pool.name) and pool.target and pool.leader != self._address:
                    with suppress(Unavailable, BadInput):
                        await self._platform.pool_pods.set_leader(pool, self._address)
            beat()
            await asyncio.sleep(0.5)

    def _follow(self, name: str) -> None:
        if pool := self._platform.inventory.pools.get(name):
            if name not in self._slots:
                token = f"{self._random.getrandbits(32):08x}"
                self._slots[name] = Slots(pool, self._address, token, self._report, self._clock, _monotonic)
                self._direct[name] = DirectStarts(self._slots[name], self._orders, self._clock)
            self._slots[name].update(pool)
        elif slots := self._slots.pop(name, None):
            del self._direct[name]
            slots.close()
        self._changed.set()
        self._changed = asyncio.Event()

    def _report(self, message: PoolMessage) -> None:
        self._reporter.report(message, urgent=isinstance(message, Claim))

    def _loaded(self, pool: str, pod: str, load: CodeLoad) -> None:
        if slots := self._slots.get(pool):
            slots.loaded(pod, load)

    def _retire_given_up(self, slots: Slots) -> None:
        for pod, cause in slots.to_retire().items():
            self._orders.retire(slots.pool.name, pod, cause)

    async def answer(self, path: str, query: Mapping[str, str], body: bytes) -> tuple[int, str]:
        """The status and the text for a call to the executor API."""
        passed_on = api.PASSED_ON in query
        address = ""
        try:
            if path == api.RELEASE:
                await self.release(*api.read_release(body), passed_on)
            elif path == api.TIMED_OUT:
                await self.timed_out(*api.read_release(body), passed_on)
            elif path == api.TAP:
                await self._tap_all(api.read_taps(body), passed_on)
            else:
                address = await self.acquire(api.read_ask(path, query, body))
        except ApiError as error:
            return error.status, printable(error, 2000) + "\n"
        return 200, address

    async def _tap_all(self, taps: Iterable[tuple[str, str]], passed_on: bool) -> None:
        unknown = [address for function, address in taps if not await self.tap(function, address, passed_on)]
        if unknown:
            raise ApiError(404, f"No pod has the address {unknown[0]!a}.")

    async def acquire(self, ask: api.SlotRequest) -> str:
        """host:port, with a slot taken there. Raises ApiError."""
        while True:
            slots, function = await self._find(ask)
            leader = self._remote_leader(slots, ask.passed_on)
            if not leader:
                return await slots.acquire(function, ask.new, ask.patient)
            if answer := await self._acquire_from(leader, slots, ask):
                status, text = answer
                if status != 200:
                    raise ApiError(status, text.strip())
                return text

    async def _acquire_from(self, leader: str, slots: Slots, ask: api.SlotRequest) -> tuple[int, str] | None:
        """The leader's answer. None if it cannot be reached, hangs, or is replaced before it answers."""
        asking = asyncio.create_task(self._pass_on(leader, *api.acquisition(ask)))
        try:
            while not asking.done() and self._remote_leader(slots) == leader:
                await asyncio.wait([asking], timeout=0.5)
                if not asking.done():
                    await self._check_alive(leader)
        finally:
            await cancel(asking)
        return None if asking.cancelled() else asking.result()

    async def release(self, function: str, address: str, passed_on: bool = False) -> None:
        for slots in self._slots_for(function, address):
            if slots.release(address, function):
                continue
            if leader := self._remote_leader(slots, passed_on):
                await self._notify(leader, *api.release(function, address))

    async def timed_out(self, function: str, address: str, passed_on: bool = False) -> None:
        """Retires the pod in which a request has outlasted its function's timeout, as it may never answer again.

        It comes before the release, so that the slot is not given to the next caller.
        """
        for slots in self._slots_for(function, address):
            slots.timed_out(address)
            self._retire_given_up(slots)
            if leader := self._remote_leader(slots, passed_on):
                await self._notify(leader, *api.timed_out(function, address))

    async def tap(self, function: str, address: str, passed_on: bool = False) -> bool:
        """Whether the address is known."""
        for slots in self._slots_for(function, address):
            leader = self._remote_leader(slots, passed_on)
            if not leader:
                return slots.tap(address, function)
            # The pod may have slots both from here and from the leader.
            renewed = slots.is_leased(address) and slots.tap(address, function)
            return await self._notify(leader, *api.tap(function, address)) or renewed
        return False

    def _slots_for(self, function: str, address: str) -> list[Slots]:
        """By the address first: a function that was deleted, or has moved, still has requests in its old pool."""
        known = [slots for slots in self._slots.values() if slots.has(address)]
        return known or [slots for slots in self._slots.values() if function in slots.pool.functions]

    async def _find(self, ask: api.SlotRequest) -> tuple[Slots, Function]:
        deadline = _monotonic() + CATCH_UP_S
        while True:
            slots = self._slots.get(ask.pool)
            function = slots.pool.functions.get(ask.function) if slots else None
            late = _monotonic() >= deadline
            if slots and function and (late or not ask.is_newer_than(function)):
                return slots, function
            if late and slots:
                hint = did_you_mean(ask.function, slots.pool.functions)
                raise ApiError(500, f"There is no function {ask.function!a} in {ask.pool}.{hint}")
            if late:
                environment = ask.pool.removeprefix(PREFIX)
                hint = did_you_mean(environment, (name.removeprefix(PREFIX) for name in self._slots))
                raise ApiError(500, f"There is no environment {environment!a}, which {ask.function!a} names.{hint}")
            await wait(self._changed, deadline - _monotonic())

    def _remote_leader(self, slots: Slots, passed_on: bool = False) -> str:
        """The leader to pass a call on to, or "" if it is handled here. No call is passed on twice."""
        leader = slots.pool.leader
        if passed_on or slots.is_leader or _monotonic() < self._avoided_until.get(leader, 0):
            return ""
        return leader

    async def _check_alive(self, leader: str) -> None:
        """A start can take long, so only another call can tell a leader that hangs from one that is at work."""
        if leader not in self._checked_at or _monotonic() - self._checked_at[leader] >= PATIENCE_S:
            leaders = {slots.pool.leader for slots in self._slots.values()}
            self._checked_at = {other: at for other, at in self._checked_at.items() if other in leaders}
            self._checked_at[leader] = _monotonic()
            await self._notify(leader, api.TAP, b"[]")

    async def _notify(self, leader: str, path: str, body: bytes) -> bool:
        """Whether the leader took the call. One that is lost is not repeated, as the lease will run out anyway."""
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_S):
                answer = await self._pass_on(leader, path, body)
            return answer is not None and answer[0] == 200
        self._avoid(leader)
        return False

    async def _pass_on(self, leader: str, path: str, body: bytes) -> tuple[int, str] | None:
        if answer := await self._post(leader, path, body):
            return answer
        self._avoid(leader)
        return None

    def _avoid(self, leader: str) -> None:
        if leader not in self._avoided_until:
            log.warning("A pool's leader cannot be reached, so its slots are kept here meanwhile", leader=leader)
        recent = {other: until for other, until in self._avoided_until.items() if until > _monotonic() - 60}
        self._avoided_until = recent | {leader: _monotonic() + AVOID_S}

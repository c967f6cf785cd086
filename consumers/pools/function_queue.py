"""The requests that wait for one function's pods, and the claims that are made on their behalf."""

import asyncio
import itertools
import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from tidebook.consumers.role import Clock
from tidebook.domain.pool.observations import (
    CLAIM_LEASE_S,
    Claim,
    CodeLoad,
    Function,
    PoolMessage,
    Withdrawal,
    WithdrawalReason,
)
from tidebook.infra.fission.executor_api import ApiError

MAX_WAITING, MAX_CLAIMS = 10_000, 500
# As Fission bounds what `ensureCapacity` may have in progress.
MAX_EXTRA = 20


@dataclass(eq=False)
class Waiter:
    turn: "asyncio.Future[str]"
    since: float
    # It takes only a pod that has had no request.
    new: bool


class FunctionQueue:
    def __init__(self, pool: str, names: Iterator[str], report: Callable[[PoolMessage], None], clock: Clock) -> None:
        self._pool, self._names, self._report, self._clock = pool, names, report, clock
        self.waiters: dict[Waiter, None] = {}
        self.leaving: WithdrawalReason = "not_needed"
        self._claims: dict[str, Claim] = {}

    def join(self, waiter: Waiter, function: Function, room: int, per_pod: int, patient: bool) -> None:
        """It may wait if the pods that can still come will have a slot for it."""
        if len(self.waiters) >= MAX_WAITING:
            raise ApiError(429, f"{MAX_WAITING} requests are already waiting for {function.name}.")
        if not patient and len(self.waiters) >= room * (1 if waiter.new else per_pod):
            raise ApiError(429, f"{function.name} is at its cap of {function.max_pods} pods, and all slots are taken.")
        if waiter.new and not function.once_only and len(self._claims) >= MAX_EXTRA:
            raise ApiError(429, f"{MAX_EXTRA} pods of {function.name} are already being started.")
        self.waiters[waiter] = None

    def claim(self, function: Function, loads: Collection[CodeLoad], room: int, per_pod: int) -> None:
        """Makes, renews and withdraws claims, so that there is just one for each pod that the waiters need."""
        now, states = self._clock(), {load.claim: load.state for load in loads}
        for name, claim in list(self._claims.items()):
            if states.get(name) == "serving" or claim.until <= now:
                del self._claims[name]
            elif claim.version != function.version:
                self._withdraw(name)
        others = sum(state == "loading" and name not in self._claims for name, state in states.items())
        new = sum(waiter.new for waiter in self.waiters) if per_pod > 1 else 0
        wanted = min(new + math.ceil((len(self.waiters) - new) / per_pod), room, MAX_CLAIMS) - others
        # A claim whose pod is loading stays on, in case that pod is lost.
        spare = [name for name in reversed(self._claims) if name not in states or not self.waiters]
        for name in spare[: max(0, len(self._claims) - max(0, wanted))]:
            if any(load.direct_at >= self._claims[name].asked_at for load in loads):
                self.leaving = "started_directly"
            self._withdraw(name)
        for name, claim in self._claims.items():
            if abs(now - claim.at) >= CLAIM_LEASE_S / 3:
                self._send(name, replace(claim, at=now))
        while len(self._claims) < wanted:
            first = itertools.islice(self.waiters, len(self._claims) * per_pod, None)
            since = next((waiter.since for waiter in first), now)
            claim = Claim(
                workload=self._pool,
                at=now,
                claim=next(self._names),
                function=function.name,
                version=function.version,
                asked_at=round(since, 3),
                until=round(now + function.start_timeout, 3),
            )
            self._send(claim.claim, claim)
        self.leaving = "not_needed"

    def failed(self, pod: str, load: CodeLoad, others_serve: bool) -> None:
        """Code that has loaded nowhere would only use up more pods, so all who wait for it are told."""
        self._claims.pop(load.claim, None)
        # What follows a semicolon is for the operator, such as a path on this machine.
        failure = "it took too long" if load.failure == "timed_out" else load.failure.partition(";")[0]
        cause = ": ".join(filter(None, (failure, load.said)))
        self._refuse(1 if others_serve else None, ApiError(500, f"{load.function} did not load in {pod}: {cause}"))

    def close(self, refusal: ApiError) -> None:
        self._refuse(None, refusal)
        for name in list(self._claims):
            self._withdraw(name)

    def _refuse(self, count: int | None, refusal: ApiError) -> None:
        for waiter in list(self.waiters)[:count]:
            del self.waiters[waiter]
            if not waiter.turn.done():
                waiter.turn.set_exception(refusal)

    def _send(self, name: str, claim: Claim) -> None:
        self._claims[name] = claim
        self._report(claim)

    def _withdraw(self, name: str) -> None:
        until = self._claims.pop(name).until
        self._report(Withdrawal(workload=self._pool, at=self._clock(), claim=name, until=until, reason=self.leaving))

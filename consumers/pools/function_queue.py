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

MAX_WAITING = 10_000
MAX_CLAIMS = 500
# Fission lets `ensureCapacity` have this many starts in progress.
MAX_EXTRA = 20


@dataclass(eq=False)
class Waiter:
    turn: "asyncio.Future[str]"
    since: float
    # It takes only a pod that has had no request.
    new: bool


class FunctionQueue:
    def __init__(self, pool: str, names: Iterator[str], report: Callable[[PoolMessage], None], clock: Clock) -> None:
        self._pool = pool
        self._names = names
        self._report = report
        self._clock = clock
        # An ordered set, oldest first.
        self.waiters: dict[Waiter, None] = {}
        # The reason that is recorded for the claims that `update_claims` withdraws next.
        self.withdrawal_reason: WithdrawalReason = "not_needed"
        self._claims: dict[str, Claim] = {}

    def join(self, waiter: Waiter, function: Function, room: int, per_pod: int, patient: bool) -> None:
        """A request may wait if the pods that can still come, `room` of them, will have a slot for it."""
        if len(self.waiters) >= MAX_WAITING:
            raise ApiError(429, f"{MAX_WAITING} requests are already waiting for {function.name}.")
        if not patient and len(self.waiters) >= room * (1 if waiter.new else per_pod):
            raise ApiError(429, f"{function.name} is at its cap of {function.max_pods} pods, and all slots are taken.")
        if waiter.new and not function.once_only and len(self._claims) >= MAX_EXTRA:
            raise ApiError(429, f"{MAX_EXTRA} pods of {function.name} are already being started.")
        self.waiters[waiter] = None

    def update_claims(self, function: Function, loads: Collection[CodeLoad], room: int, per_pod: int) -> None:
        """Makes, renews and withdraws claims, so that there is just one for each pod that the waiters need."""
        now = self._clock()
        load_states = {load.claim: load.state for load in loads}
        for name, claim in list(self._claims.items()):
            if load_states.get(name) == "serving" or claim.until <= now:
                del self._claims[name]
            elif claim.version != function.version:
                self._withdraw(name)
        loading_for_others = sum(state == "loading" and name not in self._claims for name, state in load_states.items())
        wanted = min(self._pods_needed(per_pod), room, MAX_CLAIMS) - loading_for_others
        self._withdraw_surplus(max(0, wanted), loads)
        for claim in self._claims.values():
            if abs(now - claim.at) >= CLAIM_LEASE_S / 3:
                self._send(replace(claim, at=now))
        while len(self._claims) < wanted:
            self._send(self._new_claim(function, per_pod, now))
        self.withdrawal_reason = "not_needed"

    def _pods_needed(self, per_pod: int) -> int:
        # A waiter that asks for a new pod needs one to itself. The others share theirs.
        alone = sum(waiter.new for waiter in self.waiters) if per_pod > 1 else 0
        return alone + math.ceil((len(self.waiters) - alone) / per_pod)

    def _withdraw_surplus(self, wanted: int, loads: Collection[CodeLoad]) -> None:
        surplus = len(self._claims) - wanted
        if surplus <= 0:
            return
        # While anyone waits, a claim whose pod is loading stays on, in case that pod is lost.
        with_pod = {load.claim for load in loads}
        spare = [name for name in reversed(self._claims) if name not in with_pod or not self.waiters]
        for name in spare[:surplus]:
            if any(load.direct_at >= self._claims[name].asked_at for load in loads):
                self.withdrawal_reason = "started_directly"
            self._withdraw(name)

    def _new_claim(self, function: Function, per_pod: int, now: float) -> Claim:
        # The claim is dated by the first waiter for whom the earlier claims have no slot.
        unclaimed = itertools.islice(self.waiters, len(self._claims) * per_pod, None)
        asked_at = next((waiter.since for waiter in unclaimed), now)
        return Claim(
            workload=self._pool,
            at=now,
            claim=next(self._names),
            function=function.name,
            version=function.version,
            asked_at=round(asked_at, 3),
            until=round(now + function.start_timeout, 3),
        )

    def failed(self, pod: str, load: CodeLoad, others_serve: bool) -> None:
        """Refuses one waiter, or all if the code has loaded nowhere, as it would only use up more pods."""
        self._claims.pop(load.claim, None)
        # What follows a semicolon is for the operator, such as a path on this machine.
        failure = "it took too long" if load.failure == "timed_out" else load.failure.partition(";")[0]
        cause = ": ".join(filter(None, (failure, load.said)))
        self._refuse(1 if others_serve else None, ApiError(500, f"{load.function} did not load in {pod}: {cause}"))

    def close(self, error: ApiError) -> None:
        self._refuse(None, error)
        for name in list(self._claims):
            self._withdraw(name)

    def _refuse(self, count: int | None, error: ApiError) -> None:
        for waiter in list(self.waiters)[:count]:
            del self.waiters[waiter]
            if not waiter.turn.done():
                waiter.turn.set_exception(error)

    def _send(self, claim: Claim) -> None:
        self._claims[claim.claim] = claim
        self._report(claim)

    def _withdraw(self, name: str) -> None:
        until = self._claims.pop(name).until
        reason = self.withdrawal_reason
        self._report(Withdrawal(workload=self._pool, at=self._clock(), claim=name, until=until, reason=reason))

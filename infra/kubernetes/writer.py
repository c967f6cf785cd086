"""Makes the writes that plans ask for. Several processes may: each write is guarded, and a lost race is no error."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from tidebook.infra.kubernetes.api import ROUTES, STATUSES, Api, Kind, Refused
from tidebook.infra.kubernetes.plan import EVENTS, Plan, Write
from tidebook.infra.kubernetes.targets import Targets
from tidebook.infra.runtime.backoff import Backoff
from tidebook.infra.runtime.outage import Unavailable

log = structlog.get_logger()
# A write is followed by a new plan as soon as its watch shows it. If none comes, it is made again after this.
FIRST_RETRY_S, MAX_RETRY_S = 1, 60
MAX_WAITING_EVENTS = 1000
# Writes that have had no effect for this long are stalled. A lost race is over at once, and a watch that hides the
# outcome is replaced within this time.
STALLED_S = 30


class _Worker(NamedTuple):
    task: asyncio.Task[None]
    replanned: asyncio.Event


class _Failure(NamedTuple):
    since: float
    cause: str


class PlanWriter:
    def __init__(self, api: Api, targets: Targets, up_to: int | None, on_failure: Callable[[str, str], None]) -> None:
        """`up_to` is the least urgent priority that this process writes; None for no writes at all."""
        self._api, self._targets, self._on_failure = api, targets, on_failure
        self._priorities = [priority for priority in (ROUTES, STATUSES) if up_to is not None and priority <= up_to]
        self._plans: dict[str, Plan] = {}
        # A plan has a worker for each priority, so that a route never waits behind a status for the rate limit.
        self._workers: dict[tuple[str, int], _Worker] = {}
        self._events: set[asyncio.Task[str]] = set()
        # The workers whose writes make no progress.
        self._failing: dict[tuple[str, int], _Failure] = {}

    def problem(self) -> str:
        """Empty unless some writes have long been getting nowhere."""
        long_ago = asyncio.get_running_loop().time() - STALLED_S
        stalled = {name: failure.cause for (name, _), failure in self._failing.items() if failure.since <= long_ago}
        if not stalled:
            return ""
        name = min(stalled)
        others = f" and {len(stalled) - 1} more" if len(stalled) > 1 else ""
        return f"Writes make no progress for {name}{others}: {stalled[name]}"

    def submit(self, name: str, plan: Plan | None) -> None:
        """Replaces the workload's plan, and starts or wakes its workers."""
        if plan is None:
            self._plans.pop(name, None)
        else:
            self._plans[name] = plan
        for priority in self._priorities:
            if worker := self._workers.get((name, priority)):
                worker.replanned.set()
            elif self._has_work(name, priority):
                replanned = asyncio.Event()
                task = asyncio.create_task(self._work(name, priority, replanned))
                self._workers[name, priority] = _Worker(task, replanned)

    def record_event(self, event: Write) -> None:
        """Kubernetes Events are a courtesy. The log has the same, so they are not retried."""
        if STATUSES in self._priorities and len(self._events) < MAX_WAITING_EVENTS:
            task = asyncio.create_task(self._write(event, event.priority))
            self._events.add(task)
            task.add_done_callback(self._events.discard)

    async def aclose(self) -> None:
        tasks = [*(worker.task for worker in self._workers.values()), *self._events]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _has_work(self, name: str, priority: int) -> bool:
        plan = self._plans.get(name)
        if plan is None:
            return False
        return any(write.priority == priority for write in plan.writes) or (plan.hand_back and priority == ROUTES)

    async def _work(self, name: str, priority: int, replanned: asyncio.Event) -> None:
        time = asyncio.get_running_loop().time
        backoff = Backoff(FIRST_RETRY_S, MAX_RETRY_S)
        delay_s = backoff.next_delay()
        last_attempt = None
        first_tried_at = 0.0
        while self._has_work(name, priority):
            await self._api.limit.turn(priority)
            replanned.clear()
            # The plan may have changed during the wait.
            plan = self._plans.get(name)
            if plan is None:
                break
            writes = [write for write in plan.writes if write.priority == priority]
            # A write that has had an effect is followed by one to another object, or to a later version of it.
            attempt = [(write.verb, write.kind, write.name, _guard(write)) for write in writes if write.kind != EVENTS]
            if attempt != last_attempt:
                last_attempt = attempt
                first_tried_at = time()
            try:
                failure = await self._write_all(plan, writes, priority)
            except Exception as error:
                # Were this worker to end, nothing would be written for the workload again.
                failure = repr(error)
            if attempt and not failure and time() - first_tried_at >= STALLED_S:
                verb, kind, *_ = attempt[0]
                failure = f"To {verb} its {kind} has no effect that a watch shows. Does something else undo it?"
            self._record_outcome(name, priority, failure, first_tried_at)
            try:
                async with asyncio.timeout(delay_s):
                    await replanned.wait()
            except TimeoutError:
                delay_s = backoff.next_delay()
        del self._workers[name, priority]
        self._record_outcome(name, priority, "", 0)

    def _record_outcome(self, name: str, priority: int, failure: str, first_tried_at: float) -> None:
        since, before = self._failing.pop((name, priority), (first_tried_at, ""))
        if failure:
            self._failing[name, priority] = _Failure(since, failure)
        if failure == before:
            return
        if failure:
            log.warning("A write to the cluster failed, and will be tried again", workload=name, cause=failure)
        causes = (self._failing[name, other].cause for other in self._priorities if (name, other) in self._failing)
        self._on_failure(name, next(causes, ""))

    async def _write_all(self, plan: Plan, writes: list[Write], priority: int) -> str:
        if plan.hand_back and plan.scale_target and priority == ROUTES:
            try:
                await self._targets.edit(
                    plan.scale_target, lambda target: replace(target, replicas=max(1, target.replicas))
                )
            except (Refused, Unavailable) as error:
                return str(error)
        failures = ""
        for index, write in enumerate(writes):
            # The worker has already waited for the first write's turn.
            failure = await self._write(write, priority if index else None)
            failures += failure
            if failure and write.essential:
                break
        return failures

    async def _write(self, write: Write, priority: int | None) -> str:
        """Why it failed; empty if it worked, or if another process got there first."""
        try:
            if write.unless and await self._exists(*write.unless):
                return ""
            manager = None if write.verb == "delete" else "tidebook"
            await self._api.call(
                write.verb, write.kind, write.namespace, write.name, write.body, priority, fieldManager=manager
            )
        except (Refused, Unavailable) as error:
            # To a create, 404 says that the namespace or the kind is missing.
            lost_race = (409,) if write.verb == "create" else (404, 409)
            return "" if isinstance(error, Refused) and error.status in lost_race else str(error)
        return ""

    async def _exists(self, kind: Kind, namespace: str, name: str, uid: str) -> bool:
        try:
            metadata = (await self._api.call("get", kind, namespace, name))["metadata"]
        except Refused as error:
            if error.status == 404:
                return False
            raise
        return metadata["uid"] == uid and "deletionTimestamp" not in metadata


def _guard(write: Write) -> object:
    """The version of the object that the write was planned for."""
    return write.body.get("metadata", {}).get("resourceVersion") if isinstance(write.body, dict) else write.body

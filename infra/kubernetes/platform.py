"""Kubernetes as a platform: it keeps a plan for each autoscaler resource, and has the plans carried out."""

import asyncio
import socket
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from typing import Protocol

import structlog
from aiohttp import ClientResponse
from msgspec import json

from tidebook.domain import overrides
from tidebook.domain import target as targets
from tidebook.domain.autoscaler.reasons import reason
from tidebook.domain.commands import Scale
from tidebook.domain.errors import BadInput
from tidebook.domain.overrides import Override
from tidebook.domain.pool.observations import PREFIX
from tidebook.domain.target import Target, Verdict
from tidebook.infra.fission.environments import SOURCES, Environments
from tidebook.infra.fission.pods import ClusterPods
from tidebook.infra.knative.autoscalers import KnativeAutoscalers
from tidebook.infra.kubernetes import pods, routes, withdrawal
from tidebook.infra.kubernetes.api import ORDERS, URGENT, Api, Kind, Object, Refused
from tidebook.infra.kubernetes.cache import Cache, Informer, NotYet, Source
from tidebook.infra.kubernetes.idle_first import IdleFirst
from tidebook.infra.kubernetes.plain import PlainAutoscalers
from tidebook.infra.kubernetes.plan import ClusterSettings, Context, Plan, event
from tidebook.infra.kubernetes.targets import OVERRIDES, Found, Targets, overrides_of
from tidebook.infra.kubernetes.writer import PlanWriter
from tidebook.infra.platform.base import Platform

log = structlog.get_logger()
PATIENCE_S = 8


class Autoscalers(Protocol):
    """One kind of autoscaler resource."""

    source: Source
    needs: list[Source]

    def plan(self, resource: Object, now: float) -> Plan | None: ...


class KubernetesPlatform(Platform):
    def __init__(self, settings: ClusterSettings, clock: Callable[[], float], writes_up_to: int | None) -> None:
        """`writes_up_to` is the least urgent priority of the planned writes that this process makes."""
        super().__init__()
        self._settings, self._clock = settings, clock
        self._api = Api(settings.api_rate, time.monotonic, read_only=settings.shadow)
        self._cache = Cache(self._api, settings.namespace, self._mark_stale)
        self._targets = Targets(self._api, self._cache)
        self._context = Context(settings, self._cache, self._targets)
        self._idle_first = IdleFirst(self._api, clock)
        self._writer = PlanWriter(self._api, self._targets, writes_up_to, self._note_failure)
        self._environments: Environments | None = None
        self._kinds: list[Autoscalers] = []
        self._plans: dict[str, Plan] = {}
        self._stale: dict[str, None] = {}
        self._essential: list[Informer] = []
        self._cleanup = AsyncExitStack()
        self._has_stale = asyncio.Event()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._complaints: dict[str, str] = {}
        self.tunnel = self._through_api if settings.scrape_through_api else None

    async def open(self) -> None:
        """Returns once every workload is known. Raises BadInput if a right or a resource definition is missing."""
        await self._api.open(self._settings.kubeconfig)
        self._kinds += [PlainAutoscalers(self._context, self._complain)] * self._settings.plain
        if self._settings.knative:
            self._kinds.append(KnativeAutoscalers(self._context, self._complain))
        if self._settings.shadow:
            self._kinds = [kind for kind in self._kinds if await self._is_installed(kind.source)]
            if not self._kinds:
                raise BadInput(
                    "The cluster has neither Knative's PodAutoscalers nor Tidebook's, so there is nothing to shadow."
                )
        self._essential = [self._cache.follow(kind.source, self._mark_stale) for kind in self._kinds]
        self._essential += [self._cache.follow(source) for kind in self._kinds for source in (pods.PODS, *kind.needs)]
        if fission := self._settings.fission:
            self.pool_pods = writer = ClusterPods(self._api, fission, self._clock)
            self._cleanup.push_async_callback(writer.aclose)
            self._environments = Environments(self._context, fission, writer, self._complain, self._clock())
            self._essential += map(self._cache.follow, SOURCES)
        waiting = False
        while not all(informer.listed for informer in self._essential):
            await asyncio.sleep(0.02)
            for error in filter(None, (informer.error for informer in self._essential)):
                if isinstance(error, Refused):
                    raise error
                if not waiting:
                    log.warning(f"{error}. Waiting.")
                waiting = True
        # The targets' kinds are listed only now. One that does not answer must not keep the others waiting.
        give_up_at = time.monotonic() + PATIENCE_S
        while (self._stale or self.inventory.pending) and time.monotonic() < give_up_at:
            self._plan_stale()
            await asyncio.sleep(0.02)
        if self.inventory.pending:
            log.warning(
                "Going on without workloads whose targets cannot be read yet",
                workloads=sorted(self.inventory.pending)[:20],
            )
        self.inventory.lists_all = True

    async def _is_installed(self, source: Source) -> bool:
        try:
            await self._api.call("list", source.kind, self._settings.namespace, limit=1)
        except Refused as error:
            if error.status == 403:
                # A role may well leave out a kind that the cluster lacks.
                with suppress(Refused):
                    await self._api.call("get", source.kind._replace(plural=""))
                    log.warning(f"{error} Those are not shadowed.")
            elif error.status != 404:
                raise
            return False
        return True

    async def run(self, beat: Callable[[], None]) -> None:
        while True:
            self._has_stale.clear()
            self._plan_stale()
            beat()
            with suppress(TimeoutError):
                # Not `wait_for`, which in Python 3.11 can swallow the cancellation that stops this process.
                async with asyncio.timeout(1):
                    await self._has_stale.wait()

    async def check_connection(self, beat: Callable[[str], None]) -> None:
        """A role of its own: while the API server is away, gateways must stay ready on what they last saw."""
        while True:
            self._cache.check()
            beat(self._writer.problem())
            await asyncio.sleep(1)

    async def close(self) -> None:
        for timer in self._timers.values():
            timer.cancel()
        for task in self._cache.tasks:
            task.cancel()
        await asyncio.gather(*self._cache.tasks, return_exceptions=True)
        await self._writer.aclose()
        await self._idle_first.aclose()
        await self._cleanup.aclose()
        await self._api.aclose()

    def _mark_stale(self, name: str) -> None:
        self._stale[name] = None
        self._has_stale.set()

    def _note_failure(self, name: str, failure: str) -> None:
        self._context.failures.pop(name, None)
        self._context.failures |= {name: failure} if failure else {}
        if name in self.inventory.pools:
            self._mark_stale(name)

    def _plan_stale(self) -> None:
        stale, self._stale = self._stale, {}
        for name in stale:
            self.inventory.pending.discard(name)
            try:
                with self._cache.reading_for(name):
                    self._adopt(name, self._plan(name))
            except NotYet:
                self.inventory.pending.add(name)
            except Exception:
                self.inventory.pending.add(name)
                # One resource that we cannot make sense of must not stop the others.
                log.exception("Could not read a workload", workload=name)

    def _plan(self, name: str) -> Plan | None:
        if self._environments and name.startswith(PREFIX):
            return self._environments.plan(name)
        found = [(kind, self._cache.get(kind.source, *name.split("/"))) for kind in self._kinds]
        plans = [plan for kind, resource in found if resource and (plan := kind.plan(resource, self._clock()))]
        for shadowed in plans[:-1]:
            self._complain(shadowed.owner, "A Knative revision has the same name, so this resource is not served.")
        return plans[-1] if plans else None

    def _adopt(self, name: str, plan: Plan | None) -> None:
        if timer := self._timers.pop(name, None):
            timer.cancel()
        if plan is None:
            self._plans.pop(name, None)
            self._context.last_good.pop(name, None)
        else:
            self._plans[name] = plan
            if plan.again_at and (wait := plan.again_at - self._clock()) > 0:
                self._timers[name] = asyncio.get_running_loop().call_later(wait, self._mark_stale, name)
        self._writer.carry_out(name, plan)
        if (found := (plan.workload or plan.pool) if plan else None) or self.inventory.find(name):
            self.inventory.update(name, found)

    def _complain(self, about: Object, message: str) -> None:
        metadata = about["metadata"]
        if self._complaints.get(metadata["uid"]) != message:
            self._complaints[metadata["uid"]] = message
            log.warning(message, resource="{namespace}/{name}".format(**metadata))
            self._writer.tell(
                event(about, metadata["resourceVersion"], "BadSettings", message, self._clock(), warning=True)
            )

    def _through_api(self, address: str, path: str) -> AbstractAsyncContextManager[ClientResponse]:
        namespace, _, pod = address.partition("/")
        return self._api.request("get", pods.PODS.kind, namespace, f"{pod}/proxy{path}", None, timeout=10)

    def _found(self, name: str) -> Found:
        if (plan := self._plans.get(name)) is None or plan.found is None:
            raise BadInput(f"The cluster no longer has a target for {name}.")
        return plan.found

    def full_host(self, host: str, caller: str | None) -> str:
        """A Service's bare name means the one in the caller's own namespace."""
        namespace = pods.namespace_at(self._cache, caller) if caller and "." not in host else None
        return f"{host}.{namespace}" if namespace else host

    async def wait_until_unrouted(self, gateway: socket.socket) -> None:
        if any(workload.hosts for workload in self.inventory.workloads.values()) and not self._settings.shadow:
            await withdrawal.wait_until_unrouted(self._context, gateway)

    async def turn(self, urgent: bool) -> None:
        await self._api.limit.turn(URGENT if urgent else ORDERS)

    async def apply(self, command: Scale) -> Verdict:
        name, verdicts = command.workload, []

        def judge(target: Target) -> Target:
            verdicts.append((target.replicas, verdict := targets.apply(command, target, self._clock())))
            return verdict.target

        found, plan = self._found(name), self._plans[name]
        if 0 < (replicas := judge(found.target).replicas) < found.target.replicas and plan.workload:
            gateways = routes.gateways(self._context, "admin") if plan.workload.hosts else []
            await self._idle_first.mark(plan.workload, plan.pods, replicas, gateways)
        await self._targets.edit(self._found(name), judge, paid=True)
        before, verdict = verdicts[-1]
        if verdict.target.replicas != before and (standing := command.shown_status):
            message = f"Scaled from {before} to {verdict.target.replicas}, because of {reason(standing.scale_reason)}."
            failed = standing.scale_reason == "activation_timeout"
            causes = dict.fromkeys(plan.workload.problems.values() if plan.workload and failed else ())
            unique, code = "{}-{}".format(*command.fence), "ActivationTimedOut" if failed else "Scaled"
            self._writer.tell(event(plan.owner, unique, code, " ".join([message, *causes]), self._clock(), failed))
        return verdict

    async def wake(self, name: str, mark: str) -> None:
        await self._targets.edit(self._found(name), lambda target: targets.wake(target, mark, self._clock()))

    async def add_override(self, name: str, override: Override) -> None:
        self._found(name)
        namespace, _, short = name.partition("/")
        kind = Kind(self._plans[name].owner["apiVersion"], "podautoscalers")
        for tries_left in reversed(range(10)):
            owner = await self._api.call("get", kind, namespace, short)
            annotations = {OVERRIDES: json.encode(overrides.add(overrides_of(owner), override)).decode()}
            body = {"metadata": {"annotations": annotations, "resourceVersion": owner["metadata"]["resourceVersion"]}}
            try:
                await self._api.call("patch", kind, namespace, short, body, URGENT, fieldManager="tidebook")
                return
            except Refused as error:
                if error.status != 409 or not tries_left:
                    raise

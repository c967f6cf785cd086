"""Kubernetes as a platform. It keeps a plan for each autoscaler resource, and hands the plans to the writer."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from typing import Protocol

import structlog
from aiohttp import ClientResponse
from msgspec import json
from msgspec.structs import replace

from tidebook.domain import overrides
from tidebook.domain import target as target_rules
from tidebook.domain.autoscaler.reasons import reason
from tidebook.domain.autoscaler.signal import Signal
from tidebook.domain.commands import Scale
from tidebook.domain.errors import BadInput
from tidebook.domain.overrides import Override
from tidebook.domain.pool.observations import PREFIX
from tidebook.domain.target import Target, Verdict
from tidebook.infra.fission.environments import Environments
from tidebook.infra.fission.pods import ClusterPods
from tidebook.infra.fission.sources import SOURCES
from tidebook.infra.knative.autoscalers import KnativeAutoscalers
from tidebook.infra.kubernetes import admission, gateway_drain, hpas, peers, pods, routes
from tidebook.infra.kubernetes.api import ORDERS, STATUSES, URGENT, Api, Kind, Object, Refused, full_name
from tidebook.infra.kubernetes.autoscalers import TidebookAutoscalers
from tidebook.infra.kubernetes.cache import Cache, Informer, NotSynced, Source
from tidebook.infra.kubernetes.deletion_cost import DeletionCosts
from tidebook.infra.kubernetes.metrics_apis import MetricsApis
from tidebook.infra.kubernetes.network_policies import NetworkPolicies
from tidebook.infra.kubernetes.plan import ClusterSettings, Context, Plan, event
from tidebook.infra.kubernetes.targets import OVERRIDES, ScaleTarget, Targets, overrides_of
from tidebook.infra.kubernetes.writer import PlanWriter
from tidebook.infra.platform.base import Platform
from tidebook.infra.platform.inventory import Entry
from tidebook.infra.platform.workloads import Workload
from tidebook.infra.signals.reading import NoData, Reading
from tidebook.infra.signals.sources import Source as SignalSource

log = structlog.get_logger()
# At start, the workloads' targets get this long to be listed.
TARGET_SYNC_TIMEOUT_S = 8
_POLL_S = 0.02
_MAX_OVERRIDE_ATTEMPTS = 10
_MOST_WARNINGS = 10_000


class Autoscalers(Protocol):
    """Makes the plans for one kind of autoscaler resource. `needs` lists the other kinds that they read."""

    source: Source
    needs: list[Source]

    def plan(self, resource: Object, now: float) -> Plan | None: ...


async def _wait_until_listed(informers: list[Informer]) -> None:
    """Waits through an outage, but raises if the server refuses any kind. The error names all that it refuses."""
    has_warned = False
    while waiting := [each for each in informers if not (each.listed or isinstance(each.error, Refused))]:
        for informer in waiting:
            if informer.error and not has_warned:
                log.warning(f"{informer.error}. Waiting.")
                has_warned = True
        await asyncio.sleep(_POLL_S)
    refusals = {str(informer.error) for informer in informers if isinstance(informer.error, Refused)}
    if refusals:
        raise BadInput("\n".join(sorted(refusals)))


class KubernetesPlatform(Platform):
    has_short_hosts = True

    def __init__(self, settings: ClusterSettings, clock: Callable[[], float], writes_up_to: int | None) -> None:
        """`writes_up_to` is the least urgent priority of the planned writes that this process makes."""
        super().__init__()
        self._settings, self._clock = settings, clock
        self._api = Api(settings.api_rate, time.monotonic, read_only=settings.shadow)
        self._cache = Cache(self._api, settings.namespace, self._mark_stale)
        self._targets = Targets(self._api, self._cache)
        self.context = Context(settings, self._cache, self._targets, self.inventory)
        self._metrics = MetricsApis(self._api, clock, all_namespaces=settings.namespace is None)
        self._deletion_costs = DeletionCosts(self._api, clock)
        self._writer = PlanWriter(self._api, self._targets, writes_up_to, self._note_failure)
        self._scales = writes_up_to == STATUSES and not settings.shadow
        self._environments: Environments | None = None
        self._policies: NetworkPolicies | None = None
        self._kinds: list[Autoscalers] = []
        self._hpas: hpas.Hpas | None = None
        self._hpa_informers: list[Informer] = []
        self._plans: dict[str, Plan] = {}
        # The names to plan again, as a set that keeps its order.
        self._stale: dict[str, None] = {}
        self._cleanup = AsyncExitStack()
        self._has_stale = asyncio.Event()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        # The last warning about each resource, by UID, so that none is repeated.
        self._warnings: dict[str, str] = {}
        self.tunnel = self._through_api if settings.scrape_through_api else None
        self.inventory.sources = settings.sources

    def set_sources(self, sources: Mapping[str, SignalSource]) -> None:
        """Plans every resource again, as one may name a source that has come or gone."""
        self.inventory.sources = sources
        for name in self._plans:
            self._mark_stale(name)

    async def open(self) -> None:
        """Returns once every workload is known. Raises BadInput if a right or a resource definition is missing."""
        await self._api.open(self._settings.kubeconfig)
        if self._scales:
            self._cache.tasks.append(asyncio.create_task(self._api.keep_warm()))
        self._kinds = await self._served_kinds()
        if self._settings.shadow:
            await self._find_what_to_shadow()
        informers = [self._cache.follow(kind.source, self._mark_stale) for kind in self._kinds] + self._hpa_informers
        for kind in self._kinds:
            informers += map(self._cache.follow, (pods.PODS, *kind.needs))
        if fission := self._settings.fission:
            cluster_pods = ClusterPods(self._api, fission, self._clock)
            self._cleanup.push_async_callback(cluster_pods.aclose)
            self.pool_pods = cluster_pods
            self._environments = Environments(self.context, fission, cluster_pods, self._warn, self._clock())
            informers += map(self._cache.follow, SOURCES)
        await _wait_until_listed(informers)
        await self._make_first_plans()
        self.inventory.lists_all = True

    async def _served_kinds(self) -> list[Autoscalers]:
        kinds: list[Autoscalers] = []
        if self._settings.plain:
            # The gateways enforce the policies, and the writer of statuses says what they come to.
            if self._scales or (self._settings.gateway and not self._settings.shadow):
                self._policies = NetworkPolicies(self._cache, self._settings.namespace)
            if not self._settings.shadow:
                self.context.rivals.append(admission.HPAS)
                if not self._settings.slices_only and await self._is_installed(admission.SCALED_OBJECTS):
                    self.context.rivals.append(admission.SCALED_OBJECTS)
            kinds.append(TidebookAutoscalers(self.context, self._warn, self._policies))
        if self._settings.knative:
            kinds.append(KnativeAutoscalers(self.context, self._warn))
        return kinds

    async def _find_what_to_shadow(self) -> None:
        asked = [kind.source for kind in self._kinds] + [hpas.HPAS, hpas.SCALED_OBJECTS]
        sources = [source for source in asked if await self._is_installed(source)]
        if not sources:
            kinds = ", ".join(str(source.kind) for source in asked)
            raise BadInput(f"There is nothing to shadow. The cluster lacks these, or the right to list them: {kinds}.")
        log.info("Shadowing", kinds=",".join(str(source.kind) for source in sources))
        self._kinds = [kind for kind in self._kinds if kind.source in sources]
        if recorded := [source for source in sources if source in (hpas.HPAS, hpas.SCALED_OBJECTS)]:
            self._hpas = hpas.Hpas(self.context, recorded, self._mark_stale, self._warn)
            self._hpa_informers = [self._cache.follow(source, self._mark_stale) for source in recorded]

    async def _make_first_plans(self) -> None:
        """Planning starts the informers of the targets' kinds. One that does not answer must not hold up the rest."""
        give_up_at = time.monotonic() + TARGET_SYNC_TIMEOUT_S
        while self._stale or self.inventory.pending:
            self._plan_stale()
            if time.monotonic() >= give_up_at and not self._awaits_built_in_targets():
                break
            await asyncio.sleep(_POLL_S)
        if self.inventory.pending:
            log.warning(
                "Going on without workloads whose targets cannot be read yet",
                workloads=sorted(self.inventory.pending)[:20],
            )

    def _awaits_built_in_targets(self) -> bool:
        """Those are only ever slow. A gateway that went on without them would be ready, and answer 404 to everyone."""
        return any(
            kind.api_version == "apps/v1" and not informer.listed and not isinstance(informer.error, Refused)
            for (kind, _, _), informer in self._cache.informers.items()
        )

    async def _is_installed(self, source: Source) -> bool:
        try:
            await self._api.call("list", source.kind, self._settings.namespace, limit=1)
        except Refused as error:
            if error.status == 403:
                # The server refuses before it looks whether there is such a kind.
                log.warning(f"{error} If the cluster has any, they are not seen.")
            elif error.status != 404:
                raise
            return False
        return True

    async def run(self, beat: Callable[[], None]) -> None:
        while True:
            self._has_stale.clear()
            self._note_outage()
            self._plan_stale()
            beat()
            if self._hpas and not self.inventory.workloads:
                await asyncio.sleep(self._hpas.batch_s)
            with suppress(TimeoutError):
                # Not `wait_for`, which in Python 3.11 can swallow the cancellation that stops this process.
                async with asyncio.timeout(1):
                    await self._has_stale.wait()

    def _note_outage(self) -> None:
        """An HPA's status stands until it changes, so the record must say when a change would not be seen."""
        is_watching = not any(informer.error for informer in self._hpa_informers)
        if self._hpas and self._hpas.is_watching != is_watching:
            self._hpas.is_watching = is_watching
            self._stale |= dict.fromkeys(self.inventory.hpas)

    async def check_connection(self, beat: Callable[[str], None]) -> None:
        """Runs as a role of its own, so that gateways stay ready on their cache while the API server is away."""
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
        await self._deletion_costs.aclose()
        await self._metrics.aclose()
        await self._cleanup.aclose()
        await self._api.aclose()

    def _mark_stale(self, name: str) -> None:
        self._stale[name] = None
        self._has_stale.set()

    def _note_failure(self, name: str, failure: str) -> None:
        if failure:
            self.context.failures[name] = failure
        else:
            self.context.failures.pop(name, None)
        if name in self.inventory.pools:
            self._mark_stale(name)

    def _plan_stale(self) -> None:
        stale, self._stale = self._stale, {}
        for name in stale:
            self.inventory.pending.discard(name)
            try:
                with self._cache.reading_for(name):
                    self._store_plan(name, self._plan(name))
            except NotSynced:
                self.inventory.pending.add(name)
            except Exception:
                self.inventory.pending.add(name)
                # One resource that we cannot make sense of must not stop the others.
                log.exception("Could not read a workload", workload=name)

    def _plan(self, name: str) -> Plan | None:
        if self._environments and name.startswith(PREFIX):
            return self._environments.plan(name)
        resources = [self._cache.get(kind.source, *name.split("/")) for kind in self._kinds]
        plans = []
        for kind, resource in zip(self._kinds, resources, strict=True):
            plan = kind.plan(resource, self._clock()) if resource else None
            if plan:
                plans.append(plan)
        for displaced in plans[:-1]:
            self._warn(displaced.owner, "A Knative revision has the same name, so this resource is not served.")
        return plans[-1] if plans else None

    def _store_plan(self, name: str, plan: Plan | None) -> None:
        if timer := self._timers.pop(name, None):
            timer.cancel()
        if plan is None:
            self._plans.pop(name, None)
            self.context.last_good.pop(name, None)
            self.context.last_good_specs.pop(name, None)
        else:
            self._plans[name] = plan
            delay_s = plan.requeue_at - self._clock() if plan.requeue_at else 0
            if delay_s > 0:
                self._timers[name] = asyncio.get_running_loop().call_later(delay_s, self._mark_stale, name)
        if plan and self._settings.slices_only:
            plan.writes = [write for write in plan.writes if (write.verb, write.kind) == ("patch", routes.SLICES.kind)]
        self._writer.submit(name, plan)
        if self._policies and self._settings.gateway:
            if plan and plan.workload and plan.isolation:
                plan.workload = replace(plan.workload, callers=self._policies.callers(name, plan.isolation.rules))
            else:
                self._policies.release(name)
        entry: Entry | None = (plan.workload or plan.pool) if plan else None
        if self._hpas:
            entry = self._hpas.find(name, is_taken=entry is not None) or entry
        if entry or self.inventory.find(name):
            self.inventory.update(name, entry)
        if self._hpas:
            self._cache.touch(("planned", name))

    def _warn(self, about: Object, message: str) -> None:
        metadata = about["metadata"]
        if self._warnings.get(metadata["uid"]) != message:
            self._warnings[metadata["uid"]] = message
            if len(self._warnings) > _MOST_WARNINGS:
                del self._warnings[next(iter(self._warnings))]
            log.warning(message, resource=full_name(about))
            if self._settings.shadow:
                return
            self._writer.record_event(
                event(about, metadata["resourceVersion"], "BadSettings", message, self._clock(), warning=True)
            )

    def _through_api(self, address: str, path: str) -> AbstractAsyncContextManager[ClientResponse]:
        namespace, _, pod = address.partition("/")
        return self._api.request("get", pods.PODS.kind, namespace, f"{pod}/proxy{path}", None, timeout=10)

    def _scale_target(self, name: str) -> ScaleTarget:
        plan = self._plans.get(name)
        if plan is None or plan.scale_target is None:
            raise BadInput(f"The cluster no longer has a target for {name}.")
        return plan.scale_target

    def autoscaler_kind(self, name: str) -> Kind | None:
        """The kind of the resource that declares a workload: Tidebook's PodAutoscaler or Knative's."""
        plan = self._plans.get(name)
        return Kind(plan.owner["apiVersion"], "podautoscalers") if plan else None

    def full_host(self, host: str, caller: str | None) -> str:
        """A Service's bare name means the one in the caller's own namespace."""
        namespace = pods.namespace_at(self._cache, caller) if caller and "." not in host else None
        return f"{host}.{namespace}" if namespace else host

    def gateways(self, own_address: str) -> list[str] | None:
        return routes.peer_ports(self.context)

    async def wait_until_unrouted(self, ip: str, port: int) -> None:
        if any(workload.hosts for workload in self.inventory.workloads.values()) and not self._settings.shadow:
            await gateway_drain.wait_until_unrouted(self.context, ip, port)

    async def turn(self, urgent: bool) -> None:
        await self._api.limit.turn(URGENT if urgent else ORDERS)

    async def read_signal(self, workload: Workload, signal: Signal) -> Reading:
        plan = self._plans.get(workload.name)
        if plan is None or plan.scale_target is None:
            raise NoData("the cluster no longer has its target")
        namespace = plan.owner["metadata"]["namespace"]
        return await self._metrics.read(signal, namespace, plan.scale_target.object["selector"], plan.pods)

    async def apply(self, command: Scale) -> Verdict:
        current = self._scale_target(command.workload).target
        plan = self._plans[command.workload]
        verdict = target_rules.apply(command, current, self._clock())
        if 0 < verdict.target.replicas < current.replicas and plan.workload and plan.workload.settings.serves:
            gateways = peers.gateway_pods(self.context) if plan.workload.hosts else set()
            await self._deletion_costs.mark(plan.workload, plan.pods, verdict.target.replicas, gateways)

        def change(target: Target) -> Target:
            """Is called again after each conflict, so the last call is the one that was written."""
            nonlocal current, verdict
            current = target
            verdict = target_rules.apply(command, target, self._clock())
            return verdict.target

        # Marking the pods takes time, so the target is read again.
        await self._targets.edit(self._scale_target(command.workload), change, has_turn=True)
        self._record_scaled(plan, command, current.replicas, verdict.target.replicas)
        return verdict

    def _record_scaled(self, plan: Plan, command: Scale, before: int, after: int) -> None:
        if after == before or not command.shown_status:
            return
        scale_reason = command.shown_status.scale_reason
        sentences = [f"Scaled from {before} to {after}, because of {reason(scale_reason)}."]
        timed_out = scale_reason == "activation_timeout"
        if timed_out and plan.workload:
            sentences += dict.fromkeys(plan.workload.problems.values())
        code = "ActivationTimedOut" if timed_out else "Scaled"
        unique = "{}-{}".format(*command.fence)
        self._writer.record_event(event(plan.owner, unique, code, " ".join(sentences), self._clock(), timed_out))

    async def wake(self, name: str, mark: str) -> None:
        await self._targets.edit(
            self._scale_target(name), lambda target: target_rules.wake(target, mark, self._clock())
        )

    async def add_override(self, name: str, override: Override) -> None:
        self._scale_target(name)  # Raises if the workload is gone.
        namespace, _, short = name.partition("/")
        kind = Kind(self._plans[name].owner["apiVersion"], "podautoscalers")
        for tries_left in reversed(range(_MAX_OVERRIDE_ATTEMPTS)):
            owner = await self._api.call("get", kind, namespace, short)
            annotations = {OVERRIDES: json.encode(overrides.add(overrides_of(owner), override)).decode()}
            body = {"metadata": {"annotations": annotations, "resourceVersion": owner["metadata"]["resourceVersion"]}}
            try:
                await self._api.call("patch", kind, namespace, short, body, URGENT, fieldManager="tidebook")
                return
            except Refused as error:
                if error.status != 409 or not tries_left:
                    raise

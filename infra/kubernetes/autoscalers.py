"""Plans for Tidebook's own PodAutoscaler resource, which needs no Knative: its workload, Service and status."""

from collections.abc import Callable
from datetime import datetime

from msgspec.structs import replace

from tidebook.domain.autoscaler import setting_keys
from tidebook.domain.autoscaler.events import ShownStatus
from tidebook.domain.autoscaler.phases import Phase
from tidebook.domain.autoscaler.reasons import reason
from tidebook.domain.autoscaler.registry import policy_named
from tidebook.domain.errors import BadInput
from tidebook.domain.overrides import Override, in_force
from tidebook.infra.kubernetes import admission, pods, routes
from tidebook.infra.kubernetes.admission import AUTOSCALERS, FINALIZER, HPAS, NotAccepted
from tidebook.infra.kubernetes.api import ROUTES, Object, Refused, full_name
from tidebook.infra.kubernetes.plan import SERVICES, Context, Plan, condition, event, problems, timestamp
from tidebook.infra.kubernetes.routes import ServiceSpec
from tidebook.infra.kubernetes.targets import ScaleTarget
from tidebook.infra.platform.workloads import MetricSource, Workload

# The deletion of a resource waits at most this long for a pod to become ready.
HAND_BACK_S = 120
_CONTESTED = "Something else keeps changing the replica count. If it is Argo CD or Flux, tell it to ignore that field."


class TidebookAutoscalers:
    source = AUTOSCALERS

    def __init__(self, context: Context, warn: Callable[[Object, str], None]) -> None:
        self._context, self._warn = context, warn
        self._cache = context.cache
        self._shadow = context.settings.shadow
        routing = [SERVICES, routes.SLICES, routes.ENDPOINTS, routes.gateway_source(context)]
        self.needs = [] if self._shadow else [HPAS, *routing]

    def plan(self, resource: Object, now: float) -> Plan | None:
        plan = Plan(resource)
        metadata = resource["metadata"]
        service = None
        if not self._shadow:
            service = self._cache.get(SERVICES, metadata["namespace"], admission.service_name(resource))
        wanted_service = _wanted_service(resource, service)
        finalizers = metadata.get("finalizers", [])
        served = FINALIZER in finalizers and not self._shadow
        try:
            scale_target = plan.scale_target = self._find_target(plan)
            workload = self._workload(plan, scale_target, wanted_service, service)
            workload, refusal = self._admit(workload, resource, scale_target, service)
            # Once its Service carries traffic, no refusal may stop that.
            plan.workload = workload if served or not refusal else None
        except NotAccepted as error:
            refusal = error
        if self._shadow:
            if refusal:
                self._warn(resource, f"Not shadowed: {refusal}")
            return plan
        if "deletionTimestamp" in metadata:
            return self._hand_back(plan, service, now) if served else None
        if plan.workload and not served:
            plan.patch(AUTOSCALERS.kind, resource, {"metadata": {"finalizers": [*finalizers, FINALIZER]}}, ROUTES)
            return plan
        mode = None
        if plan.workload and not admission.check_service(resource, service):
            # With no other source of load, the gateway has to see every request.
            proxy = workload.scaled and (scale_target.target.mode == "Proxy" or workload.load_from == "gateway")
            mode = routes.route(self._context, plan, wanted_service, service, proxy)
            plan.workload = replace(workload, proxying=mode == "Proxy")
        self._plan_status(plan, refusal, mode, now)
        return plan

    def _find_target(self, plan: Plan) -> ScaleTarget:
        """Also puts the target's pods into the plan."""
        reference = plan.owner["spec"]["target"]
        try:
            scale_target = self._context.targets.find(plan.owner, reference)
        except BadInput as error:
            raise NotAccepted("MissingRight" if isinstance(error, Refused) else "NoTarget", error) from None
        selector = scale_target.object["selector"]
        if selector is None:
            message = f"The {reference['kind']} {reference['name']} does not say which pods are its own."
            raise NotAccepted("NoSelector", message)
        plan.pods = pods.selected(self._cache, plan.owner["metadata"]["namespace"], selector)
        return scale_target

    def _workload(
        self, plan: Plan, scale_target: ScaleTarget, wanted_service: ServiceSpec, service: Object | None
    ) -> Workload:
        name = full_name(plan.owner)
        metrics = plan.owner["spec"].get("metrics")
        metrics_port = (metrics or {}).get("port", wanted_service.pod_port)
        host = admission.service_host(plan.owner)
        full_host = f"{host}.svc.{self._context.settings.cluster_domain}"
        hosts = [host, f"{host}.svc", full_host]
        ip = service["spec"].get("clusterIP") if service else None
        if ip:
            hosts.append(pods.url_host(ip))
        return Workload(
            name=name,
            settings=self._context.last_good.get(name) or setting_keys.parse({}),
            hosts=(*hosts, *plan.owner["spec"].get("hosts", ())),
            load_from="pods" if metrics else "gateway",
            executor="shadow" if self._shadow else "cluster",
            target=scale_target.target,
            overrides=scale_target.overrides,
            established=True,
            ready=self._context.ready_pods(plan.pods, wanted_service.pod_port, metrics_port),
            problems=problems(scale_target, plan.pods),
            service_address=ip and pods.address(ip, wanted_service.port["port"]),
            service_host=full_host,
        )

    def _admit(
        self, workload: Workload, resource: Object, scale_target: ScaleTarget, service: Object | None
    ) -> tuple[Workload, NotAccepted | None]:
        """The workload without whatever it may not have, and the most serious of the reasons."""
        workload, refusal = self._configure(workload, resource["spec"])
        if taken := admission.taken_hosts(self._cache, resource):
            workload = replace(workload, hosts=tuple(host for host in workload.hosts if host not in taken))
            host = min(taken)
            refusal = NotAccepted("HostTaken", f"The PodAutoscaler {taken[host]} already has the host {host}.")
        if self._shadow:
            return workload, refusal
        unscalable = (
            admission.check_target(self._cache, resource)
            or admission.check_protocol(resource, scale_target)
            or admission.check_service(resource, service)
            or admission.check_reachable(service)
        )
        if unscalable:
            return replace(workload, scaled=False), unscalable
        return workload, refusal

    def _configure(self, workload: Workload, spec: Object) -> tuple[Workload, NotAccepted | None]:
        own_settings = {key: str(value) for key, value in spec.get("settings", {}).items()}
        metrics = spec.get("metrics")
        source = _metric_source(metrics)
        try:
            if not metrics:
                burst_capacity = own_settings.setdefault("target-burst-capacity", "-1")
                if self._shadow or burst_capacity != "-1":
                    raise BadInput("spec.metrics is needed for a shadow, and for any target-burst-capacity but -1.")
            settings = setting_keys.parse({**self._context.settings.defaults, **own_settings})
            policy_named(settings.policy)
            if source:
                source.check(settings)
        except BadInput as error:
            return replace(workload, settings_valid=False, metrics=source), NotAccepted("BadSettings", error)
        self._context.last_good[workload.name] = settings
        return replace(workload, settings=settings, metrics=source), None

    def _hand_back(self, plan: Plan, service: Object | None, now: float) -> Plan:
        """Before the resource is deleted, leaves its workload with a pod, behind an ordinary Service."""
        scale_target = plan.scale_target
        metadata = plan.owner["metadata"]
        labels = None
        if plan.workload and scale_target:
            plan.workload = replace(plan.workload, scaled=False)
            plan.hand_back = not scale_target.target.replicas
            labels = scale_target.object["selector"].get("matchLabels") or scale_target.object["pod_labels"]
            # The gateway stays in the path until that pod is ready, but not for ever: it may never be.
            give_up_at = datetime.fromisoformat(metadata["deletionTimestamp"]).timestamp() + HAND_BACK_S
            if plan.hand_back or (not plan.workload.ready and now < give_up_at):
                plan.requeue_at = give_up_at
                return plan
        is_done = True
        if service and routes.is_ours(service, plan.owner):
            is_done = routes.hand_back(self._context, plan, service, labels)
        if is_done:
            others = [name for name in metadata["finalizers"] if name != FINALIZER]
            plan.patch(AUTOSCALERS.kind, plan.owner, {"metadata": {"finalizers": others}}, ROUTES)
        return plan

    def _plan_status(self, plan: Plan, refusal: NotAccepted | None, mode: str | None, now: float) -> None:
        conditions = [condition("Accepted", not refusal, refusal.code if refusal else "Accepted", str(refusal or ""))]
        # In a merge patch, None removes a field that no longer applies.
        fields: Object = dict.fromkeys(("phase", "desiredReplicas", "readyReplicas", "mode", "reason"))
        workload = plan.workload
        if workload and workload.target:
            target = workload.target
            fields |= {"desiredReplicas": target.replicas, "readyReplicas": len(workload.ready), "mode": mode}
            override = in_force(target.overrides, now)
            conditions += [self._routed(mode), _overridden(override)]
            plan.requeue_at = override.until if override else None
            shown = target.shown_status
            if workload.scaled and shown:
                fields |= {"phase": shown.phase.value, "reason": reason(shown.scale_reason)}
                conditions += [_active(shown, workload), _contested(shown)]
        earlier_writes = len(plan.writes)
        plan.set_status(AUTOSCALERS.kind, fields, conditions, now)
        status_changes = len(plan.writes) > earlier_writes
        if refusal and status_changes:
            unique = f"{refusal.code.lower()}-{plan.owner['metadata']['generation']}"
            plan.writes.append(event(plan.owner, unique, refusal.code, str(refusal), now, warning=True))

    def _routed(self, mode: str | None) -> Object:
        if not mode:
            return condition("Routed", False, "Pending")
        if mode == "Proxy" or routes.gateways(self._context, "http"):
            return condition("Routed", True, mode)
        message = f"No gateway is ready behind the Service {self._context.settings.gateway_service}."
        return condition("Routed", False, mode, message)


def _overridden(override: Override | None) -> Object:
    if override is None:
        return condition("Overridden", False, "None")
    message = f"Until {timestamp(override.until)}, by {override.who}: {override.why}"
    return condition("Overridden", True, override.action.title(), message)


def _active(shown: ShownStatus, workload: Workload) -> Object:
    active = {Phase.ACTIVE: True, Phase.INACTIVE: False}.get(shown.phase)
    causes = "; ".join(dict.fromkeys(workload.problems.values()))[:1000]
    return condition("Active", active, shown.phase_reason, "" if active else causes)


def _contested(shown: ShownStatus) -> Object:
    if shown.contested:
        return condition("Contested", True, "Reverted", _CONTESTED)
    return condition("Contested", False, "None")


def _wanted_service(resource: Object, service: Object | None) -> ServiceSpec:
    """A Service that is taken over keeps its port, with its name and node port, unless another is asked for."""
    spec = resource["spec"]
    ports = service["spec"].get("ports") if service else None
    port = ports[0] if ports else {"name": "http", "port": 80}
    numbers = {"port": spec.get("service", {}).get("port", port["port"]), "targetPort": spec["port"]}
    return ServiceSpec(admission.service_name(resource), port | numbers)


def _metric_source(metrics: Object | None) -> MetricSource | None:
    if not metrics or metrics["format"] == "external":
        return None
    return MetricSource(
        format=metrics["format"],
        path=metrics["path"],
        concurrency=tuple(metrics.get("concurrency", ())),
        requests=tuple(metrics.get("requests", ())),
    )

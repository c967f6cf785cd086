"""Plans for Tidebook's own PodAutoscaler resource, which needs no Knative: its workload, Service and status."""

from collections.abc import Callable, Collection
from datetime import datetime

from msgspec.structs import replace

from tidebook.domain.autoscaler.events import ShownStatus
from tidebook.domain.autoscaler.phases import Phase
from tidebook.domain.autoscaler.reasons import reason
from tidebook.domain.errors import BadInput
from tidebook.domain.overrides import Override, in_force
from tidebook.infra.http.addresses import host_port, url_host
from tidebook.infra.kubernetes import admission, hosts, pods, reachability, routes, scaling_spec
from tidebook.infra.kubernetes.admission import AUTOSCALERS, FINALIZER, NotAccepted
from tidebook.infra.kubernetes.api import ROUTES, Object, Refused, full_name
from tidebook.infra.kubernetes.network_policies import NetworkPolicies
from tidebook.infra.kubernetes.plan import SERVICES, Context, Plan, condition, event, problems, timestamp
from tidebook.infra.kubernetes.routes import ServiceSpec
from tidebook.infra.kubernetes.scaling_spec import LAST_ACCEPTED, Scaling, ScalingSpec, has_port
from tidebook.infra.kubernetes.targets import ScaleTarget
from tidebook.infra.platform.workloads import Workload
from tidebook.infra.signals.sources import check_signals

# The deletion of a resource waits at most this long for a pod to become ready.
HAND_BACK_S = 120
_H2C = "kubernetes.io/h2c"
_CONTESTED = "Something else keeps changing the replica count. If it is Argo CD or Flux, tell it to ignore that field."


class TidebookAutoscalers:
    source = AUTOSCALERS

    def __init__(self, context: Context, warn: Callable[[Object, str], None], policies: NetworkPolicies | None) -> None:
        self._context, self._warn, self._policies = context, warn, policies
        self._cache = context.cache
        self._shadow = context.settings.shadow
        routing = [SERVICES, routes.SLICES, routes.ENDPOINTS, routes.gateway_source(context)]
        self.needs = [] if self._shadow else [*context.rivals, *routing]
        self.needs += policies.needs if policies else []

    def plan(self, resource: Object, now: float) -> Plan | None:
        plan = Plan(resource)
        metadata = resource["metadata"]
        service = None
        if has_port(resource) and not self._shadow:
            service = self._cache.get(SERVICES, metadata["namespace"], admission.service_name(resource))
        finalizers = metadata.get("finalizers", [])
        served = FINALIZER in finalizers and not self._shadow
        scaling, refusal = self._scaling(resource)
        taken = hosts.taken(self._context, resource)
        try:
            scale_target = plan.scale_target = self._find_target(plan)
            workload = self._workload(plan, scale_target, scaling)
            if has_port(resource):
                workload = self._with_service(workload, resource, service)
                if admission.protocol(resource, scale_target) == "h2c":
                    workload = replace(workload, protocol="h2c")
            workload, conflict = self._admit(workload, resource, scale_target, service, taken)
            waits = workload.executor == "shadow" and not (self._shadow or refusal)
            # Whoever is about to delete the HPA must learn first that the settings are bad.
            refusal = refusal if refusal and workload.executor == "shadow" else conflict or refusal
            if has_port(resource) and self._policies:
                plan.isolation = reachability.isolation(self._context, plan, scale_target)
            # Once its Service carries traffic, no refusal may stop that.
            plan.workload = workload if served or waits or not refusal else None
        except NotAccepted as error:
            refusal = error
        if self._shadow:
            if refusal:
                self._warn(resource, f"Not shadowed: {refusal}")
            return plan
        if "deletionTimestamp" in metadata:
            return self._hand_back(plan, service, now) if served else None
        if plan.workload and not (served or refusal):
            plan.patch(AUTOSCALERS.kind, resource, {"metadata": {"finalizers": [*finalizers, FINALIZER]}}, ROUTES)
            return plan
        mode = None
        if plan.workload and has_port(resource) and not admission.check_service(resource, service):
            # With no other source of load, the gateway has to see every request.
            proxy = workload.scaled and (scale_target.target.mode != "Serve" or workload.load_from == "gateway")
            wanted = _wanted_service(resource, service, workload.protocol)
            mode = routes.route(self._context, plan, wanted, service, proxy)
            plan.workload = replace(workload, proxying=mode == "Proxy")
        self._plan_status(plan, scaling, refusal, mode, taken, now)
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

    def _scaling(self, resource: Object) -> tuple[Scaling, NotAccepted | None]:
        name, defaults = full_name(resource), self._context.settings.defaults
        try:
            scaling = scaling_spec.read(ScalingSpec.of(resource), resource, defaults, self._shadow)
            check_signals(scaling.settings, self._context.inventory.sources)
        except BadInput as error:
            seen = self._context.last_good_specs.get(name)
            return scaling_spec.last_good(resource, seen, defaults, self._shadow), NotAccepted("BadSettings", error)
        self._context.last_good_specs[name] = scaling.spec
        return scaling, None

    def _workload(self, plan: Plan, scale_target: ScaleTarget, scaling: Scaling) -> Workload:
        port = plan.owner["spec"].get("port", 0)
        metrics = scaling.spec.metrics
        return Workload(
            name=full_name(plan.owner),
            settings=scaling.settings,
            settings_valid=scaling.valid,
            load_from=("pods" if metrics else "gateway") if scaling.settings.serves else "none",
            metrics=scaling.spec.metric_source,
            executor="shadow" if self._shadow else "cluster",
            target=scale_target.target,
            overrides=scale_target.overrides,
            schedules=scaling.schedules,
            established=True,
            ready=self._context.ready_pods(plan.pods, port, (metrics and metrics.port) or port),
            problems=problems(scale_target, plan.pods),
            template=scale_target.object["template"],
            proxying=scaling.settings.serves,
        )

    def _with_service(self, workload: Workload, resource: Object, service: Object | None) -> Workload:
        host = admission.service_host(resource)
        full_host = f"{host}.svc.{self._context.settings.cluster_domain}"
        own_hosts = [host, f"{host}.svc", full_host]
        ip = service["spec"].get("clusterIP") if service else None
        if ip:
            own_hosts.append(url_host(ip))
        return replace(
            workload,
            hosts=(*own_hosts, *resource["spec"].get("hosts", ())),
            service_address=ip and host_port(ip, _wanted_service(resource, service, workload.protocol).port["port"]),
            service_host=full_host,
        )

    def _admit(
        self,
        workload: Workload,
        resource: Object,
        scale_target: ScaleTarget,
        service: Object | None,
        taken: dict[str, str],
    ) -> tuple[Workload, NotAccepted | None]:
        """The workload without whatever it may not have, and the most serious of the reasons."""
        refusal = None
        if taken:
            workload = replace(workload, hosts=tuple(host for host in workload.hosts if host not in taken))
            refusal = NotAccepted("HostTaken", taken[min(taken)])
        if self._shadow:
            return workload, refusal
        unscalable = admission.check_target(self._cache, resource)
        if not unscalable and (rival := admission.rival_of(self._cache, resource, self._context.rivals)):
            message = f"The {rival} already scales its target."
            if not has_port(resource):
                message += " Until that is deleted, this resource only shadows it."
                return replace(workload, executor="shadow"), NotAccepted("TargetTaken", message)
            unscalable = NotAccepted("TargetTaken", message)
        if has_port(resource):
            unscalable = (
                unscalable
                or admission.check_protocol(resource, scale_target, self._context.settings.h2c)
                or admission.check_service(resource, service)
                or admission.check_reachable(service)
            )
        if unscalable:
            return replace(workload, scaled=False), unscalable
        return workload, refusal

    def _hand_back(self, plan: Plan, service: Object | None, now: float) -> Plan:
        """Before the resource is deleted, leaves its workload with a pod, and any Service an ordinary one."""
        scale_target = plan.scale_target
        metadata = plan.owner["metadata"]
        labels = None
        if plan.workload and scale_target:
            plan.workload = replace(plan.workload, scaled=False)
            rival = admission.rival_of(self._cache, plan.owner, self._context.rivals) or ""
            # KEDA wakes it when there is work. An HPA, like nothing at all, would leave it at zero for ever.
            plan.hand_back = not (scale_target.target.replicas or rival.startswith("ScaledObject"))
            labels = scale_target.object["selector"].get("matchLabels") or scale_target.object["pod_labels"]
            # The gateway stays in the path until that pod is ready, but not for ever: it may never be.
            give_up_at = datetime.fromisoformat(metadata["deletionTimestamp"]).timestamp() + HAND_BACK_S
            if plan.hand_back or (has_port(plan.owner) and not plan.workload.ready and now < give_up_at):
                plan.requeue_at = give_up_at
                return plan
        is_done = True
        if service and routes.is_ours(service, plan.owner):
            is_done = routes.hand_back(self._context, plan, service, labels)
        if is_done:
            others = [name for name in metadata["finalizers"] if name != FINALIZER]
            plan.patch(AUTOSCALERS.kind, plan.owner, {"metadata": {"finalizers": others}}, ROUTES)
        return plan

    def _plan_status(
        self,
        plan: Plan,
        scaling: Scaling,
        refusal: NotAccepted | None,
        mode: str | None,
        taken: Collection[str],
        now: float,
    ) -> None:
        conditions = [condition("Accepted", not refusal, refusal.code if refusal else "Accepted", str(refusal or ""))]
        # In a merge patch, None removes a field that no longer applies.
        fields: Object = dict.fromkeys(("phase", "desiredReplicas", "readyReplicas", "mode", "reason"))
        asked_for = plan.owner["spec"].get("hosts")
        fields["hosts"] = [host for host in asked_for if host not in taken] if asked_for else None
        if scaling.valid:
            fields[LAST_ACCEPTED] = scaling.spec.for_status
        workload = plan.workload
        if workload and workload.target:
            target = workload.target
            fields |= {"desiredReplicas": target.replicas, "readyReplicas": len(workload.ready), "mode": mode}
            override = in_force(target.overrides, now)
            conditions.append(_overridden(override))
            if has_port(plan.owner):
                conditions.append(self._routed(mode))
            if plan.isolation and self._policies:
                port = plan.owner["spec"]["port"]
                conditions.append(reachability.reachable(self._context, self._policies, plan.isolation, port))
            plan.requeue_at = override.until if override else None
            shown = target.shown_status
            if workload.scaled and workload.executor != "shadow" and shown:
                fields |= {"phase": shown.phase.value, "reason": reason(shown.scale_reason)}
                conditions += [_active(shown, workload), _contested(shown)]
                if shown.silent or workload.settings.names_signals:
                    conditions.append(_silent(shown))
        plan.set_status(AUTOSCALERS.kind, fields, conditions, now)
        _plan_warnings(plan, conditions, now)

    def _routed(self, mode: str | None) -> Object:
        if not mode:
            return condition("Routed", False, "Pending")
        if mode == "Proxy" or routes.gateways(self._context, "http"):
            return condition("Routed", True, mode)
        message = f"No gateway is ready behind the Service {self._context.settings.gateway_service}."
        return condition("Routed", False, mode, message)


def _plan_warnings(plan: Plan, conditions: list[Object], now: float) -> None:
    """An Event for each fault that the resource's status does not show yet."""
    generation = plan.owner["metadata"]["generation"]
    before = plan.owner.get("status") or {}
    is_current = before.get("observedGeneration") == generation
    shown = [each.get("reason") for each in before.get("conditions", ())] if is_current else []
    for each in conditions:
        if each["type"] in ("Accepted", "Reachable") and each["status"] == "False" and each["reason"] not in shown:
            unique = f"{each['reason'].lower()}-{generation}"
            plan.writes.append(event(plan.owner, unique, each["reason"], each["message"], now, warning=True))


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


def _silent(shown: ShownStatus) -> Object:
    if not shown.silent:
        return condition("Silent", False, "None")
    causes = "; ".join(f"{name}: {problem or 'no value has come'}" for name, problem in shown.silent)
    return condition("Silent", True, "NoData", f"The count is not lowered while a signal lacks data. {causes}")


def _wanted_service(resource: Object, service: Object | None, protocol: str) -> ServiceSpec:
    """A Service that is taken over keeps its port, with its name and node port, unless another is asked for."""
    spec = resource["spec"]
    ports = service["spec"].get("ports") if service else None
    port = ports[0] if ports else {"name": "http", "port": 80}
    numbers = {"port": spec.get("service", {}).get("port", port["port"]), "targetPort": spec["port"]}
    if protocol == "h2c":
        # An ingress controller reads this, to know what to speak. One that the Service already has is kept.
        port = {"appProtocol": _H2C} | port
    elif port.get("appProtocol") == _H2C:
        port = {key: value for key, value in port.items() if key != "appProtocol"}
    return ServiceSpec(admission.service_name(resource), port | numbers)

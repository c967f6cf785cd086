"""Tidebook's own PodAutoscaler resource, for clusters without Knative."""

import re
from collections.abc import Callable, Hashable, Iterator
from datetime import datetime

from msgspec.structs import replace

from tidebook.domain.autoscaler import setting_keys
from tidebook.domain.autoscaler.phases import Phase
from tidebook.domain.autoscaler.reasons import reason
from tidebook.domain.autoscaler.registry import policy_named
from tidebook.domain.errors import BadInput
from tidebook.domain.overrides import in_force
from tidebook.infra.kubernetes import pods, routes
from tidebook.infra.kubernetes.api import ROUTES, Kind, Object, Refused
from tidebook.infra.kubernetes.cache import Source
from tidebook.infra.kubernetes.plan import SERVICES, Context, Plan, condition, event, problems, timestamp
from tidebook.infra.kubernetes.targets import Found
from tidebook.infra.platform.workloads import MetricSource, Workload

FINALIZER = "tidebook.dev/hand-back"
HAND_BACK_S = 120
_CONTESTED = "Something else keeps changing the replica count. If it is Argo CD or Flux, tell it to ignore that field."
_NOT_HTTP_1 = re.compile(r"(grpc|h2c|http2|https|tls|tcp)($|-)")


def _target_key(namespace: str, target: Object) -> Hashable:
    return "scales", namespace, target["kind"], target["name"]


def _index(resource: Object) -> Iterator[Hashable]:
    yield _target_key(resource["metadata"]["namespace"], resource["spec"]["target"])
    yield from (("host", host, "") for host in _hosts(resource))


def _index_hpa(hpa: Object) -> Iterator[Hashable]:
    yield _target_key(hpa["metadata"]["namespace"], hpa["target"])


def _trim_hpa(hpa: Object) -> Object:
    return {
        "metadata": {key: hpa["metadata"][key] for key in ("namespace", "name")},
        "target": hpa["spec"]["scaleTargetRef"],
    }


AUTOSCALERS = Source(Kind("tidebook.dev/v1alpha1", "podautoscalers"), _index)
HPAS = Source(Kind("autoscaling/v2", "horizontalpodautoscalers"), _index_hpa, _trim_hpa)


class _Refusal(Exception):
    def __init__(self, code: str, message: object) -> None:
        super().__init__(str(message))
        self.code = code


def _service_name(resource: Object) -> str:
    return str(resource["spec"].get("service", {}).get("name", resource["metadata"]["name"]))


def _front(resource: Object, service: Object | None) -> routes.Front:
    """A Service that is taken over keeps its port, with its name and node port, unless another is asked for."""
    spec, (port, *_) = resource["spec"], (service or {}).get("spec", {}).get("ports") or [{"name": "http", "port": 80}]
    wanted = {"port": spec.get("service", {}).get("port", port["port"]), "targetPort": spec["port"]}
    return routes.Front(_service_name(resource), port | wanted)


def _hosts(resource: Object) -> list[str]:
    return [f"{_service_name(resource)}.{resource['metadata']['namespace']}", *resource["spec"].get("hosts", ())]


def _seniority(resource: Object) -> tuple[object, ...]:
    """One that is being served comes first: creation times are whole seconds, and can tie."""
    metadata = resource["metadata"]
    return FINALIZER not in metadata.get("finalizers", ()), *(
        metadata[key] for key in ("creationTimestamp", "namespace", "name")
    )


def _check_service(resource: Object, service: Object | None) -> _Refusal | None:
    if service is None:
        return None
    name, label = service["metadata"]["name"], f"{routes.OWNER_LABEL}={resource['metadata']['name']}"
    if not routes.is_ours(service, resource):
        return _Refusal(
            "ServiceTaken", f"The Service {name} exists. Name another in spec.service, or label it {label}."
        )
    if len(service["spec"].get("ports", ())) > 1 or service["spec"].get("clusterIP", "None") == "None":
        return _Refusal("ServiceTaken", f"The Service {name} must have one port and a cluster IP.")
    return None


def _check_reach(service: Object | None) -> _Refusal | None:
    """With these, some callers would find no endpoint."""
    if service is None:
        return None
    name, spec = service["metadata"]["name"], service["spec"]
    for policy in "internalTrafficPolicy", "externalTrafficPolicy":
        if spec.get(policy) == "Local":
            return _Refusal("ServiceTaken", f"The Service {name} must have {policy}: Cluster, to reach the gateways.")
    if len(spec.get("ipFamilies", ())) > 1:
        return _Refusal("ServiceTaken", f"The Service {name} must have one IP family.")
    return None


class PlainAutoscalers:
    source = AUTOSCALERS

    def __init__(self, context: Context, complain: Callable[[Object, str], None]) -> None:
        self._complain = complain
        self._context, self._cache, self._shadow = context, context.cache, context.settings.shadow
        routing = [SERVICES, routes.SLICES, routes.ENDPOINTS, routes.gateway_source(context)]
        self.needs = [] if self._shadow else [HPAS, *routing]

    def plan(self, resource: Object, now: float) -> Plan | None:
        plan, namespace = Plan(resource), resource["metadata"]["namespace"]
        service = None if self._shadow else self._cache.get(SERVICES, namespace, _service_name(resource))
        front, finalizers = _front(resource, service), resource["metadata"].get("finalizers", [])
        served = FINALIZER in finalizers and not self._shadow
        try:
            plan.found = found = self._find(plan)
            workload, refusal = self._admit(self._workload(plan, found, front, service), resource, found, service)
            # Once its Service carries traffic, no refusal may stop that.
            plan.workload = workload if served or not refusal else None
        except _Refusal as refused:
            refusal = refused
        if self._shadow:
            if refusal:
                self._complain(resource, f"Not shadowed: {refusal}")
            return plan
        if "deletionTimestamp" in resource["metadata"]:
            return self._hand_back(plan, service, now) if served else None
        mode = None
        if plan.workload and not served:
            plan.patch(AUTOSCALERS.kind, resource, {"metadata": {"finalizers": [*finalizers, FINALIZER]}}, ROUTES)
            return plan
        if plan.workload and not _check_service(resource, service):
            # With no other source of load, the gateway has to see every request.
            proxy = workload.scaled and (found.target.mode == "Proxy" or workload.load_from == "gateway")
            mode = routes.route(self._context, plan, front, service, proxy)
            plan.workload = replace(workload, proxying=mode == "Proxy")
        self._show(plan, refusal, mode, now)
        return plan

    def _admit(
        self, workload: Workload, resource: Object, found: Found, service: Object | None
    ) -> tuple[Workload, _Refusal | None]:
        """The workload, less whatever it may not have, and the gravest reason for that."""
        workload, refusal = self._configure(workload, resource["spec"])
        if taken := dict(self._hosts_of_others(resource)):
            workload = replace(workload, hosts=tuple(host for host in workload.hosts if host not in taken))
            refusal = _Refusal("HostTaken", f"The PodAutoscaler {taken[min(taken)]} already has the host {min(taken)}.")
        if (
            unscalable := self._check_scalable(resource, found)
            or _check_service(resource, service)
            or _check_reach(service)
        ):
            workload, refusal = replace(workload, scaled=False), unscalable
        return workload, refusal

    def _find(self, plan: Plan) -> Found:
        namespace, target = plan.owner["metadata"]["namespace"], plan.owner["spec"]["target"]
        try:
            found = self._context.targets.find(plan.owner, target)
        except BadInput as error:
            raise _Refusal("MissingRight" if isinstance(error, Refused) else "NoTarget", error) from None
        if (selector := found.object["selector"]) is None:
            raise _Refusal("NoSelector", f"The {target['kind']} {target['name']} does not say which pods are its own.")
        plan.pods = pods.selected(self._cache, namespace, selector)
        return found

    def _hosts_of_others(self, resource: Object) -> Iterator[tuple[str, str]]:
        """A host belongs to the oldest that asks for it, but a Service's own name always to that Service."""
        for host in resource["spec"].get("hosts", ()):
            for other in self._cache.find(AUTOSCALERS, ("host", host, "")):
                if other is not resource and (host == _hosts(other)[0] or _seniority(other) < _seniority(resource)):
                    yield host, "{namespace}/{name}".format(**other["metadata"])

    def _workload(self, plan: Plan, found: Found, front: routes.Front, service: Object | None) -> Workload:
        metadata, metrics = plan.owner["metadata"], plan.owner["spec"].get("metrics")
        own, *others = _hosts(plan.owner)
        ip = service["spec"].get("clusterIP") if service else None
        full = f"{own}.svc.{self._context.settings.cluster_domain}"
        return Workload(
            name=(name := "{namespace}/{name}".format(**metadata)),
            settings=self._context.last_good.get(name) or setting_keys.parse({}),
            hosts=(own, f"{own}.svc", full, *([pods.address(ip, 0)[:-2]] if ip else []), *others),
            load_from="pods" if metrics else "gateway",
            executor="shadow" if self._shadow else "cluster",
            target=found.target,
            overrides=found.target.overrides,
            established=True,
            ready=self._context.ready_pods(plan.pods, front.pod_port, (metrics or {}).get("port", front.pod_port)),
            problems=problems(found, plan.pods),
            entrance=ip and pods.address(ip, front.port["port"]),
            entrance_host=full,
        )

    def _configure(self, workload: Workload, spec: Object) -> tuple[Workload, _Refusal | None]:
        given = {key: str(value) for key, value in spec.get("settings", {}).items()}
        metrics, source = spec.get("metrics"), None
        if metrics and metrics["format"] != "external":
            series = tuple(metrics.get("concurrency", ())), tuple(metrics.get("requests", ()))
            source = MetricSource(
                format=metrics["format"], path=metrics["path"], concurrency=series[0], requests=series[1]
            )
        try:
            if not metrics and (self._shadow or given.setdefault("target-burst-capacity", "-1") != "-1"):
                raise BadInput("spec.metrics is needed for a shadow, and for any target-burst-capacity but -1.")
            settings = setting_keys.parse({**self._context.settings.defaults, **given})
            policy_named(settings.policy)
            if source:
                source.check(settings)
        except BadInput as error:
            return replace(workload, settings_valid=False, metrics=source), _Refusal("BadSettings", error)
        self._context.last_good[workload.name] = settings
        return replace(workload, settings=settings, metrics=source), None

    def _check_scalable(self, resource: Object, found: Found) -> _Refusal | None:
        spec = resource["spec"]
        if self._shadow:
            return None
        for other in self._cache.find(AUTOSCALERS, _target_key(resource["metadata"]["namespace"], spec["target"])):
            if _seniority(other) < _seniority(resource):
                return _Refusal(
                    "TargetTaken", f"The PodAutoscaler {other['metadata']['name']} already scales its target."
                )
        for hpa in self._cache.find(HPAS, _target_key(resource["metadata"]["namespace"], spec["target"])):
            return _Refusal(
                "TargetTaken", f"The HorizontalPodAutoscaler {hpa['metadata']['name']} already scales its target."
            )
        if _NOT_HTTP_1.match(protocol := spec.get("protocol") or found.object["ports"].get(spec["port"], "")):
            return _Refusal(
                "UnsupportedProtocol",
                f"Port {spec['port']} is {protocol}, but the gateway carries only HTTP/1.1 and WebSocket, without TLS. "
                "If that is what it speaks, set spec.protocol to http.",
            )
        return None

    def _hand_back(self, plan: Plan, service: Object | None, now: float) -> Plan:
        """The workload is left with a pod, behind an ordinary Service."""
        found, metadata, labels = plan.found, plan.owner["metadata"], None
        if plan.workload and found:
            plan.workload, plan.hand_back = replace(plan.workload, scaled=False), not found.target.replicas
            labels = found.object["selector"].get("matchLabels") or found.object["pod_labels"]
            # The gateway stays in the path until that pod is ready, but not for ever: it may never be.
            give_up_at = datetime.fromisoformat(metadata["deletionTimestamp"]).timestamp() + HAND_BACK_S
            if plan.hand_back or (not plan.workload.ready and now < give_up_at):
                plan.again_at = give_up_at
                return plan
        if not (service and routes.is_ours(service, plan.owner)) or routes.hand_back(
            self._context, plan, service, labels
        ):
            others = [name for name in metadata["finalizers"] if name != FINALIZER]
            plan.patch(AUTOSCALERS.kind, plan.owner, {"metadata": {"finalizers": others}}, ROUTES)
        return plan

    def _show(self, plan: Plan, refusal: _Refusal | None, mode: str | None, now: float) -> None:
        conditions = [condition("Accepted", not refusal, refusal.code if refusal else "Accepted", str(refusal or ""))]
        fields: Object = dict.fromkeys(("phase", "desiredReplicas", "readyReplicas", "mode", "reason"))
        if (workload := plan.workload) and (target := workload.target):
            fields |= {"desiredReplicas": target.replicas, "readyReplicas": len(workload.ready), "mode": mode}
            routed = mode == "Proxy" or bool(mode and routes.gateways(self._context, "http"))
            trouble = f"No gateway is ready behind the Service {self._context.settings.gateway_service}."
            conditions.append(condition("Routed", routed, mode or "Pending", "" if routed or not mode else trouble))
            override = in_force(target.overrides, now)
            said = f"Until {timestamp(override.until)}, by {override.who}: {override.why}" if override else ""
            conditions.append(
                condition("Overridden", bool(override), override.action.title() if override else "None", said)
            )
            plan.again_at = override.until if override else None
            if workload.scaled and (standing := target.shown_status):
                fields |= {"phase": standing.phase.value, "reason": reason(standing.scale_reason)}
                active = {Phase.ACTIVE: True, Phase.INACTIVE: False}.get(standing.phase)
                troubles = "; ".join(dict.fromkeys(workload.problems.values()))[:1000]
                conditions.append(condition("Active", active, standing.phase_reason, "" if active else troubles))
                contested = ("Reverted", _CONTESTED) if standing.contested else ("None", "")
                conditions.append(condition("Contested", standing.contested, *contested))
        writes = len(plan.writes)
        plan.show(AUTOSCALERS.kind, fields, conditions, now)
        if refusal and len(plan.writes) > writes:
            unique = f"{refusal.code.lower()}-{plan.owner['metadata']['generation']}"
            plan.writes.append(event(plan.owner, unique, refusal.code, str(refusal), now, warning=True))

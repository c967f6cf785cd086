"""Knative's PodAutoscaler resources: their settings, their ServerlessService, and the status that a Revision needs."""

from collections.abc import Callable

from msgspec.structs import replace

from tidebook.domain.autoscaler import setting_keys
from tidebook.domain.autoscaler.events import ShownStatus
from tidebook.domain.autoscaler.phases import Phase
from tidebook.domain.autoscaler.registry import policy_named
from tidebook.domain.autoscaler.setting_keys import ANNOTATION_PREFIX, KPA_CLASS, OWN
from tidebook.domain.autoscaler.setting_syntax import seconds
from tidebook.domain.autoscaler.settings import MAX_COUNT, Settings
from tidebook.domain.errors import BadInput
from tidebook.domain.target import Target
from tidebook.infra.knative.annotations import usable
from tidebook.infra.knative.config import KnativeConfig
from tidebook.infra.kubernetes import pods
from tidebook.infra.kubernetes.api import ROUTES, Kind, Object
from tidebook.infra.kubernetes.cache import Source
from tidebook.infra.kubernetes.plan import SERVICES, Context, Plan, Write, condition, problems, reference
from tidebook.infra.kubernetes.targets import DEPLOYMENTS, Found
from tidebook.infra.platform.workloads import MetricSource, Workload

OUR_CLASS, OUR_PREFIX = "kpa.tidebook.dev", "tidebook.dev/"
AUTOSCALERS = Source(Kind("autoscaling.internal.knative.dev/v1alpha1", "podautoscalers"))
ROUTERS = Source(Kind("networking.internal.knative.dev/v1alpha1", "serverlessservices"))
QUEUE_PORT, STATS_PORT = 8012, 9090
_MESSAGES = {
    "Queued": "Requests wait while pods start.",
    "NoTraffic": "There is no traffic.",
    "TimedOut": "The pods did not become ready in time.",
}


def _is(item: Object | None, name: str) -> bool:
    conditions = ((item or {}).get("status") or {}).get("conditions") or ()
    return any(each["type"] == name and each["status"] == "True" for each in conditions)


def status_of(
    standing: ShownStatus, ready: int, resource: Object, router: Object, wanted: Object
) -> tuple[Object, list[Object]]:
    """The fields and the conditions. `wanted` is the spec that the ServerlessService is being given."""
    names = router.get("status") or {}
    initialized = standing.initialized or _is(resource, "ScaleTargetInitialized")
    current = (
        names.get("observedGeneration") == router["metadata"]["generation"] and wanted.items() <= router["spec"].items()
    )
    routed = (current and _is(router, "Ready")) or None
    active = {Phase.ACTIVE: True, Phase.INACTIVE: False}.get(standing.phase)
    why = () if active else (standing.phase_reason, _MESSAGES.get(standing.phase_reason, ""))
    overall = (routed and initialized) or None if active else active
    # A Revision fails if it is inactive and has a Service before it is initialized. Only a timeout may do that.
    premature = active is False and not initialized and standing.phase_reason != "TimedOut"
    fields = {
        "desiredScale": standing.desired,
        "actualScale": ready if names.get("privateServiceName") else 0,
        "serviceName": (resource.get("status") or {}).get("serviceName", "")
        if premature
        else names.get("serviceName", ""),
        "metricsServiceName": names.get("privateServiceName", ""),
    }
    return fields, [
        condition("Active", active, *why),
        condition("ScaleTargetInitialized", initialized or None),
        condition("SKSReady", routed, "" if routed else "NotReady"),
        condition("Ready", overall, *(why or (() if overall else ("NotReady",)))),
    ]


class KnativeAutoscalers:
    source = AUTOSCALERS

    def __init__(self, context: Context, complain: Callable[[Object, str], None]) -> None:
        self._context, self._cache, self._shadow = context, context.cache, context.settings.shadow
        self._config = KnativeConfig(context.cache, context.settings.knative_namespace, complain)
        self._complain, self._has_class = complain, False
        self._stock = DEPLOYMENTS.source._replace(
            namespace=context.settings.namespace and context.settings.knative_namespace
        )
        self.needs = [self._config.source, ROUTERS, *([] if self._shadow else [SERVICES])]
        self.needs += [self._stock] * (context.settings.knative == "replace" and not self._shadow)

    def plan(self, resource: Object, now: float) -> Plan | None:
        metadata = resource["metadata"]
        if "deletionTimestamp" in metadata or not self._serves(metadata.get("annotations", {})):
            return None
        plan, router = Plan(resource), self._cache.get(ROUTERS, metadata["namespace"], metadata["name"])
        owners = [owner["uid"] for owner in router["metadata"].get("ownerReferences", ())] if router else None
        try:
            if owners is not None and metadata["uid"] not in owners:
                return self._refuse(
                    plan, "NotOwned", f"The ServerlessService {metadata['name']} has another owner.", now
                )
            found = plan.found = self._context.targets.find(resource, resource["spec"]["scaleTargetRef"])
        except BadInput as error:
            return self._refuse(plan, "NoTarget", str(error), now)
        plan.pods = pods.selected(
            self._cache, metadata["namespace"], {"matchLabels": {"serving.knative.dev/revision": metadata["name"]}}
        )
        name = "{namespace}/{name}".format(**metadata)
        try:
            self._context.last_good[name], valid = self._settings(resource), True
        except BadInput as error:
            self._complain(resource, str(error))
            if name not in self._context.last_good and not found.target.shown_status:
                # It is not scaled, but a request can still wake it.
                plan.workload = replace(self._workload(plan, found, router, valid=False), scaled=False)
                return self._refuse(plan, "BadSettings", str(error), now)
            valid = False
        plan.workload = self._workload(plan, found, router, valid)
        if not self._shadow:
            self._route(plan, found.target, router, now)
        return plan

    def _serves(self, annotations: dict[str, str]) -> bool:
        kind = annotations.get(ANNOTATION_PREFIX + "class", KPA_CLASS)
        if kind != KPA_CLASS or self._shadow:
            return kind in (KPA_CLASS, OUR_CLASS)
        if self._context.settings.knative != "replace":
            return False
        # Two autoscalers for one class would fight. It changes hands once Knative's own is gone, or is ready again.
        stock = self._cache.get(self._stock, self._context.settings.knative_namespace, "autoscaler")
        if stock is None or not (stock["replicas"] or stock["running"]):
            self._has_class = True
        elif stock["ready"]:
            self._has_class = False
        return self._has_class

    def _settings(self, resource: Object) -> Settings:
        annotations, spec = resource["metadata"].get("annotations", {}), resource["spec"]
        marked, remarks = usable(setting_keys.knative_annotations(annotations))
        ours = {key: text for key, text in self._context.settings.defaults.items() if key in OWN}
        ours |= self._config.get("config-deployment")
        if deadline := annotations.get("serving.knative.dev/progress-deadline"):
            # Knative admits a deadline of 0.
            ours["progress-deadline"] = "1s" if seconds(deadline) == 0 else deadline
        for key in OWN:
            if (text := annotations.get(OUR_PREFIX + key)) is None:
                continue
            try:
                setting_keys.check_each({key: text})
                if key == "policy":
                    policy_named(text)
                ours[key] = text
            except BadInput as error:
                # Knative's webhook does not check these, so the revision exists, and must be scaled.
                remarks.append(f"{OUR_PREFIX}{key} is left out: {error}")
        ours["container-concurrency"] = str(min(spec.get("containerConcurrency", 0), MAX_COUNT))
        # Knative checks these two only when an object is admitted, so older revisions can break them.
        config = self._config.get("config-autoscaler") | {"max-scale-limit": 0, "allow-zero-initial-scale": True}
        settings = setting_keys.resolve(config, marked, ours)
        policy_named(settings.policy)
        if remarks:
            self._complain(resource, " ".join(remarks))
        return replace(settings, reachable=spec.get("reachability") != "Unreachable")

    def _workload(self, plan: Plan, found: Found, router: Object | None, valid: bool) -> Workload:
        namespace, name = plan.owner["metadata"]["namespace"], "{namespace}/{name}".format(**plan.owner["metadata"])
        names = (router or {}).get("status") or {}
        public, private = names.get("serviceName"), names.get("privateServiceName")
        service = self._cache.get(SERVICES, namespace, public) if public and not self._shadow else None
        port = 81 if plan.owner["spec"].get("protocolType") == "h2c" else 80
        # The API server's proxy reaches a pod by its name, which no mesh hides.
        network = (
            {"mesh": "disabled"} if self._context.settings.scrape_through_api else self._config.get("config-network")
        )
        host = f"{private}.{namespace}"
        return Workload(
            name=name,
            settings=self._context.last_good.get(name) or setting_keys.parse({}),
            settings_valid=valid,
            load_from="pods",
            metrics=MetricSource(
                format="knative", service=private and f"{host}:{STATS_PORT}", service_host=host, **network
            ),
            executor="shadow" if self._shadow else "cluster",
            target=found.target,
            overrides=found.target.overrides,
            established=_is(plan.owner, "ScaleTargetInitialized"),
            ready=self._context.ready_pods(plan.pods, QUEUE_PORT, STATS_PORT),
            problems=problems(found, plan.pods),
            route="ready" if private else "missing",
            proxying=_is(router, "ActivatorEndpointsPopulated"),
            entrance=pods.address(service["spec"]["clusterIP"], port) if service else None,
            entrance_host=f"{public}.{namespace}.svc.{self._context.settings.cluster_domain}",
        )

    def _route(self, plan: Plan, target: Target, router: Object | None, now: float) -> None:
        resource, metadata = plan.owner, plan.owner["metadata"]
        spec = {
            "mode": target.mode,
            "numActivators": target.activators,
            "objectRef": resource["spec"]["scaleTargetRef"],
            "protocolType": resource["spec"]["protocolType"],
        }
        if router is None:
            annotations = {
                key: text
                for key, text in metadata.get("annotations", {}).items()
                if key != ANNOTATION_PREFIX + "metric"
            }
            owner = reference(resource) | {"controller": True, "blockOwnerDeletion": True}
            head = {"name": metadata["name"], "labels": metadata.get("labels", {}), "annotations": annotations}
            body = {"apiVersion": ROUTERS.kind.api_version, "kind": "ServerlessService", "spec": spec}
            plan.writes.append(
                Write(
                    "create",
                    ROUTERS.kind,
                    metadata["namespace"],
                    "",
                    body | {"metadata": head | {"ownerReferences": [owner]}},
                    ROUTES,
                )
            )
        # Until there is an order, a revision that is being taken over keeps what it has.
        elif target.shown_status and plan.workload:
            if not spec.items() <= router["spec"].items():
                plan.patch(ROUTERS.kind, router, {"spec": spec}, ROUTES)
            plan.show(
                AUTOSCALERS.kind, *status_of(target.shown_status, len(plan.workload.ready), resource, router, spec), now
            )

    def _refuse(self, plan: Plan, code: str, message: str, now: float) -> Plan:
        before = plan.owner.get("status") or {}
        kept = [each for each in before.get("conditions") or () if each["type"] not in ("Active", "Ready")]
        # Only NotOwned is final. For the rest, False would fail a Revision that may yet come right.
        said = [condition(name, False if code == "NotOwned" else None, code, message) for name in ("Active", "Ready")]
        if self._shadow:
            self._complain(plan.owner, message)
        else:
            plan.show(
                AUTOSCALERS.kind,
                {key: before.get(key, "") for key in ("serviceName", "metricsServiceName")},
                kept + said,
                now,
            )
        return plan

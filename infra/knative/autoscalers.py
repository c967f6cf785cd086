"""Plans for Knative's PodAutoscaler resources: their workload, their ServerlessService (`sks`) and their status."""

from collections.abc import Callable

from msgspec.structs import replace

from tidebook.domain.autoscaler import setting_keys
from tidebook.domain.autoscaler.registry import policy_named
from tidebook.domain.autoscaler.setting_keys import ANNOTATION_PREFIX, KPA_CLASS, OWN
from tidebook.domain.autoscaler.setting_syntax import seconds
from tidebook.domain.autoscaler.settings import MAX_COUNT, Settings
from tidebook.domain.errors import BadInput
from tidebook.domain.target import Target
from tidebook.infra.http.addresses import host_port
from tidebook.infra.knative.annotations import usable
from tidebook.infra.knative.config import KnativeConfig
from tidebook.infra.knative.status import has_condition, status_of
from tidebook.infra.kubernetes import pods
from tidebook.infra.kubernetes.api import ROUTES, Kind, Object, full_name
from tidebook.infra.kubernetes.cache import Source
from tidebook.infra.kubernetes.plan import SERVICES, Context, Plan, condition, problems, reference
from tidebook.infra.kubernetes.targets import DEPLOYMENTS, ScaleTarget
from tidebook.infra.platform.workloads import MetricSource, Workload

OUR_CLASS, OUR_PREFIX = "kpa.tidebook.dev", "tidebook.dev/"
QUEUE_PORT, STATS_PORT = 8012, 9090
_SKS_STATUS = ("serviceName", "privateServiceName", "observedGeneration")
_SKS_CONDITIONS = ("Ready", "ActivatorEndpointsPopulated")


def _trim_sks(sks: Object) -> Object:
    metadata = sks["metadata"]
    status = {key: value for key, value in (sks.get("status") or {}).items() if key in _SKS_STATUS}
    status["conditions"] = [condition(name, True) for name in _SKS_CONDITIONS if has_condition(sks, name)]
    return {
        "metadata": {key: metadata[key] for key in ("namespace", "name", "resourceVersion", "generation")},
        "owners": [owner["uid"] for owner in metadata.get("ownerReferences", ())],
        "spec": sks.get("spec", {}),
        "status": status,
    }


AUTOSCALERS = Source(Kind("autoscaling.internal.knative.dev/v1alpha1", "podautoscalers"))
SERVERLESS_SERVICES = Source(Kind("networking.internal.knative.dev/v1alpha1", "serverlessservices"), trim=_trim_sks)


class KnativeAutoscalers:
    source = AUTOSCALERS

    def __init__(self, context: Context, warn: Callable[[Object, str], None]) -> None:
        self._context, self._warn = context, warn
        self._cache = context.cache
        self._shadow = context.settings.shadow
        self._config = KnativeConfig(context.cache, context.settings.knative_namespace, warn)
        self._serves_knative_class = False
        self._knative_deployments = DEPLOYMENTS.source._replace(
            namespace=context.settings.namespace and context.settings.knative_namespace
        )
        self.needs = [self._config.source, SERVERLESS_SERVICES]
        if not self._shadow:
            self.needs.append(SERVICES)
            if context.settings.knative == "replace":
                self.needs.append(self._knative_deployments)

    def plan(self, resource: Object, now: float) -> Plan | None:
        metadata = resource["metadata"]
        if "deletionTimestamp" in metadata or not self._serves(metadata.get("annotations", {})):
            return None
        plan = Plan(resource)
        sks = self._cache.get(SERVERLESS_SERVICES, metadata["namespace"], metadata["name"])
        if sks and metadata["uid"] not in sks["owners"]:
            return self._refuse(plan, "NotOwned", f"The ServerlessService {metadata['name']} has another owner.", now)
        try:
            scale_target = plan.scale_target = self._context.targets.find(resource, resource["spec"]["scaleTargetRef"])
        except BadInput as error:
            return self._refuse(plan, "NoTarget", str(error), now)
        plan.pods = pods.selected(
            self._cache, metadata["namespace"], {"matchLabels": {"serving.knative.dev/revision": metadata["name"]}}
        )
        name = full_name(resource)
        try:
            self._context.last_good[name] = self._settings(resource)
            valid = True
        except BadInput as error:
            self._warn(resource, str(error))
            if name not in self._context.last_good and not scale_target.target.shown_status:
                # It is not scaled, but a request can still wake it.
                plan.workload = replace(self._workload(plan, scale_target, sks, valid=False), scaled=False)
                return self._refuse(plan, "BadSettings", str(error), now)
            valid = False
        plan.workload = self._workload(plan, scale_target, sks, valid)
        if not self._shadow:
            self._route(plan, scale_target.target, sks, now)
        return plan

    def _serves(self, annotations: dict[str, str]) -> bool:
        autoscaler_class = annotations.get(ANNOTATION_PREFIX + "class", KPA_CLASS)
        if autoscaler_class != KPA_CLASS or self._shadow:
            return autoscaler_class in (KPA_CLASS, OUR_CLASS)
        if self._context.settings.knative != "replace":
            return False
        # Two autoscalers for one class would fight. It changes hands once Knative's own is gone, or is ready again.
        knative_autoscaler = self._cache.get(
            self._knative_deployments, self._context.settings.knative_namespace, "autoscaler"
        )
        if knative_autoscaler is None or not (knative_autoscaler["replicas"] or knative_autoscaler["running"]):
            self._serves_knative_class = True
        elif knative_autoscaler["ready"]:
            self._serves_knative_class = False
        return self._serves_knative_class

    def _settings(self, resource: Object) -> Settings:
        annotations, spec = resource["metadata"].get("annotations", {}), resource["spec"]
        knative_settings, remarks = usable(setting_keys.knative_annotations(annotations))
        own_settings = {key: text for key, text in self._context.settings.defaults.items() if key in OWN}
        own_settings |= self._config.get("config-deployment")
        if deadline := annotations.get("serving.knative.dev/progress-deadline"):
            # Knative admits a deadline of 0.
            own_settings["progress-deadline"] = "1s" if seconds(deadline) == 0 else deadline
        for key in OWN:
            text = annotations.get(OUR_PREFIX + key)
            if text is None:
                continue
            try:
                setting_keys.check_each({key: text})
                if key == "policy":
                    policy_named(text)
                own_settings[key] = text
            except BadInput as error:
                # Knative's webhook does not check these, so the revision exists, and must be scaled.
                remarks.append(f"{OUR_PREFIX}{key} is left out: {error}")
        own_settings["container-concurrency"] = str(min(spec.get("containerConcurrency", 0), MAX_COUNT))
        # Knative checks these two limits only at admission, so a revision that is older than they are may break them.
        config = self._config.get("config-autoscaler") | {"max-scale-limit": 0, "allow-zero-initial-scale": True}
        settings = setting_keys.resolve(config, knative_settings, own_settings)
        policy_named(settings.policy)
        if remarks:
            self._warn(resource, " ".join(remarks))
        return replace(settings, reachable=spec.get("reachability") != "Unreachable")

    def _workload(self, plan: Plan, scale_target: ScaleTarget, sks: Object | None, valid: bool) -> Workload:
        namespace = plan.owner["metadata"]["namespace"]
        name = full_name(plan.owner)
        sks_status = sks["status"] if sks else {}
        public, private = sks_status.get("serviceName"), sks_status.get("privateServiceName")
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
            target=scale_target.target,
            overrides=scale_target.target.overrides,
            established=has_condition(plan.owner, "ScaleTargetInitialized"),
            ready=self._context.ready_pods(plan.pods, QUEUE_PORT, STATS_PORT),
            problems=problems(scale_target, plan.pods),
            template=scale_target.object["template"],
            route="ready" if private else "missing",
            proxying=has_condition(sks, "ActivatorEndpointsPopulated"),
            service_address=host_port(service["spec"]["clusterIP"], port) if service else None,
            service_host=f"{public}.{namespace}.svc.{self._context.settings.cluster_domain}",
        )

    def _route(self, plan: Plan, target: Target, sks: Object | None, now: float) -> None:
        resource = plan.owner
        spec = {
            "mode": target.mode,
            "numActivators": target.activators,
            "objectRef": resource["spec"]["scaleTargetRef"],
            "protocolType": resource["spec"]["protocolType"],
        }
        if sks is None:
            plan.create(SERVERLESS_SERVICES.kind, resource["metadata"]["namespace"], _new_sks(resource, spec), ROUTES)
        # Until there is an order, a revision that is being taken over keeps what it has.
        elif target.shown_status and plan.workload:
            if not spec.items() <= sks["spec"].items():
                plan.patch(SERVERLESS_SERVICES.kind, sks, {"spec": spec}, ROUTES)
            fields, conditions = status_of(target.shown_status, len(plan.workload.ready), resource, sks, spec)
            plan.set_status(AUTOSCALERS.kind, fields, conditions, now)

    def _refuse(self, plan: Plan, code: str, message: str, now: float) -> Plan:
        if self._shadow:
            self._warn(plan.owner, message)
            return plan
        before = plan.owner.get("status") or {}
        replaced = ("Active", "Ready")
        conditions = [old for old in before.get("conditions") or () if old["type"] not in replaced]
        # Only NotOwned is final. For the rest, False would fail a Revision that may yet come right.
        status = False if code == "NotOwned" else None
        conditions += [condition(name, status, code, message) for name in replaced]
        fields = {key: before.get(key, "") for key in ("serviceName", "metricsServiceName")}
        plan.set_status(AUTOSCALERS.kind, fields, conditions, now)
        return plan


def _new_sks(resource: Object, spec: Object) -> Object:
    annotations = dict(resource["metadata"].get("annotations", {}))
    annotations.pop(ANNOTATION_PREFIX + "metric", None)
    metadata = {
        "name": resource["metadata"]["name"],
        "labels": resource["metadata"].get("labels", {}),
        "annotations": annotations,
        "ownerReferences": [reference(resource) | {"controller": True, "blockOwnerDeletion": True}],
    }
    return {
        "apiVersion": SERVERLESS_SERVICES.kind.api_version,
        "kind": "ServerlessService",
        "spec": spec,
        "metadata": metadata,
    }

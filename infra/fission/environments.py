"""Plans for Fission's Environments: each one's pool and Deployment, and the deletion of what is left over."""

from collections.abc import Callable

from tidebook.domain.autoscaler.setting_syntax import count, duration
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import printable
from tidebook.domain.pool.observations import PoolSettings
from tidebook.infra.fission import services, template
from tidebook.infra.fission.pods import DEPLOYMENT, PODS, ClusterPods, PoolResources
from tidebook.infra.fission.settings import FissionSettings
from tidebook.infra.fission.sources import (
    ENVIRONMENTS,
    FUNCTIONS,
    POOL_DEPLOYMENTS,
    TEMPLATE,
    deletion,
    is_shared,
    valid_or_default,
)
from tidebook.infra.http.addresses import host_port
from tidebook.infra.kubernetes.api import ROUTES, Kind, Object, full_name, json_patch, metadata_pointer
from tidebook.infra.kubernetes.plan import Context, Plan, Write, reference
from tidebook.infra.kubernetes.targets import ScaleTarget
from tidebook.infra.platform.pools import LivePool, PoolPod

FINALIZER = "fission.io/function-cleanup"
ACCOUNTS = Kind("v1", "serviceaccounts")
_SECONDS = duration("from 0s to 24h", lambda seconds: 0 <= seconds <= 86400)
# An Environment's `tidebook.dev/` annotations, and how each is read.
_ANNOTATIONS = {
    "min-size": count(0, 10_000),
    "max-size": count(0, 10_000),
    "size-window": _SECONDS,
    "keep-failed": _SECONDS,
    "drain-timeout": _SECONDS,
}


class Environments:
    def __init__(
        self,
        context: Context,
        settings: FissionSettings,
        cluster_pods: ClusterPods,
        warn: Callable[[Object, str], None],
        started_at: float,
    ) -> None:
        self._cache, self._failures = context.cache, context.failures
        self._settings, self._cluster_pods, self._warn = settings, cluster_pods, warn
        self._started_at = started_at
        self._last_good: dict[str, PoolSettings] = {}

    def plan(self, name: str) -> Plan | None:
        """None once the Environment is gone and has left nothing behind."""
        environment = next(iter(self._cache.find(ENVIRONMENTS, name)), None)
        uid = environment["metadata"]["uid"] if environment else None
        plan = Plan(environment or {})
        functions = self._plan_functions(name, plan)
        pool_pods = self._plan_pods(name, uid, plan)
        if environment is None:
            self._cluster_pods.resources.pop(name, None)
            self._last_good.pop(name, None)
            self._find_deployment(name, uid, None, plan)
            services.delete_services(self._cache, plan, name)
            return plan if plan.writes else None
        namespace = self._settings.pool_namespace(environment["metadata"]["namespace"])
        deployment = template.short_name("poolmgr-{name}-{namespace}".format(**environment["metadata"]), str(uid), 47)
        resources = PoolResources(namespace, deployment, environment, functions, pool_pods)
        self._cluster_pods.resources[name] = resources
        self._find_deployment(name, uid, f"{namespace}/{deployment}", plan)
        plan.pool = self._pool(name, resources, plan)
        services.plan_services(self._cache, plan, name, resources, self._settings)
        return plan

    def _plan_functions(self, name: str, plan: Plan) -> dict[str, Object]:
        """Returns the functions that the pool serves."""
        functions = {}
        for function in self._cache.find(FUNCTIONS, name):
            metadata = function["metadata"]
            if "deletionTimestamp" not in metadata:
                if "settings" in function:
                    functions[full_name(function)] = function
            elif FINALIZER in metadata.get("finalizers", ()):
                # Fission's own executor left this finalizer, and the deletion would hang on it.
                others = [finalizer for finalizer in metadata["finalizers"] if finalizer != FINALIZER]
                plan.patch(FUNCTIONS.kind, function, {"metadata": {"finalizers": others}})
        return functions

    def _plan_pods(self, name: str, environment_uid: str | None, plan: Plan) -> dict[str, Object]:
        """Returns the Environment's pods. Those of an earlier Environment are deleted, unless a ReplicaSet has them."""
        pool_pods = {}
        for pod in self._cache.find(PODS, name):
            if pod["ending"]:
                continue
            labels = pod["metadata"]["labels"]
            if labels.get("environmentUid") == environment_uid:
                pool_pods[pod["metadata"]["name"]] = pod
            elif labels.get("managed") != "true":
                plan.writes.append(deletion(PODS.kind, pod, ENVIRONMENTS))
        return pool_pods

    def _find_deployment(self, name: str, environment_uid: str | None, wanted: str | None, plan: Plan) -> None:
        """Makes the Deployment named `wanted` the plan's target, and deletes the pool's other Deployments."""
        for deployment in self._cache.find(POOL_DEPLOYMENTS.source, name):
            if full_name(deployment) == wanted:
                plan.scale_target = ScaleTarget(POOL_DEPLOYMENTS, deployment, ())
            else:
                is_duplicate = deployment["metadata"]["labels"].get("environmentUid") == environment_uid
                plan.writes.append(deletion(DEPLOYMENT, deployment, None if is_duplicate else ENVIRONMENTS))

    def _pool(self, name: str, resources: PoolResources, plan: Plan) -> LivePool:
        deployment = plan.scale_target.object if plan.scale_target else {}
        problems = {resources.deployment: deployment["problem"]} if deployment.get("problem") else {}
        try:
            settings = self._pool_settings(resources.environment)
            self._plan_deployment(resources, settings, deployment, plan)
            self._last_good[name] = settings
        except (BadInput, AttributeError, KeyError, TypeError) as error:
            cause = str(error).rstrip(".") if isinstance(error, BadInput) else f"its spec is malformed ({error!r})"
            self._warn(resources.environment, f"The pool is left as it was: {cause}.")
            problems["environment"] = printable(cause)
            settings = self._last_good.get(name) or _settings_as_deployed(resources.environment, deployment)
        if failure := self._failures.get(name):
            problems["write"] = printable(failure)
        function_services = services.wanted_services(resources, self._settings)
        return LivePool(
            name=name,
            settings=settings,
            executor="cluster",
            deployment_description=f"the Deployment {resources.deployment} in the namespace {resources.namespace}",
            target=plan.scale_target.target if plan.scale_target else None,
            problems=problems,
            functions={key: function["settings"] for key, function in resources.functions.items()},
            pods={
                key: PoolPod(pod["view"], host_port(pod["ip"] or "", template.RUNTIME_PORT), pod["waits_for"])
                for key, pod in resources.pods.items()
            },
            services={key: service.address for key, service in function_services.items()},
            leader=deployment.get("leader", ""),
        )

    def _pool_settings(self, environment: Object) -> PoolSettings:
        spec = environment["spec"]
        annotations = environment["metadata"].get("annotations") or {}
        annotated = {}
        for key, syntax in _ANNOTATIONS.items():
            text = annotations.get(f"tidebook.dev/{key}")
            if text is not None:
                annotated[key] = syntax.read(f"tidebook.dev/{key}", text)
        # Before version 3 of the Environment interface, a pool always has 3 pods.
        pool_size = valid_or_default(spec.get("poolsize"), least=0, default=0) if spec.get("version", 1) >= 3 else 3
        least = annotated.get("min-size", pool_size)
        most = annotated.get("max-size", least)
        if most < least:
            raise BadInput(f"tidebook.dev/max-size is {most}, but must be at least the pool's size, which is {least}")
        shared = is_shared(environment)
        exclusive = self._settings.istio and not shared
        return PoolSettings(
            runtime=template.runtime_of(environment),
            min_size=1 if shared else least,
            max_size=1 if shared else most,
            size_window=annotated.get("size-window", 300.0),
            shared=shared,
            exclusive=exclusive,
            # Under Istio a failed pod is kept only until its callers have been told.
            keep_failed=annotated.get("keep-failed", 1.0 if exclusive else 300.0),
            drain_timeout=annotated.get("drain-timeout", 300.0),
        )

    def _plan_deployment(
        self, resources: PoolResources, settings: PoolSettings, deployment: Object, plan: Plan
    ) -> None:
        environment = resources.environment
        pod = template.pod_template(environment, self._settings)
        digest = template.digest(pod)
        # The newer Environment wins, and then the newer process, so that two with other settings do not take turns.
        stamp = f"{environment['metadata']['resourceVersion']:0>20}.{self._started_at:.0f}"
        deployed_stamp, _, deployed_digest = (deployment.get("template") or "").partition("/")
        if deployed_digest == digest or deployed_stamp >= stamp:
            return
        annotation = f"{stamp}/{digest}"
        plan.writes += self._service_accounts(resources)
        if deployment:
            pointer = metadata_pointer("annotations", TEMPLATE)
            patch = json_patch({pointer: deployment["template"]}, {"/spec/template": pod, pointer: annotation})
            plan.writes.append(Write("patch", DEPLOYMENT, resources.namespace, resources.deployment, patch, ROUTES))
            return
        labels = template.selector(environment)
        annotations = template.INSTANCE | {TEMPLATE: annotation}
        metadata: Object = {"name": resources.deployment, "labels": labels, "annotations": annotations}
        if resources.namespace == environment["metadata"]["namespace"]:
            metadata["ownerReferences"] = [reference(environment) | {"controller": True}]
        spec = {"replicas": settings.min_size, "selector": {"matchLabels": labels}, "template": pod}
        plan.create(DEPLOYMENT, resources.namespace, {"metadata": metadata, "spec": spec}, ROUTES)

    def _service_accounts(self, resources: PoolResources) -> list[Write]:
        """Fission's chart creates them in one namespace, and leaves the other namespaces to the executor."""
        build_namespace = self._settings.build_namespace(resources.environment["metadata"]["namespace"])
        writes = []
        for name, namespace in (template.ACCOUNT, resources.namespace), (template.BUILDER_ACCOUNT, build_namespace):
            # These are retried only while the Deployment waits for them, and it must not wait for another namespace.
            essential = namespace == resources.namespace
            writes.append(Write("create", ACCOUNTS, namespace, "", {"metadata": {"name": name}}, ROUTES, essential))
        return writes


def _settings_as_deployed(environment: Object, deployment: Object) -> PoolSettings:
    """Settings that change nothing, for an Environment that has been invalid since this process started."""
    runtime = (deployment.get("pod_labels") or {}).get(template.RUNTIME, "")
    size = deployment.get("replicas") or 0
    return PoolSettings(runtime=runtime, min_size=size, max_size=size, shared=is_shared(environment))

"""The kinds that are watched for Fission's pools, and what the cache keeps of each. All are indexed by pool name."""

from collections.abc import Hashable, Iterator
from functools import partial

from msgspec import UNSET

from tidebook.domain.pool.observations import PREFIX, Function
from tidebook.infra.fission.executor_api import POOLMGR, version_of
from tidebook.infra.fission.pods import DEPLOYMENT, LEADER, PODS, POOLED, pool_of
from tidebook.infra.kubernetes.api import Kind, Object, full_name
from tidebook.infra.kubernetes.cache import Source
from tidebook.infra.kubernetes.plan import SERVICES, Write
from tidebook.infra.kubernetes.targets import DEPLOYMENTS, ScalableKind

# On a pool's Deployment: when its pod template was written, and the template's digest, as `stamp/digest`.
TEMPLATE = "tidebook.dev/template"


def valid_or_default(value: int | None, least: int, default: int) -> int:
    return default if value is None or value < least else min(value, 2**31 - 1)


def is_shared(environment: Object) -> bool:
    """Whether one pod runs all of the Environment's functions."""
    return bool(environment["spec"].get("allowedFunctionsPerContainer") == "infinite")


def _with_kind(kind: str, whole: Object) -> Object:
    """A list leaves the kind off its items."""
    return {"apiVersion": "fission.io/v1", "kind": kind, "metadata": whole["metadata"], "spec": whole.get("spec", {})}


def _trim_function(whole: Object) -> Object:
    """Only a function that Tidebook serves gets `settings`."""
    function = _with_kind("Function", whole)
    spec = function["spec"]
    namespace = whole["metadata"]["namespace"]
    execution = spec.get("InvokeStrategy", {}).get("ExecutionStrategy", {})
    environment = spec.get("environment", {})
    function["pool"] = f"{PREFIX}{namespace}/{environment.get('name')}"
    if execution.get("ExecutorType") == POOLMGR and (environment.get("namespace") or namespace) == namespace:
        # The router gives a stream no `functionTimeout`: it bounds only the wait for each byte.
        streaming = spec.get("streaming")
        timeout = spec.get("functionTimeout") if streaming is None else streaming.get("idleTimeoutSeconds")
        function["settings"] = Function(
            name=full_name(whole),
            version=version_of(whole["metadata"]),
            requests_per_pod=valid_or_default(spec.get("requestsPerPod"), least=1, default=1),
            max_pods=valid_or_default(spec.get("concurrency"), least=1, default=500),
            once_only=bool(spec.get("onceOnly")),
            retain_pods=valid_or_default(spec.get("retainPods"), least=0, default=0),
            idle_timeout=float(valid_or_default(spec.get("idletimeout"), least=0, default=120)),
            timeout=float(valid_or_default(timeout, least=1, default=60)),
            start_timeout=valid_or_default(execution.get("SpecializationTimeout"), least=120, default=120) + 10.0,
            streaming=UNSET if streaming is None else True,
        )
    return function


def _trim_deployment(whole: Object) -> Object:
    metadata = whole["metadata"]
    annotations = metadata.get("annotations") or {}
    deployment = DEPLOYMENTS.source.trim(whole)
    deployment["metadata"] |= {"labels": metadata.get("labels") or {}, "uid": metadata["uid"]}
    return deployment | {
        "template": annotations.get(TEMPLATE),
        "leader": annotations.get(LEADER, ""),
    }


def published_by_fission(function_uid: str | None) -> Hashable:
    """The index key of the Services that Fission's own executor made for a function."""
    return "published for", function_uid, ""


def _service_keys(service: Object) -> Iterator[Hashable]:
    yield from pool_of(service)
    labels = service["metadata"]["labels"]
    if labels.get("fission.io/managed-by") == "fission":
        yield published_by_fission(labels.get("functionUid"))


ENVIRONMENTS = Source(
    Kind("fission.io/v1", "environments"), lambda item: [PREFIX + full_name(item)], partial(_with_kind, "Environment")
)
FUNCTIONS = Source(Kind("fission.io/v1", "functions"), lambda item: [item["pool"]], _trim_function)
POOL_DEPLOYMENTS = ScalableKind(
    Source(DEPLOYMENT, pool_of, _trim_deployment, selector=POOLED), DEPLOYMENTS.replicas_path
)
FUNCTION_SERVICES = SERVICES._replace(keys=_service_keys, selector=POOLED)
SOURCES = (ENVIRONMENTS, FUNCTIONS, PODS, POOL_DEPLOYMENTS.source, FUNCTION_SERVICES)


def deletion(kind: Kind, item: Object, orphaned_by: Source | None = None) -> Write:
    """An orphan is deleted only once the server confirms that the Environment or Function in its labels is gone."""
    metadata = item["metadata"]
    unless = None
    if orphaned_by:
        owner = orphaned_by.kind.plural.removesuffix("s")
        namespace, name, uid = (metadata["labels"].get(owner + part, "-") for part in ("Namespace", "Name", "Uid"))
        unless = orphaned_by.kind, namespace, name, uid
    options = {"propagationPolicy": "Background", "preconditions": {"uid": metadata["uid"]}}
    return Write("delete", kind, metadata["namespace"], metadata["name"], options, unless=unless)

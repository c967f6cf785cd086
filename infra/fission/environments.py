"""Fission's Environments and Functions as pools: the Deployment, the Services, and clearing away what is left over."""

from collections.abc import Callable, Hashable, Iterator
from functools import partial

from msgspec import UNSET

from tidebook.domain.autoscaler.setting_syntax import count, duration
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import printable
from tidebook.domain.pool.observations import PREFIX, Function, PoolSettings
from tidebook.infra.fission import template
from tidebook.infra.fission.executor_api import POOLMGR, version_of
from tidebook.infra.fission.pods import DEPLOYMENT, KEEPER, PODS, POOLED, SERVED, ClusterPods, Makings, is_ours, pool_of
from tidebook.infra.fission.settings import FissionSettings
from tidebook.infra.kubernetes import pods
from tidebook.infra.kubernetes.api import ROUTES, Kind, Object
from tidebook.infra.kubernetes.cache import Source
from tidebook.infra.kubernetes.plan import SERVICES, Context, Plan, Write, reference
from tidebook.infra.kubernetes.targets import DEPLOYMENTS, Found, Scalable
from tidebook.infra.platform.pools import LivePool, PoolPod

TEMPLATE, FINALIZER = "tidebook.dev/template", "fission.io/function-cleanup"
ACCOUNTS = Kind("v1", "serviceaccounts")
_SECONDS = duration("from 0s to 24h", lambda seconds: 0 <= seconds <= 86400)
_OURS = {
    "min-size": count(0, 10_000),
    "max-size": count(0, 10_000),
    "size-window": _SECONDS,
    "keep-failed": _SECONDS,
    "drain-timeout": _SECONDS,
}


def _typed(kind: str, whole: Object) -> Object:
    """A list leaves the kind off its items."""
    return {"apiVersion": "fission.io/v1", "kind": kind, "metadata": whole["metadata"], "spec": whole.get("spec", {})}


def _name(item: Object) -> str:
    return "{namespace}/{name}".format(**item["metadata"])


def _trim_function(whole: Object) -> Object:
    function, spec = _typed("Function", whole), whole.get("spec", {})
    execution, namespace = spec.get("InvokeStrategy", {}).get("ExecutionStrategy", {}), whole["metadata"]["namespace"]
    environment = spec.get("environment", {})
    function["pool"] = f"{PREFIX}{namespace}/{environment.get('name')}"
    if execution.get("ExecutorType") == POOLMGR and (environment.get("namespace") or namespace) == namespace:
        # The router gives a stream no `functionTimeout`: it bounds only the wait for each byte.
        streaming = spec.get("streaming")
        timeout = spec.get("functionTimeout") if streaming is None else streaming.get("idleTimeoutSeconds")
        function["settings"] = Function(
            name=_name(whole),
            version=version_of(whole["metadata"]),
            requests_per_pod=_within(spec.get("requestsPerPod"), 1, 1),
            max_pods=_within(spec.get("concurrency"), 1, 500),
            once_only=bool(spec.get("onceOnly")),
            retain_pods=_within(spec.get("retainPods"), 0, 0),
            idle_timeout=float(_within(spec.get("idletimeout"), 0, 120)),
            timeout=float(_within(timeout, 1, 60)),
            start_timeout=_within(execution.get("SpecializationTimeout"), 120, 120) + 10.0,
            streaming=UNSET if streaming is None else True,
        )
    return function


def _within(given: int | None, least: int, default: int) -> int:
    return default if given is None or given < least else min(given, 2**31 - 1)


def _trim_deployment(whole: Object) -> Object:
    metadata = whole["metadata"]
    annotations = metadata.get("annotations") or {}
    found = DEPLOYMENTS.source.trim(whole)
    found["metadata"] |= {"labels": metadata.get("labels") or {}, "uid": metadata["uid"]}
    return found | {
        "ours": is_ours(whole),
        "template": annotations.get(TEMPLATE),
        "keeper": annotations.get(KEEPER, ""),
    }


def _service_keys(service: Object) -> Iterator[Hashable]:
    yield from pool_of(service)
    if (labels := service["metadata"]["labels"]).get("fission.io/managed-by") == "fission":
        yield "published for", labels.get("functionUid"), ""


ENVIRONMENTS = Source(
    Kind("fission.io/v1", "environments"), lambda item: [PREFIX + _name(item)], partial(_typed, "Environment")
)
FUNCTIONS = Source(Kind("fission.io/v1", "functions"), lambda item: [item["pool"]], _trim_function)
FILLERS = Scalable(Source(DEPLOYMENT, pool_of, _trim_deployment, selector=POOLED), DEPLOYMENTS.replicas_path)
FUNCTION_SERVICES = SERVICES._replace(keys=_service_keys, selector=POOLED)
SOURCES = (ENVIRONMENTS, FUNCTIONS, PODS, FILLERS.source, FUNCTION_SERVICES)


def _delete(kind: Kind, item: Object, orphaned_by: Source | None = None) -> Write:
    """An orphan's labels name its Environment or Function, which the server is then asked about."""
    metadata, unless = item["metadata"], None
    if orphaned_by:
        owner = orphaned_by.kind.plural.removesuffix("s")
        namespace, name, uid = (metadata["labels"].get(owner + part, "-") for part in ("Namespace", "Name", "Uid"))
        unless = orphaned_by.kind, namespace, name, uid
    options = {"propagationPolicy": "Background", "preconditions": {"uid": metadata["uid"]}}
    return Write("delete", kind, metadata["namespace"], metadata["name"], options, unless=unless)


def _short(name: str, unique: str, limit: int) -> str:
    """A name that fits, and that is the same in every process."""
    return f"{name.replace('.', '-')[: limit - 9].rstrip('-')}-{template.digest(unique)[:8]}"


class Environments:
    def __init__(
        self,
        context: Context,
        settings: FissionSettings,
        writer: ClusterPods,
        complain: Callable[[Object, str], None],
        started_at: float,
    ) -> None:
        self._cache, self._failures = context.cache, context.failures
        self._settings, self._writer, self._complain = settings, writer, complain
        self._started_at = started_at
        self._last_good: dict[str, PoolSettings] = {}

    def plan(self, name: str) -> Plan | None:
        environment = next(iter(self._cache.find(ENVIRONMENTS, name)), None)
        plan, uid = Plan(environment or {}), environment and environment["metadata"]["uid"]
        functions: dict[str, Object] = {}
        for function in self._cache.find(FUNCTIONS, name):
            if "deletionTimestamp" not in (metadata := function["metadata"]):
                functions |= {_name(function): function} if "settings" in function else {}
            elif FINALIZER in metadata.get("finalizers", ()):
                # Fission's own executor left it, and the deletion would hang.
                others = [each for each in metadata["finalizers"] if each != FINALIZER]
                plan.patch(FUNCTIONS.kind, function, {"metadata": {"finalizers": others}})
        its_pods = {}
        for pod in self._cache.find(PODS, name):
            if not pod["ending"] and pod["metadata"]["labels"].get("environmentUid") == uid:
                its_pods[pod["metadata"]["name"]] = pod
            elif not pod["ending"] and pod["metadata"]["labels"].get("managed") != "true":
                plan.writes.append(_delete(PODS.kind, pod, ENVIRONMENTS))
        if environment:
            namespace = self._settings.pool_namespace(environment["metadata"]["namespace"])
            deployment = _short("poolmgr-{name}-{namespace}".format(**environment["metadata"]), str(uid), 47)
            self._writer.makings[name] = Makings(namespace, deployment, environment, functions, its_pods)
        else:
            self._writer.makings.pop(name, None)
            self._last_good.pop(name, None)
        made = self._writer.makings.get(name)
        for filler in self._cache.find(FILLERS.source, name):
            if made and _name(filler) == f"{made.namespace}/{made.deployment}":
                plan.found = Found(FILLERS, filler, ())
            else:
                is_rival = filler["metadata"]["labels"].get("environmentUid") == uid
                plan.writes.append(_delete(DEPLOYMENT, filler, None if is_rival else ENVIRONMENTS))
        if made:
            plan.pool = self._pool(name, made, plan)
        self._plan_services(name, made, plan)
        return plan if plan.pool or plan.writes else None

    def _pool(self, name: str, made: Makings, plan: Plan) -> LivePool:
        filler = plan.found.object if plan.found else {}
        problems = {made.deployment: filler["problem"]} if filler.get("problem") else {}
        try:
            settings = self._pool_settings(made.environment)
            self._plan_deployment(made, settings, filler, plan)
            self._last_good[name] = settings
        except (BadInput, AttributeError, KeyError, TypeError) as error:
            cause = str(error).rstrip(".") if isinstance(error, BadInput) else f"its spec is malformed ({error!r})"
            self._complain(made.environment, f"The pool is left as it was: {cause}.")
            problems["environment"] = printable(cause)
            runtime, size = (filler.get("pod_labels") or {}).get(template.RUNTIME, ""), filler.get("replicas") or 0
            settings = self._last_good.get(name) or PoolSettings(
                runtime=runtime, min_size=size, max_size=size, shared=_is_shared(made.environment)
            )
        if failure := self._failures.get(name):
            problems["write"] = printable(failure)
        return LivePool(
            name=name,
            settings=settings,
            executor="cluster",
            filler=f"the Deployment {made.deployment} in the namespace {made.namespace}",
            target=plan.found.target if plan.found else None,
            problems=problems,
            functions={key: function["settings"] for key, function in made.functions.items()},
            pods={
                key: PoolPod(pod["view"], pods.address(pod["ip"] or "", template.RUNTIME_PORT), pod["waits_for"])
                for key, pod in made.pods.items()
            },
            services={key: address for key, (address, _) in self._services(made).items()},
            leader=filler.get("keeper", ""),
        )

    def _pool_settings(self, environment: Object) -> PoolSettings:
        spec, annotations = environment["spec"], environment["metadata"].get("annotations") or {}
        ours = {
            key: form.read(f"tidebook.dev/{key}", text)
            for key, form in _OURS.items()
            if (text := annotations.get(f"tidebook.dev/{key}")) is not None
        }
        least = ours.get("min-size", _within(spec.get("poolsize"), 0, 0) if spec.get("version", 1) >= 3 else 3)
        if (most := ours.get("max-size", least)) < least:
            raise BadInput(f"tidebook.dev/max-size is {most}, but must be at least the pool's size, which is {least}")
        shared = _is_shared(environment)
        exclusive = self._settings.istio and not shared
        return PoolSettings(
            runtime=template.runtime_of(environment),
            min_size=1 if shared else least,
            max_size=1 if shared else most,
            size_window=ours.get("size-window", 300.0),
            shared=shared,
            exclusive=exclusive,
            # Under Istio a failed pod is kept only until its callers have been told.
            keep_failed=ours.get("keep-failed", 1.0 if exclusive else 300.0),
            drain_timeout=ours.get("drain-timeout", 300.0),
        )

    def _plan_deployment(self, made: Makings, settings: PoolSettings, filler: Object, plan: Plan) -> None:
        environment = made.environment
        pod = template.pod_template(environment, self._settings)
        # The newer Environment wins, and then the newer process, so that two with other settings do not take turns.
        stamp = f"{environment['metadata']['resourceVersion']:0>20}.{self._started_at:.0f}"
        written, _, digest = (filler.get("template") or "").partition("/")
        if digest == template.digest(pod) or written >= stamp:
            return
        digest = f"{stamp}/{template.digest(pod)}"
        plan.writes += self._accounts(made)
        if filler:
            writes = {"/spec/template": pod, "/metadata/annotations/" + TEMPLATE.replace("/", "~1"): digest}
            patch = [{"op": "add", "path": path, "value": value} for path, value in writes.items()]
            guard = {"op": "test", "path": list(writes)[1], "value": filler["template"]}
            plan.writes.append(Write("patch", DEPLOYMENT, made.namespace, made.deployment, [guard, *patch], ROUTES))
            return
        labels = template.selector(environment)
        annotations = template.INSTANCE | {TEMPLATE: digest}
        metadata: Object = {"name": made.deployment, "labels": labels, "annotations": annotations}
        if made.namespace == environment["metadata"]["namespace"]:
            metadata["ownerReferences"] = [reference(environment) | {"controller": True}]
        spec = {"replicas": settings.min_size, "selector": {"matchLabels": labels}, "template": pod}
        plan.writes.append(
            Write("create", DEPLOYMENT, made.namespace, "", {"metadata": metadata, "spec": spec}, ROUTES)
        )

    def _accounts(self, made: Makings) -> list[Write]:
        """Fission's chart makes them in one namespace, and leaves the others to the executor."""
        builds_in = self._settings.build_namespace(made.environment["metadata"]["namespace"])
        # They are tried again only while the Deployment waits for them. It must not wait for another namespace.
        return [
            Write(
                "create", ACCOUNTS, where, "", {"metadata": {"name": name}}, ROUTES, essential=where == made.namespace
            )
            for name, where in ((template.ACCOUNT, made.namespace), (template.BUILDER_ACCOUNT, builds_in))
        ]

    def _services(self, made: Makings) -> dict[str, tuple[str, Object]]:
        """Each function's address and Service. A shared pod has no function's labels, so none could select it."""
        istio, services = self._settings.istio, {}
        wanted = (istio or self._settings.function_services) and not _is_shared(made.environment)
        for key, function in made.functions.items() if wanted else ():
            # A Service could choose a pod that has been used.
            if function["settings"].once_only and not istio:
                continue
            name, namespace, uid = (function["metadata"][part] for part in ("name", "namespace", "uid"))
            usual = f"istio-{name}-{namespace}" if istio else f"svc-{name}-{uid}"
            fitting = usual if len(usual) <= 63 and "." not in usual else _short(usual, uid, 63)
            ports = {"http-fetcher": (8000, 8000), "http-env": (8888, 8888)} if istio else {"http": (80, 8888)}
            its = {"functionName": name, "functionNamespace": namespace, "functionUid": uid}
            body = {
                "metadata": {"name": fitting, "labels": template.environment_labels(made.environment) | its},
                "spec": {
                    "selector": {"functionUid": uid} | ({} if istio else {SERVED: "true"}),
                    "ports": [{"name": port, "port": at, "targetPort": to} for port, (at, to) in ports.items()],
                },
            }
            services[key] = f"{fitting}.{made.namespace}:{8888 if istio else 80}", body
        return services

    def _plan_services(self, name: str, made: Makings | None, plan: Plan) -> None:
        wanted = {body["metadata"]["name"]: body for _, body in self._services(made).values()} if made else {}
        left = self._cache.find(FUNCTION_SERVICES, name)
        uids = {function["metadata"]["uid"] for function in made.functions.values()} if made else set()
        # With these, the router would go to pods without taking slots.
        for uid in sorted(uids):
            left += self._cache.find(FUNCTION_SERVICES, ("published for", uid, ""))
        for service in left:
            body = wanted.pop(service["metadata"]["name"], None)
            if body is None or body["spec"]["selector"] != service["spec"].get("selector"):
                known = service["metadata"]["labels"].get("functionUid") in uids
                plan.writes.append(
                    _delete(SERVICES.kind, service, None if known else FUNCTIONS if made else ENVIRONMENTS)
                )
        if made:
            plan.writes += [
                Write("create", SERVICES.kind, made.namespace, "", body, ROUTES) for body in wanted.values()
            ]


def _is_shared(environment: Object) -> bool:
    return bool(environment["spec"].get("allowedFunctionsPerContainer") == "infinite")

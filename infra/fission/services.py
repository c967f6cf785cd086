"""A Service for each function of a pool. Istio needs them to reach a pod at all; without it they are optional."""

from typing import NamedTuple

from tidebook.infra.fission import template
from tidebook.infra.fission.pods import SERVED, PoolResources
from tidebook.infra.fission.settings import FissionSettings
from tidebook.infra.fission.sources import (
    ENVIRONMENTS,
    FUNCTION_SERVICES,
    FUNCTIONS,
    deletion,
    is_shared,
    published_by_fission,
)
from tidebook.infra.fission.template import FETCHER_PORT, RUNTIME_PORT
from tidebook.infra.kubernetes.api import ROUTES, Object
from tidebook.infra.kubernetes.cache import Cache
from tidebook.infra.kubernetes.plan import SERVICES, Plan

_MAX_NAME_LENGTH = 63


class FunctionService(NamedTuple):
    # host:port
    address: str
    manifest: Object


def wanted_services(resources: PoolResources, settings: FissionSettings) -> dict[str, FunctionService]:
    """By function name. A shared pod has no function's labels, so no Service could select it."""
    if not (settings.istio or settings.function_services) or is_shared(resources.environment):
        return {}
    services = {}
    for name, function in resources.functions.items():
        # For a function that runs once in a pod, a Service could choose a pod that has been used.
        if settings.istio or not function["settings"].once_only:
            services[name] = _service(resources, function, settings.istio)
    return services


def _service(resources: PoolResources, function: Object, istio: bool) -> FunctionService:
    name, namespace, uid = (function["metadata"][key] for key in ("name", "namespace", "uid"))
    selector = {"functionUid": uid}
    if istio:
        service_name = f"istio-{name}-{namespace}"
        port = RUNTIME_PORT
        ports = [_port("http-fetcher", FETCHER_PORT, FETCHER_PORT), _port("http-env", port, RUNTIME_PORT)]
    else:
        service_name = f"svc-{name}-{uid}"
        port = 80
        ports = [_port("http", port, RUNTIME_PORT)]
        selector[SERVED] = "true"
    if len(service_name) > _MAX_NAME_LENGTH or "." in service_name:
        service_name = template.short_name(service_name, uid, _MAX_NAME_LENGTH)
    labels = template.environment_labels(resources.environment)
    labels |= {"functionName": name, "functionNamespace": namespace, "functionUid": uid}
    manifest = {"metadata": {"name": service_name, "labels": labels}, "spec": {"selector": selector, "ports": ports}}
    return FunctionService(f"{service_name}.{resources.namespace}:{port}", manifest)


def _port(name: str, port: int, target_port: int) -> Object:
    return {"name": name, "port": port, "targetPort": target_port}


def plan_services(cache: Cache, plan: Plan, pool: str, resources: PoolResources, settings: FissionSettings) -> None:
    services = wanted_services(resources, settings).values()
    missing = {service.manifest["metadata"]["name"]: service.manifest for service in services}
    existing = cache.find(FUNCTION_SERVICES, pool)
    function_uids = {function["metadata"]["uid"] for function in resources.functions.values()}
    # Fission's own Services must go too: through them, the router would reach pods without taking slots.
    for uid in sorted(function_uids):
        existing += cache.find(FUNCTION_SERVICES, published_by_fission(uid))
    for service in existing:
        manifest = missing.pop(service["metadata"]["name"], None)
        if manifest is None or manifest["spec"]["selector"] != service["spec"].get("selector"):
            has_function = service["metadata"]["labels"].get("functionUid") in function_uids
            plan.writes.append(deletion(SERVICES.kind, service, None if has_function else FUNCTIONS))
    for manifest in missing.values():
        plan.create(SERVICES.kind, resources.namespace, manifest, ROUTES)


def delete_services(cache: Cache, plan: Plan, pool: str) -> None:
    """For a pool whose Environment is gone."""
    plan.writes += [deletion(SERVICES.kind, service, ENVIRONMENTS) for service in cache.find(FUNCTION_SERVICES, pool)]

"""The pods that report load to Tidebook: its own gateways, and Knative's activators."""

from typing import NamedTuple

from tidebook.infra.kubernetes import pods, routes
from tidebook.infra.kubernetes.cache import NotSynced
from tidebook.infra.kubernetes.plan import Context


class GatewayPod(NamedTuple):
    ip: str
    http_port: int
    admin_port: int
    ready: bool


def gateway_pods(context: Context) -> set[GatewayPod]:
    """All that are behind the gateways' Service, also those that are starting or stopping."""
    found = set()
    for item in routes.gateway_slices(context):
        ports = {port.get("name"): port["port"] for port in item.get("ports") or ()}
        if not {"http", "admin"} <= ports.keys():
            continue
        for endpoint in item.get("endpoints") or ():
            ready = endpoint.get("conditions", {}).get("ready", True)
            found.add(GatewayPod(endpoint["addresses"][0], ports["http"], ports["admin"], ready))
    return found


def is_activator(context: Context, ip: str) -> bool:
    """Whether one of Knative's activators has that address. To pass for one takes a pod in Knative's namespace."""
    namespace = context.settings.knative_namespace
    source = pods.PODS._replace(namespace=context.settings.namespace and namespace)
    try:
        at_address = context.cache.find(source, ("at", ip, ""))
    except NotSynced:
        return False
    return any(
        pod["metadata"]["namespace"] == namespace and pod["metadata"]["labels"].get("app") == "activator"
        for pod in at_address
    )

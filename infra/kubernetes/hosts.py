"""Whose each host name is. All namespaces share the gateways, so none may lead another's traffic to itself."""

from collections.abc import Iterator

from tidebook.infra.kubernetes import routes
from tidebook.infra.kubernetes.admission import AUTOSCALERS, claim, service_host, service_name, wildcards_over
from tidebook.infra.kubernetes.api import Object, full_name
from tidebook.infra.kubernetes.plan import SERVICES, Context


def taken(context: Context, resource: Object) -> dict[str, str]:
    """Those of its `hosts` that the resource may not have, each with the cause."""
    causes = {}
    for host in resource["spec"].get("hosts", ()):
        if cause := _of_a_service(context, resource, host) or _of_a_rival(context, resource, host):
            causes[host] = cause
    return causes


def _of_a_service(context: Context, resource: Object, host: str) -> str | None:
    """A Service's own names and address belong to it, whoever has asked first."""
    if host.startswith("*") and f".svc.{context.settings.cluster_domain}".endswith(host[1:]):
        return f"The host {host} covers the names of the cluster's Services."
    for other in context.cache.find(AUTOSCALERS, ("host", host, "")):
        if host == service_host(other) and host != service_host(resource):
            return _taken_by(other, host, resource, host)
    if context.settings.shadow:
        return None
    own = f"{resource['metadata']['namespace']}/{service_name(resource)}"
    for service in context.cache.find(SERVICES, ("host", host, "")):
        if routes.OWNER_LABEL in service["metadata"].get("labels", {}) and full_name(service) != own:
            return _taken_by(service, host, resource, host, kind="Service")
    return None


def _of_a_rival(context: Context, resource: Object, host: str) -> str | None:
    for other, its_host in _rivals(context, resource, host):
        if claim(other, its_host) < claim(resource, host):
            return _taken_by(other, its_host, resource, host)
    return None


def _taken_by(other: Object, its_host: str, resource: Object, host: str, kind: str = "PodAutoscaler") -> str:
    """The resource's team reads this, so it names nothing of another namespace."""
    if other["metadata"]["namespace"] != resource["metadata"]["namespace"]:
        return f"The host {host} is, or overlaps, one that another namespace has."
    return f"The {kind} {full_name(other)} already has the host {its_host}."


def _rivals(context: Context, resource: Object, host: str) -> Iterator[tuple[Object, str]]:
    """Each resource that lists the host, and each of another namespace that lists one above or below it."""
    cache, namespace = context.cache, resource["metadata"]["namespace"]
    for listed in host, *wildcards_over(host):
        for other in cache.find(AUTOSCALERS, ("host", listed, "")):
            is_foreign = other["metadata"]["namespace"] != namespace
            if listed in other["spec"].get("hosts", ()) and (listed == host or is_foreign):
                yield other, listed
    for other in cache.find(AUTOSCALERS, ("under", host, "")):
        if other["metadata"]["namespace"] != namespace:
            yield from ((other, listed) for listed in other["spec"]["hosts"] if host in wildcards_over(listed))

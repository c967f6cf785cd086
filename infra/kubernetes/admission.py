"""Tidebook's PodAutoscaler resource, and the checks for conflicts with other objects that it must pass to be served."""

import re
from collections.abc import Hashable, Iterator

from tidebook.infra.kubernetes import routes
from tidebook.infra.kubernetes.api import Kind, Object, full_name
from tidebook.infra.kubernetes.cache import Cache, Source
from tidebook.infra.kubernetes.scaling_spec import has_port
from tidebook.infra.kubernetes.targets import ScaleTarget

# It is on every resource that is being served.
FINALIZER = "tidebook.dev/hand-back"
_NOT_HTTP_1 = re.compile(r"(grpc|h2c|http2|https|tls|tcp)($|-)")


class NotAccepted(Exception):
    """The reason (`code`) and the message of an Accepted condition that is False."""

    def __init__(self, code: str, message: object) -> None:
        super().__init__(str(message))
        self.code = code


def _target_key(namespace: str, target: Object) -> Hashable:
    return "scales", namespace, target["kind"], target["name"]


def _index(resource: Object) -> Iterator[Hashable]:
    yield _target_key(resource["metadata"]["namespace"], resource["spec"]["target"])
    if has_port(resource):
        for host in service_host(resource), *resource["spec"].get("hosts", ()):
            yield "host", host, ""


def _index_hpa(hpa: Object) -> Iterator[Hashable]:
    yield _target_key(hpa["metadata"]["namespace"], hpa["target"])


def _trim_hpa(hpa: Object) -> Object:
    return {
        "metadata": {key: hpa["metadata"][key] for key in ("namespace", "name")},
        "target": hpa["spec"]["scaleTargetRef"],
    }


AUTOSCALERS = Source(Kind("tidebook.dev/v1alpha1", "podautoscalers"), _index)
HPAS = Source(Kind("autoscaling/v2", "horizontalpodautoscalers"), _index_hpa, _trim_hpa)


def service_name(resource: Object) -> str:
    return str(resource["spec"].get("service", {}).get("name", resource["metadata"]["name"]))


def service_host(resource: Object) -> str:
    return f"{service_name(resource)}.{resource['metadata']['namespace']}"


def _precedence(resource: Object) -> tuple[bool, str, str, str]:
    """The lowest wins a conflict. One that is being served comes first, since creation times can tie."""
    metadata = resource["metadata"]
    is_served = FINALIZER in metadata.get("finalizers", ())
    return not is_served, metadata["creationTimestamp"], metadata["namespace"], metadata["name"]


def taken_hosts(cache: Cache, resource: Object) -> dict[str, str]:
    """The resource's hosts that belong to others, each with its owner's name.

    A host belongs to the oldest resource that asks for it, but a Service's own name always belongs to that Service.
    """
    owners = {}
    for host in resource["spec"].get("hosts", ()):
        for other in cache.find(AUTOSCALERS, ("host", host, "")):
            if other is not resource and (host == service_host(other) or _precedence(other) < _precedence(resource)):
                owners[host] = full_name(other)
    return owners


def check_target(cache: Cache, resource: Object) -> NotAccepted | None:
    """No other autoscaler may scale the same target."""
    key = _target_key(resource["metadata"]["namespace"], resource["spec"]["target"])
    for other in cache.find(AUTOSCALERS, key):
        if _precedence(other) < _precedence(resource):
            name = other["metadata"]["name"]
            return NotAccepted("TargetTaken", f"The PodAutoscaler {name} already scales its target.")
    if hpas := cache.find(HPAS, key):
        name = hpas[0]["metadata"]["name"]
        return NotAccepted("TargetTaken", f"The HorizontalPodAutoscaler {name} already scales its target.")
    return None


def check_protocol(resource: Object, scale_target: ScaleTarget) -> NotAccepted | None:
    spec = resource["spec"]
    protocol = spec.get("protocol") or scale_target.object["ports"].get(spec["port"], "")
    if _NOT_HTTP_1.match(protocol):
        return NotAccepted(
            "UnsupportedProtocol",
            f"Port {spec['port']} is {protocol}, but the gateway carries only HTTP/1.1 and WebSocket, without TLS. "
            "If that is what it speaks, set spec.protocol to http.",
        )
    return None


def check_service(resource: Object, service: Object | None) -> NotAccepted | None:
    """An existing Service must be labelled for this resource, and be of a shape that we can manage."""
    if service is None:
        return None
    name = service["metadata"]["name"]
    if not routes.is_ours(service, resource):
        label = f"{routes.OWNER_LABEL}={resource['metadata']['name']}"
        return NotAccepted(
            "ServiceTaken", f"The Service {name} exists. Name another in spec.service, or label it {label}."
        )
    if len(service["spec"].get("ports", ())) > 1 or service["spec"].get("clusterIP", "None") == "None":
        return NotAccepted("ServiceTaken", f"The Service {name} must have one port and a cluster IP.")
    return None


def check_reachable(service: Object | None) -> NotAccepted | None:
    """With a local traffic policy or a second IP family, some callers would find no endpoint."""
    if service is None:
        return None
    name, spec = service["metadata"]["name"], service["spec"]
    for policy in "internalTrafficPolicy", "externalTrafficPolicy":
        if spec.get(policy) == "Local":
            return NotAccepted(
                "ServiceTaken", f"The Service {name} must have {policy}: Cluster, to reach the gateways."
            )
    if len(spec.get("ipFamilies", ())) > 1:
        return NotAccepted("ServiceTaken", f"The Service {name} must have one IP family.")
    return None

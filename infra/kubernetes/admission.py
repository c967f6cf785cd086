"""Tidebook's PodAutoscaler resource, and the checks for conflicts with other objects that it must pass to be served."""

import re
from collections.abc import Hashable, Iterator

from tidebook.infra.kubernetes import routes
from tidebook.infra.kubernetes.api import Kind, Object
from tidebook.infra.kubernetes.cache import Cache, Source
from tidebook.infra.kubernetes.scaling_spec import has_port
from tidebook.infra.kubernetes.targets import ScaleTarget

# It is on every resource that is being served.
FINALIZER = "tidebook.dev/hand-back"
# A port's name starts with its protocol, by the convention of service meshes. gRPC-Web works over HTTP/1.1.
_H2C = re.compile(r"(grpc(?!-web($|-))|h2c|http2)($|-)")
_NOT_HTTP = re.compile(r"(https|tls|tcp)($|-)")


class NotAccepted(Exception):
    """The reason (`code`) and the message of an Accepted condition that is False."""

    def __init__(self, code: str, message: object) -> None:
        super().__init__(str(message))
        self.code = code


def _target_key(namespace: str, target: Object) -> Hashable:
    return "scales", namespace, target["kind"], target["name"]


def _index(resource: Object) -> Iterator[Hashable]:
    yield _target_key(resource["metadata"]["namespace"], resource["spec"]["target"])
    # Nothing is looked up by this key or by "claim". They tell the cache which changes matter to rivals.
    yield "precedence", *_precedence(resource)
    if has_port(resource):
        yield "host", service_host(resource), ""
    for host in resource["spec"].get("hosts", ()):
        yield "host", host, ""
        yield "claim", host, *claim(resource, host)
        yield from (("under", wildcard, "") for wildcard in wildcards_over(host))


def _index_rival(rival: Object) -> Iterator[Hashable]:
    yield _target_key(rival["metadata"]["namespace"], rival["target"])


def _trim_rival(rival: Object) -> Object:
    return {
        "metadata": {key: rival["metadata"][key] for key in ("namespace", "name")},
        # A ScaledObject may leave the kind out.
        "target": {"kind": "Deployment"} | rival["spec"]["scaleTargetRef"],
    }


AUTOSCALERS = Source(Kind("tidebook.dev/v1alpha1", "podautoscalers"), _index, keys_suffice=True)
HPAS = Source(Kind("autoscaling/v2", "horizontalpodautoscalers"), _index_rival, _trim_rival)
# One that is paused has no HPA, and still has its say on the count.
SCALED_OBJECTS = Source(Kind("keda.sh/v1alpha1", "scaledobjects"), _index_rival, _trim_rival)


def service_name(resource: Object) -> str:
    return str(resource["spec"].get("service", {}).get("name", resource["metadata"]["name"]))


def service_host(resource: Object) -> str:
    return f"{service_name(resource)}.{resource['metadata']['namespace']}"


def _precedence(resource: Object) -> tuple[bool, str, str, str]:
    """The lowest wins a conflict. One that is being served comes first, since creation times can tie."""
    metadata = resource["metadata"]
    is_served = FINALIZER in metadata.get("finalizers", ())
    return not is_served, metadata["creationTimestamp"], metadata["namespace"], metadata["name"]


def claim(resource: Object, host: str) -> tuple[object, ...]:
    """The lowest wins a host. Age alone would let an older resource take one that is in use, by an edit."""
    status = resource.get("status") or {}
    is_granted = host in status.get("hosts", ())
    is_refused = (
        "hosts" in status and not is_granted and status.get("observedGeneration") == resource["metadata"]["generation"]
    )
    return not is_granted, is_refused, *_precedence(resource)


def wildcards_over(host: str) -> list[str]:
    """The other hosts that match all that it matches, the narrowest first."""
    labels = host.split(".")
    wildcards = [".".join(["*", *labels[first:]]) for first in range(1, len(labels) - 1)]
    return [wildcard for wildcard in wildcards if wildcard != host]


def check_target(cache: Cache, resource: Object) -> NotAccepted | None:
    """No other of these resources may scale the same target."""
    key = _target_key(resource["metadata"]["namespace"], resource["spec"]["target"])
    for other in cache.find(AUTOSCALERS, key):
        if _precedence(other) < _precedence(resource):
            name = other["metadata"]["name"]
            return NotAccepted("TargetTaken", f"The PodAutoscaler {name} already scales its target.")
    return None


def rival_of(cache: Cache, resource: Object, rivals: list[Source]) -> str | None:
    """The kind and the name of a ScaledObject or an HPA that has the same target."""
    key = _target_key(resource["metadata"]["namespace"], resource["spec"]["target"])
    for kind, source in ("ScaledObject", SCALED_OBJECTS), ("HorizontalPodAutoscaler", HPAS):
        for rival in cache.find(source, key) if source in rivals else ():
            return f"{kind} {rival['metadata']['name']}"
    return None


def protocol(resource: Object, scale_target: ScaleTarget) -> str:
    """Either `http`, `h2c`, or the name of one that no gateway carries."""
    spec = resource["spec"]
    port_names = {number: name for name, number in scale_target.object["ports"].items()}
    name: str = spec.get("protocol") or port_names.get(spec["port"], "")
    if _H2C.match(name):
        return "h2c"
    return name if _NOT_HTTP.match(name) else "http"


def check_protocol(resource: Object, scale_target: ScaleTarget, speaks_h2c: bool) -> NotAccepted | None:
    spoken, port = protocol(resource, scale_target), resource["spec"]["port"]
    if spoken == "http" or (spoken == "h2c" and speaks_h2c):
        return None
    if spoken == "h2c":
        message = (
            f"Port {port} is h2c (gRPC), which the built-in proxy does not speak. Run Tidebook with --proxy haproxy, "
            "or if the pods speak HTTP/1.1, set spec.protocol to http."
        )
    else:
        message = (
            f"Port {port} is {spoken}, but the gateway speaks only HTTP to pods, without TLS. "
            "If that is what they speak, set spec.protocol to http or h2c."
        )
    return NotAccepted("UnsupportedProtocol", message)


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

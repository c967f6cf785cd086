"""The Service in front of a workload, whose endpoints are either the gateways or the workload's pods."""

from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import product
from typing import NamedTuple

from tidebook.infra.http.addresses import host_port
from tidebook.infra.kubernetes.api import ROUTES, Kind, Object, Refused
from tidebook.infra.kubernetes.cache import NotSynced, Source
from tidebook.infra.kubernetes.plan import SERVICES, Context, Plan, Write, reference

# On a Service, it names the PodAutoscaler that may manage it.
OWNER_LABEL = "tidebook.dev/autoscaler"
MODE_LABEL = "tidebook.dev/mode"
_SERVICE_LABEL = "kubernetes.io/service-name"
_MANAGER_LABEL, _MANAGER = "endpointslice.kubernetes.io/managed-by", "tidebook.dev"
# The most that one EndpointSlice holds.
MAX_ENDPOINTS = 1000
# Kubernetes mirrors a Service's Endpoints into a slice, with their labels, unless this label is "true".
_SKIP_MIRROR = "endpointslice.kubernetes.io/skip-mirror"
# kube-proxy ignores a slice that has this label.
_HEADLESS = "service.kubernetes.io/headless"


def _index_slice(item: Object) -> Iterator[Hashable]:
    metadata = item["metadata"]
    yield "of", metadata["namespace"], metadata.get("labels", {}).get(_SERVICE_LABEL)
    if _label(item, _MANAGER_LABEL) == _MANAGER and _label(item, MODE_LABEL) == "Proxy":
        yield _PROXYING


def _label(item: Object, key: str) -> str:
    return str(item["metadata"].get("labels", {}).get(key, ""))


def _trim_endpoints(endpoints: Object) -> Object:
    metadata = {key: endpoints["metadata"].get(key, {}) for key in ("namespace", "name", "resourceVersion", "labels")}
    return {"metadata": metadata, "subsets": endpoints.get("subsets") if _label(endpoints, MODE_LABEL) else None}


# The index key of our slices that lead to the gateways.
_PROXYING = "proxying", "", ""
SLICES = Source(Kind("discovery.k8s.io/v1", "endpointslices"), _index_slice)
ENDPOINTS = Source(Kind("v1", "endpoints"), trim=_trim_endpoints)


class ServiceSpec(NamedTuple):
    """The Service that a workload should have."""

    name: str
    # The Service's one entry of `ports`.
    port: Object

    @property
    def app_protocol(self) -> Object:
        """The field for a port of its endpoints, by which ingress controllers learn to speak HTTP/2."""
        return {"appProtocol": self.port["appProtocol"]} if "appProtocol" in self.port else {}

    @property
    def pod_port(self) -> int:
        return int(self.port["targetPort"])


def gateway_source(context: Context) -> Source:
    namespace = context.settings.gateway_service.partition("/")[0]
    return SLICES._replace(namespace=context.settings.namespace and namespace)


def gateway_slices(context: Context) -> list[Object]:
    return context.cache.find(gateway_source(context), ("of", *context.settings.gateway_service.split("/")))


def gateways(context: Context, port_name: str) -> list[tuple[str, int]]:
    """The IP address of each ready gateway, with its port of that name."""
    return sorted(
        (endpoint["addresses"][0], port)
        for endpoint, port in _gateway_endpoints(context, port_name)
        if endpoint.get("conditions", {}).get("ready", True)
    )


def peer_ports(context: Context) -> list[str] | None:
    """host:port for each gateway. One that is starting or stopping may have requests too. None if not known yet."""
    try:
        return [host_port(endpoint["addresses"][0], port) for endpoint, port in _gateway_endpoints(context, "peer")]
    except (NotSynced, Refused):
        return None


def _gateway_endpoints(context: Context, port_name: str) -> list[tuple[Object, int]]:
    slices = gateway_slices(context)
    return [
        (endpoint, port["port"]) for endpoint, port in _endpoints_and_ports(slices) if port.get("name") == port_name
    ]


def leading_to_gateways(context: Context) -> Counter[tuple[str, int]]:
    """How many of the workloads' Services lead to each gateway."""
    slices = context.cache.find(SLICES, _PROXYING)
    return Counter((endpoint["addresses"][0], port["port"]) for endpoint, port in _endpoints_and_ports(slices))


def _endpoints_and_ports(slices: list[Object]) -> Iterator[tuple[Object, Object]]:
    for item in slices:
        yield from product(item.get("endpoints") or (), item.get("ports") or ())


def is_ours(service: Object, owner: Object) -> bool:
    return bool(service["metadata"].get("labels", {}).get(OWNER_LABEL) == owner["metadata"]["name"])


def _slices(context: Context, service: Object) -> tuple[Object | None, list[Object]]:
    """Our slice of the Service, and those that Kubernetes' own controllers made for its selector."""
    namespace, name = service["metadata"]["namespace"], service["metadata"]["name"]
    slices = context.cache.find(SLICES, ("of", namespace, name))
    native = [
        item for item in slices if _label(item, _MANAGER_LABEL).endswith(".k8s.io") and not _label(item, MODE_LABEL)
    ]
    # Ours is looked up by name, so that it is repaired if it has lost its labels.
    return context.cache.get(SLICES, namespace, f"{name}-tidebook"), native


def _owned_by(service: Object) -> list[Object]:
    return [reference(service | {"apiVersion": "v1", "kind": "Service"})]


def _delete(kind: Kind, item: Object) -> Write:
    return Write("delete", kind, item["metadata"]["namespace"], item["metadata"]["name"], None, ROUTES)


def route(context: Context, plan: Plan, wanted: ServiceSpec, service: Object | None, proxy: bool) -> str | None:
    """Plans the Service and its endpoints. Returns the mode that they are in now, or None if there are none yet."""
    namespace = plan.owner["metadata"]["namespace"]
    ports = [wanted.port]
    if service is None:
        metadata: Object = {"name": wanted.name, "labels": {OWNER_LABEL: plan.owner["metadata"]["name"]}}
        plan.create(SERVICES.kind, namespace, {"metadata": metadata, "spec": {"ports": ports}}, ROUTES)
        return None

    family = service["spec"].get("ipFamilies", ["IPv4"])[0]
    reachable = [(ip, port) for ip, port in gateways(context, "http") if (":" in ip) == (family == "IPv6")]
    ready_pods = [pod for pod in plan.pods if pod["ready"]]
    # Whatever the order says, traffic goes where something can take it.
    proxy = bool(reachable) and (proxy or not ready_pods)
    if proxy:
        content = _slice_content(wanted, [{"addresses": [ip]} for ip, _ in reachable], reachable[0][1])
    else:
        content = _slice_content(wanted, [_endpoint(pod) for pod in ready_pods], wanted.pod_port)
    # Like Kubernetes' own slices it has the labels of the Service, by which a ServiceMonitor may look for it.
    labels = service["metadata"]["labels"] | {_SERVICE_LABEL: wanted.name, _MANAGER_LABEL: _MANAGER}
    labels[MODE_LABEL] = "Proxy" if proxy else "Serve"

    ours, native = _slices(context, service)
    if ours is None:
        metadata = {"name": f"{wanted.name}-tidebook", "labels": labels, "ownerReferences": _owned_by(service)}
        plan.create(SLICES.kind, namespace, content | {"metadata": metadata, "addressType": family}, ROUTES)
        return None
    content_differs = any((ours.get(key) or None) != value for key, value in content.items())
    if content_differs or _lacks_labels(ours, labels):
        plan.patch(SLICES.kind, ours, content | {"metadata": {"labels": labels}}, ROUTES)
    if service["spec"].get("selector") or service["spec"].get("ports") != ports:
        plan.patch(SERVICES.kind, service, {"spec": {"selector": None, "ports": ports}}, ROUTES)
    else:
        _plan_endpoints(context, plan, wanted, service, proxy)
        # Kubernetes leaves its slices behind when a selector is removed.
        plan.writes += [_delete(SLICES.kind, item) for item in native]
    if native:
        return "Serve"
    return _label(ours, MODE_LABEL) or None


def _slice_content(wanted: ServiceSpec, endpoints: list[Object], port: int) -> Object:
    return {
        "ports": [{"name": wanted.port.get("name", ""), "protocol": "TCP", "port": port} | wanted.app_protocol],
        "endpoints": [endpoint | {"conditions": {"ready": True}} for endpoint in endpoints[:MAX_ENDPOINTS]] or None,
    }


def _lacks_labels(item: Object, labels: dict[str, str]) -> bool:
    return bool(labels.items() - item["metadata"].get("labels", {}).items())


def _plan_endpoints(context: Context, plan: Plan, wanted: ServiceSpec, service: Object, proxy: bool) -> None:
    """Keeps the Service's Endpoints, by which Prometheus finds the pods.

    While traffic must pass a gateway, all pods are listed as not ready: monitors scrape those, and routers avoid them.
    Kubernetes then copies the list into a slice, for monitors that read only slices.
    """
    namespace = service["metadata"]["namespace"]
    subset: Object = {}
    for pod in [pod for pod in plan.pods if pod["ip"] and not pod["ending"]][:MAX_ENDPOINTS]:
        entry = _endpoint(pod)
        entry["ip"] = entry.pop("addresses")[0]
        subset.setdefault("addresses" if pod["ready"] and not proxy else "notReadyAddresses", []).append(entry)
    port: Object = {"port": wanted.pod_port, "protocol": "TCP"} | wanted.app_protocol
    if "name" in wanted.port:
        port["name"] = wanted.port["name"]
    subsets = [subset | {"ports": [port]}] if subset else None
    labels = service["metadata"]["labels"] | {MODE_LABEL: "Proxy" if proxy else "Serve"}
    labels |= {_SKIP_MIRROR: "false" if proxy else "true", _HEADLESS: ""}

    current = context.cache.get(ENDPOINTS, namespace, wanted.name)
    if current is None:
        if subsets:
            metadata = {"name": wanted.name, "labels": labels, "ownerReferences": _owned_by(service)}
            plan.create(ENDPOINTS.kind, namespace, {"metadata": metadata, "subsets": subsets})
    elif not _label(current, MODE_LABEL):
        # Kubernetes made these, and their mirrored slice would lead past the gateways, so the write is urgent.
        plan.patch(ENDPOINTS.kind, current, {"metadata": {"labels": labels}, "subsets": subsets}, ROUTES)
    elif current["subsets"] != subsets or (subsets and _lacks_labels(current, labels)):
        plan.patch(ENDPOINTS.kind, current, {"metadata": {"labels": labels}, "subsets": subsets})


def _endpoint(pod: Object) -> Object:
    identity = {key: pod["metadata"][key] for key in ("namespace", "name", "uid")}
    endpoint: Object = {"addresses": [pod["ip"]], "targetRef": {"kind": "Pod"} | identity}
    if pod["node"]:
        endpoint["nodeName"] = pod["node"]
    return endpoint


def hand_back(context: Context, plan: Plan, service: Object, labels: dict[str, str] | None) -> bool:
    """Makes it an ordinary Service with a selector. Returns whether that is done."""
    ours, native = _slices(context, service)
    if labels and service["spec"].get("selector") != labels:
        plan.patch(SERVICES.kind, service, {"spec": {"selector": labels}}, ROUTES)
        return False
    endpoints = context.cache.get(ENDPOINTS, service["metadata"]["namespace"], service["metadata"]["name"])
    if not labels and endpoints and _label(endpoints, MODE_LABEL):
        # With a selector, Kubernetes would take them over. Without one, they would be left behind.
        plan.writes.append(_delete(ENDPOINTS.kind, endpoints))
    # Until Kubernetes has made a slice for the selector, ours is the only way to the pods.
    if ours and (native or not labels):
        plan.writes.append(_delete(SLICES.kind, ours))
    return ours is None

"""The Service in front of a workload, whose endpoints are either the gateways or the workload's pods."""

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from tidebook.infra.kubernetes.api import ROUTES, Kind, Object
from tidebook.infra.kubernetes.cache import Source
from tidebook.infra.kubernetes.plan import SERVICES, Context, Plan, Write, reference

# On a Service, it names the PodAutoscaler that may manage it.
OWNER_LABEL = "tidebook.dev/autoscaler"
MODE_LABEL = "tidebook.dev/mode"
_SERVICE_LABEL, _MANAGER_LABEL, _MANAGER = (
    "kubernetes.io/service-name",
    "endpointslice.kubernetes.io/managed-by",
    "tidebook.dev",
)
# The most that one EndpointSlice holds.
MAX_ENDPOINTS = 1000
# Kubernetes copies a Service's Endpoints into a slice, labels and all, unless they have the first of these labels.
# With the second, kube-proxy does not look at that slice.
_SKIP_MIRROR, _HEADLESS = "endpointslice.kubernetes.io/skip-mirror", "service.kubernetes.io/headless"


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


_PROXYING = "proxying", "", ""
SLICES = Source(Kind("discovery.k8s.io/v1", "endpointslices"), _index_slice)
ENDPOINTS = Source(Kind("v1", "endpoints"), trim=_trim_endpoints)


class Front(NamedTuple):
    name: str
    # The Service's one entry of `ports`.
    port: Object

    @property
    def pod_port(self) -> int:
        return int(self.port["targetPort"])


def gateway_source(context: Context) -> Source:
    namespace = context.settings.gateway_service.partition("/")[0]
    return SLICES._replace(namespace=context.settings.namespace and namespace)


def gateways(context: Context, port_name: str) -> list[tuple[str, int]]:
    return sorted(
        (endpoint["addresses"][0], port["port"])
        for found in context.cache.find(gateway_source(context), ("of", *context.settings.gateway_service.split("/")))
        for port in found.get("ports") or ()
        if port.get("name") == port_name
        for endpoint in found.get("endpoints") or ()
        if endpoint.get("conditions", {}).get("ready", True)
    )


def leading_to_gateways(context: Context) -> Counter[tuple[str, int]]:
    """How many of the workloads' Services lead to each gateway."""
    return Counter(
        (endpoint["addresses"][0], port["port"])
        for found in context.cache.find(SLICES, _PROXYING)
        for port in found.get("ports") or ()
        for endpoint in found.get("endpoints") or ()
    )


def is_ours(service: Object, owner: Object) -> bool:
    return bool(service["metadata"].get("labels", {}).get(OWNER_LABEL) == owner["metadata"]["name"])


def _slices(context: Context, service: Object) -> tuple[Object | None, list[Object]]:
    """Ours, and those by which Kubernetes' own controllers lead to the pods."""
    namespace, name = service["metadata"]["namespace"], service["metadata"]["name"]
    found = context.cache.find(SLICES, ("of", namespace, name))
    native = [
        each for each in found if _label(each, _MANAGER_LABEL).endswith(".k8s.io") and not _label(each, MODE_LABEL)
    ]
    # By its name, so that it is repaired if it has lost its labels.
    return context.cache.get(SLICES, namespace, f"{name}-tidebook"), native


def _owned_by(service: Object) -> list[Object]:
    return [reference(service | {"apiVersion": "v1", "kind": "Service"})]


def _delete(kind: Kind, item: Object) -> Write:
    return Write("delete", kind, item["metadata"]["namespace"], item["metadata"]["name"], None, ROUTES)


def route(context: Context, plan: Plan, front: Front, service: Object | None, proxy: bool) -> str | None:
    """Plans the Service and its endpoints. Returns the mode that they are in now, or None if there are none yet."""
    namespace = plan.owner["metadata"]["namespace"]
    ports, port_name = [front.port], front.port.get("name", "")
    if service is None:
        metadata: Object = {"name": front.name, "labels": {OWNER_LABEL: plan.owner["metadata"]["name"]}}
        plan.writes.append(
            Write("create", SERVICES.kind, namespace, "", {"metadata": metadata, "spec": {"ports": ports}}, ROUTES)
        )
        return None

    family = service["spec"].get("ipFamilies", ["IPv4"])[0]
    entrances = [(ip, port) for ip, port in gateways(context, "http") if (":" in ip) == (family == "IPv6")]
    ready = [pod for pod in plan.pods if pod["ready"]]
    # Whatever the order says, traffic goes where something can take it.
    proxy = bool(entrances) and (proxy or not ready)
    endpoints: list[Object] = (
        [{"addresses": [ip]} for ip, _ in entrances] if proxy else [_endpoint(pod) for pod in ready]
    )
    wanted: Object = {
        "ports": [{"name": port_name, "protocol": "TCP", "port": entrances[0][1] if proxy else front.pod_port}],
        "endpoints": [each | {"conditions": {"ready": True}} for each in endpoints[:MAX_ENDPOINTS]] or None,
    }
    # As Kubernetes' own slices do, it has the labels of the Service, by which a ServiceMonitor may look for it.
    labels = service["metadata"]["labels"] | {_SERVICE_LABEL: front.name, _MANAGER_LABEL: _MANAGER}
    labels[MODE_LABEL] = "Proxy" if proxy else "Serve"
    ours, native = _slices(context, service)
    if ours is None:
        metadata = {"name": f"{front.name}-tidebook", "labels": labels, "ownerReferences": _owned_by(service)}
        body = wanted | {"metadata": metadata, "addressType": family}
        plan.writes.append(Write("create", SLICES.kind, namespace, "", body, ROUTES))
        return None
    if (
        any((ours.get(key) or None) != value for key, value in wanted.items())
        or labels.items() - ours["metadata"].get("labels", {}).items()
    ):
        plan.patch(SLICES.kind, ours, wanted | {"metadata": {"labels": labels}}, ROUTES)
    if service["spec"].get("selector") or service["spec"].get("ports") != ports:
        plan.patch(SERVICES.kind, service, {"spec": {"selector": None, "ports": ports}}, ROUTES)
    else:
        _list_pods(context, plan, front, service, proxy)
        # Kubernetes leaves these behind when a selector goes.
        plan.writes += [_delete(SLICES.kind, each) for each in native]
    return "Serve" if native else _label(ours, MODE_LABEL) or None


def _list_pods(context: Context, plan: Plan, front: Front, service: Object, proxy: bool) -> None:
    """Keeps the Service's Endpoints, by which Prometheus finds the pods.

    While traffic must pass a gateway, all pods are listed as not ready: monitors scrape those, and routers avoid them.
    Kubernetes then copies the list into a slice, for monitors that read only slices.
    """
    namespace = service["metadata"]["namespace"]
    subset: Object = {}
    for pod in [pod for pod in plan.pods if pod["ip"] and not pod["ending"]][:MAX_ENDPOINTS]:
        address = _endpoint(pod)
        address["ip"] = address.pop("addresses")[0]
        subset.setdefault("addresses" if pod["ready"] and not proxy else "notReadyAddresses", []).append(address)
    port = {"port": front.pod_port, "protocol": "TCP"} | ({"name": front.port["name"]} if "name" in front.port else {})
    subsets = [subset | {"ports": [port]}] if subset else None
    labels = service["metadata"]["labels"] | {MODE_LABEL: "Proxy" if proxy else "Serve"}
    labels |= {_SKIP_MIRROR: "false" if proxy else "true", _HEADLESS: ""}

    current = context.cache.get(ENDPOINTS, namespace, front.name)
    if current is None:
        if subsets:
            metadata = {"name": front.name, "labels": labels, "ownerReferences": _owned_by(service)}
            plan.writes.append(
                Write("create", ENDPOINTS.kind, namespace, "", {"metadata": metadata, "subsets": subsets})
            )
    elif not _label(current, MODE_LABEL):
        # These are Kubernetes' own, and their copy would lead past the gateways.
        plan.patch(ENDPOINTS.kind, current, {"metadata": {"labels": labels}, "subsets": subsets}, ROUTES)
    elif current["subsets"] != subsets or (subsets and labels.items() - current["metadata"]["labels"].items()):
        plan.patch(ENDPOINTS.kind, current, {"metadata": {"labels": labels}, "subsets": subsets})


def _endpoint(pod: Object) -> Object:
    about = {key: pod["metadata"][key] for key in ("namespace", "name", "uid")}
    return {"addresses": [pod["ip"]], "targetRef": {"kind": "Pod"} | about} | (
        {"nodeName": pod["node"]} if pod["node"] else {}
    )


def hand_back(context: Context, plan: Plan, service: Object, labels: dict[str, str] | None) -> bool:
    """Makes it an ordinary Service with a selector. Returns whether that is done."""
    ours, native = _slices(context, service)
    if labels and service["spec"].get("selector") != labels:
        plan.patch(SERVICES.kind, service, {"spec": {"selector": labels}}, ROUTES)
        return False
    listed = context.cache.get(ENDPOINTS, service["metadata"]["namespace"], service["metadata"]["name"])
    if not labels and listed and _label(listed, MODE_LABEL):
        # With a selector, Kubernetes takes them over.
        plan.writes.append(_delete(ENDPOINTS.kind, listed))
    # Until Kubernetes has made a slice for the selector, ours is the only way to the pods.
    plan.writes += [_delete(SLICES.kind, ours)] if ours and (native or not labels) else []
    return ours is None

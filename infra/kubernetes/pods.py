"""Pods: which belong to a workload, which are ready, and what is wrong with the others."""

from collections.abc import Hashable, Iterator
from datetime import datetime
from ipaddress import IPv6Address

from tidebook.domain.observations import printable
from tidebook.infra.kubernetes import selectors
from tidebook.infra.kubernetes.api import Kind, Object
from tidebook.infra.kubernetes.cache import Cache, Source

DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
# The waiting reasons that every pod passes through as it starts.
_STARTUP_REASONS = ("ContainerCreating", "PodInitializing")


def _trim(pod: Object) -> Object:
    """Keeps only what is needed, since every pod of the cluster is cached and a spec can hold secrets."""
    metadata, status = pod["metadata"], pod.get("status", {})
    conditions = {condition["type"]: condition for condition in status.get("conditions") or ()}
    finished = status.get("phase") in ("Succeeded", "Failed")
    ending = "deletionTimestamp" in metadata or finished
    ready = status.get("phase") == "Running" and conditions.get("Ready", {}).get("status") == "True"
    started = status.get("startTime") or metadata["creationTimestamp"]
    readiness_changed = conditions.get("Ready", {}).get("lastTransitionTime") or started
    return {
        "metadata": {key: metadata.get(key, {}) for key in ("namespace", "name", "uid", "labels")},
        "ip": status.get("podIP"),
        # A pod that has finished still shows its addresses, but they may have been given to another.
        "ips": [] if finished else _addresses(status),
        "host_network": pod["spec"].get("hostNetwork", False),
        "ports": port_names(pod["spec"]),
        "node": pod["spec"].get("nodeName"),
        "ending": ending,
        "ready": ready and not ending and "podIP" in status,
        "started_at": datetime.fromisoformat(started).timestamp(),
        "readiness_at": datetime.fromisoformat(readiness_changed).timestamp(),
        "requests": {container["name"]: _requests(container) for container in lasting_containers(pod["spec"])},
        "pod_requests": _requests(pod["spec"]),
        "problem": None if ready or ending else next(_problems(status, conditions), None),
        "cost": metadata.get("annotations", {}).get(DELETION_COST),
    }


def _addresses(status: Object) -> list[str]:
    listed = [each["ip"] for each in status.get("podIPs") or ()] or [status.get("podIP")]
    return [str(IPv6Address(ip)) if ":" in ip else ip for ip in listed if ip]


def port_names(spec: Object) -> dict[str, int]:
    """The TCP ports of a pod or a template, by name. Of two with one name, the first counts."""
    names: dict[str, int] = {}
    for container in lasting_containers(spec):
        for port in container.get("ports", ()):
            if "name" in port and port.get("protocol", "TCP") == "TCP":
                names.setdefault(port["name"], port.get("containerPort"))
    return names


def lasting_containers(spec: Object) -> list[Object]:
    """A native sidecar is an init container that is restarted."""
    sidecars = [each for each in spec.get("initContainers") or () if each.get("restartPolicy") == "Always"]
    return [*(spec.get("containers") or ()), *sidecars]


def _requests(pod_or_container: Object) -> dict[str, str]:
    requests = pod_or_container.get("resources", {}).get("requests", {})
    return {name: requests[name] for name in ("cpu", "memory") if name in requests}


def _problems(status: Object, conditions: Object) -> Iterator[str]:
    scheduled = conditions.get("PodScheduled", {})
    if scheduled.get("status") == "False":
        yield printable(f"{scheduled.get('reason', 'Unschedulable')}: {scheduled.get('message', '')}")
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        state = container.get("state", {})
        # A container's termination message is left out, as it can hold secrets.
        last = state.get("terminated") or container.get("lastState", {}).get("terminated") or {}
        ended = f"it exited with {last['exitCode']} ({last.get('reason', 'Error')})" if last.get("exitCode") else None
        waiting = state.get("waiting", {})
        if waiting.get("reason", _STARTUP_REASONS[0]) not in _STARTUP_REASONS:
            yield printable(f"{waiting['reason']} in {container['name']}: {ended or waiting.get('message', '')}")
        elif ended and not container.get("ready"):
            yield f"{container['name']}: {ended}"


def index_labels(item: Object) -> Iterator[Hashable]:
    """The keys that `selected` needs."""
    namespace = item["metadata"]["namespace"]
    yield from (("label", namespace, *label) for label in item["metadata"]["labels"].items())
    yield "in", namespace, ""


def _index(pod: Object) -> Iterator[Hashable]:
    yield from index_labels(pod)
    yield from (("at", ip, "") for ip in pod["ips"])


PODS = Source(Kind("v1", "pods"), _index, _trim)


def selected(cache: Cache, namespace: str, selector: Object, source: Source = PODS) -> list[Object]:
    keys = [("label", namespace, *label) for label in (selector.get("matchLabels") or {}).items()]
    narrowest = min(keys, key=lambda key: cache.count(source, key)) if keys else ("in", namespace, "")
    return [item for item in cache.find(source, narrowest) if selectors.matches(item["metadata"]["labels"], selector)]


def claimants(cache: Cache, ip: str) -> list[Object]:
    """The pods whose status has that IP address."""
    return cache.find(PODS, ("at", ip, ""))


def holders(cache: Cache, ip: str) -> list[Object]:
    """Those that may really have it. A terminating pod loses its address some time before its object goes."""
    claiming = claimants(cache, ip)
    return [pod for pod in claiming if not pod["ending"]] or claiming


def namespace_at(cache: Cache, ip: str) -> str | None:
    """The namespace of the pod with that IP address; None if that is unknown or ambiguous."""
    namespaces = {pod["metadata"]["namespace"] for pod in holders(cache, ip)}
    return namespaces.pop() if len(namespaces) == 1 else None

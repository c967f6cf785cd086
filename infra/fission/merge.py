"""Fission's rules for laying an Environment's container and pod spec over the pool's own."""

from collections import Counter
from typing import Any

from tidebook.domain.errors import BadInput
from tidebook.infra.kubernetes.api import Object

_NAMED = ("ports", "env", "volumeMounts", "volumeDevices")
_APPENDED = ("imagePullSecrets", "tolerations", "hostAliases", "volumes")
# Every other field is ignored: host namespaces and the service account among them.
_REPLACED = (
    "nodeName",
    "subdomain",
    "hostname",
    "schedulerName",
    "priorityClassName",
    "terminationGracePeriodSeconds",
    "securityContext",
    "affinity",
    "runtimeClassName",
    "restartPolicy",
    "activeDeadlineSeconds",
    "dnsPolicy",
    "enableServiceLinks",
    "shareProcessNamespace",
    "priority",
    "preemptionPolicy",
)


def _is_set(value: Any) -> bool:
    return value is not None and value not in ("", [], {})


def _overlay(base: Object, over: Object) -> Object:
    merged = dict(base)
    for key, value in over.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = _overlay(base[key], value)
        elif _is_set(value):
            merged[key] = base.get(key, []) + value if isinstance(value, list) else value
    return merged


def _refuse_repeats(items: list[Object], what: str) -> None:
    for name, count in Counter(item["name"] for item in items if item.get("name")).items():
        if count > 1:
            raise BadInput(f"{what} has the name {name!r} twice")


def container(base: Object, over: Object) -> Object:
    merged = _overlay(base, over)
    for key in _NAMED:
        _refuse_repeats(merged.get(key, []), f"{key} of the container {merged.get('name')}")
    return merged


def pod_spec(base: Object, over: Object) -> Object:
    merged = base | {key: over[key] for key in _REPLACED if _is_set(over.get(key))}
    merged |= {key: base.get(key, []) + over[key] for key in _APPENDED if over.get(key)}
    _refuse_repeats(merged.get("volumes", []), "volumes")
    if over.get("nodeSelector"):
        merged["nodeSelector"] = over["nodeSelector"] | base.get("nodeSelector", {})
    for key in ("containers", "initContainers"):
        by_name = {item["name"]: item for item in base.get(key, ())}
        for item in over.get(key) or ():
            name = item.get("name")
            by_name[name] = container(by_name.get(name, {}), item)
            merged[key] = list(by_name.values())
    return merged


def confined(spec: Object, token_volume: str, token_holder: str) -> Object:
    """Removes what would let the author of an Environment reach the node, or the fetcher's token."""

    def is_barred(volume: Object) -> bool:
        sources = volume.get("projected", {}).get("sources") or ()
        return "hostPath" in volume or any("serviceAccountToken" in source for source in sources)

    barred = {volume.get("name") for volume in spec["volumes"] if is_barred(volume)}

    def confine(container_spec: Object) -> Object:
        allowed = token_volume if container_spec.get("name") == token_holder else None
        mounts = [
            mount for mount in container_spec.get("volumeMounts", ()) if mount.get("name") not in barred - {allowed}
        ]
        context = dict(container_spec.get("securityContext") or {})
        context |= {key: False for key in ("privileged", "allowPrivilegeEscalation") if context.get(key)}
        if added := context.get("capabilities", {}).get("add"):
            harmless = [capability for capability in added if capability == "NET_BIND_SERVICE"]
            context["capabilities"] = context["capabilities"] | {"add": harmless}
        confined = container_spec | {"volumeMounts": mounts}
        if context:
            confined["securityContext"] = context
        return confined

    volumes = [volume for volume in spec["volumes"] if volume.get("name") not in barred - {token_volume}]
    kinds = [key for key in ("containers", "initContainers") if key in spec]
    return (
        spec | {"volumes": volumes} | {key: [confine(container_spec) for container_spec in spec[key]] for key in kinds}
    )

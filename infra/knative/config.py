"""Knative's ConfigMaps, followed live. A bad edit leaves the last good settings in force."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from tidebook.domain.autoscaler import setting_keys
from tidebook.domain.autoscaler.setting_syntax import BOOLEAN, one_of
from tidebook.domain.errors import BadInput
from tidebook.infra.kubernetes.api import Kind, Object
from tidebook.infra.kubernetes.cache import Cache, Source


def _read_deployment(data: Mapping[str, str]) -> dict[str, Any]:
    chosen = {"progress-deadline": data.get("progress-deadline", data.get("progressDeadline", "600s"))}
    setting_keys.check_each(chosen)
    return chosen


def _read_network(data: Mapping[str, str]) -> dict[str, Any]:
    mesh, passthrough = "mesh-compatibility-mode", "enable-mesh-pod-addressability"
    return {
        "mesh": one_of("auto", "enabled", "disabled").read(mesh, data.get(mesh, "auto").lower()),
        "passthrough": BOOLEAN.read(passthrough, data.get(passthrough, "false")),
    }


_READERS: dict[str, Callable[[Mapping[str, str]], dict[str, Any]]] = {
    "config-autoscaler": setting_keys.read_config,
    "config-deployment": _read_deployment,
    "config-network": _read_network,
}


def _trim(config_map: Object) -> Object:
    metadata = {key: config_map["metadata"][key] for key in ("namespace", "name", "uid", "resourceVersion")}
    data = config_map.get("data", {}) if metadata["name"] in _READERS else {}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


class KnativeConfig:
    def __init__(self, cache: Cache, namespace: str, warn: Callable[[Object, str], None]) -> None:
        self.source = Source(Kind("v1", "configmaps"), trim=_trim, namespace=namespace)
        self._cache, self._namespace, self._warn = cache, namespace, warn
        # For each name, the ConfigMap that was last read, and the values in force.
        self._known: dict[str, tuple[Object | None, dict[str, Any]]] = {}

    def get(self, name: str) -> dict[str, Any]:
        config_map = self._cache.get(self.source, self._namespace, name)
        read = _READERS[name]
        if name not in self._known or self._known[name][0] is not config_map:
            data = config_map["data"] if config_map else {}
            try:
                values = read(data)
            except BadInput as error:
                values = self._known[name][1] if name in self._known else _salvage(read, data)
                kept = "The last good settings stay" if name in self._known else "Its valid keys are"
                self._warn(config_map or {}, f"{name}: {error} {kept} in force.")
            self._known[name] = config_map, values
        return self._known[name][1]


def _salvage(read: Callable[[Mapping[str, str]], dict[str, Any]], data: Mapping[str, str]) -> dict[str, Any]:
    """Reads only the valid keys. At start there are no last good settings, and not running would wake no revision."""
    kept: dict[str, str] = {}
    for key, text in sorted(data.items()):
        with suppress(BadInput):
            read(kept | {key: text})
            kept[key] = text
    return read(kept)

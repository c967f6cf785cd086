"""Anything with a scale subresource, as a target. The fence is an annotation, and /scale would drop that,
so the object itself is patched.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from msgspec import DecodeError, json
from msgspec.structs import asdict, replace

from tidebook.domain.errors import BadInput
from tidebook.domain.observations import printable
from tidebook.domain.overrides import Override
from tidebook.domain.target import Target
from tidebook.infra.kubernetes import pods
from tidebook.infra.kubernetes.api import URGENT, Api, Kind, Object, Refused
from tidebook.infra.kubernetes.cache import Cache, NotYet, Source
from tidebook.infra.platform import schedules
from tidebook.infra.runtime.outage import Unavailable

ORDER, OVERRIDES = "tidebook.dev/order", "tidebook.dev/overrides"
_CRDS = Kind("apiextensions.k8s.io/v1", "customresourcedefinitions")
_MAX_ATTEMPTS, _LOOK_AGAIN_S = 5, 10


class Scalable(NamedTuple):
    source: Source
    replicas_path: tuple[str, ...]


class Found(NamedTuple):
    """A target as the cache has it."""

    scalable: Scalable
    object: Object
    # They are kept on the autoscaler resource: `kubectl rollout undo` puts a Deployment's old annotations back.
    overrides: tuple[Override, ...]

    @property
    def target(self) -> Target:
        found: Target = self.object["target"]
        return replace(found, overrides=self.overrides)


def overrides_of(owner: Object) -> tuple[Override, ...]:
    """None, if someone has garbled them."""
    with suppress(DecodeError, BadInput):
        overrides = json.decode(
            owner["metadata"].get("annotations", {}).get(OVERRIDES, "[]"), type=tuple[Override, ...]
        )
        for each in overrides:
            schedules.zone_named(each.weekly.zone if each.weekly else "UTC")
        return overrides
    return ()


def _at(item: Any, path: tuple[str, ...]) -> Any:
    for step in path:
        item = item.get(step) if isinstance(item, dict) else None
    return item


def _trim(replicas_path: tuple[str, ...], selector_path: tuple[str, ...], whole: Object) -> Object:
    metadata, replicas = whole["metadata"], _at(whole, replicas_path)
    annotations = metadata.get("annotations") or {}
    target = Target(metadata["uid"], 1 if replicas is None else replicas)
    # An annotation that someone has garbled counts as absent, and is written anew.
    with suppress(DecodeError, TypeError):
        order = json.decode(annotations.get(ORDER, "{}")) | {"uid": target.uid, "replicas": target.replicas}
        target = json.decode(json.encode(order), type=Target)
    selector = _at(whole, selector_path) if selector_path else None
    with suppress(ValueError):
        selector = pods.parse_selector(selector) if isinstance(selector, str) and selector else selector
    if isinstance(selector, dict) and not selector.keys() & {"matchLabels", "matchExpressions"}:
        selector = {"matchLabels": selector}
    conditions = _at(whole, ("status", "conditions")) or ()
    failure = next((each for each in conditions if _at(each, ("type",)) == "ReplicaFailure"), None)
    containers = _at(whole, ("spec", "template", "spec", "containers")) or ()
    return {
        "metadata": {key: metadata[key] for key in ("namespace", "name")},
        "target": target,
        "annotated": bool(annotations),
        "order": annotations.get(ORDER),
        "running": _at(whole, ("status", "replicas")),
        "ready": _at(whole, ("status", "readyReplicas")),
        "pod_labels": _at(whole, ("spec", "template", "metadata", "labels")),
        "replicas": replicas,
        "selector": selector if isinstance(selector, dict) and any(selector.values()) else None,
        "problem": failure and printable(f"{failure.get('reason')}: {failure.get('message')}"),
        "ports": {
            port.get("containerPort"): port.get("name", "") for each in containers for port in each.get("ports", ())
        },
    }


def _scalable(kind: Kind, replicas_path: str, selector_path: str) -> Scalable:
    replicas, selector = (tuple(filter(None, path.split("."))) for path in (replicas_path, selector_path))
    return Scalable(Source(kind, trim=partial(_trim, replicas, selector)), replicas)


_BUILT_IN = {
    (version, name): _scalable(Kind(version, name.lower() + "s"), ".spec.replicas", ".spec.selector")
    for version, names in {
        "apps/v1": ("Deployment", "StatefulSet", "ReplicaSet"),
        "v1": ("ReplicationController",),
    }.items()
    for name in names
}
DEPLOYMENTS = _BUILT_IN["apps/v1", "Deployment"]


class Targets:
    def __init__(self, api: Api, cache: Cache) -> None:
        self._api, self._cache = api, cache
        self._kinds: dict[tuple[str, str], Scalable | Exception] = {**_BUILT_IN}

    def find(self, owner: Object, reference: Object) -> Found:
        """Raises BadInput or Refused if it cannot be scaled, and NotYet until that is known."""
        namespace, key = owner["metadata"]["namespace"], (reference["apiVersion"], reference["kind"])
        if key not in self._kinds:
            self._kinds[key] = NotYet()
            self._cache.tasks.append(asyncio.create_task(self._discover(key)))
        if isinstance(scalable := self._kinds[key], Exception):
            self._cache.note(key)
            raise scalable.with_traceback(None)
        if (found := self._cache.get(scalable.source, namespace, reference["name"])) is None:
            raise BadInput(f"There is no {reference['kind']} {reference['name']} in the namespace {namespace}.")
        return Found(scalable, found, overrides_of(owner))

    async def _discover(self, key: tuple[str, str]) -> None:
        tried = False
        while not isinstance(self._kinds[key], Scalable):
            try:
                self._kinds[key] = await self._describe(*key)
            except BadInput as error:
                self._kinds[key] = error
            except Unavailable as error:
                # The first failure may be the API server's own.
                self._kinds[key] = BadInput(f"{key[0]} does not answer: {error}") if tried else NotYet()
            except (LookupError, TypeError, ValueError) as error:
                self._kinds[key] = BadInput(f"Cannot read how {key[1]} of {key[0]} is scaled: {error!r}")
            tried = True
            self._cache.touch(key)
            await asyncio.sleep(0 if isinstance(self._kinds[key], Scalable) else _LOOK_AGAIN_S)

    async def _describe(self, api_version: str, name: str) -> Scalable:
        try:
            resources = (await self._api.call("get", Kind(api_version, "")))["resources"]
        except Refused as error:
            raise BadInput(f"The cluster has no API {api_version}.") if error.status == 404 else error from None
        plurals = [each["name"] for each in resources if each["kind"] == name and "/" not in each["name"]]
        if not plurals or f"{plurals[0]}/scale" not in [each["name"] for each in resources]:
            raise BadInput(f"{api_version} has no kind {name} with a scale subresource.")
        kind = Kind(api_version, plurals[0])
        versions = (await self._api.call("get", _CRDS, name=str(kind)))["spec"]["versions"]
        (scale,) = (each["subresources"]["scale"] for each in versions if api_version.endswith("/" + each["name"]))
        return _scalable(kind, scale["specReplicasPath"], scale.get("labelSelectorPath", ""))

    async def edit(self, found: Found, change: Callable[[Target], Target], paid: bool = False) -> Target:
        """Writes only if the target is still as `change` saw it. `paid` means that the first write has had its turn."""
        kind, current = found.scalable.source.kind, found.object
        place = current["metadata"]["namespace"], current["metadata"]["name"]
        for attempt in range(_MAX_ATTEMPTS):
            before = replace(current["target"], overrides=found.overrides)
            if (wanted := change(before)) == before:
                return wanted
            try:
                patch, priority = _patch(found.scalable, current, wanted), None if paid and not attempt else URGENT
                await self._api.call("patch", kind, *place, patch, priority, fieldManager="tidebook")
                return wanted
            except Refused as error:
                # A failed test answers 422, as a real fault does. Only a new reading tells them apart.
                if error.status not in (409, 422):
                    raise
                read, current = current, found.scalable.source.trim(await self._api.call("get", kind, *place))
                if current == read and error.status == 422:
                    raise
        raise Refused(409, f"{kind} {place[1]} keeps changing under the write")


def _patch(scalable: Scalable, current: Object, wanted: Target) -> list[Object]:
    """Tests what was read, not the resource version, which every status update moves."""
    before: Target = current["target"]
    replicas, order = "/" + "/".join(scalable.replicas_path), "/metadata/annotations/" + ORDER.replace("/", "~1")
    tests = {"/metadata/uid": before.uid, replicas: current["replicas"]}
    tests |= {order: current["order"]} if current["annotated"] else {"/metadata/annotations": None}
    writes: Object = {} if current["annotated"] else {"/metadata/annotations": {}}
    if wanted.replicas != before.replicas:
        writes[replicas] = wanted.replicas
    fields = {key: value for key, value in asdict(wanted).items() if key not in ("uid", "replicas", "overrides")}
    writes[order] = json.encode(fields).decode()
    steps = ("test", tests), ("add", writes)
    return [{"op": op, "path": path, "value": value} for op, values in steps for path, value in values.items()]

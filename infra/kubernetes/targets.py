"""Reads and scales any resource that has a scale subresource.

The object itself is patched, not its /scale, since the count and the annotation with the fence must change together.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from msgspec import DecodeError, json, to_builtins
from msgspec.structs import replace

from tidebook.domain.errors import BadInput
from tidebook.domain.observations import printable
from tidebook.domain.overrides import Override
from tidebook.domain.target import Target
from tidebook.infra.kubernetes import pods, selectors
from tidebook.infra.kubernetes.api import URGENT, Api, Kind, Object, Refused, json_patch, metadata_pointer
from tidebook.infra.kubernetes.cache import Cache, NotSynced, Source
from tidebook.infra.kubernetes.templates import template_of
from tidebook.infra.platform import schedules
from tidebook.infra.runtime.backoff import Backoff
from tidebook.infra.runtime.outage import Unavailable

ORDER, OVERRIDES = "tidebook.dev/order", "tidebook.dev/overrides"
_CRDS = Kind("apiextensions.k8s.io/v1", "customresourcedefinitions")
_MAX_ATTEMPTS = 5
_FIRST_RETRY_S, _MAX_RETRY_S = 1, 10
# An API that does not answer is reported only after this long, since a short outage may be the API server's own.
_DISCOVERY_GRACE_S = 10


class ScalableKind(NamedTuple):
    """How to watch a kind, and where its objects keep their replica count."""

    source: Source
    replicas_path: tuple[str, ...]


class ScaleTarget(NamedTuple):
    """The object that an autoscaler scales, as the cache has it."""

    scalable: ScalableKind
    object: Object
    # They are kept on the autoscaler resource: `kubectl rollout undo` puts a Deployment's old annotations back.
    overrides: tuple[Override, ...]

    @property
    def target(self) -> Target:
        target: Target = self.object["target"]
        return replace(target, overrides=self.overrides)


def overrides_of(owner: Object) -> tuple[Override, ...]:
    """The overrides in the owner's annotation. A garbled annotation counts as empty."""
    with suppress(DecodeError, BadInput):
        overrides = json.decode(
            owner["metadata"].get("annotations", {}).get(OVERRIDES, "[]"), type=tuple[Override, ...]
        )
        for override in overrides:
            if override.weekly:
                schedules.zone_named(override.weekly.zone)
        return overrides
    return ()


def _at(item: Any, path: tuple[str, ...]) -> Any:
    for step in path:
        item = item.get(step) if isinstance(item, dict) else None
    return item


def _trim(replicas_path: tuple[str, ...], selector_path: tuple[str, ...], whole: Object) -> Object:
    metadata = whole["metadata"]
    annotations = metadata.get("annotations") or {}
    replicas = _at(whole, replicas_path)
    return {
        "metadata": {key: metadata[key] for key in ("namespace", "name")},
        "target": _read_target(metadata["uid"], replicas, annotations.get(ORDER, "{}")),
        "annotated": bool(annotations),
        "order": annotations.get(ORDER),
        "running": _at(whole, ("status", "replicas")),
        "ready": _at(whole, ("status", "readyReplicas")),
        "pod_labels": _at(whole, ("spec", "template", "metadata", "labels")),
        "template": template_of(metadata, _at(whole, ("spec", "template"))),
        "replicas": replicas,
        "selector": _read_selector(_at(whole, selector_path)) if selector_path else None,
        "problem": _replica_failure(whole),
        "ports": pods.port_names(_at(whole, ("spec", "template", "spec")) or {}),
    }


def _read_target(uid: str, replicas: int | None, order: str) -> Target:
    target = Target(uid, 1 if replicas is None else replicas)
    # An annotation that someone has garbled counts as absent, and is written anew.
    with suppress(DecodeError, TypeError):
        fields = json.decode(order) | {"uid": target.uid, "replicas": target.replicas}
        return json.decode(json.encode(fields), type=Target)
    return target


def _read_selector(selector: Any) -> Object | None:
    """A label selector from any of its three forms: text, a map of labels, or a selector proper."""
    if isinstance(selector, str):
        with suppress(ValueError):
            selector = selectors.parse_selector(selector)
    if not isinstance(selector, dict):
        return None
    if not selector.keys() & {"matchLabels", "matchExpressions"}:
        selector = {"matchLabels": selector}
    return selector if any(selector.values()) else None


def _replica_failure(whole: Object) -> str | None:
    for condition in _at(whole, ("status", "conditions")) or ():
        if _at(condition, ("type",)) == "ReplicaFailure":
            return printable(f"{condition.get('reason')}: {condition.get('message')}")
    return None


def _scalable(kind: Kind, replicas_path: str, selector_path: str) -> ScalableKind:
    replicas, selector = (tuple(filter(None, path.split("."))) for path in (replicas_path, selector_path))
    return ScalableKind(Source(kind, trim=partial(_trim, replicas, selector)), replicas)


_BUILT_IN = {
    (version, name): _scalable(Kind(version, name.lower() + "s"), ".spec.replicas", ".spec.selector")
    for version, name in (
        ("apps/v1", "Deployment"),
        ("apps/v1", "StatefulSet"),
        ("apps/v1", "ReplicaSet"),
        ("v1", "ReplicationController"),
    )
}
DEPLOYMENTS = _BUILT_IN["apps/v1", "Deployment"]


def is_built_in(api_version: str, kind: str) -> bool:
    return (api_version, kind) in _BUILT_IN


class Targets:
    def __init__(self, api: Api, cache: Cache) -> None:
        self._api, self._cache = api, cache
        self._kinds: dict[tuple[str, str], ScalableKind | Exception] = {**_BUILT_IN}

    def find(self, owner: Object, reference: Object) -> ScaleTarget:
        """Raises BadInput or Refused if it cannot be scaled, and NotSynced until that is known."""
        namespace = owner["metadata"]["namespace"]
        key = reference["apiVersion"], reference["kind"]
        if key not in self._kinds:
            self._kinds[key] = NotSynced()
            self._cache.tasks.append(asyncio.create_task(self._discover(key)))
        scalable = self._kinds[key]
        if isinstance(scalable, Exception):
            self._cache.depend_on(key)
            raise scalable.with_traceback(None)
        cached = self._cache.get(scalable.source, namespace, reference["name"])
        if cached is None:
            raise BadInput(f"There is no {reference['kind']} {reference['name']} in the namespace {namespace}.")
        return ScaleTarget(scalable, cached, overrides_of(owner))

    async def _discover(self, key: tuple[str, str]) -> None:
        """Asks the server how a kind is scaled, until it knows. Meanwhile `_kinds` holds the error to raise."""
        api_version, name = key
        time = asyncio.get_running_loop().time
        grace_ends_at = time() + _DISCOVERY_GRACE_S
        backoff = Backoff(_FIRST_RETRY_S, _MAX_RETRY_S)
        while True:
            try:
                self._kinds[key] = await self._describe(api_version, name)
            except BadInput as error:
                self._kinds[key] = error
            except Unavailable as error:
                if time() >= grace_ends_at:
                    self._kinds[key] = BadInput(f"{api_version} does not answer: {error}")
            except (LookupError, TypeError, ValueError) as error:
                self._kinds[key] = BadInput(f"Cannot read how {name} of {api_version} is scaled: {error!r}")
            self._cache.touch(key)
            if isinstance(self._kinds[key], ScalableKind):
                return
            await asyncio.sleep(backoff.next_delay())

    async def _describe(self, api_version: str, name: str) -> ScalableKind:
        try:
            resources = (await self._api.call("get", Kind(api_version, "")))["resources"]
        except Refused as error:
            if error.status == 404:
                raise BadInput(f"The cluster has no API {api_version}.") from None
            raise
        plurals = [entry["name"] for entry in resources if entry["kind"] == name and "/" not in entry["name"]]
        if not plurals or f"{plurals[0]}/scale" not in [entry["name"] for entry in resources]:
            raise BadInput(f"{api_version} has no kind {name} with a scale subresource.")
        kind = Kind(api_version, plurals[0])
        versions = (await self._api.call("get", _CRDS, name=str(kind)))["spec"]["versions"]
        (scale,) = (entry["subresources"]["scale"] for entry in versions if api_version.endswith("/" + entry["name"]))
        return _scalable(kind, scale["specReplicasPath"], scale.get("labelSelectorPath", ""))

    async def edit(
        self, scale_target: ScaleTarget, change: Callable[[Target], Target], has_turn: bool = False
    ) -> Target:
        """Writes only if the target is still as `change` saw it.

        `has_turn` means that the caller has already waited for the rate limit, for the first attempt.
        """
        source = scale_target.scalable.source
        current = scale_target.object
        namespace, name = current["metadata"]["namespace"], current["metadata"]["name"]
        for attempt in range(_MAX_ATTEMPTS):
            before = replace(current["target"], overrides=scale_target.overrides)
            wanted = change(before)
            if wanted == before:
                return wanted
            patch = _patch(scale_target.scalable, current, wanted)
            priority = None if has_turn and attempt == 0 else URGENT
            try:
                await self._api.call("patch", source.kind, namespace, name, patch, priority, fieldManager="tidebook")
                return wanted
            except Refused as error:
                # A failed test answers 422, as a real fault does. Only a new reading tells them apart.
                if error.status not in (409, 422):
                    raise
                fresh = source.trim(await self._api.call("get", source.kind, namespace, name))
                if fresh == current and error.status == 422:
                    raise
                current = fresh
        raise Refused(409, f"{source.kind} {name} keeps changing under the write")


def _patch(scalable: ScalableKind, current: Object, wanted: Target) -> list[Object]:
    """Tests what was read, not the resource version, which every status update moves."""
    before: Target = current["target"]
    replicas = "/" + "/".join(scalable.replicas_path)
    order = metadata_pointer("annotations", ORDER)
    tests = {"/metadata/uid": before.uid, replicas: current["replicas"]}
    writes: Object = {}
    if current["annotated"]:
        tests[order] = current["order"]
    else:
        tests["/metadata/annotations"] = None
        writes["/metadata/annotations"] = {}
    if wanted.replicas != before.replicas:
        writes[replicas] = wanted.replicas
    # `to_builtins` gives the fields their stored names, which are what `_read_target` decodes.
    fields = {key: value for key, value in to_builtins(wanted).items() if key not in ("uid", "replicas", "overrides")}
    writes[order] = json.encode(fields).decode()
    return json_patch(tests, writes)

"""Turns drafts into resources. Each is checked as the cluster's Tidebook will check it."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct, json

from tidebook.app.convert.draft import Draft, Need
from tidebook.app.convert.files import Found
from tidebook.app.convert.hpa import draft_hpa
from tidebook.app.convert.keda import draft_scaled_object
from tidebook.domain.autoscaler import hpa_keys, signal_keys
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import NAME_PATTERN
from tidebook.infra.hpa import meaning
from tidebook.infra.kubernetes import scaling_spec, targets
from tidebook.infra.kubernetes.api import Object
from tidebook.infra.kubernetes.scaling_spec import ScalingSpec
from tidebook.infra.signals import sources

_DEFAULT_DELAY = f"{hpa_keys.SCALE_DOWN_DELAY_S:g}s"


class LeftOut(Struct):
    kind: str
    # NAMESPACE/NAME, or the name alone where the manifest has no namespace.
    name: str
    file: str
    reasons: list[str]


class Note(Struct):
    # A resource's name, or `source NAME`.
    about: str
    text: str


class Conversion(Struct):
    resources: list[Object] = []
    # As the operator's `sources` takes them.
    sources: dict[str, Object] = {}
    left_out: list[LeftOut] = []
    notes: list[Note] = []


class _Original(NamedTuple):
    found: Found
    namespace: str
    name: str
    draft: Draft

    @property
    def own_name(self) -> str:
        """A PodAutoscaler's name must also do for a Service."""
        name = re.sub("[^-a-z0-9]", "-", self.name.lower())
        return (name if name[:1].isalpha() else f"hpa-{name}")[:63].rstrip("-")

    def full(self, name: str) -> str:
        return f"{self.namespace}/{name}" if self.namespace else name


def convert(found: Iterable[Found]) -> Conversion:
    originals = _originals(found)
    if not originals:
        raise BadInput("There is no HorizontalPodAutoscaler or ScaledObject in what was given.")
    _refuse_clashes(originals)
    conversion = Conversion()
    needs: dict[str, Need] = {}
    for original in originals:
        draft = original.draft
        if not draft.obstacles:
            with draft.noting_obstacles():
                with_its_own = dict(needs)
                conversion.resources.append(_resource(original, with_its_own))
                needs = with_its_own
        if draft.obstacles:
            kind, file = original.found.manifest["kind"], original.found.file
            conversion.left_out.append(LeftOut(kind, original.full(original.name), file, draft.obstacles))
        else:
            conversion.notes += [Note(original.full(original.own_name), text) for text in draft.notes]
    conversion.sources = {name: need.entry for name, need in needs.items()}
    conversion.notes += [Note(f"source {name}", f"Add {need.lacks}.") for name, need in needs.items() if need.lacks]
    return conversion


def _originals(found: Iterable[Found]) -> list[_Original]:
    """One that is given twice counts once, and KEDA's own HPA is a part of its ScaledObject."""
    unique = {json.encode(each.manifest, order="sorted"): each for each in found}.values()
    originals = list(map(_original, unique))
    scaled_objects = {each.full(each.name) for each in originals if each.found.manifest["kind"] == "ScaledObject"}
    return [
        each
        for each in originals
        if not any(kind == "ScaledObject" and each.full(name) in scaled_objects for kind, name in _owners(each.found))
    ]


def _mapping(value: Any) -> Object:
    return value if isinstance(value, dict) else {}


def _owners(found: Found) -> list[tuple[str, str]]:
    owners = _mapping(found.manifest.get("metadata")).get("ownerReferences", [])
    return [(str(each.get("kind")), str(each.get("name"))) for each in map(_mapping, owners)]


def _original(found: Found) -> _Original:
    manifest, draft = found.manifest, Draft()
    metadata = _mapping(manifest.get("metadata"))
    name, namespace = metadata.get("name", ""), metadata.get("namespace", "")
    with draft.noting_obstacles():
        if not re.fullmatch(NAME_PATTERN, f"{namespace or 'default'}/{name}"):
            raise BadInput("its name or its namespace is missing, or not one that Kubernetes would take.")
        if manifest["kind"] == "ScaledJob":
            raise BadInput("Tidebook sets a count of replicas, and starts no Jobs.")
        for kind, owner in _owners(found):
            draft.obstacles.append(f"it belongs to the {kind} {owner}, which would make it again if it were deleted.")
        make = draft_hpa if manifest["kind"] == "HorizontalPodAutoscaler" else draft_scaled_object
        make(draft, manifest, _mapping(metadata.get("annotations")))
    return _Original(found, str(namespace), str(name), draft)


def _target(draft: Draft) -> Object:
    if draft.target is None:
        return {}
    kind, version = draft.target.kind or "Deployment", draft.target.api_version or "apps/v1"
    # An HPA goes by the group and the kind alone, so an old manifest may name a version that is long gone.
    if targets.is_built_in("apps/v1", kind) and version.partition("/")[0] in ("apps", "extensions"):
        version = "apps/v1"
    return {"apiVersion": version, "kind": kind, "name": draft.target.name}


def _refuse_clashes(originals: list[_Original]) -> None:
    def target(original: _Original) -> str:
        return "{kind} {name}".format_map({"kind": "", "name": original.name} | _target(original.draft))

    by_target = Counter(each.full(target(each)) for each in originals)
    by_name = Counter(each.full(each.own_name) for each in originals)
    for each in originals:
        if each.draft.target and by_target[each.full(target(each))] > 1:
            each.draft.obstacles.append(
                f"another of these scales the {target(each)} too. Convert the one that is meant."
            )
        elif by_name[each.full(each.own_name)] > 1:
            each.draft.obstacles.append(f"another of these would also become the PodAutoscaler {each.own_name}.")


def _resource(original: _Original, needs: dict[str, Need]) -> Object:
    """Adds the sources that it needs to `needs`."""
    draft = original.draft
    if not re.fullmatch("[A-Z][A-Za-z0-9]*", kind := _target(draft)["kind"]):
        raise BadInput(f"the kind of its target is {kind!r}, but must be one such as Deployment.")
    signals = {}
    for signal, (_, need) in zip(meaning.named(each for each, _ in draft.signals), draft.signals, strict=True):
        source = {"source": _source_for(need, needs)} if need else {}
        signals[signal.name] = source | signal_keys.written(signal)
    # It is spelled out, so that a default of the cluster's Tidebook cannot change it.
    settings = draft.settings | {"scale-down-delay": draft.settings.get("scale-down-delay", _DEFAULT_DELAY)}
    spec: Object = {"target": _target(draft), "settings": {key: _typed(text) for key, text in settings.items()}}
    spec |= {key: value for key, value in (("signals", signals), ("schedules", draft.schedules)) if value}
    metadata = {"name": original.own_name} | ({"namespace": original.namespace} if original.namespace else {})
    resource = {"apiVersion": "tidebook.dev/v1alpha1", "kind": "PodAutoscaler", "metadata": metadata, "spec": spec}

    as_stored = resource | {"metadata": {"uid": "", "generation": 1, "namespace": _namespace(original)}}
    checked = scaling_spec.read(ScalingSpec.of(as_stored), as_stored, {}, shadow=False)
    used = {entry["source"]: needs[entry["source"]].entry for entry in signals.values() if "source" in entry}
    sources.check_signals(checked.settings, sources.read(used, Path()))
    if original.own_name != original.name:
        draft.notes.append(f"It is not called {original.name}, as a PodAutoscaler's name must be valid for a Service.")
    return resource


def _namespace(original: _Original) -> str:
    """A manifest with none gets it when it is applied, and a metric of a namespace can only be of that one."""
    objects = (signal.of.partition("/") for signal, _ in original.draft.signals)
    return original.namespace or next((name for resource, _, name in objects if resource == "namespaces"), "")


def _typed(text: str) -> str | int:
    return int(text) if text.isdigit() else text


def _source_for(need: Need, needs: dict[str, Need]) -> str:
    name, number = need.name, 1
    while needs.setdefault(name, need) != need:
        number += 1
        name = f"{need.name}-{number}"
    return name

"""Finds the HPAs and ScaledObjects in files, folders and standard input."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from tidebook.app.config import fields
from tidebook.domain.errors import BadInput, within
from tidebook.infra.kubernetes.api import Object

# A ScaledJob is only ever left out, but passing over it in silence would suggest that nothing is left to KEDA.
KINDS = "HorizontalPodAutoscaler", "ScaledObject", "ScaledJob"
# Enough for kubectl's list of several thousand.
LIMITS = fields.Limits(2**24, 2_000_000, 2**25, 2**24, "Convert one namespace at a time")
_SUFFIXES = ".yaml", ".yml", ".json"
_NULLS = "", "~", "null", "Null", "NULL"


class Found(NamedTuple):
    file: str
    manifest: Object


def find(arguments: Sequence[str]) -> Iterator[Found]:
    for argument in arguments:
        path = Path(argument)
        if argument == "-":
            yield from _in_file("standard input", sys.stdin.buffer, is_named=True)
        elif path.is_dir():
            for each in sorted(path.rglob("*")):
                is_hidden = any(part.startswith(".") for part in each.relative_to(path).parts)
                if each.suffix.lower() in _SUFFIXES and each.is_file() and not is_hidden:
                    yield from _in_path(each, is_named=False)
        else:
            yield from _in_path(path, is_named=True)


def _in_path(path: Path, is_named: bool) -> list[Found]:
    try:
        with path.open("rb") as file:
            return _in_file(str(path), file, is_named)
    except OSError as error:
        raise BadInput(f"{path}: cannot read it: {error.strerror}.") from None


def _in_file(name: str, file: BinaryIO, is_named: bool) -> list[Found]:
    data = file.read(LIMITS.file_bytes + 1)
    # A folder may hold any YAML, valid or not. In UTF-16, every other byte of these words is zero.
    if not (
        is_named or len(data) > LIMITS.file_bytes or any(kind.encode() in data.replace(b"\0", b"") for kind in KINDS)
    ):
        return []
    with within(name):
        try:
            documents = fields.documents(data, LIMITS)
        except BadInput as error:
            hint = " If it is a template of Helm's, convert what `helm template` prints." if b"{{" in data else ""
            raise BadInput(f"{error}{hint}") from None
        if is_named and not all(isinstance(each, dict | list) or each in _NULLS for each in documents):
            raise BadInput("it is not a manifest. From kubectl, ask for `--output yaml`.")
        return [Found(name, _without_nulls(manifest)) for manifest in _manifests(documents)]


def _manifests(documents: list[Any], kind: str = "", version: str = "") -> Iterator[Object]:
    """The API server's own lists give the kind and the version only once, for all of their items."""
    for document in documents:
        if isinstance(document, list):
            yield from _manifests(document)
        elif isinstance(document, dict):
            manifest = {"kind": kind, "apiVersion": version} | document
            own_kind, items = str(manifest["kind"]), manifest.get("items")
            if own_kind.endswith("List") and isinstance(items, list):
                yield from _manifests(items, own_kind.removesuffix("List"), str(manifest["apiVersion"]))
            elif own_kind in KINDS:
                yield manifest


def _without_nulls(value: Any) -> Any:
    """Kubernetes takes a field that is null for one that is left out. But a label may well be empty."""
    if isinstance(value, dict):
        return {
            key: each if key == "matchLabels" and isinstance(each, dict) else _without_nulls(each)
            for key, each in value.items()
            if each not in _NULLS
        }
    return list(map(_without_nulls, value)) if isinstance(value, list) else value

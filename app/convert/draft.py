"""One conversion in the making, and the sources that all of them need."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from msgspec import ValidationError, convert, to_builtins

from tidebook.domain.autoscaler.signal import Signal
from tidebook.domain.errors import BadInput
from tidebook.infra.hpa.manifests import Reference
from tidebook.infra.kubernetes.api import Object

Spec = TypeVar("Spec")


class Need(NamedTuple):
    """A source that a signal reads."""

    # What to call it, and its entry among the operator's `sources`.
    name: str
    entry: Object
    # What that entry still lacks, since a manifest holds no credentials.
    lacks: str = ""


@dataclass
class Draft:
    target: Reference | None = None
    settings: dict[str, str] = field(default_factory=dict)
    # Each with the source that it needs, if any.
    signals: list[tuple[Signal, Need | None]] = field(default_factory=list)
    schedules: list[Object] = field(default_factory=list)
    # What cannot be kept. With any, the workload is left out.
    obstacles: list[str] = field(default_factory=list)
    # What is kept, and will not be quite the same.
    notes: list[str] = field(default_factory=list)

    @contextmanager
    def noting_obstacles(self, place: str = "") -> Iterator[None]:
        """So that one run names all that is in the way, and not only the first."""
        try:
            yield
        except BadInput as error:
            self.obstacles.append(f"{place}: {error}" if place else str(error))

    def read(self, raw: Any, kind: type[Spec]) -> Spec:
        """A field that is not known may change how it scales, so it is an obstacle."""
        try:
            spec = convert(raw, kind, strict=False)
        except ValidationError as error:
            raise BadInput(f"its spec is not valid: {str(error).replace('`$', '`spec')}.") from None
        self.obstacles += [f"the field {path} is not known." for path in _unknown(raw, to_builtins(spec), "spec")]
        return spec


def _unknown(raw: Any, known: Any, path: str) -> Iterator[str]:
    if isinstance(raw, dict) and isinstance(known, dict):
        for key, value in raw.items():
            yield from _unknown(value, known[key], f"{path}.{key}") if key in known else [f"{path}.{key}"]
    elif isinstance(raw, list):
        for index, (value, read) in enumerate(zip(raw, known, strict=True)):
            yield from _unknown(value, read, f"{path}[{index}]")


def source_name(kind: str, host: str) -> str:
    """By its address alone, so that a later run gives the same source the same name."""
    name = re.sub(r"[^a-z0-9]+", "-", re.sub(r"\.svc(\.cluster\.local)?\b", "", host.lower())).strip("-")[:48]
    return name if kind in name else f"{kind}-{name}"

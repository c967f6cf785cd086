"""One workload's past, in even steps of time."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from tidebook.domain.autoscaler.settings import Settings
from tidebook.infra.traces.trace import Floats

Kind = Literal["HPA", "ScaledObject", "Knative revision"]


class Grid(NamedTuple):
    """A step's value is what was read at its end, and NaN if nothing was."""

    since: int
    step_s: int
    size: int

    @property
    def until(self) -> int:
        return self.since + self.step_s * self.size

    @property
    def edges(self) -> Floats:
        return self.since + self.step_s * np.arange(self.size + 1.0)

    def unknown(self) -> Floats:
        return np.full(self.size, np.nan)


class Subject(NamedTuple):
    kind: Kind
    namespace: str
    name: str
    # The kind and the name of what it scales. Empty if they are not known.
    target: tuple[str, str] = ("", "")
    # A ScaledObject's HPA, or a revision's Service.
    related: str = ""

    @property
    def workload(self) -> str:
        return f"{self.namespace}/{self.name}"


class Load(NamedTuple):
    """One signal's value, for the whole workload."""

    values: Floats
    # What one pod can take. Where that is not known it is the target, and then `is_measured` is false.
    capacity: float
    is_measured: bool


@dataclass
class History:
    subject: Subject
    replicas: Floats
    ready: Floats
    # What one pod requests, of `cpu` in cores, `memory` in bytes and `gpu`. Empty if that is not known.
    requests: dict[str, Floats] = field(default_factory=dict)
    pod_start_s: float | None = None
    # Its latest settings, the step from which they have held, and a load for each of their signals.
    settings: Settings | None = None
    settled_from: int = 0
    loads: list[Load] = field(default_factory=list)
    # Why it cannot be modelled, if it cannot.
    obstacle: str = ""
    notes: list[str] = field(default_factory=list)


class Lacking(Exception):
    """Prometheus lacks what a model needs. The message follows "It cannot be modelled: "."""


def filled(values: Floats) -> Floats:
    """Each unknown value takes the last known one, or else the first."""
    known = np.flatnonzero(~np.isnan(values))
    if not len(known):
        return values
    return np.array(values[known[np.maximum(np.searchsorted(known, np.arange(len(values)), side="right") - 1, 0)]])


def last_change(values: Floats) -> int:
    """The first step that is known to have the final value, if any known one has another."""
    known = np.flatnonzero(~np.isnan(values))
    others = np.flatnonzero(values[known] != values[known[-1]]) if len(known) else known
    return int(known[others[-1] + 1]) if len(others) else 0

"""The PodAutoscaler's events."""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType, field
from msgspec.structs import astuple

from tidebook.domain.autoscaler.phases import Phase
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.events import CommandFinished, Event, Removed
from tidebook.domain.observations import Declaration, Executor, LoadSource, PodsReport, RouteState, ScrapeReport
from tidebook.domain.overrides import Override

# A workload that takes no requests has the mode None.
Mode = Literal["Proxy", "Serve", "None"]
Hold = Literal[
    "no_data",
    "partial_data",
    "new_pods",
    "behind",
    "was_behind",
    "adopted",
    "silent_source",
    "silent_signal",
    "unread_signal",
]
# `fallback` is a silence that has lasted long enough for the signal to ask for its fallback count.
SignalHealth = Literal["ok", "partial", "silent", "fallback"]
AdoptionReason = Literal["first_seen", "recreated", "fence_ahead", "woken_by_gateway", "paused"]
GaugeVerdict = Literal["sound", "stuck", "ignored"]


class Configured(Event, frozen=True):
    settings: Settings
    load_from: LoadSource
    executor: Executor
    logic: int

    @classmethod
    def of(cls, declaration: Declaration) -> "Configured":
        return cls(declaration.settings, declaration.load_from, declaration.executor, declaration.logic)


class Adopted(Event, frozen=True):
    """The live count is taken as the starting point."""

    reason: AdoptionReason
    replicas: int
    uid: str
    epoch: int
    mark: str
    # Whether the count is held for a stable window.
    held: bool


class PodsChanged(Event, frozen=True):
    replicas: int
    ready: int
    problems: dict[str, str]
    route: RouteState
    proxying: bool


class TemplateChanged(Event, frozen=True):
    """What each pod requests from here on, in cores, bytes and GPUs, and its labels. Null where that is not known."""

    cpu: float | None = None
    memory: float | None = None
    gpu: float | None = None
    labels: dict[str, str] = {}

    @classmethod
    def after(cls, known: "TemplateChanged | None", report: PodsReport) -> "list[Event]":
        """The event, if the report has another template."""
        found = cls(*astuple(report.template)) if report.template else cls()
        return [] if found == (known or cls()) else [found]


class ScrapesChanged(Event, frozen=True):
    error: str
    problems: dict[str, str]
    route: str

    @classmethod
    def of(cls, report: ScrapeReport) -> "ScrapesChanged":
        return cls(report.error, report.problems, report.route)


class GaugeJudged(Event, frozen=True):
    """The pods' reading has stopped changing while no gateway has a request, or has begun to change again.

    It is `ignored` if the pods can have no other requests, and otherwise counts although it may be `stuck`.
    """

    verdict: GaugeVerdict
    reading: float


class RequestsRefused(Event, frozen=True):
    timed_out: int
    overflowed: int
    ready: int
    problems: dict[str, str]


class SignalChanged(Event, frozen=True):
    """A named signal has lost its data or has it again, or its problem is another."""

    signal: str
    health: SignalHealth
    problem: str


class SignalCount(Struct, frozen=True):
    """What one signal asks for. Null where it has no data."""

    name: str
    # The average that the count was worked out from.
    value: float | None
    target: float
    count: int | None
    reason: str


class LoadAssessed(Event, frozen=True):
    """The policy's count, its panic, its view of burst capacity or the deciding signal changed."""

    desired: int
    reason: str
    observed_stable: float
    observed_panic: float
    target: float
    ready: int
    panic: bool
    excess_burst: int
    # If the workload names its signals: the one that the figures above are of, and all of them.
    signal: str | UnsetType = UNSET
    signals: tuple[SignalCount, ...] | UnsetType = UNSET


class HoldChanged(Event, frozen=True):
    """While there is a hold, load cannot lower the count."""

    hold: Hold | None


class PhaseChanged(Event, frozen=True):
    phase: Phase
    reason: str
    # With TimedOut: what was wrong with the pods.
    problems: dict[str, str] = {}


class Initialized(Event, frozen=True):
    """The initial scale was reached, and binds no longer."""


class Overridden(Event, frozen=True):
    override: Override


class OverrideEnded(Event, frozen=True):
    """A pin or pause expired, or was taken off the target by hand."""

    action: str


class MinimumChanged(Event, frozen=True):
    """A scheduled minimum began or ended."""

    replicas: int
    until: float


class Drifted(Event, frozen=True):
    """Something else changed the count, or took the fence off the target."""

    found: int
    ordered: int


class ShownStatus(Struct, frozen=True):
    """What a cluster shows in a workload's status."""

    phase: Phase
    phase_reason: str
    initialized: bool
    # The count that is wanted, which can be 0 while the last pod waits to go; -1 until it is known.
    desired: int
    scale_reason: str
    # Something else keeps changing the count.
    contested: bool
    # The name and the problem of each signal that lacks data.
    silent: tuple[tuple[str, str], ...] | UnsetType = UNSET


class Order(Event, frozen=True):
    """An event that becomes a scale command."""

    reason: str
    replicas: int
    mode: Mode
    activators: int
    uid: str
    epoch: int
    mark: str
    at_least: bool
    shown_status: ShownStatus | None = field(name="standing")
    # A shadow's order is recorded, and never sent.
    shadow: bool


class ScaleDecided(Order, frozen=True):
    previous: int
    # The named signal that asked for this count, if one did.
    signal: str | UnsetType = UNSET


class RouteDecided(Order, frozen=True):
    pass


class CommandIssued(Order, frozen=True):
    """The last order is sent again."""


class ProbeRequested(Event, frozen=True):
    pass


class ProbeAnswered(Event, frozen=True):
    ok: bool
    detail: str


ALL: tuple[type[Event], ...] = (
    Configured,
    Removed,
    Adopted,
    PodsChanged,
    TemplateChanged,
    ScrapesChanged,
    GaugeJudged,
    RequestsRefused,
    SignalChanged,
    LoadAssessed,
    HoldChanged,
    PhaseChanged,
    Initialized,
    Overridden,
    OverrideEnded,
    MinimumChanged,
    Drifted,
    ScaleDecided,
    RouteDecided,
    CommandIssued,
    CommandFinished,
    ProbeRequested,
    ProbeAnswered,
)

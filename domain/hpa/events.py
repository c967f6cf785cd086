"""The events that only the record of an HPA has. Those about settings, pods and signals are an autoscaler's."""

from typing import Literal

from tidebook.domain.events import Event
from tidebook.domain.hpa.report import KedaState

# Whether the arithmetic gives what the status says. `too_early` is a difference so soon after the record began, or
# had a gap, that it cannot know the proposals in the controller's windows.
Agreement = Literal["agrees", "differs", "too_early"]


class HpaFound(Event, frozen=True):
    """The count is known, but not how it came about: the record has just begun, or has missed a change."""

    reason: Literal["first_seen", "missed"]
    replicas: int
    uid: str
    # When the HPA last changed the count, by its status. Zero if it never has.
    scaled_at: float


class HpaScaled(Event, frozen=True):
    """The count has changed. Tidebook only saw it happen."""

    previous: int
    replicas: int
    by: Literal["hpa", "keda", "other"]
    reason: str
    # The metric that asked for the most pods, if the HPA went by one.
    signal: str
    agreement: Agreement | None
    scaled_at: float


class HpaHeld(Event, frozen=True):
    """Something keeps the count from what the metrics ask for, or does so no longer."""

    hold: str | None
    # What they ask for, and the metric that does. Null where the arithmetic cannot tell.
    wanted: int | None = None
    signal: str = ""
    # When it ends, if the metrics stay as they are. Null if it never does, or that is not known.
    until: float | None = None
    problem: str = ""


class KedaChanged(Event, frozen=True):
    state: KedaState
    fallback: bool
    problem: str
    # When the cooldown ends.
    until: float | None


ALL: tuple[type[Event], ...] = (HpaFound, HpaScaled, HpaHeld, KedaChanged)

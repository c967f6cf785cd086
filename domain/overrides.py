"""An operator's overrides. They are kept on the platform, so that a gateway obeys them without the log."""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from tidebook.domain.autoscaler.settings import MAX_COUNT
from tidebook.domain.errors import BadInput

MAX_SCHEDULES = 16
_Words = Annotated[str, Meta(min_length=1, max_length=500, pattern=r"^[^\x00]*$")]
_Time = Annotated[float, Meta(ge=0, le=1e11)]
_Minute = Annotated[int, Meta(ge=0, le=24 * 60)]


class Weekly(Struct, frozen=True):
    # 0 is Monday. A period that ends before it starts runs into the next day.
    days: Annotated[tuple[Annotated[int, Meta(ge=0, le=6)], ...], Meta(min_length=1, max_length=7)]
    start_minute: _Minute
    end_minute: _Minute
    zone: _Words


class Override(Struct, frozen=True, omit_defaults=True):
    action: Literal["pin", "pause", "resume", "schedule", "unschedule"]
    who: _Words
    why: _Words
    at: _Time = 0.0
    until: _Time = 0.0
    replicas: Annotated[int, Meta(ge=0, le=MAX_COUNT)] = 0
    weekly: Weekly | None = None


def in_force(overrides: Sequence[Override], now: float) -> Override | None:
    """The pin or pause that has not expired."""
    for override in overrides:
        if override.action in ("pin", "pause") and now < override.until:
            return override
    return None


def add(overrides: Sequence[Override], new: Override) -> tuple[Override, ...]:
    """A pin, pause or resume replaces the one before. Schedules add up, until all are cleared."""
    # A request that is sent again, as after a timeout, differs only in its time.
    if any(replace(old, at=new.at) == new for old in overrides):
        return tuple(overrides)
    schedules = [old for old in overrides if old.action == "schedule" and old.until > new.at]
    manual = [old for old in overrides if old.action in ("pin", "pause", "resume")]
    if new.action == "schedule" and len(schedules) >= MAX_SCHEDULES:
        raise BadInput(f"The workload has {MAX_SCHEDULES} schedules already, which is the limit.")
    if new.action == "schedule":
        return (*manual, *schedules, new)
    if new.action == "unschedule":
        return (*manual, new)
    return (*schedules, new)

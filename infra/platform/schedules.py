"""Works out weekly schedules in their time zones."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from tidebook.domain.errors import BadInput
from tidebook.domain.overrides import Override, Weekly

# A minimum that follows another is reported as its minute begins. Until that has arrived the first must stand,
# or pods would be stopped and started again.
HANDOVER_S = 10.0


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise BadInput(f"The time zone {name!r} is not known. Write it like Europe/Berlin, or UTC.") from None


def minimum_at(overrides: Sequence[Override], now: float) -> tuple[int, float]:
    """The highest minimum in force, and when it ends; (0, 0) if there is none."""
    replicas, until = _highest(overrides, now)
    if replicas and _highest(overrides, until)[0]:
        until = math.ceil(until / 60) * 60 + HANDOVER_S
    return replicas, until


def _highest(overrides: Sequence[Override], now: float) -> tuple[int, float]:
    return max(
        (
            (each.replicas, min(end, each.until))
            for each in overrides
            if each.weekly and now < each.until
            for start, end in _stretches(each.weekly, now)
            if start <= now < end
        ),
        default=(0, 0.0),
    )


def _stretches(weekly: Weekly, now: float) -> Iterator[tuple[float, float]]:
    """Today's and yesterday's, which may still be running. The arithmetic is on the wall clock."""
    midnight = datetime.fromtimestamp(now, zone_named(weekly.zone)).replace(hour=0, minute=0, second=0, microsecond=0)
    end_minute = weekly.end_minute + 24 * 60 * (weekly.end_minute <= weekly.start_minute)
    for day in midnight - timedelta(days=1), midnight:
        if day.weekday() in weekly.days:
            start, end = (day + timedelta(minutes=minutes) for minutes in (weekly.start_minute, end_minute))
            yield _reached_at(start), _reached_at(end)


def _reached_at(wall: datetime) -> float:
    """When the clock first shows that time. For a time that it skips, that is the moment of the jump."""
    # In a gap, the offset from before the jump gives a later moment than the offset from after it (PEP 495).
    while wall.replace(fold=0).timestamp() > wall.replace(fold=1).timestamp():
        wall += timedelta(minutes=1)
    return wall.replace(fold=0).timestamp()

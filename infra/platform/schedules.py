"""Works out weekly schedules in their time zones."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from tidebook.domain.errors import BadInput
from tidebook.domain.overrides import Override, Weekly

# When one minimum follows another, the second is reported as its minute begins. The first is extended by this much
# to cover the report's delay, or pods would be stopped and started again.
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
    highest = (0, 0.0)
    for override in overrides:
        if not override.weekly or now >= override.until:
            continue
        for start, end in _periods(override.weekly, now):
            if start <= now < end:
                highest = max(highest, (override.replicas, min(end, override.until)))
    return highest


def _periods(weekly: Weekly, now: float) -> Iterator[tuple[float, float]]:
    """Today's period, and yesterday's, which may still be running. The arithmetic is on the wall clock."""
    midnight = datetime.fromtimestamp(now, zone_named(weekly.zone)).replace(hour=0, minute=0, second=0, microsecond=0)
    end_minute = weekly.end_minute
    if end_minute <= weekly.start_minute:
        end_minute += 24 * 60
    for day in midnight - timedelta(days=1), midnight:
        if day.weekday() in weekly.days:
            start = day + timedelta(minutes=weekly.start_minute)
            end = day + timedelta(minutes=end_minute)
            yield _reached_at(start), _reached_at(end)


def _reached_at(wall: datetime) -> float:
    """When the clock first shows that time. For a time that it skips, that is the moment of the jump."""
    # For a skipped time, the offset from before the jump gives a later moment than the one after it (PEP 495).
    while wall.replace(fold=0).timestamp() > wall.replace(fold=1).timestamp():
        wall += timedelta(minutes=1)
    return wall.replace(fold=0).timestamp()

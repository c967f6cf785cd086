"""Reads weekly schedules, and works them out in their time zones."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from tidebook.domain.autoscaler.setting_syntax import count
from tidebook.domain.errors import BadInput, key_hint, within
from tidebook.domain.overrides import MAX_SCHEDULES, Override, Weekly

# When one minimum follows another, the second is reported as its minute begins. The first is extended by this much
# to cover the report's delay, or pods would be stopped and started again.
HANDOVER_S = 10.0
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_KEYS = ("replicas", "hours", "zone", "days")
_LIKE = '{replicas: 2, days: Mon-Fri, hours: "08:00-18:00", zone: Europe/Berlin}'
# A manifest's schedule lasts for as long as it is in the manifest.
_NEVER = 1e11


def read(raw: Any) -> tuple[Override, ...]:
    """The `schedules` of a manifest."""
    entries = raw or []
    if not (isinstance(entries, list) and all(isinstance(entry, Mapping) for entry in entries)):
        raise BadInput(f"schedules must be a list, with entries like `- {_LIKE}`.")
    if len(entries) > MAX_SCHEDULES:
        raise BadInput(f"it has {len(entries)} schedules, but may have at most {MAX_SCHEDULES}.")
    schedules = []
    for number, entry in enumerate(entries, 1):
        with within(f"schedule {number}"):
            schedules.append(_schedule(entry))
    return tuple(schedules)


def _schedule(entry: Mapping[str, Any]) -> Override:
    for key, value in entry.items():
        if key not in _KEYS:
            raise BadInput(f"{key!r} is not a key here.{key_hint(key, value, _KEYS)} Write it like {_LIKE}.")
    for key in _KEYS[:-1]:
        if key not in entry:
            raise BadInput(f"it needs `{key}`. Write it like {_LIKE}.")
    days = entry.get("days", "Mon-Sun")
    days_text = ",".join(map(str, days)) if isinstance(days, list) else str(days)
    weekly = read_weekly(days_text, str(entry["hours"]), str(entry["zone"]))
    replicas = count(1).read("replicas", str(entry["replicas"]))
    return Override("schedule", "its manifest", "schedules", until=_NEVER, replicas=replicas, weekly=weekly)


def read_weekly(days: str, hours: str, zone: str, prefix: str = "") -> Weekly:
    """Errors put `prefix` before the name of a key."""
    match = re.fullmatch(r"(\d\d?):([0-5]\d) ?- ?(\d\d?):([0-5]\d)", hours, re.ASCII)
    if not match:
        raise BadInput(f"{prefix}hours is {hours!r}, but must be like 08:00-18:30.")
    start = int(match[1]) * 60 + int(match[2])
    end = int(match[3]) * 60 + int(match[4])
    if start >= 24 * 60 or end > 24 * 60:
        raise BadInput(f"{prefix}hours is {hours!r}, but a day ends at 24:00.")
    numbers = _days(days)
    if not numbers:
        raise BadInput(f"{prefix}days is {days!r}, but must be like Mon-Fri, or Sat,Sun.")
    zone_named(zone)
    return Weekly(numbers, start, end, zone)


def _days(text: str) -> tuple[int, ...]:
    """Monday is 0. A range can wrap around the week, as Fri-Mon does. Empty if the text cannot be read."""
    days: set[int] = set()
    for part in text.lower().replace(" ", "").split(","):
        ends = [_weekday(word) for word in part.split("-")]
        first, last = ends[0], ends[-1]
        if len(ends) > 2 or first is None or last is None:
            return ()
        days.update((first + step) % 7 for step in range((last - first) % 7 + 1))
    return tuple(sorted(days))


def _weekday(word: str) -> int | None:
    for day, name in enumerate(_WEEKDAYS):
        if len(word) >= 3 and name.startswith(word):
            return day
    return None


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

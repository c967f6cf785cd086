"""KEDA's cron trigger as weekly schedules."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import groupby, takewhile

from cronsim import CronSim, CronSimError

from tidebook.app.convert.triggers import metadata
from tidebook.audit.history.words import DAYS, time_of_day
from tidebook.domain.autoscaler.setting_syntax import count, one_of
from tidebook.domain.errors import BadInput
from tidebook.infra.hpa.manifests import Trigger
from tidebook.infra.kubernetes.api import Object

_DAY = 24 * 60
_WEEK = 7 * _DAY
# Any Monday will do, as only the days of the week count.
_MONDAY = datetime(2024, 1, 1)


def schedules(trigger: Trigger) -> list[Object]:
    given = metadata(trigger, ["timezone", "start", "end", "desiredReplicas"], [])
    one_of("AverageValue", "").read("metricType", trigger.metric_type)
    replicas = count(1).read("desiredReplicas", given["desiredReplicas"])
    starts, ends = _minutes("start", given["start"]), _minutes("end", given["end"])
    if starts == ends:
        raise BadInput("start and end are the same.")
    days_by_hours = defaultdict(list)
    for start, end in _periods(_active_minutes(starts, ends)):
        days_by_hours[f"{time_of_day(start % _DAY)}-{time_of_day(end % _DAY or _DAY)}"].append(start // _DAY % 7)
    return [
        {"replicas": replicas, "days": _days(sorted(days)), "hours": hours, "zone": given["timezone"]}
        for hours, days in days_by_hours.items()
    ]


def _minutes(key: str, text: str) -> set[int]:
    """The minutes of the week at which it fires."""
    fields = text.replace("?", "*").split()
    if len(fields) != 5:
        raise BadInput(f"{key} is {text[:100]!r}, but must have five fields, such as 0 8 * * 1-5.")
    if fields[2:4] != ["*", "*"] or "#" in fields[4] or "L" in fields[4].upper():
        raise BadInput(f"{key} is {text[:100]!r}, which depends on the date. A schedule is the same every week.")
    try:
        times = CronSim(" ".join(fields), _MONDAY - timedelta(minutes=1))
    except CronSimError as error:
        raise BadInput(f"{key} is {text[:100]!r}: {error}.") from None
    minutes = ((at - _MONDAY) // timedelta(minutes=1) for at in times)
    return set(takewhile(lambda minute: minute < _WEEK, minutes))


def _active_minutes(starts: set[int], ends: set[int]) -> list[bool]:
    """KEDA's trigger is active whenever its next end comes no later than its next start."""
    active = [False] * _WEEK
    end_is_next = False
    for minute in reversed(range(2 * _WEEK)):
        active[minute % _WEEK] = end_is_next
        if minute % _WEEK in starts or minute % _WEEK in ends:
            end_is_next = minute % _WEEK in ends
    return active


def _periods(active: list[bool]) -> Iterator[tuple[int, int]]:
    """A schedule may run past midnight, but for less than a day. A longer period is cut at each midnight."""
    first = active.index(False) if False in active else 0
    for is_active, run in groupby(range(first, first + _WEEK), lambda minute: active[minute % _WEEK]):
        minutes = list(run)
        if is_active and len(minutes) < _DAY:
            yield minutes[0], minutes[-1] + 1
        elif is_active:
            days = (list(part) for _, part in groupby(minutes, lambda minute: minute // _DAY))
            yield from ((day[0], day[-1] + 1) for day in days)


def _days(days: list[int]) -> str:
    is_range = len(days) > 2 and days == list(range(days[0], days[-1] + 1))
    return f"{DAYS[days[0]]}-{DAYS[days[-1]]}" if is_range else ",".join(DAYS[day] for day in days)

"""Parses times, time ranges and durations as people type them."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime, time

from tidebook.audit.units import moment
from tidebook.domain.errors import BadInput

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_AMOUNT = r"(\d+(?:\.\d+)?) ?(seconds?|secs?|s|minutes?|mins?|m|hours?|h|days?|d|weeks?|w) ?"
_OF_DAY = r"((?P<day>yesterday|today) +)?(?P<hour>\d\d?)(?P<rest>:\d\d(:\d\d(\.\d+)?)?(z|[+-]\d\d(:\d\d)?)?)"
# The year 9999. More is a time in milliseconds, or a mistake.
_LATEST = 253402300799


def parse_duration(option: str, text: str) -> float:
    if not re.fullmatch(rf"(?:{_AMOUNT})+", text.lower()):
        raise BadInput(f"{option} is {text!r}, but must be a duration such as 30m, 2h or 7d.")
    return sum(float(amount) * _UNITS[unit[0]] for amount, unit in re.findall(_AMOUNT, text.lower()))


def parse_range(since: str | None, until: str | None, now: float) -> tuple[float, float]:
    start = parse_time("--from", since, now) if since else 0
    end = parse_time("--to", until, now) if until else _LATEST
    if until and start > end and _is_time_without_day(until):
        # At 15:00, "14:00 to 23:00" ends later today, and not yesterday.
        end = parse_time("--to", f"today {until}", now)
    if start > end:
        raise BadInput(f"--from is {moment(start)}, which is later than --to, {moment(end)}.")
    return start, end


def parse_time(option: str, text: str, now: float) -> float:
    """A time without a zone is UTC, as every time that Tidebook prints is.

    It is cut to the millisecond, like the log's times, so that a time copied from an answer gives the same answer.
    """
    return math.floor(round(_parse_time(option, text, now) * 1000, 3)) / 1000


def _is_time_without_day(text: str) -> bool:
    match = re.fullmatch(_OF_DAY, _plain(text))
    return match is not None and not match["day"]


def _plain(text: str) -> str:
    """A time that is copied out of a sentence or a heading may bring its punctuation or its "UTC" along."""
    return text.strip().rstrip(".,:;").lower().removesuffix(" utc")


def _parse_time(option: str, text: str, now: float) -> float:
    plain = _plain(text)
    if plain == "now":
        return now
    if re.fullmatch(rf"(?:{_AMOUNT})+ago", plain):
        return max(0.0, now - parse_duration(option, plain.removesuffix("ago")))
    if re.fullmatch(r"\d{9,12}(\.\d+)?", plain) and float(plain) <= _LATEST:
        return float(plain)
    with suppress(ValueError):
        if of_day := re.fullmatch(_OF_DAY, plain):
            iso_time = of_day["hour"].zfill(2) + of_day["rest"].upper()
            return _on_day(of_day["day"], time.fromisoformat(iso_time), now)
        parsed = datetime.fromisoformat(plain.upper())
        at = parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
        if 0 <= at <= _LATEST:
            return at
    examples = "14:05 (UTC), 'yesterday 23:00', '10m ago', 2026-03-01T14:05:00Z or 1772373900"
    raise BadInput(f"{option} is {text!r}, but must be a time such as {examples}.")


def _on_day(day: str | None, of_day: time, now: float) -> float:
    """Without a day, it is the latest such time that has passed."""
    zone = of_day.tzinfo or UTC
    at = datetime.combine(datetime.fromtimestamp(now, zone), of_day, zone).timestamp()
    is_yesterday = day == "yesterday" if day else at > now
    return at - 86400 if is_yesterday else at

"""Columns of numbers and of times, however they are spelled. What could mean two things is refused."""

import calendar
import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
from dateutil import parser

from tidebook.domain.autoscaler.setting_syntax import seconds
from tidebook.domain.errors import BadInput
from tidebook.infra.traces.trace import ORIGIN, RELATIVE_BELOW_S, Floats

BLANKS = "", "na", "n/a", "nan", "null", "none", "undefined", "-"
_GROUPED = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_DECIMAL_COMMA = re.compile(r"-?(\d*|[1-9]\d{0,2}(\.\d{3})+),\d+([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,]\d{3})+")
_TO_POINT = str.maketrans(",", ".", ".")
_SPACES = re.compile(r"(?<=\d)[ '\u2019\xa0\u202f](?=\d{3}(\D|$))")
# As seconds, 1e11 would be the year 5138, so a Unix time that large is in a smaller unit. Each entry has the least
# value in a unit, how many of the unit make a second, and its name.
_UNITS = (1e17, 1e9, "nanoseconds"), (1e14, 1e6, "microseconds"), (1e11, 1e3, "milliseconds")
_NO_DATE = datetime(1904, 1, 1)
_OF_A_LOG = re.compile(r"\[?(\d\d)/(\w{3})/(\d{4}):([\d:.]+) ?([-+]\d{4})?\]?")
_MONTHS = {name: f"{number:02}" for number, name in enumerate(calendar.month_abbr)}
# The years 2000 and 2060 in a spreadsheet's count of days.
_SERIAL_DAY_2000, _SERIAL_DAY_2060 = 36_526, 58_441
# How many of each column's unit make a second.
DURATIONS = {"duration": 1, "durationseconds": 1, "durationms": 1000}
# If the median request takes longer, a `duration` that names no unit is more likely to be in milliseconds.
_LONGEST_PLAIN_S = 60


class Column(NamedTuple):
    name: str
    cells: list[str]
    # Where each cell is in the file, such as "line 7".
    places: list[str]
    # Whether some number in the file is sure to have a decimal comma.
    decimal_comma: bool = False

    def refuse(self, row: int, why: str) -> BadInput:
        shown = repr(self.cells[row][:60]) if self.cells[row] else "empty"
        return BadInput(f"{self.places[row]}: {self.name} is {shown}, {why}.")

    def require(self, good: "np.typing.NDArray[np.bool_]", allowed: str) -> None:
        if not good.all():
            raise self.refuse(int(good.argmin()), f"but must be {allowed}")


def has_decimal_comma(cells: Iterable[str]) -> bool:
    return any("," in cell and _DECIMAL_COMMA.fullmatch(cell) and not _GROUPED.fullmatch(cell) for cell in cells)


def counts(column: Column) -> Floats:
    """A count that was worked out from a counter has decimals, so 118.333 could be either."""
    dotted = [row for row, cell in enumerate(column.cells) if "." in cell]
    if column.decimal_comma or not all(_THOUSANDS.fullmatch(column.cells[row]) for row in dotted):
        return numbers(column)
    # A program that writes 130 with no decimals would not write 2.5 as 2.500.
    ends_in_zero = any(column.cells[row].endswith("0") for row in dotted) and any(map(str.isdecimal, column.cells))
    if dotted and not (ends_in_zero or any(column.cells[row].count(".") > 1 for row in dotted)):
        raise column.refuse(dotted[0], "where the point could mark decimals or thousands. Write 2500 or 2.5")
    return numbers(_without_thousands(column))


def _without_thousands(column: Column) -> Column:
    return column._replace(
        cells=[re.sub("[.,]", "", cell) if _THOUSANDS.fullmatch(cell) else cell for cell in column.cells]
    )


def whole_numbers(column: Column, most: int) -> Floats:
    # Here a point can only mark thousands, unless every cell has the same three zeros after it.
    if not (all(map(str.isdecimal, column.cells)) or all(cell.endswith(".000") for cell in column.cells)):
        column = _without_thousands(column)
    values = numbers(column)
    column.require((values >= 0) & (values <= most) & (values == np.floor(values)), f"a whole number from 0 to {most}")
    return values


def numbers(column: Column, otherwise: Callable[[str], float | None] = lambda _: None) -> Floats:
    """A cell that is no number is given to `otherwise`, and becomes NaN if that returns None."""
    with suppress(ValueError):
        if not column.decimal_comma:
            return np.array(column.cells, dtype=float)
    cells = [_SPACES.sub("", cell) for cell in column.cells]
    if column.decimal_comma or has_decimal_comma(cells):
        cells = [_with_decimal_point(cell) for cell in cells]
    else:
        grouped = [row for row, cell in enumerate(cells) if _GROUPED.fullmatch(cell)]
        could_be_decimals = grouped and all(_DECIMAL_COMMA.fullmatch(cells[row]) for row in grouped)
        if could_be_decimals and not any("." in cell for cell in cells):
            raise column.refuse(grouped[0], "where the comma could mark decimals or thousands. Write 1234.5")
        for row in grouped:
            cells[row] = cells[row].replace(",", "")

    def number(text: str) -> float | None:
        try:
            return float(text)
        except ValueError:
            return otherwise(text)

    return np.array([number(cell) for cell in cells], dtype=float)


def _with_decimal_point(cell: str) -> str:
    """Rewrites 1.234,5 as 1234.5."""
    is_marked = _DECIMAL_COMMA.fullmatch(cell) or _THOUSANDS.fullmatch(cell)
    return cell.translate(_TO_POINT) if is_marked else cell


def median(values: Floats) -> float:
    """Unlike NumPy's, it is always one of the values, so a message can point to its row."""
    return float(np.sort(values)[len(values) // 2])


def request_durations(
    columns: Mapping[str, Column], default_s: float, notes: list[str], rows: int, doubt_whole: bool = False
) -> Floats:
    """In seconds. With `doubt_whole`, a `duration` of whole numbers could be in milliseconds."""
    given = [name for name in DURATIONS if name in columns]
    if len(given) > 1:
        raise BadInput("it has more than one of duration, duration_seconds and duration_ms. Choose with --column.")
    if given == ["duration"] and "timestamp" in columns:
        notes += _seconds_assumed(columns["duration"], doubt_whole)
    values = _durations(columns[given[0]], DURATIONS[given[0]]) if given else np.full(rows, np.nan)
    missing = int(np.isnan(values).sum())
    if missing == rows:
        notes.append(f"Requests take {default_s * 1000:g} ms.")
    elif missing:
        notes.append(f"No duration is given in {missing:,} of its rows, whose requests take {default_s * 1000:g} ms.")
    return np.nan_to_num(values, nan=default_s)


def _seconds_assumed(column: Column, doubt_whole: bool) -> list[str]:
    """`duration` is in seconds here, but in milliseconds in Envoy's logs and many others. A doubt is refused."""
    values = numbers(column)
    without_unit = values[np.isfinite(values)]
    if not len(without_unit):
        return []
    middle = median(without_unit)
    are_whole = without_unit.any() and (without_unit == np.floor(without_unit)).all()
    if middle > _LONGEST_PLAIN_S or (doubt_whole and are_whole):
        why = (
            f"which could be milliseconds or seconds. Give --column duration_ms={column.name} or duration={column.name}"
        )
        raise column.refuse(int(np.flatnonzero(values == middle)[0]), why)
    return [f"{column.name} is in seconds, so the middle request takes {middle:g} s. If not, call it duration_ms."]


def _durations(column: Column, per_second: int) -> Floats:
    """In seconds. A cell may have a unit of its own. NaN where one is empty."""

    def with_unit(text: str) -> float | None:
        duration_s = seconds(text[:256].replace(" ", "").lower())
        return duration_s and duration_s * per_second

    if per_second > 1 and not column.decimal_comma:
        _refuse_points_for_thousands(column)
    values = numbers(column, with_unit) / per_second
    empty = np.array([cell.lower() in BLANKS for cell in column.cells])
    column.require(empty | ((values >= 0) & (values <= 86400)), "a duration from 0 to 86400 seconds")
    return values


def _refuse_points_for_thousands(column: Column) -> None:
    """A program that writes 130 with no decimals would not write 2.5 as 2.500, so that may well mean 2500."""
    dotted = [row for row, cell in enumerate(column.cells) if "." in cell]
    if any(map(str.isdecimal, column.cells)) and all(_THOUSANDS.fullmatch(column.cells[row]) for row in dotted):
        for row in dotted:
            if column.cells[row].endswith("0"):
                raise column.refuse(row, "where the point could mark decimals or thousands. Write 2500 or 2.5")


def unix_times(column: Column, assumptions: list[str], per_second: int = 1) -> Floats:
    """`per_second` is for times that count from the trace's own start."""
    values = _times(column, assumptions)
    if values.max() < 10 * RELATIVE_BELOW_S:
        values /= per_second
    middle = median(values)
    column.require((abs(values - middle) < RELATIVE_BELOW_S) & (values < 1e11), "within three years of the rest")
    could_be_days = values.min() >= _SERIAL_DAY_2000 and values.max() < min(_SERIAL_DAY_2060, middle + 31)
    if could_be_days and per_second == 1:
        raise BadInput(
            f"its timestamps, such as {middle:g}, could be seconds or a spreadsheet's days since 1900. "
            "Save them as dates and times, or as seconds that begin near 0."
        )
    if middle < RELATIVE_BELOW_S:
        values += ORIGIN
        unit = "seconds" if per_second == 1 else "milliseconds"
        assumptions.append(f"Timestamps are {unit} from a start, which is put at 2024-01-01T00:00:00Z.")
    return values


def _times(column: Column, assumptions: list[str]) -> Floats:
    values = numbers(column)
    numeric = np.isfinite(values)
    if not numeric.any():
        return _dates_and_times(column, assumptions)
    if not numeric.all():
        written = np.flatnonzero(~numeric)
        rest = Column(column.name, [column.cells[row] for row in written], [column.places[row] for row in written])
        values[written] = _dates_and_times(rest, assumptions)
    # These are numbers such as 20260301140500.
    if all(re.fullmatch(r"20\d\d[01]\d[0-3]\d[0-2]\d[0-5]\d[0-5]\d", cell) for cell in column.cells):
        return _dates_and_times(column, assumptions)
    for least, per_second, unit in _UNITS:
        large = values >= least
        if large.any():
            values[large] /= per_second
            assumptions.append(f"Timestamps such as {column.cells[large.argmax()]} are Unix {unit}.")
    return values


def _dates_and_times(column: Column, assumptions: list[str]) -> Floats:
    readings = {cell: _readings(cell) for cell in set(column.cells)}
    month_first, day_first = np.array([readings[cell] for cell in column.cells]).T
    column.require(
        ~(np.isnan(month_first) & np.isnan(day_first)), "seconds, or a time such as 2026-03-01 14:05:00.5+01:00"
    )
    fitting = [values for values in (month_first, day_first) if not np.isnan(values).any()]
    if not fitting:
        row = max(np.isnan(month_first).argmax(), np.isnan(day_first).argmax())
        raise column.refuse(int(row), "but an earlier row has its day and month the other way round")
    # If both orders fit, the choice does not matter as long as it moves every row by the same amount.
    shifts = np.round(fitting[0] - fitting[-1])
    if (shifts != shifts[0]).any():
        row = int((shifts != 0).argmax())
        raise column.refuse(row, "where the day or the month could come first. Write dates as 2026-03-01")
    if shifts[0]:
        assumptions.append(f"In {column.cells[0]!r} the month comes first. The other order gives the same figures.")
    return np.array(fitting[0])


def _readings(text: str) -> tuple[float, float]:
    """The Unix time if the month comes first, and if the day does. NaN for an order that does not fit."""
    if logged := _OF_A_LOG.fullmatch(text):
        # dateutil does not know an access log's [01/Mar/2024:05:00:00 -0500], and would be slow for so many.
        day, month, year, time, zone = logged.groups("")
        text = f"{year}-{_MONTHS.get(month.title())}-{day}T{time}{zone}"
    with suppress(ValueError):
        at = _unix(datetime.fromisoformat(text.removesuffix(" UTC")))
        return at, at
    if not (re.search(r"\d:\d\d|\d{14}", text) and len(text) < 80):
        return math.nan, math.nan
    # dateutil reads GMT+2 as two hours behind, so only the offset is kept. A zone's name in brackets is dropped too.
    text = re.sub(r"(?:UTC|GMT) ?(?=[-+]\d)|\(.*\)$", " ", text.strip("[]"))
    try:
        moment = parser.parse(text, default=_NO_DATE, tzinfos=_zone)
        if moment.year == _NO_DATE.year:
            raise ValueError("it has no year")
        at = _unix(moment)
        date = re.search(r"(?<![\d:./-])(\d\d?)([-./])(\d\d?)\2\d{2,4}(?!\d)", text)
        if not date:
            return at, at
        first, second = int(date[1]), int(date[3])
        if first > 12:
            return math.nan, at
        if second > 12:
            return at, math.nan
        # Nobody who writes dots puts the month first.
        month_first = math.nan if date[2] == "." else at
        return month_first, _unix(moment.replace(day=first, month=second))
    except (ValueError, OverflowError):
        return math.nan, math.nan


def _zone(name: str | None, offset: int | None) -> int | None:
    """A name such as CST or IST means several zones, so it is refused."""
    if name and offset is None:
        raise ValueError(name)
    return offset


def _unix(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

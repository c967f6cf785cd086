"""Reads the Azure Functions 2019 format, which has a row for each function and a count for each minute."""

from itertools import pairwise
from pathlib import Path

import numpy as np

from tidebook.domain.errors import BadInput
from tidebook.infra.traces import cells, unused
from tidebook.infra.traces.cells import Column
from tidebook.infra.traces.names import Key, unique_names
from tidebook.infra.traces.table import Table, open_table, read_columns
from tidebook.infra.traces.trace import ORIGIN, RELATIVE_BELOW_S, Floats, Trace, WorkloadTrace

_HASHES = "hashowner", "hashapp", "hashfunction"


def is_header(columns: list[str]) -> bool:
    return "hashfunction" in columns and any(map(str.isdecimal, columns))


def read(table: Table, averages_s: dict[Key, float] | None, default_s: float) -> Trace:
    """`default_s` is the duration of a request whose function has no average."""
    table, others = unused.watching(table, lambda name: name.isdecimal() or name in (*_HASHES, "trigger"))
    minutes = _minute_columns(table)
    counts = _counts(table, minutes)
    # Azure's first minute is 1.
    starts = ORIGIN + 60.0 * (np.array([minute for minute, _ in minutes]) - 1)
    durations_s = _match_averages(list(counts), averages_s or {})
    loads = []
    for key, name in unique_names(counts).items():
        busy = counts[key] > 0
        durations = np.full(busy.sum(), durations_s.get(key, default_s))
        loads.append(WorkloadTrace(name, starts[busy], durations, counts[key][busy].astype(np.int64)))
    assumptions = [
        "Each request is placed at random within its minute, by the seed.",
        "The trace has no dates, so its minute 1 is put at 2024-01-01T00:00:00Z.",
        *unused.judge(others, has_durations=True, has_names=True),
    ]
    if averages_s is None:
        assumptions.append(f"Requests take {default_s * 1000:g} ms, as no file of durations was given.")
    elif not durations_s:
        raise BadInput("none of its functions is in the file of durations.")
    else:
        missing = len(counts) - len(durations_s)
        exception = f", or {default_s * 1000:g} ms for the {missing:,} functions that have none" if missing else ""
        assumptions.append(f"A request takes its function's average duration{exception}.")
    return Trace("Azure Functions 2019", float(starts[0]), float(starts[-1] + 60), loads, assumptions)


def read_averages(path: Path) -> dict[Key, float]:
    """Each function's average duration in seconds, from Azure's file of durations."""
    expected = "columns HashFunction and Average, so it is not Azure's file of durations"
    with open_table(path, lambda columns: {"hashfunction", "average"} <= set(columns), expected) as table:
        columns = read_columns(table, [*_HASHES, "average"], text_columns=_HASHES)
        average = columns.pop("average")
        averages_ms = cells.numbers(average)
        average.require(abs(averages_ms) <= 86_400_000, "milliseconds, up to a day")
    keys = zip(*(map(str.lower, column.cells) for column in columns.values()), strict=True)
    # Azure's files have a few averages below zero, which count as missing.
    return {key: value / 1000 for key, value in zip(keys, averages_ms.tolist(), strict=True) if value >= 0}


def _minute_columns(table: Table) -> list[tuple[int, int]]:
    """The number of each minute and the index of its column, in order of time."""
    minutes = sorted((int(name), index) for index, name in enumerate(table.columns) if name.isdecimal())
    last_minute = minutes[-1][0]
    if last_minute * 60 > RELATIVE_BELOW_S:
        raise BadInput(f"it has a column named {last_minute}, which is too large to be the number of a minute.")
    for (before, _), (minute, _) in pairwise(minutes):
        if minute != before + 1:
            raise BadInput(f"its column for minute {before} is followed by one for minute {minute}.")
    return minutes


def _counts(table: Table, minutes: list[tuple[int, int]]) -> dict[Key, Floats]:
    """Each function's requests in each minute."""
    hash_indexes = [table.columns.index(name) for name in _HASHES if name in table.columns]
    minute_names = [f"minute {minute}" for minute, _ in minutes]
    counts: dict[Key, Floats] = {}
    for place, row in table.rows:
        column = Column(f"the count in {place}", [row[index] for _, index in minutes], minute_names)
        values = cells.whole_numbers(column, 10**9)
        if not row[hash_indexes[-1]]:
            raise BadInput(f"{place} has no HashFunction.")
        # A function has a row for each of its triggers.
        key = tuple(row[index].lower() for index in hash_indexes)
        counts[key] = counts.get(key, 0) + values
    return counts


def _match_averages(keys: list[Key], averages_s: dict[Key, float]) -> dict[Key, float]:
    """The averages of those functions that have one. The two files need not have the same hash columns."""
    by_ending = {key[-size:]: average_s for key, average_s in averages_s.items() for size in (1, 2, 3)}
    matched = {key: by_ending.get(key, by_ending.get(key[-1:])) for key in keys}
    return {key: average_s for key, average_s in matched.items() if average_s is not None}

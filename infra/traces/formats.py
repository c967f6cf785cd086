"""Reads a trace, and tells its format by its columns."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from itertools import pairwise
from pathlib import Path
from unicodedata import normalize

import numpy as np

from tidebook.domain.errors import BadInput
from tidebook.domain.observations import NAME_PATTERN
from tidebook.infra.traces import cells, unused
from tidebook.infra.traces.cells import Column
from tidebook.infra.traces.table import Table, open_table
from tidebook.infra.traces.trace import Floats, Trace, WorkloadTrace

DURATION_S = 0.1
# A model server reads a prompt, and writes its answer, at about these speeds.
PROMPT_TOKENS_PER_S, OUTPUT_TOKENS_PER_S = 10_000, 40
# Where a trace that only counts from its own start is put: 2024-01-01T00:00:00Z.
ORIGIN = 1_704_067_200
# A count of seconds below this, about three years, is no Unix time.
_RELATIVE_BELOW = 1e8
# The years 2000 to 2060, as a spreadsheet counts them.
_SERIAL_DAYS = 36_526, 58_441
_HASHES = "hashowner", "hashapp", "hashfunction"
_TOKENS = ("contexttokens", "generatedtokens"), ("inputlength", "outputlength")
# By a column that only it has.
_KINDS = {"hashids": "Mooncake", "contexttokens": "Azure LLM"}
_NAMES = "workload", "app", "func"
# How many of each column's unit make a second.
_DURATIONS = {"duration": 1, "durationseconds": 1, "durationms": 1000}
# If the middle request takes longer, a `duration` that names no unit is more likely to be in milliseconds.
_LONGEST_PLAIN_S = 60
_EXPECTED = (
    "`timestamp` column, and is none of the other traces that can be read: "
    "Azure Functions 2019 (HashFunction and a column for each minute) or 2021 (end_timestamp and duration). "
    "Access logs in plain text, Prometheus' answers and Grafana's exports are not among them"
)


def read_trace(path: Path, durations: Path | None = None, duration_s: float = DURATION_S) -> Trace:
    """`duration_s` is for requests whose trace does not say how long they took."""
    averages = _read_averages(durations) if durations else None
    with open_table(path, _is_header, _EXPECTED) as table:
        if _has_minutes(table.columns):
            trace = _per_minute(table, averages, duration_s)
        elif durations:
            raise BadInput("a file of durations goes only with a trace of Azure Functions 2019, which this is not.")
        else:
            trace = _per_request(table, duration_s)
        if not any(load.size for load in trace.loads):
            raise BadInput("it has no requests.")
    return trace


def _has_minutes(columns: list[str]) -> bool:
    return "hashfunction" in columns and any(map(str.isdecimal, columns))


def _is_header(columns: list[str]) -> bool:
    return "timestamp" in columns or {"endtimestamp", "duration"} <= {*columns} or _has_minutes(columns)


def _wanted(columns: list[str]) -> list[str]:
    """The columns that are read from a trace of requests."""
    if len(durations := [name for name in _DURATIONS if name in columns]) > 1:
        raise BadInput("it has more than one of duration, duration_seconds and duration_ms. Keep one.")
    tokens = next((names for names in _TOKENS if {*names} <= {*columns}), ())
    names = ["workload"] if "workload" in columns else ["app", "func"]
    return ["timestamp" if "timestamp" in columns else "endtimestamp", *(durations or tokens), *names]


def _columns(table: Table, wanted: Iterable[str]) -> dict[str, Column]:
    places: list[str] = []
    found = {
        name: Column(table.titles[table.columns.index(name)], [], places) for name in wanted if name in table.columns
    }
    if twice := [name for name in found if table.columns.count(name) > 1]:
        raise BadInput(f"it has two columns named {twice[0]}.")
    indexes = [(table.columns.index(name), column.cells) for name, column in found.items()]
    for place, row in table.rows:
        places.append(place)
        for index, column in indexes:
            column.append(row[index])
    if not places:
        raise BadInput("it has a header, but no rows.")
    comma = any(cells.has_decimal_comma(found[name].cells) for name in found.keys() - {*_NAMES, *_HASHES})
    return {name: column._replace(decimal_comma=comma) for name, column in found.items()}


def _per_request(table: Table, duration_s: float) -> Trace:
    wanted = _wanted(table.columns)
    table, others = unused.watching(table, wanted.__contains__)
    columns = _columns(table, wanted)
    filled = {name for name, column in columns.items() if any(column.cells)} - {"timestamp", "endtimestamp"}
    left_out = unused.judge(others, has_durations=bool(filled - {*_NAMES}), has_names=bool(filled & {*_NAMES}))
    kind = next((kind for name, kind in _KINDS.items() if name in table.columns), "Timestamps")
    assumptions: list[str] = []
    if "timestamp" in columns and "duration" in columns:
        assumptions += _seconds_assumed(columns["duration"], unused.is_access_log(others))
    durations = _durations(columns, duration_s, assumptions)
    stamps = columns.get("timestamp") or columns["endtimestamp"]
    arrivals = cells.times(stamps, assumptions)
    if "timestamp" not in columns:
        kind, arrivals = "Azure Functions 2021", arrivals - durations
        assumptions.append("A request arrives its duration before its end_timestamp.")
    elif kind == "Mooncake" and arrivals.max() < 10 * _RELATIVE_BELOW:
        arrivals /= 1000
    middle = np.sort(arrivals)[len(arrivals) // 2]
    stamps.require((abs(arrivals - middle) < _RELATIVE_BELOW) & (arrivals < 1e11), "within three years of the rest")
    if (
        kind == "Timestamps"
        and _SERIAL_DAYS[0] <= arrivals.min()
        and arrivals.max() < min(_SERIAL_DAYS[1], middle + 31)
    ):
        raise BadInput(
            f"its timestamps, such as {middle:g}, could be seconds or a spreadsheet's days since 1900. "
            "Save them as dates and times, or as seconds that begin near 0."
        )
    if middle < _RELATIVE_BELOW:
        arrivals += ORIGIN
        unit = "milliseconds" if kind == "Mooncake" else "seconds"
        assumptions.append(f"Timestamps are {unit} from a start, which is put at 2024-01-01T00:00:00Z.")
    arrivals = np.round(arrivals, 3)

    rows = defaultdict(list)
    for row, key in enumerate(_workloads(columns, len(arrivals))):
        rows[key].append(row)
    loads = []
    names = _names(rows)
    if "workload" in columns and (alike := [key[-1] for key in names if names[key] != workload_name(key[-1])]):
        assumptions.append(f"Names that differ only in their signs, as {alike[0]!r} does, are different workloads.")
    for key, name in names.items():
        order = np.array(rows[key])[np.lexsort((durations[rows[key]], arrivals[rows[key]]))]
        loads.append(WorkloadTrace(name, arrivals[order], durations[order]))
    if "workload" in columns:
        _refuse_a_series(columns["workload"], arrivals)
    assumptions += left_out
    return Trace(kind, float(arrivals.min()), float(arrivals.max()), loads, assumptions)


def _workloads(columns: dict[str, Column], rows: int) -> Sequence[tuple[str, ...]]:
    named = [columns[name] for name in _NAMES if name in columns and any(columns[name].cells)]
    if not named:
        return [("trace",)] * rows
    named[-1].require(np.array([*map(bool, named[-1].cells)]), "a name, as it is in other rows")
    folded = {cell: normalize("NFKC", cell).casefold() for column in named for cell in {*column.cells}}
    return list(zip(*(map(folded.__getitem__, column.cells) for column in named), strict=True))


def _refuse_a_series(workloads: Column, arrivals: Floats) -> None:
    """A column that is called workload may be how much of it there was."""
    steps = np.diff(np.sort(arrivals))
    if len(steps) > 1 and 0 < steps.min() == steps.max() and np.isfinite(cells.numbers(workloads)).all():
        raise workloads.refuse(0, f"and with a row every {steps[0]:g} s that is a load. {unused.ONLY_REQUESTS}")


def _seconds_assumed(column: Column, in_access_log: bool) -> list[str]:
    """`duration` is in seconds here, and in milliseconds in Envoy's logs and many others."""
    values = cells.numbers(column)
    if not len(plain := values[np.isfinite(values)]):
        return []
    middle = np.sort(plain)[len(plain) // 2]
    if middle > _LONGEST_PLAIN_S or (in_access_log and plain.any() and (plain == np.floor(plain)).all()):
        why = "which could be milliseconds or seconds. Call the column duration_ms or duration_seconds"
        raise column.refuse(int(np.flatnonzero(values == middle)[0]), why)
    return [f"{column.name} is in seconds, so the middle request takes {middle:g} s. If not, call it duration_ms."]


def _durations(columns: dict[str, Column], default: float, assumptions: list[str]) -> Floats:
    if name := next((name for name in _DURATIONS if name in columns), None):
        values = cells.durations(columns[name], _DURATIONS[name])
    elif tokens := next((names for names in _TOKENS if columns.keys() >= {*names}), None):
        prompt, output = (cells.whole_numbers(columns[name], 10**8) for name in tokens)
        values = prompt / PROMPT_TOKENS_PER_S + output / OUTPUT_TOKENS_PER_S
        assumptions.append(
            f"A request takes a second for each {PROMPT_TOKENS_PER_S:,} tokens of its prompt, "
            f"and for each {OUTPUT_TOKENS_PER_S} of its answer."
        )
    else:
        values = np.full(len(next(iter(columns.values())).cells), np.nan)
    if missing := int(np.isnan(values).sum()):
        which = "Requests" if missing == len(values) else f"The {missing:,} requests with no duration"
        assumptions.append(f"{which} take {default * 1000:g} ms.")
    return np.nan_to_num(values, nan=default)


def _per_minute(table: Table, averages: dict[tuple[str, ...], float] | None, duration_s: float) -> Trace:
    table, others = unused.watching(table, lambda name: name.isdecimal() or name in (*_HASHES, "trigger"))
    hashes = [table.columns.index(name) for name in _HASHES if name in table.columns]
    minutes = sorted((int(name), index) for index, name in enumerate(table.columns) if name.isdecimal())
    if minutes[-1][0] * 60 > _RELATIVE_BELOW:
        raise BadInput(f"it has a column named {minutes[-1][0]}, which is too large to be the number of a minute.")
    for (before, _), (minute, _) in pairwise(minutes):
        if minute != before + 1:
            raise BadInput(f"its column for minute {before} is followed by one for minute {minute}.")
    # Azure's first minute is 1.
    starts = ORIGIN + 60.0 * (np.array([minute for minute, _ in minutes]) - 1)
    places = [f"minute {minute}" for minute, _ in minutes]
    counts: dict[tuple[str, ...], Floats] = {}
    for place, row in table.rows:
        column = Column(f"the count in {place}", [row[index] for _, index in minutes], places)
        values = cells.whole_numbers(column, 10**9)
        if not row[hashes[-1]]:
            raise BadInput(f"{place} has no HashFunction.")
        # A function has a row for each of its triggers.
        key = tuple(row[index].lower() for index in hashes)
        counts[key] = counts.get(key, 0) + values

    # The two files need not have the same hash columns.
    known = {key[-size:]: average for key, average in (averages or {}).items() for size in (1, 2, 3)}
    found = {key: known.get(key, known.get(key[-1:])) for key in counts}
    loads = []
    for key, name in _names(counts).items():
        busy, duration = counts[key] > 0, duration_s if (average := found[key]) is None else average
        loads.append(
            WorkloadTrace(name, starts[busy], np.full(busy.sum(), duration), counts[key][busy].astype(np.int64))
        )
    assumptions = [
        "Each request is placed at random within its minute, by the seed.",
        "The trace has no dates, so its minute 1 is put at 2024-01-01T00:00:00Z.",
        *unused.judge(others, has_durations=True, has_names=True),
    ]
    missing = sum(average is None for average in found.values())
    if averages is None:
        assumptions.append(f"Requests take {duration_s * 1000:g} ms, as no file of durations was given.")
    elif missing == len(found):
        raise BadInput("none of its functions is in the file of durations.")
    else:
        rest = f", or {duration_s * 1000:g} ms for the {missing:,} functions that have none" * bool(missing)
        assumptions.append(f"A request takes its function's average duration{rest}.")
    return Trace("Azure Functions 2019", float(starts[0]), float(starts[-1] + 60), loads, assumptions)


def _read_averages(path: Path) -> dict[tuple[str, ...], float]:
    expected = "columns HashFunction and Average, so it is not Azure's file of durations"
    with open_table(path, lambda columns: {"hashfunction", "average"} <= {*columns}, expected) as table:
        columns = _columns(table, [*_HASHES, "average"])
        # Azure's files have a few below zero, which count as none.
        values = cells.numbers(average := columns.pop("average"))
        average.require(abs(values) <= 86_400_000, "milliseconds, up to a day")
    keys = zip(*([cell.lower() for cell in column.cells] for column in columns.values()), strict=True)
    return {key: value / 1000 for key, value in zip(keys, values.tolist(), strict=True) if value >= 0}


def _names(keys: Iterable[tuple[str, ...]]) -> dict[tuple[str, ...], str]:
    """A name that the log can hold for each workload, in order. It does not depend on the order of the rows."""
    plain = {key: workload_name(key[-1]) for key in keys}
    uses = Counter(plain.values())
    names = {
        key: name
        if uses[name] == 1 or key == (name,)
        else f"{name}-{blake2b(repr(key).encode(), digest_size=4).hexdigest()}"
        for key, name in plain.items()
    }
    return dict(sorted(names.items(), key=lambda item: item[1]))


def workload_name(given: str) -> str:
    if re.fullmatch(NAME_PATTERN, name := given.lower()):
        return name
    name = re.sub("[\u0300-\u036f]", "", normalize("NFKD", name))
    length = 12 if re.fullmatch("[0-9a-f]{64}", name) else 200
    return "default/" + (re.sub("[^a-z0-9.]+", "-", name)[:length].strip("-.") or "workload")

"""Reads the formats that have a row for each request: plain timestamps, Azure Functions 2021, Azure LLM, Mooncake."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from unicodedata import normalize

import numpy as np

from tidebook.domain.errors import BadInput
from tidebook.infra.traces import cells, unused
from tidebook.infra.traces.cells import Column
from tidebook.infra.traces.names import Key, unique_names, workload_name
from tidebook.infra.traces.table import Table, read_columns
from tidebook.infra.traces.trace import ORIGIN, RELATIVE_BELOW_S, Floats, Trace, WorkloadTrace

# A model server reads a prompt, and writes its answer, at about these speeds.
PROMPT_TOKENS_PER_S = 10_000
OUTPUT_TOKENS_PER_S = 40
# The years 2000 and 2060 in a spreadsheet's count of days.
_SERIAL_DAY_2000 = 36_526
_SERIAL_DAY_2060 = 58_441
# The pairs of columns that count the tokens of a prompt and of its answer.
_TOKENS = ("contexttokens", "generatedtokens"), ("inputlength", "outputlength")
# Each of these formats is recognised by a column that only it has.
_FORMATS = {"hashids": "Mooncake", "contexttokens": "Azure LLM"}
_NAMES = "workload", "app", "func"
# How many of each column's unit make a second.
_DURATIONS = {"duration": 1, "durationseconds": 1, "durationms": 1000}
# If the median request takes longer, a `duration` that names no unit is more likely to be in milliseconds.
_LONGEST_PLAIN_S = 60


def is_header(columns: list[str]) -> bool:
    return "timestamp" in columns or {"endtimestamp", "duration"} <= set(columns)


def read(table: Table, default_s: float) -> Trace:
    """`default_s` is the duration of a request that has none."""
    wanted = _wanted(table.columns)
    table, others = unused.watching(table, lambda name: name in wanted)
    columns = read_columns(table, wanted, text_columns=_NAMES)
    filled = {name for name, column in columns.items() if any(column.cells)} - {"timestamp", "endtimestamp"}
    left_out = unused.judge(others, has_durations=bool(filled - set(_NAMES)), has_names=bool(filled & set(_NAMES)))
    kind = _format(table.columns)
    assumptions: list[str] = []
    if "timestamp" in columns and "duration" in columns:
        assumptions += _seconds_assumed(columns["duration"], unused.is_access_log(others))
    durations = _durations(columns, default_s, assumptions)
    arrivals = _arrivals(columns, kind, durations, assumptions)
    loads = _loads(columns, arrivals, durations, assumptions)
    if "workload" in columns:
        _refuse_a_series(columns["workload"], arrivals)
    return Trace(kind, float(arrivals.min()), float(arrivals.max()), loads, assumptions + left_out)


def _format(columns: list[str]) -> str:
    if "timestamp" not in columns:
        return "Azure Functions 2021"
    return next((kind for name, kind in _FORMATS.items() if name in columns), "Timestamps")


def _token_columns(columns: Collection[str]) -> tuple[str, ...]:
    return next((pair for pair in _TOKENS if set(pair) <= set(columns)), ())


def _wanted(columns: list[str]) -> list[str]:
    """The columns that are read."""
    durations = [name for name in _DURATIONS if name in columns]
    if len(durations) > 1:
        raise BadInput("it has more than one of duration, duration_seconds and duration_ms. Keep one.")
    time = "timestamp" if "timestamp" in columns else "endtimestamp"
    names = ["workload"] if "workload" in columns else ["app", "func"]
    return [time, *(durations or _token_columns(columns)), *names]


def _median(values: Floats) -> float:
    """Unlike NumPy's, it is always one of the values, so a message can point to its row."""
    return float(np.sort(values)[len(values) // 2])


def _arrivals(columns: dict[str, Column], kind: str, durations: Floats, assumptions: list[str]) -> Floats:
    """In Unix seconds."""
    timestamps = columns.get("timestamp") or columns["endtimestamp"]
    arrivals = cells.times(timestamps, assumptions)
    if "timestamp" not in columns:
        arrivals = arrivals - durations
        assumptions.append("A request arrives its duration before its end_timestamp.")
    elif kind == "Mooncake" and arrivals.max() < 10 * RELATIVE_BELOW_S:
        arrivals /= 1000
    median = _median(arrivals)
    is_plausible = (abs(arrivals - median) < RELATIVE_BELOW_S) & (arrivals < 1e11)
    timestamps.require(is_plausible, "within three years of the rest")
    could_be_days = arrivals.min() >= _SERIAL_DAY_2000 and arrivals.max() < min(_SERIAL_DAY_2060, median + 31)
    if kind == "Timestamps" and could_be_days:
        raise BadInput(
            f"its timestamps, such as {median:g}, could be seconds or a spreadsheet's days since 1900. "
            "Save them as dates and times, or as seconds that begin near 0."
        )
    if median < RELATIVE_BELOW_S:
        arrivals += ORIGIN
        unit = "milliseconds" if kind == "Mooncake" else "seconds"
        assumptions.append(f"Timestamps are {unit} from a start, which is put at 2024-01-01T00:00:00Z.")
    return np.round(arrivals, 3)


def _loads(
    columns: dict[str, Column], arrivals: Floats, durations: Floats, assumptions: list[str]
) -> list[WorkloadTrace]:
    """Sorts the requests by workload, and each workload's by time."""
    rows_by_key = defaultdict(list)
    for row, key in enumerate(_keys(columns, len(arrivals))):
        rows_by_key[key].append(row)
    names = unique_names(rows_by_key)
    alike = [key[-1] for key, name in names.items() if name != workload_name(key[-1])]
    if "workload" in columns and alike:
        assumptions.append(f"Names that differ only in their signs, as {alike[0]!r} does, are different workloads.")
    loads = []
    for key, name in names.items():
        rows = np.array(rows_by_key[key])
        in_order = rows[np.lexsort((durations[rows], arrivals[rows]))]
        loads.append(WorkloadTrace(name, arrivals[in_order], durations[in_order]))
    return loads


def _keys(columns: dict[str, Column], rows: int) -> Sequence[Key]:
    """Each row's workload. Letter case makes no difference."""
    named = [columns[name] for name in _NAMES if name in columns and any(columns[name].cells)]
    if not named:
        return [("trace",)] * rows
    named[-1].require(np.array([bool(cell) for cell in named[-1].cells]), "a name, as it is in other rows")
    folded = {cell: normalize("NFKC", cell).casefold() for column in named for cell in set(column.cells)}
    parts = [[folded[cell] for cell in column.cells] for column in named]
    return list(zip(*parts, strict=True))


def _refuse_a_series(workloads: Column, arrivals: Floats) -> None:
    """A column called `workload` that has numbers at even intervals is an amount of load, not a name."""
    steps = np.diff(np.sort(arrivals))
    if len(steps) > 1 and 0 < steps.min() == steps.max() and np.isfinite(cells.numbers(workloads)).all():
        raise workloads.refuse(0, f"and with a row every {steps[0]:g} s that is a load. {unused.ONLY_REQUESTS}")


def _seconds_assumed(column: Column, in_access_log: bool) -> list[str]:
    """`duration` is in seconds here, but in milliseconds in Envoy's logs and many others. A doubt is refused."""
    values = cells.numbers(column)
    without_unit = values[np.isfinite(values)]
    if not len(without_unit):
        return []
    median = _median(without_unit)
    are_whole = without_unit.any() and (without_unit == np.floor(without_unit)).all()
    if median > _LONGEST_PLAIN_S or (in_access_log and are_whole):
        why = "which could be milliseconds or seconds. Call the column duration_ms or duration_seconds"
        raise column.refuse(int(np.flatnonzero(values == median)[0]), why)
    return [f"{column.name} is in seconds, so the middle request takes {median:g} s. If not, call it duration_ms."]


def _durations(columns: dict[str, Column], default_s: float, assumptions: list[str]) -> Floats:
    """In seconds."""
    duration_name = next((name for name in _DURATIONS if name in columns), None)
    if duration_name:
        values = cells.durations(columns[duration_name], _DURATIONS[duration_name])
    elif token_names := _token_columns(columns):
        prompt, output = (cells.whole_numbers(columns[name], 10**8) for name in token_names)
        values = prompt / PROMPT_TOKENS_PER_S + output / OUTPUT_TOKENS_PER_S
        assumptions.append(
            f"A request takes a second for each {PROMPT_TOKENS_PER_S:,} tokens of its prompt, "
            f"and for each {OUTPUT_TOKENS_PER_S} of its answer."
        )
    else:
        any_column = next(iter(columns.values()))
        values = np.full(len(any_column.cells), np.nan)
    missing = int(np.isnan(values).sum())
    if missing:
        which = "Requests" if missing == len(values) else f"The {missing:,} requests with no duration"
        assumptions.append(f"{which} take {default_s * 1000:g} ms.")
    return np.nan_to_num(values, nan=default_s)

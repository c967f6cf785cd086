"""Reads the formats that have a row for each request: access logs, plain timestamps, and the research traces."""

from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np

from tidebook.infra.traces import cells, names, unused
from tidebook.infra.traces.access_logs import LogFormat, workload_of
from tidebook.infra.traces.cells import DURATIONS, Column
from tidebook.infra.traces.table import Table, read_columns
from tidebook.infra.traces.trace import Floats, Trace, WorkloadTrace

# A model server reads a prompt, and writes its answer, at about these speeds.
PROMPT_TOKENS_PER_S = 10_000
OUTPUT_TOKENS_PER_S = 40
# The pairs of columns that count the tokens of a prompt and of its answer.
_TOKENS = ("contexttokens", "generatedtokens"), ("inputlength", "outputlength")
# Each of these formats is recognised by a column that only it has.
_FORMATS = {"hashids": "Mooncake", "contexttokens": "Azure LLM"}
_NAMES = "workload", "app", "func"


def read(table: Table, default_s: float) -> Trace:
    """`default_s` is the duration of a request that has none."""
    wanted, log, notes = _wanted(table.columns), table.log, table.notes
    table, others = unused.watching(_only_requests(table) if log else table, lambda name: name in wanted)
    columns = read_columns(table, wanted, text_columns=_NAMES)
    filled = {name for name, column in columns.items() if any(column.cells)} - {"timestamp", "endtimestamp"}
    has_durations, has_names = bool(filled - set(_NAMES)), bool(filled & set(_NAMES))
    # A proxy's other fields are known not to matter.
    left_out = unused.listed(others) if log else unused.judge(others, has_durations, has_names)
    kind = log.name if log else _format(table.columns)

    timestamps = columns.get("timestamp") or columns["endtimestamp"]
    durations = _by_tokens(columns, notes)
    if durations is None:
        rows = len(timestamps.cells)
        durations = cells.request_durations(columns, default_s, notes, rows, unused.is_access_log(others))
    arrivals = cells.unix_times(timestamps, notes, per_second=1000 if kind == "Mooncake" else 1)
    if log:
        arrivals = _as_logged(log, arrivals, durations if has_durations else None, notes)
        if has_names:
            hosts = columns["workload"]
            workloads = {host: workload_of(host) for host in set(hosts.cells)}
            columns["workload"] = hosts._replace(cells=[workloads[host] for host in hosts.cells])
    elif "timestamp" not in columns:
        arrivals -= durations
        notes.append("A request arrives its duration before its end_timestamp.")
    arrivals = np.round(arrivals, 3)
    loads = _loads(columns, arrivals, durations, notes)
    if "workload" in columns:
        _refuse_a_series(columns["workload"], arrivals)
    return Trace(kind, float(arrivals.min()), float(arrivals.max()), loads, notes + left_out)


def _only_requests(table: Table) -> Table:
    """A proxy's own messages in a JSON log have none of its requests' times."""
    index = table.columns.index("timestamp")

    def rows() -> Iterator[tuple[str, list[str]]]:
        others = []
        for place, row in table.rows:
            if row[index]:
                yield place, row
            else:
                others.append(place)
        if others:
            table.notes.append(f"Left out for having no {table.titles[index]}: {len(others):,}, such as {others[0]}.")

    return table._replace(rows=rows())


def _format(columns: list[str]) -> str:
    if "timestamp" not in columns:
        return "Azure Functions 2021"
    return next((kind for name, kind in _FORMATS.items() if name in columns), "Timestamps")


def _token_columns(columns: Collection[str]) -> tuple[str, ...]:
    return next((pair for pair in _TOKENS if set(pair) <= set(columns)), ())


def _wanted(columns: list[str]) -> list[str]:
    """The columns that are read."""
    durations = [name for name in DURATIONS if name in columns]
    time = "timestamp" if "timestamp" in columns else "endtimestamp"
    return [time, *(durations or _token_columns(columns)), *(["workload"] if "workload" in columns else _NAMES[1:])]


def _by_tokens(columns: dict[str, Column], notes: list[str]) -> Floats | None:
    if not _token_columns(columns):
        return None
    prompt, output = (cells.whole_numbers(columns[name], 10**8) for name in _token_columns(columns))
    notes.append(
        f"A request takes a second for each {PROMPT_TOKENS_PER_S:,} tokens of its prompt, "
        f"and for each {OUTPUT_TOKENS_PER_S} of its answer."
    )
    return prompt / PROMPT_TOKENS_PER_S + output / OUTPUT_TOKENS_PER_S


def _as_logged(log: LogFormat, times: Floats, durations: Floats | None, notes: list[str]) -> Floats:
    """When the requests of an access log arrived."""
    if (times == np.floor(times)).all():
        # All at one instant, a second's requests would overfill pods that had room for them one after another.
        order = np.argsort(times, kind="stable")
        _, first, second, size = np.unique(times[order], return_index=True, return_inverse=True, return_counts=True)
        times[order] += (np.arange(len(times)) - first[second]) / size[second]
        notes.append("Its times are whole seconds, so the requests of each are spread evenly over it.")
    if log.time_is == "end" and durations is not None:
        notes.append("A line's time is when its request ended, so that arrives its duration earlier.")
        return times - durations
    return times


def _loads(columns: dict[str, Column], arrivals: Floats, durations: Floats, notes: list[str]) -> list[WorkloadTrace]:
    """Sorts the requests by workload, and each workload's by time."""
    rows_by_key = defaultdict(list)
    for row, key in enumerate(
        names.of_rows([columns[name] for name in _NAMES if name in columns], len(arrivals), notes)
    ):
        if key:
            rows_by_key[key].append(row)
    named = names.unique_names(rows_by_key)
    alike = [key[-1] for key, name in named.items() if name != names.workload_name(key[-1])]
    if "workload" in columns and alike:
        notes.append(f"Names that differ only in their signs, as {alike[0]!r} does, are different workloads.")
    loads = []
    for key, name in named.items():
        rows = np.array(rows_by_key[key])
        in_order = rows[np.lexsort((durations[rows], arrivals[rows]))]
        loads.append(WorkloadTrace(name, arrivals[in_order], durations[in_order]))
    return loads


def _refuse_a_series(workloads: Column, arrivals: Floats) -> None:
    """A column called `workload` that has numbers at even intervals is an amount of load, not a name."""
    steps = np.diff(np.sort(arrivals))
    if len(steps) > 1 and 0 < steps.min() == steps.max() and np.isfinite(cells.numbers(workloads)).all():
        remedy = f"Give --column rps={workloads.name} or count={workloads.name}"
        raise workloads.refuse(0, f"and with a row every {steps[0]:g} s that is a load. {remedy}")

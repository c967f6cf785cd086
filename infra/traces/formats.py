"""Reads a trace, whose format is recognised by its columns."""

from collections.abc import Iterable
from pathlib import Path

from tidebook.domain.errors import BadInput
from tidebook.infra.traces import columns, per_minute, per_request, rates
from tidebook.infra.traces.table import open_table
from tidebook.infra.traces.trace import Trace

DURATION_S = 0.1


def read_trace(
    path: Path, durations: Path | None = None, duration_s: float = DURATION_S, choices: Iterable[str] = ()
) -> Trace:
    """`duration_s` is for requests whose trace does not say how long they took. `choices` are those of `--column`."""
    chosen = columns.read_choices(choices)
    averages_s = per_minute.read_averages(durations) if durations else None
    expected = (
        f"column {chosen['timestamp']!r}"
        if "timestamp" in chosen
        else "`timestamp` column, and is no access log that can be read. Name its columns with "
        "--column timestamp=NAME, and likewise workload, duration, duration_ms, rps or count"
    )

    def is_header(names: list[str]) -> bool:
        return columns.has_time(names, chosen) or per_minute.is_header(names)

    with open_table(path, is_header, expected) as table:
        if per_minute.is_header(table.columns):
            trace = per_minute.read(table, averages_s, duration_s)
        elif durations:
            raise BadInput("a file of durations goes only with a trace of Azure Functions 2019, which this is not.")
        else:
            named = columns.named(table, chosen)
            trace = (rates if rates.has_rates(named, "timestamp" in chosen) else per_request).read(named, duration_s)
        if not any(load.size for load in trace.loads):
            raise BadInput("it has no requests.")
    return trace

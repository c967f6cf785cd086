"""Reads a trace, whose format is recognised by its columns."""

from pathlib import Path

from tidebook.domain.errors import BadInput
from tidebook.infra.traces import per_minute, per_request
from tidebook.infra.traces.table import open_table
from tidebook.infra.traces.trace import Trace

DURATION_S = 0.1
_EXPECTED = (
    "`timestamp` column, and is none of the other traces that can be read: "
    "Azure Functions 2019 (HashFunction and a column for each minute) or 2021 (end_timestamp and duration). "
    "Access logs in plain text, Prometheus' answers and Grafana's exports are not among them"
)


def read_trace(path: Path, durations: Path | None = None, duration_s: float = DURATION_S) -> Trace:
    """`duration_s` is for requests whose trace does not say how long they took."""
    averages_s = per_minute.read_averages(durations) if durations else None
    with open_table(path, _is_header, _EXPECTED) as table:
        if per_minute.is_header(table.columns):
            trace = per_minute.read(table, averages_s, duration_s)
        elif durations:
            raise BadInput("a file of durations goes only with a trace of Azure Functions 2019, which this is not.")
        else:
            trace = per_request.read(table, duration_s)
        if not any(load.size for load in trace.loads):
            raise BadInput("it has no requests.")
    return trace


def _is_header(columns: list[str]) -> bool:
    return per_request.is_header(columns) or per_minute.is_header(columns)

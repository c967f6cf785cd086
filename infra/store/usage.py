"""Reads the views from which a report of usage is made."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sqlalchemy import text

from tidebook.infra.store.reader import Reader
from tidebook.migrations.dialects import Postgres, Sqlite


class UsagePeriod(NamedTuple):
    """A row of `ops_usage`."""

    at: float
    ended_at: float
    seconds: float
    pod_hours: float
    cpu_hours: float | None
    memory_gib_hours: float | None
    gpu_hours: float | None
    at_maximum: bool
    # JSON.
    labels: str | None


def periods(reader: Reader, workload: str, since: float, until: float) -> Iterator[UsagePeriod]:
    """Those that reach into that range, whole."""
    for at, ended_at, *others in _rows(
        reader, ", ".join(UsagePeriod._fields), "ops_usage", "ended_at", workload, since, until
    ):
        yield UsagePeriod(_seconds(at), _seconds(ended_at), *others)


def cold_starts(reader: Reader, workload: str, since: float, until: float) -> list[float]:
    return [_seconds(at) for (at,) in _rows(reader, "at", "ops_cold_starts", "at", workload, since, until)]


def _rows(reader: Reader, columns: str, view: str, end: str, workload: str, since: float, until: float) -> Any:
    sql = Sqlite() if reader.embedded else Postgres()
    in_range = f"{end} >= {sql.time(':since')} AND at < {sql.time(':until')}"
    query = text(f"SELECT {columns} FROM {view} WHERE workload = :workload AND {in_range} ORDER BY at")
    return reader.run(query, {"workload": workload, "since": since, "until": until})


def _seconds(time: datetime | str) -> float:
    return (datetime.fromisoformat(time).replace(tzinfo=UTC) if isinstance(time, str) else time).timestamp()

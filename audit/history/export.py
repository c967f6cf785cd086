"""Events and samples as JSON Lines or CSV, a row at a time."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, TextIO

from msgspec import Raw, json

from tidebook.audit.replay.rewind import dropped_events, dropped_samples
from tidebook.audit.units import moment
from tidebook.domain.observations import Sample
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import RetentionCut, Status

Row = tuple[Any, ...]
_MEASURED = tuple(name for name in Sample.__struct_fields__ if name not in ("workload", "at", "v"))
_measured = attrgetter(*_MEASURED)
# What a spreadsheet takes for the start of a formula, also after blanks and in full width.
_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


class ExportTable(NamedTuple):
    columns: tuple[str, ...]
    rows: Callable[[Reader, Status, float, float], Iterator[Row]]
    dropped: Callable[[RetentionCut, float], str | None]


def _events(reader: Reader, status: Status, since: float, until: float) -> Iterator[Row]:
    earlier = reader.latest_entries(status.workload, 1, until=since - 0.001)
    entries = reader.entries(status.workload, earlier[0].version if earlier else 0)
    misdated = reader.misdated(status.workload)
    # An event that a wrong clock dated in the future is part of the chain, but must not end the range early.
    for entry in entries:
        if entry.at > until and not misdated:
            break
        if since <= entry.at <= until:
            position = entry.workload, moment(entry.at), entry.at, entry.version, entry.seq
            yield *position, entry.type, entry.schema_version, Raw(entry.payload), entry.hash


def _samples(reader: Reader, status: Status, since: float, until: float) -> Iterator[Row]:
    for item in reader.inputs_between(status, since, until):
        sample = item.observation
        if type(sample) is Sample:
            yield sample.workload, moment(sample.at), sample.at, item.now, item.seq, *_measured(sample)


TABLES = {
    "events": ExportTable(
        ("workload", "time", "at", "version", "seq", "type", "schema_version", "payload", "hash"),
        _events,
        dropped_events,
    ),
    "samples": ExportTable(("workload", "time", "at", "received_at", "seq", *_MEASURED), _samples, dropped_samples),
}


def write(out: TextIO, as_csv: bool, columns: Sequence[str], rows: Iterable[Row]) -> int:
    """Returns how many rows it wrote."""
    table = csv.writer(out)
    count = 0
    if as_csv:
        table.writerow(columns)
    for row in rows:
        if as_csv:
            table.writerow(map(_cell, row))
        else:
            out.write(json.encode(dict(zip(columns, row, strict=True))).decode() + "\n")
        count += 1
    return count


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Raw):
        value = bytes(value).decode()
    if isinstance(value, str) and (value.lstrip().startswith(_FORMULA) or value.startswith(("\t", "\r", "\n"))):
        return f"'{value}"
    return value

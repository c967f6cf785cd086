"""The rows of a CSV file, a JSON file or an access log, in UTF-8 or UTF-16, and gzipped or not."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from tidebook.domain.errors import BadInput
from tidebook.infra.traces import access_logs
from tidebook.infra.traces.access_logs import LogFormat
from tidebook.infra.traces.cells import Column, has_decimal_comma

# A trace is held in memory. The limits are on its text, once unpacked.
MAX_LINE = 10_000_000
MAX_LINES = 3_000_000
MAX_SIZE = 500_000_000
# Titles and comments may come before the header, and a proxy's own messages before its first request.
_HEADER_WITHIN = 200
_JSON_START = re.compile(r'\s*(\{\s*("|$)|\[\s*(\{|\]|$))')
# An object of JSON Lines may follow a few words, as from `kubectl logs --prefix --timestamps`.
_PREFIX = re.compile(r'([^\s{"]+\s){1,4}(?=\{")')
_COMMENT = ("#", "//", "```")


class Table(NamedTuple):
    # The columns' names in lower case, with only their letters and digits.
    columns: list[str]
    # The same names as the file has them.
    titles: list[str]
    # Each with its place in the file, such as "line 7", and a cell for every column.
    rows: Iterator[tuple[str, list[str]]]
    # How it is read. More may be added as its rows are.
    notes: list[str]
    log: LogFormat | None = None


@contextmanager
def open_table(path: Path, is_header: Callable[[list[str]], bool], expected: str) -> Iterator[Table]:
    """Any BadInput raised while it is open gets the file's name."""
    try:
        opener = gzip.open if _is_gzipped(path) else open
        with opener(path, "rb") as raw, io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)[:4])) as file:
            yield _table(_lines(file), is_header, expected)
    except (OSError, EOFError, zlib.error, csv.Error) as error:
        raise BadInput(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    except UnicodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except MemoryError:
        raise BadInput(f"{path} does not fit in memory. Take a part of it.") from None
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def read_columns(table: Table, wanted: Iterable[str], text_columns: Collection[str]) -> dict[str, Column]:
    """Reads all rows, and returns those of the wanted columns that the table has."""
    places: list[str] = []
    indexes = {name: table.columns.index(name) for name in wanted if name in table.columns}
    for name in indexes:
        if table.columns.count(name) > 1:
            raise BadInput(f"it has two columns named {name}.")
    columns = {name: Column(table.titles[index], [], places) for name, index in indexes.items()}
    targets = [(index, columns[name].cells) for name, index in indexes.items()]
    for place, row in table.rows:
        places.append(place)
        if len(places) > MAX_LINES:
            raise BadInput(f"it has over {MAX_LINES:,} requests or values. Take a part of it.")
        for index, cells in targets:
            cells.append(row[index])
    if not places:
        raise BadInput("it has a header, but no rows.")
    # One number that is sure to have a decimal comma settles what a comma means in all columns.
    decimal_comma = any(has_decimal_comma(columns[name].cells) for name in columns if name not in text_columns)
    return {name: column._replace(decimal_comma=decimal_comma) for name, column in columns.items()}


def _is_gzipped(path: Path) -> bool:
    # A pipe can be read only once, so nothing may be taken from it here.
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def column_name(title: str) -> str:
    name = title.strip().lower()
    # A spreadsheet may have rewritten the number of a minute, as 12.0 or 1.2e+01.
    if re.fullmatch(r"\d{1,9}(\.\d+)?(e\+?0?\d)?", name) and float(name).is_integer():
        return str(int(float(name)))
    return re.sub(r"[\W_]", "", name)


def _lines(file: IO[str]) -> Iterator[str]:
    size = 0
    for number, text in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
        if len(text) > MAX_LINE:
            raise BadInput(f"line {number} is longer than {MAX_LINE:,} characters.")
        size += len(text)
        if size > MAX_SIZE or number > MAX_LINES:
            raise BadInput(f"it has over {MAX_LINES:,} lines or {MAX_SIZE:,} characters. Take a part of it.")
        yield text


def _table(file: Iterator[str], is_header: Callable[[list[str]], bool], expected: str) -> Table:
    head = list(islice(file, _HEADER_WITHIN))
    # A JSON log may hold such a line in a field, where its quotes are escaped.
    log = access_logs.format_of([line for line in head if not _is_json(line)])
    notes: list[str] = []
    if log:
        columns = ["timestamp", "workload", log.duration_column]
        return Table(columns, ["time", "host", "duration"], access_logs.rows(log, chain(head, file), notes), notes, log)
    for skipped, text in enumerate(head):
        if _is_json(text):
            return _from_json(_objects(chain(head, file), skipped + 1, notes), is_header, expected, notes)
        for delimiter in ",;\t|":
            titles = [title.strip() for title in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))]
            columns = [column_name(title) for title in titles]
            if is_header(columns):
                rows = _csv_rows(chain(head[skipped + 1 :], file), delimiter, columns, skipped + 1)
                return Table(columns, titles, rows, notes)
    first = next((line.strip() for line in head if line.strip()), None)
    raise BadInput(f"it has no {expected}. It begins with {first[:200]!r}." if first else "it is empty.")


def _is_json(line: str) -> bool:
    return bool(_JSON_START.match(line) or (_PREFIX.match(line) and not line.startswith(_COMMENT)))


def _csv_rows(lines: Iterable[str], delimiter: str, columns: list[str], before: int) -> Iterator[tuple[str, list[str]]]:
    """`before` is the number of lines in the file before these."""
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    width = len(columns)
    for row in rows:
        cells = [cell.strip() for cell in row]
        place = f"line {before + rows.line_num}"
        if not any(cells) or (cells[0].startswith(_COMMENT) and _is_comment(cells, width)):
            continue
        if _repeats_header(cells, columns):
            continue
        if any(cells[width:]):
            raise BadInput(
                f"{place} has {len(cells)} cells, but the header has {width}. Quote a value that holds {delimiter!r}."
            )
        yield place, cells + [""] * (width - len(cells))


def _repeats_header(cells: list[str], columns: list[str]) -> bool:
    """Files that were joined repeat their header. The first cell rules out most rows cheaply."""
    if cells[0][:1].isdigit() or column_name(cells[0]) != columns[0]:
        return False
    return [column_name(cell) for cell in cells] == columns


def _is_comment(cells: list[str], width: int) -> bool:
    """A value, such as #general or #DIV/0!, can begin as a comment does."""
    return bool(re.match(r"```|[#/]+(\s|$)", cells[0])) or len(cells) < width


def _objects(lines: Iterator[str], first: int, notes: list[str]) -> Iterator[tuple[str, Any]]:
    """The values of JSON Lines, or the items of one JSON document, each with its place.

    `first` is the number of the first line that is JSON.
    """
    others = []
    for number, text in enumerate(lines, 1):
        # Files that were joined each begin with their own byte-order mark.
        plain = text.strip().lstrip("\ufeff")
        if not plain or plain.startswith(_COMMENT):
            continue
        if prefix := _PREFIX.match(plain):
            plain = plain[prefix.end() :]
        elif number < first or (number > first and '{"' not in plain and not plain.startswith("{")):
            others.append(number)
            continue
        is_whole = number == first and (plain[0] == "[" or plain == "{")
        try:
            value = json.loads(text + "".join(lines) if is_whole else plain)
        except (ValueError, RecursionError) as error:
            line = number + getattr(error, "lineno", 1) - 1
            raise BadInput(f"line {line} is not JSON: {getattr(error, 'msg', 'it is too large')}.") from None
        match value:
            case {"status": "error", "errorType": _, "error": error_text}:
                raise BadInput(f"it is an error from Prometheus: {str(error_text)[:200]!r}.")
            case {"data": {"resultType": "matrix", "result": [_, *_] as matrix}}:
                yield from _points(matrix)
            case [{"metric": _, "values": _}, *_]:
                yield from _points(value)
            case {"data": {"resultType": _}}:
                raise BadInput("it is an answer from Prometheus with no range of values. Ask /api/v1/query_range.")
            case [*items] if is_whole:
                yield from ((f"item {index}", item) for index, item in enumerate(items, 1))
            case _:
                yield f"line {number}", value
    if others:
        notes.append(f"Left out as no JSON object: {len(others):,} of its lines, such as line {others[0]}.")


def _points(matrix: list[Any]) -> Iterator[tuple[str, Any]]:
    """The values of Prometheus' series, as rows."""
    for index, series in enumerate(matrix, 1):
        try:
            labels = dict(series["metric"])
            name = labels.pop("__name__", "")
            title = name + "{" + ",".join(f"{key}={json.dumps(text)}" for key, text in sorted(labels.items())) + "}"
            for number, (at, value) in enumerate(series["values"], 1):
                yield f"value {number} of series {index}", {"timestamp": at, "series": title, "value": value}
        except (LookupError, TypeError, ValueError):
            raise BadInput(f"its series {index} is not as Prometheus writes one, with a metric and values.") from None


def _from_json(
    objects: Iterator[tuple[str, Any]], is_header: Callable[[list[str]], bool], expected: str, notes: list[str]
) -> Table:
    # Any object may leave a key out, so the columns are known only at the end.
    names: dict[str, str] = {}
    records = []
    for place, value in objects:
        if not isinstance(value, dict):
            raise BadInput(f"{place} is not a JSON object.")
        names |= {key: column_name(key) for key in value if key not in names}
        records.append((place, {names[key]: _text(cell) for key, cell in value.items()}))
    columns = list(dict.fromkeys(names.values()))
    if not is_header(columns):
        raise BadInput(f"it has no {expected}. Its keys are {', '.join(list(names)[:30])[:400]}.")
    titles = list({column: key for key, column in names.items()}.values())
    rows = ((place, [record.get(name, "") for name in columns]) for place, record in records)
    return Table(columns, titles, rows, notes)


def _text(value: object) -> str:
    if value is None:
        return ""
    return "[...]" if isinstance(value, list) else str(value).strip()

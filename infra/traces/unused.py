"""Judges the columns that a trace has besides those that are read.

Passing over one that holds counts, durations or names would give figures for another load. So a column is refused
unless it is known not to matter.
"""

import re
import shlex
from collections.abc import Callable, Iterator

from tidebook.domain.errors import BadInput
from tidebook.infra.traces.cells import BLANKS, Column
from tidebook.infra.traces.table import Table

# Each unused column's name in lower case, and the column with its first cells that are not empty.
Unused = list[tuple[str, Column]]

# An unused column is judged by this many of its cells.
_SAMPLE_CELLS = 200

# Names are in lower case, with only their letters and digits.
_HARMLESS = re.compile(
    r"""
      (|request|req|xrequest|trace|span|correlation|session|user|client|row|event|record)(id|uuid)
    | (|http|response|upstream)(status|statuscode|code|flags) | .*(bytes|bytessent|bytesreceived)
    | (content|request|response|body)(length|size) | size
    | (|http|request)(method|path|uri|url|protocol|scheme|version|query|referr?er|useragent|xforwardedfor) | request
    | (|remote|client|source|downstreamremote)(ip|addr|address|port|user) | useragent | agent
    | notes? | comments? | remarks? | description | message | msg | level | region | zone | trigger
    | index | row | line | unnamed0 | hashids
    """,
    re.VERBOSE,
)
_DURATION = re.compile(r".*(duration|latency|elapsed|took|rtt|(request|response|service|execution|run|end)time).*")
_TOKENS = re.compile(r".*tokens|(input|output)length")
_AMOUNT = re.compile(r"rps|qps|rpm|.*(count|rate|total|sum|persecond|perminute)|n|value|load|hits|.*(requests?|calls)")
# A number, a time or a date, with or without a unit; or a JSON list, which could hold any of them.
_NO_NAME = re.compile(r"[-+]?[.,]?\d[\d\W]*([eET][\d\W]+)?[a-zA-Zµ/]{0,12}|\[.*")
_ACCESS_LOG = re.compile(r"authority|responsecode|responseflags|bytessent|bytesreceived|upstream.*|downstream.*")


def watching(table: Table, is_used: Callable[[str], bool]) -> tuple[Table, Unused]:
    """Returns the same table and its unused columns, which fill up as the table's rows are read."""
    others = {
        index: Column(table.titles[index], [], []) for index, name in enumerate(table.columns) if not is_used(name)
    }

    def rows() -> Iterator[tuple[str, list[str]]]:
        for place, row in table.rows:
            for index, column in others.items():
                if len(column.cells) < _SAMPLE_CELLS and row[index].lower() not in BLANKS:
                    column.cells.append(row[index])
                    column.places.append(place)
            yield place, row

    return table._replace(rows=rows()), [(table.columns[index], column) for index, column in others.items()]


def describes_a_request(name: str) -> bool:
    """Whether a table that has this column has a row for each request."""
    return name == "workload" or (
        bool(_DURATION.fullmatch(name[:80]) or _TOKENS.fullmatch(name[:80])) and "rate" not in name
    )


def may_be_of_a_request(name: str) -> bool:
    return describes_a_request(name) or name in ("app", "func") or bool(_HARMLESS.fullmatch(name[:80]))


def is_remark(name: str) -> bool:
    return name in ("note", "notes", "remark", "remarks")


def may_be_a_count(name: str) -> bool:
    return bool(_AMOUNT.fullmatch(name[:80])) and not name.endswith(("rate", "persecond", "value", "load"))


def judge(unused: Unused, has_durations: bool, has_names: bool, has_rates: bool = False) -> list[str]:
    """Raises BadInput with every column that could matter. Returns the assumption that the others do not."""
    causes = []
    for name, column in unused:
        if cause := _cause(name, column, has_durations, has_names, has_rates):
            title = repr(column.name) if column.name else "without a name"
            causes.append(f"The column {title} ({column.cells[0][:40]!r} in {column.places[0]}) {cause}.")
    if causes:
        some = " ".join(causes[:8])
        raise BadInput(f"part of it would be left out. {some} If a column does not matter, remove it.")
    return listed(unused)


def listed(unused: Unused) -> list[str]:
    titles = [column.name for _, column in unused if column.name]
    return [f"These columns are not used: {', '.join(titles[:12])}."] if titles else []


def is_access_log(unused: Unused) -> bool:
    """Whether it has the fields of Envoy's or Istio's, whose `duration` is in milliseconds."""
    return any(_ACCESS_LOG.fullmatch(name) for name, _ in unused)


def _cause(name: str, column: Column, has_durations: bool, has_names: bool, has_rates: bool) -> str | None:
    """Why the column could matter, or None if it cannot."""
    cells = column.cells
    # Names and cells are cut short so that the patterns stay fast.
    name = name[:80]
    # A name with a dash is that of a column which the user has set another in place of.
    if not cells or _is_row_numbers(column) or name.startswith("-"):
        return None
    if cells[0].startswith("{"):
        return "has JSON inside it, which is not read. Make timestamp, workload and the duration keys of their own"
    is_text = sum(bool(_NO_NAME.fullmatch(cell[:80])) for cell in cells) * 2 < len(cells)
    title = shlex.quote(column.name or "NAME")
    as_amount = f"If so, give --column rps={title} or count={title}"
    as_duration = f"--column duration={title} for seconds, or duration_ms={title}"
    if _AMOUNT.fullmatch(name) and not (is_text or has_rates):
        return f"may be a rate or a count. {as_amount}"
    if _HARMLESS.fullmatch(name):
        return None
    if _DURATION.fullmatch(name) or _TOKENS.fullmatch(name):
        return None if has_durations else f"may say how long a request took. If so, give {as_duration}"
    if is_text:
        return None if has_names else f"may name the workload. If so, give --column workload={title}"
    if has_rates:
        return None
    if has_durations:
        return f"may be a rate or a count. {as_amount}"
    return f"may be a rate, a count or a duration. {as_amount}, or {as_duration}"


def _is_row_numbers(column: Column) -> bool:
    """Whether it numbers the rows and has no title, as a data frame's index does."""
    numberings = ([str(first + row) for row in range(len(column.cells))] for first in (0, 1))
    return not column.name and column.cells in numberings

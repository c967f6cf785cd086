"""Reads the formats that have a rate or a count for each step: a table, Prometheus' answer, or Grafana's export."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from tidebook.domain.errors import BadInput
from tidebook.infra.traces import cells, names, unused
from tidebook.infra.traces.cells import DURATIONS, Column
from tidebook.infra.traces.table import Table, read_columns
from tidebook.infra.traces.trace import Floats, RateTrace, Trace

_MOST_RPS = 1e9
# The next row belongs to the next step if it comes within so many steps. Otherwise rows are missing.
_LATEST = 1.5
# How Grafana formats a rate.
_FORMATTED = re.compile(
    r"(?P<number>.*?\d) ?(?P<prefix>[kKM]|Mil)? ?(?:(?:req|ops|c)/(?P<per>s|m|min)|reqps|rps|ops)?", re.DOTALL
)
_PREFIXES = {None: 1, "k": 1e3, "K": 1e3, "M": 1e6, "Mil": 1e6}
# What a series' title says of it: that a rate was taken, that it only counts up, or that it is not of requests.
_RATE = re.compile(r"(?<![a-z])i?rate")
_COUNTER = re.compile(r"_(total|count)\b")
_NO_RATE = re.compile(
    r"\b(increase|delta|histogram_quantile|(count|sum)_over_time)\(|_(bytes|seconds)(_total)?\b(?!\s*=)|_(ratio|sum)\b"
)
# So many equal intervals in a row are a step, and no run of gaps.
_EVEN_RUN = 10


def has_rates(table: Table, is_time_named: bool) -> bool:
    """With `is_time_named`, the user has said what the time column is, so the table is not Grafana's."""
    columns = set(table.columns)
    if "timestamp" not in columns:
        return False
    return bool(columns & {"rps", "count"}) or _is_long(table) or (_is_wide(table) and not is_time_named)


def _is_long(table: Table) -> bool:
    return {"series", "value"} <= set(table.columns) or {"metric", "value"} <= set(table.columns)


def _is_wide(table: Table) -> bool:
    """Grafana's has the column Time, and one for each series."""
    time = table.titles[table.columns.index("timestamp")]
    others = [name for name in table.columns if name != "timestamp"]
    is_ruled_out = unused.describes_a_request if time == "Time" else unused.may_be_of_a_request
    return time.lower() == "time" and not all(map(unused.is_remark, others)) and not any(map(is_ruled_out, others))


def _unpivoted(table: Table) -> Table:
    time = table.columns.index("timestamp")
    indexes = [index for index, name in enumerate(table.columns) if index != time and not unused.is_remark(name)]
    titles = [table.titles[index] for index in indexes]
    for index, title in zip(indexes, titles, strict=True):
        name = table.columns[index]
        if titles.count(title) > 1:
            raise BadInput(f"it has two columns named {title!r}. Add them up, or give each its own name.")
        if unused.may_be_a_count(name) and not re.search(r"[({]|_total$", title):
            raise BadInput(f"its column {title!r} may be a rate or a count. Give --column rps=NAME or count=NAME.")

    def rows() -> Iterator[tuple[str, list[str]]]:
        for place, row in table.rows:
            yield from ((place, [row[time], table.titles[at], row[at]]) for at in indexes if table.titles[at])

    columns = ["timestamp", "series", "value"]
    return table._replace(columns=columns, titles=[table.titles[time], "series", "a value"], rows=rows())


def read(table: Table, default_s: float) -> Trace:
    """`default_s` is the duration of a request that has none."""
    amounts = [name for name in ("rps", "count") if name in table.columns]
    if len(amounts) > 1:
        raise BadInput("it has both a rate and a count. Choose one, with --column rps=NAME or count=NAME.")
    if not (amounts or _is_long(table)):
        table = _unpivoted(table)
    amount = amounts[0] if amounts else "value"
    label = next((name for name in ("workload", "series", "metric") if name in table.columns), "workload")
    wanted = ["timestamp", amount, label, *DURATIONS]
    table, others = unused.watching(table, lambda name: name in wanted)
    columns = read_columns(table, wanted, text_columns=[label])
    notes = table.notes
    left_out = unused.judge(others, has_durations=True, has_names=label in columns, has_rates=True)

    times = cells.unix_times(columns["timestamp"], notes)
    values = _values(columns[amount], is_count=amount == "count")
    durations = cells.request_durations(columns, default_s, notes, len(times))
    series = _series(columns.get(label), times, notes)
    usual_s = _step([times[rows] for rows in series.values()], columns["timestamp"])
    loads, steps = [], set()
    for title, name in names.of_series(list(series), with_labels=label != "workload").items():
        rows = _without_repeats(series[title], times, values, columns["timestamp"], may_repeat=not others)
        kind = _kind(title[:400], name, values[rows], amount, notes)
        steps.add(step_s := _own_step(name, times[rows], usual_s))
        loads.append(_load(name, times[rows], values[rows], durations[rows], step_s, kind, notes))
    reading = "count of requests" if amount == "count" else "rate of requests a second"
    lengths = " or ".join(f"{step_s:g}" for step_s in sorted(steps)[:5])
    notes += [f"Each value is the {reading} for the {lengths} s from its time on.", *_of_gaps(loads), *left_out]
    end = max(float(load.edges[-1]) for load in loads)
    return Trace("Counts" if amount == "count" else "Rates", float(times.min()), end, loads, notes)


def _kind(title: str, name: str, values: Floats, amount: str, notes: list[str]) -> str:
    """What a series holds. Its column says so, or else its title must."""
    remedy = "Export a rate, such as sum(rate(…[5m]))"
    if amount == "value" and (_NO_RATE.search(title) or ("_bucket" in title and not _RATE.search(title))):
        raise BadInput(f"its series {title[:80]!r} is no rate of requests. {remedy}.")
    if amount == "value" and _COUNTER.search(title) and not _RATE.search(title):
        return "counter"
    rises = np.diff(values[~np.isnan(values)])
    if len(rises) >= _EVEN_RUN and np.mean(rises < 0) < 0.1 and np.mean(rises > 0) > 0.5:
        doubt = f"{name} hardly ever falls, so it may be a running total. {remedy}"
        if amount == "value":
            raise BadInput(f"{doubt}. If it is one already, name its column with --column rps=NAME.")
        notes.append(f"{doubt} if so, or these figures are wrong.")
    return amount


def _values(column: Column, is_count: bool) -> Floats:
    """NaN where a cell is empty."""
    matches = {cell: _FORMATTED.fullmatch(cell[:80]) for cell in set(column.cells)}
    formatted = {cell: match for cell, match in matches.items() if match and match["number"] != cell}
    if is_count and not formatted:
        values = cells.counts(column)
    else:
        bare = [formatted[cell]["number"] if cell in formatted else cell for cell in column.cells]
        factors = {
            cell: _PREFIXES[match["prefix"]] / (60 if match["per"] in ("m", "min") else 1)
            for cell, match in formatted.items()
        }
        values = cells.numbers(column._replace(cells=bare))
        if formatted:
            values = np.round(values * [factors.get(cell, 1) for cell in column.cells], 9)
    empty = np.array([cell.lower() in cells.BLANKS for cell in column.cells])
    allowed = "a number of requests" if is_count else "a number of requests a second"
    column.require(empty | ((values >= 0) & (values < 1e18)), f"{allowed}, or empty where it is not known")
    return np.where(empty, np.nan, values)


def _series(column: Column | None, times: Floats, notes: list[str]) -> dict[str, list[int]]:
    """Each one's rows, in order of time."""
    keys = names.of_rows([column] if column else [], len(times), notes)
    rows_by_title = defaultdict(list)
    for row in np.argsort(times, kind="stable").tolist():
        if key := keys[row]:
            rows_by_title[key[-1]].append(row)
    return rows_by_title


def _step(series: list[Floats], column: Column) -> float:
    """The usual time between two rows of one series, where none is missing."""
    intervals = np.concatenate([np.diff(np.unique(times)) for times in series])
    if not len(intervals):
        raise BadInput("no workload has rows for two times, so there is no telling how long a step is.")
    step_s = round(float(np.median(intervals[intervals < _LATEST * np.quantile(intervals, 0.1, method="lower")])), 3)
    steps = intervals / step_s
    if step_s < 1 or np.mean(abs(steps - np.maximum(1, np.round(steps))) < 0.2) < 0.8:
        raise BadInput(
            f"its rows are not evenly spaced in {column.name}, a second or more apart, as steps must be. "
            f"If each is one request, give --column timestamp={column.name}, and remove any rate or count."
        )
    return step_s


def _own_step(name: str, times: Floats, usual_s: float) -> float:
    """A series may have a longer step than the others, but only one."""
    intervals = np.round(np.diff(times) / usual_s)
    if len(intervals) > 2 and intervals.min() > 1 and np.mean(intervals == intervals.min()) > 0.8:
        return float(intervals.min() * usual_s)
    for interval, run in groupby(intervals.tolist()):
        if interval > 1 and len(list(run)) >= _EVEN_RUN:
            raise BadInput(
                f"{name} has steps of both {usual_s:g} s and {interval * usual_s:g} s. "
                "Give it one, with a 0 where it is idle."
            )
    return usual_s


def _without_repeats(rows: list[int], times: Floats, values: Floats, column: Column, may_repeat: bool) -> list[int]:
    """Exports that were joined have a row twice where they meet."""
    kept = rows[:1]
    for row in rows[1:]:
        last = kept[-1]
        if times[row] != times[last]:
            kept.append(row)
        elif not (may_repeat and np.array_equal(values[row], values[last], equal_nan=True)):
            raise column.refuse(row, f"as it is for that workload in {column.places[last]}. Add such rows up, in UTC")
    return kept


def _load(
    name: str, times: Floats, values: Floats, durations: Floats, step_s: float, kind: str, notes: list[str]
) -> RateTrace:
    lengths = np.diff(times, append=np.inf)
    is_last = lengths > _LATEST * step_s
    if kind == "counter":
        rises = np.diff(values, append=np.nan)
        resets = int((rises < 0).sum())
        rates = np.where((rises < 0) | is_last, np.nan, rises / lengths)
        after_resets = f" Where it was reset, as it was in {resets:,} of its steps, the rate is not known." * bool(
            resets
        )
        notes.append(f"{name} is a counter, so its rate is how fast it rises.{after_resets}")
    else:
        rates = values / step_s if kind == "count" else values
    if np.nanmax(rates, initial=0) > _MOST_RPS:
        raise BadInput(f"{name} has over {_MOST_RPS:,.0f} requests a second.")
    # After each run of rows comes a step with no rate, which lasts until the next row.
    after = np.flatnonzero(is_last) + 1
    edges = np.insert(times, after, times[is_last] + step_s)
    return RateTrace(name, edges, np.insert(rates, after, np.nan)[:-1], np.insert(durations, after, 0.0)[:-1])


def _of_gaps(loads: list[RateTrace]) -> list[str]:
    start, end = min(load.edges[0] for load in loads), max(load.edges[-1] for load in loads)
    missing = {load.name: end - start - np.diff(load.edges)[~np.isnan(load.rates)].sum() for load in loads}
    missing = {name: seconds for name, seconds in missing.items() if seconds >= 1}
    if not missing:
        return []
    worst = max(missing, key=missing.__getitem__)
    others = f", and {len(missing) - 1:,} more of the workloads lack some" if len(missing) > 1 else ""
    return [
        f"{worst} has no value for {missing[worst]:,.0f} s{others}. In such a gap the count is held, and no figure "
        "counts it. If there were no requests then, give those steps a 0."
    ]

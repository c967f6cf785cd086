"""What each route answers. The OpenAPI document is made from these functions' types and docstrings."""

from contextlib import suppress
from difflib import get_close_matches
from typing import NamedTuple

from tidebook.app.times import parse_time
from tidebook.app.web import events, gaps, queries, status_rows
from tidebook.app.web.events import Feed, HistoryPage
from tidebook.app.web.gaps import PoolChart, WorkloadChart
from tidebook.app.web.scoped_reader import ScopedReader
from tidebook.app.web.status_rows import Pools, StatusAnswer, Workloads
from tidebook.audit.cost import report as reports
from tidebook.audit.cost.report import Report
from tidebook.audit.cost.usage import read_prices
from tidebook.audit.explain.explanation import Explanation
from tidebook.audit.explain.workload import explain
from tidebook.audit.pools import explain as pool_explanations
from tidebook.audit.pools import timeline as pool_timelines
from tidebook.audit.pools.explanation import PoolExplanation
from tidebook.audit.pools.subjects import Subject
from tidebook.audit.simulation import tune as tunings
from tidebook.audit.simulation import whatif as whatifs
from tidebook.audit.simulation.tune import Tuning
from tidebook.audit.simulation.whatif import WhatIf
from tidebook.audit.timeline.workload_timeline import timeline
from tidebook.domain.autoscaler.setting_keys import read_pairs
from tidebook.domain.errors import BadInput
from tidebook.domain.pool.observations import PREFIX
from tidebook.infra.store.rows import Status


class NotFound(BadInput):
    pass


class Context(NamedTuple):
    """What every route's function gets beside its query."""

    reader: ScopedReader
    # NAMESPACE/NAME from the path.
    name: str
    now: float


def workloads(context: Context, query: queries.ListQuery) -> Workloads:
    """The workloads, with those that need attention first."""
    rows, summary = status_rows.listing(context.reader, query, context.now, of_pools=False)
    return Workloads(workloads=rows, **summary)


def pools(context: Context, query: queries.ListQuery) -> Pools:
    """The warm pools, with those that need attention first. The search also covers their functions' names."""
    rows, summary = status_rows.listing(context.reader, query, context.now, of_pools=True)
    return Pools(pools=rows, **summary)


def workload(context: Context, query: queries.Query) -> StatusAnswer:
    """One workload's phase and pods."""
    return status_rows.status_answer(context.reader, _status(context), context.now)


def pool(context: Context, query: queries.Query) -> StatusAnswer:
    """One pool's size and warm pods."""
    return status_rows.status_answer(context.reader, _status(context, PREFIX), context.now)


def workload_history(context: Context, query: queries.HistoryQuery) -> HistoryPage:
    """A workload's events, newest first."""
    status = _status(context)
    return events.history(context.reader, Subject(status, "workload", status.workload), query, context.now)


def pool_history(context: Context, query: queries.PoolHistoryQuery) -> HistoryPage:
    """The events of a pool, or of one of its functions or pods, newest first."""
    return events.history(context.reader, _in_pool(context, query.function, query.pod), query, context.now)


def workload_explain(context: Context, query: queries.MomentQuery) -> Explanation:
    """Why a workload had its count at a moment, and what kept it from zero."""
    status = _status(context)
    return explain(context.reader, status.workload, _moment(context, query, status))


def pool_explain(context: Context, query: queries.PoolMomentQuery) -> PoolExplanation:
    """Why a pool had its size, why a function's start was slow, or why a pod was still there."""
    subject = _in_pool(context, query.function, query.pod)
    return pool_explanations.explain(context.reader, subject, _moment(context, query, subject.status))


def workload_timeline(context: Context, query: queries.ChartQuery) -> WorkloadChart:
    """Load, signals, pods and phase over a range. Without one, the latest period in which something happened."""
    series = timeline(context.reader, _status(context), *query.times(context.now), query.points, context.now)
    return gaps.workload_chart(context.reader, series)


def pool_timeline(context: Context, query: queries.ChartQuery) -> PoolChart:
    """A pool's size and each pod's life over a range."""
    status = _status(context, PREFIX)
    series = pool_timelines.pool_timeline(context.reader, status, *query.times(context.now), query.points, context.now)
    return gaps.pool_chart(context.reader, series)


def whatif(context: Context, query: queries.WhatIfQuery) -> WhatIf:
    """A range of history under other settings, beside what happened. Without a range, the last day."""
    name = _status(context).workload
    changes = read_pairs("`set`", query.set)
    return whatifs.whatif(context.reader, name, changes, *query.times(context.now))


def tune(context: Context, query: queries.RangeQuery) -> Tuning:
    """Other settings tried on a range of history, and the best of them. Without a range, the last week."""
    return tunings.tune(context.reader, _status(context).workload, *query.times(context.now))


def report(context: Context, query: queries.ReportQuery) -> Report:
    """Pod-hours, requested resources, cold starts and time at the maximum. Without a range, of the whole log."""
    return reports.report(context.reader, *query.times(context.now), query.by, read_prices("`price`", query.price))


def feed(context: Context, query: queries.FeedQuery) -> Feed:
    """Every event that the caller may see, as it is committed, as server-sent events.

    The data of a `message` is an ApiEvent. Its id holds a position for each partition, so that resuming from it
    loses and repeats nothing. A `gap` reports events that retention has dropped, and a `failure` ends the stream.
    """
    if query.workload:
        # An unknown name is refused, since its stream would stay empty for ever.
        prefix = PREFIX if query.workload.startswith(PREFIX) else ""
        _status(context._replace(name=query.workload.removeprefix(PREFIX)), prefix)
    return events.feed(context.reader, query)


def _status(context: Context, prefix: str = "") -> Status:
    """The status row of the workload in the path, or with PREFIX, of the pool."""
    if context.name.isprintable() and not context.name.startswith(PREFIX) and "/" in context.name:
        with suppress(BadInput):
            return context.reader.status(prefix + context.name)
    names = [row.workload for row in context.reader.statuses() if row.workload.startswith(PREFIX) == bool(prefix)]
    nearest = get_close_matches(context.name.lower(), [name.removeprefix(prefix) for name in names], n=3, cutoff=0)
    hint = f" The nearest names: {', '.join(nearest)}." if nearest else ""
    raise NotFound(f"The log has no {'pool' if prefix else 'workload'} {context.name!r}.{hint}")


def _in_pool(context: Context, function: str, pod: str) -> Subject:
    status = _status(context, PREFIX)
    if function and pod:
        raise BadInput("Give `function` or `pod`, not both.")
    if not (function or pod):
        return Subject(status, "pool", status.workload)
    subject = Subject(status, "function" if function else "pod", function or pod)
    if not subject.entries(context.reader, 1):
        raise NotFound(f"The pool {context.name} has had no {subject.kind} {subject.name!r}.")
    return subject


def _moment(context: Context, query: queries.MomentQuery, status: Status) -> float:
    latest = max(context.now, context.reader.heads()[status.partition].clock)
    at = parse_time("at", query.at, context.now) if query.at else latest
    if at > latest + 60:
        raise BadInput(f"at is {query.at!r}, which is in the future. A time without a zone is read as UTC.")
    return at

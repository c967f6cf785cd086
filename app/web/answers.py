"""What each route answers. The OpenAPI document is made from these functions' types and docstrings."""

from contextlib import suppress
from difflib import get_close_matches
from typing import NamedTuple

from tidebook.app.times import parse_time
from tidebook.app.web import events, gaps, status_rows
from tidebook.app.web import queries as q
from tidebook.app.web.events import Feed, HistoryPage
from tidebook.app.web.gaps import PoolChart, WorkloadChart
from tidebook.app.web.status_rows import One, Pools, Workloads
from tidebook.audit.explain.explanation import Explanation
from tidebook.audit.explain.workload import explain
from tidebook.audit.pools import explain as pool_explanations
from tidebook.audit.pools import timeline as pool_timelines
from tidebook.audit.pools.explain import PoolExplanation
from tidebook.audit.pools.subjects import Subject
from tidebook.audit.simulation import tune as tunings
from tidebook.audit.simulation import whatif as whatifs
from tidebook.audit.simulation.tune import Tuning
from tidebook.audit.simulation.whatif import WhatIf
from tidebook.audit.timeline.workload_timeline import timeline
from tidebook.domain.autoscaler.setting_keys import read_pairs
from tidebook.domain.errors import BadInput
from tidebook.domain.pool.observations import PREFIX
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Status


class NotFound(BadInput):
    pass


class Asked(NamedTuple):
    reader: Reader
    # NAMESPACE/NAME from the path.
    name: str
    now: float


def workloads(asked: Asked, query: q.Listing) -> Workloads:
    """The workloads, with those that need attention first."""
    found, listed = status_rows.listing(asked.reader, query, asked.now, of_pools=False)
    return Workloads(workloads=found, **listed)


def pools(asked: Asked, query: q.Listing) -> Pools:
    """The warm pools, with those that need attention first. The search also covers their functions' names."""
    found, listed = status_rows.listing(asked.reader, query, asked.now, of_pools=True)
    return Pools(pools=found, **listed)


def workload(asked: Asked, query: q.Nothing) -> One:
    """One workload's phase and pods."""
    return status_rows.one(asked.reader, _status(asked), asked.now)


def pool(asked: Asked, query: q.Nothing) -> One:
    """One pool's size and warm pods."""
    return status_rows.one(asked.reader, _status(asked, PREFIX), asked.now)


def workload_history(asked: Asked, query: q.Paging) -> HistoryPage:
    """A workload's events, newest first."""
    status = _status(asked)
    return events.history(asked.reader, Subject(status, "workload", status.workload), query, asked.now)


def pool_history(asked: Asked, query: q.PoolPaging) -> HistoryPage:
    """The events of a pool, or of one of its functions or pods, newest first."""
    return events.history(asked.reader, _in_pool(asked, query.function, query.pod), query, asked.now)


def workload_explain(asked: Asked, query: q.Moment) -> Explanation:
    """Why a workload had its count at a moment, and what kept it from zero."""
    status = _status(asked)
    return explain(asked.reader, status.workload, _moment(asked, query, status))


def pool_explain(asked: Asked, query: q.PoolMoment) -> PoolExplanation:
    """Why a pool had its size, why a function's start was slow, or why a pod was still there."""
    subject = _in_pool(asked, query.function, query.pod)
    return pool_explanations.explain(asked.reader, subject, _moment(asked, query, subject.status))


def workload_timeline(asked: Asked, query: q.Drawing) -> WorkloadChart:
    """Load, pods, phase and panic over a range. Without one, the latest stretch in which something happened."""
    drawn = timeline(asked.reader, _status(asked), *query.times(asked.now), query.points, asked.now)
    return gaps.workload_chart(asked.reader, drawn)


def pool_timeline(asked: Asked, query: q.Drawing) -> PoolChart:
    """A pool's size and each pod's life over a range."""
    status = _status(asked, PREFIX)
    drawn = pool_timelines.pool_timeline(asked.reader, status, *query.times(asked.now), query.points, asked.now)
    return gaps.pool_chart(asked.reader, drawn)


def whatif(asked: Asked, query: q.Trying) -> WhatIf:
    """A range of history under other settings, beside what happened. Without a range, the last day."""
    name, changes = _status(asked).workload, read_pairs("`set`", query.set)
    return whatifs.whatif(asked.reader, name, changes, *query.times(asked.now))


def tune(asked: Asked, query: q.Range) -> Tuning:
    """Other settings tried on a range of history, and the best of them. Without a range, the last week."""
    return tunings.tune(asked.reader, _status(asked).workload, *query.times(asked.now))


def feed(asked: Asked, query: q.Following) -> Feed:
    """Every event as it is committed, as server-sent events.

    The data of a `message` is a Told. Its id holds a position for each partition, so that resuming from it loses
    and repeats nothing. A `gap` tells of events that retention has dropped, and a `failure` ends the stream.
    """
    if query.workload:
        _status(asked._replace(name=query.workload.removeprefix(PREFIX)), PREFIX * query.workload.startswith(PREFIX))
    return events.feed(asked.reader, query)


def _status(asked: Asked, prefix: str = "") -> Status:
    if asked.name.isprintable() and not asked.name.startswith(PREFIX) and "/" in asked.name:
        with suppress(BadInput):
            return asked.reader.status(prefix + asked.name)
    names = [each.workload for each in asked.reader.statuses() if each.workload.startswith(PREFIX) == bool(prefix)]
    nearest = get_close_matches(asked.name.lower(), [name.removeprefix(prefix) for name in names], n=3, cutoff=0)
    hint = f" The nearest names: {', '.join(nearest)}." if nearest else ""
    raise NotFound(f"The log has no {'pool' if prefix else 'workload'} {asked.name!r}.{hint}")


def _in_pool(asked: Asked, function: str, pod: str) -> Subject:
    status = _status(asked, PREFIX)
    if function and pod:
        raise BadInput("Give `function` or `pod`, not both.")
    if not (function or pod):
        return Subject(status, "pool", status.workload)
    subject = Subject(status, "function" if function else "pod", function or pod)
    if not subject.entries(asked.reader, 1):
        raise NotFound(f"The pool {asked.name} has had no {subject.kind} {subject.name!r}.")
    return subject


def _moment(asked: Asked, query: q.Moment, status: Status) -> float:
    latest = max(asked.now, asked.reader.heads()[status.partition].clock)
    if (at := parse_time("at", query.at, asked.now) if query.at else latest) > latest + 60:
        raise BadInput(f"at is {query.at!r}, which is in the future. A time without a zone is read as UTC.")
    return at

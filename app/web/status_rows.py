"""The status rows of workloads and pools as the API gives them, and their order in a list."""

from collections import Counter
from typing import Any

from msgspec import Struct, json

from tidebook.app.web import queries
from tidebook.app.web.events import api_event
from tidebook.app.web.gaps import Unrecorded, unrecorded
from tidebook.app.web.utilization import Utilization, UtilizationCache
from tidebook.audit import gaps, units
from tidebook.audit.status.concerns import LEVELS, Concern, ConcernFinder
from tidebook.audit.status.fields import fields_of
from tidebook.audit.status.freshness import freshness, freshness_of
from tidebook.audit.status.lag import behind_now
from tidebook.domain.pool.observations import PREFIX
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Status

_TREND_S = 3600
_TREND_STEPS = 120
_NOTICES_S = 86400
# Finding waiting callers means reading samples. A list does it for its page, and for this many others that lack pods.
_MOST_SUSPECTS = 200


class StatusRow(Struct, kw_only=True):
    """A workload or pool as of its latest event."""

    workload: str
    policy: str
    phase: str
    phase_since: float
    # Both are null once it is removed, as its pods are no longer watched.
    desired: int | None
    ready: int | None
    # Empty for a pool, and for a workload with no port.
    mode: str
    panic: bool
    hold: str
    override: str
    executor: str
    # The named signal whose count is in force, if one's is, and those that have no data.
    deciding_signal: str
    silent_signals: list[str]
    version: int
    updated_at: float
    concerns: list[Concern]
    utilization: Utilization | None
    last_change: str | None
    last_change_at: float | None
    # The ordered count in the last hour, as steps, and the parts of that hour of which the log has no record.
    trend: list[tuple[float, int]]
    unrecorded: list[Unrecorded]


class ListSummary(Struct, kw_only=True):
    known_until: float
    stale: str | None
    # Says how far the decider is behind its samples, if it is.
    behind: str | None
    # Over all that match the search: the rows for each value of `show`, the pods, and the callers that wait.
    counts: dict[str, int]
    notices: list[str]


class Workloads(ListSummary, kw_only=True):
    workloads: list[StatusRow]


class Pools(ListSummary, kw_only=True):
    pools: list[StatusRow]


class StatusAnswer(Struct):
    known_until: float
    stale: str | None
    behind: str | None
    status: StatusRow


def status_answer(reader: Reader, status: Status, now: float) -> StatusAnswer:
    known_until, stale = freshness_of(reader, status, now)
    concerns = ConcernFinder(reader, [reader.heads()[status.partition]], known_until).concerns(status)
    utilization = UtilizationCache(reader, known_until).of(status)
    concerns = _with_waiting(concerns, status, utilization)
    row = _status_row(reader, status, concerns, utilization, known_until)
    return StatusAnswer(known_until, stale, None if stale else behind_now(reader, status.partition), row)


def listing(
    reader: Reader, query: queries.ListQuery, now: float, of_pools: bool
) -> tuple[list[StatusRow], dict[str, Any]]:
    """Returns one page of rows, and the fields of a ListSummary."""
    heads = reader.heads()
    statuses = reader.statuses()
    known_until, stale = freshness(heads, statuses, now)
    finder = ConcernFinder(reader, heads.values(), known_until)
    utilizations = UtilizationCache(reader, known_until)
    words = query.search.lower().split()
    counts = Counter(dict.fromkeys(("all", "attention", "running", "asleep", "removed", "desired", "ready"), 0))
    ranked = []
    # Where no pod is ready, every caller waits. So those come first, in case there are too many to look into.
    for status in sorted(statuses, key=lambda status: status.ready):
        if status.workload.startswith(PREFIX) != of_pools or not _matches(reader, status, words):
            continue
        concerns = finder.concerns(status)
        if _may_keep_callers_waiting(status) and len(utilizations.read) < _MOST_SUSPECTS:
            concerns = _with_waiting(concerns, status, utilizations.of(status))
        level = LEVELS.index(concerns[0].level) if concerns else len(LEVELS)
        groups = _groups(status, needs_attention=level < LEVELS.index("note"))
        counts.update(groups)
        if status.phase != "Removed":
            counts.update(desired=status.desired, ready=status.ready)
        if query.show in groups:
            rank = level, -status.desired, status.workload
            ranked.append((rank, status, concerns))
    page = sorted(ranked)[query.offset : query.offset + query.limit]
    rows = [_status_row(reader, status, concerns, utilizations.of(status), known_until) for _, status, concerns in page]
    counts["waiting"] = sum(utilization.waiting for utilization in utilizations.read.values() if utilization)
    notices = _notices(reader, known_until)
    log = {"known_until": known_until, "stale": stale, "behind": None if stale else behind_now(reader)}
    return rows, log | {"counts": dict(counts), "notices": notices}


def _matches(reader: Reader, status: Status, words: list[str]) -> bool:
    """Whether each word is in its name or, for a pool, in one of its functions' names."""
    names = status.workload
    if words and status.workload.startswith(PREFIX):
        names = " ".join([names, *_functions(reader, status)])
    return all(word in names for word in words)


def _groups(status: Status, needs_attention: bool) -> list[str]:
    """The values of `show` that list it."""
    if status.phase == "Removed":
        return ["removed"]
    groups = ["all", "running" if status.desired or status.ready else "asleep"]
    if needs_attention:
        groups.append("attention")
    return groups


def _notices(reader: Reader, now: float) -> list[str]:
    # The text of a gap or of lag already has its times.
    notices = [
        notice.detail if notice.kind in ("gap", "lag") else f"{units.moment(notice.at)}: {notice.detail}"
        for notice in gaps.notices(reader, now - _NOTICES_S)
    ]
    if letters := reader.count_dead_letters():
        notices.append(f"Messages that were refused: {letters:,}. `tidebook dead-letters` lists them.")
    return notices


def _may_keep_callers_waiting(status: Status) -> bool:
    return status.ready < status.desired or status.phase_reason == "TimedOut" or _limit_on(status) is not None


def _limit_on(status: Status) -> str | None:
    """What keeps more pods from being ordered."""
    overrides = {"pin": f"it is pinned at {status.desired}", "pause": f"scaling is paused at {status.desired}"}
    return overrides.get(status.override, "it is at max-scale" if status.capped else None)


def _with_waiting(concerns: list[Concern], status: Status, utilization: Utilization | None) -> list[Concern]:
    """Callers also wait in every cold start. That is a concern only if no pod will come for them."""
    limit = _limit_on(status)
    if not (utilization and utilization.waiting and limit) or status.ready < status.desired:
        return concerns
    callers = "1 caller waits" if utilization.waiting == 1 else f"{utilization.waiting:,} callers wait"
    waiting = Concern("watch" if status.ready else "trouble", "waiting", f"{callers}, and no pod will start: {limit}")
    return sorted([waiting, *concerns], key=lambda concern: LEVELS.index(concern.level))


def _functions(reader: Reader, pool: Status) -> set[str]:
    entries = reader.latest_entries(pool.workload, None, kind="FunctionConfigured")
    return {json.decode(entry.payload)["function"] for entry in entries}


def _status_row(
    reader: Reader, status: Status, concerns: list[Concern], utilization: Utilization | None, until: float
) -> StatusRow:
    kinds = ("PoolResized",) if status.policy == "pool" else ("ScaleDecided", "Adopted", "HpaScaled", "HpaFound")
    since = until - _TREND_S
    changes = reader.latest_entries(status.workload, _TREND_STEPS, since, kind=kinds)
    if len(changes) < _TREND_STEPS:
        # The last change before the hour gives the count at its start.
        changes = reader.latest_entries(status.workload, 1, until=since - 0.001, kind=kinds) + changes
    shown = {name: value for name, value in fields_of(status).items() if name in StatusRow.__struct_fields__}
    return StatusRow(
        **shown,
        concerns=concerns,
        utilization=utilization,
        last_change=api_event(changes[-1]).text if changes else None,
        last_change_at=changes[-1].at if changes else None,
        trend=[(max(entry.at, since), json.decode(entry.payload)["replicas"]) for entry in changes],
        unrecorded=unrecorded(reader, status.workload, since, until),
    )

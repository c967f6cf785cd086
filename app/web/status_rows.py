"""How each workload and pool stands, and which come first in a list."""

from collections import Counter
from typing import Any

from msgspec import Struct, json

from tidebook.app.web import queries as q
from tidebook.app.web.events import told
from tidebook.app.web.gaps import Unrecorded, unrecorded
from tidebook.app.web.utilization import Utilization, Utilizations
from tidebook.audit import gaps, units
from tidebook.audit.status.concerns import LEVELS, Concern, ConcernFinder
from tidebook.audit.status.freshness import freshness, freshness_of
from tidebook.domain.pool.observations import PREFIX
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Status

_TREND_S, _TREND_STEPS = 3600, 120
_NOTICES_S = 86400
# A list looks for waiting callers in its own page, and in this many others that cannot get the pods they need.
_MOST_SUSPECTS = 200


class StatusRow(Struct, kw_only=True):
    """A workload or pool as of its latest event."""

    workload: str
    policy: str
    phase: str
    phase_since: float
    desired: int
    ready: int
    mode: str
    panic: bool
    hold: str
    override: str
    executor: str
    version: int
    updated_at: float
    concerns: list[Concern]
    utilization: Utilization | None
    last_change: str | None
    last_change_at: float | None
    # The ordered count in the last hour, as steps, and the parts of that hour of which the log has no record.
    trend: list[tuple[float, int]]
    unrecorded: list[Unrecorded]


class Listed(Struct, kw_only=True):
    known_until: float
    stale: str | None
    # Of all that match the search, how many each value of `show` gives, the pods, and the callers that wait.
    counts: dict[str, int]
    notices: list[str]


class Workloads(Listed, kw_only=True):
    workloads: list[StatusRow]


class Pools(Listed, kw_only=True):
    pools: list[StatusRow]


class One(Struct):
    known_until: float
    stale: str | None
    status: StatusRow


def one(reader: Reader, status: Status, now: float) -> One:
    known_until, stale = freshness_of(reader, status, now)
    concerns = ConcernFinder(reader, [reader.heads()[status.partition]], known_until).concerns(status)
    utilization = Utilizations(reader, known_until).of(status)
    concerns = _with_waiting(concerns, status, utilization)
    return One(known_until, stale, _standing(reader, status, concerns, utilization, known_until))


def listing(reader: Reader, query: q.Listing, now: float, of_pools: bool) -> tuple[list[StatusRow], dict[str, Any]]:
    heads, statuses = reader.heads(), reader.statuses()
    known_until, stale = freshness(heads, statuses, now)
    attention, search = ConcernFinder(reader, heads.values(), known_until), query.search.lower().split()
    counts = Counter(dict.fromkeys(("all", "attention", "running", "asleep", "removed", "desired", "ready"), 0))
    utilizations, ranked = Utilizations(reader, known_until), []
    # Where no pod is ready, every caller waits. So those come first, in case there are too many to look into.
    for status in sorted(statuses, key=lambda status: status.ready):
        if status.workload.startswith(PREFIX) != of_pools:
            continue
        names = " ".join([status.workload, *(_functions(reader, status) if of_pools and search else ())])
        if not all(word in names for word in search):
            continue
        concerns = attention.concerns(status)
        if _may_keep_callers_waiting(status) and len(utilizations.read) < _MOST_SUSPECTS:
            concerns = _with_waiting(concerns, status, utilizations.of(status))
        level = LEVELS.index(concerns[0].level) if concerns else len(LEVELS)
        groups = ["removed"]
        if status.phase != "Removed":
            running = status.desired or status.ready
            groups = ["all", "running" if running else "asleep", *["attention"] * (level < LEVELS.index("note"))]
            counts.update(desired=status.desired, ready=status.ready)
        counts.update(groups)
        if query.show in groups:
            ranked.append(((level, -status.desired, status.workload), status, concerns))
    page = sorted(ranked)[query.offset : query.offset + query.limit]
    # A gap's words have its times already.
    notices = [
        each.detail if each.kind == "gap" else f"{units.moment(each.at)}: {each.detail}"
        for each in gaps.notices(reader, known_until - _NOTICES_S)
    ]
    if letters := reader.count_dead_letters():
        notices.append(f"Messages that were refused: {letters:,}. `tidebook dead-letters` lists them.")
    standings = [
        _standing(reader, status, concerns, utilizations.of(status), known_until) for _, status, concerns in page
    ]
    counts["waiting"] = sum(each.waiting for each in utilizations.read.values() if each)
    return standings, {"known_until": known_until, "stale": stale, "counts": dict(counts), "notices": notices}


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


def _standing(
    reader: Reader, status: Status, concerns: list[Concern], utilization: Utilization | None, until: float
) -> StatusRow:
    kinds, since = ("PoolResized",) if status.policy == "pool" else ("ScaleDecided", "Adopted"), until - _TREND_S
    changes = reader.latest_entries(status.workload, _TREND_STEPS, since, kind=kinds)
    if len(changes) < _TREND_STEPS:
        changes[:0] = reader.latest_entries(status.workload, 1, until=since - 0.001, kind=kinds)
    shown = {name: value for name, value in status._asdict().items() if name in StatusRow.__struct_fields__}
    return StatusRow(
        **shown,
        concerns=concerns,
        utilization=utilization,
        last_change=told(changes[-1]).text if changes else None,
        last_change_at=changes[-1].at if changes else None,
        trend=[(max(entry.at, since), json.decode(entry.payload)["replicas"]) for entry in changes],
        unrecorded=unrecorded(reader, status.workload, since, until),
    )

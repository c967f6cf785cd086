"""What the pods on record cost, by workload, by namespace or by the value of a label."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import islice
from typing import Any

from msgspec import Struct, json
from msgspec.structs import astuple

from tidebook.audit import gaps, units
from tidebook.audit.cost.usage import Prices, Usage, total
from tidebook.domain.errors import BadInput, did_you_mean
from tidebook.domain.observations import RECORDED
from tidebook.domain.pool.observations import PREFIX
from tidebook.infra.store import usage as views
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Status

NO_LABEL = "(none)"
COLUMNS = ("name", "workloads", *Usage.__struct_fields__, "cold_starts", "at_maximum_s")
_SCALED_BY_OTHERS = "shadow", *RECORDED


class Group(Struct):
    name: str
    workloads: int
    usage: Usage
    # How often a workload was woken with no pod ready, or a pool gave out a pod. Null if only others scale them.
    cold_starts: int | None
    # Added up over its workloads.
    at_maximum_s: float


class Report(Struct):
    since: float
    until: float
    by: str
    prices: Prices
    total: Group
    # The most costly first.
    groups: list[Group]
    # The keys of all labels that the pods had.
    labels: list[str]
    notes: list[str]


class _Part(Struct):
    """One workload's share of one group."""

    usages: list[Usage] = []
    cold_starts: int | None = None
    at_maximum_s: float = 0.0


def row(group: Group) -> tuple[Any, ...]:
    return group.name, group.workloads, *astuple(group.usage), group.cold_starts, group.at_maximum_s


def report(reader: Reader, since: float | None, until: float | None, by: str, prices: Prices) -> Report:
    """Without `since` it begins with the log, and it never goes past the log's end."""
    kind, _, key = by.partition("=")
    if by not in ("workload", "namespace") and not (kind == "label" and key):
        raise BadInput(f"It cannot group by {by!r}, but only by workload, namespace or label=KEY, such as label=team.")
    statuses, heads = reader.statuses(), reader.heads()
    if not statuses:
        raise BadInput("The log has no workloads yet.")
    first = min((entry.at for status in statuses for entry in _first_entry(reader, status)), default=0.0)
    last = max(heads[status.partition].clock for status in statuses)
    start, end = max(since or 0, first), min(last if until is None else until, last)
    if start >= end:
        raise BadInput(
            f"The log has nothing in that range. It goes from {units.moment(first)} to {units.moment(last)}."
        )

    keys: set[str] = set()

    @cache
    def group_of(workload: str, labels: str | None) -> str:
        found = json.decode(labels or "{}", type=dict[str, str])
        keys.update(found)
        names = {"workload": workload, "namespace": workload.removeprefix(PREFIX).partition("/")[0]}
        return names.get(by) or found.get(key) or NO_LABEL

    parts = {status.workload: _parts(reader, status, start, end, prices, group_of) for status in statuses}
    by_group: dict[str, list[_Part]] = defaultdict(list)
    for of_workload in parts.values():
        for name, part in of_workload.items():
            by_group[name].append(part)
    groups = [_group(name, len(members), members) for name, members in by_group.items()]
    groups.sort(key=lambda group: (-(group.usage.money or 0), -group.usage.pod_hours, group.name))
    whole = _group("(all)", sum(map(bool, parts.values())), [part for members in by_group.values() for part in members])
    notes = _notes(reader, [status for status in statuses if parts[status.workload]], parts, start, end)
    if key and key not in keys:
        notes.insert(0, f"No pod had the label {key!r}.{did_you_mean(key, keys)}")
    if cut := sum(reader.kept(status.workload).events_from > (since or 0) for status in statuses):
        notes.append(f"Workloads whose earliest events in this range have been dropped by retention: {cut:,}.")
    elif since and since < first:
        notes.append("The log begins within the range that was asked for, and nothing is known of the time before.")
    return Report(start, end, by, prices, whole, groups, sorted(keys), notes)


def _first_entry(reader: Reader, status: Status) -> Iterable[Any]:
    return islice(reader.entries(status.workload, dated=True), 1)


def _parts(
    reader: Reader,
    status: Status,
    since: float,
    until: float,
    prices: Prices,
    group_of: Callable[[str, str | None], str],
) -> dict[str, _Part]:
    name = status.workload
    wakes_itself = status.executor not in _SCALED_BY_OTHERS
    parts: dict[str, _Part] = defaultdict(lambda: _Part(cold_starts=0 if wakes_itself else None))
    times, groups = [], []
    for period in views.periods(reader, name, since, until):
        seconds = period.seconds
        if period.at < since or period.ended_at > until:
            began, ended = max(period.at, since), min(period.ended_at, until)
            seconds = ended - began - gaps.missing_seconds(gaps.gaps_in(reader, name, began, ended))
        if seconds > 0 and period.seconds:
            times.append(period.at)
            groups.append(group_of(name, period.labels))
            part = parts[groups[-1]]
            whole = Usage(period.pod_hours, period.cpu_hours, period.memory_gib_hours, period.gpu_hours)
            part.usages.append(whole.times(seconds / period.seconds).priced(prices))
            part.at_maximum_s += seconds * period.at_maximum
    for at in views.cold_starts(reader, name, since, until):
        part = parts[groups[max(0, bisect_right(times, at) - 1)] if groups else group_of(name, None)]
        part.cold_starts = (part.cold_starts or 0) + 1
    return dict(parts)


def _group(name: str, workloads: int, parts: Sequence[_Part]) -> Group:
    counted = [part.cold_starts for part in parts if part.cold_starts is not None]
    usage = total(usage for part in parts for usage in part.usages).rounded()
    return Group(
        name, workloads, usage, sum(counted) if counted else None, round(sum(part.at_maximum_s for part in parts), 3)
    )


def _notes(
    reader: Reader, statuses: Sequence[Status], parts: dict[str, dict[str, _Part]], since: float, until: float
) -> list[str]:
    notes = gaps.left_out(gaps.within(gaps.merged(reader.gaps(since=since, until=until)), since, until))
    unknown = sum(
        usage.pod_hours
        for each in parts.values()
        for part in each.values()
        for usage in part.usages
        if usage.cpu_hours is None
    )
    if unknown:
        notes.append(
            f"For {units.number(unknown)} pod-hours, the log does not have what the pods requested. "
            "Those are in no hours of CPU, memory or GPU, and in no money that has a price for these."
        )
    if others := sum(status.executor in _SCALED_BY_OTHERS for status in statuses):
        notes.append(
            f"Workloads that are scaled by another autoscaler, and whose cold starts are not counted: {others:,}."
        )
    return notes

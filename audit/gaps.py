"""Gaps: the periods that the log has no record of. Finds them, describes them, and keeps them out of figures."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from tidebook.audit.status import lag
from tidebook.audit.units import span, time_range
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Gap, GapCause, Notice

# Of more gaps than this, only the longest are named.
_MAX_NAMED = 5
CAUSES: dict[GapCause, str] = {
    "stopped": "Tidebook was stopped",
    "down": "Tidebook was not running, could not write to its log, or has lost what it wrote",
    "restored": "the record was lost when the log was restored from a backup",
    "clock": "the clock was wrong",
}


def describe(gap: Gap) -> str:
    return f"Nothing is known from {time_range(gap.started_at, gap.ended_at)}: {CAUSES[gap.cause]}."


def notices(reader: Reader, since: float) -> list[Notice]:
    """The latest notices, gaps and periods of lag, oldest first. A clean stop was intended, so it is left out."""
    # A notice that concerns all partitions is stored once in each.
    by_detail = {notice.detail: notice for notice in reader.notices(50) if notice.at > since}
    latest = list(by_detail.values())[-10:]
    outages = merged(gap for gap in reader.gaps(since=since) if gap.cause != "stopped")
    latest += [Notice(gap.ended_at, gap.partition, "gap", describe(gap)) for gap in outages[-5:]]
    return sorted(latest + lag.notices(reader, since))


def gap_at(reader: Reader, workload: str, at: float) -> Gap | None:
    """The gap that a moment falls in. A gap's own first and last moments are on record, and so are not in it."""
    return next(iter(reader.gaps(workload, at, at)), None)


def merged(gaps: Iterable[Gap]) -> list[Gap]:
    """Joins gaps that overlap, since one outage leaves a gap in each partition."""
    joined: list[Gap] = []
    for gap in sorted(gaps, key=lambda gap: gap.started_at):
        if joined and gap.started_at <= joined[-1].ended_at:
            joined[-1] = joined[-1]._replace(ended_at=max(joined[-1].ended_at, gap.ended_at))
        else:
            joined.append(gap)
    return joined


def gaps_in(reader: Reader, workload: str, since: float, until: float) -> list[Gap]:
    """A workload's gaps, in order, without overlaps, and cut to the range."""
    return within(merged(reader.gaps(workload, since, until)), since, until)


def within(gaps: Sequence[Gap], since: float, until: float) -> list[Gap]:
    cut = (gap._replace(started_at=max(gap.started_at, since), ended_at=min(gap.ended_at, until)) for gap in gaps)
    return [gap for gap in cut if gap.started_at < gap.ended_at]


def missing_seconds(gaps: Sequence[Gap]) -> float:
    return round(sum(gap.ended_at - gap.started_at for gap in gaps), 3)


def is_missing(gaps: Sequence[Gap], at: float) -> bool:
    index = bisect_right(gaps, at, key=lambda gap: gap.ended_at)
    return index < len(gaps) and gaps[index].started_at < at


def known_parts(gaps: Sequence[Gap], since: float, until: float) -> Iterator[tuple[float, float]]:
    """What is left of a range without the gaps."""
    for gap in islice(gaps, bisect_right(gaps, since, key=lambda gap: gap.ended_at), None):
        if gap.started_at >= until:
            break
        if gap.started_at > since:
            yield since, gap.started_at
        since = gap.ended_at
    if since < until:
        yield since, until


def left_out(gaps: Sequence[Gap]) -> list[str]:
    """The notes that go with figures which leave these gaps out."""
    if not gaps:
        return []
    longest = sorted(gaps, key=lambda gap: gap.started_at - gap.ended_at)[:_MAX_NAMED]
    some = f" These are the longest of its {len(gaps):,} parts." if len(gaps) > _MAX_NAMED else ""
    total = f"The log has no record of {span(missing_seconds(gaps))} of this range, and every figure leaves that out."
    return [total + some, *(describe(gap) for gap in gaps if gap in longest)]

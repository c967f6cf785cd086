"""The part of a range of time that the log has no record of, which no figure may count."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import islice

from tidebook.audit.gaps import describe, merged
from tidebook.audit.units import span
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Gap

# Of more gaps than this, only the longest are named.
_NAMED = 5


def gaps_in(reader: Reader, workload: str, since: float, until: float) -> list[Gap]:
    """In order, apart from each other, and cut to the range."""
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
    """What to tell the reader of figures that pass over these gaps."""
    if not gaps:
        return []
    longest = sorted(gaps, key=lambda gap: gap.started_at - gap.ended_at)[:_NAMED]
    some = f" These are the longest of its {len(gaps):,} parts." if len(gaps) > _NAMED else ""
    total = f"The log has no record of {span(missing_seconds(gaps))} of this range, and every figure leaves that out."
    return [total + some, *(describe(gap) for gap in gaps if gap in longest)]

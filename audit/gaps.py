"""The periods of which the log has no record, in plain words."""

from collections.abc import Iterable

from tidebook.audit.units import moment, span
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Gap, GapCause, Notice

CAUSES: dict[GapCause, str] = {
    "stopped": "Tidebook was stopped",
    "down": "Tidebook was not running, could not write to its log, or has lost what it wrote",
    "restored": "the record was lost when the log was restored from a backup",
    "clock": "the clock was wrong",
}


def describe(gap: Gap) -> str:
    length = span(gap.ended_at - gap.started_at)
    return f"Nothing is known from {moment(gap.started_at)} to {moment(gap.ended_at)} ({length}): {CAUSES[gap.cause]}."


def notices(reader: Reader, since: float) -> list[Notice]:
    """The latest notices and gaps, oldest first. A clean stop was somebody's wish, so it is left out."""
    # What befalls all partitions is noted in each.
    found = list({notice.detail: notice for notice in reader.notices(50) if notice.at > since}.values())[-10:]
    for gap in merged(gap for gap in reader.gaps(since=since) if gap.cause != "stopped")[-5:]:
        found.append(Notice(gap.ended_at, gap.partition, "gap", describe(gap)))
    return sorted(found)


def gap_at(reader: Reader, workload: str, at: float) -> Gap | None:
    """The log knows the moments at which a gap begins and ends."""
    return next(iter(reader.gaps(workload, at, at)), None)


def merged(gaps: Iterable[Gap]) -> list[Gap]:
    """One outage leaves a gap in each partition."""
    found: list[Gap] = []
    for gap in sorted(gaps, key=lambda gap: gap.started_at):
        if found and gap.started_at <= (last := found[-1]).ended_at:
            found[-1] = last._replace(ended_at=max(last.ended_at, gap.ended_at))
        else:
            found.append(gap)
    return found

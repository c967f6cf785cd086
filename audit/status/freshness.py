"""Whether the log is up to date, and up to what time it is known."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tidebook.audit.units import moment, span
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import PartitionHead, Status

# A decider commits each partition that has workloads about every 10 s, even with no inputs.
SILENT_S = 15


class Freshness(NamedTuple):
    # Now, if the log is being kept. Otherwise its end.
    known_until: float
    # Why it may be out of date.
    stale: str | None


def freshness(heads: Mapping[int, PartitionHead], statuses: Iterable[Status], now: float) -> Freshness:
    ends_at = max((head.clock for head in heads.values()), default=0.0)
    if not ends_at:
        return Freshness(now, None)
    if ends_at > now + SILENT_S:
        return Freshness(ends_at, f"This log ends at {moment(ends_at)}, which is ahead of this machine's clock.")
    if not any(head.owner for head in heads.values()):
        return Freshness(
            ends_at, f"Nothing is writing to this log. It ends at {moment(ends_at)}, {span(now - ends_at)} ago."
        )
    oldest_clock = min((heads[status.partition].clock for status in statuses if status.phase != "Removed"), default=now)
    if now - oldest_clock > SILENT_S:
        whose = "" if now - ends_at > SILENT_S else " for some workloads"
        return Freshness(
            ends_at, f"Nothing has been recorded{whose} for {span(now - oldest_clock)}. Is Tidebook running?"
        )
    return Freshness(max(now, ends_at), None)


def freshness_of(reader: Reader, status: Status, now: float) -> Freshness:
    """The freshness of one workload's partition, which may have lost its decider while the others go on."""
    head = reader.heads()[status.partition]
    neighbours = reader.statuses(head.partition) if head.owner and now - head.clock > SILENT_S else []
    return freshness({head.partition: head}, neighbours, now)


def ends_before(head: PartitionHead, at: float) -> list[str]:
    """The note for a question about a moment that the log should have reached, and has not."""
    if at - head.clock <= (SILENT_S if head.owner else 0):
        return []
    return [f"The log ends {span(at - head.clock)} earlier, and this is as of its end. Is Tidebook running?"]

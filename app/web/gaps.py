"""Adds the log's gaps to a chart's data, so that no line is drawn through time of which there is no record."""

from msgspec import Struct, structs

from tidebook.audit.gaps import CAUSES, merged
from tidebook.audit.pools.timeline import PoolTimeline
from tidebook.audit.timeline.workload_timeline import Timeline
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import GapCause


class Unrecorded(Struct):
    started_at: float
    ended_at: float
    cause: GapCause
    # The cause in words.
    text: str


class WorkloadChart(Timeline, kw_only=True):
    unrecorded: list[Unrecorded]


class PoolChart(PoolTimeline, kw_only=True):
    unrecorded: list[Unrecorded]


def unrecorded(reader: Reader, workload: str, since: float, until: float) -> list[Unrecorded]:
    gaps = merged(reader.gaps(workload, since, until))
    return [Unrecorded(gap.started_at, gap.ended_at, gap.cause, CAUSES[gap.cause]) for gap in gaps]


def workload_chart(reader: Reader, timeline: Timeline) -> WorkloadChart:
    return WorkloadChart(
        **structs.asdict(timeline), unrecorded=unrecorded(reader, timeline.workload, timeline.start, timeline.end)
    )


def pool_chart(reader: Reader, timeline: PoolTimeline) -> PoolChart:
    return PoolChart(
        **structs.asdict(timeline), unrecorded=unrecorded(reader, timeline.workload, timeline.start, timeline.end)
    )

"""The periods of which the log has no record, as the API gives them to whatever draws a line through time."""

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


def workload_chart(reader: Reader, drawn: Timeline) -> WorkloadChart:
    return WorkloadChart(**structs.asdict(drawn), unrecorded=unrecorded(reader, drawn.workload, drawn.start, drawn.end))


def pool_chart(reader: Reader, drawn: PoolTimeline) -> PoolChart:
    return PoolChart(**structs.asdict(drawn), unrecorded=unrecorded(reader, drawn.workload, drawn.start, drawn.end))

"""What a pool's events tell on their own: of a moment whose inputs retention has dropped, and of a gap in the log."""

from typing import NamedTuple, TypeVar

from tidebook.audit.pools.explanation import PodStatus
from tidebook.audit.pools.words import why_moved
from tidebook.audit.replay.rewind import Dropped, dropped_events
from tidebook.audit.units import moment
from tidebook.domain.chain import StoredEvent
from tidebook.domain.pool import events as e
from tidebook.domain.pool.stages import Stage
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Gap

# The first report after a gap tells what became of the pods in it, and comes within this long.
FIRST_REPORT_S = 60
_Event = TypeVar("_Event")
_KINDS = "PoolConfigured", "PoolResized", "FunctionConfigured", "FunctionRemoved", "PodMoved", "LoadChanged"


class RecordedPool(NamedTuple):
    exists: bool
    shared: bool
    size: int
    # The reason of the last resize.
    reason: str
    functions: list[str]
    pods: list[PodStatus]


def recorded(reader: Reader, name: str, at: float) -> RecordedPool:
    if dropped := dropped_events(reader.kept(name), at):
        raise Dropped(f"{dropped} Nothing is left of {moment(at)}.")
    ended = reader.latest_entries(name, 1, until=at, kind=("Removed", "Faulted"))
    since, after = (ended[0].at, ended[0].version) if ended else (0.0, 0)
    config = resize = None
    functions: set[str] = set()
    pods: dict[str, PodStatus] = {}
    for entry in reader.latest_entries(name, None, since, at, _KINDS):
        match event := entry.event():
            case _ if entry.version <= after:
                pass
            case e.PoolConfigured():
                config = event
            case e.PoolResized():
                resize = event
            case e.FunctionConfigured():
                functions.add(event.function)
            case e.FunctionRemoved():
                functions.discard(event.function)
            case e.PodMoved(stage=Stage.GONE):
                pods.pop(event.pod, None)
            case e.PodMoved():
                loaded = pods[event.pod].functions if event.pod in pods else []
                why = f"It has been so since {moment(entry.at)}, when {why_moved(event)}."
                pod_functions = [event.function] if event.function else loaded
                pods[event.pod] = PodStatus(event.pod, event.phase, event.stage, entry.at, pod_functions, why)
            case e.LoadChanged(state="serving") if event.pod in pods:
                pods[event.pod].functions = sorted({*pods[event.pod].functions, event.function})
    if config is None:
        return RecordedPool(False, False, 0, "", [], [])
    size, reason = (resize.replicas, resize.reason) if resize else (config.settings.min_size, "min_size")
    return RecordedPool(True, config.settings.shared, size, reason, sorted(functions), list(pods.values()))


def of_type(kind: type[_Event], entries: list[StoredEvent]) -> list[tuple[StoredEvent, _Event]]:
    """The entries of one type, each with its decoded event."""
    decoded = ((entry, entry.event()) for entry in entries)
    return [(entry, event) for entry, event in decoded if isinstance(event, kind)]


def started_in(reader: Reader, name: str, gap: Gap) -> list[e.StartedDirectly]:
    """The pods that were started directly in a gap. The log records them just after it."""
    entries = reader.latest_entries(name, None, gap.ended_at, gap.ended_at + FIRST_REPORT_S, "StartedDirectly")
    return [event for _, event in of_type(e.StartedDirectly, entries) if event.started_at <= gap.ended_at]


def gone_in(reader: Reader, name: str, gap: Gap) -> list[tuple[StoredEvent, e.PodMoved]]:
    """The pods that went in a gap. The log records them just after it."""
    until = gap.ended_at + FIRST_REPORT_S
    entries = reader.latest_entries(name, None, gap.ended_at, until, "PodMoved")
    # A pod that is found missing only after a later gap went in that one.
    next_gap_at = min((later.started_at for later in reader.gaps(name, gap.ended_at, until)), default=until)
    return [
        (entry, event)
        for entry, event in of_type(e.PodMoved, entries)
        if (event.reason == "Missing" and entry.at <= next_gap_at)
        or (event.stopped_at and event.stopped_at <= gap.ended_at)
    ]

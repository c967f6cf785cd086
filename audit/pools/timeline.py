"""Each pod's life in a pool, and the pool's size, over a time range."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from itertools import accumulate

from msgspec import Struct, structs

from tidebook.audit.gaps import CAUSES
from tidebook.audit.pools.from_events import gone_in
from tidebook.audit.pools.words import REASONS
from tidebook.audit.replay.rewind import Dropped, checkpoint_before
from tidebook.audit.timeline.time_range import Frame, Mark, Steps, TimeRange, read_range
from tidebook.audit.timeline.workload_timeline import broken
from tidebook.domain.chain import StoredEvent
from tidebook.domain.pool import events as e
from tidebook.domain.pool.stages import Stage
from tidebook.domain.stream import Stream
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Gap, Status

MAX_PODS = 300
UNKNOWN = "unknown"
_KINDS = (
    *("PoolConfigured", "PoolResized", "PoolChanged", "Removed", "Faulted"),
    *("PodMoved", "PodTroubled", "ClaimEnded", "StartedDirectly"),
)


class Turn(Struct):
    at: float
    # One of a pod's stages, or `unknown` where the log has a gap.
    stage: str
    function: str
    why: str


class Life(Struct):
    pod: str
    # Each stage lasts until the next. The first may have begun before the range.
    turns: list[Turn]


class PoolTimeline(Frame, kw_only=True):
    size: Steps[int]
    warm: Steps[int]
    serving: Steps[int]
    pods: list[Life]
    marks: list[Mark]


def pool_timeline(
    reader: Reader, status: Status, since: float | None, until: float | None, points: int, now: float
) -> PoolTimeline:
    time_range = read_range(reader, status, _KINDS, since, until, now)
    frame = time_range.frame
    size, turns, marked = _read_history(reader, status, time_range)
    gaps = reader.gaps(status.workload, frame.events_from, frame.end)
    for gap in gaps:
        _break_lives(turns, gap, gone_in(reader, status.workload, gap), frame.end)
    turns = {pod: _since(life, frame.events_from) for pod, life in turns.items()}
    pods = [Life(pod, life) for pod, life in turns.items() if life[0].stage != Stage.GONE]
    if len(pods) > MAX_PODS:
        frame.notes.append(f"Of {len(pods):,} pods, the {MAX_PODS} that were there last are drawn. Zoom in for others.")
        pods = _latest_lives(pods, frame.end)

    def drawn(steps: Steps[int]) -> Steps[int]:
        return time_range.thinned(broken(steps, gaps, frame.end), points)

    return PoolTimeline(
        **structs.asdict(frame),
        size=drawn(size),
        warm=drawn(_count(turns, Stage.WARM)),
        serving=drawn(_count(turns, Stage.SERVING)),
        pods=pods,
        marks=time_range.marks(marked, points),
    )


def _read_history(
    reader: Reader, status: Status, time_range: TimeRange
) -> tuple[Steps[int], dict[str, list[Turn]], list[tuple[StoredEvent, bool]]]:
    """The pool's size, each pod's turns, and the events to mark, each with whether it is trouble."""
    size: Steps[int] = []
    turns: dict[str, list[Turn]] = {}
    marked = []
    before = Stream(status.workload)
    # Without a checkpoint, the events tell the same, though there may be many.
    with suppress(Dropped):
        before = checkpoint_before(reader, status, time_range.frame.events_from - 0.001)
    if pool := before.pool:
        size.append((before.now, None if pool.removed else pool.replicas))
        for name, pod in pool.pods.items():
            turn = Turn(pod.since, pod.stage or Stage.STARTING, pool.function_of(pod), REASONS.get(pod.reason, ""))
            turns[name] = [turn]
    earlier = time_range.earlier(reader, _KINDS, None, before.now)
    since_checkpoint = [entry for entry in earlier if entry.version > before.version]
    for entry in since_checkpoint + time_range.entries:
        match event := entry.event():
            case e.PodMoved():
                turns.setdefault(event.pod, []).append(_turn(entry, event))
            case e.PoolResized():
                size.append((entry.at, event.replicas))
            case e.PoolConfigured():
                marked.append((entry, False))
            case e.ClaimEnded(outcome="served" | "not_needed" | "started_directly") | e.PodTroubled(problem=""):
                pass
            case e.PoolChanged() if not event.problems:
                pass
            case _:
                marked.append((entry, entry.type != "Removed"))
                if entry.type in ("Removed", "Faulted"):
                    size.append((entry.at, None))
    return size, turns, marked


def _latest_lives(lives: list[Life], end: float) -> list[Life]:
    """The `MAX_PODS` that ended last, in the order in which they came."""
    by_end = sorted(lives, key=lambda life: life.turns[-1].at if life.turns[-1].stage == Stage.GONE else end)
    latest = {life.pod for life in by_end[-MAX_PODS:]}
    return [life for life in lives if life.pod in latest]


def _turn(entry: StoredEvent, event: e.PodMoved) -> Turn:
    return Turn(min(event.stopped_at or entry.at, entry.at), event.stage, event.function, REASONS[event.reason])


def _break_lives(
    turns: Mapping[str, list[Turn]], gap: Gap, gone: list[tuple[StoredEvent, e.PodMoved]], end: float
) -> None:
    """Makes each pod's stage unknown through a gap. A pod that is still there afterwards resumes its stage."""
    endings = {event.pod: _turn(entry, event) for entry, event in gone}
    for pod, life in turns.items():
        before = [turn for turn in life if turn.at <= gap.started_at]
        if not before or before[-1].stage == Stage.GONE:
            continue
        last = before[-1]
        after = life[len(before) :]
        unknown = Turn(gap.started_at, UNKNOWN, last.function, CAUSES[gap.cause])
        # The event of its end may lie past the range, as the log learns of that end only after the gap.
        following = endings.get(pod) or structs.replace(last, at=gap.ended_at)
        has_gone = any(turn.stage == Stage.GONE and turn.at <= following.at for turn in after)
        if following.at <= end and not has_gone:
            after = sorted([following, *after], key=lambda turn: turn.at)
        life[:] = [*before, unknown, *after]


def _since(life: list[Turn], start: float) -> list[Turn]:
    earlier = [turn for turn in life if turn.at <= start]
    return earlier[-1:] + life[len(earlier) :]


def _count(turns: Mapping[str, list[Turn]], stage: Stage) -> Steps[int]:
    changes: defaultdict[float, int] = defaultdict(int)
    for life in turns.values():
        was_in = False
        for turn in life:
            changes[turn.at] += (turn.stage == stage) - was_in
            was_in = turn.stage == stage
    times = sorted(changes)
    return list(zip(times, accumulate(changes[at] for at in times), strict=True))

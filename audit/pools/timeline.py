"""Each pod's life in a pool, and the pool's size, over a stretch of time."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from itertools import accumulate

from msgspec import Struct, structs

from tidebook.audit.gaps import CAUSES
from tidebook.audit.pools.from_events import gone_in
from tidebook.audit.pools.words import REASONS
from tidebook.audit.replay.rewind import Dropped, checkpoint_before
from tidebook.audit.timeline.time_range import Frame, Mark, Steps, stretch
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
    found = stretch(reader, status, _KINDS, since, until, now)
    frame, marked = found.frame, []
    size: Steps[int] = []
    turns: dict[str, list[Turn]] = {}
    before = Stream(status.workload)
    # Without a checkpoint, the events tell the same, though there may be many.
    with suppress(Dropped):
        before = checkpoint_before(reader, status, frame.events_from - 0.001)
    earlier = [entry for entry in found.earlier(reader, _KINDS, None, before.now) if entry.version > before.version]
    if pool := before.pool:
        size.append((before.now, None if pool.removed else pool.replicas))
        for name, pod in pool.pods.items():
            turn = Turn(pod.since, pod.stage or Stage.STARTING, pool.function_of(pod), REASONS.get(pod.reason, ""))
            turns[name] = [turn]
    for entry in earlier + found.entries:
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
                size += [(entry.at, None)] * (entry.type in ("Removed", "Faulted"))

    gaps = reader.gaps(status.workload, frame.events_from, frame.end)
    for gap in gaps:
        _break_lives(turns, gap, gone_in(reader, status.workload, gap), frame.end)
    turns = {pod: _since(life, frame.events_from) for pod, life in turns.items()}
    warm, serving = (_count(turns, stage) for stage in (Stage.WARM, Stage.SERVING))
    pods = [Life(pod, life) for pod, life in turns.items() if life[0].stage != Stage.GONE]
    if len(pods) > MAX_PODS:
        frame.notes.append(f"Of {len(pods):,} pods, the {MAX_PODS} that were there last are drawn. Zoom in for others.")
        pods.sort(key=lambda life: life.turns[-1].at if life.turns[-1].stage == Stage.GONE else frame.end)
        order = {pod: index for index, pod in enumerate(turns)}
        pods = sorted(pods[-MAX_PODS:], key=lambda life: order[life.pod])
    return PoolTimeline(
        **structs.asdict(frame),
        size=found.thinned(broken(size, gaps, frame.end), points),
        warm=found.thinned(broken(warm, gaps, frame.end), points),
        serving=found.thinned(broken(serving, gaps, frame.end), points),
        pods=pods,
        marks=found.marks(marked, points),
    )


def _turn(entry: StoredEvent, event: e.PodMoved) -> Turn:
    return Turn(min(event.stopped_at or entry.at, entry.at), event.stage, event.function, REASONS[event.reason])


def _break_lives(
    turns: Mapping[str, list[Turn]], gap: Gap, gone: list[tuple[StoredEvent, e.PodMoved]], end: float
) -> None:
    """No pod is shown in its last stage through a gap. Those that are found again afterwards go on in it."""
    endings = {event.pod: _turn(entry, event) for entry, event in gone}
    for pod, life in turns.items():
        before = [turn for turn in life if turn.at <= gap.started_at]
        if not before or before[-1].stage == Stage.GONE:
            continue
        last, after = before[-1], life[len(before) :]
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

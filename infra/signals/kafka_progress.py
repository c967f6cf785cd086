"""How far a group has come in each partition, from one read to the next, and what that leaves as its lag.

It does no I/O. What it remembers only refines the count, so after a restart the count errs on the high side.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tidebook.domain.autoscaler.signal import Signal
from tidebook.infra.signals.kafka_cluster import Partition, Span
from tidebook.infra.signals.kafka_records import Counted

# Kafka's own clients give up on a consumer that takes longer over one poll (max.poll.interval.ms).
STUCK_AFTER_S = 300.0
# A group that has been seen to commit more seldom gets this many of its own intervals, up to the limit.
_INTERVALS, _MOST_PATIENCE_S = 3, 3600.0
# More than this, or than three periods, counts as a gap between two reads, and as a long wait for a message.
_A_WHILE_S = 30.0

# A look costs a fetch. While consumers are at work, it is taken only at a lag this small or an offset this old.
_FEW_OFFSETS, _STILL_S = 3, 10.0
# With this many messages found there is surely work, and the rest of the offsets are taken as messages.
_ENOUGH_MESSAGES = 10
# A topic that was deleted and made anew may have other messages at the same offsets.
_LOOK_AGE_S = 600.0
# A broker logs each fetch that it denies.
_LOOK_AGAIN_S = 60.0
_MOST_NAMED = 5
_NOTHING_COUNTED = Counted(0, -1)


@dataclass
class _Cursor:
    """The group's place in one partition."""

    span: Span
    seen_at: float
    # The offset at which its consumers would go on.
    position: int = -1
    moved_at: float = -math.inf
    # An end that the group has yet to reach, and when that was the end.
    goal: int = 0
    goal_at: float = math.inf
    # What lies after the position, as far as it has been looked at.
    counted: Counted = _NOTHING_COUNTED
    counted_at: float = 0.0
    look_failed_at: float = -math.inf
    # Since when it has had lag, ready pods and no reason to wait, and how long that lasted before its last move.
    waiting_since: float | None = None
    last_wait_s: float = 0.0
    stuck: bool = False
    # Since when the same open transaction has held back what follows it.
    blocked_since: float | None = None
    # With `offset-reset: latest` and no usable offset, the position is assumed. See `_assume`.
    assumed: bool = False
    had_pods: bool = False
    skip_to: int = 0
    skip_at: float | None = None

    @property
    def offsets_behind(self) -> int:
        return self._readable_end - self.position

    @property
    def lag(self) -> int:
        unseen = max(0, self._readable_end - self.counted.up_to)
        return self.counted.messages + unseen

    @property
    def _readable_end(self) -> int:
        # An open transaction is no work yet, unless the group has shown that it reads past one.
        return self.span.stable if self.position <= self.span.stable else self.span.end

    def note_commit(self, now: float) -> None:
        self.last_wait_s = 0.0 if self.waiting_since is None else now - self.waiting_since
        self.moved_at, self.waiting_since, self.stuck = now, None, False

    def place(self, span: Span, position: int, now: float) -> None:
        if span.stable == span.end or span.stable != self.span.stable:
            self.blocked_since = None
        elif self.blocked_since is None:
            self.blocked_since = now
        if position >= self.goal or self.goal > span.end or not self.lag:
            self.goal, self.goal_at = span.stable, now
        # A long run of aborted records takes many reads to get through, and would count as lag again meanwhile.
        is_old = now - self.counted_at > _LOOK_AGE_S and self.counted.up_to - position <= _ENOUGH_MESSAGES
        if position != self.position or self.counted.up_to > span.end or is_old:
            self.counted, self.counted_at = Counted(0, position), now
        self.span, self.position, self.seen_at = span, position, now


class Progress:
    """For one signal of one workload. A read calls `move`, then `to_look_at` and `looked`, and last `judge`."""

    def __init__(self) -> None:
        self._cursors: dict[Partition, _Cursor] = {}
        # Whether this read shows that the group is working through messages that have waited a while.
        self._busy = False

    def move(
        self,
        signal: Signal,
        spans: Mapping[Partition, Span],
        committed: Mapping[Partition, int],
        ready: int,
        window_s: float,
        now: float,
    ) -> None:
        self._busy = False
        a_while_s = max(signal.stale_after, _A_WHILE_S)
        for partition, span in spans.items():
            cursor = self._cursors.setdefault(partition, _Cursor(span, now))
            if now - cursor.seen_at > a_while_s:
                # If we could not read the partition, its consumers may not have been able to either.
                cursor.waiting_since = cursor.skip_at = None
            offset = committed.get(partition)
            # Consumers reset an offset that is out of range just as they do one that is missing.
            if offset is not None and span.start <= offset <= span.end:
                cursor.assumed = False
                position = offset
            elif signal.offset_reset == "earliest":
                position = span.start
            else:
                position = _assume(cursor, span, offset, ready, window_s, now)
            # Retention also moves the position, and that is no sign of life.
            if position == offset and cursor.position not in (-1, position):
                self._busy |= now - cursor.goal_at > a_while_s
                cursor.note_commit(now)
            cursor.place(span, position, now)

    def to_look_at(self, partitions: Iterable[Partition], ready: int, now: float) -> dict[Partition, int]:
        """The offsets from which it is worth finding out whether there are messages, or only markers."""
        offsets = {}
        for partition in partitions:
            cursor = self._cursors[partition]
            if now - cursor.look_failed_at < _LOOK_AGAIN_S:
                continue
            is_open = cursor.counted.up_to < cursor.span.stable and cursor.counted.messages < _ENOUGH_MESSAGES
            is_at_rest = not ready or now - cursor.moved_at >= _STILL_S
            if is_open and (is_at_rest or cursor.offsets_behind <= _FEW_OFFSETS):
                offsets[partition] = cursor.counted.up_to
        return offsets

    def looked(self, offsets: Mapping[Partition, int], found: Mapping[Partition, Counted], now: float) -> None:
        for partition, offset in offsets.items():
            cursor, more = self._cursors[partition], found.get(partition)
            if more is None:
                cursor.look_failed_at = now
            elif cursor.counted.up_to == offset:
                cursor.counted = Counted(cursor.counted.messages + more.messages, more.up_to)

    def judge(self, signal: Signal, partitions: Iterable[Partition], ready: int, now: float) -> tuple[float, list[str]]:
        """The lag that pods can help with, and what is wrong."""
        cursors = {partition: self._cursors[partition] for partition in partitions}
        patience_s = _patience_s(list(cursors.values()))
        # A pod that has several partitions may finish the backlog of one before it turns to the next.
        may_wait_its_turn = self._busy and ready < len(cursors)
        total = 0.0
        for cursor in cursors.values():
            if not cursor.lag or not ready or may_wait_its_turn or cursor.assumed:
                cursor.waiting_since = None
            elif cursor.waiting_since is None:
                cursor.waiting_since = now
            # It stays stuck until it moves. Otherwise the lower count would excuse it, and the count would swing.
            is_overdue = cursor.waiting_since is not None and now - cursor.waiting_since >= patience_s
            cursor.stuck = cursor.lag > 0 and (cursor.stuck or is_overdue)
            total += min(cursor.lag, signal.target) if cursor.stuck else cursor.lag
        if any(cursor.assumed and not cursor.had_pods for cursor in cursors.values()):
            # One pod gets the chance to commit where it begins, before a message comes that it would skip.
            total = max(total, min(1.0, signal.target))
        return total, _problems(cursors, now)


def _assume(cursor: _Cursor, span: Span, offset: int | None, ready: int, window_s: float, now: float) -> int:
    """The position under `offset-reset: latest`, where a consumer begins at whatever is the end when it joins.

    What has come since we first looked counts, so that it wakes the workload. The consumer skips that and may commit
    nothing, so what ready pods have left alone for a whole window counts no longer.
    """
    if not cursor.assumed:
        cursor.assumed, cursor.had_pods, cursor.skip_at = True, False, None
        position = span.start if offset is not None and offset < span.start else span.stable
    else:
        position = cursor.position
    if not ready:
        cursor.skip_at = None
    elif cursor.skip_at is None or now >= cursor.skip_at:
        if cursor.skip_at is not None:
            position, cursor.had_pods = cursor.skip_to, True
        cursor.skip_to, cursor.skip_at = span.stable, now + window_s
    return min(max(position, span.start), span.stable)


def _patience_s(cursors: list[_Cursor]) -> float:
    """How long a partition may wait before it is called stuck."""
    has_committed = any(cursor.moved_at > -math.inf for cursor in cursors)
    if not has_committed and sum(cursor.lag > 0 for cursor in cursors) > 1:
        # Several that stand still together are more likely slow than stuck, and the group's pace is not yet known.
        return _MOST_PATIENCE_S
    longest_wait_s = max(cursor.last_wait_s for cursor in cursors)
    return max(STUCK_AFTER_S, min(_INTERVALS * longest_wait_s, _MOST_PATIENCE_S))


def _problems(cursors: Mapping[Partition, _Cursor], now: float) -> list[str]:
    def is_blocked(cursor: _Cursor) -> bool:
        return cursor.blocked_since is not None and now - cursor.blocked_since >= STUCK_AFTER_S

    stuck = [partition for partition, cursor in cursors.items() if cursor.stuck]
    blocked = [partition for partition, cursor in cursors.items() if is_blocked(cursor)]
    assumed = [partition for partition, cursor in cursors.items() if cursor.assumed]
    problems = []
    if stuck:
        problems.append(f"the group is stuck in {named(stuck)}, and a stuck partition counts for at most one pod")
    if any(cursors[partition].counted.up_to == cursors[partition].position for partition in stuck):
        problems.append("that may be only a transaction's marker, which takes the right to Read the topic to see")
    if blocked:
        problems.append(f"a transaction has long been open in {named(blocked)}")
    if assumed:
        problems.append(f"the group has no offset in {named(assumed)}, so it skips what comes there while no pod runs")
    return problems


def named(partitions: Iterable[Partition]) -> str:
    ordered = sorted(partitions)
    names = [str(partition) for partition in ordered[:_MOST_NAMED]]
    more = " and more" if len(ordered) > _MOST_NAMED else ""
    return f"partition{'s' if len(ordered) > 1 else ''} {', '.join(names)}{more}"

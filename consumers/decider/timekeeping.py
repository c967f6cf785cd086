"""How the decider judges time: gaps in the log, jumps of its own clock, and other processes' clocks that disagree."""

import math

from msgspec import Struct

from tidebook.domain.observations import MAX_SKEW_S, NO_FENCE, CommandResult, PodsReport
from tidebook.domain.pool.observations import PoolReport
from tidebook.domain.stream import AnyMessage, Stream
from tidebook.infra.store.rows import Gap, GapCause

# A quiet partition is committed every 10 to 12 s, so only a longer time with no record is a gap.
GAP_S = 15
# After a clean stop the log's end is exact, so a much shorter time is a gap.
STOPPED_S = 2
# A handover that takes longer may have been a restore, so no timer fires until its end.
HANDOVER_S = 4
# A workload of which the log has an old report is reported again within a minute, so a restore shows within two.
RESTORE_SHOWS_S = 120
# A clock that is further behind the log than this was set back. Otherwise the decider waits for it to catch up.
SET_BACK_S = 20
# Two jumps of the clock are of the same size if they differ by at most 2%.
_SAME_SIZE = 0.02
# Samples come each second, so a longer pause than this ends a run of skewed messages.
_PAUSE_S = 3
# Messages must be late for this long before their sender's clock is blamed.
_LASTING_S = 5
# A report that was refused for its time is sent again within a minute, so the problem is shown for that long.
_REPEATED_S = 65


class SetBack(Struct):
    """The clock was set back from `was` to `to`."""

    was: float
    to: float

    def is_undone(self, last: float, now: float, seen_to_jump: bool) -> bool:
        """Whether the clock has gone ahead again, which shows that setting it back was the mistake."""
        if not (last + SET_BACK_S < now and last < self.was <= now):
            return False
        # Across a restart nobody sees the jump, and only its size can tell it from time that has passed.
        return seen_to_jump or math.isclose(now - last, self.was - self.to, rel_tol=_SAME_SIZE)


def gap_cause(last: float, now: float, after_stop: bool) -> GapCause | None:
    if now - last <= (STOPPED_S if after_stop else GAP_S):
        return None
    return "stopped" if after_stop else "down"


def shows_lost_order(message: AnyMessage, stream: Stream) -> bool:
    """Whether the target holds a later order than the last that the log has."""
    if not isinstance(message, PodsReport | PoolReport | CommandResult):
        return False
    state = stream.state
    if not state:
        return False
    target_fence = max(message.found, message.fence) if isinstance(message, CommandResult) else message.fence
    return NO_FENCE < state.fence < target_fence and state.config.executor != "shadow"


class Handover:
    """The time from the log's last commit to this owner's first turn.

    If the log was restored from a backup, its records of that time are lost, however short it looks.
    """

    def __init__(self, partition: int, started_at: float, ended_at: float) -> None:
        self._gap = Gap(partition, started_at, ended_at, "restored")
        self._recorded = False

    @property
    def ended_at(self) -> float:
        return self._gap.ended_at

    def blame_for_restore(self, now: float) -> Gap | None:
        """The gap to record for a restore that shows now. It is given once, and only soon after the handover."""
        gap = self._gap
        is_recent = 0 <= now - gap.ended_at < RESTORE_SHOWS_S
        if self._recorded or not is_recent or not 0 < gap.started_at < gap.ended_at:
            return None
        self._recorded = True
        return gap


class ClockWatch:
    """Notices when this process's wall clock jumps, and when the clock of another process disagrees with it."""

    def __init__(self) -> None:
        # How far the wall clock is ahead of the monotonic one. Only a jump changes it.
        self._offset_s = 0.0
        self._jumped_at = 0.0
        self._skew = Skew()

    def start(self, now: float, monotonic: float) -> None:
        self._offset_s = now - monotonic

    def check_for_jump(self, now: float, monotonic: float) -> bool:
        """Whether the wall clock has jumped since the last call."""
        offset_s = now - monotonic
        jumped = abs(offset_s - self._offset_s) > MAX_SKEW_S
        self._offset_s = offset_s
        if jumped:
            self._jumped_at = now
            self._skew = Skew()
        return jumped

    def compare(self, sent_at: float, now: float, is_late: bool) -> None:
        """Judges the sender's clock by the time that it put on a record."""
        ahead_s = sent_at - now
        # Clocks that are set together do not all jump in the same instant.
        settled = now - self._jumped_at > MAX_SKEW_S
        if settled and (ahead_s > MAX_SKEW_S or is_late):
            self._skew.note(ahead_s, now)

    def problem(self, now: float) -> str:
        return self._skew.problem(now)


class Skew:
    """Whether another of Tidebook's processes has a clock that disagrees with the decider's."""

    def __init__(self) -> None:
        self._ahead_s = self._first_at = self._last_at = self._shown_until = 0.0

    def note(self, ahead_s: float, now: float) -> None:
        """Takes in a message whose time was `ahead_s` ahead of the decider's clock, or behind it if negative."""
        if not 0 <= now - self._last_at <= _PAUSE_S:
            self._first_at = now
        self._last_at = now
        if ahead_s > 0:
            # A message from the future is refused and lost, so one is enough.
            self._ahead_s = ahead_s
            self._shown_until = now + _REPEATED_S
        elif now - self._first_at >= _LASTING_S:
            # A single late message may only have been held up on its way.
            self._ahead_s = ahead_s
            self._shown_until = now + _LASTING_S

    def problem(self, now: float) -> str:
        if now >= self._shown_until:
            return ""
        side = "ahead of" if self._ahead_s > 0 else "behind"
        return f"the clock of a process that sends it reports is {abs(self._ahead_s):,.0f} s {side} its own"

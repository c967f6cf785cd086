"""What the decider makes of a clock that has jumped, or that disagrees with another's."""

import math

from msgspec import Struct

from tidebook.infra.store.rows import GapCause

# A quiet partition is committed every 10 to 12 s, so a shorter time with no record shows nothing.
GAP_S = 15
# After a clean stop the log's end is exact.
STOPPED_S = 2
# A handover that takes longer may have been a restore, so no timer fires until its end.
HANDOVER_S = 4
# A clock that is less far behind the log is waited for.
SET_BACK_S = 20
# Across a restart, only its size can tell a jump of the clock from time that has passed.
_SAME_SIZE = 0.02
# Samples come each second, and every workload is reported again each minute.
_PAUSE_S, _LASTING_S, _REPEATED_S = 3, 5, 65


class SetBack(Struct):
    was: float
    to: float

    def is_undone(self, last: float, now: float, seen_to_jump: bool) -> bool:
        """Whether the clock has gone ahead again, which shows that setting it back was the mistake."""
        if not (last + SET_BACK_S < now and last < self.was <= now):
            return False
        return seen_to_jump or math.isclose(now - last, self.was - self.to, rel_tol=_SAME_SIZE)


def gap_cause(last: float, now: float, after_stop: bool) -> GapCause | None:
    if now - last <= (STOPPED_S if after_stop else GAP_S):
        return None
    return "stopped" if after_stop else "down"


class Skew:
    """Whether another of Tidebook's processes has a clock that disagrees with the decider's."""

    def __init__(self) -> None:
        self._off_s = self._first_at = self._last_at = self._shown_until = 0.0

    def note(self, off_s: float, now: float) -> None:
        """A message came that was stamped so far ahead, or behind."""
        if not 0 <= now - self._last_at <= _PAUSE_S:
            self._first_at = now
        self._last_at = now
        # One that is ahead is refused, and lost. One that is behind may only have been held up on its way.
        if off_s > 0 or now - self._first_at >= _LASTING_S:
            self._off_s, self._shown_until = off_s, now + (_REPEATED_S if off_s > 0 else _LASTING_S)

    def problem(self, now: float) -> str:
        if now >= self._shown_until:
            return ""
        side = "ahead of" if self._off_s > 0 else "behind"
        return f"the clock of a process that sends it reports is {abs(self._off_s):,.0f} s {side} its own"

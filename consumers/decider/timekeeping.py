"""What the decider makes of a clock that has moved by more than a turn takes."""

from msgspec import Struct

from tidebook.infra.store.rows import GapCause

# A quiet partition is committed every 10 to 12 s, so a shorter time with no record shows nothing.
GAP_S = 15
# After a clean stop the log's end is exact.
STOPPED_S = 2
# A clock that is less far behind the log is waited for.
SET_BACK_S = 20
# A jump ahead undoes a setting back if they differ by no more than a restart takes.
_SAME_JUMP_S = 600


class SetBack(Struct):
    was: float
    to: float


class Timekeeping(Struct):
    """What a partition's next owner must know to read the time since its last commit."""

    stopped: bool = False
    set_back: SetBack | None = None

    def gap_cause(self, last: float, now: float) -> GapCause | None:
        if now - last <= (STOPPED_S if self.stopped else GAP_S):
            return None
        return "stopped" if self.stopped else "down"

    def undone_by(self, last: float, now: float) -> SetBack | None:
        """The setting back that this jump shows to have been the mistake."""
        if (back := self.set_back) and last + SET_BACK_S < now and last < back.was <= now:
            return back if abs((now - last) - (back.was - back.to)) < _SAME_JUMP_S else None
        return None

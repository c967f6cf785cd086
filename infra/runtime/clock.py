"""The service's clock: the wall clock, less the jumps that do not last."""

import time
from collections.abc import Callable
from typing import NamedTuple

# A correction of the wall clock up to this size is ordinary timekeeping, and is followed at once.
STEP_S = 1
# A larger jump is followed only once it has lasted this long.
LASTS_S = 30
# On Linux the monotonic clock stands still while the machine sleeps, and this one does not.
_UPTIME = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def _uptime() -> float:
    return time.clock_gettime(_UPTIME)


class _Jump(NamedTuple):
    # The wall clock less the uptime, after the jump.
    offset: float
    uptime: float


class SteadyClock:
    def __init__(self, wall: Callable[[], float] = time.time, uptime: Callable[[], float] = _uptime) -> None:
        self._wall = wall
        self._uptime = uptime
        self._offset = wall() - uptime()
        # A jump that is not followed yet.
        self._jump: _Jump | None = None

    def __call__(self) -> float:
        uptime, wall = self._uptime(), self._wall()
        offset = wall - uptime
        if abs(offset - self._offset) > STEP_S:
            jump = self._jump
            if jump is None or abs(offset - jump.offset) > STEP_S:
                jump = self._jump = _Jump(offset, uptime)
            if uptime - jump.uptime < LASTS_S:
                return uptime + self._offset
        self._offset = offset
        self._jump = None
        return wall

"""The service's clock: the wall clock, less the jumps that do not last."""

import time
from collections.abc import Callable

# A difference up to this is the usual keeping of time, and is followed at once.
STEP_S = 1
# A larger one is followed once it has stood for this long.
LASTS_S = 30
# On Linux the monotonic clock stands still while the machine sleeps, and this one does not.
_UPTIME = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def _uptime() -> float:
    return time.clock_gettime(_UPTIME)


class SteadyClock:
    def __init__(self, wall: Callable[[], float] = time.time, uptime: Callable[[], float] = _uptime) -> None:
        self._wall, self._uptime = wall, uptime
        self._offset = wall() - uptime()
        # The offset that the wall clock has jumped to, and since when.
        self._jump: tuple[float, float] | None = None

    def __call__(self) -> float:
        uptime, wall = self._uptime(), self._wall()
        offset = wall - uptime
        if abs(offset - self._offset) > STEP_S:
            jump = self._jump
            if jump is None or abs(offset - jump[0]) > STEP_S:
                jump = self._jump = offset, uptime
            if uptime - jump[1] < LASTS_S:
                return uptime + self._offset
        self._offset, self._jump = offset, None
        return wall

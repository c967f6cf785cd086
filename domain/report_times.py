"""Gives each report of one sender a time of its own.

A report has no id. It is known by its sender and its time, and the later of two wins, so no two may share one.
"""

from tidebook.domain import machine
from tidebook.domain.observations import MAX_SKEW_S


class ReportTimes:
    def __init__(self, last: float = 0.0, whole_ms: bool = False) -> None:
        """Times are at least a microsecond apart. Whole milliseconds take less room in the log, and can be printed."""
        self._last = last
        self._whole_ms = whole_ms
        self._step_s = 0.001 if whole_ms else 1e-6

    def next(self, now: float) -> float:
        # After the clock has been set back, going on from the last time would date every report in the future.
        earliest = self._last + self._step_s if self._last <= now + MAX_SKEW_S else now
        at = now if now > earliest else earliest
        self._last = machine.whole_ms(at) if self._whole_ms else at
        return self._last

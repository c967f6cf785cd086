"""Gives each report of one sender a time of its own.

A report has no id. It is known by its sender and its time, and the later of two wins, so no two may share one.
"""

from tidebook.domain.observations import MAX_SKEW_S


class ReportTimes:
    def __init__(self, decimals: int, last: float = 0.0) -> None:
        """Samples take 3 decimals, which keeps the log small. Reports that come in bursts take 6."""
        self._decimals, self._last = decimals, last

    def next(self, now: float) -> float:
        # After the clock has been set back, going on from the last time would date every report in the future.
        earliest = self._last + 10**-self._decimals if self._last <= now + MAX_SKEW_S else now
        self._last = round(max(now, earliest), self._decimals)
        return self._last

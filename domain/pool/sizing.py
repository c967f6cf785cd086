"""How many warm pods a pool needs: as many as are claimed in the time that it takes to start new ones."""

from msgspec import Struct

from tidebook.domain.machine import typical_start, with_start

# Until a pod's start has been seen.
ASSUMED_REFILL_S = 2.0


class Demand(Struct):
    starts: list[float] = []
    # When the claims of the last refill time came.
    recent: list[float] = []
    # (until, claims) of the bursts that still count, largest and oldest first.
    peaks: list[tuple[float, int]] = []

    @property
    def refill_s(self) -> float:
        return typical_start(self.starts, unknown=ASSUMED_REFILL_S)

    def pod_started(self, seconds: float) -> None:
        self.starts = with_start(self.starts, seconds)

    def claimed(self, now: float, waiting: int, window: float) -> None:
        """Claims that have waited for longer than a refill count as part of the burst."""
        self.recent = [*(at for at in self.recent if at >= round(now - self.refill_s, 3)), now]
        claims = max(len(self.recent), waiting)
        self.peaks = [peak for peak in self.peaks if peak[0] > now and peak[1] > claims]
        self.peaks.append((round(now + window, 3), claims))

    def peak(self, now: float) -> tuple[float | None, int]:
        return next((peak for peak in self.peaks if peak[0] > now), (None, 0))

"""How many warm pods a pool needs: as many as are claimed in the time that it takes to start new ones."""

from msgspec import Struct

from tidebook.domain.machine import typical_start, with_start

# The refill time is how long a new pod takes to start. This one is assumed until a start has been timed.
ASSUMED_REFILL_S = 2.0


class Demand(Struct):
    """The recent bursts of claims. Its fields are stored in checkpoints."""

    # How many seconds the last few pods took to start.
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

    def claimed(self, now: float, waiting: int, window_s: float) -> None:
        """Claims that have waited for longer than a refill count as part of the burst."""
        oldest = round(now - self.refill_s, 3)
        self.recent = [at for at in self.recent if at >= oldest]
        self.recent.append(now)
        claims = max(len(self.recent), waiting)
        self.peaks = [(until, size) for until, size in self.peaks if until > now and size > claims]
        self.peaks.append((round(now + window_s, 3), claims))

    def peak(self, now: float) -> tuple[float | None, int]:
        """Until when the largest burst counts, and how many claims it had."""
        for until, claims in self.peaks:
            if until > now:
                return until, claims
        return None, 0

"""Which of a partition's streams get a snapshot, and when.

A round of snapshots covers every stream that has changed since the last. It is spread over many commits, as a
thousand in one would keep a wake waiting.
"""

SNAPSHOT_S = 60
# While the decider is behind, rounds go by the samples that it has read, but are at most so many times further apart.
# While samples wait, a round takes as many times more commits.
_SLOWER_BEHIND = 5
_LONGEST_S = _SLOWER_BEHIND * SNAPSHOT_S
# A commit takes at least this many snapshots of a round, and enough to end the round within so many commits.
_FEWEST = 50
_MOST_COMMITS = 40
# Multiples of the golden ratio spread evenly over a period, whatever the number of partitions.
_GOLDEN_RATIO = 0.618


class SnapshotRounds:
    def __init__(self, partition: int, changed: set[str], now: float) -> None:
        # The streams that have changed since their last snapshot.
        self.changed = changed
        # Each partition has its own moment.
        self._phase_s = partition * _GOLDEN_RATIO * SNAPSHOT_S
        # The partition's clock when the last round began, and how far its samples had been read.
        self._began_at = self._read_until = now
        # The round that is under way: the streams that are left, how many go in a commit, and its first commit.
        self._left: list[str] = []
        self._at_once = 0
        self._first_commit = 0

    def start_over(self) -> None:
        """After the clock was set, the times of the last round mean nothing."""
        self._began_at = self._read_until = 0.0

    def are_due(self, now: float, read_until: float) -> bool:
        return bool(self._left) or (bool(self.changed) and self._is_time(now, read_until))

    def take(
        self, now: float, read_until: float, commit: int, everything: bool, slowly: bool
    ) -> tuple[list[str], int | None]:
        """The streams to save in this commit. If they end a round, also the last commit whose inputs that covers."""
        if not (everything or self.are_due(now, read_until)):
            return [], None
        if everything or not self._left:
            self._left = sorted(self.changed)
            self._at_once = len(self._left) if everything else max(_FEWEST, len(self._left) // _MOST_COMMITS)
            self._first_commit = commit
            self._began_at = now
            self._read_until = read_until
        count = self._at_once // _SLOWER_BEHIND if slowly and not everything else self._at_once
        names = self._left[:count]
        del self._left[:count]
        self.changed.difference_update(names)
        return names, self._first_commit if names and not self._left else None

    def _is_time(self, now: float, read_until: float) -> bool:
        in_next_period = (read_until + self._phase_s) // SNAPSHOT_S > (self._read_until + self._phase_s) // SNAPSHOT_S
        return in_next_period or now - self._began_at > _LONGEST_S

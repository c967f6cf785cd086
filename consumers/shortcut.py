"""The way past the bus for an urgent sample whose decider is in the same process.

Only a copy goes this way. The sample itself follows on the bus, and the decider counts whichever it takes first.
So a copy that is lost or refused costs nothing but time.
"""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from tidebook.consumers.role import Clock
from tidebook.domain.observations import Sample
from tidebook.infra.bus import wire
from tidebook.infra.bus.base import PROBES, Member, Record, partition_of

# A copy overtakes all that is on the bus, such as the reports that would show a restore of the log. So it goes only
# to a decider that has read all that was sent this long ago.
CURRENT_S = 2
_MAX_WAITING = 1000


class Shortcut:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._member: Member | None = None
        self._partitions = 0
        self._copies: deque[Record] = deque(maxlen=_MAX_WAITING)
        # Set while a copy waits, for a decider that is resting between two turns.
        self.offered = asyncio.Event()

    @contextmanager
    def open_to(self, member: Member, partitions: int) -> Iterator[None]:
        """`member` is the decider's, and `partitions` how many the log has."""
        self._member = member
        self._partitions = partitions
        try:
            yield
        finally:
            self._member = None
            self.take()

    def offer(self, sample: Sample) -> bool:
        """Whether the decider will have it in its next turn."""
        member = self._member
        if member is None:
            return False
        number = partition_of(sample.workload, self._partitions)
        now = self._clock()
        is_read_here = number in member.partitions and number not in member.unstarted()
        if not is_read_here or now - member.current_as_of(number) > CURRENT_S:
            return False
        # It is encoded, so that the decider stores exactly what the bus would have brought.
        self._copies.append(Record(PROBES, number, -1, now, wire.encode(sample)))
        self.offered.set()
        member.interrupt()
        return True

    def take(self) -> list[Record]:
        copies = list(self._copies)
        self._copies.clear()
        self.offered.clear()
        return copies

"""The deadlines of one partition's streams, soonest first."""

import heapq
import math

from tidebook.domain.stream import Stream


class Timers:
    def __init__(self) -> None:
        self._heap: list[tuple[float, str]] = []
        # The deadline that counts for each workload. Its other entries in the heap are out of date.
        self._armed: dict[str, float] = {}

    @property
    def next_due(self) -> float | None:
        return self._heap[0][0] if self._heap else None

    def arm(self, stream: Stream) -> None:
        # A deadline that has moved later needs no entry yet: the stream is armed again when the earlier one fires.
        due = stream.deadline
        if due is not None and due < self._armed.get(stream.name, math.inf):
            self._armed[stream.name] = due
            heapq.heappush(self._heap, (due, stream.name))

    def pop_due(self, now: float) -> list[str]:
        """The workloads whose deadline has come. Each is given once, as handling it may arm it for the past again."""
        names = []
        while self._heap and self._heap[0][0] <= now:
            due, name = heapq.heappop(self._heap)
            if self._armed.get(name) == due:
                del self._armed[name]
                names.append(name)
        return names

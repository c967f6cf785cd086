"""The model of one workload's pods, and of the gateway that queues and measures their requests."""

from collections import deque
from heapq import heappop, heappush
from math import inf
from operator import attrgetter

from msgspec import Struct

from tidebook.audit.simulation.outcome import Outcome
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import Sample, rounded
from tidebook.infra.traces.trace import Requests

SOURCE = "gateway"
# More would be a mistake in the settings, and would only fill the memory.
_MAX_PODS = 100_000
_in_flight = attrgetter("in_flight")


class _Pod(Struct, gc=False):
    in_flight: int = 0
    # When the last of its requests ends.
    free_at: float = 0.0


class PodModel:
    """A request goes to the ready pod with the fewest. With no free slot it waits, first come first served."""

    def __init__(self, name: str, requests: Requests, settings: Settings, start_s: float, now: float) -> None:
        self.name, self.settings, self.now, self.outcome = name, settings, now, Outcome()
        self.ready: list[_Pod] = []
        # When each pod that is starting will be ready.
        self.starting: deque[float] = deque()
        # False while the log that is simulated has a gap, whose time counts in no figure.
        self.on_record = True
        self._start_s, self._counted_to = start_s, now
        self._arrivals: list[float] = [*requests.arrivals.tolist(), inf]
        self._durations: list[float] = requests.durations.tolist()
        self._next = 0
        self._waiting: deque[int] = deque()
        self._ends: list[tuple[float, int, _Pod]] = []
        # The period being measured. A request takes its offset from an area as it comes, and adds it as it goes.
        self._since = self._sampled_at = now
        self._area = self._queued_area = 0.0
        self._arrived = self._told_early = self._cold_starts = self._timed_out = self._overflowed = 0

    @property
    def next_arrival(self) -> float:
        return self._arrivals[self._next]

    @property
    def idle(self) -> bool:
        """Whether the period so far has had no request in it."""
        return not (self._ends or self._waiting or self._arrived or self._area)

    @property
    def finished(self) -> bool:
        return not (self._ends or self._waiting) and self.next_arrival == inf

    def run(self, until: float) -> bool:
        """Moves the requests on. Stops early, with True, when one begins to wait with no pod ready."""
        arrivals, ends, waiting, outcome = self._arrivals, self._ends, self._waiting, self.outcome
        while True:
            arrival = arrivals[index := self._next]
            if ends and ends[0][0] <= arrival and ends[0][0] <= until:
                self.now, _, pod = heappop(ends)
                pod.in_flight -= 1
                self._area += self.now - self._since
                if waiting:
                    self._serve_waiting()
            elif arrival > until:
                self.now = until
                return False
            else:
                self.now, self._next = arrival, index + 1
                self._arrived += 1
                outcome.requests += 1
                if not waiting and self.ready and self._serve(index):
                    self._area -= arrival - self._since
                elif self._queue(index):
                    return True

    def scale(self, replicas: int) -> None:
        if replicas > _MAX_PODS:
            raise BadInput(f"These settings ask for {replicas:,} pods of {self.name}, which is too many to simulate.")
        self.count()
        ready, starting, outcome = self.ready, self.starting, self.outcome
        missing = replicas - len(ready) - len(starting)
        outcome.pod_starts += max(0, missing)
        starting += [round(self.now + self._start_s, 3)] * missing
        while starting and len(ready) + len(starting) > replicas:
            starting.pop()
        ready.sort(key=_in_flight, reverse=True)
        while len(ready) > replicas:
            draining = max(0.0, ready.pop().free_at - self.now)
            outcome.pod_seconds += min(draining, self.settings.drain_timeout)
            # It was taken off when the requests began.
            outcome.idle_pod_seconds += draining

    def finish_starting(self, until: float) -> None:
        self.count()
        while self.starting and self.starting[0] <= until:
            self.starting.popleft()
            self.ready.append(_Pod())
        self._serve_waiting()

    def count(self) -> None:
        """Brings the pod-seconds up to now."""
        elapsed, self._counted_to = self.now - self._counted_to, self.now
        if self.on_record:
            self.outcome.pod_seconds += elapsed * (len(self.ready) + len(self.starting))
            self.outcome.idle_pod_seconds += elapsed * len(self.ready)

    def begin_period(self, at: float) -> None:
        """After a time in which nothing was measured."""
        self._since, self._area, self._queued_area = at, 0.0, 0.0

    def first_request(self) -> Sample | None:
        """Tells of a waiting request at once. The next sample leaves it out."""
        if self._told_early:
            return None
        self._told_early = 1
        return self._sample(1.0, 1.0, 1.0)

    def sample(self) -> Sample:
        """The averages over the period, which ends here."""
        if self.idle:
            self._since = self.now
            return self._sample(0.0, 0.0, 0.0)
        self._drop_overdue()
        elapsed, queued = self.now - self._since, len(self._waiting)
        period = max(elapsed, 0.001)
        # Six decimals drop what is left of adding and subtracting offsets.
        concurrency = round((self._area + elapsed * (queued + len(self._ends))) / period - self._told_early, 6)
        sample = self._sample(
            rounded(concurrency),
            rounded(self._arrived / period - self._told_early),
            rounded((self._queued_area + elapsed * queued) / period),
        )
        if 0 < len(self.ready) * self.settings.total < (sample.load(self.settings.metric) or 0.0):
            self.outcome.overloaded_s += elapsed
        sample.timed_out, sample.overflowed = self._timed_out, self._overflowed
        self._arrived = self._told_early = self._timed_out = self._overflowed = 0
        self.begin_period(self.now)
        return sample

    def _sample(self, concurrency: float, rps: float, queued: float) -> Sample:
        # A sample is known by its source and time, so two must not share a millisecond.
        at = self._sampled_at = round(max(self.now, self._sampled_at + 0.001), 3)
        cold_starts, self._cold_starts = self._cold_starts, 0
        return Sample(
            workload=self.name,
            at=at,
            source=SOURCE,
            gateway=True,
            concurrency=concurrency,
            rps=rps,
            queued=queued,
            cold_starts=cold_starts,
        )

    def _serve(self, index: int) -> bool:
        ready, now = self.ready, self.now
        pod = ready[0] if len(ready) == 1 else min(ready, key=_in_flight)
        if 0 < self.settings.container_concurrency <= pod.in_flight:
            return False
        pod.in_flight += 1
        heappush(self._ends, (end := now + self._durations[index], index, pod))
        if end > pod.free_at:
            self.outcome.idle_pod_seconds -= end - max(now, pod.free_at)
            pod.free_at = end
        return True

    def _queue(self, index: int) -> bool:
        self.outcome.cold_starts += not self.ready
        self._cold_starts += not self.ready
        if len(self._waiting) >= self.settings.queue_depth:
            self.outcome.refused += 1
            self._overflowed += 1
            return False
        self._waiting.append(index)
        self._area -= self.now - self._since
        self._queued_area -= self.now - self._since
        return not self.ready and len(self._waiting) == 1

    def _serve_waiting(self) -> None:
        self._drop_overdue()
        while self._waiting and self.ready and self._serve(self._waiting[0]):
            self.outcome.waits.append(self.now - self._arrivals[self._waiting.popleft()])
            self._queued_area += self.now - self._since

    def _drop_overdue(self) -> None:
        timeout = self.settings.queue_timeout
        while self._waiting and (left_at := self._arrivals[self._waiting[0]] + timeout) < self.now:
            self._waiting.popleft()
            self._area += left_at - self._since
            self._queued_area += left_at - self._since
            self._timed_out += 1
            self.outcome.refused += 1
            self.outcome.waits.append(timeout)

"""The model of one workload's pods, and of the gateway that queues and measures their requests."""

from collections import deque
from heapq import heappop, heappush
from math import inf
from operator import attrgetter

from msgspec import Struct

from tidebook.audit.simulation.outcome import Outcome
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.errors import BadInput
from tidebook.domain.meter import LoadMeter
from tidebook.domain.observations import Sample
from tidebook.infra.traces.trace import Requests

SOURCE = "gateway"
# More would be a mistake in the settings, and would only fill the memory.
_MAX_PODS = 100_000
_in_flight = attrgetter("in_flight")


class _Pod(Struct, gc=False):
    in_flight: int = 0
    # When the last of its requests ends.
    free_at: float = 0.0


def capacities(settings: Settings) -> list[tuple[str, float]]:
    """What one pod can take, by each metric of requests that it has a limit for."""
    signals = [signal for signal in settings.all_signals if signal.kind in ("concurrency", "rps")]
    if not signals and settings.container_concurrency:
        return [("concurrency", settings.container_concurrency)]
    return [(signal.metric, settings.for_signal(signal).total) for signal in signals]


class PodModel:
    """A request goes to the least busy ready pod. If no slot is free, it waits, first come first served."""

    def __init__(self, name: str, requests: Requests, settings: Settings, start_s: float, now: float) -> None:
        self.name = name
        self.configure(settings)
        self.now = now
        self.outcome = Outcome()
        self.ready: list[_Pod] = []
        # When each pod that is starting will be ready.
        self.starting: deque[float] = deque()
        # False while the log that is simulated has a gap, whose time counts in no figure.
        self.on_record = True
        # Six decimals drop the noise of floating point, which would otherwise be reported as a load of 0.001.
        self.meter = LoadMeter(now, sampled_at=now, concurrency_decimals=6)
        self.start_s = start_s
        self._counted_to = now
        # A request is known by its index in these two lists.
        self._arrivals: list[float] = [*requests.arrivals.tolist(), inf]
        self._durations: list[float] = requests.durations.tolist()
        self._next = 0
        self._waiting: deque[int] = deque()
        # A heap of the requests in pods, as (when it ends, its index, its pod).
        self._ends: list[tuple[float, int, _Pod]] = []

    def configure(self, settings: Settings) -> None:
        self.settings = settings
        self._capacities = capacities(settings)

    @property
    def next_arrival(self) -> float:
        return self._arrivals[self._next]

    @property
    def idle(self) -> bool:
        return not self.meter.has_load

    @property
    def finished(self) -> bool:
        return not (self._ends or self._waiting) and self.next_arrival == inf

    def run(self, until: float) -> bool:
        """Moves the requests on. Stops early, with True, when one begins to wait with no pod ready."""
        arrivals, ends, waiting = self._arrivals, self._ends, self._waiting
        began_at = self.now
        first_index = self._next
        needs_pod = False
        # The requests that enter and leave pods are counted together at the end, since a call of the meter for
        # each would slow a busy workload by a third. These are their net number, and the signed sum of their times.
        forwarded = 0
        offsets_s = 0.0
        while not needs_pod:
            index = self._next
            arrival = arrivals[index]
            if ends and ends[0][0] <= arrival and ends[0][0] <= until:
                self.now, _, pod = heappop(ends)
                pod.in_flight -= 1
                forwarded -= 1
                offsets_s -= self.now - began_at
                if waiting:
                    self._serve_waiting()
            elif arrival > until:
                self.now = until
                break
            else:
                self.now = arrival
                self._next = index + 1
                if not waiting and self.ready and self._serve(index):
                    forwarded += 1
                    offsets_s += arrival - began_at
                else:
                    needs_pod = self._queue(index)
        if self._next != first_index:
            self.outcome.requests += self._next - first_index
            self.meter.arrived += self._next - first_index
        if forwarded or offsets_s:
            self.meter.count(self.now, 0, forwarded)
            self.meter.correct(0.0, forwarded * (self.now - began_at) - offsets_s)
        return needs_pod

    def scale(self, replicas: int) -> None:
        if replicas > _MAX_PODS:
            raise BadInput(f"These settings ask for {replicas:,} pods of {self.name}, which is too many to simulate.")
        self.count()
        ready, starting, outcome = self.ready, self.starting, self.outcome
        missing = replicas - len(ready) - len(starting)
        outcome.pod_starts += max(0, missing)
        starting += [round(self.now + self.start_s, 3)] * missing
        while starting and len(ready) + len(starting) > replicas:
            starting.pop()
        ready.sort(key=_in_flight, reverse=True)
        while len(ready) > replicas:
            draining = max(0.0, ready.pop().free_at - self.now)
            outcome.pod_seconds += min(draining, self.settings.drain_timeout)
            # `_serve` took this time off the idle time in advance, and `count` will no longer add it.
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

    def first_request(self) -> Sample | None:
        return self.meter.early_sample(self.now, self.name, SOURCE)

    def sample(self) -> Sample:
        """The averages over the period, which ends here."""
        meter = self.meter
        if not meter.has_load:
            return meter.end_period(self.now, self.name, SOURCE)
        if self._waiting:
            self._drop_overdue()
        meter.count(self.now)
        period_s = meter.period_s
        sample = meter.end_period(self.now, self.name, SOURCE)
        meter.move_refusals_to(sample)
        for metric, total in self._capacities:
            if 0 < len(self.ready) * total < (sample.load(metric) or 0.0):
                self.outcome.overloaded_s += period_s
                break
        return sample

    def _serve(self, index: int) -> bool:
        ready, now = self.ready, self.now
        pod = ready[0] if len(ready) == 1 else min(ready, key=_in_flight)
        if 0 < self.settings.container_concurrency <= pod.in_flight:
            return False
        pod.in_flight += 1
        end = now + self._durations[index]
        heappush(self._ends, (end, index, pod))
        if end > pod.free_at:
            self.outcome.idle_pod_seconds -= end - max(now, pod.free_at)
            pod.free_at = end
        return True

    def _queue(self, index: int) -> bool:
        """Returns whether the request is the first to wait with no pod ready."""
        if not self.ready:
            self.outcome.cold_starts += 1
            self.meter.cold_starts += 1
        if len(self._waiting) >= self.settings.queue_depth:
            self.outcome.refused += 1
            self.meter.overflowed += 1
            return False
        self._waiting.append(index)
        self.meter.count(self.now, queued=1)
        return not self.ready and len(self._waiting) == 1

    def _serve_waiting(self) -> None:
        self._drop_overdue()
        while self._waiting and self.ready and self._serve(self._waiting[0]):
            self.outcome.waits.append(self.now - self._arrivals[self._waiting.popleft()])
            self.meter.count(self.now, queued=-1, forwarded=1)

    def _drop_overdue(self) -> None:
        timeout_s = self.settings.queue_timeout
        while self._waiting:
            left_at = self._arrivals[self._waiting[0]] + timeout_s
            if left_at >= self.now:
                return
            self._waiting.popleft()
            self.meter.count(self.now, queued=-1)
            self.meter.correct(queued_s=left_at - self.now)
            self.meter.timed_out += 1
            self.outcome.refused += 1
            self.outcome.waits.append(timeout_s)

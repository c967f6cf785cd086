"""A workload's pods, as the policies see them. Each is ready a fixed time after it is ordered."""

from collections import deque
from math import inf

from tidebook.audit.simulation.outcome import Count
from tidebook.domain.autoscaler.scaler import UNKNOWN
from tidebook.domain.autoscaler.settings import Settings


class Pods:
    """It is the `Workload` that the signals read."""

    reads_backlog = is_shadow = False
    scheduled = 0
    is_adopted = True

    def __init__(self, settings: Settings, start_s: float, now: float, ready: int) -> None:
        self.settings = settings
        self.may_sleep = settings.enable_scale_to_zero and not settings.min_scale
        self.start_s = start_s
        self.replicas = self.ready = ready
        self.desired = UNKNOWN
        # A policy knows it only once a pod has started.
        self.start_time = 0.0
        self.counts = [Count(now, ready, ready)]
        # When the next pods will be ready.
        self.ready_at = inf
        self._starting: deque[tuple[float, int]] = deque()

    def scale(self, replicas: int, now: float) -> None:
        """Pods that are still starting are the first to go."""
        starting = self._starting
        if replicas > self.replicas:
            starting.append((now + self.start_s, replicas - self.replicas))
        surplus = self.replicas - replicas
        while surplus > 0 and starting:
            ready_at, count = starting.pop()
            if count > surplus:
                starting.append((ready_at, count - surplus))
            surplus -= count
        self.replicas, self.ready = replicas, min(self.ready, replicas)
        self._note(now)

    def finish_starting(self) -> None:
        """Call it once `ready_at` has come."""
        at, count = self._starting.popleft()
        self.ready += count
        self.start_time = self.start_s
        self._note(at)

    def _note(self, now: float) -> None:
        self.ready_at = self._starting[0][0] if self._starting else inf
        self.counts.append(Count(now, self.replicas, self.ready))

"""The load of a busy fleet: how many pods each workload needs, and how that changes."""

import itertools
import random
from collections import deque
from collections.abc import Iterator

# The default target concurrency of 100, at the default utilization of 70 %.
LOAD_OF_A_POD = 70
NOISE = 0.3
MANY_PODS = 10
# A tenfold step from the load of one pod.
SURGE = 690
# Each workload's count changes this often, on average. So a twentieth of them change each minute.
CHANGE_EVERY_S = 20 * 60
# A new load crosses the threshold after half of the 60 s window. A panic can hold a count up for a whole one.
FOLLOW_S = 70


def load_for(pods: int) -> float:
    """Halfway between two thresholds, so that noise changes only a count of many pods, and that seldom."""
    return LOAD_OF_A_POD * (pods - 0.5) if pods else 0.0


def noisy(load: float) -> float:
    return load * (1 - NOISE + 2 * NOISE * random.random())


def first_counts(names: list[str]) -> dict[str, int]:
    """One workload in 25 has many pods. Of the others, a quarter have two and the rest one."""
    counts = {}
    for number, name in enumerate(names):
        if number % 25 == 24:
            counts[name] = MANY_PODS
        else:
            counts[name] = 2 if number % 4 == 1 else 1
    return counts


def changes(counts: dict[str, int]) -> Iterator[tuple[str, int]]:
    """Workloads with the count that each needs next: in turn, one goes from one pod to two, and another back."""
    having = {pods: deque(name for name in counts if counts[name] == pods) for pods in (1, 2)}
    for before, after in itertools.cycle([(1, 2), (2, 1)]):
        name = having[before].popleft()
        having[after].append(name)
        yield name, after


class Following:
    """Whether an autoscaler gave each workload the count that its new load needs, in time."""

    def __init__(self) -> None:
        self.delays: list[float] = []
        self._awaited: dict[str, tuple[float, int]] = {}
        self._too_late = 0

    def expect(self, name: str, count: int, now: float) -> None:
        if name in self._awaited:
            self._too_late += 1
        self._awaited[name] = now, count

    def saw(self, name: str, count: int, now: float) -> None:
        since, expected = self._awaited.get(name, (now, None))
        if count != expected:
            return
        del self._awaited[name]
        if now - since <= FOLLOW_S:
            self.delays.append(now - since)
        else:
            self._too_late += 1

    def share(self, now: float) -> float:
        """Changes that may yet be followed in time are left out. With none to judge, nothing is shown: it is 0."""
        overdue = sum(now - since > FOLLOW_S for since, _ in self._awaited.values())
        return len(self.delays) / max(1, len(self.delays) + self._too_late + overdue)

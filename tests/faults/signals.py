"""The worker's signals, as the real poller finds them: a broker's lag, and its pods' CPU."""

import asyncio
import math

from tests.faults.workloads import BACKLOG_TARGET, PARTITIONS
from tidebook.infra.signals.reading import NoData, Reading

# One of the backlogs calls for more pods than there are partitions, and the highest CPU for more than any backlog.
VALUES = {"backlog": (0, 0, 5, 25, 90), "cpu": (0.1, 0.1, 1.5, 4.5)}


class Signals:
    def __init__(self, dice):
        self._dice = dice
        self._loop = asyncio.get_running_loop()
        self.values = {"backlog": 0, "cpu": 0.1}
        # For each signal: how its source is failing, and until when.
        self._outages = {}

    def change(self):
        name = self._dice.choice(list(VALUES))
        self.values[name] = self._dice.choice([value for value in VALUES[name] if value != self.values[name]])
        # With no pod, there would be no CPU to see.
        if self.values["cpu"] > 1 and not self.values["backlog"]:
            self.values["backlog"] = 5

    def fail(self):
        how = self._dice.choice(["refuses", "hangs", "partial"])
        self._outages[self._dice.choice(list(VALUES))] = how, self._loop.now + self._dice.uniform(2, 20)

    def heal(self):
        self._outages.clear()

    @property
    def wanted(self):
        """The count that the values call for, or None while one of them cannot be read."""
        if any(self._loop.now < until for _, until in self._outages.values()):
            return None
        for_backlog = min(math.ceil(self.values["backlog"] / BACKLOG_TARGET), PARTITIONS)
        return max(for_backlog, math.ceil(self.values["cpu"])) if for_backlog else 0

    async def read(self, workload, signal):
        how, until = self._outages.get(signal.name, ("", 0))
        failing = how if self._loop.now < until else ""
        await asyncio.sleep(until - self._loop.now if failing == "hangs" else 0.003)
        if failing == "refuses":
            raise NoData("refused")
        if failing == "partial":
            return Reading(0.0, partial=True, problem="a part does not answer", most_pods=_most_pods(signal))
        return Reading(self.values[signal.name], most_pods=_most_pods(signal))

    async def aclose(self):
        pass


def _most_pods(signal):
    return PARTITIONS if signal.kind == "lag" else None

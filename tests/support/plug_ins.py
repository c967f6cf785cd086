"""Policies as their users would write them."""

import math

from tidebook.domain.autoscaler.policy import Advice, Band, Policy


class Spare(Policy):
    """One pod more than the latest load needs."""

    loads: dict[str, float] = {}

    @classmethod
    def start(cls, workload, now):
        return cls()

    def record(self, sample, workload, now):
        self.loads[sample.source] = sample.load(workload.settings.metric)
        return workload.desired <= 0

    def advise(self, workload, now):
        load = sum(self.loads.values())
        pods = math.ceil(load / workload.settings.target) + 1 if load > 0 else 0
        return Advice(
            at=now,
            desired=pods,
            reason="one_spare_pod",
            observed_stable=load,
            observed_panic=load,
            ready=workload.ready,
            settled=not pods,
        )


class Banded(Spare):
    """With the band that docs/guides/own-policy.md shows."""

    def band(self, workload, load, now):
        if load != sum(self.loads.values()):
            # It still counts a source that has stopped.
            return None
        target = workload.settings.target
        needed = math.ceil(load / target)
        return Band((needed - 1) * target + 0.001, needed * target - 0.001) if needed else Band(0, 0)


class Lingering(Policy):
    """Keeps a pod until it has had 45 samples of no load in a row. It has only what release 0.1.0 offered."""

    quiet: int = 45
    sampled_at: float = 0.0

    @classmethod
    def start(cls, workload, now):
        return cls()

    def record(self, sample, workload, now):
        self.quiet = 0 if sample.concurrency else self.quiet + 1
        self.sampled_at = sample.at
        return workload.desired <= 0

    def advise(self, workload, now):
        pods = int(self.quiet < 45)
        loads = {"observed_stable": float(self.quiet), "observed_panic": 0.0}
        return Advice(at=now, desired=pods, reason="lingering", ready=workload.ready, settled=not pods, **loads)

    def steady_until(self, workload, now):
        return self.sampled_at + 45 - self.quiet

    def rest(self, workload, at):
        self.quiet += round(at - self.sampled_at)
        self.sampled_at = at

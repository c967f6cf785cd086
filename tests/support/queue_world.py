"""A queue and its workers, item by item, as the truth that a what-if is held to. It shares no code with the model."""

import math
from collections import deque
from random import Random

from tests.support.world import START

STEP_S = 0.25
LAG = {"source": "broker", "group": "mailers", "topics": ["mail"]}

# Arrivals a second, by the time since the start.
SHAPES = {
    "bursts": lambda at: 150 if at % 200 < 20 and at < 500 else 0,
    "steady": lambda at: 25 if at < 500 else 0,
    "wave": lambda at: 30 - 30 * math.cos(at / 40) if at < 500 else 0,
    "one batch": lambda at: 3000 if 10 <= at < 12 else 0,
    "trickle and a burst": lambda at: 200 if 300 <= at < 315 else 0.3 * (at < 500),
}


class Worker:
    def __init__(self, ready_at, works_from):
        self.ready_at, self.free_at = ready_at, works_from


class QueueWorld:
    """Items take 0.1 s each, give or take half. One leaves the backlog at the first commit after it is done."""

    def __init__(self, world, shape, signal="backlog", join_s=3.0, commit_s=1.0, most_pods=None, period=2, seed=1):
        self.world, self.shape, self.signal = world, shape, signal
        self.join_s, self.commit_s, self.most_pods, self.period = join_s, commit_s, most_pods, period
        self.arrivals, self.durations = Random(seed), Random(seed + 1)
        self.waiting, self.taken, self.workers = deque(), [], []
        self.arrived = self.peak = 0
        self.pod_seconds = self.item_seconds = 0.0
        self.next_arrival = self.arrivals.expovariate(1)

    @property
    def backlog(self):
        return len(self.waiting) + len(self.taken)

    @property
    def mean_wait_s(self):
        return self.item_seconds / self.arrived

    def run(self, seconds):
        for _ in range(round(seconds / STEP_S)):
            self.pod_seconds += STEP_S * self.world.replicas
            self.world.wait(STEP_S)
            self.step(self.world.now - START)
        return self

    def run_until_asleep(self, seconds=600):
        self.run(seconds)
        while self.world.replicas or self.backlog:
            self.run(10)
        return self

    def step(self, at):
        self.next_arrival -= self.shape(at) * STEP_S
        while self.next_arrival < 0:
            self.next_arrival += self.arrivals.expovariate(1)
            self.waiting.append(at)
            self.arrived += 1
        for worker in self.workers[: self.most_pods]:
            worker.free_at = max(worker.free_at, at - STEP_S)
            while self.waiting and worker.free_at < at:
                worker.free_at += self.durations.uniform(0.05, 0.15)
                self.waiting.popleft()
                self.taken.append(worker.free_at)
        if at % self.commit_s == 0:
            self.taken = [done_at for done_at in self.taken if done_at > at]
        self.peak = max(self.peak, self.backlog)
        self.item_seconds += STEP_S * self.backlog
        if at % self.period == STEP_S:
            self.report(at)
        self.scale(at)

    def report(self, at):
        self.world.read(self.signal, self.backlog, arrived=self.arrived, most_pods=self.most_pods)

    def scale(self, at):
        world = self.world
        del self.workers[world.replicas :]
        self.workers += [Worker(at + 1, at + 1 + self.join_s) for _ in range(world.replicas - len(self.workers))]
        ready = sum(worker.ready_at <= at for worker in self.workers)
        if ready != world.most_ready:
            world.most_ready = ready
            world.report_pods()

"""Requests for the simulator, and logs that it wrote."""

from contextlib import closing

import numpy as np

from tidebook.app.cli.options import open_log
from tidebook.app.cli.simulated_log import simulate_into
from tidebook.domain.autoscaler.setting_keys import parse
from tidebook.infra.store.database import Database
from tidebook.infra.traces.trace import ORIGIN, Requests, Trace, WorkloadTrace

NAME = "shop/cart"


def requests(times, duration=0.1):
    arrivals = np.round(ORIGIN + np.array(times, dtype=float), 3)
    return Requests(arrivals, np.zeros(len(arrivals)) + duration)


def bursts(seed, count=12, most=150):
    """Lone requests and crowds, short and long, with silences on both sides of a stable window."""
    random, times, durations, at = np.random.default_rng(seed), [], [], 0.0
    for _ in range(count):
        size, length = random.choice([1, 1, 3, most]), random.choice([1, 10, 30])
        times += [*np.sort(at + random.uniform(0, length, size))]
        durations += [*random.exponential(random.choice([0.01, 0.3, 3]), size)]
        at += length + random.choice([3, 20, 58, 62, 200])
    return requests(times, np.array(durations))


def trace(of):
    return Trace("Timestamps", ORIGIN, float(of.arrivals[-1]), [WorkloadTrace(NAME, *of)], [])


def logged(url, of, settings, pod_start_s=2.0):
    """Opens the log of that simulation."""
    with closing(Database(str(url))) as database:
        database.upgrade()
    simulate_into(str(url), trace(of), parse(settings), 1, pod_start_s, 1, lambda _: None)
    return open_log(str(url))

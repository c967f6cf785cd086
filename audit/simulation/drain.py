"""How a workload's pods drain its backlog, fitted from the record.

The recorded arrivals and pods are run through the model, with many rates and delays. Those that come closest to the
recorded backlog win. Times with no backlog fit any rate that keeps up, so only the times with one decide.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tidebook.audit.simulation.outcome import Count
from tidebook.infra.traces.trace import Floats

_DELAYS_S = 0, 0.5, 1, 1.5, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 25, 30, 45, 60, 90, 120
_LINGERS_S = 0, 0.1, 0.25, 0.5, 1, 1.5, 2.5, 4, 6, 10, 20, 40
# The latest so many samples with load are enough, and bound the work.
_MOST_SAMPLES, _MOST_STRETCHES = 3000, 10
# The rate is looked for from a tenth to a thousand times the mean over all pods, idle ones too.
_RATE_RANGE = 0.1, 1000
_RATE_STEPS, _RATE_ROUNDS = 9, 6
# A longer delay or a higher rate must fit this much better to be believed.
_CLEARLY = 0.99
_MOST_PODS = 100_000


class Stretch(NamedTuple):
    """A backlog's samples with no gap in the log between them."""

    times: Floats
    values: Floats
    # A running total.
    arrived: Floats


class Drain(NamedTuple):
    # What one pod takes from the backlog in a second. Zero if no pod is on record as taking anything.
    rate: float
    # From a pod's being ready until it begins.
    delay_s: float = 0.0
    # How long an item still counts once a pod has taken it, as until its offset is committed.
    linger_s: float = 0.0
    # Any more pods have nothing to do.
    most_pods: int = _MOST_PODS
    # Whether the record rules out a much higher rate. It does not if the pods always kept up.
    is_measured: bool = False
    # The distance from the recorded backlog, as a share of it.
    misfit: float = 0.0


def fit(stretches: Sequence[Stretch], counts: Sequence[Count], most_pods: int, target: float) -> Drain:
    most_pods = most_pods or _MOST_PODS
    stretches = _with_load(stretches)
    begins, ends = _lives(counts, most_pods)

    def worked(delay_s: float) -> list[Floats]:
        return [_pod_seconds(begins + delay_s, ends, stretch.times) for stretch in stretches]

    drained = sum(np.ptp(stretch.arrived - stretch.values) for stretch in stretches)
    pod_seconds = sum(seconds[-1] for seconds in worked(0))
    if drained <= 0 or pod_seconds <= 0:
        return Drain(0.0, most_pods=most_pods)
    best, least = Drain(0.0), np.inf
    for delay_s in _DELAYS_S:
        seconds = worked(delay_s)
        for linger_s in _LINGERS_S:
            error, rate = _best_rate(stretches, seconds, linger_s, drained / pod_seconds)
            if error < _CLEARLY * least:
                best, least = Drain(rate, delay_s, linger_s, most_pods), error
    # A backlog far below the target is mostly noise, and decides nothing.
    size = sum(np.maximum(values, target)[values > 0].sum() for _, values, _ in stretches) or target
    (if_faster,) = _errors(stretches, worked(best.delay_s), best.linger_s, np.array([1.5 * best.rate]))
    return best._replace(is_measured=bool(if_faster > 1.2 * least + 0.02 * size), misfit=float(least / size))


def _with_load(stretches: Sequence[Stretch]) -> list[Stretch]:
    """The latest samples, less those in the middle of a time with no load."""
    found: list[Stretch] = []
    room = _MOST_SAMPLES
    for stretch in reversed(stretches):
        loaded = (stretch.values > 0) | (np.diff(stretch.arrived, prepend=stretch.arrived[0]) > 0)
        kept = np.flatnonzero(loaded | np.roll(loaded, 1) | np.roll(loaded, -1))[-room:]
        if len(kept) > 1:
            found.append(Stretch(*(column[kept] for column in stretch)))
            room -= len(kept)
        if not room or len(found) == _MOST_STRETCHES:
            break
    return found


def _lives(counts: Sequence[Count], most_pods: int) -> tuple[Floats, Floats]:
    """When each useful pod became ready, and when it went. The newest go first."""
    long_s = 1e5
    running = [counts[0].at - long_s] * min(counts[0].ready, most_pods)
    lives = []
    for at, _, ready in counts:
        useful = min(ready, most_pods)
        lives += [(began, at) for began in running[useful:]]
        running = running[:useful] + [at] * (useful - len(running))
    lives += [(began, np.inf) for began in running]
    begins, ends = np.array(lives).reshape(-1, 2).T
    return begins, ends


def _pod_seconds(begins: Floats, ends: Floats, times: Floats) -> Floats:
    """The seconds that pods have worked from the first of the times to each."""
    works = begins < ends
    edges = np.clip(np.concatenate([times[:1], begins[works], ends[works], times[-1:]]), times[0], times[-1])
    steps = np.concatenate([[0], np.ones(works.sum()), -np.ones(works.sum()), [0]])
    order = np.argsort(edges, kind="stable")
    seconds = np.cumsum(np.cumsum(steps[order])[:-1] * np.diff(edges[order]))
    return np.array(np.interp(times, edges[order], np.concatenate([[0.0], seconds])))


def _best_rate(
    stretches: Sequence[Stretch], worked: Sequence[Floats], linger_s: float, mean: float
) -> tuple[float, float]:
    """The least error, and its rate. Of rates that fit alike it takes the lowest, which promises least."""
    low, high = (mean * factor for factor in _RATE_RANGE)
    for _ in range(_RATE_ROUNDS):
        rates = low * (high / low) ** np.linspace(0, 1, _RATE_STEPS)
        errors = _errors(stretches, worked, linger_s, rates)
        index = int(np.argmax(_CLEARLY * errors <= errors.min()))
        low, high = rates[max(index - 1, 0)], rates[min(index + 1, _RATE_STEPS - 1)]
    return float(errors[index]), float(rates[index])


def _errors(stretches: Sequence[Stretch], worked: Sequence[Floats], linger_s: float, rates: Floats) -> Floats:
    """How far the model is from the recorded values, at each of these rates."""
    errors = np.zeros(len(rates))
    for (times, values, arrived), seconds in zip(stretches, worked, strict=True):
        total = values[0] + arrived - arrived[0]
        capacity = np.outer(rates, seconds)
        # Capacity that finds the backlog empty is lost (Lindley's recursion).
        taken = capacity + np.minimum(np.minimum.accumulate(total - capacity, axis=1), 0)
        gone = [np.interp(times - linger_s, times, row) for row in taken]
        errors += np.abs(total - values - gone).sum(axis=1)
    return errors

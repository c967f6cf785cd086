"""How a workload's pods drain its backlog, fitted from the record.

The recorded arrivals and pods are run through the model, with many rates and delays. Those that come closest to the
recorded backlog win. Times with no backlog fit any rate that keeps up, so only the times with one decide.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tidebook.audit.simulation.arrivals import Stretch, bursts
from tidebook.audit.simulation.outcome import Count
from tidebook.infra.traces.trace import Floats

_DELAYS_S = 0, 0.5, 1, 1.5, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 25, 30, 45, 60, 90, 120
# A pod may also begin before it is seen to be ready, by these shares of its time to start.
_HEAD_STARTS = 0.25, 0.5, 0.75, 0.9
_LINGERS_S = 0, 0.1, 0.25, 0.5, 1, 1.5, 2.5, 4, 6, 10, 20, 40
# The latest so many samples with load are enough, and bound the work.
_MOST_SAMPLES, _MOST_STRETCHES = 3000, 10
# The rate is looked for from a tenth to a thousand times the mean over all pods, idle ones too.
_RATE_RANGE = 0.1, 1000
_RATE_STEPS, _RATE_ROUNDS = 9, 6
# A higher rate must fit this much better to be believed.
_CLEARLY = 0.99
# However well the model fits, a sample is taken to be uncertain by this share of what is drained between two.
_LEAST_NOISE = 0.1
# A rate counts as measured if the record pins it down to within this factor, with so many periods of backlog.
_UNSURE, _FEWEST_BEHIND = 1.5, 5
_MOST_PODS = 100_000


class _Observed(NamedTuple):
    """One stretch, made ready for many rates."""

    times: Floats
    values: Floats
    # All that has been in the backlog so far.
    total: Floats
    # Of the period before each sample: the seconds that pods worked, and the most that there was for them to take.
    pod_seconds: Floats
    available: Floats


class _Fit(NamedTuple):
    rate: float
    delay_s: float
    linger_s: float
    error: float


class Drain(NamedTuple):
    # What one pod takes from the backlog in a second. Zero if no pod is on record as taking anything.
    rate: float
    # From a pod's being ready until it begins. It is negative if it begins before.
    delay_s: float = 0.0
    # How long an item still counts once a pod has taken it, as until its offset is committed.
    linger_s: float = 0.0
    # Any more pods have nothing to do.
    most_pods: int = _MOST_PODS
    # Whether the record rules out a very different rate. It does not if the pods nearly always kept up.
    is_measured: bool = False
    # The distance from the recorded backlog, as a share of it.
    misfit: float = 0.0


def fit(stretches: Sequence[Stretch], counts: Sequence[Count], start_s: float, most_pods: int, target: float) -> Drain:
    has_partitions, most_pods = most_pods > 0, most_pods or _MOST_PODS
    stretches = _with_load(stretches)
    begins, ends = _lives(counts, most_pods)

    def observed(delay_s: float) -> list[_Observed]:
        return [_observed(stretch, begins + delay_s, ends, has_partitions) for stretch in stretches]

    drained = sum(np.ptp(stretch.arrived - stretch.values) for stretch in stretches)
    pod_seconds = sum(_pod_seconds(begins, ends, stretch.times)[-1] for stretch in stretches)
    if drained <= 0 or pod_seconds <= 0:
        return Drain(0.0, most_pods=most_pods)
    fits = []
    for delay_s in sorted({*_DELAYS_S, *(round(-share * start_s, 1) for share in _HEAD_STARTS)}):
        record = observed(delay_s)
        for linger_s in _LINGERS_S:
            error, rate = _best_rate(record, linger_s, drained / pod_seconds)
            fits.append(_Fit(rate, delay_s, linger_s, error))
    values = np.concatenate([stretch.values[1:] for stretch in stretches])
    added = np.concatenate([np.diff(stretch.arrived) for stretch in stretches])
    taken = np.concatenate([np.diff(stretch.arrived - stretch.values) for stretch in stretches])
    least = min(each.error for each in fits)
    low, middle, high = _likely_rates(fits, max(least, _LEAST_NOISE * drained) / max((taken > 0).sum(), 1))
    near = (each for each in fits if _CLEARLY * middle <= each.rate <= middle / _CLEARLY)
    best = min(near, key=lambda each: (round(each.error, 6), abs(each.delay_s), each.linger_s))
    # A backlog far below the target is mostly noise, and decides nothing.
    size = np.maximum(values, target)[(values > 0) | (added > 0)].sum() or target
    (if_faster,) = _errors(observed(best.delay_s), best.linger_s, np.array([_UNSURE * best.rate]))
    # A backlog with more in it than has just been added was never empty in that period.
    was_behind = ((values > added) & (taken > 0)).sum() >= _FEWEST_BEHIND
    is_measured = was_behind and high < _UNSURE * low and if_faster > 1.2 * least + 0.02 * size
    return Drain(best.rate, best.delay_s, best.linger_s, most_pods, bool(is_measured), float(best.error / size))


def _likely_rates(fits: Sequence[_Fit], noise: float) -> list[float]:
    """The 10th, 50th and 90th percentile of the rate, with each fit weighed by how good it is.

    In a short record, a fast pod that begins late fits as well as a slow one that begins early. The least error would
    then pick an extreme by chance.
    """
    ordered = sorted(fits)
    errors = np.array([each.error for each in ordered])
    weights = np.cumsum(np.exp((errors.min() - errors) / noise))
    return [ordered[index].rate for index in np.searchsorted(weights, np.array([0.1, 0.5, 0.9]) * weights[-1])]


def capacity(drain: Drain, counts: Sequence[Count], times: Floats) -> Floats:
    """What these pods could take between each two of the times."""
    begins, ends = _lives(counts, drain.most_pods)
    return drain.rate * np.diff(_pod_seconds(begins + drain.delay_s, ends, times))


def _observed(stretch: Stretch, begins: Floats, ends: Floats, has_partitions: bool) -> _Observed:
    """Some periods show only that the pods are at least so fast, as they may have had no work for a part of it.

    They may have idled until a burst came. And near a backlog's end, some partitions are empty before the others.
    """
    times, values, arrived = stretch
    total = values[0] + arrived - arrived[0]
    added, taken = np.diff(total, prepend=total[0]), np.diff(total - values, prepend=0)
    has_burst = np.concatenate([[False], bursts(stretch) > 0])
    is_ending = has_partitions & (added < values) & (values < taken)
    available = np.where(has_burst | is_ending, taken, np.inf)
    return _Observed(times, values, total, np.diff(_pod_seconds(begins, ends, times), prepend=0), available)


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


def _best_rate(record: Sequence[_Observed], linger_s: float, mean: float) -> tuple[float, float]:
    """The least error, and its rate. Of rates that fit alike it takes the lowest, which promises least."""
    low, high = (mean * factor for factor in _RATE_RANGE)
    for _ in range(_RATE_ROUNDS):
        rates = low * (high / low) ** np.linspace(0, 1, _RATE_STEPS)
        errors = _errors(record, linger_s, rates)
        index = int(np.argmax(_CLEARLY * errors <= errors.min()))
        low, high = rates[max(index - 1, 0)], rates[min(index + 1, _RATE_STEPS - 1)]
    return float(errors[index]), float(rates[index])


def _errors(record: Sequence[_Observed], linger_s: float, rates: Floats) -> Floats:
    """How far the model is from the recorded values, at each of these rates."""
    errors = np.zeros(len(rates))
    for times, values, total, pod_seconds, available in record:
        most = np.minimum(np.outer(rates, pod_seconds), available).cumsum(axis=1)
        # Capacity that finds the backlog empty is lost (Lindley's recursion).
        taken = most + np.minimum(np.minimum.accumulate(total - most, axis=1), 0)
        gone = [np.interp(times - linger_s, times, row) for row in taken]
        errors += np.abs(total - values - gone).sum(axis=1)
    return errors

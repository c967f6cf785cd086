"""When a backlog's items came. Its samples say only how many did between one and the next."""

from typing import NamedTuple

import numpy as np

from tidebook.infra.traces.trace import Floats

# Arrivals at over this many times the rate before and after them are taken to have come at one moment.
_BURST = 3
_INSTANT_S = 0.0002


class Stretch(NamedTuple):
    """A backlog's samples with no gap in the log between them."""

    times: Floats
    values: Floats
    # A running total.
    arrived: Floats


class Inflow(NamedTuple):
    """The arrivals of one stretch, which come evenly between each two of these times."""

    times: Floats
    arrived: Floats
    # The backlog at the first of the times.
    first_value: float


def bursts(stretch: Stretch) -> Floats:
    """How many items came at one moment, between each two samples."""
    lengths = np.diff(stretch.times)
    rates = np.diff(stretch.arrived) / lengths
    padded = np.pad(rates, 1)
    around = np.maximum(padded[:-2], padded[2:])
    return np.array(np.where(rates > _BURST * around, (rates - around) * lengths, 0.0))


def inflow(stretch: Stretch, capacity: Floats, linger_s: float) -> Inflow:
    """`capacity` is what the recorded pods could have taken between each two samples.

    Spread evenly, a burst would give idle pods a whole period's start on it, and the next poll would find too little.
    If pods were idle before it, what they had taken by the next sample says how long they had had. If not, it goes in
    the middle.
    """
    times, values, arrived = stretch
    lengths, added, burst = np.diff(times), np.diff(arrived), bursts(stretch)
    steady = added - burst
    had_room = capacity > values[:-1] + steady
    taken = np.maximum(burst - values[1:], 0)
    # The share of the period that followed the burst.
    after = np.clip(taken / np.where(had_room, capacity - steady, np.inf) + linger_s / lengths * (taken > 0), 0, 1)
    # If all of it had gone by then, it may have come at any earlier time too.
    after = np.where(values[1:] > 0, after, (after + 1) / 2)
    after = np.where(had_room, after, 0.5)

    at = times[:-1] + _INSTANT_S + (1 - after) * (lengths - 3 * _INSTANT_S)
    before = arrived[:-1] + (1 - after) * steady
    came = burst > 0
    all_times = np.concatenate([times, at[came], at[came] + _INSTANT_S])
    all_arrived = np.concatenate([arrived, before[came], (before + burst)[came]])
    order = np.argsort(all_times)
    return Inflow(all_times[order], all_arrived[order], float(values[0]))

"""One HPA in a closed loop on recorded metrics. The policy `hpa` decides, at those syncs that may change anything."""

from collections.abc import Sequence
from math import ceil, inf

import numpy as np

from tidebook.audit.simulation.outcome import Count
from tidebook.audit.simulation.rates.pods import Pods
from tidebook.domain.autoscaler.events import SignalCount
from tidebook.domain.autoscaler.hpa import Syncs, bounds_of
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.autoscaler.signal import Signal
from tidebook.domain.hpa.arithmetic import propose
from tidebook.domain.hpa.state import rules_of
from tidebook.infra.traces.trace import Floats


def simulate_hpa(
    settings: Settings, edges: Floats, loads: Sequence[Floats], pod_start_s: float, ready: int, skips: bool = True
) -> list[Count]:
    """`loads` has each signal's value in each step. Where any is NaN, the count is held."""
    hpa, signals = rules_of(settings), settings.all_signals
    period_s = hpa.sync_period
    pods = Pods(settings, pod_start_s, float(edges[0]), ready)
    syncs = Syncs.start(ready, float(edges[0]))
    # What counts for a band is the signal that is furthest above its target.
    wanted = np.max([load / signal.target for signal, load in zip(signals, loads, strict=True)], axis=0)
    known = np.flatnonzero(~np.isnan(wanted))
    rows = zip(edges[known].tolist(), edges[known + 1].tolist(), wanted[known].tolist(), known.tolist(), strict=True)
    columns = [load.tolist() for load in loads]
    low = high = 0.0
    # The proposal that every sync since the last has repeated, and when the last of those was.
    standing: int | None = None
    stood_at = 0.0
    for now, end, pods_wanted, step in rows:
        if low < pods_wanted <= high:
            stood_at = end - period_s
            continue
        values = [column[step] for column in columns]
        while now < end:
            if standing is not None:
                syncs.repeat(standing, hpa, stood_at)
            while pods.ready_at <= now:
                pods.finish_starting()
            asks = [_ask(signal, value, pods) for signal, value in zip(signals, values, strict=True)]
            result = syncs.decide(asks, pods, hpa, now)
            low = high = 0.0
            following = now + period_s
            if result.count != pods.replicas:
                pods.scale(result.count, now)
            elif skips and result.reason not in ("scale_up_policies", "scale_down_policies", "scale_up_delay"):
                changes_at = min(end, pods.ready_at, syncs.expires_at(result.count, hpa))
                following = now + period_s * max(1, ceil((changes_at - now) / period_s))
                if pods.ready == pods.replicas and result.reason in ("metric", "tolerance", "min_scale", "max_scale"):
                    low, high = _band(settings, pods.replicas)
            standing, stood_at, now = result.proposal, following - period_s, following
    while pods.ready_at < inf:
        pods.finish_starting()
    return pods.counts


def _ask(signal: Signal, total: float, pods: Pods) -> SignalCount:
    if signal.from_pods and not pods.ready:
        return SignalCount(signal.name, None, signal.target, None, "no_pods")
    return propose(signal, total, pods.ready, pods.replicas, rules_of(pods.settings))


def _band(settings: Settings, count: int) -> tuple[float, float]:
    """Between which loads, in pods' targets, that count is proposed again, or is the bound that applies."""
    hpa, bounds = rules_of(settings), bounds_of(settings)
    # The controller cuts a percentage to a whole number, and all else to thousandths.
    cut = max((1 if signal.percent else 0.001) / signal.target for signal in settings.all_signals)
    low = min(count - 1, count * (1 - hpa.down.tolerance)) + count * cut
    high = count * (1 + hpa.up.tolerance - 0.001)
    if not settings.min_scale and (len(settings.all_signals) > 1 or not count):
        # Whether it is active depends on which signal has the load.
        return 0.0, 0.0
    return -1.0 if count == settings.min_scale else low, inf if count == bounds.most else high

"""A time in which an autoscaler has nothing to decide, for as long as its samples keep coming and stay in their bands.

Each policy says within which band of load its advice stands. This adds what else must stay as it is: the hold, the
verdict on the gauge, and every timer. Where that cannot be shown simply, there is no leap.
"""

import math
from collections.abc import Iterable

from msgspec import Struct

from tidebook.domain.autoscaler.decide import next_wait
from tidebook.domain.autoscaler.holds import could_lower
from tidebook.domain.autoscaler.policy import TICK_S, Band, Policy
from tidebook.domain.autoscaler.state import Autoscaler
from tidebook.domain.autoscaler.tracker import Tracker
from tidebook.domain.observations import SCRAPER, Sample

# A sender's clock may be this far ahead of the decider's.
_AHEAD_S = 1
# Policies count in thousandths, so each source's load may be rounded up by this much.
_ROUNDING = 0.001


class Lane(Struct, gc=False):
    """What one source's next sample must be like."""

    # Its latest sample. The next must be of the same form, and from a later second.
    last: Sample
    # For each field that is scaled on, the least and the most.
    limits: tuple[tuple[str, float, float], ...]
    # The longest that it may be silent, and how late a sample may be.
    patience_s: float
    late_s: float = math.inf
    # Its samples must show no request at all, not even one that another source counts.
    idle: bool = False

    def fits(self, sample: Sample, now: float) -> bool:
        last = self.last
        at = sample.at
        if not (last.at // 1 + 1 <= at <= last.at + self.patience_s and now - self.late_s <= at <= now + _AHEAD_S):
            return False
        if sample.partial or sample.timed_out or sample.overflowed or sample.problem:
            return False
        if sample.signal:
            _, low, high = self.limits[0]
            return sample.most_pods == last.most_pods and sample.value is not None and low <= sample.value <= high
        if sample.gateway is not last.gateway or sample.pods == 0 or sample.value is not None:
            return False
        proxied = sample.proxied_concurrency is not None
        if proxied != (last.proxied_concurrency is not None) or (sample.proxied_rps and not proxied):
            return False
        for metric, low, high in self.limits:
            load = sample.load(metric)
            if load is None or not low <= load <= high:
                return False
        return not (self.idle and (sample.concurrency or sample.rps))


class Leap(Struct):
    # By the origin of their samples.
    lanes: dict[str, Lane]
    # When it ends, even if every sample fits.
    until: float
    # While the decider is behind, no source is taken for silent.
    behind: bool

    @property
    def deadline(self) -> float:
        """When it ends if no more samples come."""
        deadline = self.until
        for lane in () if self.behind else self.lanes.values():
            silent_at = lane.last.at + lane.patience_s
            if silent_at < deadline:
                deadline = silent_at
        return deadline


def find(state: Autoscaler, latest: dict[str, Sample], since: float, now: float, simulated: bool) -> Leap | None:
    """Call it just after a tick. `latest` has the last sample of each origin, and those from `since` on are active."""
    evidence = state.evidence
    if evidence.hold or evidence.screening is None or evidence.gauge != "sound" or not state.target.epoch:
        return None
    if state.behind and not outlasts_lag(state):
        return None
    leap = Leap({}, next_wait(state, now) or math.inf, state.behind)
    requests = {origin: sample for origin, sample in latest.items() if not sample.signal and sample.at >= since}
    if requests and not _add_requests(leap, state, requests, now):
        return None
    for tracker in state.assessment.trackers:
        if not (simulated or _has_own_band(tracker.policy)):
            return None
        if tracker.readings:
            steady = _add_signal(leap, state, tracker, latest, now)
        elif requests:
            steady = _limit_requests(leap, state, tracker, requests, now)
        else:
            steady = tracker.advice is None and not state.replicas
        if not steady:
            return None
    return leap if leap.lanes else None


def outlasts_lag(state: Autoscaler) -> bool:
    """Whether a leap can go on while the decider is behind. A named signal would grow stale, and so lose its say."""
    return not (state.settings.names_signals or could_lower(state))


def _has_own_band(policy: Policy) -> bool:
    """`steady_until` need only be good enough for a simulation. A log must replay exactly."""
    return type(policy).band is not Policy.band


def _add_requests(leap: Leap, state: Autoscaler, requests: dict[str, Sample], now: float) -> bool:
    settings = state.settings
    samples = requests.values()
    seconds = [sample.at // 1 for sample in samples]
    if max(seconds) - min(seconds) > 1 or any(sample.partial or sample.pods == 0 for sample in samples):
        return False
    if not any(map(state.is_measured_by, samples)):
        return False
    screening = state.evidence.screening
    if screening and _could_judge_gauge(samples):
        leap.until = min(leap.until, screening.flat_since + settings.stable_window)
    patience_s = min(math.floor(settings.stale_after), settings.stable_window - 1)
    # The window must still reach back to a sample at the tick that follows it.
    late_s = settings.stable_window - TICK_S - 1
    leap.lanes |= {origin: Lane(sample, (), patience_s, late_s) for origin, sample in requests.items()}
    return True


def _could_judge_gauge(samples: Iterable[Sample]) -> bool:
    sources = {"gateway" if sample.gateway else sample.source for sample in samples}
    return {"gateway", SCRAPER} <= sources


def _limit_requests(leap: Leap, state: Autoscaler, tracker: Tracker, requests: dict[str, Sample], now: float) -> bool:
    """Shares the policy's band out among the sources."""
    metric = tracker.signal.metric
    loads = {origin: sample.load(metric) or 0.0 for origin, sample in requests.items()}
    total = sum(loads.values())
    band = _band(leap, state, tracker, total, now)
    if band is None or min(loads.values()) < 0:
        return False
    slack = _ROUNDING * len(loads)
    room = band.high - total - slack
    if band.high and room < 0:
        return False
    for origin, load in loads.items():
        lane = leap.lanes[origin]
        # Half of the room goes to the sources that have load, and half to all alike.
        share = (load / total + 1 / len(loads)) / 2 if total else 1 / len(loads)
        low = min(load, (band.low + slack) * load / total) if band.low else 0.0
        lane.limits += ((metric, low, load + share * room if band.high else 0.0),)
        lane.idle |= not band.high
        lane.patience_s = min(lane.patience_s, band.patience_s)
        if lane.idle and (lane.last.concurrency or lane.last.rps):
            return False
    return True


def _add_signal(leap: Leap, state: Autoscaler, tracker: Tracker, latest: dict[str, Sample], now: float) -> bool:
    readings = tracker.readings
    if not tracker.is_readable(state):
        return True
    if readings is None or readings.recorded_problem or readings.partial or len(readings.sources) != 1:
        return False
    name = tracker.signal.name
    origin, last = next(((origin, last) for origin, last in latest.items() if last.signal == name), ("", None))
    if last is None or last.source not in readings.sources or last.value != readings.value:
        return False
    if state.replicas or state.desired:
        # The policy is given a new value only from the next whole second on, so it may not have seen this one.
        band = _band(leap, state, tracker, readings.value, now) if readings.held_to > readings.valued_at else None
    else:
        # Its policy is given no samples while it sleeps, and has nothing left to forget once it gives no advice.
        band = Band(0.0, 0.0) if tracker.advice is None and not readings.value else None
    if band is None:
        return False
    limits = ("value", band.low and band.low + _ROUNDING, band.high and band.high - _ROUNDING)
    leap.lanes[origin] = Lane(last, (limits,), tracker.signal.stale_after - _AHEAD_S - 0.01)
    return True


def _band(leap: Leap, state: Autoscaler, tracker: Tracker, load: float, now: float) -> Band | None:
    band: Band | None = tracker.policy.band(tracker.situation(state), load, now) if tracker.advice else None
    if band is None or not band.low <= load <= band.high:
        return None
    leap.until = min(leap.until, float(band.until))
    return band

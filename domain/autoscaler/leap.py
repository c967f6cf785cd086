"""A time in which an autoscaler has nothing to decide, for as long as its samples keep coming and stay in their bands.

Each policy says within which band of load its advice stands. This adds what else must stay as it is: the hold, the
verdict on the gauge, and every timer. Where that cannot be shown simply, there is no leap.
"""

import math
from collections.abc import Collection, Hashable
from functools import lru_cache
from typing import TypeVar, cast

from msgspec import Struct

from tidebook.domain.autoscaler import backlog, holds, registry
from tidebook.domain.autoscaler.decide import next_wait
from tidebook.domain.autoscaler.policy import TICK_S, Band
from tidebook.domain.autoscaler.state import Autoscaler
from tidebook.domain.autoscaler.steady import Sums, SumsBand
from tidebook.domain.autoscaler.tracker import Tracker
from tidebook.domain.dedup import origin_of
from tidebook.domain.machine import whole_ms
from tidebook.domain.observations import SCRAPER, Sample

# A sender's clock may be this far ahead of the decider's.
_AHEAD_S = 1
# Policies count in thousandths, so each source's load may be rounded up by this much.
_ROUNDING = 0.001

_Value = TypeVar("_Value", bound=Hashable)


class Heard(Struct, gc=False):
    """A source's latest sample."""

    last: Sample
    # Its time, or when it was taken in if that is earlier. Silence counts from here.
    heard_at: float


class SteadySource(Heard, gc=False):
    """A source during a leap. Its next sample must be of the same form as its last, and from a later second."""

    # The longest that it may be silent, and how late a sample may be.
    patience_s: float
    late_s: float = math.inf
    # For each field that is scaled on, the least and the most.
    limits: tuple[tuple[str, float, float], ...] = ()
    # Its samples must show no request at all, not even one that another source counts.
    idle: bool = False
    # For noisy load, the sums that must take it too. Such a source has limits on only one field.
    sums: Sums | None = None

    def fits(self, sample: Sample, now: float) -> bool:
        last = self.last
        at = sample.at
        if not (last.at // 1 + 1 <= at <= last.at + self.patience_s and now - self.late_s <= at <= now + _AHEAD_S):
            return False
        if sample.partial or sample.timed_out or sample.overflowed or sample.problem or sample.signal != last.signal:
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
    sources: dict[str, SteadySource]
    # When it ends, even if every sample fits.
    until: float
    # While the decider is behind, the clock does not show a source to be silent.
    behind: bool
    # Whether a simulation may leave out its samples of no load.
    may_rest: bool = False
    # If given, it takes only a backlog's samples that are older than this, which are stored and change nothing else.
    expiry_s: float = 0.0
    # When it ends if no more samples come, or earlier: it is worked out again only once it has passed.
    deadline: float = 0.0

    @property
    def silent_at(self) -> float:
        """When the first of its sources is taken for silent, if no more samples come."""
        first = math.inf
        for source in self.sources.values():
            if source.heard_at + source.patience_s < first:
                first = source.heard_at + source.patience_s
        return first

    def renew(self) -> None:
        self.deadline = self.until if self.behind else min(self.until, self.silent_at)

    def lasts(self, now: float) -> bool:
        if now >= self.deadline:
            self.renew()
        return now < self.deadline

    def take(self, sample: Sample, now: float) -> bool:
        """Returns whether the sample fits. If so, it is its source's latest from here on."""
        if now >= self.deadline and not self.lasts(now):
            return False
        source = self.sources.get(origin_of(sample) if sample.signal else sample.source)
        if source is None or not source.fits(sample, now):
            return False
        if self.expiry_s and now - sample.at <= self.expiry_s:
            return False
        # In a backlog, a source is still seen to be silent once the others have gone on without it.
        if self.behind and len(self.sources) > 1 and sample.at >= self.silent_at:
            return False
        heard_at = sample.at if sample.at < now else now
        if source.sums and not source.sums.take(sample.load(source.limits[0][0]) or 0.0, int(heard_at)):
            return False
        source.last = sample
        source.heard_at = heard_at
        return True


def could_begin(state: Autoscaler, now: float) -> bool:
    """A leap begins just after a tick, for a workload with nothing in doubt."""
    evidence = state.evidence
    if evidence.gauge != "sound" or state.removed or state.config.logic < 2 or not state.target.epoch:
        return False
    if state.assessment.syncs:
        # It already has only one decision in each sync period, and every one of those is remembered.
        return False
    # No sample ends the hold of an adopted count, nor any while the decider is behind. A whole fleet can have those.
    if evidence.hold not in (None, "adopted") and not evidence.behind:
        return False
    # A leap would soon end if a pod has just been ordered, or if the gateways are about to stop sampling.
    if state.pods.starting and now < state.pods.starting[0] + 2 * TICK_S:
        return False
    if not state.replicas and state.config.load_from == "gateway" and not state.settings.names_signals:
        return False
    following = state.next_tick(now)
    if whole_ms(following - TICK_S) != now or evidence.expired or (evidence.behind and not outlasts_lag(state)):
        return False
    if state.needs_ticks(now):
        return state.assessment.tick_at == following
    return state.assessment.tick_at is None


def outlasts_lag(state: Autoscaler) -> bool:
    """Whether a leap can go on while the decider is behind.

    A named signal would grow stale, and so lose its say. A time that the policy has asked for would move the ticks.
    """
    advice = state.assessment.advice
    would_be_held = holds.could_lower(state) and state.evidence.hold != "behind"
    return not (state.settings.names_signals or would_be_held or (advice and advice.next_at))


def find(state: Autoscaler, latest: dict[str, Heard], since: float, now: float, simulated: bool) -> Leap | None:
    """`latest` has the last sample of each origin. The sources of requests that are active have one from `since` on."""
    settings, trackers = state.settings, state.assessment.trackers
    if not (simulated or all(registry.has_band(tracker.policy) for tracker in trackers)):
        return None
    # Each reading puts off the review at which its signal would be silent.
    review_at = next_wait(state, now) if settings.names_signals else state.review_at
    leap = Leap({}, review_at or math.inf, state.behind)
    requests = {origin: heard for origin, heard in latest.items() if not heard.last.signal and heard.last.at >= since}
    if requests and not _add_requests(leap, state, requests):
        return None
    if not requests and holds.waits_for_outside_source(state):
        return None
    of_requests = list(leap.sources.values())
    for tracker in trackers:
        if tracker.readings:
            steady = _add_signal(leap, state, tracker, latest, now)
        elif requests:
            steady = _limit_requests(leap, state, tracker, of_requests, now)
        else:
            steady = _is_asleep(tracker) and not state.replicas
        if not steady:
            return None
    if simulated and len(leap.sources) == len(of_requests) == 1:
        takes_no_load = not (of_requests[0].sums or any(low for _, low, _ in of_requests[0].limits))
        leap.may_rest = takes_no_load and all(registry.can_rest(tracker.policy) for tracker in trackers)
    return leap if leap.sources else None


def over_expired(state: Autoscaler, latest: dict[str, Heard]) -> Leap | None:
    """A leap over the samples of requests that follow one which has expired, whatever their load."""
    limits = _shared(tuple((metric, 0.0, math.inf) for metric in state.settings.request_metrics))
    sources = {
        origin: SteadySource(heard.last, heard.heard_at, math.inf, limits=limits)
        for origin, heard in latest.items()
        if not heard.last.signal
    }
    if state.removed or not (limits and sources):
        return None
    return Leap(sources, state.deadline or math.inf, behind=True, expiry_s=backlog.expiry_s(state))


def _is_asleep(tracker: Tracker) -> bool:
    """Whether its policy gives no advice, and will give none without a sample. A plug-in has not promised that."""
    return tracker.advice is None and registry.is_built_in(tracker.policy)


def _add_requests(leap: Leap, state: Autoscaler, requests: dict[str, Heard]) -> bool:
    settings = state.settings
    samples = [heard.last for heard in requests.values()]
    if not settings.request_metrics or not any(map(state.is_measured_by, samples)):
        return False
    seconds = [sample.at // 1 for sample in samples]
    if max(seconds) - min(seconds) > 1 or any(sample.partial or sample.pods == 0 for sample in samples):
        return False
    screening = state.evidence.screening
    if screening and len(samples) > 1 and _could_judge_gauge(samples):
        leap.until = min(leap.until, screening.flat_since + settings.stable_window)
    patience_s = min(math.floor(settings.stale_after), settings.stable_window - 1)
    # The window must still reach back to a sample at the tick that follows it.
    late_s = settings.stable_window - TICK_S - 1
    for origin, heard in requests.items():
        leap.sources[_shared(origin)] = SteadySource(heard.last, heard.heard_at, patience_s, late_s)
    return True


def _could_judge_gauge(samples: Collection[Sample]) -> bool:
    has_gauge = any(sample.source == SCRAPER and sample.proxied_concurrency is None for sample in samples)
    return has_gauge and any(sample.gateway for sample in samples)


def _limit_requests(leap: Leap, state: Autoscaler, tracker: Tracker, sources: list[SteadySource], now: float) -> bool:
    """Shares the policy's band out among the sources."""
    metric = tracker.signal.metric
    loads = [source.last.load(metric) or 0.0 for source in sources]
    total = sum(loads)
    one_source = len(sources) == 1 and not state.settings.names_signals
    band = _band(leap, state, tracker, total, now, one_source) if min(loads) >= 0 else None
    if band is None:
        return False
    slack = _ROUNDING * len(loads)
    room = band.high - total - slack
    if band.high and room < 0:
        return False
    lows = _least_loads(loads, band.low + slack if band.low else 0.0)
    for source, load, low in zip(sources, loads, lows, strict=True):
        # Most of the room goes to the sources that have load, and some to all alike.
        share = 0.8 * load / total + 0.2 / len(loads) if total else 1 / len(loads)
        high = round(load + share * room, 6) if band.high else 0.0
        source.limits = _shared((*source.limits, (metric, low, high)))
        source.sums = band.sums if isinstance(band, SumsBand) else None
        source.idle |= not band.high
        source.patience_s = min(source.patience_s, band.patience_s)
        if source.idle and (source.last.concurrency or source.last.rps):
            return False
    return True


def _shared(value: _Value) -> _Value:
    """Most workloads have the same limits and sources. As one object, each stays in the processor's cache."""
    return cast(_Value, _first_equal(value))


@lru_cache(256)
def _first_equal(value: Hashable) -> Hashable:
    return value


def _least_loads(loads: list[float], least: float) -> list[float]:
    """How far each load may fall, so that their sum stays at the least."""
    total, most = sum(loads), max(loads)
    if not least:
        return [0.0] * len(loads)
    if total - most < (total - least) / 2:
        # The others have little, as gateways do beside a scraper, and it may fall to nothing at any time.
        return [least if load == most else 0.0 for load in loads]
    return [min(load, least * load / total) for load in loads]


def _add_signal(leap: Leap, state: Autoscaler, tracker: Tracker, latest: dict[str, Heard], now: float) -> bool:
    readings = tracker.readings
    if not tracker.is_readable(state):
        return True
    if readings is None or readings.recorded_problem or readings.partial or len(readings.sources) != 1:
        return False
    name = tracker.signal.name
    heard = next((each for each in latest.values() if each.last.signal == name), None)
    if heard is None or readings.sources.get(heard.last.source) != (heard.heard_at, heard.last.value):
        return False
    if not readings.is_fresh(tracker.signal, now) or heard.last.value != readings.value:
        return False
    if tracker.advice and (tracker.advice.panic or tracker.advice.reason == "first_window"):
        # In a signal's first window, whether it counts as a panic depends on more than the policy's count.
        return False
    if state.replicas or state.desired:
        # The policy is given a new value only from the next whole second on, so it may not have seen this one.
        band = _band(leap, state, tracker, readings.value, now) if readings.held_to > readings.valued_at else None
    else:
        # Its policy is given no samples while it sleeps, and has nothing left to forget once it gives no advice.
        band = Band(0.0, 0.0) if _is_asleep(tracker) and not readings.value else None
    if band is None:
        return False
    limits = ("value", band.low and band.low + _ROUNDING, band.high and band.high - _ROUNDING)
    patience_s = tracker.signal.stale_after - 0.01
    leap.sources[origin_of(heard.last)] = SteadySource(heard.last, heard.heard_at, patience_s, limits=(limits,))
    return True


def _band(
    leap: Leap, state: Autoscaler, tracker: Tracker, load: float, now: float, one_source: bool = False
) -> Band | None:
    advice = tracker.advice
    if advice is None or advice.at != now:
        return None
    band = registry.band(tracker.policy, tracker.situation(state), load, advice, one_source)
    if band is None or not band.low <= load <= band.high:
        return None
    leap.until = min(leap.until, float(band.until))
    return band

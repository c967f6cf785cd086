"""The policy `hpa`: the HPA controller's arithmetic once in each sync period, and KEDA's rule for zero.

Its windows and rate limits apply to the highest count of all signals. So unlike the other policies it is not one
`Policy` for each signal: those only average the requests, and `Syncs` decides for the whole workload.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from msgspec import Struct

from tidebook.domain.autoscaler.carried_load import CarriedLoad
from tidebook.domain.autoscaler.events import SignalCount
from tidebook.domain.autoscaler.policy import Advice, Policy, Situation, excess_burst
from tidebook.domain.autoscaler.settings import MAX_COUNT, HpaSettings, Settings
from tidebook.domain.autoscaler.signal import Signal
from tidebook.domain.hpa import arithmetic
from tidebook.domain.hpa.arithmetic import Bounds, Memory, Sync
from tidebook.domain.observations import Sample

if TYPE_CHECKING:
    from tidebook.domain.autoscaler.tracker import Tracker, Workload

# What a schedule asks for goes by this name among the signals. No signal can have it.
SCHEDULE = "(schedule)"


def bounds_of(settings: Settings) -> Bounds:
    """Those of a workload that has pods. Zero is reached by the cooldown, never by the arithmetic."""
    most = settings.max_scale or MAX_COUNT
    return Bounds(min(most, max(1, settings.min_scale, settings.activation_scale)), most)


class Averages(Policy):
    load: CarriedLoad

    @classmethod
    def start(cls, workload: Situation, now: float) -> Self:
        return cls(CarriedLoad.start(workload.settings))

    def reconfigure(self, workload: Situation, now: float) -> None:
        self.load.reconfigure(workload.settings, now)

    def record(self, sample: Sample, workload: Situation, now: float) -> bool:
        self.load.record(sample, workload, now)
        return workload.desired <= 0 and bool(sample.concurrency or sample.rps)

    def repeat(self, sample: Sample, workload: Situation) -> None:
        self.load.repeat(sample, workload.settings)

    def advise(self, workload: Situation, now: float) -> Advice | None:
        settings = workload.settings
        averages = self.load.averages(settings, now)
        if averages is None:
            return None
        stable, latest = averages
        return Advice(
            at=now,
            desired=min(MAX_COUNT, math.ceil(stable / settings.target)),
            reason="metric",
            observed_stable=round(stable, 6),
            observed_panic=round(latest, 6),
            ready=workload.ready,
            excess_burst=excess_burst(settings, workload.ready, latest),
        )


class Syncs(Struct, kw_only=True):
    memory: Memory
    # When a signal was last above its activation threshold, or not known to be below it. The cooldown counts from here.
    active_at: float
    next_at: float = 0.0
    # None before the first, and after the signals have changed.
    last: Sync | None = None

    @classmethod
    def start(cls, replicas: int, now: float) -> "Syncs":
        """As in the controller, the count that it finds stands as a proposal. So a takeover lowers nothing."""
        return cls(memory=Memory({replicas: now} if replicas else {}), active_at=now)

    def memory_after(self, hpa: HpaSettings) -> Memory:
        """The memory once the last sync's count has been ordered. The steps to and from zero count against no limit."""
        last, memory = self.last, self.memory
        if last and last.current and last.count and last.count != last.current:
            memory = Memory(memory.proposals, list(memory.raises), list(memory.cuts))
            memory.note_change(last.current, last.count, hpa, last.at)
        return memory

    def sync(self, trackers: Sequence["Tracker"], workload: "Workload", hpa: HpaSettings, now: float) -> Sync:
        return self.decide([_ask(tracker, workload, hpa, now) for tracker in trackers], workload, hpa, now)

    def decide(self, asks: list[SignalCount], workload: "Workload", hpa: HpaSettings, now: float) -> Sync:
        current = workload.replicas
        # A pin or a hold may have kept the last count from being ordered.
        if self.last and self.last.count == current:
            self.memory = self.memory_after(hpa)
        pairs = zip(workload.settings.all_signals, asks, strict=True)
        active = not workload.may_sleep or any(is_active(signal, ask, workload.ready) for signal, ask in pairs)
        is_idle = not active and all(ask.count is not None or ask.reason == "no_pods" for ask in asks)
        if not is_idle:
            self.active_at = now
        if workload.scheduled or not asks:
            asks.append(SignalCount(SCHEDULE, None, 1.0, workload.scheduled, "schedule"))

        result = arithmetic.sync(asks, current, workload.ready, bounds_of(workload.settings), hpa, self.memory, now)
        if result.proposal is not None:
            self.memory.note_proposal(result.proposal, hpa, now)
        if not (current or active) or (is_idle and now >= round(self.active_at + hpa.cooldown, 3)):
            result.count, result.reason = 0, "idle"
        elif result.reason == "min_scale" and not workload.settings.min_scale:
            result.reason = "active" if active else "cooldown"
        self.last, self.next_at = result, round(now + hpa.sync_period, 3)
        return result

    def repeat(self, proposal: int, hpa: HpaSettings, at: float) -> None:
        """For a simulation: as if every sync from the last up to that moment had been the same."""
        if self.last and at > self.last.at:
            self.memory.note_proposal(proposal, hpa, at)
            self.active_at = at if self.active_at == self.last.at else self.active_at

    def expires_at(self, count: int, hpa: HpaSettings) -> float:
        """When that count may next fall although the signals stay as they were at the last sync."""
        last = self.last
        if last is None or not count:
            return math.inf
        ends = math.inf if self.active_at == last.at else self.active_at + hpa.cooldown
        if last.reason == "scale_down_delay":
            held_at = max(at for proposal, at in self.memory.proposals.items() if proposal >= count)
            return min(ends, held_at + hpa.down.delay)
        return ends


def _ask(tracker: "Tracker", workload: "Workload", hpa: HpaSettings, now: float) -> SignalCount:
    signal, readings, current = tracker.signal, tracker.readings, workload.replicas
    if readings and readings.health == "fallback":
        return SignalCount(signal.name, None, signal.target, signal.fallback, "fallback")
    if readings:
        total = readings.value if tracker.has_data(workload, now) else None
    else:
        # A workload that sleeps has no samples of its requests.
        total = tracker.advice.observed_stable if tracker.advice else None if current else 0.0
    if total is None:
        reason = "no_data" if tracker.is_readable(workload) else "no_pods"
        return SignalCount(signal.name, None, signal.target, None, reason)
    # A shadow's pods would have shared the load that the live ones have.
    pods = current if workload.is_shadow and current else workload.ready
    ask = arithmetic.propose(signal, total, pods, current, hpa)
    if readings and readings.most_pods is not None and (ask.count or 0) > readings.most_pods:
        return SignalCount(signal.name, total, signal.target, readings.most_pods, "most_pods")
    return ask


def is_active(signal: Signal, ask: SignalCount, ready: int) -> bool:
    """Idle pods use CPU and memory too, so those two cannot say that there is work."""
    if ask.reason == "fallback":
        return True
    as_read = (ask.value or 0.0) / (max(1, ready) if signal.per_pod else 1)
    return signal.kind not in ("cpu", "memory") and as_read > signal.activation


def advice_of(result: Sync, trackers: Sequence["Tracker"]) -> Advice | None:
    if result.reason == "silent_signal":
        return None
    value = next((ask.value or 0.0 for ask in result.asks if ask.name == result.signal), 0.0)
    return Advice(
        at=result.at,
        # The scaler applies max-scale again, and so knows that the load wants more.
        desired=result.proposal if result.reason == "max_scale" and result.proposal else result.count,
        reason=result.reason,
        observed_stable=value,
        observed_panic=value,
        ready=result.ready,
        excess_burst=least_excess_burst(trackers),
        settled=not result.count,
        at_once=not result.count,
    )


def least_excess_burst(trackers: Sequence["Tracker"]) -> int:
    """Over the signals in requests. If one has no advice, or there is none, the gateway stays in the path."""
    of_requests = [tracker.advice for tracker in trackers if tracker.signal.in_requests]
    return min((advice.excess_burst if advice else -1 for advice in of_requests), default=-1)

"""A PodAutoscaler's `machine.State`: `observe` takes in evidence, and `evolve` applies events."""

import math
from typing import Any, Literal

from msgspec import Struct, convert, msgpack
from msgspec.structs import replace

from tidebook.domain.autoscaler import events as e
from tidebook.domain.autoscaler.adaptive import Adaptive
from tidebook.domain.autoscaler.kpa import Kpa, excess_burst
from tidebook.domain.autoscaler.phases import Phase
from tidebook.domain.autoscaler.policy import TICK_S, Advice, Policy
from tidebook.domain.autoscaler.scaler import MIN_ACTIVATORS, UNKNOWN
from tidebook.domain.autoscaler.screening import Screening
from tidebook.domain.autoscaler.settings import APPLY_AT_ONCE, MAX_COUNT, Settings
from tidebook.domain.errors import BadInput, did_you_mean
from tidebook.domain.events import CommandFinished, Event, Removed
from tidebook.domain.machine import resend, usual_start, with_start
from tidebook.domain.observations import (
    MAX_SKEW_S,
    NO_FENCE,
    CommandResult,
    Declaration,
    Fence,
    Lag,
    Observation,
    OverridesReport,
    PodsReport,
    ProbeReport,
    Removal,
    Sample,
    ScrapeReport,
)
from tidebook.domain.overrides import Override

# So many changes by something else, within this long, are a tug of war.
CONTESTED_AFTER, CONTESTED_S, CONTESTED_WAIT_S = 3, 600, 30

# Plug-ins are added at start-up, from the entry point group `tidebook.policies`.
POLICIES: dict[str, type[Policy]] = {"knative": Kpa, "standard": Kpa, "adaptive": Adaptive}


class MissingPolicy(BadInput):
    pass


def policy_named(name: str) -> type[Policy]:
    if name not in POLICIES:
        installed = ", ".join(sorted(POLICIES))
        raise MissingPolicy(f"policy is {name!r}, but must be one of {installed}.{did_you_mean(name, POLICIES)}")
    return POLICIES[name]


class Autoscaler(Struct, kw_only=True, tag=True):
    # What the events have said.
    config: e.Configured
    settings: Settings
    created_at: float
    removed: bool = False
    phase: Phase = Phase.ACTIVATING
    phase_reason: str = "Queued"
    phase_since: float
    initialized: bool = False
    # Zero until the live count is known. Nothing is ordered before that.
    epoch: int = 0
    uid: str = ""
    mark: str = ""
    held_until: float = 0.0
    hold: e.Hold | None = None
    pods: e.PodsChanged | None = None
    ready: int = 0
    first_ready_at: float | None = None
    # The start that is being timed: when it was ordered, and the count of ready pods that ends it.
    starting: tuple[float, int] | None = None
    start_times: list[float] = []
    proxy_since: float | None = None
    scrapes: e.ScrapesChanged | None = None
    gauge: e.GaugeVerdict = "sound"
    desired: int = UNKNOWN
    panic: bool = False
    excess_burst: int = 0
    override: Override | None = None
    overridden_at: float = 0.0
    # The times of overrides that a wrong clock has dated ahead. They must not hide those that follow.
    misdated_overrides: list[float] = []
    minimum: e.MinimumChanged | None = None
    drifts: list[float] = []
    timed_out: e.PhaseChanged | None = None
    # The standing order.
    standing: e.Standing | None = None
    replicas: int = 0
    mode: e.Mode = "Proxy"
    activators: int = MIN_ACTIVATORS
    at_least: bool = False
    fence: Fence = NO_FENCE
    result: CommandFinished | None = None
    resend_at: float | None = None
    resend_reason: str = ""
    resends: int = 0
    probe: Literal["none", "asked", "ok", "failed"] = "none"
    probe_at: float = 0.0
    probe_version: int = 0

    # Evidence, worked out again from the inputs on demand.
    policy: Any = None
    advice: Advice | None = None
    # None under logic version 1, which took each sample as it came.
    screening: Screening | None = None
    last_count: int | None = None
    measured_at: float | None = None
    partial_at: float | None = None
    behind: bool = False
    caught_up_at: float = 0.0
    report: PodsReport | None = None
    # The target's fence went backwards, as when the object is replaced from a manifest.
    unfenced: bool = False
    overrides: OverridesReport | None = None
    declared_at: float = 0.0
    scrapes_at: float = 0.0
    tick_at: float | None = None
    review_at: float | None = None

    def __post_init__(self) -> None:
        # A snapshot holds the policy's fields; only the settings say which class they belong to.
        if self.policy is not None:
            self.policy = convert(self.policy, policy_named(self.settings.policy))

    @classmethod
    def start(cls, config: e.Configured, now: float) -> "Autoscaler":
        settings = config.settings
        state = cls(config=config, settings=settings, created_at=now, phase_since=now)
        state.excess_burst = excess_burst(settings, settings.initial_scale, 0.0)
        state._restart_policy(now)
        state._start_screening()
        return state

    @property
    def start_time(self) -> float:
        return usual_start(self.start_times, unknown=0.0)

    @property
    def lets_go(self) -> bool:
        return self.advice is not None and self.advice.at_once

    @property
    def _waits_for_source(self) -> bool:
        """Whether it sleeps until an outside source reports load."""
        outside = "external" in (self.config.load_from, self.config.executor)
        return outside and not self.replicas and self.config.logic >= 2

    def is_news(self, seen: Observation) -> bool:
        match seen:
            case Declaration():
                declared = (seen.settings, seen.load_from, seen.executor, seen.logic)
                standing = (self.settings, self.config.load_from, self.config.executor, self.config.logic)
                return seen.at > self.declared_at and (self.removed or declared != standing)
            case _ if self.removed:
                return False
            case Sample():
                if seen.load(self.settings.metric) is None:
                    raise BadInput(f"the sample has no {self.settings.metric}, which its workload scales on")
                return True
            case Removal():
                return seen.at > self.declared_at
            case PodsReport():
                self._check_epoch(seen.fence)
                last = self.report
                return last is None or (seen.at > last.at and replace(last, at=seen.at) != seen)
            case ScrapeReport():
                standing_scrapes = self.scrapes or e.ScrapesChanged("", {}, "direct")
                changed = e.ScrapesChanged(seen.error, seen.problems, seen.route) != standing_scrapes
                return changed and seen.at > self.scrapes_at
            case ProbeReport():
                return self.probe == "asked" and seen.version == self.probe_version
            case CommandResult():
                self._check_epoch(seen.found)
                done = self.result
                if done is None or seen.fence > done.fence:
                    return True
                retried = seen.fence == done.fence and done.outcome == "failed"
                return retried and (seen.outcome, seen.detail) != (done.outcome, done.detail)
            case OverridesReport():
                told = self.overrides or OverridesReport(workload=seen.workload, at=0.0)
                return seen.at > told.at and replace(told, at=seen.at) != seen
            case Lag():
                return seen.behind != self.behind
        return True

    def _check_epoch(self, fence: Fence) -> None:
        if fence.epoch > max(self.epoch, MAX_COUNT):
            raise BadInput(f"its epoch, {fence.epoch}, is higher than any that Tidebook gives")

    def observe(self, seen: Observation | None, now: float) -> bool:
        if seen is None:
            due = self.review_at is not None and self.review_at <= now
            return (self.tick_at is not None and self.tick_at <= now and self._tick(now)) or due
        if self.tick_at is None or self.tick_at > now + TICK_S:
            self.tick_at = self._next_tick(now)
        if type(seen) is Sample:
            return self._measure(seen, now)
        match seen:
            case Declaration() | Removal():
                self.declared_at = seen.at
            case PodsReport():
                self.unfenced = self.report is not None and seen.fence < self.report.fence
                self.report = seen
            case OverridesReport():
                self.overrides = seen
            case ScrapeReport():
                self.scrapes_at = seen.at
            case Lag():
                self.behind, self.caught_up_at = seen.behind, now if self.config.logic >= 2 else 0.0
        return True

    def hold_at(self, now: float) -> e.Hold | None:
        """Why load may not lower the count at this moment."""
        if self.behind:
            return "behind"
        if now < self.held_until:
            return "adopted"
        if self._waits_for_source and not self._is_fresh(self.measured_at or self.created_at, now):
            return "silent_source"
        if not self.settings.needs_evidence:
            return None
        if not self.replicas or self._is_fresh(self.measured_at, now):
            return "partial_data" if self.screening and self._is_fresh(self.screening.late_at, now) else None
        if self._is_fresh(self.partial_at, now):
            return "partial_data"
        return "new_pods" if self._is_fresh(self.first_ready_at, now) else "no_data"

    def is_contested(self, now: float) -> bool:
        return len(self.drifts) == CONTESTED_AFTER and now < round(self.drifts[0] + CONTESTED_S, 3)

    def has_new_advice(self, now: float) -> bool:
        if (advice := self.advice) is None or advice.at != now:
            return False
        desired = max(advice.desired, self.desired) if self.hold else advice.desired
        changed = desired != self.desired or advice.panic != self.panic
        return changed or (advice.excess_burst < 0) != (self.excess_burst < 0)

    def _is_fresh(self, at: float | None, now: float) -> bool:
        return at is not None and now - at <= self.settings.stale_after

    def _measure(self, sample: Sample, now: float) -> bool:
        # A gateway speaks for the whole workload only if no pod has load of its own to report.
        of_pods = not sample.gateway and sample.pods != 0
        if of_pods or not self.ready or self.config.load_from == "gateway":
            at = sample.at if sample.at < now else now
            if sample.partial:
                self.partial_at = max(self.partial_at or 0.0, at)
            elif self.measured_at is None or at > self.measured_at:
                self.measured_at = at
        screening = self.screening
        if self.policy.record(screening.screen(sample, self.settings, now) if screening else sample, self, now):
            self.advice = self._advise(now)
        if sample.timed_out or sample.overflowed or self.has_new_advice(now):
            return True
        if screening and (screening.late_at == now or screening.verdict(self.settings) != self.gauge):
            return True
        return self.hold is not None and self.hold != self.hold_at(now)

    def _tick(self, now: float) -> bool:
        advice = self.advice = self._advise(now)
        # A workload with nothing left to average, or asleep, costs no ticks.
        idle = advice.settled and self.desired == 0 if advice else True
        asleep = idle and not (self.replicas and self._is_fresh(self.measured_at, now))
        if asleep and (self._waits_for_source or (self.screening and self.hold == "partial_data")):
            asleep = self.hold == "silent_source"
        self.tick_at = None if asleep else self._next_tick(now)
        if advice and advice.next_at and now < (asked := round(advice.next_at, 3)) < (self.tick_at or math.inf):
            self.tick_at = asked
        return self.has_new_advice(now) or self.hold != self.hold_at(now)

    def _advise(self, now: float) -> Advice | None:
        advice: Advice | None = self.policy.advise(self, now)
        if isinstance(self.policy, Kpa):
            return advice
        # What a plug-in returns or remembers must not get as far as the log, if the log cannot hold it.
        msgpack.decode(msgpack.encode(self.policy), type=type(self.policy))
        return advice and msgpack.decode(msgpack.encode(advice), type=Advice)

    def _next_tick(self, now: float) -> float:
        ticks = math.floor((now - self.created_at + 0.0005) / TICK_S) + 1
        return round(self.created_at + ticks * TICK_S, 3)

    def _restart_policy(self, now: float) -> None:
        self.policy = policy_named(self.settings.policy).start(self, now)

    def _start_screening(self) -> None:
        if self.config.logic >= 2 and not self.screening:
            self.screening = Screening(bypassed=self.config.executor != "local")

    def evolve(self, event: Event, version: int, now: float) -> None:
        match event:
            case e.LoadAssessed():
                self.desired, self.panic, self.excess_burst = event.desired, event.panic, event.excess_burst
            case e.Order():
                self._order(event, version, now)
            case CommandFinished():
                self.result = event
                if event.fence == self.fence and event.outcome == "applied" and self.resend_reason == "unconfirmed":
                    self.resend_at, self.resends = None, 0
            case e.PodsChanged():
                if event.ready and not self.ready and self.config.load_from != "gateway":
                    # That no pod was ready says nothing of the load that they now have.
                    self.first_ready_at, self.measured_at = now, None
                if self.starting and event.ready >= self.starting[1]:
                    self.start_times = with_start(self.start_times, now - self.starting[0])
                    self.starting = None
                self.pods, self.ready = event, event.ready
                self.proxy_since = (self.proxy_since or now) if event.proxying else None
                if self.screening and self.config.executor == "cluster":
                    # A connection that was made straight to a pod outlasts the gateway's return to the path.
                    self.screening.bypassed = event.ready > 0 and (self.screening.bypassed or not event.proxying)
            case e.GaugeJudged():
                self.gauge = event.verdict
            case e.PhaseChanged():
                self.phase, self.phase_reason, self.phase_since = event.phase, event.reason, now
                self.probe = "none"
                self.timed_out = event if event.reason == "TimedOut" else None
                if self.timed_out:
                    self.desired = 0
            case e.HoldChanged():
                if self.hold == "behind":
                    self.resend_at, self.resend_reason = now, "caught_up"
                self.hold = event.hold
            case e.ProbeRequested():
                self.probe, self.probe_at, self.probe_version = "asked", now, version
            case e.ProbeAnswered():
                self.probe, self.probe_at = "ok" if event.ok else "failed", now
            case e.Initialized():
                self.initialized = True
            case e.ScrapesChanged():
                self.scrapes = event
            case e.Overridden(override):
                if self.config.logic >= 2 and override.at > now + MAX_SKEW_S:
                    self.misdated_overrides = [*self.misdated_overrides, override.at]
                else:
                    self.overridden_at = override.at
                if override.action in ("pin", "pause", "resume"):
                    self.override = None if override.action == "resume" else override
            case e.OverrideEnded():
                self.override = None
            case e.MinimumChanged():
                self.minimum = event if event.replicas else None
            case e.Drifted():
                self.drifts = [*self.drifts, now][-CONTESTED_AFTER:]
                # In a tug of war, answering at once would only churn the pods faster.
                self.resend_at, self.resend_reason = round(now + CONTESTED_WAIT_S * self.is_contested(now), 3), "drift"
            case e.Adopted():
                self._adopt(event, now)
            case e.Configured():
                self._configure(event, now)
            case Removed():
                self.removed, self.tick_at = True, None

    def _order(self, order: e.Order, version: int, now: float) -> None:
        if self.starting and order.replicas < self.starting[1]:
            self.starting = None
        elif not (self.starting or order.shadow) and order.replicas > self.replicas >= self.ready:
            self.starting = now, self.replicas + 1
        self.replicas, self.mode, self.activators = order.replicas, order.mode, order.activators
        self.at_least, self.fence = order.at_least, Fence(order.epoch, version)
        self.resends, self.resend_at = resend(self.resends, order.reason == "unconfirmed", now)
        self.resend_reason, self.standing = "unconfirmed", order.standing
        if order.shadow:
            self.resend_at = None

    def _adopt(self, event: e.Adopted, now: float) -> None:
        restored = event.reason == "fence_ahead" and event.epoch > self.epoch
        self.epoch, self.uid, self.mark, self.replicas = event.epoch, event.uid, event.mark, event.replicas
        self.resend_at, self.resend_reason = now, "adopted"
        if restored and self.config.logic >= 2:
            # What the restored state had asked for is as old as the backup.
            self.desired, self.advice, self.panic = event.replicas, None, False
            self._restart_policy(now)
        if event.held:
            self.desired = max(self.desired, event.replicas)
            self.held_until = round(now + self.settings.stable_window, 3)
            if event.reason == "first_seen":
                self._restart_policy(now)

    def _configure(self, config: e.Configured, now: float) -> None:
        kind = policy_named(config.settings.policy)
        self.config, self.settings = config, config.settings
        self._start_screening()
        if {kind, type(self.policy)} == {Kpa, Adaptive}:
            # They share their windows, so a change from one to the other forgets no load.
            self.policy = kind(*(getattr(self.policy, name) for name in Kpa.__struct_fields__))
        if type(self.policy) is kind:
            self.policy.reconfigure(self, now)
        else:
            self._restart_policy(now)
        if APPLY_AT_ONCE in self.settings.departures:
            self.advice = self._advise(now)

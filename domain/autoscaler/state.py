"""An autoscaler's state. `observe` takes in what an input shows, and `evolve` applies an event.

Neither decides anything: `decide.py` reads the state and returns the events.
"""

import math

from msgspec import Struct, field
from msgspec.structs import replace

from tidebook.domain.autoscaler import backlog, holds
from tidebook.domain.autoscaler import events as e
from tidebook.domain.autoscaler.assessment import Assessment
from tidebook.domain.autoscaler.parts import (
    Evidence,
    GatewayProbe,
    KnownOverrides,
    KnownPods,
    KnownTarget,
    LastOrder,
    PhaseStatus,
)
from tidebook.domain.autoscaler.policy import TICK_S, excess_burst
from tidebook.domain.autoscaler.screening import Screening
from tidebook.domain.autoscaler.settings import APPLY_AT_ONCE, MAX_COUNT, Settings
from tidebook.domain.errors import BadInput
from tidebook.domain.events import CommandFinished, Event, Removed
from tidebook.domain.hpa.report import HpaReport
from tidebook.domain.machine import RESEND_S, is_newer_report, whole_ms
from tidebook.domain.observations import (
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

# While the count is contested it is put right only after this long, as answering at once would churn the pods faster.
CONTESTED_WAIT_S = 30


class Autoscaler(Struct, kw_only=True, tag=True):
    config: e.Configured
    created_at: float
    declared_at: float = 0.0
    removed: bool = False
    # When there is next something to decide, if no input comes.
    review_at: float | None = None

    status: PhaseStatus
    target: KnownTarget = field(default_factory=KnownTarget)
    order: LastOrder = field(default_factory=LastOrder)
    pods: KnownPods = field(default_factory=KnownPods)
    probe: GatewayProbe = field(default_factory=GatewayProbe)
    overrides: KnownOverrides = field(default_factory=KnownOverrides)
    evidence: Evidence = field(default_factory=Evidence)
    assessment: Assessment = field(default_factory=Assessment)

    def __post_init__(self) -> None:
        for tracker in self.assessment.trackers:
            tracker.restore_policy(self.settings)

    @classmethod
    def start(cls, config: e.Configured, now: float) -> "Autoscaler":
        state = cls(config=config, created_at=now, status=PhaseStatus(since=now))
        state.assessment.excess_burst = excess_burst(config.settings, config.settings.initial_scale, 0.0)
        state.assessment.configure(state, now)
        if not config.settings.serves:
            state.order.mode = "None"
        state._start_screening()
        return state

    # These five make it the `Situation` that a policy reads.

    @property
    def settings(self) -> Settings:
        return self.config.settings

    @property
    def ready(self) -> int:
        latest = self.pods.latest
        return latest.ready if latest else 0

    @property
    def desired(self) -> int:
        return self.assessment.desired

    @property
    def start_time(self) -> float:
        return self.pods.start_time

    @property
    def reads_backlog(self) -> bool:
        return self.evidence.behind and self.config.logic >= 2

    # With `replicas`, these make it the `Workload` that its signals read.

    @property
    def may_sleep(self) -> bool:
        settings = self.config.settings
        return settings.enable_scale_to_zero and not (settings.min_scale or self.overrides.minimum)

    @property
    def scheduled(self) -> int:
        return self.overrides.minimum.replicas if self.overrides.minimum else 0

    @property
    def is_shadow(self) -> bool:
        return self.config.executor == "shadow"

    @property
    def is_capped(self) -> bool:
        return 0 < self.config.settings.max_scale < self.desired and not self.overrides.active

    @property
    def is_adopted(self) -> bool:
        return self.target.epoch > 0

    # A pool and a recorded HPA have these too.

    @property
    def replicas(self) -> int:
        return self.order.replicas

    @property
    def fence(self) -> Fence:
        return self.order.fence

    @property
    def behind(self) -> bool:
        return self.evidence.behind

    @property
    def deadline(self) -> float | None:
        tick_at, review_at = self.assessment.tick_at, self.review_at
        if tick_at is None or (review_at is not None and review_at < tick_at):
            return review_at
        return tick_at

    def is_news(self, observation: Observation | HpaReport) -> bool:
        match observation:
            case Declaration():
                changed = self.removed or e.Configured.of(observation) != self.config
                return changed and observation.at > self.declared_at
            case _ if self.removed:
                return False
            case Sample():
                return self.assessment.accepts(observation)
            case Removal():
                return observation.at > self.declared_at
            case PodsReport():
                self._check_epoch(observation.fence)
                return is_newer_report(observation, self.target.report)
            case ScrapeReport():
                known = self.evidence.scrapes or e.ScrapesChanged("", {}, "direct")
                return e.ScrapesChanged.of(observation) != known and observation.at > self.evidence.scrapes_at
            case ProbeReport():
                return self.probe.state == "asked" and observation.version == self.probe.version
            case CommandResult():
                self._check_epoch(observation.found)
                return self.order.is_new_result(observation)
            case OverridesReport():
                no_overrides = OverridesReport(workload=observation.workload, at=0.0)
                return is_newer_report(observation, self.overrides.report or no_overrides)
            case Lag():
                return observation.behind != self.behind
        return type(observation) is not HpaReport

    def _check_epoch(self, fence: Fence) -> None:
        if fence.epoch > max(self.target.epoch, MAX_COUNT):
            raise BadInput(f"its epoch, {fence.epoch}, is higher than any that Tidebook gives")

    def observe(self, observation: Observation | None, now: float) -> bool:
        if observation is None:
            return self._fire_timers(now)
        if type(observation) is Sample and self.evidence.behind and backlog.pass_over(self, observation, now):
            return False
        tick_at = self.assessment.tick_at
        if tick_at is None or tick_at > now + TICK_S:
            self.assessment.tick_at = self.next_tick(now)
        if type(observation) is Sample:
            return self._take_reading(observation, now) if observation.signal else self._take_requests(observation, now)
        match observation:
            case Declaration() | Removal():
                self.declared_at = observation.at
            case PodsReport():
                self.target.take_report(observation)
            case OverridesReport():
                self.overrides.report = observation
            case ScrapeReport():
                self.evidence.scrapes_at = observation.at
            case Lag():
                backlog.take_lag(self, observation, now)
            case CommandResult() if self.behind and observation.found > self.fence:
                # It may be long out of date, so it is not acted on. A repeat of the order gets a fresh one.
                self.order.in_doubt = self.config.logic >= 2
        return True

    def skip_to(self, now: float) -> None:
        # Ticks begin again from now. A start that spans the gap was not timed.
        self.assessment.tick_at = self.pods.starting = None
        # As in an HPA controller that restarts, the present count stands for the proposals that were not made.
        self.assessment.syncs = None
        # The log may have been restored, which an outside executor can show only in its answer to a command.
        self.order.in_doubt |= self.config.executor == "external" and self.config.logic >= 2
        if self.order.resend_at:
            # The result of the command may be in the backlog, which is read first.
            self.order.resend_at = max(self.order.resend_at, round(now + RESEND_S, 3))

    def has_new_advice(self, now: float) -> bool:
        return self.assessment.has_new_advice(self.evidence.hold is not None, now)

    def _take_reading(self, sample: Sample, now: float) -> bool:
        if self.assessment.record_reading(sample, self, now):
            self.assessment.ask(self, now)
        # A reading moves the time at which its signal would fall silent, which only a decision looks at again.
        return True

    def is_measured_by(self, sample: Sample) -> bool:
        """A gateway speaks for the whole workload only if no pod has load of its own to report."""
        from_pods = not sample.gateway and sample.pods != 0
        return from_pods or self.config.load_from == "gateway" or not self.ready

    def note_requests(self, sample: Sample, now: float) -> bool:
        """Returns whether a policy wants to be asked at once."""
        evidence = self.evidence
        if self.is_measured_by(sample):
            evidence.note_measurement(sample, now)
        screened = evidence.screening.screen(sample, self.config.settings, now) if evidence.screening else sample
        return self.assessment.record_requests(screened, self, now)

    def _take_requests(self, sample: Sample, now: float) -> bool:
        evidence, settings = self.evidence, self.config.settings
        screening = evidence.screening
        if self.note_requests(sample, now):
            self.assessment.ask(self, now)
        if sample.timed_out or sample.overflowed or self.has_new_advice(now):
            return True
        if screening and (screening.late_at == now or screening.verdict(settings) != evidence.gauge):
            return True
        return evidence.hold is not None and evidence.hold != holds.hold_at(self, now)

    def _fire_timers(self, now: float) -> bool:
        review_due = self.review_at is not None and self.review_at <= now
        tick_at = self.assessment.tick_at
        if tick_at is None or tick_at > now:
            return review_due
        self.assessment.ask(self, now)
        self._schedule_tick(now)
        return review_due or self.has_new_advice(now) or self.evidence.hold != holds.hold_at(self, now)

    def _schedule_tick(self, now: float) -> None:
        assessment = self.assessment
        assessment.tick_at = self.next_tick(now) if self.needs_ticks(now) else None
        asked_for = round(assessment.next_at or 0.0, 3)
        if now < asked_for < (assessment.tick_at or math.inf):
            assessment.tick_at = asked_for

    def needs_ticks(self, now: float) -> bool:
        """A workload that has nothing left to average, and no hold that time could change, costs no ticks."""
        assessment, advice, evidence = self.assessment, self.assessment.advice, self.evidence
        if self.reads_backlog:
            # One tick follows each input. More would find nothing new, and would grow with the lag.
            return False
        if advice and not (assessment.syncs or (advice.settled and self.desired == 0)):
            return True
        if self.replicas and holds.is_fresh(self, evidence.measured_at, now):
            return True
        if holds.waits_for_outside_source(self):
            return evidence.hold != "silent_source"
        return evidence.hold == "was_behind" or (evidence.screening is not None and evidence.hold == "partial_data")

    def next_tick(self, now: float) -> float:
        """Ticks fall at whole periods from the workload's creation."""
        ticks = math.floor((now - self.created_at + 0.0005) / TICK_S) + 1
        return whole_ms(self.created_at + ticks * TICK_S)

    def _start_screening(self) -> None:
        if self.config.logic >= 2 and not self.evidence.screening:
            self.evidence.screening = Screening(bypassed=self.config.executor != "local")

    def evolve(self, event: Event, version: int, now: float) -> None:
        match event:
            case e.LoadAssessed():
                self.assessment.record(event)
            case e.SignalChanged():
                self.assessment.change_signal(event, self, now)
            case e.Order():
                self.pods.time_start(event, self.replicas, now)
                self.order.give(event, version, now)
            case CommandFinished():
                self.order.finish(event)
            case e.PodsChanged():
                self._change_pods(event, now)
            case e.TemplateChanged():
                self.pods.template = event
            case e.GaugeJudged():
                self.evidence.gauge = event.verdict
            case e.PhaseChanged():
                self.status.change(event, now)
                self.probe.state = "none"
                if self.status.timed_out:
                    self.assessment.desired = 0
            case e.HoldChanged():
                if self.evidence.hold == "behind" and self.config.logic < 2:
                    self.order.resend(now, "caught_up")
                self.evidence.hold = event.hold
            case e.ProbeRequested():
                self.probe = GatewayProbe(state="asked", at=now, version=version)
            case e.ProbeAnswered():
                self.probe = replace(self.probe, state="ok" if event.ok else "failed", at=now)
            case e.Initialized():
                self.status.initialized = True
            case e.ScrapesChanged():
                self.evidence.scrapes = event
            case e.Overridden():
                self.overrides.record(event.override, self.config.logic, now)
            case e.OverrideEnded():
                self.overrides.active = None
            case e.MinimumChanged():
                self.overrides.minimum = event if event.replicas else None
            case e.Drifted():
                self.target.note_drift(now)
                wait_s = CONTESTED_WAIT_S if self.target.is_contested(now) else 0
                self.order.resend(round(now + wait_s, 3), "drift")
            case e.Adopted():
                self._adopt(event, now)
            case e.Configured():
                self._configure(event, now)
            case Removed():
                self.removed = True
                self.assessment.tick_at = None

    def _change_pods(self, event: e.PodsChanged, now: float) -> None:
        if event.ready and not self.ready and self.config.load_from != "gateway":
            # The zeros from while no pod was ready say nothing of the load that the pods have now.
            self.pods.first_ready_at = now
            self.evidence.measured_at = None
        if event.ready and not self.ready:
            self.assessment.forget_pods(self, now)
        self.pods.change(event, now)
        screening = self.evidence.screening
        if screening and self.config.executor == "cluster":
            # A connection that was made straight to a pod outlasts the gateway's return to the path.
            screening.bypassed = event.ready > 0 and (screening.bypassed or not event.proxying)

    def _adopt(self, event: e.Adopted, now: float) -> None:
        target, assessment = self.target, self.assessment
        restored = event.reason == "fence_ahead" and event.epoch > target.epoch
        target.epoch, target.uid, target.mark = event.epoch, event.uid, event.mark
        self.order.replicas = event.replicas
        self.order.resend(now, "adopted")
        if restored and self.config.logic >= 2:
            # What the restored state had asked for is as old as the backup.
            assessment.desired = event.replicas
            assessment.forget_advice()
            assessment.restart_policies(self, now)
        if event.held:
            assessment.desired = max(assessment.desired, event.replicas)
            target.held_until = round(now + self.settings.stable_window, 3)
            if event.reason == "first_seen":
                assessment.restart_policies(self, now)

    def _configure(self, config: e.Configured, now: float) -> None:
        self.config = config
        self._start_screening()
        self.assessment.configure(self, now)
        if APPLY_AT_ONCE in self.settings.departures:
            self.assessment.ask(self, now)

"""The record of an HPA or a ScaledObject. Kubernetes decides, and this state only follows and accounts for it."""

from msgspec import Struct, field

from tidebook.domain.autoscaler import events as shared
from tidebook.domain.autoscaler.hpa import bounds_of
from tidebook.domain.autoscaler.phases import Phase
from tidebook.domain.autoscaler.settings import HpaSettings, Settings
from tidebook.domain.errors import BadInput
from tidebook.domain.events import Event, Removed
from tidebook.domain.hpa import events as e
from tidebook.domain.hpa import verdict as verdicts
from tidebook.domain.hpa.arithmetic import Bounds, Memory, held_until
from tidebook.domain.hpa.report import HpaReport, HpaStatus
from tidebook.domain.hpa.verdict import Verdict
from tidebook.domain.machine import is_newer_report
from tidebook.domain.observations import NO_FENCE, Declaration, Fence, Lag, Observed, PodsReport, Removal


def rules_of(settings: Settings) -> HpaSettings:
    if not settings.hpa:
        raise BadInput("an HPA can be recorded only with the policy `hpa`")
    return settings.hpa


class RecordedHpa(Struct, kw_only=True, tag=True):
    config: shared.Configured
    declared_at: float = 0.0
    removed: bool = False
    review_at: float | None = None
    behind: bool = False

    report: HpaReport | None = None
    # None if its target cannot be watched. Its count then comes from the HPA's status, and its ready pods are unknown.
    pods_report: PodsReport | None = None
    # Since when no status has been missed.
    watched_since: float
    # Of the latest status. None while that may be older than the settings.
    verdict: Verdict | None = None
    memory: Memory = field(default_factory=Memory)
    # The controller's latest, which it makes again at each sync for as long as its status stays the same.
    proposal: int | None = None
    # Up to here, its windows may hold proposals that are not known.
    unsure_until: float = 0.0
    # After an edit: by when the controller has synced, even if its status shows nothing new.
    recheck_at: float | None = None

    # On record:
    found: e.HpaFound | None = None
    count: int = 0
    scaled_at: float = 0.0
    # Whether the arithmetic did not give the last change.
    unexplained: bool = False
    pods: shared.PodsChanged | None = None
    template: shared.TemplateChanged | None = None
    phase: Phase = Phase.ACTIVATING
    phase_since: float
    assessed: shared.LoadAssessed | None = None
    held: e.HpaHeld = field(default_factory=lambda: e.HpaHeld(None))
    keda: e.KedaChanged | None = None
    # By name: since when each has been silent, and why.
    silent: dict[str, tuple[float, str]] = {}

    @classmethod
    def start(cls, config: shared.Configured, now: float) -> "RecordedHpa":
        return cls(config=config, watched_since=now, phase_since=now)

    @property
    def settings(self) -> Settings:
        return self.config.settings

    @property
    def hpa(self) -> HpaSettings:
        return rules_of(self.settings)

    @property
    def bounds(self) -> Bounds:
        """KEDA keeps zero to itself, and gives its HPA a minimum of one."""
        bounds = bounds_of(self.settings)
        return bounds if self.config.executor == "keda" else Bounds(self.settings.min_scale, bounds.most)

    @property
    def status(self) -> HpaStatus | None:
        return self.report.status if self.report else None

    @property
    def is_watched(self) -> bool:
        return not (self.report and self.report.unwatched)

    @property
    def replicas(self) -> int:
        return self.pods.replicas if self.pods else 0

    @property
    def ready(self) -> int:
        return self.pods.ready if self.pods else 0

    @property
    def fence(self) -> Fence:
        return NO_FENCE

    @property
    def deadline(self) -> float | None:
        return self.review_at

    @property
    def held_until(self) -> float | None:
        """When the window or the rate limit that holds the count lets it move, if the metrics stay as they are."""
        verdict = self.verdict
        if verdict is None or verdict.agreement != "agrees":
            return None
        return held_until(verdict.sync, self.bounds, self.hpa, self.memory)

    def is_news(self, observation: Observed) -> bool:
        match observation:
            case Declaration():
                changed = self.removed or shared.Configured.of(observation) != self.config
                return changed and observation.at > self.declared_at
            case _ if self.removed:
                return False
            case Removal():
                return observation.at > self.declared_at
            case HpaReport():
                return is_newer_report(observation, self.report)
            case PodsReport():
                return is_newer_report(observation, self.pods_report)
            case Lag():
                return observation.behind != self.behind
        return False

    def observe(self, observation: Observed | None, now: float) -> bool:
        match observation:
            case Declaration() | Removal():
                self.declared_at = observation.at
            case Lag():
                self.behind = observation.behind
            case PodsReport():
                self.pods_report = observation
            case HpaReport():
                self._take(observation, round(min(observation.at, now), 3))
            case None:
                self.recheck_at = None
                if self.status and self.is_watched and not self.status.rescaled:
                    self._judge(self.status, now)
        return True

    def skip_to(self, now: float) -> None:
        self._resume(now)
        if self.recheck_at:
            self.recheck_at = self._after_next_sync(now)

    def _resume(self, now: float) -> None:
        self.watched_since = now
        self.unsure_until = now + self._longest_wait_s

    @property
    def _longest_wait_s(self) -> float:
        up, down = self.hpa.up, self.hpa.down
        return max(up.delay, down.delay, *(limit.period for limit in (*up.limits, *down.limits)))

    def _after_next_sync(self, now: float) -> float:
        return round(now + 2 * self.hpa.sync_period, 3)

    def _take(self, report: HpaReport, at: float) -> None:
        before, self.report = self.report, report
        status = report.status
        if before and before.unwatched and not report.unwatched:
            self._resume(at)
        if before is None or before.uid != report.uid:
            self.memory, self.proposal, self.verdict = Memory(), None, None
            if status:
                # It has synced before, so there is no telling what is in its windows.
                self._resume(at)
        if status and (before is None or (before.uid, before.status) != (report.uid, status)):
            self.recheck_at = None
            self._judge(status, at)

    def _judge(self, status: HpaStatus, at: float) -> None:
        hpa, memory = self.hpa, self.memory
        if not memory.proposals and status.replicas is not None:
            # The controller begins with the count that it finds. An older one has nothing higher that still matters.
            memory.note_proposal(status.current, hpa, at)
        if self.proposal is not None:
            memory.note_proposal(self.proposal, hpa, round(at - hpa.sync_period, 3))
        # The target's own watch may already show the pods that this sync has just ordered or ended.
        ready = min(self.ready, status.current) if self.pods_report else status.current
        ready = status.current if self.replicas < status.current else ready
        verdict = verdicts.judge(status, self.settings.all_signals, ready, self.bounds, hpa, memory, at)
        if verdict.agreement == "differs":
            verdicts.forget_disproved(memory, verdict, status)
            if at < self.watched_since + self._longest_wait_s and at < self.unsure_until:
                verdict.agreement = "too_early"
            else:
                self.unsure_until = at + self._longest_wait_s
        self.verdict, self.proposal = verdict, verdicts.proposal_of(verdict, status)
        if self.proposal is not None:
            memory.note_proposal(self.proposal, hpa, at)
        if status.rescaled:
            memory.note_change(status.current, status.desired, hpa, at)

    def evolve(self, event: Event, version: int, now: float) -> None:
        match event:
            case shared.Configured():
                self.config, self.verdict, self.recheck_at = event, None, self._after_next_sync(now)
                names = {signal.name for signal in event.settings.all_signals}
                self.silent = {name: since for name, since in self.silent.items() if name in names}
            case shared.PodsChanged():
                self.pods = event
            case shared.TemplateChanged():
                self.template = event
            case shared.PhaseChanged():
                self.phase, self.phase_since = event.phase, now
            case shared.LoadAssessed():
                self.assessed = event
            case shared.SignalChanged(health="ok"):
                self.silent.pop(event.signal, None)
            case shared.SignalChanged():
                self.silent[event.signal] = self.silent.get(event.signal, (now,))[0], event.problem
            case e.HpaFound():
                self.unexplained = False
                self.found, self.count, self.scaled_at = event, event.replicas, event.scaled_at
            case e.HpaScaled():
                self.unexplained = event.reason == "unexplained"
                self.count, self.scaled_at = event.replicas, event.scaled_at
            case e.HpaHeld():
                self.held = event
            case e.KedaChanged():
                self.keda = event
            case Removed():
                self.removed = True

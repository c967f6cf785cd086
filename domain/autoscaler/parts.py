"""The parts of an autoscaler's state. Each has one subject, and takes the events and reports about it."""

from typing import Literal

from msgspec import Struct

from tidebook.domain.autoscaler import events as e
from tidebook.domain.autoscaler.phases import Phase
from tidebook.domain.autoscaler.scaler import MIN_ACTIVATORS
from tidebook.domain.autoscaler.screening import Screening
from tidebook.domain.events import CommandFinished
from tidebook.domain.machine import next_resend, typical_start, with_start
from tidebook.domain.observations import (
    MAX_SKEW_S,
    NO_FENCE,
    CommandResult,
    Fence,
    OverridesReport,
    PodsReport,
    RouteState,
    Sample,
)
from tidebook.domain.overrides import Override

# When something else changes the count so many times within so long, two controllers are fighting over it.
CONTESTED_AFTER, CONTESTED_S = 3, 600


class PhaseStatus(Struct, kw_only=True):
    phase: Phase = Phase.ACTIVATING
    reason: str = "Queued"
    since: float
    # Whether the initial scale has been reached.
    initialized: bool = False
    # The event, while the workload is inactive because its pods did not start.
    timed_out: e.PhaseChanged | None = None

    def change(self, event: e.PhaseChanged, now: float) -> None:
        self.phase, self.reason, self.since = event.phase, event.reason, now
        self.timed_out = event if event.reason == "TimedOut" else None


class KnownTarget(Struct, kw_only=True):
    """The object that is scaled: what has been adopted from it, and what it last reported."""

    # Zero until the live count is known. Nothing is ordered before that.
    epoch: int = 0
    uid: str = ""
    # The latest wake mark of a gateway that the log has.
    mark: str = ""
    # An adopted count is not lowered before this time.
    held_until: float = 0.0
    # When something else last changed the count.
    drifts: list[float] = []
    report: PodsReport | None = None
    # Its fence went backwards, as when the object is replaced from a manifest.
    lost_fence: bool = False
    # The count to go on from, if an earlier state of this workload was dropped.
    last_count: int | None = None

    def take_report(self, report: PodsReport) -> None:
        self.lost_fence = self.report is not None and report.fence < self.report.fence
        self.report = report

    def note_drift(self, now: float) -> None:
        self.drifts = [*self.drifts, now][-CONTESTED_AFTER:]

    def is_contested(self, now: float) -> bool:
        return len(self.drifts) == CONTESTED_AFTER and now < round(self.drifts[0] + CONTESTED_S, 3)


class LastOrder(Struct, kw_only=True):
    """The latest scale command, and when it is to be sent again."""

    replicas: int = 0
    mode: e.Mode = "Proxy"
    activators: int = MIN_ACTIVATORS
    at_least: bool = False
    fence: Fence = NO_FENCE
    shown_status: e.ShownStatus | None = None
    result: CommandFinished | None = None
    resend_at: float | None = None
    resend_reason: str = ""
    resends: int = 0
    # Whether the target may hold a later order, which only a repeat of this one will show.
    in_doubt: bool = False

    def give(self, order: e.Order, version: int, now: float) -> None:
        self.replicas, self.mode, self.activators = order.replicas, order.mode, order.activators
        self.at_least, self.shown_status = order.at_least, order.shown_status
        self.fence = Fence(order.epoch, version)
        self.in_doubt &= order.at_least
        self.resends, due = next_resend(self.resends, order.reason == "unconfirmed", now)
        # A shadow's orders are never sent, so no result will come.
        self.resend(None if order.shadow else due, "unconfirmed")

    def finish(self, result: CommandFinished) -> None:
        self.result = result
        if result.fence == self.fence and result.outcome == "applied" and self.resend_reason == "unconfirmed":
            self.resend_at, self.resends = None, 0

    def resend(self, at: float | None, reason: str) -> None:
        self.resend_at, self.resend_reason = at, reason

    def is_unconfirmed(self, by: float) -> bool:
        """Whether it is to be sent again by then, for want of its result."""
        return self.resend_reason == "unconfirmed" and self.resend_at is not None and self.resend_at <= by

    def is_new_result(self, result: CommandResult) -> bool:
        known = self.result
        if known is None or result.fence > known.fence:
            return True
        retried = result.fence == known.fence and known.outcome == "failed"
        return retried and (result.outcome, result.detail) != (known.outcome, known.detail)


class KnownPods(Struct, kw_only=True):
    latest: e.PodsChanged | None = None
    template: e.TemplateChanged | None = None
    # When the workload last went from no ready pod to some.
    first_ready_at: float | None = None
    # The start that is being timed: when it was ordered, and the count of ready pods that ends it.
    starting: tuple[float, int] | None = None
    start_times: list[float] = []
    # Since when traffic has gone through the gateway.
    proxy_since: float | None = None

    @property
    def ready(self) -> int:
        return self.latest.ready if self.latest else 0

    @property
    def problems(self) -> dict[str, str]:
        return self.latest.problems if self.latest else {}

    @property
    def route(self) -> RouteState:
        return self.latest.route if self.latest else "ready"

    @property
    def start_time(self) -> float:
        return typical_start(self.start_times, unknown=0.0)

    def change(self, event: e.PodsChanged, now: float) -> None:
        if self.starting and event.ready >= self.starting[1]:
            self.start_times = with_start(self.start_times, now - self.starting[0])
            self.starting = None
        self.latest = event
        self.proxy_since = (self.proxy_since or now) if event.proxying else None

    def time_start(self, order: e.Order, replicas_before: int, now: float) -> None:
        """A start is timed only from an order that finds no other pod on its way."""
        if self.starting and order.replicas < self.starting[1]:
            self.starting = None
        elif not (self.starting or order.shadow) and order.replicas > replicas_before >= self.ready:
            self.starting = now, replicas_before + 1


class GatewayProbe(Struct, kw_only=True):
    """The check that the gateway is in the path, before the last pod goes."""

    state: Literal["none", "asked", "ok", "failed"] = "none"
    # When it was asked for or answered.
    at: float = 0.0
    # The version of the event that asked for it.
    version: int = 0


class KnownOverrides(Struct, kw_only=True):
    # The pin or pause that is in force.
    active: Override | None = None
    # The scheduled minimum that is in force.
    minimum: e.MinimumChanged | None = None
    # Overrides up to this time are on record.
    recorded_until: float = 0.0
    # So are those with these times, which a wrong clock has dated ahead. They must not hide the ones that follow.
    misdated: list[float] = []
    report: OverridesReport | None = None

    def is_recorded(self, override: Override) -> bool:
        return override.at <= self.recorded_until or override.at in self.misdated

    def record(self, override: Override, logic: int, now: float) -> None:
        if logic >= 2 and override.at > now + MAX_SKEW_S:
            self.misdated = [*self.misdated, override.at]
        else:
            self.recorded_until = override.at
        if override.action in ("pin", "pause"):
            self.active = override
        elif override.action == "resume":
            self.active = None


class Evidence(Struct, kw_only=True):
    """How fresh and how sound the samples are. It decides whether the count may be lowered."""

    # Why it may not, as of the last event.
    hold: e.Hold | None = None
    # The times of the latest sample that measured the whole workload, and of the latest that measured a part.
    measured_at: float | None = None
    partial_at: float | None = None
    # None under logic version 1, which took each sample as it came.
    screening: Screening | None = None
    gauge: e.GaugeVerdict = "sound"
    scrapes: e.ScrapesChanged | None = None
    scrapes_at: float = 0.0
    # Whether the decider is working through a backlog, and when that last changed.
    behind: bool = False
    caught_up_at: float = 0.0
    # Whether the last sample from that backlog was too old to count.
    expired: bool = False
    # Up to when samples were last passed over for that. Their seconds carry the load from before them.
    passed_over_to: float | None = None

    def note_measurement(self, sample: Sample, now: float) -> None:
        at = sample.at if sample.at < now else now
        if sample.partial:
            self.partial_at = max(self.partial_at or 0.0, at)
        elif self.measured_at is None or at > self.measured_at:
            self.measured_at = at

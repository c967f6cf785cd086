"""The parts of a pool's state. Each has one subject, and takes the events and reports about it.

`TrackedLoad`, `TrackedPod` and `OpenClaim` go into checkpoints whole, so their fields keep their names and order.
"""

from msgspec import Struct

from tidebook.domain.events import CommandFinished
from tidebook.domain.machine import next_resend
from tidebook.domain.observations import NO_FENCE, CommandResult, Fence
from tidebook.domain.pool import events as e
from tidebook.domain.pool import observations as o
from tidebook.domain.pool.stages import AWAKE, Stage

# What has ended is remembered for this long, so that a late report cannot bring it back.
REMEMBERED_S = 600
# A pod keeps the latest usage report of at most this many pool leaders.
_MAX_LEADERS = 8


class TrackedLoad(Struct):
    """One function's code in one pod, as the events have it."""

    version: str
    claim: str
    state: o.LoadState
    # The load fails if it has not finished by this time.
    until: float
    load_s: float = 0.0
    failure: str = ""

    @property
    def finished(self) -> bool:
        return self.state in ("serving", "failed")


class TrackedPod(Struct, kw_only=True):
    # These fields follow from events. The stage is None until the pod's first event.
    stage: Stage | None = None
    reason: str = ""
    since: float
    problem: str = ""
    loads: dict[str, TrackedLoad] = {}
    # The action of its latest `PodDismissed`.
    dismissed: str = ""
    resend_at: float | None = None
    resends: int = 0
    # Before this time it is not retired on account of its function, whose report may still be on its way.
    judged_from: float = 0.0

    # These fields follow from observations. The view is None once the pod has gone.
    view: o.PodView | None
    reported_at: float
    # Set if Tidebook stopped the pod as it shut down.
    stopped_at: float | None = None
    # Whether it went while nobody watched.
    missing: bool = False
    # The time and the content of each pool leader's latest usage report.
    uses: dict[str, tuple[float, o.Use]] = {}
    last_used: float = 0.0
    # When the latest usage report was taken in, by the log's clock.
    heard_at: float = 0.0

    @property
    def awake(self) -> bool:
        """Whether it has been neither retired nor lost."""
        return self.stage in AWAKE

    @property
    def busy_until(self) -> float:
        """When the last lease on one of its slots ends."""
        return max([use.busy_until for _, use in self.uses.values()], default=0.0)

    @property
    def measured_at(self) -> float:
        """The time of its latest usage report, by the sender's clock."""
        return max([at for at, _ in self.uses.values()], default=0.0)

    def idle_at(self, function: o.Function) -> float:
        unused_since = max(self.last_used, self.since)
        return round(max(unused_since + function.idle_timeout, self.busy_until), 3)

    def take_use(self, usage: o.Usage, use: o.Use, now: float) -> None:
        others = [(source, report) for source, report in self.uses.items() if source != usage.source]
        reports = [*others, (usage.source, (usage.at, use))]
        self.uses = dict(reports[-_MAX_LEADERS:])
        self.last_used = max(self.last_used, use.last_used)
        self.heard_at = now

    def note_command(self, again: bool, now: float) -> None:
        self.resends, self.resend_at = next_resend(self.resends, again, now)


class OpenClaim(Struct):
    made: e.ClaimMade
    opened_at: float
    renewed_at: float
    # When its pool leader sent the latest renewal.
    sent_at: float = 0.0
    # Empty while it waits for a pod.
    pod: str = ""
    claimed_at: float = 0.0

    @property
    def expires_at(self) -> float:
        """When its lease runs out or its callers stop waiting, whichever is first."""
        return round(min(self.renewed_at + o.CLAIM_LEASE_S, self.made.until), 3)


class KnownDeployment(Struct):
    """What keeps the pool filled: a Deployment, or on one machine the supervisor."""

    # Its count and problems as the log has them.
    recorded: e.PoolChanged | None = None
    report: o.PoolReport | None = None

    @property
    def problems(self) -> dict[str, str]:
        return self.recorded.problems if self.recorded else {}


class LastOrder(Struct):
    """The latest scale command, and when it is to be sent again."""

    event: e.PoolResized | None = None
    fence: Fence = NO_FENCE
    # An adopted size is not lowered before this time.
    held_until: float = 0.0
    resend_at: float = 0.0
    resends: int = 0
    # The latest failure of any of the pool's commands. Success shows in the reports, and is not recorded.
    result: CommandFinished | None = None

    def place(self, event: e.PoolResized, version: int, settings: o.PoolSettings, now: float) -> None:
        self.event = event
        self.fence = Fence(event.epoch, version)
        again = event.reason in ("unconfirmed", "drift")
        self.resends, self.resend_at = next_resend(self.resends, again, now)
        if event.reason in ("adopted", "woken") and event.replicas > settings.min_size:
            self.held_until = round(now + settings.size_window, 3)

    def is_new_failure(self, result: CommandResult) -> bool:
        if result.outcome != "failed":
            return False
        if self.result is None:
            return True
        failure = CommandFinished(result.fence, result.outcome, result.detail)
        return result.fence.version >= self.result.fence.version and failure != self.result


class RecentlyEnded(Struct):
    """The names of claims and pods that have ended."""

    # When each can be forgotten.
    forget_at: dict[str, float] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.forget_at

    def remember(self, name: str, until: float, now: float) -> None:
        while self.forget_at:
            oldest = next(iter(self.forget_at))
            if self.forget_at[oldest] >= now:
                break
            del self.forget_at[oldest]
        self.forget_at[name] = min(until, now + REMEMBERED_S)

    def pod_gone_at(self, name: str) -> float:
        """For a pod that is not remembered, this is long ago."""
        return self.forget_at.get(name, 0.0) - REMEMBERED_S

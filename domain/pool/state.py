"""A pool's `machine.State`: `observe` takes in evidence, and `evolve` applies events."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from tidebook.domain.errors import BadInput
from tidebook.domain.events import CommandFinished, Event, Removed
from tidebook.domain.machine import RESEND_S, resend
from tidebook.domain.observations import NO_FENCE, CommandResult, Fence, Lag, Removal
from tidebook.domain.pool import events as e
from tidebook.domain.pool import observations as o
from tidebook.domain.pool.sizing import Demand
from tidebook.domain.pool.stages import AWAKE, Stage

# A late report must not bring back what has gone. It is remembered for this long.
REMEMBERED_S = 600
# Topics are not in step, so a pod can be reported before the function that it serves.
SETTLE_S = 10
MAX_CLAIMS, MAX_KEEPERS = 10_000, 8


class Loading(Struct):
    version: str
    claim: str
    state: o.LoadState
    until: float
    load_s: float = 0.0
    failure: str = ""


class PoolPod(Struct, kw_only=True):
    # What the events have said. The stage is None until the first.
    stage: Stage | None = None
    reason: str = ""
    since: float
    problem: str = ""
    loads: dict[str, Loading] = {}
    dismissed: str = ""
    resend_at: float | None = None
    resends: int = 0
    judged_from: float = 0.0

    # Evidence.
    view: o.PodView | None
    reported_at: float
    # Of one that has gone: when Tidebook stopped it as it shut down; whether it went while nobody watched.
    stopped_at: float | None = None
    missing: bool = False
    # (when, what) by keeper.
    uses: dict[str, tuple[float, o.Use]] = {}
    last_used: float = 0.0
    # When the latest of them was taken in, by the log's clock.
    heard_at: float = 0.0

    @property
    def awake(self) -> bool:
        return self.stage in AWAKE

    @property
    def busy_until(self) -> float:
        return max([use.busy_until for _, use in self.uses.values()], default=0.0)

    @property
    def measured_at(self) -> float:
        return max([at for at, _ in self.uses.values()], default=0.0)

    def idle_at(self, function: o.Function) -> float:
        return round(max(max(self.last_used, self.since) + function.idle_timeout, self.busy_until), 3)


class OpenClaim(Struct):
    made: e.ClaimMade
    opened_at: float
    renewed_at: float
    # When its keeper sent the latest renewal.
    sent_at: float = 0.0
    pod: str = ""
    claimed_at: float = 0.0


class Pool(Struct, kw_only=True, tag=True):
    # What the events have said.
    config: e.PoolConfigured
    created_at: float
    removed: bool = False
    functions: dict[str, o.Function] = {}
    pods: dict[str, PoolPod] = {}
    claims: dict[str, OpenClaim] = {}
    demand: Demand
    filler: e.PoolChanged | None = None
    # The standing order.
    order: e.PoolResized | None = None
    fence: Fence = NO_FENCE
    held_until: float = 0.0
    resend_at: float = 0.0
    resends: int = 0
    result: CommandFinished | None = None
    # Claims and pods that have ended, and when each can be forgotten.
    ended: dict[str, float] = {}

    # Evidence.
    report: o.PoolReport | None = None
    behind: bool = False
    # The end of the last time in which nothing was decided. That may have been only a jump of the clock.
    skipped_to: float = 0.0
    declared_at: float = 0.0
    functions_at: dict[str, float] = {}
    review_at: float | None = None

    @classmethod
    def start(cls, config: e.PoolConfigured, now: float) -> "Pool":
        return cls(config=config, created_at=now, demand=Demand())

    @property
    def settings(self) -> o.PoolSettings:
        return self.config.settings

    @property
    def replicas(self) -> int:
        return self.order.replicas if self.order else self.settings.min_size

    @property
    def ready(self) -> int:
        """Its warm pods. A shared pod stays one of them."""
        return sum(1 for _ in self.available())

    @property
    def phase(self) -> str:
        return "Active" if self.ready else "Activating" if self.replicas else "Inactive"

    @property
    def problems(self) -> dict[str, str]:
        troubled = [(name, pod.problem) for name, pod in self.pods.items() if pod.problem and not pod.loads]
        return dict([*(self.filler.problems if self.filler else {}).items(), *troubled][:16])

    @property
    def waiting(self) -> list[OpenClaim]:
        return [claim for claim in self.claims.values() if not claim.pod]

    def available(self) -> Iterator[tuple[str, PoolPod]]:
        for name, pod in self.pods.items():
            if pod.stage == Stage.WARM or (self.settings.shared and pod.awake and pod.stage != Stage.STARTING):
                yield name, pod

    def function_of(self, pod: PoolPod) -> str:
        return "" if self.settings.shared else next(iter(pod.loads), "")

    def is_news(self, seen: object) -> bool:
        match seen:
            case o.PoolDeclaration():
                changed = e.PoolConfigured(seen.settings, seen.executor, seen.logic) != self.config
                return seen.at > self.declared_at and (self.removed or changed)
            case _ if self.removed:
                return False
            case Removal():
                return seen.at > self.declared_at
            case o.FunctionReport():
                return seen.at > self.functions_at.get(seen.name, 0) and seen.function != self.functions.get(seen.name)
            case o.PoolReport():
                last = self.report
                return last is None or (seen.at > last.at and replace(last, at=seen.at) != seen)
            case o.PoolPodReport():
                if pod := self.pods.get(seen.pod):
                    return seen.at > pod.reported_at and seen.view != pod.view
                # A watcher that was behind may have called it gone, so a report from well after that is believed.
                gone_at = self.ended.get(seen.pod, 0.0) - REMEMBERED_S
                return seen.view is not None and seen.at > gone_at + SETTLE_S
            case o.PoolRollCall():
                return bool(self.absent_pods(seen) or self.absent_functions(seen))
            case o.Claim():
                if claim := self.claims.get(seen.claim):
                    return seen.at > claim.sent_at
                if len(self.claims) >= MAX_CLAIMS:
                    raise BadInput(f"its pool already has {MAX_CLAIMS} open claims")
                return seen.claim not in self.ended
            case o.Withdrawal():
                return seen.claim not in self.ended
            case o.Usage():
                return any(self._is_new_use(seen, name, use) for name, use in seen.pods.items())
            case CommandResult():
                failure = CommandFinished(seen.fence, seen.outcome, seen.detail)
                newer = self.result is None or (
                    seen.fence.version >= self.result.fence.version and failure != self.result
                )
                return seen.outcome == "failed" and newer
            case Lag():
                return seen.behind != self.behind
        raise BadInput("it is for an autoscaler, and names a pool")

    def absent_pods(self, roll: o.PoolRollCall) -> list[str]:
        return sorted(name for name in self.pods.keys() - roll.pods if self.pods[name].reported_at < roll.at)

    def absent_functions(self, roll: o.PoolRollCall) -> list[str]:
        return sorted(name for name in self.functions.keys() - roll.functions if self.functions_at[name] < roll.at)

    def _is_new_use(self, usage: o.Usage, name: str, use: o.Use) -> bool:
        if (pod := self.pods.get(name)) is None:
            return False
        at, known = pod.uses.get(usage.source, (0.0, None))
        function = self.functions.get(self.function_of(pod))
        # The same word again is news once it shows that a lease or the idle timeout has run out.
        ends = pod.busy_until, pod.idle_at(function) if function else 0.0
        return usage.at > at and (use != known or any(pod.measured_at < end <= usage.at for end in ends))

    def observe(self, seen: object, now: float) -> bool:
        match seen:
            case o.PoolDeclaration() | Removal():
                self.declared_at = seen.at
            case o.FunctionReport():
                forgotten = now - REMEMBERED_S
                kept = [
                    (name, at) for name, at in self.functions_at.items() if name in self.functions or at > forgotten
                ]
                self.functions_at = dict(kept) | {seen.name: seen.at}
            case o.PoolReport():
                self.report = seen
            case o.PoolPodReport():
                pod = self.pods.setdefault(seen.pod, PoolPod(since=now, view=None, reported_at=0.0))
                pod.view, pod.reported_at = seen.view, seen.at
                pod.stopped_at = seen.stopped_at or None
            case o.PoolRollCall():
                for name in self.absent_pods(seen):
                    self.pods[name].view = None
                    self.pods[name].missing = self.config.logic >= 2
            case o.Claim() if seen.claim in self.claims:
                self.claims[seen.claim].sent_at, self.claims[seen.claim].renewed_at = seen.at, now
            case o.Withdrawal():
                # It may have overtaken its claim.
                self._remember(seen.claim, seen.until, now)
            case o.Usage():
                for name, use in seen.pods.items():
                    if self._is_new_use(seen, name, use):
                        pod = self.pods[name]
                        others = [item for item in pod.uses.items() if item[0] != seen.source]
                        pod.uses = dict([*others, (seen.source, (seen.at, use))][-MAX_KEEPERS:])
                        pod.last_used, pod.heard_at = max(pod.last_used, use.last_used), now
            case Lag():
                self.behind = seen.behind
        return True

    def _remember(self, name: str, until: float, now: float) -> None:
        while self.ended and self.ended[oldest := next(iter(self.ended))] < now:
            del self.ended[oldest]
        self.ended[name] = min(until, now + REMEMBERED_S)

    def evolve(self, event: Event, version: int, now: float) -> None:
        match event:
            case e.PodMoved():
                self._move(event, now)
            case e.PodClaimed():
                pod = self._ordered(event.pod, event.again, now)
                if not event.again:
                    pod.loads[event.function] = Loading(event.version, event.claim, "ordered", event.until)
                    self.claims[event.claim].pod, self.claims[event.claim].claimed_at = event.pod, now
            case e.LoadChanged():
                self._load(event, now)
            case e.PodDismissed():
                self._ordered(event.pod, event.again, now).dismissed = event.action
            case e.PodTroubled():
                self.pods[event.pod].problem = event.problem
            case e.ClaimMade():
                self.claims[event.claim] = OpenClaim(event, now, now)
                self.demand.claimed(now, len(self.waiting), self.settings.size_window)
            case e.ClaimEnded():
                until = self.claims.pop(event.claim).made.until
                # One that only expired is opened again if its keeper turns out to be alive.
                if event.outcome != "expired":
                    self._remember(event.claim, until, now)
            case e.PoolResized():
                self.order, self.fence = event, Fence(event.epoch, version)
                self.resends, self.resend_at = resend(self.resends, event.reason in ("unconfirmed", "drift"), now)
                if event.reason in ("adopted", "woken") and event.replicas > self.settings.min_size:
                    self.held_until = round(now + self.settings.size_window, 3)
            case e.PoolChanged():
                self.filler = event
            case e.FunctionConfigured():
                self.functions[event.function] = event.settings
            case e.FunctionRemoved():
                del self.functions[event.function]
            case e.PoolConfigured():
                self.config = event
            case CommandFinished():
                self.result = event
            case Removed():
                self.removed = True

    def _ordered(self, name: str, again: bool, now: float) -> PoolPod:
        pod = self.pods[name]
        pod.resends, pod.resend_at = resend(pod.resends, again, now)
        return pod

    def _move(self, event: e.PodMoved, now: float) -> None:
        pod = self.pods[event.pod]
        if (event.reason, pod.reason) == ("Ready", "Created"):
            self.demand.pod_started(now - pod.since)
        pod.stage, pod.reason, pod.since = event.stage, event.reason, now
        if event.stage in (Stage.DRAINING, Stage.GONE):
            self._take_back(event.pod)
        if event.stage == Stage.GONE:
            del self.pods[event.pod]
            self._remember(event.pod, now + REMEMBERED_S, now)

    def _load(self, event: e.LoadChanged, now: float) -> None:
        pod = self.pods[event.pod]
        if (load := pod.loads.get(event.function)) is None or load.claim != event.claim:
            # An earlier log had claimed the pod. Whatever this one has ordered for it will be refused.
            if not self.settings.shared:
                pod.loads.clear()
                self._take_back(event.pod)
            timeout = (self.functions.get(event.function) or o.Function(name="", version="")).start_timeout
            load = pod.loads[event.function] = Loading(event.version, event.claim, event.state, round(now + timeout, 3))
            pod.judged_from, pod.resend_at = round(now + SETTLE_S, 3), now
            if pod.view and any(found.direct_at for found in pod.view.loads):
                # The keeper that took the pod is sending the code, and gets as long as an executor would.
                pod.resend_at = round(now + RESEND_S, 3)
        load.state, load.load_s, load.failure = event.state, event.load_s, event.failure

    def _take_back(self, pod: str) -> None:
        """Its claims wait for another pod."""
        for claim in self.claims.values():
            claim.pod = "" if claim.pod == pod else claim.pod

"""A pool's `machine.State`: `observe` takes in evidence, and `evolve` applies events."""

from collections.abc import Iterator

from msgspec import Struct, field

from tidebook.domain.errors import BadInput
from tidebook.domain.events import CommandFinished, Event, Removed
from tidebook.domain.machine import RESEND_S, is_newer_report
from tidebook.domain.observations import MAX_PROBLEMS, CommandResult, Fence, Lag, Removal
from tidebook.domain.pool import events as e
from tidebook.domain.pool import observations as o
from tidebook.domain.pool.parts import (
    REMEMBERED_S,
    KnownDeployment,
    LastOrder,
    OpenClaim,
    RecentlyEnded,
    TrackedLoad,
    TrackedPod,
)
from tidebook.domain.pool.sizing import Demand
from tidebook.domain.pool.stages import Stage

# Topics are not in step, so reports may be out of order by this much. A pod's can come before its function's.
SETTLE_S = 10
MAX_CLAIMS = 10_000
# Gives the defaults for a function that has not been reported yet.
_UNKNOWN_FUNCTION = o.Function(name="", version="")


class Pool(Struct, kw_only=True, tag=True):
    config: e.PoolConfigured
    created_at: float
    # The time of the latest declaration or removal, by the sender's clock.
    declared_at: float = 0.0
    removed: bool = False
    review_at: float | None = None
    # Whether the decider is working through a backlog of inputs.
    behind: bool = False
    # The end of the last time in which nothing was decided. That may have been only a jump of the clock.
    skipped_to: float = 0.0

    functions: dict[str, o.Function] = {}
    # The time of each function's latest report. It outlasts the function by `REMEMBERED_S`.
    functions_at: dict[str, float] = {}
    pods: dict[str, TrackedPod] = {}
    claims: dict[str, OpenClaim] = {}
    ended: RecentlyEnded = field(default_factory=RecentlyEnded)
    demand: Demand
    deployment: KnownDeployment = field(default_factory=KnownDeployment)
    order: LastOrder = field(default_factory=LastOrder)

    @classmethod
    def start(cls, config: e.PoolConfigured, now: float) -> "Pool":
        return cls(config=config, created_at=now, demand=Demand())

    @property
    def settings(self) -> o.PoolSettings:
        return self.config.settings

    @property
    def deadline(self) -> float | None:
        return self.review_at

    @property
    def replicas(self) -> int:
        """The size that was last ordered."""
        return self.order.event.replicas if self.order.event else self.settings.min_size

    @property
    def fence(self) -> Fence:
        return self.order.fence

    @property
    def ready(self) -> int:
        """How many pods can take a claim."""
        return sum(1 for _ in self.available())

    @property
    def phase(self) -> str:
        """A summary for status rows and explanations, in the words that are used for workloads.

        Only a pool's pods have a lifecycle. This is not a state of one: no event records it, and no decision reads it.
        """
        if self.ready:
            return "Active"
        return "Activating" if self.replicas else "Inactive"

    @property
    def problems(self) -> dict[str, str]:
        """What is wrong with the Deployment, and with the pods that have no function yet."""
        of_pods = [(name, pod.problem) for name, pod in self.pods.items() if pod.problem and not pod.loads]
        problems = [*self.deployment.problems.items(), *of_pods]
        return dict(problems[:MAX_PROBLEMS])

    @property
    def waiting(self) -> list[OpenClaim]:
        """The claims that have no pod yet, oldest first."""
        return [claim for claim in self.claims.values() if not claim.pod]

    def available(self) -> Iterator[tuple[str, TrackedPod]]:
        """The pods that can take a claim: the warm ones, and shared ones that already have functions."""
        for name, pod in self.pods.items():
            if pod.stage == Stage.WARM or (self.settings.shared and pod.awake and pod.stage != Stage.STARTING):
                yield name, pod

    def function_of(self, pod: TrackedPod) -> str:
        """Empty for a pod that is generic or shared."""
        return "" if self.settings.shared else next(iter(pod.loads), "")

    def absent_pods(self, resync: o.PoolResync) -> list[str]:
        unlisted = self.pods.keys() - resync.pods
        return sorted(name for name in unlisted if self.pods[name].reported_at < resync.at)

    def absent_functions(self, resync: o.PoolResync) -> list[str]:
        unlisted = self.functions.keys() - resync.functions
        return sorted(name for name in unlisted if self.functions_at[name] < resync.at)

    def is_news(self, observation: object) -> bool:
        match observation:
            case o.PoolDeclaration():
                changed = e.PoolConfigured.of(observation) != self.config
                return observation.at > self.declared_at and (self.removed or changed)
            case _ if self.removed:
                return False
            case Removal():
                return observation.at > self.declared_at
            case o.FunctionReport(name=name):
                is_later = observation.at > self.functions_at.get(name, 0)
                return is_later and observation.function != self.functions.get(name)
            case o.PoolReport():
                return is_newer_report(observation, self.deployment.report)
            case o.PoolPodReport():
                return self._is_new_pod_report(observation)
            case o.PoolResync():
                return bool(self.absent_pods(observation) or self.absent_functions(observation))
            case o.Claim():
                return self._is_new_claim(observation)
            case o.Withdrawal():
                return observation.claim not in self.ended
            case o.Usage():
                return any(self._is_new_use(observation, name, use) for name, use in observation.pods.items())
            case CommandResult():
                return self.order.is_new_failure(observation)
            case Lag():
                return observation.behind != self.behind
        raise BadInput("it is for an autoscaler, and names a pool")

    def _is_new_pod_report(self, report: o.PoolPodReport) -> bool:
        if pod := self.pods.get(report.pod):
            return report.at > pod.reported_at and report.view != pod.view
        # A watcher that was behind may have reported the pod gone, so a report from well after that is believed.
        return report.view is not None and report.at > self.ended.pod_gone_at(report.pod) + SETTLE_S

    def _is_new_claim(self, claim: o.Claim) -> bool:
        if open_claim := self.claims.get(claim.claim):
            return claim.at > open_claim.sent_at
        if len(self.claims) >= MAX_CLAIMS:
            raise BadInput(f"its pool already has {MAX_CLAIMS} open claims")
        return claim.claim not in self.ended

    def _is_new_use(self, usage: o.Usage, name: str, use: o.Use) -> bool:
        pod = self.pods.get(name)
        if pod is None:
            return False
        last_at, last_use = pod.uses.get(usage.source, (0.0, None))
        if usage.at <= last_at:
            return False
        if use != last_use:
            return True
        # An unchanged report is news once it shows that a lease or the idle timeout has run out.
        function = self.functions.get(self.function_of(pod))
        idle_at = pod.idle_at(function) if function else 0.0
        return any(pod.measured_at < end <= usage.at for end in (pod.busy_until, idle_at))

    def skip_to(self, now: float) -> None:
        self.skipped_to = now

    def observe(self, observation: object, now: float) -> bool:
        match observation:
            case o.PoolDeclaration() | Removal():
                self.declared_at = observation.at
            case o.FunctionReport():
                self._forget_removed_functions(now)
                self.functions_at[observation.name] = observation.at
            case o.PoolReport():
                self.deployment.report = observation
            case o.PoolPodReport():
                pod = self.pods.setdefault(observation.pod, TrackedPod(since=now, view=None, reported_at=0.0))
                pod.view = observation.view
                pod.reported_at = observation.at
                pod.stopped_at = observation.stopped_at or None
            case o.PoolResync():
                for name in self.absent_pods(observation):
                    self.pods[name].view = None
                    self.pods[name].missing = self.config.logic >= 2
            case o.Claim() if observation.claim in self.claims:
                claim = self.claims[observation.claim]
                claim.sent_at = observation.at
                claim.renewed_at = now
            case o.Withdrawal():
                # It may have overtaken its claim, which must then be ignored.
                self.ended.remember(observation.claim, observation.until, now)
            case o.Usage():
                for name, use in observation.pods.items():
                    if self._is_new_use(observation, name, use):
                        self.pods[name].take_use(observation, use, now)
            case Lag():
                self.behind = observation.behind
        return True

    def _forget_removed_functions(self, now: float) -> None:
        oldest = now - REMEMBERED_S
        self.functions_at = {
            name: at for name, at in self.functions_at.items() if name in self.functions or at > oldest
        }

    def evolve(self, event: Event, version: int, now: float) -> None:
        match event:
            case e.PodMoved():
                self._move_pod(event, now)
            case e.PodClaimed():
                self._claim_pod(event, now)
            case e.LoadChanged():
                self._change_load(event, now)
            case e.PodDismissed():
                pod = self.pods[event.pod]
                pod.note_command(event.again, now)
                pod.dismissed = event.action
            case e.PodTroubled():
                self.pods[event.pod].problem = event.problem
            case e.ClaimMade():
                self.claims[event.claim] = OpenClaim(event, opened_at=now, renewed_at=now)
                self.demand.claimed(now, len(self.waiting), self.settings.size_window)
            case e.ClaimEnded():
                claim = self.claims.pop(event.claim)
                # A claim that only expired is opened again if its pool leader turns out to be alive.
                if event.outcome != "expired":
                    self.ended.remember(event.claim, claim.made.until, now)
            case e.PoolResized():
                self.order.place(event, version, self.settings, now)
            case e.PoolChanged():
                self.deployment.recorded = event
            case e.FunctionConfigured():
                self.functions[event.function] = event.settings
            case e.FunctionRemoved():
                del self.functions[event.function]
            case e.PoolConfigured():
                self.config = event
            case CommandFinished():
                self.order.result = event
            case Removed():
                self.removed = True

    def _move_pod(self, event: e.PodMoved, now: float) -> None:
        pod = self.pods[event.pod]
        if pod.reason == "Created" and event.reason == "Ready":
            self.demand.pod_started(now - pod.since)
        pod.stage = event.stage
        pod.reason = event.reason
        pod.since = now
        if event.stage in (Stage.DRAINING, Stage.GONE):
            self._requeue_claims(event.pod)
        if event.stage == Stage.GONE:
            del self.pods[event.pod]
            self.ended.remember(event.pod, now + REMEMBERED_S, now)

    def _claim_pod(self, event: e.PodClaimed, now: float) -> None:
        pod = self.pods[event.pod]
        pod.note_command(event.again, now)
        if event.again:
            return
        pod.loads[event.function] = TrackedLoad(event.version, event.claim, "ordered", event.until)
        claim = self.claims[event.claim]
        claim.pod = event.pod
        claim.claimed_at = now

    def _change_load(self, event: e.LoadChanged, now: float) -> None:
        load = self.pods[event.pod].loads.get(event.function)
        if load is None or load.claim != event.claim:
            load = self._adopt_load(event, now)
        load.state = event.state
        load.load_s = event.load_s
        load.failure = event.failure

    def _adopt_load(self, event: e.LoadChanged, now: float) -> TrackedLoad:
        """Takes on a load that this log did not order: an earlier log did, or a pool leader started it directly."""
        pod = self.pods[event.pod]
        if not self.settings.shared:
            # The pod is taken, so it will refuse whatever this log has ordered for it.
            pod.loads.clear()
            self._requeue_claims(event.pod)
        timeout_s = self.functions.get(event.function, _UNKNOWN_FUNCTION).start_timeout
        load = TrackedLoad(event.version, event.claim, event.state, until=round(now + timeout_s, 3))
        pod.loads[event.function] = load
        pod.judged_from = round(now + SETTLE_S, 3)
        pod.resend_at = now
        if pod.view and any(reported.direct_at for reported in pod.view.loads):
            # The pool leader that took the pod is sending the code, and gets as long as an executor would.
            pod.resend_at = round(now + RESEND_S, 3)
        return load

    def _requeue_claims(self, pod: str) -> None:
        """Makes the claims that had this pod wait for another."""
        for claim in self.claims.values():
            if claim.pod == pod:
                claim.pod = ""

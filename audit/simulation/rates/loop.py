"""One workload in a closed loop on a flow of requests: the production policy and scaler decide, with no log.

While the ordered pods are too few, it takes a sample each second, as a gateway does. Otherwise it strides to the next
moment at which the load or the count may change.
"""

from math import ceil, floor, inf, isnan

import numpy as np

from tidebook.audit.simulation.outcome import Outcome
from tidebook.audit.simulation.pods import SOURCE, capacities
from tidebook.audit.simulation.rates.flow import Flow, Queue
from tidebook.audit.simulation.rates.pods import Pods
from tidebook.audit.simulation.steps import aligned, overload, pods_of
from tidebook.domain.autoscaler import registry
from tidebook.domain.autoscaler.assessment import Assessment
from tidebook.domain.autoscaler.events import Mode
from tidebook.domain.autoscaler.phases import Phase
from tidebook.domain.autoscaler.policy import TICK_S, Advice
from tidebook.domain.autoscaler.scaler import ScalerInput, apply_bounds_and_lifecycle
from tidebook.domain.autoscaler.settings import MAX_COUNT, Settings
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import Sample

# How long pods may take to go once the load is over.
_TAIL_S = 3 * 3600
# Of changes of the count that follow each other more closely than this share of the stable window, some are joined.
_STRIDE = 1 / 6
# Load that is this far above the ordered pods' target may soon overload them, or begin a panic.
_URGENT = 1.25
# A change of load of this share of a pod is not worth following under an overload-budget.
_SLIGHT = 0.1


class RateSimulation:
    """The settings must name no signals. With `queues` off, the load is no requests, and does not wait for pods."""

    def __init__(
        self, name: str, flow: Flow, settings: Settings, pod_start_s: float, ready: int = 0, queues: bool = True
    ) -> None:
        self.name = name
        self.now = self._sampled_at = self._counted_to = start = float(flow.edges[0])
        self.pods = pods = Pods(settings, pod_start_s, start, ready)
        self._flow = flow
        self._ends: list[float] = [*flow.edges[1:].tolist(), inf]
        self._rates: list[float] = [*flow.rates.tolist(), 0.0]
        self._concurrency: list[float] = [*flow.concurrency.tolist(), 0.0]
        self._loads = self._rates if settings.metric == "rps" else self._concurrency
        self._step = 0
        self._queue = Queue(settings, flow) if queues else None
        self._assessment = Assessment()
        self._assessment.configure(pods, start)
        self._policy = self._assessment.trackers[0].policy
        self._strides = registry.can_repeat(self._policy)
        self._stride_s = max(TICK_S, settings.stable_window * _STRIDE)
        self._changed_at = self._asked_at = self._phase_since = start
        # Whether a gateway is sampling, and whether its last sample can be repeated.
        self._awake = self._repeatable = False
        # The request that woke the workload has had a sample of its own, and so is left out of the next.
        self._reported_early = 0
        self._phase = Phase.ACTIVE if ready else Phase.INACTIVE
        self._mode: Mode = "Proxy"
        self._proxy_since: float | None = start
        self._review_at = inf
        self._reviewed: object = None
        if settings.min_scale > ready:
            pods.desired = 0
            self._review()

    def run(self, until: float) -> Outcome:
        """Goes on to that moment, and returns what was counted on the way."""
        self.advance(until)
        return self._outcome(until)

    def finish(self) -> Outcome:
        """Runs until the last pod that can go has gone, so that every pod's whole life counts."""
        end, settings = float(self._flow.edges[-1]), self.pods.settings
        self.advance(end)
        fewest = max(settings.min_scale, 0 if settings.enable_scale_to_zero else 1)
        while self.now < end + _TAIL_S and (self.pods.replicas > fewest or (self._queue and self._queue.length)):
            self.advance(self.now + TICK_S)
        return self._outcome(max(end, self.pods.counts[-1].at))

    def advance(self, until: float) -> None:
        pods = self.pods
        while self.now < until:
            step = self._step + (self._ends[self._step] - self.now <= 0.5)
            if isnan(self._rates[step]):
                self._pass(min(until, self._ends[step]))
            elif self._awake:
                self._sample(min(self._next_sample(step), floor(until) + 0.5))
            elif self._concurrency[self._step] or self._rates[self._step] or pods.replicas:
                self._wake()
            else:
                planned = self._assessment.next_at or inf
                self._pass(min(until, self._ends[self._step], planned if planned > self.now else inf))
                if planned == self.now:
                    self._ask()

    def _pass(self, until: float) -> None:
        """Time with no samples: asleep, or in a gap."""
        self.now = self._sampled_at = until
        self._awake = self._repeatable = False
        while self._ends[self._step] <= until:
            self._step += 1
        while self.pods.ready_at <= until:
            self.pods.finish_starting()

    def _wake(self) -> None:
        self._awake = True
        self._changed_at = self.now
        if not self.pods.replicas:
            if self._queue and self._rates[self._step]:
                self._queue.wake(self.now, self._ends[self._step])
                self._reported_early = 1
            # A gateway reports at once a request that finds no pod.
            self._record(1.0, 1.0)
            self._ask()

    def _next_sample(self, step: int) -> float:
        """Samples fall on half seconds. `step` is the one that lies ahead."""
        now, pods, advice = self.now, self.pods, self._assessment.advice
        settings, load, end = pods.settings, self._loads[step], self._ends[step]
        soonest = floor(now + 0.5) + 0.5
        is_queued = bool(self._queue and (self._queue.length or now < self._queue.matters_until))
        if is_queued or load != self._loads[self._step]:
            self._changed_at = now
            # The samples at the edge of a silence show when it began and ended.
            self._repeatable = self._repeatable and bool(load) == bool(self._loads[self._step])
        if not (self._strides and self._repeatable and advice and self._asked_at == now):
            return soonest
        can_rise = pods.replicas < (settings.max_scale or MAX_COUNT)
        is_urgent = load > _URGENT * pods.replicas * settings.target
        is_recent = now < self._changed_at + 2 * settings.panic_window
        if (can_rise and (is_queued or (is_urgent and is_recent))) or (is_queued and not pods.ready):
            return soonest

        # With load, `adaptive` asks only to look whether that has paused.
        planned = self._assessment.next_at if settings.hpa or not load else None
        at = min(self._review_at, planned or inf, registry.expires_at(self._policy, pods, now))
        at = min(at, now + (self._stride_s if is_queued else self._until_count_changes(advice, load)))
        if (advice.panic or (settings.overload_budget and load > pods.ready * settings.total)) and pods.ready_at < inf:
            # A panic counts from the last moment with too few pods, and an overload up to it.
            at = min(at, pods.ready_at - 1 if pods.ready_at > soonest + 1 else soonest + 1)
        return max(soonest, ceil(at - 0.5) + 0.5 if at < end - 0.5 else end - 0.5)

    def _until_count_changes(self, advice: Advice, load: float) -> float:
        """The mean over the window is taken to move evenly to that load."""
        settings = self.pods.settings
        if advice.reason in ("scale_up_rate", "scale_down_rate"):
            return (
                max(TICK_S, min(self.pods.ready_at - self.now, self._stride_s)) if self.pods.ready_at < inf else TICK_S
            )
        if settings.allow_for_start_time:
            return settings.stable_window / 10
        left_s = self._changed_at + settings.stable_window + 1 - self.now
        present, final = advice.observed_stable / settings.target, load / settings.target
        changes = ceil(final) - ceil(present)
        if settings.overload_budget and left_s > 0 and abs(final - present) > _SLIGHT:
            # The headroom asks for its pods at other loads.
            return min(left_s, self._stride_s if abs(final - present) > 1 else 2 * self._stride_s)
        if left_s <= 0 or not (changes or advice.panic):
            return inf
        if advice.panic or settings.algorithm != "linear":
            return self._stride_s
        first_s = left_s * (ceil(present) - (changes < 0) - present) / (final - present)
        return first_s if abs(changes) == 1 else min(left_s, max(first_s, self._stride_s))

    def _sample(self, at: float) -> None:
        """Lets the requests flow up to that moment, and tells the policy of them."""
        pods, queue, now, step = self.pods, self._queue, self.now, self._step
        arrived = busy = 0.0
        while now < at:
            until = min(at, self._ends[step], pods.ready_at)
            rate, concurrency = self._rates[step], self._concurrency[step]
            if until > now and not isnan(rate):
                arrived += rate * (until - now)
                slots = pods.settings.container_concurrency * pods.ready
                if queue and (queue.length or now < queue.matters_until or not pods.ready or 0 < slots < concurrency):
                    busy += queue.flow(now, until, rate, concurrency, pods.ready)
                else:
                    busy += concurrency * (until - now)
            now = until
            if until >= self._ends[step]:
                step += 1
            if until >= pods.ready_at:
                pods.finish_starting()
        period_s = at - self._sampled_at
        if period_s > 1 and not self._loads[step] and not (queue and queue.length):
            # Half a second of the step before must not be spread over a whole stride with no load.
            arrived = busy = 0.0
        self.now, self._step = at, step
        at_once = self._record(max(0.0, busy / period_s - self._reported_early), arrived / period_s)
        self._reported_early = 0
        self._repeatable = bool(busy or arrived) == bool(self._loads[step])
        if at_once or at >= self._asked_at + TICK_S or at >= self._review_at:
            self._ask()
        self._awake = bool(pods.replicas or busy or arrived)

    def _record(self, concurrency: float, rps: float) -> bool:
        now = self.now
        sample = Sample(workload=self.name, at=now, source=SOURCE, gateway=True, concurrency=concurrency, rps=rps)
        is_run, self._sampled_at = now - self._sampled_at > 1, now
        try:
            if is_run:
                self._policy.repeat(sample, self.pods)
                return True
            return bool(self._policy.record(sample, self.pods, now))
        except Exception as error:
            raise self._failure(error) from None

    def _ask(self) -> None:
        pods, assessment = self.pods, self._assessment
        self._asked_at = self.now
        try:
            assessment.ask(pods, self.now)
        except Exception as error:
            raise self._failure(error) from None
        advice = assessment.advice
        if advice:
            pods.desired = advice.desired
            given = advice.desired, advice.at_once, advice.excess_burst < 0, not advice.desired and pods.ready
            if given != self._reviewed or self.now >= self._review_at or self._phase == Phase.ACTIVATING:
                self._reviewed = given
                self._review()

    def _failure(self, error: Exception) -> BadInput:
        return BadInput(f"The policy failed on {self.name}: {type(error).__name__}: {error}")

    def _review(self) -> None:
        """The scaler's passes, until it has nothing more to change."""
        pods, now, advice = self.pods, self.now, self._assessment.advice
        while True:
            workload = ScalerInput(
                desired=pods.desired,
                replicas=pods.replicas,
                ready=pods.ready,
                phase=self._phase,
                age=now - self._phase_since,
                initialized=True,
                mode=self._mode,
                proxy_for=0.0 if self._proxy_since is None else now - self._proxy_since,
                probe_ok=True,
                excess_burst=advice.excess_burst if advice else -1,
                at_once=bool(advice and advice.at_once),
            )
            review = apply_bounds_and_lifecycle(pods.settings, workload)
            scaling, self._mode = review.scaling, review.mode
            if scaling.write is not None:
                pods.scale(scaling.write, now)
            self._proxy_since = (self._proxy_since or now) if self._mode == "Proxy" or not pods.ready else None
            if not review.phase or review.phase[0] == self._phase:
                break
            self._phase, self._phase_since = review.phase[0], now
        waits = [wait for wait in (scaling.recheck_in, scaling.ends_in) if wait is not None]
        self._review_at = now + min(waits, default=inf)

    def _outcome(self, until: float) -> Outcome:
        since, self._counted_to = self._counted_to, until
        flow, settings = self._flow, self.pods.settings
        # Past its end, a flow has no requests.
        flow = Flow(np.append(flow.edges, max(until, flow.edges[-1])), *(np.append(each, 0.0) for each in flow[1:]))
        ordered, ready = pods_of(self.pods.counts, until)
        lengths, rates, busy, pods, ready_pods = aligned(
            since, until, flow.steps("rps"), flow.steps("concurrency"), ordered, ready
        )
        changed_at = ordered.edges[1:-1]
        changes = np.where((changed_at >= since) & (changed_at <= until), np.diff(ordered.values), 0)
        # A pod that goes while all are busy lasts until its requests have ended.
        is_busy = flow.steps("concurrency").at(changed_at) > ready.values[:-1]
        draining_s = min(flow.duration_s, settings.drain_timeout) * -changes[is_busy & (changes < 0)].sum()
        outcome = Outcome(
            requests=round(float(lengths @ rates)),
            pod_starts=int(changes[changes > 0].sum()),
            pod_seconds=float(lengths @ pods + draining_s),
            idle_pod_seconds=float(lengths @ np.maximum(ready_pods - busy, 0)),
            scale_changes=int(np.count_nonzero(changes)),
        )
        for metric, total in capacities(settings):
            with_pods = ready._replace(values=np.where(ready.values > 0, ready.values, np.nan))
            outcome.overloaded_s = overload(flow.steps(metric), with_pods, total, since, until).seconds
        outcome.load, outcome.excess, _ = overload(flow.steps(settings.metric), ready, settings.total, since, until)
        if self._queue:
            self._queue.count_into(outcome)
        return outcome

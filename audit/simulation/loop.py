"""One workload in a closed loop: the production `Stream` decides, and the model of its pods obeys and reports."""

from collections import deque
from collections.abc import Sequence
from math import floor, inf
from typing import NamedTuple

from msgspec.structs import replace

from tidebook.audit.simulation.outcome import Outcome
from tidebook.audit.simulation.pods import PodModel
from tidebook.domain import target as targets
from tidebook.domain.autoscaler.policy import TICK_S
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.commands import Probe, Scale, command_for
from tidebook.domain.errors import BadInput
from tidebook.domain.events import LOGIC_VERSION, Faulted
from tidebook.domain.observations import (
    CommandResult,
    Declaration,
    Lag,
    Message,
    OverridesReport,
    PodsReport,
    ProbeReport,
)
from tidebook.domain.stream import NewEvent, Stream
from tidebook.infra.traces.trace import Requests

POD_START_S = 2.0
# No real target has it, so a simulated command could never be applied to one.
UID = "simulated"
# Ticks fall on whole seconds, and samples halfway between.
_SAMPLE_PHASE = 0.5
# How long pods may take to go once the trace is over.
_TAIL_S = 3 * 3600

# What an operator does on the way. A Lag is where a gap in the log begins or ends.
Change = Declaration | OverridesReport | Lag


class Count(NamedTuple):
    """The pods from this moment on."""

    at: float
    ordered: int
    ready: int


def declare(name: str, at: float, settings: Settings) -> Declaration:
    return Declaration(workload=name, at=at, settings=settings, load_from="gateway", logic=LOGIC_VERSION)


class Simulation:
    """With `inputs`, everything that the decider is told is added to that list, and no idle time is leapt over."""

    def __init__(
        self,
        name: str,
        requests: Requests,
        settings: Settings,
        start: float,
        pod_start_s: float = POD_START_S,
        *,
        ready: int = 0,
        changes: Sequence[Change] = (),
        inputs: list[tuple[float, Message]] | None = None,
    ) -> None:
        start = float(floor(start))
        self.name, self.stream, self.inputs = name, Stream(name), inputs
        self.counts: list[Count] = []
        self.over = False
        self._pods = pods = PodModel(name, requests, settings, pod_start_s, start)
        self._target = targets.Target(UID, max(ready, settings.min_scale))
        self._changes = deque(changes)
        self._facts: deque[NewEvent] = deque()
        self._sample_at, self._reported_at, self._at_rest = inf, 0.0, False
        pods.scale(ready)
        pods.finish_starting(inf)
        pods.outcome = Outcome()
        pods.scale(self._target.replicas)
        self._tell(declare(name, start, settings))
        self._report_pods()
        self._obey()

    @property
    def now(self) -> float:
        return self._pods.now

    @property
    def due(self) -> float:
        """When anything next happens."""
        return min(self._next_step(self.stream.deadline or inf), self._pods.next_arrival)

    def run(self, until: float, end: float = inf) -> Outcome:
        """Goes on to that moment, and returns what was counted on the way.

        Past the trace's `end` it is over once the last pod that can go has gone, so each counts to its own end.
        """
        pods = self._pods
        self._advance(max(self.now, min(until, end)))
        while self.now < until and not self.over:
            settings = pods.settings
            fewest = max(settings.min_scale, not settings.enable_scale_to_zero)
            self.over = pods.finished and (self._target.replicas <= fewest or self.now > end + _TAIL_S)
            if not self.over:
                self._advance(min(until, self.due))
        pods.count()
        outcome, pods.outcome = pods.outcome, Outcome()
        return outcome

    def finish(self, end: float) -> Outcome:
        return self.run(inf, end)

    def _next_step(self, timer: float) -> float:
        starting, changes = self._pods.starting, self._changes
        return min(timer, self._sample_at, starting[0] if starting else inf, changes[0].at if changes else inf)

    def _advance(self, until: float) -> None:
        pods, stream = self._pods, self.stream
        while True:
            timer = stream.deadline or inf
            at = self._next_step(timer)
            if pods.run(min(at, until)):
                self._rouse()
                if sample := pods.first_request():
                    self._at_rest = False
                    self._tell(sample)
            elif at > until:
                return
            elif at == timer:
                if facts := stream.advance(at):
                    self._facts += facts
                elif self._at_rest and self.inputs is None:
                    self._leap(until)
            elif at == self._sample_at and not pods.on_record:
                self._sample_at = inf
            elif at == self._sample_at:
                self._at_rest = pods.idle
                # The last word on a workload is a zero.
                self._sample_at = inf if self._at_rest and not self._target.replicas else at + 1
                self._tell(pods.sample())
            elif pods.starting and at == pods.starting[0]:
                pods.finish_starting(at)
                self._report_pods()
            else:
                self._change(self._changes.popleft())
            if self._facts:
                self._obey()

    def _leap(self, until: float) -> None:
        """Passes over the samples of no load, and the ticks, that the policy says will change nothing."""
        pods, state = self._pods, self.stream.autoscaler
        now = pods.now
        if pods.next_arrival < now + 2 * TICK_S or not (pods.idle and pods.ready) or pods.starting or not state:
            return
        if (
            state.evidence.hold
            or not state.assessment.advice
            or state.assessment.advice.at != now
            or state.assessment.advice.desired != state.desired
        ):
            return
        until = min(until, pods.next_arrival, state.review_at or inf, self._changes[0].at if self._changes else inf)
        until = min(until, state.assessment.policy.steady_until(state, now), state.assessment.advice.next_at or inf)
        last_tick = until - (until - state.created_at) % TICK_S
        if last_tick > (state.assessment.tick_at or inf):
            state.assessment.tick_at = last_tick
            state.evidence.measured_at = sampled_at = last_tick - _SAMPLE_PHASE
            state.assessment.policy.rest(state, sampled_at)
            pods.begin_period(sampled_at)
            self._sample_at = sampled_at + 1

    def _rouse(self) -> None:
        if self._sample_at == inf:
            self._pods.begin_period(self.now)
            self._sample_at = floor(self.now + _SAMPLE_PHASE) + _SAMPLE_PHASE

    def _change(self, change: Change) -> None:
        if isinstance(change, Declaration):
            self._pods.settings = change.settings
        elif isinstance(change, Lag):
            self._pass_gap(change)
            return
        if self.stream.admits(change := replace(change, at=self._report_time()), self.now):
            self._tell(change)

    def _pass_gap(self, edge: Lag) -> None:
        """A gap gives no samples, not even of no load, and the count is held as it is in an outage."""
        self._pods.count()
        self._pods.on_record, self._at_rest = not edge.behind, False
        self._facts += self.stream.step(edge, round(self.now, 3))
        if not edge.behind and self._target.replicas:
            self._rouse()

    def _tell(self, message: Message) -> None:
        now = round(self._pods.now, 3)
        self._facts += self.stream.step(message, now)
        if self.inputs is not None:
            self.inputs.append((now, message))

    def _obey(self) -> None:
        """The executor, the prober and the watcher, all of which take no time."""
        while self._facts:
            version, at, _, event, _ = self._facts.popleft()
            if type(event) is Faulted:
                raise BadInput(f"The policy failed on {self.name}: {event.cause}")
            command = command_for(self.name, version, at, event)
            if type(command) is Probe:
                self._tell(ProbeReport(workload=self.name, at=at, version=version, ok=True))
            elif type(command) is Scale:
                self._execute(command)

    def _execute(self, command: Scale) -> None:
        before = self._target.replicas
        outcome, self._target, _ = targets.apply(command, self._target, command.at)
        if self._target.replicas != before:
            self._pods.outcome.scale_changes += 1
            self._pods.scale(self._target.replicas)
        self._tell(CommandResult(workload=self.name, at=command.at, fence=command.fence, outcome=outcome))
        self._report_pods()

    def _report_pods(self) -> None:
        target, ready = self._target, len(self._pods.ready)
        if not self.counts or self.counts[-1][1:] != (target.replicas, ready):
            self.counts.append(Count(self.now, target.replicas, ready))
        if target.replicas:
            self._rouse()
        report = PodsReport(
            workload=self.name,
            at=self._report_time(),
            replicas=target.replicas,
            ready=ready,
            uid=UID,
            fence=target.fence,
            proxying=target.mode == "Proxy" or not ready,
            established=True,
        )
        self._tell(report)

    def _report_time(self) -> float:
        # The decider orders reports by their time, so no two may share one.
        self._reported_at = max(self.now, self._reported_at) + 1e-6
        return self._reported_at

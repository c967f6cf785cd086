"""One workload in a closed loop: the production `Stream` decides, and the model of its pods obeys and reports."""

from collections import deque
from collections.abc import Sequence
from math import floor, inf

from msgspec.structs import replace

from tidebook.audit.simulation.outcome import Count, Outcome
from tidebook.audit.simulation.pods import PodModel
from tidebook.audit.simulation.polls import Polls
from tidebook.audit.simulation.tracks import Track
from tidebook.domain import target as targets
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.commands import Probe, Scale, command_for
from tidebook.domain.errors import BadInput
from tidebook.domain.events import LOGIC_VERSION, Faulted
from tidebook.domain.machine import whole_ms
from tidebook.domain.observations import (
    CommandResult,
    Declaration,
    Lag,
    LoadSource,
    Message,
    OverridesReport,
    PodsReport,
    ProbeReport,
)
from tidebook.domain.quick_stream import QuickStream
from tidebook.domain.report_times import ReportTimes
from tidebook.domain.stream import NewEvent, Stream
from tidebook.infra.traces.trace import Requests

POD_START_S = 2.0
# No real target has it, so a simulated command could never be applied to one.
UID = "simulated"
# Ticks fall on whole seconds, and samples halfway between.
_SAMPLE_PHASE = 0.5
# How long pods may take to go once the trace is over.
_TAIL_S = 3 * 3600

# What an operator changes during the simulation. A Lag is where a gap in the log begins or ends.
Change = Declaration | OverridesReport | Lag


def declare(name: str, at: float, settings: Settings) -> Declaration:
    load_from: LoadSource = "gateway" if settings.serves else "none"
    return Declaration(workload=name, at=at, settings=settings, load_from=load_from, logic=LOGIC_VERSION)


class Simulation:
    """With `inputs`, every input of the decider is added to that list, and takes the full step.

    `tracks` are the workload's named signals. With `idle_after`, they go on with no load once their record has ended.
    """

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
        tracks: Sequence[Track] = (),
        idle_after: bool = False,
        inputs: list[tuple[float, Message]] | None = None,
    ) -> None:
        start = float(floor(start))
        self.name = name
        self.stream = QuickStream(name, simulated=True) if inputs is None else Stream(name)
        self.inputs = inputs
        self.counts: list[Count] = []
        self.over = False
        self._pods = pods = PodModel(name, requests, settings, pod_start_s, start)
        self.polls = Polls(name, tracks, start, ready, idle_after)
        self._target = targets.Target(UID, max(ready, settings.min_scale))
        self._changes = deque(changes)
        self._events: deque[NewEvent] = deque()
        self._report_times = ReportTimes()
        # When the next sample is due. It is infinite while the workload sleeps.
        self._sample_at = inf
        # Whether the last sample had no load.
        self._at_rest = False
        # The pods that are ready from the start do not count as pod starts.
        pods.scale(ready)
        pods.finish_starting(inf)
        pods.outcome = Outcome()
        pods.scale(self._target.replicas)
        self._send(declare(name, start, settings))
        self._report_pods()
        self._run_commands()

    @property
    def now(self) -> float:
        return self._pods.now

    @property
    def due(self) -> float:
        """When anything next happens."""
        return min(self._next_step(self.stream.deadline or inf), self._pods.next_arrival)

    def run(self, until: float, end: float = inf) -> Outcome:
        """Goes on to that moment, and returns what was counted on the way.

        Past the trace's `end` it runs until the last pod that can go has gone, so that every pod's whole life counts.
        """
        pods = self._pods
        last = max(self.now, min(until, end))
        self._advance(last, last)
        while self.now < until and not self.over:
            settings = pods.settings
            fewest = max(settings.min_scale, 0 if settings.enable_scale_to_zero else 1)
            at_rest = self._target.replicas <= fewest and self.polls.drained
            self.over = pods.finished and (at_rest or self.now >= end + _TAIL_S)
            if not self.over:
                self._advance_tail(until, end + _TAIL_S)
        pods.count()
        outcome, pods.outcome = pods.outcome, Outcome()
        return outcome

    def finish(self, end: float) -> Outcome:
        return self.run(inf, end)

    def _advance_tail(self, until: float, latest: float) -> None:
        """Goes on to the next moment at which the run could be over. A tick is none, since a leap leaves it out."""
        if self._pods.finished:
            horizon = min(until, latest)
            self._advance(min(horizon, self.due), horizon)
        else:
            step = min(until, self._sample_at if self._sample_at < inf else self.due)
            self._advance(step, step)

    def _next_step(self, timer: float) -> float:
        at = timer if timer < self._sample_at else self._sample_at
        if self.polls.due < at:
            at = self.polls.due
        starting, changes = self._pods.starting, self._changes
        if starting and starting[0] < at:
            at = starting[0]
        return changes[0].at if changes and changes[0].at < at else at

    def _advance(self, until: float, horizon: float) -> None:
        """Samples of no load may be left out up to the `horizon`, which the run is sure to reach."""
        pods, stream = self._pods, self.stream
        while True:
            timer = stream.deadline or inf
            at = self._next_step(timer)
            if pods.run(at if at < until else until):
                self._resume_sampling()
                if sample := pods.first_request():
                    self._at_rest = False
                    self._send(sample)
            elif at > until:
                return
            elif at == timer:
                self._events += stream.advance(at)
            elif at == self._sample_at:
                self._sample(horizon)
            elif pods.starting and at == pods.starting[0]:
                pods.finish_starting(at)
                self._report_pods()
            elif self._changes and at == self._changes[0].at:
                self._change(self._changes.popleft())
            elif sample := self.polls.sample(pods.settings, len(pods.ready), at):
                self._send(sample)
            if self._events:
                self._run_commands()

    def _sample(self, horizon: float) -> None:
        pods = self._pods
        if not (pods.on_record and pods.settings.serves):
            self._sample_at = inf
            return
        was_at_rest, self._at_rest = self._at_rest, pods.idle
        if was_at_rest and self._at_rest and self._rest(horizon):
            return
        # As in the gateway, sampling stops after a sample of no load from a workload with no pod.
        self._sample_at = inf if self._at_rest and not self._target.replicas else pods.now + 1
        self._send(pods.sample())

    def _rest(self, horizon: float) -> bool:
        """Spares a stream that is in a leap its samples of no load, up to whatever happens next."""
        pods, stream = self._pods, self.stream
        if type(stream) is not QuickStream or not (stream.leap and pods.ready) or pods.starting:
            return False
        until = min(horizon, pods.next_arrival, self.polls.due, self._changes[0].at if self._changes else inf)
        sampled_at = stream.rest(until, _SAMPLE_PHASE)
        if sampled_at is None:
            return False
        pods.meter.begin_period(sampled_at)
        self._sample_at = sampled_at + 1
        return True

    def _resume_sampling(self) -> None:
        if self._sample_at == inf and self._pods.settings.serves:
            self._pods.meter.begin_period(self.now)
            self._sample_at = floor(self.now + _SAMPLE_PHASE) + _SAMPLE_PHASE

    def _change(self, change: Change) -> None:
        if isinstance(change, Declaration):
            self._pods.configure(change.settings)
            if self._target.replicas:
                self._resume_sampling()
        elif isinstance(change, Lag):
            self._pass_gap(change)
            return
        change = replace(change, at=self._report_times.next(self.now))
        if self.stream.admits(change, self.now):
            self._send(change)

    def _pass_gap(self, edge: Lag) -> None:
        """A gap gives no samples, not even of no load, and the count is held as it is in an outage."""
        self._pods.count()
        self._pods.on_record = not edge.behind
        self.polls.set_on_record(not edge.behind, self.now)
        self._at_rest = False
        self._events += self.stream.step(edge, whole_ms(self.now))
        if not edge.behind and self._target.replicas:
            self._resume_sampling()

    def _send(self, message: Message) -> None:
        now = whole_ms(self._pods.now)
        self._events += self.stream.step(message, now)
        if self.inputs is not None:
            self.inputs.append((now, message))

    def _run_commands(self) -> None:
        """Stands in for the executor, the prober and the watcher, none of which takes any time."""
        while self._events:
            version, at, _, event, _ = self._events.popleft()
            if type(event) is Faulted:
                raise BadInput(f"The policy failed on {self.name}: {event.cause}")
            command = command_for(self.name, version, at, event)
            if type(command) is Probe:
                self._send(ProbeReport(workload=self.name, at=at, version=version, ok=True))
            elif type(command) is Scale:
                self._execute(command)

    def _execute(self, command: Scale) -> None:
        before, mode_before = self._target.replicas, self._target.mode
        outcome, self._target, _ = targets.apply(command, self._target, command.at)
        if self._target.replicas != before:
            self._pods.outcome.scale_changes += 1
            self._pods.scale(self._target.replicas)
        self._send(CommandResult(workload=self.name, at=command.at, fence=command.fence, outcome=outcome))
        # A report in which only the fence is new decides nothing, so it is made only for a log.
        changed = self._target.replicas != before or self._target.mode != mode_before
        if changed or self.inputs is not None:
            self._report_pods()

    def _report_pods(self) -> None:
        target = self._target
        ready = len(self._pods.ready)
        if not self.counts or self.counts[-1][1:] != (target.replicas, ready):
            self.counts.append(Count(self.now, target.replicas, ready))
            self.polls.scale(target.replicas, self.now + self._pods.start_s, self.now)
        if target.replicas:
            self._resume_sampling()
        report = PodsReport(
            workload=self.name,
            at=self._report_times.next(self.now),
            replicas=target.replicas,
            ready=ready,
            uid=UID,
            fence=target.fence,
            proxying=target.mode == "Proxy" or not ready,
            established=True,
        )
        self._send(report)

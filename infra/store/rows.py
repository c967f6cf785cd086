"""What goes into and comes out of the log's tables."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Literal, NamedTuple

from msgspec import Struct, json

from tidebook.domain.autoscaler.events import SignalHealth
from tidebook.domain.autoscaler.state import Autoscaler
from tidebook.domain.chain import StoredEvent
from tidebook.domain.hpa.state import RecordedHpa
from tidebook.domain.stream import Input, Stream
from tidebook.infra.store.packing import Damaged

# The `phase_reason` of an HPA whose target is not watched. Its `ready` only repeats its count.
READY_UNKNOWN = "ReadyUnknown"


class PartitionHead(NamedTuple):
    """A partition's row."""

    partition: int
    owner: str
    commits: int
    position: int
    clock: float
    snapshot_commit: int
    progress: bytes


class SignalProblem(Struct, frozen=True):
    """A signal that lacks data, or has data and a problem too."""

    signal: str
    health: SignalHealth
    problem: str
    # None while it has data.
    silent_since: float | None


class Status(NamedTuple):
    """A workload's status row, as of its latest event."""

    workload: str
    partition: int
    version: int
    hash: str
    updated_at: float
    policy: str = ""
    phase: str = "Faulted"
    phase_reason: str = ""
    phase_since: float = 0.0
    desired: int = 0
    ready: int = 0
    # Empty for a pool, and for a workload with no port.
    mode: str = ""
    panic: bool = False
    hold: str = ""
    override: str = ""
    executor: str = ""
    # The load calls for more pods than max-scale allows.
    capped: bool = False
    # The pods' reading is still used, although it has not changed for a long time.
    stuck_gauge: bool = False
    # Some pod has a problem, whether or not enough are ready.
    troubled: bool = False
    # The named signal whose count is in force. Empty at zero, and under a bound, an override or a hold.
    deciding_signal: str = ""
    # The names of the signals that have no data, with commas between them.
    silent_signals: str = ""
    # A JSON list of `SignalProblem`, or empty. With it, one dead source costs no query for each of its workloads.
    signal_problems: str = ""

    @classmethod
    def of(cls, stream: Stream, partition: int, last: StoredEvent) -> "Status":
        status = cls(stream.name, partition, last.version, last.hash, last.at)
        if pool := stream.pool:
            return status._replace(
                policy="pool",
                phase="Removed" if pool.removed else pool.phase,
                phase_reason="Troubled" if pool.problems else "",
                phase_since=pool.created_at,
                desired=pool.replicas,
                ready=pool.ready,
                executor=pool.config.executor,
            )
        if stream.hpa:
            return _of_hpa(status, stream.hpa)
        state = stream.autoscaler
        if state is None:
            return status
        override = ""
        if state.overrides.active:
            override = state.overrides.active.action
        elif state.overrides.minimum:
            override = "schedule"
        problems = _signal_problems(state)
        return status._replace(
            policy=state.settings.policy,
            phase="Removed" if state.removed else state.status.phase.value,
            phase_reason=state.status.reason,
            phase_since=state.status.since,
            desired=state.replicas,
            ready=state.ready,
            mode="" if state.order.mode == "None" else state.order.mode,
            panic=state.assessment.panic,
            hold=state.evidence.hold or "",
            override=override,
            executor=state.config.executor,
            capped=state.is_capped,
            stuck_gauge=state.evidence.gauge == "stuck",
            troubled=state.config.logic >= 2 and bool(state.pods.latest and state.pods.latest.problems),
            deciding_signal=_deciding_signal(state),
            silent_signals=",".join(each.signal for each in problems if each.silent_since is not None),
            signal_problems=json.encode(problems).decode() if problems else "",
        )

    def problems_of_signals(self) -> list[SignalProblem]:
        """Raises DecodeError."""
        return json.decode(self.signal_problems or "[]", type=list[SignalProblem])


# The row is written only with an event, so these read nothing that a sample or the time alone can change.


def _of_hpa(status: Status, state: RecordedHpa) -> Status:
    silent = {} if state.removed else state.silent
    problems = [SignalProblem(name, "silent", problem, since) for name, (since, problem) in silent.items()]
    hold, assessed = state.held.hold, state.assessed
    return status._replace(
        policy=state.settings.policy,
        phase="Removed" if state.removed else state.phase.value,
        phase_reason="" if state.pods_report else READY_UNKNOWN,
        phase_since=state.phase_since,
        desired=state.replicas,
        ready=state.ready,
        hold=hold or "",
        override="pause" if state.keda and state.keda.state == "paused" else "",
        executor=state.config.executor,
        capped=hold == "max_scale",
        deciding_signal=(assessed.signal or "") if assessed and state.replicas and hold in (None, "tolerance") else "",
        silent_signals=",".join(silent),
        signal_problems=json.encode(problems).decode() if problems else "",
    )


def _deciding_signal(state: Autoscaler) -> str:
    settings, minimum = state.settings, state.overrides.minimum
    if state.removed or state.overrides.active or state.evidence.hold or state.desired != state.replicas:
        return ""
    least = max(1, settings.min_scale, minimum.replicas if minimum else 0)
    return state.assessment.signal if state.desired >= least else ""


def _signal_problems(state: Autoscaler) -> list[SignalProblem]:
    problems = []
    for tracker in () if state.removed else state.assessment.trackers:
        readings = tracker.readings
        if readings and (readings.health != "ok" or readings.recorded_problem):
            since = readings.silent_since if readings.health in ("silent", "fallback") else None
            problems.append(SignalProblem(tracker.signal.name, readings.health, readings.recorded_problem, since))
    return problems


class Snapshot(NamedTuple):
    """A workload's latest saved state, from which recovery starts."""

    workload: str
    partition: int
    seq: int
    hash: str
    state: bytes


class Checkpoint(NamedTuple):
    """The state that a `Checkpointed` event seals, from which `explain` and `replay` can start."""

    workload: str
    version: int
    at: float
    state: bytes


class Chunk(NamedTuple):
    """A run of one workload's inputs, packed by column."""

    first_at: float
    last_at: float
    last_seq: int
    data: bytes

    def inputs(self) -> list[Input]:
        """Raises Damaged."""
        # NumPy takes a tenth of a second to import, which a log that has no chunks yet need not pay.
        from tidebook.infra.store import columns

        try:
            inputs = columns.unpack(self.data)
            if not inputs or (inputs[0].now, inputs[-1].now, inputs[-1].seq) != self[:-1]:
                raise Damaged("it is filed under other times than its own")
        except Damaged as error:
            raise Damaged(f"the chunk that ends at input {self.last_seq} is damaged: {error}") from None
        return inputs


class RetentionCut(NamedTuple):
    """The checkpoints from which a workload's samples and its events are kept. Zero if none have been dropped."""

    workload: str
    samples_version: int = 0
    samples_from: float = 0.0
    events_version: int = 0
    events_from: float = 0.0
    seal: str = ""

    def seal_over(self, unchained: Iterable[StoredEvent]) -> str:
        """A hash of this row and of the events that the chain no longer protects: the baseline and the first kept."""
        lines: list[str] = []
        for row in (self[:-1], *unchained):
            lines += map(str, row)
        return sha256("\n".join(lines).encode()).hexdigest()


class DeadLetter(NamedTuple):
    """A message that was refused, kept so that it can be examined and sent again."""

    at: float
    topic: str
    partition: int
    message_offset: int
    reason: str
    detail: str
    value: bytes
    resent: bool = False


class Notice(NamedTuple):
    """A record of an incident, such as lost messages or a damaged batch."""

    at: float
    partition: int
    kind: str
    detail: str


GapCause = Literal["stopped", "down", "restored", "clock"]


class Gap(NamedTuple):
    """A period of which a partition has no record."""

    partition: int
    started_at: float
    ended_at: float
    cause: GapCause


class LagPeriod(NamedTuple):
    """A time in which the decider was behind a partition's inputs. All of them are on record, but late."""

    partition: int
    started_at: float
    # While it lasts, when this row was last written.
    ended_at: float
    worst_s: float
    # The lag at `ended_at`. Zero once the period is over.
    lag_s: float


class Misdated(NamedTuple):
    """What a wrong clock has dated: the inputs from `first_seq` to `last_seq` after `since`, and their events."""

    workload: str
    first_seq: int
    last_seq: int
    since: float

    def covers(self, seq: int, at: float) -> bool:
        return self.first_seq <= seq <= self.last_seq and at > self.since


class ClockChange(NamedTuple):
    """The clock was set back to `since`, or that has turned out to be the mistake and is `undone`."""

    since: float
    undone: bool
    # The last input under the old clock, of each workload that starts afresh.
    last_seqs: dict[str, int]


@dataclass
class Changes:
    """What one commit adds to a partition."""

    # In the order in which they were taken in.
    inputs: list[Input] = field(default_factory=list)
    entries: list[StoredEvent] = field(default_factory=list)
    statuses: list[Status] = field(default_factory=list)
    checkpoints: list[Checkpoint] = field(default_factory=list)
    snapshots: list[Snapshot] = field(default_factory=list)
    # If given, the snapshots now cover all inputs up to and including that commit.
    snapshot_commit: int | None = None
    dead_letters: list[DeadLetter] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    clock_change: ClockChange | None = None
    # A gap that is already recorded gets the new cause.
    gaps: list[Gap] = field(default_factory=list)
    # A period that is already recorded is replaced.
    lags: list[LagPeriod] = field(default_factory=list)


class Commit(NamedTuple):
    # The partition's row as this writer last left it.
    head: PartitionHead
    clock: float
    progress: bytes
    changes: Changes

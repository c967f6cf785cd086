"""One partition in memory: its streams and timers, and what has yet to be committed. It does no I/O.

In each turn the decider calls `keep_time`, `advance`, and `take` for each message. `prepare_commit` then hands over
all that those have added to `changes`.
"""

from collections.abc import Iterable, Mapping

from msgspec import Struct, field, msgpack
from msgspec.structs import replace

from tidebook.consumers.decider.early_messages import EarlyMessage, EarlyMessages, Origin
from tidebook.consumers.decider.lag import LagRecord, awaits_result, has_to_know
from tidebook.consumers.decider.overtaking import may_overtake
from tidebook.consumers.decider.recovery import ChainedStream
from tidebook.consumers.decider.snapshots import SnapshotRounds
from tidebook.consumers.decider.timekeeping import (
    HANDOVER_S,
    SET_BACK_S,
    Handover,
    SetBack,
    gap_cause,
    shows_lost_order,
)
from tidebook.consumers.decider.timers import Timers
from tidebook.consumers.role import log
from tidebook.domain.commands import ORDERS
from tidebook.domain.errors import BadInput
from tidebook.domain.events import LOGIC_VERSION, Faulted
from tidebook.domain.observations import (
    RECORDED,
    Declaration,
    Lag,
    Removal,
    Reset,
    Resync,
    Sample,
    Skip,
    printable,
)
from tidebook.domain.pool.observations import PoolDeclaration
from tidebook.domain.quick_stream import QuickStream
from tidebook.domain.restating import restate
from tidebook.domain.stream import (
    CLOCK_WAS_WRONG,
    AnyMessage,
    AnyObservation,
    FromTheFuture,
    Input,
    NewEvent,
    Undeclared,
)
from tidebook.infra.bus import wire
from tidebook.infra.bus.base import Offset
from tidebook.infra.store.packing import compress
from tidebook.infra.store.rows import (
    Changes,
    Checkpoint,
    ClockChange,
    Commit,
    DeadLetter,
    Gap,
    LagPeriod,
    Notice,
    PartitionHead,
    Snapshot,
    Status,
)

MAX_STREAMS = 50_000
_DEAD_LETTER_REASONS: dict[type[BadInput], str] = {Undeclared: "unknown_workload", FromTheFuture: "far_future"}
# Streams are told of a change in lag in steps: at least this many in each, and all within so many steps.
_FEWEST_TOLD = 16
_MOST_STEPS = 100


class Progress(Struct):
    """What the next owner of a partition needs besides the streams. It is stored with each commit."""

    bus: str = ""
    offsets: dict[str, Offset] = {}
    early_messages: list[EarlyMessage] = field(default_factory=list, name="strays")
    set_back: SetBack | None = None
    lag: LagPeriod | None = None


class Partition:
    def __init__(self, head: PartitionHead, streams: dict[str, ChainedStream], changed: set[str], bus: str) -> None:
        """`changed` names the streams that have changed since their last snapshot."""
        self.head = head
        self.streams = streams
        self.now = head.clock
        self.changes = Changes()
        # Whether there is anything to commit.
        self.dirty = False
        # Whether that includes a command, which must not wait for the next regular commit.
        self.urgent = False
        self.behind = any(chained.stream.behind for chained in streams.values())
        # Whether the last turn left samples waiting.
        self.has_backlog = False
        # While it is behind, when the oldest sample that it has not read was sent.
        self._read_until = self.now
        # The streams that have yet to be told whether it is behind.
        self.untold: list[str] = []
        # Whether its last owner gave it up in a clean stop.
        self.after_stop = False
        # For the metrics: the inputs since the last commit that were stored, and those that held nothing new.
        self.inputs_recorded = 0
        self.inputs_skipped = 0

        progress = msgpack.decode(head.progress, type=Progress) if head.progress else Progress()
        self._bus = bus
        # Offsets mean nothing on another bus.
        self.offsets = progress.offsets if progress.bus == bus else {}
        self._early = EarlyMessages(progress.early_messages)
        self._set_back = progress.set_back
        self._handover: Handover | None = None
        self._snapshots = SnapshotRounds(head.partition, changed, head.clock)
        self._lag = LagRecord(head.partition, progress.lag)
        self.changes.lags += self._lag.end(head.clock)
        self._timers = Timers()
        for name, chained in streams.items():
            if chained.fault:
                reset = Reset(workload=name, at=self.now, cause=printable(chained.fault), replicas=chained.last_count)
                self._step(chained, reset)
            self._timers.arm(chained.stream)

    # Messages

    def take(self, message: AnyMessage, origin: Origin) -> None:
        """Hands a message to its workload's stream, unless it holds nothing new, is early or must be refused."""
        if type(message) is Sample and not self.take_steady([message]):
            return
        is_declaration = False
        if isinstance(message, Declaration | PoolDeclaration):
            is_declaration = True
            message = replace(message, logic=LOGIC_VERSION)
        name = message.workload
        chained = self.streams.get(name) or ChainedStream(QuickStream(name))
        try:
            if not chained.stream.admits(message, self.now):
                self.inputs_skipped += 1
                return
            if name not in self.streams and len(self.streams) >= MAX_STREAMS:
                raise BadInput(f"its partition already has {MAX_STREAMS} workloads, removed ones included")
        except BadInput as error:
            self._hold_or_refuse(message, origin, error)
            return
        self.streams[name] = chained
        if shows_lost_order(message, chained.stream):
            self._record_restore()
        if self.behind:
            self._tell_lag(chained)
        self._step(chained, message)
        if is_declaration:
            for early in self._early.pop_for(name):
                self.take(early.message, early.origin)

    def take_steady(self, messages: Iterable[wire.Unpacked]) -> list[wire.Unpacked]:
        """Takes the samples that fit their streams' leaps, and returns the rest. Nearly every sample ends here."""
        streams, inputs, now = self.streams, self.changes.inputs, self.now
        others: list[wire.Unpacked] = []
        # Once a workload's sample is left for later, so are those that follow it.
        deferred = set()
        taken = []
        for message in messages:
            if type(message) is Sample:
                name = message.workload
                chained = streams.get(name)
                if chained and name not in deferred and chained.stream.take_steady(message, now):
                    inputs.append(Input(chained.stream.seq, now, message))
                    taken.append(chained.stream.name)
                    continue
                deferred.add(name)
            others.append(message)
        if taken:
            self._snapshots.changed.update(taken)
            self.inputs_recorded += len(taken)
            self.dirty = True
        return others

    def take_ahead(self, sample: Sample, only_wakes: bool) -> None:
        """Takes the copy of an urgent sample, if it may."""
        if self._handover and sample.at < self._handover.ended_at:
            # After a restore, it must not overtake the reports which show that its order has already been given.
            return
        chained = self.streams.get(sample.workload)
        if chained and may_overtake(sample, chained.stream, self.now, self.read_until, only_wakes):
            self.take(sample, Origin("", 0))

    def remove_absent(self, resync: Resync, origin: Origin) -> None:
        """Removes the cluster's workloads that were deleted while no watcher was looking."""
        for name in sorted(self.streams.keys() - resync.present):
            state = self.streams[name].stream.state
            if state and not state.removed and state.config.executor in ("cluster", "shadow", *RECORDED):
                self.take(Removal(workload=name, at=resync.at), origin)

    def refuse(self, origin: Origin, refused: wire.RefusedMessage) -> None:
        detail = printable(refused.detail)
        number = self.head.partition
        letter = DeadLetter(self.now, origin.topic, number, origin.offset, refused.reason, detail, refused.value)
        self.changes.dead_letters.append(letter)
        self.dirty = True

    def read_to(self, offsets: Mapping[str, Offset]) -> None:
        self.offsets = dict(offsets)
        self.dirty = True

    def _hold_or_refuse(self, message: AnyMessage, origin: Origin, error: BadInput) -> None:
        if isinstance(error, Undeclared) and self._early.has_room:
            self._early.hold(message, origin, self.now)
        else:
            reason = _DEAD_LETTER_REASONS.get(type(error), "unusable")
            self.refuse(origin, wire.RefusedMessage(reason, str(error), wire.encode(message)))

    def _step(self, chained: ChainedStream, observation: AnyObservation) -> None:
        stream = chained.stream
        events = stream.step(observation, self.now)
        self.changes.inputs.append(Input(stream.seq, self.now, observation))
        self._snapshots.changed.add(stream.name)
        self.dirty = True
        self.inputs_recorded += 1
        self._record_events(chained, events)

    def _record_events(self, chained: ChainedStream, events: list[NewEvent]) -> None:
        self._timers.arm(chained.stream)
        if not events:
            return
        name = chained.stream.name
        self.changes.entries += chained.chain(events)
        self._snapshots.changed.add(name)
        self.dirty = True
        for new in events:
            if isinstance(new.event, ORDERS):
                self.urgent = True
            if new.snapshot:
                self.changes.checkpoints.append(Checkpoint(name, new.version, new.at, new.snapshot))
            if isinstance(new.event, Faulted) and new.event.cause != CLOCK_WAS_WRONG:
                log.error("A workload's state was dropped", workload=name, cause=new.event.cause)

    # Time

    @property
    def next_timer(self) -> float | None:
        return self._timers.next_due

    def advance(self, now: float, control_waits: bool = False) -> None:
        """Moves the partition's clock on, and fires what is due. With `control_waits`, that topic has a backlog."""
        now = max(self.now, round(now, 3))
        for name in self._timers.pop_due(now):
            chained = self.streams[name]
            # It is told first, as of the last turn, so that no timer takes unread inputs for silence.
            if self.behind:
                self._tell_lag(chained)
                if control_waits and awaits_result(chained.stream, now):
                    self._step(chained, Lag(workload=name, at=self.now, behind=True))
            self._record_events(chained, chained.stream.advance(now))
        self.now = now
        for early in () if control_waits else self._early.pop_expired(self.now):
            detail = f"no workload {early.message.workload!r} is declared"
            self.refuse(early.origin, wire.RefusedMessage("unknown_workload", detail, wire.encode(early.message)))
        if self._snapshots.are_due(now, self.read_until):
            self.dirty = True

    def goes_back(self, now: float) -> bool:
        return now < self.now - SET_BACK_S

    def keep_time(self, now: float, seen_to_jump: bool = False) -> None:
        """Accounts for the time since the last turn, if it was long or the clock was set. Call it before `advance`."""
        now = round(now, 3)
        number = self.head.partition
        cause = gap_cause(self.now, now, self.after_stop)
        self.after_stop = False
        slow_handover = False
        if self._handover is None:
            self._handover = Handover(number, self.now, now)
            slow_handover = now - self.now > HANDOVER_S

        set_back = self._set_back
        if self.goes_back(now):
            self._set_back = SetBack(self.now, now)
            self._set_clock(now, since=now, undone=False)
        elif set_back and set_back.is_undone(self.now, now, seen_to_jump):
            self._set_back = None
            self._set_clock(now, since=set_back.to, undone=True)
            self.changes.gaps.append(Gap(number, set_back.was, now, "clock"))
        elif self.streams and (cause or slow_handover):
            if cause:
                self.changes.gaps.append(Gap(number, self.now, now, cause))
            self._skip_to(now)

    def _skip_to(self, now: float) -> None:
        """Passes over time in which nobody decided, so that no timer fires in the middle of it."""
        last = self.now
        self.changes.lags += self._lag.end(last)
        self.now = now
        self.dirty = True
        for chained in self.streams.values():
            # An HPA has no timer, and has to know that it may have missed a status.
            if chained.stream.deadline is not None or (chained.stream.hpa and not chained.stream.hpa.removed):
                self._step(chained, Skip(workload=chained.stream.name, at=last))
        self.set_behind(True)

    def _set_clock(self, now: float, since: float, undone: bool) -> None:
        """Each workload with a record from `since` on starts afresh, from reports that restate what it knew."""
        last = self.now
        self.now = now
        self._snapshots.start_over()
        self.changes.lags += self._lag.end(last)
        self.dirty = True
        for chained in self.streams.values():
            chained.stream.settle()
        misdated = [chained for chained in self.streams.values() if chained.stream.now >= since]
        last_inputs = {chained.stream.name: chained.stream.seq for chained in misdated}
        self.changes.clock_change = ClockChange(since, undone, last_inputs)
        if misdated:
            detail = f"the clock was set {'ahead again' if undone else 'back'} by {abs(now - last):,.0f} s"
            log.warning("The clock was set; workloads start afresh from their live counts", detail=detail)
            self.changes.notices.append(Notice(now, self.head.partition, "clock_set", detail))
        self._early.expire_all(now)
        for chained in misdated:
            name = chained.stream.name
            old_state = chained.stream.state
            self._step(chained, Skip(workload=name, at=last, afresh=True))
            if old_state and not old_state.removed:
                for report in restate(name, old_state, now):
                    self.take(report, Origin("", 0))

    def _record_restore(self) -> None:
        gap = self._handover.blame_for_restore(self.now) if self._handover else None
        if gap:
            log.warning("The workloads show orders that the log does not have; it was restored from a backup")
            self.changes.gaps.append(gap)

    # Lag

    @property
    def read_until(self) -> float:
        return min(self._read_until, self.now) if self.behind else self.now

    def set_behind(self, behind: bool) -> None:
        """Telling all streams at once would put the decider behind, so `tell_more` goes on with that.

        While it is behind, a stream is told in any case before its next full step. One that is asleep only then.
        """
        self.behind = behind
        if not behind and (ended := self._lag.end(self.now)):
            self.changes.lags += ended
            self.dirty = True
        self.untold = [name for name, chained in self.streams.items() if has_to_know(chained.stream, behind)]
        self.tell_more()

    def tell_more(self) -> None:
        count = max(_FEWEST_TOLD, len(self.streams) // _MOST_STEPS)
        for name in self.untold[:count]:
            self._tell_lag(self.streams[name])
        del self.untold[:count]

    def note_lag(self, lag_s: float) -> None:
        """Call it in each turn in which the partition is behind."""
        self._read_until = self.now - lag_s
        if rows := self._lag.note(self.now, lag_s):
            self.changes.lags += rows
            self.dirty = True

    def _tell_lag(self, chained: ChainedStream) -> None:
        state = chained.stream.state
        if state and not state.removed and chained.stream.behind != self.behind:
            self._step(chained, Lag(workload=chained.stream.name, at=self.now, behind=self.behind))

    # Commits

    def prepare_commit(self, snapshot: bool = False, hurried: bool = False) -> Commit:
        """With `snapshot`, it has one of each stream that has changed. If `hurried`, it has none."""
        changes = self.changes
        self.changes = Changes()
        self.dirty = self.urgent = False
        last_events = {entry.workload: entry for entry in changes.entries}
        changes.statuses = [
            Status.of(self.streams[name].stream, self.head.partition, last) for name, last in last_events.items()
        ]
        # Telling the streams that it is behind takes all the time that it has to spare.
        if snapshot or not (hurried or (self.behind and self.untold)):
            slowly = self.behind or self.has_backlog
            names, covered = self._snapshots.take(self.now, self.read_until, self.head.commits + 1, snapshot, slowly)
            changes.snapshots = [self._snapshot(name) for name in names]
            changes.snapshot_commit = covered
        progress = Progress(self._bus, self.offsets, self._early.held, self._set_back, self._lag.stored)
        return Commit(self.head, self.now, msgpack.encode(progress), changes)

    def _snapshot(self, name: str) -> Snapshot:
        chained = self.streams[name]
        state = compress(chained.stream.snapshot())
        return Snapshot(name, self.head.partition, chained.stream.seq, chained.hash, state)

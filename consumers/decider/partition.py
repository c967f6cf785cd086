"""One partition in memory: its streams and timers, and what has yet to be committed. No I/O."""

import heapq
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct, msgpack
from msgspec.structs import replace

from tidebook.consumers.decider.recovery import ChainedStream
from tidebook.consumers.decider.timekeeping import HANDOVER_S, SET_BACK_S, SetBack, gap_cause
from tidebook.consumers.role import log
from tidebook.domain.commands import ORDERS
from tidebook.domain.errors import BadInput
from tidebook.domain.events import LOGIC_VERSION, Faulted
from tidebook.domain.observations import (
    NO_FENCE,
    CommandResult,
    Declaration,
    Lag,
    Message,
    PodsReport,
    Removal,
    Reset,
    Resync,
    Skip,
    printable,
)
from tidebook.domain.pool.observations import PoolDeclaration, PoolMessage, PoolReport
from tidebook.domain.restating import restate
from tidebook.domain.stream import CLOCK_WAS_WRONG, AnyObservation, FromTheFuture, Input, NewEvent, Stream, Undeclared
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
    Notice,
    PartitionHead,
    Snapshot,
    Status,
)

SNAPSHOT_S = 30
MAX_STREAMS = 50_000
# Topics are not in step with each other, so a report may come before its workload's declaration.
STRAY_S, MAX_STRAYS = 5, 1000
# Every workload is reported within a minute, so by now a restore has shown.
RESTORE_SHOWS_S = 120


class Origin(NamedTuple):
    topic: str
    offset: int


class EarlyMessage(Struct, array_like=True):
    until: float
    origin: Origin
    message: Message | PoolMessage


class Progress(Struct):
    """How far the partition's topics have been read. It is stored with each commit."""

    bus: str = ""
    offsets: dict[str, Offset] = {}
    strays: list[EarlyMessage] = []
    set_back: SetBack | None = None


def _shows_lost_order(message: Message | PoolMessage, stream: Stream) -> bool:
    """Whether the target holds a later order than the last that the log has."""
    if not isinstance(message, PodsReport | PoolReport | CommandResult) or not (state := stream.state):
        return False
    held = message.found if isinstance(message, CommandResult) else message.fence
    return NO_FENCE < state.fence < held and state.config.executor != "shadow"


class Partition:
    def __init__(self, head: PartitionHead, streams: dict[str, ChainedStream], moved: set[str], bus: str) -> None:
        self.head, self.streams, self.now = head, streams, head.clock
        stored = msgpack.decode(head.progress, type=Progress) if head.progress else Progress()
        self.progress = replace(stored, bus=bus, offsets=stored.offsets if stored.bus == bus else {})
        self.changes = Changes()
        # Whether there is anything to commit, and whether it holds a command.
        self.dirty = self.urgent = False
        self.behind = any(found.stream.state and found.stream.state.behind for found in streams.values())
        self.recorded = self.passed_over = 0
        # Whether its last owner gave it up in a clean stop.
        self.after_stop = False
        self._moved, self._snapshot_at = moved, head.clock
        self._timers: list[tuple[float, str]] = []
        self._armed: dict[str, float] = {}
        # The time before this owner began, however short. It may yet turn out to have been lost in a restore.
        self._handover: Gap | None = None
        for name, found in streams.items():
            if found.fault:
                reset = Reset(workload=name, at=self.now, cause=printable(found.fault), replicas=found.last_count)
                self._step(found, reset)
            self._arm(found.stream)

    @property
    def next_timer(self) -> float | None:
        return self._timers[0][0] if self._timers else None

    def goes_back(self, now: float) -> bool:
        return now < self.now - SET_BACK_S

    def keep_time(self, now: float, seen_to_jump: bool = False) -> None:
        """Accounts for the time since the last turn, if it was long or the clock was set. Call it before `advance`."""
        now, set_back, number = round(now, 3), self.progress.set_back, self.head.partition
        cause, self.after_stop = gap_cause(self.now, now, self.after_stop), False
        slow_handover = not self._handover and now - self.now > HANDOVER_S
        self._handover = self._handover or Gap(number, self.now, now, "restored")
        if self.goes_back(now):
            self.progress.set_back = SetBack(self.now, now)
            self._set_clock(now, since=now, undone=False)
        elif set_back and set_back.is_undone(self.now, now, seen_to_jump):
            self.progress.set_back = None
            self._set_clock(now, since=set_back.to, undone=True)
            self.changes.gaps.append(Gap(number, set_back.was, now, "clock"))
        elif self.streams and (cause or slow_handover):
            self.changes.gaps += [Gap(number, self.now, now, cause)] if cause else []
            self._skip_to(now)

    def _skip_to(self, now: float) -> None:
        last, self.now, self.behind, self.dirty = self.now, now, True, True
        for found in self.streams.values():
            if found.stream.deadline is not None:
                self._step(found, Skip(workload=found.stream.name, at=last))
        self.set_behind(True)

    def _set_clock(self, now: float, since: float, undone: bool) -> None:
        """Each workload with a record from `since` on starts afresh, and is told again what it knew."""
        last, self.now, self._snapshot_at, self.dirty = self.now, now, 0.0, True
        misdated = [found for found in self.streams.values() if found.stream.now >= since]
        self.changes.clock_change = ClockChange(since, undone, {each.stream.name: each.stream.seq for each in misdated})
        if misdated:
            detail = f"the clock was set {'ahead again' if undone else 'back'} by {abs(now - last):,.0f} s"
            log.warning("The clock was set; workloads start afresh from their live counts", detail=detail)
            self.changes.notices.append(Notice(now, self.head.partition, "clock_set", detail))
        for stray in self.progress.strays:
            stray.until = now
        for found in misdated:
            name, state = found.stream.name, found.stream.state
            self._step(found, Skip(workload=name, at=last, afresh=True))
            for report in restate(name, state, now) if state and not state.removed else ():
                self.take(report, Origin("", 0))

    def advance(self, now: float) -> None:
        """Moves the partition's clock on, and fires what is due."""
        self.now = max(self.now, round(now, 3))
        while self._timers and self._timers[0][0] <= self.now:
            due, name = heapq.heappop(self._timers)
            if self._armed.get(name) == due:
                del self._armed[name]
                self._keep(found := self.streams[name], found.stream.advance(self.now))
        strays = self.progress.strays
        while strays and strays[0].until <= self.now:
            stray = strays.pop(0)
            detail = f"no workload {stray.message.workload!r} is declared"
            self.refuse(stray.origin, wire.RefusedMessage("unknown_workload", detail, wire.encode(stray.message)))
        if self._moved and self._snapshot_is_due():
            self.dirty = True

    def take(self, message: Message | PoolMessage, origin: Origin) -> None:
        if isinstance(message, Declaration | PoolDeclaration):
            message = replace(message, logic=LOGIC_VERSION)
        found = self.streams.get(message.workload) or ChainedStream(Stream(message.workload))
        try:
            if not found.stream.admits(message, self.now):
                self.passed_over += 1
                return
            if message.workload not in self.streams and len(self.streams) >= MAX_STREAMS:
                raise BadInput(f"its partition already has {MAX_STREAMS} workloads, removed ones included")
        except BadInput as error:
            if isinstance(error, Undeclared) and len(self.progress.strays) < MAX_STRAYS:
                self.progress.strays.append(EarlyMessage(self.now + STRAY_S, origin, message))
            else:
                reasons = {Undeclared: "unknown_workload", FromTheFuture: "far_future"}
                self.refuse(
                    origin, wire.RefusedMessage(reasons.get(type(error), "unusable"), str(error), wire.encode(message))
                )
            return
        self.streams[message.workload] = found
        if _shows_lost_order(message, found.stream):
            self._note_restore()
        if self.behind:
            self._tell_lag(found)
        self._step(found, message)
        if type(message) in (Declaration, PoolDeclaration):
            strays, self.progress.strays = self.progress.strays, []
            for stray in strays:
                if stray.message.workload == message.workload:
                    self.take(stray.message, stray.origin)
                else:
                    self.progress.strays.append(stray)

    def remove_absent(self, resync: Resync, origin: Origin) -> None:
        for name in sorted(self.streams.keys() - resync.present):
            state = self.streams[name].stream.state
            if state and not state.removed and state.config.executor in ("cluster", "shadow"):
                self.take(Removal(workload=name, at=resync.at), origin)

    def refuse(self, origin: Origin, refusal: wire.RefusedMessage) -> None:
        where = origin.topic, self.head.partition, origin.offset
        letter = DeadLetter(self.now, *where, refusal.reason, printable(refusal.detail), refusal.value)
        self.changes.dead_letters.append(letter)
        self.dirty = True

    def set_behind(self, behind: bool) -> None:
        """Workloads that are asleep are told only if an input comes for them."""
        self.behind = behind
        for found in self.streams.values():
            state = found.stream.state
            if state and (state.behind or state.replicas or found.stream.deadline is not None):
                self._tell_lag(found)

    def read_to(self, offsets: Mapping[str, Offset]) -> None:
        self.progress.offsets, self.dirty = dict(offsets), True

    def prepare_commit(self, snapshot: bool = False) -> Commit:
        changes, self.changes = self.changes, Changes()
        self.dirty = self.urgent = False
        last_events = {entry.workload: entry for entry in changes.entries}
        changes.statuses = [
            Status.of(self.streams[last.workload].stream, self.head.partition, last) for last in last_events.values()
        ]
        if snapshot or self._snapshot_is_due():
            for name in sorted(self._moved):
                found = self.streams[name]
                state = compress(found.stream.snapshot())
                changes.snapshots.append(Snapshot(name, self.head.partition, found.stream.seq, found.hash, state))
            self._moved, self._snapshot_at = set(), self.now
        return Commit(self.head, self.now, msgpack.encode(self.progress), changes)

    def _snapshot_is_due(self) -> bool:
        # Each partition has its own moment, or one commit would hold them all and stall the decider.
        phase = self.head.partition * 0.618 * SNAPSHOT_S
        return (self.now + phase) // SNAPSHOT_S > (self._snapshot_at + phase) // SNAPSHOT_S

    def _tell_lag(self, found: ChainedStream) -> None:
        state = found.stream.state
        if state and not state.removed and state.behind != self.behind:
            self._step(found, Lag(workload=found.stream.name, at=self.now, behind=self.behind))

    def _step(self, found: ChainedStream, seen: AnyObservation) -> None:
        stream = found.stream
        facts = stream.step(seen, self.now)
        self.changes.inputs.setdefault(stream.name, []).append(Input(stream.seq, self.now, seen))
        self._moved.add(stream.name)
        self.dirty = True
        self.recorded += 1
        self._keep(found, facts)

    def _keep(self, found: ChainedStream, facts: list[NewEvent]) -> None:
        name = found.stream.name
        self._arm(found.stream)
        if facts:
            self.changes.entries += found.chain(facts)
            self._moved.add(name)
            self.dirty = True
        for fact in facts:
            self.urgent |= isinstance(fact.event, ORDERS)
            if fact.snapshot:
                self.changes.checkpoints.append(Checkpoint(name, fact.version, fact.at, fact.snapshot))
            if isinstance(fact.event, Faulted) and fact.event.cause != CLOCK_WAS_WRONG:
                log.error("A workload's state was dropped", workload=name, cause=fact.event.cause)

    def _note_restore(self) -> None:
        if (
            (gap := self._handover)
            and 0 < gap.started_at < gap.ended_at
            and 0 <= self.now - gap.ended_at < RESTORE_SHOWS_S
        ):
            log.warning("The workloads show orders that the log does not have; it was restored from a backup")
            self.changes.gaps.append(gap)
            # Once is enough.
            self._handover = gap._replace(started_at=0.0)

    def _arm(self, stream: Stream) -> None:
        # A timer that has moved later is found when the earlier one fires.
        if (due := stream.deadline) is not None and due < self._armed.get(stream.name, float("inf")):
            self._armed[stream.name] = due
            heapq.heappush(self._timers, (due, stream.name))

"""The decider's loop. Each turn reads records from the bus, hands them to their `Partition`, and commits.

Declarations, reports of pods and urgent samples are always read in full. The topic `scrapes` gets a budget of time in
each turn, so its backlog delays nothing else.

It keeps nothing that the log does not have. After any failure it starts again from the log.
"""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress

from tidebook.consumers.decider import gauges
from tidebook.consumers.decider.digests import send_digests
from tidebook.consumers.decider.early_messages import Origin
from tidebook.consumers.decider.lag import BACKLOG_S, NO_BACKLOG_S, UNHEALTHY_S, InputLag
from tidebook.consumers.decider.pace import Pace
from tidebook.consumers.decider.partition import Partition
from tidebook.consumers.decider.recovery import recover
from tidebook.consumers.decider.timekeeping import ClockWatch
from tidebook.consumers.role import Beat, Clock, log, wait
from tidebook.consumers.shortcut import Shortcut
from tidebook.domain.digest import Digest
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import Resync, Sample
from tidebook.infra.bus import wire
from tidebook.infra.bus.base import INPUT_TOPICS, PROBES, SCRAPES, Bus, Member, Record, partition_of
from tidebook.infra.runtime import telemetry
from tidebook.infra.runtime.outage import Unavailable
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Commit, Notice
from tidebook.infra.store.writer import Writer

# Inputs that lead to no command are committed this often. Kafka keeps them meanwhile, but the in-process bus would lose
# them in a crash.
COMMIT_S = 0.1
KAFKA_COMMIT_S = 0.5
# A turn takes samples from the backlog for this long, and urgent ones that wake no workload for as long again.
BUDGET_S = 0.025
# Reading a flood of declarations pauses this often, so that the decider is not taken for stalled or down.
PAUSE_EVERY_S = 0.25
# The time between two steps in telling a partition's streams of a change in lag.
TELLING_S = 0.1
# Timers that fall this close together share one turn. Each still counts as fired at its own deadline.
TIMER_SLACK_S = 0.1
# Even with a backlog a turn waits this long, in which the process's other tasks run, such as Kafka's heartbeats.
MIN_POLL_S = 0.001
MAX_POLL_S = 0.5
OWNERSHIP_CHECK_S = 2
# A partition with no inputs is committed this often, so that readers can tell a quiet log from one with no decider.
SIGN_OF_LIFE_S = 10
# A decider that lost a partition may have been dropped by its consumer group. It waits this long to find out.
RECLAIM_AFTER_S = 2


class Decider:
    def __init__(
        self,
        writer: Writer,
        reading: Callable[[], AbstractContextManager[Reader]],
        bus: Bus,
        clock: Clock,
        instance: str,
        on_events: Callable[[list[Commit]], None],
        shortcut: Shortcut | None = None,
    ) -> None:
        """`on_events` is given the commits that hold events, as soon as they are stored."""
        self._writer = writer
        self._reading = reading
        self._bus = bus
        self._clock = clock
        self._on_events = on_events
        self._shortcut = shortcut or Shortcut(clock)
        self._owner = f"{instance}/{secrets.token_hex(4)}"
        self._partitions: dict[int, Partition] = {}
        self._lags: dict[int, InputLag] = {}
        self._lost_at: dict[int, float] = {}
        # How many partitions the log spreads its workloads over. The topics may have gained more since.
        self._log_partitions = 0
        self._clock_watch = ClockWatch()
        # When all partitions were last committed together.
        self._committed_at = 0.0
        self._told_at = 0.0
        self._pace = Pace(KAFKA_COMMIT_S if bus.shared else COMMIT_S)
        # When the last turn began whose reports and results have all been taken.
        self._reports_read_at = 0.0
        self._ownership_checked_at = 0.0
        # For each partition, when the first record that has led to an uncommitted event was sent.
        self._caused_at: dict[int, float] = {}

    async def run(self, beat: Beat) -> None:
        self._clock_watch.start(self._clock(), asyncio.get_running_loop().time())
        database = self._writer.database
        await asyncio.to_thread(database.check, create=True)
        with ExitStack() as stack:
            was_replaced = await asyncio.to_thread(stack.enter_context, database.deciding(alone=not self._bus.shared))
            if was_replaced:
                detail = "the log's file was deleted or replaced while it was in use, and what it held is lost"
                await self._store_notice("log_replaced", detail)
            await self._open_partitions(await self._bus.connect())
            async with self._bus.join("decider", INPUT_TOPICS) as member:
                with self._shortcut.open_to(member, self._log_partitions):
                    await self._take_turns(member, beat)

    async def _open_partitions(self, count: int) -> None:
        self._log_partitions, previous_count = await asyncio.to_thread(self._writer.open_partitions, count)
        if previous_count and count != previous_count:
            detail = f"the topics now have {count} partitions, and the log has seen {previous_count}"
            await self._store_notice("partition_count_changed", detail)
            log.warning("The partition count has changed", detail=detail)
        if count < self._log_partitions:
            raise BadInput(
                f"The topics have {count} partitions, but this log spreads its workloads over {self._log_partitions}. "
                f"Give the topics {self._log_partitions} partitions."
            )

    async def _store_notice(self, kind: str, detail: str) -> None:
        await asyncio.to_thread(self._writer.note, Notice(self._clock(), 0, kind, detail))

    async def _take_turns(self, member: Member, beat: Beat) -> None:
        digests = asyncio.create_task(send_digests(self._partitions, self._bus, self._clock))
        try:
            while True:
                await self._turn(member, beat)
                self._report_health(member, beat)
        except asyncio.CancelledError:
            with suppress(Unavailable):
                await asyncio.to_thread(self._writer.release, self._owner)
            raise
        finally:
            digests.cancel()
            for number in list(self._partitions):
                self._drop(number)

    def _report_health(self, member: Member, beat: Beat) -> None:
        now = self._clock()
        if skew := self._clock_watch.problem(now):
            beat(skew)
        elif any(lag.seconds(now) > UNHEALTHY_S for lag in self._lags.values()):
            beat(f"it is more than {UNHEALTHY_S} s behind its inputs")
        elif not self._unclaimed(member):
            beat()

    async def _turn(self, member: Member, beat: Beat) -> None:
        await self._follow_assignment(member)
        records = await self._poll(member)
        await self._advance(member)
        await self._take(member, records, beat)
        now = self._clock()
        self._tell_of_lag(now)
        await self._commit_if_due(member, now)
        if not 0 <= now - self._ownership_checked_at < OWNERSHIP_CHECK_S:
            await self._check_ownership(now)

    # Reading and deciding

    async def _poll(self, member: Member) -> list[Record]:
        try:
            if (early_s := self._pace.early_s) > 0:
                await wait(self._shortcut.offered, early_s)
            return await member.poll(self._poll_timeout_s(member), defer=SCRAPES) + self._shortcut.take()
        except asyncio.CancelledError:
            # A clean stop leaves snapshots, so the next owner has nothing to work through.
            with suppress(Unavailable):
                await self._commit(member, snapshot=True)
            raise

    def _poll_timeout_s(self, member: Member) -> float:
        """The time until the next timer or commit."""
        if self._unclaimed(member) or any(lag.has_backlog for lag in self._lags.values()):
            return MIN_POLL_S
        now = self._clock()
        wake_times = [now + MAX_POLL_S]
        for partition in self._partitions.values():
            if next_timer := partition.next_timer:
                wake_times.append(next_timer + TIMER_SLACK_S)
            if partition.dirty:
                wake_times.append(self._committed_at + self._pace.commit_s)
            if partition.behind or partition.untold:
                wake_times.append(now + TELLING_S)
        return max(MIN_POLL_S, min(wake_times) - now)

    async def _advance(self, member: Member) -> None:
        """Brings each partition's clock up to date, which fires its timers."""
        now = self._clock()
        jumped = self._clock_watch.check_for_jump(now, asyncio.get_running_loop().time())
        if any(partition.dirty and partition.goes_back(now) for partition in self._partitions.values()):
            # The times in one commit never go back.
            await self._commit(member)
        for number, partition in self._partitions.items():
            partition.keep_time(now, jumped)
            # This comes before the timers fire, so that none of them takes unread inputs for silence.
            if not partition.behind and self._lags[number].has_fallen_behind(now):
                partition.set_behind(True)
            partition.advance(now, control_waits=now - self._reports_read_at > BACKLOG_S)

    async def _take(self, member: Member, records: list[Record], beat: Beat) -> None:
        misplaced: list[wire.Message] = []
        read = {record.partition for record in records}
        paused_at = polled_at = self._clock()
        budget_ends = paused_at + BUDGET_S
        for record in sorted(records, key=lambda record: INPUT_TOPICS.index(record.topic)):
            misplaced += self._take_record(record, budget_ends)
            if self._clock() - paused_at > PAUSE_EVERY_S:
                await self._pause(member, beat)
                paused_at = self._clock()
        self._reports_read_at = polled_at
        last_sent_at: dict[int, float] = {}
        began_at = self._clock()
        while 0 <= self._clock() - began_at < BUDGET_S and (waiting := member.next_deferred()):
            misplaced += self._take_record(waiting, budget_ends)
            last_sent_at[waiting.partition] = waiting.sent_at
        self._note_progress(member, read | last_sent_at.keys())
        self._update_lags(member, began_at, last_sent_at)
        if last_sent_at and not any(lag.has_backlog for lag in self._lags.values()):
            self._pace.note_turn()
        if misplaced:
            # They are sent on before the offsets are committed, so that a crash repeats them rather than loses them.
            await self._bus.send(list(wire.pack(misplaced, self._log_partitions)))

    async def _pause(self, member: Member, beat: Beat) -> None:
        """The offsets stay as they were, so after a crash these records are read again, and passed over as repeats."""
        await self._commit_if_due(member, self._clock())
        self._report_health(member, beat)
        await asyncio.sleep(MIN_POLL_S)
        await self._advance(member)

    def _take_record(self, record: Record, budget_ends: float) -> list[wire.Message]:
        """Hands a record's messages to its partition. Returns those whose workload belongs to another partition."""
        partition = self._partitions.get(record.partition)
        if partition is None:
            return []
        self._compare_clocks(record)
        origin = Origin(record.topic, record.offset)
        if record.unreadable:
            partition.refuse(origin, wire.RefusedMessage("undecodable", record.unreadable, b""))
            return []
        events_before = len(partition.changes.entries)
        messages = wire.unpack(record.topic, record.value)
        misplaced: list[wire.Message] = []
        for message in partition.take_steady(messages) if record.topic == SCRAPES else messages:
            if isinstance(message, wire.RefusedMessage):
                partition.refuse(origin, message)
            elif isinstance(message, Digest):
                continue
            elif isinstance(message, Resync):
                if message.partition == record.partition and message.out_of == self._log_partitions:
                    partition.remove_absent(message, origin)
            elif record.topic == PROBES and isinstance(message, Sample):
                partition.take_ahead(message, only_wakes=self._clock() > budget_ends)
            elif partition_of(message.workload, self._log_partitions) == record.partition:
                partition.take(message, origin)
            else:
                misplaced.append(message)
        if len(partition.changes.entries) > events_before:
            self._caused_at.setdefault(record.partition, record.sent_at)
        return misplaced

    def _compare_clocks(self, record: Record) -> None:
        # An outside producer's wrong clock harms only its own messages, so it is no problem of the decider's.
        if record.own:
            partition = self._partitions[record.partition]
            is_late = not partition.behind and self._lags[record.partition].is_late(record.sent_at)
            self._clock_watch.compare(record.sent_at, partition.now, is_late)

    def _note_progress(self, member: Member, read: set[int]) -> None:
        """Notes how far these partitions have been read, and the records that the bus may have lost."""
        for loss in member.lost_messages():
            if partition := self._partitions.get(loss.partition):
                log.warning("Inputs may have been lost", detail=loss.detail)
                partition.changes.notices.append(Notice(self._clock(), *loss))
                read.add(loss.partition)
        for number in read & self._partitions.keys():
            self._partitions[number].read_to(member.offsets(number))

    def _update_lags(self, member: Member, now: float, last_sent_at: dict[int, float]) -> None:
        for number, partition in self._partitions.items():
            lag = self._lags[number]
            lag.update(now, member.current_as_of(number), member.waiting_since(number), last_sent_at.get(number, 0.0))
            partition.has_backlog = lag.has_backlog
            if partition.behind and lag.has_caught_up(now):
                partition.set_behind(False)
            elif partition.behind:
                partition.note_lag(lag.seconds(now))

    def _tell_of_lag(self, now: float) -> None:
        if 0 <= now - self._told_at < TELLING_S:
            return
        self._told_at = now
        # A stream that learns of the catching up leaves its leap for a while, so that waits until there is time.
        has_time = all(lag.seconds(now) < NO_BACKLOG_S for lag in self._lags.values() if lag.has_backlog)
        for partition in self._partitions.values():
            if partition.untold and (partition.behind or has_time):
                partition.tell_more()

    # Committing

    async def _commit_if_due(self, member: Member, now: float) -> None:
        partitions = self._partitions.values()
        if not 0 <= now - self._committed_at < self._pace.commit_s and any(partition.dirty for partition in partitions):
            await self._commit(member)
        elif any(partition.urgent for partition in partitions):
            await self._commit(member, hurried=True)

    async def _commit(self, member: Member, snapshot: bool = False, hurried: bool = False) -> None:
        """If `hurried`, it has only the partitions with a command."""
        due = {
            number: partition
            for number, partition in self._partitions.items()
            if (partition.urgent if hurried else partition.dirty or snapshot)
        }
        if not hurried:
            self._committed_at = self._clock()
        commits = {number: partition.prepare_commit(snapshot, hurried) for number, partition in due.items()}
        heads = await asyncio.to_thread(self._writer.commit, commits.values())
        if caused_at := [self._caused_at.pop(number) for number in heads if number in self._caused_at]:
            telemetry.DECISION_TIME.observe(max(0.0, self._clock() - min(caused_at)))
        if with_events := [commits[number] for number in heads if commits[number].changes.entries]:
            self._on_events(with_events)
            # A command's write leaves the process before anything else is done here.
            await asyncio.sleep(MIN_POLL_S)
        for number, partition in due.items():
            if number in heads:
                partition.head = heads[number]
                member.commit(number)
                self._pace.count(len(commits[number].changes.inputs))
                gauges.show_commit(partition, commits[number].changes)
            else:
                self._lose(number)
        dead_letters = [wire.dead_letter(letter) for number in heads for letter in commits[number].changes.dead_letters]
        if dead_letters:
            await self._bus.send(dead_letters)

    # Owning partitions

    def _unclaimed(self, member: Member) -> list[int]:
        """The partitions that the group has assigned to this decider, and that it should claim in the log now."""
        now = self._clock()
        just_lost = {number for number, lost_at in self._lost_at.items() if 0 <= now - lost_at < RECLAIM_AFTER_S}
        return sorted(member.partitions - self._partitions.keys() - just_lost)

    async def _follow_assignment(self, member: Member) -> None:
        for number in self._partitions.keys() - member.partitions:
            self._drop(number)
        # With no assignment at all, nobody may have taken over, so the lag must go on showing.
        if member.partitions:
            for number in set(range(self._log_partitions)) - member.partitions:
                telemetry.LAG.remove(number)
        for number in member.unstarted():
            if partition := self._partitions.get(number):
                await member.start(number, partition.offsets)
        # One in each turn, so that those which are ready decide while the others are recovered.
        if unclaimed := self._unclaimed(member):
            await self._take_over(member, unclaimed[0])

    async def _take_over(self, member: Member, number: int) -> None:
        partition = await asyncio.to_thread(self._claim, number)
        self._partitions[number] = partition
        # The time in which nobody decided counts as lag.
        decided_until = partition.now if partition.streams else self._clock()
        lag = self._lags[number] = InputLag(current_as_of=decided_until, read_until=decided_until)
        await member.start(number, partition.offsets)
        lag.current_as_of = min(member.current_as_of(number), decided_until)
        gauges.WORKLOADS.show(partition, partition.streams)
        gauges.show_lag(number, self._clock, lag)

    def _claim(self, number: int) -> Partition:
        with self._reading() as reader:
            previous_head = reader.heads().get(number)
        head = self._writer.claim(number, self._owner)
        with self._reading() as reader:
            partition = Partition(head, *recover(reader, head), self._bus.name)
        partition.after_stop = previous_head is not None and not previous_head.owner
        return partition

    async def _check_ownership(self, now: float) -> None:
        """An idle decider would otherwise never learn that the database is gone, or was restored."""
        self._ownership_checked_at = now
        heads = [partition.head for partition in self._partitions.values()]
        for number in await asyncio.to_thread(self._writer.lost, heads):
            self._lose(number)
        for partition in self._partitions.values():
            if partition.streams and now - partition.head.clock > SIGN_OF_LIFE_S:
                partition.dirty = True

    def _lose(self, number: int) -> None:
        log.warning("Another writer has moved this partition on; its state here is dropped", partition=number)
        self._lost_at[number] = self._clock()
        self._drop(number)

    def _drop(self, number: int) -> None:
        # Whoever has the partition next reports on its workloads.
        gauges.WORKLOADS.hide(self._partitions.pop(number).streams)
        del self._lags[number]
        self._caused_at.pop(number, None)

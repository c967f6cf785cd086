"""The decider's loop: read, decide, commit.

It keeps nothing that the log does not have. After any failure it starts again from the log.
"""

import asyncio
import math
import secrets
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress

from tidebook.consumers.decider import gauges
from tidebook.consumers.decider.partition import Origin, Partition
from tidebook.consumers.decider.recovery import recover
from tidebook.consumers.decider.timekeeping import Skew
from tidebook.consumers.role import Beat, Clock, log
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import MAX_SKEW_S, Resync
from tidebook.infra.bus import wire
from tidebook.infra.bus.base import INPUT_TOPICS, Bus, Member, Record, partition_of
from tidebook.infra.runtime import telemetry
from tidebook.infra.runtime.outage import Unavailable
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Notice
from tidebook.infra.store.writer import Writer

COMMIT_S = 0.1
# Timers that fall this close together share one turn. Each still counts as fired at its own deadline.
TIMER_SLACK_S = 0.02
# Behind once its inputs are this far from current, and caught up within half of that.
BEHIND_S = 4
OWNERSHIP_CHECK_S = 2
# A partition with no inputs is committed this often, so that readers can tell a quiet log from one that nobody keeps.
SIGN_OF_LIFE_S = 10
# A writer that lost its partition may be one that the group has dropped. This is time to find out.
RECLAIM_AFTER_S = 2
# Further behind than this, it is not doing its job.
UNFIT_S = 10


class Decider:
    def __init__(
        self,
        writer: Writer,
        reading: Callable[[], AbstractContextManager[Reader]],
        bus: Bus,
        clock: Clock,
        instance: str,
        on_events: Callable[[], None],
    ) -> None:
        self._writer, self._reading = writer, reading
        self._bus, self._clock, self._on_events = bus, clock, on_events
        self._owner = f"{instance}/{secrets.token_hex(4)}"
        self._partitions: dict[int, Partition] = {}
        self._as_of: dict[int, float] = {}
        # The same, but while a backlog is read it goes by the times of the records.
        self._read_until: dict[int, float] = {}
        self._lost_at: dict[int, float] = {}
        self._homes = 0
        self._committed_at = self._checked_at = self._jumped_at = 0.0
        # From the loop's clock to the wall clock. It changes when that jumps.
        self._offset = 0.0
        self._skew = Skew()
        self._oldest_uncommitted: float | None = None

    async def run(self, beat: Beat) -> None:
        database, self._offset = self._writer.database, self._clock() - asyncio.get_running_loop().time()
        await asyncio.to_thread(database.check, create=True)
        with ExitStack() as stack:
            if await asyncio.to_thread(stack.enter_context, database.deciding(alone=not self._bus.shared)):
                detail = "the log's file was deleted or replaced while it was in use, and what it held is lost"
                await asyncio.to_thread(self._writer.note, Notice(self._clock(), 0, "log_replaced", detail))
            await self._open(await self._bus.connect())
            async with self._bus.join("decider", INPUT_TOPICS) as member:
                try:
                    while True:
                        await self._turn(member)
                        if problem := self._problem():
                            beat(problem)
                        elif not self._unclaimed(member):
                            beat()
                except asyncio.CancelledError:
                    with suppress(Unavailable):
                        await asyncio.to_thread(self._writer.release, self._owner)
                    raise
                finally:
                    for number in list(self._partitions):
                        self._drop(number)

    def _problem(self) -> str:
        now = self._clock()
        if skew := self._skew.problem(now):
            return skew
        if any(now - self._read_until[number] > UNFIT_S for number in self._partitions):
            return f"it is more than {UNFIT_S} s behind its inputs"
        return ""

    async def _open(self, count: int) -> None:
        self._homes, before = await asyncio.to_thread(self._writer.open_partitions, count)
        if before and count != before:
            detail = f"the topics now have {count} partitions, and the log has seen {before}"
            await asyncio.to_thread(self._writer.note, Notice(self._clock(), 0, "partition_count_changed", detail))
            log.warning("The partition count has changed", detail=detail)
        if count < self._homes:
            raise BadInput(
                f"The topics have {count} partitions, but this log spreads its workloads over {self._homes}. "
                f"Give the topics {self._homes} partitions."
            )

    async def _turn(self, member: Member) -> None:
        await self._follow_assignment(member)
        try:
            records = await member.poll(0.001 if self._unclaimed(member) else self._patience())
        except asyncio.CancelledError:
            # A clean stop leaves snapshots, so the next owner has nothing to work through.
            with suppress(Unavailable):
                await self._commit(member, snapshot=True)
            raise
        now = self._clock()
        offset = now - asyncio.get_running_loop().time()
        jumped, self._offset = abs(offset - self._offset) > MAX_SKEW_S, offset
        if jumped:
            self._jumped_at, self._skew = now, Skew()
        if any(partition.dirty and partition.goes_back(now) for partition in self._partitions.values()):
            # The times in one commit never go back.
            await self._commit(member)
        for number, partition in self._partitions.items():
            partition.keep_time(now, jumped)
            # Before the clock moves: no timer may take the unread inputs for silence.
            if not partition.behind and now - self._as_of[number] > BEHIND_S:
                partition.set_behind(True)
            partition.advance(now)
        await self._take(member, records)
        for number, partition in self._partitions.items():
            self._as_of[number] = member.current_as_of(number)
            if partition.behind and now - self._as_of[number] < BEHIND_S / 2:
                partition.set_behind(False)
            if self._as_of[number] and not partition.behind:
                self._read_until[number] = self._as_of[number]
        due = now - self._committed_at >= COMMIT_S or now < self._committed_at
        if any(partition.urgent or (partition.dirty and due) for partition in self._partitions.values()):
            await self._commit(member)
        if not 0 <= now - self._checked_at < OWNERSHIP_CHECK_S:
            await self._check_ownership(now)

    def _patience(self) -> float:
        wake_at = [self._clock() + 0.5]
        for partition in self._partitions.values():
            wake_at.append(partition.next_timer + TIMER_SLACK_S if partition.next_timer else wake_at[0])
            if partition.dirty or partition.behind:
                wake_at.append(self._committed_at + COMMIT_S if partition.dirty else self._clock() + COMMIT_S)
        return max(0.001, min(wake_at) - self._clock())

    def _unclaimed(self, member: Member) -> list[int]:
        now, wanted = self._clock(), member.partitions - self._partitions.keys()
        return sorted(each for each in wanted if not 0 <= now - self._lost_at.get(each, -math.inf) < RECLAIM_AFTER_S)

    async def _follow_assignment(self, member: Member) -> None:
        for number in self._partitions.keys() - member.partitions:
            self._drop(number)
        for number in set(range(self._homes)) - member.partitions if member.partitions else ():
            telemetry.LAG.remove(number)
        for number in member.unstarted():
            if partition := self._partitions.get(number):
                await member.start(number, partition.progress.offsets)
        # One in each turn, so that those which are ready decide while the others are recovered.
        for number in self._unclaimed(member)[:1]:
            partition = self._partitions[number] = await asyncio.to_thread(self._claim, number)
            # The time that nobody decided counts as time behind.
            self._as_of[number] = self._read_until[number] = partition.now if partition.streams else self._clock()
            await member.start(number, partition.progress.offsets)
            self._as_of[number] = min(member.current_as_of(number), self._as_of[number])
            gauges.show_workloads(partition, partition.streams)
            gauges.show_lag(number, self._clock, self._read_until)

    def _claim(self, number: int) -> Partition:
        with self._reading() as reader:
            last = reader.heads().get(number)
        head = self._writer.claim(number, self._owner)
        with self._reading() as reader:
            partition = Partition(head, *recover(reader, head), self._bus.name)
        partition.after_stop = last is not None and not last.owner
        return partition

    async def _take(self, member: Member, records: list[Record]) -> None:
        misplaced: list[wire.Message] = []
        last_sent: dict[int, dict[str, float]] = defaultdict(dict)
        records = [record for record in records if record.partition in self._partitions]
        for record in sorted(records, key=lambda record: INPUT_TOPICS.index(record.topic)):
            partition, origin = self._partitions[record.partition], Origin(record.topic, record.offset)
            self._compare_clocks(record, partition)
            last_sent[record.partition][record.topic] = record.sent_at
            unreadable = [wire.RefusedMessage("undecodable", record.unreadable, b"")] if record.unreadable else None
            for message in unreadable or wire.unpack(record.topic, record.value):
                if isinstance(message, wire.RefusedMessage):
                    partition.refuse(origin, message)
                elif isinstance(message, Resync):
                    if (message.partition, message.out_of) == (record.partition, self._homes):
                        partition.remove_absent(message, origin)
                elif partition_of(message.workload, self._homes) == record.partition:
                    partition.take(message, origin)
                else:
                    misplaced.append(message)
        self._read_until.update((number, min(times.values())) for number, times in last_sent.items())
        gaps = [gap for gap in member.gaps() if gap.partition in self._partitions]
        for gap in gaps:
            log.warning("Inputs may have been lost", detail=gap.detail)
            self._partitions[gap.partition].changes.notices.append(Notice(self._clock(), *gap))
        for number in {record.partition for record in records} | {gap.partition for gap in gaps}:
            self._partitions[number].read_to(member.offsets(number))
        if records and self._oldest_uncommitted is None:
            self._oldest_uncommitted = min(record.sent_at for record in records)
        if misplaced:
            # Before the offsets are committed, so that a crash repeats them rather than loses them.
            await self._bus.send(list(wire.pack(misplaced, self._homes)))

    def _compare_clocks(self, record: Record, partition: Partition) -> None:
        """Only Tidebook's own messages count. An outside producer's clock harms only its own."""
        off_s = record.sent_at - partition.now
        late = record.sent_at < self._as_of[record.partition] - BEHIND_S and not partition.behind
        # Clocks that are set together are not followed in the same instant.
        settled = partition.now - self._jumped_at > MAX_SKEW_S
        if (off_s > MAX_SKEW_S or late) and settled and record.own:
            self._skew.note(off_s, partition.now)

    async def _commit(self, member: Member, snapshot: bool = False) -> None:
        dirty = {number: partition for number, partition in self._partitions.items() if partition.dirty or snapshot}
        commits = {number: partition.prepare_commit(snapshot) for number, partition in dirty.items()}
        heads = await asyncio.to_thread(self._writer.commit, commits.values())
        self._committed_at = self._clock()
        for number, partition in dirty.items():
            if number in heads:
                partition.head = heads[number]
                member.commit(number)
                gauges.show_commit(partition, commits[number].changes)
            else:
                self._lose(number)
        if any(commits[number].changes.entries for number in heads):
            self._on_events()
            if self._oldest_uncommitted is not None:
                telemetry.DECISION_TIME.observe(max(0.0, self._committed_at - self._oldest_uncommitted))
        self._oldest_uncommitted = None
        if letters := [wire.dead_letter(letter) for number in heads for letter in commits[number].changes.dead_letters]:
            await self._bus.send(letters)

    async def _check_ownership(self, now: float) -> None:
        """An idle decider would otherwise never learn that the database is gone, or was restored."""
        self._checked_at = now
        heads = [partition.head for partition in self._partitions.values()]
        for number in await asyncio.to_thread(self._writer.lost, heads):
            self._lose(number)
        for partition in self._partitions.values():
            partition.dirty |= bool(partition.streams) and now - partition.head.clock > SIGN_OF_LIFE_S

    def _lose(self, number: int) -> None:
        log.warning("Another writer has moved this partition on; its state here is dropped", partition=number)
        self._lost_at[number] = self._clock()
        self._drop(number)

    def _drop(self, number: int) -> None:
        # Whoever has the partition next reports on its workloads.
        gauges.hide_workloads(self._partitions.pop(number).streams)
        del self._as_of[number]

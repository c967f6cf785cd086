"""Rebuilds a partition's streams from their snapshots and the inputs since."""

from dataclasses import dataclass

from msgspec import DecodeError
from msgspec.structs import replace

from tidebook.domain.chain import StoredEvent
from tidebook.domain.errors import BadInput
from tidebook.domain.events import Checkpointed
from tidebook.domain.quick_stream import QuickStream
from tidebook.domain.stream import Input, NewEvent
from tidebook.infra.store.packing import Damaged, decompress
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import PartitionHead, Snapshot


@dataclass(slots=True)
class ChainedStream:
    """A stream, and the hash of its last event."""

    stream: QuickStream
    hash: str = ""
    # Why it could not be rebuilt, and the count that it had last ordered.
    fault: str | None = None
    last_count: int | None = None

    def chain(self, events: list[NewEvent]) -> list[StoredEvent]:
        entries = []
        for new in events:
            entry = StoredEvent.after(self.hash, self.stream.name, new)
            entries.append(entry)
            self.hash = entry.hash
        return entries

    def chain_as_stored(self, events: list[NewEvent], reader: Reader) -> list[StoredEvent]:
        """Takes each checkpoint's digest from the log, as an earlier release may have encoded the state differently."""
        for index, new in enumerate(events):
            if isinstance(new.event, Checkpointed):
                entry = next(reader.entries(self.stream.name, after=new.version - 1), None)
                stored = entry.event() if entry else None
                if isinstance(stored, Checkpointed):
                    events[index] = new._replace(event=replace(new.event, state_digest=stored.state_digest))
        return self.chain(events)

    def replay(self, item: Input, reader: Reader) -> None:
        try:
            if not self.fault:
                self.chain_as_stored(self.stream.step(item.observation, item.now), reader)
        except (BadInput, DecodeError) as error:
            self.fault = str(error)
        self.stream.seq = item.seq


def recover(reader: Reader, head: PartitionHead) -> tuple[dict[str, ChainedStream], set[str]]:
    """The streams, and the names of those that have changed since their snapshot."""
    statuses = reader.statuses(head.partition)
    streams = {status.workload: ChainedStream(QuickStream(status.workload)) for status in statuses}
    for snapshot in reader.snapshots(head.partition):
        streams[snapshot.workload] = _from_snapshot(snapshot)

    saved_seqs = {name: chained.stream.seq for name, chained in streams.items()}
    changed = set()
    damage = None
    try:
        for name, inputs in reader.inputs(head.partition, head.snapshot_commit):
            chained = streams.get(name) or streams.setdefault(name, ChainedStream(QuickStream(name)))
            for item in inputs:
                # A round of snapshots takes many commits, so a snapshot may already hold some of these.
                if item.seq > saved_seqs.get(name, 0):
                    changed.add(name)
                    chained.replay(item, reader)
    except Damaged as error:
        damage = str(error)

    for status in statuses:
        chained = streams[status.workload]
        if not chained.fault:
            timer_events = chained.chain_as_stored(chained.stream.advance(head.clock), reader)
            if timer_events:
                changed.add(status.workload)
        if chained.fault or chained.hash != status.hash:
            # The chain goes on from the stored events, with a blank state.
            blank = QuickStream(status.workload, seq=chained.stream.seq, version=status.version, now=head.clock)
            fault = chained.fault or damage or "its recent inputs do not give the events on record"
            streams[status.workload] = ChainedStream(blank, status.hash, fault, status.desired)
    return streams, changed


def _from_snapshot(snapshot: Snapshot) -> ChainedStream:
    try:
        return ChainedStream(QuickStream.restore(decompress(snapshot.state)), snapshot.hash)
    except (BadInput, Damaged, DecodeError) as error:
        return ChainedStream(QuickStream(snapshot.workload, seq=snapshot.seq), fault=str(error))

"""Rebuilds a partition's streams from their snapshots and the inputs since."""

from dataclasses import dataclass

from msgspec import DecodeError
from msgspec.structs import replace

from tidebook.domain.chain import StoredEvent
from tidebook.domain.errors import BadInput
from tidebook.domain.events import Checkpointed
from tidebook.domain.stream import Input, NewEvent, Stream
from tidebook.infra.store.packing import Damaged, decompress
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import PartitionHead


@dataclass
class ChainedStream:
    """A stream, and the hash of its last event."""

    stream: Stream
    hash: str = ""
    # Why it could not be rebuilt, and the count that it had last ordered.
    fault: str | None = None
    last_count: int | None = None

    def chain(self, facts: list[NewEvent]) -> list[StoredEvent]:
        entries = []
        for fact in facts:
            entries.append(StoredEvent.after(self.hash, self.stream.name, fact))
            self.hash = entries[-1].hash
        return entries

    def chain_as_stored(self, facts: list[NewEvent], reader: Reader) -> list[StoredEvent]:
        """An earlier release may have laid the same state out in other bytes, so its own seal of them stands."""
        for index, fact in enumerate(facts):
            if isinstance(fact.event, Checkpointed):
                entry = next(reader.entries(self.stream.name, after=fact.version - 1), None)
                if entry and isinstance(stored := entry.event(), Checkpointed):
                    facts[index] = fact._replace(event=replace(fact.event, state_digest=stored.state_digest))
        return self.chain(facts)

    def repeat(self, item: Input, reader: Reader) -> None:
        try:
            if not self.fault:
                self.chain_as_stored(self.stream.step(item.observation, item.now), reader)
        except (BadInput, DecodeError) as error:
            self.fault = str(error)
        self.stream.seq = item.seq


def recover(reader: Reader, head: PartitionHead) -> tuple[dict[str, ChainedStream], set[str]]:
    """The streams, and the names of those that have moved on since their snapshot."""
    statuses = reader.statuses(head.partition)
    streams = {status.workload: ChainedStream(Stream(status.workload)) for status in statuses}
    for snapshot in reader.snapshots(head.partition):
        try:
            streams[snapshot.workload] = ChainedStream(Stream.restore(decompress(snapshot.state)), snapshot.hash)
        except (BadInput, Damaged, DecodeError) as error:
            streams[snapshot.workload] = ChainedStream(Stream(snapshot.workload, seq=snapshot.seq), fault=str(error))
    moved, damage = set(), None
    try:
        for name, inputs in reader.inputs(head.partition, head.snapshot_commit):
            moved.add(name)
            for item in inputs:
                streams.setdefault(name, ChainedStream(Stream(name))).repeat(item, reader)
    except Damaged as error:
        damage = str(error)
    for status in statuses:
        found = streams[status.workload]
        if not found.fault and found.chain_as_stored(found.stream.advance(head.clock), reader):
            moved.add(status.workload)
        if found.fault or found.hash != status.hash:
            # The chain goes on from the stored events, with a blank state.
            blank = Stream(status.workload, seq=found.stream.seq, version=status.version, now=head.clock)
            fault = found.fault or damage or "its recent inputs do not give the events on record"
            streams[status.workload] = ChainedStream(blank, status.hash, fault, status.desired)
    return streams, moved

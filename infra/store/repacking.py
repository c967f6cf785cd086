"""Moves inputs out of the commits' batches, into chunks that each hold one workload's."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec import msgpack
from sqlalchemy import delete

from tidebook.domain.stream import Input
from tidebook.infra.store import columns, packing, schema
from tidebook.infra.store.database import Database
from tidebook.infra.store.reader import Reader, reading
from tidebook.infra.store.rows import Notice
from tidebook.infra.store.writer import Writer

# Chunks are kept small because `explain` has to unpack a whole one to read any of it.
CHUNK_INPUTS = 2000
# The limits of one transaction. A million inputs are ten minutes of a partition with 1,600 busy workloads.
STEP_INPUTS = 1_000_000
STEP_BATCHES = 20_000
# Once this many inputs are in memory they are compressed, which takes a tenth of the room.
_UNPACKED_INPUTS = 50_000

_inputs = schema.inputs.c


@dataclass
class _Gathered:
    """A run of batches, sorted by workload."""

    batches: list[int] = field(default_factory=list)
    damaged: list[int] = field(default_factory=list)
    inputs: int = 0
    _unpacked: int = 0
    _unpacked_by_workload: dict[str, list[Input]] = field(default_factory=lambda: defaultdict(list))
    _packed_by_workload: dict[str, list[bytes]] = field(default_factory=lambda: defaultdict(list))

    def add(self, number: int, data: bytes) -> None:
        self.batches.append(number)
        try:
            batch = packing.unpack(data)
        except packing.Damaged:
            self.damaged.append(number)
            return
        for name, inputs in batch.items():
            self._unpacked_by_workload[name] += inputs
            self.inputs += len(inputs)
            self._unpacked += len(inputs)
        if self._unpacked >= _UNPACKED_INPUTS:
            while self._unpacked_by_workload:
                name, inputs = self._unpacked_by_workload.popitem()
                self._packed_by_workload[name].append(packing.pack({name: inputs}))
            self._unpacked = 0

    def runs(self) -> Iterator[tuple[str, list[Input]]]:
        """The inputs of each chunk. A run ends where the time goes back, or where a sequence number is missing."""
        for name in sorted(self._packed_by_workload.keys() | self._unpacked_by_workload.keys()):
            run: list[Input] = []
            for item in self._take(name):
                if run and (len(run) == CHUNK_INPUTS or item.seq != run[-1].seq + 1 or item.now < run[-1].now):
                    yield name, run
                    run = []
                run.append(item)
            yield name, run

    def _take(self, workload: str) -> Iterator[Input]:
        for data in self._packed_by_workload.pop(workload, ()):
            yield from packing.unpack(data)[workload]
        yield from self._unpacked_by_workload.pop(workload, ())


def repack(database: Database, partition: int, now: float, expired: float, pause: Callable[[], None]) -> int:
    """Returns how many inputs it moved. A damaged batch stays as evidence, unless it ends before `expired`."""
    moved = 0
    after = 0
    while True:
        with reading(database) as reader:
            gathered = _gather(reader, partition, after, pause)
        if not gathered.batches:
            return moved
        chunks = []
        for name, run in gathered.runs():
            chunks.append(_chunk(name, partition, run))
            pause()
        if not _swap(database, partition, gathered, chunks, expired):
            return moved
        if gathered.damaged:
            detail = f"batch {gathered.damaged[0]} of partition {partition} is damaged, and its inputs are lost"
            Writer(database).note(Notice(now, partition, "damaged_batch", detail))
        moved += gathered.inputs
        after = gathered.batches[-1]


def _gather(reader: Reader, partition: int, after: int, pause: Callable[[], None]) -> _Gathered:
    gathered = _Gathered()
    # Recovery starts from the snapshots, and needs the batches after them as they are.
    for number, data in reader.batches(partition, after, reader.heads()[partition].snapshot_commit):
        gathered.add(number, data)
        if gathered.inputs >= STEP_INPUTS or len(gathered.batches) >= STEP_BATCHES:
            break
        if len(gathered.batches) % 10 == 0:
            pause()
    return gathered


def _chunk(workload: str, partition: int, inputs: list[Input]) -> dict[str, Any]:
    data = columns.pack(inputs)
    # The batches are about to go, and with them the only other copy.
    if msgpack.encode(columns.unpack(data)) != msgpack.encode(inputs):
        raise RuntimeError(f"repacking would change inputs {inputs[0].seq} to {inputs[-1].seq} of {workload}")
    return {
        "workload": workload,
        "partition": partition,
        "first_at": inputs[0].now,
        "last_at": inputs[-1].now,
        "last_seq": inputs[-1].seq,
        "count": len(inputs),
        "data": data,
    }


def _swap(
    database: Database, partition: int, gathered: _Gathered, chunks: list[dict[str, Any]], expired: float
) -> bool:
    """Replaces the batches by the chunks. Returns False if another compactor has taken any of the batches."""
    delete_batches = delete(schema.inputs).filter_by(partition=partition)
    with database.compacting() as connection:
        read = _inputs.batch.between(gathered.batches[0], gathered.batches[-1]) & _inputs.batch.not_in(gathered.damaged)
        if connection.execute(delete_batches.where(read)).rowcount != len(gathered.batches) - len(gathered.damaged):
            connection.rollback()
            return False
        if chunks:
            connection.execute(schema.chunks.insert(), chunks)
        if gathered.damaged:
            connection.execute(delete_batches.where(_inputs.batch.in_(gathered.damaged), _inputs.last_at < expired))
    return True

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

# `explain` unpacks a chunk whole.
CHUNK_INPUTS = 2000
# For one transaction: ten minutes of a partition with 1,600 busy workloads, or so many batches.
STEP_INPUTS, STEP_BATCHES = 1_000_000, 20_000
# More than this are put aside compressed, which takes a tenth of the memory.
_UNPACKED_INPUTS = 50_000

_inputs = schema.inputs.c


@dataclass
class _Gathered:
    """A run of batches, sorted by workload."""

    batches: list[int] = field(default_factory=list)
    damaged: list[int] = field(default_factory=list)
    inputs: int = 0
    _unpacked: int = 0
    _latest: dict[str, list[Input]] = field(default_factory=lambda: defaultdict(list))
    _earlier: dict[str, list[bytes]] = field(default_factory=lambda: defaultdict(list))

    def add(self, number: int, data: bytes) -> None:
        self.batches.append(number)
        try:
            batch = packing.unpack(data)
        except packing.Damaged:
            return self.damaged.append(number)
        for name, inputs in batch.items():
            self._latest[name] += inputs
            self.inputs += len(inputs)
            self._unpacked += len(inputs)
        if self._unpacked >= _UNPACKED_INPUTS:
            while self._latest:
                name, inputs = self._latest.popitem()
                self._earlier[name].append(packing.pack({name: inputs}))
            self._unpacked = 0
        return None

    def runs(self) -> Iterator[tuple[str, list[Input]]]:
        """What goes into each chunk. Its times never go back. A gap in the sequence stays, for `replay` to find."""
        for name in sorted(self._earlier.keys() | self._latest.keys()):
            run: list[Input] = []
            for data in *self._earlier.pop(name, ()), None:
                for item in packing.unpack(data)[name] if data else self._latest.pop(name, ()):
                    if run and (len(run) == CHUNK_INPUTS or item.seq != run[-1].seq + 1 or item.now < run[-1].now):
                        yield name, run
                        run = []
                    run.append(item)
            yield name, run


def repack(database: Database, partition: int, now: float, expired: float, pause: Callable[[], None]) -> int:
    """Returns how many inputs it moved. A damaged batch stays as evidence, unless it ends before `expired`."""
    moved = after = 0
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
        moved, after = moved + gathered.inputs, gathered.batches[-1]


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
    place = {"workload": workload, "partition": partition, "first_at": inputs[0].now, "last_at": inputs[-1].now}
    return place | {"last_seq": inputs[-1].seq, "count": len(inputs), "data": data}


def _swap(
    database: Database, partition: int, gathered: _Gathered, chunks: list[dict[str, Any]], expired: float
) -> bool:
    """False if another compactor has taken any of the batches."""
    here = delete(schema.inputs).filter_by(partition=partition)
    with database.compacting() as connection:
        read = _inputs.batch.between(gathered.batches[0], gathered.batches[-1]) & _inputs.batch.not_in(gathered.damaged)
        if connection.execute(here.where(read)).rowcount != len(gathered.batches) - len(gathered.damaged):
            connection.rollback()
            return False
        if chunks:
            connection.execute(schema.chunks.insert(), chunks)
        if gathered.damaged:
            connection.execute(here.where(_inputs.batch.in_(gathered.damaged), _inputs.last_at < expired))
    return True

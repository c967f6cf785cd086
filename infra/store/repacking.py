"""Moves inputs out of the commits' batches, into chunks that each hold one workload's."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from sqlalchemy import delete

from tidebook.infra.store import columns, packing, schema
from tidebook.infra.store.database import Database
from tidebook.infra.store.input_table import Block, Codes, Table, agree, merged
from tidebook.infra.store.reader import Reader, reading
from tidebook.infra.store.rows import Notice
from tidebook.infra.store.writer import Writer

# Chunks are kept small because `explain` has to unpack a whole one to read any of it.
CHUNK_INPUTS = 2000
# The limits of one transaction. At 25 bytes an input, that is ten minutes of a partition with 2,200 busy workloads.
STEP_BYTES = 32 * 2**20
STEP_BATCHES = 20_000
# So many inputs are worked on at a time. With fewer, the calls to NumPy would cost more than the work that they do.
BLOCK_INPUTS = 24_000
# A batch, or an input that is not a sample, takes about as much time and memory as this many samples.
_OBJECT_WEIGHT = 20

_inputs = schema.inputs.c


class Gathered:
    """The inputs of a run of batches."""

    def __init__(self, pause: Callable[[], None]) -> None:
        self.batches: list[int] = []
        self.damaged: list[int] = []
        self.inputs = 0
        self._pause = pause
        self._codes = Codes()
        self._checksum: Counter[str] = Counter()
        self._blocks: list[Block] = []
        self._blocks_bytes = 0
        # The batches that are in no block yet.
        self._loose: list[packing.Batch] = []
        self._loose_weight = 0

    @property
    def is_full(self) -> bool:
        return self._blocks_bytes + self._codes.size_bytes >= STEP_BYTES or len(self.batches) >= STEP_BATCHES

    def add(self, number: int, data: bytes) -> None:
        self.batches.append(number)
        try:
            batch = packing.read_batch(data)
        except packing.Damaged:
            self.damaged.append(number)
            return
        self.inputs += len(batch.seq)
        self._loose.append(batch)
        self._loose_weight += len(batch.seq) + _OBJECT_WEIGHT * (1 + len(batch.others))
        if self._loose_weight >= BLOCK_INPUTS:
            self._close_block()

    def chunks(self) -> list[dict[str, Any]]:
        """Their rows, but for the partition."""
        self._close_block()
        rows: list[dict[str, Any]] = []
        checksum: Counter[str] = Counter()
        for packed in map(self._pack, self._by_workload()):
            rows += self._read_back(packed, checksum)
        # The batches are about to go, and with them the only other copy.
        if not agree(checksum, self._checksum):
            raise RuntimeError(f"repacking would change the inputs of batches {self.batches[0]} to {self.batches[-1]}")
        return rows

    def _pack(self, table: Table) -> list[bytes]:
        self._pause()
        return columns.pack(list(self._codes.runs(table, CHUNK_INPUTS)))

    def _read_back(self, packed: list[bytes], checksum: Counter[str]) -> list[dict[str, Any]]:
        """The rows of those chunks. Adds what they hold to the checksum."""
        self._pause()
        runs = columns.read_runs(packed)
        checksum.update(self._codes.of_runs(runs).checksum())
        return list(map(_row, runs, packed))

    def _close_block(self) -> None:
        if not self._loose:
            return
        table = self._codes.of_batches(self._loose)
        self._loose, self._loose_weight = [], 0
        self._checksum.update(table.checksum())
        self._blocks.append(Block(table))
        self._blocks_bytes += self._blocks[-1].size_bytes
        self._pause()

    def _by_workload(self) -> Iterator[Table]:
        """Tables of a few workloads each. One that has very many inputs is spread over several, in order."""
        if not self._blocks:
            return
        counts = np.zeros(1 + max(int(block.workload[-1]) for block in self._blocks), np.int64)
        for block in self._blocks:
            counts += np.bincount(block.workload, minlength=len(counts))
        firsts = np.flatnonzero(np.diff((counts.cumsum() - counts) // BLOCK_INPUTS, prepend=-1))
        for first, end in pairwise([*firsts.tolist(), len(counts)]):
            parts: list[Table] = []
            size = 0
            for block in self._blocks:
                parts.append(block.between(first, end))
                size += len(parts[-1].seq)
                if size >= 2 * BLOCK_INPUTS:
                    yield merged(parts)
                    parts, size = [], 0
            if size:
                yield merged(parts)


def _row(run: columns.Run, data: bytes) -> dict[str, Any]:
    return {
        "workload": run.groups[0].blanks[0].workload,
        "first_at": float(run.groups[run.order[0]].values[0, 0]),
        "last_at": float(run.groups[run.order[-1]].values[0, -1]),
        "last_seq": run.first_seq + len(run.order) - 1,
        "count": len(run.order),
        "data": data,
    }


def repack(database: Database, partition: int, now: float, expired: float, pause: Callable[[], None]) -> int:
    """Returns how many inputs it moved. A damaged batch stays as evidence, unless it ends before `expired`."""
    moved = 0
    after = 0
    while True:
        with reading(database) as reader:
            gathered = _gather(reader, partition, after, pause)
        if not gathered.batches:
            return moved
        chunks = [row | {"partition": partition} for row in gathered.chunks()]
        if not _swap(database, partition, gathered, chunks, expired):
            return moved
        if gathered.damaged:
            detail = f"batch {gathered.damaged[0]} of partition {partition} is damaged, and its inputs are lost"
            Writer(database).note(Notice(now, partition, "damaged_batch", detail))
        moved += gathered.inputs
        after = gathered.batches[-1]
        del gathered, chunks


def _gather(reader: Reader, partition: int, after: int, pause: Callable[[], None]) -> Gathered:
    gathered = Gathered(pause)
    # Recovery starts from the snapshots, and needs the batches after them as they are.
    for number, data in reader.batches(partition, after, reader.heads()[partition].snapshot_commit):
        gathered.add(number, data)
        if gathered.is_full:
            break
        if len(gathered.batches) % 50 == 0:
            pause()
    return gathered


def _swap(database: Database, partition: int, gathered: Gathered, chunks: list[dict[str, Any]], expired: float) -> bool:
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

"""Reading the log, as of one moment."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import chain, repeat
from typing import Any

from msgspec import json
from sqlalchemy import Connection, Select, Table, bindparam, case, exists, func, select, union

from tidebook.domain.chain import StoredEvent
from tidebook.domain.errors import BadInput, did_you_mean
from tidebook.domain.stream import Input
from tidebook.infra.store import packing, schema
from tidebook.infra.store.database import Database
from tidebook.infra.store.rows import (
    Checkpoint,
    Chunk,
    DeadLetter,
    Gap,
    LagPeriod,
    Misdated,
    Notice,
    PartitionHead,
    RetentionCut,
    Snapshot,
    Status,
)

_PAGE = 200
_LAST_BATCH = 2**62
_events, _inputs, _chunks = schema.events.c, schema.inputs.c, schema.chunks.c


@cache
def _select(table: Table, row: Any) -> Select[*tuple[Any, ...]]:
    return select(*(table.c[name] for name in row._fields))


_CHECKPOINT = _select(schema.checkpoints, Checkpoint).filter_by(
    workload=bindparam("workload"), version=bindparam("version")
)


def _unpack(partition: int, batch: int, data: bytes, workload: str | None) -> dict[str, list[Input]]:
    try:
        return packing.unpack(data, workload)
    except packing.Damaged as error:
        raise packing.Damaged(f"batch {batch} of partition {partition} is damaged: {error}") from None


@contextmanager
def reading(database: Database) -> Iterator["Reader"]:
    with database.read() as connection:
        yield Reader(connection)


class Reader:
    """The queries of the log. All that are made through one reader see the same moment."""

    def __init__(self, connection: Connection) -> None:
        self.run = connection.execute
        self.embedded = connection.dialect.name == "sqlite"

    def heads(self) -> dict[int, PartitionHead]:
        return {row.partition: PartitionHead(*row) for row in self.run(_select(schema.partitions, PartitionHead))}

    def statuses(self, partition: int | None = None) -> list[Status]:
        query = _select(schema.workloads, Status).order_by("workload")
        if partition is not None:
            query = query.filter_by(partition=partition)
        return [Status(*row) for row in self.run(query)]

    def status(self, workload: str) -> Status:
        """A name without a namespace is looked for in `default`."""
        name = workload if "/" in workload else f"default/{workload}"
        # The drivers refuse some characters, such as NUL, and no workload has them in its name.
        if name.isprintable():
            row = self.run(_select(schema.workloads, Status).filter_by(workload=name)).first()
            if row:
                return Status(*row)
        known = self.run(select(schema.workloads.c.workload)).scalars()
        raise BadInput(f"The log has no workload {workload!r}.{did_you_mean(name, known)}")

    def partitions_in_use(self) -> list[int]:
        return list(self.run(select(schema.workloads.c.partition).distinct()).scalars())

    def partitions_by_workload(self) -> dict[str, int]:
        """Each workload's partition, even if only its events, its chunks or its status are left."""
        tables = schema.events, schema.chunks, schema.workloads
        rows = self.run(union(*(select(table.c.workload, table.c.partition).distinct() for table in tables)))
        return {row.workload: row.partition for row in rows}

    def cut(self, workload: str) -> RetentionCut:
        """The workload's retention cut, exactly as it was stored and sealed."""
        row = self.run(_select(schema.cuts, RetentionCut).filter_by(workload=workload)).first()
        return RetentionCut(*row) if row else RetentionCut(workload)

    def kept(self, workload: str) -> RetentionCut:
        """The retention cut. If a wrong clock dated its checkpoint, it counts from when the clock was put right."""
        cut = self.cut(workload)
        misdated = self.misdated(workload) if cut.samples_version else []
        if not misdated:
            return cut

        def corrected(version: int, at: float) -> float:
            seq = next((entry.seq for entry in self.entries(workload, version - 1)), 0)
            return min((run.since for run in misdated if run.covers(seq, at)), default=at)

        return cut._replace(
            samples_from=corrected(cut.samples_version, cut.samples_from),
            events_from=corrected(cut.events_version, cut.events_from),
        )

    def baseline(self, workload: str) -> list[StoredEvent]:
        """The baseline: the events from before the cut that still held at it."""
        query = _select(schema.baseline, StoredEvent).filter_by(workload=workload).order_by("version")
        return [StoredEvent(*row) for row in self.run(query)]

    def entries(self, workload: str, after: int = 0, dated: bool = False, kind: str = "") -> Iterator[StoredEvent]:
        """The events past version `after`. `dated` leaves out the misdated ones, so that times never go back."""
        query = _select(schema.events, StoredEvent).filter_by(workload=workload).order_by("version")
        if kind:
            query = query.where(_events.type == kind)
        if dated:
            query = query.where(schema.not_misdated(schema.events))
        # Many callers want only the first few, and a replay has every workload of a partition open at once.
        for size in chain([20], repeat(20 if kind else _PAGE)):
            page = list(map(StoredEvent._make, self.run(query.where(_events.version > after).limit(size)).all()))
            yield from page
            if len(page) < size:
                return
            after = page[-1].version

    def latest_entries(
        self,
        workload: str,
        limit: int | None,
        since: float = 0,
        until: float = 1e18,
        kind: str | Collection[str] | None = None,
        about: tuple[str, str] | None = None,
        before: int | None = None,
    ) -> list[StoredEvent]:
        """The last `limit` events of a time range, oldest first.

        `about` is the name and the text of a field that they must have, and `before` is a version. With `kind` or
        `about`, the baseline is searched too.
        """
        newest_first: list[StoredEvent] = []
        tables = [schema.events, schema.baseline] if kind or about else [schema.events]
        for table in tables:
            query = (
                _select(table, StoredEvent)
                .filter_by(workload=workload)
                .where(table.c.at.between(since, until), schema.not_misdated(table))
            )
            if kind:
                query = query.where(table.c.type.in_([kind] if isinstance(kind, str) else kind))
            if before is not None:
                query = query.where(table.c.version < before)
            if about:
                field = json.encode(dict([about])).decode()[1:-1]
                query = query.where(table.c.payload.contains(field, autoescape=True))
            remaining = limit - len(newest_first) if limit else limit
            query = query.order_by(table.c.at.desc(), table.c.version.desc()).limit(remaining)
            newest_first += map(StoredEvent._make, self.run(query).all())
            if len(newest_first) == limit:
                break
        return newest_first[::-1]

    def entries_past(
        self, partition: int, position: int, limit: int, kinds: Collection[str] = ()
    ) -> dict[int, StoredEvent]:
        """A partition's next events, by position. With `kinds`, only those, and none that a wrong clock has dated."""
        query = _select(schema.events, StoredEvent).add_columns(_events.position).filter_by(partition=partition)
        if kinds:
            query = query.where(_events.type.in_(kinds), schema.not_misdated(schema.events))
        rows = self.run(query.where(_events.position > position).order_by(_events.position).limit(limit))
        return {row.position: StoredEvent(*row[:-1]) for row in rows}

    def checkpoint(self, workload: str, version: int) -> Checkpoint | None:
        """Raises Damaged for one that cannot be read."""
        row = self.run(_CHECKPOINT, {"workload": workload, "version": version}).first()
        return Checkpoint(*row)._replace(state=packing.decompress(row.state)) if row else None

    def first_checkpoint(self, workload: str) -> int | None:
        """The version of the oldest whose state is kept."""
        return self.run(select(func.min(schema.checkpoints.c.version)).filter_by(workload=workload)).scalar()

    def snapshots(self, partition: int) -> list[Snapshot]:
        return [Snapshot(*row) for row in self.run(_select(schema.snapshots, Snapshot).filter_by(partition=partition))]

    def inputs_between(self, status: Status, since: float = 0, until: float = 1e18) -> Iterator[Input]:
        """One workload's inputs that were taken in from `since` to `until`, in order. Raises Damaged."""
        name = status.workload
        since = max(since, self.kept(name).samples_from)
        misdated = self.misdated(name)
        repacked = map(Chunk.inputs, self.chunks(name, since, until))
        for inputs in chain(repacked, self._batches_with(status, since, until)):
            if since <= inputs[0].now and inputs[-1].now <= until and not misdated:
                yield from inputs
                continue
            for item in inputs:
                if since <= item.now <= until and not any(run.covers(item.seq, item.now) for run in misdated):
                    yield item

    def chunks(self, workload: str, since: float = 0, until: float = 1e18, after: int = 0) -> Iterator[Chunk]:
        """The repacked inputs past number `after`, which all come before those in batches.

        A chunk may reach outside what is asked for.
        """
        query = _select(schema.chunks, Chunk).filter_by(workload=workload).order_by("last_seq")
        query = query.where(_chunks.last_at >= since, _chunks.first_at <= until)
        for size in chain([3], repeat(12)):
            page = list(map(Chunk._make, self.run(query.where(_chunks.last_seq > after).limit(size))))
            yield from page
            if len(page) < size:
                return
            after = page[-1].last_seq

    def misdated(self, workload: str) -> list[Misdated]:
        return [Misdated(*row) for row in self.run(_select(schema.misdated, Misdated).filter_by(workload=workload))]

    def gaps(self, workload: str | None = None, since: float = 0, until: float = 1e18) -> list[Gap]:
        """The periods with no record that overlap a time range, of one workload or of any. Oldest first."""
        row, other = schema.gaps.c, schema.gaps.alias().c
        # A restore is noticed only in some partitions, but it is the cause of the gaps that all have at that time.
        restored = exists().where(
            other.cause == "restored", other.ended_at > row.started_at, other.started_at < row.ended_at
        )
        query = select(row.partition, row.started_at, row.ended_at, case((restored, "restored"), else_=row.cause))
        query = query.where(row.ended_at > since, row.started_at < until, row.misdated == 0)
        if workload:
            home = select(schema.workloads.c.partition).filter_by(workload=workload)
            query = query.where(row.partition == home.scalar_subquery())
        return [Gap(*fields) for fields in self.run(query.order_by(row.started_at, row.partition))]

    def lags(self, since: float, until: float = 1e18, partition: int | None = None) -> list[LagPeriod]:
        """The periods of lag that overlap a time range, oldest first. One that has not ended goes on for ever."""
        row = schema.lags.c
        query = _select(schema.lags, LagPeriod).where((row.ended_at > since) | (row.lag_s > 0), row.started_at <= until)
        if partition is not None:
            query = query.filter_by(partition=partition)
        return [LagPeriod(*fields) for fields in self.run(query.order_by(row.started_at))]

    def _batches_with(self, status: Status, since: float, until: float) -> Iterator[list[Input]]:
        tag = packing.tags([status.workload])
        find = func.instr if self.embedded else func.pg_catalog.position
        has_workload = _inputs.partition == status.partition, find(_inputs.tags, tag) > 0
        in_range = _inputs.last_at >= since, _inputs.first_at <= until
        numbers = sorted(self.run(select(_inputs.batch).where(*has_workload, *in_range)).scalars())
        query = select(_inputs.batch, _inputs.data).where(*has_workload).order_by("batch")
        for start in range(0, len(numbers), _PAGE):
            page = numbers[start : start + _PAGE]
            for batch, data in self.run(query.where(_inputs.batch.between(page[0], page[-1]))).all():
                yield from _unpack(status.partition, batch, data, status.workload).values()

    def oldest_batches(self) -> dict[int, float]:
        """For each partition that has batches, the time of its first input that has not been repacked."""
        query = select(_inputs.partition, func.min(_inputs.first_at).label("at")).group_by(_inputs.partition)
        return {row.partition: row.at for row in self.run(query)}

    def batches(self, partition: int, after: int = 0, last: int = _LAST_BATCH) -> Iterator[tuple[int, bytes]]:
        """The commits' inputs that have not been repacked, by number."""
        query = select(_inputs.batch, _inputs.data).filter_by(partition=partition).order_by("batch").limit(_PAGE)
        while page := self.run(query.where(_inputs.batch.between(after + 1, last))).all():
            yield from ((row.batch, row.data) for row in page)
            after = page[-1].batch

    def inputs(
        self, partition: int, after_batch: int = 0, workload: str | None = None
    ) -> Iterator[tuple[str, list[Input]]]:
        """Each workload's inputs that have not been repacked, in order. Raises Damaged."""
        for batch, data in self.batches(partition, after_batch):
            yield from _unpack(partition, batch, data, workload).items()

    def dead_letters(self, limit: int | None, ids: list[int] | None = None) -> dict[int, DeadLetter]:
        """Those with the given ids, or else the latest that have not been sent again. Oldest first."""
        letters = schema.dead_letters
        query = _select(letters, DeadLetter).add_columns(letters.c.id).order_by(letters.c.id.desc()).limit(limit)
        rows = self.run(query.where(letters.c.id.in_(ids) if ids else ~letters.c.resent)).all()
        return {row.id: DeadLetter(*row[:-1]) for row in rows[::-1]}

    def count_dead_letters(self) -> int:
        return self.run(select(func.count()).where(~schema.dead_letters.c.resent)).scalar_one()

    def notices(self, limit: int) -> list[Notice]:
        rows = self.run(_select(schema.notices, Notice).order_by(schema.notices.c.id.desc()).limit(limit))
        return [Notice(*row) for row in rows][::-1]

"""Writing the log. Kafka shares the partitions out, but the compare-and-set here has the last word."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Executable, Table, bindparam, delete, func, select, update

from tidebook.infra.store import gaps, packing, schema
from tidebook.infra.store.database import Database
from tidebook.infra.store.outbox import CHANNEL
from tidebook.infra.store.rows import Checkpoint, Commit, Notice, PartitionHead

MAX_DEAD_LETTERS = 100_000
# The only events that can follow `Removed`.
_AFTER_REMOVAL = ("Configured", "PoolConfigured", "Faulted", "Removed")

_row = schema.partitions.c
_ADVANCE = update(schema.partitions).where(
    _row.partition == bindparam("number"), _row.owner == bindparam("writer"), _row.commits == bindparam("expected")
)


class Writer:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._upsert_status = self._upsert(schema.workloads)
        self._upsert_snapshot = self._upsert(schema.snapshots)

    def _upsert(self, table: Table) -> Any:
        insert = self.database.insert(table)
        return insert.on_conflict_do_update(index_elements=["workload"], set_=dict(insert.excluded))

    def open_partitions(self, count: int) -> tuple[int, int]:
        """Adds the rows that are missing. Returns the book's own count, and how many rows there were."""
        blank = [PartitionHead(number, "", 0, 0, 0.0, 0, b"")._asdict() for number in range(count)]
        rows: dict[Table, list[dict[str, Any]]] = {
            schema.book: [{"singleton": 1, "partitions": count}],
            schema.partitions: blank,
            schema.outbox: [{"partition": number, "relayed": 0} for number in range(count)],
        }
        with self.database.write() as connection:
            before = connection.execute(select(func.count()).select_from(schema.partitions)).scalar_one()
            for table, values in rows.items() if before < count else ():
                connection.execute(self.database.insert(table).on_conflict_do_nothing(), values)
            return connection.execute(select(schema.book.c.partitions)).scalar_one(), before

    def claim(self, partition: int, owner: str) -> PartitionHead:
        """From here on, the commits of whoever had the partition fail."""
        self.database.refuse_if_replaced()
        claim = update(schema.partitions).where(_row.partition == partition)
        with self.database.write() as connection:
            connection.execute(claim.values(owner=owner, commits=_row.commits + 1))
            # Not RETURNING: SQLite would give a whole-second clock as an integer, which hashes differently.
            return PartitionHead._make(
                connection.execute(select(schema.partitions).filter_by(partition=partition)).one()
            )

    def release(self, owner: str) -> None:
        """So that readers can tell that nobody is deciding."""
        with self.database.write() as connection:
            connection.execute(update(schema.partitions).filter_by(owner=owner).values(owner=""))

    def lost(self, heads: Collection[PartitionHead]) -> list[int]:
        """Those of the partitions that are no longer as their writer left them."""
        self.database.refuse_if_replaced()
        with self.database.read() as connection:
            found = {tuple(row) for row in connection.execute(select(_row.partition, _row.owner, _row.commits))}
        return [head.partition for head in heads if (head.partition, head.owner, head.commits) not in found]

    def commit(self, commits: Iterable[Commit]) -> dict[int, PartitionHead]:
        """One transaction. Returns the new head of each partition that was still this writer's."""
        heads, won = {}, []
        with self.database.write() as connection:
            # Always in one order, so that two writers cannot deadlock.
            for commit in sorted(commits, key=lambda commit: commit.head.partition):
                if not _continues_forgotten(connection, commit) and (head := self._advance(connection, commit)):
                    heads[head.partition] = head
                    won.append(commit)
            self._append(connection, won)
        return heads

    def _advance(self, connection: Connection, commit: Commit) -> PartitionHead | None:
        head, changes = commit.head, commit.changes
        values: dict[str, Any] = {
            "commits": head.commits + 1,
            "position": head.position + len(changes.entries),
            "clock": commit.clock,
            "snapshot_commit": head.commits + 1 if changes.snapshots else head.snapshot_commit,
            "progress": commit.progress,
        }
        expected = {"number": head.partition, "writer": head.owner, "expected": head.commits}
        return head._replace(**values) if connection.execute(_ADVANCE, values | expected).rowcount else None

    def _append(self, connection: Connection, commits: Sequence[Commit]) -> None:
        def add(statement: Executable, groups: Iterable[Iterable[NamedTuple]]) -> bool:
            if rows := [row._asdict() for group in groups for row in group]:
                connection.execute(statement, rows)
            return bool(rows)

        if batches := [_batch(commit) for commit in commits if commit.changes.inputs]:
            connection.execute(schema.inputs.insert(), batches)
        events = [
            entry._asdict() | {"partition": commit.head.partition, "position": position}
            for commit in commits
            for position, entry in enumerate(commit.changes.entries, commit.head.position + 1)
        ]
        if events:
            connection.execute(schema.events.insert(), events)
            if not self.database.embedded:
                connection.exec_driver_sql(f"NOTIFY {CHANNEL}")
        for commit in commits:
            if commit.changes.clock_change:
                gaps.change_clock(self.database, connection, commit.head.partition, commit.changes.clock_change)
            for gap in commit.changes.gaps:
                gaps.put_gap(self.database, connection, gap)
        changes = [commit.changes for commit in commits]
        add(self._upsert_status, (change.statuses for change in changes))
        add(self._upsert_snapshot, (change.snapshots for change in changes))
        add(schema.checkpoints.insert(), (map(_compressed, change.checkpoints) for change in changes))
        add(schema.notices.insert(), (change.notices for change in changes))
        if add(schema.dead_letters.insert(), (change.dead_letters for change in changes)):
            newest = select(func.max(schema.dead_letters.c.id)).scalar_subquery()
            connection.execute(delete(schema.dead_letters).where(schema.dead_letters.c.id <= newest - MAX_DEAD_LETTERS))

    def note(self, notice: Notice) -> None:
        """Records it, unless it only repeats the latest notice."""
        notices = schema.notices
        with self.database.write() as connection:
            if connection.scalar(select(notices.c.detail).order_by(notices.c.id.desc()).limit(1)) != notice.detail:
                connection.execute(notices.insert(), notice._asdict())

    def mark_resent(self, ids: Collection[int]) -> None:
        letters = schema.dead_letters
        with self.database.write() as connection:
            connection.execute(update(letters).where(letters.c.id.in_(ids)).values(resent=True))


def _continues_forgotten(connection: Connection, commit: Commit) -> bool:
    """Whether it adds to a removed workload that retention has since dropped. Its writer must then start afresh."""
    firsts = {entry.workload: entry for entry in reversed(commit.changes.entries)}.values()
    if not (names := [entry.workload for entry in firsts if entry.type in _AFTER_REMOVAL and entry.version > 1]):
        return False
    # Retention takes the same lock.
    connection.execute(select(_row.partition).filter_by(partition=commit.head.partition).with_for_update())
    known = select(func.count()).where(schema.workloads.c.workload.in_(names))
    return connection.execute(known).scalar_one() < len(names)


def _compressed(checkpoint: Checkpoint) -> Checkpoint:
    return checkpoint._replace(state=packing.compress(checkpoint.state))


def _batch(commit: Commit) -> dict[str, Any]:
    inputs = commit.changes.inputs
    return {
        "partition": commit.head.partition,
        "batch": commit.head.commits + 1,
        "first_at": min(items[0].now for items in inputs.values()),
        "last_at": max(items[-1].now for items in inputs.values()),
        "count": sum(map(len, inputs.values())),
        "tags": packing.tags(inputs),
        "data": packing.pack(inputs),
    }

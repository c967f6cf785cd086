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

_partitions = schema.partitions.c
_ADVANCE = update(schema.partitions).where(
    _partitions.partition == bindparam("number"),
    _partitions.owner == bindparam("writer"),
    _partitions.commits == bindparam("expected"),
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
        """Adds the rows that are missing. Returns the log's own count of partitions, and how many had rows before."""
        blank = [PartitionHead(number, "", 0, 0, 0.0, 0, b"")._asdict() for number in range(count)]
        rows: dict[Table, list[dict[str, Any]]] = {
            schema.partition_count: [{"singleton": 1, "partitions": count}],
            schema.partitions: blank,
            schema.outbox: [{"partition": number, "relayed": 0} for number in range(count)],
        }
        with self.database.write() as connection:
            before = connection.execute(select(func.count()).select_from(schema.partitions)).scalar_one()
            if before < count:
                for table, values in rows.items():
                    connection.execute(self.database.insert(table).on_conflict_do_nothing(), values)
            return connection.execute(select(schema.partition_count.c.partitions)).scalar_one(), before

    def claim(self, partition: int, owner: str) -> PartitionHead:
        """From here on, the commits of whoever had the partition fail."""
        self.database.refuse_if_replaced()
        claim = update(schema.partitions).where(_partitions.partition == partition)
        with self.database.write() as connection:
            connection.execute(claim.values(owner=owner, commits=_partitions.commits + 1))
            # With RETURNING, SQLite would give a whole-second clock as an integer, which hashes differently.
            return PartitionHead._make(
                connection.execute(select(schema.partitions).filter_by(partition=partition)).one()
            )

    def release(self, owner: str) -> None:
        """Gives up the owner's partitions, so that readers can tell that nobody is deciding."""
        with self.database.write() as connection:
            connection.execute(update(schema.partitions).filter_by(owner=owner).values(owner=""))

    def lost(self, heads: Collection[PartitionHead]) -> list[int]:
        """Those of the partitions that are no longer as their writer left them."""
        self.database.refuse_if_replaced()
        with self.database.read() as connection:
            rows = connection.execute(select(_partitions.partition, _partitions.owner, _partitions.commits))
            current = set(map(tuple, rows))
        return [head.partition for head in heads if (head.partition, head.owner, head.commits) not in current]

    def commit(self, commits: Iterable[Commit]) -> dict[int, PartitionHead]:
        """One transaction. Returns the new head of each partition that was still this writer's."""
        heads = {}
        accepted = []
        with self.database.write() as connection:
            # Always in one order, so that two writers cannot deadlock.
            for commit in sorted(commits, key=lambda commit: commit.head.partition):
                if _continues_forgotten(connection, commit):
                    continue
                if head := self._advance(connection, commit):
                    heads[head.partition] = head
                    accepted.append(commit)
            self._append(connection, accepted)
        return heads

    def _advance(self, connection: Connection, commit: Commit) -> PartitionHead | None:
        """The compare-and-set of a partition's row. Returns None if another writer has changed it."""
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
        _insert(connection, schema.inputs.insert(), [_batch(commit) for commit in commits if commit.changes.inputs])
        events = [row for commit in commits for row in _event_rows(commit)]
        _insert(connection, schema.events.insert(), events)
        if events and not self.database.embedded:
            connection.exec_driver_sql(f"NOTIFY {CHANNEL}")
        for commit in commits:
            if commit.changes.clock_change:
                gaps.change_clock(self.database, connection, commit.head.partition, commit.changes.clock_change)
            for gap in commit.changes.gaps:
                gaps.put_gap(self.database, connection, gap)
        changes = [commit.changes for commit in commits]
        _insert(connection, self._upsert_status, _rows(change.statuses for change in changes))
        _insert(connection, self._upsert_snapshot, _rows(change.snapshots for change in changes))
        checkpoints = _rows(map(_compressed, change.checkpoints) for change in changes)
        _insert(connection, schema.checkpoints.insert(), checkpoints)
        _insert(connection, schema.notices.insert(), _rows(change.notices for change in changes))
        if dead_letters := _rows(change.dead_letters for change in changes):
            connection.execute(schema.dead_letters.insert(), dead_letters)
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


def _rows(groups: Iterable[Iterable[NamedTuple]]) -> list[dict[str, Any]]:
    return [row._asdict() for group in groups for row in group]


def _insert(connection: Connection, statement: Executable, rows: list[dict[str, Any]]) -> None:
    # With an empty list, SQLAlchemy would insert one row of defaults.
    if rows:
        connection.execute(statement, rows)


def _event_rows(commit: Commit) -> list[dict[str, Any]]:
    return [
        entry._asdict() | {"partition": commit.head.partition, "position": position}
        for position, entry in enumerate(commit.changes.entries, commit.head.position + 1)
    ]


def _continues_forgotten(connection: Connection, commit: Commit) -> bool:
    """Whether it adds to a removed workload that retention has since dropped. Its writer must then start afresh."""
    first_entries = {entry.workload: entry for entry in reversed(commit.changes.entries)}.values()
    names = [entry.workload for entry in first_entries if entry.type in _AFTER_REMOVAL and entry.version > 1]
    if not names:
        return False
    # Retention takes the same lock.
    connection.execute(select(_partitions.partition).filter_by(partition=commit.head.partition).with_for_update())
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

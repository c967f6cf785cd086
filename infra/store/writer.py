"""Writing the log. Kafka shares the partitions out, but the compare-and-set here has the last word."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Table, bindparam, delete, func, select, update

from tidebook.infra.store import gaps, one_statement, packing, schema
from tidebook.infra.store.database import Database
from tidebook.infra.store.outbox import CHANNEL
from tidebook.infra.store.rows import Commit, Notice, PartitionHead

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
    def __init__(self, database: Database, is_published_here: Callable[[int], bool] = lambda _: False) -> None:
        """Relays are notified of a partition's events, unless the one in this process publishes them."""
        self.database = database
        self._is_published_here = is_published_here
        self._upserts = {table: self._upsert(table) for table in one_statement.REPLACED}

    def _upsert(self, table: Table) -> Any:
        insert = self.database.insert(table)
        return insert.on_conflict_do_update(index_elements=table.primary_key, set_=dict(insert.excluded))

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
        # Always in one order, so that two writers cannot deadlock.
        ordered = sorted(commits, key=lambda commit: commit.head.partition)
        heads = {commit.head.partition: _head_after(commit) for commit in ordered}
        if self.database.embedded or any(map(_is_unusual, ordered)):
            won = self._commit_in_steps(ordered)
        else:
            new_heads = [head._asdict() for head in heads.values()]
            won = one_statement.commit(self.database, new_heads, _usual_rows(ordered), self._must_notify(ordered))
        return {number: head for number, head in heads.items() if number in won}

    def _must_notify(self, commits: Iterable[Commit]) -> bool:
        return any(commit.changes.entries and not self._is_published_here(commit.head.partition) for commit in commits)

    def _commit_in_steps(self, commits: Sequence[Commit]) -> set[int]:
        with self.database.write() as connection:
            won = [
                each for each in commits if not _continues_forgotten(connection, each) and _advance(connection, each)
            ]
            for table, rows in _usual_rows(won).items():
                connection.execute(self._upserts.get(table, table.insert()), rows)
            self._add_unusual(connection, won)
            if not self.database.embedded and self._must_notify(won):
                connection.exec_driver_sql(f"NOTIFY {CHANNEL}")
        return {commit.head.partition for commit in won}

    def _add_unusual(self, connection: Connection, commits: Sequence[Commit]) -> None:
        for commit in commits:
            if commit.changes.clock_change:
                gaps.change_clock(self.database, connection, commit.head.partition, commit.changes.clock_change)
            for gap in commit.changes.gaps:
                gaps.put_gap(self.database, connection, gap)
        changes = [commit.changes for commit in commits]
        if notices := _rows(change.notices for change in changes):
            connection.execute(schema.notices.insert(), notices)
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


def _head_after(commit: Commit) -> PartitionHead:
    head, changes = commit.head, commit.changes
    return head._replace(
        commits=head.commits + 1,
        position=head.position + len(changes.entries),
        clock=commit.clock,
        snapshot_commit=changes.snapshot_commit or head.snapshot_commit,
        progress=commit.progress,
    )


def _advance(connection: Connection, commit: Commit) -> bool:
    """The compare-and-set of a partition's row. False if another writer has changed it."""
    head = commit.head
    expected = {"number": head.partition, "writer": head.owner, "expected": head.commits}
    values = _head_after(commit)._asdict()
    # To set the key, even to what it is, would be a slower kind of update on SQLite.
    del values["partition"]
    return bool(connection.execute(_ADVANCE, values | expected).rowcount)


def _is_unusual(commit: Commit) -> bool:
    """Whether it takes more than the compare-and-set and `_usual_rows`."""
    changes = commit.changes
    incidents = changes.clock_change or changes.gaps or changes.notices or changes.dead_letters
    return bool(incidents or _maybe_removed(commit))


def _usual_rows(commits: Sequence[Commit]) -> dict[Table, list[dict[str, Any]]]:
    """The rows to add, for the tables that get any. Each names its partition, even if its table does not."""
    rows = {
        schema.inputs: [_batch(commit) for commit in commits if commit.changes.inputs],
        schema.events: [row for commit in commits for row in _event_rows(commit)],
        schema.workloads: _rows(commit.changes.statuses for commit in commits),
        schema.snapshots: _rows(commit.changes.snapshots for commit in commits),
        schema.lags: _rows({lag.started_at: lag for lag in commit.changes.lags}.values() for commit in commits),
        schema.checkpoints: [row for commit in commits for row in _checkpoint_rows(commit)],
    }
    return {table: values for table, values in rows.items() if values}


def _event_rows(commit: Commit) -> list[dict[str, Any]]:
    return [
        entry._asdict() | {"partition": commit.head.partition, "position": position}
        for position, entry in enumerate(commit.changes.entries, commit.head.position + 1)
    ]


def _maybe_removed(commit: Commit) -> list[str]:
    """The workloads whose last event before this commit may have been `Removed`."""
    first_entries = {entry.workload: entry for entry in reversed(commit.changes.entries)}.values()
    return [entry.workload for entry in first_entries if entry.type in _AFTER_REMOVAL and entry.version > 1]


def _continues_forgotten(connection: Connection, commit: Commit) -> bool:
    """Whether it adds to a removed workload that retention has since dropped. Its writer must then start afresh."""
    names = _maybe_removed(commit)
    if not names:
        return False
    # Retention takes the same lock.
    connection.execute(select(_partitions.partition).filter_by(partition=commit.head.partition).with_for_update())
    known = select(func.count()).where(schema.workloads.c.workload.in_(names))
    return connection.execute(known).scalar_one() < len(names)


def _checkpoint_rows(commit: Commit) -> list[dict[str, Any]]:
    return [
        checkpoint._asdict() | {"partition": commit.head.partition, "state": packing.compress(checkpoint.state)}
        for checkpoint in commit.changes.checkpoints
    ]


def _batch(commit: Commit) -> dict[str, Any]:
    inputs = commit.changes.inputs
    times = [item.now for item in inputs]
    return {
        "partition": commit.head.partition,
        "batch": commit.head.commits + 1,
        "first_at": min(times),
        "last_at": max(times),
        "count": len(inputs),
        "tags": packing.tags(dict.fromkeys([item.observation.workload for item in inputs])),
        "data": packing.pack(inputs),
    }

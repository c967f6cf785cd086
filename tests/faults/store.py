"""The log, in memory for speed or in a real database. A test holds that a seed runs alike on both."""

import asyncio
from collections import defaultdict
from contextlib import contextmanager, nullcontext
from copy import copy

from tidebook.infra.store import schema
from tidebook.infra.store.database import Database
from tidebook.infra.store.outbox import PAGE, Outbox, Pending
from tidebook.infra.store.reader import reading
from tidebook.infra.store.rows import PartitionHead
from tidebook.infra.store.writer import Writer


def copy_tables(table):
    """Rows never change, so only what holds them is copied."""
    copied = copy(table)
    copied.update({key: list(rows) for key, rows in table.items() if type(rows) is list})
    return copied


class MemoryLog:
    """Plays the database, its writer, its reader and its outbox."""

    def __init__(self):
        self.database = self
        self._heads = {}
        self._relayed = defaultdict(int)
        self._statuses = {}
        self._snapshots = {}
        self._events = defaultdict(list)
        self._batches = defaultdict(list)

    def check(self, create):
        pass

    def deciding(self, alone):
        return nullcontext()

    def reading(self):
        return nullcontext(self)

    def dump(self):
        return {name: copy_tables(value) for name, value in vars(self).items() if name != "database"}

    def restore(self, dump):
        vars(self).update({name: copy_tables(value) for name, value in dump.items()})

    def open_partitions(self, count):
        before = len(self._heads)
        for number in range(count):
            self._heads.setdefault(number, PartitionHead(number, "", 0, 0, 0.0, 0, b""))
        return count, before

    def heads(self):
        return self._heads

    def release(self, owner):
        self._heads |= {number: head._replace(owner="") for number, head in self._heads.items() if head.owner == owner}

    def claim(self, partition, owner):
        head = self._heads[partition]
        self._heads[partition] = head._replace(owner=owner, commits=head.commits + 1)
        return self._heads[partition]

    def lost(self, heads):
        return [head.partition for head in heads if not self.is_current(head)]

    def is_current(self, head):
        return head[:3] == self._heads[head.partition][:3]

    def commit(self, commits):
        heads = {}
        for head, clock, progress, changes in sorted(commits, key=lambda commit: commit.head.partition):
            if self.is_current(head):
                number = head.partition
                batch = head.commits + 1
                heads[number] = self._heads[number] = head._replace(
                    commits=batch,
                    position=head.position + len(changes.entries),
                    clock=clock,
                    snapshot_commit=changes.snapshot_commit or head.snapshot_commit,
                    progress=progress,
                )
                self._events[number] += changes.entries
                self._batches[number].append((batch, changes.inputs))
                self._statuses |= {status.workload: status for status in changes.statuses}
                self._snapshots |= {snapshot.workload: snapshot for snapshot in changes.snapshots}
        return heads

    def statuses(self, partition):
        return [status for _, status in sorted(self._statuses.items()) if status.partition == partition]

    def snapshots(self, partition):
        return [snapshot for snapshot in self._snapshots.values() if snapshot.partition == partition]

    def entries(self, workload, after):
        mine = (entry for entries in self._events.values() for entry in entries if entry.workload == workload)
        return (entry for entry in mine if entry.version > after)

    def inputs(self, partition, after_batch):
        later = [item for batch, inputs in self._batches[partition] if batch > after_batch for item in inputs]
        return [(item.observation.workload, [item]) for item in later]

    def pending(self, partitions):
        rows = []
        for number in sorted(partitions):
            first = self._relayed[number]
            page = self._events[number][first : first + PAGE]
            rows += [Pending(number, position, entry) for position, entry in enumerate(page, first + 1)]
        return rows

    def mark_relayed(self, positions, hashes):
        for number, position in positions.items():
            if hashes[number] in [entry.hash for entry in self._events[number][position - 1 : position]]:
                self._relayed[number] = max(self._relayed[number], position)


class _Shared(Database):
    def deciding(self, alone):
        """All of the simulated processes are one to the database's locks."""
        return nullcontext()


class RealLog(Writer):
    def __init__(self, url):
        super().__init__(_Shared(url))
        self.database.upgrade()
        outbox = Outbox(self.database)
        self.mark_relayed = outbox.mark_relayed
        self.pending = lambda partitions: sorted(outbox.pending(partitions), key=lambda row: row[:2])

    def dump(self):
        with self.database.read() as connection:
            return {
                table: connection.execute(table.select()).mappings().all() for table in schema.metadata.sorted_tables
            }

    def restore(self, dump):
        with self.database.write() as connection:
            for table, rows in dump.items():
                connection.execute(table.delete())
                if rows:
                    connection.execute(table.insert(), [dict(row) for row in rows])

    @contextmanager
    def reading(self):
        with reading(self.database) as reader:
            yield reader


class Connection:
    """One process's way to the log. It shows each commit to the rules, and rings the relays' bells."""

    def __init__(self, log, bells, rules):
        self._log = log
        self._bells = bells
        self._rules = rules
        self.is_published_here = lambda _: False

    def __getattr__(self, name):
        return getattr(self._log, name)

    def commit(self, commits):
        commits = list(commits)
        heads = self._log.commit(commits)
        for commit in commits:
            if commit.head.partition in heads:
                self._rules.committed(commit.changes)
        if any(commit.changes.entries and not self.is_published_here(commit.head.partition) for commit in commits):
            for ring in self._bells:
                ring()
        return heads

    async def listen(self, on_events):
        self._bells.append(on_events)
        try:
            await asyncio.Future()
        finally:
            self._bells.remove(on_events)

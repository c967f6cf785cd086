"""Drops what is past its age: only up to a checkpoint, only once it is repacked, and never past the relay."""

import math
from collections.abc import Callable
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

from msgspec import Struct
from sqlalchemy import Connection, Select, Table, case, delete, exists, func, select, update

from tidebook.infra.store import schema
from tidebook.infra.store.baseline import baseline_of
from tidebook.infra.store.database import Database
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Kept, Notice

# For one transaction, which on SQLite keeps the decider waiting.
STEP_CHECKPOINTS = 30

_events, _workloads, _cuts, _chunks = schema.events.c, schema.workloads.c, schema.cuts.c, schema.chunks.c
_DATED = schema.dated(schema.events)
# A gap matters for as long as any workload has an event from before it.
_OLDEST = select(
    func.min(select(func.min(_events.at)).where(_events.workload == _workloads.workload).scalar_subquery())
)


class Expiry(NamedTuple):
    """Samples and events from before these moments may go."""

    samples: float
    events: float


class CompactionTally(Struct):
    repacked_inputs: int = 0
    dropped_inputs: int = 0
    dropped_events: int = 0
    dropped_workloads: int = 0
    dropped_dead_letters: int = 0
    dropped_notices: int = 0
    # Workloads with something past its age that is kept until the relay has published it.
    waiting_for_relay: int = 0


class _Due(NamedTuple):
    workload: str
    partition: int
    # The last of the partition's positions that may go.
    position: int
    removed: bool


def expire(
    database: Database, expiry: Expiry, slack_s: float, now: float, pause: Callable[[], None]
) -> CompactionTally:
    """A workload is left alone until it has something that is `slack_s` past its age."""
    tally = CompactionTally()
    with database.read() as connection:
        # A cut must not pass inputs that are still in batches.
        unpacked_from = {number: math.nextafter(at, 0) for number, at in Reader(connection).oldest_batches().items()}
        found = connection.execute(_due(Expiry(expiry.samples - slack_s, expiry.events - slack_s))).all()
    for due in map(_Due._make, found):
        allowed = Expiry(*(min(at, unpacked_from.get(due.partition, at)) for at in expiry))
        more = True
        while more:
            pause()
            with database.compacting() as connection:
                forgotten = due.removed and _forget(connection, due, allowed.events, tally)
                more = not forgotten and _cut(connection, due, allowed, now, tally)
    with database.compacting() as connection:
        letters, notices = schema.dead_letters, schema.notices
        tally.dropped_dead_letters = connection.execute(delete(letters).where(letters.c.at < expiry.samples)).rowcount
        tally.dropped_notices = connection.execute(delete(notices).where(notices.c.at < expiry.events)).rowcount
        connection.execute(
            delete(schema.gaps).where(schema.gaps.c.ended_at < _OLDEST.select_from(schema.workloads).scalar_subquery())
        )
    return tally


def _due(expiry: Expiry) -> Select[*tuple[Any, ...]]:
    def has_checkpoint(after: Any, until: float) -> Any:
        mine = _events.workload == _workloads.workload, _events.type == "Checkpointed"
        return exists().where(*mine, _events.at > func.coalesce(after, 0), _events.at <= until, _DATED)

    removed = (_workloads.phase == "Removed") & (_workloads.updated_at <= expiry.events)
    # A shadow runs without a relay, and nothing of it is ever published.
    position = case((_workloads.executor == "shadow", schema.partitions.c.position), else_=schema.outbox.c.relayed)
    return (
        select(_workloads.workload, _workloads.partition, position, removed)
        .join(schema.partitions, schema.partitions.c.partition == _workloads.partition)
        .join(schema.outbox, schema.outbox.c.partition == _workloads.partition)
        .outerjoin(schema.cuts, _cuts.workload == _workloads.workload)
        .where(
            removed
            # The times of its cut may be wrong.
            | exists().where(schema.misdated.c.workload == _cuts.workload)
            | has_checkpoint(_cuts.samples_from, expiry.samples)
            | has_checkpoint(_cuts.events_from, expiry.events)
        )
    )


def _cut(connection: Connection, due: _Due, expiry: Expiry, now: float, tally: CompactionTally) -> bool:
    """Moves both cuts on by a step. Returns whether there may be more to drop."""
    name, reader = due.workload, Reader(connection)
    kept = before = reader.cut(name)
    believed = reader.kept(name)

    def checkpoints(after: float, until: float) -> list[Any]:
        query = select(_events.version, _events.at, _events.seq, _events.position)
        query = query.filter_by(workload=name, type="Checkpointed")
        query = query.where(_events.at > after, _events.at <= until, _DATED)
        return list(connection.execute(query.order_by(_events.at).limit(STEP_CHECKPOINTS)))

    expired = checkpoints(believed.samples_from, expiry.samples)
    if for_samples := [row for row in expired if row.position <= due.position]:
        last = for_samples[-1]
        kept = kept._replace(samples_version=last.version, samples_from=last.at)
        # The chunk that holds the checkpoint's input stays whole, if it goes on after it.
        earlier = _chunks.last_seq <= last.seq
        tally.dropped_inputs += _count_inputs(connection, name, earlier)
        _drop(connection, schema.chunks, name, earlier)
        _drop(connection, schema.checkpoints, name, schema.checkpoints.c.version < last.version)
    tally.waiting_for_relay += len(for_samples) < len(expired)
    samples_from = kept.samples_from if for_samples else believed.samples_from
    if for_events := checkpoints(believed.events_from, min(expiry.events, samples_from)):
        kept = kept._replace(events_version=for_events[-1].version, events_from=for_events[-1].at)
    if kept != before:
        _seal(connection, before, kept, Notice(now, due.partition, "chain_broken", ""))
        tally.dropped_events += _drop(connection, schema.events, name, _events.version < kept.events_version)
    return STEP_CHECKPOINTS in (len(for_samples), len(for_events))


def _seal(connection: Connection, before: Kept, kept: Kept, notice: Notice) -> None:
    """Records the cut, and what stands at it. The new seal must not vouch for anything that has been changed."""
    name, reader = kept.workload, Reader(connection)
    standing = reader.standing(name)
    walked = list(takewhile(lambda entry: entry.version <= kept.events_version, reader.entries(name)))
    first = walked[:1] if before.events_version else []
    sound = before == Kept(name) or before.seal == before.seal_over([*standing, *first])
    if kept.events_version != before.events_version:
        links = [entry.hash_after(previous.hash) == entry.hash for previous, entry in pairwise(walked)]
        if sound and all(links) and (first or walked[0].hash_after("") == walked[0].hash):
            standing = baseline_of([*standing, *walked])
        else:
            detail = f"the events of {name} that retention has just dropped did not match their hashes"
            connection.execute(schema.notices.insert(), notice._replace(detail=detail)._asdict())
            standing, sound = [], any(links[-1:])
        _drop(connection, schema.standing, name)
        if standing:
            connection.execute(schema.standing.insert(), [entry._asdict() for entry in standing])
    _drop(connection, schema.cuts, name)
    seal = kept.seal_over([*standing, *walked[-1:]]) if sound else ""
    connection.execute(schema.cuts.insert(), kept._replace(seal=seal)._asdict())


def _forget(connection: Connection, due: _Due, expired: float, tally: CompactionTally) -> bool:
    """Drops the last of a workload that was removed, once that is no more than a step."""
    name, partitions = due.workload, schema.partitions
    rest = select(func.count()).where(_events.workload == name, _events.type == "Checkpointed")
    if connection.execute(rest).scalar_one() > STEP_CHECKPOINTS:
        return False
    # With the partition's row locked, its decider cannot be declaring the workload again.
    connection.execute(update(partitions).filter_by(partition=due.partition).values(commits=partitions.c.commits))
    last = (_events.workload == name) & (_events.version == _workloads.version) & (_events.position <= due.position)
    over = _workloads.phase == "Removed", _workloads.updated_at <= expired, exists().where(last)
    if not _drop(connection, schema.workloads, name, *over):
        return False
    tally.dropped_workloads += 1
    tally.dropped_inputs += _count_inputs(connection, name)
    tally.dropped_events += _drop(connection, schema.events, name)
    for table in schema.chunks, schema.checkpoints, schema.snapshots, schema.standing, schema.cuts, schema.misdated:
        _drop(connection, table, name)
    return True


def _count_inputs(connection: Connection, workload: str, *conditions: Any) -> int:
    return connection.scalar(select(func.sum(_chunks.count)).where(_chunks.workload == workload, *conditions)) or 0


def _drop(connection: Connection, table: Table, workload: str, *conditions: Any) -> int:
    return connection.execute(delete(table).filter_by(workload=workload).where(*conditions)).rowcount

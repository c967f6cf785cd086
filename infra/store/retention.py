"""Drops what is past its age: only up to a checkpoint, only once it is repacked, and never past the relay."""

import math
from collections.abc import Callable
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

from msgspec import Struct
from sqlalchemy import Connection, Select, Table, case, delete, exists, func, select, update

from tidebook.domain.observations import RECORDED
from tidebook.infra.store import schema
from tidebook.infra.store.baseline import baseline_of
from tidebook.infra.store.database import Database
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Notice, RetentionCut

# One transaction moves a cut by at most this many checkpoints, because on SQLite the decider waits for it.
STEP_CHECKPOINTS = 30

_events, _workloads, _cuts, _chunks = schema.events.c, schema.workloads.c, schema.cuts.c, schema.chunks.c
_NOT_MISDATED = schema.not_misdated(schema.events)
# A gap matters for as long as any workload has an event from before it.
_OLDEST_EVENT_AT = select(
    func.min(select(func.min(_events.at)).where(_events.workload == _workloads.workload).scalar_subquery())
)


class Expiry(NamedTuple):
    """Samples and events from before these moments may go."""

    samples: float
    events: float


class CompactionTally(Struct):
    """What one round of compaction did."""

    repacked_inputs: int = 0
    dropped_inputs: int = 0
    dropped_events: int = 0
    dropped_workloads: int = 0
    dropped_dead_letters: int = 0
    dropped_notices: int = 0
    # Workloads with something past its age that is kept until the relay has published it.
    waiting_for_relay: int = 0


class _Due(NamedTuple):
    """A workload that has something to drop."""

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
        due_rows = connection.execute(_due(Expiry(expiry.samples - slack_s, expiry.events - slack_s))).all()
    for due in map(_Due._make, due_rows):
        allowed = Expiry(*(min(at, unpacked_from.get(due.partition, at)) for at in expiry))
        more = True
        while more:
            pause()
            with database.compacting() as connection:
                if due.removed and _forget(connection, due, allowed.events, tally):
                    more = False
                else:
                    more = _cut(connection, due, allowed, now, tally)
    with database.compacting() as connection:
        letters, notices = schema.dead_letters, schema.notices
        tally.dropped_dead_letters = connection.execute(delete(letters).where(letters.c.at < expiry.samples)).rowcount
        tally.dropped_notices = connection.execute(delete(notices).where(notices.c.at < expiry.events)).rowcount
        oldest_event_at = _OLDEST_EVENT_AT.select_from(schema.workloads).scalar_subquery()
        connection.execute(delete(schema.gaps).where(schema.gaps.c.ended_at < oldest_event_at))
        connection.execute(delete(schema.lags).where(schema.lags.c.ended_at < expiry.events))
    return tally


def _due(expiry: Expiry) -> Select[*tuple[Any, ...]]:
    def has_checkpoint(after: Any, until: float) -> Any:
        is_checkpoint = _events.workload == _workloads.workload, _events.type == "Checkpointed"
        return exists().where(*is_checkpoint, _events.at > func.coalesce(after, 0), _events.at <= until, _NOT_MISDATED)

    removed = (_workloads.phase == "Removed") & (_workloads.updated_at <= expiry.events)
    # A shadow runs without a relay, and nothing of it is ever published.
    in_shadow = _workloads.executor.in_(["shadow", *RECORDED])
    position = case((in_shadow, schema.partitions.c.position), else_=schema.outbox.c.relayed)
    return (
        select(_workloads.workload, _workloads.partition, position, removed)
        .join(schema.partitions, schema.partitions.c.partition == _workloads.partition)
        .join(schema.outbox, schema.outbox.c.partition == _workloads.partition)
        .outerjoin(schema.cuts, _cuts.workload == _workloads.workload)
        .where(
            removed
            # After a wrong clock, the times of the cut cannot be relied on to tell.
            | exists().where(schema.misdated.c.workload == _cuts.workload)
            | has_checkpoint(_cuts.samples_from, expiry.samples)
            | has_checkpoint(_cuts.events_from, expiry.events)
        )
    )


def _cut(connection: Connection, due: _Due, expiry: Expiry, now: float, tally: CompactionTally) -> bool:
    """Moves both cuts on by a step. Returns whether there may be more to drop."""
    name = due.workload
    reader = Reader(connection)
    kept = before = reader.cut(name)
    corrected = reader.kept(name)

    def checkpoints(after: float, until: float) -> list[Any]:
        query = select(_events.version, _events.at, _events.seq, _events.position)
        query = query.filter_by(workload=name, type="Checkpointed")
        query = query.where(_events.at > after, _events.at <= until, _NOT_MISDATED)
        return list(connection.execute(query.order_by(_events.at).limit(STEP_CHECKPOINTS)))

    expired = checkpoints(corrected.samples_from, expiry.samples)
    for_samples = [row for row in expired if row.position <= due.position]
    if for_samples:
        last = for_samples[-1]
        kept = kept._replace(samples_version=last.version, samples_from=last.at)
        # The chunk that holds the checkpoint's input stays whole, if it goes on after it.
        earlier = _chunks.last_seq <= last.seq
        tally.dropped_inputs += _count_inputs(connection, name, earlier)
        _drop(connection, schema.chunks, name, earlier)
        _drop(connection, schema.checkpoints, name, schema.checkpoints.c.version < last.version)
    if len(for_samples) < len(expired):
        tally.waiting_for_relay += 1
    samples_from = kept.samples_from if for_samples else corrected.samples_from
    for_events = checkpoints(corrected.events_from, min(expiry.events, samples_from))
    if for_events:
        kept = kept._replace(events_version=for_events[-1].version, events_from=for_events[-1].at)
    if kept != before:
        _seal(connection, before, kept, due.partition, now)
        tally.dropped_events += _drop(connection, schema.events, name, _events.version < kept.events_version)
    return STEP_CHECKPOINTS in (len(for_samples), len(for_events))


def _seal(connection: Connection, before: RetentionCut, kept: RetentionCut, partition: int, now: float) -> None:
    """Records the new cut and its baseline. The new seal must not vouch for anything that was tampered with."""
    name = kept.workload
    reader = Reader(connection)
    baseline = reader.baseline(name)
    # The events from the old cut to the new one, with both ends.
    passed = list(takewhile(lambda entry: entry.version <= kept.events_version, reader.entries(name)))
    at_old_cut = passed[:1] if before.events_version else []
    is_intact = before == RetentionCut(name) or before.seal == before.seal_over([*baseline, *at_old_cut])
    if kept.events_version != before.events_version:
        links_hold = [entry.hash_after(previous.hash) == entry.hash for previous, entry in pairwise(passed)]
        # The first event is covered by the old seal, or else it must be the start of the chain.
        if is_intact and all(links_hold) and (at_old_cut or passed[0].hash_after("") == passed[0].hash):
            baseline = baseline_of([*baseline, *passed])
        else:
            detail = f"the events of {name} that retention has just dropped did not match their hashes"
            connection.execute(schema.notices.insert(), Notice(now, partition, "chain_broken", detail)._asdict())
            baseline = []
            # The new seal now covers only the last event, so only the link to that one matters.
            is_intact = bool(links_hold) and links_hold[-1]
        _drop(connection, schema.baseline, name)
        if baseline:
            connection.execute(schema.baseline.insert(), [entry._asdict() for entry in baseline])
    _drop(connection, schema.cuts, name)
    seal = kept.seal_over([*baseline, *passed[-1:]]) if is_intact else ""
    connection.execute(schema.cuts.insert(), kept._replace(seal=seal)._asdict())


def _forget(connection: Connection, due: _Due, expired: float, tally: CompactionTally) -> bool:
    """Drops all that is left of a removed workload, if that fits in one transaction. Returns whether it did."""
    name = due.workload
    partitions = schema.partitions
    checkpoints_left = select(func.count()).where(_events.workload == name, _events.type == "Checkpointed")
    if connection.execute(checkpoints_left).scalar_one() > STEP_CHECKPOINTS:
        return False
    # With the partition's row locked, its decider cannot be declaring the workload again.
    connection.execute(update(partitions).filter_by(partition=due.partition).values(commits=partitions.c.commits))
    last_is_relayed = exists().where(
        _events.workload == name, _events.version == _workloads.version, _events.position <= due.position
    )
    is_expired = _workloads.phase == "Removed", _workloads.updated_at <= expired
    if not _drop(connection, schema.workloads, name, *is_expired, last_is_relayed):
        return False
    tally.dropped_workloads += 1
    tally.dropped_inputs += _count_inputs(connection, name)
    tally.dropped_events += _drop(connection, schema.events, name)
    for table in schema.chunks, schema.checkpoints, schema.snapshots, schema.baseline, schema.cuts, schema.misdated:
        _drop(connection, table, name)
    return True


def _count_inputs(connection: Connection, workload: str, *conditions: Any) -> int:
    return connection.scalar(select(func.sum(_chunks.count)).where(_chunks.workload == workload, *conditions)) or 0


def _drop(connection: Connection, table: Table, workload: str, *conditions: Any) -> int:
    return connection.execute(delete(table).filter_by(workload=workload).where(*conditions)).rowcount

"""Writes down what the log does not know: the periods with no record, and what a wrong clock has dated."""

from sqlalchemy import Connection, bindparam, select, update

from tidebook.infra.store import schema
from tidebook.infra.store.database import Database
from tidebook.infra.store.rows import ClockChange, Gap, Misdated

_gaps, _misdated = schema.gaps.c, schema.misdated.c


def put_gap(database: Database, connection: Connection, gap: Gap) -> None:
    insert = database.insert(schema.gaps).values(gap._asdict() | {"misdated": 0.0})
    connection.execute(insert.on_conflict_do_update(index_elements=schema.gaps.primary_key, set_=dict(insert.excluded)))


def change_clock(database: Database, connection: Connection, partition: int, change: ClockChange) -> None:
    """Two runs of records now claim the same times. Those of the clock that has the last word are believed."""
    later = (_gaps.partition == partition) & (_gaps.ended_at >= change.since) & (_gaps.misdated == 0)
    if change.undone:
        connection.execute(update(schema.gaps).where(later).values(misdated=-1.0))
        connection.execute(
            update(schema.gaps).filter_by(partition=partition, misdated=change.since).values(misdated=0.0)
        )
        _swap_sides(connection, change)
        return
    jump = select(_gaps.started_at).where(later, _gaps.started_at < change.since)
    jumped_at = connection.scalar(jump)
    connection.execute(update(schema.gaps).where(later).values(misdated=change.since))
    if jumped_at is not None:
        put_gap(database, connection, Gap(partition, jumped_at, change.since, "clock"))
    if rows := [Misdated(name, 0, seq, change.since)._asdict() for name, seq in change.last_seqs.items()]:
        connection.execute(schema.misdated.insert(), rows)


def _swap_sides(connection: Connection, change: ClockChange) -> None:
    """What was recorded before the clock went back counts again, and what was recorded since then does not."""
    row = update(schema.misdated).where(_misdated.workload == bindparam("name"), _misdated.since == change.since)
    if rows := [{"name": name, "seq": seq} for name, seq in change.last_seqs.items()]:
        connection.execute(row.values(first_seq=_misdated.last_seq + 1, last_seq=bindparam("seq"), since=0.0), rows)

"""Records the periods with no record or with lag, and the records that were dated by a wrong clock."""

from sqlalchemy import Connection, bindparam, select, update

from tidebook.infra.store import schema
from tidebook.infra.store.database import Database
from tidebook.infra.store.rows import ClockChange, Gap, Misdated

_gaps, _misdated = schema.gaps.c, schema.misdated.c
# A gap's `misdated` is 0 while the gap counts. Otherwise it is the time to which the clock was set back, or this
# value if the gap was recorded after a setting of the clock that has since been undone.
_VOID = -1.0


def put_gap(database: Database, connection: Connection, gap: Gap) -> None:
    insert = database.insert(schema.gaps).values(gap._asdict() | {"misdated": 0.0})
    connection.execute(insert.on_conflict_do_update(index_elements=schema.gaps.primary_key, set_=dict(insert.excluded)))


def change_clock(database: Database, connection: Connection, partition: int, change: ClockChange) -> None:
    """After the clock was set back, two runs of records claim the same times. Marks one of them as misdated."""
    later = (_gaps.partition == partition) & (_gaps.ended_at >= change.since) & (_gaps.misdated == 0)
    if change.undone:
        connection.execute(update(schema.gaps).where(later).values(misdated=_VOID))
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
    rows = [Misdated(name, 0, seq, change.since)._asdict() for name, seq in change.last_seqs.items()]
    if rows:
        connection.execute(schema.misdated.insert(), rows)


def _swap_sides(connection: Connection, change: ClockChange) -> None:
    """What was recorded before the clock went back counts again, and what was recorded since then does not."""
    row = update(schema.misdated).where(_misdated.workload == bindparam("name"), _misdated.since == change.since)
    rows = [{"name": name, "seq": seq} for name, seq in change.last_seqs.items()]
    if rows:
        connection.execute(row.values(first_seq=_misdated.last_seq + 1, last_seq=bindparam("seq"), since=0.0), rows)

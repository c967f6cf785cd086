"""The log."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_INT, _BIG, _TEXT, _TIME, _BYTES = sa.Integer, sa.BigInteger, sa.Text, sa.Double, sa.LargeBinary
_ID = {"id": sa.BigInteger().with_variant(sa.Integer, "sqlite")}


def _create(name: str, key: dict[str, Any], **columns: Any) -> None:
    keys = [sa.Column(column, kind, primary_key=True, autoincrement=key is _ID) for column, kind in key.items()]
    op.create_table(name, *keys, *(sa.Column(column, kind, nullable=False) for column, kind in columns.items()))


def upgrade() -> None:
    _create("book", {"singleton": _INT}, partitions=_INT)
    _create(
        "partitions",
        {"partition": _INT},
        owner=_TEXT,
        commits=_BIG,
        position=_BIG,
        clock=_TIME,
        snapshot_commit=_BIG,
        progress=_BYTES,
    )
    _create("outbox", {"partition": _INT}, relayed=_BIG)
    _create(
        "events",
        {"workload": _TEXT, "version": _BIG},
        partition=_INT,
        position=_BIG,
        at=_TIME,
        seq=_BIG,
        type=_TEXT,
        schema_version=_INT,
        payload=_TEXT,
        hash=_TEXT,
    )
    op.create_index("events_by_position", "events", ["partition", "position"], unique=True)
    op.create_index("events_by_time", "events", ["workload", "at", "version"])
    op.create_index("events_by_type", "events", ["workload", "type", "at", "version"])
    _create(
        "inputs",
        {"partition": _INT, "batch": _BIG},
        first_at=_TIME,
        last_at=_TIME,
        count=_INT,
        tags=_BYTES,
        data=_BYTES,
    )
    op.create_index("inputs_by_time", "inputs", ["partition", "last_at"])
    _create(
        "chunks",
        {"workload": _TEXT, "last_at": _TIME, "last_seq": _BIG},
        first_at=_TIME,
        partition=_INT,
        count=_INT,
        data=_BYTES,
    )
    _create("checkpoints", {"workload": _TEXT, "version": _BIG}, at=_TIME, state=_BYTES)
    if op.get_bind().dialect.name == "postgresql":
        # These columns are compressed already, so Postgres need not try.
        for table, column in ("inputs", "data"), ("chunks", "data"), ("checkpoints", "state"):
            op.execute(f"ALTER TABLE {table} ALTER COLUMN {column} SET STORAGE EXTERNAL")
    _create(
        "cuts",
        {"workload": _TEXT},
        samples_version=_BIG,
        samples_from=_TIME,
        events_version=_BIG,
        events_from=_TIME,
        seal=_TEXT,
    )
    _create(
        "standing",
        {"workload": _TEXT, "version": _BIG},
        at=_TIME,
        seq=_BIG,
        type=_TEXT,
        schema_version=_INT,
        payload=_TEXT,
        hash=_TEXT,
    )
    _create("snapshots", {"workload": _TEXT}, partition=_INT, seq=_BIG, hash=_TEXT, state=_BYTES)
    _create(
        "workloads",
        {"workload": _TEXT},
        partition=_INT,
        version=_BIG,
        hash=_TEXT,
        updated_at=_TIME,
        policy=_TEXT,
        phase=_TEXT,
        phase_reason=_TEXT,
        phase_since=_TIME,
        desired=_INT,
        ready=_INT,
        mode=_TEXT,
        panic=sa.Boolean,
        hold=_TEXT,
        override=_TEXT,
        executor=_TEXT,
        capped=sa.Boolean,
    )
    _create(
        "dead_letters",
        _ID,
        at=_TIME,
        topic=_TEXT,
        partition=_INT,
        message_offset=_BIG,
        reason=_TEXT,
        detail=_TEXT,
        value=_BYTES,
        resent=sa.Boolean,
    )
    _create("notices", _ID, at=_TIME, partition=_INT, kind=_TEXT, detail=_TEXT)

"""Gaps, lag and misdated records; signals and trouble in the status row; indexes for ranges of time; the views."""

import sqlalchemy as sa
from alembic import op

from tidebook.migrations.dialects import Dialect, Postgres, dialect_of, execute
from tidebook.migrations.subqueries import BASELINE, COMMANDS, COUNTS, POD_STEPS, RESIZES
from tidebook.migrations.views import put_views

revision = "0003"
down_revision = "0002"

_GRANTS = sa.text("""
    SELECT privilege_type, CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE CAST(CAST(grantee AS regrole) AS text) END
    FROM pg_class, aclexplode(relacl) WHERE oid = CAST(:name AS regclass)""")
# Each new table and view, and the earlier one whose grants it gets.
_GRANTED_LIKE = {"gaps": "cuts", "lags": "cuts", "misdated": "cuts", "ops_gaps": "ops_stuck", "ops_usage": "ops_stuck"}


def upgrade() -> None:
    connection = op.get_bind()
    sql = dialect_of(connection)
    _create_tables()
    _add_status_columns()
    op.create_index("gaps_by_cause", "gaps", ["cause"])
    op.create_index("chunks_in_order", "chunks", ["workload", "last_seq", "first_at", "last_at"])
    execute(connection, _range_indexes(sql))
    put_views(connection)
    if isinstance(sql, Postgres):
        _copy_grants(connection)


def _create_tables() -> None:
    op.create_table(
        "gaps",
        sa.Column("partition", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("ended_at", sa.Double, primary_key=True),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("cause", sa.Text, nullable=False),
        sa.Column("misdated", sa.Double, nullable=False),
    )
    op.create_table(
        "lags",
        sa.Column("partition", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("started_at", sa.Double, primary_key=True),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("ended_at", "worst_s", "lag_s")),
    )
    op.create_table(
        "misdated",
        sa.Column("workload", sa.Text, primary_key=True),
        sa.Column("last_seq", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("first_seq", sa.BigInteger, nullable=False),
        sa.Column("since", sa.Double, nullable=False),
    )


def _add_status_columns() -> None:
    for name in "stuck_gauge", "troubled":
        op.add_column("workloads", sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))
    for name in "deciding_signal", "silent_signals", "signal_problems":
        op.add_column("workloads", sa.Column(name, sa.Text, nullable=False, server_default=""))


def _range_indexes(sql: Dialect) -> list[str]:
    """The indexes by which the views read only the range of time that a query asks for."""
    pod = sql.payload().code("pod")
    # Postgres has `ops_recent` for the other views. SQLite cannot tell that one list of types lies within another.
    of_pods = f"WHERE type IN ({COUNTS}, {POD_STEPS})" if isinstance(sql, Postgres) else ""
    # It is made again, as the view of decisions would not use one that lacks any of its types.
    recent = f"{COMMANDS}, 'Adopted', 'HpaScaled'"
    of_all = [
        "DROP INDEX ops_recent",
        f"CREATE INDEX ops_recent ON events (({sql.time('at')})) WHERE type IN ({recent})",
    ]
    return [
        *(of_all if isinstance(sql, Postgres) else ()),
        f"CREATE INDEX ops_times ON events (workload, type, ({sql.time('at')}), at, version) {of_pods}",
        f"CREATE INDEX ops_hours ON events (workload, ({sql.hour('at')})) WHERE type IN ({RESIZES})",
        f"CREATE INDEX ops_counts ON events (workload, version, at, seq) WHERE type IN ({COUNTS})",
        # With the workload first, SQLite would prefer these to `ops_times` for a range of time.
        f"CREATE INDEX ops_pods ON events (({pod}), workload, version) WHERE type IN ({POD_STEPS})",
        f"CREATE INDEX ops_old_pods ON {BASELINE} (({pod}), workload, version) WHERE type IN ({POD_STEPS})",
    ]


def _copy_grants(connection: sa.Connection) -> None:
    """Whoever could use the log before can use all of it afterwards."""
    for name, earlier in _GRANTED_LIKE.items():
        grants = connection.execute(_GRANTS, {"name": earlier}).all()
        execute(connection, [f"GRANT {right} ON {name} TO {role}" for right, role in grants])

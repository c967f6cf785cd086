"""The periods with no record or with lag, the records that a wrong clock has dated, and signals in the status row."""

import sqlalchemy as sa
from alembic import op

from tidebook.migrations.dialects import Dialect, Postgres, dialect_of
from tidebook.migrations.subqueries import BASELINE, COUNTS, ORDERS, POD_STEPS, RESIZES
from tidebook.migrations.views import put_views

revision = "0003"
down_revision = "0002"

_GRANTS = sa.text("""
    SELECT privilege_type, CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE CAST(CAST(grantee AS regrole) AS text) END
    FROM pg_class, aclexplode(relacl) WHERE oid = CAST(:name AS regclass)""")


def range_indexes(sql: Dialect) -> list[str]:
    """The indexes by which the views read only the range of time that a query asks for."""
    pod = sql.payload().code("pod")
    # Postgres has `ops_recent` for the other views. SQLite cannot tell that one list of types lies within another.
    of_pods = f"WHERE type IN ({COUNTS}, {POD_STEPS})" if isinstance(sql, Postgres) else ""
    # It is made again, as the view of decisions would not use one that lacks any of its types.
    recent = f"{ORDERS}, 'PoolResized', 'PodClaimed', 'PodDismissed', 'Adopted', 'HpaScaled'"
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


def upgrade() -> None:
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
    for name in "stuck_gauge", "troubled":
        op.add_column("workloads", sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))
    for name in "deciding_signal", "silent_signals", "signal_problems":
        op.add_column("workloads", sa.Column(name, sa.Text, nullable=False, server_default=""))
    op.create_index("gaps_by_cause", "gaps", ["cause"])
    op.create_index("chunks_in_order", "chunks", ["workload", "last_seq", "first_at", "last_at"])
    connection = op.get_bind()
    for statement in range_indexes(dialect_of(connection)):
        connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
    put_views(connection)
    if connection.dialect.name == "postgresql":
        # Whoever could use the log before can use all of it afterwards.
        models = dict.fromkeys(("gaps", "lags", "misdated"), "cuts") | dict.fromkeys(
            ("ops_gaps", "ops_usage"), "ops_stuck"
        )
        for new_name, model_name in models.items():
            for right, role in connection.execute(_GRANTS, {"name": model_name}).all():
                connection.exec_driver_sql(
                    f"GRANT {right} ON {new_name} TO {role}", execution_options={"no_parameters": True}
                )

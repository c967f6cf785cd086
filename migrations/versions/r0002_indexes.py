"""The indexes that the views need."""

from alembic import op

from tidebook.migrations.dialects import Postgres, dialect_of

revision = "0002"
down_revision = "0001"

_COMMANDS = "'ScaleDecided', 'RouteDecided', 'CommandIssued', 'PoolResized', 'PodClaimed', 'PodDismissed'"


def upgrade() -> None:
    connection = op.get_bind()
    d = dialect_of(connection)
    statements = [
        f"CREATE INDEX ops_results ON events (workload, ({d.answered('')}), version) WHERE type = 'CommandFinished'"
    ]
    if type(d) is Postgres:
        # For questions about the whole fleet's last hours.
        statements.append(
            f"CREATE INDEX ops_recent ON events (({d.time('at')})) WHERE type IN ({_COMMANDS}, 'Adopted')"
        )
    for statement in statements:
        connection.exec_driver_sql(statement, execution_options={"no_parameters": True})

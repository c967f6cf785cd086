"""The indexes that the views need."""

from alembic import op

from tidebook.migrations.dialects import Postgres, dialect_of, execute

revision = "0002"
down_revision = "0001"

_COMMANDS = "'ScaleDecided', 'RouteDecided', 'CommandIssued', 'PoolResized', 'PodClaimed', 'PodDismissed'"


def upgrade() -> None:
    connection = op.get_bind()
    sql = dialect_of(connection)
    command_version = sql.payload().command_version()
    statements = [
        f"CREATE INDEX ops_results ON events (workload, ({command_version}), version) WHERE type = 'CommandFinished'"
    ]
    if isinstance(sql, Postgres):
        # This one serves queries about the last hours of all workloads.
        statements.append(
            f"CREATE INDEX ops_recent ON events (({sql.time('at')})) WHERE type IN ({_COMMANDS}, 'Adopted')"
        )
    execute(connection, statements)

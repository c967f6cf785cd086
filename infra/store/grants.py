"""A Postgres role that can read the log, and change nothing."""

import re

from sqlalchemy import inspect, text

from tidebook import migrations
from tidebook.domain.errors import BadInput
from tidebook.infra.store import schema
from tidebook.infra.store.database import Database


def grant_reading(database: Database, role: str, whole_log: bool) -> tuple[bool, list[str]]:
    """Returns whether the role had to be created, and the tables and views that it may now read."""
    if database.embedded:
        raise BadInput(f"SQLite has no roles. To read without writing, use `sqlite3 -readonly {database.name}`.")
    if not re.fullmatch(r"(?!pg_|public$|none$)[a-z_][a-z0-9_-]{0,62}", role):
        raise BadInput(
            f"The role is {role!r}, but must be up to 63 small letters, digits, _ and -, and not one of Postgres's own."
        )
    with database.write() as connection:
        quote = connection.dialect.identifier_preparer.quote_identifier
        names = sorted(name for name in inspect(connection).get_view_names() if name.startswith("ops_"))
        names += [*schema.metadata.tables, migrations.VERSION_TABLE] if whole_log else ["events"]
        is_new = not connection.scalar(text("SELECT 1 FROM pg_roles WHERE rolname = :role"), {"role": role})
        if is_new:
            connection.exec_driver_sql(f"CREATE ROLE {quote(role)} NOLOGIN")
        database_name, schema_name = connection.execute(text("SELECT current_database(), current_schema()")).one()
        for right in (
            f"CONNECT ON DATABASE {quote(database_name)}",
            f"USAGE ON SCHEMA {quote(schema_name)}",
            f"SELECT ON {', '.join(names)}",
        ):
            connection.exec_driver_sql(f"GRANT {right} TO {quote(role)}")
    return is_new, names

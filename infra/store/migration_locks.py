"""Lets Postgres migrate a log that is in use.

A migration that took its locks as it went would deadlock with a commit or a dashboard's query, and Postgres might end
either. So it first takes them all. It waits for each less long than Postgres takes to look for a deadlock, and if one
is not given, it lets go of the rest and tries again.
"""

import time

from sqlalchemy import Connection, exc, inspect

from tidebook.infra.store import schema

PATIENCE_S = 60
_LOCK_NOT_AVAILABLE = "55P03"


def lock_all(connection: Connection) -> bool:
    """Returns False if some transaction has stayed in the way."""
    found = inspect(connection)
    # Every commit begins with `partitions`, so those under way can end, and no other begins.
    tables = sorted(schema.metadata.tables.keys() & found.get_table_names(), key=lambda name: name != "partitions")
    names = [*tables, *(name for name in found.get_view_names() if name.startswith("ops_"))]
    listed = ", ".join(map(connection.dialect.identifier_preparer.quote, names))
    deadline = time.monotonic() + PATIENCE_S
    while True:
        try:
            with connection.begin_nested():
                connection.exec_driver_sql("SET LOCAL lock_timeout = '300ms'")
                connection.exec_driver_sql(f"LOCK TABLE {listed}")
                connection.exec_driver_sql("SET LOCAL lock_timeout = DEFAULT")
            return True
        except exc.OperationalError as error:
            if getattr(error.orig, "sqlstate", None) != _LOCK_NOT_AVAILABLE:
                raise
        if time.monotonic() > deadline:
            return False
        time.sleep(1)

"""A Postgres role that can read the log, or some namespaces of it, and change nothing."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, inspect, text

from tidebook import migrations
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import NAME_PATTERN
from tidebook.domain.pool.observations import PREFIX
from tidebook.infra.store import schema
from tidebook.infra.store.database import Database

_TABLES = [*schema.metadata.tables, migrations.VERSION_TABLE]
# The comment on a schema that holds one role's views. No schema without it is ever changed.
_MARK = "Made by `tidebook db grant --namespace`, for the log in the schema {}"
# What a role can read of a schema: by its own rights, or by those of a role that it can become.
_READABLE = text("""
    SELECT DISTINCT r.rolname, c.relname FROM pg_roles r, pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = :home AND c.relname = ANY(:names) AND pg_has_role(:role, r.oid, 'MEMBER')
        AND has_any_column_privilege(r.oid, c.oid, 'SELECT')
    ORDER BY 1, 2""")


class _Grant:
    """One role's rights, changed in one transaction."""

    def __init__(self, connection: Connection, role: str) -> None:
        self._connection = connection
        self._quote = connection.dialect.identifier_preparer.quote_identifier
        self._role = role
        self._database, self._home = connection.execute(text("SELECT current_database(), current_schema()")).one()
        self.views = sorted(name for name in inspect(connection).get_view_names() if name.startswith("ops_"))
        self.is_new = not connection.scalar(text("SELECT 1 FROM pg_roles WHERE rolname = :role"), {"role": role})
        if self.is_new:
            self._run(f"CREATE ROLE {self._quote(role)} NOLOGIN")
        self._give(f"CONNECT ON DATABASE {self._quote(self._database)}")

    def _run(self, statement: str) -> None:
        self._connection.exec_driver_sql(statement, execution_options={"no_parameters": True})

    def _give(self, right: str) -> None:
        self._run(f"GRANT {right} TO {self._quote(self._role)}")

    def _has_own_views(self) -> bool | None:
        """None if no schema has the role's name."""
        query = text("SELECT obj_description(oid, 'pg_namespace') AS comment FROM pg_namespace WHERE nspname = :role")
        row = self._connection.execute(query, {"role": self._role}).first()
        return None if row is None else row.comment == _MARK.format(self._home)

    def open_all(self, names: list[str]) -> None:
        if self._has_own_views():
            # They would hide the log's own views from it.
            self._run(f"DROP SCHEMA {self._quote(self._role)} CASCADE")
        self._give(f"USAGE ON SCHEMA {self._quote(self._home)}")
        self._give(f"SELECT ON {', '.join(names)}")

    def open_only(self, names: list[str], namespaces: Collection[str]) -> None:
        """Gives it views of the same names in a schema of its own name, which Postgres searches first.

        The log's own tables and views stay as they are, so other readers' queries cost no more.
        """
        own, home = self._quote(self._role), self._quote(self._home)
        self._close_the_log()
        if self._has_own_views() is None:
            self._run(f"CREATE SCHEMA {own}")
            mark = self._connection.scalar(text("SELECT quote_literal(:mark)"), {"mark": _MARK.format(self._home)})
            self._run(f"COMMENT ON SCHEMA {own} IS {mark}")
        elif not self._has_own_views():
            raise BadInput(f"The role's views need a schema named {self._role}, which is in use. Give another role.")
        patterns = ", ".join(f"'{prefix}{namespace}/%'" for namespace in namespaces for prefix in ("", PREFIX))
        # Unlike a pattern, a list of names can be looked up in the indexes.
        workloads = f"ARRAY(SELECT workload FROM {home}.workloads WHERE workload LIKE ANY(ARRAY[{patterns}]))"
        for name in names:
            # Without the barrier, a query's own conditions could run first, and show a hidden row in an error.
            rows = f"SELECT * FROM {home}.{name} WHERE workload = ANY({workloads})"
            self._run(f"CREATE OR REPLACE VIEW {own}.{name} WITH (security_barrier) AS {rows}")
            self._give(f"SELECT ON {own}.{name}")
        self._give(f"USAGE ON SCHEMA {own}")

    def _close_the_log(self) -> None:
        names = [*self.views, *_TABLES]
        can_write = text("SELECT has_table_privilege(:role, 'events', 'INSERT')")
        if self._connection.scalar(can_write, {"role": self._role}):
            raise BadInput(f"{self._role} can write the log, so it cannot be limited. Give another role.")
        self._run(f"REVOKE SELECT ON {', '.join(names)} FROM {self._quote(self._role)}")
        still = self._connection.execute(_READABLE, {"role": self._role, "home": self._home, "names": names}).all()
        if still:
            others = sorted({row.rolname for row in still} - {self._role})
            source = f"as a member of {', '.join(others)}" if others else "by a grant to PUBLIC, or from another user"
            raise BadInput(
                f"{self._role} could still read all of {still[0].relname}, {source}. Nothing was changed. "
                "Revoke that, or give another role."
            )


@contextmanager
def _granting(database: Database, role: str) -> Iterator[_Grant]:
    if database.embedded:
        raise BadInput(f"SQLite has no roles. To read without writing, use `sqlite3 -readonly {database.name}`.")
    if not re.fullmatch(r"(?!pg_|public$|none$)[a-z_][a-z0-9_-]{0,62}", role):
        raise BadInput(
            f"The role is {role!r}, but must be up to 63 small letters, digits, _ and -, and not one of Postgres's own."
        )
    with database.write() as connection:
        yield _Grant(connection, role)


def grant_reading(
    database: Database, role: str, whole_log: bool, namespaces: Collection[str] = ()
) -> tuple[bool, list[str]]:
    """Returns whether the role had to be created, and the tables and views that it may now read."""
    for namespace in namespaces:
        if not re.fullmatch(NAME_PATTERN, f"{namespace}/a"):
            raise BadInput(f"--namespace is {namespace!r}, but must be up to 63 small letters, digits and -.")
    if namespaces and whole_log:
        raise BadInput("--whole-log cannot be limited to namespaces, as one row of samples holds many workloads.")
    with _granting(database, role) as grant:
        names = [*grant.views, *(_TABLES if whole_log else ["events"])]
        if namespaces:
            grant.open_only(names, namespaces)
        else:
            grant.open_all(names)
    return grant.is_new, names

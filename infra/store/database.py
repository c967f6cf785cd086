"""Opening a database: its transactions, its schema version and its outages."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import json
from sqlalchemy import Connection, Table, create_engine, event, exc, inspect, text

from tidebook import migrations
from tidebook.domain.chain import NewerRelease
from tidebook.domain.errors import BadInput
from tidebook.infra.runtime.locks import try_lock
from tidebook.infra.runtime.outage import Unavailable
from tidebook.infra.store import migration_locks
from tidebook.infra.store.log_file import LogFile
from tidebook.infra.store.url import parse_url, shown_name

# Postgres advisory locks, in a range of our own.
_MIGRATING, _WRITING, _COMPACTING = 0x71DEB001, 0x71DEB002, 0x71DEB003
# The error codes for a database that is read-only or out of disk.
_UNWRITABLE = ("25006", "53100", "SQLITE_READONLY", "SQLITE_FULL")
# Each Postgres session gets these settings, whatever the server's own defaults are.
_SESSION = {
    # A writer that is paused in mid-commit must not keep its partition from the next owner.
    "idle_in_transaction_session_timeout": "5s",
    # The decider's lock is held by an idle session. The server must not end that session for being idle, but must
    # end it when the decider's machine is lost: after 5 + 2 * 5 s, where the default is two hours.
    "idle_session_timeout": "0",
    "tcp_keepalives_idle": "5",
    "tcp_keepalives_interval": "2",
    "tcp_keepalives_count": "5",
    # A write that has waited for a lock must see what its holder did.
    "default_transaction_isolation": "read committed",
    # With 0, times come back rounded, and no longer match their hashes.
    "extra_float_digits": "3",
}
_SET_SESSION = "SELECT set_config(name, %s::json ->> name, false) FROM pg_settings WHERE name = ANY(%s)"
# A thread waits for another thread's write as long as SQLite waits for another process's.
_BUSY_S = 5


def _cause(error: exc.StatementError) -> str:
    return str(error.orig).partition("\n")[0]


class Database:
    """The log's database. Its calls block, and are safe from any thread. Nothing connects until it is used."""

    def __init__(self, url: str) -> None:
        self.url = parse_url(url)
        self.embedded = self.url.drivername == "sqlite"
        if self.embedded and self.url.database in (None, "", ":memory:"):
            raise BadInput("An SQLite log needs a file, such as sqlite:///tidebook.db.")
        self.name = shown_name(self.url)
        # SQLAlchemy would look up the hstore type, which the log does not use, in a way that `limit_waits` misses.
        # The connection that was used last is used next, as it has the statements prepared.
        options = {} if self.embedded else {"use_native_hstore": False, "pool_use_lifo": True}
        try:
            self._engine = create_engine(self.url, hide_parameters=True, **options)
        except exc.ArgumentError as error:
            raise BadInput(f"The database URL is malformed: {error}") from None
        event.listen(self._engine, "connect", self._prepare)
        self._write_lock = threading.Lock()
        # The connections of `write_one` that no thread is using.
        self._kept: list[Any] = []
        self._patience_s = math.inf
        self._file = LogFile(Path(self.name)) if self.embedded else None

    def limit_waits(self, seconds: float) -> None:
        """From now on Postgres is unavailable if it takes longer to answer, also for calls that already wait."""
        if self._patience_s == math.inf and not self.embedded:
            from tidebook.infra.store.impatient import connect_within

            event.listen(self._engine, "do_connect", partial(connect_within, lambda: self._patience_s))
        self._patience_s = seconds

    def driver_arguments(self) -> dict[str, Any]:
        """The arguments for connecting with psycopg directly. libpq would read the URL's escapes differently."""
        return dict(self._engine.dialect.create_connect_args(self.url)[1])

    def _prepare(self, connection: Any, _: object) -> None:
        if self.embedded:
            # The driver would begin transactions late, and never for reads or DDL.
            connection.isolation_level = None
            # With less, a power cut can lose commits that were acknowledged.
            connection.execute("PRAGMA synchronous = FULL")
            # A long read makes the write-ahead file grow, and it would keep that size.
            connection.execute(f"PRAGMA journal_size_limit = {64 * 2**20}")
        else:
            session = dict(_SESSION)
            if self._patience_s < math.inf:
                # The server must give up too, or each new attempt would leave one more session waiting for a lock.
                session["statement_timeout"] = f"{self._patience_s}s"
            connection.execute(_SET_SESSION, [json.encode(session).decode(), list(session)])
            connection.commit()

    def close(self) -> None:
        while connection := self._take_kept():
            connection.close()
        self._engine.dispose()

    def refuse_if_replaced(self) -> None:
        if self._file and self._file.replaced:
            raise Unavailable(f"SQLite ({self.name})", "the file was deleted or replaced while it was in use")

    @contextmanager
    def _connect(self) -> Iterator[Connection]:
        if self._file and self._file.was_replaced():
            self._engine.dispose()
            self.refuse_if_replaced()
        try:
            with self._engine.connect() as connection:
                yield connection
        except exc.DBAPIError as error:
            raise self._explained(error) from None

    def _explained(self, error: exc.StatementError) -> Exception:
        cause = _cause(error)
        if any(sign in cause for sign in ("authentication failed", "permission denied", "not a database")):
            return BadInput(f"Cannot use {self.name}: {cause}")
        if isinstance(error, exc.IntegrityError | exc.DataError):
            return error
        # The other connections are most likely dead too.
        self.close()
        service = f"SQLite ({self.name})" if self.embedded else "Postgres"
        # An outage is logged once for each service. A refused write gets a service name of its own, so that it is
        # logged even if it follows a lost connection.
        code = getattr(error.orig, "sqlstate", None) or getattr(error.orig, "sqlite_errorname", "")
        return Unavailable(f"Writing to {service}" if code.startswith(_UNWRITABLE) else service, cause)

    @contextmanager
    def _one_writer(self) -> Iterator[None]:
        """Lets one thread write to SQLite at a time.

        Before 3.51.3, SQLite can lose a commit that races with the checkpoint at the end of another.
        """
        if not self._write_lock.acquire(timeout=_BUSY_S):
            raise Unavailable(f"SQLite ({self.name})", "database is locked")
        try:
            yield
        finally:
            self._write_lock.release()

    @contextmanager
    def write(self) -> Iterator[Connection]:
        write_lock = self._one_writer() if self.embedded else nullcontext()
        with write_lock, self._connect() as connection:
            if self.embedded:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    def write_one(self, statement: str, values: Sequence[object]) -> list[tuple[Any, ...]]:
        """One Postgres statement as a transaction of its own, with no round trips to begin and to commit.

        A request may be waiting for it. So it goes to the driver, on a connection that is kept out of the pool, which
        takes half the time in this process.
        """
        import psycopg

        connection = None
        try:
            connection = self._take_kept() or self._take_out_of_pool()
            rows: list[tuple[Any, ...]] = connection.execute(statement, values).fetchall()
        except psycopg.Error as error:
            if connection:
                connection.close()
            raise self._explained(exc.DBAPIError.instance(None, None, error, psycopg.Error)) from None
        self._kept.append(connection)
        return rows

    def _take_kept(self) -> Any:
        with suppress(IndexError):
            return self._kept.pop()
        return None

    def _take_out_of_pool(self) -> Any:
        pooled = self._engine.raw_connection()
        connection: Any = pooled.driver_connection
        pooled.detach()
        connection.autocommit = True
        return connection

    @contextmanager
    def compacting(self) -> Iterator[Connection]:
        """A write that waits for those of other compactors. On Postgres, no decider waits for it."""
        with self.write() as connection:
            if not self.embedded:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_COMPACTING})")
            yield connection

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Every query sees the same moment, however long they take."""
        with self._connect() as connection:
            if self.embedded:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.exec_driver_sql(
                    "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY;"
                    "SET LOCAL idle_in_transaction_session_timeout = 0"
                )
            yield connection
            # At a rollback psycopg forgets the statements that it has prepared.
            connection.commit()

    def insert(self, table: Table) -> Any:
        """An INSERT that takes ON CONFLICT."""
        if self.embedded:
            from sqlalchemy.dialects import sqlite

            return sqlite.insert(table)
        from sqlalchemy.dialects import postgresql

        return postgresql.insert(table)

    def check(self, create: bool = False) -> None:
        """Makes sure that the schema is this release's. An embedded database is migrated."""
        if self.embedded and not create and not Path(self.name).is_file():
            raise BadInput(f"There is no log at {self.name}. Give its place with --db, or try `tidebook demo`.")
        revision = self._revision()
        if revision == migrations.REVISIONS[-1]:
            if create:
                self._enable_wal()
            return
        if self.embedded and (revision or create):
            self.upgrade()
        elif self.embedded:
            raise BadInput(f"{self.name} is not a Tidebook log, or is only now being made.")
        else:
            state = f"is at schema {revision}" if revision else "has no Tidebook tables"
            raise BadInput(f"{self.name} {state}. Run `tidebook db upgrade` on it first.")

    def upgrade(self) -> tuple[str | None, str]:
        """Returns the schema before and after."""
        from alembic import command
        from alembic.config import Config

        before = self._revision()
        with self.write() as connection:
            if not self.embedded:
                encoding = connection.scalar(text("SHOW server_encoding"))
                if encoding not in ("UTF8", "SQL_ASCII"):
                    raise BadInput(f"{self.name} has the encoding {encoding}. Create it with ENCODING 'UTF8'.")
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATING})")
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(Path(migrations.__file__).parent).replace("%", "%%"))
            try:
                is_in_use = not self.embedded and before not in (None, migrations.REVISIONS[-1])
                if is_in_use and not migration_locks.lock_all(connection):
                    raise BadInput(
                        f"Cannot upgrade {self.name}, which is left as it was: a transaction has kept its tables for "
                        f"{migration_locks.PATIENCE_S} s. Wait for any backup or long query to end, and try again."
                    )
                command.upgrade(config, "head")
            except (exc.OperationalError, exc.ProgrammingError) as error:
                raise BadInput(f"Cannot upgrade {self.name}, which is left as it was: {_cause(error)}") from None
        self._enable_wal()
        return before, migrations.REVISIONS[-1]

    def _enable_wal(self) -> None:
        """Without write-ahead mode, a reader blocks the decider's commits. A copy of the file may have lost it."""
        if self.embedded:
            with self._connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")

    def _revision(self) -> str | None:
        if self.embedded and not Path(self.name).parent.is_dir():
            raise BadInput(f"Cannot keep the log at {self.name}: its folder does not exist.")
        with self.read() as connection:
            if not inspect(connection).has_table(migrations.VERSION_TABLE):
                return None
            revision: str | None = connection.scalar(text(f"SELECT version_num FROM {migrations.VERSION_TABLE}"))
        if revision is not None and revision not in migrations.REVISIONS:
            raise NewerRelease(
                f"{self.name} is at schema {revision}, but this release knows up to {migrations.REVISIONS[-1]}. "
                "A newer release wrote it: install that one. The database has not been touched."
            )
        return revision

    @contextmanager
    def deciding(self, alone: bool) -> Iterator[bool]:
        """Keeps out a decider that does not share the partitions with this one.

        Yields whether the file has been replaced since the last time.
        """
        in_use = BadInput(
            f"Another Tidebook is already writing to {self.name}. "
            "Stop it, choose another --db, or run both on Postgres with --kafka."
        )
        if self._file:
            lock = try_lock(self._file.beside(".lock"))
            if lock is None:
                raise in_use
            with lock:
                yield self._file.hold()
            return
        with self._connect() as connection:
            function = "pg_try_advisory_lock" if alone else "pg_try_advisory_lock_shared"
            if not connection.scalar(text(f"SELECT {function}({_WRITING})")):
                raise in_use
            connection.commit()
            try:
                yield False
            finally:
                # Ending the session releases the lock.
                connection.invalidate()

"""What Postgres and SQLite spell differently, so that each view is written once. All methods return SQL."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from sqlalchemy import Connection


def not_misdated(alias: str) -> str:
    """The condition that leaves out an event which was dated by a wrong clock."""
    return f"""NOT EXISTS (SELECT 1 FROM misdated m WHERE m.workload = {alias}.workload
                AND {alias}.seq BETWEEN m.first_seq AND m.last_seq AND {alias}.at > m.since)"""


def _first_candidate(column: str, conditions: str) -> str:
    return f"""SELECT candidate.{column} FROM events candidate
        WHERE candidate.workload = e.workload AND {not_misdated("candidate")} AND {conditions} LIMIT 1"""


class Payload(ABC):
    """Reads the fields of an event's JSON payload. A field that the event lacks is NULL."""

    def __init__(self, alias: str = "", path: str = "") -> None:
        self._alias, self._path = alias, path
        self._column = f"{alias}.payload" if alias else "payload"

    def inside(self, field: str) -> "Payload":
        """For the numbers of a nested object, whose names no earlier field has."""
        return type(self)(self._alias, f"{field}.")

    @abstractmethod
    def text(self, field: str) -> str:
        """Free text, or a nested object as JSON."""

    @abstractmethod
    def code(self, field: str) -> str:
        """A string that needs no escapes, such as a reason or a pod's name. An empty one is NULL."""

    @abstractmethod
    def command_version(self) -> str:
        """The version of the command that a `CommandFinished` answers."""

    @abstractmethod
    def _scalar(self, field: str) -> str: ...

    def flag(self, field: str) -> str:
        return f"CAST({self._scalar(field)} AS boolean)"

    def integer(self, field: str) -> str:
        return f"CAST({self._scalar(field)} AS integer)"

    def real(self, field: str) -> str:
        return f"CAST({self._scalar(field)} AS double precision)"


class _PostgresPayload(Payload):
    """Parsing JSON takes ten times as long as searching it for a field's name, so only free text is parsed.

    Searching is safe because payloads have no spaces between fields, and their numbers and codes come before any map
    whose keys could look like a field.
    """

    def text(self, field: str) -> str:
        return f"(CAST({self._column} AS json) ->> '{field}')"

    def code(self, field: str) -> str:
        return f"""nullif(split_part(split_part({self._column}, '"{field}":"', 2), '"', 1), '')"""

    def command_version(self) -> str:
        return f"CAST(CAST({self._column} AS json) -> 'fence' ->> 1 AS bigint)"

    def _scalar(self, field: str) -> str:
        text = f"""rtrim(split_part(split_part({self._column}, '"{field}":', 2), ',', 1), '}}')"""
        return f"nullif(nullif({text}, ''), 'null')"


class _SqlitePayload(Payload):
    def text(self, field: str) -> str:
        return f"json_extract({self._column}, '$.{self._path}{field}')"

    def code(self, field: str) -> str:
        return f"nullif({self.text(field)}, '')"

    def command_version(self) -> str:
        return self.text("fence[1]")

    def _scalar(self, field: str) -> str:
        return self.text(field)


class Dialect(ABC):
    # The present, in Unix seconds.
    now: str
    # The names of the functions that return the largest and the smallest of their arguments.
    greatest: str
    least: str

    @abstractmethod
    def payload(self, alias: str = "") -> Payload:
        """The payload of the event that has this alias in the query."""

    @abstractmethod
    def put_view(self, name: str, query: str) -> list[str]:
        """The statements that create or replace a view."""

    @abstractmethod
    def join_first(self, alias: str, where: str, order_by: str) -> str:
        """Joins to the event `e` the first matching event of its workload, which the clauses call `candidate`."""

    @abstractmethod
    def looked_up(self, column: str, subquery: str) -> str:
        """The condition that a column has a subquery's value, in a form that only an index can join by."""

    @abstractmethod
    def each(self, column: str, alias: str) -> str:
        """A table with a row for each object in a column's JSON list, which may be empty text. See `field`."""

    @abstractmethod
    def field(self, alias: str, name: str) -> str:
        """A field of the object in a row of `each`."""

    @abstractmethod
    def time(self, seconds: str) -> str:
        """Unix seconds as a timestamp."""

    @abstractmethod
    def hour(self, seconds: str) -> str:
        """Unix seconds as the timestamp at which their hour begins."""

    def duration(self, seconds: str) -> str:
        """Seconds, rounded to the millisecond."""
        return f"(round(({seconds}) * 1000) / 1000)"


class Postgres(Dialect):
    now = "CAST(extract(epoch FROM now()) AS double precision)"
    greatest, least = "greatest", "least"

    def payload(self, alias: str = "") -> Payload:
        return _PostgresPayload(alias)

    def put_view(self, name: str, query: str) -> list[str]:
        # Dropping the view would drop the rights that were granted on it.
        return [f"CREATE OR REPLACE VIEW {name} AS {query}"]

    def join_first(self, alias: str, where: str, order_by: str) -> str:
        first = _first_candidate("*", f"{where} ORDER BY {order_by}")
        return f"LEFT JOIN LATERAL ({first}) {alias} ON TRUE"

    def looked_up(self, column: str, subquery: str) -> str:
        # With a plain equality, Postgres may choose to hash the subquery's value for every event in the log.
        return f"{column} = ANY(ARRAY[{subquery}])"

    def each(self, column: str, alias: str) -> str:
        return f"json_array_elements(CAST(nullif({column}, '') AS json)) {alias}"

    def field(self, alias: str, name: str) -> str:
        return f"({alias}.value ->> '{name}')"

    def time(self, seconds: str) -> str:
        return f"to_timestamp({seconds})"

    def hour(self, seconds: str) -> str:
        return self.time(f"floor({seconds} / 3600) * 3600")


class Sqlite(Dialect):
    now = "((julianday('now') - 2440587.5) * 86400)"
    greatest, least = "max", "min"

    def payload(self, alias: str = "") -> Payload:
        return _SqlitePayload(alias)

    def put_view(self, name: str, query: str) -> list[str]:
        return [f"DROP VIEW IF EXISTS {name}", f"CREATE VIEW {name} AS {query}"]

    def join_first(self, alias: str, where: str, order_by: str) -> str:
        first = _first_candidate("rowid", f"{where} ORDER BY {order_by}")
        return f"LEFT JOIN events {alias} ON {alias}.rowid = ({first})"

    def looked_up(self, column: str, subquery: str) -> str:
        return f"{column} = {subquery}"

    def each(self, column: str, alias: str) -> str:
        return f"json_each(nullif({column}, '')) {alias}"

    def field(self, alias: str, name: str) -> str:
        return f"json_extract({alias}.value, '$.{name}')"

    def time(self, seconds: str) -> str:
        # This is the format of datetime(), so that a query can compare the two.
        return f"strftime('%Y-%m-%d %H:%M:%f', {seconds}, 'unixepoch')"

    def hour(self, seconds: str) -> str:
        return self.time(f"CAST({seconds} / 3600 AS integer) * 3600")


def dialect_of(connection: Connection) -> Dialect:
    return Sqlite() if connection.dialect.name == "sqlite" else Postgres()


def execute(connection: Connection, statements: Iterable[str]) -> None:
    """Runs them as they are written, so that the driver takes no `%` for a parameter."""
    for statement in statements:
        connection.exec_driver_sql(statement, execution_options={"no_parameters": True})

"""A commit as one Postgres statement, and so as one round trip, where a transaction takes one for each table.

The statement advances each partition's row by compare-and-set, and adds the rows of only those partitions that won.
All values travel as JSON, which costs this process far less than the driver's conversion of each one.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from msgspec import json
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Table, Text

from tidebook.infra.store import schema
from tidebook.infra.store.database import Database
from tidebook.infra.store.outbox import CHANNEL

Row = dict[str, Any]
# In these tables a new row takes the place of the one with its key.
REPLACED = (schema.workloads, schema.snapshots, schema.lags)
# JSON carries bytes as base64.
_JSON_TYPES = {
    BigInteger: "int8",
    Integer: "int4",
    Double: "float8",
    Boolean: "bool",
    Text: "text",
    LargeBinary: "text",
}


def commit(database: Database, heads: Sequence[Row], rows: Mapping[Table, Sequence[Row]], notify: bool) -> set[int]:
    """Returns the partitions that won. `heads` are their new rows, and each of `rows` has a `partition`."""
    values = [json.encode(each).decode() for each in (heads, *rows.values())]
    return {partition for partition, *_ in database.write_one(_statement(tuple(rows), notify), values)}


@cache
def _statement(tables: tuple[Table, ...], notify: bool) -> str:
    columns = list(schema.partitions.c)
    changes = ", ".join(f'"{column.name}" = {_value(column)}' for column in columns if not column.primary_key)
    # The rows are locked in one order, so that two writers cannot deadlock.
    steps = [
        f"""locked AS (
            SELECT given.* FROM {_given(columns)} JOIN partitions USING (partition, owner)
            WHERE partitions.commits = given.commits - 1 ORDER BY partition FOR NO KEY UPDATE OF partitions)""",
        f"""won AS (
            UPDATE partitions SET {changes} FROM locked given
            WHERE partitions.partition = given.partition RETURNING given.partition)""",
        *(f"to_{table.name} AS ({_insert(table)})" for table in tables),
    ]
    # Postgres delivers equal notifications of one transaction once.
    notification = f", pg_notify('{CHANNEL}', '')" if notify else ""
    return f"WITH {', '.join(steps)} SELECT partition{notification} FROM won"


def _insert(table: Table) -> str:
    columns = list(table.c)
    names = [f'"{column.name}"' for column in columns]
    given = _given(columns if "partition" in table.c else [*columns, schema.partitions.c.partition])
    insert = (
        f"INSERT INTO {table.name} ({', '.join(names)}) SELECT {', '.join(map(_value, columns))} FROM {given} "
        "WHERE given.partition IN (SELECT partition FROM won)"
    )
    if table not in REPLACED:
        return insert
    key = ", ".join(column.name for column in table.primary_key)
    return f"{insert} ON CONFLICT ({key}) DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in names)}"


def _given(columns: Sequence[Column[Any]]) -> str:
    types = ", ".join(f'"{column.name}" {_JSON_TYPES[type(column.type)]}' for column in columns)
    return f"json_to_recordset(%s::json) AS given({types})"


def _value(column: Column[Any]) -> str:
    value = f'given."{column.name}"'
    return f"decode({value}, 'base64')" if isinstance(column.type, LargeBinary) else value

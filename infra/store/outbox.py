"""The log as its own outbox: the events past each partition's relayed position."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from sqlalchemy import bindparam, exists, select, update

from tidebook.domain.chain import StoredEvent
from tidebook.infra.runtime.outage import Unavailable
from tidebook.infra.store import schema
from tidebook.infra.store.database import Database

CHANNEL = "tidebook_events"
PAGE = 500

_events, _outbox = schema.events.c, schema.outbox.c
_WAITING = select(_outbox.partition, _outbox.relayed).where(
    schema.partitions.c.partition == _outbox.partition, schema.partitions.c.position > _outbox.relayed
)
_PAGE = (
    select(_events.position, *(_events[name] for name in StoredEvent._fields))
    .where(_events.partition == bindparam("number"), _events.position > bindparam("after"))
    .order_by(_events.position)
    .limit(PAGE)
)
_RELAYED = update(schema.outbox).where(_outbox.partition == bindparam("number"), _outbox.relayed < bindparam("upto"))
_STILL_THERE = exists().where(
    _events.partition == bindparam("number"), _events.position == bindparam("upto"), _events.hash == bindparam("sent")
)


class Pending(NamedTuple):
    partition: int
    position: int
    entry: StoredEvent


class Outbox:
    def __init__(self, database: Database) -> None:
        self.database = database

    def pending(self, partitions: Collection[int]) -> list[Pending]:
        """In order within each partition."""
        pending = []
        with self.database.read() as connection:
            for partition, relayed in connection.execute(_WAITING).all():
                if partition not in partitions:
                    continue
                for position, *fields in connection.execute(_PAGE, {"number": partition, "after": relayed}):
                    pending.append(Pending(partition, position, StoredEvent(*fields)))
        return pending

    def mark_relayed(self, positions: Mapping[int, int], hashes: Mapping[int, str] | None = None) -> None:
        """Both arguments are by partition. `hashes` are those of the events at these positions.

        A partition whose event there has another hash was restored after it was read, and is left alone.
        """
        rows = []
        for number, position in sorted(positions.items()):
            row: dict[str, int | str] = {"number": number, "upto": position, "relayed": position}
            if hashes:
                row["sent"] = hashes[number]
            rows.append(row)
        with self.database.write() as connection:
            connection.execute(_RELAYED.where(_STILL_THERE) if hashes else _RELAYED, rows)

    async def listen(self, on_events: Callable[[], None]) -> None:
        """Calls back for each commit whose events its own process does not publish, until cancelled."""
        if self.database.embedded:
            return
        import psycopg

        arguments = self.database.driver_arguments()
        try:
            async with await psycopg.AsyncConnection.connect(**arguments, autocommit=True) as connection:
                await connection.execute(f"LISTEN {CHANNEL}")
                # The driver's own wait would wake this process ten times a second.
                loop, socket, is_readable = asyncio.get_running_loop(), connection.fileno(), asyncio.Event()
                while True:
                    async for _ in connection.notifies(timeout=0):
                        on_events()
                    is_readable.clear()
                    loop.add_reader(socket, is_readable.set)
                    try:
                        await is_readable.wait()
                    finally:
                        loop.remove_reader(socket)
        except psycopg.Error as error:
            raise Unavailable("Postgres", error) from None

"""The log as its own outbox: the events past each partition's relayed position."""

import asyncio
from collections.abc import Collection, Mapping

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


class Outbox:
    def __init__(self, database: Database) -> None:
        self.database = database
        # Set when there may be new events.
        self.bell = asyncio.Event()
        self._listening = False

    def ring(self) -> None:
        """For a commit of this process. While Postgres tells of it too, once is enough."""
        if not self._listening:
            self.bell.set()

    def pending(self, partitions: Collection[int]) -> list[tuple[int, int, StoredEvent]]:
        """(partition, position, event), in order within each partition."""
        with self.database.read() as connection:
            return [
                (partition, position, StoredEvent(*fields))
                for partition, relayed in connection.execute(_WAITING).all()
                if partition in partitions
                for position, *fields in connection.execute(_PAGE, {"number": partition, "after": relayed})
            ]

    def mark_relayed(self, positions: Mapping[int, int], hashes: Mapping[int, str] | None = None) -> None:
        """With the hashes of the events there, a log that has been restored since they were read is left alone."""
        rows = [
            {"number": number, "upto": upto, "relayed": upto} | ({"sent": hashes[number]} if hashes else {})
            for number, upto in sorted(positions.items())
        ]
        with self.database.write() as connection:
            connection.execute(_RELAYED.where(_STILL_THERE) if hashes else _RELAYED, rows)

    async def listen(self) -> None:
        """Rings the bell for the commits of other processes, until cancelled."""
        if self.database.embedded:
            return
        import psycopg

        arguments = self.database.driver_arguments()
        try:
            async with await psycopg.AsyncConnection.connect(**arguments, autocommit=True) as connection:
                await connection.execute(f"LISTEN {CHANNEL}")
                self._listening = True
                async for _ in connection.notifies():
                    self.bell.set()
        except psycopg.Error as error:
            raise Unavailable("Postgres", error) from None
        finally:
            self._listening = False

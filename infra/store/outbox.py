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
        self.new_events = asyncio.Event()
        self._listening = False

    def announce(self, commits: object) -> None:
        """Announces a commit of this process, unless Postgres is about to announce it too."""
        if not self._listening:
            self.new_events.set()

    def pending(self, partitions: Collection[int]) -> list[tuple[int, int, StoredEvent]]:
        """(partition, position, event), in order within each partition."""
        pending = []
        with self.database.read() as connection:
            for partition, relayed in connection.execute(_WAITING).all():
                if partition not in partitions:
                    continue
                for position, *fields in connection.execute(_PAGE, {"number": partition, "after": relayed}):
                    pending.append((partition, position, StoredEvent(*fields)))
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
                    self.new_events.set()
        except psycopg.Error as error:
            raise Unavailable("Postgres", error) from None
        finally:
            self._listening = False

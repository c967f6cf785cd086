"""On Postgres a usual commit is one statement. It must store what the steps would."""

from contextlib import closing

import psycopg
import pytest
from sqlalchemy import event

from tests.infra.test_store import commit, entry
from tidebook.domain.observations import Sample
from tidebook.domain.stream import Input
from tidebook.infra.runtime.outage import Unavailable
from tidebook.infra.store import schema, writer
from tidebook.infra.store.database import Database
from tidebook.infra.store.outbox import CHANNEL
from tidebook.infra.store.rows import Checkpoint, Notice, Snapshot, Status
from tidebook.infra.store.writer import Writer

pytestmark = pytest.mark.slow
AWKWARD = 'it\'s "100%s" \\ \n \U0001f30a'


@pytest.fixture
def opened(postgres):
    databases = []

    def open_log(*arguments):
        database = Database(postgres.create_database())
        databases.append(database)
        database.upgrade()
        store = Writer(database, *arguments)
        store.open_partitions(2)
        return store

    yield open_log
    for database in databases:
        database.close()


def full_commit(head, version):
    name = f"a/w{head.partition}"
    sample = Sample(workload=name, at=1.5, source="s", concurrency=1.0)
    return commit(
        head,
        entry(version, name)._replace(payload=AWKWARD, at=0.1 + 0.2, seq=2**53 + 1),
        progress=bytes(range(256)),
        inputs=[Input(version, 1e22, sample)],
        statuses=[Status(name, head.partition, version, "hash", 5e-324, hold=AWKWARD, panic=True)],
        snapshots=[Snapshot(name, head.partition, version, "hash", b"")],
        checkpoints=[Checkpoint(name, version, 2.0, b"\x00\xff")],
    )


def write_and_dump(store):
    """The second commit loses partition 0. Returns the heads, the tables, and how many statements that commit took."""
    heads = store.commit([full_commit(store.claim(number, "me"), 1) for number in (0, 1)])
    store.claim(0, "me")
    statements = []
    event.listen(store.database._engine, "before_cursor_execute", lambda *_: statements.append(1))
    write_one = store.database.write_one
    store.database.write_one = lambda *arguments: statements.append(1) or write_one(*arguments)
    heads = store.commit([full_commit(head, 2) for head in heads.values()])
    count = len(statements)
    with store.database.read() as connection:
        tables = {name: set(connection.execute(table.select())) for name, table in schema.metadata.tables.items()}
    return heads, tables, count


def test_it_stores_what_the_steps_store_and_nothing_of_a_lost_partition(opened, monkeypatch):
    heads, tables, statements = write_and_dump(opened())
    monkeypatch.setattr(writer, "_is_unusual", lambda _: True)

    assert (heads, tables) == write_and_dump(opened())[:2]
    assert (list(heads), statements) == ([1], 1)
    assert [len(tables[name]) for name in ("events", "inputs", "checkpoints", "workloads")] == [3, 3, 3, 2]


def test_a_commit_whose_connection_was_ended_is_an_outage_and_the_next_one_works(opened):
    store = opened()
    (head,) = store.commit([full_commit(store.claim(0, "me"), 1)]).values()
    others = "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    with closing(psycopg.connect(**store.database.driver_arguments(), autocommit=True)) as operator:
        operator.execute(f"SELECT pg_terminate_backend(pid, 20000) FROM {others}")

    with pytest.raises(Unavailable, match="Postgres"):
        store.commit([full_commit(head, 2)])
    assert store.commit([full_commit(head, 2)])[0].commits == head.commits + 1


def test_only_events_that_another_process_publishes_are_notified(opened):
    store = opened(lambda partition: partition == 0)
    heads = {number: store.claim(number, "me") for number in (0, 1)}
    heard = []
    with closing(psycopg.connect(**store.database.driver_arguments(), autocommit=True)) as listener:
        listener.execute(f"LISTEN {CHANNEL}; LISTEN done")
        for unusual in [], [Notice(1.0, 0, "kind", "detail")]:
            for number, has_event in (0, True), (1, False), (1, True):
                events = [entry(heads[number].position + 1, f"a/w{number}")] * has_event
                heads |= store.commit([commit(heads[number], *events, notices=unusual)])
                with store.database.write() as connection:
                    connection.exec_driver_sql("NOTIFY done")
                channels = []
                while "done" not in channels:
                    channels += [notice.channel for notice in listener.notifies(timeout=20, stop_after=1)]
                heard.append(CHANNEL in channels)

    assert heard == [False, False, True] * 2

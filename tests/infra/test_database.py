"""What a server's own settings, its URLs and its files can do to the log."""

import asyncio
import sqlite3
import threading
from contextlib import ExitStack, closing

import psutil
import pytest
from sqlalchemy import select, text

from tests.support.live import eventually
from tidebook.consumers.role import cancel
from tidebook.domain.errors import BadInput
from tidebook.infra.runtime.outage import Unavailable
from tidebook.infra.store import schema
from tidebook.infra.store.database import Database
from tidebook.infra.store.outbox import CHANNEL, Outbox

NOTICE = {"at": 1800000000.1234567, "partition": 0, "kind": "k", "detail": "καλημέρα"}


def written_and_read(url):
    with closing(Database(url)) as database:
        database.upgrade()
        with database.write() as connection:
            connection.execute(schema.notices.insert(), NOTICE)
        with database.read() as connection:
            return connection.execute(select(*(schema.notices.c[name] for name in NOTICE))).one()._asdict()


@pytest.mark.slow
def test_a_server_that_rounds_floats_and_names_no_encoding_still_gives_back_what_was_written(postgres, prefix):
    postgres.execute(f"CREATE DATABASE {prefix} ENCODING 'SQL_ASCII' TEMPLATE template0")
    postgres.execute(f"ALTER DATABASE {prefix} SET extra_float_digits = 0")

    assert written_and_read(postgres.url(prefix)) == NOTICE


@pytest.mark.slow
def test_a_database_that_cannot_hold_every_character_is_refused_before_it_is_used(postgres, prefix):
    postgres.execute(f"CREATE DATABASE {prefix} ENCODING 'LATIN1' TEMPLATE template0")

    with pytest.raises(BadInput, match="has the encoding LATIN1"):
        written_and_read(postgres.url(prefix))


@pytest.mark.slow
def test_the_server_is_told_to_notice_a_lost_decider_and_to_keep_an_idle_one(postgres, prefix):
    url = postgres.create_database(prefix)
    for setting in "idle_session_timeout = '1min'", "default_transaction_isolation = 'serializable'":
        postgres.execute(f"ALTER DATABASE {prefix} SET {setting}")

    with closing(Database(url)) as database, database.write() as connection:
        found = dict(connection.execute(text("SELECT name, setting FROM pg_settings")).all())

    idle, interval, count = (int(found[f"tcp_keepalives_{name}"]) for name in ("idle", "interval", "count"))
    assert 0 < idle + interval * count <= 30
    assert (found["idle_session_timeout"], found["transaction_isolation"]) == ("0", "read committed")


@pytest.mark.slow
async def test_a_url_with_several_hosts_and_options_serves_the_log_and_the_relays_bell(postgres, prefix):
    postgres.create_database(prefix)
    port = postgres.port
    place = f"127.0.0.1:{port}"
    url = f"postgresql://tidebook:a%20b@{place},{place}/{prefix}?options=-c%20search_path%3Dbook"
    with closing(Database(url)) as database:
        with database.write() as connection:
            connection.execute(text("CREATE SCHEMA book"))
        # As the dashboard's readers are given it.
        assert written_and_read(database.url.render_as_string(hide_password=False)) == NOTICE
        bell = asyncio.Event()
        listening = asyncio.create_task(Outbox(database).listen(bell.set))

        def rung():
            with database.write() as connection:
                connection.execute(text(f"NOTIFY {CHANNEL}"))
            return bell.is_set() or listening.done()

        await eventually(rung)
        assert not listening.done(), listening.exception()
        await cancel(listening)
    assert database.name == f"postgresql://tidebook:***@/{prefix}?host=127.0.0.1,127.0.0.1&port={port},{port}"


@pytest.mark.slow
@pytest.mark.parametrize("rows", [0, 1, 2], ids=["commit", "execute", "executemany"])
def test_a_call_to_a_frozen_server_is_given_up_and_the_next_one_works(postgres, prefix, rows):
    with closing(Database(postgres.create_database(prefix))) as database:
        database.upgrade()
        database.close()
        database.limit_waits(1)

        gives_up = pytest.raises(Unavailable, match="has not answered for 1 s")
        with gives_up, ExitStack() as thaw, database.write() as connection:
            backend = psutil.Process(connection.scalar(text("SELECT pg_backend_pid()")))
            backend.suspend()
            thaw.callback(backend.resume)
            if rows:
                connection.execute(schema.notices.insert(), [NOTICE] * rows)

        with database.read() as connection:
            assert connection.execute(select(schema.notices)).all() == []


def test_a_log_restored_from_a_copy_lets_the_decider_write_while_it_is_read(tmp_path):
    Database(str(tmp_path / "log.db")).upgrade()
    with closing(sqlite3.connect(tmp_path / "log.db")) as original:
        original.execute("VACUUM INTO ?", [str(tmp_path / "copy.db")])

    with closing(Database(str(tmp_path / "copy.db"))) as database:
        database.check(create=True)
        with database.read() as reader:
            before = reader.execute(select(schema.notices)).all()
            with database.write() as writer:
                writer.execute(schema.notices.insert(), NOTICE)
            assert reader.execute(select(schema.notices)).all() == before == []


def test_no_sqlite_write_begins_while_the_commit_before_it_may_still_be_checkpointing(tmp_path, monkeypatch):
    database = Database(str(tmp_path / "log.db"))
    database.upgrade()
    began, overlapped = threading.Event(), []

    def write():
        with database.write():
            began.set()

    def commit_slowly(connection):
        monkeypatch.undo()
        connection.commit()
        other.start()
        overlapped.append(began.wait(0.2))

    other = threading.Thread(target=write)
    monkeypatch.setattr(database._engine.dialect, "do_commit", commit_slowly)
    with database.write() as connection:
        connection.execute(schema.notices.insert(), NOTICE)
    other.join()

    assert (overlapped, began.is_set()) == ([False], True)

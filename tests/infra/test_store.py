"""One contract for SQLite and Postgres."""

import threading
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import exc, text

from tests.support.live import until
from tidebook import migrations
from tidebook.domain.chain import NewerRelease, StoredEvent
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import Sample
from tidebook.domain.stream import Input
from tidebook.infra.runtime.outage import Unavailable
from tidebook.infra.store import schema, writer
from tidebook.infra.store.database import Database
from tidebook.infra.store.outbox import Outbox
from tidebook.infra.store.reader import reading
from tidebook.infra.store.rows import Changes, Commit, DeadLetter, Snapshot
from tidebook.infra.store.writer import Writer


@pytest.fixture
def store(database):
    made = Writer(database)
    made.open_partitions(2)
    return made


def entry(version, workload="a/b"):
    return StoredEvent(workload, version, 1800000000.123, 1, "Initialized", 1, '{"x":-0.0,"y":1e22}', "hash")


def commit(head, *entries, progress=b"offsets", **changes):
    return Commit(head, 5.0, progress, Changes(entries=list(entries), **changes))


def test_what_is_committed_is_read_back_exactly(store):
    samples = [Sample(workload="a/b", at=1.5, source="s", concurrency=load, rps=0.0) for load in (None, 0.1 + 0.2)]
    inputs = {"a/b": [Input(seq, 2.0, sample) for seq, sample in enumerate(samples)]}
    snapshot = Snapshot("a/b", 0, 1, "hash", b"\x00\xff")

    heads = store.commit(
        [commit(store.claim(0, "me"), entry(1), inputs=inputs["a/b"], snapshots=[snapshot], snapshot_commit=2)]
    )

    with reading(store.database) as reader:
        assert list(reader.entries("a/b")) == [entry(1)]
        assert dict(reader.inputs(0)) == inputs
        assert reader.snapshots(0) == [snapshot]
        assert reader.heads()[0] == heads[0]
        assert (heads[0].progress, heads[0].position, heads[0].snapshot_commit) == (b"offsets", 1, heads[0].commits)


def test_a_writer_that_lost_a_partition_writes_nothing_there_and_goes_on_in_the_others(store):
    lost, kept = store.claim(0, "old"), store.claim(1, "old")
    store.claim(0, "new")

    assert store.lost([lost, kept]) == [0]
    assert list(store.commit([commit(lost, entry(1)), commit(kept, entry(1, "c/d"))])) == [1]
    with reading(store.database) as reader:
        assert (list(reader.entries("a/b")), reader.heads()[0].progress) == ([], b"")
        assert len(list(reader.entries("c/d"))) == 1


def test_offsets_and_events_are_one_transaction(store):
    head = store.commit([commit(store.claim(0, "me"), entry(1), progress=b"first")])[0]

    with pytest.raises(exc.IntegrityError):
        store.commit([commit(head, entry(2), entry(1), progress=b"second")])

    with reading(store.database) as reader:
        assert (reader.heads()[0], len(list(reader.entries("a/b")))) == (head, 1)


def test_a_tailing_reader_misses_nothing_while_writers_race(store):
    def write(owner):
        for turn in range(60):
            head = store.claim(turn % 2, owner)
            store.commit([commit(head, entry(head.position + 1, f"a/p{head.partition}"))])

    writers = [threading.Thread(target=write, args=(owner,)) for owner in "xyz"]
    outbox, seen = Outbox(store.database), {0: [], 1: []}
    for thread in writers:
        thread.start()
    while True:
        # This comes first, so that an empty outbox means that all is relayed.
        writing = any(thread.is_alive() for thread in writers)
        pending = outbox.pending({0, 1})
        if not writing and not pending:
            break
        for partition, position, event in pending:
            seen[partition].append(event.version)
            outbox.mark_relayed({partition: position})

    assert not writing
    with reading(store.database) as reader:
        assert seen == {number: list(range(1, head.position + 1)) for number, head in reader.heads().items()}
    assert len(seen[0]) > 1


def test_the_relayed_position_never_goes_back(store):
    store.commit([commit(store.claim(0, "me"), entry(1), entry(2), entry(3))])
    outbox = Outbox(store.database)

    outbox.mark_relayed({0: 2})
    outbox.mark_relayed({0: 1})

    assert (outbox.pending({0}), outbox.pending({1})) == ([(0, 3, entry(3))], [])


def test_a_relay_does_not_pass_over_other_events_than_it_has_published(store):
    store.commit([commit(store.claim(0, "me"), entry(1), entry(2))])
    outbox = Outbox(store.database)

    outbox.mark_relayed({0: 1}, {0: entry(1).hash})
    outbox.mark_relayed({0: 2}, {0: "from before a restore"})

    assert outbox.pending({0}) == [(0, 2, entry(2))]


def test_a_reader_sees_one_moment(store):
    head = store.commit([commit(store.claim(0, "me"), entry(1))])[0]

    with reading(store.database) as reader:
        reader.heads()
        store.commit([commit(head, entry(2))])
        assert len(list(reader.entries("a/b"))) == 1


def test_only_the_newest_dead_letters_are_kept(store, monkeypatch):
    monkeypatch.setattr(writer, "MAX_DEAD_LETTERS", 3)
    letters = [DeadLetter(1.0, "scrapes", 0, offset, "undecodable", "why", b"\x00") for offset in range(5)]

    store.commit([commit(store.claim(0, "me"), dead_letters=letters)])

    with reading(store.database) as reader:
        assert list(reader.dead_letters(None).values()) == letters[2:]


def test_a_database_that_takes_no_writes_is_an_outage_of_its_own(database):
    with pytest.raises(Unavailable, match=r"^Writing to (Postgres|SQLite).*read-?only"), database.write() as connection:
        connection.execute(text("PRAGMA query_only = ON" if database.embedded else "SET TRANSACTION READ ONLY"))
        connection.execute(schema.partition_count.insert().values(singleton=1, partitions=1))


def test_a_second_process_without_kafka_is_kept_out(database, blank_url):
    with database.deciding(alone=True), pytest.raises(BadInput, match="already writing"):
        Database(blank_url).deciding(alone=False).__enter__()

    until(lambda: database.deciding(alone=True).__enter__() is False)


@pytest.mark.filterwarnings("ignore:Skipped unsupported reflection of expression-based index")
def test_the_migrations_give_the_schema_that_the_code_expects(database):
    scripts = ScriptDirectory(str(Path(migrations.__file__).parent))

    assert tuple(script.revision for script in scripts.walk_revisions())[::-1] == migrations.REVISIONS
    with database.read() as connection:
        # The views' own indexes are on expressions, which only their migration knows.
        options = {"include_name": lambda name, kind, _: kind != "index" or not name.startswith("ops_")}
        context = MigrationContext.configure(connection, opts={"version_table": migrations.VERSION_TABLE} | options)
        assert compare_metadata(context, schema.metadata) == []


def test_only_an_embedded_database_migrates_itself(blank_url):
    database = Database(blank_url)
    if not database.embedded:
        with pytest.raises(BadInput, match="Run `tidebook db upgrade`"):
            database.check(create=True)
        assert database.upgrade() == (None, migrations.REVISIONS[-1])

    database.check(create=True)

    assert database.upgrade() == (migrations.REVISIONS[-1],) * 2


def test_a_database_from_a_newer_release_is_refused_untouched(database):
    with database.write() as connection:
        connection.execute(text(f"UPDATE {migrations.VERSION_TABLE} SET version_num = '9999'"))
    database.close()
    before = Path(database.name).read_bytes() if database.embedded else None

    for attempt in database.upgrade, lambda: database.check(create=True):
        with pytest.raises(NewerRelease, match="schema 9999"):
            attempt()

    with database.read() as connection:
        assert connection.scalar(text(f"SELECT version_num FROM {migrations.VERSION_TABLE}")) == "9999"
    assert before is None or Path(database.name).read_bytes() == before


@pytest.mark.slow
def test_a_writer_that_stalls_in_mid_commit_does_not_keep_its_partition(postgres):
    database = Database(postgres.create_database())
    database.upgrade()
    store = Writer(database)
    store.open_partitions(1)

    with pytest.raises(Unavailable), database.write() as stalled:
        stalled.execute(schema.partitions.update().values(owner="stalled", commits=50))
        claimed = store.claim(0, "next")

    assert (claimed.owner, claimed.commits) == ("next", 1)

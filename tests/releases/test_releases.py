import gzip
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from tests.releases.save import summary
from tests.support.live import until
from tidebook.consumers.decider.recovery import recover
from tidebook.domain.errors import BadInput
from tidebook.infra.store import migration_locks
from tidebook.infra.store.database import Database
from tidebook.infra.store.reader import reading
from tidebook.migrations import REVISIONS

SAVED = sorted(Path(__file__).parent.glob("*/*.json"))


def restore(postgres, saved, url, then=""):
    psql = [postgres.bin / "psql", "--quiet", "--set=ON_ERROR_STOP=1", url]
    subprocess.run(
        psql, input=gzip.decompress(saved.with_suffix(".postgres.gz").read_bytes()) + then.encode(), check=True
    )


def test_there_are_saved_logs():
    assert SAVED


@pytest.mark.parametrize("saved", SAVED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_log_opens_whole_replays_and_can_be_gone_on_with(saved, blank_url, request):
    if blank_url.startswith("sqlite"):
        content = gzip.decompress(saved.with_suffix(".sqlite.gz").read_bytes())
        Path(blank_url.removeprefix("sqlite:///")).write_bytes(content)
    else:
        restore(request.getfixturevalue("postgres"), saved, blank_url)

    assert summary(blank_url) == json.loads(saved.read_text())
    with reading(database := Database(blank_url)) as reader:
        faults = [found.fault for head in reader.heads().values() for found in recover(reader, head)[0].values()]
    database.close()
    assert set(faults) == {None}


@pytest.mark.slow
def test_whoever_could_read_a_released_log_can_read_all_of_it_after_the_upgrade(postgres, prefix):
    url = postgres.create_database()
    grant = f"; CREATE USER {prefix}; GRANT SELECT ON ALL TABLES IN SCHEMA public TO {prefix};"
    restore(postgres, SAVED[0], url, then=grant)

    with closing(Database(url)) as database:
        database.upgrade()

    with psycopg.connect(url.replace("tidebook@", f"{prefix}@")) as theirs:
        for name in "gaps", "misdated", "ops_gaps":
            assert theirs.execute(f"SELECT * FROM {name}").fetchall() == []
        assert theirs.execute("SELECT * FROM ops_pod_seconds").fetchall()


@pytest.mark.slow
def test_an_upgrade_and_a_transaction_that_is_under_way_both_succeed(postgres):
    url = postgres.create_database()
    restore(postgres, SAVED[0], url)
    waiting = "SELECT count(*) FROM pg_locks l JOIN pg_database d ON d.oid = l.database"
    waiting += " WHERE NOT granted AND datname = current_database()"

    with closing(Database(url)) as database, ThreadPoolExecutor() as pool, psycopg.connect(url) as theirs:
        theirs.execute("SELECT count(*) FROM events")
        upgrade = pool.submit(database.upgrade)
        until(lambda: upgrade.done() or theirs.execute(waiting).fetchone()[0])
        (count,) = theirs.execute("SELECT count(*) FROM ops_workloads").fetchone()
        theirs.commit()

        assert count and upgrade.result() == ("0002", REVISIONS[-1])


@pytest.mark.slow
def test_an_upgrade_that_cannot_get_its_locks_says_so_and_changes_nothing(postgres, monkeypatch):
    url = postgres.create_database()
    restore(postgres, SAVED[0], url)
    monkeypatch.setattr(migration_locks, "PATIENCE_S", 0)

    with closing(Database(url)) as database, psycopg.connect(url) as theirs:
        theirs.execute("SELECT count(*) FROM events")
        with pytest.raises(BadInput, match="left as it was: a transaction has kept"):
            database.upgrade()
        theirs.commit()

        assert database.upgrade() == ("0002", REVISIONS[-1])

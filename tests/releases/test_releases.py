import gzip
import json
import subprocess
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from tests.releases.save import summary
from tidebook.consumers.decider.recovery import recover
from tidebook.infra.store.database import Database
from tidebook.infra.store.reader import reading

SAVED = sorted(Path(__file__).parent.glob("*/*.json"))


def test_there_are_saved_logs():
    assert SAVED


@pytest.mark.parametrize("saved", SAVED, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_log_opens_whole_replays_and_can_be_gone_on_with(saved, blank_url, request):
    if blank_url.startswith("sqlite"):
        content = gzip.decompress(saved.with_suffix(".sqlite.gz").read_bytes())
        Path(blank_url.removeprefix("sqlite:///")).write_bytes(content)
    else:
        psql = [request.getfixturevalue("postgres").bin / "psql", "--quiet", "--set=ON_ERROR_STOP=1", blank_url]
        subprocess.run(psql, input=gzip.decompress(saved.with_suffix(".postgres.gz").read_bytes()), check=True)

    assert summary(blank_url) == json.loads(saved.read_text())
    with reading(database := Database(blank_url)) as reader:
        faults = [found.fault for head in reader.heads().values() for found in recover(reader, head)[0].values()]
    database.close()
    assert set(faults) == {None}


@pytest.mark.slow
def test_whoever_could_read_a_released_log_can_read_all_of_it_after_the_upgrade(postgres, prefix):
    url, saved = postgres.create_database(), SAVED[0].with_suffix(".postgres.gz")
    grant = f"; CREATE USER {prefix}; GRANT SELECT ON ALL TABLES IN SCHEMA public TO {prefix};"
    psql = [postgres.bin / "psql", "--quiet", "--set=ON_ERROR_STOP=1", url]
    subprocess.run(psql, input=gzip.decompress(saved.read_bytes()) + grant.encode(), check=True)

    with closing(Database(url)) as database:
        database.upgrade()

    with psycopg.connect(url.replace("tidebook@", f"{prefix}@")) as theirs:
        for name in "gaps", "misdated", "ops_gaps":
            assert theirs.execute(f"SELECT * FROM {name}").fetchall() == []
        assert theirs.execute("SELECT * FROM ops_pod_seconds").fetchall()

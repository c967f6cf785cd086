"""`export`, `db compact` and `db grant`."""

import csv
import io
import json
import subprocess
from functools import partial

import pytest

from tests.support.live import TIDEBOOK
from tests.support.logs import command, count, cut, settle
from tests.support.world import NAME, START
from tidebook.app.cli.log_commands import parse_ages
from tidebook.consumers.compactor import DEFAULT_AGES
from tidebook.domain import stream
from tidebook.domain.chain import StoredEvent

DAY = 86400


@pytest.fixture
def tidebook(capfd, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("time.time", lambda: START + 200)
    return partial(command, capfd, monkeypatch)


@pytest.fixture
def log(world, tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "CHECKPOINT_S", 60)
    w = world(url=str(tmp_path / "tidebook.db"))
    w.run(100, 5)
    cut(w)
    w.run(100, 38.125, rps=0.0)
    settle(w)
    return w


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_exported_events_are_the_chain(tidebook, log):
    code, out, err = tidebook("export", "events")

    previous = ""
    for row in lines(out):
        row["payload"] = json.dumps(row["payload"], separators=(",", ":"))
        assert (previous := StoredEvent(*map(row.get, StoredEvent._fields)).hash_after(previous)) == row["hash"]
    assert (code, err, len(lines(out))) == (0, "", len(log.events))
    some = lines(tidebook("export", "events", NAME, "--from", START + 101, "--to", START + 110)[1])
    assert [row["at"] - START for row in some] == [at for at, _ in log.events if 101 <= at <= 110] != []


def test_samples_come_from_chunks_and_batches_with_absent_told_from_zero(tidebook, log):
    found = lines(tidebook("export", "samples", "--from", START + 100, "--to", "2027-01-15T08:01:41")[1])

    assert [(row["time"], row["concurrency"], row["rps"]) for row in found] == [
        ("2027-01-15T08:01:40.000Z", 5, None),
        ("2027-01-15T08:01:41.000Z", 38.125, 0),
    ]


def test_text_that_a_spreadsheet_would_run_stays_text(tidebook, log, tmp_path):
    sources = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t1", "\r=1"]
    for source in *sources, 'a,"b"\nc=é':
        log.scrape(1, source=source)
    log.commit()

    code, out, _ = tidebook("export", "samples", "-o", "out.CSV", "--json")

    found = list(csv.DictReader(io.StringIO((tmp_path / "out.CSV").read_bytes().decode(), newline="")))
    assert (code, json.loads(out)["rows"], len(found)) == (0, 208, 208)
    assert [row["source"] for row in found[200:]] == [*(f"'{source}" for source in sources), 'a,"b"\nc=é']
    assert (found[0]["rps"], found[0]["gateway"]) == ("", "false")
    assert lines(tidebook("export", "samples")[1])[200]["source"] == "=1+1"
    first = next(csv.DictReader(io.StringIO(tidebook("export", "events", "--format", "csv")[1])))
    assert json.loads(first["payload"])["executor"] == "local"


def test_compact_drops_nothing_unless_told_and_export_then_says_what_is_gone(tidebook, log):
    done = json.loads(tidebook("db", "compact", "--json")[1])
    assert (done["repacked_inputs"] > 100, done["dropped_inputs"], count(log, "inputs")) == (True, 0, 0)

    assert "Dropped 1" in tidebook("db", "compact", "--keep-samples", "1m", "--keep-events", "2m")[1]

    for what, before in ("samples", "08:01:5"), ("events", "08:00:5"):
        code, out, err = tidebook("export", what)
        assert (code, f"dropped the {what} of {NAME} from before 2027-01-15T{before}" in err) == (0, True)
        assert before in lines(out)[0]["time"]
        assert tidebook("export", what, "--from", "1m ago")[2] == ""
    code, _, err = tidebook("explain", NAME, "--at", "3m ago")
    assert (code, "Retention has dropped" in err) == (2, True)


def test_a_reader_that_hangs_up_is_no_error(log, tmp_path):
    log.run(1500, 5)
    log.commit()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}

    with subprocess.Popen([*TIDEBOOK, "export", "samples"], cwd=tmp_path, **pipes) as export:
        assert json.loads(export.stdout.readline())["workload"] == NAME
        export.stdout.close()
        assert (export.stderr.read(), export.wait()) == (b"", 0)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("export events shop/car", "Did you mean 'shop/cart'"),
        ("export events --json", "give --output"),
        ("export events -o nowhere/out.csv", "Cannot write to nowhere/out.csv"),
        ("export events -o tidebook.db", "the log itself"),
        ("export pods", "events"),
        ("db compact --keep-samples 7", "a duration such as"),
        ("db compact --keep-samples 0s", "give `forever`"),
        ("db compact --keep-samples 9d --keep-events 2d", "longer than --keep-events"),
        ("db compact --db other.db", "There is no log at"),
        ("db grant", "SQLite has no roles"),
        ("db grant --namespace shop", "Name another"),
    ],
)
def test_bad_input_names_its_cause(tidebook, log, arguments, cause):
    code, out, err = tidebook(*arguments.split())

    assert (code, out, cause in err) == (2, "", True)


def test_an_age_that_is_given_wins_over_the_default_of_the_other():
    assert parse_ages(None, None, DEFAULT_AGES) == (7 * DAY, 90 * DAY)
    assert parse_ages("200d", None, DEFAULT_AGES) == (200 * DAY, 200 * DAY)
    assert parse_ages("1d", "Forever", DEFAULT_AGES) == (DAY, float("inf"))


@pytest.mark.slow
def test_grant_names_what_it_gave_and_refuses_an_odd_name(tidebook, postgres, prefix):
    tidebook("db", "upgrade", "--db", url := postgres.create_database())

    given = json.loads(tidebook("db", "grant", prefix, "--db", url, "--json")[1])

    assert (given["created"], len(given["readable"]), given["readable"][-1]) == (True, 11, "events")
    assert [tidebook("db", "grant", name, "--db", url)[0] for name in ('a"; --', "public")] == [2, 2]

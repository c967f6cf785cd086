"""The commands that read a log, and what every command does with bad input."""

import gzip
import json
import sys
from importlib.metadata import version

import pytest

from tests.support.ports import free_port
from tests.support.world import NAME, START
from tidebook.app.cli import main, terminal
from tidebook.app.demo.load import from_trace
from tidebook.app.web.status_rows import status_answer
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import PodsReport, Removal, ScrapeReport
from tidebook.infra.store import schema
from tidebook.infra.store.reader import reading


@pytest.fixture
def tidebook(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("time.time", lambda: START + 100)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tidebook", *arguments])
        with pytest.raises(SystemExit) as ended:
            main.main()
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def log(world, tmp_path):
    w = world(url=str(tmp_path / "tidebook.db"))
    w.run(70, 5)
    w.run(30, 38)
    w.commit()
    return w


def test_json_is_one_object_with_the_promised_keys(tidebook, log):
    def answer(*arguments):
        status, out, _ = tidebook(*arguments, "--json")
        assert status == 0
        return json.loads(out)

    (workload,) = answer("status")["workloads"]
    assert (workload["workload"], workload["phase"], workload["desired"]) == (NAME, "Active", 4)
    assert len(answer("history", NAME)["events"]) == len(log.events)
    assert [event["version"] for event in answer("history", NAME, "--last", "1")["events"]] == [len(log.events)]
    assert {event["at"] for event in answer("history", NAME, "--to", "90s ago")["events"]} == {START}
    then = answer("explain", NAME, "--at", "2027-01-15T08:01:05Z")
    assert [then[key] for key in ("phase", "desired", "reason", "observed_stable", "observed_panic")] == [
        *("Active", 1, "stable_load", 5, 5)
    ]
    assert answer("replay").items() >= {"streams": 1, "events": len(log.events), "mismatches": 0}.items()


def test_a_damaged_event_is_a_concern_and_does_not_hide_the_status(tidebook, log):
    with log.database.write() as connection:
        connection.execute(schema.events.update().filter_by(type="LoadAssessed").values(type="Drifted", payload="{"))

    status, out, _ = tidebook("status", "--json")

    assert status == 0
    assert "damaged" in [concern["code"] for concern in json.loads(out)["workloads"][0]["concerns"]]


def test_a_removed_workload_keeps_no_counts_and_no_panic(tidebook, log):
    log.tell(Removal)
    log.commit()

    (printed,) = json.loads(tidebook("status", "--json")[1])["workloads"]
    with reading(log.database) as reader:
        served = status_answer(reader, reader.status(NAME), log.now).status

    expected = {"phase": "Removed", "phase_since": log.now, "desired": None, "ready": None, "panic": False}
    assert {key: printed[key] for key in expected} == {key: getattr(served, key) for key in expected} == expected


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("shop/invoices", ""),
        ("x", ""),
        ("mall/cart", " Did you mean 'shop/cart'?"),
        ("shop/cart-deployment", " Did you mean 'shop/cart'?"),
    ],
)
def test_only_a_name_that_is_alike_is_suggested(tidebook, log, typed, hint):
    assert tidebook("explain", typed)[2].endswith(f"{typed!r}.{hint}\n")


def test_plain_output(tidebook, log):
    assert tidebook("status")[1].splitlines()[1].split()[:4] == [NAME, "Active", "2027-01-15T08:00:00.000Z", "4/4"]
    assert "Scale 1 → 2, because of the load over the panic window" in tidebook("history", NAME)[1]
    assert "What keeps it from zero" in tidebook("explain", NAME)[1]


def test_the_version_is_the_packages(tidebook):
    assert tidebook("--version")[:2] == (0, f"tidebook {version('tidebook')}\n")


def test_status_says_what_is_wrong_with_the_pods(tidebook, log):
    target = {"uid": log.target.uid, "fence": log.target.fence, "mark": log.target.mark}
    log.tell(PodsReport, replicas=4, ready=0, problems={"cart-1": "exited with status 2"}, **target)
    log.commit()

    assert "0 of 4 pods ready, after 0 s: exited with status 2" in tidebook("status")[1]


def test_a_period_in_which_nothing_happened_is_explained(tidebook, log):
    quiet = NAME, "--from", "08:01:01", "--to", "08:01:09"

    assert "No events in that time" in tidebook("history", *quiet)[1]
    assert tidebook("explain", *quiet)[1].splitlines()[1:] == [
        "It had pods for all 8 s.",
        "",
        "For 8 s (100%), as at 2027-01-15T08:01:08.000Z",
        "  It has had load within the last 60 s (the stable window).",
        "  Load was reported by scraper, typically every 1 s.",
    ]


def test_a_shadow_whose_scrapes_all_fail_does_not_pass_for_agreeing(tidebook, world, tmp_path):
    w = world(url=str(tmp_path / "tidebook.db"), replicas=2, executor="shadow")
    w.tell(ScrapeReport, error="pods_exhausted", problems={"cart-1": "it answers 404"})
    w.wait(100)
    w.commit()

    status, out, _ = tidebook("compare")

    assert (status, out.splitlines()[1].split()[3:9]) == (1, ["100", "%", "0", "%", "0", "%"])
    assert "did not know the load of shop/cart for 100 s of 100 s" in out and "it answers 404" in out


def test_replay_exits_1_and_names_the_event(tidebook, log):
    with log.database.write() as connection:
        connection.execute(schema.events.update().filter_by(version=3).values(payload="{"))

    status, out, _ = tidebook("replay")

    assert (status, "shop/cart: event 3 (Adopted" in out) == (1, True)
    assert "`tidebook replay` names it" in tidebook("history", NAME)[2]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["explain", "shop/crat"], "Did you mean 'shop/cart'?"),
        (["explain", NAME, "--at", "2030-01-01"], "in the future"),
        (["explain", NAME, "--at", "1m ago", "--from", "2m ago"], "one or the other"),
        (["explain", NAME, "--from", "yesterday 22:00", "--to", "6:00"], "from 2027-01-15T08:00:00.000Z to"),
        (["history", NAME, "--from", "soon"], "--from is 'soon'"),
        (["status", "--db", "missing.db"], "There is no log at missing.db"),
        (["status", "--db", "notes.txt"], "not a database"),
        (["status", "--db", "mysql://host/db"], "not mysql://"),
        (["status", "--db", f"postgresql://me:secret@127.0.0.1:{free_port()}/db"], "Postgres is unavailable"),
        (["db", "upgrade", "--db", "no/folder.db"], "folder does not exist"),
        (["run"], "tidebook.yaml: cannot read it"),
        (["run", "--role", "decder"], "Did you mean 'decider'?"),
        (["run", "--role", "decider"], "--role needs --kafka"),
        (["run", "--role", "decider", "--kafka", "127.0.0.1:1"], "need Postgres"),
        (["run", "--report-to", "edge:8002"], "need --kubernetes"),
        (["run", "--kubernetes", "--report-to", "edge:8002"], "--report-to needs --gateway-secret"),
        (["run", "--kubernetes", "--report-to", "edge:8002", "--kafka", "k:1"], "runs only a gateway"),
        (["run", "--kubernetes", "--report-to", "edge:8002", "--role", "decider"], "must be one of gateway"),
        (["run", "--knative", "class", "--stats-from", "mesh"], "--stats-from is 'mesh'"),
        (["demo", "--trace", "notes.txt"], "no `timestamp` column"),
        (["run", "--shadow", "--config", "a.yaml"], "--config is for local processes"),
        (["run", "--shadow", "--set", "windw=9s"], "Did you mean 'window'?"),
        (["compare"], "Nothing in this log was shadowed"),
        (["pin", NAME, "2", "--for", "2", "--reason", "x"], "--for is '2'"),
        (["pause", NAME, "--reason", "x", "--url", f"127.0.0.1:{free_port()}"], "Cannot reach Tidebook"),
        (
            ["schedule", NAME, "2", "--hours=8:00-9:00", "--days=Mo", "--zone=UTC", "--for=1d", "--reason=x"],
            "--days is",
        ),
        (["dead-letters", "7"], "no dead letter 7"),
        (["dead-letters", "--resend"], "needs --kafka"),
    ],
)
def test_bad_input_exits_2_with_its_cause(tidebook, log, tmp_path, arguments, expected):
    (tmp_path / "notes.txt").write_text("Some notes, long enough to be taken for a database's header.\n" * 3)

    status, out, error = tidebook(*arguments)

    assert (status, out) == (2, "")
    assert expected in error and "secret" not in error.replace("--gateway-secret", "")
    assert not (tmp_path / "missing.db").exists()


ROWS = range(600)
TRACES = {
    "azure-llm": "TIMESTAMP,ContextTokens,GeneratedTokens\r\n"
    + "\r\n".join(f"2023-11-16 18:{n // 60:02}:{n % 60:02}.9799600,70,7" for n in ROWS),
    "azure-functions": "app,end_timestamp,duration\n" + "".join(f"a,{n + n % 7},{n % 7}\n" for n in ROWS),
    "mooncake": "".join(f'{{"timestamp": {n * 1000}, "hash_ids": []}}\n' for n in ROWS),
    "spreadsheet": "\ufeffMy trace\n\nid;Timestamp\n" + "".join(f"x;{n}\n;\n" for n in reversed(ROWS)),
}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("kind", TRACES)
def test_a_trace_is_compressed_in_time(tmp_path, kind, pack):
    (path := tmp_path / "trace").write_bytes(pack(TRACES[kind].encode()))

    plan = from_trace(path)

    assert plan.times == pytest.approx([n * 30 / 599 for n in ROWS], abs=1e-6)
    assert "599 s of it" in plan.description


@pytest.mark.parametrize(
    ("text", "expected"),
    [("timestamp\n1\n2\n", "has 2 requests"), ("timestamp\n1\nnan\n", "line 3: timestamp is 'nan'")],
)
def test_a_trace_that_cannot_be_used_says_why(tmp_path, text, expected):
    (path := tmp_path / "trace").write_text(text)

    with pytest.raises(BadInput, match=expected):
        from_trace(path)


def test_the_hpa_demo_explains_its_recorded_history_and_leaves_a_log_for_the_other_commands(tidebook, monkeypatch):
    monkeypatch.setattr("time.time", lambda: START + 10**8)
    monkeypatch.setattr(terminal.console, "quiet", False)

    status, out, _ = tidebook("demo", "--hpa", "--json")

    found = json.loads(out)
    assert (status, found["scale_changes"], found["unexplained"], found["mismatches"]) == (0, 7, 0, 0)
    assert (found["explanation"]["desired"], found["explanation"]["held_by"]) == (10, "scale_down_delay")
    assert found["whatif_pod_seconds"] < 0.85 * found["pod_seconds"]
    assert "The HPA scaled 8 → 10 for the metric orders_waiting" in tidebook("demo", "--hpa")[1]
    assert tidebook("whatif", "shop/checkout", "--set", "cpu.target=60%", "--db", found["db"])[0] == 0

"""Named signals in `history`, `status`, `compare`, `export` and `dead-letters`."""

import csv
import json

import pytest

from tests.domain.test_signals import BACKLOG, CPU, MEMORY, MODEL, QUERY
from tests.support.logs import command, concerns
from tests.support.world import NAME, START
from tidebook.audit.history.compare import compare
from tidebook.audit.history.words import describe
from tidebook.domain.autoscaler import events as e
from tidebook.domain.observations import OverridesReport, Sample
from tidebook.infra.store.reader import reading


@pytest.fixture
def worker(world):
    def make(signals, settings=(), replicas=0, **options):
        return world(dict(settings), replicas=replicas, load_from="none", signals=signals, **options)

    return make


@pytest.fixture
def tidebook(capfd, monkeypatch):
    def run(w, *words):
        w.commit()
        monkeypatch.setattr("time.time", lambda: w.now)
        code, out, _ = command(capfd, monkeypatch, *words, "--db", w.database.name)
        assert code == 0
        return json.loads(out) if "--json" in words else out

    return run


def status_row(w):
    w.commit()
    with reading(w.database) as reader:
        return reader.status(NAME)


def test_history_gives_each_figure_in_the_unit_that_its_signal_then_had(worker, tidebook):
    w = worker({"load": MEMORY["memory"]} | BACKLOG)
    w.poll(100, backlog=900, load=380 * 2**20)
    w.poll(10, backlog=None, load=380 * 2**20)
    w.signals = {"load": CPU["cpu"]} | BACKLOG
    w.configure({})
    w.poll(10, backlog=900, load=4)
    w.poll(200, backlog=0, load=0.01)
    out = tidebook(w, "history", NAME)

    assert "No port. Signals: backlog (the lag of the group mailers on mail in the source orders, at 1,000" in out
    assert "(backlog: 900 messages behind at 1,000 a pod → 1; load: 380 MiB at 100 MiB a pod → 4)" in out
    assert "load: 4 cores at 0.5 a pod → 8)" in out
    assert "Scale 0 → 1, for the signal backlog" in out
    assert "The signal backlog is silent: it cannot be reached" in out
    assert "Scale 1 → 0, because of nothing asking for a pod" in out
    assert not any(word in out for word in ("request", "gateway", "traffic"))
    # The settings are found although they are not among the events that are shown.
    assert "cores" in tidebook(w, "history", NAME, "--last", "12")


def test_the_signal_requests_is_never_shown_with_a_target(world, tidebook):
    w = world({}, replicas=0, load_from="gateway", signals=MODEL, most_ready=0)
    w.run(5, 8, send=w.gateway)

    assert "(requests: 8 requests at once → 1; cache: no pod to read" in tidebook(w, "history", NAME)
    assert "(requests: 8 → 1; cache" in describe(w.of(e.LoadAssessed)[0])


def test_status_names_a_silent_signal_and_its_cause_also_at_zero(worker, tidebook):
    w = worker(BACKLOG | QUERY)
    w.poll(20, backlog=0, signups=0)
    w.poll(35, backlog=0, signups=None)
    (row,) = tidebook(w, "status", "--json")["workloads"]

    text = "The signal signups has been silent for 30 s, so it cannot wake the workload: it cannot be reached"
    assert (row["silent_signals"], row["mode"], row["desired"]) == (["signups"], "", 0)
    assert row["concerns"] == [{"level": "trouble", "code": "silent_signal", "text": text}]
    assert text in tidebook(w, "status")

    w.poll(5, backlog=100, signups=None)
    assert "so no signal may lower the count" in concerns(w)["silent_signal"]
    w.poll(5, backlog=100, signups=0)
    assert (concerns(w), status_row(w).silent_signals) == ({}, "")


def test_a_problem_of_a_signal_that_has_data_is_a_concern_until_the_signal_is_replaced(worker):
    w = worker(BACKLOG)
    w.read("backlog", 0, problem="mail[3] is stuck")
    assert concerns(w) == {"signal_problem": "The signal backlog has a problem: mail[3] is stuck"}
    assert status_row(w).silent_signals == ""

    w.signals = {"backlog": BACKLOG["backlog"] | {"group": "others"}}
    w.configure({})
    assert concerns(w) == {}


@pytest.mark.parametrize("has_snapshot", [False, True])
def test_a_sender_that_has_stopped_is_a_concern_for_as_long_as_its_value_counts(worker, has_snapshot):
    w = worker({"jobs": {"sent": True, "target": 10, "unit": "jobs"}})

    def send(seconds, **values):
        for _ in range(seconds // 5):
            w.wait(5)
            for source, value in values.items():
                w.read("jobs", value, source=source)

    send(60, east=5, west=40)
    if has_snapshot:
        w.partition.head = w.writer.commit([w.partition.prepare_commit(snapshot=True)])[0]
    assert "stopped_sender" not in concerns(w)

    send(60, east=5)
    text = "'west' has not sent the signal jobs for 60 s, and its last value, 40 jobs, still counts"
    assert concerns(w).get("stopped_sender") == text

    send(600, east=5)
    assert "stopped_sender" not in concerns(w)


def test_the_status_row_names_the_deciding_signal_and_always_matches_a_replay(worker):
    w = worker(BACKLOG | QUERY, {"max-scale": "6"})
    seen = []
    for backlog, signups in (0, 0), (3000, 50), (1000, 250), (9000, 0), (None, 100), (2000, 0):
        w.poll(150, backlog=backlog, signups=signups)
        seen.append(status_row(w).deciding_signal)
        assert not w.replay().mismatches
    w.tell(OverridesReport, minimum=4, minimum_until=w.now + 600)

    assert [*seen, status_row(w).deciding_signal] == ["", "backlog", "signups", "", "", "backlog", ""]


def test_a_shadow_of_a_worker_is_blind_only_while_a_signal_is_silent(worker):
    w = worker(BACKLOG, replicas=2, executor="shadow")
    w.poll(200, backlog=2000)
    w.poll(100, backlog=5000)
    w.poll(100, backlog=None)
    w.commit()
    with reading(w.database) as reader:
        (early,), (late,) = (
            compare(reader, NAME, START + since, START + until, 0, 5).workloads
            for since, until in ((10, 300), (310, 400))
        )

    assert (early.seconds_blind, early.differences[0].cause) == (0, "inputs")
    assert "2,500 of the signal backlog a pod, against the target of 1,000" in early.differences[0].why[0]
    assert (late.seconds_blind, late.differences[0].cause) == (90, "no_data")
    assert "The signal backlog is silent: it cannot be reached" in late.mostly_blind


def test_export_adds_the_columns_of_signals_at_the_end_and_keeps_their_text_text(worker, tidebook, tmp_path):
    w = worker(BACKLOG)
    w.read("backlog", 1e15, most_pods=6, arrived=7.5, problem="=1+1")
    w.wait(5)
    w.read("backlog", None, problem="down")
    tidebook(w, "export", "samples", "-o", tmp_path / "samples.csv")
    header, first, second = csv.reader((tmp_path / "samples.csv").read_text().splitlines())

    assert ",".join(header) == (
        "workload,time,at,received_at,seq,source,concurrency,proxied_concurrency,rps,proxied_rps,gateway,queued,"
        "timed_out,overflowed,pods,sampled,partial,cold_starts,signal,value,problem,most_pods,arrived"
    )
    assert first[-5:] == ["backlog", "1000000000000000.0", "'=1+1", "6", "7.5"]
    assert second[-5:] == ["backlog", "", "down", "", ""]
    events = [json.loads(line) for line in tidebook(w, "export", "events").splitlines()]
    assert [each["payload"]["health"] for each in events if each["type"] == "SignalChanged"] == ["ok", "silent"]


def test_a_sample_for_a_misspelt_signal_is_listed_with_the_remedy(worker, tidebook):
    w = worker({"jobs": {"sent": True, "target": 10}})
    w.tell(Sample, source="sender", signal="job", value=1)

    assert "no signal 'job' with `sent: true`. Did you mean 'jobs'?" in tidebook(w, "dead-letters")

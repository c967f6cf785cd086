"""What an operator reads after a slip in the file, a reload or a restart must be true, and must hold no secret."""

import pytest

from tests.support.world import NAME, START
from tidebook.app.cli import terminal
from tidebook.app.config.file import load
from tidebook.audit import units
from tidebook.audit.explain.period import explain_period
from tidebook.audit.history import words
from tidebook.domain.errors import BadInput
from tidebook.domain.overrides import Override
from tidebook.infra.store.reader import reading
from tidebook.infra.store.rows import Status

FILE = """
sources:
  metrics: {{prometheus: "http://127.0.0.1:9090"{source}}}
workloads:
  mailer:
    command: python3 worker.py
    protocol: none
    signals:
      jobs: {{{signal}}}
    schedules:
      - {{replicas: 2, hours: "08:00-18:00", zone: UTC{schedule}}}
"""


def refusal(folder, source="", signal="sent: true, target: 1", schedule=""):
    path = folder / "tidebook.yaml"
    path.write_text(FILE.format(source=source, signal=signal, schedule=schedule))
    with pytest.raises(BadInput) as refused:
        load(path)
    return str(refused.value).removeprefix(str(path))


@pytest.mark.parametrize(
    ("slip", "cause"),
    [
        ({"signal": 'source: "https://me:hunter2@metrics", query: up, target: 1'}, "not an address"),
        ({"source": ", password:hunter2"}, "a colon needs a space after it"),
    ],
)
def test_a_password_in_the_wrong_place_is_not_repeated(tmp_path, slip, cause):
    message = refusal(tmp_path, **slip)

    assert "hunter2" not in message
    assert cause in message


@pytest.mark.parametrize(
    "slip",
    [
        {"signal": "source: metrics, query: sum without (pod,instance) (up), target: 1"},
        {"signal": "sent: true, target: 1,000"},
        {"schedule": ", days: Sat,Sun"},
    ],
)
def test_a_comma_in_braces_is_not_taken_for_a_misspelt_key(tmp_path, slip):
    message = refusal(tmp_path, **slip)

    assert "A value with a comma needs quotes" in message
    assert "Did you mean" not in message


def test_unschedule_does_not_claim_to_end_the_schedules_of_a_manifest():
    assert "except any in its manifest" in words.override(Override("unschedule", "ada", "the sale is over"))


def test_a_removed_workload_is_not_shown_with_the_pods_that_it_once_had(capsys):
    active_at, removed_at = 1_800_000_000.0, 1_800_000_600.0
    row = Status("shop/mailer", 0, 9, "", removed_at, phase="Removed", phase_since=active_at, desired=2, ready=2)

    terminal.status([row], {row.workload: []}, [], [], 0, None)

    assert capsys.readouterr().out.splitlines()[1].split() == ["shop/mailer", "Removed", units.moment(removed_at), "-"]


def test_a_signal_that_returns_beside_running_pods_is_not_said_to_have_met_a_burst(world):
    signals = {"signups": {"source": "metrics", "query": "up", "target": 50}}
    w = world({}, replicas=0, load_from="none", signals=signals)
    w.poll(100, signups=350)
    w.poll(600, signups=None)
    w.poll(30, signups=350)

    assert [line for line in w.explain().why_this_count if "in panic" in line or "burst" in line] == []


def test_two_silences_of_one_signal_each_have_their_own_cause_and_time(world):
    signals = {"signups": {"source": "metrics", "query": "up", "target": 50}}
    w = world({}, replicas=0, load_from="none", signals=signals)
    for seconds, problem in (300, "Prometheus is down"), (20, "the password is wrong"):
        w.poll(100, signups=80)
        for _ in range(seconds // 5):
            w.read("signups", None, problem=problem)
            w.wait(5)
    w.commit()

    with reading(w.database) as reader:
        causes = explain_period(reader, reader.status(NAME), START, w.now).causes

    longer, shorter = (cause for cause in causes if cause.code == "silent_signal")
    assert ("is down" in longer.text, longer.seconds) == (True, pytest.approx(300, abs=5))
    assert ("is wrong" in shorter.text, shorter.seconds) == (True, pytest.approx(20, abs=5))


def test_a_source_whose_file_is_missing_is_refused_without_its_path(tmp_path):
    path = tmp_path / "tidebook.yaml"
    path.write_text(
        "sources: {metrics: {prometheus: 'http://127.0.0.1:1', token-file: hunter2}}\nworkloads: {a: {command: 'true'}}"
    )
    with pytest.raises(BadInput, match="source metrics: its token-file is missing") as refusal:
        load(path)
    assert "hunter2" not in str(refusal.value)

    (tmp_path / "hunter2").write_text("token")
    assert list(load(path).sources) == ["metrics"]

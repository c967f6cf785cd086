"""Changes to signals, and the what-if of signals that are replayed."""

import json

import numpy as np
import pytest
from hypothesis import given as for_any
from hypothesis import settings as runs
from hypothesis import strategies as st

from tests.app.test_cli import tidebook  # noqa: F401
from tests.support.queue_world import LAG, SHAPES, QueueWorld
from tests.support.simulated import requests
from tests.support.world import NAME
from tidebook.audit.simulation import tracks
from tidebook.audit.simulation.changes import spelled_out, with_changes
from tidebook.audit.simulation.loop import Simulation
from tidebook.audit.simulation.outcome import Count
from tidebook.audit.simulation.tune import tune
from tidebook.audit.simulation.whatif import whatif
from tidebook.domain.autoscaler import setting_keys, signal_keys
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import Sample
from tidebook.infra.store.reader import reading
from tidebook.infra.traces.trace import ORIGIN

BACKLOG = LAG | {"target": 100}
CPU = {"resource": "cpu", "target": "500m"}
RATE = {"source": "metrics", "query": "sum(rate(signups_total[1m]))", "target": 10}
DEPTH = RATE | {"query": "queue_depth"}


def settings(signals, serves=False, **given):
    by_metric = "target" in given
    return signal_keys.add(
        setting_keys.parse(given), signals, serves=serves, by_metric=by_metric, in_cluster=True, scheduled=True
    )


def changed(present, *pairs):
    return with_changes(present, spelled_out(present, setting_keys.read_pairs("--set", pairs)))


def ask(w, question, *arguments):
    w.commit()
    with reading(w.database) as reader:
        return question(reader, NAME, *arguments)


@pytest.mark.parametrize(
    ("present", "pair", "targets"),
    [
        (settings({"backlog": BACKLOG}), "target=500", {"backlog": 500}),
        (settings({"backlog": BACKLOG, "cpu": CPU}), "signals.cpu.target=250m", {"backlog": 100, "cpu": 0.25}),
        (settings({"backlog": BACKLOG, "cpu": CPU}), "backlog.target=2k", {"backlog": 2000, "cpu": 0.5}),
        (settings({"cpu": CPU}, serves=True), "target=750m", {"requests": 1e15, "cpu": 0.75}),
        (settings({"cpu": CPU}, serves=True, target="10"), "target=20", {"concurrency": 14, "cpu": 0.5}),
        (settings({"cpu": CPU, "rps": {"target": 5}}, serves=True), "target=20", {"cpu": 0.5, "rps": 20}),
        (settings({}, serves=True), "concurrency.target=20", {"concurrency": 20}),
    ],
)
def test_a_target_goes_to_the_signal_that_is_meant(present, pair, targets):
    assert {signal.name: signal.target for signal in changed(present, pair).all_signals} == targets


@pytest.mark.parametrize("serves", [True, False])
def test_other_settings_keep_the_signals(serves):
    signals = {"backlog": BACKLOG, "cpu": CPU}

    assert changed(settings(signals, serves), "window=30s") == settings(signals, serves, window="30s")


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        (["target=5"], "Its targets are signals.backlog.target, signals.cpu.target"),
        (["signals.baklog.target=5"], "no signal 'baklog'. Did you mean 'backlog'"),
        (["cpu.target=512Mi"], "signal cpu: target is '512Mi', but must be CPU"),
        (["backlog.target=70%"], "signal backlog: target is '70%'"),
        (["backlog.period=5"], "signal backlog: period is '5', but must be a duration"),
        (["backlog.group=other"], "'group' of the signal backlog cannot be changed"),
        (["cpu.target=1", "signals.cpu.target=2"], "signals.cpu.target is given twice"),
        (["metric=rps"], "metric has no effect on this workload"),
    ],
)
def test_a_change_that_does_not_fit_is_refused_by_name(pairs, message):
    with pytest.raises(BadInput, match=message):
        changed(settings({"backlog": BACKLOG, "cpu": CPU}), *pairs)


@pytest.mark.parametrize(
    "command", [("simulate", "trace.csv"), ("tune", "trace.csv"), ("run", "--shadow", "--kubeconfig", "none")]
)
def test_only_whatif_takes_the_key_of_a_signal(tidebook, tmp_path, command):  # noqa: F811
    (tmp_path / "trace.csv").write_text("timestamp\n1\n")

    status, _, error = tidebook(*command, "--set", "signals.backlog.target=5")

    assert status == 2 and "'signals.backlog.target' is not a setting, but a key of a signal" in error


def test_the_terminal_shows_a_worker_its_backlog_and_nothing_of_requests(tidebook, world, tmp_path):  # noqa: F811
    db = str(tmp_path / "worker.db")
    w = world({"window": "6s"}, url=db, replicas=0, most_ready=0, load_from="none", signals={"backlog": BACKLOG})
    QueueWorld(w, SHAPES["bursts"], period=5).run(500).world.commit()

    _, text, _ = tidebook("whatif", NAME, "--set", "target=500", "--db", db)
    _, as_json, _ = tidebook("whatif", NAME, "--set", "target=500", "--db", db, "--json")
    _, tuned, _ = tidebook("tune", NAME, "--jobs", "1", "--db", db)

    assert "signals.backlog.target=500" in text and "Peak of backlog" in text and "Mean wait in backlog" in text
    assert "BACKLOG WAIT" in tuned and "signals.backlog.target=" in tuned
    assert not any(word in (text + tuned).lower() for word in ("cold start", "request", "refused"))
    assert json.loads(as_json)["candidate"]["backlogs"]["backlog"].keys() == {"peak", "mean_wait_s", "left"}


def demand(world, signal, **given):
    """Load, an outage of the source, and no load."""
    w = world({"window": "20s"} | given, replicas=0, load_from="none", signals={"load": signal})
    for seconds, value in (20, 0), (100, 75), (200, None), (100, 15), (100, 0):
        w.poll(seconds, load=value)
    return w


@pytest.mark.parametrize("change", [{"target": "5"}, {"target": "40"}, {"fallback": "20"}])
def test_demand_is_replayed_with_its_silences(world, change):
    ((key, text),) = change.items()
    truth = ask(demand(world, RATE | change), whatif, {"window": "20s"}).recorded

    found = ask(demand(world, RATE), whatif, {f"load.{key}": text})

    assert truth.pod_seconds != pytest.approx(found.recorded.pod_seconds, rel=0.3)
    assert found.candidate.pod_seconds == pytest.approx(truth.pod_seconds, rel=0.02)
    assert found.trust == "good" and found.candidate.backlogs == {}


def test_a_higher_target_is_paid_for_in_time_above_the_recorded_one(world):
    found = ask(demand(world, RATE), whatif, {"target": "40"})

    assert found.model.overloaded_s < 20 and found.candidate.overloaded_s > 150
    assert any("judged by the recorded target of load" in warning for warning in found.warnings)


@pytest.mark.parametrize("signal", [DEPTH, {"sent": True, "target": 10}, RATE | {"query": "depth + rate(x[1m])"}])
def test_what_may_be_a_backlog_is_doubted_when_the_pods_differ(world, signal):
    w = demand(world, signal)

    same, other = ask(w, whatif, {"max-scale": "50"}), ask(w, whatif, {"target": "40"})

    assert (same.trust, other.trust) == ("good", "rough") and "if it is a backlog" in other.warnings[0]


@pytest.mark.parametrize(("signal", "recommends"), [(RATE, True), (DEPTH, False)])
def test_tune_recommends_only_what_the_record_can_show(world, signal, recommends):
    w = world({"scale-down-delay": "5m"}, replicas=0, load_from="none", signals={"load": signal})
    for _ in range(3):
        w.poll(100, load=75)
        w.poll(600, load=0)

    found = ask(w, tune)

    assert found.chosen and found.weighed == ["pod_seconds", "overloaded_s"]
    assert (bool(found.recommended), bool(found.manifest), found.trust == "good") == (recommends,) * 3


def serve(w, seconds, load, name, value):
    for second in range(seconds):
        w.run(1, load, w.gateway, rps=load, queued=0, cold_starts=0)
        if w.replicas and second % 2:
            w.read(name, value)


def service(world, name, signal, **given):
    w = world({"window": "20s"} | given, replicas=0, load_from="gateway", signals={name: signal | {"period": "2s"}})
    for seconds, load, value in (100, 30, 0.4), (100, 5, 2.9), (300, 0, 0.01), (50, 5, 0.4), (250, 0, 0.01):
        serve(w, seconds, load, name, value)
    return w


@pytest.mark.parametrize(
    ("given", "cpu", "changes"),
    [
        ({"target": "4"}, {}, {"target": "4"}),
        ({}, {"target": "200m"}, {"cpu.target": "200m"}),
        # Its pods outlive the recorded ones, and must meet neither a silence nor the last load.
        ({"scale-down-delay": "2m"}, {}, {"scale-down-delay": "2m"}),
    ],
)
def test_a_service_keeps_its_requests_beside_its_cpu(world, given, cpu, changes):
    truth = ask(service(world, "cpu", CPU | cpu, **{"target": "10"} | given), whatif, {"window": "20s"}).recorded

    found = ask(service(world, "cpu", CPU, target="10"), whatif, changes)

    assert truth.pod_seconds > 1.3 * found.recorded.pod_seconds
    assert found.candidate.pod_seconds == pytest.approx(truth.pod_seconds, rel=0.06)
    assert found.requests == pytest.approx(3750, rel=0.02) and found.candidate.cold_starts is not None


def test_a_series_of_the_pods_is_doubted_and_requests_with_no_target_overload_nothing(world):
    w = service(world, "cache", {"series": ["cache"], "target": 3})

    found = ask(w, whatif, {"target": "0.5"})

    assert found.recorded.overloaded_s == 0 and found.candidate.peak_pods == 6
    assert found.trust == "rough" and any("it is read from the pods" in warning for warning in found.warnings)


def test_a_signal_that_came_later_is_changed_from_then_on(world):
    w = world({"window": "20s"}, replicas=1, load_from="none", signals={"old": RATE})
    w.poll(200, old=5)
    w.signals = {"load": RATE}
    w.configure({"window": "20s"})
    w.poll(200, load=5)

    found = ask(w, whatif, {"target": "1"})

    assert found.candidate.pod_seconds == pytest.approx(200 + 5 * 200, rel=0.06) and abs(found.model_error) < 0.02


def test_a_worker_with_only_schedules_can_be_simulated(world):
    w = world({"min-scale": "2"}, replicas=2, load_from="none")
    w.wait(100)

    assert ask(w, whatif, {"min-scale": "3"}).candidate.pod_seconds == pytest.approx(300, rel=0.02)
    assert ask(w, tune).trust == "worthless"


def test_skipping_idle_time_changes_nothing_for_two_signals_in_requests():
    both = settings({"concurrency": {"target": 50}, "rps": {"target": 1}}, serves=True)
    load = requests([*range(20), 20.1, 20.2, 70, 100, 400])

    skipping, stepping = (Simulation(NAME, load, both, ORIGIN, inputs=inputs) for inputs in (None, []))

    assert skipping.finish(ORIGIN + 400) == stepping.finish(ORIGIN + 400) and skipping.counts == stepping.counts


def test_a_worker_that_could_not_wake_again_is_warned_of(world):
    w = world({"min-scale": "1"}, load_from="none", signals={"cpu": CPU})
    w.poll(100, cpu=0.1)

    assert "only a schedule could wake it" in " ".join(ask(w, whatif, {"min-scale": "0"}).warnings)


def test_a_long_time_at_zero_counts_against_the_limit_on_samples(world, monkeypatch):
    monkeypatch.setattr(tracks, "MAX_SAMPLES", 1000)
    w = world(replicas=0, load_from="gateway", signals={"cpu": CPU})
    w.wait(20_000)

    with pytest.raises(BadInput, match=r"more than the 1,000 samples.* Choose a shorter one"):
        ask(w, whatif, {"target": "1"})


AMOUNTS = st.sampled_from([None, 0.0, 0.001, 1.0, 7.0, 500.0, 1e15])
STEPS_S = st.sampled_from([0.0001, 0.001, 1, 5, 700])


@runs(max_examples=40, derandomize=True, deadline=None, database=None)
@for_any(st.lists(st.tuples(STEPS_S, st.sampled_from("ab"), AMOUNTS, AMOUNTS, st.integers(0, 3)), max_size=8))
def test_any_samples_give_a_backlog_that_can_be_simulated(rows):
    worker = settings({"jobs": {"sent": True, "target": 5}}, **{"max-scale": "5"})
    recorder, counts, at = tracks.Recorder(worker), [Count(ORIGIN, 1, 1)], ORIGIN
    for step_s, source, value, arrived, pods in rows:
        at += step_s
        recorder.add(Sample(workload=NAME, at=at, source=source, signal="jobs", value=value, arrived=arrived))
        counts.append(Count(at, pods, pods))

    with np.errstate(divide="raise", invalid="raise", over="raise"):
        simulation = Simulation(NAME, requests([]), worker, ORIGIN, tracks=recorder.tracks(counts, [], at, 1.0))
    simulation.run(at + 10)

    for backlog in simulation.polls.figures(at + 10).values():
        assert 0 <= backlog.left <= backlog.peak < np.inf and 0 <= backlog.mean_wait_s < at - ORIGIN + 60

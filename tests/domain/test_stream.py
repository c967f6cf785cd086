"""The pure step: each input once, the same result after any restart, and no harm from one bad input."""

import tempfile

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.support.world import NAME, START, World
from tidebook.consumers.decider.early_messages import Origin
from tidebook.domain.autoscaler import events as e
from tidebook.domain.autoscaler.policy import Advice, Policy
from tidebook.domain.autoscaler.registry import POLICIES
from tidebook.domain.autoscaler.setting_keys import parse
from tidebook.domain.events import Faulted
from tidebook.domain.observations import Declaration, PodsReport, Sample

STEPS = st.lists(
    st.tuples(st.sampled_from([0, 0.3, 1, 1, 7, 40]), st.sampled_from([0, 0, 0.001, 8, 95.5, 1e9]), st.booleans()),
    min_size=20,
    max_size=60,
)
POLICY_SETTINGS = [
    {"policy": "standard"},
    {"policy": "knative"},
    {"policy": "adaptive", "cold-start-cost": "10s"},
    {"policy": "adaptive", "allow-for-start-time": "true", "container-concurrency": "10"},
]


@settings(derandomize=True, max_examples=25, deadline=None, phases=[Phase.generate])
@given(STEPS, st.sampled_from(POLICY_SETTINGS), st.sampled_from(["linear", "weighted-exponential"]))
def test_repeats_and_restarts_change_nothing(steps, policy, algorithm):
    chosen = policy | {"window": "6s", "metric-aggregation-algorithm": algorithm, "scale-down-delay": "4s"}
    with tempfile.TemporaryDirectory() as folder:
        calm, troubled = World(chosen, f"{folder}/calm"), World(chosen, f"{folder}/troubled")
        for index, (pause, load, gateway) in enumerate(steps):
            for w, times in (calm, 1), (troubled, 2):
                w.wait(pause)
                for _ in range(times):
                    (w.gateway if gateway else w.scrape)(load, rps=load / 2)
            if index % 7 == 0:
                troubled.commit()
                troubled.restart()

        assert troubled.events == calm.events
        assert (troubled.stream.seq, troubled.state.assessment.trackers[0].policy) == (
            calm.stream.seq,
            calm.state.assessment.trackers[0].policy,
        )
        assert troubled.of(Faulted) == []
        assert troubled.replay().mismatches == 0


def test_a_sample_counts_once_however_late_it_comes_again(world):
    w = world({"policy": "knative"})
    w.run(200, 5)
    recorded = w.stream.seq

    for second in range(1, 201):
        w.scrape(5, at=START + second)

    assert w.stream.seq == recorded


def test_an_older_report_does_not_undo_a_newer_one(world):
    w = world(replicas=3)

    w.tell(PodsReport, at=w.now - 5, replicas=3, ready=0, uid="uid-1")

    assert w.state.ready == 3


def test_a_sample_from_the_far_future_is_kept_as_a_dead_letter(world):
    w = world()

    w.scrape(500, at=w.now * 1000)

    assert [letter.reason for letter in w.partition.changes.dead_letters] == ["far_future"]
    assert w.replicas == 1


def test_a_report_waits_a_little_for_its_declaration_even_across_a_restart(world):
    w = world()
    for name in "shop/early", "shop/mistyped":
        w.partition.take(PodsReport(workload=name, at=w.now, replicas=4, ready=4), Origin("probes", 7))
    w.commit()
    w.restart()

    w.partition.take(Declaration(workload="shop/early", at=w.now, settings=parse({})), Origin("control", 0))
    w.partition.advance(w.now + 6)

    assert w.partition.streams["shop/early"].stream.state.ready == 4
    (letter,) = w.partition.changes.dead_letters
    assert (letter.reason, letter.topic, letter.message_offset) == ("unknown_workload", "probes", 7)
    assert "shop/mistyped" in letter.detail


def test_the_clock_never_runs_backwards(world):
    w = world()
    w.run(10, 5)

    w.now -= 3
    w.tell(Sample, source="other", concurrency=500)

    assert w.changes()[0][0] == 10


class Doubling(Policy):
    load: float = 0.0

    @classmethod
    def start(cls, workload, now):
        return cls()

    def record(self, sample, workload, now):
        self.load = 1 / sample.concurrency and sample.concurrency
        return True

    def advise(self, workload, now):
        load = self.load
        return Advice(
            at=now, desired=int(2 * load), reason="doubled", observed_stable=load, observed_panic=load, ready=0
        )


@pytest.fixture
def plugged(world, monkeypatch):
    monkeypatch.setitem(POLICIES, "doubling", Doubling)
    w = world({"policy": "doubling"})
    w.run(40, 3)
    w.commit()
    return w


def test_a_plug_in_policy_is_saved_explained_and_replayed(plugged):
    plugged.restart()

    assert (plugged.replicas, plugged.state.assessment.trackers[0].policy) == (6, Doubling(3))
    assert plugged.explain().reason == "doubled"
    assert plugged.replay().mismatches == 0


def test_a_policy_that_raises_loses_its_workloads_state_and_the_live_count_is_adopted_again(plugged):
    plugged.run(1, 0)
    assert plugged.of(Faulted)[0].cause.startswith("ZeroDivisionError")

    plugged.configure({})
    plugged.report_pods()

    assert (plugged.replicas, plugged.of(e.Adopted)[-1].epoch) == (6, 2)
    assert plugged.replay().mismatches == 0


def test_advice_that_the_log_could_not_read_back_is_a_fault_too(plugged, monkeypatch):
    advice = Advice(at=0.0, desired=2.0, reason="float", observed_stable=1.0, observed_panic=1.0, ready=1)
    monkeypatch.setattr(Doubling, "advise", lambda *_: advice)

    plugged.run(1, 3)

    assert "$.desired" in plugged.of(Faulted)[0].cause


def test_a_missing_plug_in_is_not_replayable_rather_than_a_mismatch(plugged, monkeypatch):
    monkeypatch.delitem(POLICIES, "doubling")
    plugged.restart()
    plugged.settle()

    report = plugged.replay()

    assert "policy is 'doubling'" in plugged.of(Faulted)[0].cause
    assert (report.mismatches, [(found.workload, found.kind) for found in report.not_replayable]) == (
        0,
        [(NAME, "missing_policy")],
    )
    monkeypatch.setitem(POLICIES, "doubling", Doubling)
    assert plugged.replay().mismatches == 0


def test_a_flood_of_samples_and_one_workload_too_many_are_refused_by_name(world, monkeypatch):
    monkeypatch.setattr("tidebook.consumers.decider.partition.MAX_STREAMS", 1)
    found = world()
    for number in range(65):
        found.scrape(1.0, at=found.now + number / 100)
    found.partition.take(
        Declaration(workload="shop/more", at=found.now, settings=found.state.settings), Origin("test", 0)
    )

    assert [letter.detail for letter in found.partition.changes.dead_letters] == [
        "its source sends more than 64 samples a second for one workload",
        "its partition already has 1 workloads, removed ones included",
    ]

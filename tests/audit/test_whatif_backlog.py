"""A what-if of a worker, held to a second run of a queue that is worked item by item."""

import pytest
import yaml

from tests.support.queue_world import LAG, SHAPES, QueueWorld
from tests.support.world import NAME, START
from tidebook.audit.simulation.recording import read
from tidebook.audit.simulation.tune import tune
from tidebook.audit.simulation.whatif import whatif
from tidebook.infra.store.reader import reading


@pytest.fixture
def queue(world):
    def make(shape, target, window="20s", signal=LAG, period=2, kind=QueueWorld, others=None, **options):
        signals = {"backlog": signal | {"target": target, "period": f"{period}s"}} | (others or {})
        w = world({"window": window}, replicas=0, most_ready=0, load_from="none", signals=signals)
        return kind(w, SHAPES.get(shape, shape), period=period, **options)

    return make


def ask(q, question, *arguments, **options):
    q.world.commit()
    with reading(q.world.database) as reader:
        return question(reader, NAME, *arguments, **options)


def assert_foretold(found, truth):
    backlog = found.candidate.backlogs["backlog"]
    assert found.candidate.pod_seconds == pytest.approx(truth.pod_seconds, rel=0.1)
    assert backlog.mean_wait_s == pytest.approx(truth.mean_wait_s, rel=0.2)
    assert backlog.peak == pytest.approx(truth.peak, rel=0.2)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_whatif_foretells_a_run_with_another_target_in_both_directions(queue, shape):
    low, high = (queue(shape, target).run_until_asleep() for target in (50, 1000))

    raised, lowered = ask(low, whatif, {"target": "1000"}), ask(high, whatif, {"backlog.target": "50"})

    assert high.mean_wait_s > 5 * low.mean_wait_s
    assert_foretold(raised, high)
    assert_foretold(lowered, low)
    assert lowered.trust == "good" and abs(lowered.model_error) < 0.05
    assert lowered.recorded.backlogs["backlog"].mean_wait_s == pytest.approx(high.mean_wait_s, rel=0.05)
    assert any("takes each further pod to be as fast" in warning for warning in lowered.warnings)


def test_the_rate_the_rebalance_and_the_partitions_are_taken_from_the_record(queue):
    slow = {"join_s": 10, "commit_s": 5, "most_pods": 6}
    recorded, truth = (queue("bursts", target, **slow).run_until_asleep() for target in (1000, 50))

    drain = ask(recorded, read).tracks[0].drain
    found = ask(recorded, whatif, {"target": "50"})

    assert (drain.rate, drain.delay_s) == (pytest.approx(10, rel=0.03), pytest.approx(10, abs=2))
    assert_foretold(found, truth)
    assert found.candidate.peak_pods == 6


def test_pods_beyond_the_partitions_cost_and_drain_nothing(queue):
    recorded = queue("one batch", 100, most_pods=4).run_until_asleep()

    found = ask(recorded, whatif, {"min-scale": "10", "max-scale": "10"})

    # 6,000 items at 40 a second.
    assert found.candidate.backlogs["backlog"].mean_wait_s == pytest.approx(75, rel=0.05)


def test_the_model_is_polled_with_the_changed_period(queue):
    recorded, truth = queue("bursts", 200).run_until_asleep(), queue("bursts", 200, period=30).run_until_asleep()

    found = ask(recorded, whatif, {"signals.backlog.period": "30s"})

    assert truth.mean_wait_s > 1.3 * recorded.mean_wait_s
    assert_foretold(found, truth)
    assert "only every 30 s" in " ".join(ask(truth, whatif, {"backlog.period": "2s"}).warnings)


def test_figures_of_requests_are_null_for_a_worker(queue):
    found = ask(queue("one batch", 500).run(100), whatif, {"target": "5000"})

    for side in found.recorded, found.model, found.candidate:
        assert (side.cold_starts, side.waiting_s, side.refused, side.overloaded_s) == (None,) * 4
    assert (found.requests, found.estimated) == (None, ["backlogs"])
    assert found.changes == {"signals.backlog.target": "5000"}
    # The range ends with work to do, which must not look like a saving.
    assert any("The pod-seconds to drain that are not counted" in warning for warning in found.warnings)


class TwoSenders(QueueWorld):
    """Each reports half of the queue. One is restarted in a burst, and both are silent in another."""

    before_restart = 0

    def report(self, at):
        if at < 210:
            self.before_restart = self.arrived
        if not 406 < at < 411:
            lost = self.before_restart if at > 210 else 0
            self.world.read("backlog", self.backlog / 2, source="a", arrived=1e9 + self.arrived / 2)
            self.world.read("backlog", self.backlog / 2, source="b", arrived=(self.arrived - lost) / 2)


def test_arrivals_add_up_over_senders_resets_and_silences(queue):
    sent = {"signal": {"sent": True}, "kind": TwoSenders}
    recorded, truth = (queue("bursts", target, **sent).run_until_asleep() for target in (500, 100))

    (track,) = ask(recorded, read).tracks

    assert track.points[-1].arrived == pytest.approx(recorded.arrived, rel=0.01)
    assert_foretold(ask(recorded, whatif, {"target": "100"}), truth)


def test_a_gap_in_the_log_counts_in_no_figure_and_its_arrivals_are_no_burst(queue):
    q = queue("bursts", 200).run(230)
    q.world.jump(150)
    q.arrived += 1_000_000
    q.world.catch_up()
    q.run_until_asleep(300)

    found = ask(q, whatif, {"target": "100"})

    assert found.seconds_missing == 150 and abs(found.model_error) < 0.1
    assert found.model.backlogs["backlog"].peak == pytest.approx(q.peak, rel=0.15)


def test_a_range_has_only_its_own_backlog(queue):
    q = queue(lambda at: 300 if at < 10 else 30 * (300 < at < 310), 200).run_until_asleep(400)

    found = ask(q, whatif, {"target": "100"}, since=START + 250)

    assert q.peak > 2000
    assert max(side.backlogs["backlog"].peak for side in (found.recorded, found.model, found.candidate)) < 400


def test_a_backlog_that_no_pod_has_drained_is_worthless(queue):
    found = ask(queue("steady", 200, join_s=1e6).run(120), whatif, {"target": "100"})

    assert found.trust == "worthless" and "No pod is on record as draining backlog" in found.warnings[0]


def test_pods_that_always_kept_up_do_not_show_their_rate(world):
    w = world({"min-scale": "4"}, replicas=4, load_from="none", signals={"backlog": LAG | {"target": 100}})
    for number in range(60):
        w.wait(5)
        w.read("backlog", 0, arrived=20 * number)

    found = ask(QueueWorld(w, None), whatif, {"min-scale": "1"})

    assert found.trust == "rough" and "too seldom behind with backlog" in " ".join(found.warnings)


class WithCpu(QueueWorld):
    def report(self, at):
        super().report(at)
        if self.world.most_ready:
            self.world.read("cpu", 0.2 * self.world.most_ready * bool(self.waiting))


def test_cpu_beside_a_backlog_is_doubted_only_when_the_pods_differ(queue):
    cpu = {"cpu": {"resource": "cpu", "target": "500m", "period": "2s"}}
    q = queue("bursts", 200, kind=WithCpu, others=cpu).run_until_asleep()

    same, other = ask(q, whatif, {"backlog.fallback": "3"}), ask(q, whatif, {"backlog.target": "50"})

    assert (same.trust, other.trust) == ("good", "rough") and abs(other.model_error) < 0.05
    assert "cpu is replayed as it was" in other.warnings[0]


def test_tune_recommends_what_a_second_run_confirms_as_yaml_for_the_manifest(queue):
    def shape(at):
        return 150 * (at % 450 < 10 and at < 1800)

    present = queue(shape, 400, window="120s").run(1830)

    found = ask(present, tune)

    manifest = yaml.safe_load(found.manifest)
    tuned = queue(shape, manifest["signals"]["backlog"]["target"], manifest["settings"]["window"]).run(1830)
    assert found.trust == "good", found.warnings
    assert found.weighed == ["pod_seconds", "backlog_wait_s"]
    assert tuned.pod_seconds < 0.95 * present.pod_seconds and tuned.mean_wait_s < 0.95 * present.mean_wait_s
    assert (found.present.later.requests, found.present.later.cold_starts) == (None, None)
    assert "mean wait in the backlog" in found.summary and "Merge these into shop/cart" in found.paste_into

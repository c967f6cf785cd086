"""What the log says of an HPA that Kubernetes runs."""

import pytest

from tests.kubernetes.hpa_rig import external, utilization
from tests.support import logs
from tests.support.hpa_world import CPU, HpaWorld, condition
from tests.support.world import NAME, START
from tidebook.audit.explain.period import explain_period
from tidebook.audit.history.words import describe_entries
from tidebook.audit.simulation.tune import tune
from tidebook.audit.simulation.whatif import whatif
from tidebook.audit.timeline.workload_timeline import timeline
from tidebook.domain.hpa.events import HpaFound, HpaHeld, HpaScaled
from tidebook.infra.store.reader import reading

STABILIZED = {"able": "ScaleDownStabilized"}
QUEUE_FAILS = condition(
    "ScalingActive",
    "FailedGetExternalMetric",
    "unable to get external metric shop/queue/nil: Get https://me:hunter2@metrics.example/q?token=abc: timeout",
    "False",
)


@pytest.fixture
def recorded(tmp_path):
    worlds = []

    def make(*metrics, url=str(tmp_path / "log.db"), **options):
        worlds.append(HpaWorld(url, *(metrics or [utilization(70)]), **options))
        return worlds[-1]

    yield make
    for made in worlds:
        assert made.replay().differences == []
        made.database.close()


def ask(w, question, *arguments):
    w.commit()
    with reading(w.database) as reader:
        return question(reader, *arguments)


def history(w):
    return ask(w, lambda reader: describe_entries(reader, list(reader.entries(NAME))))


def peak_and_fall(w):
    """From 2 pods to 4 at 30 s. The metric asks for 4 until 62 s, and the window then holds them until 362 s."""
    w.sync(70)
    w.sync(140, to=4, chosen=CPU)
    w.sync(70)
    w.wait(15)
    w.sync(30, **STABILIZED)
    w.wait(270)
    w.sync(30, to=2, chosen=CPU)
    w.sync(60)


def test_explain_names_the_metric_and_the_window_that_held_the_count_and_its_end(recorded):
    w = recorded(utilization(70), external("queue", 30), replicas=4)
    w.sync(70, 10)
    w.wait(60)
    w.sync(20, 20, chosen="external metric queue(nil)", **STABILIZED)
    w.wait(100)

    answer = w.explain()

    assert (answer.desired, answer.deciding_signal, answer.agreement) == (4, "queue", "agrees")
    # The status stood until the sync before the new one, at 75 s.
    assert (answer.held_by, answer.held_until) == ("scale_down_delay", START + 375)
    assert [(each.name, each.value, each.count) for each in answer.signals] == [("cpu", 80, 2), ("queue", 80, 3)]
    assert "ask for 3 pods, but the scale-down stabilization window" in answer.why_this_count[0]
    assert "cpu is above 77 % a pod or queue is above 132 in all" in answer.why_no_change[0]
    assert w.of(HpaHeld)[-1] == HpaHeld("scale_down_delay", 3, "queue", START + 375)


@pytest.mark.parametrize(
    ("value", "status", "spec", "reason", "words"),
    [
        (76, {}, {}, "tolerance", "within the tolerance (10 %)"),
        (500, {"to": 8, "limited": "ScaleUpLimit"}, {"most": 50}, "scale_up_policies", "at most double"),
        (500, {"to": 6, "limited": "TooManyReplicas"}, {"most": 6}, "max_scale", "its maximum is 6 pods"),
        (10, STABILIZED, {"least": 4}, "min_scale", "its minimum is 4 pods"),
        (
            140,
            {"able": "ScaleUpStabilized"},
            {"behavior": {"scaleUp": {"stabilizationWindowSeconds": 60}}},
            "scale_up_delay",
            "lowest count asked for in the last 60 s",
        ),
    ],
)
def test_each_thing_that_can_hold_a_count_is_named(recorded, value, status, spec, reason, words):
    w = recorded(replicas=4, **spec)
    w.sync(70)
    w.sync(value, **status)

    answer = w.explain()

    assert (answer.held_by, answer.deciding_signal, answer.agreement) == (reason, "cpu", "agrees")
    assert words in " ".join(answer.why_this_count)
    assert w.of(HpaHeld)[-1].hold == reason


def test_a_count_that_the_arithmetic_does_not_give_gets_no_cause_and_spoils_no_later_answer(recorded):
    w = recorded(replicas=4)
    w.sync(70)
    w.sync(140, chosen=CPU)
    differing = w.explain()
    w.sync(70)

    assert (differing.agreement, differing.reason, differing.held_by) == ("differs", "unexplained", None)
    assert "arithmetic gives 8 pods, so Tidebook cannot fully account for this" in " ".join(differing.why_this_count)
    assert (w.explain().agreement, w.explain().reason) == ("agrees", "metric")


def test_pods_that_the_target_shows_as_not_ready_count_as_idle(recorded):
    w = recorded(replicas=4)
    w.sync(70)
    w.report_pods(4, ready=2)
    w.sync(140)

    answer = w.explain()

    assert answer.agreement == "agrees"
    assert "Only 2 of its 4 pods were ready" in " ".join(answer.why_this_count)


def test_a_metric_that_fails_is_named_with_no_secret_and_old_values_are_not_shown(recorded):
    w = recorded(utilization(70), external("queue", 30))
    w.sync(70, 10)
    w.sync(70, 10, able="SucceededGetScale", active=QUEUE_FAILS)

    answer = w.explain()

    assert (answer.reason, [each.value for each in answer.signals]) == ("silent_signal", [None, None])
    assert [each.health for each in answer.signals] == ["ok", "silent"]
    assert "shop/queue/nil: Get (an address) timeout" in answer.why_this_count[0]
    assert "hunter2" not in repr(w.events) + repr(w.state.report)
    assert (logs.stuck(w), "silent_signal" in logs.concerns(w)) == (["silent_signal"], True)
    w.sync(70, 10)
    assert logs.concerns(w).keys() == {"recorded"}


def test_a_count_that_was_set_by_hand_is_not_put_down_to_the_hpa(recorded):
    w = recorded()
    w.sync(70)
    w.wait(60)
    w.report_pods(5)
    meanwhile = w.explain()
    w.sync(70)

    assert (meanwhile.desired, meanwhile.reason) == (5, "drift")
    assert [(each.previous, each.replicas, each.by) for each in w.of(HpaScaled)] == [(2, 5, "other")]


def test_what_happened_while_no_shadow_ran_is_found_and_not_explained(recorded):
    w = recorded()
    w.sync(70)
    w.jump(600)
    w.catch_up()
    w.report_pods(6)
    w.sync(20, to=2)
    unknown = w.explain(300)

    assert (unknown.basis, unknown.desired) == ("nothing", None)
    assert [(each.reason, each.replicas) for each in w.of(HpaFound)] == [("first_seen", 2), ("missed", 6)]
    assert [each.by for each in w.of(HpaScaled)] == ["hpa"]


def test_while_the_cluster_cannot_be_watched_the_last_status_is_not_taken_to_stand(recorded):
    w = recorded()
    w.sync(70)
    w.report(unwatched=True)
    w.wait(100)
    concerns = logs.concerns(w)
    w.report(unwatched=False)
    w.wait(100)

    chart = ask(w, lambda reader: timeline(reader, reader.status(NAME), START, w.now, 400, w.now))

    assert (w.explain(60).reason, w.explain(60).desired, w.explain().desired) == ("unwatched", None, 2)
    assert "unwatched" in concerns
    assert [count for _, count in chart.desired] == [2, None, 2]
    assert [chart.signals[0].values.mean[second] for second in (20, 80, 150)] == [None, None, 140]


def test_an_edit_that_leaves_the_status_as_it_is_still_counts(recorded):
    w = recorded(replicas=4)
    w.sync(70)
    w.configure(w.spec | {"metrics": [utilization(66)]})
    at_once = w.explain()
    w.wait(31)

    assert (at_once.reason, at_once.signals[0].value) == ("unsynced", None)
    assert (w.explain().reason, w.explain().signals[0].target) == ("tolerance", 66)


def test_ready_pods_are_not_claimed_for_a_target_that_is_not_watched(recorded):
    w = recorded(watches_pods=False)
    w.sync(140, to=4)

    assert (w.explain().desired, w.explain().ready) == (4, None)
    assert "ready_unknown" in logs.concerns(w)


def test_a_scaled_object_tells_of_its_activation_cooldown_and_fallback(recorded):
    trigger = {"type": "kafka", "metadata": {"activationLagThreshold": "5"}}
    w = recorded(external("s0-kafka-orders", 10), replicas=0, keda={"cooldownPeriod": 120, "triggers": [trigger]})
    off = {"able": "SucceededGetScale", "active": condition("ScalingActive", "ScalingDisabled", status="False")}
    w.keda_says("ScalerNotActive")
    w.sync(**off)
    w.wait(60)
    asleep = w.explain()
    w.report_pods(1)
    w.keda_says("ScalerActive", None, condition("Fallback", "FallbackExists"))
    woken = w.explain()
    w.sync(8)
    w.keda_says("ScalerCooldown", w.now)
    w.sync(0, **STABILIZED)
    cooling = w.explain()
    w.wait(105)
    w.report_pods(0)
    w.keda_says("ScalerNotActive")
    w.sync(**off)

    assert (asleep.reason, asleep.signals[0].remark) == ("idle", "not in its status; active above 5")
    assert (woken.reason, "fallback is in force" in woken.notes[0]) == ("active", True)
    assert (cooling.held_by, cooling.held_until) == ("cooldown", START + 210)
    assert [text for text in history(w) if "scaled" in text] == [
        "KEDA scaled 0 → 1, because of a trigger being active",
        "KEDA scaled 1 → 0, because of no trigger being active",
    ]
    # The pod stays a minute less.
    estimate = ask(w, whatif, NAME, {"cooldown-period": "60s"})
    assert estimate.model.pod_seconds - estimate.candidate.pod_seconds == pytest.approx(60, abs=15)


def test_the_views_and_the_timeline_have_it_as_they_have_any_workload(recorded, blank_url):
    w = recorded(url=blank_url)
    peak_and_fall(w)

    chart = ask(w, lambda reader: timeline(reader, reader.status(NAME), START, w.now, 400, w.now))
    period = ask(w, lambda reader: explain_period(reader, reader.status(NAME), START, w.now))

    decided = logs.rows(w, "SELECT * FROM ops_decisions ORDER BY at")
    assert [(row.at, row.previous, row.replicas, row.signal, row.shadow) for row in decided] == [
        (30, 2, 4, "cpu", False),
        (362, 4, 2, "cpu", False),
    ]
    assert [(row.executor, row.desired) for row in logs.rows(w, "SELECT * FROM ops_workloads")] == [("hpa", 2)]
    assert logs.stuck(w) == []
    assert [(at - START, count) for at, count in chart.desired] == [(0, 2), (30, 4), (362, 2)]
    assert [chart.signals[0].values.mean[second] for second in (20, 40, 200)] == [140, 280, 120]
    assert (period.causes[0].code, period.causes[0].seconds) == ("scale_down_delay", 285)


def test_what_if_the_target_were_lower_or_scale_down_waited_less(recorded):
    w = recorded()
    peak_and_fall(w)

    sooner = ask(w, whatif, NAME, {"scale-down-delay": "60s"})
    lower = ask(w, whatif, NAME, {"target": "60%"})

    assert abs(sooner.model_error) < 0.05
    # Two pods go four minutes sooner.
    assert sooner.model.pod_seconds - sooner.candidate.pod_seconds == pytest.approx(480, abs=30)
    assert (lower.model.peak_pods, lower.candidate.peak_pods) == (4, 5)
    assert all("policy" not in trial.changes for trial in ask(w, tune, NAME).trials)


def test_it_is_explained_from_its_events_once_the_statuses_are_dropped(recorded):
    w = recorded()
    peak_and_fall(w)
    for number in range(320):
        w.sync(68 + number % 2)
    logs.cut(w, samples=w.now - START)

    answer = w.explain(200)

    assert (answer.basis, answer.desired, answer.held_by) == ("events", 4, "scale_down_delay")
    assert answer.deciding_signal == "cpu"


def test_a_count_that_had_no_cause_gets_none_once_the_statuses_are_dropped(recorded):
    w = recorded(replicas=4)
    w.sync(70)
    w.sync(140, chosen=CPU, to=5)
    asked_s = w.now - START
    for number in range(320):
        w.sync(68 + number % 2)
    logs.cut(w, samples=w.now - START)

    answer = w.explain(asked_s + 1)

    assert (answer.basis, answer.desired, answer.reason) == ("events", 5, "unexplained")


def test_a_decider_that_restarts_goes_on_with_the_windows_that_it_knew(recorded):
    w = recorded(replicas=4)
    w.sync(70)
    w.sync(30, **STABILIZED)
    logs.settle(w)
    before = w.state

    w.restart()

    assert (w.state, w.state.held_until) == (before, START + 315)

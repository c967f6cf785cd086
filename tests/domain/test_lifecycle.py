"""The machine's way to zero and back, with its timers, on a virtual clock."""

import pytest

from tidebook.domain.autoscaler import events as e
from tidebook.domain.autoscaler.phases import SUB_STATES, Conditions, Phase, walk
from tidebook.domain.observations import ProbeReport, Removal

ACTIVATING, ACTIVE, INACTIVE = Phase
BOTH = pytest.mark.parametrize("policy", ["standard", "knative"])


@pytest.mark.parametrize(
    ("conditions", "from_activating", "from_active", "from_inactive"),
    [
        (Conditions(no_load=True, deadline_passed=True, window_passed=True), "TimedOut", "NoTraffic", "NoTraffic"),
        (Conditions(no_load=True, enough_ready=True), "Serving", "Serving", "NoTraffic"),
        (Conditions(has_load=True, needs_pods=False), "NoTraffic", "NoTraffic", "NoTraffic"),
        (Conditions(found_at_zero=True), "NoTraffic", "NoTraffic", "NoTraffic"),
        (Conditions(load_unknown=True), "Queued", "Queued", "NoTraffic"),
        (Conditions(load_unknown=True, enough_ready=True), "Serving", "Serving", None),
        (Conditions(has_load=True), "Queued", "Queued", "Queued"),
        (Conditions(has_load=True, enough_ready=True), "Serving", "Serving", "Serving"),
    ],
)
def test_every_way_into_a_phase(conditions, from_activating, from_active, from_inactive):
    leads_to = {"TimedOut": INACTIVE, "NoTraffic": INACTIVE, "Queued": ACTIVATING, "Serving": ACTIVE}

    for phase, reason in zip(Phase, (from_activating, from_active, from_inactive), strict=True):
        assert walk(phase, conditions).enters == (reason and (leads_to[reason], reason))


def test_no_step_to_zero_can_be_passed_over():
    waits = "no_load", "gateway_in_path", "retention_passed", "grace_passed"

    for step, unmet in zip(SUB_STATES[INACTIVE], [*waits, None], strict=True):
        assert walk(INACTIVE, Conditions(**{wait: wait != unmet for wait in waits})).sub_state == step


@BOTH
def test_an_idle_workload_waits_out_the_window_and_then_the_grace_period(world, policy):
    w = world({"policy": policy, "target-burst-capacity": "0"})

    w.run(100, 0)

    assert [(at, event.phase) for at, event in w.events if isinstance(event, e.PhaseChanged)] == [
        (0, ACTIVE),
        (60, INACTIVE),
    ]
    assert w.changes() == [(90, 0)]


def test_time_already_spent_behind_the_gateway_counts_towards_the_grace_period(world):
    w = world({"target-burst-capacity": "-1"})

    w.run(100, 0)

    assert w.changes() == [(60, 0)]
    assert w.of(e.ProbeRequested) == []


def test_the_retention_period_keeps_the_last_pod_even_on_the_fast_path(world):
    w = world({"target-burst-capacity": "-1", "scale-to-zero-pod-retention-period": "45s"})

    w.run(120, 0)

    assert w.changes() == [(105, 0)]


def test_the_last_pod_stays_until_the_gateway_answers_the_probe(world):
    w = world()
    w.gateway_answers = False
    w.run(100, 0)
    w.tell(ProbeReport, version=w.state.probe.version, ok=False, detail="nothing answers")
    w.run(60, 0)

    asked_at = [at for at, event in w.events if isinstance(event, e.ProbeRequested)]
    assert asked_at == [60, 101, 151]  # again a second after a failure, and after 50 s without an answer
    assert w.replicas == 1

    w.tell(ProbeReport, version=w.state.probe.version, ok=True)
    assert w.replicas == 0


@BOTH
def test_pods_that_never_become_ready_are_given_up_on_without_any_sample(world, policy):
    w = world({"policy": policy, "progress-deadline": "60s"}, most_ready=0)

    w.wait(200)

    assert w.changes() == [(pytest.approx(90.001), 0)]
    assert w.of(e.PhaseChanged) == [e.PhaseChanged(INACTIVE, "TimedOut")]


def test_the_initial_scale_binds_only_until_it_has_been_reached(world):
    w = world({"initial-scale": "3"}, replicas=0, most_ready=2)
    w.run(70, 5)
    assert (w.replicas, w.state.status.phase) == (3, ACTIVATING)

    w.most_ready = 3
    w.report_pods()
    w.run(4, 5)

    assert (w.replicas, w.state.status.phase) == (1, ACTIVE)


def test_a_steady_workload_writes_no_event_and_a_sleeping_one_has_no_timer(world):
    w = world()
    w.run(300, 5)
    assert w.of(object, since=61) == []

    w.run(100, 0)
    w.wait(10)

    assert (w.replicas, w.stream.deadline) == (0, None)


def test_a_command_without_a_result_is_sent_again_ever_more_rarely(world):
    w = world({"max-scale": "2"})
    w.executor_works = False

    w.run(80, 100)

    assert [at for at, event in w.events if isinstance(event, e.CommandIssued) and at] == [6, 16, 36, 76]
    assert "No executor confirms the commands. Is one running?" in w.explain().notes


def test_a_removed_workload_is_left_alone_until_it_is_declared_again(world):
    w = world()
    w.tell(Removal)
    w.run(100, 500)
    assert w.replicas == 1

    w.configure({})
    w.report_pods()
    w.run(2, 30)

    assert (w.replicas, w.target.fence.epoch) == (3, 2)
    assert w.replay().mismatches == 0


def test_an_outside_executor_needs_to_report_only_its_results(world):
    w = world(executor="external")

    w.run(5, 30)
    assert (w.replicas, w.state.status.phase) == (3, ACTIVE)

    w.run(200, 0)
    assert w.replicas == 0

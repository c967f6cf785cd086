"""Faults reported against comparable systems, on a virtual clock. tests/system has those that need real pods."""

import pytest

from tidebook.domain.autoscaler import events as e


def test_f1_every_scrape_fails(world):
    w = world(replicas=4)
    w.run(120, 40)

    w.wait(300)

    assert set(w.ordered()) == {4}
    assert w.of(e.HoldChanged, since=120) == [e.HoldChanged("no_data")]
    assert w.explain().reason == "no_data"


def test_f2_holes_in_the_window(world):
    standard, knative = world(replicas=10), world({"policy": "knative"}, replicas=10)

    for w in standard, knative:
        w.run(120, 100)
        for _ in range(60):
            w.wait(1)
            w.run(1, 100)

    assert set(standard.ordered()) == {10}
    assert "30 s of it had no sample, and carry the last measured load, not zero." in standard.explain().why_this_count
    assert knative.replicas == 5  # it takes each hole for a second without load


def test_f2_a_measured_zero_does_lower_the_count(world):
    w = world(replicas=10)
    w.run(120, 100)

    for _ in range(60):
        w.run(1, 0)
        w.run(1, 100)

    assert w.replicas == 5


def test_f5_restart_under_load(world):
    w = world(replicas=7)
    w.run(95, 70)
    w.commit()
    w.run(10, 70)
    w.commit()
    before = w.stream.snapshot()

    w.restart()
    assert w.stream.snapshot() == before  # the windows and timers are as they were
    w.wait(20)
    w.run(120, 70)
    assert set(w.ordered()) == {7}

    w.run(62, 20)
    assert w.replicas == 2
    assert w.replay().mismatches == 0


def test_f6_slow_pods_outlast_the_panic_window(world):
    w = world(replicas=10, most_ready=10)
    w.run(70, 100)

    for _ in range(200):
        w.run(1, 100, proxied_concurrency=100)
        w.gateway(2000, queued=1900)

    reached = next(at for at, replicas in w.changes() if replicas == 200)
    assert reached == 72
    assert set(w.ordered(since=reached + 1)) <= {200}
    assert w.replicas == 200


@pytest.mark.parametrize("pause", [0, 1, 30])
def test_f7_a_request_right_after_zero_is_given_a_pod_at_once(world, pause):
    w = world()
    while w.replicas:
        w.run(1, 0)
    w.wait(pause)

    w.gateway(1)

    assert [replicas for _, replicas in w.changes()] == [0, 1]


def test_f13_a_broken_old_revision_reaches_zero(world):
    w = world({"progress-deadline": "60s"}, replicas=2)
    w.run(70, 20)
    w.most_ready = 0
    w.report_pods()
    w.run(10, 50, send=w.gateway)
    assert w.state.assessment.panic

    # The waiting requests time out, the activator falls silent, and no pod is left to scrape.
    w.run(1, 0, send=w.gateway)
    w.run(100, 0, pods=0)

    assert (w.replicas, w.state.assessment.panic) == (0, False)

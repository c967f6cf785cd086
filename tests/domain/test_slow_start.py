"""`allow-for-start-time`, in a closed loop with pods that take 30 s to start."""

import numpy as np
import pytest

from bench.slow_pods import ALLOW, LOADS, START, after_warm_up, simulation
from tidebook.audit.explain.workload import explain_state


def test_a_ramp_is_met_in_time():
    (late, _), (timely, most) = after_warm_up("ramp", {}), after_warm_up("ramp", ALLOW)

    assert timely.waiting_s < late.waiting_s / 4
    assert most <= 1.3 * 200 / 7


def test_the_queue_of_a_step_causes_no_overshoot():
    (plain, wild), (allowed, most) = after_warm_up("step", {}), after_warm_up("step", ALLOW)

    # Ten pods serve the arrivals, and some twenty more work off the queue.
    assert wild > 100 and most <= 40
    assert allowed.pod_seconds < plain.pod_seconds / 3
    assert allowed.refused == 0


def test_requests_that_turn_slow_get_their_pods():
    run = simulation([14] * 600, ALLOW, durations=np.r_[[1.0] * 300, [8.0] * 300])
    run.run(START + 520)

    assert run.run(START + 600).waiting_s == 0
    assert run.counts[-1].ready >= 16
    assert run.stream.state.assessment.trackers[0].policy.slow_start.request_s == pytest.approx(8, rel=0.1)


def test_steady_load_costs_about_the_same():
    (plain, _), (allowed, _) = (after_warm_up("steady", settings) for settings in ({}, ALLOW))
    assert allowed.pod_seconds == pytest.approx(plain.pod_seconds, rel=0.05)


def test_explain_says_what_it_allows_for():
    def said(rates, at):
        run = simulation(rates, ALLOW)
        run.run(START + at)
        found = explain_state("shop/cart", run.stream.state, START + at)
        return found.reason, " ".join(found.why_this_count)

    reason, text = said(LOADS["ramp"], 450)
    assert reason == "ramp" and "a pod takes 30 s to start" in text
    assert "Part of that load is a queue" in said(LOADS["step"], 320)[1]


def test_the_start_time_is_that_of_the_first_pod_of_each_order_and_survives_a_restart(world):
    w = world(ALLOW, most_ready=1)
    w.run(20, 30)
    w.run(10, 60)
    ordered_at = w.changes()[0][0]
    w.most_ready = 3
    w.report_pods()
    w.run(4, 60)
    w.most_ready = 6
    w.report_pods()
    w.commit()
    w.restart()

    assert w.state.pods.start_times == [30 - ordered_at]
    assert w.replay().mismatches == 0

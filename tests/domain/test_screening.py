"""A sample counts only for the load that it shows now."""

import pytest

from tests.support.logs import concerns, stuck
from tidebook.domain.autoscaler import events as e


def run_idle_gateway(w, seconds, load=None, **fields):
    for _ in range(seconds):
        w.wait(1)
        w.gateway(0, rps=0)
        if w.replicas:
            w.scrape(load, pods=w.replicas, **fields)


def test_a_sample_that_is_older_than_the_window_is_not_present_load(world):
    w = world({"window": "6s", "min-scale": "1"})
    w.run(20, 0)

    for source in "a", "b":
        w.scrape(40, source=source, at=w.now - 13)
    w.run(20, 0)

    assert max(w.ordered()) == 1


def test_load_that_keeps_coming_too_late_is_not_taken_for_idleness(world):
    w = world({"window": "6s"})
    w.run(20, 40)

    for _ in range(60):
        w.run(1, 0)
        w.scrape(40, source="slow clock", at=w.now - 13)

    assert (w.replicas, w.state.evidence.hold) == (4, "partial_data")


def test_load_that_comes_too_late_to_wake_a_workload_is_a_concern_while_it_lasts(world):
    w = world({"window": "6s", "scale-to-zero-grace-period": "1s"})
    w.run(60, 0)

    w.scrape(40, source="slow clock", at=w.now - 13)
    assert (w.replicas, list(concerns(w))) == (0, ["partial_data"])

    w.wait(10)
    assert (concerns(w), w.stream.deadline) == ({}, None)


def test_the_zero_that_ends_an_old_backlog_still_counts(world):
    w = world({"window": "6s", "min-scale": "1"})
    w.run(3, 10)
    w.wait(30)

    w.scrape(0, at=w.now - 29)
    w.scrape(0)

    assert w.state.assessment.trackers[0].policy.load.averages(w.state.settings, w.now) == (0, 0)


@pytest.mark.parametrize("policy", ["standard", "knative"])
@pytest.mark.parametrize("metric", ["concurrency", "rps"])
def test_no_source_can_cancel_the_load_of_another(world, policy, metric):
    w = world({"window": "6s", "policy": policy, "metric": metric})

    for _ in range(80):
        w.run(1, 15, rps=15)
        w.scrape(0, source="other", rps=0, **{f"proxied_{metric}": 20})

    assert w.replicas == 2


@pytest.mark.parametrize(("metric", "reading"), [("concurrency", {"load": 1}), ("rps", {"rps": 2})])
def test_a_reading_that_stands_still_behind_an_idle_gateway_reaches_zero(world, metric, reading):
    w = world({"metric": metric})

    run_idle_gateway(w, 200, **reading)

    assert (w.replicas, [event.verdict for event in w.of(e.GaugeJudged)]) == (0, ["ignored"])
    assert w.replay().mismatches == 0


def test_a_reading_counts_while_it_moves_or_the_gateway_is_busy_or_silent(world):
    moving, busy, silent, distrusted = world(), world(), world(), world({"trust-idle-gateway": "false"})

    for second in range(200):
        run_idle_gateway(moving, 1, 1 + second // 30 % 2)
        busy.gateway(1, proxied_concurrency=1)
        busy.run(1, 1, pods=1)
        silent.run(1, 1, pods=1)
        run_idle_gateway(distrusted, 1, 1)

    assert [(w.replicas, w.of(e.GaugeJudged)) for w in (moving, busy, silent, distrusted)] == [(1, [])] * 4


def test_where_callers_can_pass_the_gateway_a_gauge_that_stands_still_is_only_a_concern(world):
    w = world({"window": "6s", "target-burst-capacity": "0"}, executor="cluster")

    run_idle_gateway(w, 40, 1)
    assert (w.replicas, list(concerns(w)), stuck(w)) == (1, ["stuck_gauge"], ["stuck_gauge"])

    run_idle_gateway(w, 1, 2)
    assert (concerns(w), stuck(w)) == ({}, [])


@pytest.mark.parametrize("declared", [{"load_from": "external"}, {"executor": "external"}])
def test_a_source_that_stops_while_its_workload_sleeps_is_shown_as_silent(world, blank_url, declared):
    w = world({"window": "6s", "scale-to-zero-grace-period": "1s"}, url=blank_url, **declared)
    w.run(60, 0, source="exporter")
    assert (w.replicas, concerns(w), stuck(w)) == (0, {}, [])

    w.wait(10)
    assert (list(concerns(w)), stuck(w), w.stream.deadline) == (["silent_source"], ["silent_source"], None)

    w.run(3, 5, source="exporter")
    assert (w.replicas, concerns(w), stuck(w)) == (1, {}, [])


def test_a_scraped_workload_that_sleeps_has_no_source_to_miss(world):
    w = world({"window": "6s", "scale-to-zero-grace-period": "1s"})
    w.run(60, 0)

    w.wait(100)

    assert (w.replicas, concerns(w)) == (0, {})

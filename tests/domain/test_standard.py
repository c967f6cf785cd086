"""Each departure of `standard`, with its switch on and off."""

import pytest

from tidebook.domain.autoscaler import events as e
from tidebook.domain.autoscaler.settings import DEPARTURES


def test_with_every_switch_off_it_decides_as_knative_does(world):
    worlds = world({"policy": "knative"}), world(dict.fromkeys(DEPARTURES, "false"))

    for w in worlds:
        for seconds, load in (20, 8), (15, 300), (90, 42), (150, 0):
            w.run(seconds, load)

    assert worlds[0].changes() == worlds[1].changes()
    assert len(worlds[0].changes()) > 10


def test_two_samples_in_one_second_do_not_add_up(world):
    w = world()

    for _ in range(20):
        w.wait(0.5)
        w.scrape(30)

    assert w.state.assessment.advice.observed_stable == 30


def test_a_late_sample_replaces_what_stood_in_for_it(world):
    w = world({"window": "10s"})
    w.run(8, 10)
    w.wait(1)
    late = w.now
    w.run(1, 10)

    w.scrape(110, at=late)
    w.run(2, 10)

    assert w.state.assessment.advice.observed_stable == 20  # nine seconds of 10, and one of 110


def test_sources_add_up_and_a_gateway_that_died_stops_counting(world):
    w = world({"window": "10s"})
    for _ in range(12):
        w.run(1, 20)
        w.gateway(30)
    assert w.replicas == 5

    w.run(30, 20)

    assert w.replicas == 2


def test_one_of_two_sources_going_silent_is_not_taken_for_less_load(world):
    w = world()
    for _ in range(70):
        w.run(1, 10)
        w.scrape(90, source="other")

    w.run(500, 10)
    assert w.replicas == 10
    assert "The source 'other' has gone silent, and its last load still counts." in w.explain().why_this_count

    w.run(200, 10)
    assert w.replicas == 1


def test_a_gateway_that_goes_on_reporting_is_no_evidence_about_pods_that_cannot_be_scraped(world):
    w = world()
    w.run(70, 40)

    w.run(300, 0, send=w.gateway)
    assert (w.replicas, w.state.evidence.hold) == (4, "no_data")

    w.run(2, 40)
    assert (w.replicas, w.state.evidence.hold) == (4, None)


@pytest.mark.parametrize(("switch", "after_high"), [("true", 8), ("false", 4)])
def test_a_partial_scrape_may_raise_the_count_but_never_lower_it(world, switch, after_high):
    w = world({"use-partial-scrapes": switch})
    w.run(70, 40)

    w.run(200, 0, partial=True)
    assert (w.replicas, w.state.evidence.hold) == (4, "partial_data")

    w.run(70, 80, partial=True)
    assert w.replicas == after_high


@pytest.mark.parametrize(("switch", "at"), [("true", 71), ("false", 72)])
def test_a_raise_does_not_wait_for_the_tick(world, switch, at):
    w = world({"raise-on-every-sample": switch})
    w.run(70, 5)

    w.run(3, 100)

    assert w.changes()[0][0] == at


@pytest.mark.parametrize(("switch", "seconds"), [("true", 2), ("false", 6)])
def test_a_jump_that_holds_is_sized_from_the_latest_samples(world, switch, seconds):
    w = world({"target": "70", "size-jumps-from-latest": switch})
    w.run(70, 35)

    w.run(30, 690)

    assert w.changes()[-1] == (70 + seconds, 10)


def test_a_spike_of_one_sample_is_no_jump(world):
    w = world({"target": "70"})
    w.run(70, 35)

    w.run(1, 690)
    w.wait(1)
    w.gateway(0)  # opens the next second, into which the spike is carried
    w.scrape(35)
    w.run(10, 35)

    assert max(w.ordered()) == 3  # the panic window's average, as in Knative


@pytest.mark.parametrize(("switch", "replicas"), [("true", 8), ("false", 4)])
def test_changed_settings_apply_at_once(world, switch, replicas):
    w = world({"apply-settings-at-once": switch})
    w.run(71, 40)

    w.configure({"apply-settings-at-once": switch, "target": "5"})

    assert w.replicas == replicas


@pytest.mark.parametrize(("policy", "replicas"), [("standard", 1), ("knative", 0)])
def test_the_very_first_request_wakes_at_once(world, policy, replicas):
    w = world({"policy": policy, "initial-scale": "0", "allow-zero-initial-scale": "true"}, replicas=0)
    w.wait(0.5)

    w.gateway(1)

    assert w.replicas == replicas


def test_that_no_pod_was_ready_says_nothing_of_the_load_that_pods_then_have(world):
    w = world({"initial-scale": "5"}, replicas=5, most_ready=0)
    w.run(20, 0, pods=0)

    w.most_ready = 5
    w.report_pods()
    w.run(3, 0, send=w.gateway)
    for _ in range(20):
        w.scrape(50)
        w.run(1, 0, send=w.gateway)
        w.wait(0.001)

    assert set(w.ordered()) == {5}


def test_requests_too_short_for_a_scraped_gauge_still_keep_a_pod(world):
    w = world()

    for _ in range(200):
        w.run(1, 0)
        w.gateway(0.01, proxied_concurrency=0.01)

    assert w.changes() == []
    assert w.explain().reason == "recent_request"


def test_silence_during_the_grace_period_keeps_the_last_pod(world):
    w = world({"target-burst-capacity": "0"})
    w.run(70, 0)

    w.wait(600)
    assert w.replicas == 1

    w.run(1, 0)
    assert w.replicas == 0


def test_bounds_need_no_evidence(world):
    w = world()
    w.run(70, 80)
    w.wait(100)

    w.configure({"max-scale": "3"})

    assert (w.replicas, w.state.evidence.hold) == (3, "no_data")
    assert w.of(e.ScaleDecided)[-1].reason == "max_scale"


def test_rps_is_scaled_on_and_a_sample_without_it_is_refused(world):
    w = world({"metric": "rps"})
    w.run(5, 1, rps=45, proxied_rps=10)
    w.run(1, 900)

    assert w.replicas == 4
    assert [letter.detail for letter in w.partition.changes.dead_letters] == [
        "the sample has no rps, which its workload scales on"
    ]

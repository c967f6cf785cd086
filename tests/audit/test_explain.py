"""The three questions, held to arithmetic that is worked out here."""

import pytest

from tests.support.logs import cut
from tests.support.world import START
from tidebook.audit.history.words import describe
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import OverridesReport, PodsReport
from tidebook.domain.overrides import Override


@pytest.fixture
def steady(world):
    """33 requests at once, against a target of 70 % of 10."""
    w = world({"target-utilization-percentage": "70", "target-burst-capacity": "5"})
    w.run(130, 33)
    return w


def test_why_this_count(steady):
    found = steady.explain()

    assert (found.phase, found.desired, found.reason) == ("Active", 5, "stable_load")
    assert (found.observed_stable, found.observed_panic) == (33, 33)
    assert found.why_this_count == [
        "Over the last 60 s (the stable window) the load averaged 33 requests at once. "
        "At 7 for each pod, that needs 5 pods (33 / 7 = 4.714, rounded up).",
        "Each pod is given 7 (the target), which is 70 % of the 10 that it may have, to leave it some room.",
    ]


def test_why_no_change(steady):
    assert steady.explain().why_no_change == [
        "It goes up when the load averages more than 35 requests at once over 60 s, or more than 63 over 6 s.",
        "It goes down when the load averages 28 requests at once or less over 60 s.",
    ]


@pytest.mark.parametrize(
    ("settings", "then", "code", "first"),
    [
        ({}, "pin", "pinned", "ann has pinned it at 2 pods until 2027-01-15T08:11:10.000Z, whatever the load."),
        ({"min-scale": "9"}, None, "min_scale", "The setting min-scale keeps at least 9 pods."),
        ({"max-scale": "2"}, None, "max_scale", "The setting max-scale allows at most 2 pods."),
        ({}, "silence", "no_data", "Its load is not known, as no recent sample has come. It keeps 4 pods"),
        ({"policy": "knative"}, "burst", "panic_load", "Over the last 6 s (the panic window) the load averaged 200"),
        ({"scale-down-delay": "5m"}, "lull", "scale_down_delay", "The setting scale-down-delay keeps the highest"),
    ],
)
def test_the_deciding_cause_comes_first(world, settings, then, code, first):
    w = world(settings)
    w.run(70, 33)
    match then:
        case "pin":
            w.tell(OverridesReport, overrides=(Override("pin", "ann", "a sale", w.now, w.now + 600, 2),))
        case "silence":
            w.wait(20)
        case "burst":
            w.run(8, 200)
        case "lull":
            w.run(130, 1)

    found = w.explain()

    assert found.reason == code and found.why_this_count[0].startswith(first)


def test_the_way_of_the_requests_is_told_in_words_and_only_where_there_is_a_choice(world):
    w = world(executor="cluster")
    w.run(130, 15)

    assert w.explain().why_this_count[-1] == (
        "Requests are to go through the gateway, which can hold a burst (mode Proxy). The ready pods have room for "
        "5 more, and skipping the gateway takes room for 211 (target-burst-capacity)."
    )


def test_pods_that_nothing_reports_are_not_told_as_none_ready(world):
    w = world(executor="external")
    w.run(70, 33)

    found = w.explain()

    assert (found.desired, found.ready) == (4, None)
    assert found.summary == "4 pods ordered, because of the load of the last 60 s."


def test_a_sleeping_workload_whose_source_is_silent_is_not_said_to_have_no_load(world):
    w = world(load_from="external")
    w.run(200, 0)
    asleep = w.explain()
    w.wait(30)

    found = w.explain()

    assert (asleep.reason, asleep.observed_stable) == ("idle", 0)
    assert (found.desired, found.reason, found.observed_stable) == (0, "silent_source", None)
    assert found.why_this_count[0].startswith("Its load is not known")


def test_a_gauge_that_seems_stuck_is_noted_and_every_event_has_its_words(world):
    w = world({"window": "6s"}, executor="cluster")
    w.tell(PodsReport, replicas=1, ready=1, uid=w.target.uid, fence=w.target.fence, proxying=False)
    for _ in range(40):
        w.run(1, 2, pods=1)
        w.gateway(0)

    assert "may be stuck" in " ".join(w.explain().notes)
    assert "may be stuck (they read 2)" in " ".join(describe(event) for _, event in w.events)


def test_past_the_samples_the_events_give_the_same_counts_and_say_what_is_gone(world):
    w = world({"min-scale": "1", "max-scale": "6"})
    for load in 33, 90, 15:
        w.run(200, load)
    w.tell(OverridesReport, overrides=(Override("pin", "ann", "a sale", w.now, w.now + 100, 5),))
    w.run(700, 0)
    moments = [150, 350, 590, 650, 900]

    def outline(found):
        return found.desired, found.ready, found.phase, found.mode, found.panic, found.reason, found.last_change

    whole = [w.explain(at) for at in moments]
    cut(w, samples=1290)
    left = [w.explain(at) for at in moments]

    assert [found.reason for found in left] == ["stable_load", "max_scale", "stable_load", "pinned", "min_scale"]
    assert list(map(outline, left)) == list(map(outline, whole))
    for found in left:
        assert (found.basis, found.observed_stable, found.zero_at) == ("events", None, None)
        assert "retention has dropped the samples" in found.notes[0]
    assert left[3].why_this_count[0] == whole[3].why_this_count[0]


def test_what_stood_when_the_events_were_cut_is_still_told_and_earlier_moments_are_refused(world):
    w = world({"min-scale": "2"})
    w.run(1900, 33)

    cut(w, samples=1890, events=700)

    found = w.explain(1000)
    assert (found.basis, found.desired, found.ready, found.reason) == ("events", 4, 4, "stable_load")
    with pytest.raises(BadInput, match="dropped the events"):
        w.explain(100)


@pytest.mark.parametrize(
    ("seconds", "load", "replicas"), [(70, 35, 5), (70, 35.1, 6), (70, 28.1, 5), (70, 28, 4), (1, 213, 6), (1, 214, 10)]
)
def test_the_limits_that_it_names_are_the_real_ones(steady, seconds, load, replicas):
    # One second of 213 makes the panic load (5 × 33 + 213) / 6 = 63.
    steady.run(seconds, load)

    assert steady.replicas == replicas


def test_what_keeps_it_from_zero_and_until_when(world):
    w = world({"target-burst-capacity": "0", "scale-to-zero-pod-retention-period": "40s"})
    w.run(100, 5)
    w.run(200, 0)

    def blockers(at):
        return {blocker.code: blocker.until - START for blocker in w.explain(at).keeps_from_zero}

    # The last load is at 100 s. It leaves the window at 160 s, and grace and retention count from there.
    assert blockers(110) == {"load_in_window": 160, "grace_period": 190, "retention_period": 200}
    assert w.explain(110).zero_at == START + 200
    # The tick at 160 s came before that second's sample, so the workload went inactive on the next.
    assert blockers(195) == {"retention_period": 202}
    assert w.explain(195).reason == "retention_period"
    assert w.changes() == [(202, 0)]
    assert (blockers(203), w.explain(203).reason) == ({}, "idle")


def test_a_minimum_keeps_it_from_zero_for_good(world):
    w = world({"min-scale": "2"})
    w.run(100, 0)

    found = w.explain()

    assert (found.reason, found.zero_at) == ("min_scale", None)
    assert [blocker.text for blocker in found.keeps_from_zero] == ["min-scale is 2."]
    assert "It cannot go down: min-scale is 2." in found.why_no_change


def test_panic_and_the_maximum_are_named(world):
    w = world({"max-scale": "6"})
    w.run(70, 5)
    w.run(6, 90)
    w.run(20, 5)

    found = w.explain()

    assert (found.desired, found.reason, found.panic) == (6, "max_scale", True)
    assert "A recent burst needed 9 pods, and none is removed until the burst is well over." in found.why_this_count
    assert found.why_no_change[0] == "It cannot go up: max-scale is 6."


def test_a_past_moment_is_explained_as_it_was_then_also_across_checkpoints(world):
    w, live = world(), {}
    for minute in range(25):
        w.run(60, minute * 7 % 50)
        live[w.now - START] = w.explain()

    assert {at: w.explain(at) for at in live} == live
    assert len({found.desired for found in live.values()}) >= 5


def test_a_sleeping_workload_whose_decider_was_killed_is_not_passed_off_as_watched(world):
    w = world(replicas=0)

    assert (w.explain(at=12).notes, w.explain(at=60).notes[0][-20:]) == ([], "Is Tidebook running?")


def test_it_does_not_make_up_what_lies_beyond_the_log(steady):
    found = steady.explain(at=1000)

    assert found.at == START + 130
    assert found.notes[0].startswith("The log ends 14 min earlier")
    with pytest.raises(BadInput, match="It begins at 2027-01-15T08:00:00"):
        steady.explain(at=-5)

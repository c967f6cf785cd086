"""Pins, pauses and schedules."""

from datetime import datetime

import pytest
from msgspec.structs import replace

from tests.support.world import START
from tidebook.domain import overrides
from tidebook.domain.autoscaler import events as e
from tidebook.domain.observations import OverridesReport
from tidebook.domain.overrides import Override, Weekly
from tidebook.domain.target import wake
from tidebook.infra.platform.schedules import minimum_at


def order(w, action, seconds=0, **fields):
    """As the platform keeps it and the watcher reports it."""
    given = Override(action, "on-call", "an incident", w.now, w.now + seconds if seconds else 0.0, **fields)
    w.target = replace(w.target, overrides=overrides.add(w.target.overrides, given))
    minimum, until = minimum_at(w.target.overrides, w.now)
    w.tell(OverridesReport, overrides=w.target.overrides, minimum=minimum, minimum_until=until)


def test_a_pin_beats_load_bounds_and_holds_and_expires_by_itself(world):
    w = world({"max-scale": "5"})
    w.run(70, 40)

    order(w, "pin", 100, replicas=8)
    w.run(50, 40)
    assert w.explain().why_no_change == ["Pinned at 8 pods until 2027-01-15T08:02:50.000Z, by on-call: an incident."]
    w.run(60, 40)
    w.wait(30)
    order(w, "pin", 100, replicas=1)

    assert w.changes()[-3:] == [(70, 8), (170, 4), (210, 1)]
    assert (w.explain().reason, w.replay().mismatches) == ("pinned", 0)


def test_a_pin_at_zero_is_not_woken_until_it_is_lifted(world):
    w = world()
    order(w, "pin", 3600, replicas=0)
    w.run(10, 3, send=w.gateway)
    assert (w.replicas, w.state.status.reason, wake(w.target, "mark", w.now)) == (0, "NoTraffic", w.target)

    order(w, "resume")

    assert w.changes()[-1] == (10, 1)
    assert [event.override.action for event in w.of(e.Overridden)] == ["pin", "resume"]


def test_a_pause_follows_a_count_set_by_hand_and_scaling_resumes_from_there(world):
    w = world()
    w.run(70, 30)
    order(w, "pause", 200)
    w.run(100, 90)
    assert w.replicas == 3

    w.target = replace(w.target, replicas=20)
    w.report_pods()
    w.run(99, 90)
    assert (w.replicas, w.explain().reason, w.of(e.Drifted)) == (20, "paused", [])

    w.run(10, 90)
    assert w.replicas == 9


def test_an_override_that_is_taken_off_the_target_by_hand_ends(world):
    w = world()
    order(w, "pin", 3600, replicas=4)

    w.tell(OverridesReport)

    assert (w.of(e.OverrideEnded), w.state.overrides.active) == ([e.OverrideEnded("pin")], None)


@pytest.mark.parametrize("policy", ["standard", "knative"])
def test_a_scheduled_minimum_wakes_a_workload_keeps_within_the_maximum_and_ends_on_time(world, policy):
    w = world({"policy": policy, "max-scale": "3"}, replicas=0)

    # The world begins at 09:00 in Berlin, on a Friday.
    order(w, "schedule", 86400, replicas=5, weekly=Weekly((4,), 9 * 60, 9 * 60 + 5, "Europe/Berlin"))
    w.run(299, 0)
    found = w.explain()
    assert (w.replicas, found.reason, found.keeps_from_zero[0].until) == (3, "schedule", START + 300)

    w.run(60, 0)
    assert w.replicas == 0


@pytest.mark.parametrize(("later", "expected"), [(4, [4]), (3, [4, 3])])
def test_the_count_does_not_dip_where_one_schedule_hands_over_to_another(world, later, expected):
    w = world()
    order(w, "schedule", 86400, replicas=4, weekly=Weekly((4,), 8 * 60, 8 * 60 + 2, "UTC"))
    order(w, "schedule", 86400, replicas=later, weekly=Weekly((4,), 8 * 60 + 2, 9 * 60, "UTC"))
    w.run(121, 5)

    # The watcher works them out again as each minute begins.
    minimum, until = minimum_at(w.target.overrides, w.now)
    w.tell(OverridesReport, overrides=w.target.overrides, minimum=minimum, minimum_until=until)

    assert [replicas for _, replicas in w.changes()] == expected


def at(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        ("2027-03-27T21:59+01:00", (0, 0)),
        # Saturday night runs into the Sunday on which the clocks go forward.
        ("2027-03-27T22:00+01:00", (2, at("2027-03-28T06:00+02:00"))),
        ("2027-03-28T05:30+02:00", (7, at("2027-03-28T05:45:10+02:00"))),
        ("2027-03-28T06:00+02:00", (0, 0)),
        ("2027-03-28T23:00+02:00", (0, 0)),
    ],
)
def test_schedules_follow_the_wall_clock_of_their_zone(now, expected):
    nights = Override("schedule", "a", "b", 0, 2e9, 2, Weekly((5,), 22 * 60, 6 * 60, "Europe/Berlin"))
    expiring = Override("schedule", "a", "b", 0, at("2027-03-28T05:45+02:00"), 7, Weekly((6,), 180, 300, "UTC"))

    assert minimum_at([nights, expiring], at(now)) == expected

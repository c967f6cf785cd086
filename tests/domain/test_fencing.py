"""Commands are absolute and fenced, and the log gives way to what it finds on the target."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tidebook.domain.autoscaler import events as e
from tidebook.domain.commands import Scale
from tidebook.domain.observations import Fence
from tidebook.domain.target import Target, apply, wake

TARGET = Target("uid", 5, Fence(2, 10))


def command(epoch, version, replicas, **changes):
    fields = {"uid": "uid", "at_least": False, "mark": "", "mode": "Proxy", "activators": 2} | changes
    return Scale(workload="shop/cart", at=0, fence=Fence(epoch, version), replicas=replicas, **fields)


@pytest.mark.parametrize(
    ("given_command", "outcome", "replicas"),
    [
        (command(2, 11, 1), "applied", 1),
        (command(3, 1, 1), "applied", 1),
        (command(2, 10, 1), "applied", 5),
        (command(2, 9, 1), "stale", 5),
        (command(1, 99, 1), "stale", 5),
        (command(2, 11, 1, uid="older"), "failed", 5),
        (command(2, 11, 1, at_least=True), "applied", 5),
        (command(2, 11, 9, at_least=True), "applied", 9),
    ],
)
def test_the_guard_in_the_write(given_command, outcome, replicas):
    verdict = apply(given_command, TARGET, 0)

    assert (verdict.outcome, verdict.target.replicas) == (outcome, replicas)


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.integers(11, 20), min_size=1))
def test_in_any_order_and_however_often_the_newest_command_wins(versions):
    target = TARGET
    for version in versions:
        target = apply(command(2, version, replicas=version * 7 % 10), target, 0).target

    assert target.replicas == max(versions) * 7 % 10


def test_nothing_lowers_a_marked_target_until_the_log_has_the_mark():
    woken = wake(replace(TARGET, replicas=0), "gateway@1", 0)

    assert apply(command(2, 11, 0), woken, 0).target == woken
    assert apply(command(2, 11, 3), woken, 0).target.mark == "gateway@1"
    assert apply(command(2, 11, 0, mark="gateway@1"), woken, 0).target == Target("uid", 0, Fence(2, 11))
    assert wake(TARGET, "gateway@1", 0) == TARGET


def test_a_wake_by_the_gateway_is_recorded_and_held_for_a_window(world):
    w = world()
    w.run(100, 0)

    w.target = wake(w.target, "gateway@1", 0)
    w.report_pods()
    w.run(100, 0)

    assert [(event.reason, event.mark) for event in w.of(e.Adopted, since=1)] == [("woken_by_gateway", "gateway@1")]
    assert w.changes()[-1] == (160, 0)
    assert w.target.mark == ""


@pytest.mark.parametrize(
    ("change", "reason", "epoch"), [({"uid": "uid-2"}, "recreated", 2), ({"fence": Fence(4, 900)}, "fence_ahead", 5)]
)
def test_a_new_epoch_adopts_the_live_count_and_holds_it_for_a_window(world, change, reason, epoch):
    w = world()
    w.run(70, 5)

    w.target = replace(w.target, replicas=7, **change)
    w.report_pods()
    w.run(59, 5)
    assert (w.of(e.Adopted)[-1].reason, w.target.fence.epoch, w.replicas) == (reason, epoch, 7)

    w.run(10, 5)
    assert w.replicas == 1


def test_a_count_that_something_else_changed_is_put_back(world):
    w = world()
    w.run(70, 25)

    w.target = replace(w.target, replicas=9)
    w.report_pods()

    assert (w.replicas, w.of(e.Drifted)) == (3, [e.Drifted(found=9, ordered=3)])


@pytest.mark.parametrize("policy", ["standard", "knative"])
def test_while_behind_it_raises_but_never_lowers_and_catching_up_reissues_the_command(world, policy):
    w = world({"policy": policy})
    w.run(70, 30)

    w.partition.set_behind(True)
    w.run(70, 50)
    w.run(200, 10)
    assert w.replicas == 5
    assert all(order.at_least for order in w.of(e.Order, since=71))

    w.wait(0.5)
    w.partition.set_behind(False)
    w.settle()
    assert w.of(e.CommandIssued)[-1].reason == "caught_up"
    w.run(10, 10)
    assert w.replicas == 1


def test_a_lower_maximum_applies_even_while_behind(world):
    w = world()
    w.run(70, 200)
    w.partition.set_behind(True)

    w.configure({"max-scale": "6"})

    assert (w.replicas, w.of(e.Adopted, since=1)) == (6, [])


def test_a_tug_of_war_is_named_and_slowed_down(world):
    w = world({"target-burst-capacity": "0"}, executor="cluster")
    w.run(70, 25)

    for _ in range(4):
        w.target = replace(w.target, replicas=5)
        w.report_pods()
    w.run(29, 25)
    assert w.replicas == 5

    w.run(1, 25)
    assert (w.replicas, w.target.shown_status.contested) == (3, True)
    w.run(600, 25)
    assert not w.target.shown_status.contested


def test_a_target_that_loses_its_fence_is_ordered_again(world):
    w = world()
    w.run(70, 25)

    w.target = Target(w.target.uid, replicas=1)
    w.report_pods()

    assert w.replicas == 3


def test_the_backlog_after_a_restore_cannot_lower_the_live_count(world):
    w = world()
    w.run(70, 5)
    w.partition.set_behind(True)
    w.settle()
    live = replace(w.target, replicas=7, fence=Fence(1, 500))

    # The backlog first tells of a moment when there were two pods, and only then of the present.
    w.executor_works = False
    for w.target in replace(live, replicas=2, fence=Fence(1, 400)), live:
        w.report_pods()

    assert w.ordered(since=70) == []
    w.partition.set_behind(False)
    w.settle()
    assert [(order.epoch, order.replicas) for order in w.of(e.Order, since=70)] == [(2, 7)]

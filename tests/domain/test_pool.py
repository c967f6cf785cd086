"""The lives of a pool's pods, on a virtual clock."""

import pytest
from msgspec.structs import replace

from tests.support.pool_world import HELLO, count, life, outcomes
from tidebook.domain.commands import Specialize
from tidebook.domain.observations import Removal, Sample
from tidebook.domain.pool import events as e
from tidebook.domain.pool import observations as o
from tidebook.domain.pool.retirement import LAST_CALL_S
from tidebook.domain.pool.stages import Stage

OTHER = "shop/other"


def test_a_pod_goes_through_all_four_phases_and_the_pool_is_refilled(pool):
    world = pool()
    pod = world.start()
    used = world.now
    world.use(pod, last_used=used)
    world.wait(121)
    world.use(pod, last_used=used)
    world.use(pod, last_used=used, closed=True)
    world.wait(LAST_CALL_S)

    assert life(world, pod) == [
        ("Activating", "Created"),
        ("Active", "Ready"),
        ("Active", "Claimed"),
        ("Active", "Loading"),
        ("Specialized", "Loaded"),
        ("Inactive", "Idle"),
        ("Inactive", "Deleted"),
    ]
    assert (count(world, Stage.WARM), len(world.pods), outcomes(world)) == (3, 3, ["served"])


def test_silence_is_not_idleness(pool):
    world = pool()
    pod = world.start()
    world.use(pod, last_used=world.now)
    world.wait(1000)

    assert world.stage(pod) == Stage.SERVING
    assert "has not said since that it is idle" in world.explain(pod).summary


def test_no_pod_is_reaped_while_any_leader_has_a_lease_on_it_or_the_decider_is_behind(pool):
    world = pool()
    world.function(idle_timeout=10)
    pod = world.start()
    world.use(pod, "earlier", held=1, busy_until=world.now + 60)
    world.wait(30)
    world.use(pod)
    assert world.explain(pod).summary == "It is serving 1 request of shop/hello."

    world.partition.set_behind(True)
    world.wait(31)
    world.use(pod)
    assert world.stage(pod) == Stage.SERVING
    world.partition.set_behind(False)
    assert world.stage(pod) == Stage.DRAINING


def test_a_draining_pod_waits_for_its_requests_but_not_for_ever(pool):
    world = pool({"drain_timeout": 100})
    first, second = world.start(), world.start()
    world.function(version="v2")
    for pod in first, second:
        world.use(pod, held=1, busy_until=world.now + 500, closed=True)
    world.wait(10)
    assert count(world, Stage.DRAINING) == 2

    world.use(first, closed=True)
    world.wait(LAST_CALL_S)
    assert (world.stage(first), world.stage(second)) == ("gone", Stage.DRAINING)
    world.wait(91)
    assert [event.reason for event in world.of(e.PodDismissed)][-2:] == ["drained", "drain_timeout"]


def test_the_end_of_a_lease_deletes_a_draining_pod_only_once_a_leader_has_reported_since(pool):
    world = pool()
    pod = world.start()
    world.use(pod, "other", held=1, busy_until=world.now + 5)
    world.function(version="v2")
    world.use(pod, closed=True)
    world.wait(20)
    assert world.stage(pod) == Stage.DRAINING

    world.use(pod, closed=True)
    world.wait(LAST_CALL_S)
    assert world.stage(pod) == "gone"


def test_a_slot_that_is_reported_just_after_the_leader_closed_the_pod_still_keeps_it(pool):
    world = pool()
    pod = world.start()
    world.function(version="v2")
    world.use(pod, closed=True)
    world.wait(2)
    world.use(pod, "lagging", held=1, busy_until=world.now + 60)
    world.wait(30)
    assert world.stage(pod) == Stage.DRAINING

    world.use(pod, "lagging")
    world.wait(LAST_CALL_S)
    assert world.stage(pod) == "gone"


def test_no_pod_counts_as_drained_while_word_of_a_slot_may_be_in_the_backlog(pool):
    world = pool()
    pod = world.start()
    world.function(version="v2")
    world.partition.set_behind(True)
    world.use(pod, closed=True)
    world.wait(30)
    assert world.stage(pod) == Stage.DRAINING

    world.partition.set_behind(False)
    world.settle()
    assert world.stage(pod) == "gone"


def test_retain_pods_keeps_those_used_last_and_once_only_keeps_none(pool):
    world = pool()
    world.function(retain_pods=1, idle_timeout=5)
    world.function(OTHER, once_only=True, max_pods=1)
    first, second, once = world.start(), world.start(), world.start(OTHER)
    used = {first: world.now, second: world.now - 0.05, once: world.now}
    world.use(once, held=1, busy_until=world.now + 60, last_used=world.now)
    world.wait(6)
    assert world.stage(world.start(OTHER)) == world.stage(once) == Stage.SERVING

    for pod, at in used.items():
        world.use(pod, last_used=at)

    assert [life(world, pod)[-1][1] for pod in used] == ["Loaded", "Idle", "UsedOnce"]
    assert world.explain(first).summary == "It is idle, but shop/hello retains 1 pod."


def test_a_pod_that_was_wrongly_called_gone_is_found_again(pool):
    world = pool()
    pod = world.start()
    world.tell(o.PoolPodReport, pod=pod)
    world.wait(60)
    world.tell(o.PoolPodReport, pod=pod, view=world.pods[pod])

    assert [reason for _, reason in life(world, pod)][-3:] == ["Vanished", "Found", "Loaded"]


def test_a_pod_that_an_earlier_log_gave_away_is_not_given_to_another_function(pool):
    world = pool()
    world.function(OTHER)
    world.executor_works = False
    world.claim()
    order, world.executor_works = world.commands[-1], True
    theirs = o.CodeLoad(OTHER, "v1", "lost-claim", "serving")
    world.pods[order.pod] = replace(world.pods[order.pod], loads=(theirs,))
    world.execute(order)
    world.tell(o.PoolPodReport, pod=order.pod, view=world.pods[order.pod])
    world.wait(20)

    assert world.pods[order.pod].loads == (theirs,)
    assert [(ended.pod == order.pod, ended.outcome) for ended in world.of(e.ClaimEnded)] == [(False, "served")]


def test_a_lost_command_goes_out_again_after_a_restart(pool):
    world = pool()
    world.executor_works = False
    world.claim()
    world.commit()
    world.restart()
    world.executor_works = True
    world.wait(6)

    orders = [command for command in world.commands if isinstance(command, Specialize)]
    assert (len(orders), len({order.pod for order in orders}), outcomes(world)) == (2, 1, ["served"])


def test_a_failed_pod_is_kept_for_a_while_and_only_the_latest_one(pool):
    world = pool()
    world.broken.add(HELLO)
    first, second = world.start(), world.start()
    world.wait(299)
    assert (world.stage(first), world.stage(second), outcomes(world)) == ("gone", Stage.QUARANTINED, ["failed"] * 2)
    assert world.explain(second).summary == (
        "It takes no requests, as its code did not load: the fetcher answered 500. "
        "It is kept to be looked into until 2027-01-15T08:05:02.200Z."
    )

    world.wait(2)
    assert world.stage(second) == "gone"


def test_a_load_that_hangs_is_given_up(pool):
    world = pool(load_s=1000)
    world.claim()
    pod = world.commands[-1].pod
    world.wait(131)

    assert (world.stage(pod), world.pods[pod].retired, outcomes(world)) == (Stage.QUARANTINED, True, ["timed_out"])


def test_a_pod_that_loaded_just_after_its_timeout_is_drained_like_any_other(pool):
    world = pool({"keep_failed": 3}, load_s=131)
    world.claim()
    pod, world.executor_works = world.commands[-1].pod, False
    world.wait(132)
    world.use(pod, held=1, busy_until=world.now + 60)
    world.executor_works = True
    world.wait(30)
    assert (world.stage(pod), world.pods[pod].retired) == (Stage.QUARANTINED, True)

    world.use(pod, closed=True)
    world.wait(LAST_CALL_S)
    assert world.stage(pod) == "gone"


def test_a_shared_pod_takes_many_functions_outlives_a_bad_one_and_is_replaced_for_new_code(pool):
    world = pool({"shared": True, "min_size": 1, "max_size": 1})
    world.function(OTHER)
    world.broken.add(OTHER)
    pod = world.start(OTHER)
    assert (world.start(), world.start(OTHER), world.stage(pod)) == (pod, pod, Stage.SERVING)
    world.broken.clear()
    world.start(OTHER)
    world.wait(1000)
    world.use(pod)
    assert (outcomes(world), world.stage(pod)) == (["failed", "served", "failed", "served"], Stage.SERVING)

    world.function(version="v2")
    world.wait(2)
    assert world.start() != pod


def test_f21_pods_of_an_old_runtime_go_only_as_warm_ones_can_replace_them(pool):
    world = pool({"min_size": 1, "max_size": 1})
    old = [world.start(), world.wait(2), world.start()][::2]
    world.wait(2)
    world.problem = "ImagePullBackOff"
    world.configure({"runtime": "broken", "min_size": 1, "max_size": 1})
    world.wait(60)
    assert world.pods[world.start()].runtime == "r1" and count(world, Stage.SERVING) == 3

    world.problem = ""
    world.configure({"runtime": "r2", "min_size": 1, "max_size": 1})
    world.wait(2)
    assert [world.stage(pod) for pod in old] == [Stage.DRAINING, Stage.SERVING]
    world.use(old[0], closed=True)
    world.wait(LAST_CALL_S)
    assert life(world, old[1])[-1] == ("Inactive", "RuntimeChanged")


@pytest.mark.parametrize("change", [{"min_size": 0, "max_size": 2}, {"shared": True, "min_size": 1, "max_size": 1}])
def test_f21_a_busy_pod_is_replaced_also_when_the_pool_is_empty_or_becomes_shared(pool, change):
    world = pool({"min_size": 1, "max_size": 2, "size_window": 1})
    pod = world.start()
    world.wait(5)
    world.configure({"runtime": "r2", "size_window": 1} | change)
    world.wait(5)

    assert life(world, pod)[-1] == ("Inactive", "RuntimeChanged")


def test_a_shared_pod_is_sent_a_function_again_after_a_load_that_never_ended(pool):
    world = pool({"shared": True, "min_size": 1, "max_size": 1}, load_s=10**6)
    world.claim()
    world.wait(131)
    world.load_s = 0.1
    world.start()

    assert outcomes(world) == ["timed_out", "served"]


def test_a_pod_that_breaks_or_loses_its_function_is_drained(pool):
    world = pool()
    broken, orphan = world.start(), world.start()
    world.change(broken, lambda view: replace(view, ready=False))
    world.tell(o.PoolResync, pods=(broken, orphan), functions=())

    assert [life(world, pod)[-1][1] for pod in (broken, orphan)] == ["Broken", "FunctionRemoved"]
    assert len(world.state.pods) == 2


def test_a_pod_that_is_reported_before_its_function_is_kept(pool):
    world = pool()
    for name in OTHER, "shop/unknown":
        world.show(name[5:], o.PodView("r1", ready=True, loads=(o.CodeLoad(name, "v1", name, "serving"),)))
    world.wait(1)
    world.function(OTHER)
    world.wait(10)

    assert (world.stage("other"), world.stage("unknown")) == (Stage.SERVING, Stage.DRAINING)


def test_removing_the_pool_ends_its_pods_and_a_sample_for_it_is_refused(pool):
    world = pool()
    pod = world.start()
    world.tell(Sample, source="scraper", concurrency=1.0)
    assert [letter.detail for letter in world.partition.changes.dead_letters] == [
        "it is for an autoscaler, and names a pool"
    ]

    world.tell(Removal)
    assert (world.state.pods, world.explain(pod).summary) == ({}, "It has gone: its pool was deleted.")

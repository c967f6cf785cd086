"""The pool and its pods, on a virtual clock."""

import pytest
from msgspec.structs import replace

from tests.support.pool_world import HELLO, PoolWorld
from tidebook.domain.commands import Specialize
from tidebook.domain.observations import Fence, Removal, Sample
from tidebook.domain.pool import events as e
from tidebook.domain.pool import observations as o
from tidebook.domain.pool.lives import LAST_CALL_S
from tidebook.domain.pool.stages import Stage

OTHER = "shop/other"


@pytest.fixture
def pool(tmp_path):
    made = []

    def make(settings=(), **options):
        made.append(PoolWorld(dict(settings), str(tmp_path / f"{len(made)}.db"), **options))
        return made[-1]

    yield make
    for world in made:
        assert world.state is not None
        assert (world.replay().differences, world.replay().not_replayable) == ([], [])
        world.database.close()


def life(world, pod):
    return [(event.phase, event.reason) for event in world.of(e.PodMoved) if event.pod == pod]


def count(world, *stages):
    return sum(pod.stage in stages for pod in world.state.pods.values())


def outcomes(world):
    return [event.outcome for event in world.of(e.ClaimEnded)]


def test_a_pod_goes_through_all_four_phases_and_the_pool_is_refilled(pool):
    world = pool()
    pod = world.start()
    world.use(pod, last_used=(used := world.now))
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


def test_no_pod_is_reaped_while_any_keeper_has_a_lease_on_it_or_the_decider_is_behind(pool):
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


def test_the_end_of_a_lease_deletes_a_draining_pod_only_once_a_keeper_has_reported_since(pool):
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


def test_a_slot_that_is_reported_just_after_the_keeper_closed_the_pod_still_keeps_it(pool):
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


def test_f18_claims_beyond_the_cap_wait_and_do_not_hold_up_another_function(pool):
    world = pool({"min_size": 10, "max_size": 10})
    world.function(max_pods=5)
    world.function(OTHER)
    for _ in range(50):
        world.claim()

    assert world.stage(world.start(OTHER)) == Stage.SERVING
    assert sum(event.function == HELLO for event in world.of(e.PodClaimed)) == 5
    assert world.explain(HELLO).reason == "max_pods"


def test_a_claim_that_was_withdrawn_or_whose_keeper_died_uses_up_no_pod(pool):
    world = pool(start_s=30)
    for _ in range(3):
        world.start()
    left, orphaned = world.claim(), world.claim()
    late = world.claims.pop(orphaned) | {"at": world.now}
    world.tell(o.Withdrawal, claim=left, until=world.now + 130, reason="left")
    world.tell(o.Withdrawal, claim="overtaken", until=world.now + 130, reason="left")
    world.tell(o.Claim, **late | {"claim": "overtaken"})
    world.wait(40)
    world.tell(o.Claim, **late)

    assert (outcomes(world)[3:], count(world, Stage.WARM)) == (["left", "expired"], 3)


def test_a_repeated_claim_gets_one_pod(pool):
    world = pool()
    claim = world.claim()
    for _ in range(2):
        world.tell(o.Claim, **world.claims[claim])
        world.wait(1)

    assert len(world.of(e.PodClaimed)) == 1


def test_a_claim_moves_on_when_its_pod_vanishes(pool):
    world = pool()
    world.claim()
    world.show(first := world.commands[-1].pod, None)
    world.tell(o.PoolPodReport, pod=first, view=o.PodView("r1", ready=True))
    world.wait(1)

    (ended,) = world.of(e.ClaimEnded)
    assert (ended.outcome, ended.pod != first, world.stage(first)) == ("served", True, "gone")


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
    assert [(each.pod == order.pod, each.outcome) for each in world.of(e.ClaimEnded)] == [(False, "served")]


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


def test_a_pool_of_none_keeps_one_pod_for_a_claim_that_outlasts_the_size_window(pool):
    world = pool({"min_size": 0, "max_size": 2, "size_window": 1}, start_s=5)
    world.claim()
    world.wait(6)

    assert ([event.replicas for event in world.of(e.PoolResized)], outcomes(world)) == ([0, 1, 0], ["served"])


def test_a_claim_that_times_out_holds_the_pods_own_reasons(pool):
    world = pool({"min_size": 1, "max_size": 1})
    world.problem = "Unschedulable: no node has room"
    world.start()
    world.claim()
    world.wait(131)

    assert list(world.of(e.ClaimEnded)[-1].problems.values()) == [world.problem]
    assert "having found the pool empty: it timed out" in world.explain(HELLO).sections["Its last starts"][-1]


def test_explain_says_where_the_time_of_a_slow_start_went(pool):
    world = pool({"min_size": 1, "max_size": 1}, load_s=0.25)
    world.start()
    world.claim()
    world.wait(5)

    assert world.explain("function:shop/hello").sections["Its last starts"][-1] == (
        "2027-01-15T08:00:04.250Z: python-3 started shop/hello in 2 s, having found the pool empty: "
        "1750 ms to get a pod, 250 ms to load the code, and 0 ms for the command and its report."
    )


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


def test_behind_one_name_a_new_pod_is_claimed_only_once_the_old_one_has_gone(pool):
    world = pool({"exclusive": True})
    old = world.start()
    world.function(version="v2")
    world.claim()
    world.wait(5)
    assert outcomes(world) == ["served"]

    world.use(old, closed=True)
    world.wait(LAST_CALL_S + 1)
    assert outcomes(world) == ["served"] * 2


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


def test_a_claim_takes_a_pod_of_the_old_runtime_when_the_new_ones_hang_without_a_word(pool):
    world = pool()
    world.start_s = 1000
    world.configure({"runtime": "r2"})
    world.claim()
    world.wait(4)
    assert outcomes(world) == []
    world.wait(3)
    assert outcomes(world) == ["served"]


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


def test_a_decider_that_is_behind_serves_old_claims_but_not_those_withdrawn_in_its_backlog(pool):
    world = pool()
    world.partition.set_behind(True)
    old = {
        "at": world.now - 30,
        "function": HELLO,
        "version": "v1",
        "asked_at": world.now - 30,
        "until": world.now + 99,
    }
    for claim in "left", "waits":
        world.tell(o.Claim, claim=claim, **old)
    world.tell(o.Withdrawal, claim="left", until=world.now + 99, reason="left")
    world.wait(1)
    world.wait(1)

    assert (outcomes(world), len(world.of(e.PodClaimed))) == (["left", "served"], 1)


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


def test_the_pool_grows_to_what_is_claimed_in_one_refill_time_and_shrinks_after_the_window(pool):
    world = pool({"min_size": 1, "max_size": 6}, start_s=4)
    for _ in range(20):
        world.claim()
        world.wait(1)
    assert world.target.replicas == 5
    assert [event.warm > 0 for event in world.of(e.ClaimMade)][-4:] == [True] * 4
    assert (
        "5 claims in the 4 s that a pod takes to start (1.2 a second)" in world.explain().sections["Why this size"][0]
    )

    for _ in range(10):
        world.claim()
    assert (world.target.replicas, world.of(e.PoolResized)[-1].reason) == (6, "claims")
    world.wait(299)
    assert world.target.replicas == 6
    world.wait(2)
    assert (world.target.replicas, world.state.review_at) == (1, None)


def test_the_size_is_repaired_and_survives_a_restored_log(pool):
    world = pool({"min_size": 2, "max_size": 9})
    world.target = replace(world.target, replicas=0)
    world.report_pods()
    world.wait(5)
    assert (world.target.replicas, world.of(e.PoolResized)[-1].reason) == (2, "drift")

    world.target = replace(world.target, replicas=7, fence=Fence(1, 10_000))
    world.report_pods()
    assert (world.target.replicas, world.target.fence.epoch) == (7, 2)
    world.wait(301)
    assert world.target.replicas == 2


def test_removing_the_pool_ends_its_pods_and_a_sample_for_it_is_refused(pool):
    world = pool()
    pod = world.start()
    world.tell(Sample, source="scraper", concurrency=1.0)
    assert [letter.detail for letter in world.partition.changes.dead_letters] == [
        "it is for an autoscaler, and names a pool"
    ]

    world.tell(Removal)
    assert (world.state.pods, world.explain(pod).summary) == ({}, "It has gone: its pool was deleted.")

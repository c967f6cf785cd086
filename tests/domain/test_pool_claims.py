"""A pool's claims, and the size that follows from them, on a virtual clock."""

from msgspec.structs import replace

from tests.support.pool_world import HELLO, count, outcomes
from tidebook.domain.observations import Fence
from tidebook.domain.pool import events as e
from tidebook.domain.pool import observations as o
from tidebook.domain.pool.retirement import LAST_CALL_S
from tidebook.domain.pool.stages import Stage

OTHER = "shop/other"


def test_f18_claims_beyond_the_cap_wait_and_do_not_hold_up_another_function(pool):
    world = pool({"min_size": 10, "max_size": 10})
    world.function(max_pods=5)
    world.function(OTHER)
    for _ in range(50):
        world.claim()

    assert world.stage(world.start(OTHER)) == Stage.SERVING
    assert sum(event.function == HELLO for event in world.of(e.PodClaimed)) == 5
    assert world.explain(HELLO).reason == "max_pods"


def test_a_claim_that_was_withdrawn_or_whose_leader_died_uses_up_no_pod(pool):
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
    first = world.commands[-1].pod
    world.show(first, None)
    world.tell(o.PoolPodReport, pod=first, view=o.PodView("r1", ready=True))
    world.wait(1)

    (ended,) = world.of(e.ClaimEnded)
    assert (ended.outcome, ended.pod != first, world.stage(first)) == ("served", True, "gone")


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


def test_a_claim_takes_a_pod_of_the_old_runtime_when_the_new_ones_hang_without_a_word(pool):
    world = pool()
    world.start_s = 1000
    world.configure({"runtime": "r2"})
    world.claim()
    world.wait(4)
    assert outcomes(world) == []
    world.wait(3)
    assert outcomes(world) == ["served"]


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

"""What a pool's log says of the things that happened without its decider, and of the time in which it was not kept."""

import pytest
from msgspec.structs import replace

from tests.audit.test_timeline import at, drawn
from tests.support.logs import cut
from tests.support.pool_world import HELLO
from tests.support.world import START
from tidebook.audit.pools.timeline import pool_timeline
from tidebook.audit.pools.words import failed_start, why_moved
from tidebook.domain import stream
from tidebook.domain import target as targets
from tidebook.domain.pool import events as e
from tidebook.domain.pool import observations as o
from tidebook.domain.pool import target
from tidebook.domain.pool.retirement import LAST_CALL_S, UNREADY_S
from tidebook.domain.pool.stages import Stage
from tidebook.infra.store.rows import Gap


def reasons(world, pod):
    return [event.reason for event in world.of(e.PodMoved) if event.pod == pod]


def test_the_log_learns_of_a_direct_start_with_its_true_time_and_gives_its_claim_no_second_pod(pool):
    world = pool()
    asked_at, claim = world.now, {"claim": "c", "until": world.now + 130}
    world.partition.changes.gaps.append(Gap(0, world.now, world.now + 60, "down"))
    world.wait(60)
    world.partition.set_behind(True)
    world.tell(o.Claim, at=asked_at, function=HELLO, version="v1", asked_at=asked_at, **claim)
    world.tell(o.Withdrawal, at=asked_at + 2.1, reason="started_directly", **claim)
    load = o.CodeLoad(HELLO, "v1", "d", "loading", direct_at=asked_at + 2)
    world.change("python-1", target.begin, load, False)
    world.change("python-1", target.finish, replace(load, state="serving"), False)
    world.wait(20)

    assert (world.stage("python-1"), world.of(e.PodClaimed)) == (Stage.SERVING, [])
    assert [line.partition(": ")[2] for line in world.explain(HELLO).sections["Its last starts"]] == [
        "shop/hello waited 2.1 s for an order that did not come, and was then started directly.",
        "python-1 was taken directly for shop/hello at 2027-01-15T08:00:04.000Z, "
        "as a request waited and no order came.",
    ]
    assert world.explain(HELLO, at=30).sections["Known since"][0].startswith("python-1 was taken directly")


def test_a_pool_that_was_woken_directly_is_not_called_drifted_and_shrinks_again(pool):
    world = pool({"min_size": 0, "max_size": 2, "size_window": 30})
    world.target = targets.wake(world.target, "mark", world.now)
    world.report_pods()
    world.wait(29)
    assert (world.target.replicas, world.target.mark) == (1, "")

    world.wait(2)
    assert [(event.reason, event.replicas) for event in world.of(e.PoolResized)[1:]] == [("woken", 1), ("min_size", 0)]


def test_a_pod_that_timed_out_has_that_cause_and_goes_only_after_its_other_request(pool):
    world = pool()
    pod = world.start()
    world.change(pod, target.retire, "request_timeout")
    # It is a stream, which outlasts the drain timeout.
    for _ in range(20):
        world.use(pod, held=1, busy_until=world.now + 60, closed=True)
        world.wait(30)
    assert world.explain(pod).summary.startswith(
        "It takes no requests, as a request in it got no answer within its function's timeout. "
        "It goes when it has finished its 1 request"
    )

    world.use(pod, closed=True)
    world.wait(LAST_CALL_S)
    assert reasons(world, pod)[-2:] == ["RequestTimedOut", "Deleted"]


def test_a_warm_pod_that_stays_unready_is_replaced_and_one_that_recovers_or_starts_slowly_is_not(pool):
    world = pool()
    world.start_s = 1000
    for pod in "python-1", "python-2":
        world.change(pod, lambda view: replace(view, ready=False))
    world.wait(UNREADY_S - 1)
    world.change("python-2", lambda view: replace(view, ready=True))
    world.wait(100)

    assert reasons(world, "python-1")[-3:] == ["Unready", "StayedUnready", "Deleted"]
    assert (world.stage("python-2"), reasons(world, "python-4")) == (Stage.WARM, ["Created"])


@pytest.fixture
def interrupted(pool):
    """Not recorded from 10 s to 130 s. One pod was stopped at 11 s, one went unseen, and one ran on."""
    world = pool()
    world.wait(8)
    world.partition.changes.gaps.append(Gap(0, world.now, world.now + 120, "stopped"))
    world.wait(120.5)
    world.tell(o.PoolPodReport, pod="python-1", stopped_at=START + 11)
    world.tell(o.PoolResync, pods=("python-3",), functions=(HELLO,))
    world.wait(10)
    return world


def test_history_says_who_stopped_a_pod_and_when_or_that_this_is_not_known(interrupted):
    interrupted.tell(o.PoolPodReport, pod="python-3")

    assert [why_moved(event) for event in interrupted.of(e.PodMoved)[-3:]] == [
        "Tidebook stopped it as it shut down, at 2027-01-15T08:00:11.000Z",
        "it went while Tidebook was not watching, so neither the time nor the cause is known",
        "it ended or was deleted with no order from the pool, and the log does not know what did that",
    ]


def test_no_pod_is_drawn_warm_through_a_gap(interrupted):
    def lives(found):
        return [[(turn.at - START, turn.stage) for turn in life.turns if turn.at >= START + 10] for life in found.pods]

    whole, inside = drawn(interrupted, 0, draw=pool_timeline), drawn(interrupted, 5, 70, draw=pool_timeline)

    assert lives(whole) == [
        [(10, "unknown"), (11, "gone")],
        [(10, "unknown"), (130.5, "gone")],
        [(10, "unknown"), (130, "warm")],
    ]
    assert lives(inside) == [[(10, "unknown"), (11, "gone")], [(10, "unknown")], [(10, "unknown")]]
    assert [at(whole.warm, second) for second in (9, 10.5, 70, 130.2, 135)] == [3, None, None, 1, 1]
    assert [at(whole.size, second) for second in (9, 70, 135)] == [3, None, 3]


def test_a_pod_that_is_missed_after_a_second_gap_is_drawn_as_it_was_between_the_two(interrupted):
    interrupted.partition.changes.gaps.append(Gap(0, interrupted.now, interrupted.now + 30, "down"))
    interrupted.wait(30.5)
    interrupted.tell(o.PoolResync, pods=(), functions=(HELLO,))
    found = drawn(interrupted, 0, draw=pool_timeline)

    assert [turn.stage for turn in found.pods[2].turns][-4:] == ["unknown", "warm", "unknown", "gone"]
    assert at(found.warm, 135) == 1


def test_no_pod_is_explained_as_warm_in_a_gap(interrupted):
    whole, stopped, unseen = (interrupted.explain(name, at=70) for name in ("pool:shop/python", "python-1", "python-2"))

    assert (whole.basis, whole.phase, whole.desired, whole.pods) == ("nothing", "Unknown", None, [])
    assert stopped.summary.startswith("Tidebook stopped it at 2027-01-15T08:00:11.000Z, as it shut down.")
    assert unseen.summary == "Nothing was recorded of it at this moment: Tidebook was stopped."


def test_a_moment_past_retention_gets_what_the_events_give(pool, monkeypatch):
    monkeypatch.setattr(stream, "CHECKPOINT_S", 2)
    world = pool()
    pod = world.start()
    world.wait(100)
    world.start()
    world.wait(100)
    world.start()
    names = "pool:shop/python", HELLO, pod
    before = [world.explain(name, at=50) for name in names]

    cut(world, samples=190)
    after = [world.explain(name, at=50) for name in names]

    def summary(answer):
        pods = [(life.pod, life.stage, life.since) for life in answer.pods]
        return answer.phase, answer.desired, answer.functions, pods

    assert list(map(summary, after)) == list(map(summary, before))
    assert {(answer.basis, "retention has dropped" in answer.notes[0]) for answer in after} == {("events", True)}


def test_each_failed_start_gives_its_whole_cause_once_and_a_function_is_explained_by_it(pool):
    world = pool({"min_size": 1, "max_size": 1})
    world.broken.add(HELLO)
    world.problem = "exited with status 1; its output is in /" + "long/" * 40 + "python-3.log"
    world.start()
    assert world.explain(HELLO).summary.endswith("did not load in python-1: the fetcher answered 500.")
    world.claim()
    world.wait(131)

    assert list(filter(None, (failed_start(event) for _, event in world.events))) == [
        "shop/hello did not load in python-1: the fetcher answered 500",
        f"shop/hello got no pod in 2 min, having found none warm (python-3: {world.problem})",
    ]
    assert world.explain().summary.endswith(f"because of python-3: {world.problem}.")

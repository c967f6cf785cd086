"""What `status` and the views say needs a look, and why."""

from tests.support.logs import concerns, stuck
from tests.support.pool_world import HELLO, PoolWorld
from tidebook.domain.observations import PodsReport

CAUSE = "it exited with status 3 after 0.1 s: " + "x" * 100 + " (its log is /var/lib/tidebook/shop/cart-1.log)"


def report(w, ready, problems):
    w.tell(PodsReport, replicas=1, ready=ready, problems=problems, uid=w.target.uid, fence=w.target.fence)


def test_the_cause_of_a_crash_is_given_whole_also_after_the_timeout(world):
    w = world({"progress-deadline": "20s"}, most_ready=0)
    w.executor_works = False
    report(w, 0, {"cart-1": CAUSE})
    assert concerns(w)["short"].endswith(CAUSE)

    w.wait(60)

    assert concerns(w)["timed_out"].endswith(CAUSE)


def test_a_crash_loop_is_a_concern_while_its_pod_is_up_and_a_slow_start_is_none(world, blank_url):
    looping, starting = world(url=blank_url), world(most_ready=0)

    report(looping, 1, {"cart-1": f"crash loop: {CAUSE}"})
    starting.run(20, 0, pods=0)

    assert (concerns(looping)["troubled"].endswith(CAUSE), stuck(looping)) == (True, ["pods_troubled"])
    assert concerns(starting) == {}


def test_a_pool_gives_the_cause_of_its_pods_trouble_and_of_a_failed_start(tmp_path):
    pool = PoolWorld({"min_size": 1, "max_size": 1}, str(tmp_path / "log.db"))
    pool.broken, pool.problem = {HELLO}, CAUSE

    pool.claim()
    pool.wait(5)

    found = concerns(pool)
    pool.database.close()
    assert found["troubled"].endswith(CAUSE) and f"{HELLO} did not load in python-" in found["failed_starts"]

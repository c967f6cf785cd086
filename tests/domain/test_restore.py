"""A log that was restored from a backup, or lost."""

import shutil

from tests.domain.test_time import known_gaps
from tests.support.pool_world import PoolWorld
from tests.support.world import START
from tidebook.audit import gaps
from tidebook.domain.autoscaler import events as e
from tidebook.domain.observations import Declaration, Fence, PodsReport
from tidebook.domain.pool.observations import PoolReport
from tidebook.infra.store.database import Database
from tidebook.infra.store.reader import reading
from tidebook.infra.store.rows import Gap
from tidebook.infra.store.writer import Writer


def restored(w, tmp_path, loads):
    """Backs the log up, runs through the loads, puts the backup in its place, and returns the pods' reports since."""
    w.commit()
    w.database.close()
    backup = tmp_path / "backup.db"
    shutil.copy(w.database.name, backup)
    targets = []
    for seconds, load in loads:
        w.run(seconds, load)
        targets.append(w.target)
    w.database.close()
    w.writer = Writer(Database(str(backup)))
    w.database = w.writer.database
    w.restart()
    w.events.clear()
    w.jump(0)
    return targets


def read_backlog(w, targets):
    for target in targets:
        w.tell(PodsReport, replicas=target.replicas, ready=target.replicas, uid=target.uid, fence=target.fence)
    w.catch_up()


def test_after_a_restore_the_live_count_is_adopted_and_none_from_the_backlog(world, tmp_path):
    w = world({"window": "6s", "scale-to-zero-grace-period": "1s"})
    w.run(20, 5)
    targets = restored(w, tmp_path, [(20, 60), (60, 0)])
    assert [target.replicas for target in targets] == [6, 0]

    for second in range(20):
        w.scrape(60, at=START + 21 + second)
    read_backlog(w, targets)
    w.wait(60)

    assert set(w.ordered()) == {0}
    assert [event.replicas for event in w.of(e.PodsChanged)] == [0] * len(w.of(e.PodsChanged))
    assert w.replay().mismatches == 0


def test_after_the_log_is_lost_no_count_is_adopted_from_the_backlog(world, tmp_path):
    lost = world({"window": "6s", "scale-to-zero-grace-period": "1s"})
    lost.run(20, 60)
    peak = lost.target
    lost.run(60, 0)
    w = world(executor="shadow")
    w.partition.set_behind(True)
    w.events.clear()

    # Another executor makes it a new workload, as one that a blank log hears of is.
    w.tell(Declaration, settings=lost.state.settings, executor="local")
    w.target = lost.target
    read_backlog(w, [peak, lost.target])

    assert set(w.ordered()) == {0}


def test_after_a_restore_a_pool_adopts_no_size_from_the_backlog(tmp_path):
    pool = PoolWorld({"min_size": 1, "max_size": 10}, str(tmp_path / "pool.db"))
    pool.commit()
    pool.restart()
    pool.jump(100)

    for size, version in (6, 500), (1, 600):
        pool.tell(PoolReport, uid=pool.target.uid, replicas=size, fence=Fence(1, version))
    pool.catch_up()

    assert (pool.target.replicas, known_gaps(pool)) == (1, [(2, 102, "restored")])
    pool.database.close()


def test_what_a_restore_has_lost_is_told_as_lost(world, tmp_path):
    w = world({"min-scale": "2"})
    w.run(20, 0)

    read_backlog(w, restored(w, tmp_path, [(70, 60), (200, 0)]))

    assert known_gaps(w) == [(20, 290, "restored")]
    assert (w.explain(80).desired, w.explain(10).desired) == (None, 2)
    with reading(w.database) as reader:
        (notice,) = gaps.notices(reader, START)
    assert "2027-01-15T08:00:20.000Z to 2027-01-15T08:04:50.000Z" in notice.detail
    assert "restored from a backup" in notice.detail


def test_a_restore_that_shows_in_one_partition_explains_the_gap_of_another(world, blank_url):
    w = world(url=blank_url)
    w.jump(100)

    w.partition.changes.gaps.append(Gap(1, START + 1, START + 99, "restored"))

    assert known_gaps(w) == [(0, 100, "restored")]
    assert "restored from a backup" in w.explain(50).summary


def test_a_quick_restore_repeats_no_order_before_the_backlog_is_read(world, tmp_path):
    w = world({"window": "6s"})
    w.executor_works = False
    w.run(2, 20)
    w.executor_works = True
    w.commit()
    known_until = w.now - START

    restored(w, tmp_path, [(12, 60)])

    assert w.ordered() == []
    assert (w.explain(known_until + 8).desired, w.replay().mismatches) == (2, 0)


def test_a_count_from_the_backlog_is_not_adopted_for_having_the_fence_of_a_new_order(world):
    w = world()
    w.run(10, 5)
    w.partition.set_behind(True)
    w.run(2, 20)

    for replicas in 6, 3:
        w.tell(PodsReport, replicas=replicas, ready=replicas, uid=w.target.uid, fence=w.state.fence)
    w.catch_up()

    assert (max(w.ordered()), w.replicas, known_gaps(w)) == (3, 3, [])

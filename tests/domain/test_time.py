"""Time in which nothing was decided, and a clock that was wrong."""

import pytest

from tests.support.logs import command, concerns, count, cut, rows, settle
from tests.support.pool_world import PoolWorld
from tests.support.world import NAME, START
from tidebook.audit.timeline.time_range import read_range
from tidebook.consumers.compactor import DEFAULT_AGES, compact
from tidebook.consumers.decider import partition
from tidebook.domain.events import Removed
from tidebook.domain.observations import OverridesReport, Removal
from tidebook.domain.overrides import Override
from tidebook.infra.runtime.clock import SteadyClock
from tidebook.infra.store.reader import reading

DAY = 86400


def known_gaps(w):
    w.commit()
    return [(row.at, row.ended_at, row.cause) for row in rows(w, "SELECT * FROM ops_gaps ORDER BY at")]


def decisions(w):
    return [(row.at, row.replicas) for row in rows(w, "SELECT at, replicas FROM ops_decisions ORDER BY version")]


@pytest.mark.parametrize("jump", [DAY, -DAY, 5])
def test_the_clock_follows_a_jump_only_once_it_has_lasted(jump):
    uptime, off = 0, 0
    clock, read = SteadyClock(lambda: START + uptime + off, lambda: uptime), []

    for uptime in range(100):
        off = jump if 10 <= uptime < 13 or uptime >= 50 else 0
        read.append(clock() - START - uptime)

    assert read == [0] * 80 + [jump] * 20


def test_nothing_is_on_record_for_a_time_in_which_nobody_decided(world, blank_url):
    w = world(url=blank_url)
    w.run(10, 5)
    w.executor_works = False
    w.run(10, 40)

    w.jump(7 * DAY)

    assert [event for at, event in w.events if 20 < at < 20 + 7 * DAY] == []
    assert known_gaps(w) == [(20, 20 + 7 * DAY, "down")]
    (last,) = rows(w, "SELECT * FROM ops_pod_seconds ORDER BY version DESC LIMIT 1")
    assert (last.pod_seconds, last.unknown_seconds) == (20, 7 * DAY)
    assert (w.explain(3 * DAY).desired, w.replay().mismatches) == (None, 0)


def test_after_a_clean_stop_even_a_short_gap_is_known(world):
    w = world()
    w.run(10, 5)
    w.commit()
    w.restart()
    w.partition.after_stop = True

    w.jump(5)
    w.jump(5)

    assert known_gaps(w) == [(10, 15, "stopped")]


def test_pods_that_became_ready_during_a_gap_are_not_given_up_on(world):
    w = world(most_ready=0)
    w.run(5, 0, pods=0)

    w.jump(3600)
    w.most_ready = 1
    w.report_pods()
    w.catch_up()

    assert (set(w.ordered()), w.state.status.phase, w.state.pods.start_times) == ({1}, "Active", [])


def test_history_and_export_name_a_gap_and_reach_past_a_wrong_clock(world, capfd, monkeypatch):
    w = world()
    ahead_and_back(w)
    w.run(10, 300)
    w.commit()
    options = "--db", w.database.name, "--from", "2027-01-15T08:00:00Z", "--to", "2027-01-15T09:00:00Z"

    _, history, _ = command(capfd, monkeypatch, "history", NAME, *options)
    _, exported, warning = command(capfd, monkeypatch, "export", "events", *options)

    assert "Nothing is known from" in history and "the clock was wrong" in warning
    assert '"replicas":30' in exported


def ahead_and_back(w):
    w.run(100, 20)
    w.jump(DAY)
    w.catch_up()
    w.run(40, 90)
    w.jump(-DAY)
    w.catch_up()


def test_scaling_goes_on_at_once_when_a_clock_that_was_ahead_is_put_right(world, blank_url):
    w = world(url=blank_url)
    ahead_and_back(w)
    assert w.replicas == 9

    w.run(10, 300)
    assert w.replicas == 30
    w.commit()
    w.restart()
    w.run(200, 10)

    assert w.replicas == 1
    assert known_gaps(w) == [(100, 140, "clock")]
    assert all(at < 400 for at, _ in decisions(w))
    assert [w.explain(at).desired for at in (90, 120, 150, 350)] == [2, None, 30, 1]
    assert w.replay().mismatches == 0


def test_a_log_that_began_under_a_wrong_clock_begins_when_that_was_put_right(world):
    w = world()
    w.run(20, 20)
    w.jump(-DAY)
    w.run(100, 20)
    w.commit()

    with reading(w.database) as reader:
        assert read_range(reader, reader.status(NAME), (), w.now - 200, w.now, w.now).frame.begins == w.now - 100


def test_what_was_misdated_stays_out_of_answers_when_its_time_really_comes(world):
    w = world({"min-scale": "1"})
    ahead_and_back(w)
    w.run(200, 0)
    w.wait(DAY - 300)
    w.run(200, 0)

    for _ in "in batches", "in chunks":
        assert w.explain(DAY + 130).desired == 1
        with reading(w.database) as reader:
            times = [item.now for item in reader.inputs_between(reader.status(NAME))]
        assert times == sorted(times)
        assert w.replay().mismatches == 0
        cut(w)


def test_retention_cuts_through_a_wrong_clock(world):
    w = world()
    ahead_and_back(w)
    w.run(700, 10)

    assert cut(w, samples=800, events=800).dropped_events

    assert (w.explain(830).desired, w.replay().mismatches) == (1, 0)


def test_history_comes_back_when_it_was_the_setting_back_that_was_wrong(world, blank_url):
    w = world(url=blank_url)
    w.run(50, 20)
    w.jump(100)
    w.catch_up()
    w.run(50, 20)
    w.jump(-365 * DAY)
    w.run(40, 90)

    w.jump(365 * DAY)
    w.run(10, 300)

    assert known_gaps(w) == [(50, 150, "down"), (200, 240, "clock")]
    assert [w.explain(at).desired for at in (40, 190, 220, 250)] == [2, 2, None, 30]
    assert all(at > 0 for at, _ in decisions(w))
    assert w.replay().mismatches == 0


def test_a_boot_with_an_old_clock_hides_no_history_once_that_is_put_right(world):
    w = world()
    w.run(100, 50)
    w.jump(-3600)
    w.run(40, 20)

    w.jump(7200, observed=True)

    assert (w.explain(90).desired, known_gaps(w)) == (5, [(100, 3740, "clock")])


def test_a_stop_is_not_taken_for_a_jump_that_undoes_a_correction(world):
    w = world()
    w.run(400, 20)
    w.jump(-300)
    w.run(100, 50)

    w.jump(600)

    assert (w.explain(190).desired, known_gaps(w)) == (5, [(200, 800, "down")])


def test_a_gap_that_one_wrong_clock_made_is_not_brought_back_by_another(world):
    w = world()
    ahead_and_back(w)
    w.run(200, 20)

    w.jump(-3600)
    w.run(40, 20)
    w.jump(3600)

    assert known_gaps(w) == [(100, 140, "clock"), (340, 380, "clock")]


def test_neither_a_cut_nor_a_failure_that_was_dated_ahead_speaks_of_the_present(world):
    w = world()
    w.jump(DAY)
    w.catch_up()
    w.run(700, 20)
    w.gateway(0, timed_out=7)
    assert cut(w, samples=DAY + 690, events=DAY + 690).dropped_events

    w.jump(-DAY)
    w.run(700, 50)

    assert (w.explain().basis, concerns(w)) == ("samples", {})
    assert cut(w, samples=1390, events=1390).dropped_events
    assert w.replay().mismatches == 0


@pytest.mark.parametrize("logic", [1, 2])
def test_an_outside_executor_keeps_its_count_through_a_wrong_clock(world, monkeypatch, logic):
    with monkeypatch.context() as patched:
        patched.setattr(partition, "LOGIC_VERSION", logic)
        w = world(executor="external")

    ahead_and_back(w)

    assert w.ordered()[-1] == w.replicas == 9


def test_a_removed_workload_stays_removed_through_a_wrong_clock_and_can_come_back(world):
    w = world(executor="external")
    w.run(100, 90)
    w.tell(Removal)
    w.events.clear()

    w.jump(-60)
    assert (w.events[0][1], len(w.events), concerns(w)) == (Removed(), 2, {})

    w.configure({})
    assert (w.state.removed, w.replay().mismatches) == (False, 0)


def test_an_override_from_a_clock_that_was_ahead_does_not_hide_the_next(world):
    w = world()
    w.jump(DAY)
    w.tell(OverridesReport, overrides=(Override("pin", "ann", "test", w.now, w.now + 600, 3),))
    w.jump(-DAY)
    w.catch_up()

    w.tell(OverridesReport, overrides=(Override("pin", "ann", "test", w.now, w.now + 600, 5),))
    w.run(10, 0)

    assert w.replicas == 5


@pytest.mark.parametrize("seen_by_decider", [True, False])
def test_nothing_is_dropped_on_the_word_of_a_clock_that_has_jumped(world, seen_by_decider):
    w = world()
    w.run(700, 20)
    if seen_by_decider:
        w.jump(365 * DAY)
        w.run(45, 20)
    settle(w)
    before = count(w, "events")

    done = compact(w.database, DEFAULT_AGES, START + 365 * DAY + 745, patience=600)

    assert (done.dropped_inputs, count(w, "events")) == (0, before)


def test_a_jump_of_the_clock_does_not_end_a_pods_drain(tmp_path):
    pool = PoolWorld({}, str(tmp_path / "pool.db"))
    pod = pool.start()
    pool.use(pod, held=1, busy_until=pool.now + 60)
    pool.function(version="v2")
    pool.wait(15)

    pool.jump(DAY)
    pool.catch_up()
    pool.wait(15)

    assert pool.stage(pod) == "draining"
    pool.database.close()


def test_no_count_is_lowered_for_the_seconds_of_a_backlog_that_were_passed_over(world):
    w = world({"window": "60s"})
    w.run(70, 95)
    w.run(1, 20)
    needed, read_to = w.replicas, w.now
    w.partition.set_behind(True)
    w.wait(120)
    for second in range(1, 121):
        w.scrape(95, at=read_to + second)
    w.partition.set_behind(False)
    counts, holds = set(), set()

    for _ in range(40):
        w.run(1, 95)
        counts.add(w.replicas)
        holds.add(w.state.evidence.hold)
    w.run(70, 25)

    assert (needed, counts, w.replicas) == (10, {10}, 3)
    # Its pods have all reported, and are not to blame.
    assert holds == {"was_behind", None}
    assert w.replay().differences == []

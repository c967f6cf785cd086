"""What the log's readers say of a decider that is only slow."""

import pytest

from tests.support.logs import rows
from tests.support.world import NAME, START
from tidebook.app.web.status_rows import status_answer
from tidebook.audit import gaps
from tidebook.audit.explain.period import explain_period
from tidebook.audit.status.lag import behind_now
from tidebook.infra.store.reader import reading


def overload(w, seconds):
    """It reads a third of what comes."""
    began = w.now
    w.partition.set_behind(True)
    for second in range(1, seconds + 1):
        w.wait(1)
        if second % 3 == 0:
            w.scrape(25, at=began + second / 3)
        w.partition.note_lag(second * 2 / 3)
    w.commit()


@pytest.mark.parametrize("seconds", [31, 151], ids=["within its window", "beyond its window"])
def test_while_it_lasts_each_answer_blames_the_decider_and_none_a_source(world, blank_url, seconds):
    w = world(url=blank_url)
    w.run(100, 25)

    overload(w, seconds)

    answer = w.explain()
    said = " ".join([answer.summary, *answer.why_this_count, *answer.why_no_change, *answer.notes])
    assert "The decider has been up to" in answer.notes[0]
    assert "It cannot go down because of Tidebook being behind with its samples." in answer.why_no_change
    assert [word for word in ("silen", "no recent", "No sample", "no data", "running?") if word in said] == []
    assert [signal.health for signal in answer.signals] == ["ok"]
    (stuck,) = rows(w, "SELECT * FROM ops_stuck WHERE problem <> 'log_silent'")
    assert (stuck.problem, stuck.since) == ("decider_behind", 101)
    assert stuck.detail == f"its samples are read {round(seconds * 2 / 3)} s late"
    with reading(w.database) as reader:
        status = status_answer(reader, reader.status(NAME), w.now)
        assert (status.stale, status.status.concerns, reader.gaps()) == (None, [], [])
        assert status.behind.startswith(f"The decider is {seconds * 2 / 3:.1f} s behind its samples")


@pytest.mark.parametrize("ending", ["catch_up", "restart"])
def test_afterwards_it_is_one_period_on_record_and_no_gap(world, ending):
    w = world()
    w.run(100, 25)
    overload(w, 31)

    getattr(w, ending)()
    w.scrape(25)
    w.commit()

    was = "The decider was up to 20.7 s behind its samples from 2027-01-15T08:01:41"
    with reading(w.database) as reader:
        (notice,) = gaps.notices(reader, START)
        period = explain_period(reader, reader.status(NAME), START, w.now)
        assert behind_now(reader) is None
    assert notice.detail.startswith(was) and period.notes == [notice.detail]
    assert (period.seconds_missing, w.explain(50).notes) == (0, [])
    assert w.explain(120).notes[0].startswith(was)
    assert rows(w, "SELECT * FROM ops_stuck WHERE problem = 'decider_behind'") == []

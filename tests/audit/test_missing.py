"""A period that the log has no record of is told as unknown, and counts in no figure."""

import pytest

from tests.support.world import NAME, START
from tidebook.audit.awake import awake
from tidebook.audit.compare import compare
from tidebook.infra.store.reader import reading
from tidebook.infra.store.rows import Gap


def lose(w, seconds, cause="restored"):
    w.partition.changes.gaps.append(Gap(0, w.now, w.now + seconds, cause))
    w.wait(seconds)


@pytest.fixture
def interrupted(world):
    """Four pods under a steady load, with no record of the 1,000 s after the first 200."""

    def make(**options):
        w = world(replicas=4, **options)
        w.run(200, 35, rps=10)
        lose(w, 1000)
        w.run(100, 35, rps=10)
        w.commit()
        return w

    return make


def test_a_moment_in_a_gap_has_no_count_and_no_load(interrupted):
    w = interrupted()

    found = w.explain(700)

    assert (found.basis, found.phase, found.reason) == ("nothing", "Unknown", "not_recorded")
    assert {found.desired, found.ready, found.observed_stable, found.observed_panic, found.last_change} == {None}
    assert "restored from a backup" in found.summary and found.why_this_count == []
    assert "from 2027-01-15T08:03:20.000Z to 2027-01-15T08:20:00.000Z" in found.notes[0]
    assert (w.explain(200).desired, w.explain(1200).desired) == (4, 4)


def test_a_gap_is_neither_time_with_pods_nor_time_at_zero(interrupted):
    with reading(interrupted().database) as reader:
        found = awake(reader, reader.status(NAME), START, START + 1300)

    assert (found.seconds, found.seconds_missing) == (300, 1000)
    assert not any(START + 200 < cause.at < START + 1200 for cause in found.causes)
    assert "no record of 17 min" in found.notes[0] and len(found.notes) == 2


def test_a_gap_is_not_compared(interrupted):
    with reading(interrupted(executor="shadow").database) as reader:
        (whole,) = compare(reader, None, 0, 1e12, 0, 5).workloads
        (inside,) = compare(reader, None, START + 300, START + 400, 0, 5).workloads

    assert (whole.seconds, whole.seconds_missing, whole.live_pod_seconds) == (300, 1000, 1200)
    assert "restored from a backup" in whole.missing[1]
    assert (inside.seconds, inside.seconds_missing) == (0, 100) and "nothing was compared" in inside.mostly_blind

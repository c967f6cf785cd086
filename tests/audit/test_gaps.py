"""A period that the log has no record of is shown as unknown, and counts in no figure."""

import pytest
from msgspec.structs import replace

from tests.support.world import NAME, START
from tidebook.audit.explain.period import explain_period
from tidebook.audit.history.compare import compare
from tidebook.audit.simulation.tune import tune
from tidebook.audit.simulation.whatif import whatif
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import OverridesReport
from tidebook.domain.overrides import Override
from tidebook.infra.store.reader import reading


def lose(w, seconds):
    w.jump(seconds)
    w.catch_up()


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
    assert "was not running" in found.summary and found.why_this_count == []
    assert "from 2027-01-15T08:03:20.000Z to 2027-01-15T08:20:00.000Z" in found.notes[0]
    assert (w.explain(200).desired, w.explain(1200).desired) == (4, 4)


def test_a_gap_is_neither_time_with_pods_nor_time_at_zero(interrupted):
    with reading(interrupted().database) as reader:
        found = explain_period(reader, reader.status(NAME), START, START + 1300)

    assert (found.seconds, found.seconds_missing) == (300, 1000)
    assert not any(START + 200 < cause.at < START + 1200 for cause in found.causes)
    assert "no record of 17 min" in found.notes[0] and len(found.notes) == 2


def test_a_gap_is_not_compared(interrupted):
    with reading(interrupted(executor="shadow").database) as reader:
        (whole,) = compare(reader, None, 0, 1e12, 0, 5).workloads
        (inside,) = compare(reader, None, START + 300, START + 400, 0, 5).workloads

    assert (whole.seconds, whole.seconds_missing, whole.live_pod_seconds) == (300, 1000, 1200)
    assert "was not running" in whole.missing[1]
    assert (inside.seconds, inside.seconds_missing) == (0, 100) and "nothing was compared" in inside.mostly_blind


def test_a_whatif_reads_a_gap_neither_as_pod_seconds_nor_as_idle_time(interrupted):
    with reading(interrupted().database) as reader:
        found = whatif(reader, NAME, {"window": "30s"})
        with pytest.raises(BadInput, match=r"was not running.* the whole range"):
            whatif(reader, NAME, {"window": "30s"}, START + 300, START + 400)

    assert (found.seconds_missing, found.recorded.pod_seconds) == (1000, 4 * 300)
    assert found.recorded.pods == [(START, 4, 4), (START + 200, None, None), (START + 1200, 4, 4)]
    # Taken for idle time, the gap would send the pods away and the next requests would start cold.
    assert (found.model.cold_starts, found.candidate.cold_starts, found.model.pod_seconds) == (0, 0, 4 * 300)
    assert "no record of 17 min" in found.warnings[0] and "no samples" not in " ".join(found.warnings)
    assert found.trust == "rough"


def test_pods_that_came_during_a_gap_give_no_start_time(world):
    w = world()
    w.run(100, 5, rps=10)
    lose(w, 500)
    w.target = replace(w.target, replicas=6)
    w.report_pods()
    w.commit()

    with reading(w.database) as reader:
        assert "A pod starts in 2 s, as no start is on record." in whatif(reader, NAME, {"window": "30s"}).assumptions


def test_tuning_splits_and_counts_only_the_time_on_record(interrupted):
    with reading(interrupted().database) as reader:
        found = tune(reader, NAME, since=START + 50)

    assert (found.seconds_missing, found.split) == (1000, round(START + 1050 + 250 * 2 / 3, 3))
    assert found.present.earlier.pod_seconds + found.present.later.pod_seconds == pytest.approx(4 * 250)
    assert "no record of 17 min" in " ".join(found.warnings)


def test_a_range_may_begin_in_a_gap_in_which_timers_fell_due(world):
    w = world()
    w.run(100, 5, rps=10)
    w.tell(OverridesReport, overrides=(Override("pin", "ann", "a sale", w.now, w.now + 100, 3),))
    lose(w, 5000)
    w.run(100, 5, rps=10)
    w.commit()

    with reading(w.database) as reader:
        period = explain_period(reader, reader.status(NAME), START + 5000, w.now)
        found = whatif(reader, NAME, {"window": "30s"}, since=START + 5000)

    assert (period.seconds, period.seconds_missing, found.seconds_missing) == (100, 100, 100)
    assert "pin" not in {cause.code for cause in period.causes}
    assert found.recorded.pods[0] == (START + 5000, None, None)


def test_a_range_may_span_a_time_in_which_the_clock_was_wrong(world):
    w = world(replicas=4, executor="shadow")
    w.run(100, 35, rps=10)
    for seconds, samples in (86400, 3), (-86400, 100):
        w.jump(seconds)
        w.catch_up()
        w.run(samples, 35, rps=10)
    w.commit()

    with reading(w.database) as reader:
        period = explain_period(reader, reader.status(NAME), 0, 1e12)
        (compared,) = compare(reader, None, 0, 1e12, 0, 5).workloads
        found = whatif(reader, NAME, {"window": "30s"})

    assert (period.seconds, compared.seconds, found.recorded.pod_seconds) == (200, 200, 4 * 200)
    assert period.seconds_missing == compared.seconds_missing == found.seconds_missing == 3

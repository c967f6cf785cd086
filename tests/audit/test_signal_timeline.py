"""A timeline's named signals: their values, targets and silences, and which of them set the count."""

import pytest

from tests.audit.test_timeline import at, drawn
from tests.support.logs import cut
from tests.support.world import START
from tidebook.audit.timeline.signal_timeline import Ailment
from tidebook.domain import stream
from tidebook.domain.observations import OverridesReport
from tidebook.domain.overrides import Override

JOBS = {"jobs": {"sent": True, "target": 10, "unit": "jobs"}}
QUERY = {"signups": {"source": "metrics", "query": "signups", "target": 50}}
CPU = {"cpu": {"resource": "cpu", "target": "500m", "period": "5s"}}
UNREACHABLE = Ailment("silent", "it cannot be reached")


@pytest.fixture
def worker(world):
    return lambda signals, settings=(): world(dict(settings), load_from="none", signals=signals)


def signal(found, name):
    return next(each for each in found.signals if each.name == name)


def values(found, name, *seconds, series="mean"):
    drawn = signal(found, name).values
    return [getattr(drawn, series)[int((START + second - drawn.start) // drawn.step)] for second in seconds]


@pytest.fixture
def outage(worker):
    """The query asks for 4 pods, and is silent from 105 to 305. CPU asks for 1, and from 205 to 305 for 6."""
    made = worker(CPU | QUERY, {"min-scale": "1"})
    made.poll(100, cpu=0.3, signups=200)
    made.poll(100, cpu=0.3, signups=None)
    made.poll(100, cpu=3, signups=None)
    made.poll(200, cpu=0.3, signups=100)
    return made


def test_each_signal_has_its_own_values_and_a_silence_is_neither_zero_nor_bridged(outage):
    found = drawn(outage)

    assert values(found, "signups", 3, 7, 104, 105, 304, 305) == [None, 200, 200, None, None, 100]
    assert values(found, "cpu", 7, 204, 205) == [0.3, 0.3, 3]
    assert signal(found, "signups").ailments[-2:] == [(START + 105, UNREACHABLE), (START + 305, None)]
    assert [at(found.deciding_signal, second) for second in (50, 150, 280, 490)] == ["signups", None, "cpu", "signups"]
    assert (signal(found, "cpu").unit, at(signal(found, "cpu").target, 50)) == ("cores", 0.5)
    assert (found.metric, found.load, found.gaps, at(found.target, 50)) == (None, None, [], None)


def test_a_range_that_begins_in_a_silence_shows_it(outage):
    found = drawn(outage, 152, 200)

    assert (at(signal(found, "signups").ailments, 152), at(signal(found, "cpu").ailments, 152)) == (UNREACHABLE, None)
    assert values(found, "cpu", 152) == [0.3]


def test_a_silence_outlasts_the_retention_of_its_event(worker, monkeypatch):
    monkeypatch.setattr(stream, "CHECKPOINT_S", 20)
    made = worker(QUERY)
    made.poll(20, signups=100)
    made.poll(400, signups=None)
    cut(made, samples=300, events=300)

    assert at(signal(drawn(made, 350, 400), "signups").ailments, 360) == UNREACHABLE


@pytest.mark.parametrize("since", [0, 60])
@pytest.mark.parametrize(("change", "after"), [({"target": 25}, UNREACHABLE), ({"query": "mended"}, None)])
def test_a_silence_ends_with_the_signal_and_not_with_its_target(worker, since, change, after):
    made = worker({"signups": QUERY["signups"] | {"period": "1m"}})
    made.poll(50, signups=None)
    made.signals = {"signups": made.signals["signups"] | change}
    made.configure({})
    made.wait(30)

    assert at(signal(drawn(made, since, 80), "signups").ailments, 70) == after


def test_a_value_stands_until_it_is_stale_and_senders_add_up_for_as_long_as_they_count(worker):
    made = worker(JOBS)
    made.read("jobs", 5, source="other")
    made.poll(700, jobs=20)
    made.wait(60)

    assert values(drawn(made, points=1000), "jobs", 2, 10, 600, 605, 714, 715) == [5, 25, 25, 20, 20, None]
    assert values(drawn(made, 300, 400), "jobs", 300) == [25]


def test_a_wide_point_has_the_mean_over_the_time_with_a_value_and_the_peak(worker):
    made = worker({"jobs": JOBS["jobs"] | {"period": "1h", "target": 1e12}})
    made.read("jobs", 4e12)
    made.wait(900)
    made.read("jobs", 8e12)
    made.wait(2700)
    made.read("jobs", None, problem="Redis is away")
    made.wait(86400 * 5 - 3600)

    found = drawn(made, 0, 86400 * 5, points=60)

    assert values(found, "jobs", 0, 7200) == [7e12, None]
    assert values(found, "jobs", 0, series="peak") == [8e12]


def test_a_signal_from_the_pods_ends_with_the_last_of_them(worker):
    made = worker(JOBS | {"cpu": CPU["cpu"] | {"period": "1m"}})
    made.poll(20, cpu=0.1, jobs=0)
    made.poll(200, jobs=0)
    gone = made.changes()[-1][0]

    assert made.replicas == 0 and gone < 150
    assert values(drawn(made), "cpu", gone - 1, gone + 1) == [0.1, None]


def test_targets_change_and_a_signal_in_another_unit_or_removed_is_not_drawn_on(worker):
    made = worker(JOBS | QUERY)
    made.poll(50, jobs=30, signups=10)
    made.signals = {"jobs": JOBS["jobs"] | {"target": 20}}
    made.configure({})
    made.poll(50, jobs=30)

    found = drawn(made)
    assert [at(signal(found, "jobs").target, second) for second in (25, 75)] == [10, 20]
    assert [(each.name, each.present) for each in found.signals] == [("jobs", True), ("signups", False)]
    assert (values(found, "signups", 25, 52), at(signal(found, "signups").target, 75)) == ([10, None], None)

    made.signals = {"jobs": JOBS["jobs"] | {"unit": "batches"}}
    made.configure({})
    made.poll(50, jobs=3)
    assert values(drawn(made), "jobs", 75, 125) == [None, 3]


def test_no_signal_is_said_to_set_a_count_that_a_bound_or_a_pin_set(worker):
    made = worker(JOBS, {"min-scale": "2", "max-scale": "5", "window": "6s"})
    made.poll(50, jobs=5)
    made.poll(50, jobs=90)
    made.tell(OverridesReport, overrides=(Override("pin", "ada", "why", made.now, made.now + 99, replicas=3),))
    made.poll(50, jobs=90)

    assert [at(drawn(made).deciding_signal, second) for second in (40, 90, 140)] == [None, "jobs", None]


def test_a_signals_samples_are_not_requests_and_requests_with_no_target_are_given_none(world):
    made = world(load_from="gateway", signals=JOBS)
    for _ in range(20):
        made.run(1, 8, made.gateway)
        made.read("jobs", 30, concurrency=500)

    found = drawn(made, 0, 20)

    assert set(found.load.mean) == {None, 8}
    assert (values(found, "requests", 10), values(found, "jobs", 10)) == ([8], [30])
    assert (at(found.target, 10), at(signal(found, "requests").target, 10)) == (None, None)
    assert found.settings == {"signals.jobs.target": "10"}


def test_concurrency_and_rps_each_get_their_own_load_and_target(world):
    made = world(load_from="gateway", signals={"concurrency": {"target": 4}, "rps": {"target": 100}})
    made.run(20, 8, made.gateway, rps=350)

    found = drawn(made, 0, 20)

    assert (values(found, "concurrency", 10), values(found, "rps", 10)) == ([8], [350])
    assert (at(found.target, 10), at(signal(found, "rps").target, 10), at(found.deciding_signal, 19)) == (4, 100, "rps")

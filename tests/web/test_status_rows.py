"""Each row's load, and the callers that wait."""

import pytest

from tests.support.pool_world import PoolWorld
from tests.support.world import NAME, START
from tidebook.app.web import queries, status_rows
from tidebook.domain.observations import OverridesReport
from tidebook.domain.overrides import Override
from tidebook.infra.store.reader import reading


def listed(world, of_pools=False, **query):
    world.commit()
    with reading(world.database) as reader:
        rows, rest = status_rows.listing(reader, queries.ListQuery(**query), world.now, of_pools)
    return rows, rest["counts"]


def test_the_load_is_each_sources_latest_and_is_unknown_once_they_fall_silent(world):
    made = world({"target-utilization-percentage": "80", "min-scale": "2", "max-scale": "2"})
    made.run(10, 3)
    made.run(1, 7)
    made.gateway(5, proxied_concurrency=2)
    made.scrape(90, source="late", at=made.now - 9)

    fresh = listed(made)[0][0].utilization
    made.wait(6)
    silent = listed(made)[0][0].utilization

    assert (fresh.load, fresh.capacity, fresh.target, fresh.partial) == (10, 20, 16, False)
    assert (silent.load, silent.capacity) == (None, 20)


def test_a_load_that_only_some_pods_gave_is_marked(world):
    made = world()
    made.run(3, 7, partial=True)

    assert listed(made)[0][0].utilization.partial


@pytest.mark.parametrize("paused", [False, True])
def test_waiting_callers_are_counted_and_need_attention_only_if_no_pod_will_come(world, paused):
    made = world({"allow-zero-initial-scale": "true", "initial-scale": "0"}, replicas=0, most_ready=0)
    made.tell(OverridesReport, overrides=(Override("pause", "ada", "why", START, START + 99),) * paused)
    made.run(3, 4, made.gateway, queued=4)

    rows, counts = listed(made, show="attention")

    assert counts["waiting"] == 4
    concerns = [(row.workload, row.concerns[0].level, row.concerns[0].text) for row in rows]
    assert concerns == [(NAME, "trouble", "4 callers wait, and no pod will start: scaling is paused at 0")] * paused


def test_a_pools_load_is_the_pods_that_functions_use(tmp_path):
    made = PoolWorld({"min_size": 2, "max_size": 2}, str(tmp_path / "log.db"))
    made.wait(40)
    made.commit()
    made.start()
    made.start()
    made.claim()

    rows, counts = listed(made, of_pools=True)
    made.database.close()

    assert (rows[0].utilization.load, rows[0].utilization.capacity, counts["waiting"]) == (2, 2, 1)


def test_a_range_may_end_later_today():
    assert queries.RangeQuery(since="07:00", until="23:00").times(now=START) == (START - 3600, START + 15 * 3600)


JOBS = {"jobs": {"sent": True, "target": 10, "unit": "jobs", "period": "10m"}}
CPU = {"cpu": {"resource": "cpu", "target": "500m", "period": "5s"}}


def test_a_workers_load_is_that_of_the_signal_that_sets_the_count_however_long_its_period(world):
    made = world(load_from="none", signals=JOBS | CPU)
    made.read("jobs", 20)
    made.read("jobs", 15, source="another")
    made.poll(300, cpu=0.6)

    [row] = listed(made)[0]

    shown = row.utilization
    assert (shown.signal.name, shown.signal.unit, shown.load, shown.capacity) == ("jobs", "jobs", 35, 40)
    assert (row.deciding_signal, row.silent_signals) == ("jobs", [])


def test_a_silent_signal_is_named_and_its_last_value_is_not_shown(world):
    made = world(load_from="none", signals=JOBS | CPU)
    made.poll(20, jobs=35, cpu=0.6)
    made.poll(5, jobs=None, cpu=0.6)
    [one] = listed(made, show="attention")[0]
    made.wait(20)
    [both] = listed(made)[0]

    assert (one.silent_signals, one.utilization.signal.name, one.utilization.load) == (["jobs"], "cpu", 0.6)
    assert (both.silent_signals, both.utilization.load) == (["cpu", "jobs"], None)


def test_requests_that_have_no_target_have_no_capacity_and_still_count_as_waiting(world):
    made = world(replicas=0, most_ready=0, load_from="gateway", signals=CPU)
    made.run(3, 8, made.gateway, queued=8)

    shown = listed(made)[0][0].utilization

    assert (shown.unit, shown.load, shown.capacity, shown.target, shown.waiting) == ("concurrency", 8, None, None, 8)

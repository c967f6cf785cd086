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

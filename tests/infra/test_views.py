"""The views, the queries in the docs and the Grafana dashboard, on logs that the production code wrote."""

import json
import re
from contextlib import closing

import psycopg
import pytest
from msgspec.structs import replace
from sqlalchemy import inspect

from tests.support.live import ROOT
from tests.support.logs import cut, rows
from tests.support.pool_world import HELLO, POOL, PoolWorld
from tests.support.world import NAME, START, World
from tidebook.audit.replay.verify import replay
from tidebook.domain import stream
from tidebook.domain.autoscaler import events as e
from tidebook.domain.observations import CommandResult, OverridesReport, PodsReport, Removal, Reset, ScrapeReport
from tidebook.domain.overrides import Override
from tidebook.infra.store.database import Database
from tidebook.infra.store.grants import grant_reading
from tidebook.infra.store.reader import reading

DOCS = (ROOT / "docs/reference/sql.md").read_text()
# Quotes, a backslash, and what looks like a field that the views read.
NASTY = {"ready": 'x\'); DROP TABLE events; -- \\u0000 "replicas":9,'}


@pytest.fixture(autouse=True)
def _a_checkpoint_each_minute(monkeypatch):
    monkeypatch.setattr(stream, "CHECKPOINT_S", 60)


@pytest.fixture
def pool(blank_url):
    made = PoolWorld({"min_size": 1, "max_size": 1}, blank_url)
    yield made
    made.database.close()


def view(w, name, *columns, order="version"):
    w.commit()
    return [
        tuple(vars(row).values()) for row in rows(w, f"SELECT {', '.join(columns)} FROM ops_{name} ORDER BY {order}")
    ]


def sleep(w):
    while w.replicas:
        w.run(1, 0)
    w.wait(100)


def wake(w, ready_after):
    """Returns when it woke."""
    woke, w.most_ready = w.now - START, 0
    w.gateway(1)
    w.run(ready_after, 1, w.gateway)
    w.most_ready = 100
    w.report_pods()
    w.gateway(0, at=w.now + 0.001)
    return woke


def troubled(w):
    target = w.target
    w.tell(PodsReport, replicas=target.replicas, ready=0, uid=target.uid, fence=target.fence, problems=NASTY)


def test_decisions_come_with_the_load_behind_them(world, blank_url):
    w = world({"max-scale": "6"}, url=blank_url)
    w.run(70, 5)
    w.run(30, 80)

    assert view(w, "decisions", "at", "replicas") == w.changes()
    (row,) = rows(w, "SELECT * FROM ops_decisions ORDER BY version DESC LIMIT 1")
    assessed = next(event for at, event in reversed(w.events) if at <= row.at and isinstance(event, e.LoadAssessed))
    assert (row.previous, row.replicas, row.reason, row.shadow) == (w.changes()[-2][1], 6, "max_scale", False)
    assert (row.observed_stable, row.observed_panic) == (assessed.observed_stable, assessed.observed_panic)
    assert (row.target, row.panic, row.assessed_at) == (10, True, row.at)
    columns = "workload", "phase", "desired", "ready", "capped", "hold", "as_of", "events_from"
    assert view(w, "workloads", *columns, order="1") == [(NAME, "Active", 6, 6, True, None, 100, None)]


def test_a_cold_start_runs_from_the_order_to_the_first_ready_pod(world, blank_url):
    w = world({"progress-deadline": "20s"}, url=blank_url)
    sleep(w)
    first = wake(w, ready_after=3)
    w.run(20, 50)
    sleep(w)
    second, w.most_ready = w.now - START, 0
    w.run(5, 1, w.gateway)
    troubled(w)

    assert view(w, "cold_starts", "at", "seconds", "outcome") == [(first, 3, "ready"), (second + 1, 4, "waiting")]
    w.gateway(0, at=w.now + 0.001)
    w.wait(200)
    gave_up = next(at for at, replicas in w.changes() if at > second and not replicas)
    assert view(w, "cold_starts", "outcome", "ended_at")[1] == ("timed_out", round(gave_up, 3))
    assert view(w, "stuck", "problem", order="1") == [("activation_timed_out",)]


def test_a_gateway_that_wakes_a_workload_itself_is_one_cold_start(world, blank_url):
    w = world(url=blank_url)
    sleep(w)
    w.target, w.most_ready = replace(w.target, replicas=1, mark="m"), 0
    w.report_pods()
    w.wait(2)
    w.most_ready = 1
    w.report_pods()

    assert view(w, "cold_starts", "reason", "seconds", "outcome") == [("woken_by_gateway", 2, "ready")]


def test_pod_seconds_add_up_to_the_pods_there_were_and_end_with_the_workload(world, blank_url):
    w, ordered, ready = world(url=blank_url, most_ready=4), 0, 0
    for load in [5] * 70 + [60] * 50 + [0] * 200 + [20] * 30:
        ordered, ready = ordered + w.replicas, ready + min(w.replicas, 4)
        w.run(1, load)
    total = "sum(pod_seconds) AS a", "sum(ready_pod_seconds) AS b"

    assert view(w, "pod_seconds", *total, order="1") == [(ordered, ready)]
    w.tell(Removal)
    w.wait(500)
    assert view(w, "pod_seconds", *total, order="1") == [(ordered, ready)]


def test_a_count_that_is_older_than_the_cut_is_counted_from_the_cut(world, blank_url):
    w = world(url=blank_url)
    w.run(400, 25)

    cut(w, samples=350, events=250)

    ((events_from, samples_from),) = view(w, "workloads", "events_from", "samples_from", order="1")
    assert 235 < events_from < 250 < samples_from
    assert view(w, "decisions", "at") == []
    assert view(w, "pod_seconds", "at", "pods", "pod_seconds") == [(events_from, 3, 3 * (400 - events_from))]


def test_flapping_counts_quick_reversals_and_not_slow_ones(world, blank_url):
    w = world({"window": "6s"}, url=blank_url)
    for load in 20, 10:
        w.run(320, load)
    assert view(w, "flapping", "hour", order="1") == []
    w.run(320, 10)

    for load in 20, 10, 20, 10:
        w.run(20, load)

    columns = "hour", "changes", "reversals", "wakes", "min_replicas", "max_replicas"
    assert view(w, "flapping", *columns, order="1") == [(0, 6, 3, 0, 1, 2)]


def test_commands_show_their_latest_result(world, blank_url):
    w = world(url=blank_url)
    w.run(70, 5)
    w.executor_works, known = False, len(view(w, "commands", "at"))
    w.run(2, 90)
    failed = w.state.fence
    w.tell(CommandResult, fence=failed, outcome="failed", detail=NASTY["ready"])
    w.run(20, 90)

    found = view(w, "commands", "version", "command", "outcome", "detail")
    assert found[known - 1][1:] == ("scale", "applied", None)
    assert (failed.version, "scale", "failed", NASTY["ready"]) in found
    assert [row[2] for row in found[-2:]] == ["superseded", "pending"]
    w.tell(CommandResult, fence=failed, outcome="applied")
    assert (failed.version, "applied") in view(w, "commands", "version", "outcome")


def test_a_shadow_decides_but_has_no_commands_and_no_cold_starts(world, blank_url):
    w = world(url=blank_url, replicas=0, executor="shadow")
    w.run(100, 30, w.gateway)

    assert set(view(w, "decisions", "shadow")) == {(True,)}
    assert view(w, "commands", "at") == view(w, "cold_starts", "at") == view(w, "stuck", "problem", order="1") == []


def test_problems_are_listed_once_they_last_and_also_after_a_cut(world, blank_url):
    def problems():
        return {row[0]: row[1:] for row in view(w, "stuck", "problem", "since", "detail", order="1")}

    w = world(url=blank_url)
    w.run(70, 5)
    w.executor_works = False
    troubled(w)
    w.run(30, 50)
    assert problems() == {}

    w.run(200, 50)
    before = problems()
    assert (before["activating"][0], json.loads(before["activating"][1])) == (70, NASTY)
    assert before.keys() == {"activating", "command_not_applied"}
    cut(w, samples=200, events=200)
    assert problems()["activating"] == before["activating"]

    w.partition._step(w.partition.streams[NAME], Reset(workload=NAME, at=w.now, cause="why"))
    assert problems() == {"faulted": (300, "why")}


def test_failing_scrapes_and_a_silent_log_are_problems(world, blank_url, monkeypatch):
    monkeypatch.setattr("tests.support.world.START", 1e9)
    w = world(url=blank_url)
    w.run(70, 5)
    w.tell(ScrapeReport, error="refused")
    w.wait(100)

    assert view(w, "stuck", "problem", "detail", order="1") == [("log_silent", None), ("no_data", "refused")]


def test_a_pool_has_its_starts_its_pods_and_their_seconds(pool):
    first = pool.start()
    pool.broken.add(HELLO)
    pool.claim()
    pool.wait(5)

    columns = "function", "at", "seconds", "outcome", "reason", "queued_seconds", "load_seconds"
    assert view(pool, "cold_starts", *columns) == [
        (HELLO, 2, 0.1, "ready", "warm_pool", 0, 0.1),
        (HELLO, 2.1, 2.0, "failed", "empty_pool", 1.9, 0.1),
    ]
    columns = "phase", "stage", "function", "created_at", "warm_at", "serving_at", "retired_reason", "failure"
    assert view(pool, "pool_pods", *columns, order="created_at") == [
        ("Specialized", "serving", HELLO, 0, 2, 2.1, None, None),
        ("Inactive", "quarantined", HELLO, 2, 4, None, "LoadFailed", "the fetcher answered 500"),
        ("Active", "warm", None, 4, 6, None, None, None),
    ]
    assert ("specialize", first, "sent") in view(pool, "commands", "command", "pod", "outcome")
    ((all_pods, ready),) = view(pool, "pod_seconds", "sum(pod_seconds) AS a", "sum(ready_pod_seconds) AS b", order="1")
    assert (all_pods, ready) == (pytest.approx(7.1 + 5.1 + 3.1), pytest.approx(5.1 + 0.1 + 1.1))


def test_a_pool_pod_that_lives_through_a_cut_keeps_its_row_and_one_that_went_does_not(pool):
    gone = pool.start()
    pool.show(gone, None)
    pool.wait(5)
    pod = pool.start()
    for _ in range(100):
        pool.wait(5)
        pool.use(pod, last_used=pool.now)
    before = view(pool, "pool_pods", "*", order="pod")

    cut(pool, samples=400, events=400)

    assert view(pool, "pool_pods", "*", order="pod") == [row for row in before if row[1] != gone] != before
    ((since, until),) = view(pool, "workloads", "events_from", "as_of", order="1")
    assert view(pool, "pod_seconds", "at", "seconds") == [(since, pytest.approx(until - since))] * 2

    pool.partition._step(pool.partition.streams[POOL], Reset(workload=POOL, at=pool.now, cause="why"))
    pool.wait(100)
    assert view(pool, "pool_pods", "stage", order="pod") == [("unknown",)] * 2
    assert view(pool, "pod_seconds", "ended_at") == [(until,)] * 2


def eventful(url):
    """A log with a row for every query to find."""
    pool = PoolWorld({}, url)
    with closing(pool.database):
        pool.broken.add(HELLO)
        pool.start()
        pool.commit()
    w = World({"window": "6s"}, url)
    w.now = pool.now
    sleep(w)
    wake(w, ready_after=2)
    for load in 20, 10, 20:
        w.run(20, load)
    w.executor_works = False
    pin = Override(action="pin", at=w.now, until=w.now + 900, replicas=5, who="ana", why="sale")
    w.tell(OverridesReport, overrides=(pin,))
    w.run(70, 20)
    w.commit()
    return w


def test_every_query_and_column_in_the_docs(blank_url):
    w, queries = eventful(blank_url), re.findall(r"```sql\n(.*?)```", DOCS, re.DOTALL)
    # The world's clock stands in for the database's.
    now = (
        rf"datetime({w.now}, 'unixepoch', '-\1')" if w.database.embedded else rf"to_timestamp({w.now}) - interval '\1'"
    )

    with closing(w.database), w.database.read() as connection:
        assert len(queries) == 10
        for query in queries:
            assert rows(w, re.sub(r"now\(\) - interval '(.*?)'", now, query)), query
        names = inspect(connection).get_view_names()
        assert len(names) == 10
        for name in names:
            described = re.findall(r"^\| (`.*?) \|", DOCS.split(f"### `{name}`")[1].split("\n\n|")[1], re.MULTILINE)
            columns = connection.exec_driver_sql(f"SELECT * FROM {name}").keys()
            assert sorted(re.findall(r"`(\w+)`", " ".join(described))) == sorted(columns), name


def expand(query, workload):
    """As Grafana's Postgres data source does."""
    start, end = "'2027-01-15T08:00:01Z'", "'2027-01-15T09:00:00Z'"
    query = re.sub(r"\$__timeFilter\((\w+)\)", rf"\1 BETWEEN {start} AND {end}", query)
    query = re.sub(
        r"\$__timeGroupAlias\((\w+), \$__interval\)", r'floor(extract(epoch from \1)/60)*60 AS "time"', query
    )
    return query.replace("$__timeFrom()", start).replace("$__timeTo()", end).replace("${workload:sqlstring}", workload)


@pytest.mark.slow
def test_the_read_only_role_runs_the_grafana_dashboard_and_can_change_nothing(postgres, prefix):
    url = postgres.create_database()
    w = eventful(url)
    w.jump(600)
    w.wait(1)
    w.commit()
    dashboard = json.loads((ROOT / "deploy/grafana/tidebook.json").read_text())
    queries = {panel["title"]: panel["targets"][0]["rawSql"] for panel in dashboard["panels"] if "targets" in panel}

    user_url = url.replace("tidebook@", f"{prefix}_user@")
    with closing(w.database), closing(Database(user_url)) as theirs:
        assert grant_reading(w.database, prefix, whole_log=False)[0]
        postgres.execute(f"CREATE USER {prefix}_user IN ROLE {prefix}")
        with psycopg.connect(user_url, autocommit=True) as grafana:
            assert grafana.execute(dashboard["templating"]["list"][1]["query"]).fetchall() == [(POOL,), (NAME,)]
            found = {
                title: grafana.execute(expand(query, repr(POOL if "pool" in title else NAME))).fetchall()
                for title, query in queries.items()
            }
            assert [title for title, answer in found.items() if not answer] == []
            assert [pods for _, pods, _ in found["Pods"]] == [1, 0, 1, 1, 2, 1, 2, None, 2, 2]
            known = grafana.execute("SELECT sum(pod_seconds) FROM ops_pod_seconds").fetchone()[0]
            assert float(sum(hours for _, hours in found["Pod-hours"])) * 3600 == pytest.approx(known, abs=5)
            assert not grant_reading(w.database, prefix, whole_log=True)[0]
            for change in "DELETE FROM events", "UPDATE cuts SET seal = ''", "DROP VIEW ops_stuck", "TRUNCATE chunks":
                with pytest.raises(psycopg.errors.InsufficientPrivilege):
                    grafana.execute(change)
        theirs.check()
        with reading(theirs) as reader:
            assert replay(reader).streams == 2

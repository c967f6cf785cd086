"""A Postgres role that is limited to namespaces."""

import subprocess
from contextlib import closing

import psycopg
import pytest

from tests.support.world import START
from tests.web import logs
from tidebook.domain.errors import BadInput
from tidebook.infra.store.database import Database
from tidebook.infra.store.grants import grant_reading
from tidebook.infra.store.rows import Gap

pytestmark = pytest.mark.slow
_READABLE = """
    SELECT CAST(CAST(c.oid AS regclass) AS text) FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname NOT IN ('pg_catalog', 'information_schema') AND c.relkind IN ('r', 'v')
        AND has_any_column_privilege(c.oid, 'SELECT') ORDER BY 1"""
# Postgres runs the cheapest condition first. This one fails if it is given a row that should be hidden.
_CHEAP_CONDITION = """
    CREATE FUNCTION pg_temp.is_ours(name text) RETURNS boolean IMMUTABLE LANGUAGE plpgsql COST 0.0001
    AS 'BEGIN ASSERT name ~ ''shop/''; RETURN TRUE; END'"""


@pytest.fixture
def log(postgres):
    """It has a workload and a pool in `shop`, and the same in `shop-two`, whose name begins alike."""
    url = postgres.create_database()
    logs.pool_day(url), logs.incident(url, Gap(0, START + 10, START + 20, "down"))
    with psycopg.connect(url) as connection:
        for table, more in ("workloads", ""), ("events", ", position = -position"):
            connection.execute(f"""
                CREATE TEMP TABLE copied AS SELECT * FROM {table};
                UPDATE copied SET workload = replace(workload, 'shop/', 'shop-two/') {more};
                INSERT INTO {table} SELECT * FROM copied; DROP TABLE copied""")
    with closing(Database(url)) as database:
        database.address = url
        yield database


def connect(log, user="tidebook"):
    return psycopg.connect(log.address, user=user, autocommit=True)


def namespaces_seen(log, user):
    """For each table and view that the user can read."""
    with connect(log, user) as connection:
        names = [name for (name,) in connection.execute(_READABLE)]
        found = {name: connection.execute(f"SELECT DISTINCT workload FROM {name}").fetchall() for name in names}
    return {name: {each.removeprefix("pool:").split("/")[0] for (each,) in rows} for name, rows in found.items()}


def test_it_reads_all_rows_of_its_namespace_and_no_others(log, postgres, prefix):
    postgres.execute(f"CREATE USER {prefix}")
    grant_reading(log, prefix, whole_log=True)
    names = grant_reading(log, prefix, whole_log=False, namespaces=["shop"])[1]

    seen = namespaces_seen(log, prefix)

    assert sorted(seen) == sorted(names)
    with connect(log) as owner, connect(log, prefix) as limited:
        limited.execute(_CHEAP_CONDITION)
        for name in names:
            everything = owner.execute(f"SELECT * FROM {name} v ORDER BY CAST(v AS text)").fetchall()
            own = [row for row in everything if "shop/" in row[0]]
            assert limited.execute(f"SELECT * FROM {name} v ORDER BY CAST(v AS text)").fetchall() == own
            # Nothing in this log is stuck.
            assert 0 < len(own) < len(everything) or name == "ops_stuck", name

            limited.execute(f"SELECT 1 FROM {name} WHERE pg_temp.is_ours(workload)")
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                limited.execute(f"SELECT 1 FROM public.{name}")
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            limited.execute("DELETE FROM events")
        owner.execute("ANALYZE")
        assert limited.execute("SELECT 1 FROM pg_stats WHERE schemaname = 'public'").fetchall() == []


def test_each_grant_replaces_the_one_before_and_outlasts_a_restore(log, postgres, prefix, tmp_path):
    postgres.execute(f"CREATE USER {prefix}")
    for namespaces in ["shop", "shop-two"], ["shop-two"], [], ["shop"]:
        grant_reading(log, prefix, whole_log=False, namespaces=namespaces)
        assert namespaces_seen(log, prefix)["events"] == set(namespaces or ["shop", "shop-two"])

    dump = tmp_path / "log.dump"
    subprocess.run([postgres.bin / "pg_dump", "--format=custom", f"--file={dump}", log.address], check=True)
    restore = "--clean", "--if-exists", "--single-transaction", f"--dbname={log.address}", dump
    subprocess.run([postgres.bin / "pg_restore", *restore], check=True)

    assert set().union(*namespaces_seen(log, prefix).values()) == {"shop"}


def test_a_role_that_would_still_read_more_is_refused(postgres, prefix):
    url = postgres.create_database()
    with closing(Database(url)) as database, psycopg.connect(url, autocommit=True) as owner:
        database.upgrade()
        grant_reading(database, f"{prefix}_all", whole_log=False)
        owner.execute(f"CREATE USER {prefix}_member NOINHERIT IN ROLE {prefix}_all; CREATE SCHEMA {prefix}_taken")

        def refusal(role, namespace="shop", whole_log=False):
            with pytest.raises(BadInput) as error:
                grant_reading(database, role, whole_log, [namespace])
            return str(error.value)

        assert f"as a member of {prefix}_all" in refusal(f"{prefix}_member")
        assert "can write the log" in refusal("tidebook")
        assert "is in use" in refusal(f"{prefix}_taken")
        assert "small letters" in refusal(prefix, "shop%")
        assert "cannot be limited" in refusal(prefix, whole_log=True)
        owner.execute("GRANT SELECT (payload) ON events TO PUBLIC")
        assert "PUBLIC" in refusal(prefix)
        assert owner.execute("SELECT 1 FROM pg_roles WHERE rolname = %s", [prefix]).fetchall() == []

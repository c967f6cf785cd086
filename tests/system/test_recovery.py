"""Real processes come through a deleted topic, a frozen or deleted database and a wrong clock with no person's help."""

import json
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import broker
from tests.support.live import NAME, NO_FALLBACK, get, until
from tidebook.domain.autoscaler.events import ScaleDecided

pytestmark = pytest.mark.slow

# Its wall clock is off by the seconds in the file `skew`, and a jump is followed after 2 s.
SKEWED = """
import pathlib, time
wall, skew = time.time, pathlib.Path("skew")
time.time = lambda: wall() + float(skew.read_text())
from tidebook.infra.runtime import clock
clock.LASTS_S = 2
import tidebook.app.__main__
"""
IMPATIENT = "from tidebook.app.service import wiring; wiring.PATIENCE_S = 4; import tidebook.app.__main__"


def metric(process, name):
    families = text_string_to_metric_families(get(process.admin, "/metrics")[1])
    return {
        tuple(each.labels.values()): each.value for found in families for each in found.samples if each.name == name
    }


def notices(cluster):
    return {notice["kind"] for notice in json.loads(cluster.cli("status", "--json").stdout)["notices"]}


@contextmanager
def frozen(server):
    (first := psutil.Process(server.process.pid)).suspend()
    for process in (others := first.children()):
        process.suspend()
    try:
        yield
    finally:
        for process in *others, first:
            process.resume()


def test_scaling_resumes_after_the_topic_of_commands_is_deleted(on_kafka, kafka):
    on_kafka.program = NO_FALLBACK
    tidebook = on_kafka.start()
    until(on_kafka.is_applied)

    broker.delete_topic(kafka, f"{on_kafka.prefix}.commands")
    until(lambda: not on_kafka.is_ready(tidebook))

    assert get(on_kafka.port, timeout=30)[0] == 200
    until(lambda: get(tidebook.admin, "/readyz?all")[0] == 200)


def test_with_postgres_frozen_the_lag_is_true_the_cause_is_named_and_it_stops_when_told(on_kafka, postgres):
    on_kafka.program = [sys.executable, "-c", IMPATIENT]
    tidebook = on_kafka.start()
    until(on_kafka.is_applied)

    with frozen(postgres):
        frozen_at = time.monotonic()
        until(lambda: "Postgres is unavailable" in json.loads(get(tidebook.admin, "/readyz")[1])["roles"]["decider"])
        # It finds out at its next check of the log, within 2 s.
        assert time.monotonic() - frozen_at - 3 < min(metric(tidebook, "tidebook_lag_seconds").values())
        assert [get(tidebook.admin, path)[0] for path in ("/healthz", "/readyz", "/readyz?all")] == [200, 200, 503]
        assert metric(tidebook, "tidebook_role_working")["decider",] == 0
        assert get(on_kafka.port)[0] == 200
        on_kafka.stop(tidebook)


def test_a_log_that_is_deleted_is_noticed_and_a_second_name_for_it_is_refused(cluster):
    tidebook = cluster.start()
    assert get(cluster.port)[0] == 200
    (elsewhere := cluster.folder / "elsewhere.db").symlink_to(cluster.url)

    second = cluster.launch(None, "--db", str(elsewhere))
    assert second.wait(30) == 2 and "Another Tidebook is already writing" in second.log.read_text()

    cluster.database.close()
    Path(cluster.url).unlink()
    until(lambda: notices(cluster) == {"log_replaced"})
    cluster.held.set(5)
    cluster.settles_at(3)
    assert cluster.is_ready(tidebook)
    cluster.assert_replays()


def test_scaling_and_pins_work_once_a_clock_that_was_a_day_ahead_is_put_right(cluster):
    def skew(seconds):
        (new := cluster.folder / "skew.new").write_text(str(seconds))
        new.replace(cluster.folder / "skew")

    skew(86400)
    cluster.program = [sys.executable, "-c", SKEWED]
    tidebook = cluster.start()
    cluster.held.set(3)
    cluster.settles_at(2)

    skew(0)
    until(lambda: "clock_set" in notices(cluster))
    cluster.held.set(7)
    cluster.settles_at(4)
    pinned = cluster.cli("pin", NAME, "5", "--for", "1h", "--reason", "test", "--url", f"127.0.0.1:{tidebook.admin}")
    assert pinned.returncode == 0, pinned.stderr
    cluster.settles_at(5)

    assert json.loads(cluster.cli("explain", NAME, "--json").stdout)["reason"] == "pinned"
    assert all(event.replicas > event.previous for event in cluster.events(ScaleDecided))
    assert (cluster.held.failures, cluster.is_ready(tidebook)) == ([], True)
    cluster.assert_replays()

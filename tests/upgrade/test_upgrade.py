"""The steps of the changelog, on Kafka and Postgres, under a load that keeps changing the count."""

import subprocess
import threading
from collections import Counter
from contextlib import contextmanager
from itertools import cycle

import psycopg

from tests.releases import source
from tests.support import broker
from tests.support.live import Cluster, until
from tests.system.test_failover import BOOK, EDGE, Witness, assert_every_event_was_published_in_order
from tidebook.domain.autoscaler import events as e
from tidebook.domain.events import Faulted


@contextmanager
def swinging(load):
    def swing():
        for callers in cycle((9, 1)):
            load.set(callers)
            if stop.wait(8):
                return

    stop, thread = threading.Event(), threading.Thread(target=swing)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def stored(url):
    with psycopg.connect(url) as connection:
        return set(connection.execute("SELECT workload, version, type, at, hash FROM events"))


def goes_on_scaling(url):
    def changes():
        return sum(row[2] == "ScaleDecided" for row in stored(url))

    before = changes()
    until(lambda: changes() >= before + 2)


def test_an_install_of_0_1_0_loses_no_event(tmp_path, postgres, kafka, prefix):
    with Cluster(tmp_path, url := postgres.create_database(), kafka.hosts, prefix) as cluster:
        new_env, cluster.env = cluster.env, cluster.env | source.export("0.1.0", tmp_path / "old")
        assert cluster.cli("db", "upgrade").returncode == 0
        *deciders, edge = cluster.start(BOOK, BOOK, EDGE)
        (witness := Witness(cluster, kafka)).start()
        cluster.load.path = "/?ms=100"

        with swinging(cluster.load):
            goes_on_scaling(url)
            subprocess.run(
                [postgres.bin / "pg_dump", "--format=custom", "--file", tmp_path / "log.dump", url], check=True
            )
            cluster.env, before = new_env, stored(url)
            upgraded = cluster.cli("db", "upgrade")
            assert upgraded.returncode == 0, upgraded.stderr
            goes_on_scaling(url)
            for decider in deciders:
                cluster.stop(decider)
                cluster.start(BOOK)
                goes_on_scaling(url)
            assert cluster.load.failures == []
            cluster.stop(edge)
            cluster.start(EDGE)
            # One machine has one gateway, which refuses callers while it restarts.
            assert all("ConnectionRefused" in text for _, text in cluster.load.failures)
            goes_on_scaling(url)
        cluster.load.set(0)
        witness.stopping.set()
        witness.join()

        assert before < stored(url)
        assert [event.logic for event in cluster.events(e.Configured)] == [1, 2]
        until(lambda: {each.at for each in witness.recorded() if each.source == "witness"} >= set(witness.acknowledged))
        assert max(Counter((each.source, each.at) for each in witness.recorded()).values()) == 1
        assert cluster.events(Faulted) == broker.read_all(kafka, f"{prefix}.dead-letters") == []
        fences = [target["fence"] for target in witness.targets]
        assert fences == sorted(fences)
        cluster.assert_replays()
        assert_every_event_was_published_in_order(cluster, kafka)
        assert [line for process in cluster.started for line in cluster.said(process) if "deadlock" in line] == []

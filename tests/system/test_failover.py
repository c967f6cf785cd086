"""Faults under load, on real Kafka and Postgres, with the roles in separate processes."""

import json
import signal
import subprocess
import threading
import time
from collections import Counter
from itertools import dropwhile, groupby

import pytest
from confluent_kafka import Producer

from tests.support import broker
from tests.support.live import NAME, get, until
from tidebook.domain.autoscaler import events as e
from tidebook.domain.events import Faulted
from tidebook.domain.observations import Lag, Sample, Skip
from tidebook.infra.bus.base import partition_of
from tidebook.infra.store.reader import reading

pytestmark = pytest.mark.slow
BOOK, EDGE = "decider,relay", "gateway,watcher,scraper,prober,executor"


class Witness(threading.Thread):
    """Sends samples through another client, and watches the target as the executors leave it."""

    def __init__(self, cluster, kafka):
        super().__init__(daemon=True)
        self.cluster, self.producer, self.stopping = cluster, Producer(broker.settings(kafka)), threading.Event()
        self.acknowledged, self.targets = [], []

    def run(self):
        while not self.stopping.wait(0.02):
            self.targets.append(self.target())
            if len(self.targets) % 25 == 0:
                sample = {"workload": NAME, "at": (at := time.time()), "source": "witness", "concurrency": 0}
                self.producer.produce(
                    f"{self.cluster.prefix}.scrapes",
                    # Partial, or its zero would vouch for a lull whenever it reached Kafka before the real gateway.
                    json.dumps(sample | {"gateway": True, "partial": True}),
                    # Not the workload's own partition, so each one has to be passed on as well.
                    partition=(partition_of(NAME, 4) + 2) % 4,
                    on_delivery=lambda error, _, at=at: error or self.acknowledged.append(at),
                )
            self.producer.poll(0)
        self.producer.flush(30)

    def target(self):
        return json.loads((self.cluster.folder / ".tidebook/tidebook/targets.json").read_text())[NAME]

    def recorded(self):
        return [seen for seen in self.cluster.inputs() if isinstance(seen, Sample)]


@pytest.fixture
def under_load(on_kafka, kafka):
    """Starts processes and a load for three pods. `survives` then checks all that is promised."""
    cluster, witness = on_kafka, Witness(on_kafka, kafka)

    def start(*groups):
        processes = cluster.start(*groups)
        witness.start()
        # The held requests keep the count where it is, and the short ones show whether traffic flows.
        cluster.held.set(5)
        cluster.load.path = "/?ms=100"
        cluster.load.set(1)
        cluster.settles_at(3)
        return processes

    def survives():
        cluster.held.set(9)
        cluster.settles_at(5)
        until(lambda: cluster.load.served > 20 and len(witness.acknowledged) > 10)
        assert min(target["replicas"] for target in dropwhile(lambda t: t["replicas"] < 3, witness.targets)) >= 3
        cluster.load.set(0)
        cluster.held.set(0)
        until(lambda: witness.target()["replicas"] < 5)
        witness.stopping.set()
        witness.join()

        assert cluster.load.failures + cluster.held.failures == []
        fences = [target["fence"] for target in witness.targets]
        assert fences == sorted(fences)
        until(lambda: {s.at for s in witness.recorded() if s.source == "witness"} >= set(witness.acknowledged))
        assert max(Counter((sample.source, sample.at) for sample in witness.recorded()).values()) == 1
        assert cluster.events(Faulted) == []
        cluster.assert_replays()
        assert_every_event_was_published_in_order(cluster, kafka)

    cluster.begin, cluster.survives, cluster.witness = start, survives, witness
    yield cluster
    witness.stopping.set()


def assert_every_event_was_published_in_order(cluster, kafka):
    with reading(cluster.database) as reader:
        ids = [entry.hash for entry in reader.entries(NAME)]

    def published():
        everything = (
            json.loads(message.value())["id"] for message in broker.read_all(kafka, f"{cluster.prefix}.events")
        )
        return [found for found in dict.fromkeys(everything) if found in ids]

    until(lambda: published() == ids)


def owner(cluster):
    with reading(cluster.database) as reader:
        return reader.heads()[reader.status(NAME).partition].owner.partition("/")[0]


def two_deciders(cluster):
    """The one that has the workload, once both have their share."""
    deciders = {name: cluster.launch(BOOK, "--instance", name) for name in ("one", "two")}

    def owners():
        with reading(cluster.database) as reader:
            return {head.owner.partition("/")[0] for head in reader.heads().values()}

    until(lambda: owners() == set(deciders))
    cluster.begin(EDGE)
    return (name := owner(cluster)), deciders[name]


def test_kill_9_of_a_decider(under_load):
    name, process = two_deciders(under_load)

    process.kill()
    until(lambda: owner(under_load) != name)

    under_load.survives()


def test_a_decider_is_paused_until_its_partitions_move_and_then_resumed(under_load):
    name, process = two_deciders(under_load)

    process.send_signal(signal.SIGSTOP)
    until(lambda: owner(under_load) != name)
    time.sleep(2)
    process.send_signal(signal.SIGCONT)
    until(lambda: owner(under_load) == name)

    under_load.survives()


def test_two_executors_and_every_message_delivered_twice(under_load, kafka):
    *_, second_executor = under_load.begin(BOOK, EDGE, "executor")
    under_load.held.set(7)
    under_load.settles_at(4)
    producer, stop, repeated = Producer(broker.settings(kafka)), threading.Event(), set()

    def deliver_again():
        while not stop.wait(0.5):
            for topic in "scrapes", "probes", "control", "commands":
                messages = broker.read_all(kafka, f"{under_load.prefix}.{topic}")
                fresh = [message for message in messages if message.value() not in repeated]
                # A command comes again only after a newer one, and on every partition, so to both executors.
                for message in fresh[:-1] if topic == "commands" else fresh[::-1]:
                    repeated.add(message.value())
                    for partition in range(4) if topic == "commands" else [message.partition()]:
                        producer.produce(message.topic(), message.value(), partition=partition)
            producer.flush(30)

    def results():
        return [json.loads(message.value()) for message in broker.read_all(kafka, f"{under_load.prefix}.control")]

    (again := threading.Thread(target=deliver_again)).start()
    try:
        under_load.survives()
        until(lambda: 'outcome="stale"' in get(second_executor.admin, "/metrics")[1])
        until(lambda: any(item.get("outcome") == "stale" for batch in results() for item in batch))
    finally:
        stop.set()
        again.join()


@pytest.mark.parametrize("service", ["Kafka", "Postgres"])
def test_f12_a_service_is_away_and_comes_back(under_load, request, service):
    server = request.getfixturevalue(service.lower())
    book, edge = under_load.begin(BOOK, EDGE)

    server.stop()
    until(lambda: get(book.admin, "/readyz")[0] == 503)
    time.sleep(7)  # longer than the window
    assert [get(edge.admin, "/readyz")[0], get(edge.admin, "/healthz")[0], get(book.admin, "/healthz")[0]] == [200] * 3
    server.start()

    under_load.survives()
    said = [line.split(":")[0] for line in under_load.said(book) if line.startswith(service)]
    assert said == [f"{service} is unavailable", f"{service} is back; resuming"]


def test_f12_the_only_decider_is_away_and_comes_back(under_load):
    book, edge = under_load.begin(BOOK, EDGE)

    under_load.stop(book)
    time.sleep(8)
    assert get(edge.admin, "/readyz")[0] == 200
    under_load.start(BOOK)

    under_load.survives()
    assert [each.behind for each in under_load.inputs() if type(each) is Lag][-1:] == [False]
    assert any(type(each) is Skip for each in under_load.inputs())


def test_the_database_is_restored_from_an_earlier_backup(under_load, postgres):
    under_load.begin(BOOK, EDGE)
    backup, name = under_load.folder / "backup.sql", under_load.url.rpartition("/")[2]
    subprocess.run([postgres.bin / "pg_dump", "-f", backup, under_load.url], check=True)
    under_load.held.set(7)
    under_load.settles_at(4)
    before = len(under_load.witness.targets)

    postgres.execute(f"DROP DATABASE {name} WITH (FORCE)")
    postgres.create_database(name)
    subprocess.run([postgres.bin / "psql", "-q1", "-o", "/dev/null", "-f", backup, under_load.url], check=True)
    until(lambda: under_load.witness.target()["fence"][0] == 2)
    until(lambda: not under_load.status().hold)

    assert min(target["replicas"] for target in under_load.witness.targets[before:]) == 4
    assert "fence_ahead" in [event.reason for event in under_load.events(e.Adopted)]
    under_load.survives()


def test_with_haproxy_a_request_wakes_a_workload_while_kafka_postgres_and_every_decider_are_down(
    on_kafka, kafka, postgres
):
    cluster = on_kafka
    cluster.proxy = "haproxy"
    book, _ = cluster.start(BOOK, EDGE)
    until(lambda: cluster.events(e.CommandFinished))
    book.kill()
    kafka.stop()
    postgres.stop()

    assert get(cluster.port) == (200, cluster.pods()[0].environ()["POD_NAME"])


def test_a_request_wakes_a_workload_with_kafka_and_postgres_both_stopped(on_kafka, kafka, postgres):
    cluster = on_kafka
    book, edge = cluster.start(BOOK, EDGE)
    until(lambda: cluster.events(e.CommandFinished))
    (last_command,) = broker.read_all(kafka, f"{cluster.prefix}.commands")[-1:]
    kafka.stop()
    postgres.stop()
    # It must also be able to start without them.
    edge.kill()
    edge = cluster.launch(EDGE)
    until(lambda: get(edge.admin, "/readyz")[0] == 200)

    cluster.load.set(1)
    until(lambda: cluster.load.served)
    (pod,) = cluster.pods()
    kafka.start()
    # An order for zero pods that was under way, newer than any that the target has seen.
    late = json.loads(last_command.value())
    late["fence"][1] += 1
    broker.produce(kafka, f"{cluster.prefix}.commands", [late], last_command.partition())
    until(lambda: 'tidebook_commands_total{outcome="failed"} 1.0' in get(edge.admin, "/metrics")[1])
    postgres.start()

    until(lambda: "woken_by_gateway" in [event.reason for event in cluster.events(e.Adopted)])
    until(lambda: cluster.status().phase == "Active" and not cluster.status().hold)
    assert (cluster.pods(), cluster.load.failures) == ([pod], [])
    assert "woken by a gateway" in cluster.cli("history", NAME).stdout
    cluster.load.set(0)
    cluster.settles_at(0)
    assert [count for count, _ in groupby(cluster.ordered())] == [0, 1, 0]
    cluster.assert_replays()
    cluster.stop(book)

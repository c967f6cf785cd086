"""A real decider is given three times what it can take."""

import json
import threading
import time
from collections import defaultdict
from contextlib import contextmanager

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from msgspec.structs import replace

from tests.support import broker
from tests.support.live import NO_FALLBACK, QUICK, until
from tests.system.test_failover import BOOK, EDGE
from tests.system.test_recovery import metric
from tidebook.domain.autoscaler import events as e
from tidebook.domain.autoscaler.setting_keys import parse
from tidebook.domain.observations import CommandResult, Declaration, Fence, Sample
from tidebook.infra.bus import wire
from tidebook.infra.store.reader import reading

pytestmark = pytest.mark.slow

BUSY = [f"busy/w{number}" for number in range(12)]
# Its load ends during the overload.
FADING = "busy/fading"
ROUND_S = 0.2
# While the file `slow` exists, a round of samples takes three times as long as it takes to come, on any machine.
PLUG_IN = f"""
import os, time
from tidebook.domain.autoscaler.kpa import Kpa

class Slow(Kpa):
    def record(self, sample, workload, now):
        if os.path.exists("slow"):
            time.sleep({3 * ROUND_S / len(BUSY)})
        return super().record(sample, workload, now)
"""


class Senders:
    """An outside producer and executor for the busy workloads."""

    def __init__(self, kafka, prefix):
        self.loads = dict.fromkeys([*BUSY, FADING], 5.0)
        self.sent = defaultdict(list)
        self._prefix = prefix
        self._producer = Producer(broker.settings(kafka))
        self._commands = Consumer(broker.settings(kafka) | {"group.id": "senders"})
        self._commands.assign([TopicPartition(f"{prefix}.commands", number, OFFSET_BEGINNING) for number in range(4)])
        self._stop = threading.Event()

    @contextmanager
    def running(self):
        for name in self.loads:
            settings = parse(QUICK) if name == FADING else replace(parse(QUICK | {"window": "10m"}), policy="slow")
            self._send(Declaration(workload=name, at=time.time(), settings=settings, executor="external"))
        thread = threading.Thread(target=self._run)
        thread.start()
        try:
            yield self
        finally:
            self._stop.set()
            thread.join()
            self._producer.flush(30)
            self._commands.close()

    def _run(self):
        while not self._stop.wait(ROUND_S):
            for name, load in self.loads.items():
                self.sent[name].append(at := round(time.time(), 3))
                self._send(Sample(workload=name, at=at, source="exporter", concurrency=load))
            for command in (json.loads(each.value()) for each in self._commands.consume(100, timeout=0)):
                if (name := command["workload"]) in self.loads:
                    self._send(
                        CommandResult(workload=name, at=time.time(), fence=Fence(*command["fence"]), outcome="applied")
                    )

    def _send(self, message):
        (packed,) = wire.pack([message], 4)
        self._producer.produce(f"{self._prefix}.{packed.topic}", packed.value, partition=packed.partition)


def install_plug_in(folder):
    (folder / "slow_policy.py").write_text(PLUG_IN)
    (installed := folder / "slow_policy-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: slow_policy\nVersion: 1\n")
    (installed / "entry_points.txt").write_text("[tidebook.policies]\nslow = slow_policy:Slow\n")


def sample_times(cluster, name):
    return [each.at for each in cluster.inputs(name) if type(each) is Sample]


def entries(cluster):
    with reading(cluster.database) as reader:
        return list(reader.entries(cluster.name))


def overtook(cluster, entry):
    """By how much the sample that led to the event was newer than one of its partition that was read after it."""
    with reading(cluster.database) as reader:
        own = reader.status(cluster.name)
        neighbour = next(status for status in map(reader.status, BUSY) if status.partition == own.partition)
        taken = [item for item in reader.inputs_between(own) if item.seq <= entry.seq]
        later = [item for item in reader.inputs_between(neighbour) if item.now > entry.at]
    taken_at, later_at = (
        [each.observation.at for each in items if type(each.observation) is Sample] for items in (taken, later)
    )
    return max(taken_at) - min(later_at)


def read_until(cluster):
    """For each partition of the busy workloads, when its newest stored sample of theirs was taken."""
    newest = defaultdict(float)
    for name in BUSY:
        number = cluster.status(name).partition
        newest[number] = max(newest[number], *sample_times(cluster, name))
    return newest


def test_wakes_and_raises_go_through_the_lag_is_told_truly_and_it_catches_up_unaided(on_kafka, kafka):
    cluster = on_kafka
    install_plug_in(cluster.folder)
    cluster.program = NO_FALLBACK
    book, _ = cluster.start(BOOK, EDGE)

    with Senders(kafka, cluster.prefix).running() as senders:
        for name in senders.loads:
            cluster.settles_at(3, name)
        until(cluster.is_applied)
        versions = {name: cluster.status(name).version for name in senders.loads}
        (cluster.folder / "slow").touch()
        until(lambda: min(metric(book, "tidebook_lag_seconds")[str(number),] for number in read_until(cluster)) > 3)
        senders.loads[FADING] = 0.0

        cluster.held.set(7)
        until(lambda: cluster.status().desired > 1)
        raised = next(entry for entry in entries(cluster) if getattr(entry.event(), "replicas", 0) > 1)
        woken = next(entry for entry in entries(cluster) if getattr(entry.event(), "replicas", 0) > 0)

        began, before = time.time(), read_until(cluster)
        gauge = metric(book, "tidebook_lag_seconds")
        after, ended = read_until(cluster), time.time()
        for number in before:
            # What it has read is stored up to a commit later.
            assert began - after[number] - 1 < gauge[str(number),] < ended - before[number]
        status = json.loads(cluster.cli("status", "--json").stdout)
        assert status["behind"].startswith("The decider is ")
        assert cluster.status(FADING).desired == 3

        (cluster.folder / "slow").unlink()
        until(lambda: max(metric(book, "tidebook_lag_seconds").values()) < 1 and cluster.is_ready(book))
        until(lambda: cluster.status(FADING).desired < 3)

    assert min(overtook(cluster, woken), overtook(cluster, raised)) > 2
    for name, sent in senders.sent.items():
        until(lambda name=name, sent=sent: sample_times(cluster, name) == sent)
        holds = {event.hold for event in cluster.events(e.HoldChanged, name, versions[name])}
        assert holds <= {"behind", "was_behind", None}
    assert [event for name in BUSY for event in cluster.events(e.ScaleDecided, name, versions[name])] == []
    status = json.loads(cluster.cli("status", "--json").stdout)
    assert (status["behind"], {notice["kind"] for notice in status["notices"]}) == (None, {"lag"})
    assert [line for line in cluster.said(book) if "unavailable" in line or "failed" in line] == []
    assert cluster.cli("replay").returncode == 0

"""Workloads whose samples an outside producer sends to Kafka as JSON, and whose commands it carries out."""

import asyncio
import itertools
import math
import time
from collections import defaultdict, deque
from statistics import fmean
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from msgspec import json

from bench import loads
from bench.revisions import until
from tidebook.domain.autoscaler import setting_keys
from tidebook.domain.observations import Declaration, Sample
from tidebook.infra.bus.base import DEFAULT_PARTITIONS, partition_of
from tidebook.infra.store.reader import Reader, reading

ROLES = "decider,relay,compactor"
_PREFIX = "sent"
# Each second's samples go out in this many steps.
_STEPS = 10
# So that every partition has a sample in each step, by which its lag can be told.
_FEWEST = 200
_ITEMS_IN_A_MESSAGE = 150
_WINDOW_S, _RECENT_S = 60, 5
_SAMPLE = b'{"type":"sample","workload":"%b","at":%b,"source":"source-0","concurrency":%.3f,"rps":%.3f}'


class Sender:
    def __init__(self, rig: Any, count: int) -> None:
        self.names = [f"{_PREFIX}{number % 100}/w{number}" for number in range(max(count, _FEWEST))]
        # How many sources share each workload's load. Each sends a sample a second.
        self.sources = 1
        self.samples = 0
        self.following = loads.Following()
        self.wrongly_lowered = 0
        self._rig = rig
        self._needed = loads.first_counts(self.names)
        self._counts = dict.fromkeys(self.names, 0)
        self._fences = dict.fromkeys(self.names, (0, 0))
        self._names_in: dict[int, list[str]] = defaultdict(list)
        for name in self.names:
            self._names_in[partition_of(name, DEFAULT_PARTITIONS)].append(name)
        self._is_noisy = False
        self._loads: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_WINDOW_S + _RECENT_S))
        self._brokers = {"bootstrap.servers": rig.env["TIDEBOOK_KAFKA"], "log_level": 0}
        self._producer = Producer(self._brokers | {"compression.type": "lz4", "enable.idempotence": True})

    @property
    def rate(self) -> int:
        return len(self.names) * self.sources

    async def run(self) -> None:
        """Declares the workloads, and then sends their samples and applies their commands."""
        self._declare()
        commands = Consumer(self._brokers | {"group.id": "bench", "enable.auto.commit": False})
        topic = f"{self._rig.prefix}.commands"
        commands.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in range(DEFAULT_PARTITIONS)])
        began = time.monotonic()
        try:
            for step in itertools.count():
                await asyncio.sleep(max(0, began + step / _STEPS - time.monotonic()))
                self._send_samples(step % _STEPS)
                self._execute([json.decode(message.value()) for message in commands.consume(5000, timeout=0)])
                self._producer.poll(0)
        finally:
            commands.close()

    async def settle(self) -> None:
        """Noise begins once each workload has its count. In a window that is nearly empty, it would change some."""
        await until(lambda: self._counts == self._needed, "each sent workload has the count that it needs", every_s=1)
        self._is_noisy = True

    async def change_loads(self) -> None:
        began = time.monotonic()
        for number, (name, pods) in enumerate(loads.changes(self._needed)):
            await asyncio.sleep(max(0, began + number * loads.CHANGE_EVERY_S / len(self.names) - time.monotonic()))
            self._needed[name] = pods
            self.following.expect(name, pods, time.monotonic())

    def _declare(self) -> None:
        settings = setting_keys.parse({})
        for partition, names in self._names_in.items():
            made = [
                Declaration(workload=name, at=time.time(), settings=settings, executor="external") for name in names
            ]
            self._produce("control", partition, list(map(json.encode, made)))

    def _send_samples(self, step: int) -> None:
        at = b"%.3f" % time.time()
        for partition, names in self._names_in.items():
            items = [self._sample(name, at) for name in names[step::_STEPS]]
            self._produce("scrapes", partition, items, self.sources)
            self.samples += len(items) * self.sources

    def _sample(self, name: str, at: bytes) -> bytes:
        load = loads.load_for(self._needed[name]) / self.sources
        if self._is_noisy:
            load = loads.noisy(load)
        self._loads[name].append(load * self.sources)
        return _SAMPLE % (name.encode(), at, load, 10 * load)

    def _produce(self, topic: str, partition: int, items: list[bytes], sources: int = 1) -> None:
        for first in range(0, len(items), _ITEMS_IN_A_MESSAGE):
            message = b"[%b]" % b",".join(items[first : first + _ITEMS_IN_A_MESSAGE])
            # Further sources send copies, which cost the sender next to nothing.
            for source in range(sources):
                value = message.replace(b"source-0", b"source-%d" % source)
                self._producer.produce(f"{self._rig.prefix}.{topic}", value, partition=partition)

    def _execute(self, commands: list[dict[str, Any]]) -> None:
        results = defaultdict(list)
        for command in commands:
            name = command["workload"]
            if command["type"] == "scale" and name in self._counts:
                self._apply(name, command)
                result = {"type": "result", "workload": name, "at": time.time(), "fence": command["fence"]}
                results[partition_of(name, DEFAULT_PARTITIONS)].append(json.encode(result | {"outcome": "applied"}))
        for partition, items in results.items():
            self._produce("control", partition, items)

    def _apply(self, name: str, command: dict[str, Any]) -> None:
        fence = tuple(command["fence"])
        if fence <= self._fences[name]:
            return
        before = self._counts[name]
        count = max(before, command["replicas"]) if command["at_least"] else command["replicas"]
        if count < min(before, self._needed[name]) and count < self._least_called_for(name):
            self.wrongly_lowered += 1
        self._fences[name] = fence
        self._counts[name] = count
        self.following.saw(name, count, time.monotonic())

    def _least_called_for(self, name: str) -> int:
        """With many pods, noise now and then takes the mean of a whole window below a threshold."""
        sent = list(self._loads[name])
        means = [fmean(sent[start : start + _WINDOW_S]) for start in range(min(len(sent), _RECENT_S + 1))]
        return math.ceil(min(means, default=0) / loads.LOAD_OF_A_POD)


class TrueLag:
    """How old each partition's newest stored sample is. The decider's own word is not asked.

    Samples go to every partition ten times a second, so one with no lag reads as up to 0.1 s.
    """

    def __init__(self, rig: Any) -> None:
        self._database = rig.database
        self._newest = dict.fromkeys(range(DEFAULT_PARTITIONS), time.time())
        self._read_to = dict.fromkeys(range(DEFAULT_PARTITIONS), 0)

    async def read(self) -> list[float]:
        return await asyncio.to_thread(self._read)

    def _read(self) -> list[float]:
        with reading(self._database) as reader:
            heads = reader.heads()
            now = time.time()
            for partition, head in heads.items():
                self._catch_up(reader, partition, head.commits)
        return [now - at for at in self._newest.values()]

    def _catch_up(self, reader: Reader, partition: int, commits: int) -> None:
        """Looks ever further back for a sample. If there is no new one, the last that was seen goes on ageing."""
        read_to = self._read_to[partition]
        after = commits
        reach = 2
        while after > read_to:
            after = max(read_to, commits - reach)
            reach *= 4
            times = [
                item.observation.at
                for name, items in reader.inputs(partition, after)
                for item in items
                if name.startswith(_PREFIX) and isinstance(item.observation, Sample)
            ]
            if times:
                self._newest[partition] = max(times)
                break
        self._read_to[partition] = commits

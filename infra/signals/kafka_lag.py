"""Reads the lag of consumer groups from one Kafka source, for any number of workloads."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from tidebook.domain.autoscaler.signal import Signal
from tidebook.infra.platform.workloads import Workload
from tidebook.infra.signals.kafka_brokers import NO_ANSWER, TIMEOUT_S
from tidebook.infra.signals.kafka_cluster import METADATA_AGE_S, Cluster, Group, Leaders, Partition, Span
from tidebook.infra.signals.kafka_progress import Progress, named
from tidebook.infra.signals.reading import NoData, Reading
from tidebook.infra.signals.sources import KafkaSource

# Long enough to find that one broker hangs, and then to ask another.
DEADLINE_S = 2 * TIMEOUT_S + 1
# The fetches of one read in each partition. The next read goes on where they end.
_MOST_LOOKS = 4
_FORGET_AFTER_S = 600.0


@dataclass
class _Watched:
    """What is kept of one signal between its reads."""

    group: Group
    progress: Progress = field(default_factory=Progress)
    assignor_asked_at: float = -math.inf
    forget_at: float = 0.0


class KafkaLag:
    def __init__(self, source: KafkaSource, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._cluster = Cluster(source, clock)
        self._watched: dict[tuple[object, ...], _Watched] = {}
        self._sweep_at = 0.0

    async def read(self, workload: Workload, signal: Signal) -> Reading:
        """Raises NoData, at the latest after DEADLINE_S."""
        try:
            async with asyncio.timeout(DEADLINE_S):
                return await self._read(workload, signal, self._watch(workload, signal))
        except TimeoutError:
            raise NoData(NO_ANSWER) from None

    async def aclose(self) -> None:
        await self._cluster.aclose()

    def _watch(self, workload: Workload, signal: Signal) -> _Watched:
        now = self._clock()
        if now >= self._sweep_at:
            self._watched = {key: watched for key, watched in self._watched.items() if watched.forget_at > now}
            self._sweep_at = now + _FORGET_AFTER_S
        key = workload.name, signal.name, signal.group, signal.topics, signal.offset_reset
        if key not in self._watched:
            self._watched[key] = _Watched(Group(signal.group))
        watched = self._watched[key]
        watched.forget_at = now + signal.stale_after + _FORGET_AFTER_S
        return watched

    async def _read(self, workload: Workload, signal: Signal, watched: _Watched) -> Reading:
        leaders = await self._cluster.leaders(signal.topics)
        # The group's offsets come first. Were the ends older than they, a quick consumer would seem to be past the end.
        committed = await self._cluster.committed(watched.group, leaders)
        spans = await self._spans(signal, leaders)
        most_pods = await self._most_pods(watched, leaders)

        progress, ready, now = watched.progress, len(workload.ready), self._clock()
        progress.move(signal, spans, committed, ready, workload.settings.stable_window, now)
        await self._look(progress, spans, leaders, ready, now)
        lag, problems = progress.judge(signal, spans, ready, now)

        missing = leaders.keys() - spans.keys()
        if missing:
            problems.insert(0, f"no leader answers for {named(missing)}")
        return Reading(
            value=lag,
            partial=bool(missing),
            problem="; ".join(problems),
            most_pods=most_pods,
            # A sum that lacks a partition would look like a counter that was reset.
            arrived=None if missing else float(sum(span.end for span in spans.values())),
        )

    async def _spans(self, signal: Signal, leaders: Leaders) -> dict[Partition, Span]:
        """Brings `leaders` up to date if any of them has moved."""
        spans = await self._cluster.spans(leaders)
        if len(spans) < len(leaders):
            current = await self._cluster.leaders(signal.topics, anew=True)
            moved = {each: current[each] for each in leaders if each in current and current[each] != leaders[each]}
            leaders |= moved
            spans |= await self._cluster.spans(moved)
        if not spans:
            raise NoData(f"no leader answers for {named(leaders)}")
        return spans

    async def _most_pods(self, watched: _Watched, leaders: Leaders) -> int:
        """One for each partition. But the `range` assignor deals out each topic by itself, from the first member on."""
        sizes = Counter(partition.topic for partition in leaders)
        if len(sizes) > 1 and self._clock() - watched.assignor_asked_at > METADATA_AGE_S:
            watched.assignor_asked_at = self._clock()
            with suppress(NoData):
                await self._cluster.learn_assignor(watched.group)
        return max(sizes.values()) if watched.group.assignor == "range" else len(leaders)

    async def _look(
        self, progress: Progress, spans: dict[Partition, Span], leaders: Leaders, ready: int, now: float
    ) -> None:
        """Finds out which of the offsets are messages. Those that are not looked at count as messages."""
        for _ in range(_MOST_LOOKS):
            offsets = progress.to_look_at(spans, ready, now)
            if not offsets:
                return
            progress.looked(offsets, await self._cluster.count(offsets, leaders), now)

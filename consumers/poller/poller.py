"""The poller's loop: it reads each signal once in each of its periods, and reports the value as a `Sample`."""

import asyncio
import math
import zlib
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from random import Random

from tidebook.consumers.poller.readers import Connect, Readers, Taken
from tidebook.consumers.reporter import Reporter
from tidebook.consumers.role import IDLE_BEAT_S, Beat, Clock, Share, wait, work_on_share
from tidebook.domain.autoscaler.signal import MAX_VALUE, Signal
from tidebook.domain.observations import POLLER, Sample, printable, rounded
from tidebook.infra.bus.base import Bus
from tidebook.infra.platform.base import Platform
from tidebook.infra.platform.inventory import Inventory
from tidebook.infra.runtime import telemetry
from tidebook.infra.scraping.polling import HttpClient
from tidebook.infra.scraping.scrape_client import ScrapeClient
from tidebook.infra.signals.reading import Reading
from tidebook.infra.signals.sources import Source

# Polls begin on a grid, so that those which are due together can share a request.
TICKS_PER_S = 10


class Poller:
    def __init__(
        self,
        platform: Platform,
        bus: Bus,
        reporter: Reporter,
        clock: Clock,
        random: Random,
        connect: Connect,
        http: Callable[[], HttpClient] | None = None,
    ) -> None:
        """`connect` makes the client of a source, and `http` the one for the pods' pages."""
        self._platform = platform
        self._bus = bus
        self._reporter = reporter
        self._clock = clock
        self._random = random
        self._connect = connect
        self._http = http

    async def run(self, beat: Beat) -> None:
        await self._wait_for_a_signal(beat)
        time = asyncio.get_running_loop().time
        pages = ScrapeClient(time, self._platform.tunnel, self._http() if self._http else None)
        readers = Readers(self._platform, self._connect, pages, self._clock, self._random)
        async with aclosing(pages), aclosing(readers):
            await work_on_share(self._bus, "poller", partial(self._poll_share, readers, beat))

    async def _wait_for_a_signal(self, beat: Beat) -> None:
        """Many fleets have none to poll, and a member of a group has work to do even while it is idle."""
        inventory = self._platform.inventory
        has_signal = asyncio.Event()

        def look_at(name: str) -> None:
            workload = inventory.workloads.get(name)
            if workload and any(signal.polled for signal in workload.settings.all_signals):
                has_signal.set()

        with inventory.watch(look_at):
            while not has_signal.is_set():
                beat()
                await wait(has_signal, IDLE_BEAT_S)

    async def _poll_share(self, readers: Readers, beat: Beat, share: Share) -> None:
        inventory = self._platform.inventory
        async with asyncio.TaskGroup() as tasks:
            polls = _Polls(inventory, share, readers, self._reporter, tasks)
            sources = inventory.sources
            with inventory.watch(polls.follow):
                while True:
                    beat()
                    await asyncio.sleep(1)
                    # The inventory tells of no change to its sources.
                    if sources is not inventory.sources:
                        sources = inventory.sources
                        polls.follow_all()
                    readers.close_all_but(sources.values())


@dataclass
class _Followed:
    signals: tuple[Signal, ...] = ()
    # A signal that is edited, or whose source is, has another key, and so begins again.
    tasks: dict[tuple[Signal, Source | None], asyncio.Task[None]] = field(default_factory=dict)


class _Polls:
    """Keeps one task for each signal of a share that can be read now. So no signal has two polls at a time."""

    def __init__(
        self, inventory: Inventory, share: Share, readers: Readers, reporter: Reporter, tasks: asyncio.TaskGroup
    ) -> None:
        self._inventory = inventory
        self._share = share
        self._readers = readers
        self._reporter = reporter
        self._tasks = tasks
        self._loop = asyncio.get_running_loop()
        self._followed: dict[str, _Followed] = {}
        self._ticks: dict[int, asyncio.Event] = {}

    def follow(self, name: str) -> None:
        workload = self._inventory.workloads.get(name)
        followed = self._followed.pop(name, None) or _Followed()
        if not (workload and workload.scaled and self._share.has(name)):
            followed.signals = ()
        elif workload.settings_valid or not followed.signals:
            # After a bad edit the decider goes on with the last good signals, so those are still needed.
            followed.signals = tuple(signal for signal in workload.settings.all_signals if signal.polled)
        has_pods = bool(workload and workload.ready)
        readable = [signal for signal in followed.signals if has_pods or not signal.from_pods]
        wanted = [(signal, self._inventory.sources.get(signal.source)) for signal in readable]
        for key in [key for key in followed.tasks if key not in wanted]:
            followed.tasks.pop(key).cancel()
        for key in wanted:
            if key not in followed.tasks:
                followed.tasks[key] = self._tasks.create_task(self._keep_polling(name, *key))
        if followed.signals:
            self._followed[name] = followed

    def follow_all(self) -> None:
        for name in list(self._followed):
            self.follow(name)

    async def _keep_polling(self, name: str, signal: Signal, source: Source | None) -> None:
        read = self._readers.reader(name, signal, source)
        due = self._loop.time()
        while True:
            taken = await read(self._inventory.workloads[name])
            telemetry.POLL_LATENESS.labels(signal.kind).observe(max(0.0, taken.began - due))
            self._report(name, signal, taken)
            tick = _next_tick(name, signal, taken.began)
            due = tick / TICKS_PER_S
            await self._wait_for(tick)

    async def _wait_for(self, tick: int) -> None:
        """All who wait for one tick go on in the same turn of the event loop."""
        if tick not in self._ticks:
            self._ticks[tick] = asyncio.Event()
            self._loop.call_at(tick / TICKS_PER_S, lambda: self._ticks.pop(tick).set())
        await self._ticks[tick].wait()

    def _report(self, name: str, signal: Signal, taken: Taken) -> None:
        reading = taken.reading
        if reading.value is not None and not 0 <= reading.value < math.inf:
            reading = Reading(None, problem="its value is negative, infinite or not a number")
        if reading.problem and (reading.value is None or reading.partial):
            telemetry.POLL_ERRORS.labels(signal.kind, signal.source).inc()
        if reading.value and signal.per_pod and (measured := self._inventory.workloads.get(name)):
            reading = reading._replace(value=reading.value * max(1, len(measured.ready)))
        sample = Sample(
            workload=name,
            at=round(taken.at, 3),
            source=POLLER,
            signal=signal.name,
            value=None if reading.value is None else rounded(reading.value, MAX_VALUE),
            partial=reading.partial,
            problem=printable(reading.problem),
            most_pods=reading.most_pods,
            arrived=None if reading.arrived is None else rounded(reading.arrived, MAX_VALUE),
        )
        workload = self._inventory.workloads.get(name) if sample.value else None
        self._reporter.report(sample, urgent=bool(workload and (workload.asleep or workload.is_outgrown_by(sample))))


def _next_tick(name: str, signal: Signal, began: float) -> int:
    """The signal's next turn after a poll that began then. Turns that were missed are not made up for.

    A hash spreads the turns over the period. It gives the same turns to equal queries, and to one workload's series.
    """
    period = round(signal.period * TICKS_PER_S)
    offset = zlib.crc32((signal.query or name).encode(errors="replace"))
    # A first poll is off the grid, and a rate taken a moment after it would be mostly noise.
    earliest = math.ceil(began * TICKS_PER_S + period / 4)
    return earliest + (offset - earliest) % period

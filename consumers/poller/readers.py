"""Who reads each kind of signal, and the limits that keep one source's trouble from the others."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable, Collection, Hashable
from contextlib import suppress
from functools import partial
from random import Random
from typing import NamedTuple
from weakref import WeakValueDictionary

from tidebook.consumers.role import Clock, cancel, log
from tidebook.domain.autoscaler.signal import Signal
from tidebook.infra.platform.base import Platform
from tidebook.infra.platform.workloads import Workload
from tidebook.infra.runtime import telemetry
from tidebook.infra.scraping.scrape_client import ScrapeClient
from tidebook.infra.signals.clients import SourceClient
from tidebook.infra.signals.reading import NoData, Reading
from tidebook.infra.signals.series import PodPages, SeriesReader
from tidebook.infra.signals.sources import KafkaSource, Source, fits

# The most polls that one source has at a time. 1,000 signals keep a period of 5 s if it answers within 320 ms.
AT_ONCE = 64
# A read of lag mostly waits for a batch that it shares, and Kafka's client limits the requests themselves.
KAFKA_AT_ONCE = 256
# It runs from when a poll has its place. If it included the wait, an overloaded source would finish no poll at all.
# A client's own limit is 10 s at most, so that it can name the cause first.
TIMEOUT_S = 12

Connect = Callable[[Source], SourceClient]
_Read = Callable[[Workload, Signal], Awaitable[Reading]]


class Taken(NamedTuple):
    reading: Reading
    # When the poll began: in Unix time, and on the loop's clock.
    at: float
    began: float


class _Limited:
    """The polls of one source. They take turns, and equal ones that meet are made once."""

    def __init__(self, take: Callable[[Workload, Signal], Awaitable[Taken]], at_once: int) -> None:
        self._take = take
        self._places = asyncio.Semaphore(at_once)
        self._polls: dict[Hashable, asyncio.Task[Taken]] = {}

    async def take(self, workload: Workload, signal: Signal) -> Taken:
        key = (signal.query, signal.empty_is_zero) if signal.kind == "query" else (workload.name, signal)
        if key not in self._polls:
            self._polls[key] = asyncio.create_task(self._take_in_turn(key, workload, signal))
        return await asyncio.shield(self._polls[key])

    async def _take_in_turn(self, key: Hashable, workload: Workload, signal: Signal) -> Taken:
        try:
            async with self._places:
                return await self._take(workload, signal)
        finally:
            del self._polls[key]

    async def stop(self) -> None:
        await cancel(*self._polls.values())


class Readers:
    def __init__(self, platform: Platform, connect: Connect, pages: ScrapeClient, clock: Clock, random: Random) -> None:
        self._platform = platform
        self._connect = connect
        self._pages = pages
        self._clock = clock
        self._random = random
        # By the operator's source, or by the kind of signal for those that the platform reads.
        self._limits: dict[Source | str, _Limited] = {}
        self._clients: dict[Source, SourceClient] = {}
        self._closing: set[asyncio.Task[None]] = set()
        # By workload. Its series share an entry, which goes with the last of them.
        self._pod_pages: WeakValueDictionary[str, PodPages] = WeakValueDictionary()
        self._logged_faults: set[tuple[str, type]] = set()

    def reader(self, name: str, signal: Signal, source: Source | None) -> Callable[[Workload], Awaitable[Taken]]:
        """What polls that signal of that workload. It never raises: a failure is a reading with a problem."""
        if signal.kind == "series":
            # Each workload's pods are a source of their own, and the sample of them is its limit.
            pages = self._pod_pages.setdefault(name, PodPages(self._pages, self._random))
            return partial(self._take, SeriesReader(pages).read, signal=signal)
        if not signal.source:
            return partial(self._limited(signal.kind, self._platform.read_signal).take, signal=signal)
        if source is None or not fits(source, signal):
            return partial(self._take, _no_source, signal=signal)
        return partial(self._limited(source, partial(self._ask_source, source)).take, signal=signal)

    def close_all_but(self, sources: Collection[Source]) -> None:
        """No signal may still be polled from any of the others."""
        for source in [key for key in self._limits if not isinstance(key, str) and key not in sources]:
            # A source that is slow to let go must not hold up the poller.
            task = asyncio.create_task(_close(self._limits.pop(source), self._clients.pop(source, None)))
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)

    async def aclose(self) -> None:
        self.close_all_but(())
        await asyncio.gather(*self._closing, *(limit.stop() for limit in self._limits.values()))

    def _limited(self, key: Source | str, read: _Read) -> _Limited:
        if key not in self._limits:
            at_once = KAFKA_AT_ONCE if isinstance(key, KafkaSource) else AT_ONCE
            self._limits[key] = _Limited(partial(self._take, read), at_once)
        return self._limits[key]

    async def _ask_source(self, source: Source, workload: Workload, signal: Signal) -> Reading:
        if source not in self._limits:
            raise NoData("its source has been removed")
        if source not in self._clients:
            self._clients[source] = self._connect(source)
        return await self._clients[source].read(workload, signal)

    async def _take(self, read: _Read, workload: Workload, signal: Signal) -> Taken:
        time = asyncio.get_running_loop().time
        at = self._clock()
        began = time()
        try:
            async with asyncio.timeout(TIMEOUT_S):
                reading = await read(workload, signal)
        except NoData as error:
            reading = Reading(None, problem=str(error) or "it cannot be read")
        except TimeoutError:
            reading = Reading(None, problem=f"no answer within {TIMEOUT_S} s")
        except (Exception, asyncio.CancelledError) as error:
            # A client library that closes can cancel what a poll awaits. Only cancelling this task means stop.
            task = asyncio.current_task()
            if task and task.cancelling():
                raise asyncio.CancelledError from None
            self._log_fault(workload, signal, error)
            reading = Reading(None, problem=f"Tidebook failed to read it ({type(error).__name__})")
        telemetry.POLL_TIME.labels(signal.kind).observe(time() - began)
        return Taken(reading, at, began)

    def _log_fault(self, workload: Workload, signal: Signal, error: BaseException) -> None:
        """The error's own message is left out, as a library may have put a credential in it."""
        fault = signal.kind, type(error)
        if fault not in self._logged_faults:
            self._logged_faults.add(fault)
            where = "".join(traceback.format_tb(error.__traceback__))
            log.error("A poll failed", workload=workload.name, signal=signal.name, error=fault[1].__name__, where=where)


async def _no_source(workload: Workload, signal: Signal) -> Reading:
    raise NoData(f"the operator has no source {signal.source} of that kind")


async def _close(limit: _Limited, client: SourceClient | None) -> None:
    await limit.stop()
    if client:
        with suppress(Exception):
            async with asyncio.timeout(TIMEOUT_S):
                await client.aclose()

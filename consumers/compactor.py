"""The compactor: it repacks inputs, and drops samples and events that are past their ages.

Each step is one transaction that checks what it has read, so any number may run, and be stopped at any moment.
"""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import asdict, replace

from tidebook.consumers.role import Beat, Clock, cancel, log
from tidebook.infra.store.database import Database
from tidebook.infra.store.reader import Reader, reading
from tidebook.infra.store.retention import CompactionTally, Expiry, expire

# Batches are gathered for this long, as a chunk needs some hundreds of samples to pay for its row.
PERIOD_S = 600
# Cutting a workload's history takes about 7 ms however little is cut, so the cut waits for this much, or for a tenth of
# the age if that is less.
SLACK_S = 4 * 3600
_FIRST_PASS_S = 60
_BEAT_S = 2
# A pass takes at most this share of a core.
_SHARE = 0.2
_SHORTEST_PAUSE_S = 0.002


class Ages(NamedTuple):
    """How long each is kept, in seconds. Samples cannot be replayed without their events, so they go no later."""

    samples: float = math.inf
    events: float = math.inf


DEFAULT_AGES = Ages(samples=7 * 86400, events=90 * 86400)


class _Stopped(Exception):
    pass


def compact(
    database: Database, ages: Ages, now: float, patience: float = 0, pause: Callable[[], None] = lambda: None
) -> CompactionTally:
    """One pass. With `patience`, in seconds, work that is too small to be worth doing is left for a later one."""
    repacked = 0
    with reading(database) as reader:
        unpacked_from = reader.oldest_batches()
        expiry = Expiry(
            _recorded_before(reader, min(ages), now, unattended=bool(patience)),
            _recorded_before(reader, ages.events, now, unattended=bool(patience)),
        )
    for partition, oldest in sorted(unpacked_from.items()):
        # Where several compactors run, the first does the work.
        if not patience or now - oldest >= patience * 0.9:
            # NumPy takes 20 MB, which a process with nothing to repack need not pay.
            from tidebook.infra.store.repacking import repack

            repacked += repack(database, partition, now, expiry.samples, pause)
    slack_s = min(SLACK_S, min(ages) / 10) if patience else 0
    tally = expire(database, expiry, slack_s, now, pause)
    return replace(tally, repacked_inputs=repacked)


def _recorded_before(reader: Reader, age: float, now: float, unattended: bool) -> float:
    """The moment since which every partition has `age` seconds on record.

    A gap may be a clock that has jumped, so it adds nothing to an age. Nor does the time since the log's end, unless
    Tidebook is stopped and a person asks.
    """
    heads = reader.heads()
    gaps = reader.gaps()
    moments = [now - age]
    for number in reader.partitions_in_use():
        head = heads[number]
        end = min(now, head.clock) if head.owner or unattended else now
        moment = end - age
        for gap in reversed(gaps):
            if gap.partition == number and gap.ended_at > moment:
                moment -= gap.ended_at - gap.started_at
        moments.append(moment)
    return max(0.0, min(moments))


class Compactor:
    def __init__(self, database: Database, ages: Ages, clock: Clock) -> None:
        self._database = database
        self._ages = ages
        self._clock = clock
        self._period_s = max(1.0, min(PERIOD_S, min(ages) / 60))

    async def run(self, beat: Beat) -> None:
        await asyncio.to_thread(self._database.check, create=True)
        await _beating(beat, asyncio.create_task(self._repeat()))

    async def _repeat(self) -> None:
        stopped = threading.Event()
        try:
            # The first pass waits, as a process that has just started has its partitions to recover.
            await asyncio.sleep(min(_FIRST_PASS_S, self._period_s))
            while True:
                tally = await asyncio.to_thread(
                    compact, self._database, self._ages, self._clock(), self._period_s, _Pauses(stopped).pause
                )
                if tally.waiting_for_relay:
                    log.warning(
                        "Old events are kept, as no relay has published them", workloads=tally.waiting_for_relay
                    )
                elif tally != CompactionTally():
                    log.info("Compacted", **{name: count for name, count in asdict(tally).items() if count})
                await asyncio.sleep(self._period_s)
        finally:
            stopped.set()


class _Pauses:
    """Keeps a pass to a share of the time. At full speed it would starve the decider of the interpreter's lock.

    The decider gives that lock up for each system call, and a busy thread returns it only after 5 ms.
    """

    def __init__(self, stopped: threading.Event) -> None:
        self._stopped = stopped
        self._cpu_s: float | None = None

    def pause(self) -> None:
        worked_s = 0.0 if self._cpu_s is None else time.thread_time() - self._cpu_s
        # On SQLite, even the shortest pause lets the decider have the write lock.
        if self._stopped.wait(max(_SHORTEST_PAUSE_S, worked_s / _SHARE - worked_s)):
            raise _Stopped
        self._cpu_s = time.thread_time()


async def _beating(beat: Beat, work: "asyncio.Task[None]") -> None:
    """A long pass is no reason to take the process out of service."""
    try:
        while not work.done():
            beat()
            await asyncio.wait([work], timeout=_BEAT_S)
        work.result()
    finally:
        await cancel(work)

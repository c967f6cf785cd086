"""What a process costs over a stretch of time that holds its periodic work in true proportion."""

import asyncio
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from bench import usage
from tidebook.infra.store.reader import reading

# A busy workload has one checkpoint in this time, and the compactor makes one pass.
PERIOD_S = 600
# The first repack is due 660 s after the start. A stretch that ended later than this would miss the first checkpoint.
_REPACKED_BY_S = 1100


class Cost(NamedTuple):
    cores: float
    # The most that it had.
    megabytes: float
    # Scrapes or samples a second. One that does less than it should would otherwise look cheap.
    rate: float


class _Reading(NamedTuple):
    at: float
    cpu_s: float
    megabytes: float
    work: float


async def measure(
    process: Any, seconds: float, work: Callable[[], float] = lambda: 0, may_end: Callable[[], bool] = lambda: True
) -> Cost:
    """Over the last `seconds` before it may end. `work` is a counter of what the process should have done."""

    def read() -> _Reading:
        assert process.poll() is None, f"The process has ended with status {process.returncode}"
        return _Reading(time.monotonic(), usage.cpu_seconds(process.pid), usage.megabytes(process.pid), work())

    readings = [read()]
    while readings[-1].at - readings[0].at < seconds or not await asyncio.to_thread(may_end):
        await asyncio.sleep(1)
        readings.append(await asyncio.to_thread(read))
    last = read()
    first = min(readings, key=lambda reading: abs(last.at - reading.at - seconds))
    elapsed = last.at - first.at
    return Cost(
        cores=(last.cpu_s - first.cpu_s) / elapsed,
        megabytes=max(reading.megabytes for reading in readings if reading.at >= first.at),
        rate=(last.work - first.work) / elapsed,
    )


class Upkeep:
    """Tells from the log whether the checkpoints and the repack have happened. Make it as the process starts."""

    def __init__(self, rig: Any, seconds: float) -> None:
        self._database = rig.database
        self._is_awaited = seconds >= PERIOD_S
        self._began = time.time()

    def is_over(self) -> bool:
        if not self._is_awaited or time.time() - self._began > _REPACKED_BY_S:
            return True
        return self._repacked_share() == 1

    def share_done(self, names: list[str]) -> float:
        """The share of these workloads that have a checkpoint, or of the partitions that are repacked if less."""
        some = names[:: max(1, len(names) // 100)]
        with reading(self._database) as reader:
            checkpointed = sum(reader.first_checkpoint(name) is not None for name in some)
        return min(checkpointed / len(some), self._repacked_share())

    def _repacked_share(self) -> float:
        with reading(self._database) as reader:
            oldest = reader.oldest_batches().values()
        return sum(at > self._began + PERIOD_S * 0.9 for at in oldest) / max(1, len(oldest))

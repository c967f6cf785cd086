"""aiokafka's consumer as Tidebook sets it up, with a wait for messages that can be cut short."""

import asyncio
from collections.abc import Iterable
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition, errors
from aiokafka.coordinator.assignors.range import RangePartitionAssignor

TIMEOUT_S = 5
# How long a dead process keeps its partitions. By default, a broker allows no less.
SESSION_S = 6
# Records are taken out of the client this many at a time. Those that stay in it are not decompressed.
AT_ONCE = 32
FAILURES = (errors.KafkaError, OSError)


class Consumer(AIOKafkaConsumer):  # type: ignore[misc]
    def __init__(self, client: dict[str, Any], prompt: bool) -> None:
        # A fetch returns as soon as there is a message. Until then, other requests to its broker queue behind it.
        self.fetch_wait_s = 0.5 if prompt else 2
        super().__init__(
            **client,
            partition_assignment_strategy=(RangePartitionAssignor,),
            enable_auto_commit=False,
            # Any other policy skips or rewinds in silence.
            auto_offset_reset="none",
            isolation_level="read_committed",
            session_timeout_ms=SESSION_S * 1000,
            heartbeat_interval_ms=1000,
            request_timeout_ms=3 * SESSION_S * 1000,
            fetch_max_wait_ms=int(self.fetch_wait_s * 1000),
            # The client looks for something to fetch whenever anything changes, and after this long in case it has
            # missed that. Any less than a fetch's wait would wake an idle process for nothing.
            consumer_timeout_ms=int(self.fetch_wait_s * 1100),
            # This is how soon it notices that its topics have more partitions.
            metadata_max_age_ms=5000 if prompt else 15_000,
            max_poll_records=AT_ONCE,
        )
        self._is_interrupted = False
        self._waiting: asyncio.Timeout | None = None

    def interrupt(self) -> None:
        """Ends the wait of `take`, or if it is not waiting, its next."""
        self._is_interrupted = True
        if self._waiting and not self._waiting.expired():
            self._waiting.reschedule(0)

    async def take(self, places: Iterable[TopicPartition], timeout_s: float) -> Any:
        """Some of the messages that have come, by place. With no places named, it takes from all.

        Raises TimeoutError if it is interrupted, or held up by a rebalance.
        """
        if self._is_interrupted:
            timeout_s = 0
        try:
            # During a rebalance, getmany() waits beyond its own timeout.
            async with asyncio.timeout(timeout_s + 0.25) as self._waiting:
                return await self.getmany(*places, timeout_ms=timeout_s * 1000)
        finally:
            self._waiting = None
            self._is_interrupted = False

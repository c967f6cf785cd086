"""Counts the messages among a partition's offsets, from the headers of its batches. No message is unpacked."""

from collections.abc import Iterable
from typing import NamedTuple

from aiokafka.record.memory_records import MemoryRecords


class Counted(NamedTuple):
    messages: int
    # The first offset that has not been looked at.
    up_to: int


def count_messages(data: bytes, aborted: Iterable[tuple[int, int]], offset: int) -> Counted:
    """Leaves out transaction markers and aborted records, which take offsets but never reach a consumer.

    `aborted` has the producer and the first offset of each aborted transaction that overlaps the data.
    """
    to_come = sorted(aborted, key=lambda transaction: transaction[1], reverse=True)
    aborting: set[int] = set()
    messages = 0
    records = MemoryRecords(data)
    while records.has_next():
        batch = records.next_batch()
        if batch is None or batch.producer_id is None:
            # The formats before Kafka 0.11 have no transactions, so their offsets can be taken as messages.
            return Counted(messages + 1, offset + 1)
        while to_come and to_come[-1][1] <= batch.base_offset:
            aborting.add(to_come.pop()[0])
        if batch.is_control_batch:
            aborting.discard(batch.producer_id)
        elif not (batch.is_transactional and batch.producer_id in aborting):
            # The first batch may begin before the offset that was asked for.
            messages += batch.next_offset - max(batch.base_offset, offset)
        offset = batch.next_offset
    return Counted(messages, offset)

"""The records that a member has fetched and not yet handed over."""

from collections import deque
from collections.abc import Iterable

from tidebook.infra.bus.base import Record

# No more is fetched for a partition that has this much waiting. It lasts until the next fetch has been answered.
_FULL_BYTES = 2**20
# Roughly the memory that a record takes besides its value.
RECORD_OVERHEAD_BYTES = 200


class Backlog:
    """The waiting records of one topic."""

    def __init__(self) -> None:
        # Only the partitions that have any are in these.
        self._records: dict[int, deque[Record]] = {}
        self._sizes: dict[int, int] = {}

    def __bool__(self) -> bool:
        return bool(self._records)

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            number = record.partition
            if number not in self._records:
                self._records[number] = deque()
                self._sizes[number] = 0
            self._records[number].append(record)
            self._sizes[number] += len(record.value) + RECORD_OVERHEAD_BYTES

    def is_full(self, partition: int) -> bool:
        return self._sizes.get(partition, 0) >= _FULL_BYTES

    def first(self, partition: int) -> Record | None:
        records = self._records.get(partition)
        return records[0] if records else None

    def pop(self) -> Record | None:
        """The partitions take turns, so one with a flood or with wrongly dated records holds up no other."""
        if not self._records:
            return None
        number = next(iter(self._records))
        records = self._records.pop(number)
        record = records.popleft()
        if records:
            self._records[number] = records
            self._sizes[number] -= len(record.value) + RECORD_OVERHEAD_BYTES
        else:
            del self._sizes[number]
        return record

    def drop(self, partition: int) -> None:
        self._records.pop(partition, None)
        self._sizes.pop(partition, None)

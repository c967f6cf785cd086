"""Holds the reports that arrive before their workload's declaration, as the topics are not in step with each other."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from tidebook.domain.stream import AnyMessage

HOLD_S = 5
MAX_HELD = 1000


class Origin(NamedTuple):
    """Where in its partition a message was read. A dead letter records it."""

    topic: str
    offset: int


class EarlyMessage(Struct, array_like=True):
    until: float
    origin: Origin
    message: AnyMessage


class EarlyMessages:
    def __init__(self, held: list[EarlyMessage]) -> None:
        # Oldest first.
        self.held = held

    @property
    def has_room(self) -> bool:
        return len(self.held) < MAX_HELD

    def hold(self, message: AnyMessage, origin: Origin, now: float) -> None:
        self.held.append(EarlyMessage(now + HOLD_S, origin, message))

    def pop_for(self, workload: str) -> Iterator[EarlyMessage]:
        """The messages of one workload. The caller may hold one again while it iterates."""
        candidates = self.held
        self.held = []
        for early in candidates:
            if early.message.workload == workload:
                yield early
            else:
                self.held.append(early)

    def pop_expired(self, now: float) -> Iterator[EarlyMessage]:
        while self.held and self.held[0].until <= now:
            yield self.held.pop(0)

    def expire_all(self, now: float) -> None:
        for early in self.held:
            early.until = now

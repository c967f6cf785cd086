"""What the roles need of a bus. The in-process one and Kafka pass the same tests."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import lru_cache
from typing import NamedTuple, Protocol

from aiokafka.partitioner import murmur2

SCRAPES, PROBES, CONTROL = "scrapes", "probes", "control"
COMMANDS, EVENTS, DEAD_LETTERS = "commands", "events", "dead-letters"
# In the order in which a batch is decided: a declaration comes before the reports that need it.
INPUT_TOPICS = (CONTROL, PROBES, SCRAPES)
TOPICS = (*INPUT_TOPICS, COMMANDS, EVENTS, DEAD_LETTERS)
DEFAULT_PARTITIONS = 8
# The key of Tidebook's own reports. No workload has such a name.
OWN_KEY = "tidebook"


@lru_cache(maxsize=2**17)
def partition_of(workload: str, count: int) -> int:
    """As Kafka's Java producer hashes a key."""
    return int(murmur2(workload.encode()) & 0x7FFFFFFF) % count


class Outgoing(NamedTuple):
    """A message to be sent."""

    topic: str
    partition: int
    key: str | None
    value: bytes
    headers: tuple[tuple[str, bytes], ...] = ()


class Record(NamedTuple):
    """A message that has been read."""

    topic: str
    partition: int
    offset: int
    sent_at: float
    value: bytes
    # If the value could not be read, the reason.
    unreadable: str = ""
    # Whether it is one of Tidebook's own reports, rather than an outside producer's.
    own: bool = False


class Offset(NamedTuple):
    """Where to go on reading a partition of a topic."""

    next: int
    # A hash of the record before `next`. Kafka offers no other way to tell a re-created topic from the old one.
    digest: str = ""


class LostMessages(NamedTuple):
    """Messages that may have been lost before they were read."""

    partition: int
    kind: str
    detail: str


class Member(Protocol):
    """One process in a consumer group. It gets the same partition numbers of each of its topics."""

    @property
    def partitions(self) -> frozenset[int]: ...

    def unstarted(self) -> list[int]:
        """The partitions that deliver nothing until `start` is called. After a rebalance, that is all of them."""

    async def start(self, partition: int, offsets: Mapping[str, Offset] | None = None) -> None:
        """Starts reading at these offsets, which are by topic. With None, at those that the group has committed."""

    async def start_at_end(self) -> None:
        """Starts the unstarted partitions, to read what is sent from now on."""

    async def poll(self, timeout: float, defer: str = "") -> list[Record]:
        """Returns early when records come, or a rebalance ends.

        The records of the topic `defer` are not returned. They wait for `next_deferred`, and delay no others.
        """

    def interrupt(self) -> None:
        """Ends the wait of `poll`, or if it is not waiting, its next."""

    def next_deferred(self) -> Record | None:
        """One record that `poll` has left waiting. The partitions take turns."""

    def waiting_since(self, partition: int) -> float | None:
        """When the oldest such record was sent, by its sender's clock. None if none is waiting."""

    def lost_messages(self) -> list[LostMessages]:
        """The losses that `poll` has noticed since the last call."""

    def offsets(self, partition: int) -> dict[str, Offset]:
        """For each topic, the offset after the last record that has been handed over."""

    def current_as_of(self, partition: int) -> float:
        """A moment before which everything that was sent has been handed over."""

    def commit(self, partition: int) -> None:
        """Commits the current `offsets` for the group, in the background."""


class Bus(Protocol):
    # Offsets mean nothing on a bus of another name.
    name: str
    # Whether other processes can join its groups.
    shared: bool

    async def connect(self) -> int:
        """Creates or checks the topics, and returns how many partitions they have."""

    async def send(self, messages: Sequence[Outgoing]) -> None:
        """Returns once all are acknowledged. After Unavailable, some may have been sent."""

    def join(self, group: str, topics: Sequence[str], prompt: bool = True) -> AbstractAsyncContextManager[Member]:
        """A member that is not `prompt` costs less while idle, but may take seconds to begin reading a partition."""

    async def aclose(self) -> None: ...

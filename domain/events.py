"""What every stream's events have in common. A stored event's type is its class name."""

from typing import ClassVar

from msgspec import Struct

from tidebook.domain.observations import Fence

# Covers all of `decide`. Raise it when the same inputs would give other events, and keep the old
# behaviour reachable, so that old logs still replay.
LOGIC_VERSION = 2


class Event(Struct, kw_only=True, frozen=True):
    """Events hold codes and numbers, never our own wording, so replay can compare them whole."""

    schema: ClassVar[int] = 1


class Removed(Event, frozen=True):
    pass


class CommandFinished(Event, frozen=True):
    fence: Fence
    outcome: str
    detail: str


class Checkpointed(Event, frozen=True):
    """Seals the state, and every input so far, into the chain."""

    state_digest: str
    inputs_digest: str


class Faulted(Event, frozen=True):
    """The workload's state was dropped. It starts afresh with its next declaration."""

    cause: str

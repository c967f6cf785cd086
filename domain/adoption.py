"""Compares what a target shows with the last order, for autoscalers and pools alike.

Where the two differ, the target's count is either adopted as the new starting point, or put right as drift.
"""

from typing import Literal

from msgspec import Struct

from tidebook.domain.observations import Fence

Difference = Literal[
    # Nothing has been ordered yet.
    "first_seen",
    # It is another object with the same name.
    "recreated",
    # It holds an order that the log does not have, as after a restore.
    "fence_ahead",
    # It was woken from zero without the decider.
    "woken",
    # It holds the last order, but something else has changed its count.
    "drifted",
    # The last order has not reached it yet.
    "pending",
]
# An adoption for one of these begins a new epoch, so that no order from before it can be applied.
NEW_EPOCH: tuple[Difference, ...] = ("first_seen", "recreated", "fence_ahead")


class Count(Struct, gc=False):
    """A count of pods, and the order that it belongs to."""

    uid: str
    fence: Fence
    mark: str
    replicas: int


def compare(live: Count, ordered: Count | None) -> Difference | None:
    """None if the target is as it was ordered."""
    if ordered is None:
        return "first_seen"
    if live.uid != ordered.uid:
        return "recreated"
    if live.fence > ordered.fence:
        return "fence_ahead"
    if live.mark not in ("", ordered.mark):
        return "woken"
    if live.fence < ordered.fence:
        return "pending"
    return "drifted" if live.replicas != ordered.replicas else None


def next_epoch(epoch: int, live: Fence) -> int:
    return max(epoch, live.epoch) + 1

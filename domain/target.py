"""What a scale command does to its target. Every executor makes this one guarded write."""

from typing import Literal, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from tidebook.domain.autoscaler.events import Mode, ShownStatus
from tidebook.domain.autoscaler.scaler import MIN_ACTIVATORS
from tidebook.domain.commands import Scale
from tidebook.domain.observations import NO_FENCE, Fence
from tidebook.domain.overrides import Override, in_force


class Target(Struct, frozen=True):
    uid: str
    replicas: int
    fence: Fence = NO_FENCE
    # Left by a gateway that woke the workload while the decider did not.
    mark: str = ""
    mode: Mode = "Proxy"
    activators: int = MIN_ACTIVATORS
    shown_status: ShownStatus | None = field(default=None, name="standing")
    overrides: tuple[Override, ...] = ()


class Verdict(NamedTuple):
    outcome: Literal["applied", "stale", "failed"]
    # The target afterwards.
    target: Target
    detail: str = ""


def apply(command: Scale, target: Target, now: float) -> Verdict:
    if command.uid != target.uid:
        return Verdict("failed", target, "the workload has been re-created since")
    if command.fence <= target.fence:
        return Verdict("applied" if command.fence == target.fence else "stale", target)
    # A command takes off only the wake mark that the log had when it was decided.
    mark = "" if command.mark == target.mark else target.mark
    if mark and command.replicas < target.replicas:
        return Verdict("failed", target, "a gateway woke the workload, and the log does not show that yet")
    replicas = max(command.replicas, target.replicas) if command.at_least else command.replicas
    override = in_force(target.overrides, now)
    if override and override.action == "pause":
        replicas = target.replicas
    written = replace(
        target,
        replicas=replicas,
        fence=command.fence,
        mark=mark,
        mode=command.mode,
        activators=command.activators,
        shown_status=command.shown_status,
    )
    return Verdict("applied", written)


def wake(target: Target, mark: str, now: float) -> Target:
    """A gateway's own step from 0 to 1, for when no order comes. A pin or a pause forbids it."""
    if target.replicas or in_force(target.overrides, now):
        return target
    return replace(target, replicas=1, mark=mark)

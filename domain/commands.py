"""What the decider asks for. These are also the JSON messages of the commands topic."""

from typing import Literal

from msgspec import Struct, field

from tidebook.domain.autoscaler.events import Mode, Order, ProbeRequested, ShownStatus
from tidebook.domain.events import Event
from tidebook.domain.observations import Fence, Seconds
from tidebook.domain.pool.events import PodClaimed, PodDismissed, PoolResized
from tidebook.domain.pool.observations import CodeLoad


class _Command(Struct, kw_only=True, frozen=True, tag_field="type"):
    workload: str
    at: Seconds
    v: Literal[1] = 1


class Scale(_Command, kw_only=True, frozen=True, tag="scale"):
    """The whole wanted state of a workload, so only the newest one matters."""

    uid: str
    fence: Fence
    replicas: int
    # Decided on a backlog: it may raise the count, but must not lower it.
    at_least: bool
    # The latest wake mark that the log holds.
    mark: str
    mode: Mode
    activators: int
    shown_status: ShownStatus | None = field(default=None, name="standing")


class Probe(_Command, kw_only=True, frozen=True, tag="probe"):
    """Find out whether the gateway is in the workload's path."""

    version: int


class Specialize(_Command, kw_only=True, frozen=True, tag="specialize"):
    """Load a function into one of the pool's pods, unless that pod has been given another function."""

    version: int
    pod: str
    load: CodeLoad
    until: Seconds


class Dismiss(_Command, kw_only=True, frozen=True, tag="dismiss"):
    version: int
    pod: str
    action: Literal["retire", "delete"]


Command = Scale | Probe | Specialize | Dismiss
# The events that commands are made from.
ORDERS = (Order, ProbeRequested, PoolResized, PodClaimed, PodDismissed)


def command_for(workload: str, version: int, at: float, event: Event) -> Command | None:
    match event:
        case Order(shadow=False):
            return Scale(
                workload=workload,
                at=at,
                uid=event.uid,
                fence=Fence(event.epoch, version),
                replicas=event.replicas,
                at_least=event.at_least,
                mark=event.mark,
                mode=event.mode,
                activators=event.activators,
                shown_status=event.shown_status,
            )
        case ProbeRequested():
            return Probe(workload=workload, at=at, version=version)
        case PoolResized():
            return Scale(
                workload=workload,
                at=at,
                uid=event.uid,
                fence=Fence(event.epoch, version),
                replicas=event.replicas,
                at_least=False,
                mark=event.mark,
                # No traffic goes to a pool's Deployment.
                mode="Serve",
                activators=0,
            )
        case PodClaimed():
            load = CodeLoad(event.function, event.version, event.claim, "loading")
            return Specialize(workload=workload, at=at, version=version, pod=event.pod, load=load, until=event.until)
        case PodDismissed():
            return Dismiss(workload=workload, at=at, version=version, pod=event.pod, action=event.action)
    return None

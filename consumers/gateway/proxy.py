"""What a gateway needs of the proxy that moves its bytes. A proxy forwards, holds and counts, and decides nothing."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, NamedTuple

from tidebook.consumers.gateway.counts import RequestCounts
from tidebook.infra.platform.workloads import Workload

if TYPE_CHECKING:
    from tidebook.consumers.gateway.router import Router


class Peer(NamedTuple):
    """Another gateway, which takes requests as a pod does."""

    # host:port of its peer port.
    address: str
    # How many requests it may have from here at once, or None for any number.
    slots: int | None = None


class Route(NamedTuple):
    """Where a workload's requests go. One that finds no free slot waits, and takes the first that any route gives."""

    workload: Workload
    # How many requests this gateway may have in each ready pod, by the pod's name. A pod that is not listed gets
    # none. None if there is no limit.
    slots: Mapping[str, int] | None = None
    peer: Peer | None = None


class Proxy(ABC):
    """Its setters return at once. They are called before it serves, too, so that it can start with every route."""

    # host:port by which this machine reaches its peer port. Without one, the gateway keeps hard limits by itself.
    # It must be set at construction, and may change later.
    peer_address: str | None = None
    # Whether this process has just come out of a stall, in which other gateways may have taken its slots. A proxy in
    # this process must ask before it uses one. New routes follow at once.
    is_stalled: Callable[[], bool] = staticmethod(lambda: False)

    @abstractmethod
    def serving(self, router: "Router") -> AbstractAsyncContextManager[object]:
        """Takes requests for as long as it is entered."""

    @abstractmethod
    def set_route(self, route: Route, counts: RequestCounts) -> None:
        """Adds or changes a workload's route. The proxy keeps `counts` up to date."""

    @abstractmethod
    def remove_route(self, name: str) -> None:
        """The workload's requests that are still here go on, and are counted until they end."""

    @abstractmethod
    def set_host(self, host: str, name: str | None) -> None:
        """Leads a host to a workload or a pool, or nowhere. `hosts.patterns_for` says which host a request matches."""

    @abstractmethod
    def set_peers(self, ips: frozenset[str]) -> None:
        """The peer port serves only these callers, and answers 403 to any other."""

    @abstractmethod
    async def settle(self) -> None:
        """Returns once all that has been set is in force, and the counts have been brought up to date since."""

    @abstractmethod
    async def drain(self, timeout_s: float) -> None:
        """Refuses new callers on the main port, and waits until no request is left."""

    async def refresh(self) -> None:  # noqa: B027
        """Brings the counts up to date, before they are reported. It returns soon, even if that has failed."""

    def problem(self) -> str:
        """What is wrong, for the health check, or nothing."""
        return ""

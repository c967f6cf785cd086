"""What the roles need of the place where warm pods run. None of it depends on the log or the bus."""

from collections.abc import Callable
from typing import Literal, NamedTuple, Protocol

from msgspec import Struct
from msgspec.structs import replace

from tidebook.domain.observations import printable
from tidebook.domain.pool.observations import Function, PodView, PoolSettings
from tidebook.domain.target import Target


class PoolPod(NamedTuple):
    view: PodView
    # host:port of its runtime
    address: str
    # While it is not ready, with nothing known to be wrong. It changes too often to be logged.
    waits_for: str = "starting"


class LivePool(Struct, frozen=True, kw_only=True):
    name: str
    settings: PoolSettings
    executor: Literal["local", "cluster"]
    # What keeps it filled, in words and as a target. None until that exists.
    filler: str
    target: Target | None = None
    problems: dict[str, str] = {}
    functions: dict[str, Function] = {}
    pods: dict[str, PoolPod] = {}
    # The function that each of the gateway's hosts leads to.
    hosts: dict[str, str] = {}
    # host:port of the functions that are reached through a Service.
    services: dict[str, str] = {}
    # host:port of the process that keeps its slots.
    leader: str = ""
    # When Tidebook stopped each of the pods that it stopped as it last shut down.
    stopped: dict[str, float] = {}


class LoadFailed(Exception):
    def __init__(self, failure: str, said: object = "") -> None:
        super().__init__(failure)
        self.failure, self.said = failure, printable(said, 300).strip()


class PoolPods(Protocol):
    """The writes to a pool's pods. An exception other than LoadFailed means: try again."""

    async def edit(self, pool: LivePool, pod: str, change: Callable[[PodView], PodView]) -> PodView | None:
        """Makes one of the writes of `domain.pool.target`, atomically. Returns the pod afterwards, if it exists."""

    async def read(self, pool: LivePool, function: str) -> list[PodView]:
        """The pods that have been given the function, as they are now and not as a watch last saw them."""

    async def load(self, pool: LivePool, pod: str, function: str) -> None: ...

    async def delete(self, pool: LivePool, pod: str) -> None: ...

    async def set_leader(self, pool: LivePool, address: str) -> None: ...


def for_the_log(view: PodView | None) -> PodView | None:
    if view is None or not any(load.said for load in view.loads):
        return view
    return replace(view, loads=tuple(replace(load, said="") for load in view.loads))

"""A warm pool as the platform shows it, and the writes to its pods."""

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
    # What a pod that is starting normally still waits for. This changes too often to be logged.
    waits_for: str = "starting"


class LivePool(Struct, frozen=True, kw_only=True):
    name: str
    settings: PoolSettings
    executor: Literal["local", "cluster"]
    # Names the Deployment that keeps the pool filled, for use in messages.
    deployment_description: str
    # That Deployment's replica count and last order. None until it exists.
    target: Target | None = None
    problems: dict[str, str] = {}
    functions: dict[str, Function] = {}
    pods: dict[str, PoolPod] = {}
    # The function that each of the gateway's hosts leads to.
    hosts: dict[str, str] = {}
    # host:port of the functions that are reached through a Service.
    services: dict[str, str] = {}
    # host:port of the pool leader.
    leader: str = ""
    # For each pod that Tidebook stopped as it shut down, the time at which it did.
    stopped: dict[str, float] = {}


class LoadFailed(Exception):
    """A pod did not load a function's code. `failure` may be logged, but `said`, the pod's answer, can hold secrets."""

    def __init__(self, failure: str, said: object = "") -> None:
        super().__init__(failure)
        self.failure = failure
        self.said = printable(said, 300).strip()


class PoolPods(Protocol):
    """The writes to a pool's pods. An exception other than LoadFailed means: try again."""

    async def edit(self, pool: LivePool, pod: str, change: Callable[[PodView], PodView]) -> PodView | None:
        """Makes one of the writes of `domain.pool.target`, atomically. Returns the pod afterwards, if it exists."""

    async def read(self, pool: LivePool, function: str) -> list[PodView]:
        """The pods that have been given the function, as they are now and not as a watch last saw them."""

    async def load(self, pool: LivePool, pod: str, function: str) -> None: ...

    async def delete(self, pool: LivePool, pod: str) -> None: ...

    async def set_leader(self, pool: LivePool, address: str) -> None: ...


def without_secrets(view: PodView | None) -> PodView | None:
    """The view without the pod's own answers, which can hold secrets."""
    if view is None or not any(load.said for load in view.loads):
        return view
    return replace(view, loads=tuple(replace(load, said="") for load in view.loads))

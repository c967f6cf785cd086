"""Starts a function without the decider, when a request has waited for its first pod and no order has come.

It does for a pool what `FallbackActivator` does for a workload. The pod is taken by the same guarded write as for an
order, with a mark from which the log learns of the start later.
"""

from collections.abc import Iterator

from tidebook.consumers.fallback_activator import PATIENCE_S
from tidebook.consumers.pools.orders import PodOrders
from tidebook.consumers.pools.slots import Slots
from tidebook.consumers.role import Clock, log
from tidebook.domain.commands import Specialize
from tidebook.domain.pool.decide import NEW_RUNTIME_PATIENCE_S
from tidebook.domain.pool.observations import CodeLoad, Function, PodView
from tidebook.infra.platform.pools import LivePool

# Only the decider deletes pods. Until it is back, code that fails or hangs must not fill the machine with them.
MAX_PODS = 50


class DirectStarts:
    def __init__(self, slots: Slots, orders: PodOrders, clock: Clock) -> None:
        self._slots = slots
        self._orders = orders
        self._clock = clock
        # Since when each function has waited with no pod.
        self._waiting_since: dict[str, float] = {}
        # Since when each pod has been free while a function waited.
        self._free_since: dict[str, float] = {}
        # Since when the pool's size has been 0 while a function waited.
        self._empty_since: float | None = None

    def check(self, now: float) -> None:
        """`now` is monotonic. A working decider gives out a free pod at once, so it is a free pod that is timed."""
        pool = self._slots.pool
        wanted = self._slots.first_pods_wanted()
        self._waiting_since = {name: self._waiting_since.get(name, now) for name in wanted}
        self._free_since = {name: self._free_since.get(name, now) for name in _free_pods(pool)} if wanted else {}
        self._wake_if_empty(pool, bool(wanted), now)
        for name, count in wanted.items():
            function = pool.functions[name]
            if now - self._waiting_since[name] < PATIENCE_S:
                continue
            for pod in self._choose(pool, function, now)[: min(count, _room(pool, function))]:
                self._waiting_since[name] = now
                if not pool.settings.shared:
                    self._free_since[pod] = now
                self._start(pool, function, pod)

    def _wake_if_empty(self, pool: LivePool, is_wanted: bool, now: float) -> None:
        if not is_wanted or pool.target is None or pool.target.replicas:
            self._empty_since = None
        elif self._empty_since is None:
            self._empty_since = now
        elif now - self._empty_since >= PATIENCE_S:
            self._empty_since = now
            log.warning("No order came for a waiting request, so the pool is woken directly", pool=pool.name)
            self._orders.wake(pool.name, self._slots.new_name())

    def _choose(self, pool: LivePool, function: Function, now: float) -> list[str]:
        """The pods that may be taken, by name, so that two processes that both start the function choose the same."""
        current = []
        outdated = []
        for name, since in sorted(self._free_since.items()):
            view = pool.pods[name].view
            free_s = now - since
            load = view.load_of(function.name)
            if load and load.state == "serving":
                continue
            if view.runtime == pool.settings.runtime and free_s >= PATIENCE_S:
                current.append(name)
            elif free_s >= NEW_RUNTIME_PATIENCE_S + PATIENCE_S:
                outdated.append(name)
        return current or outdated

    def _start(self, pool: LivePool, function: Function, pod: str) -> None:
        log.warning(
            "No order came for a waiting request, so the function is started directly", function=function.name, pod=pod
        )
        # If one of these became ready again, the function could have more pods than its cap.
        for name, view in _pods_of(pool, function):
            if not view.ready and not view.retired:
                self._orders.retire(pool.name, name, "stayed_unready")
        now = round(self._clock(), 3)
        load = CodeLoad(function.name, function.version, self._slots.new_name(), "loading", direct_at=now)
        until = now + function.start_timeout
        self._orders.take(Specialize(workload=pool.name, at=now, version=0, pod=pod, load=load, until=until))


def _free_pods(pool: LivePool) -> Iterator[str]:
    for name, (view, *_) in pool.pods.items():
        # One with no runtime is left from Fission's own executor.
        if view.ready and view.runtime and not view.retired and (pool.settings.shared or not view.loads):
            yield name


def _pods_of(pool: LivePool, function: Function) -> list[tuple[str, PodView]]:
    return [(name, pod.view) for name, pod in pool.pods.items() if pod.view.load_of(function.name)]


def _room(pool: LivePool, function: Function) -> int:
    """How many more pods may be taken for the function without an order."""
    loads: list[CodeLoad] = []
    for _, view in _pods_of(pool, function):
        loads += [load for load in view.loads if load.function == function.name]
    # An exclusive pool allows a function one pod, and even one that is retired counts.
    if pool.settings.exclusive and any(load.state != "failed" for load in loads):
        return 0
    return max(0, MAX_PODS - sum(bool(load.direct_at) for load in loads))

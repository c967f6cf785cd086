"""The workloads and pools that a platform has now. The platform updates it, and the roles read and watch it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tidebook.infra.platform.pools import LivePool
from tidebook.infra.platform.workloads import Workload


class Inventory:
    def __init__(self) -> None:
        self.workloads: dict[str, Workload] = {}
        self.pools: dict[str, LivePool] = {}
        # Names that were once ours. They are remembered so that a restart cannot miss a removal.
        self.removed: set[str] = set()
        # Names that are known to exist, but that cannot be read yet.
        self.pending: set[str] = set()
        # Whether every workload is listed or pending, so that any other must have been deleted.
        self.lists_all = False
        self._listeners: list[Callable[[str], None]] = []

    @contextmanager
    def watch(self, listener: Callable[[str], None]) -> Iterator[None]:
        """Calls the listener with each workload's and pool's name now, and again whenever it changes or goes."""
        self._listeners.append(listener)
        try:
            for name in (*self.workloads, *self.pools, *self.removed):
                listener(name)
            yield
        finally:
            self._listeners.remove(listener)

    def find(self, name: str) -> Workload | LivePool | None:
        return self.workloads.get(name) or self.pools.get(name)

    def update(self, name: str, found: Workload | LivePool | None) -> None:
        if found == self.find(name) and (found or name in self.removed):
            return
        self.removed.discard(name)
        if isinstance(found, LivePool):
            self.pools[name] = found
        elif found:
            self.workloads[name] = found
        else:
            self.workloads.pop(name, None)
            self.pools.pop(name, None)
            self.removed.add(name)
        for listener in self._listeners:
            listener(name)

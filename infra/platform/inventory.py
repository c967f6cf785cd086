"""The workloads, pools and HPAs that a platform has now. The platform updates it, and the roles read and watch it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from tidebook.infra.platform.hpas import LiveHpa
from tidebook.infra.platform.pools import LivePool
from tidebook.infra.platform.workloads import Workload
from tidebook.infra.signals.sources import Source

Entry = Workload | LivePool | LiveHpa


class Inventory:
    def __init__(self) -> None:
        self.workloads: dict[str, Workload] = {}
        self.pools: dict[str, LivePool] = {}
        self.hpas: dict[str, LiveHpa] = {}
        # The operator's sources, by name. It is replaced as a whole, before the workloads that name a new one come.
        self.sources: Mapping[str, Source] = {}
        # Names that have been removed. A role that restarts is told of them again, so that it cannot miss a removal.
        self.removed: set[str] = set()
        # Names that are known to exist, but that cannot be read yet.
        self.pending: set[str] = set()
        # Whether every workload is listed or pending, so that any other must have been deleted.
        self.lists_all = False
        self._listeners: list[Callable[[str], None]] = []

    @contextmanager
    def watch(self, listener: Callable[[str], None]) -> Iterator[None]:
        """Calls the listener with each name now, and again whenever it changes or goes."""
        self._listeners.append(listener)
        try:
            for name in (*self.names, *self.removed):
                listener(name)
            yield
        finally:
            self._listeners.remove(listener)

    @property
    def names(self) -> list[str]:
        return [*self.workloads, *self.pools, *self.hpas]

    def find(self, name: str) -> Entry | None:
        return self.workloads.get(name) or self.pools.get(name) or self.hpas.get(name)

    def update(self, name: str, entry: Entry | None) -> None:
        """Stores the entry, or with None removes it. The listeners are called only if that is a change."""
        if entry is None:
            if name in self.removed:
                return
            self.workloads.pop(name, None)
            self.pools.pop(name, None)
            self.hpas.pop(name, None)
            self.removed.add(name)
        else:
            if entry == self.find(name):
                return
            self.removed.discard(name)
            if isinstance(entry, LivePool):
                self.pools[name] = entry
            elif isinstance(entry, LiveHpa):
                self.workloads.pop(name, None)
                self.hpas[name] = entry
            else:
                self.hpas.pop(name, None)
                self.workloads[name] = entry
        for listener in self._listeners:
            listener(name)

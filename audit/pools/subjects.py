"""What a name stands for. Functions and pods have no stream of their own: their events are in their pool's."""

from contextlib import suppress
from typing import NamedTuple

from tidebook.domain.chain import StoredEvent
from tidebook.domain.errors import BadInput, did_you_mean
from tidebook.domain.pool.events import FunctionConfigured
from tidebook.domain.pool.observations import PREFIX
from tidebook.infra.store.reader import Reader
from tidebook.infra.store.rows import Status


class Subject(NamedTuple):
    status: Status
    # workload, pool, function or pod
    kind: str
    name: str

    def __str__(self) -> str:
        return self.name if self.kind in ("workload", "pool") else f"{self.kind}:{self.name}"

    def entries(self, reader: Reader, limit: int | None, since: float = 0, until: float = 1e18) -> list[StoredEvent]:
        about = (self.kind, self.name) if self.kind in ("function", "pod") else None
        return reader.latest_entries(self.status.workload, limit, since, until, about=about)


def find(reader: Reader, query: str) -> Subject:
    """Without `pool:`, `function:` or `pod:` before it, a name is tried as a workload and then as each of those."""
    kind, _, short = query.rpartition(":")
    name = short if "/" in short else f"default/{short}"
    if not kind:
        with suppress(BadInput):
            return Subject(reader.status(name), "workload", name)
    statuses = reader.statuses()
    pools = [status for status in statuses if status.workload.startswith(PREFIX)]
    pools.sort(key=lambda pool: -pool.updated_at)
    if kind in ("", "pool"):
        for pool in pools:
            if pool.workload == PREFIX + name:
                return Subject(pool, "pool", pool.workload)
    functions = _pools_by_function(reader, pools)
    if kind in ("", "function") and name in functions:
        return Subject(functions[name], "function", name)
    pod = short.rpartition("/")[2]
    if kind in ("", "pod") and pod.isprintable():
        for pool in pools:
            if reader.latest_entries(pool.workload, 1, kind="PodMoved", about=("pod", pod)):
                return Subject(pool, "pod", pod)
    if kind not in ("pool", "function", "pod"):
        kind = "workload, pool, function or pod" if pools else "workload"
    known = [*(status.workload for status in statuses), *functions]
    hint = "" if kind == "pod" else did_you_mean(name, known)
    raise BadInput(f"The log has no {kind} {short!r}.{hint}")


def _pools_by_function(reader: Reader, pools: list[Status]) -> dict[str, Status]:
    """A function that has moved between pools belongs to the one in which it was last configured."""
    latest: dict[str, tuple[float, Status]] = {}
    for pool in pools:
        for entry in reader.latest_entries(pool.workload, None, kind="FunctionConfigured"):
            event = entry.event()
            if isinstance(event, FunctionConfigured):
                latest[event.function] = max((entry.at, pool), latest.get(event.function, (0, pool)))
    return {function: pool for function, (_, pool) in latest.items()}

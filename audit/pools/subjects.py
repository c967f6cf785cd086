"""What a name stands for. Functions and pods have no stream of their own: they are told of in their pool's."""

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


def find(reader: Reader, given: str) -> Subject:
    """Without `pool:`, `function:` or `pod:` before it, a name is tried as a workload and then as each of those."""
    kind, _, short = given.rpartition(":")
    name = short if "/" in short else f"default/{short}"
    with suppress(BadInput):
        if not kind:
            return Subject(reader.status(name), "workload", name)
    statuses = reader.statuses()
    pools = sorted((each for each in statuses if each.workload.startswith(PREFIX)), key=lambda pool: -pool.updated_at)
    for pool in pools if kind in ("", "pool") else ():
        if pool.workload == PREFIX + name:
            return Subject(pool, "pool", pool.workload)
    functions: dict[str, tuple[float, Status]] = {}
    for pool in pools:
        for entry in reader.latest_entries(pool.workload, None, kind="FunctionConfigured"):
            # One that has moved to another pool is looked for there.
            if isinstance(event := entry.event(), FunctionConfigured):
                functions[event.function] = max((entry.at, pool), functions.get(event.function, (0, pool)))
    if kind in ("", "function") and name in functions:
        return Subject(functions[name][1], "function", name)
    pod = short.rpartition("/")[2]
    for pool in pools if kind in ("", "pod") and pod.isprintable() else ():
        if reader.latest_entries(pool.workload, 1, kind="PodMoved", about=("pod", pod)):
            return Subject(pool, "pod", pod)
    what = kind if kind in ("pool", "function", "pod") else "workload, pool, function or pod" if pools else "workload"
    known = [*(each.workload for each in statuses), *functions]
    raise BadInput(f"The log has no {what} {short!r}.{'' if kind == 'pod' else did_you_mean(name, known)}")

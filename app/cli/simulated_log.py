"""Writes a simulation as a real log: its inputs go through the decider's own partitions and writer."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import partial

import numpy as np

from tidebook.audit.simulation.fleet import add_overload
from tidebook.audit.simulation.loop import Simulation
from tidebook.audit.simulation.outcome import Outcome, total
from tidebook.audit.workers import Progress, in_parallel, inherited_lock
from tidebook.consumers.decider.early_messages import Origin
from tidebook.consumers.decider.partition import Partition
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import Message
from tidebook.infra.bus.base import DEFAULT_PARTITIONS, partition_of
from tidebook.infra.runtime.outage import Unavailable
from tidebook.infra.store.database import Database
from tidebook.infra.store.outbox import Outbox
from tidebook.infra.store.reader import reading
from tidebook.infra.store.writer import Writer
from tidebook.infra.traces.trace import MAX_REQUESTS, RateTrace, Trace

_OWNER = "simulation"
# Each commit covers this much simulated time.
_COMMIT_S = 120
# SQLite has one writer at a time, and would let a worker starve, so the workers take turns.
_WRITE_LOCK = inherited_lock()


def simulate_into(
    url: str, trace: Trace, settings: Settings, seed: int, pod_start_s: float, jobs: int | None, progress: Progress
) -> dict[str, Outcome]:
    for load in trace.loads:
        if isinstance(load, RateTrace) and (load.size > MAX_REQUESTS or np.isnan(load.rates).any()):
            raise BadInput(
                f"--db needs every request to be simulated, and {load.name} has gaps or over {MAX_REQUESTS:,}. "
                "Take a shorter part of the trace, or leave out --db."
            )
    with closing(Database(url)) as database:
        database.check(create=True)
        with database.deciding(alone=True):
            with reading(database) as reader:
                if reader.statuses():
                    raise BadInput(f"{database.name} already has a history. A simulation needs a new log of its own.")
            count, _ = Writer(database).open_partitions(DEFAULT_PARTITIONS)
            shares = _by_partition(trace, count)
            # No open connection may be copied into a worker. The one that holds the deciding lock is never used there.
            database.close()
            outcomes: dict[str, Outcome] = {}
            work = partial(_write_partition, url, settings, seed, pod_start_s)
            for finished in in_parallel(work, shares, jobs):
                outcomes |= finished
                progress(len(finished) / len(trace.loads))
            Writer(database).release(_OWNER)
    return dict(sorted(outcomes.items()))


def _by_partition(trace: Trace, count: int) -> list[tuple[int, Trace]]:
    shares = []
    for number in range(count):
        loads = [load for load in trace.loads if partition_of(load.name, count) == number]
        if loads:
            shares.append((number, trace._replace(loads=loads)))
    return shares


def _write_partition(
    url: str, settings: Settings, seed: int, pod_start_s: float, share: tuple[int, Trace]
) -> dict[str, Outcome]:
    number, trace = share
    inputs: list[tuple[float, Message]] = []
    requests = {load.name: load.requests(seed) for load in trace.loads}
    running = everyone = [
        Simulation(name, its, settings, trace.start, pod_start_s, inputs=inputs) for name, its in requests.items()
    ]
    outcomes = {simulation.name: Outcome() for simulation in running}
    with _open_in_worker(url) as database:
        writer = Writer(database)
        partition = Partition(writer.claim(number, _OWNER), {}, set(), "")
        while running:
            until = _next_commit(running, trace.end)
            for simulation in running:
                outcome = simulation.run(until, trace.end)
                outcomes[simulation.name] = total([outcomes[simulation.name], outcome])
            running = [simulation for simulation in running if not simulation.over]
            for now, message in sorted(inputs, key=lambda item: item[0]):
                partition.advance(now)
                partition.take(message, Origin(_OWNER, 0))
            inputs.clear()
            if running:
                partition.advance(until)
            commit = partition.prepare_commit(snapshot=not running)
            with _WRITE_LOCK if database.embedded else nullcontext():
                partition.head = writer.commit([commit])[number]
        # A service that is later pointed at this log must not publish its commands.
        Outbox(database).mark_relayed({number: partition.head.position})
    return {each.name: add_overload(outcomes[each.name], each, requests[each.name], settings) for each in everyone}


@contextmanager
def _open_in_worker(url: str) -> Iterator[Database]:
    try:
        with closing(Database(url)) as database:
            yield database
    except Unavailable as error:
        raise BadInput(f"The log is left unfinished. {error}") from None


def _next_commit(running: Sequence[Simulation], end: float) -> float:
    """The end of the next commit. It skips time in which nothing happens."""
    due = min(simulation.due for simulation in running)
    return math.floor(due if due < math.inf else end) + _COMMIT_S

"""Writes a simulation as a real log: its inputs go through the decider's own partitions and writer."""

import math
import multiprocessing
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import partial

from tidebook.audit.simulation.fleet import Progress, in_parallel
from tidebook.audit.simulation.loop import Simulation
from tidebook.audit.simulation.outcome import Outcome, total
from tidebook.consumers.decider.partition import Origin, Partition
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import Message
from tidebook.infra.bus.base import DEFAULT_PARTITIONS, partition_of
from tidebook.infra.runtime.outage import Unavailable
from tidebook.infra.store.database import Database
from tidebook.infra.store.outbox import Outbox
from tidebook.infra.store.reader import reading
from tidebook.infra.store.writer import Writer
from tidebook.infra.traces.trace import Trace

_OWNER = "simulation"
# Of simulated time, in each commit.
_COMMIT_S = 120
# SQLite has one writer at a time, and would let a worker starve. The workers inherit this lock.
_TURN = multiprocessing.get_context("fork").Lock()


def simulate_into(
    url: str, trace: Trace, settings: Settings, seed: int, pod_start_s: float, jobs: int | None, progress: Progress
) -> dict[str, Outcome]:
    with closing(Database(url)) as database:
        database.check(create=True)
        with database.deciding(alone=True):
            with reading(database) as reader:
                if reader.statuses():
                    raise BadInput(f"{database.name} already has a history. A simulation needs a new log of its own.")
            count, _ = Writer(database).open_partitions(DEFAULT_PARTITIONS)
            shares = [
                (number, trace._replace(loads=loads))
                for number in range(count)
                if (loads := [load for load in trace.loads if partition_of(load.name, count) == number])
            ]
            # No open connection may be copied into a worker. The lock's own is never used there.
            database.close()
            outcomes: dict[str, Outcome] = {}
            for found in in_parallel(partial(_write_partition, url, settings, seed, pod_start_s), shares, jobs):
                outcomes |= found
                progress(len(found) / len(trace.loads))
            Writer(database).release(_OWNER)
    return dict(sorted(outcomes.items()))


def _write_partition(
    url: str, settings: Settings, seed: int, pod_start_s: float, share: tuple[int, Trace]
) -> dict[str, Outcome]:
    number, trace = share
    inputs: list[tuple[float, Message]] = []
    running = [
        Simulation(load.name, load.requests(seed), settings, trace.start, pod_start_s, inputs=inputs)
        for load in trace.loads
    ]
    outcomes = {each.name: Outcome() for each in running}
    with _open_in_worker(url) as database:
        writer = Writer(database)
        partition = Partition(writer.claim(number, _OWNER), {}, set(), "")
        while running:
            until = _next_commit(running, trace.end)
            for each in running:
                outcomes[each.name] = total([outcomes[each.name], each.run(until, trace.end)])
            running = [each for each in running if not each.over]
            for now, message in sorted(inputs, key=lambda item: item[0]):
                partition.advance(now)
                partition.take(message, Origin(_OWNER, 0))
            inputs.clear()
            if running:
                partition.advance(until)
            commit = partition.prepare_commit(snapshot=not running)
            with _TURN if database.embedded else nullcontext():
                partition.head = writer.commit([commit])[number]
        # A service that is later pointed at this log must not publish its commands.
        Outbox(database).mark_relayed({number: partition.head.position})
    return outcomes


@contextmanager
def _open_in_worker(url: str) -> Iterator[Database]:
    try:
        with closing(Database(url)) as database:
            yield database
    except Unavailable as error:
        raise BadInput(f"The log is left unfinished. {error}") from None


def _next_commit(running: Sequence[Simulation], end: float) -> float:
    """Time in which nothing happens costs no commits."""
    due = min(each.due for each in running)
    return math.floor(due if due < math.inf else end) + _COMMIT_S

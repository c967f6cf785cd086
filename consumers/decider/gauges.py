"""What the decider shows in the metrics."""

from collections import Counter
from collections.abc import Iterable

from tidebook.consumers.decider.partition import Partition
from tidebook.consumers.role import Clock, log
from tidebook.infra.runtime import telemetry
from tidebook.infra.store.rows import Changes

_DOUBTS = "no_data", "partial_data", "silent_source", "stuck_gauge"


def show_lag(number: int, clock: Clock, read_until: dict[int, float]) -> None:
    """It is worked out when it is read, so it goes on growing while the decider hangs or has failed."""
    telemetry.LAG.labels(number).set_function(lambda: max(0.0, clock() - read_until[number]))


def show_commit(partition: Partition, changes: Changes) -> None:
    telemetry.INPUTS.labels("recorded").inc(partition.recorded)
    telemetry.INPUTS.labels("no_news").inc(partition.passed_over)
    partition.recorded = partition.passed_over = 0
    show_workloads(partition, [status.workload for status in changes.statuses])
    for reason, count in Counter(letter.reason for letter in changes.dead_letters).items():
        telemetry.DEAD_LETTERS.inc(count)
        detail = next(letter.detail for letter in changes.dead_letters if letter.reason == reason)
        log.warning("Kept as dead letters", count=count, reason=reason, detail=detail)


def show_workloads(partition: Partition, names: Iterable[str]) -> None:
    for name in names:
        stream = partition.streams[name].stream
        if not (state := stream.state) or state.removed:
            hide_workloads([name])
            continue
        telemetry.REPLICAS.labels(name, "ordered").set(state.replicas)
        telemetry.REPLICAS.labels(name, "ready").set(state.ready)
        if scaled := stream.autoscaler:
            for cause in _DOUBTS:
                if cause == scaled.evidence.hold or (cause, scaled.evidence.gauge) == ("stuck_gauge", "stuck"):
                    telemetry.LOAD_IN_DOUBT.labels(name, cause).set(1)
                else:
                    telemetry.LOAD_IN_DOUBT.remove(name, cause)


def hide_workloads(names: Iterable[str]) -> None:
    for name in names:
        for state in "ordered", "ready":
            telemetry.REPLICAS.remove(name, state)
        for cause in _DOUBTS:
            telemetry.LOAD_IN_DOUBT.remove(name, cause)

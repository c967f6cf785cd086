"""What the decider shows in the metrics."""

from collections import Counter

from tidebook.consumers.decider.lag import InputLag
from tidebook.consumers.decider.partition import Partition
from tidebook.consumers.decider.workload_metrics import WorkloadMetrics
from tidebook.consumers.role import Clock, log
from tidebook.infra.runtime import telemetry
from tidebook.infra.store.rows import Changes

WORKLOADS = WorkloadMetrics()


def show_lag(number: int, clock: Clock, lag: InputLag) -> None:
    """The lag is worked out when the metric is read, so it goes on growing while the decider hangs or has failed."""
    telemetry.LAG.labels(number).set_function(lambda: lag.seconds(clock()))


def show_commit(partition: Partition, changes: Changes) -> None:
    telemetry.INPUTS.labels("recorded").inc(partition.inputs_recorded)
    telemetry.INPUTS.labels("no_news").inc(partition.inputs_skipped)
    partition.inputs_recorded = partition.inputs_skipped = 0
    WORKLOADS.show(partition, [status.workload for status in changes.statuses])
    WORKLOADS.count(changes.entries)
    for reason, count in Counter(letter.reason for letter in changes.dead_letters).items():
        telemetry.DEAD_LETTERS.inc(count)
        detail = next(letter.detail for letter in changes.dead_letters if letter.reason == reason)
        log.warning("Kept as dead letters", count=count, reason=reason, detail=detail)

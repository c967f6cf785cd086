"""Finds the workloads that Prometheus has on record, and reads one."""

import numpy as np

from tidebook.domain.errors import BadInput
from tidebook.infra.monitoring import hpas, revisions
from tidebook.infra.monitoring.history import Grid, History, Subject
from tidebook.infra.monitoring.ranges import Ranges


def find(ranges: Ranges) -> list[Subject]:
    every_hpa, every_revision = (
        ranges.labels(ranges.series(name)) for name in (hpas.EVERY_HPA, revisions.EVERY_REVISION)
    )
    clusters = sorted({labels.get("cluster", "") for labels in every_hpa + every_revision} - {""})
    if len(clusters) > 1:
        raise BadInput(f"Prometheus has several clusters. Choose one, as with --selector 'cluster=\"{clusters[0]}\"'.")
    of_knative = revisions.find(every_revision)
    of_hpas = hpas.find(ranges, every_hpa)
    # For its class `hpa`, Knative makes an HPA with the revision's name.
    scaled = {(subject.namespace, subject.target) for subject in of_hpas}
    return of_hpas + [subject for subject in of_knative if (subject.namespace, subject.target) not in scaled]


def on_record(ranges: Ranges) -> Grid | None:
    """The range without the time at its ends in which Prometheus has no workload, as before its retention."""
    grid, stride = ranges.grid, ranges.slow_stride
    any_workload = ranges.series(f"{hpas.EVERY_HPA}|{revisions.EVERY_REVISION}")
    known = [np.flatnonzero(values > 0) for _, values in ranges.slowly(f"count({any_workload})")]
    if not known:
        return None
    first = 0 if known[0][0] < stride else int(known[0][0])
    return Grid(grid.since + first * grid.step_s, grid.step_s, int(known[0][-1]) + 1 - first)


def read(ranges: Ranges, subject: Subject) -> History | None:
    """None if it had no count of pods in the range."""
    return revisions.read(ranges, subject) if subject.kind == "Knative revision" else hpas.read(ranges, subject)

"""One workload: what it cost, whether the model fits its record, and only if so, what other settings would save."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from tidebook.audit import units
from tidebook.audit.assess import search
from tidebook.audit.assess.manifests import instructions
from tidebook.audit.assess.model import Fit, Model, Run, Trust
from tidebook.audit.cost.usage import GIB, Prices, Usage
from tidebook.audit.simulation.changes import with_changes, written
from tidebook.infra.monitoring.history import Grid, History, Kind, Subject
from tidebook.infra.traces.trace import Floats

POD_START_S = 30.0
# Each part needs this much on record.
SHORTEST_PART_S = 12 * 3600
# A smaller share of the pod-hours is not worth a change.
LEAST_SAVING = 0.03
CHART_POINTS = 180
_GONE_S = 3600
_CHANGES = {
    "scale-down-delay": "a scale-down window of {}",
    "target-utilization-percentage": "a target utilization of {}%",
    "target": "a target of {}",
    "policy": "Tidebook's policy {}",
    "overload-budget": "an overload-budget of {}",
}
_NOTHING_FOUND = "No settings were found that take fewer pods and are known to add no overload."


class Plan(NamedTuple):
    grid: Grid
    # Settings are chosen on the time before it, and measured on the time after.
    split: int
    prices: Prices
    # For all workloads, in place of what is on record.
    pod_start_s: float | None = None


class Saving(Struct):
    """All of it is of the later days, which had no say in the choice."""

    changes: dict[str, str]
    saved: Usage
    # Of the workload's pod-hours.
    share: float
    # In the model, with the present settings and with these.
    overload_share_before: float
    overload_share_after: float
    manifest: str | None
    how_to_apply: str


class WorkloadAssessment(Struct, kw_only=True):
    workload: str
    kind: Kind
    verdict: str
    trust: Trust = "unchecked"
    settings: dict[str, str] = {}
    # What was recorded, over the whole range and over its later days.
    cost: Usage
    later_cost: Usage
    # Prometheus has no count of its pods for so long, and no figure counts that time.
    # If not, its costs are unknown, and stand as 0.
    was_read: bool = True
    seconds_missing: float = 0.0
    # Under its latest settings. Null where those, or its load, are not known.
    at_maximum_s: float | None = None
    overloaded_s: float | None = None
    overload_share: float | None = None
    # How far the model's pod-hours are off, and how far its count differs on average, as shares of the record.
    model_error: float | None = None
    model_deviation: float | None = None
    saving: Saving | None = None
    notes: list[str] = []


class Chart(NamedTuple):
    """The mean count of pods in each of `CHART_POINTS` equal parts of the range."""

    recorded: Floats
    model: Floats | None = None
    # The record, less what the model saves. NaN before the split.
    proposed: Floats | None = None


def unread(subject: Subject, cause: str) -> tuple[WorkloadAssessment, Chart]:
    verdict = f"It could not be read, and is in no total: {cause}."
    found = WorkloadAssessment(
        workload=subject.workload, kind=subject.kind, verdict=verdict, was_read=False, cost=Usage(), later_cost=Usage()
    )
    return found, Chart(np.full(CHART_POINTS, np.nan))


def assess_workload(history: History, plan: Plan) -> tuple[WorkloadAssessment, Chart]:
    grid, subject, settings = plan.grid, history.subject, history.settings
    is_later = grid.edges[:-1] >= plan.split
    first, last = np.flatnonzero(~np.isnan(history.replicas))[[0, -1]]
    is_gone = grid.until - grid.edges[last + 1] > _GONE_S
    found = WorkloadAssessment(
        workload=subject.workload,
        kind=subject.kind,
        verdict=f"It cannot be modelled: {history.obstacle}.",
        cost=_usage(history, np.ones(grid.size, dtype=bool), plan),
        later_cost=_usage(history, is_later, plan),
        seconds_missing=float(np.isnan(history.replicas[first : last + 1]).sum() * grid.step_s),
        notes=history.notes,
    )
    chart = Chart(_means(history.replicas))
    if found.seconds_missing:
        found.notes.append(
            f"Prometheus has no count of its pods for {units.span(found.seconds_missing)}. That is left out."
        )
    if is_gone or grid.edges[first] - grid.since > _GONE_S:
        found.notes.append(
            f"It is on record only from {units.moment(grid.edges[first])} to {units.moment(grid.edges[last + 1])}."
        )
    if is_gone:
        found.verdict = "It is no longer on record, so nothing is proposed for it."
    if settings is None:
        return found, chart
    found.settings = written(settings)
    _describe_bounds(found, history, grid)
    if history.obstacle or is_gone:
        return found, chart

    start_s = next(each for each in (plan.pod_start_s, history.pod_start_s, POD_START_S) if each is not None)
    if plan.pod_start_s is None:
        basis = "as is assumed" if history.pod_start_s is None else "the median on record"
        found.notes.append(f"A pod starts in {units.span(start_s)}, {basis}.")
    model = Model(history, settings, grid, start_s)
    _describe_load(found, model, grid)
    if min(model.known_s(0, plan.split), model.known_s(plan.split, grid.until)) < SHORTEST_PART_S:
        found.verdict = (
            f"Too little is on record to tell: that takes {units.span(SHORTEST_PART_S)} of its present settings and "
            f"load before {units.moment(plan.split)}, and as much after."
        )
        return found, chart
    present = model.run(settings, grid.until)
    chart = chart._replace(model=_means(_counts(present, model, grid)))
    if _check(found, model, present, plan):
        proposed = _find_saving(found, model, present, plan)
        if proposed:
            fewer = _counts(present, model, grid) - _counts(proposed, model, grid)
            chart = chart._replace(proposed=_means(np.where(is_later, history.replicas - np.nan_to_num(fewer), np.nan)))
    return found, chart


def _usage(history: History, steps: "np.typing.NDArray[np.bool_]", plan: Plan) -> Usage:
    hours = np.where(steps, np.nan_to_num(history.replicas), 0) * plan.grid.step_s / 3600
    cpu, memory, gpu = (
        float(hours @ history.requests[name]) if history.requests else None for name in ("cpu", "memory", "gpu")
    )
    return Usage(float(hours.sum()), cpu, memory and memory / GIB, gpu).priced(plan.prices).rounded()


def _describe_bounds(found: WorkloadAssessment, history: History, grid: Grid) -> None:
    settings, replicas = history.settings, history.replicas[history.settled_from :]
    if history.settled_from:
        since = units.moment(grid.edges[history.settled_from])
        found.notes.append(f"Its present settings date from about {since}. Only its cost counts the time before.")
    if settings and settings.max_scale:
        found.at_maximum_s = float((replicas >= settings.max_scale).sum() * grid.step_s)
    at_minimum = (
        np.mean(replicas[~np.isnan(replicas)] <= settings.min_scale) if settings and np.any(replicas > 0) else 0
    )
    if settings and settings.min_scale > 2 and at_minimum > 0.5:
        found.notes.append(
            f"It is at its minimum of {settings.min_scale} pods for {at_minimum:.0%} of the time. "
            "That is left as it is, since it may have a reason that the load does not show."
        )


def _describe_load(found: WorkloadAssessment, model: Model, grid: Grid) -> None:
    history = model.history
    lacking = ~model.known[history.settled_from :] & ~np.isnan(history.replicas[history.settled_from :])
    if lacking.any():
        found.notes.append(
            f"Its load, or that of some of its pods, is missing for {units.span(lacking.sum() * grid.step_s)}. "
            "The model holds its count then, and nothing counts as saved."
        )
    pairs = zip(model.present.all_signals, history.loads, strict=True)
    # Time above a mere target is no overload.
    has_capacity = [load.is_measured for signal, load in pairs if signal.kind != "memory"]
    if model.known.any() and has_capacity and all(has_capacity):
        overload = model.figures(model.recorded, 0, grid.until).overload
        found.overloaded_s, found.overload_share = overload.seconds, round(overload.share, 6)


def _check(found: WorkloadAssessment, model: Model, present: Run, plan: Plan) -> bool:
    """Errors in the two parts must not cancel out, so the worse counts."""
    earlier, later = model.fit(present, 0, plan.split), model.fit(present, plan.split, plan.grid.until)
    fit = Fit(max(earlier.error, later.error, key=abs), max(earlier.deviation, later.deviation))
    found.trust, found.model_error, found.model_deviation = fit.trust, round(fit.error, 4), round(fit.deviation, 4)
    if fit.trust == "off":
        unknown = "its behavior" if model.present.hpa else "its other annotations"
        found.verdict = (
            f"No saving is claimed, as the model does not fit its record: the pod-hours are off by {fit.error:+.0%}, "
            f"and the count by {fit.deviation:.0%} on average. Prometheus does not show {unknown}, short bursts, or "
            "what else sets its count."
        )
        return False
    for signal in model.present.all_signals:
        if signal.metric_name:
            found.trust = "rough"
            found.notes.append(
                f"{signal.metric_name} is replayed as it was. If it is a backlog, other pods would change it."
            )
    return True


def _find_saving(found: WorkloadAssessment, model: Model, present: Run, plan: Plan) -> Run | None:
    grid, split = plan.grid, plan.split
    changes = search.best(model, model.figures(present, 0, split), grid.step_s, split)
    if not changes:
        found.verdict = _NOTHING_FOUND
        return None
    settings = with_changes(model.present, changes)
    proposed = model.run(settings, grid.until)
    before, after = (model.figures(run, split, grid.until) for run in (present, proposed))
    # Pods that the model has beyond the record are its error, and no saving.
    baseline = min(before.pod_seconds, model.figures(model.recorded, split, grid.until).pod_seconds)
    share = 1 - after.pod_seconds / baseline if baseline else 0.0
    pairs = units.listed([_CHANGES.get(key, "a CPU target of {}").format(text) for key, text in changes.items()])
    if not search.is_safe(after, before):
        found.verdict = f"No saving is claimed: {pairs} won on the earlier days, but would overload it on the later."
    elif share < LEAST_SAVING / 10:
        found.verdict = _NOTHING_FOUND
    elif share < max(LEAST_SAVING, abs(found.model_error or 0)):
        found.verdict = (
            f"No saving is claimed: the best settings take {share:.1%} less, which is too little to be sure of."
        )
    else:
        cost = _usage(model.history, model.known & (grid.edges[:-1] >= split), plan)
        overloads = round(before.overload.share, 6), round(after.overload.share, 6)
        steps = instructions(model.history.subject, settings, changes)
        saved = cost.times(share).rounded()
        share = saved.pod_hours / found.later_cost.pod_hours
        found.saving = Saving(changes, saved, round(share, 4), *overloads, *steps)
        found.verdict = f"With {pairs} it would have taken {share:.0%} fewer pod-hours on the later days."
        if model.history.subject.kind == "Knative revision":
            found.trust = "rough"
            found.verdict += " That holds only if its target utilization is Knative's 70 % now, which no record shows."
        return proposed
    return None


def _counts(run: Run, model: Model, grid: Grid) -> Floats:
    return np.where(model.known, run.ordered.at(grid.edges[1:] - 0.001), np.nan)


def _means(values: Floats) -> Floats:
    """A part of which most is unknown is NaN."""
    bounds = np.linspace(0, len(values), CHART_POINTS, endpoint=False).astype(int)
    sums, known, sizes = (
        np.add.reduceat(each, bounds) for each in (np.nan_to_num(values), 1.0 - np.isnan(values), np.ones(len(values)))
    )
    return np.where(2 * known > sizes, sums / np.maximum(known, 1), np.nan)

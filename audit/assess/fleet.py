"""Assesses every workload that Prometheus has on record, on all cores, and adds them up."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from tidebook.audit import units
from tidebook.audit.assess import search
from tidebook.audit.assess.workload import Chart, Plan, WorkloadAssessment, assess_workload, unread
from tidebook.audit.cost.usage import Prices, Usage, total
from tidebook.audit.workers import Progress, in_parallel
from tidebook.domain.errors import BadInput
from tidebook.infra.monitoring import fleet as monitoring
from tidebook.infra.monitoring.history import Grid, History, Subject
from tidebook.infra.monitoring.ranges import connect
from tidebook.infra.signals.reading import NoData
from tidebook.infra.signals.sources import PrometheusSource

DAY_S = 86400
# A range is read in whole minutes, and in no more steps than this unless the user asks for shorter ones.
_USUAL_STEPS = 21_600
_MOST_STEPS = 200_000


class Totals(Struct):
    workloads: int
    # What was recorded, over the whole range and over its later days.
    cost: Usage
    later_cost: Usage
    # An estimate, for the later days, and its share of their pod-hours.
    saved: Usage
    saved_share: float
    with_saving: int
    # How many workloads have each degree of `trust`.
    trust: dict[str, int]


class Assessment(Struct):
    since: float
    # Settings were chosen on the time before it, and savings measured on the time after.
    split: float
    until: float
    step_s: int
    prices: Prices
    total: Totals
    # The largest saving first, and then the largest cost.
    workloads: list[WorkloadAssessment]
    notes: list[str]
    assumptions: list[str]


class Assessed(NamedTuple):
    assessment: Assessment
    # In the order of its workloads.
    charts: list[Chart]


def grid_of(since: float, until: float, step_s: float | None) -> Grid:
    step = round(step_s or 60 * max(1, math.ceil(round((until - since) / 60) / _USUAL_STEPS)))
    size = round((until - since) / max(1, step))
    if not 15 <= step <= 3600 or size > _MOST_STEPS:
        raise BadInput(
            f"That range would have {size:,} steps of {step} s. It may have {_MOST_STEPS:,}, of 15 s to 1 h."
        )
    if size < 10:
        raise BadInput(
            f"That range is only {units.span(until - since)} long. Give an earlier --from, such as '30d ago'."
        )
    return Grid(int(until) // step * step - size * step, step, size)


def plan_of(grid: Grid, prices: Prices, pod_start_s: float | None) -> Plan:
    """The later part is the last third, in whole days."""
    later_s = DAY_S * max(1, round((grid.until - grid.since) / DAY_S / 3))
    return Plan(grid, max(grid.since, grid.until - later_s // grid.step_s * grid.step_s), prices, pod_start_s)


def assess(
    source: PrometheusSource,
    asked: Grid,
    selector: str = "",
    namespaces: Sequence[str] = (),
    prices: Prices | None = None,
    pod_start_s: float | None = None,
    jobs: int | None = None,
    progress: Progress = lambda _: None,
) -> Assessed:
    try:
        with connect(source, asked, selector) as ranges:
            subjects, grid = monitoring.find(ranges), monitoring.on_record(ranges)
    except NoData as error:
        raise BadInput(f"{error}.") from None
    if grid is None or not subjects:
        raise BadInput(
            f"Prometheus has no HPA, ScaledObject or Knative revision from {units.moment(asked.since)} to "
            f"{units.moment(asked.until)}. It must scrape kube-state-metrics, or Knative's autoscaler."
        )
    if absent := set(namespaces) - {subject.namespace for subject in subjects}:
        raise BadInput(f"Prometheus has no HPA, ScaledObject or Knative revision in the namespace {min(absent)!r}.")
    subjects = [subject for subject in subjects if not namespaces or subject.namespace in namespaces]
    plan = plan_of(grid, prices or {}, pod_start_s)
    assessed = assess_all(subjects, partial(_read, source, grid, selector), plan, jobs, progress)
    if grid != asked:
        lacking = units.span(asked.step_s * (asked.size - grid.size))
        assessed.assessment.notes.insert(0, f"Prometheus has nothing for {lacking} at the ends of the range asked for.")
    return assessed


def _read(source: PrometheusSource, grid: Grid, selector: str, subject: Subject) -> History | None:
    with connect(source, grid, selector) as ranges:
        return monitoring.read(ranges, subject)


def _assess(
    read: Callable[[Subject], History | None], plan: Plan, subject: Subject
) -> tuple[WorkloadAssessment, Chart] | None:
    try:
        history = read(subject)
    except NoData as error:
        return unread(subject, str(error))
    return assess_workload(history, plan) if history and (history.replicas > 0).any() else None


def assess_all(
    subjects: Sequence[Subject],
    read: Callable[[Subject], History | None],
    plan: Plan,
    jobs: int | None,
    progress: Progress,
) -> Assessed:
    results = []
    for result in in_parallel(partial(_assess, read, plan), subjects, jobs):
        progress(1 / len(subjects))
        results += [result] if result else []

    def size(usage: Usage) -> tuple[float, float]:
        return usage.money or 0.0, usage.pod_hours

    results.sort(
        key=lambda each: (size(each[0].saving.saved if each[0].saving else Usage()), size(each[0].cost)), reverse=True
    )
    workloads = [workload for workload, _ in results]
    if workloads and not any(workload.cost.pod_hours for workload in workloads):
        raise BadInput(f"No workload could be read. Of {workloads[0].workload}: {workloads[0].verdict}")
    later = total(workload.later_cost for workload in workloads).rounded()
    savings = [workload.saving.saved for workload in workloads if workload.saving]
    saved = total([later.times(0), *savings]).rounded()
    totals = Totals(
        workloads=len(workloads),
        cost=total(workload.cost for workload in workloads).rounded(),
        later_cost=later,
        saved=saved,
        saved_share=round(saved.pod_hours / (later.pod_hours or 1), 4),
        with_saving=len(savings),
        trust=dict.fromkeys(("good", "rough", "off", "unchecked"), 0) | Counter(each.trust for each in workloads),
    )
    grid = plan.grid
    notes = _notes(workloads, len(subjects) - len(workloads))
    assessment = Assessment(
        grid.since, plan.split, grid.until, grid.step_s, plan.prices, totals, workloads, notes, _assumptions(plan)
    )
    return Assessed(assessment, [chart for _, chart in results])


def _notes(workloads: Sequence[WorkloadAssessment], without_pods: int) -> list[str]:
    counts = {
        "Workloads that could not be read, and are in no total": sum(not each.cost.pod_hours for each in workloads),
        "Workloads with a gap in their record, which counts as neither cost nor saving": sum(
            bool(each.seconds_missing) for each in workloads
        ),
        "Workloads whose pods' requests are not known, and which count only in pod-hours": sum(
            each.cost.cpu_hours is None and each.cost.pod_hours > 0 for each in workloads
        ),
        "Workloads that had no pod at any step, and are not listed": without_pods,
    }
    return [f"{text}: {count:,}." for text, count in counts.items() if count]


def _assumptions(plan: Plan) -> list[str]:
    step = units.span(plan.grid.step_s)
    return [
        "Cost is what the pods requested, while they were ordered. Fewer pods save money only if nodes go too.",
        f"Load is level within each step of {step}. Shorter bursts, and their overload, do not show.",
        "A pod's capacity is its CPU request, or Knative's target before a utilization of 70 %. For any other "
        "metric it is the present target. Latency and errors are not known, and no pod of the model slows down.",
        f"Other settings may overload {search.MORE_OVERLOAD:.1%} more of the load, and aim at no more than "
        f"{search.HIGHEST_PERCENTAGE} % of a pod's capacity, or keep an overload-budget at "
        f"{search.BUDGET_PERCENTAGE} %. Minimums and maximums stay as they are.",
        "Prometheus has neither an HPA's behavior nor a revision's annotations, so the defaults are assumed. "
        "The check against the recorded counts shows only those differences that move the count.",
        "A pod that is throttled shows no demand above its CPU limit. So 95 % of its request counts as overload.",
    ]

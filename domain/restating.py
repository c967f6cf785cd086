"""Turns a state back into the reports that it was built from, all dated now.

After the clock has been set, a stream drops its state and is given these. So it keeps what it knew of its workload,
and none of the wrong times.
"""

from msgspec.structs import asdict, replace

from tidebook.domain.autoscaler.state import Autoscaler
from tidebook.domain.hpa.state import RecordedHpa
from tidebook.domain.observations import MAX_SKEW_S, Declaration, ScrapeReport
from tidebook.domain.pool.observations import FunctionReport, PoolDeclaration, PoolPodReport
from tidebook.domain.pool.state import Pool
from tidebook.domain.stream import AnyMessage


def restate(name: str, state: Autoscaler | Pool | RecordedHpa, now: float) -> list[AnyMessage]:
    # Whatever is sent from now on must count as newer, even from a clock that is a little slow.
    at = now - MAX_SKEW_S
    if isinstance(state, RecordedHpa):
        reports = [replace(report, at=at) for report in (state.pods_report, state.report) if report]
        return [Declaration(workload=name, at=at, **asdict(state.config)), *reports]
    return _of_pool(name, state, at) if isinstance(state, Pool) else _of_autoscaler(name, state, at)


def _of_autoscaler(name: str, state: Autoscaler, at: float) -> list[AnyMessage]:
    reports: list[AnyMessage] = [Declaration(workload=name, at=at, **asdict(state.config))]
    if state.overrides.report:
        reports.append(replace(state.overrides.report, at=at))
    if report := state.target.report:
        if report.fence < state.fence and state.config.executor != "shadow":
            # An order is on its way, and must not be undone.
            report = replace(report, replicas=state.replicas, fence=state.fence)
        reports.append(replace(report, at=at, established=state.status.initialized))
    if scrapes := state.evidence.scrapes:
        reports.append(ScrapeReport(workload=name, at=at, **asdict(scrapes)))
    return reports


def _of_pool(name: str, pool: Pool, at: float) -> list[AnyMessage]:
    reports: list[AnyMessage] = [PoolDeclaration(workload=name, at=at, **asdict(pool.config))]
    for function_name, function in pool.functions.items():
        reports.append(FunctionReport(workload=name, at=at, name=function_name, function=function))
    if pool.deployment.report:
        reports.append(replace(pool.deployment.report, at=at))
    for pod_name, pod in pool.pods.items():
        if pod.view:
            reports.append(PoolPodReport(workload=name, at=at, pod=pod_name, view=pod.view))
    return reports

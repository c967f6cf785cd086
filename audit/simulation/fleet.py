"""Simulates each workload of a trace, on all cores."""

import math
from collections.abc import Mapping
from functools import partial

from msgspec import Struct

from tidebook.audit.simulation.loop import POD_START_S, Simulation
from tidebook.audit.simulation.outcome import Outcome, total
from tidebook.audit.simulation.rates import flow
from tidebook.audit.simulation.rates.loop import RateSimulation
from tidebook.audit.simulation.steps import Overload, offered, overload, pods_of
from tidebook.audit.units import plural
from tidebook.audit.workers import Progress, in_parallel
from tidebook.domain.autoscaler.registry import policy_named
from tidebook.domain.autoscaler.settings import Settings
from tidebook.infra.traces.trace import RateTrace, Requests, Trace, WorkloadTrace


class Brief(Struct):
    requests: int
    cold_starts: int
    pod_starts: int
    pod_seconds: float
    overload_share: float


class SimulationReport(Struct):
    format: str
    since: float
    until: float
    settings: dict[str, str]
    seed: int
    workloads: int
    requests: int
    cold_starts: int
    refused: int
    pod_starts: int
    pod_seconds: float
    idle_pod_seconds: float
    scale_changes: int
    waiting_s: float
    wait_p50_s: float
    wait_p99_s: float
    # The share of the load that was above the ready pods' capacity. A pod's is its `target`, before utilization.
    overload_share: float
    assumptions: list[str]
    by_workload: dict[str, Brief]


def simulate(
    trace: Trace,
    settings: Settings,
    seed: int = 1,
    pod_start_s: float = POD_START_S,
    jobs: int | None = None,
    progress: Progress = lambda _: None,
) -> dict[str, Outcome]:
    """A workload's outcome depends on the seed and its own name, never on the other workloads."""
    policy_named(settings.policy)
    # The largest first, so that no core is left with one at the end.
    loads = sorted(trace.loads, key=lambda load: -load.size)
    work = partial(_simulate, settings, trace.start, trace.end, seed, pod_start_s)
    total_effort = sum(map(_effort, loads))
    outcomes = {}
    for load, outcome in zip(loads, in_parallel(work, loads, jobs), strict=True):
        outcomes[load.name] = outcome
        progress(_effort(load) / total_effort)
    return dict(sorted(outcomes.items()))


def report(
    trace: Trace, settings: Settings, seed: int, pod_start_s: float, outcomes: Mapping[str, Outcome]
) -> SimulationReport:
    whole = total(outcomes.values())
    slots = settings.container_concurrency
    capacity = plural(slots, "request") if slots else "any number of requests"
    assumptions = [
        *trace.assumptions,
        f"A pod is ready {pod_start_s:g} s after it is ordered, and serves {capacity} at once without slowing down.",
        "Each workload starts with no pod, and runs on past the trace's end until its pods have gone.",
        "A gateway measures the load each second. Messages and commands take no time.",
        *flow.assumptions(trace.loads, settings.policy),
    ]
    return SimulationReport(
        format=trace.format,
        since=trace.start,
        until=trace.end,
        settings={"policy": settings.policy} | settings.given,
        seed=seed,
        workloads=len(outcomes),
        requests=whole.requests,
        cold_starts=whole.cold_starts,
        refused=whole.refused,
        pod_starts=whole.pod_starts,
        pod_seconds=round(whole.pod_seconds, 1),
        idle_pod_seconds=round(abs(whole.idle_pod_seconds), 1),
        scale_changes=whole.scale_changes,
        waiting_s=round(whole.waiting_s, 1),
        wait_p50_s=round(whole.wait_at(50), 3),
        wait_p99_s=round(whole.wait_at(99), 3),
        overload_share=_overload_share(whole),
        assumptions=assumptions,
        by_workload={
            name: Brief(of.requests, of.cold_starts, of.pod_starts, round(of.pod_seconds, 1), _overload_share(of))
            for name, of in outcomes.items()
        },
    )


def _overload_share(outcome: Outcome) -> float:
    return round(Overload(outcome.load, outcome.excess).share, 6)


def add_overload(outcome: Outcome, simulation: Simulation, requests: Requests, settings: Settings) -> Outcome:
    """Call it once the simulation is over."""
    _, ready = pods_of(simulation.counts, math.inf)
    outcome.load, outcome.excess, _ = overload(offered(requests, settings.metric), ready, settings.total)
    return outcome


def _effort(load: WorkloadTrace | RateTrace) -> float:
    if isinstance(load, RateTrace):
        return len(load.rates)
    # Requests that come close together share their samples and their pod.
    return float(1 + load.size**0.5)


def _simulate(
    settings: Settings, start: float, end: float, seed: int, pod_start_s: float, load: WorkloadTrace | RateTrace
) -> Outcome:
    if isinstance(load, RateTrace):
        requests_flow = flow.flow_of(load, seed, settings.stable_window)
        return RateSimulation(load.name, requests_flow, settings, pod_start_s).finish()
    requests = load.requests(seed)
    simulation = Simulation(load.name, requests, settings, start, pod_start_s)
    return add_overload(simulation.finish(end), simulation, requests, settings)

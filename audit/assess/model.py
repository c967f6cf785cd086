"""Runs settings on a workload's recorded load, and sets the result beside the pods that it really had."""

from typing import Literal, NamedTuple

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from tidebook.audit.simulation.rates.flow import Flow
from tidebook.audit.simulation.rates.hpa import simulate_hpa
from tidebook.audit.simulation.rates.loop import RateSimulation
from tidebook.audit.simulation.steps import Overload, Steps, aligned, overload, pods_of
from tidebook.domain.autoscaler.settings import Settings
from tidebook.infra.monitoring.history import Grid, History, filled

Trust = Literal["good", "rough", "off", "unchecked"]
# The most that its pod-hours may be off, and the most that its count may differ on average, as shares of the record.
LIMITS: dict[Trust, tuple[float, float]] = {"good": (0.05, 0.1), "rough": (0.1, 0.2)}

# A pod that is held at its CPU limit shows no use above that, so it counts as overloaded from just below.
_FULL = {"cpu": 0.95}


class Run(NamedTuple):
    ordered: Steps
    ready: Steps


class Figures(NamedTuple):
    pod_seconds: float
    overload: Overload
    # How often it went from no pod to some.
    wakes: int


class Fit(NamedTuple):
    error: float
    deviation: float

    @property
    def trust(self) -> Trust:
        fitting = (
            trust for trust, (error, off) in LIMITS.items() if abs(self.error) <= error and self.deviation <= off
        )
        return next(fitting, "off")


class Model:
    """It knows only the steps under the latest settings that have a count and a value of every signal."""

    def __init__(self, history: History, present: Settings, grid: Grid, pod_start_s: float) -> None:
        self.history, self.present, self._pod_start_s = history, present, pod_start_s
        self._edges = edges = grid.edges
        self.known = ~np.isnan(sum((load.values for load in history.loads), history.replicas))
        self.known[: history.settled_from] = False
        self._first = int(self.known.argmax())
        self._loads = [np.where(self.known, load.values, np.nan) for load in history.loads]
        self._known = Steps(edges, np.where(self.known, 1.0, np.nan))
        self.recorded = Run(Steps(edges, history.replicas), Steps(edges, history.ready))

    def known_s(self, since: float, until: float) -> float:
        return float(aligned(since, until, self._known)[0].sum())

    def run(self, settings: Settings, until: float) -> Run:
        last = int(np.searchsorted(self._edges, until))
        edges, loads = self._edges[self._first : last + 1], [load[self._first : last] for load in self._loads]
        pods = int(filled(self.history.replicas)[self._first])
        if settings.hpa:
            counts = simulate_hpa(settings, edges, loads, self._pod_start_s, pods)
        else:
            (signal,) = settings.all_signals
            own = settings.for_signal(signal)
            # As a rate, the load is known to hold no queue.
            alone = replace(own, signals=UNSET, metric="rps", max_scale_down_rate=settings.max_scale_down_rate)
            flow = Flow(edges, loads[0], loads[0])
            simulation = RateSimulation(
                self.history.subject.workload, flow, alone, self._pod_start_s, pods, queues=False
            )
            simulation.advance(until)
            counts = simulation.pods.counts
        return Run(*pods_of(counts, until))

    def figures(self, run: Run, since: float, until: float) -> Figures:
        lengths, _, pods = aligned(since, until, self._known, run.ordered)
        # More pods do not relieve a pod's memory.
        overloads = [
            overload(Steps(self._edges, values), run.ready, load.capacity * _FULL.get(signal.kind, 1), since, until)
            for signal, load, values in zip(self.present.all_signals, self.history.loads, self._loads, strict=True)
            if signal.kind != "memory"
        ]
        worst = max(overloads, key=lambda each: each.share, default=Overload())
        return Figures(float(lengths @ pods), worst, int(((pods[:-1] == 0) & (pods[1:] > 0)).sum()))

    def fit(self, run: Run, since: float, until: float) -> Fit:
        """The record has the count only at the end of each step, so the run's is taken there too."""
        ends = self._edges[1:]
        chosen = self.known & (ends > since) & (ends <= until)
        recorded, modelled = self.history.replicas[chosen], run.ordered.at(ends[chosen] - 0.001)
        scale = recorded.sum() or 1.0
        return Fit(float((modelled - recorded).sum() / scale), float(abs(modelled - recorded).sum() / scale))

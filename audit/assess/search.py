"""Looks for the settings with the fewest pod-hours that overload a workload hardly more than its own do."""

from bisect import bisect_left
from functools import cache

from tidebook.audit.assess.model import Figures, Model
from tidebook.audit.simulation.changes import signal_key, with_changes
from tidebook.domain.autoscaler.signal import Signal

# So much more of the load may be above the ready pods' capacity.
MORE_OVERLOAD = 0.001
# Pods slow down well before they are full, and a step's mean hides its peaks. So no target is above this percentage.
HIGHEST_PERCENTAGE = 80
_PERCENTAGE_STEP = 5
_SHORTEST_DELAY_S = 60
# The load may be above this percentage of the pods' capacity for this share of the time.
BUDGET_PERCENTAGE, _BUDGET = 90, "0.5%"
# Another autoscaler is offered only if it saves this share more than the present one can.
_WORTH_A_MOVE = 0.05

Changes = dict[str, str]


def is_safe(candidate: Figures, present: Figures) -> bool:
    no_more_wakes = candidate.wakes <= present.wakes * 1.02
    return no_more_wakes and candidate.overload.share <= present.overload.share + MORE_OVERLOAD


def best(model: Model, present: Figures, step_s: float, split: float) -> Changes:
    """It sees nothing after `split`. Empty if nothing is better."""

    @cache
    def pod_seconds(*changes: tuple[str, str]) -> float | None:
        """None for settings that are not safe."""
        figures = model.figures(model.run(with_changes(model.present, dict(changes)), split), 0, split)
        return figures.pod_seconds if is_safe(figures, present) else None

    # Overload grows with the target, so the highest safe one is found by halving.
    targets = _higher_targets(model)
    safe = bisect_left(targets, True, key=lambda target: pod_seconds(target) is None)
    chosen = targets[safe - 1 : safe] if safe else []
    least = pod_seconds(*chosen) if chosen else present.pod_seconds
    # The record cannot show a dip that is shorter than its steps.
    delay_s = max(_SHORTEST_DELAY_S, step_s)
    # If the record has fewer pods than the model, the real window may be shorter already.
    is_longer = (
        model.present.scale_down_delay > delay_s
        and model.figures(model.recorded, 0, split).pod_seconds > 0.99 * present.pod_seconds
    )
    if model.present.hpa and is_longer and least:
        sooner = [*chosen, ("scale-down-delay", f"{delay_s:g}s")]
        if (pod_seconds(*sooner) or least) < 0.99 * least:
            chosen, least = sooner, pod_seconds(*sooner)
    # Learning the headroom pays where the load is too jumpy for the highest target.
    if safe < len(targets) and least:
        learning = _learning(model)
        if learning and (pod_seconds(*learning) or least) < (1 - _WORTH_A_MOVE) * least:
            chosen = learning
    return dict(chosen)


def _learning(model: Model) -> list[tuple[str, str]]:
    """Tidebook's own policy, for a workload that has one signal."""
    if len(model.present.all_signals) > 1 or model.history.subject.target[0] not in ("Deployment", "StatefulSet"):
        return []
    (signal,), (load,) = model.present.all_signals, model.history.loads
    if signal.from_settings:
        capacity = "target", f"{load.capacity * BUDGET_PERCENTAGE / 100:.6g}"
    else:
        capacity = signal_key(signal.name, "target"), _written(signal, load.capacity, BUDGET_PERCENTAGE)
    return [("policy", "adaptive"), ("overload-budget", _BUDGET), capacity]


def _written(signal: Signal, capacity: float, percentage: int) -> str:
    return f"{percentage}%" if signal.percent else f"{round(10 * percentage * capacity)}m"


def _higher_targets(model: Model) -> list[tuple[str, str]]:
    """From the lowest up. Only a signal whose capacity is known has any."""
    for signal, load in zip(model.present.all_signals, model.history.loads, strict=True):
        if load.is_measured and signal.kind != "memory":
            present = 100 * signal.target / load.capacity
            shares = [share for share in range(0, HIGHEST_PERCENTAGE + 1, _PERCENTAGE_STEP) if share > present + 1]
            if signal.from_settings:
                return [("target-utilization-percentage", str(share)) for share in shares]
            return [(signal_key(signal.name, "target"), _written(signal, load.capacity, share)) for share in shares]
    return []

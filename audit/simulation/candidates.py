"""The settings that `tune` tries."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from msgspec.structs import replace

from tidebook.audit.simulation.changes import signal_key, with_changes
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.autoscaler.signal import Signal
from tidebook.domain.errors import BadInput

_TARGET_FACTORS = 0.25, 0.5, 0.75, 1.5, 2, 4
_HPA_FACTORS = 0.7, 0.85, 1.15


def distinct(present: Settings) -> list[tuple[dict[str, str], Settings]]:
    """The present settings first. Each candidate keeps only the changes that make a difference."""

    def resolved(changes: Mapping[str, str]) -> Settings:
        return replace(with_changes(present, changes), given={})

    found: list[tuple[dict[str, str], Settings]] = [({}, resolved({}))]
    for changes in _of_hpa(present) if present.hpa else (*_of_settings(present), *_of_signals(present)):
        # A candidate that conflicts with the other settings is skipped.
        with suppress(BadInput):
            settings = resolved(changes)
            for key in list(changes):
                fewer = {name: changes[name] for name in changes if name != key}
                with suppress(BadInput):
                    changes = fewer if resolved(fewer) == settings else changes
            if all(settings != other for _, other in found):
                found.append((changes, settings))
    return found


def _of_settings(present: Settings) -> Iterator[dict[str, str]]:
    """What a pod can take is a fact about the workload, so `target` and `container-concurrency` are left alone."""
    plain = {
        "policy": "standard",
        "overload-budget": "0%",
        "window": "60s",
        "scale-down-delay": "0s",
        "scale-to-zero-pod-retention-period": "0s",
    }
    # A floor of several pods is taken to be there for a reason that the load does not show. And if all of a worker's
    # signals are from its pods, nothing could wake it.
    can_wake = not all(signal.from_pods for signal in present.all_signals)
    if present.min_scale <= 1 and can_wake:
        plain["min-scale"] = "0"
        yield plain | {"min-scale": "1"}
    if present.serves:
        yield plain | {"policy": "knative"}
    for window in "6s", "15s", "30s", "60s", "2m", "5m":
        yield plain | {"window": window}
    for period in "2m", "5m", "15m", "1h":
        yield plain | {"scale-to-zero-pod-retention-period": period}
    for delay in "1m", "5m":
        yield plain | {"scale-down-delay": delay}
    for cost in ("15s", "30s", "1m", "2m", "5m", "15m", "1h") if present.serves else ():
        yield plain | {"policy": "adaptive", "cold-start-cost": cost}
    learnt = {"target-utilization-percentage": "100"} if any(each.from_settings for each in present.all_signals) else {}
    for budget in "0.5%", "2%":
        yield {"policy": "adaptive", "overload-budget": budget} | learnt
    if present.serves:
        yield {"allow-for-start-time": "true"}
        yield {"allow-for-start-time": "false"}
    for threshold in "120", "200", "400":
        yield {"panic-threshold-percentage": threshold}
    # Without a limit on slots, the model would show no price for fuller pods.
    if present.container_concurrency and any(signal.from_settings for signal in present.all_signals):
        for share in "50", "70", "85", "100":
            yield {"target-utilization-percentage": share}


def _of_hpa(present: Settings) -> Iterator[dict[str, str]]:
    """Only what an HPA has too, so that its owner can apply the result. Its bounds are taken to have their reasons."""
    delays = [{}, *({"scale-down-delay": delay} for delay in ("30s", "1m", "2m", "5m", "10m"))]
    yield from delays
    for signal in present.all_signals:
        if not signal.in_requests and signal.kind != "memory":
            for factor in _HPA_FACTORS:
                target = round(factor * signal.target) if signal.percent else factor * signal.target
                yield from (
                    {signal_key(signal.name, "target"): _written(signal, target)} | delay for delay in delays[:3]
                )
    if not present.min_scale:
        yield from ({"cooldown-period": period} for period in ("30s", "1m", "2m", "5m", "15m"))


def _of_signals(present: Settings) -> Iterator[dict[str, str]]:
    """One target at a time. A lower one often pays only with a shorter window, which lets its pods go sooner."""
    shorter = f"{max(6, present.stable_window // 4)}s"
    for signal in present.all_signals:
        # The model shows no price for fuller pods in requests or memory.
        if not signal.in_requests and signal.kind != "memory":
            for factor in _TARGET_FACTORS:
                changes = {signal_key(signal.name, "target"): _written(signal, factor * signal.target)}
                yield changes
                yield changes | {"window": shorter}


def _written(signal: Signal, target: float) -> str:
    """A target to three digits, as a manifest has it."""
    target = float(f"{target:.3g}")
    if signal.percent:
        return f"{target:g}%"
    return f"{round(1000 * target)}m" if signal.kind == "cpu" else f"{target:.15g}"

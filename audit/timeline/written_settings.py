"""The settings of a workload that have an effect on it, as KEY=VALUE in a what-if would give them."""

from tidebook.audit.simulation.changes import signal_key
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.autoscaler.signal import Signal
from tidebook.domain.autoscaler.signal_keys import given_in_effect


def written(settings: Settings) -> dict[str, str]:
    named = [signal for signal in settings.all_signals if not signal.from_settings and signal.kind != "requests"]
    return given_in_effect(settings) | {signal_key(signal.name, "target"): _target(signal) for signal in named}


def _target(signal: Signal) -> str:
    if signal.percent:
        return f"{signal.target:.15g}%"
    if signal.kind == "cpu":
        return f"{signal.target * 1000:.12g}m"
    if signal.kind == "memory" and signal.target % 2**20 == 0:
        return f"{signal.target / 2**20:.15g}Mi"
    return f"{signal.target:.16g}"

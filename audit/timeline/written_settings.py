"""The settings of a workload that have an effect on it, as KEY=VALUE in a what-if would give them."""

from tidebook.audit.simulation.changes import signal_key
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.autoscaler.signal import Signal
from tidebook.domain.autoscaler.signal_keys import METRIC_KEYS

# The defaults of `tidebook.yaml` reach every workload, even one to which they mean nothing.
_OF_TARGET = METRIC_KEYS | {
    "container-concurrency-target-default",
    "container-concurrency-target-percentage",
    "requests-per-second-target-default",
}
_OF_REQUESTS = {
    *("queue-timeout", "queue-depth", "response-start-timeout", "response-idle-timeout", "request-timeout"),
    *("container-concurrency", "target-burst-capacity", "activator-capacity", "trust-idle-gateway"),
    "scale-to-zero-grace-period",
}


def written(settings: Settings) -> dict[str, str]:
    unused = set() if settings.serves else set(_OF_REQUESTS)
    if not any(signal.from_settings for signal in settings.all_signals):
        unused |= _OF_TARGET
    given = {key: text for key, text in settings.given.items() if key not in unused}
    named = [signal for signal in settings.all_signals if not signal.from_settings and signal.kind != "requests"]
    return given | {signal_key(signal.name, "target"): _target(signal) for signal in named}


def _target(signal: Signal) -> str:
    if signal.percent:
        return f"{signal.target:.15g}%"
    if signal.kind == "cpu":
        return f"{signal.target * 1000:.12g}m"
    if signal.kind == "memory" and signal.target % 2**20 == 0:
        return f"{signal.target / 2**20:.15g}Mi"
    return f"{signal.target:.16g}"

"""The settings of a workload that have an effect on it, as KEY=VALUE in a what-if would give them."""

from tidebook.audit.simulation.changes import signal_key
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.autoscaler.signal_keys import given_in_effect, written_target


def written(settings: Settings) -> dict[str, str]:
    named = [signal for signal in settings.all_signals if not signal.from_settings and signal.kind != "requests"]
    return given_in_effect(settings) | {signal_key(signal.name, "target"): written_target(signal) for signal in named}

"""A workload's recorded settings, with some of them changed."""

from collections.abc import Mapping

from msgspec.structs import replace

from tidebook.domain.autoscaler import setting_keys, signal_keys
from tidebook.domain.autoscaler.registry import policy_named
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.autoscaler.signal import Signal
from tidebook.domain.errors import BadInput, did_you_mean, within

# `Settings.given` lacks what came from the cluster's defaults. These are the keys of such settings, by field.
_DEFAULTS = {
    "stable_window": "stable-window",
    "target_burst_capacity": "target-burst-capacity",
    "max_scale_up_rate": "max-scale-up-rate",
    "max_scale_down_rate": "max-scale-down-rate",
    "scale_down_delay": "scale-down-delay",
    "enable_scale_to_zero": "enable-scale-to-zero",
    "grace_period": "scale-to-zero-grace-period",
    "retention_period": "scale-to-zero-pod-retention-period",
    "activator_capacity": "activator-capacity",
    "min_scale": "min-scale",
    "max_scale": "max-scale",
    "container_concurrency": "container-concurrency",
}
# With no port these are fixed, whatever the settings say.
_OF_GATEWAY = "target_burst_capacity", "grace_period"


def signal_key(name: str, key: str) -> str:
    return f"signals.{name}.{key}"


def written(settings: Settings) -> dict[str, str]:
    """The settings that have an effect on the workload, as the changes of a what-if would give them."""
    named = [signal for signal in settings.all_signals if not signal.from_settings and signal.kind != "requests"]
    targets = {signal_key(signal.name, "target"): signal_keys.written_target(signal) for signal in named}
    return signal_keys.given_in_effect(settings) | targets


def spelled_out(settings: Settings, changes: Mapping[str, str]) -> dict[str, str]:
    """The changes, with each key of a signal as signals.NAME.KEY. Refuses those that do not fit these settings."""
    spelled: dict[str, str] = {}
    for given, text in changes.items():
        key = _full_key(settings, given)
        if spelled.setdefault(key, text) != text:
            raise BadInput(f"{key} is given twice, as {spelled[key]!r} and as {text!r}.")
    with_changes(settings, spelled)
    return spelled


def with_changes(settings: Settings, changes: Mapping[str, str]) -> Settings:
    """Resolves the settings again, with changes that have been spelled out.

    A change to a signal that they lack is passed over, as the workload may have got that signal only later.
    """
    plain, of_signals = _split(changes)
    changed = setting_keys.parse(_as_keys(settings) | plain)
    # This raises if there is no such policy.
    policy_named(changed.policy)
    signals = tuple(_retuned(signal, of_signals.get(signal.name, {})) for signal in settings.all_signals)
    if settings.names_signals or signals != settings.all_signals:
        changed = signal_keys.with_signals(changed, signals, settings.serves)
    return replace(changed, reachable=settings.reachable)


def as_manifest(changes: Mapping[str, str]) -> str:
    """Changes that have been spelled out, as the YAML of `tidebook.yaml` and of the resource PodAutoscaler."""
    plain, of_signals = _split(changes)
    lines = ["settings:"] if plain else []
    lines += [f'  {key}: "{text}"' for key, text in plain.items()]
    if of_signals:
        lines.append("signals:")
    for name, texts in of_signals.items():
        lines.append(f"  {name}:")
        lines += [f'    {key}: "{text}"' for key, text in texts.items()]
    return "\n".join(lines) + "\n"


def _split(changes: Mapping[str, str]) -> tuple[dict[str, str], dict[str, dict[str, str]]]:
    """The changes to settings, and those to each signal."""
    plain: dict[str, str] = {}
    of_signals: dict[str, dict[str, str]] = {}
    for key, text in changes.items():
        match = setting_keys.SIGNAL_KEY.fullmatch(key)
        if match:
            of_signals.setdefault(match["signal"], {})[match["key"]] = text
        else:
            plain[key] = text
    return plain, of_signals


def _retuned(signal: Signal, texts: Mapping[str, str]) -> Signal:
    with within(f"signal {signal.name}"):
        for key, text in texts.items():
            signal = signal_keys.retuned(signal, key, text)
    return signal


def _full_key(settings: Settings, key: str) -> str:
    signals = [signal for signal in settings.all_signals if signal.kind != "requests"]
    names = [signal.name for signal in signals]
    targets = ", ".join(signal_key(name, "target") for name in names)
    choices = f"Its targets are {targets}." if names else "It has no signals."
    match = setting_keys.SIGNAL_KEY.fullmatch(key)
    if match:
        name = match["signal"]
        if name not in names:
            raise BadInput(f"{key}: the workload has no signal {name!r}.{did_you_mean(name, names)} {choices}")
        return signal_key(name, match["key"])
    if key not in signal_keys.METRIC_KEYS or any(signal.from_settings for signal in signals):
        return key
    if key != "target":
        raise BadInput(f"{key} has no effect on this workload, whose signals each have their own target. {choices}")
    meant = [signal for signal in signals if signal.in_requests] or signals
    if len(meant) != 1:
        raise BadInput(f"target does not say which signal it is for. {choices}")
    return signal_key(meant[0].name, key)


def _as_keys(settings: Settings) -> dict[str, str]:
    """The keys and values that resolve to these settings without the cluster's defaults."""
    keys = dict(settings.given)
    if keys.get("initial-scale") == "0":
        keys["allow-zero-initial-scale"] = "true"
    parsed = setting_keys.parse(keys)
    for field, key in _DEFAULTS.items():
        value = getattr(settings, field)
        if value != getattr(parsed, field) and (settings.serves or field not in _OF_GATEWAY):
            unit = "s" if key.endswith(("window", "delay", "period")) else ""
            keys[key] = f"{value}{unit}"
    if settings.panic_threshold != parsed.panic_threshold:
        keys["panic-threshold-percentage"] = repr(min(max(110, 100 * settings.panic_threshold), 1000))
    # The panic window and the target depend on the keys that were just added.
    parsed = setting_keys.parse(keys)
    if settings.panic_window != parsed.panic_window:
        keys["panic-window-percentage"] = repr(max(1, 100 * settings.panic_window / settings.stable_window))
    if (settings.total, settings.target) != (parsed.total, parsed.target):
        percentage = max(1.0, round(100 * settings.target / settings.total, 9))
        keys |= {"target": repr(settings.total), "target-utilization-percentage": repr(percentage)}
    return keys

"""A workload's recorded settings, with some of them changed."""

from collections.abc import Mapping

from msgspec.structs import replace

from tidebook.domain.autoscaler import setting_keys
from tidebook.domain.autoscaler.registry import policy_named
from tidebook.domain.autoscaler.settings import Settings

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


def with_changes(settings: Settings, changes: Mapping[str, str]) -> Settings:
    """Resolves the settings again, with some of them given another value."""
    changed = setting_keys.parse(_as_keys(settings) | dict(changes))
    # This raises if there is no such policy.
    policy_named(changed.policy)
    return replace(changed, reachable=settings.reachable)


def _as_keys(settings: Settings) -> dict[str, str]:
    """The keys and values that resolve to these settings without the cluster's defaults."""
    keys = dict(settings.given)
    if keys.get("initial-scale") == "0":
        keys["allow-zero-initial-scale"] = "true"
    parsed = setting_keys.parse(keys)
    for field, key in _DEFAULTS.items():
        value = getattr(settings, field)
        if value != getattr(parsed, field):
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

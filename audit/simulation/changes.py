"""A workload's recorded settings, with some of them changed."""

from collections.abc import Mapping

from msgspec.structs import replace

from tidebook.domain.autoscaler import setting_keys
from tidebook.domain.autoscaler.registry import policy_named
from tidebook.domain.autoscaler.settings import Settings

# A cluster's defaults are not among a workload's given settings. These are their names, by the field that they set.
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
    given = dict(settings.given)
    if given.get("initial-scale") == "0":
        given["allow-zero-initial-scale"] = "true"
    plain = setting_keys.parse(given)
    for field, key in _DEFAULTS.items():
        if (value := getattr(settings, field)) != getattr(plain, field):
            given[key] = f"{value}" + "s" * key.endswith(("window", "delay", "period"))
    if settings.panic_threshold != plain.panic_threshold:
        given["panic-threshold-percentage"] = repr(min(max(110, 100 * settings.panic_threshold), 1000))
    if settings.panic_window != (plain := setting_keys.parse(given)).panic_window:
        given["panic-window-percentage"] = repr(max(1, 100 * settings.panic_window / settings.stable_window))
    if (settings.total, settings.target) != (plain.total, plain.target):
        share = max(1.0, round(100 * settings.target / settings.total, 9))
        given |= {"target": repr(settings.total), "target-utilization-percentage": repr(share)}
    changed = setting_keys.parse(given | dict(changes))
    policy_named(changed.policy)
    return replace(changed, reachable=settings.reachable)

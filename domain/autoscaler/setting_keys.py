"""Every setting's name, default and range, and how they resolve.

Knative has two layers: the ConfigMap `config-autoscaler`, and annotations on each workload.
Tidebook's own files take the names of both, and a few more, in one flat mapping.
"""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import UNSET

from tidebook.domain.autoscaler import hpa_keys
from tidebook.domain.autoscaler.setting_syntax import (
    BOOLEAN,
    Form,
    between,
    count,
    duration,
    number,
    one_of,
    percentage,
)
from tidebook.domain.autoscaler.settings import COLD_START_COST_S, DEPARTURES, MAX_COUNT, Settings
from tidebook.domain.errors import BadInput, did_you_mean

ANNOTATION_PREFIX = "autoscaling.knative.dev/"
KPA_CLASS = "kpa.autoscaling.knative.dev"

_TARGET = number("of 0.01 or more", lambda value: value >= 0.01)
_RATE = number("above 1", lambda value: value > 1)
_BURST = number("of 0 or more, or -1 to always proxy", lambda value: value >= 0 or value == -1)
_WINDOW = duration("in whole seconds from 6s to 1h", lambda s: 6 <= s <= 3600 and s.is_integer())
_POSITIVE = duration("above 0", lambda s: s > 0)
_TIMEOUT = duration("or 0 for no limit", lambda s: s >= 0)


def _is_budget(percent: float) -> bool:
    return not percent or 0.1 <= percent <= 50


# The ConfigMap's keys, each with its default.
CONFIG: dict[str, tuple[str, Form]] = {
    "container-concurrency-target-default": ("100", number("above 0", lambda value: value > 0)),
    "container-concurrency-target-percentage": ("70", number("above 0, up to 100", lambda v: 0 < v <= 100)),
    "requests-per-second-target-default": ("200", _TARGET),
    "target-burst-capacity": ("211", _BURST),
    "stable-window": ("60s", _WINDOW),
    "panic-window-percentage": ("10", between(1, 100)),
    "panic-threshold-percentage": ("200", number()),
    "max-scale-up-rate": ("1000", _RATE),
    "max-scale-down-rate": ("2", _RATE),
    "scale-down-delay": ("0s", duration("in whole seconds", lambda s: s >= 0 and s.is_integer())),
    "enable-scale-to-zero": ("true", BOOLEAN),
    "scale-to-zero-grace-period": ("30s", _POSITIVE),
    "scale-to-zero-pod-retention-period": ("0s", duration("of 0 or more", lambda s: s >= 0)),
    "activator-capacity": ("100", number("of 1 or more", lambda value: value >= 1)),
    "allow-zero-initial-scale": ("false", BOOLEAN),
    "initial-scale": ("1", count()),
    "min-scale": ("0", count()),
    "max-scale": ("0", count()),
    "max-scale-limit": ("0", count()),
}

ANNOTATIONS: dict[str, Form] = {
    "metric": one_of("concurrency", "rps"),
    "metric-aggregation-algorithm": one_of("linear", "weighted-exponential", "weightedExponential", ""),
    "target": _TARGET,
    "target-utilization-percentage": between(1, 100),
    "target-burst-capacity": _BURST,
    "window": _WINDOW,
    "panic-window-percentage": between(1, 100),
    "panic-threshold-percentage": between(110, 1000),
    "scale-down-delay": duration("in whole seconds up to 1h", lambda s: 0 <= s <= 3600 and s.is_integer()),
    "scale-to-zero-pod-retention-period": duration("from 0s to 1h", lambda s: 0 <= s <= 3600),
    # Knative checks this one as 64 bits, and then ignores what does not fit in 32.
    "initial-scale": count(0, 2**63 - 1),
    "min-scale": count(),
    "max-scale": count(),
    "activation-scale": count(2),
}

# The settings that Knative's autoscaler does not have. A default of None leaves one unset.
OWN: dict[str, tuple[str | None, Form]] = {
    "policy": ("standard", Form(str, bool, "the name of a policy")),
    "container-concurrency": ("0", count()),
    "progress-deadline": ("600s", duration("in whole seconds above 0", lambda s: s > 0 and s.is_integer())),
    "stale-after": ("5s", duration("from 2s to 1h", lambda s: 2 <= s <= 3600)),
    "queue-timeout": ("300s", _POSITIVE),
    "queue-depth": ("10000", count(1, 1_000_000)),
    "drain-timeout": ("300s", duration("of 0 or more", lambda s: s >= 0)),
    "response-start-timeout": (None, _TIMEOUT),
    "response-idle-timeout": (None, _TIMEOUT),
    "request-timeout": (None, _TIMEOUT),
    "cold-start-cost": (f"{COLD_START_COST_S}s", duration("from 1s to 24h", lambda s: 1 <= s <= 86400)),
    "overload-budget": ("0%", Form(percentage, _is_budget, "from 0.1% to 50%, with its sign, or 0% for none")),
    "allow-for-start-time": ("false", BOOLEAN),
    "trust-idle-gateway": (None, BOOLEAN),
    **hpa_keys.KEYS,
    # Unset, a departure follows the policy.
    **dict.fromkeys(DEPARTURES, (None, BOOLEAN)),
}

_FORMS = {key: form for key, (_, form) in (CONFIG | OWN).items()} | ANNOTATIONS
KEYS = tuple(_FORMS)
# How a what-if names one key of a signal: signals.NAME.KEY, or NAME.KEY for short.
SIGNAL_KEY = re.compile(r"(?:signals\.)?(?P<signal>[^./]+)\.(?P<key>[^./]+)")


def check_each(texts: Mapping[str, str]) -> None:
    """Checks each setting by itself. Unlike Knative, it refuses a name that it does not know."""
    for key, text in texts.items():
        if SIGNAL_KEY.fullmatch(key):
            raise BadInput(
                f"{key!r} is not a setting, but a key of a signal. A trace has only requests, and a workload's signals "
                "go under `signals` in its manifest. `tidebook whatif` can try a change to one that is on record."
            )
        if key not in _FORMS:
            hint = did_you_mean(key.removeprefix(ANNOTATION_PREFIX).replace("_", "-"), KEYS)
            allowed = "".join(f" It takes {form.allowed}." for name, form in _FORMS.items() if repr(name) in hint)
            raise BadInput(f"{key!r} is not a setting.{hint}{allowed}")
        _FORMS[key].read(key, text)


def read_pairs(option: str, pairs: Iterable[str]) -> dict[str, str]:
    """Reads settings that are written as KEY=VALUE. Errors call their source `option`.

    The keys of signals are left for the caller to check, and so is `target`, which may be in a signal's unit.
    """
    texts: dict[str, str] = {}
    for pair in pairs:
        key, equals, text = map(str.strip, pair.partition("="))
        if not equals:
            raise BadInput(f"{option} is {pair!r}, but must be KEY=VALUE, such as window=30s.")
        key = key.removeprefix(ANNOTATION_PREFIX)
        if key in texts and texts[key] != text:
            raise BadInput(f"{key} is given twice, as {texts[key]!r} and as {text!r}.")
        texts[key] = text
    check_each({key: text for key, text in texts.items() if key != "target" and not SIGNAL_KEY.fullmatch(key)})
    return texts


def parse(texts: Mapping[str, str]) -> Settings:
    """Resolves one flat mapping, as Tidebook's own files have it."""
    check_each(texts)
    # max-scale goes into both layers. Otherwise a max-scale-limit would refuse the ConfigMap's default of no maximum.
    config = read_config({key: text for key, text in texts.items() if key not in ANNOTATIONS or key == "max-scale"})
    settings = resolve(config, texts, texts)
    if 0 < settings.max_scale < settings.initial_scale:
        raise BadInput(
            f"initial-scale is {settings.initial_scale}, but must be at most max-scale, which is {settings.max_scale}."
        )
    return settings


def read_config(data: Mapping[str, str]) -> dict[str, Any]:
    """Reads the ConfigMap's layer. Unknown names are ignored, as Knative ignores them."""
    config = _read_with_defaults(CONFIG, data)
    if config["container-concurrency-target-default"] * _utilization(config) < 0.01:
        raise BadInput("container-concurrency-target-default times its percentage must be 0.01 or more.")
    _check_scales(config, config)
    return config


def knative_annotations(annotations: Mapping[str, str]) -> dict[str, str]:
    """A Knative object's autoscaling annotations, under their short, dashed names."""
    kind = annotations.get(ANNOTATION_PREFIX + "class", KPA_CLASS)
    if kind.endswith(".knative.dev") and kind not in (KPA_CLASS, "hpa.autoscaling.knative.dev"):
        raise BadInput(f"class is {kind!r}, which Knative does not have.")
    texts = {}
    for key in ANNOTATIONS:
        # Knative still reads the older camel-case names, such as minScale. activation-scale never had one.
        camel_case = key if key == "activation-scale" else re.sub("-(.)", lambda dash: dash[1].upper(), key)
        text = annotations.get(ANNOTATION_PREFIX + key, annotations.get(ANNOTATION_PREFIX + camel_case))
        if text is not None:
            texts[key] = text
    # For a class of another autoscaler, Knative's webhook defaults the metric to an empty one.
    if kind != KPA_CLASS and texts.get("metric") == "":
        del texts["metric"]
    return texts


def resolve(config: Mapping[str, Any], annotations: Mapping[str, str], ours: Mapping[str, str]) -> Settings:
    """Lays the annotations over the result of `read_config`, and adds Tidebook's own settings from `ours`."""
    annotated = {key: form.read(key, annotations[key]) for key, form in ANNOTATIONS.items() if key in annotations}
    _check_scales(annotated, config)
    if annotated.get("initial-scale", 0) > MAX_COUNT:
        del annotated["initial-scale"]
    values = {"window": config["stable-window"], **config, **annotated, **_read_with_defaults(OWN, ours)}
    is_hpa = values["policy"] == "hpa"
    if is_hpa and not values["scale-down-delay"] and "scale-down-delay" not in {*annotations, *ours}:
        values["scale-down-delay"] = hpa_keys.SCALE_DOWN_DELAY_S
    if values["overload-budget"] and values["policy"] != "adaptive":
        raise BadInput(
            f"overload-budget needs the policy adaptive, and not {values['policy']}. Set both, or 0% for none."
        )
    total, utilization = _capacity(values)
    weighted = values.get("metric-aggregation-algorithm", "").startswith("weighted")
    return Settings(
        policy=values["policy"],
        departures=tuple(name for name in DEPARTURES if values.get(name, values["policy"] != "knative")),
        metric=values.get("metric", "concurrency"),
        algorithm="weighted-exponential" if weighted else "linear",
        total=total,
        target=max(0.01, total * utilization),
        target_burst_capacity=values["target-burst-capacity"],
        panic_threshold=values["panic-threshold-percentage"] / 100,
        max_scale_up_rate=values["max-scale-up-rate"],
        max_scale_down_rate=values["max-scale-down-rate"],
        stable_window=int(values["window"]),
        panic_window=max(1, math.floor(values["window"] * values["panic-window-percentage"] / 100 + 0.5)),
        scale_down_delay=values["scale-down-delay"],
        activation_scale=values.get("activation-scale", 0),
        activator_capacity=values["activator-capacity"],
        initial_scale=values["initial-scale"],
        min_scale=values["min-scale"],
        max_scale=values["max-scale"],
        enable_scale_to_zero=values["enable-scale-to-zero"],
        grace_period=values["scale-to-zero-grace-period"],
        retention_period=values["scale-to-zero-pod-retention-period"],
        progress_deadline=values["progress-deadline"],
        container_concurrency=values["container-concurrency"],
        stale_after=values["stale-after"],
        queue_timeout=values["queue-timeout"],
        queue_depth=values["queue-depth"],
        drain_timeout=values["drain-timeout"],
        response_start_timeout=values.get("response-start-timeout", UNSET),
        response_idle_timeout=values.get("response-idle-timeout", UNSET),
        request_timeout=values.get("request-timeout", UNSET),
        cold_start_cost=values["cold-start-cost"],
        allow_for_start_time=values["allow-for-start-time"],
        overload_budget=values["overload-budget"] / 100 or UNSET,
        trust_idle_gateway=values.get("trust-idle-gateway", UNSET),
        hpa=hpa_keys.resolve(values, ours) if is_hpa else UNSET,
        given=dict(sorted({**ours, **annotations}.items())),
    )


def _read_with_defaults(keys: Mapping[str, tuple[str | None, Form]], data: Mapping[str, str]) -> dict[str, Any]:
    values = {}
    for key, (default, form) in keys.items():
        text = data.get(key, default)
        if text is not None:
            values[key] = form.read(key, text)
    return values


def _utilization(config: Mapping[str, Any]) -> float:
    percentage: float = config["container-concurrency-target-percentage"]
    # Knative reads a value up to 1 as a fraction.
    return percentage / 100 if percentage > 1 else percentage


def _capacity(values: Mapping[str, Any]) -> tuple[float, float]:
    """What one pod can take, and the share of it to aim for."""
    if values.get("metric") == "rps":
        total = values.get("target", values["requests-per-second-target-default"])
        utilization = 0.7
    else:
        limit = values["container-concurrency"]
        total = values.get("target", limit or values["container-concurrency-target-default"])
        if limit:
            total = min(total, limit)
        utilization = _utilization(values)
    if "target-utilization-percentage" in values:
        utilization = values["target-utilization-percentage"] / 100
    elif values["overload-budget"]:
        # The headroom is learnt instead.
        utilization = 1.0
    return float(total), utilization


def _check_scales(layer: Mapping[str, Any], config: Mapping[str, Any]) -> None:
    """Compares counts within one layer only, as Knative does."""
    low = layer.get("min-scale", 0)
    high = layer.get("max-scale")
    limit = config["max-scale-limit"]
    if high and low > high:
        raise BadInput(f"min-scale is {low}, but must be at most max-scale, which is {high}.")
    if limit and high is not None and not 1 <= high <= limit:
        raise BadInput(f"max-scale is {high}, but must be from 1 to max-scale-limit, which is {limit}.")
    if layer.get("initial-scale") == 0 and not config["allow-zero-initial-scale"]:
        raise BadInput("initial-scale is 0, but must be 1 or more unless allow-zero-initial-scale is true.")
    activation = layer.get("activation-scale")
    if activation and not low <= activation <= (high or MAX_COUNT):
        raise BadInput(f"activation-scale is {activation}, but must lie between min-scale and max-scale.")

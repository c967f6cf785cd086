"""An HPA's or a ScaledObject's spec as settings and signals. The record and `tidebook convert` both go by this."""

import re
from collections.abc import Iterable, Iterator, Mapping

from msgspec import to_builtins
from msgspec.structs import replace

from tidebook.domain.autoscaler import hpa_keys, setting_keys, signal_keys
from tidebook.domain.autoscaler.setting_syntax import quantity
from tidebook.domain.autoscaler.settings import RateLimit, Settings
from tidebook.domain.autoscaler.signal import MAX_METRICS, MAX_VALUE, Kind, Signal
from tidebook.domain.errors import BadInput
from tidebook.infra.hpa.manifests import Behavior, HpaSpec, Metric, Quantity, Reference, Rules, ScaledObjectSpec
from tidebook.infra.kubernetes.selectors import selector_text

_KINDS: dict[str, Kind] = {"Pods": "pod_metric", "Object": "object_metric", "External": "external_metric"}
# These names are taken by the signals in requests.
_RESERVED = "requests", "concurrency", "rps"
# What the API server gives an HPA that has no metrics.
_DEFAULT_SIGNAL = Signal(name="cpu", kind="cpu", target=80.0, percent=True)


def amount(name: str, value: Quantity | None) -> float:
    number = quantity(str(value))
    if number is None:
        raise BadInput(
            f"{name} is {'missing' if value is None else repr(value)}, but must be a quantity, such as 500m."
        )
    return number


def recorded_settings(hpa: HpaSpec | None, keda: ScaledObjectSpec | None, controller: Mapping[str, str]) -> Settings:
    """A ScaledObject's metrics and behavior are those of the HPA that KEDA has made for it, if it has."""
    signals = signals_of(hpa) if hpa else []
    if len(signals) > MAX_METRICS:
        raise BadInput(f"it has {len(signals)} metrics, and the limit is {MAX_METRICS}.")
    keys = dict(controller)
    if keda:
        keys |= keda_settings(keda, hpa.behavior if hpa else None)
        signals = [_with_activation(signal, keda) for signal in signals]
    elif hpa:
        keys |= settings_of(hpa.min_replicas, hpa.max_replicas, hpa.behavior)
    settings = setting_keys.parse(keys)
    period = settings.hpa.sync_period if settings.hpa else 1.0
    return signal_keys.with_signals(settings, tuple(replace(each, period=period) for each in signals), serves=False)


def settings_of(least: int, most: int, behavior: Behavior | None) -> dict[str, str]:
    if most < 1:
        raise BadInput("its maximum count is 0, but must be 1 or more.")
    settings = {"policy": "hpa", "min-scale": str(least), "max-scale": str(most)}
    if behavior:
        # It is written even where it is the default, as an HPA with no `behavior` has other rules.
        settings["scale-up-policies"] = hpa_keys.UP_POLICIES
        settings |= dict(_of_rules("up", behavior.scale_up)) | dict(_of_rules("down", behavior.scale_down))
    return settings


def _of_rules(way: str, rules: Rules) -> Iterator[tuple[str, str]]:
    window_s = rules.stabilization_window_seconds
    if window_s or (window_s == 0 and way == "down"):
        yield f"scale-{way}-delay", f"{window_s}s"
    limits = [RateLimit(each.value, each.type == "Percent", each.period_seconds) for each in rules.policies]
    if limits and (way == "up" or hpa_keys.written(limits) != hpa_keys.DOWN_POLICIES):
        yield f"scale-{way}-policies", hpa_keys.written(limits)
    if rules.select_policy != "Max":
        yield f"scale-{way}-select", rules.select_policy.lower()
    if rules.tolerance is not None:
        yield f"scale-{way}-tolerance", f"{amount('tolerance', rules.tolerance):g}"


def keda_settings(spec: ScaledObjectSpec, behavior: Behavior | None) -> dict[str, str]:
    """With an idle count of zero, the minimum applies only while a trigger is active."""
    least = 0 if spec.idle_replica_count == 0 else spec.min_replica_count
    settings = settings_of(least, spec.max_replica_count, behavior)
    if not least:
        settings["cooldown-period"] = f"{spec.cooldown_period}s"
        if spec.min_replica_count > 1:
            settings["activation-scale"] = str(spec.min_replica_count)
    return settings


def signals_of(spec: HpaSpec) -> list[Signal]:
    """In the order of its metrics, which its status follows."""
    return named(map(_signal, spec.metrics)) or [_DEFAULT_SIGNAL]


def _signal(metric: Metric) -> Signal:
    source = metric.source
    if source is None:
        raise BadInput(f"a metric has the type {metric.type}, and lacks the field of that name.")
    target = source.target
    # The controller goes by the field that is there, and by `type` only for an object's metric.
    per_pod = metric.type in ("Object", "External") and target.average_value is None
    per_pod |= metric.type == "Object" and target.type == "Value"
    percent = metric.type.endswith("Resource") and target.average_value is None
    written = target.average_utilization if percent else target.value if per_pod else target.average_value
    number = amount("a metric's target", written)
    if not 0 < number <= MAX_VALUE:
        raise BadInput(f"a metric's target is {written}, but must be above 0, and at most {MAX_VALUE:g}.")
    if metric.type.endswith("Resource"):
        name = "-".join(filter(None, [source.name, source.container]))
        signal = Signal(name=name, kind="cpu", target=number, percent=percent, container=source.container)
        if source.name == "cpu":
            return signal
        if source.name == "memory":
            return replace(signal, kind="memory")
        return replace(signal, kind="pod_metric", metric_name=source.name)
    if source.metric is None:
        raise BadInput(f"a metric of the type {metric.type} needs `metric.name`.")
    return Signal(
        name=source.metric.name,
        kind=_KINDS[metric.type],
        target=number,
        per_pod=per_pod,
        metric_name=source.metric.name,
        selector=selector_text(to_builtins(source.metric.selector)),
        of=_resource_name(source.described_object) if source.described_object else "",
    )


def _resource_name(reference: Reference) -> str:
    """RESOURCE/NAME, with the plural that Kubernetes' own tools guess where they cannot ask the cluster."""
    kind, group = reference.kind.lower(), reference.api_version.rpartition("/")[0]
    plural = kind if kind == "endpoints" else re.sub("(?<=s)$", "e", re.sub("(?<![aeiou])y$", "ie", kind)) + "s"
    return f"{'.'.join(filter(None, [plural, group]))}/{reference.name}"


def named(signals: Iterable[Signal]) -> list[Signal]:
    """Gives each a name that a signal may have, and that no other has."""
    taken: dict[str, Signal] = {}
    for signal in signals:
        stem = re.sub("^[^a-z]+", "", re.sub("[^a-z0-9_]+", "-", signal.name.lower()))[:59].rstrip("-_") or "metric"
        name, number = stem, 1
        while name in taken or name in _RESERVED:
            number += 1
            name = f"{stem}-{number}"
        taken[name] = replace(signal, name=name)
    return list(taken.values())


def _with_activation(signal: Signal, spec: ScaledObjectSpec) -> Signal:
    """KEDA names the metric of its third trigger `s2-...`, and every scaler's threshold `activation...`."""
    numbered = re.match(r"s(\d{1,3})-", signal.metric_name)
    if not numbered or int(numbered[1]) >= len(spec.triggers):
        return signal
    metadata = spec.triggers[int(numbered[1])].metadata
    thresholds = [quantity(text) for key, text in metadata.items() if key.startswith("activation")]
    threshold = thresholds[0] if len(thresholds) == 1 else None
    return replace(signal, activation=threshold) if threshold and 0 < threshold <= MAX_VALUE else signal

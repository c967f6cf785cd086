"""Reads the fields of a PodAutoscaler that say how it scales, and remembers the last good ones."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec import DecodeError, Struct, convert, field, json

from tidebook.domain.autoscaler import setting_keys, signal_keys
from tidebook.domain.autoscaler.registry import policy_named
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.errors import BadInput, within
from tidebook.domain.overrides import Override
from tidebook.infra.kubernetes.api import Object
from tidebook.infra.platform import schedules
from tidebook.infra.platform.workloads import MetricSource

# The field of the status that holds the last good `ScalingSpec`. It is text, as a merge patch would merge a mapping.
LAST_ACCEPTED = "lastAccepted"


class Metrics(Struct, frozen=True, omit_defaults=True):
    format: Any
    path: str
    port: int | None = None
    concurrency: tuple[str, ...] = ()
    requests: tuple[str, ...] = ()


class ScalingSpec(Struct, frozen=True, omit_defaults=True):
    """Those fields, as one generation of one resource had them."""

    uid: str
    generation: int
    settings: Object = field(default_factory=dict)
    metrics: Metrics | None = None
    signals: Object = field(default_factory=dict)
    schedules: list[Any] = field(default_factory=list)

    @classmethod
    def of(cls, resource: Object) -> "ScalingSpec":
        metadata, spec = resource["metadata"], resource["spec"]
        fields = {key: spec[key] for key in ("settings", "signals", "schedules") if key in spec}
        return cls(
            metadata["uid"], metadata["generation"], metrics=convert(spec.get("metrics"), Metrics | None), **fields
        )

    @property
    def metric_source(self) -> MetricSource | None:
        metrics = self.metrics
        if metrics is None or metrics.format == "external":
            return None
        return MetricSource(
            format=metrics.format, path=metrics.path, concurrency=metrics.concurrency, requests=metrics.requests
        )

    @property
    def for_status(self) -> str | None:
        """The log keeps the settings. But signals are polled and schedules worked out by roles that never read it."""
        return json.encode(self, order="sorted").decode() if self.signals or self.schedules else None


class Scaling(NamedTuple):
    spec: ScalingSpec
    settings: Settings
    schedules: tuple[Override, ...] = ()
    # False if the settings are only a fallback.
    valid: bool = True


def has_port(resource: Object) -> bool:
    """Without one it has `protocol: none`. The resource's schema refuses to add or remove it."""
    return "port" in resource["spec"]


def read(spec: ScalingSpec, resource: Object, defaults: Mapping[str, str], shadow: bool) -> Scaling:
    """Raises BadInput. It does not ask whether the signals' sources exist."""
    own = {key: str(value) for key, value in spec.settings.items()}
    by_metric = bool(spec.metrics or signal_keys.METRIC_KEYS & own.keys())
    serves = has_port(resource)
    if serves and not spec.metrics:
        counts_requests = by_metric or not spec.signals or bool(spec.signals.keys() & {"concurrency", "rps"})
        if own.setdefault("target-burst-capacity", "-1") != "-1":
            raise BadInput("spec.metrics is needed for any target-burst-capacity but -1.")
        if shadow and counts_requests:
            raise BadInput("spec.metrics is needed for a shadow of a workload that scales on its requests.")
        # No gateway reports to a shadow, which would wait for ever to learn that there is no request.
        serves = not shadow
    settings = setting_keys.parse({**defaults, **own})
    if serves and not shadow and settings.container_concurrency and "target-burst-capacity" not in own:
        # Only a gateway keeps a hard limit, so it stays in the path unless the resource itself says otherwise.
        settings = setting_keys.parse({**defaults, **own, "target-burst-capacity": "-1"})
    policy_named(settings.policy)
    scheduled = schedules.read(spec.schedules)
    settings = signal_keys.add(
        settings, spec.signals, serves=serves, by_metric=by_metric, in_cluster=True, scheduled=bool(scheduled)
    )
    if source := spec.metric_source:
        source.check(settings)
    _check_places(settings, resource)
    return Scaling(spec, settings, scheduled)


def _check_places(settings: Settings, resource: Object) -> None:
    namespace = resource["metadata"]["namespace"]
    for signal in settings.all_signals:
        with within(f"signal {signal.name}"):
            if signal.kind == "series" and not (signal.port or has_port(resource)):
                raise BadInput("it needs `port`, as its workload has none.")
            if signal.of.startswith("namespaces/") and signal.of != f"namespaces/{namespace}":
                raise BadInput(f"of is {signal.of!r}, but it may read only its own namespace, {namespace}.")


def last_good(resource: Object, seen: ScalingSpec | None, defaults: Mapping[str, str], shadow: bool) -> Scaling:
    """What stays in force after a bad edit: the later of what this process has seen and what the status has."""
    known = [seen] if seen else []
    with suppress(DecodeError):
        known.append(json.decode((resource.get("status") or {}).get(LAST_ACCEPTED, ""), type=ScalingSpec))
    # A resource that is restored from a backup, or copied, has another's status.
    known = [spec for spec in known if spec.uid == resource["metadata"]["uid"]]
    if known:
        with suppress(BadInput):
            return read(max(known, key=lambda spec: spec.generation), resource, defaults, shadow)
    # The settings in the log stay in force. Any signals that they name fall silent, which holds the count.
    settings = setting_keys.parse({})
    if not has_port(resource):
        settings = signal_keys.with_signals(settings, (), serves=False)
    return Scaling(ScalingSpec.of(resource), settings, valid=False)

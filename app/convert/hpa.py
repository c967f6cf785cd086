"""Drafts the PodAutoscaler for a HorizontalPodAutoscaler."""

from typing import Any

from tidebook.app.convert.draft import Draft
from tidebook.domain.errors import BadInput
from tidebook.infra.hpa import meaning
from tidebook.infra.hpa.manifests import HpaSpec
from tidebook.infra.kubernetes.api import Object

_VERSIONS = "autoscaling/v1", "autoscaling/v2", "autoscaling/v2beta2"
_AS_V2 = "`kubectl get hpa.v2.autoscaling --output yaml` gives it as autoscaling/v2."
_V1_ANNOTATIONS = "autoscaling.alpha.kubernetes.io/metrics", "autoscaling.alpha.kubernetes.io/behavior"


def draft_hpa(draft: Draft, manifest: Object, annotations: Object) -> None:
    version, raw = manifest.get("apiVersion"), manifest.get("spec", {})
    if version not in _VERSIONS:
        raise BadInput(f"its apiVersion is {version or 'missing'}, and not one of {', '.join(_VERSIONS)}. {_AS_V2}")
    if version == "autoscaling/v1":
        if any(key in annotations for key in _V1_ANNOTATIONS):
            raise BadInput(f"its metrics or its behavior are in annotations. {_AS_V2}")
        raw = _as_v2(raw)
    if any(key.startswith("metric-config.") for key in annotations):
        draft.obstacles.append("its annotations configure a metrics adapter, which would lose them with the HPA.")
    spec = draft.read(raw, HpaSpec)
    draft.target = spec.scale_target_ref
    if not spec.min_replicas:
        draft.obstacles.append("minReplicas is 0, and an HPA's own way to zero is not that of the policy hpa.")
    for metric in spec.metrics:
        if metric.type.endswith("Resource") and metric.source and metric.source.name not in ("cpu", "memory"):
            draft.obstacles.append(f"it scales on the resource {metric.source.name!r}, and not cpu or memory.")
    draft.settings = meaning.settings_of(spec.min_replicas, spec.max_replicas, spec.behavior)
    draft.signals = [(signal, None) for signal in meaning.signals_of(spec)]


def _as_v2(raw: Any) -> Any:
    if not isinstance(raw, dict):
        return raw
    if raw.keys() & {"metrics", "behavior"}:
        raise BadInput("it has `metrics` or `behavior`, which autoscaling/v1 does not. Is its apiVersion wrong?")
    spec = dict(raw)
    if share := spec.pop("targetCPUUtilizationPercentage", None):
        target = {"type": "Utilization", "averageUtilization": share}
        spec["metrics"] = [{"type": "Resource", "resource": {"name": "cpu", "target": target}}]
    return spec

"""How to apply other settings to the autoscaler that a workload has now."""

import shlex
from typing import Any, NamedTuple

import yaml

from tidebook.audit.assess.search import Changes
from tidebook.domain.autoscaler.setting_keys import ANNOTATION_PREFIX
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.autoscaler.signal import Signal
from tidebook.domain.autoscaler.signal_keys import written_target
from tidebook.infra.monitoring.history import Subject


class Instructions(NamedTuple):
    # YAML. None if no manifest can be written without knowing more of the resource.
    manifest: str | None
    how: str


def instructions(subject: Subject, changed: Settings, changes: Changes) -> Instructions:
    if subject.kind == "Knative revision":
        annotations = {ANNOTATION_PREFIX + key: text for key, text in changes.items()}
        if not subject.related:
            return Instructions(None, f"Give the template of its Configuration these annotations: {annotations}.")
        spec = {"template": {"metadata": {"annotations": annotations}}}
        return _patch("serving.knative.dev/v1", "Service", "ksvc", subject._replace(name=subject.related), spec)

    seconds = round(changed.scale_down_delay)
    window = (
        {"behavior": {"scaleDown": {"stabilizationWindowSeconds": seconds}}} if "scale-down-delay" in changes else {}
    )
    is_whole = subject.kind == "HPA" and all(signal.kind in ("cpu", "memory") for signal in changed.all_signals)
    targets = [text for key, text in changes.items() if key.startswith("signals.")]
    if targets and not is_whole:
        # A patch would replace the whole list of metrics or triggers, of which Prometheus knows too little.
        also = f", and its scale-down stabilizationWindowSeconds to {seconds}" if window else ""
        return Instructions(None, f"In the {subject.kind}, set the target of cpu to {targets[0]}{also}.")
    if subject.kind == "ScaledObject":
        advanced = {"advanced": {"horizontalPodAutoscalerConfig": window}}
        return _patch("keda.sh/v1alpha1", "ScaledObject", "scaledobject", subject, advanced)
    metrics = {"metrics": list(map(_metric, changed.all_signals))} if targets else {}
    return _patch("autoscaling/v2", "HorizontalPodAutoscaler", "hpa", subject, metrics | window)


def _patch(version: str, kind: str, short_kind: str, subject: Subject, spec: dict[str, Any]) -> Instructions:
    metadata = {"name": subject.name, "namespace": subject.namespace}
    manifest = {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}
    command = ["kubectl", "patch", short_kind, subject.name, "--namespace", subject.namespace, "--type", "merge"]
    how = f"Merge it into your own manifest, or save it and run: {shlex.join(command)} --patch-file FILE"
    return Instructions(yaml.safe_dump(manifest, sort_keys=False), how)


def _metric(signal: Signal) -> dict[str, Any]:
    if signal.percent:
        target: dict[str, Any] = {"type": "Utilization", "averageUtilization": round(signal.target)}
    else:
        target = {"type": "AverageValue", "averageValue": written_target(signal)}
    source = {"name": signal.kind, "target": target}
    if signal.container:
        return {"type": "ContainerResource", "containerResource": source | {"container": signal.container}}
    return {"type": "Resource", "resource": source}

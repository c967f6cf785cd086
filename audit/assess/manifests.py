"""How to apply other settings to the autoscaler that a workload has now."""

import shlex
from typing import Any, NamedTuple

import yaml

from tidebook.audit.assess.search import Changes
from tidebook.domain.autoscaler.setting_keys import ANNOTATION_PREFIX, ANNOTATIONS
from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.autoscaler.signal import Signal
from tidebook.domain.autoscaler.signal_keys import written, written_target
from tidebook.infra.monitoring.history import Subject


class Instructions(NamedTuple):
    # YAML. None if no manifest can be written without knowing more of the resource.
    manifest: str | None
    how: str


def instructions(subject: Subject, changed: Settings, changes: Changes) -> Instructions:
    if "policy" in changes and subject.kind != "Knative revision":
        return _of_tidebook(subject, changed)
    if subject.kind == "Knative revision":
        prefixes = {key: ANNOTATION_PREFIX if key in ANNOTATIONS else "tidebook.dev/" for key in changes}
        annotations = {prefixes[key] + key: text for key, text in changes.items()}
        if not subject.related:
            return Instructions(None, f"Give the template of its Configuration these annotations: {annotations}.")
        spec = {"template": {"metadata": {"annotations": annotations}}}
        manifest, how = _patch(
            "serving.knative.dev/v1", "Service", "ksvc", subject._replace(name=subject.related), spec
        )
        return Instructions(
            manifest, f"This needs Tidebook in place of Knative's autoscaler. {how}" if "policy" in changes else how
        )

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


def _of_tidebook(subject: Subject, changed: Settings) -> Instructions:
    kind, name = subject.target
    target = {"apiVersion": "apps/v1", "kind": kind, "name": name}
    signals = {signal.name: written(signal) for signal in changed.all_signals}
    manifest = {
        "apiVersion": "tidebook.dev/v1alpha1",
        "kind": "PodAutoscaler",
        "metadata": {"name": subject.name, "namespace": subject.namespace},
        "spec": {"target": target, "settings": changed.given, "signals": signals},
    }
    how = f"This needs Tidebook in the cluster. Apply it and delete the {subject.kind}, and it takes over the count."
    return Instructions(yaml.safe_dump(manifest, sort_keys=False), how)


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

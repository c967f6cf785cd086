"""HPAs and ScaledObjects, from the series of kube-state-metrics and of KEDA."""

import numpy as np
from msgspec.structs import replace

from tidebook.domain.autoscaler import setting_keys, signal_keys
from tidebook.domain.autoscaler.signal import Kind, Signal
from tidebook.domain.errors import BadInput
from tidebook.infra.monitoring.history import History, Lacking, Load, Subject, filled, last_change
from tidebook.infra.monitoring.pods import Pods
from tidebook.infra.monitoring.ranges import Labels, Ranges
from tidebook.infra.traces.trace import Floats

_HPA = "kube_horizontalpodautoscaler"
EVERY_HPA = f"{_HPA}_spec_max_replicas"
_KEDA_PREFIX = "keda-hpa-"
_RESOURCES = "cpu", "memory"
# A ScaledObject that was at zero for less of the time may only have been paused.
_ASLEEP_SHARE = 0.01
_KEDA_VALUE = "keda_scaler_metrics_value"


def find(ranges: Ranges, every_hpa: list[Labels]) -> list[Subject]:
    if any("exported_namespace" in labels for labels in every_hpa):
        raise BadInput("Prometheus has renamed kube-state-metrics' labels to exported_*. Scrape it with honor_labels.")
    targets = {
        (labels.get("namespace"), labels.get("horizontalpodautoscaler")): (
            labels.get("scaletargetref_kind", ""),
            labels.get("scaletargetref_name", ""),
        )
        for labels in ranges.labels(ranges.series(f"{_HPA}_info"))
    }
    subjects = []
    for namespace, name in sorted({(each["namespace"], each["horizontalpodautoscaler"]) for each in every_hpa}):
        target = targets.get((namespace, name), ("", ""))
        if name.startswith(_KEDA_PREFIX):
            subjects.append(Subject("ScaledObject", namespace, name.removeprefix(_KEDA_PREFIX), target, name))
        else:
            subjects.append(Subject("HPA", namespace, name, target))
    return subjects


def _own(ranges: Ranges, subject: Subject, series: str, **labels: str) -> str:
    name = subject.related or subject.name
    return ranges.series(series, namespace=subject.namespace, horizontalpodautoscaler=name, **labels)


def read(ranges: Ranges, subject: Subject) -> History | None:
    pods = Pods(ranges, subject)
    history = pods.history([f"max({_own(ranges, subject, f'{_HPA}_status_current_replicas')})"], [])
    # Its target may have had another autoscaler before it or after it.
    exists = ranges.first(f"max({_own(ranges, subject, EVERY_HPA)})") if history else None
    if history is None or exists is None:
        return None
    first, last = np.flatnonzero(~np.isnan(exists))[[0, -1]]
    history.replicas[:first] = history.replicas[last + 1 :] = np.nan
    try:
        _add_model(ranges, pods, history)
    except (Lacking, BadInput) as error:
        history.obstacle = str(error).rstrip(".")
    return history


def _add_model(ranges: Ranges, pods: Pods, history: History) -> None:
    subject = history.subject
    specs = _own(ranges, subject, f"{_HPA}_spec_min_replicas|{EVERY_HPA}|{_HPA}_spec_target_metric")
    found = ranges.slowly(f"max by (__name__, metric_name, metric_target_type, container) ({specs})")
    # A scrape gives every series that has no container of its own the name of kube-state-metrics' container.
    exporters = {labels.get("container") for labels, _ in found if labels["__name__"] == EVERY_HPA}
    found = [
        (labels | {"container": ""} if labels.get("container") in exporters else labels, values)
        for labels, values in found
    ]
    by_name = {labels["__name__"]: values for labels, values in found}
    if EVERY_HPA not in by_name:
        raise Lacking("it existed too briefly")
    # A metric that it did not always have is zero for the rest of its time.
    exists = ~np.isnan(by_name[EVERY_HPA])
    found = [(labels, np.where(exists, np.nan_to_num(values), np.nan)) for labels, values in found]
    history.settled_from = max(int(exists.argmax()) - ranges.slow_stride + 1, *(last_change(each) for _, each in found))
    latest = [(labels, float(filled(values)[-1])) for labels, values in found]
    bounds = {labels["__name__"]: round(value) for labels, value in latest}
    metrics = [(labels, target) for labels, target in latest if "metric_name" in labels and target]
    least = str(bounds.get(f"{_HPA}_spec_min_replicas", 1))
    texts = {"policy": "hpa", "min-scale": least, "max-scale": str(bounds[EVERY_HPA])}
    can_wake = subject.kind == "ScaledObject" and any(labels["metric_name"] not in _RESOURCES for labels, _ in metrics)
    if can_wake and np.mean(history.replicas[history.settled_from :] == 0) > _ASLEEP_SHARE:
        texts |= {"min-scale": "0"} | ({} if least == "1" else {"activation-scale": least})
    history.settings = setting_keys.parse(texts)
    if not metrics:
        raise Lacking(f"Prometheus has no {_HPA}_spec_target_metric for it")
    signals: list[Signal] = []
    for number, (labels, target) in enumerate(sorted(metrics, key=lambda metric: sorted(metric[0].items())), 1):
        is_resource = labels["metric_name"] in _RESOURCES
        signal, load = (
            _of_resource(pods, history, labels, target) if is_resource else _other(ranges, history, labels, target)
        )
        is_taken = any(other.name == signal.name for other in signals)
        signals.append(replace(signal, name=f"{signal.name}-{number}") if is_taken else signal)
        history.loads.append(load)
    history.settings = signal_keys.with_signals(history.settings, tuple(signals), serves=False)


def _of_resource(pods: Pods, history: History, labels: Labels, target: float) -> tuple[Signal, Load]:
    if not history.subject.target[1]:
        raise Lacking(f"Prometheus has no {_HPA}_info for it, which says whose pods it scales")
    resource, container = labels["metric_name"], labels.get("container", "")
    percent = labels.get("metric_target_type") == "utilization"
    kind: Kind = "cpu" if resource == "cpu" else "memory"
    signal = Signal(name=resource, kind=kind, target=target, percent=percent, container=container)
    usage = pods.usage(resource, container, history)
    request = (pods.requests(container) if container else history.requests).get(resource)
    if request is None or not request.all():
        if percent:
            raise Lacking(f"its target is a share of its pods' {resource} requests, which Prometheus does not have")
        return signal, Load(usage, target, is_measured=False)
    # A pod may use more than it requests, and a target above that says that it is meant to.
    capacity = 100.0 if percent else float(request[-1])
    return signal, Load(100 * usage / request if percent else usage, max(capacity, target), capacity > target)


def _other(ranges: Ranges, history: History, labels: Labels, target: float) -> tuple[Signal, Load]:
    subject, name = history.subject, labels["metric_name"]
    if labels.get("metric_target_type") != "average":
        raise Lacking(f"its metric {name} has a target of the type Value, and no record says how pods change that")
    total = _of_keda(ranges, subject, name) if subject.kind == "ScaledObject" else None
    if total is None:
        status = _own(ranges, subject, f"{_HPA}_status_target_metric", metric_name=name, metric_target_type="average")
        total = ranges.first(f"max({status}) * max({_own(ranges, subject, f'{_HPA}_status_current_replicas')} > 0)")
    if total is None:
        raise Lacking(f"Prometheus has no values of its metric {name}")
    signal = Signal(name="metric", kind="external_metric", target=target, metric_name=name)
    return signal, Load(np.maximum(total, 0), target, is_measured=False)


def _of_keda(ranges: Ranges, subject: Subject, metric: str) -> Floats | None:
    """Unless it is scraped with honor_labels, `namespace` is KEDA's own."""
    labels = {"scaledObject": subject.name, "metric": metric}
    exported = ranges.series(_KEDA_VALUE, exported_namespace=subject.namespace, **labels)
    honored = ranges.series(_KEDA_VALUE, exported_namespace="", namespace=subject.namespace, **labels)
    return ranges.first(f"max({exported} or {honored})")

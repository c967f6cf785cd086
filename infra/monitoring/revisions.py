"""Knative's revisions, from the series of its autoscaler. Knative 1.19 gave those new names."""

from typing import NamedTuple

import numpy as np

from tidebook.domain.autoscaler import setting_keys
from tidebook.domain.errors import BadInput
from tidebook.infra.monitoring.history import History, Lacking, Load, Subject, filled, last_change
from tidebook.infra.monitoring.pods import Pods
from tidebook.infra.monitoring.ranges import Labels, Ranges

# Knative exports only the target after utilization, so that is taken to be its default.
_UTILIZATION = 70
# A revision is taken to have a maximum if its load asked for more than it ever had, for this share of the time.
_CAPPED_SHARE = 0.005


class _Names(NamedTuple):
    namespace: str
    revision: str
    service: str
    ordered: str
    ready: str
    # For each metric, its mean over the stable window and its target.
    loads: dict[str, tuple[str, str]]


_NAMINGS = (
    _Names(
        *("k8s_namespace_name", "kn_revision_name", "kn_service_name"),
        *("kn_revision_pods_requested", "kn_revision_pods_count"),
        {
            "concurrency": ("kn_revision_concurrency_stable", "kn_revision_concurrency_target"),
            "rps": ("kn_revision_rps_stable_per_second", "kn_revision_rps_target_per_second"),
        },
    ),
    _Names(
        *("namespace_name", "revision_name", "service_name"),
        *("autoscaler_requested_pods", "autoscaler_actual_pods"),
        {
            "concurrency": ("autoscaler_stable_request_concurrency", "autoscaler_target_concurrency_per_pod"),
            "rps": ("autoscaler_stable_requests_per_second", "autoscaler_target_requests_per_second"),
        },
    ),
)
EVERY_REVISION = "|".join(names.ready for names in _NAMINGS)


def find(every_revision: list[Labels]) -> list[Subject]:
    services = {
        (labels[names.namespace], labels[names.revision]): labels.get(names.service, "")
        for labels in every_revision
        for names in _NAMINGS
        if names.namespace in labels and names.revision in labels
    }
    return [
        Subject("Knative revision", namespace, name, ("Deployment", f"{name}-deployment"), service)
        for (namespace, name), service in sorted(services.items())
    ]


def _under_both(ranges: Ranges, subject: Subject, series: list[str], form: str = "{}") -> str:
    """The highest value of a series by either of its names, since the range may span the upgrade."""
    selectors = (
        ranges.series(name, **{names.namespace: subject.namespace, names.revision: subject.name})
        for name, names in zip(series, _NAMINGS, strict=True)
    )
    return f"max({' or '.join(map(form.format, selectors))})"


def read(ranges: Ranges, subject: Subject) -> History | None:
    # It orders -1 pods until it knows the load.
    ordered = _under_both(ranges, subject, [names.ordered for names in _NAMINGS]) + " >= 0"
    ready = _under_both(ranges, subject, [names.ready for names in _NAMINGS])
    history = Pods(ranges, subject).history([ordered, ready], [ready])
    if history:
        try:
            _add_model(ranges, history)
        except (Lacking, BadInput) as error:
            history.obstacle = str(error).rstrip(".")
    return history


def _add_model(ranges: Ranges, history: History) -> None:
    subject = history.subject
    for metric in "concurrency", "rps":
        loads, targets = ([names.loads[metric][index] for names in _NAMINGS] for index in (0, 1))
        found = ranges.slowly(_under_both(ranges, subject, targets) + " > 0")
        if found:
            break
    else:
        raise Lacking("Prometheus has no target of Knative's autoscaler for it")
    target = float(filled(found[0][1])[-1])
    history.settled_from = last_change(found[0][1])
    mean = f"avg_over_time({{}}[{ranges.grid.step_s}s])"
    load = ranges.first(f"{_under_both(ranges, subject, loads, mean)} or {_under_both(ranges, subject, loads)}")
    if load is None:
        raise Lacking(f"Prometheus has no {loads[0]} for it")
    load[np.isnan(load) & (history.replicas == 0)] = 0.0
    load[np.isnan(history.replicas)] = np.nan

    replicas = history.replicas[history.settled_from :]
    least, most = (round(bound(np.append(replicas, filled(history.replicas)[-1]))) for bound in (np.nanmin, np.nanmax))
    capacity = round(target * 100 / _UTILIZATION, 6)
    texts = {"policy": "knative", "metric": metric, "target": f"{capacity:.15g}", "min-scale": str(least)}
    if most and np.mean(load[history.settled_from :] > (most + 1) * target) > _CAPPED_SHARE:
        texts["max-scale"] = str(most)
    history.settings = setting_keys.parse(texts)
    # Any target but 70 % of a whole number says that the utilization is another.
    history.loads = [Load(np.maximum(load, 0), capacity, is_measured=capacity.is_integer())]

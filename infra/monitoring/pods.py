"""A workload's pods, as kube-state-metrics and cAdvisor have them: how many, what they request, and what they use."""

import re
from functools import cached_property

import numpy as np

from tidebook.infra.monitoring.history import History, Lacking, Subject, filled
from tidebook.infra.monitoring.ranges import Ranges, quoted
from tidebook.infra.traces.trace import Floats

_REPLICAS = {
    "Deployment": ("kube_deployment_spec_replicas", "kube_deployment_status_replicas"),
    "StatefulSet": ("kube_statefulset_replicas", "kube_statefulset_status_replicas"),
}
_READY = {
    "Deployment": ("kube_deployment_status_replicas_ready", "kube_deployment_status_replicas_available"),
    "StatefulSet": ("kube_statefulset_status_replicas_ready",),
}
_USAGE = {"cpu": "container_cpu_usage_seconds_total", "memory": "container_memory_working_set_bytes"}
_REQUESTS = "kube_pod_container_resource_requests"
# Kubernetes cuts a generated name to this length before it adds five characters.
_LONGEST_STEM = 58
_LONGEST_START_S = 3600


class Pods:
    def __init__(self, ranges: Ranges, subject: Subject) -> None:
        self._ranges, self._subject = ranges, subject
        self.notes: list[str] = []

    def history(self, other_replicas: list[str], other_ready: list[str]) -> History | None:
        """None if it never had a count. The other queries are for a target that kube-state-metrics does not have."""
        ranges, (kind, name) = self._ranges, self._subject.target
        labels = {"namespace": self._subject.namespace, kind.lower(): name}
        own_replicas, own_ready = (
            [f"max({ranges.series(series, **labels)})" for series in table.get(kind, ())]
            for table in (_REPLICAS, _READY)
        )
        replicas = ranges.first(*own_replicas, *other_replicas)
        if replicas is None:
            return None
        ready = ranges.first(*own_ready, *other_ready)
        if ready is None:
            self.notes.append("Prometheus does not say how many of its pods were ready, so all count as ready.")
        ready = replicas if ready is None else np.where(np.isnan(ready), replicas, ready)
        history = History(self._subject, replicas, ready, notes=self.notes)
        if name and np.nanmax(replicas):
            history.requests = self.requests()
            history.pod_start_s = self._start_s()
        if not history.requests:
            self.notes.append(f"Prometheus has no {_REQUESTS} of its pods, so only pod-hours are known.")
        return history

    @cached_property
    def _names(self) -> str:
        """A pattern for its pods' names. Each rollout of a Deployment gives them another."""
        kind, name = self._subject.target
        if kind == "StatefulSet":
            return rf"{re.escape(name)}-\d+"
        owned = self._ranges.series("kube_replicaset_owner", namespace=self._subject.namespace, owner_name=name)
        sets = sorted({labels["replicaset"] for labels in self._ranges.labels(owned) if "replicaset" in labels})
        if sets:
            stems = "|".join(re.escape(f"{each}-"[:_LONGEST_STEM]) for each in sets)
            return f"({stems})[a-z0-9]+"
        self.notes.append(f"Prometheus has no kube_replicaset_owner for it, so its pods are those named {name}-*-*.")
        return f"{re.escape(name)}-[a-z0-9]+-[a-z0-9]+"

    def _of_pods(self, series: str, *matchers: str) -> str:
        return self._ranges.series(series, f"pod=~{quoted(self._names)}", *matchers, namespace=self._subject.namespace)

    def requests(self, container: str = "") -> dict[str, Floats]:
        ranges = self._ranges
        only = [f"container={quoted(container)}"] if container else []
        selector = self._of_pods(_REQUESTS, 'resource=~"cpu|memory|.*_gpu"', *only)
        latest = f"last_over_time({selector}[{ranges.slow_stride * ranges.grid.step_s}s])"
        query = f"avg by (resource) (sum by (resource, pod) (max by (resource, pod, container) ({latest})))"
        found = ranges.slowly_filled(query)
        totals = {name: np.zeros(ranges.grid.size) for name in ("cpu", "memory", "gpu")} if found else {}
        for labels, values in found:
            totals[labels["resource"].rpartition("_")[2]] += values
        return totals

    def _start_s(self) -> float | None:
        grid = self._ranges.grid
        lately = f"[{min(grid.until - grid.since, 3 * 86400)}s]"
        ready, created = (
            f"min by (pod) (min_over_time({self._of_pods(series)}{lately}))"
            for series in ("kube_pod_status_ready_time", "kube_pod_created")
        )
        # A pod's time of readiness moves whenever it has been unready.
        found = self._ranges.at(f"quantile(0.5, {ready} - {created} >= 0 <= {_LONGEST_START_S})", grid.until)
        return found[0][1] if found else None

    def usage(self, resource: str, container: str, history: History) -> Floats:
        """In cores or bytes, for all pods. It is unknown wherever a pod that was ready has no value."""
        ranges = self._ranges
        only = [f"container={quoted(container)}"] if container else ['container!=""', 'container!="POD"']
        selector = self._of_pods(_USAGE[resource], *only)
        with_pods = np.flatnonzero(history.ready > 0)
        window_s = ranges.rate_window_s(selector, ranges.grid.edges[with_pods[-1] + 1] if len(with_pods) else 0)
        function = "rate" if resource == "cpu" else "last_over_time"
        each = f"max by (pod, container) ({function}({selector}[{window_s}s]))"
        total = ranges.first(f"sum({each})")
        if total is None:
            raise Lacking(f"Prometheus has no {_USAGE[resource]} of its pods")
        reporting = ranges.first(f"count(max by (pod) ({function}({selector}[{window_s}s])))")
        # A new pod has a rate only from its second sample on.
        steps = 2 + window_s // ranges.grid.step_s
        ready = np.pad(filled(history.ready), (steps - 1, 0), mode="edge")
        expected = np.lib.stride_tricks.sliding_window_view(ready, steps).min(axis=1)
        total[np.nan_to_num(np.array(reporting, dtype=float)) < expected] = np.nan
        total[np.isnan(total) & (history.ready == 0)] = 0.0
        if resource == "cpu":
            self._tell_of_churn(selector)
        return total

    def _tell_of_churn(self, selector: str) -> None:
        grid = self._ranges.grid
        found = self._ranges.at(f"sum by (pod) (resets({selector}[{grid.until - grid.since}s]))", grid.until)
        stems = {labels.get("pod", "").rpartition("-")[0] for labels, _ in found}
        if len(stems) > 1:
            self.notes.append(f"Rollouts renamed its pods: all {len(stems):,} sets of them are counted.")
        if resets := round(sum(count for _, count in found)):
            self.notes.append(
                f"Resets of its pods' CPU counters, as at a restart: {resets:,}. None is read as idle time."
            )

"""A made-up month of a cluster, as its exporters would have written it. Its autoscalers share no code with ours."""

import math
from collections import deque
from dataclasses import dataclass, field
from zlib import crc32

import numpy as np

from tests.services.prometheus import BLOCK_S, backfill

DAY = 1440
MINUTES = 30 * DAY
# 2026-11-01T00:00:00Z
START = 1_793_491_200
END = START + 60 * MINUTES
_HPA = "kube_horizontalpodautoscaler"
_ROLLOUT_EVERY = 5 * DAY


def daily(name, peak, noise=0.05):
    """For each minute. The noise lasts about ten."""
    random = np.random.default_rng(crc32(name.encode()))
    minutes = np.arange(MINUTES)
    wobble = np.interp(minutes, minutes[::10], random.lognormal(0, noise, MINUTES // 10))
    return peak * (0.6 - 0.4 * np.cos(2 * np.pi * minutes / DAY)) * wobble


@dataclass
class Workload:
    name: str
    # In each minute: cores, a trigger's value, or requests in flight.
    load: np.ndarray
    kind: str = "hpa"
    # For an HPA, in percent of `cores`.
    target: float = 50
    cores: float = 0.5
    least: int = 1
    most: int = 20
    window: int = 5
    # By the start of a series' name and labels, the minutes for which it is lost.
    lost: dict = field(default_factory=dict)
    # The minutes in which its first pod's container starts anew.
    restarts: tuple = ()

    def __post_init__(self):
        self.namespace, self.short = self.name.split("/")
        self.replicas = np.ceil(self.load / self.target).astype(int) if self.kind == "knative" else self._controlled()

    def _controlled(self):
        each = self.target / 100 * self.cores if self.kind == "hpa" else self.target
        counts, recent, count = [], deque(maxlen=self.window + 1), self.least
        for wanted in (self.load / each).tolist():
            recent.append(count if count and abs(wanted / count - 1) <= 0.1 else math.ceil(wanted))
            count = min(self.most, max(self.least, *recent))
            counts.append(count)
        return np.array(counts)

    def series(self, first, last):
        """Each one's name and labels, and its values for those minutes: one for all, or NaN where it does not exist."""
        namespace, replicas = f'namespace="{self.namespace}"', self.replicas[first:last]
        deployment = f"{self.short}-deployment" if self.kind == "knative" else self.short
        yield f'kube_deployment_spec_replicas{{{namespace},deployment="{deployment}"}}', replicas
        yield f'kube_deployment_status_replicas_ready{{{namespace},deployment="{deployment}"}}', replicas
        yield from self._of_pods(deployment, first, last)
        if self.kind == "knative":
            labels = f'k8s_namespace_name="{self.namespace}",kn_revision_name="{self.short}",kn_service_name="hello"'
            yield f"kn_revision_pods_count{{{labels}}}", replicas
            yield f"kn_revision_concurrency_stable{{{labels}}}", self.load[first:last]
            yield f"kn_revision_concurrency_target{{{labels}}}", self.target
            return
        labels = f'{namespace},horizontalpodautoscaler="{"keda-hpa-" * (self.kind == "keda")}{self.short}"'
        labels += ',container="kube-state-metrics"'
        metric, kind = ("cpu", "utilization") if self.kind == "hpa" else ("s0-prometheus", "average")
        yield f'{_HPA}_info{{{labels},scaletargetref_kind="Deployment",scaletargetref_name="{self.short}"}}', 1
        yield f"{_HPA}_spec_min_replicas{{{labels}}}", max(1, self.least)
        yield f"{_HPA}_spec_max_replicas{{{labels}}}", self.most
        yield f'{_HPA}_spec_target_metric{{{labels},metric_name="{metric}",metric_target_type="{kind}"}}', self.target
        if self.kind == "keda":
            labels = f'namespace="keda",exported_{namespace},scaledObject="{self.short}",metric="{metric}"'
            yield f"keda_scaler_metrics_value{{{labels}}}", self.load[first:last]

    def _of_pods(self, deployment, first, last):
        """Each pod lasts from the minute in which the count reaches it until the count falls, or a rollout."""
        namespace, minutes = f'namespace="{self.namespace}"', np.arange(MINUTES)
        used = np.cumsum(60 * self.load / np.maximum(self.replicas, 1))
        for rollout in range(first // _ROLLOUT_EVERY, (last - 1) // _ROLLOUT_EVERY + 1):
            owner = f"{deployment}-{rollout}d8f7c6b5"
            yield f'kube_replicaset_owner{{{namespace},replicaset="{owner}",owner_name="{deployment}"}}', 1
            for index in range(self.replicas[first:last].max()):
                alive = (self.replicas > index) & (minutes // _ROLLOUT_EVERY == rollout)
                for born, gone in np.flatnonzero(np.diff(alive, prepend=False, append=False)).reshape(-1, 2):
                    if born < last and gone > first:
                        pod = f'{namespace},pod="{owner}-{index:02x}{born % 4096:03x}"'
                        lives = np.where((minutes[first:last] >= born) & (minutes[first:last] < gone), 1.0, np.nan)
                        counter = used[first:last] - (used[born - 1] if born else 0)
                        for at in (at for at in self.restarts if not index and born < at < gone):
                            counter = np.where(minutes[first:last] >= at, used[first:last] - used[at - 1], counter)
                        yield from self._of_pod(pod, lives, counter, START + 60 * born)

    def _of_pod(self, pod, lives, counter, created_at):
        for resource, amount in ("cpu", self.cores), ("memory", 2**30):
            yield f'kube_pod_container_resource_requests{{{pod},container="app",resource="{resource}"}}', amount * lives
        if self.kind == "hpa":
            yield f'container_cpu_usage_seconds_total{{{pod},container="app"}}', counter * lives
        if created_at > END - 86400:
            yield f"kube_pod_created{{{pod}}}", created_at * lives
            yield f"kube_pod_status_ready_time{{{pod}}}", (created_at + 12) * lives


def fill(blocks, workloads, scrape_minutes):
    """What hardly changes is written only every four minutes, which is within Prometheus' five."""
    for begins in range(START // BLOCK_S * BLOCK_S, END + 1, BLOCK_S):
        # A minute's values are scraped as it ends.
        first, last = (min(MINUTES, max(0, (at - START) // 60 - 1)) for at in (begins, begins + BLOCK_S))
        if first < last:
            backfill(blocks, (text for each in workloads for text in _lines(each, first, last, scrape_minutes)))


def _lines(workload, first, last, scrape_minutes):
    minutes = np.arange(first, last)
    for name, values in workload.series(first, last):
        is_steady = np.isscalar(values) or name.startswith("kube_pod")
        values = np.broadcast_to(np.array(values, dtype=float), minutes.shape)
        written = ~np.isnan(values) & ((minutes + 1) % (4 if is_steady else scrape_minutes) == 0)
        for prefix, lost in workload.lost.items():
            if name.startswith(prefix):
                written &= (minutes < lost.start) | (minutes >= lost.stop)
        samples = zip(values[written].round(3).tolist(), (START + 60 * (minutes[written] + 1)).tolist(), strict=True)
        yield "".join([f"{name} {value} {at}\n" for value, at in samples])

"""A workload and its pods, as the platform shows them."""

import math
from typing import Literal, NamedTuple

from msgspec import Struct

from tidebook.domain.autoscaler.settings import Settings
from tidebook.domain.autoscaler.signal import Signal
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import Executor, LoadSource, PodTemplate, RouteState, Sample
from tidebook.domain.overrides import Override
from tidebook.domain.target import Target
from tidebook.infra.platform.callers import Callers
from tidebook.infra.scraping import prometheus


class Pod(NamedTuple):
    name: str
    # host:port
    address: str
    metrics_address: str
    started_at: float


class MetricSource(Struct, frozen=True, kw_only=True):
    """How a workload's pods report their load."""

    format: Literal["knative", "prometheus"]
    path: str = "/metrics"
    # With Prometheus text: gauges that add up to the concurrency, and counters of requests.
    concurrency: tuple[str, ...] = ()
    requests: tuple[str, ...] = ()
    # Where a mesh hides the pods: host:port of a Service in front of their metrics, and its name.
    service: str | None = None
    service_host: str = ""
    mesh: Literal["auto", "enabled", "disabled"] = "auto"
    passthrough: bool = False
    # The gauges include the scrape that reads them, so an idle pod says 1.
    counts_scrape: bool = False

    def check(self, settings: Settings) -> None:
        for metric in settings.request_metrics:
            needed = "requests" if metric == "rps" else "concurrency"
            if self.format == "prometheus" and not getattr(self, needed):
                raise BadInput(f"metrics.{needed} must name the series to read, since metric is {metric}.")
        if self.format == "knative" and (self.concurrency or self.requests):
            raise BadInput("metrics names series, which only `format: prometheus` has.")
        for text in (*self.concurrency, *self.requests):
            try:
                prometheus.selector(text)
            except ValueError as error:
                raise BadInput(f"metrics: {error}.") from None


class Workload(Struct, frozen=True, kw_only=True):
    name: str
    settings: Settings
    hosts: tuple[str, ...] = ()
    protocol: Literal["http", "h2c"] = "http"
    # None if anyone may call it.
    callers: Callers | None = None
    load_from: LoadSource = "gateway"
    metrics: MetricSource | None = None
    executor: Executor = "local"
    # None if another system is its executor.
    target: Target | None = None
    overrides: tuple[Override, ...] = ()
    # Those of its manifest. They count as the schedules among its overrides do.
    schedules: tuple[Override, ...] = ()
    # False if its resource is refused after it has carried traffic. It is then routed, but not scaled.
    scaled: bool = True
    # False after a bad edit. The settings in the log then stay in force, and `settings` is only a fallback.
    settings_valid: bool = True
    # Whether it has been initialized before, so that it needs no initial scale.
    established: bool = False
    ready: tuple[Pod, ...] = ()
    problems: dict[str, str] = {}
    template: PodTemplate | None = None
    route: RouteState = "ready"
    # Whether its traffic passes through the gateways now.
    proxying: bool = True
    # host:port by which its traffic enters.
    service_address: str | None = None
    service_host: str = ""

    @property
    def asleep(self) -> bool:
        return not self.ready and not (self.target and self.target.replicas)

    def capacity(self, signal: Signal) -> float:
        """The load that the ordered pods can take. It is infinite if more load would bring no more pods."""
        pods = self.target.replicas if self.target else len(self.ready)
        if self.executor == "shadow" or 0 < self.settings.max_scale <= pods or (pods and signal.kind == "requests"):
            return math.inf
        return pods * self.settings.for_signal(signal).total

    def is_outgrown_by(self, sample: Sample) -> bool:
        """Whether it shows more load than that, which makes it urgent."""
        if not self.target or (sample.most_pods is not None and sample.most_pods <= self.target.replicas):
            return False
        for signal in self.settings.all_signals:
            if signal.in_requests:
                load = sample.load(signal.metric)
            else:
                load = sample.value if signal.name == sample.signal else None
            if load and load > self.capacity(signal):
                return True
        return False

    @property
    def scraped(self) -> bool:
        return self.scaled and self.metrics is not None and (self.settings.scraped or self.executor == "shadow")

    @property
    def pods_count_proxied(self) -> bool:
        """Whether the pods' load includes the gateway's requests, with no way to tell them apart."""
        if self.metrics is None:
            return self.load_from != "gateway" and self.settings.scraped
        return self.scraped and self.metrics.format == "prometheus"

"""Tidebook's own Prometheus metrics. Those of each workload are the decider's, in `workload_metrics.py`."""

from collections.abc import Callable, Iterator, Mapping

from prometheus_client import Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from tidebook.infra.platform.traffic import PodTraffic

_SECONDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30)

LAG = Gauge("tidebook_lag_seconds", "The age of the decider's oldest unread input", ["partition"])
ROLE_WORKING = Gauge("tidebook_role_working", "1 while the role does its job, and otherwise 0", ["role"])
DECISION_TIME = Histogram(
    "tidebook_decision_seconds", "From the sending of a message to the commit of its events", buckets=_SECONDS
)
APPLY_TIME = Histogram("tidebook_apply_seconds", "From a decision to its write to the target", buckets=_SECONDS)
COMMANDS = Counter("tidebook_commands", "Scale commands, by what came of them", ["outcome"])
SCRAPE_TIME = Histogram("tidebook_scrape_seconds", "Time to scrape one workload", buckets=_SECONDS)
SCRAPE_ERRORS = Counter("tidebook_scrape_errors", "Scrapes without a full sample", ["kind"])
POLL_TIME = Histogram("tidebook_poll_seconds", "Time to read one signal", ["kind"], buckets=_SECONDS)
POLL_LATENESS = Histogram(
    "tidebook_poll_lateness_seconds", "From when a poll was due to when it began", ["kind"], buckets=_SECONDS
)
POLL_ERRORS = Counter("tidebook_poll_errors", "Polls that failed, wholly or in part", ["kind", "source"])
INPUTS = Counter("tidebook_inputs", "Inputs that were recorded, or passed over as no news", ["outcome"])
DEAD_LETTERS = Counter("tidebook_dead_letters", "Messages that were refused and kept")
DROPPED = Counter("tidebook_dropped_reports", "Reports that were dropped while the bus was away")
GATEWAY_ERRORS = Counter("tidebook_gateway_errors", "Requests that the gateway could not serve", ["cause"])
LOST_PEERS = Gauge("tidebook_gateway_lost_peers", "Other gateways that this one cannot reach")
EXECUTOR_API_ERRORS = Counter("tidebook_executor_api_errors", "Calls to Fission's executor API that failed", ["status"])

# An executor reads this from each gateway, to know which pods are idle.
IN_FLIGHT = "tidebook_gateway_in_flight"


class InFlight(Collector):
    """Reports the requests in each pod. Idle pods are left out, so that the answer stays small."""

    def __init__(self, by_pod: Callable[[], Mapping[str, int]]) -> None:
        self._by_pod = by_pod

    def collect(self) -> Iterator[GaugeMetricFamily]:
        gauge = GaugeMetricFamily(IN_FLIGHT, "Requests that this gateway has in each busy pod", labels=["pod"])
        for pod, count in self._by_pod().items():
            if count:
                gauge.add_metric([pod], count)
        yield gauge


# An executor reads these too, to tell a pod that is broken from one that is busy.
CALLERS, ANSWERS = "tidebook_gateway_callers", "tidebook_gateway_answers"


class Traffic(Collector):
    """Reports the waiting callers and the answers of each busy pod."""

    def __init__(self, by_pod: Callable[[], Mapping[str, PodTraffic]]) -> None:
        self._by_pod = by_pod

    def collect(self) -> Iterator[GaugeMetricFamily]:
        callers = GaugeMetricFamily(CALLERS, "Callers that still wait for each busy pod", labels=["pod"])
        answers = GaugeMetricFamily(ANSWERS, "Answers that each busy pod has begun", labels=["pod"])
        for pod, traffic in self._by_pod().items():
            if traffic.callers or traffic.unanswered:
                callers.add_metric([pod], traffic.callers)
                answers.add_metric([pod], traffic.answers)
        yield from (callers, answers)

"""The client of each kind of source."""

from typing import Protocol

from tidebook.domain.autoscaler.signal import Signal
from tidebook.infra.platform.workloads import Workload
from tidebook.infra.signals.kafka_lag import KafkaLag
from tidebook.infra.signals.prometheus import PrometheusQueries
from tidebook.infra.signals.reading import Reading
from tidebook.infra.signals.sources import KafkaSource, Source


class SourceClient(Protocol):
    """One serves all the signals of its source."""

    async def read(self, workload: Workload, signal: Signal) -> Reading:
        """Raises NoData."""

    async def aclose(self) -> None: ...


def connect(source: Source) -> SourceClient:
    """No connection is made until the first poll."""
    return KafkaLag(source) if isinstance(source, KafkaSource) else PrometheusQueries(source)

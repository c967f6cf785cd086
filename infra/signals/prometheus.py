"""Signals from a query to Prometheus, or to anything that has its HTTP API."""

import math
from functools import partial

import msgspec

from tidebook.domain.autoscaler.signal import Signal
from tidebook.infra.platform.workloads import Workload
from tidebook.infra.signals.prometheus_client import PARTIAL, PrometheusClient, Series, TooLarge
from tidebook.infra.signals.reading import NoData, Reading
from tidebook.infra.signals.sources import PrometheusSource

MAX_ANSWER_BYTES = 2**20
# The server gives up before the poller would, so that it does no work for nobody.
_SERVER_TIMEOUT_S = 10
_SERIES_SHOWN = 3
_USE_SUM = "Use sum() or max() to make one of them"


class _Data(msgspec.Struct, rename="camel"):
    result_type: str
    result: msgspec.Raw


class PrometheusQueries:
    def __init__(self, source: PrometheusSource) -> None:
        self._client = PrometheusClient(source, _SERVER_TIMEOUT_S, MAX_ANSWER_BYTES)

    async def aclose(self) -> None:
        await self._client.aclose()

    async def read(self, workload: Workload, signal: Signal) -> Reading:
        try:
            return await self._client.get("query", {"query": signal.query}, partial(_reading, signal.empty_is_zero))
        except TooLarge as error:
            raise NoData(f"{error}. {_USE_SUM}") from None


def _reading(empty_is_zero: bool, data: msgspec.Raw, is_partial: bool) -> Reading:
    value = _value(msgspec.json.decode(data, type=_Data))
    problem = PARTIAL if is_partial else ""
    if value is None and not empty_is_zero:
        raise NoData(problem or "the query gives no series. If that means no load, set empty-is-zero")
    if value is not None and math.isnan(value):
        raise NoData("the query gives NaN, as 0 / 0 does")
    return Reading(value or 0.0, is_partial, problem)


def _value(data: _Data) -> float | None:
    if data.result_type == "scalar":
        return float(msgspec.json.decode(data.result, type=tuple[float, str])[1])
    if data.result_type != "vector":
        raise NoData("the query gives a range or a string, and not one number")
    found = msgspec.json.decode(data.result, type=list[Series] | None) or []
    if len(found) > 1:
        names = sorted(_name(series) for series in found)[:_SERIES_SHOWN]
        raise NoData(f"the query gives several series. {_USE_SUM}. Among them are {', '.join(names)}")
    if not found:
        return None
    if found[0].value is None:
        raise NoData("the query gives a histogram. Use histogram_count() or histogram_quantile() to make a number")
    return float(found[0].value[1])


def _name(series: Series) -> str:
    labels = ",".join(f'{label}="{value}"' for label, value in sorted(series.metric.items()) if label != "__name__")
    return f"{series.metric.get('__name__', '')}{{{labels}}}"

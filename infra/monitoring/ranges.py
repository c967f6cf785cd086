"""Queries of Prometheus over a whole range of time, in parts that it accepts."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
from msgspec import Raw, Struct, json

from tidebook.infra.monitoring.history import Grid, filled
from tidebook.infra.signals.prometheus_client import PARTIAL, PrometheusClient, Series
from tidebook.infra.signals.reading import NoData
from tidebook.infra.signals.sources import PrometheusSource
from tidebook.infra.traces.trace import Floats

# Prometheus allows 11,000. Its work is the points times all the series of the range, and pods come and go.
_POINTS = 3600
# Settings and requests are read about this often.
_SLOW_S = 3600
_TIMEOUT_S = 120
_MOST_BYTES = 64 * 2**20

Labels = dict[str, str]
_Result = TypeVar("_Result")


class _Data(Struct):
    result: list[Series]


def quoted(text: str) -> str:
    """A string of PromQL, whose escapes are JSON's."""
    return json.encode(text).decode()


class Ranges:
    """Every method raises NoData if Prometheus does not answer in full."""

    def __init__(self, runner: asyncio.Runner, client: PrometheusClient, grid: Grid, selector: str) -> None:
        self._run, self._client, self._selector = runner.run, client, selector
        self.grid = grid

    def series(self, name: str, *matchers: str, **equal: str) -> str:
        """A selector, with the user's own matchers too. `name` is a regular expression if it has a |."""
        named = [f"__name__=~{quoted(name)}"] if "|" in name else []
        parts = [*named, *matchers, *(f"{label}={quoted(text)}" for label, text in equal.items()), self._selector]
        return ("" if named else name) + "{" + ",".join(filter(None, parts)) + "}"

    def _get(self, path: str, kind: type[_Result], **parameters: object) -> _Result:
        def read(data: Raw, is_partial: bool) -> _Result:
            if is_partial:
                raise NoData(PARTIAL)
            return json.decode(data, type=kind)

        async def ask() -> _Result:
            async with asyncio.timeout(_TIMEOUT_S + 10):
                return await self._client.get(path, {name: str(value) for name, value in parameters.items()}, read)

        try:
            return self._run(ask())
        except TimeoutError:
            raise NoData(f"Prometheus did not answer within {_TIMEOUT_S} s") from None

    def labels(self, selector: str) -> list[Labels]:
        """Of each series that it has in the range, and perhaps of some just outside it."""
        return self._get("series", list[Labels], **{"match[]": selector}, start=self.grid.since, end=self.grid.until)

    def at(self, query: str, at: float) -> list[tuple[Labels, float]]:
        found = self._get("query", _Data, query=query, time=at).result
        return [(each.metric, float(each.value[1])) for each in found if each.value]

    def each(self, query: str, stride: int = 1) -> list[tuple[Labels, Floats]]:
        """With a `stride`, only so many steps apart are read, of which the last is one."""
        since, step_s, size = self.grid
        found: dict[tuple[tuple[str, str], ...], Floats] = {}
        steps = range((size - 1) % stride, size, stride)
        for part in (steps[first : first + _POINTS] for first in range(0, len(steps), _POINTS)):
            start, end = (since + step_s * (step + 1) for step in (part[0], part[-1]))
            for series in self._get(
                "query_range", _Data, query=query, start=start, end=end, step=step_s * stride
            ).result:
                times, texts = zip(*series.values, strict=True) if series.values else ((), ())
                # A server may move the times to multiples of the step.
                index = np.clip(np.round((np.array(times) - since) / step_s).astype(int) - 1, 0, size - 1)
                values = found.setdefault(tuple(sorted(series.metric.items())), self.grid.unknown())
                values[index] = np.array(texts, dtype=float)
        return [(dict(labels), np.where(np.isfinite(values), values, np.nan)) for labels, values in found.items()]

    def first(self, *queries: str) -> Floats | None:
        """The one series of the first query that has any value."""
        for query in queries:
            for _, values in self.each(query):
                if not np.isnan(values).all():
                    return values
        return None

    @property
    def slow_stride(self) -> int:
        return max(1, min(_SLOW_S // self.grid.step_s, self.grid.size // 100))

    def slowly(self, query: str) -> list[tuple[Labels, Floats]]:
        """For what seldom changes. Most steps are unknown."""
        return self.each(query, self.slow_stride)

    def slowly_filled(self, query: str) -> list[tuple[Labels, Floats]]:
        return [(labels, filled(values)) for labels, values in self.slowly(query)]

    def rate_window_s(self, selector: str, at: float) -> int:
        """A step, or else long enough to have two samples of those series, by how often they came before then."""
        times = self._get("query", _Data, query=f"{selector}[15m]", time=at).result
        intervals = [np.median(np.diff([at for at, _ in each.values])) for each in times if len(each.values) > 1]
        return max(self.grid.step_s, round(2.5 * float(np.median(intervals or [60]))))


@contextmanager
def connect(source: PrometheusSource, grid: Grid, selector: str) -> Iterator[Ranges]:
    async def client() -> PrometheusClient:
        return PrometheusClient(source, _TIMEOUT_S, _MOST_BYTES)

    with asyncio.Runner() as runner:
        queries = runner.run(client())
        try:
            yield Ranges(runner, queries, grid, selector)
        finally:
            runner.run(queries.aclose())

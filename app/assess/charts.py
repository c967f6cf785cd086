"""The geometry of a chart of pods over time. The page's template draws it."""

import math
from itertools import groupby
from typing import NamedTuple

import numpy as np

from tidebook.app.assess.words import day
from tidebook.audit.assess.fleet import DAY_S, Assessment
from tidebook.audit.assess.workload import Chart
from tidebook.infra.traces.trace import Floats

WIDTH = 900
LEFT = 44
_TOP = 8
_MOST_DATES = 8


class Drawing(NamedTuple):
    height: int
    # SVG paths.
    recorded: str
    model: str
    proposed: str
    saved: str
    # Where the later days begin, and where each gap begins and how wide it is.
    split: float
    gaps: list[tuple[float, float]]
    # The place and the label of each tick.
    counts: list[tuple[float, str]]
    dates: list[tuple[float, str]]


def of_fleet(charts: list[Chart]) -> Chart:
    """A part is unknown only if it is for every workload."""
    recorded = np.array([chart.recorded for chart in charts])
    saved = [chart.recorded - chart.proposed for chart in charts if chart.proposed is not None]
    pods = np.where(np.isnan(recorded).all(axis=0), np.nan, np.nansum(recorded, axis=0))
    if not saved:
        return Chart(pods)
    return Chart(pods, proposed=np.where(np.isnan(saved).all(axis=0), np.nan, pods - np.nansum(saved, axis=0)))


def draw(chart: Chart, found: Assessment, height: int) -> Drawing:
    most = max(float(np.nanmax(series, initial=1)) for series in chart if series is not None)
    magnitude = 10 ** math.floor(math.log10(max(1, most / 4)))
    spacing = next(factor * magnitude for factor in (1, 2, 5, 10) if 4 * factor * magnitude >= most)
    top: int = spacing * math.ceil(most / spacing)
    edges = np.linspace(LEFT, WIDTH, len(chart.recorded) + 1)
    middles = (edges[:-1] + edges[1:]) / 2

    def x(at: float) -> float:
        return round(LEFT + (WIDTH - LEFT) * (at - found.since) / (found.until - found.since), 1)

    def y(pods: float) -> float:
        return round(height - (height - _TOP) * pods / top, 1)

    def points(values: Floats, run: list[int]) -> str:
        return " ".join(f"{middles[index]:.1f},{y(values[index])}" for index in run)

    def line(values: Floats | None) -> str:
        return "" if values is None else "".join(f"M{points(values, run)}" for run in _runs(~np.isnan(values)))

    def band(upper: Floats, lower: Floats | None) -> str:
        if lower is None:
            return ""
        return "".join(f"M{points(upper, run)} {points(lower, run[::-1])}Z" for run in _runs(~np.isnan(upper + lower)))

    days = range(math.ceil(found.since / DAY_S), math.ceil(found.until / DAY_S))
    midnights = [number * DAY_S for number in days[:: math.ceil(len(days) / _MOST_DATES) or 1]]
    return Drawing(
        height=height,
        recorded=band(chart.recorded, np.zeros(len(middles))),
        model=line(chart.model),
        proposed=line(chart.proposed),
        saved=band(chart.recorded, chart.proposed),
        split=x(found.split),
        gaps=[
            (round(edges[run[0]], 1), round(edges[run[-1] + 1] - edges[run[0]], 1))
            for run in _runs(np.isnan(chart.recorded))
        ],
        counts=[(y(pods), f"{pods:,}") for pods in range(0, top + 1, spacing)],
        dates=[(x(at), day(at)) for at in midnights if x(at) < WIDTH - 50],
    )


def _runs(chosen: "np.typing.NDArray[np.bool_]") -> list[list[int]]:
    return [list(run) for is_chosen, run in groupby(range(len(chosen)), chosen.__getitem__) if is_chosen]

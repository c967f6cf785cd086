"""Draws cold starts against cost, for docs/figures.md."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

_BLUE, _GREY, _ORANGE = "#1f6fb2", "#6b7280", "#c2570c"


def draw(runs: Mapping[str, tuple[float, float, float]], path: Path) -> None:
    """Each run has its pod-seconds, its cold starts and its cold share per function."""
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    figure.suptitle("The held-out half of a day of 720 Azure functions. Lower and further left is better.", size=11)
    cost = runs["knative"][0]
    in_total, per_function = figure.subplots(1, 2)
    for axes, column, title in (in_total, 1, "Cold starts"), (per_function, 2, "Mean share cold per function, %"):
        points = {run: (score[0] / cost, score[column]) for run, score in runs.items()}
        points["adaptive 2m (default)"] = points.pop("adaptive")
        for family, colour, label in (
            ("keep-alive", _GREY, "fixed keep-alive"),
            ("adaptive", _BLUE, "adaptive, by cold-start-cost"),
            ("knative", "black", None),
            ("hybrid", _ORANGE, "hybrid histogram"),
        ):
            line = sorted((point, run) for run, point in points.items() if run.startswith(family))
            axes.plot(*zip(*(point for point, _ in line), strict=True), "o-", color=colour, label=label, markersize=5)
            for point, run in line:
                text = run.partition(" ")[2] if label else run
                axes.annotate(text, point, (5, 4), textcoords="offset points", size=8, color=colour)
        axes.set(title=title, xlabel="Pod-seconds, as a multiple of knative's")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    in_total.set_yscale("log")
    in_total.set_yticks([500, 1000, 2000, 5000, 10_000, 20_000, 50_000])
    in_total.yaxis.set(major_formatter=StrMethodFormatter("{x:,.0f}"), minor_formatter=NullFormatter())
    per_function.legend(frameon=False)
    # Text stays text, and the same figures give the same file.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tidebook"}):
        figure.savefig(path, metadata={"Date": None})

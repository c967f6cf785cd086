"""Writes an assessment as one HTML file that loads nothing and runs no script."""

import os
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from tidebook.app.assess import charts, words
from tidebook.app.cli.options import writing
from tidebook.audit import units
from tidebook.audit.assess.fleet import Assessed
from tidebook.audit.assess.workload import CHART_POINTS
from tidebook.domain.errors import BadInput


def check_writable(path: Path) -> None:
    """An assessment takes minutes, which a mistyped folder must not waste."""
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise BadInput(f"Cannot write to {path}. --html must be a file in a folder that you may write to.")


def write_page(path: Path, assessed: Assessed, is_demo: bool = False) -> None:
    found = assessed.assessment
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    page = environment.get_template("page.html").render(
        found=found,
        fleet=charts.draw(charts.of_fleet(assessed.charts), found, height=200) if assessed.charts else None,
        drawings=[charts.draw(chart, found, height=110) for chart in assessed.charts],
        is_demo=is_demo,
        points=CHART_POINTS,
        charts=charts,
        words=words,
        units=units,
    )
    with writing(path) as out:
        out.write(page)

"""`tidebook assess` and `tidebook report`."""

import sys
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from tidebook.app.cli.options import DEFAULT_DB, TIME, Db, From, Jobs, Json, To, open_log, read_seconds, show, writing
from tidebook.domain.errors import BadInput

if TYPE_CHECKING:
    from tidebook.infra.signals.sources import PrometheusSource

app = typer.Typer()

Price = Annotated[
    list[str] | None,
    Option("--price", metavar="WHAT=AMOUNT", help="For an hour of a core (cpu), a GiB (memory), a gpu or a pod."),
]
File = Annotated[Path | None, Option(metavar="FILE", help="For Prometheus.")]


@app.command()
def assess(
    prometheus: Annotated[str, Option(metavar="URL", help="It must have kube-state-metrics' and cAdvisor's series.")],
    since: Annotated[str, Option("--from", metavar="TIME", help=TIME)] = "30d ago",
    until: To = None,
    html: Annotated[Path | None, Option(metavar="FILE", help="Also write it as one page, with charts.")] = None,
    prices: Price = None,
    namespaces: Annotated[list[str] | None, Option("--namespace", metavar="NAME", help="May be repeated.")] = None,
    selector: Annotated[str, Option(metavar="MATCHERS", help='For every series, such as cluster="prod".')] = "",
    step: Annotated[str | None, Option(metavar="TIME", help="[a minute for each 15 days]")] = None,
    pod_start: Annotated[str | None, Option(metavar="TIME", help="How long a pod takes. [as recorded, or 30s]")] = None,
    token_file: File = None,
    username: Annotated[str | None, Option(metavar="NAME", help="For Prometheus, with --password-file.")] = None,
    password_file: File = None,
    ca_file: File = None,
    headers: Annotated[list[str] | None, Option("--header", metavar="NAME=VALUE", help="For Prometheus.")] = None,
    jobs: Jobs = None,
    as_json: Json = False,
) -> None:
    """Show what HPAs, ScaledObjects and Knative revisions cost, and what other settings would have saved."""
    from tidebook.app.assess.page import check_writable, write_page
    from tidebook.app.cli import cost_terminal
    from tidebook.app.cli.progress import progress_bar
    from tidebook.app.times import parse_range
    from tidebook.audit.assess import fleet
    from tidebook.audit.cost.usage import read_prices

    keys = {"username": username, "token-file": token_file, "password-file": password_file, "ca-file": ca_file}
    source = _source(prometheus, {key: str(value) for key, value in keys.items() if value}, headers or [])
    now = time.time()
    start, end = parse_range(since, until, now)
    grid = fleet.grid_of(start, min(end, now), read_seconds("--step", step))
    options = _matchers(selector), namespaces or (), read_prices("--price", prices or ())
    if html:
        check_writable(html)
    with progress_bar("Assessing") as progress:
        assessed = fleet.assess(source, grid, *options, read_seconds("--pod-start", pod_start), jobs, progress)
    if html:
        write_page(html, assessed)
    show(assessed.assessment, partial(cost_terminal.assessment, page=html), as_json)


def _source(url: str, keys: dict[str, str], headers: list[str]) -> "PrometheusSource":
    from tidebook.infra.signals import sources

    if not all("=" in header for header in headers):
        raise BadInput("--header must be NAME=VALUE, such as X-Scope-OrgID=shop.")
    entry = {"prometheus": url, "headers": dict(header.split("=", 1) for header in headers), **keys}
    return sources.read_prometheus(entry, Path())


def _matchers(selector: str) -> str:
    from tidebook.infra.signals import promql

    matchers = selector.strip().removeprefix("{").removesuffix("}")
    if matchers and not promql.is_selector(f"up{{{matchers}}}"):
        raise BadInput(f"--selector is {selector!r}, but must be label matchers, such as 'cluster=\"prod\"'.")
    return matchers


@app.command()
def report(
    since: From = None,
    until: To = None,
    by: Annotated[str, Option(metavar="GROUP", help="workload, namespace or label=KEY.")] = "workload",
    prices: Price = None,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV. The notes then go to stderr.")] = False,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Show the pod-hours, resources, cold starts and time at the maximum that the log has on record."""
    from tidebook.app.cli import cost_terminal
    from tidebook.app.times import parse_range
    from tidebook.audit.cost import report as reports
    from tidebook.audit.cost.usage import read_prices
    from tidebook.audit.history.export import write

    if as_csv and as_json:
        raise BadInput("Give --csv or --json, not both.")
    start, end = parse_range(since, until, time.time())
    known_prices = read_prices("--price", prices or ())
    with open_log(db) as reader:
        found = reports.report(reader, start if since else None, end if until else None, by, known_prices)
    if not as_csv:
        return show(found, cost_terminal.report, as_json)
    with writing(None) as out:
        write(out, True, reports.COLUMNS, map(reports.row, found.groups))
    for note in found.notes:
        print(f"tidebook: {note}", file=sys.stderr)
    return None

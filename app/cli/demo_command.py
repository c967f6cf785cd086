"""`tidebook demo`: which demo its flags choose."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from tidebook.app.cli.options import DEFAULT_DB, Db, Json, print_json
from tidebook.domain.errors import BadInput

app = typer.Typer()


@app.command()
def demo(
    trace: Annotated[Path | None, Option(metavar="FILE", help="Take the load from a per-request trace.")] = None,
    pool: Annotated[bool, Option("--pool", help="Show starts from a warm pool beside starts from nothing.")] = False,
    worker: Annotated[bool, Option("--worker", help="Show a worker with no port, scaled on a backlog.")] = False,
    hpa: Annotated[bool, Option("--hpa", help="Explain an HPA from a recorded history, with no cluster.")] = False,
    assess: Annotated[bool, Option("--assess", help="Assess a made-up fleet, and write the page.")] = False,
    html: Annotated[Path | None, Option(metavar="FILE", help="For --assess. [tidebook-assessment.html]")] = None,
    db: Db = DEFAULT_DB,
    kafka: Annotated[str | None, Option(metavar="HOSTS", help="Run each role as a process, on these brokers.")] = None,
    as_json: Json = False,
) -> None:
    """Watch a sample server go from zero to several pods and back."""
    if assess:
        if pool or worker or hpa or trace or kafka:
            raise BadInput("--assess makes its own history, and goes only with --html and --json.")
        from tidebook.app.demo.assess import run_demo

        return run_demo(html, as_json)
    if html:
        raise BadInput("--html goes with --assess.")

    from tidebook.app.demo import demo as scaling
    from tidebook.app.demo import hpa as recorded
    from tidebook.app.demo import pool as pooling
    from tidebook.app.demo import worker as working

    if pool and trace:
        raise BadInput("--pool makes its own requests, and takes no --trace.")
    if worker and (pool or trace):
        raise BadInput("--worker makes its own jobs, and goes with neither --pool nor --trace.")
    if hpa and (pool or worker or trace or kafka):
        raise BadInput("--hpa shows a recorded history, and goes with none of --pool, --worker, --trace and --kafka.")
    result: scaling.DemoResult | pooling.PoolDemoResult | working.WorkerDemoResult | recorded.HpaDemoResult
    if hpa:
        result = recorded.run_demo(db, as_json)
    elif worker:
        result = working.run_demo(db, kafka, as_json)
    elif pool:
        result = pooling.run_demo(db, kafka, as_json)
    else:
        result = scaling.run_demo(trace, db, kafka, as_json)
    if as_json:
        print_json(result)
    raise typer.Exit(0 if result.passed else 1)

"""`tidebook simulate`, `whatif` and `tune`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from tidebook.app.cli.options import DEFAULT_DB, Db, From, Jobs, Json, Name, To, open_log, read_seconds, show
from tidebook.domain.errors import BadInput, did_you_mean

if TYPE_CHECKING:
    from tidebook.domain.autoscaler.settings import Settings
    from tidebook.infra.traces.trace import Trace

app = typer.Typer()

Set = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A setting, or for whatif signals.NAME.target. May be repeated."),
]
Policy = Annotated[str | None, Option(metavar="NAME", help="Short for --set policy=NAME.")]
Seed = Annotated[int, Option(metavar="N", min=0, help="Places the requests of a trace that has only counts.")]
Durations = Annotated[Path | None, Option(metavar="FILE", help="The durations file of Azure Functions 2019.")]
Duration = Annotated[str | None, Option(metavar="TIME", help="Of requests that have none in the trace. [100ms]")]
PodStart = Annotated[str | None, Option(metavar="TIME", help="How long a pod takes. [2s, or as recorded]")]
Only = Annotated[list[str] | None, Option("--workload", metavar="NAME", help="Only this one. May be repeated.")]
Columns = Annotated[
    list[str] | None,
    Option("--column", metavar="ROLE=NAME", help="A table's timestamp, workload, duration, duration_ms, rps or count."),
]


@app.command()
def simulate(
    trace: Annotated[Path, Argument(metavar="TRACE", help="An access log, a table or an export of rates.")],
    policy: Policy = None,
    pairs: Set = None,
    seed: Seed = 1,
    durations: Durations = None,
    duration: Duration = None,
    pod_start: PodStart = None,
    only: Only = None,
    columns: Columns = None,
    jobs: Jobs = None,
    # Not from TIDEBOOK_DB, which names the log of a real service.
    db: Annotated[str | None, Option(metavar="URL", help="Also write a new log there, for the other commands.")] = None,
    as_json: Json = False,
) -> None:
    """Run the autoscaler on a trace of requests or rates, with a model of the pods."""
    from tidebook.app.cli import simulation_terminal as views
    from tidebook.app.cli.progress import progress_bar
    from tidebook.audit.simulation import fleet, loop

    settings = _settings(pairs, policy)
    start_s = read_seconds("--pod-start", pod_start)
    if start_s is None:
        start_s = loop.POD_START_S
    requests = _trace(trace, durations, duration, only, columns)
    with progress_bar("Simulating") as progress:
        if db is None:
            outcomes = fleet.simulate(requests, settings, seed, start_s, jobs, progress)
        else:
            from tidebook.app.cli.simulated_log import simulate_into

            outcomes = simulate_into(db, requests, settings, seed, start_s, jobs, progress)
    show(fleet.report(requests, settings, seed, start_s, outcomes), views.simulation, as_json)


@app.command()
def whatif(
    workload: Name,
    pairs: Set = None,
    policy: Policy = None,
    since: From = None,
    until: To = None,
    pod_start: PodStart = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Run a workload's history under other settings, beside what happened. Without --from, its last day."""
    from tidebook.app.cli import simulation_terminal as views
    from tidebook.audit.simulation.whatif import whatif

    changes = _changes(pairs, policy)
    start_s = read_seconds("--pod-start", pod_start)
    with open_log(db) as reader:
        report = whatif(reader, workload, changes, *_range(since, until), start_s)
    show(report, views.whatif, as_json)


@app.command()
def tune(
    subject: Annotated[str, Argument(metavar="WORKLOAD|TRACE", help="A workload of the log, or a trace's file.")],
    since: From = None,
    until: To = None,
    policy: Policy = None,
    pairs: Set = None,
    seed: Seed = 1,
    durations: Durations = None,
    duration: Duration = None,
    pod_start: PodStart = None,
    only: Only = None,
    columns: Columns = None,
    sample: Annotated[int | None, Option(metavar="N", min=1, help="How many of a trace's workloads. [24]")] = None,
    jobs: Jobs = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Search for settings that cost less or start cold less. Without --from, over a workload's last week.

    For a trace, --set and --policy say what the present settings are.
    """
    from tidebook.app.cli import simulation_terminal as views
    from tidebook.app.cli.progress import progress_bar
    from tidebook.audit.simulation import tune
    from tidebook.audit.simulation.loop import POD_START_S

    settings = _settings(pairs, policy)
    start_s = read_seconds("--pod-start", pod_start)
    path = Path(subject)
    with progress_bar("Searching") as progress:
        if _is_trace(subject):
            if since or until:
                raise BadInput("--from and --to go with a workload of the log, not with a trace.")
            trace = _trace(path, durations, duration, only, columns)
            if start_s is None:
                start_s = POD_START_S
            most = sample or len(only or ()) or tune.DEFAULT_WORKLOADS
            report = tune.tune_trace(path.name, trace, settings, seed, start_s, most, jobs, progress)
        elif pairs or policy or durations or duration or only or sample or columns:
            raise BadInput(
                f"{subject} is no file, and a workload is tuned from its recorded settings and requests. "
                "--set, --policy, --durations, --duration, --workload, --column and --sample go with a trace."
            )
        else:
            with open_log(db) as reader:
                report = tune.tune(reader, subject, *_range(since, until), start_s, jobs, progress)
    show(report, views.tuning, as_json)


def _is_trace(subject: str) -> bool:
    path = Path(subject)
    if path.suffix.lower() in (".csv", ".tsv", ".json", ".jsonl", ".gz", ".log"):
        return True
    # A workload's name can be longer than the file system allows, and then `is_file` raises.
    return len(subject) < 256 and path.is_file()


def _changes(pairs: list[str] | None, policy: str | None) -> dict[str, str]:
    from tidebook.domain.autoscaler import setting_keys
    from tidebook.infra.runtime.plugins import load_policies

    load_policies()
    policy_pair = [] if policy is None else [f"policy={policy}"]
    return setting_keys.read_pairs("--set", policy_pair + (pairs or []))


def _settings(pairs: list[str] | None, policy: str | None) -> "Settings":
    from tidebook.domain.autoscaler import setting_keys
    from tidebook.domain.autoscaler.registry import policy_named

    settings = setting_keys.parse(_changes(pairs, policy))
    # This refuses a policy that is not installed.
    policy_named(settings.policy)
    return settings


def _range(since: str | None, until: str | None) -> tuple[float | None, float]:
    from tidebook.app.times import parse_range

    start, end = parse_range(since, until, time.time())
    return start if since else None, end


def _trace(
    path: Path, durations: Path | None, duration: str | None, only: list[str] | None, columns: list[str] | None
) -> "Trace":
    from tidebook.infra.traces.formats import DURATION_S, read_trace
    from tidebook.infra.traces.names import workload_name

    duration_s = read_seconds("--duration", duration)
    trace = read_trace(path, durations, DURATION_S if duration_s is None else duration_s, columns or ())
    if not only:
        return trace
    known = {load.name for load in trace.loads}
    wanted = {workload_name(name): name for name in only}
    if unknown := wanted.keys() - known:
        name = min(unknown)
        raise BadInput(f"{path} has no workload {wanted[name]!r}.{did_you_mean(name, known)}")
    return trace._replace(loads=[load for load in trace.loads if load.name in wanted])

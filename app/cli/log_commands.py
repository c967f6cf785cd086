"""Commands that look after the log, and take data out of it."""

import math
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from tidebook.app.cli.options import DEFAULT_DB, Db, From, Json, To, open_log, print_json, writing
from tidebook.domain.errors import BadInput

if TYPE_CHECKING:
    from tidebook.consumers.compactor import Ages

_READER = "tidebook_reader"

app = typer.Typer()
db_app = typer.Typer(help="Look after the log's database.", no_args_is_help=True)
app.add_typer(db_app, name="db")


def parse_ages(samples: str | None, events: str | None, defaults: "Ages") -> "Ages":
    from tidebook.app.times import parse_duration

    ages_s = {}
    for name, text in ("samples", samples), ("events", events):
        if text is not None:
            ages_s[name] = math.inf if text.lower() == "forever" else parse_duration(f"--keep-{name}", text)
            if ages_s[name] < 1:
                raise BadInput(f"--keep-{name} is {text!r}, but must be at least 1s. To drop nothing, give `forever`.")
    samples_s = ages_s.get("samples", 0)
    if samples_s > ages_s.get("events", math.inf):
        raise BadInput("--keep-samples is longer than --keep-events, but samples cannot be used without their events.")
    # Samples need their events, so a long --keep-samples lengthens the default for events.
    ages_s.setdefault("events", max(defaults.events, samples_s))
    return defaults._replace(**ages_s)


@db_app.command()
def upgrade(db: Db = DEFAULT_DB, as_json: Json = False) -> None:
    """Create the log's tables, or bring them up to this release."""
    from tidebook.infra.store.database import Database

    with closing(Database(db)) as database:
        before, after = database.upgrade()
    if as_json:
        print_json({"before": before, "after": after})
    else:
        print(f"{database.name} is {'already' if before == after else 'now'} at schema {after}.")


@db_app.command()
def compact(
    keep_samples: Annotated[str | None, Option(metavar="AGE", help="Drop older samples. Such as 7d.")] = None,
    keep_events: Annotated[str | None, Option(metavar="AGE", help="Drop older events. Such as 90d.")] = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Repack the samples now. Nothing is dropped unless an age is given. Tidebook may be running."""
    from tidebook.consumers import compactor
    from tidebook.infra.store.database import Database

    ages = parse_ages(keep_samples, keep_events, compactor.Ages())
    with closing(Database(db)) as database:
        database.check()
        done = compactor.compact(database, ages, time.time())
    if as_json:
        return print_json(done)
    print(f"Repacked {done.repacked_inputs:,} inputs.")
    if ages != compactor.Ages():
        print(
            f"Dropped {done.dropped_inputs:,} inputs, {done.dropped_events:,} events, "
            f"{done.dropped_workloads:,} removed workloads, {done.dropped_dead_letters:,} dead letters "
            f"and {done.dropped_notices:,} notices."
        )
    if done.waiting_for_relay:
        print(f"{done.waiting_for_relay:,} workloads keep more, until a relay has published their events.")
    return None


@db_app.command()
def grant(
    role: Annotated[str, Argument(metavar="[ROLE]", help="It is made if it does not exist.")] = _READER,
    namespaces: Annotated[
        list[str] | None, Option("--namespace", metavar="NAME", help="Only this namespace's rows. Repeat it for more.")
    ] = None,
    whole_log: Annotated[bool, Option("--whole-log", help="Also what `explain`, `replay` and `ui` read.")] = False,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Let a Postgres role read the views and the events, and change nothing."""
    from tidebook.infra.store.database import Database
    from tidebook.infra.store.grants import grant_reading

    only = sorted(set(namespaces or ()))
    if only and role == _READER:
        raise BadInput(
            f"{_READER} is the role for all namespaces. Name another: tidebook db grant ROLE --namespace ..."
        )
    with closing(Database(db)) as database:
        database.check()
        made, readable = grant_reading(database, role, whole_log, only)
    if as_json:
        return print_json({"role": role, "created": made, "readable": readable, "namespaces": only or None})
    where = f"only in {', '.join(only)}" if only else "in every namespace"
    print(f"{role} can read {'the whole log' if whole_log else ', '.join(readable)}, {where}.")
    if made and only:
        print(f"""It cannot log in. So that it can: ALTER ROLE "{role}" LOGIN PASSWORD '...';""")
    elif made:
        print(f"""It cannot log in. For a user who can: CREATE USER grafana PASSWORD '...' IN ROLE "{role}";""")
    return None


@app.command()
def export(
    what: Annotated[Literal["events", "samples"], Argument(metavar="events|samples", case_sensitive=False)],
    workloads: Annotated[list[str] | None, Argument(metavar="[WORKLOAD]...", help="All, if left out.")] = None,
    since: From = None,
    until: To = None,
    form: Annotated[
        Literal["jsonl", "csv"] | None,
        Option("--format", case_sensitive=False, help="jsonl, unless the file's name ends in .csv."),
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="stdout, if left out.")] = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Write events or samples as JSON Lines or CSV, one workload after another."""
    from tidebook.app.times import parse_range
    from tidebook.audit.gaps import describe, merged
    from tidebook.audit.history.export import TABLES, write
    from tidebook.audit.pools import subjects
    from tidebook.infra.store.database import Database

    if as_json and not output:
        raise BadInput("--json prints a summary, so the rows need a file: give --output.")
    if output:
        database = Database(db)
        if database.embedded and output.resolve() == Path(database.name).resolve():
            raise BadInput(f"--output is {output}, which is the log itself.")
    table = TABLES[what]
    start, end = parse_range(since, until, time.time())
    as_csv = form == "csv" if form else bool(output and output.suffix.lower() == ".csv")
    with open_log(db) as reader:
        named = dict.fromkeys(subjects.find(reader, name).status for name in workloads or ())
        statuses = list(named) or reader.statuses()
        retention_notes = (table.dropped(reader.kept(status.workload), start) for status in statuses)
        dropped = [note for note in retention_notes if note]
        gaps = merged(gap for status in statuses for gap in reader.gaps(status.workload, start, end))
        rows = (row for status in statuses for row in table.rows(reader, status, start, end))
        with writing(output) as out:
            count = write(out, as_csv, table.columns, rows)
    gap_notes = list(map(describe, gaps))
    if as_json:
        return print_json({"rows": count, "output": str(output), "dropped": dropped, "gaps": gap_notes})
    if output:
        print(f"Wrote {count:,} {what} to {output}.")
    if dropped:
        others = f" {len(dropped) - 1:,} more workloads have been cut too." if len(dropped) > 1 else ""
        print(f"tidebook: {dropped[0]}{others}", file=sys.stderr)
    for text in gap_notes:
        print(f"tidebook: {text}", file=sys.stderr)
    return None

"""The command line. Each command imports what it needs, so that the quick ones start quickly."""

import atexit
import gc
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from tidebook.app.cli import log_commands, override_commands, run_command, simulate_commands, ui_command
from tidebook.app.cli.options import DEFAULT_DB, TIME, Db, From, Json, Kafka, Name, To, open_log, print_json
from tidebook.domain.errors import BadInput
from tidebook.infra.runtime.outage import Unavailable

if TYPE_CHECKING:
    from tidebook.audit.pools.explain import PoolExplanation
    from tidebook.infra.store.reader import Reader
    from tidebook.infra.store.rows import Status

app = typer.Typer(
    help="A scale-to-zero autoscaler that explains its decisions and replays them exactly.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in run_command, simulate_commands, ui_command, override_commands, log_commands:
    app.add_typer(commands.app)


def main() -> None:
    # Imports make many objects and no garbage. Collecting among them, and again at exit, took a third of `status`.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="tidebook")
    except (BadInput, Unavailable) as error:
        print(f"tidebook: {error}", file=sys.stderr)
        sys.exit(2)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"tidebook {version('tidebook')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")] = False,
) -> None:
    pass


@app.command()
def demo(
    trace: Annotated[Path | None, Option(metavar="FILE", help="Take the load from a per-request trace.")] = None,
    pool: Annotated[bool, Option("--pool", help="Show starts from a warm pool beside starts from nothing.")] = False,
    db: Db = DEFAULT_DB,
    kafka: Annotated[str | None, Option(metavar="HOSTS", help="Run each role as a process, on these brokers.")] = None,
    as_json: Json = False,
) -> None:
    """Watch a sample server go from zero to several pods and back."""
    from tidebook.app.demo import demo as scaling
    from tidebook.app.demo import pool as pooling

    if pool and trace:
        raise BadInput("--pool makes its own requests, and takes no --trace.")
    result = pooling.run_demo(db, kafka, as_json) if pool else scaling.run_demo(trace, db, kafka, as_json)
    if as_json:
        print_json(result)
    raise typer.Exit(0 if result.passed else 1)


@app.command()
def status(db: Db = DEFAULT_DB, as_json: Json = False) -> None:
    """Show every workload's and pool's phase and pods."""
    from tidebook.audit import gaps
    from tidebook.audit.status.concerns import ConcernFinder
    from tidebook.audit.status.freshness import freshness

    with open_log(db) as reader:
        statuses, letters, heads = reader.statuses(), reader.count_dead_letters(), reader.heads()
        notices = gaps.notices(reader, time.time() - 7 * 86400)
        pools, fresh = list(_pools_now(reader, statuses)), freshness(heads, statuses, time.time())
        attention = ConcernFinder(reader, heads.values(), fresh.known_until)
        concerns = {each.workload: attention.concerns(each) for each in statuses}
    if as_json:
        workloads = [
            item._asdict() | {"as_of": heads[item.partition].clock, "concerns": concerns[item.workload]}
            for item in statuses
        ]
        told = [notice._asdict() for notice in notices]
        return print_json({"workloads": workloads, "pools": pools, "notices": told, "dead_letters": letters})
    from tidebook.app.cli import terminal

    return terminal.status(statuses, concerns, pools, notices, letters, fresh.stale)


def _pools_now(reader: "Reader", statuses: list["Status"]) -> Iterator["PoolExplanation"]:
    from tidebook.audit.pools.explain import explain
    from tidebook.audit.pools.subjects import Subject

    for status in statuses:
        # One pool whose inputs are damaged must not hide the others. `replay` names it.
        with suppress(BadInput):
            if status.policy == "pool" and status.phase != "Removed":
                yield explain(reader, Subject(status, "pool", status.workload), time.time())


@app.command()
def history(
    workload: Name,
    since: From = None,
    until: To = None,
    last: Annotated[int | None, Option(metavar="N", min=1, max=2**31, help="Only the last N events.")] = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """List the events of a workload, pool, function or pod, oldest first."""
    from tidebook.app.cli import terminal
    from tidebook.app.times import parse_range
    from tidebook.audit.history.words import tell
    from tidebook.audit.missing import gaps_in
    from tidebook.audit.pools import subjects
    from tidebook.audit.replay.rewind import dropped_events

    start, end = parse_range(since, until, time.time())
    with open_log(db) as reader:
        subject = subjects.find(reader, workload)
        entries = subject.entries(reader, last, start, end)
        # With --last, only if the list ends for want of events.
        dropped = None if len(entries) == last else dropped_events(reader.kept(subject.status.workload), start)
        gaps = gaps_in(reader, subject.status.workload, entries[0].at if len(entries) == last else start, end)
        if not as_json:
            if dropped:
                terminal.say(dropped)
            return terminal.history(entries, gaps)
        events: list[dict[str, Any]] = [
            {"version": e.version, "at": e.at, "type": e.type, "data": e.event(), "text": tell(e)} for e in entries
        ]
    told = {"events": events, "dropped": dropped, "gaps": [gap._asdict() for gap in gaps]}
    return print_json({"workload": subject.status.workload, "subject": str(subject)} | told)


@app.command()
def explain(
    workload: Name,
    at: Annotated[str | None, Option(metavar="TIME", help=f"Now, if left out. {TIME}")] = None,
    since: Annotated[str | None, Option("--from", metavar="TIME", help="Sum up what kept it from zero since.")] = None,
    until: Annotated[str | None, Option("--to", metavar="TIME", help="The end of that stretch.")] = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Say why a workload or pool has its count, why a function's start was slow, or why a pod is still there."""
    from tidebook.app.cli import terminal
    from tidebook.app.times import parse_range, parse_time
    from tidebook.audit.explain.period import awake
    from tidebook.audit.explain.workload import explain
    from tidebook.audit.pools import explain as pools
    from tidebook.audit.pools import subjects
    from tidebook.infra.runtime.plugins import load_policies

    load_policies()
    moment = parse_time("--at", "now" if at is None else at, time.time())
    if at and (since or until):
        raise BadInput("--at asks about one moment, and --from and --to about a stretch. Give one or the other.")
    if moment > time.time() + 60:
        raise BadInput(f"--at is {at!r}, which is in the future. A time without a zone is read as UTC.")
    with open_log(db) as reader:
        subject = subjects.find(reader, workload)
        if since or until:
            if subject.kind != "workload":
                raise BadInput(f"--from and --to are for workloads. For a {subject.kind}, use --at or `history`.")
            stretch = awake(reader, subject.status, *parse_range(since, until, time.time()))
            (print_json if as_json else terminal.awake)(stretch)
        elif subject.kind == "workload":
            (print_json if as_json else terminal.explanation)(explain(reader, subject.name, moment))
        else:
            (print_json if as_json else terminal.pool_explanation)(pools.explain(reader, subject, moment))


@app.command()
def replay(
    workload: Annotated[str | None, Argument(metavar="[WORKLOAD]", help="All of them, if left out.")] = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Decide again from the recorded inputs. Exits 1 if an event differs or the chain is broken."""
    from tidebook.app.cli import terminal
    from tidebook.audit.pools import subjects
    from tidebook.audit.replay.verify import replay
    from tidebook.infra.runtime.plugins import load_policies

    load_policies()
    with open_log(db) as reader:
        report = replay(reader, workload and subjects.find(reader, workload).status.workload)
    (print_json if as_json else terminal.replay)(report)
    raise typer.Exit(1 if report.mismatches else 0)


@app.command()
def compare(
    workload: Annotated[str | None, Argument(metavar="[WORKLOAD]", help="All of them, if left out.")] = None,
    since: From = None,
    until: To = None,
    pods: Annotated[int, Option(metavar="N", min=0, help="Pass over differences of up to N pods.")] = 0,
    seconds: Annotated[float, Option(metavar="N", min=0, help="Pass over those that last less than this.")] = 5,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Say where and why a shadow differed from the live scaler. Exits 1 if it did, or was mostly blind."""
    from tidebook.app.cli import terminal
    from tidebook.app.times import parse_range
    from tidebook.audit.history.compare import compare
    from tidebook.infra.runtime.plugins import load_policies

    load_policies()
    with open_log(db) as reader:
        report = compare(reader, workload, *parse_range(since, until, time.time()), pods, seconds)
    (print_json if as_json else terminal.comparison)(report)
    raise typer.Exit(1 if any(each.differences or each.mostly_blind for each in report.workloads) else 0)


@app.command("dead-letters")
def dead_letters(
    ids: Annotated[list[int] | None, Argument(metavar="[ID]...", min=1, max=2**62, help="Only these.")] = None,
    resend: Annotated[bool, Option("--resend", help="Send them to their topics again.")] = False,
    last: Annotated[int | None, Option(metavar="N", min=1, max=2**31, help="Only the last N.")] = None,
    db: Db = DEFAULT_DB,
    kafka: Kafka = None,
    as_json: Json = False,
) -> None:
    """List the messages that were refused, or send them again."""
    from tidebook.app.cli import terminal

    with open_log(db) as reader:
        letters = reader.dead_letters(last, ids)
    if missing := [number for number in ids or () if number not in letters and not last]:
        raise BadInput(f"There is no dead letter {missing[0]}.")
    sent = 0
    if resend:
        from tidebook.app.cli.resend import send_again

        sent = len(send_again(letters, db, kafka))
    if as_json:
        listed = [
            {"id": number} | letter._asdict() | {"value": letter.value.decode(errors="backslashreplace")}
            for number, letter in letters.items()
        ]
        print_json({"dead_letters": listed, "resent": sent})
    elif resend:
        terminal.say(f"Sent {sent} again. Any that is refused once more becomes a new dead letter.")
        if sent < len(letters):
            terminal.say(f"{len(letters) - sent} stay here, as they are still over the size limit.")
    else:
        terminal.dead_letters(letters)

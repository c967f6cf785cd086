"""The commands that read the log: `status`, `history`, `explain`, `replay`, `compare` and `dead-letters`."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer
from msgspec import DecodeError
from typer import Argument, Option

from tidebook.app.cli.options import DEFAULT_DB, TIME, Db, From, Json, Kafka, Name, To, open_log, print_json, show
from tidebook.domain.errors import BadInput

if TYPE_CHECKING:
    from tidebook.audit.pools.explanation import PoolExplanation
    from tidebook.infra.store.reader import Reader
    from tidebook.infra.store.rows import Status

app = typer.Typer()


@app.command()
def status(db: Db = DEFAULT_DB, as_json: Json = False) -> None:
    """Show every workload's and pool's phase and pods."""
    from tidebook.audit import gaps
    from tidebook.audit.status.concerns import ConcernFinder
    from tidebook.audit.status.freshness import freshness
    from tidebook.audit.status.lag import behind_now

    with open_log(db) as reader:
        statuses = reader.statuses()
        letters = reader.count_dead_letters()
        heads = reader.heads()
        notices = gaps.notices(reader, time.time() - 7 * 86400)
        pools = list(_pools_now(reader, statuses))
        fresh = freshness(heads, statuses, time.time())
        behind = None if fresh.stale else behind_now(reader)
        finder = ConcernFinder(reader, heads.values(), fresh.known_until)
        concerns = {row.workload: finder.concerns(row) for row in statuses}
    if as_json:
        workloads = [
            _status_fields(row) | {"as_of": heads[row.partition].clock, "concerns": concerns[row.workload]}
            for row in statuses
        ]
        notice_dicts = [notice._asdict() for notice in notices]
        answer = {"workloads": workloads, "pools": pools, "notices": notice_dicts, "dead_letters": letters}
        return print_json(answer | {"behind": behind})
    from tidebook.app.cli import terminal

    return terminal.status(statuses, concerns, pools, notices, letters, fresh.stale or behind)


def _status_fields(row: "Status") -> dict[str, Any]:
    from tidebook.audit.status.fields import fields_of

    fields = fields_of(row)
    try:
        fields["signal_problems"] = row.problems_of_signals()
    except DecodeError:
        # Its concerns say that it is damaged.
        fields["signal_problems"] = None
    return fields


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
    from tidebook.audit.gaps import gaps_in
    from tidebook.audit.history.words import describe_entries
    from tidebook.audit.pools import subjects
    from tidebook.audit.replay.rewind import dropped_events

    start, end = parse_range(since, until, time.time())
    with open_log(db) as reader:
        subject = subjects.find(reader, workload)
        entries = subject.entries(reader, last, start, end)
        # When --last has cut the list short, whatever is missing before its first event does not matter.
        cut_short = len(entries) == last
        dropped = None if cut_short else dropped_events(reader.kept(subject.status.workload), start)
        gaps = gaps_in(reader, subject.status.workload, entries[0].at if cut_short else start, end)
        texts = describe_entries(reader, entries)
        if not as_json:
            if dropped:
                terminal.say(dropped)
            return terminal.history(entries, texts, gaps)
        events: list[dict[str, Any]] = [
            {"version": e.version, "at": e.at, "type": e.type, "data": e.event(), "text": text}
            for e, text in zip(entries, texts, strict=True)
        ]
    return print_json(
        {
            "workload": subject.status.workload,
            "subject": str(subject),
            "events": events,
            "dropped": dropped,
            "gaps": [gap._asdict() for gap in gaps],
        }
    )


@app.command()
def explain(
    workload: Name,
    at: Annotated[str | None, Option(metavar="TIME", help=f"Now, if left out. {TIME}")] = None,
    since: Annotated[str | None, Option("--from", metavar="TIME", help="Sum up what kept it from zero since.")] = None,
    until: Annotated[str | None, Option("--to", metavar="TIME", help="The end of that period.")] = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Say why a workload or pool has its count, why a function's start was slow, or why a pod is still there."""
    from tidebook.app.cli import terminal
    from tidebook.app.times import parse_range, parse_time
    from tidebook.audit.explain.period import explain_period
    from tidebook.audit.explain.workload import explain
    from tidebook.audit.pools import explain as pools
    from tidebook.audit.pools import subjects
    from tidebook.infra.runtime.plugins import load_policies

    load_policies()
    moment = parse_time("--at", "now" if at is None else at, time.time())
    if at and (since or until):
        raise BadInput("--at asks about one moment, and --from and --to about a period. Give one or the other.")
    if moment > time.time() + 60:
        raise BadInput(f"--at is {at!r}, which is in the future. A time without a zone is read as UTC.")
    with open_log(db) as reader:
        subject = subjects.find(reader, workload)
        if since or until:
            if subject.kind != "workload":
                raise BadInput(f"--from and --to are for workloads. For a {subject.kind}, use --at or `history`.")
            period = explain_period(reader, subject.status, *parse_range(since, until, time.time()))
            show(period, terminal.period_explanation, as_json)
        elif subject.kind == "workload":
            show(explain(reader, subject.name, moment), terminal.explanation, as_json)
        else:
            show(pools.explain(reader, subject, moment), terminal.pool_explanation, as_json)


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
    show(report, terminal.replay, as_json)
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
    show(report, terminal.comparison, as_json)
    differs = any(result.differences or result.mostly_blind for result in report.workloads)
    raise typer.Exit(1 if differs else 0)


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
    missing = [number for number in ids or () if number not in letters]
    if missing and not last:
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

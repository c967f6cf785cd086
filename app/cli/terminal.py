"""How answers look in a terminal. Names and reasons are printed as text, never as markup."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table

from tidebook.audit import units
from tidebook.audit.gaps import describe
from tidebook.domain.chain import StoredEvent
from tidebook.domain.observations import printable
from tidebook.infra.store.rows import DeadLetter, Gap, Notice, Status

if TYPE_CHECKING:
    from tidebook.audit.explain.explanation import Explanation
    from tidebook.audit.explain.period import PeriodExplanation
    from tidebook.audit.history.compare import Comparison, ComparisonReport
    from tidebook.audit.pools.explanation import PoolExplanation
    from tidebook.audit.replay.verify import ReplayReport
    from tidebook.audit.status.concerns import Concern

console = Console(markup=False, highlight=False, emoji=False)
if not console.is_terminal:
    # Lines that go to a pipe are left whole, for grep.
    console.width = 10_000


def say(text: str = "", style: str | None = None) -> None:
    console.print(printable(text, limit=None), style=style)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        grid.add_column(heading, no_wrap=heading != headings[-1], overflow="fold")
    for row in rows:
        grid.add_row(*(printable(cell, limit=None) for cell in row))
    with console.capture() as captured:
        console.print(grid)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def section(title: str, lines: Sequence[str]) -> None:
    if lines:
        say()
        say(title, "bold")
    for line in lines:
        for part in textwrap.wrap(
            printable(line, limit=None), console.width - 4, subsequent_indent="  ", break_on_hyphens=False
        ):
            say("  " + part)


def status(
    statuses: Sequence[Status],
    concerns: Mapping[str, Sequence["Concern"]],
    pools: Sequence["PoolExplanation"],
    notices: Sequence[Notice],
    dead_letters: int,
    stale: str | None,
) -> None:
    if statuses:
        rows = (_status_row(row, concerns[row.workload]) for row in statuses)
        table(("WORKLOAD", "PHASE", "SINCE", "READY", "MODE", "POLICY", "NOTE"), rows)
    else:
        say("The log has no workloads yet.")
    for pool in pools:
        say()
        table(("POD OF " + pool.workload, "PHASE", "SINCE", "FUNCTION"), _pool_rows(pool))
    warnings = [f"{units.moment(notice.at)}: {notice.detail}" for notice in notices]
    if dead_letters:
        warnings.append(f"Refused messages: {dead_letters:,}. `tidebook dead-letters` lists them.")
    section("Notices", [*warnings, stale] if stale else warnings)


def _pool_rows(pool: "PoolExplanation") -> Iterable[tuple[str, ...]]:
    for pod in pool.pods:
        yield pod.pod, f"{pod.phase} ({pod.stage})", units.moment(pod.since), ", ".join(pod.functions)
    loaded = {name for pod in pool.pods for name in pod.functions}
    yield from (("-", "no pod", "", name) for name in pool.functions if name not in loaded)


def _status_row(status: Status, concerns: Sequence["Concern"]) -> tuple[str, ...]:
    since = units.moment(status.phase_since or status.updated_at)
    ready = f"{status.ready}/{status.desired}"
    if status.phase == "Removed":
        # The row still holds its last phase's start and counts, but nothing is known of its pods any more.
        since, ready = units.moment(status.updated_at), "-"
    notes = ". ".join(concern.text for concern in concerns)
    return status.workload, status.phase, since, ready, status.mode, status.policy, notes


def history(entries: Sequence[StoredEvent], texts: Sequence[str], gaps: Sequence[Gap]) -> None:
    if not (entries or gaps):
        say("No events in that time. `tidebook explain` with --from and --to says what kept a workload from zero.")
        return
    rows = [(entry.at, str(entry.version), text) for entry, text in zip(entries, texts, strict=True)]
    rows += [(gap.started_at, "", describe(gap)) for gap in gaps]
    rows.sort(key=lambda row: row[0])
    table(("#", "TIME", "EVENT"), ((version, units.moment(at), text) for at, version, text in rows))


def explanation(answer: "Explanation") -> None:
    say(f"{answer.workload} at {units.moment(answer.at)}", "bold")
    say(f"{answer.phase}: {answer.summary}")
    _signals(answer)
    section("Why this count", answer.why_this_count)
    section("Take note", answer.notes)
    section("Why no change", answer.why_no_change)

    def when(at: float) -> str:
        return f"{units.moment(at)} (in {units.span(at - answer.at)})"

    blockers = [
        blocker.text + (f" Until {when(blocker.until)}." if blocker.until else "") for blocker in answer.keeps_from_zero
    ]
    if answer.zero_at:
        subject = "If no more load comes, it" if answer.signals else "It"
        blockers.append(f"{subject} reaches zero at {when(answer.zero_at)} at the earliest.")
    section("What keeps it from zero", blockers)
    section("Last change", [answer.last_change] if answer.last_change else [])
    departures = [f"{switch}: {text}" for switch, text in answer.departures.items()]
    section(f"Where the policy {answer.policy} departs from Knative", departures)


def _signals(answer: "Explanation") -> None:
    # One signal in requests needs no table: the sentences say all of it.
    if [signal.kind for signal in answer.signals] in ([], ["concurrency"], ["rps"]):
        return
    rows = []
    for each in answer.signals:
        count = "-" if each.count is None else each.count
        rows.append((each.name, each.value_text, each.latest_text, each.target_text, count, each.remark))
    say()
    average = "AVERAGE" if answer.basis == "samples" else "LAST ON RECORD"
    if answer.policy == "hpa":
        # It has no window to average over, and goes by the latest value.
        value = "VALUE" if answer.basis == "samples" else average
        table(("SIGNAL", value, "TARGET", "PODS", "NOTE"), (row[:2] + row[3:] for row in rows))
    else:
        table(("SIGNAL", average, "LATEST", "TARGET", "PODS", "NOTE"), rows)


def period_explanation(answer: "PeriodExplanation") -> None:
    say(f"{answer.workload} from {units.moment(answer.start)} to {units.moment(answer.end)}", "bold")
    at_zero = (
        f"was at zero for {units.span(answer.seconds_at_zero)} of" if answer.seconds_at_zero else "had pods for all"
    )
    on_record = " on record" if answer.seconds_missing else ""
    say(f"It {at_zero} {units.span(answer.seconds)}{on_record}." if answer.seconds else "Nothing is known of its pods.")
    section("Take note", answer.notes)
    for cause in answer.causes:
        # Every start and stop has a few causes that last only a moment. They are not worth a section.
        if cause.seconds < min(60, answer.causes[0].seconds / 20):
            continue
        lines = [cause.text]
        of_requests = cause.signal in (None, "concurrency", "rps", "requests")
        if cause.code == "load_in_window" and of_requests and answer.sources:
            interval_s = answer.load_every_seconds
            often = f", typically every {units.span(interval_s)}" if interval_s else ""
            lines.append(f"Load was reported by {', '.join(answer.sources)}{often}.")
        when = units.moment(cause.at)
        section(f"For {units.span(cause.seconds)} ({cause.seconds / answer.seconds:.0%}), as at {when}", lines)


def pool_explanation(answer: "PoolExplanation") -> None:
    say(f"{answer.subject} at {units.moment(answer.at)}", "bold")
    say(f"{answer.phase}: {answer.summary}")
    for title, lines in ("Take note", answer.notes), *answer.sections.items():
        section(title, lines)


def replay(report: "ReplayReport") -> None:
    replayed = report.events - report.verified_only
    counts = f"{replayed:,} events and {report.inputs:,} inputs of {units.plural(report.streams, 'workload', ',')}"
    verdict = f"{report.mismatches} with a mismatch" if report.mismatches else "no mismatch"
    if report.not_replayable:
        verdict = f"{len(report.not_replayable)} could not be replayed, and of the rest {report.mismatches} differ"
    say(f"Replayed {counts}: {verdict}.", "bold red" if report.mismatches else "bold")
    section("First difference", [f"{stream.workload}: {stream.detail}." for stream in report.differences])
    unchecked = [f"{stream.workload}: {stream.detail}" for stream in report.not_replayable]
    section("Not replayable here; only the chain was checked", unchecked)
    if report.cuts:
        latest = units.moment(max(cut.samples_from for cut in report.cuts))
        lines = [
            f"{report.verified_only:,} events have outlived their samples. Their chain was verified, not replayed.",
            f"Retention has cut {len(report.cuts):,} of the workloads, the latest at {latest}. --json lists each cut.",
        ]
        section("Before that", lines)


def comparison(report: "ComparisonReport") -> None:
    def row(result: "Comparison") -> tuple[object, ...]:
        parts = result.seconds_blind, result.seconds_equal, result.seconds_within_one
        shares = (f"{100 * part / (result.seconds or 1):.0f} %" for part in parts)
        pod_seconds = f"{result.live_pod_seconds:,.0f}", f"{result.shadow_pod_seconds:,.0f}"
        return result.workload, units.span(result.seconds), *shares, *pod_seconds, len(result.differences)

    headings = "WORKLOAD", "WATCHED", "BLIND", "EQUAL", "WITHIN 1", "LIVE POD-S", "SHADOW POD-S", "DIFFERENCES"
    table(headings, map(row, report.workloads))
    notes: list[str | None] = []
    for result in report.workloads:
        notes += [result.mostly_blind, result.dropped, *result.missing]
        for difference in result.differences:
            when = f"from {units.moment(difference.start)} for {units.span(difference.end - difference.start)}"
            widest = f"at the widest, live {difference.live} and shadow {difference.shadow}"
            section(f"{result.workload}, {when}: {widest}", difference.why)
    # One outage leaves the same note for many workloads, so each is shown once.
    section("Not compared", [note for note in dict.fromkeys(notes) if note])
    section("What a shadow cannot see", [report.cannot_see])


def dead_letters(letters: Mapping[int, DeadLetter]) -> None:
    if not letters:
        say("No dead letters.")
        return
    rows = (
        (
            number,
            units.moment(letter.at),
            f"{letter.topic}[{letter.partition}]@{letter.message_offset}",
            letter.reason,
            f"{letter.detail} | {letter.value[:120].decode(errors='replace')}",
        )
        for number, letter in letters.items()
    )
    table(("ID", "TIME", "ORIGIN", "REASON", "DETAIL | MESSAGE"), rows)

"""How an assessment and a report look in a terminal."""

from pathlib import Path
from typing import TYPE_CHECKING

from tidebook.app.assess import words
from tidebook.app.cli.terminal import say, section, table
from tidebook.audit import units

if TYPE_CHECKING:
    from tidebook.audit.assess.fleet import Assessment
    from tidebook.audit.cost.report import Group, Report

# Of more workloads, only the first are shown.
_ROWS, _MANIFESTS = 30, 3


def assessment(found: "Assessment", page: Path | None) -> None:
    say(words.headline(found), "bold")
    for line in words.summary(found):
        say(line)
    say()
    rows = (
        (
            *(each.workload, each.kind, words.amount(each.cost.pod_hours if each.was_read else None)),
            *(words.hours(each.at_maximum_s), words.hours(each.overloaded_s), words.trust(each), each.verdict),
        )
        for each in found.workloads[:_ROWS]
    )
    table(("WORKLOAD", "KIND", "POD-HOURS", "AT MAXIMUM", "OVERLOADED", "MODEL", "RESULT"), rows)
    for each in found.workloads[:_MANIFESTS]:
        if each.saving:
            section(each.workload, [each.saving.how_to_apply, *each.notes])
            for line in (each.saving.manifest or "").splitlines():
                say(f"    {line}")
    more = f"The first {_ROWS} workloads are shown. " if len(found.workloads) > _ROWS else ""
    section("Notes", [*found.notes, f"{more}--html and --json have each workload's notes and manifest."])
    section("What this cannot know", found.assumptions)
    section("The page, with charts", [str(page)] if page else [])


def report(found: "Report") -> None:
    say(units.time_range(found.since, found.until), "bold")

    def row(group: "Group") -> list[str]:
        usage = group.usage
        figures = usage.pod_hours, usage.cpu_hours, usage.memory_gib_hours, usage.gpu_hours
        money = [words.money(usage.money)] if found.prices else []
        cold_starts = words.UNKNOWN if group.cold_starts is None else f"{group.cold_starts:,}"
        return [group.name, *map(words.amount, figures), *money, cold_starts, words.hours(group.at_maximum_s)]

    headings = found.by.upper(), "POD-HOURS", "CORE-HOURS", "GIB-HOURS", "GPU-HOURS"
    table(
        (*headings, *["MONEY"] * bool(found.prices), "COLD STARTS", "AT MAXIMUM"),
        map(row, [found.total, *found.groups]),
    )
    section("Notes", found.notes)

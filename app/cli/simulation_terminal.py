"""How simulations, what-ifs and tunings look in a terminal."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tidebook.app.cli.terminal import say, section, table
from tidebook.audit import units

if TYPE_CHECKING:
    from tidebook.audit.simulation import fleet
    from tidebook.audit.simulation.tune import Trial, Tuning
    from tidebook.audit.simulation.whatif import Trust, WhatIf

_COLDEST = 10
_COLUMNS = {
    "pod_seconds": "POD-SECONDS",
    "cold_starts": "COLD STARTS",
    "waiting_s": "WAITING, S",
    "backlog_wait_s": "BACKLOG WAIT, S",
    "overloaded_s": "OVERLOADED, S",
}


def _settings(settings: Mapping[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())


def _change(value: float, base: float) -> str:
    if not round(base):
        return f"+{value:,.0f}" if round(value) else ""
    if abs(value / base - 1) < 0.005:
        return ""
    return f"{value / base - 1:+.0%}" if value < 10 * base else f"×{value / base:,.0f}"


def _doubts(trust: "Trust", warnings: Sequence[str]) -> None:
    titles = {"good": "Take note", "rough": "This estimate is rough", "worthless": "This estimate is worthless"}
    section(titles[trust], warnings)


def simulation(report: "fleet.SimulationReport") -> None:
    say(f"{report.format}, {units.time_range(report.since, report.until)}, under {_settings(report.settings)}", "bold")
    rows = {
        "Workloads": f"{report.workloads:,}",
        "Requests": f"{report.requests:,}",
        "Cold starts": f"{report.cold_starts:,} ({report.cold_starts / max(report.requests, 1):.1%} of requests)",
        "Refused": f"{report.refused:,}",
        "Wait": f"{report.wait_p50_s:g} s at p50, {report.wait_p99_s:g} s at p99, {report.waiting_s:,.0f} s in all",
        "Pod starts": f"{report.pod_starts:,}",
        "Pod-seconds": f"{report.pod_seconds:,.0f} ({report.idle_pod_seconds:,.0f} of them idle)",
        "Scale changes": f"{report.scale_changes:,}",
        "Overload": f"{report.overload_share:.2%} of the load was above the ready pods' capacity",
    }
    for label, text in rows.items():
        say(f"  {label:<15}{text}")
    if report.workloads > 1:
        coldest = sorted(report.by_workload.items(), key=lambda item: -item[1].cold_starts)[:_COLDEST]
        say()
        table(
            ("MOST COLD STARTS", "REQUESTS", "COLD STARTS", "POD-SECONDS"),
            ((name, f"{of.requests:,}", f"{of.cold_starts:,}", f"{of.pod_seconds:,.0f}") for name, of in coldest),
        )
    section("Assumptions", report.assumptions)


def whatif(report: "WhatIf") -> None:
    say(f"{report.workload} with {_settings(report.changes)}", "bold")
    requests = "" if report.requests is None else f", about {units.plural(report.requests, 'request', ',')}"
    say(units.time_range(report.since, report.until) + requests)
    say()
    labels = {
        "pod_seconds": "Pod-seconds",
        "cold_starts": "Cold starts",
        "waiting_s": "Waiting, s",
        "overloaded_s": "Overloaded, s",
        "refused": "Refused",
        "scale_changes": "Scale changes",
        "peak_pods": "Most pods",
    }
    sides = report.recorded, report.model, report.candidate
    rows = []
    for name, label in labels.items():
        if getattr(report.model, name) is not None:
            rows.append(_compared(label, [getattr(side, name) for side in sides], name in report.estimated))
    for signal in report.model.backlogs:
        backlogs = [side.backlogs[signal] for side in sides]
        rows.append(_compared(f"Peak of {signal}", [backlog.peak for backlog in backlogs], True))
        rows.append(_compared(f"Mean wait in {signal}, s", [backlog.mean_wait_s for backlog in backlogs], True, 1))
    table(("", "RECORDED", "MODEL", "WHAT IF", "AGAINST MODEL"), rows)
    say()
    say("RECORDED is what was counted at the time, unless it says otherwise. The other columns are estimates.")
    say(f"MODEL is the simulation with the recorded settings. Its pod-seconds are off by {report.model_error:+.1%}.")
    _doubts(report.trust, report.warnings)
    section("Assumptions", report.assumptions)


def _compared(label: str, figures: Sequence[Any], is_estimate: bool, decimals: int = 0) -> tuple[str, ...]:
    recorded, model, candidate = ("unknown" if figure is None else f"{figure:,.{decimals}f}" for figure in figures)
    if is_estimate and figures[0] is not None:
        recorded += " (estimate)"
    return label, recorded, model, candidate, _change(figures[2], figures[1])


def tuning(report: "Tuning") -> None:
    from tidebook.audit.simulation.tune import shown

    columns = [name for name in _COLUMNS if getattr(report.present.later, name) is not None]

    def cell(trial: "Trial", name: str) -> str:
        ours, theirs = getattr(trial.later, name), getattr(report.present.later, name)
        return f"{shown(name, ours)} {_change(ours, theirs)}" if name in report.weighed else shown(name, ours)

    def row(trial: "Trial") -> tuple[str, ...]:
        mark = ""
        if trial is report.chosen:
            mark = "chosen"
        elif trial is report.present:
            mark = "present"
        return mark, *(cell(trial, name) for name in columns), _settings(trial.changes)

    say(f"{report.subject}: {len(report.trials)} settings tried", "bold")
    say(f"Chosen on   {units.time_range(report.since, report.split)}")
    say(f"Reported on {units.time_range(report.split, report.until)}")
    say()
    if report.trust == "worthless":
        say(report.summary, "bold")
        _doubts(report.trust, report.warnings)
        return
    # Of trials with equal costs only the first is shown, since it has the fewest changes.
    distinct = {(trial.earlier.costs, trial.later.costs): trial for trial in report.trials[::-1] if trial.on_frontier}
    listed = [*distinct.values(), report.present, report.chosen]
    frontier = (trial for trial in report.trials if any(trial is other for other in listed))
    say("The frontier of the earlier part, with its figures on the later part:")
    table(("", *(_COLUMNS[name] for name in columns), "CHANGES"), map(row, frontier))
    say()
    say(report.summary, "bold")
    if report.manifest:
        say(report.paste_into or "")
        say()
        for line in report.manifest.splitlines():
            say(line)
    _doubts(report.trust, report.warnings)
    section("Assumptions", report.assumptions)

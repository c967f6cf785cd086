"""The sentences and figures that the terminal and the page share."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING

from tidebook.audit import units

if TYPE_CHECKING:
    from tidebook.audit.assess.fleet import Assessment
    from tidebook.audit.assess.workload import WorkloadAssessment
    from tidebook.audit.cost.usage import Usage

UNKNOWN = "unknown"


def amount(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:,.0f}" if value >= 100 else units.number(float(f"{value:.3g}"))


def money(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.{0 if value >= 1000 else 2}f}"


def hours(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    return units.span(seconds) if seconds else "never"


def days(seconds: float) -> str:
    return units.plural(round(seconds / 86400), "day") if seconds >= 86400 else units.span(seconds)


def day(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%-d %b}"


def dates(since: float, until: float) -> str:
    return f"{day(since)} to {day(until - 1)} {datetime.fromtimestamp(until - 1, UTC):%Y}"


def resources(usage: "Usage") -> str:
    """What there is to say besides the pod-hours."""
    named = {"core-hours": usage.cpu_hours, "GiB-hours": usage.memory_gib_hours, "GPU-hours": usage.gpu_hours}
    return ", ".join(f"{amount(value)} {name}" for name, value in named.items() if value)


def _spelled(usage: "Usage") -> str:
    parts = [f"{amount(usage.pod_hours)} pod-hours", resources(usage)]
    priced = "" if usage.money is None else f", or {money(usage.money)} at your prices"
    return ", ".join(filter(None, parts)) + priced


def trust(workload: "WorkloadAssessment") -> str:
    return workload.trust if workload.model_error is None else f"{workload.trust} ({workload.model_error:+.1%})"


def headline(found: "Assessment") -> str:
    total = found.total
    if total.with_saving:
        return (
            f"Other settings would have saved {total.saved_share:.{0 if total.saved_share >= 0.1 else 1}%} of pod-hours"
        )
    if total.trust["good"] + total.trust["rough"]:
        return "No saving was found that the record supports"
    return "No workload could be modelled, so only the cost is known"


def summary(found: "Assessment") -> list[str]:
    total, degrees = found.total, found.total.trust
    workloads = units.plural(total.workloads, "workload", ",")
    lines = [f"From {dates(found.since, found.until)}, {workloads} took {_spelled(total.cost)}."]
    if total.with_saving:
        lines.append(
            f"In the last {days(found.until - found.split)}, which had no say in the choice, other settings for "
            f"{total.with_saving:,} of them would have saved {_spelled(total.saved)}. That is an estimate."
        )
    results = {"good": "fits", "rough": "fits roughly", "off": "is off", "unchecked": "could not be checked"}
    counts = [f"{result} for {degrees[degree]:,}" for degree, result in results.items() if degrees[degree]]
    lines.append(f"Beside the recorded pods, the model {units.listed(counts)}. Only where it fits is a saving claimed.")
    return lines

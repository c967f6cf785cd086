"""The pieces of SQL that several views share. Each leaves out events that were dated by a wrong clock."""

from tidebook.migrations.dialects import not_misdated

# The events that order a count of pods or a route for an autoscaler.
ORDERS = "'ScaleDecided', 'RouteDecided', 'CommandIssued'"
# With those of a pool, the events that `ops_commands` lists.
COMMANDS = f"{ORDERS}, 'PoolResized', 'PodClaimed', 'PodDismissed'"
# The events that end a count of an autoscaler's pods, and those about one pod of a pool. Each has partial indexes,
# which SQLite uses only for a query that has the same list.
COUNTS = "'PodsChanged', 'Removed', 'Faulted'"
POD_STEPS = "'PodMoved', 'LoadChanged', 'ClaimEnded'"
RESIZES = "'ScaleDecided', 'PoolResized', 'HpaScaled'"
NO_TEXT = "CAST(NULL AS text)"
NEWEST_FIRST = "candidate.at DESC, candidate.version DESC"
# The table of the baseline: the events from before a retention cut that still held at it.
BASELINE = "standing"


def is_before(alias: str) -> str:
    """The condition that `candidate` comes before the event with this alias."""
    return f"(candidate.at, candidate.version) < ({alias}.at, {alias}.version)"


def latest(value: str, event_type: str, of: str, before: str = "", table: str = "events", where: str = "TRUE") -> str:
    """A value from a workload's latest event of a type. The value and `where` call that event `candidate`.

    `of` is the alias of a row that names the workload. `before` is the alias of an event at which the search stops.
    """
    earlier = f"AND {is_before(before)}" if before else ""
    return f"""(
        SELECT {value} FROM {table} candidate
        WHERE candidate.workload = {of}.workload AND candidate.type = '{event_type}' {earlier}
            AND {where} AND {not_misdated("candidate")}
        ORDER BY {NEWEST_FIRST} LIMIT 1)"""


def latest_or_baseline(value: str, event_type: str, of: str, before: str = "", where: str = "TRUE") -> str:
    """Like `latest`, but also finds an event that is older than the retention cut."""
    in_events = latest(value, event_type, of, before, where=where)
    in_baseline = latest(value, event_type, of, before, BASELINE, where)
    return f"coalesce({in_events}, {in_baseline})"


def time_of_next(event_type: str) -> str:
    """When the first event of a type followed the event `e` in its workload."""
    return f"""(
        SELECT later.at FROM events later
        WHERE later.workload = e.workload AND later.type = '{event_type}'
            AND (later.at, later.version) > (e.at, e.version) AND {not_misdated("later")}
        ORDER BY later.at, later.version LIMIT 1)"""


def first(value: str, table: str, where: str, of: str = "e", backwards: bool = False) -> str:
    """A value from a workload's first matching event, by version. The value and `where` call that event `candidate`."""
    return f"""(
        SELECT {value} FROM {table} candidate
        WHERE candidate.workload = {of}.workload AND {where} AND {not_misdated("candidate")}
        ORDER BY candidate.version {"DESC" if backwards else "ASC"} LIMIT 1)"""

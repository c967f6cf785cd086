"""Gives a table's columns the names that the readers know: as the user says, or else as a known tool names them."""

from collections.abc import Iterable, Mapping

from tidebook.domain.errors import BadInput, did_you_mean
from tidebook.infra.traces.access_logs import ENVOY_JSON, NGINX_JSON
from tidebook.infra.traces.cells import DURATIONS
from tidebook.infra.traces.table import Table, column_name

# What `--column` can assign, and the name by which the readers know it.
_ROLES = {
    "timestamp": "timestamp",
    "workload": "workload",
    "duration": "durationseconds",
    "duration_ms": "durationms",
    "rps": "rps",
    "count": "count",
}
TIMES = "timestamp", "starttime", "timeiso8601", "timelocal", "time"
_HOSTS = "proxyupstreamname", "authority", "vhost", "host", "httphost", "servername"
_RATES = "rps", "qps", "requestspersecond"
_OF_ENVOY = {"starttime", "authority", "responsecode", "responseflags", "upstreamhost", "upstreamcluster"}

# By the readers' name for a column, what the user has typed for it.
Chosen = Mapping[str, str]


def read_choices(pairs: Iterable[str]) -> Chosen:
    chosen: dict[str, str] = {}
    for pair in pairs:
        role, _, title = map(str.strip, pair.partition("="))
        if role not in _ROLES or not title:
            raise BadInput(f"--column is {pair!r}, but must be ROLE=NAME, with one of the roles {', '.join(_ROLES)}.")
        if _ROLES[role] in chosen or column_name(title) in map(column_name, chosen.values()):
            raise BadInput(f"--column is {pair!r}, but that role or that column has been given already.")
        chosen[_ROLES[role]] = title
    for one, other in ("duration", "duration_ms"), ("rps", "count"):
        if _ROLES[one] in chosen and _ROLES[other] in chosen:
            raise BadInput(f"--column gives both {one} and {other}. Give one.")
    return chosen


def has_time(columns: list[str], chosen: Chosen) -> bool:
    if "timestamp" in chosen:
        return column_name(chosen["timestamp"]) in columns
    return any(name in columns for name in TIMES) or {"endtimestamp", "duration"} <= set(columns)


def named(table: Table, chosen: Chosen) -> Table:
    own = table.columns
    roles: dict[str, str] = {}
    for role, title in chosen.items():
        if column_name(title) not in own:
            raise BadInput(f"it has no column {title!r}.{did_you_mean(title, table.titles)}")
        roles[column_name(title)] = role

    def assume(role: str, names: Iterable[str]) -> str | None:
        found = next((name for name in names if name in own and name not in roles), None)
        if found is None or role in roles.values():
            return None
        roles[found] = role
        if found != role and role != "timestamp":
            table.notes.append(f"Its column {table.titles[own.index(found)]} is read as {_spelled(role)}.")
        return found

    log = table.log
    if "endtimestamp" not in own:
        assume("timestamp", TIMES)
    if "func" not in own:
        assume("workload", ("workload", *_HOSTS))
    if "count" not in chosen:
        assume("rps", _RATES)
    if "timestamp" in roles.values() and not (
        log or DURATIONS.keys() & chosen or {"durationseconds", "durationms"} & set(own)
    ):
        if assume("durationseconds", ["requesttime"]):
            log = NGINX_JSON
        elif len(_OF_ENVOY.intersection(own)) > 1 and assume("durationms", ["duration"]):
            log = ENVOY_JSON
    # A column whose role has gone to another is left with a name that no reader knows.
    taken = {*roles.values()}
    for rivals in DURATIONS.keys(), {"rps", "count"}:
        taken |= set(rivals) if taken & set(rivals) and (log or chosen) else set()
    return table._replace(columns=[roles.get(name, f"-{name}" if name in taken else name) for name in own], log=log)


def _spelled(role: str) -> str:
    words = {"durationseconds": "a duration in seconds", "durationms": "a duration in milliseconds"}
    return words.get(role, "requests a second" if role == "rps" else f"the {role}")

"""The views for operators. docs/reference/sql.md describes their columns.

They hold no data and may read any table, so only the latest revision makes them. A new revision takes over the call of
`put_views`, and the copying of their grants.

In every query `e` is the event that a row is about, `w` its workload's status row, `p` its partition, `c` its
retention cut, and `g` a gap. `candidate` is the event that a subquery is searching for.
"""

from sqlalchemy import Connection

from tidebook.migrations.dialects import Dialect, dialect_of, execute, not_misdated
from tidebook.migrations.pod_views import pod_seconds, pool_pods
from tidebook.migrations.stuck_view import stuck
from tidebook.migrations.subqueries import (
    COMMANDS,
    NEWEST_FIRST,
    NO_TEXT,
    ORDERS,
    RESIZES,
    is_before,
    latest_or_baseline,
    time_of_next,
)
from tidebook.migrations.usage_view import usage

# A change of count is a reversal if it goes against one that was made within this time before it.
_REVERSAL_S = 300
# The signal `requests` has no target, and is recorded with one that no load can reach.
_NO_TARGET = "1000000000000000.0"


def put_views(connection: Connection) -> None:
    sql = dialect_of(connection)
    views = {
        "ops_workloads": _workloads(sql),
        "ops_decisions": _decisions(sql),
        "ops_cold_starts": f"{_autoscaler_cold_starts(sql)} UNION ALL {_pool_cold_starts(sql)}",
        "ops_pod_seconds": pod_seconds(sql),
        "ops_flapping": _flapping(sql),
        "ops_stuck": stuck(sql),
        "ops_commands": _commands(sql),
        "ops_pool_pods": pool_pods(sql),
        "ops_gaps": _gaps(sql),
        "ops_usage": usage(sql),
    }
    for name, query in views.items():
        execute(connection, sql.put_view(name, query))


def _workloads(sql: Dialect) -> str:
    phase_since = """CASE WHEN w.phase IN ('Removed', 'Faulted') THEN w.updated_at
        WHEN w.policy <> 'pool' THEN w.phase_since END"""
    return f"""
        SELECT w.workload, w.policy, w.executor, w.phase,
            nullif(w.phase_reason, '') AS phase_reason,
            {sql.time(phase_since)} AS phase_since,
            w.desired, w.ready, nullif(w.mode, '') AS mode, w.panic, w.capped,
            nullif(w.hold, '') AS hold,
            nullif(w.override, '') AS override,
            {sql.time("w.updated_at")} AS last_event_at,
            {sql.time("p.clock")} AS as_of,
            {sql.time("nullif(c.samples_from, 0)")} AS samples_from,
            {sql.time("nullif(c.events_from, 0)")} AS events_from,
            nullif(w.deciding_signal, '') AS deciding_signal,
            nullif(w.silent_signals, '') AS silent_signals
        FROM workloads w
        JOIN partitions p ON p.partition = w.partition
        LEFT JOIN cuts c ON c.workload = w.workload"""


def _decisions(sql: Dialect) -> str:
    event, assessment = sql.payload("e"), sql.payload("assessment")
    is_assessment = f"candidate.type = 'LoadAssessed' AND {is_before('e')}"
    # An assessment has zeros where nothing was measured: under a fallback, and when no signal has a say.
    winner = f"CASE WHEN {assessment.code('reason')} <> 'no_signal' THEN {assessment.code('signal')} END"
    no_value = f"""'"name":"' || {winner} || '","value":null'"""
    is_measured = f"""({assessment.code("reason")} <> 'no_signal'
        AND coalesce(replace(assessment.payload, {no_value}, '') = assessment.payload, TRUE))"""
    has_target = f"{assessment.code('reason')} <> 'no_signal' AND coalesce({winner}, '') <> 'requests'"
    signals = f"""CASE WHEN replace(assessment.payload, '"signals":[', '') <> assessment.payload
        THEN replace({assessment.text("signals")}, '"target":{_NO_TARGET}', '"target":null') END"""
    return f"""
        SELECT e.workload, e.version, {sql.time("e.at")} AS at,
            {event.integer("previous")} AS previous,
            {event.integer("replicas")} AS replicas,
            {event.code("reason")} AS reason,
            coalesce({event.flag("shadow")}, FALSE) AS shadow,
            {sql.time("assessment.at")} AS assessed_at,
            CASE WHEN {is_measured} THEN {assessment.real("observed_stable")} END AS observed_stable,
            CASE WHEN {is_measured} THEN {assessment.real("observed_panic")} END AS observed_panic,
            CASE WHEN {has_target} THEN {assessment.real("target")} END AS target,
            {assessment.flag("panic")} AS panic,
            {event.code("signal")} AS signal,
            {winner} AS observed_signal,
            {signals} AS signals
        FROM events e
        {sql.join_first("assessment", is_assessment, order_by=NEWEST_FIRST)}
        WHERE e.type IN ({RESIZES}) AND {not_misdated("e")}"""


def _autoscaler_cold_starts(sql: Dialect) -> str:
    """Each raise from zero with no pod ready, up to the first ready pod or whatever else ended the wait."""
    event, ending, candidate = sql.payload("e"), sql.payload("ending"), sql.payload("candidate")
    ends_the_wait = f"""candidate.version > e.version AND CASE
        WHEN candidate.type = 'PodsChanged' THEN {candidate.integer("ready")} > 0
        WHEN candidate.type = 'ScaleDecided' THEN {candidate.integer("replicas")} = 0
        ELSE candidate.type IN ('Removed', 'Faulted') END"""
    ordered_before = latest_or_baseline(candidate.integer("replicas"), "ScaleDecided", of="e", before="e")
    raises_from_zero = f"""CASE
        WHEN e.type = 'ScaleDecided' THEN {event.integer("previous")} = 0 AND NOT {event.flag("shadow")}
        ELSE {event.code("reason")} = 'woken_by_gateway' AND coalesce({ordered_before}, 0) = 0 END"""
    ready_at_start = latest_or_baseline(candidate.integer("ready"), "PodsChanged", of="e", before="e")
    ready_before_end = latest_or_baseline(candidate.integer("ready"), "PodsChanged", of="e", before="ending")
    ready = f"CASE WHEN ending.at IS NULL OR e.type = 'Adopted' THEN {ready_at_start} ELSE {ready_before_end} END"
    return f"""
        SELECT e.workload, e.version, {sql.time("e.at")} AS at,
            {sql.time("ending.at")} AS ended_at,
            {sql.duration("coalesce(ending.at, p.clock) - e.at")} AS seconds,
            CASE WHEN ending.at IS NULL THEN 'waiting'
                WHEN ending.type = 'PodsChanged' THEN 'ready'
                WHEN {ending.code("reason")} = 'activation_timeout' THEN 'timed_out'
                ELSE 'abandoned' END AS outcome,
            {event.code("reason")} AS reason,
            {NO_TEXT} AS function,
            {NO_TEXT} AS pod,
            CAST(NULL AS double precision) AS queued_seconds,
            CAST(NULL AS double precision) AS load_seconds
        FROM events e
        JOIN partitions p ON p.partition = e.partition
        {sql.join_first("ending", ends_the_wait, order_by="candidate.version")}
        WHERE e.type IN ('ScaleDecided', 'Adopted') AND {not_misdated("e")}
            AND {raises_from_zero} AND coalesce({ready}, 0) = 0"""


def _pool_cold_starts(sql: Dialect) -> str:
    """Each claim of a pod, in the columns of `_autoscaler_cold_starts`."""
    claim = sql.payload("e")
    asked_at, outcome = claim.real("asked_at"), claim.code("outcome")
    # A claim that got no pod may be recorded long after it ended, so its event's time is not its end.
    ended_at = f"(CASE WHEN {claim.code('pod')} IS NULL THEN {asked_at} + {claim.real('queued_s')} ELSE e.at END)"
    return f"""
        SELECT e.workload, e.version, {sql.time(asked_at)},
            {sql.time(ended_at)},
            {sql.duration(f"{ended_at} - {asked_at}")},
            CASE WHEN {outcome} = 'served' THEN 'ready'
                WHEN {outcome} IN ('failed', 'timed_out', 'started_directly') THEN {outcome}
                ELSE 'abandoned' END,
            CASE WHEN {claim.integer("warm")} > 0 THEN 'warm_pool' ELSE 'empty_pool' END,
            {claim.code("function")},
            {claim.code("pod")},
            {claim.real("queued_s")},
            {claim.real("load_s")}
        FROM events e WHERE e.type = 'ClaimEnded' AND {not_misdated("e")}"""


def _flapping(sql: Dialect) -> str:
    def change(alias: str) -> str:
        resize = sql.payload(alias)
        return f"({resize.integer('replicas')} - {resize.integer('previous')})"

    event = sql.payload("e")
    is_recent_resize = f"candidate.type = e.type AND candidate.at >= e.at - {_REVERSAL_S} AND {is_before('e')}"
    resizes = f"""
        SELECT e.workload, {sql.hour("e.at")} AS hour, {event.integer("replicas")} AS replicas,
            CASE WHEN {event.integer("previous")} = 0 THEN 1 ELSE 0 END AS wake,
            CASE WHEN {change("e")} * {change("earlier")} < 0 THEN 1 ELSE 0 END AS reversal
        FROM events e
        {sql.join_first("earlier", is_recent_resize, order_by=NEWEST_FIRST)}
        WHERE e.type IN ({RESIZES}) AND {not_misdated("e")}"""
    return f"""
        SELECT workload, hour, count(*) AS changes, sum(reversal) AS reversals, sum(wake) AS wakes,
            min(replicas) AS min_replicas, max(replicas) AS max_replicas
        FROM ({resizes}) e
        GROUP BY workload, hour HAVING sum(reversal) > 0"""


def _commands(sql: Dialect) -> str:
    event, result, candidate = sql.payload("e"), sql.payload("result"), sql.payload("candidate")
    # Compared with a bare column, SQLite would convert the left side, and then not use the index `ops_results`.
    is_result = f"candidate.type = 'CommandFinished' AND {candidate.command_version()} = e.version + 0"
    later_orders = ", ".join(map(time_of_next, ("CommandIssued", "ScaleDecided", "RouteDecided")))
    return f"""
        SELECT e.workload, e.version, {sql.time("e.at")} AS at,
            CASE e.type WHEN 'PodClaimed' THEN 'specialize'
                WHEN 'PodDismissed' THEN {event.code("action")}
                ELSE 'scale' END AS command,
            {event.integer("replicas")} AS replicas,
            nullif({event.code("mode")}, 'None') AS mode,
            {event.code("pod")} AS pod,
            {event.code("reason")} AS reason,
            CASE WHEN result.at IS NOT NULL THEN {result.code("outcome")}
                WHEN e.type NOT IN ({ORDERS}) THEN 'sent'
                WHEN coalesce({later_orders}) IS NOT NULL THEN 'superseded'
                ELSE 'pending' END AS outcome,
            {sql.time("result.at")} AS finished_at,
            {sql.duration("result.at - e.at")} AS seconds,
            CASE WHEN {result.code("detail")} IS NOT NULL THEN {result.text("detail")} END AS detail
        FROM events e
        {sql.join_first("result", is_result, order_by="candidate.version DESC")}
        WHERE e.type IN ({COMMANDS}) AND NOT coalesce({event.flag("shadow")}, FALSE) AND {not_misdated("e")}"""


def _gaps(sql: Dialect) -> str:
    # A restore is noticed only in some partitions, but it is the cause of the gaps that all have at that time.
    overlaps_restore = """EXISTS (SELECT 1 FROM gaps other WHERE other.cause = 'restored'
        AND other.ended_at > g.started_at AND other.started_at < g.ended_at)"""
    return f"""
        SELECT w.workload, {sql.time("g.started_at")} AS at, {sql.time("g.ended_at")} AS ended_at,
            {sql.duration("g.ended_at - g.started_at")} AS seconds,
            CASE WHEN {overlaps_restore} THEN 'restored' ELSE g.cause END AS cause
        FROM gaps g JOIN workloads w ON w.partition = g.partition
        WHERE g.misdated = 0 AND (w.phase <> 'Removed' OR w.updated_at > g.started_at)"""

"""The views for operators. docs/reference/sql.md describes their columns.

They hold no data, so only the latest revision makes them. To change one, add a revision that calls `put_views`.

In every query `e` is the event that a row is about, `w` its workload's status row, `p` its partition, `c` its
retention cut, and `g` a gap. `candidate` is the event that a subquery is searching for.
"""

from sqlalchemy import Connection

from tidebook.migrations.dialects import Dialect, dialect_of, not_misdated
from tidebook.migrations.stuck_view import stuck
from tidebook.migrations.subqueries import (
    NEWEST_FIRST,
    NO_TEXT,
    ORDERS,
    events_and_baseline,
    is_before,
    latest_or_baseline,
    time_of_next,
)

_RESIZES = "'ScaleDecided', 'PoolResized'"
_COMMANDS = f"{ORDERS}, 'PoolResized', 'PodClaimed', 'PodDismissed'"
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
        "ops_pod_seconds": f"{_autoscaler_pod_seconds(sql)} UNION ALL {_pool_pod_seconds(sql)}",
        "ops_flapping": _flapping(sql),
        "ops_stuck": stuck(sql),
        "ops_commands": _commands(sql),
        "ops_pool_pods": _pool_pods(sql),
        "ops_gaps": _gaps(sql),
    }
    for name, query in views.items():
        for statement in sql.put_view(name, query):
            connection.exec_driver_sql(statement, execution_options={"no_parameters": True})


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
        WHERE e.type IN ({_RESIZES}) AND {not_misdated("e")}"""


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


def _autoscaler_pod_seconds(sql: Dialect) -> str:
    """A period for each count of pods."""
    event = sql.payload("e")
    counts = f"""
        SELECT workload, version, at, type, payload, lead(at) OVER (PARTITION BY workload ORDER BY version) AS until
        FROM {events_and_baseline("'PodsChanged', 'Removed', 'Faulted'")} e"""
    return _pod_seconds(
        sql,
        source=counts,
        where="e.type = 'PodsChanged'",
        ended="coalesce(e.until, p.clock)",
        pod=NO_TEXT,
        # After a scale-down, more pods are ready than ordered for a while.
        pods=f"{sql.greatest}({event.integer('replicas')}, {event.integer('ready')})",
        ready=event.integer("ready"),
    )


def _pool_pod_seconds(sql: Dialect) -> str:
    """A period for each stage of each pod."""
    event = sql.payload("e")
    moves = f"""
        SELECT workload, version, at, {event.code("pod")} AS pod, {event.code("stage")} AS stage,
            lead(coalesce({event.real("stopped_at")}, at))
                OVER (PARTITION BY workload, {event.code("pod")} ORDER BY version) AS until
        FROM {events_and_baseline("'PodMoved'")} e"""
    return _pod_seconds(
        sql,
        source=moves,
        where="e.stage <> 'gone'",
        ended=f"coalesce(e.until, {time_of_next('Faulted')}, p.clock)",
        pod="e.pod",
        pods="1",
        ready="(CASE WHEN e.stage IN ('starting', 'draining', 'quarantined') THEN 0 ELSE 1 END)",
    )


def _pod_seconds(sql: Dialect, *, source: str, where: str, ended: str, pod: str, pods: str, ready: str) -> str:
    """Multiplies pods by time. Each row `e` of `source` holds from its `at` to its `until`, less any gaps."""
    # An event of the baseline counts only from the retention cut.
    began = f"{sql.greatest}(e.at, CASE WHEN c.events_from <= p.clock THEN c.events_from ELSE 0 END)"
    periods = f"""
        SELECT e.workload, e.version, w.partition, {pod} AS pod, {began} AS began, {ended} AS ended,
            {pods} AS pods, {ready} AS ready
        FROM ({source}) e
        JOIN workloads w ON w.workload = e.workload
        JOIN partitions p ON p.partition = w.partition
        LEFT JOIN cuts c ON c.workload = e.workload
        WHERE {where} AND (e.until IS NULL OR e.until > {began})"""
    unknown_s = f"""coalesce((
        SELECT sum(g.ended_at - {sql.greatest}(g.started_at, began)) FROM gaps g
        WHERE g.partition = periods.partition AND g.ended_at > began AND g.ended_at <= ended AND g.misdated = 0), 0)"""
    seconds = sql.duration(f"ended - began - {unknown_s}")
    return f"""
        SELECT workload, version, pod, {sql.time("began")} AS at, {sql.time("ended")} AS ended_at,
            {seconds} AS seconds, pods, ready,
            pods * {seconds} AS pod_seconds,
            ready * {seconds} AS ready_pod_seconds,
            {sql.duration(unknown_s)} AS unknown_seconds
        FROM ({periods}) periods"""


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
        WHERE e.type IN ({_RESIZES}) AND {not_misdated("e")}"""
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
        WHERE e.type IN ({_COMMANDS}) AND NOT coalesce({event.flag("shadow")}, FALSE) AND {not_misdated("e")}"""


def _pod_lives(sql: Dialect) -> str:
    """Each event about a pool's pod, together with the facts of that pod's whole life."""

    def reached(*stages: str) -> str:
        return f"min(CASE WHEN stage IN ({', '.join(map(repr, stages))}) THEN at END) OVER life"

    event = sql.payload("e")
    failure = f"CASE WHEN {event.code('state')} = 'failed' THEN {event.text('failure')} END"
    steps = f"""
        SELECT workload, version, at, payload, {event.code("pod")} AS pod,
            CASE WHEN e.type = 'PodMoved' THEN {event.code("stage")} END AS stage,
            CASE WHEN e.type = 'ClaimEnded' THEN {event.real("queued_s")} END AS queued_s,
            CASE WHEN e.type = 'LoadChanged' THEN {event.real("load_s")} END AS load_s,
            CASE WHEN e.type = 'LoadChanged' THEN {failure} END AS failure
        FROM {events_and_baseline("'PodMoved', 'LoadChanged', 'ClaimEnded'")} e"""
    # With GROUP BY in place of these windows, SQLite would not use its index to find one workload.
    # The inner window also makes Postgres read each step's stage once, instead of once for each column.
    return f"""
        SELECT workload, version, at, payload, pod, stage,
            max(CASE WHEN stage IS NOT NULL THEN version END) OVER life AS latest, created,
            {reached("warm")} AS warm,
            {reached("claimed", "specializing")} AS claimed,
            {reached("serving")} AS serving,
            {reached("draining", "quarantined")} AS retired,
            max(CASE WHEN stage IN ('draining', 'quarantined') THEN {sql.payload().code("reason")} END)
                OVER life AS why,
            max(queued_s) OVER life AS queued_s,
            max(load_s) OVER life AS load_s,
            max(failure) OVER life AS failure
        FROM (SELECT *, min(at) OVER (PARTITION BY workload, pod) AS created FROM ({steps}) steps) steps
        WINDOW life AS (PARTITION BY workload, pod)"""


def _pool_pods(sql: Dialect) -> str:
    last_move = sql.payload("e")
    # A pod that is `Missing` went while nothing watched it, so the time is not known.
    gone_at = f"""CASE WHEN stage = 'gone' AND {last_move.code("reason")} <> 'Missing'
        THEN coalesce({last_move.real("stopped_at")}, at) END"""
    # After a fault, a pool records only the pods that it finds again. What became of the others is not known.
    is_lost = f"stage <> 'gone' AND {time_of_next('Faulted')} IS NOT NULL"
    return f"""
        SELECT workload, pod, {last_move.code("function")} AS function,
            CASE WHEN {is_lost} THEN 'Inactive' ELSE {last_move.code("phase")} END AS phase,
            CASE WHEN {is_lost} THEN 'unknown' ELSE stage END AS stage,
            {last_move.code("reason")} AS reason,
            {sql.time("at")} AS since,
            {sql.time("created")} AS created_at,
            {sql.time("warm")} AS warm_at,
            {sql.time("claimed")} AS claimed_at,
            {sql.time("serving")} AS serving_at,
            {sql.time("retired")} AS retired_at,
            {sql.time(gone_at)} AS gone_at,
            why AS retired_reason, queued_s AS queued_seconds, nullif(load_s, 0) AS load_seconds, failure
        FROM ({_pod_lives(sql)}) e WHERE version = latest"""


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

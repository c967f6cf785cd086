"""The views for operators. docs/sql.md describes their columns.

They hold no data, so only the latest revision makes them. To change one, add a revision that calls `put_views`.
"""

from sqlalchemy import Connection

from tidebook.migrations.dialects import Postgres, dated, dialect_of

_ORDERS = "'ScaleDecided', 'RouteDecided', 'CommandIssued'"
_RESIZES = "'ScaleDecided', 'PoolResized'"
_COMMANDS = f"{_ORDERS}, 'PoolResized', 'PodClaimed', 'PodDismissed'"
_EARLIER = "(l.at, l.version) < (e.at, e.version) ORDER BY l.at DESC, l.version DESC"


def _last(column: str, kind: str, of: str, before: str = "", table: str = "events") -> str:
    """From the workload's latest event of that type, or the latest before another event."""
    earlier = f"AND (l.at, l.version) < ({before}.at, {before}.version)" if before else ""
    return f"""(SELECT {column} FROM {table} l WHERE l.workload = {of}.workload AND l.type = '{kind}' {earlier}
                AND {dated("l")} ORDER BY l.at DESC, l.version DESC LIMIT 1)"""


def _holding(column: str, kind: str, of: str, before: str = "") -> str:
    """The same, even if retention has cut since."""
    return f"coalesce({_last(column, kind, of, before)}, {_last(column, kind, of, before, 'standing')})"


def _next(column: str, kind: str, after: str) -> str:
    return f"""(SELECT {column} FROM events n WHERE n.workload = {after}.workload AND n.type = '{kind}'
                AND (n.at, n.version) > ({after}.at, {after}.version) AND {dated("n")}
                ORDER BY n.at, n.version LIMIT 1)"""


def _with_standing(kinds: str) -> str:
    parts = (
        f"SELECT workload, version, at, type, payload FROM {table} s WHERE type IN ({kinds}) AND {dated('s')}"
        for table in ("events", "standing")
    )
    return f"({' UNION ALL '.join(parts)})"


def _workloads(d: Postgres) -> str:
    since = (
        "CASE WHEN w.phase IN ('Removed', 'Faulted') THEN w.updated_at WHEN w.policy <> 'pool' THEN w.phase_since END"
    )
    return f"""
        SELECT w.workload, w.policy, w.executor, w.phase, nullif(w.phase_reason, '') AS phase_reason,
            {d.time(since)} AS phase_since,
            w.desired, w.ready, nullif(w.mode, '') AS mode, w.panic, w.capped, nullif(w.hold, '') AS hold,
            nullif(w.override, '') AS override, {d.time("w.updated_at")} AS last_event_at, {d.time("p.clock")} AS as_of,
            {d.time("nullif(c.samples_from, 0)")} AS samples_from, {d.time("nullif(c.events_from, 0)")} AS events_from
        FROM workloads w
        JOIN partitions p ON p.partition = w.partition
        LEFT JOIN cuts c ON c.workload = w.workload"""


def _decisions(d: Postgres) -> str:
    return f"""
        SELECT e.workload, e.version, {d.time("e.at")} AS at, {d.integer("e.", "previous")} AS previous,
            {d.integer("e.", "replicas")} AS replicas, {d.code("e.", "reason")} AS reason,
            coalesce({d.flag("e.", "shadow")}, FALSE) AS shadow, {d.time("a.at")} AS assessed_at,
            {d.real("a.", "observed_stable")} AS observed_stable, {d.real("a.", "observed_panic")} AS observed_panic,
            {d.real("a.", "target")} AS target, {d.flag("a.", "panic")} AS panic
        FROM events e
        {d.join_first("a", f"l.type = 'LoadAssessed' AND {_EARLIER}")}
        WHERE e.type IN ({_RESIZES}) AND {dated("e")}"""


def _cold_starts(d: Postgres) -> str:
    ending = f"""l.version > e.version AND CASE
            WHEN l.type = 'PodsChanged' THEN {d.integer("l.", "ready")} > 0
            WHEN l.type = 'ScaleDecided' THEN {d.integer("l.", "replicas")} = 0
            ELSE l.type IN ('Removed', 'Faulted') END
        ORDER BY l.version"""
    ready, replicas = d.integer("l.", "ready"), d.integer("l.", "replicas")
    ready_until_then = f"""CASE WHEN f.at IS NULL OR e.type = 'Adopted' THEN {_holding(ready, "PodsChanged", "e", "e")}
        ELSE {_holding(ready, "PodsChanged", "e", "f")} END"""
    asked_at, outcome = d.real("e.", "asked_at"), d.code("e.", "outcome")
    # The log may hear of a claim that got no pod long after it has ended.
    ended_at = f"(CASE WHEN {d.code('e.', 'pod')} IS NULL THEN {asked_at} + {d.real('e.', 'queued_s')} ELSE e.at END)"
    return f"""
        SELECT e.workload, e.version, {d.time("e.at")} AS at, {d.time("f.at")} AS ended_at,
            {d.span("coalesce(f.at, p.clock) - e.at")} AS seconds,
            CASE WHEN f.at IS NULL THEN 'waiting' WHEN f.type = 'PodsChanged' THEN 'ready'
                WHEN {d.code("f.", "reason")} = 'activation_timeout' THEN 'timed_out' ELSE 'abandoned' END AS outcome,
            {d.code("e.", "reason")} AS reason, CAST(NULL AS text) AS function, CAST(NULL AS text) AS pod,
            CAST(NULL AS double precision) AS queued_seconds, CAST(NULL AS double precision) AS load_seconds
        FROM events e
        JOIN partitions p ON p.partition = e.partition
        {d.join_first("f", ending)}
        WHERE e.type IN ('ScaleDecided', 'Adopted') AND {dated("e")} AND CASE
            WHEN e.type = 'ScaleDecided' THEN {d.integer("e.", "previous")} = 0 AND NOT {d.flag("e.", "shadow")}
            ELSE {d.code("e.", "reason")} = 'woken_by_gateway'
                AND coalesce({_holding(replicas, "ScaleDecided", "e", "e")}, 0) = 0 END
            AND coalesce({ready_until_then}, 0) = 0
        UNION ALL
        SELECT e.workload, e.version, {d.time(asked_at)}, {d.time(ended_at)}, {d.span(f"{ended_at} - {asked_at}")},
            CASE WHEN {outcome} = 'served' THEN 'ready'
                WHEN {outcome} IN ('failed', 'timed_out', 'started_directly') THEN {outcome} ELSE 'abandoned' END,
            CASE WHEN {d.integer("e.", "warm")} > 0 THEN 'warm_pool' ELSE 'empty_pool' END,
            {d.code("e.", "function")}, {d.code("e.", "pod")},
            {d.real("e.", "queued_s")}, {d.real("e.", "load_s")}
        FROM events e WHERE e.type = 'ClaimEnded' AND {dated("e")}"""


def _pod_seconds(d: Postgres) -> str:
    stage, pod = d.code("e.", "stage"), d.code("e.", "pod")
    counts = f"""
        SELECT workload, version, at, type, payload, lead(at) OVER (PARTITION BY workload ORDER BY version) AS until
        FROM {_with_standing("'PodsChanged', 'Removed', 'Faulted'")} e"""
    moves = f"""
        SELECT workload, version, at, {pod} AS pod, {stage} AS stage,
            lead(coalesce({d.real("e.", "stopped_at")}, at))
                OVER (PARTITION BY workload, {pod} ORDER BY version) AS until
        FROM {_with_standing("'PodMoved'")} e"""
    began = f"{d.greatest}(e.at, CASE WHEN c.events_from <= p.clock THEN c.events_from ELSE 0 END)"

    def stretches(source: str, ended: str, pod: str, pods: str, ready: str, counted: str) -> str:
        found = f"""
            SELECT e.workload, e.version, w.partition, {pod} AS pod, {began} AS began, {ended} AS ended,
                {pods} AS pods, {ready} AS ready
            FROM ({source}) e
            JOIN workloads w ON w.workload = e.workload
            JOIN partitions p ON p.partition = w.partition
            LEFT JOIN cuts c ON c.workload = e.workload
            WHERE {counted} AND (e.until IS NULL OR e.until > {began})"""
        unknown = f"""coalesce((
            SELECT sum(g.ended_at - {d.greatest}(g.started_at, began)) FROM gaps g
            WHERE g.partition = s.partition AND g.ended_at > began AND g.ended_at <= ended AND g.misdated = 0), 0)"""
        seconds = d.span(f"ended - began - {unknown}")
        return f"""
            SELECT workload, version, pod, {d.time("began")} AS at, {d.time("ended")} AS ended_at,
                {seconds} AS seconds, pods, ready,
                pods * {seconds} AS pod_seconds, ready * {seconds} AS ready_pod_seconds,
                {d.span(unknown)} AS unknown_seconds
            FROM ({found}) s"""

    ordered, ready = d.integer("e.", "replicas"), d.integer("e.", "ready")
    # Pods that have been told to go are still ready for a while.
    pods, ended = f"{d.greatest}({ordered}, {ready})", "coalesce(e.until, p.clock)"
    of_autoscalers = stretches(counts, ended, "CAST(NULL AS text)", pods, ready, "e.type = 'PodsChanged'")
    ended = f"coalesce(e.until, {_next('n.at', 'Faulted', 'e')}, p.clock)"
    ready = "(CASE WHEN e.stage IN ('starting', 'draining', 'quarantined') THEN 0 ELSE 1 END)"
    return f"""{of_autoscalers} UNION ALL {stretches(moves, ended, "e.pod", "1", ready, "e.stage <> 'gone'")}"""


def _flapping(d: Postgres) -> str:
    def step(row: str) -> str:
        return f"({d.integer(row, 'replicas')} - {d.integer(row, 'previous')})"

    return f"""
        SELECT workload, hour, count(*) AS changes, sum(reversal) AS reversals, sum(wake) AS wakes,
            min(replicas) AS min_replicas, max(replicas) AS max_replicas
        FROM (
            SELECT e.workload, {d.hour("e.at")} AS hour, {d.integer("e.", "replicas")} AS replicas,
                CASE WHEN {d.integer("e.", "previous")} = 0 THEN 1 ELSE 0 END AS wake,
                CASE WHEN {step("e.")} * {step("b.")} < 0 THEN 1 ELSE 0 END AS reversal
            FROM events e {d.join_first("b", f"l.type = e.type AND l.at >= e.at - 300 AND {_EARLIER}")}
            WHERE e.type IN ({_RESIZES}) AND {dated("e")}
        ) e
        GROUP BY workload, hour HAVING sum(reversal) > 0"""


def _stuck(d: Postgres) -> str:
    applied = f"""(
        SELECT {d.answered("l.")} FROM events l WHERE l.workload = w.workload AND l.type = 'CommandFinished'
            AND {d.code("l.", "outcome")} = 'applied' AND {dated("l")}
        ORDER BY l.at DESC, l.version DESC LIMIT 1)"""
    unapplied = f"""(
        SELECT n.at FROM events n WHERE n.workload = w.workload AND n.version > coalesce({applied}, 0)
            AND n.type IN ({_ORDERS}) AND {dated("n")} ORDER BY n.version LIMIT 1)"""
    pods = f"nullif({_holding(d.text('l.', 'problems'), 'PodsChanged', 'w')}, '{{}}')"
    pool = f"nullif({_holding(d.text('l.', 'problems'), 'PoolChanged', 'w')}, '{{}}')"
    pod = _last(f"nullif({d.text('l.', 'problem')}, '')", "PodTroubled", "w")
    scrapes = f"nullif({_holding(d.text('l.', 'error'), 'ScrapesChanged', 'w')}, '')"
    refusal = f"nullif({_last(d.text('l.', 'detail'), 'CommandFinished', 'w')}, '')"
    scaled, none = "w.policy <> 'pool' AND w.executor <> 'shadow'", "CAST(NULL AS text)"
    ordered_at = f"coalesce({_holding('l.at', 'ScaleDecided', 'w')}, w.phase_since)"
    held_at = _holding("l.at", "HoldChanged", "w")
    # The problem, who has it, since when, what is known of its cause, and for how long it is no cause for worry.
    problems = (
        ("'activating'", f"{scaled} AND w.phase = 'Activating'", "w.phase_since", pods, 60),
        ("'activation_timed_out'", "w.phase_reason = 'TimedOut'", "w.phase_since", pods, 0),
        ("'pods_not_ready'", f"{scaled} AND w.phase = 'Active' AND w.ready < w.desired", ordered_at, pods, 60),
        ("'pods_troubled'", "w.troubled AND w.ready >= w.desired", _holding("l.at", "PodsChanged", "w"), pods, 0),
        ("w.hold", "w.hold NOT IN ('', 'adopted', 'silent_source')", held_at, scrapes, 60),
        ("w.hold", "w.hold = 'silent_source'", held_at, none, 0),
        ("'stuck_gauge'", "w.stuck_gauge", _holding("l.at", "GaugeJudged", "w"), none, 0),
        ("'command_not_applied'", f"{scaled} AND w.phase <> 'Faulted'", unapplied, refusal, 60),
        ("'faulted'", "w.phase = 'Faulted'", "w.updated_at", _last(d.text("l.", "cause"), "Faulted", "w"), 0),
        ("'pool_troubled'", "w.phase_reason = 'Troubled'", "w.updated_at", f"coalesce({pool}, {pod})", 0),
        ("'pool_empty'", "w.policy = 'pool' AND w.phase = 'Activating'", _holding("l.at", "PodMoved", "w"), none, 60),
        # A decider commits about every 10 s, even with no inputs.
        ("'log_silent'", "w.policy <> 'pool' AND w.desired > 0", "p.clock", none, 60),
    )
    return " UNION ALL ".join(
        f"""
        SELECT w.workload, {problem} AS problem, {d.time(since)} AS since, {d.span(f"{now} - {since}")} AS seconds,
            {detail} AS detail
        FROM workloads w JOIN partitions p ON p.partition = w.partition
        WHERE w.phase <> 'Removed' AND {who} AND {now} - {since} >= {patience}"""
        for problem, who, since, detail, patience in problems
        for now in [d.now if since == "p.clock" else "p.clock"]
    )


def _commands(d: Postgres) -> str:
    result = f"l.type = 'CommandFinished' AND {d.answered('l.')} = e.version + 0 ORDER BY l.version DESC"
    later = ", ".join(_next("n.at", kind, "e") for kind in ("CommandIssued", "ScaleDecided", "RouteDecided"))
    return f"""
        SELECT e.workload, e.version, {d.time("e.at")} AS at,
            CASE e.type WHEN 'PodClaimed' THEN 'specialize' WHEN 'PodDismissed' THEN {d.code("e.", "action")}
                ELSE 'scale' END AS command,
            {d.integer("e.", "replicas")} AS replicas, {d.code("e.", "mode")} AS mode,
            {d.code("e.", "pod")} AS pod,
            {d.code("e.", "reason")} AS reason,
            CASE WHEN r.at IS NOT NULL THEN {d.code("r.", "outcome")} WHEN e.type NOT IN ({_ORDERS}) THEN 'sent'
                WHEN coalesce({later}) IS NOT NULL THEN 'superseded' ELSE 'pending' END AS outcome,
            {d.time("r.at")} AS finished_at, {d.span("r.at - e.at")} AS seconds,
            CASE WHEN {d.code("r.", "detail")} IS NOT NULL THEN {d.text("r.", "detail")} END AS detail
        FROM events e
        {d.join_first("r", result)}
        WHERE e.type IN ({_COMMANDS}) AND NOT coalesce({d.flag("e.", "shadow")}, FALSE) AND {dated("e")}"""


def _pool_pods(d: Postgres) -> str:
    def reached(*stages: str) -> str:
        return f"min(CASE WHEN stage IN ({', '.join(map(repr, stages))}) THEN at END) OVER life"

    def of(kind: str, value: str) -> str:
        return f"CASE WHEN e.type = '{kind}' THEN {value} END"

    failure = f"CASE WHEN {d.code('e.', 'state')} = 'failed' THEN {d.text('e.', 'failure')} END"
    steps = f"""
        SELECT workload, version, at, payload, {d.code("e.", "pod")} AS pod,
            {of("PodMoved", d.code("e.", "stage"))} AS stage, {of("ClaimEnded", d.real("e.", "queued_s"))} AS queued_s,
            {of("LoadChanged", d.real("e.", "load_s"))} AS load_s, {of("LoadChanged", failure)} AS failure
        FROM {_with_standing("'PodMoved', 'LoadChanged', 'ClaimEnded'")} e"""
    # Windows rather than GROUP BY, through which SQLite would not look for a workload by its index.
    # The inner one also makes Postgres read each step's stage once, instead of once for each column.
    lives = f"""
        SELECT workload, version, at, payload, pod, stage,
            max(CASE WHEN stage IS NOT NULL THEN version END) OVER life AS latest, created,
            {reached("warm")} AS warm, {reached("claimed", "specializing")} AS claimed, {reached("serving")} AS serving,
            {reached("draining", "quarantined")} AS retired,
            max(CASE WHEN stage IN ('draining', 'quarantined') THEN {d.code("", "reason")} END) OVER life AS why,
            max(queued_s) OVER life AS queued_s, max(load_s) OVER life AS load_s, max(failure) OVER life AS failure
        FROM (SELECT *, min(at) OVER (PARTITION BY workload, pod) AS created FROM ({steps}) s) s
        WINDOW life AS (PARTITION BY workload, pod)"""
    # Of a pod that went while nobody watched, the time is not known.
    gone = f"""CASE WHEN stage = 'gone' AND {d.code("e.", "reason")} <> 'Missing'
        THEN coalesce({d.real("e.", "stopped_at")}, at) END"""
    # A pool whose state was dropped tells only of the pods that it finds again.
    lost = f"stage <> 'gone' AND {_next('n.at', 'Faulted', 'e')} IS NOT NULL"
    return f"""
        SELECT workload, pod, {d.code("e.", "function")} AS function,
            CASE WHEN {lost} THEN 'Inactive' ELSE {d.code("e.", "phase")} END AS phase,
            CASE WHEN {lost} THEN 'unknown' ELSE stage END AS stage, {d.code("e.", "reason")} AS reason,
            {d.time("at")} AS since, {d.time("created")} AS created_at, {d.time("warm")} AS warm_at,
            {d.time("claimed")} AS claimed_at, {d.time("serving")} AS serving_at, {d.time("retired")} AS retired_at,
            {d.time(gone)} AS gone_at, why AS retired_reason,
            queued_s AS queued_seconds, nullif(load_s, 0) AS load_seconds, failure
        FROM ({lives}) e WHERE version = latest"""


def _gaps(d: Postgres) -> str:
    return f"""
        SELECT w.workload, {d.time("g.started_at")} AS at, {d.time("g.ended_at")} AS ended_at,
            {d.span("g.ended_at - g.started_at")} AS seconds,
            CASE WHEN EXISTS (SELECT 1 FROM gaps r WHERE r.cause = 'restored'
                AND r.ended_at > g.started_at AND r.started_at < g.ended_at) THEN 'restored' ELSE g.cause END AS cause
        FROM gaps g JOIN workloads w ON w.partition = g.partition
        WHERE g.misdated = 0 AND (w.phase <> 'Removed' OR w.updated_at > g.started_at)"""


def put_views(connection: Connection) -> None:
    d = dialect_of(connection)
    for view in _workloads, _decisions, _cold_starts, _pod_seconds, _flapping, _stuck, _commands, _pool_pods, _gaps:
        for statement in d.put_view(f"ops{view.__name__}", view(d)):
            connection.exec_driver_sql(statement, execution_options={"no_parameters": True})

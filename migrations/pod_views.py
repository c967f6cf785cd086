"""The views `ops_pod_seconds` and `ops_pool_pods`. They use the aliases that views.py describes.

A row's other events are looked up by index. A window function over a workload's events would be simpler, but would
read its history from the start, whatever range a query asks for.
"""

from tidebook.migrations.dialects import Dialect, not_misdated
from tidebook.migrations.subqueries import BASELINE, COUNTS, NO_TEXT, POD_STEPS, first, time_of_next

_HOME = "JOIN workloads w ON w.workload = e.workload JOIN partitions p ON p.partition = w.partition"
_IS_LATER = "candidate.version > e.version"
_IS_COUNT = f"candidate.type IN ({COUNTS})"


def periods(sql: Dialect) -> str:
    return " UNION ALL ".join([*_autoscaler_periods(sql), *_pool_periods(sql)])


def unknown_seconds(sql: Dialect) -> str:
    """Of a row of `periods`. No event falls in a gap, so one that ends within a period lies within it."""
    return f"""coalesce((
        SELECT sum(g.ended_at - {sql.greatest}(g.started_at, began)) FROM gaps g
        WHERE g.partition = periods.partition AND g.ended_at > began AND g.ended_at <= ended AND g.misdated = 0), 0)"""


def pod_seconds(sql: Dialect) -> str:
    """Multiplies pods by time: by the length of each period, less any gaps."""
    unknown_s = unknown_seconds(sql)
    seconds = sql.duration(f"ended - began - {unknown_s}")
    return f"""
        SELECT workload, version, pod, {sql.time("began")} AS at, {sql.time("ended")} AS ended_at,
            {seconds} AS seconds, pods, ready,
            pods * {seconds} AS pod_seconds,
            ready * {seconds} AS ready_pod_seconds,
            {sql.duration(unknown_s)} AS unknown_seconds
        FROM ({periods(sql)}) periods"""


def _autoscaler_periods(sql: Dialect) -> list[str]:
    """A period for each count of pods: those that have ended, the last, and the one that held at the retention cut."""
    event = sql.payload("e")
    # After a scale-down, more pods are ready than ordered for a while.
    pods = f"{sql.greatest}({event.integer('replicas')}, {event.integer('ready')})"
    columns = f"e.workload, e.version, w.partition, {NO_TEXT} AS pod, {pods} AS pods, {event.integer('ready')} AS ready"
    following = first("candidate.version", "events", f"{_IS_COUNT} AND {_IS_LATER}")
    is_earlier = "candidate.version < ending.version"
    previous = first("candidate.version", "events", f"{_IS_COUNT} AND {is_earlier}", of="ending", backwards=True)
    # The join is stated in both directions, so that a query can start from a range of either `at` or `ended_at`.
    ended = f"""
        SELECT {columns}, e.at AS began, ending.at AS ended
        FROM events e {_HOME}
        JOIN events ending ON ending.workload = e.workload
            AND {sql.looked_up("ending.version", following)} AND {sql.looked_up("e.version", previous)}
        WHERE e.type = 'PodsChanged' AND ending.type IN ({COUNTS}) AND ending.at > e.at"""
    last = f"""
        SELECT {columns}, e.at, p.clock
        FROM events e {_HOME}
        WHERE e.type = 'PodsChanged'
            AND e.version = {first("candidate.version", "events", _IS_COUNT, of="w", backwards=True)}"""
    counts = f"""
        SELECT workload, version, at, type, payload,
            coalesce(lead(at) OVER (PARTITION BY workload ORDER BY version),
                {first("candidate.at", "events", _IS_COUNT)}) AS until
        FROM {BASELINE} e WHERE type IN ({COUNTS}) AND {not_misdated("e")}"""
    return [ended, last, _from_the_cut(sql, columns, counts, "e.type = 'PodsChanged'", "p.clock")]


def _pool_periods(sql: Dialect) -> list[str]:
    """A period for each stage of each pod, in the columns of `_autoscaler_periods`."""
    event = sql.payload("e")
    pod, stage = event.code("pod"), event.code("stage")
    ready = f"CASE WHEN {stage} IN ('starting', 'draining', 'quarantined') THEN 0 ELSE 1 END"
    columns = f"e.workload, e.version, w.partition, {pod}, 1, {ready}"
    # As a bare column, the type would draw SQLite to the index of all moves, and away from that of this pod.
    is_move = f"{_of_same_pod(sql, 'candidate')} AND candidate.type || '' = 'PodMoved'"
    still_open = f"coalesce({time_of_next('Faulted')}, p.clock)"

    def moved_at(alias: str) -> str:
        return f"coalesce({sql.payload(alias).real('stopped_at')}, {alias}.at)"

    kept = f"""
        SELECT {columns}, e.at, coalesce({moved_at("ending")}, {still_open})
        FROM events e {_HOME}
        {sql.join_first("ending", f"{is_move} AND {_IS_LATER}", order_by="candidate.version")}
        WHERE e.type = 'PodMoved' AND {stage} <> 'gone' AND {not_misdated("e")}
            AND coalesce({moved_at("ending")} > e.at, TRUE)"""
    moves = f"""
        SELECT workload, version, at, payload,
            coalesce(lead({moved_at("e")}) OVER (PARTITION BY workload, {pod} ORDER BY version),
                {first(moved_at("candidate"), "events", is_move)}) AS until
        FROM {BASELINE} e WHERE type = 'PodMoved' AND {not_misdated("e")}"""
    return [kept, _from_the_cut(sql, columns, moves, f"{stage} <> 'gone'", still_open)]


def _from_the_cut(sql: Dialect, columns: str, source: str, where: str, still_open: str) -> str:
    """The periods of the baseline, which count only from the retention cut. Each row of `source` has an `until`."""
    began = f"{sql.greatest}(e.at, CASE WHEN c.events_from <= p.clock THEN c.events_from ELSE 0 END)"
    return f"""
        SELECT {columns}, {began}, coalesce(e.until, {still_open})
        FROM ({source}) e {_HOME}
        LEFT JOIN cuts c ON c.workload = e.workload
        WHERE {where} AND (e.until IS NULL OR e.until > {began})"""


def _of_same_pod(sql: Dialect, alias: str) -> str:
    """The condition that an event is about the pod of the event `e`."""
    return f"{alias}.type IN ({POD_STEPS}) AND {sql.payload(alias).code('pod')} = {sql.payload('e').code('pod')}"


def _pod_lives(sql: Dialect) -> str:
    """Each event about a pool's pod, together with the facts of that pod's whole life."""

    def reached(*stages: str) -> str:
        return f"min(CASE WHEN stage IN ({', '.join(map(repr, stages))}) THEN at END) OVER life"

    step = sql.payload("step")
    failure = f"CASE WHEN {step.code('state')} = 'failed' THEN {step.text('failure')} END"

    def steps(table_of_first: str, table: str) -> str:
        """Each pod is found by its first event, so that a query for a range of `created_at` reads no other pod's."""
        firsts = [first("candidate.version", each, _of_same_pod(sql, "candidate")) for each in (BASELINE, "events")]
        return f"""
            SELECT e.workload, {sql.payload("e").code("pod")} AS pod, {sql.time("e.at")} AS created_at,
                step.version, step.at, step.payload,
                CASE WHEN step.type = 'PodMoved' THEN {step.code("stage")} END AS stage,
                CASE WHEN step.type = 'ClaimEnded' THEN {step.real("queued_s")} END AS queued_s,
                CASE WHEN step.type = 'LoadChanged' THEN {step.real("load_s")} END AS load_s,
                CASE WHEN step.type = 'LoadChanged' THEN {failure} END AS failure
            FROM {table_of_first} e CROSS JOIN {table} step
            WHERE e.type IN ({POD_STEPS}) AND e.version = coalesce({", ".join(firsts)})
                AND step.workload = e.workload AND {_of_same_pod(sql, "step")} AND {not_misdated("step")}"""

    every_step = " UNION ALL ".join([steps("events", "events"), steps(BASELINE, "events"), steps(BASELINE, BASELINE)])
    # With GROUP BY in place of these windows, SQLite would not use its index to find one workload.
    return f"""
        SELECT workload, version, at, payload, pod, stage,
            max(CASE WHEN stage IS NOT NULL THEN version END) OVER life AS latest, created_at,
            {reached("warm")} AS warm,
            {reached("claimed", "specializing")} AS claimed,
            {reached("serving")} AS serving,
            {reached("draining", "quarantined")} AS retired,
            max(CASE WHEN stage IN ('draining', 'quarantined') THEN {sql.payload().code("reason")} END)
                OVER life AS why,
            max(queued_s) OVER life AS queued_s,
            max(load_s) OVER life AS load_s,
            max(failure) OVER life AS failure
        FROM ({every_step}) steps
        WINDOW life AS (PARTITION BY workload, pod, created_at)"""


def pool_pods(sql: Dialect) -> str:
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
            created_at,
            {sql.time("warm")} AS warm_at,
            {sql.time("claimed")} AS claimed_at,
            {sql.time("serving")} AS serving_at,
            {sql.time("retired")} AS retired_at,
            {sql.time(gone_at)} AS gone_at,
            why AS retired_reason, queued_s AS queued_seconds, nullif(load_s, 0) AS load_seconds, failure
        FROM ({_pod_lives(sql)}) e WHERE version = latest"""

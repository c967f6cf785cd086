"""The view `ops_usage`: the periods of `ops_pod_seconds`, cut wherever the pods' template or their maximum changed."""

from tidebook.migrations.dialects import Dialect, not_misdated
from tidebook.migrations.pod_views import periods, unknown_seconds
from tidebook.migrations.subqueries import BASELINE, NO_TEXT

_FOR_EVER = 1e15


def _in_force(types: str) -> str:
    """Each event of those types, until the next. A first row with no payload covers the time before them."""
    events = (
        f"SELECT workload, version, at, payload FROM {table} e WHERE type IN ({types}) AND {not_misdated('e')}"
        for table in ("events", BASELINE)
    )
    return f"""
        SELECT workload, payload, at,
            coalesce(lead(at) OVER (PARTITION BY workload ORDER BY version), {_FOR_EVER}) AS until
        FROM ({" UNION ALL ".join(events)} UNION ALL SELECT workload, 0, 0, {NO_TEXT} FROM workloads) changes"""


def usage(sql: Dialect) -> str:
    template, settings = sql.payload("t"), sql.payload("s").inside("settings")
    parts = f"""
        SELECT whole.workload, whole.partition, whole.pod, whole.pods,
            {sql.greatest}(whole.began, t.at, s.at) AS began, {sql.least}(whole.ended, t.until, s.until) AS ended,
            {template.real("cpu")} AS cpu, {template.real("memory")} AS memory, {template.real("gpu")} AS gpu,
            CASE WHEN t.payload LIKE '%"labels":%' THEN {template.text("labels")} END AS labels,
            nullif({settings.integer("max_scale")}, 0) AS most
        FROM ({periods(sql)}) whole
        JOIN ({_in_force("'TemplateChanged', 'Removed', 'Faulted'")}) t
            ON t.workload = whole.workload AND t.at < whole.ended AND t.until > whole.began
        JOIN ({_in_force("'Configured'")}) s
            ON s.workload = whole.workload AND s.at < whole.ended AND s.until > whole.began"""
    known = f"""
        SELECT periods.*, ended - began - {unknown_seconds(sql)} AS known_s
        FROM ({parts}) periods WHERE ended > began"""
    return f"""
        SELECT workload, pod, {sql.time("began")} AS at, {sql.time("ended")} AS ended_at,
            {sql.duration("known_s")} AS seconds, pods,
            pods * known_s / 3600 AS pod_hours,
            cpu * pods * known_s / 3600 AS cpu_hours,
            memory / 1073741824 * pods * known_s / 3600 AS memory_gib_hours,
            gpu * pods * known_s / 3600 AS gpu_hours,
            coalesce(pods >= most, FALSE) AS at_maximum,
            labels
        FROM ({known}) known"""

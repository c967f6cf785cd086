"""The view `ops_stuck`, which has a row for each problem that a workload has now. `w` is the workload's status row."""

from typing import NamedTuple

from tidebook.migrations.dialects import Dialect, not_misdated
from tidebook.migrations.subqueries import NEWEST_FIRST, NO_TEXT, ORDERS, latest, latest_or_baseline

_IS_SCALED = "w.policy <> 'pool' AND w.executor NOT IN ('shadow', 'hpa', 'keda')"
_IS_HPA = "w.executor IN ('hpa', 'keda')"


class _Problem(NamedTuple):
    """One kind of problem. All fields but `grace_s` are SQL."""

    name: str
    where: str
    since: str
    # What is known of its cause.
    detail: str = NO_TEXT
    # It is listed only once it has lasted this long.
    grace_s: int = 0
    # Its age is measured by the partition's clock, so that it does not grow while no decider runs.
    now: str = "p.clock"
    # For a problem of a signal: its name, and the table that has a row for each.
    signal: str = NO_TEXT
    join: str = ""


def stuck(sql: Dialect) -> str:
    problems = [*_pod_problems(sql), *_evidence_problems(sql), *_decider_problems(sql), *_pool_problems(sql)]
    problems.append(_signal_problem(sql))
    # With no decider, a gateway still wakes a workload that is at zero. Nothing wakes one that has no port.
    needs_decider = "w.policy NOT IN ('pool', '') AND (w.desired > 0 OR w.mode = '')"
    # The one problem that only the database's own clock can show. A decider commits about every 10 s, even when idle.
    log_silent = _Problem("'log_silent'", where=needs_decider, since="p.clock", grace_s=60, now=sql.now)
    return " UNION ALL ".join(_select(sql, problem) for problem in [*problems, log_silent])


def _select(sql: Dialect, problem: _Problem) -> str:
    age_s = f"{problem.now} - {problem.since}"
    return f"""
        SELECT w.workload, {problem.name} AS problem, {sql.time(problem.since)} AS since,
            {sql.duration(age_s)} AS seconds, {problem.detail} AS detail, {problem.signal} AS signal
        FROM workloads w JOIN partitions p ON p.partition = w.partition {problem.join}
        WHERE w.phase <> 'Removed' AND {problem.where} AND {age_s} >= {problem.grace_s}"""


def _time_of_latest(event_type: str) -> str:
    return latest_or_baseline("candidate.at", event_type, of="w")


def _reported_problems(sql: Dialect, event_type: str) -> str:
    problems = latest_or_baseline(sql.payload("candidate").text("problems"), event_type, of="w")
    return f"nullif({problems}, '{{}}')"


def _pod_problems(sql: Dialect) -> list[_Problem]:
    detail = _reported_problems(sql, "PodsChanged")
    return [
        _Problem(
            "'activating'",
            where=f"{_IS_SCALED} AND w.phase = 'Activating'",
            since="w.phase_since",
            detail=detail,
            grace_s=60,
        ),
        _Problem("'activation_timed_out'", where="w.phase_reason = 'TimedOut'", since="w.phase_since", detail=detail),
        _Problem(
            "'pods_not_ready'",
            where=f"{_IS_SCALED} AND w.phase = 'Active' AND w.ready < w.desired",
            since=f"coalesce({_time_of_latest('ScaleDecided')}, w.phase_since)",
            detail=detail,
            grace_s=60,
        ),
        _Problem(
            "'pods_troubled'",
            where="w.troubled AND w.ready >= w.desired",
            since=_time_of_latest("PodsChanged"),
            detail=detail,
        ),
    ]


def _evidence_problems(sql: Dialect) -> list[_Problem]:
    held_at = _time_of_latest("HoldChanged")
    scrape_error = latest_or_baseline(sql.payload("candidate").text("error"), "ScrapesChanged", of="w")
    hpa_problem = latest_or_baseline(sql.payload("candidate").text("problem"), "HpaHeld", of="w")
    stops_hpa = "(w.hold IN ('cannot_scale', 'unwatched') OR (w.hold = 'silent_signal' AND w.signal_problems = ''))"
    return [
        _Problem(
            "w.hold",
            where=f"w.hold NOT IN ('', 'adopted', 'silent_source', 'silent_signal', 'unread_signal') AND NOT {_IS_HPA}",
            since=held_at,
            detail=f"nullif({scrape_error}, '')",
            grace_s=60,
        ),
        _Problem("w.hold", where="w.hold = 'unread_signal'", since=held_at, grace_s=60),
        _Problem("w.hold", where="w.hold = 'silent_source'", since=held_at),
        _Problem(
            "w.hold",
            where=f"{_IS_HPA} AND {stops_hpa}",
            since=_time_of_latest("HpaHeld"),
            detail=f"nullif({hpa_problem}, '')",
        ),
        _Problem("'stuck_gauge'", where="w.stuck_gauge", since=_time_of_latest("GaugeJudged")),
    ]


def _signal_problem(sql: Dialect) -> _Problem:
    """A row for each of the status row's `signal_problems`."""
    signal, health, problem = (sql.field("s", name) for name in ("signal", "health", "problem"))
    is_about_it = f"{sql.payload('candidate').code('signal')} = {signal}"
    changed_at = latest_or_baseline("candidate.at", "SignalChanged", of="w", where=is_about_it)
    return _Problem(
        f"CASE {health} WHEN 'ok' THEN 'signal_problem' WHEN 'partial' THEN 'partial_signal' ELSE 'silent_signal' END",
        where="w.signal_problems <> ''",
        since=f"coalesce(CAST({sql.field('s', 'silent_since')} AS double precision), {changed_at}, w.updated_at)",
        detail=f"{signal} || ': ' || coalesce(nullif({problem}, ''), 'no value comes')",
        signal=signal,
        join=f"CROSS JOIN {sql.each('w.signal_problems', 's')}",
    )


def _decider_problems(sql: Dialect) -> list[_Problem]:
    candidate = sql.payload("candidate")
    last_applied_version = f"""(
        SELECT {candidate.command_version()} FROM events candidate
        WHERE candidate.workload = w.workload AND candidate.type = 'CommandFinished'
            AND {candidate.code("outcome")} = 'applied' AND {not_misdated("candidate")}
        ORDER BY {NEWEST_FIRST} LIMIT 1)"""
    first_unapplied_at = f"""(
        SELECT later.at FROM events later
        WHERE later.workload = w.workload AND later.version > coalesce({last_applied_version}, 0)
            AND later.type IN ({ORDERS}) AND {not_misdated("later")}
        ORDER BY later.version LIMIT 1)"""
    refusal = latest(candidate.text("detail"), "CommandFinished", of="w")
    fault = latest(candidate.text("cause"), "Faulted", of="w")
    return [
        _Problem(
            "'command_not_applied'",
            where=f"{_IS_SCALED} AND w.phase <> 'Faulted'",
            since=first_unapplied_at,
            detail=f"nullif({refusal}, '')",
            grace_s=60,
        ),
        _Problem(
            "'decider_behind'",
            where="l.lag_s > 0",
            since="l.started_at",
            detail="'its samples are read ' || CAST(CAST(round(l.lag_s) AS integer) AS text) || ' s late'",
            grace_s=10,
            join="JOIN lags l ON l.partition = w.partition",
        ),
        _Problem("'faulted'", where="w.phase = 'Faulted'", since="w.updated_at", detail=fault),
    ]


def _pool_problems(sql: Dialect) -> list[_Problem]:
    of_pool = _reported_problems(sql, "PoolChanged")
    of_pod = latest(f"nullif({sql.payload('candidate').text('problem')}, '')", "PodTroubled", of="w")
    return [
        _Problem(
            "'pool_troubled'",
            where="w.phase_reason = 'Troubled'",
            since="w.updated_at",
            detail=f"coalesce({of_pool}, {of_pod})",
        ),
        _Problem(
            "'pool_empty'",
            where="w.policy = 'pool' AND w.phase = 'Activating'",
            since=_time_of_latest("PodMoved"),
            grace_s=60,
        ),
    ]

"""The views about pods on random logs: their rows, and how much of the history a query for a range reads."""

import json
from random import Random
from types import SimpleNamespace

from sqlalchemy import Boolean, Text, text, update

from tests.support.logs import rows
from tests.support.world import START
from tidebook.infra.store import schema
from tidebook.infra.store.writer import Writer

STAGES = "starting", "warm", "claimed", "serving", "draining", "quarantined", "gone"


def happening(random, is_pool, version):
    if random.random() < 0.03:
        return random.choice(["Faulted", "Removed"]), {}
    if not is_pool:
        counts = {"previous": random.randrange(4), "replicas": random.randrange(4), "ready": random.randrange(4)}
        return random.choice(["PodsChanged", "PodsChanged", "ScaleDecided", "LoadAssessed"]), counts
    pod = {"pod": f"pod-{version // 8 + random.randrange(3)}"}
    move = pod | {"stage": random.choice(STAGES), "phase": "Active", "reason": random.choice(["Idle", "Missing"])}
    return random.choice(
        [
            *[("PodMoved", move)] * 4,
            ("PodMoved", move | {"stage": "gone", "stopped_at": START + version}),
            ("ClaimEnded", random.choice([pod, {"pod": ""}]) | {"queued_s": random.random()}),
            ("LoadChanged", pod | {"state": "failed", "failure": "no", "load_s": random.random()}),
        ]
    )


def write_log(database, name, length, seed):
    """A log with a retention cut, a baseline and misdated events. Returns the events that count, and the cut's time."""
    random, at, events = Random(seed), START, []
    for version in range(1, length + 1):
        at += random.choice([0, 1, 2])
        kind, fields = happening(random, name.startswith("pool:"), version)
        place = {"workload": name, "version": version, "seq": version, "at": at, "hash": "", "schema_version": 1}
        events.append(place | {"type": kind, "payload": json.dumps(fields, separators=(",", ":"))})
    cut, wrong = random.choice([0, 10, 30]), random.randrange(1, 60)
    events_from = events[cut]["at"] if cut else 0
    for event in events[wrong - 1 : wrong + 4]:
        event["at"] += 10**6
    baseline = [event for event in events[:cut] if event["type"] != "Faulted" and random.random() < 0.6]
    blank = {column.name: {Text: "", Boolean: False}.get(type(column.type), 0) for column in schema.workloads.c}
    Writer(database).open_partitions(1)
    with database.write() as connection:
        last = connection.scalar(text("SELECT coalesce(max(position), 0) FROM events"))
        kept = [event | {"partition": 0, "position": last + event["version"]} for event in events[cut:]]
        connection.execute(schema.events.insert(), kept)
        connection.execute(schema.workloads.insert(), blank | {"workload": name})
        misdated = {"workload": name, "first_seq": wrong, "last_seq": wrong + 4, "since": START + 10**5}
        connection.execute(schema.misdated.insert(), misdated)
        connection.execute(update(schema.partitions).values(clock=START + 10**4))
        if cut:
            connection.execute(schema.baseline.insert(), baseline)
            connection.execute(schema.cuts.insert().values((name, cut, events_from, cut, events_from, "")))
    counting = [event for event in baseline + events[cut:] if event["at"] < START + 10**5]
    return [SimpleNamespace(**event | json.loads(event["payload"])) for event in counting], events_from


def periods(events, events_from):
    for index, event in enumerate(events):
        later = events[index + 1 :]
        if event.type == "PodsChanged":
            ends = [each.at for each in later if each.type in ("PodsChanged", "Removed", "Faulted")]
            faults = []
        elif event.type == "PodMoved" and event.stage != "gone":
            moves = [each for each in later if each.type == "PodMoved" and each.pod == event.pod]
            ends = [getattr(each, "stopped_at", each.at) for each in moves]
            faults = [each.at for each in later if each.type == "Faulted"]
        else:
            continue
        began = max(event.at, events_from)
        if not ends or ends[0] > began:
            yield event.version, began - START, [*ends, *faults, START + 10**4][0] - START


def pods(events):
    for pod in sorted({event.pod for event in events if event.type == "PodMoved"}):
        steps = [event for event in events if getattr(event, "pod", None) == pod]
        moves = [step for step in steps if step.type == "PodMoved"]
        warm = [move.at - START for move in moves if move.stage == "warm"]
        yield pod, steps[0].at - START, min(warm, default=None), moves[-1].at - START


def found(database, query):
    return [tuple(vars(row).values()) for row in rows(SimpleNamespace(database=database), query)]


def test_each_period_and_each_pod_has_the_row_that_its_events_give(database):
    logs = {f"{kind}a/w{seed}": seed for seed in range(12) for kind in ("", "pool:")}
    written = {name: write_log(database, name, 90, seed) for name, seed in logs.items()}

    for name, (events, events_from) in written.items():
        of_workload = f"WHERE workload = '{name}' ORDER BY 1"
        of_periods = found(database, f"SELECT version, at, ended_at FROM ops_pod_seconds {of_workload}")
        of_pods = found(database, f"SELECT pod, created_at, warm_at, since FROM ops_pool_pods {of_workload}")
        assert of_periods == list(periods(events, events_from))
        assert of_pods == list(pods(events))


def work(database, query):
    """SQLite's instructions, or the rows that Postgres's steps have read."""

    def read(plan):
        own = (plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)) * plan["Actual Loops"]
        return own + sum(map(read, plan.get("Plans", [])))

    with database.read() as connection:
        if not database.embedded:
            return read(connection.exec_driver_sql(f"EXPLAIN (ANALYZE, FORMAT JSON) {query}").scalar()[0]["Plan"])
        steps = []
        connection.connection.set_progress_handler(lambda: steps.append(1), 10)
        connection.exec_driver_sql(query).all()
        connection.connection.set_progress_handler(None, 0)
        return len(steps)


def test_a_query_for_the_latest_rows_reads_no_more_of_a_history_that_is_ten_times_as_long(database):
    ends = {}
    for kind in "", "pool:":
        for length in 600, 6000:
            ends[kind, length] = write_log(database, f"{kind}a/w{length}", length, seed=1)[0][-1].at
    with database.write() as connection:
        connection.exec_driver_sql("SELECT 1" if database.embedded else "ANALYZE")

    def latest(view, kind, column, length):
        since = ends[kind, length] - 150
        moment = f"datetime({since}, 'unixepoch')" if database.embedded else f"to_timestamp({since})"
        query = f"SELECT * FROM ops_{view} WHERE workload = '{kind}a/w{length}' AND {column} >= {moment}"
        return work(database, query) / len(found(database, query))

    asked = [("pod_seconds", "", "at"), ("pod_seconds", "pool:", "at"), ("pool_pods", "pool:", "created_at")]
    asked += [("pod_seconds", "", "ended_at"), ("decisions", "", "at")]
    ratios = {question: latest(*question, 6000) / latest(*question, 600) for question in asked}

    assert {question: ratio for question, ratio in ratios.items() if ratio > 1.5} == {}

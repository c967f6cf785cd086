"""On real Postgres with its default settings. The production decider, writer and compactor record a day of three
autoscalers and a pool, on noisy load at three decimals, with jitter in every time. The rest of the 10 million samples
and the million events are copies of those autoscalers' rows under other names, all stored in order of time. Bytes are
those of the chunks' table with its index and TOAST, the inputs that are not samples included, over the samples alone.
Then come ten minutes that are not repacked, at ten commits a second, in a partition with 1,250 busy workloads.
`explain` and the views are asked about the four real streams, from a running process: each figure is the slowest
moment's or stream's median of three. A view's query fetches all the stream's rows. Replay is the median of five,
and uses all cores. Targets go by the wall clock; CPU time is Tidebook's and the server's together.
"""

import math
import os
import statistics
import time
from contextlib import closing
from pathlib import Path
from random import Random

import psycopg

from bench import audit_log
from bench.figure import Figure, at_least, at_most
from tests.services.servers import Postgres
from tests.support.world import START
from tidebook.audit.explain.workload import explain
from tidebook.audit.pools import explain as pools
from tidebook.audit.pools import subjects
from tidebook.audit.replay.verify import replay
from tidebook.consumers.compactor import PERIOD_S, Ages, compact
from tidebook.infra.store.reader import reading

SAMPLES, EVENTS, DAY_S = 10_000_000, 1_000_000, 86_400
VIEWS = ("workloads", "decisions", "cold_starts", "pod_seconds", "flapping", "stuck", "commands", "pool_pods")


def add_options(parser):
    parser.add_argument("--scale", type=float, default=1.0, help="a shorter day and a smaller log, for a quick look")


def measure(options):
    server = Postgres().ensure_running()
    try:
        url, seconds = server.create_database(), max(1, round(DAY_S * options.scale / PERIOD_S)) * PERIOD_S
        print(f"Deciding {seconds:,} s")
        database, fleet = audit_log.decide_day(url, seconds)
        with closing(database), psycopg.connect(url, autocommit=True, prepare_threshold=None) as sql:
            return [
                *_fill(database, sql, fleet, options.scale),
                *_replay(database, timed := Stopwatch(sql)),
                *_explain(database, timed, "repacked", START + 5, START + seconds),
                *_views(sql, timed),
                *_recent(database, sql, timed, fleet),
            ]
    finally:
        server.destroy()


def _one(sql, query):
    return sql.execute(query).fetchone()[0]


class Stopwatch:
    """The wall clock, and the CPU time of this process, its workers and the server's connections."""

    def __init__(self, sql):
        self._sql = sql

    def __call__(self, rounds, action, *arguments):
        """The median of each, in ms."""
        backends = self._sql.execute(
            "SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend'"
        ).fetchall()

        def read():
            server = sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for (pid,) in backends) / 1e9
            return time.perf_counter(), time.process_time() + sum(os.times()[2:4]) + server

        times = []
        for _ in range(rounds):
            before = read()
            action(*arguments)
            times.append([1000 * (end - start) for start, end in zip(before, read(), strict=True)])
        return tuple(map(statistics.median, zip(*times, strict=True)))


def _slowest(name, times, target):
    wall, cpu = map(max, zip(*times, strict=True))
    return at_most(name, wall, "ms", target), Figure(f"{name}, CPU time", cpu, "ms")


def _fill(database, sql, fleet, scale):
    samples = sum(each.samples for each in fleet.workloads.values())
    events = _one(sql, "SELECT count(*) FROM events WHERE partition = 1")
    copies = math.ceil(max(SAMPLES * scale / samples, EVENTS * scale / events)) - 1
    print(f"Adding {copies} copies of {samples:,} samples and {events:,} events")
    audit_log.multiply(database, copies)
    sql.execute("VACUUM ANALYZE")
    samples, events = samples * (copies + 1), _one(sql, "SELECT count(*) FROM events")
    size = {
        table: _one(sql, f"SELECT pg_total_relation_size('{table}')") for table in ("chunks", "checkpoints", "events")
    }
    return [
        at_least("samples in the log", samples, "samples", SAMPLES),
        at_least("events in the log", events, "events", EVENTS),
        at_most("a sample at rest", size["chunks"] / samples, "bytes", 8),
        Figure("checkpoints, for each sample", size["checkpoints"] / samples, "bytes"),
        Figure("an event at rest, with its indexes", size["events"] / events, "bytes"),
    ]


def _replay(database, timed):
    reports = []

    def once():
        with reading(database) as reader:
            reports.append(replay(reader, audit_log.SCRAPED))

    wall, cpu = timed(5, once)
    if any(report.mismatches or report.not_replayable for report in reports):
        raise RuntimeError(f"the day does not replay: {reports}")
    return [
        at_most("replay of a workload's day", wall / 1000, "s", 1.5),
        Figure("replay of a workload's day, CPU time on all cores", cpu / 1000, "s"),
        Figure("inputs in that day", reports[0].inputs, "inputs"),
        Figure("events in that day", reports[0].events, "events"),
    ]


def _explain(database, timed, where, start, end):
    def once(name, at):
        with reading(database) as reader:
            if (subject := subjects.find(reader, name)).kind == "workload":
                explain(reader, name, at)
            else:
                pools.explain(reader, subject, at)

    random, moments = Random(3), []
    with reading(database) as reader:
        for name in audit_log.NAMES:
            # Just before a checkpoint there is the most to work through.
            hardest = [entry.at - 0.01 for entry in reader.latest_entries(name, 5, start, end, "Checkpointed")]
            moments += [(name, at) for at in (*hardest, end, *(random.uniform(start, end) for _ in range(15)))]
    return _slowest(
        f"explain, {where}, the slowest of {len(moments)} moments", [timed(3, once, *at) for at in moments], 200
    )


def _views(sql, timed):
    def fetch(view, name):
        return sql.execute(f"SELECT * FROM ops_{view} WHERE workload = %s", [name]).fetchall()

    for view in VIEWS:
        most = max(len(fetch(view, name)) for name in audit_log.NAMES)
        yield from _slowest(
            f"ops_{view}, up to {most:,} rows", [timed(3, fetch, view, name) for name in audit_log.NAMES], 100
        )


def _recent(database, sql, timed, fleet):
    print("Committing ten minutes of a shared partition")
    start, samples = fleet.now, fleet.share(PERIOD_S + 30)
    sql.execute("ANALYZE inputs")
    yield Figure(
        "a sample before it is repacked", _one(sql, "SELECT pg_total_relation_size('inputs')") / samples, "bytes"
    )
    yield from _explain(database, timed, "not yet repacked", start, fleet.now)
    started = time.process_time()
    repacked = compact(database, Ages(), fleet.now).repacked_inputs
    yield Figure("repacking, CPU time for each sample", 1e6 * (time.process_time() - started) / repacked, "µs")

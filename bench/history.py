"""Two logs as in `audit`, on one Postgres: one with a day of 120 workloads, and one with a tenth of that day. Each
figure is a query's cost on the longer log, against the same query's on the shorter. Time is CPU time, Tidebook's and
the server's together, as the median of seven. Memory is Python's peak. A query that reads a stream's whole history
is set against the rows or inputs that it reads.
"""

import os
import tracemalloc
from contextlib import closing

import psycopg

from bench import audit_log, usage
from bench.audit import DAY_S, Stopwatch
from bench.audit_log import POOL, SCRAPED, SLEEPY
from bench.figure import against
from tests.services.servers import Postgres
from tidebook.audit.explain.workload import explain
from tidebook.audit.replay.verify import replay
from tidebook.consumers.compactor import PERIOD_S
from tidebook.consumers.decider.recovery import recover
from tidebook.infra.store.reader import reading

SHORT_S, COPIES = DAY_S // 10 // PERIOD_S * PERIOD_S, 39
# A stream that has rows in the view, and the column of their time.
VIEWS = {
    "workloads": (SCRAPED, None),
    "stuck": (SCRAPED, None),
    "decisions": (SCRAPED, "at"),
    "commands": (SCRAPED, "at"),
    "cold_starts": (SLEEPY, "at"),
    "pod_seconds": (SCRAPED, "at"),
    "flapping": (SCRAPED, "hour"),
    "pool_pods": (POOL, "created_at"),
}


def add_options(parser):
    text = f"the shorter log's length, in the compactor's periods of ten minutes ({SHORT_S // PERIOD_S})"
    parser.add_argument(
        "--periods", type=int, default=SHORT_S // PERIOD_S, choices=range(2, 145), metavar="N", help=text
    )
    usage.add_profile_option(parser)


def measure(options):
    short_s = options.periods * PERIOD_S
    # Both logs must hold all of the range that is asked for.
    recent_s = min(2 * 3600, short_s)
    server = Postgres().ensure_running()
    try:
        short = dict(_costs(server.create_database(), short_s, recent_s, None))
        long = dict(_costs(server.create_database(), 10 * short_s, recent_s, options.profile))
    finally:
        server.destroy()
    figures = []
    for name, unit in long:
        figures += against(name, long[name, unit], short[name, unit], unit, 1.5, "a tenth of the history")
    return figures


def _costs(url, seconds, recent_s, profile):
    print(f"Deciding {seconds:,} s")
    database, fleet = audit_log.decide_day(url, seconds)
    audit_log.multiply(database, COPIES)
    with (
        closing(database),
        psycopg.connect(url, autocommit=True, prepare_threshold=None) as sql,
        usage.profiled(os.getpid(), profile, "history"),
    ):
        sql.execute("VACUUM ANALYZE")
        timed = Stopwatch(sql)
        with reading(database) as reader:
            # Just before a checkpoint there is the most to work through.
            moment = reader.latest_entries(SCRAPED, 1, kind="Checkpointed")[0].at - 0.01
            questions = {
                "status": reader.statuses,
                "history": lambda: reader.latest_entries(SCRAPED, 50),
                "explain": lambda: explain(reader, SCRAPED, moment),
                "recovery": lambda: recover(reader, reader.heads()[1]),
            }
            for name, ask in questions.items():
                yield (f"{name}: time", "ms"), timed(7, ask)[1]
                yield (f"{name}: memory", "KB"), _peak(ask) / 1000
            inputs = replay(reader, SCRAPED).inputs
            yield ("replay: time for each input", "µs"), 1000 * timed(3, replay, reader, SCRAPED)[1] / inputs
            yield ("replay: memory", "KB"), _peak(lambda: replay(reader, SCRAPED)) / 1000

        def fetch(query):
            return sql.execute(query).fetchall()

        for view, (name, column) in VIEWS.items():
            whole = f"SELECT * FROM ops_{view} WHERE workload = '{name}'"
            if column:
                yield (f"ops_{view}: time for each row", "µs"), 1000 * timed(7, fetch, whole)[1] / len(fetch(whole))
                whole += f" AND {column} >= to_timestamp({fleet.now - recent_s})"
            recent = f", the last {recent_s // 60} minutes" if column else ""
            yield (f"ops_{view}{recent}: time", "ms"), timed(7, fetch, whole)[1]


def _peak(action):
    tracemalloc.start()
    action()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak

"""Two logs as in `audit`, on one Postgres: one with a day of 120 workloads, and one with a tenth of that day. Each
figure is a query's cost on the longer log, against the same query's on the shorter. Time is CPU time, Tidebook's and
the server's together, as the median of seven. The logs take turns, as a machine's speed drifts from minute to minute.
Memory is Python's peak. A query that reads a stream's whole history is set against the rows or inputs that it reads.
"""

import os
import tracemalloc
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from statistics import median
from typing import NamedTuple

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
PEER = "a tenth of the history"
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


class Question(NamedTuple):
    name: str
    ask: Callable[[], object]
    # For one that reads a whole history: what it reads, and how many of them.
    each: tuple[str, int] | None = None
    has_memory: bool = True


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
    with ExitStack() as stack:
        server = Postgres().ensure_running()
        stack.callback(server.destroy)
        urls = server.create_database(), server.create_database()
        long = list(_questions(stack, urls[0], 10 * short_s, recent_s))
        short = list(_questions(stack, urls[1], short_s, recent_s))
        timed = Stopwatch(stack.enter_context(psycopg.connect(urls[0], autocommit=True)))
        with usage.profiled(os.getpid(), options.profile, "history"):
            return [figure for pair in zip(long, short, strict=True) for figure in _compare(pair, timed)]


def _compare(pair, timed):
    name, _, each, has_memory = pair[0]
    rounds = [[timed(1, question.ask)[1] for question in pair] for _ in range(7)]
    times = map(median, zip(*rounds, strict=True))
    if each:
        times = (1000 * ms / question.each[1] for ms, question in zip(times, pair, strict=True))
        yield from against(f"{name}: time for each {each[0]}", *times, "µs", 1.5, PEER)
    else:
        yield from against(f"{name}: time", *times, "ms", 1.5, PEER)
    if has_memory:
        yield from against(f"{name}: memory", *(_peak(question.ask) / 1000 for question in pair), "KB", 1.5, PEER)


def _questions(stack, url, seconds, recent_s):
    print(f"Deciding {seconds:,} s")
    database, fleet = audit_log.decide_day(url, seconds)
    stack.enter_context(closing(database))
    audit_log.multiply(database, COPIES)
    sql = stack.enter_context(psycopg.connect(url, autocommit=True, prepare_threshold=None))
    sql.execute("VACUUM ANALYZE")
    reader = stack.enter_context(reading(database))
    # Just before a checkpoint there is the most to work through.
    moment = reader.latest_entries(SCRAPED, 1, kind="Checkpointed")[0].at - 0.01
    yield Question("status", reader.statuses)
    yield Question("history", lambda: reader.latest_entries(SCRAPED, 50))
    yield Question("explain", lambda: explain(reader, SCRAPED, moment))
    yield Question("recovery", lambda: recover(reader, reader.heads()[1]))
    yield Question("replay", lambda: replay(reader, SCRAPED), ("input", replay(reader, SCRAPED).inputs))

    def fetch(query):
        return sql.execute(query).fetchall()

    for view, (name, column) in VIEWS.items():
        query = f"SELECT * FROM ops_{view} WHERE workload = '{name}'"
        if column:
            yield Question(f"ops_{view}", partial(fetch, query), ("row", len(fetch(query))), has_memory=False)
            query += f" AND {column} >= to_timestamp({fleet.now - recent_s})"
        recent = f", the last {recent_s // 60} minutes" if column else ""
        yield Question(f"ops_{view}{recent}", partial(fetch, query), has_memory=False)


def _peak(action):
    tracemalloc.start()
    action()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak

"""Looking at a test's log, and compacting it."""

import math
import sys
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from sqlalchemy import text

from tests.support.world import START
from tidebook.app.cli import main
from tidebook.audit.status.concerns import ConcernFinder
from tidebook.consumers.compactor import Ages, compact
from tidebook.infra.store.outbox import Outbox
from tidebook.infra.store.reader import reading


def seconds(value):
    """A view's time, from the world's start."""
    if isinstance(value, str):
        value = datetime.fromisoformat(value).replace(tzinfo=UTC)
    return value and round(value.timestamp() - START, 3)


def rows(w, query):
    """Times come as seconds from the world's start."""

    def plain(name, value):
        is_time = name in ("at", "hour", "as_of") or name.endswith(("_at", "since", "_from"))
        return seconds(value) if is_time and not isinstance(value, float) else value

    with w.database.read() as connection:
        found = connection.execute(text(query)).mappings()
        return [SimpleNamespace(**{name: plain(name, value) for name, value in row.items()}) for row in found]


def run(w, statement):
    with w.database.write() as connection:
        result = connection.execute(statement)
        return result.all() if result.returns_rows else None


def count(w, table):
    return rows(w, f"SELECT count(*) AS n FROM {table}")[0].n


def settle(w, relay=True):
    """Commits with snapshots, as a decider does each minute, and lets the relay catch up."""
    w.partition.head = w.writer.commit([w.partition.prepare_commit(snapshot=True)])[0]
    w.commit()
    if relay:
        Outbox(w.database).mark_relayed({0: w.partition.head.position})


def cut(w, samples=-math.inf, events=-math.inf, relay=True):
    """Drops what is from before those seconds of the world."""
    settle(w, relay)
    return compact(w.database, Ages(w.now - START - samples, w.now - START - events), w.now)


def command(capfd, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["tidebook", *map(str, arguments)])
    with pytest.raises(SystemExit) as ended:
        main.main()
    return ended.value.code, *capfd.readouterr()


def concerns(w):
    w.commit()
    with reading(w.database) as reader:
        found = ConcernFinder(reader, reader.heads().values(), w.now).concerns(reader.statuses()[0])
    return {concern.code: concern.text for concern in found}


def stuck(w):
    return [row.problem for row in rows(w, "SELECT problem FROM ops_stuck") if row.problem != "log_silent"]

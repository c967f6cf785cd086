"""Named signals in the views, and their samples in long storage."""

import json
import random
import time

import pytest

from tests.domain.test_signals import BACKLOG, CPU, MODEL, QUERY
from tests.support import world as worlds
from tests.support.chunks import chunk_of
from tests.support.logs import cut, rows
from tests.support.world import NAME, START
from tidebook.domain import stream
from tidebook.domain.observations import POLLER, OverridesReport, Sample
from tidebook.domain.stream import Input
from tidebook.infra.store import columns

# Quotes, a backslash, and what looks like a field that the views read.
NASTY = 'x\'); -- \\u0000 "signal":"cpu", "value":null'


@pytest.fixture(autouse=True)
def _a_checkpoint_each_minute(monkeypatch):
    monkeypatch.setattr(stream, "CHECKPOINT_S", 60)


@pytest.fixture
def worker(world, blank_url):
    def make(signals, settings=(), **options):
        return world(dict(settings), url=blank_url, replicas=0, load_from="none", signals=signals, **options)

    return make


def select(w, query):
    w.commit()
    return [tuple(vars(row).values()) for row in rows(w, f"SELECT {query}")]


def stuck(w):
    return select(w, "signal, problem, since, detail FROM ops_stuck WHERE problem <> 'log_silent' ORDER BY signal")


def test_a_decision_has_its_signal_and_no_load_that_was_not_measured(worker):
    w = worker({"backlog": BACKLOG["backlog"] | {"fallback": 8}} | QUERY, most_ready=0)
    w.poll(5, backlog=3500, signups=0)
    w.wait(3)
    w.most_ready = 99
    w.report_pods()
    w.poll(100, backlog=3500, signups=0)
    assert select(w, "mode, deciding_signal, silent_signals FROM ops_workloads") == [(None, "backlog", None)]
    w.poll(100, backlog=None, signups=None)
    w.tell(OverridesReport, minimum=9, minimum_until=w.now + 600)

    assert select(
        w, "replicas, signal, observed_signal, observed_stable, target FROM ops_decisions ORDER BY version"
    ) == [
        (4, "backlog", "backlog", 3500, 1000),
        (8, "backlog", "backlog", None, 1000),
        (9, None, "backlog", None, 1000),
    ]
    (signals,) = select(w, "signals FROM ops_decisions ORDER BY version")[0]
    assert json.loads(signals)[0] == {
        "name": "backlog",
        "value": 3500,
        "target": 1000,
        "count": 4,
        "reason": "stable_load",
    }
    assert select(w, "deciding_signal, silent_signals FROM ops_workloads") == [(None, "backlog,signups")]
    assert select(w, "seconds, outcome FROM ops_cold_starts") == [(3, "ready")]
    assert select(w, "DISTINCT mode FROM ops_commands") == [(None,)]


def test_the_signal_requests_has_no_target(world, blank_url):
    w = world({}, url=blank_url, replicas=0, load_from="gateway", signals=MODEL, most_ready=0)
    w.run(3, 8, send=w.gateway)

    ((signal, load, target, signals),) = select(w, "signal, observed_stable, target, signals FROM ops_decisions")
    assert (signal, load, target) == ("requests", 8, None)
    assert [each["target"] for each in json.loads(signals)] == [None, 0.8, 2]


def test_a_schedule_alone_has_no_load_and_no_target(worker):
    w = worker(None)
    w.wait(5)
    w.tell(OverridesReport, minimum=2, minimum_until=START + 600)

    assert select(w, "reason, signal, observed_stable, target, signals FROM ops_decisions") == [
        ("schedule", None, None, None, "[]")
    ]


def test_each_ailing_signal_is_stuck_by_name_from_its_start_also_after_a_cut(worker):
    w = worker({"backlog": BACKLOG["backlog"] | {"fallback": 2}} | QUERY | CPU)
    w.poll(10, backlog=100, signups=0, cpu=0.1)
    for step in range(100):
        w.wait(5)
        w.read("backlog", None, problem="down" if step < 3 else NASTY)
        w.read("cpu", 0.1, partial=step >= 1, problem="cart-1 does not answer" if step >= 1 else "")
        w.read("signups", 0, problem="a warning" if step >= 2 else "")
    expected = [
        ("backlog", "silent_signal", 15, f"backlog: {NASTY}"),
        ("cpu", "partial_signal", 20, "cpu: cart-1 does not answer"),
        ("signups", "signal_problem", 25, "signups: a warning"),
    ]
    assert stuck(w) == expected

    assert cut(w, samples=400, events=400).dropped_events
    assert stuck(w) == expected
    assert not w.replay().mismatches
    w.poll(5, backlog=0, signups=0, cpu=0.1)
    assert stuck(w) == []


def test_a_worker_at_zero_is_stuck_when_nothing_keeps_the_log(worker, monkeypatch):
    monkeypatch.setattr(worlds, "START", float(int(time.time()) - 600))
    w = worker(BACKLOG)
    w.poll(10, backlog=0)

    assert select(w, "problem FROM ops_stuck") == [("log_silent",)]


def polls(values, **fields):
    inputs = []
    for seq, (value, arrived) in enumerate(values, 1):
        at = START + 5 * seq
        sample = Sample(workload=NAME, at=at, source=POLLER, signal="backlog", value=value, arrived=arrived, **fields)
        inputs.append(Input(seq, at + 0.02, sample))
    return inputs


@pytest.mark.parametrize("seed", range(20))
def test_repacking_keeps_any_value_exactly(seed):
    chance = random.Random(seed)

    def value():
        return chance.choice(
            [0.0, 1e15, 1e15 - 0.125, 5e-324, 0.1 + 0.2, None, chance.uniform(0, 1e15), chance.random()]
        )

    inputs = polls([(value(), value()) for _ in range(chance.choice([1, 2, 300]))], most_pods=6, problem="mail[3]")

    assert columns.unpack(chunk_of(inputs)) == inputs


def test_repacking_a_backlog_takes_a_few_bytes_for_each_poll():
    chance = random.Random(1)
    values, arrived = [], 10.0**12
    for _ in range(720):
        arrived += chance.randrange(400, 600)
        values.append((float(chance.randrange(3000, 4000)), arrived))

    assert len(chunk_of(polls(values, most_pods=6))) < 3 * len(values)

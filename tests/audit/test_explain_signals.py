"""`explain` for named signals: who wins, who is silent, and no word that is untrue of the workload."""

import json
import random
import re

import pytest

from tests.domain.test_signals import BACKLOG, CPU, MEMORY, MODEL, QUERY
from tests.support.logs import command, cut
from tests.support.world import NAME, START
from tidebook.audit.explain.period import explain_period
from tidebook.audit.explain.workload import explain_state
from tidebook.audit.history import signal_words
from tidebook.domain import stream
from tidebook.domain.autoscaler import registry
from tidebook.domain.autoscaler.policy import Advice, Policy
from tidebook.domain.autoscaler.signal import Signal
from tidebook.domain.observations import OverridesReport
from tidebook.domain.overrides import Override
from tidebook.infra.store.reader import reading

FALLBACK = {"backlog": BACKLOG["backlog"] | {"fallback": 3}}
MIB = 2**20


class Latest(Policy):
    """A plug-in that sizes for the latest sample, and one pod more."""

    load: float | None = None

    @classmethod
    def start(cls, workload, now):
        return cls()

    def record(self, sample, workload, now):
        self.load = sample.concurrency
        return False

    def advise(self, workload, now):
        if self.load is None:
            return None
        desired = int(self.load / workload.settings.target) + bool(self.load)
        loads = {"observed_stable": self.load, "observed_panic": self.load}
        return Advice(at=now, desired=desired, reason="one_more", ready=workload.ready, **loads)


@pytest.fixture(autouse=True)
def _a_plug_in_and_a_checkpoint_each_minute(monkeypatch):
    monkeypatch.setitem(registry.POLICIES, "latest", Latest)
    monkeypatch.setattr(stream, "CHECKPOINT_S", 60)


@pytest.fixture
def worker(world):
    def make(signals, settings=(), replicas=0, **options):
        return world(dict(settings), replicas=replicas, load_from="none", signals=signals, **options)

    return make


def said(answer):
    lines = [answer.summary, *answer.why_this_count, *answer.notes, *answer.why_no_change, answer.last_change or ""]
    lines += [blocker.text for blocker in answer.keeps_from_zero]
    return "\n".join([*lines, *answer.departures.values(), *(signal.remark for signal in answer.signals)])


def figures(answer):
    return {signal.name: (signal.value, signal.target, signal.count) for signal in answer.signals}


def period_of(w):
    w.commit()
    with reading(w.database) as reader:
        return explain_period(reader, reader.status(NAME), START, w.now)


@pytest.mark.parametrize(
    ("fields", "value", "text"),
    [
        ({"kind": "lag"}, 3500, "3,500 messages behind"),
        ({"kind": "lag"}, 1, "1 message behind"),
        ({"kind": "cpu"}, 1.4, "1.4 cores"),
        ({"kind": "memory"}, 380 * MIB, "380 MiB"),
        ({"kind": "memory", "percent": True}, 210, "210 % of a pod's request"),
        ({"kind": "requests"}, 8, "8 requests at once"),
        ({"kind": "rps"}, 1, "1 request a second"),
        ({"kind": "query", "unit": "jobs"}, 12, "12 jobs"),
        ({"kind": "query"}, 0.0004, "0.0004"),
        ({"kind": "series", "series": ('tokens_total{a="b"}',), "unit": "tokens"}, 90, "90 tokens a second"),
        ({"kind": "series", "series": ("tokens_total",), "unit": "tokens/s"}, 90, "90 tokens/s"),
        ({"kind": "series", "series": ("waiting",), "unit": "prompts"}, 90, "90 prompts"),
    ],
)
def test_each_kind_of_signal_has_its_own_words(fields, value, text):
    assert signal_words.amount(Signal(name="it", target=1, **fields), value) == text


def test_the_command_lists_each_signal_and_names_the_winner(worker, capfd, monkeypatch):
    w = worker(CPU | QUERY, {"min-scale": "1"}, replicas=1)
    w.poll(150, cpu=1.4, signups=100)
    w.commit()
    monkeypatch.setattr("time.time", lambda: w.now)

    _, out, _ = command(capfd, monkeypatch, "explain", NAME, "--db", w.database.name, "--json")
    answer = json.loads(out)
    assert (answer["deciding_signal"], answer["mode"], answer["target"]) == ("cpu", None, 0.5)
    listed = [[each[key] for key in ("name", "value", "target", "count", "unit")] for each in answer["signals"]]
    assert listed == [["cpu", 1.4, 0.5, 3, "cores"], ["signups", 100, 50, 2, ""]]

    _, out, _ = command(capfd, monkeypatch, "explain", NAME, "--db", w.database.name)
    assert re.search(r"cpu +1.4 cores +1.4 +0.5 +3 +decides\nsignups +100 +100 +50 +2\n", out)
    assert "The signal cpu asks for 3 pods, and the highest count wins. Of the others, signups asks for 2 pods." in out


def test_a_workload_that_names_no_signal_has_one(world):
    w = world()
    w.run(130, 25)
    answer = w.explain()

    assert (figures(answer), answer.deciding_signal) == ({"concurrency": (25, 10, 3)}, "concurrency")


@pytest.mark.parametrize(
    ("settings", "report", "reason"),
    [
        ({"min-scale": "5"}, {}, "min_scale"),
        ({"max-scale": "2"}, {}, "max_scale"),
        ({}, {"minimum": 6, "minimum_until": START + 900}, "schedule"),
        ({}, {"overrides": (Override("pin", "ann", "test", START, START + 900, 4),)}, "pinned"),
    ],
)
def test_no_signal_decides_where_a_bound_a_schedule_or_a_pin_does(worker, settings, report, reason):
    w = worker(BACKLOG, settings)
    w.tell(OverridesReport, **report)
    w.poll(150, backlog=3500)
    answer = w.explain()

    assert (answer.reason, answer.deciding_signal, figures(answer)["backlog"]) == (reason, None, (3500, 1000, 4))


def test_the_limits_that_it_gives_for_each_signal_are_where_the_count_changes(worker):
    w = worker(CPU | BACKLOG)
    w.poll(150, backlog=3500, cpu=0.9)
    up_backlog, up_cpu, down = w.explain().why_no_change
    assert "backlog averages more than 4,000 messages behind over 60 s" in up_backlog
    assert "cpu averages more than 2 cores over 60 s" in up_cpu
    assert "backlog averages 3,000 messages behind or less and the signal cpu averages 1.5 cores or less" in down

    counts = []
    for backlog, cpu in (4000, 2), (3001, 1.5), (3000, 1.51), (3000, 1.5), (0, 2.01):
        w.poll(80, backlog=backlog, cpu=cpu)
        counts.append(w.replicas)
    assert counts == [4, 4, 4, 3, 5]


def test_a_silent_signal_is_named_with_its_cause_and_another_can_still_decide(worker):
    w = worker(CPU | QUERY, {"min-scale": "1"}, replicas=1)
    w.poll(100, cpu=0.4, signups=200)
    w.poll(100, cpu=0.1, signups=None)
    held = w.explain()
    w.poll(100, cpu=3, signups=None)
    raised = w.explain()

    assert (held.reason, held.deciding_signal, figures(held)["signups"]) == ("silent_signal", None, (None, 50, None))
    silent = held.signals[1]
    assert (silent.health, silent.problem, silent.latest) == ("silent", "it cannot be reached", 200)
    assert held.notes == [
        "The signal signups has been silent since 2027-01-15T08:01:45.000Z (95 s): it cannot be reached. "
        "Its last value was 200. The other signals may raise the count, and none may lower it."
    ]
    assert (raised.desired, raised.deciding_signal) == (6, "cpu")
    assert "It cannot go down because of the signal signups having no data." in raised.why_no_change


def test_at_zero_silence_is_not_called_idleness_and_the_fallback_begins_when_it_says(worker):
    w = worker(FALLBACK)
    w.poll(20, backlog=0)
    w.poll(20, backlog=None)
    answer = w.explain()
    w.poll(60, backlog=None)

    assert answer.reason == "silent_signal"
    assert "cannot wake the workload" in answer.notes[0]
    assert "still silent at 2027-01-15T08:01:25.000Z, it asks for its fallback, 3 pods" in answer.notes[0]
    assert "It wakes" not in said(answer)
    assert w.changes() == [(85, 3)]
    assert (w.explain().reason, w.explain().deciding_signal, w.explain().observed_stable) == (
        "fallback",
        "backlog",
        None,
    )


def test_the_cap_at_the_partitions_and_a_stuck_one_are_told(worker):
    w = worker(BACKLOG)
    for _ in range(20):
        w.wait(5)
        w.read("backlog", 50_000, most_pods=6, problem="mail[3] is stuck")
    answer = w.explain()

    assert (answer.reason, answer.deciding_signal, figures(answer)["backlog"][2]) == ("most_pods", "backlog", 6)
    assert "cannot raise it: it asks for at most 6 pods, one for each partition" in answer.why_no_change[0]
    assert answer.notes == ["The signal backlog has a problem: mail[3] is stuck. Its value still counts."]


def test_a_backlog_has_no_time_of_zero_until_it_is_empty_and_memory_does_not_delay_that(worker):
    w = worker(MEMORY | BACKLOG)
    w.poll(150, backlog=900, memory=80 * MIB)
    busy = w.explain()
    w.poll(20, backlog=0, memory=80 * MIB)
    draining = w.explain()
    w.poll(60, backlog=0, memory=80 * MIB)

    assert ([(each.code, each.signal) for each in busy.keeps_from_zero], busy.zero_at) == (
        [("signal_busy", "backlog")],
        None,
    )
    assert {each.signal for each in draining.keeps_from_zero} == {"backlog"}
    assert draining.zero_at - START <= w.changes()[-1][0] <= draining.zero_at - START + 3


def test_memory_is_said_to_leave_zero_to_the_others(worker):
    w = worker(MEMORY | BACKLOG)
    w.poll(150, backlog=900, memory=380 * MIB)

    assert "(380 MiB / 100 MiB = 3.8, rounded up)" in said(w.explain())
    assert "While no other signal asks for a pod, memory does not count." in said(w.explain())


def test_held_requests_ask_for_one_pod_and_have_no_target(world):
    w = world({}, replicas=0, load_from="gateway", signals=MODEL, most_ready=0)
    w.run(20, 8, send=w.gateway)
    answer = w.explain()

    assert figures(answer) == {"requests": (8, None, 1), "cache": (None, 0.8, None), "queue": (None, 2, None)}
    assert (answer.deciding_signal, answer.target) == ("requests", None)
    assert "Any number of requests asks for one pod" in said(answer)
    assert not re.search(r"000,?000", said(answer))


def test_a_workload_with_only_schedules(worker):
    w = worker(None)
    w.wait(5)
    asleep = w.explain()
    w.tell(OverridesReport, minimum=4, minimum_until=START + 600)
    w.wait(100)
    running = w.explain()

    assert (asleep.reason, asleep.why_no_change) == ("no_signal", ["It is asleep. Only a schedule wakes it."])
    assert (running.reason, running.signals, running.target, running.zero_at) == ("schedule", [], None, START + 600)
    assert not re.search("load|sample", said(asleep) + said(running))
    assert [cause.code for cause in period_of(w).causes] == ["schedule"]


def test_a_plug_in_is_quoted_and_not_given_the_built_in_arithmetic(worker):
    w = worker(BACKLOG | QUERY, {"policy": "latest"})
    w.poll(100, backlog=3000, signups=0)
    answer = w.explain()

    assert (answer.desired, answer.reason, answer.deciding_signal) == (3, "one_more", "backlog")
    assert "The policy latest advises 3 pods for the signal backlog" in said(answer)
    assert not re.search("window|goes up", said(answer))


def test_the_events_alone_give_each_signals_health_and_the_start_of_its_silence(worker):
    w = worker(FALLBACK | QUERY)
    w.poll(100, backlog=500, signups=250)
    w.poll(50, backlog=None, signups=250)
    for number in range(30):
        w.poll(5, backlog=None)
        w.read("signups", 250, problem=f"warning {number}")
    w.poll(200, backlog=None, signups=250)
    before = [w.explain(at) for at in (90, 290)]
    cut(w, samples=400)
    sound, ailing = (w.explain(at) for at in (90, 290))

    def health(answer):
        return [(each.health, each.problem, each.silent_since) for each in answer.signals]

    assert (sound.basis, sound.deciding_signal, figures(sound)) == ("events", "signups", figures(before[0]))
    assert health(ailing) == health(before[1])
    assert health(ailing) == [("fallback", "it cannot be reached", START + 105), ("ok", "warning 27", None)]


@pytest.mark.parametrize("events", [-1e9, 400], ids=["events kept", "in the baseline"])
def test_a_silence_outlives_a_cut_and_a_new_target_but_not_a_new_query(worker, events):
    w = worker(FALLBACK | QUERY, {"min-scale": "1"}, replicas=1)
    w.poll(20, backlog=0, signups=0)
    w.poll(100, backlog=None, signups=None)
    w.signals = {"backlog": FALLBACK["backlog"] | {"target": 10}, "signups": QUERY["signups"] | {"query": "up"}}
    w.configure({"min-scale": "1"})
    w.poll(600, backlog=None, signups=0)
    cut(w, samples=650, events=events)
    answer = w.explain(500)

    assert answer.basis == "events"
    assert [(each.health, each.silent_since) for each in answer.signals] == [("fallback", START + 25), ("ok", None)]
    assert not w.replay().mismatches


def test_a_period_tells_the_signals_apart_and_the_time_in_which_none_could_wake_it(worker):
    w = worker(BACKLOG | QUERY)
    w.poll(20, backlog=0, signups=0)
    w.poll(100, backlog=None, signups=0)
    w.poll(300, backlog=900, signups=0)
    w.poll(205, backlog=0, signups=20)
    period = period_of(w)

    longest = [(cause.code, cause.signal, round(cause.seconds, -1)) for cause in period.causes[:2]]
    assert longest == [("signal_busy", "backlog", 300), ("signal_busy", "signups", 200)]
    assert (period.seconds_silent_at_zero, period.sources) == ({"backlog": 100}, [])
    assert "the signal backlog was silent and could not have woken it" in period.notes[0]


@pytest.mark.parametrize("policy", ["standard", "knative", "adaptive", "latest"])
@pytest.mark.parametrize("seed", range(3))
def test_at_any_moment_a_worker_is_explained_truly_and_with_no_word_of_requests(worker, policy, seed):
    chance = random.Random(seed)
    settings = {"policy": policy, "window": "12s", "max-scale": "9", "allow-for-start-time": str(seed == 1).lower()}
    w = worker([FALLBACK | CPU, BACKLOG | QUERY | MEMORY, QUERY][seed], settings)
    deciders = set()
    for _ in range(40):
        share = chance.choice([0, 0, 0, 0.5, 3, 12])
        signals = w.state.settings.all_signals
        values = {
            each.name: None if chance.random() < 0.15 else share * each.target * chance.random() for each in signals
        }
        w.most_ready = chance.choice([0, 99, 99, 99])
        w.report_pods()
        for _ in range(chance.choice([1, 3, 8])):
            w.poll(5, **values)
            answer = explain_state(NAME, w.state, w.now)
            assert not re.search(r"request|gateway|probe|grace|mode|traffic|scrape|None", said(answer)), said(answer)
            counts = {each.name: each.count for each in answer.signals if each.count is not None}
            if answer.deciding_signal:
                assert counts[answer.deciding_signal] == max(counts.values()) == answer.desired
            for each in answer.signals:
                is_silent = each.health in ("silent", "fallback")
                assert (f"The signal {each.name} has been silent" in said(answer)) == is_silent
            deciders.add(answer.deciding_signal)

    assert len(deciders) > 1
    assert not w.replay().mismatches

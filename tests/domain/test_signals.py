"""Named signals: each asks for a count, the highest wins, and one without data lets nothing fall."""

import pytest

from tests.support.world import START
from tidebook.domain.autoscaler import events as e
from tidebook.domain.observations import POLLER, OverridesReport, Sample
from tidebook.domain.stream import Stream

BACKLOG = {"backlog": {"source": "orders", "group": "mailers", "topics": ["mail"], "target": 1000}}
QUERY = {"signups": {"source": "metrics", "query": "sum(rate(signups_total[1m]))", "target": 50}}
CPU = {"cpu": {"resource": "cpu", "target": "500m", "period": "5s"}}
MEMORY = {"memory": {"resource": "memory", "target": "100Mi", "period": "5s"}}
MODEL = {
    "cache": {"series": ["vllm:kv_cache_usage_perc"], "target": 0.8},
    "queue": {"series": ["vllm:num_requests_waiting"], "target": 2},
}


@pytest.fixture
def worker(world):
    def make(signals, settings=(), replicas=0, **options):
        return world(dict(settings), replicas=replicas, load_from="none", signals=signals, **options)

    return make


def counts(w):
    return {each.name: each.count for each in w.state.assessment.counts(w.state)}


def dead_letters(w):
    return [letter.detail for letter in w.partition.changes.dead_letters]


@pytest.mark.parametrize("policy", ["standard", "knative", "adaptive"])
def test_a_worker_wakes_on_its_backlog_and_returns_to_zero_with_no_gateway_to_wait_for(worker, policy):
    w = worker(BACKLOG, {"policy": policy})
    w.poll(300, backlog=0)
    assert w.replicas == 0

    w.poll(5, backlog=3500)
    w.wait(2)
    assert w.replicas == 4
    assert w.of(e.ScaleDecided)[0].signal == "backlog"

    w.poll(80, backlog=0)
    assert w.replicas == 0
    assert not w.of(e.ProbeRequested)
    assert not w.of(e.RouteDecided)
    assert {order.mode for order in w.of(e.Order)} == {"None"}


def test_a_worker_that_sleeps_on_a_signal_of_zero_writes_no_events(worker):
    w = worker(BACKLOG)
    w.poll(10, backlog=0)
    w.poll(400, backlog=0)

    assert w.of(e.Event, since=11) == []


def test_a_consumer_gets_no_more_pods_than_partitions(worker):
    w = worker(BACKLOG)
    for _ in range(20):
        w.wait(5)
        w.read("backlog", 50_000, most_pods=6)

    assert max(w.ordered()) == w.replicas == 6
    assert w.of(e.ScaleDecided)[-1].reason == "most_pods"


def test_the_highest_count_wins_and_the_events_name_it(worker):
    w = worker(CPU | QUERY, {"min-scale": "1"}, replicas=1)
    w.poll(150, cpu=1.4, signups=100)
    assert (w.replicas, w.state.assessment.signal, counts(w)) == (3, "cpu", {"cpu": 3, "signups": 2})

    w.poll(150, cpu=0.2, signups=400)
    assert (w.replicas, w.state.assessment.signal, counts(w)) == (8, "signups", {"cpu": 1, "signups": 8})
    assessed = w.of(e.LoadAssessed)[-1]
    assert (assessed.signal, assessed.target) == ("signups", 50)
    assert [each.name for each in assessed.signals] == ["cpu", "signups"]


@pytest.mark.parametrize("failing", [{"signups": None}, {}], ids=["polls fail", "nothing comes"])
def test_while_one_signal_is_silent_another_may_raise_the_count_and_none_lowers_it(worker, failing):
    w = worker(CPU | QUERY, {"min-scale": "1"}, replicas=1)
    w.poll(100, cpu=0.4, signups=200)
    assert w.replicas == 4

    w.poll(600, cpu=0.1, **failing)
    assert (w.replicas, w.state.evidence.hold) == (4, "silent_signal")
    assert [(each.signal, each.health) for each in w.of(e.SignalChanged)] == [("signups", "silent")]
    assert counts(w) == {"cpu": 1, "signups": None}

    w.poll(100, cpu=3, **failing)
    assert w.replicas == 6
    w.poll(600, cpu=0.1, **failing)
    assert w.replicas == 6

    w.poll(100, cpu=0.1, signups=60)
    assert (w.replicas, w.state.evidence.hold) == (2, None)


@pytest.mark.parametrize("away_s", [2, 200])
def test_the_count_does_not_dip_at_the_tick_at_which_a_signal_has_data_again(worker, away_s):
    w = worker(CPU | QUERY, {"min-scale": "1", "policy": "knative"}, replicas=1)
    w.poll(100, cpu=0.1, signups=400)
    w.signals = CPU | {"signups": QUERY["signups"] | {"query": "sum(signups)"}}
    w.configure({"min-scale": "1", "policy": "knative"})
    w.poll(away_s, every=2, cpu=0.1)
    w.read("signups", 400)
    w.wait(4)

    assert set(w.ordered(since=100)) <= {8}
    assert w.replicas == 8


def test_the_limit_on_shrinking_applies_to_the_highest_count(worker):
    w = worker(CPU | QUERY, {"min-scale": "1", "window": "6s"}, replicas=1)
    w.poll(30, cpu=0.1, signups=1600)
    w.poll(60, cpu=0.1, signups=0)

    falls = [(order.previous, order.replicas) for order in w.of(e.ScaleDecided, since=31)]
    assert all(after >= before // 2 for before, after in falls)
    assert (falls[0][0], w.replicas, w.of(e.ScaleDecided)[-2].reason) == (32, 1, "scale_down_rate")
    assert not w.of(e.ScaleDecided)[-2].signal


def test_pods_that_were_too_young_to_measure_do_not_pull_the_average_down(worker):
    w = worker(CPU, {"min-scale": "1"}, replicas=1)
    w.poll(100, cpu=2)
    for _ in range(10):
        w.wait(5)
        w.read("cpu", 0.5, partial=True)
    w.poll(100, cpu=2)

    assert (w.ordered(since=100), w.replicas, w.of(e.SignalChanged)) == ([], 4, [])


def test_a_value_from_before_a_long_silence_raises_nothing_afterwards(worker):
    w = worker(BACKLOG, {"max-scale": "2"})
    w.poll(60, backlog=9000)
    w.wait(3600)
    w.configure({})
    w.poll(10, backlog=1000)

    assert w.state.assessment.advice.observed_stable == 1000


def test_after_a_long_silence_the_count_is_kept_for_a_window_and_no_burst_is_blamed(worker):
    w = worker(QUERY)
    w.poll(100, signups=350)
    w.poll(600, signups=None)
    w.poll(30, signups=80)
    assert (w.replicas, w.explain().reason, w.explain().panic) == (7, "first_window", False)
    assert w.explain().why_no_change[-1].startswith("It cannot go down until the signal signups has had values")

    w.poll(50, signups=80)
    assert w.replicas == 2


def test_a_signal_that_is_added_beside_running_pods_is_in_panic_only_for_a_burst(worker):
    w = worker(QUERY)
    w.poll(200, signups=200)
    w.signals = BACKLOG
    w.configure({})
    w.poll(20, backlog=4000)
    assert (w.replicas, w.explain().reason, w.explain().panic) == (4, "stable_load", False)

    w.poll(10, backlog=9000)
    assert (w.replicas, w.explain().panic) == (9, True)


def test_each_signal_is_fresh_for_three_of_its_own_periods(worker):
    slow = {"signups": QUERY["signups"] | {"period": "2m"}}
    w = worker(slow | BACKLOG)
    w.read("signups", 100)
    w.poll(355, backlog=0)
    assert (w.replicas, w.of(e.SignalChanged)) == (2, [])

    w.poll(10, backlog=0)
    assert [each.signal for each in w.of(e.SignalChanged)] == ["signups"]


def test_a_fallback_raises_the_count_after_a_stable_window_of_silence_and_never_lowers_it(worker):
    signals = {"backlog": BACKLOG["backlog"] | {"fallback": 3}}
    w = worker(signals)
    w.poll(20, backlog=0)
    w.poll(60, backlog=None)
    assert w.replicas == 0
    w.poll(10, backlog=None)
    assert (w.replicas, w.of(e.ScaleDecided)[-1].reason) == (3, "fallback")

    w.poll(100, backlog=7000)
    w.poll(600, backlog=None)
    assert w.replicas == 7


def test_a_signal_is_not_called_silent_for_time_in_which_the_decider_was_away(worker):
    w = worker({"backlog": BACKLOG["backlog"] | {"fallback": 3}})
    w.poll(20, backlog=0)
    w.jump(3600)
    w.wait(100)
    w.report_pods()
    w.read("backlog", 0, at=START + 21)
    w.catch_up()
    w.poll(100, backlog=0)

    assert (w.of(e.SignalChanged), w.replicas) == ([], 0)


def test_a_backlog_that_was_sampled_long_ago_wakes_nothing(worker):
    w = worker(BACKLOG)
    w.wait(600)
    w.read("backlog", 5000, at=START + 100)
    w.wait(10)

    assert w.replicas == 0


def test_a_partial_value_may_raise_the_count_but_not_lower_it(worker):
    w = worker(CPU, {"min-scale": "1"}, replicas=1)
    w.poll(100, cpu=2)
    for value in [0.1] * 40 + [3] * 20:
        w.wait(5)
        w.read("cpu", value, partial=True, problem="cart-1 does not answer")

    assert sorted(set(w.ordered(since=100))) == [5, 6]
    assert w.of(e.SignalChanged) == [e.SignalChanged("cpu", "partial", "cart-1 does not answer")]


def test_held_requests_ask_a_model_server_for_one_pod(world):
    w = world({}, replicas=0, load_from="gateway", signals=MODEL, most_ready=0)
    w.run(120, 8, send=w.gateway)

    assert max(w.ordered()) == w.replicas == 1
    assert (w.of(e.ScaleDecided)[0].signal, w.of(e.SignalChanged)) == ("requests", [])


def test_a_model_server_grows_on_its_cache_and_sleeps_when_all_is_quiet(world):
    w = world({}, replicas=0, load_from="gateway", signals=MODEL)
    for requests, cache in [(8, 2.4)] * 100 + [(0, 0)] * 200:
        w.run(1, requests, send=w.gateway)
        if w.replicas:
            w.read("cache", cache)
            w.read("queue", 0)

    assert (max(w.ordered()), w.replicas) == (3, 0)
    assert w.of(e.SignalChanged) == []


def test_held_requests_count_in_full_for_a_signal_in_requests(world):
    w = world({}, replicas=0, load_from="gateway", signals=MODEL | {"concurrency": {"target": 2}}, most_ready=0)
    w.run(10, 8, send=w.gateway)

    assert w.replicas == 4


def test_concurrency_and_rps_can_both_be_signals(world):
    w = world({"target": "10"}, load_from="gateway", signals={"rps": {"target": 100}})
    w.run(150, 20, send=w.gateway, rps=500)
    assert (w.replicas, counts(w)) == (5, {"concurrency": 2, "rps": 5})

    w.run(150, 70, send=w.gateway, rps=100)
    assert (w.replicas, counts(w)) == (7, {"concurrency": 7, "rps": 1})


@pytest.mark.parametrize("policy", ["standard", "knative", "adaptive"])
def test_concurrency_gives_the_same_counts_whether_it_is_a_setting_or_a_named_signal(world, policy):
    loads = [(30, 5), (20, 95), (100, 42), (200, 0), (10, 3), (200, 0)]
    changes = []
    for signals in None, {"concurrency": {"target": 10}}:
        w = world({"policy": policy}, load_from="gateway", signals=signals)
        for seconds, load in loads:
            w.run(seconds, load, send=w.gateway)
        changes.append(w.changes())

    assert changes[0] == changes[1]
    assert len(changes[0]) > 6


@pytest.mark.parametrize(("signals", "use"), [(CPU, {"cpu": 0.02}), (MEMORY, {"memory": 380 * 2**20})])
def test_cpu_and_memory_leave_the_step_to_zero_to_the_other_signals(worker, signals, use):
    w = worker(signals | BACKLOG)
    w.poll(60, backlog=4000, **use)
    assert w.replicas == 4

    w.poll(200, backlog=0, **use)
    assert w.replicas == 0
    w.poll(10, backlog=10)
    assert w.replicas == 1


def test_cpu_from_before_a_sleep_asks_for_nothing_after_the_next_wake(worker):
    w = worker(CPU | BACKLOG)
    w.poll(60, backlog=4000, cpu=0.3)
    w.poll(200, backlog=0, cpu=0.3)
    w.poll(20, backlog=4000, cpu=0.3)

    assert counts(w) == {"backlog": 4, "cpu": 1}


def test_requests_ask_for_one_pod_also_of_a_model_server_that_is_found_with_many(world):
    w = world({}, replicas=5, load_from="gateway", signals=MODEL)
    w.run(10, 8, send=w.gateway)

    assert (counts(w)["requests"], w.replicas) == (1, 5)


def test_busy_pods_are_kept_although_the_backlog_is_empty(worker):
    w = worker(CPU | BACKLOG)
    w.poll(60, backlog=4000, cpu=2)
    w.poll(300, backlog=0, cpu=1.4)

    assert w.replicas == 3


def test_pods_that_are_slow_to_start_are_not_given_up_on_while_a_backlog_waits(worker):
    w = worker(CPU | BACKLOG, most_ready=0)
    w.poll(1000, backlog=4000)

    assert w.changes() == [(5, 4)]
    assert w.of(e.SignalChanged) == []


def test_a_load_of_exactly_three_targets_needs_three_pods(worker):
    w = worker({"jobs": {"sent": True, "target": 0.7}})
    w.poll(100, jobs=2.1)

    assert w.replicas == 3


def test_the_sources_of_a_sent_signal_add_up_and_a_repeat_counts_once(worker):
    w = worker({"jobs": {"sent": True, "target": 10}, "mail": {"sent": True, "target": 10}})
    for _ in range(30):
        w.wait(5)
        for source in "east", "west", "east":
            w.read("jobs", 20, source=source)
        w.read("mail", 10, source="east")

    assert counts(w) == {"jobs": 4, "mail": 1}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"signal": "job", "value": 1}, "no signal 'job' with `sent: true`. Did you mean 'jobs'?"),
        ({"signal": "backlog", "value": 1}, "no signal 'backlog' with `sent: true`"),
        ({"signal": "jobs"}, "has no `value`"),
        ({"value": 1}, "does not name its `signal`"),
        ({"concurrency": 1}, "does not scale on requests"),
    ],
)
def test_a_sample_that_no_signal_can_use_is_refused_with_the_cause(worker, fields, cause):
    w = worker(BACKLOG | {"jobs": {"sent": True, "target": 10}})
    w.tell(Sample, source="sender", **fields)

    (detail,) = dead_letters(w)
    assert cause in detail


def test_a_poll_of_a_signal_that_has_just_been_removed_is_no_dead_letter(worker):
    w = worker(BACKLOG)
    w.tell(Sample, source=POLLER, signal="signups", value=1)

    assert dead_letters(w) == []


def test_a_new_target_applies_to_the_windows_and_a_new_query_starts_them_afresh(worker):
    w = worker(QUERY)
    w.poll(100, signups=200)
    w.signals = {"signups": QUERY["signups"] | {"target": 40}}
    w.configure({})
    assert w.replicas == 5

    w.signals = {"signups": QUERY["signups"] | {"query": "vector(0)"}}
    w.configure({})
    assert (counts(w), w.replicas, w.state.evidence.hold) == ({"signups": None}, 5, "unread_signal")


def test_signals_can_be_given_to_a_workload_and_taken_away_again(world):
    w = world({"target": "10"}, load_from="gateway")
    w.run(70, 30, send=w.gateway)
    w.signals = QUERY
    w.configure({"target": "10"})
    for _ in range(70):
        w.run(1, 30, send=w.gateway)
        w.read("signups", 250)
    assert w.replicas == 5

    w.signals = None
    w.configure({"target": "10"})
    w.run(10, 30, send=w.gateway)
    assert (w.replicas, w.state.assessment.signal, min(w.ordered(since=70))) == (3, "", 3)


def test_a_worker_with_only_a_schedule_runs_in_its_hours(worker):
    w = worker(None)
    w.tell(OverridesReport, minimum=4, minimum_until=START + 600)
    w.wait(599)
    assert w.replicas == 4

    w.wait(100)
    assert w.replicas == 0
    assert w.stream.deadline is None


def test_the_state_of_its_signals_comes_back_from_a_snapshot(worker):
    w = worker(CPU | BACKLOG)
    w.poll(60, backlog=4000, cpu=2)
    w.poll(20, backlog=None, cpu=2)

    assert Stream.restore(w.stream.snapshot()) == w.stream

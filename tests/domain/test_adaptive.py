"""The policy `adaptive`: what it learns, how it lets a pod go and starts one, and what it says of that."""

from random import Random

import numpy as np
import pytest
from msgspec import msgpack

from tests.support.world import START
from tidebook.audit.simulation.loop import Simulation
from tidebook.domain.autoscaler import events as e
from tidebook.domain.autoscaler import setting_keys
from tidebook.domain.autoscaler.history import NEVER, Chance, History
from tidebook.domain.autoscaler.idle_plan import plan
from tidebook.domain.errors import BadInput
from tidebook.infra.traces.trace import Requests

ADAPTIVE = {"policy": "adaptive"}


def idle(w, until):
    """The gateway reports each second while there are pods, and pods are ready 2 s after they are ordered."""
    while (left := START + until - w.now) > 0:
        if not w.replicas:
            w.most_ready = 0
            w.wait(min(left, max(0, (w.stream.deadline or w.now + left) - w.now)))
            continue
        w.wait(min(1, left))
        if not w.most_ready and w.now - START >= w.changes()[-1][0] + 2:
            w.most_ready = 100
            w.report_pods()
        w.gateway(0)


def call(w, *times, **fields):
    """One short request at each of these times. Returns those that found no ready pod."""
    cold = []
    for at in times:
        idle(w, at - 0.01)
        w.wait(0.01)
        cold += [] if w.state.ready else [at]
        w.gateway(1, **fields)
    return cold


@pytest.fixture
def asleep(world):
    return lambda settings=ADAPTIVE: world(settings, replicas=0, load_from="gateway")


@pytest.fixture
def learnt(asleep):
    """Called every 500 s, most lately at 4000."""
    w = asleep()
    call(w, *range(500, 4001, 500))
    return w


def test_with_little_history_it_acts_as_standard(asleep):
    w = asleep()
    call(w, 100, 400, 700)
    idle(w, 1500)
    assert "2 of the 3 silences" in w.explain().why_this_count[-1]
    adaptive = w.changes()

    w.configure({"policy": "standard"})
    call(w, 2100, 2400, 2700)
    idle(w, 3500)

    assert [(at - 2000, count) for at, count in w.changes()[6:]] == adaptive
    assert [count for _, count in adaptive] == [1, 0] * 3


def test_a_periodic_caller_finds_a_pod_ready_that_is_there_for_little_else(learnt):
    assert call(learnt, 4500, 5000, 5500) == []

    (started, _), (gone, _) = learnt.changes()[-3:-1]
    assert 4980 < started < 4998 and 5000 < gone <= 5005
    assert [event.reason for event in learnt.of(e.ScaleDecided, since=4900)[:2]] == [
        "request_expected",
        "none_expected",
    ]


def test_a_schedule_that_calls_anywhere_in_its_minute_is_met_from_the_start_of_that_minute(asleep):
    w, random = asleep(), Random(1)
    call(w, *(600 * n + random.randrange(60) for n in range(1, 9)))

    assert call(w, 5400, 6059, 6600) == []
    assert [at for at, count in w.changes() if count][-3:] == [5397, 5997, 6597]


def test_a_sleeping_workload_costs_one_timer_and_after_its_caller_stops_none(learnt):
    idle(learnt, 4010)
    assert (learnt.replicas, learnt.stream.deadline) == (0, learnt.explain().wakes_at)
    assert learnt.stream.deadline > START + 4400

    idle(learnt, 20000)

    assert (learnt.replicas, learnt.stream.deadline) == (0, None)
    assert len(learnt.of(e.ScaleDecided, since=4010)) <= 4


def test_a_request_that_was_not_expected_wakes_it_at_once_and_is_followed_by_ticks(learnt):
    assert call(learnt, 4100) == [4100]
    assert learnt.changes()[-1] == (4100, 1)
    assert learnt.stream.deadline <= learnt.now + 2


def test_it_follows_a_caller_that_changes_its_period(learnt):
    cold = call(learnt, *range(4330, 8000, 330))
    assert cold and cold[-1] < 6000


def test_no_pod_goes_early_without_fresh_samples(learnt):
    learnt.wait(0.5)
    learnt.gateway(0)
    learnt.wait(0.5)
    learnt.gateway(0)
    learnt.gateway_answers = False
    learnt.wait(100)

    assert (learnt.replicas, learnt.state.evidence.hold) == (1, "no_data")


def test_no_pod_goes_early_until_the_gateway_is_known_to_be_in_the_path(learnt):
    learnt.gateway_answers = False
    idle(learnt, 4030)
    assert (learnt.replicas, learnt.explain().reason) == (1, "activator_probe")


def test_no_pod_goes_while_a_slow_source_last_showed_load(learnt):
    learnt.configure(ADAPTIVE | {"stale-after": "20s"})
    for _ in range(4):
        learnt.wait(15)
        learnt.gateway(1)

    assert learnt.of(e.ScaleDecided, since=4000.5) == []
    assert learnt.state.assessment.trackers[0].policy.history.count == 8


@pytest.mark.parametrize(
    ("settings", "kept_until"),
    [({"scale-to-zero-pod-retention-period": "40s"}, 4040), ({"scale-down-delay": "40s"}, 4040)],
)
def test_what_an_operator_set_to_keep_a_pod_still_keeps_it(learnt, settings, kept_until):
    learnt.configure(ADAPTIVE | settings)
    idle(learnt, 4100)
    assert kept_until <= learnt.changes()[-1][0] < kept_until + 10


def test_more_than_one_pod_is_left_to_the_stable_window(learnt):
    learnt.most_ready = 100
    learnt.run(70, 15, learnt.gateway)
    idle(learnt, 4080)
    assert learnt.replicas == 2


def test_a_changed_cost_applies_while_it_sleeps(learnt):
    idle(learnt, 4200)
    learnt.configure(ADAPTIVE | {"cold-start-cost": "1s"})
    assert call(learnt, 4500) == [4500]


@pytest.mark.parametrize(("crowd", "cold"), [(1, [4500]), (20, [])])
def test_a_pod_is_worth_more_where_requests_come_in_crowds(asleep, crowd, cold):
    w = asleep(ADAPTIVE | {"cold-start-cost": "2s"})
    call(w, *range(500, 4001, 500), rps=crowd)
    assert call(w, 4500) == cold


def test_a_lone_request_just_before_the_gateways_sample_is_no_crowd():
    requests = Requests(START + 0.4 + np.array([100.0, 900, 3000, 3500, 8000]), np.full(5, 0.1))
    run = Simulation("shop/cart", requests, setting_keys.parse(ADAPTIVE), START)
    run.run(START + 8100)
    assert run.stream.state.assessment.trackers[0].policy.history.crowd == 1


def test_a_leap_over_idle_time_changes_no_count():
    arrivals = START + np.sort(np.r_[np.arange(20) * 300.0, np.random.default_rng(3).uniform(0, 6000, 25)])
    requests, settings = Requests(arrivals, np.full(45, 0.1)), setting_keys.parse(ADAPTIVE)

    leaping, plain = (Simulation("shop/cart", requests, settings, START, inputs=inputs) for inputs in (None, []))

    assert leaping.run(START + 7000).cold_starts == plain.run(START + 7000).cold_starts < 40
    assert leaping.counts == plain.counts


def test_a_high_cost_keeps_the_pod_longer_while_there_is_little_history(asleep):
    w = asleep(ADAPTIVE | {"cold-start-cost": "10m"})
    call(w, 100)
    idle(w, 400)
    assert (w.explain().reason, w.explain().zero_at) == ("little_history", START + 640)
    idle(w, 1000)
    assert w.changes() == [(100, 1), (640, 0)]


def test_a_change_of_policy_forgets_no_load(world):
    w = world({}, load_from="gateway")
    w.run(100, 1, w.gateway)
    w.configure(ADAPTIVE)
    w.run(50, 0, w.gateway)
    assert w.replicas == 1


def test_explain_says_what_it_expects_and_why(learnt):
    idle(learnt, 4600)

    sleeping, warm, missed = learnt.explain(4200), learnt.explain(4499), learnt.explain(4600)

    assert (sleeping.reason, sleeping.desired) == ("none_expected", 0)
    assert sleeping.observed_stable is None and "56 s before the stable window" in sleeping.why_this_count[-3]
    assert "No pod has been wanted since 2027-01-15T09:06:44" in sleeping.why_this_count[-2]
    assert "whose median is 8 min" in sleeping.why_this_count[-1]
    assert sleeping.wakes_at - START == learnt.changes()[-2][0]
    assert (warm.reason, warm.ready) == ("request_expected", 1)
    assert "ahead of a request" in warm.why_this_count[-1]
    assert warm.zero_at - START == learnt.changes()[-1][0]
    assert "and none came" in " ".join(missed.why_this_count)


def test_it_replays_and_a_restart_while_asleep_loses_no_timer(learnt):
    idle(learnt, 4200)
    learnt.commit()
    learnt.restart()

    assert call(learnt, 4500, 5000) == []
    assert learnt.replay().mismatches == 0


def test_the_history_stays_small_and_its_chances_add_up_to_one():
    history, random, second = History(), Random(2), int(START)
    for _ in range(1000):
        second += random.choice([1, 2, 5, 30, 60, 300, 4000, 10**6])
        history.note_load(second)
        chances = list(history.chances())
        assert sum(chance.per_second * (chance.end - chance.start) for chance in chances) == pytest.approx(1)
        periods = plan(chances, random.choice([1, 120, 86400]), 3, 30)
        edges = [edge for period in periods for edge in period]
        assert edges == sorted(set(edges)) and edges[-1] < 10**7

    assert len(msgpack.encode(history)) < 1500


def test_the_plan_weighs_each_period_against_its_cost_and_the_time_to_start():
    # An even chance of a request from 100 to 110 s, and otherwise none.
    chances = [Chance(100, 110, 0.05, "interval"), Chance(NEVER, 2 * NEVER, 0.5 / NEVER, "anything")]

    assert plan(chances, cost=120, lead_s=5, min_sleep_s=30) == [(0, 4), (95, 110)]
    assert plan(chances, cost=10, lead_s=5, min_sleep_s=30) == [(0, 4)]
    assert plan(chances, cost=120, lead_s=60, min_sleep_s=30) == [(0, 4)]
    assert plan(chances, cost=120, lead_s=5, min_sleep_s=100) == [(0, 110)]


@pytest.mark.parametrize("cost", ["120", "0s", "25h", "cheap"])
def test_a_cost_that_is_no_duration_in_range_is_refused(cost):
    with pytest.raises(BadInput, match=r"cold-start-cost is .* from 1s to 24h"):
        setting_keys.parse({"cold-start-cost": cost})

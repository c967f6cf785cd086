"""`overload-budget`: the headroom that `adaptive` learns, and what it says of it."""

import numpy as np
import pytest
import yaml
from msgspec import msgpack

from tests.support.world import NAME, START
from tidebook.app.demo import assess as demo
from tidebook.audit.assess.fleet import grid_of, plan_of
from tidebook.audit.assess.workload import assess_workload
from tidebook.audit.explain.forecast import wakes_at
from tidebook.audit.explain.signals import views_of
from tidebook.audit.simulation import candidates
from tidebook.audit.simulation.rates.flow import Flow
from tidebook.audit.simulation.rates.loop import RateSimulation
from tidebook.domain.autoscaler import events as e
from tidebook.domain.autoscaler.headroom import Grounds
from tidebook.domain.autoscaler.setting_keys import parse
from tidebook.domain.errors import BadInput
from tidebook.infra.kubernetes import scaling_spec
from tidebook.infra.monitoring.history import Subject
from tidebook.infra.traces.trace import ORIGIN

BUDGET = {"policy": "adaptive", "overload-budget": "2%"}
DAY = 144


def last_days(loads, settings=BUDGET, days=2):
    """Each load lasts ten minutes, as a pod's start does. Returns the mean pods, and the share of time overloaded."""
    flow = Flow(ORIGIN + 600 * np.arange(len(loads) + 1.0), *[np.array(loads, dtype=float)] * 2)
    given = {"metric": "rps", "target": "1", "progress-deadline": "1h"} | settings
    simulation = RateSimulation("shop/cart", flow, parse(given), 600, ready=10, queues=False)
    simulation.run(flow.edges[-1] - days * 86400)
    outcome = simulation.run(flow.edges[-1])
    return outcome.pod_seconds / (days * 86400), outcome.overloaded_s / (days * 86400)


@pytest.mark.parametrize("budget", [2, 10])
def test_the_time_overloaded_comes_near_the_budget_with_less_room_for_a_smooth_load_than_a_jumpy_one(budget):
    noise = np.random.default_rng(1).normal(size=10 * DAY)
    settings = BUDGET | {"overload-budget": f"{budget}%"}

    (smooth, rarely), (jumpy, often) = (last_days(100 * np.exp(size * noise), settings, 5) for size in (0.02, 0.3))

    assert smooth < 110 < 143 < jumpy
    assert 0.4 * budget < 100 * min(rarely, often) <= 100 * max(rarely, often) < 1.5 * budget


def test_an_hourly_job_gets_its_pods_ahead_and_not_for_the_whole_hour():
    pods, overloaded = last_days([50, 10, 10, 10, 10, 10] * 24 * 5)

    assert overloaded < 0.03 and pods < 45
    assert last_days([50, 10, 10, 10, 10, 10] * 24 * 2, {})[1] > 0.15


def test_overload_under_max_scale_teaches_no_headroom(world):
    w = world(BUDGET | {"max-scale": "2"}, replicas=2)

    w.run(900, 50)

    assert learnt(w).weights.load < 0.44
    assert "too few for 100.0 %" in " ".join(w.explain().why_this_count)


def learnt(w):
    return w.state.assessment.trackers[0].policy.headroom


def test_a_nights_sleep_and_a_silence_teach_nothing(world):
    w = world(BUDGET, replicas=8)
    w.run(300, 50)
    w.wait(900)
    w.run(4, 50)
    assert learnt(w).grounds(50).rise < 1

    while w.replicas:
        w.run(10, 0)
    w.wait(12 * 3600)
    w.gateway(1)
    w.run(150, 50)

    assert learnt(w).weights.load > 0.35


def test_what_it_has_learnt_outlasts_a_signals_outage_and_any_value_can_be_stored(world):
    signals = {"jobs": {"sent": True, "target": 10, "period": "5s"}}
    w = world(BUDGET | {"overload-budget": "50%", "max-scale": "99"}, load_from="none", replicas=30, signals=signals)
    w.poll(900, jobs=200.0)
    before = learnt(w).weights.load

    w.poll(90, jobs=None)
    w.poll(10, jobs=200.0)
    assert learnt(w).weights.load <= before < 0.2

    w.poll(120, jobs=1e15)
    assert w.replay().differences == []


def test_a_wake_ahead_of_last_hours_load_is_foretold(world):
    w = world(BUDGET, replicas=8)
    w.run(240, 50)
    w.partition.streams[NAME].stream.settle()
    w.partition.streams[NAME].stream.state.assessment.trackers[0].policy.headroom.weights = Grounds(0, 0, 0, 0, 1)
    while w.replicas:
        w.run(10, 0)
    w.wait(600)

    foretold = wakes_at(w.state, views_of(w.state, w.now), w.now)
    w.wait(3000)

    assert [START + at for at, count in w.changes() if count and at > 900][:1] == [pytest.approx(foretold, abs=2)]


def test_a_queue_is_not_remembered_as_a_peak(world):
    w = world(BUDGET, most_ready=1)
    w.run(200, 900)
    w.most_ready = 1000
    w.report_pods()
    w.run(200, 20)

    assert learnt(w).peaks[0] < 25


def test_a_steady_load_writes_no_event_and_the_state_stays_small_replays_and_is_explained(world):
    w = world(BUDGET, replicas=8)
    w.run(1500, 50)
    w.commit()
    w.restart()

    answer = w.explain()

    assert (w.replicas, w.of(e.LoadAssessed, since=100)) == (7, [])
    assert len(msgpack.encode(learnt(w))) < 1000
    assert w.replay().differences == []
    assert answer.why_this_count[0].startswith("To a load of 50 requests at once it adds a headroom of 20.")
    assert "as 41 % of the load" in answer.why_this_count[0] and "too few for 0.0 %" in answer.why_this_count[1]


def test_it_follows_a_named_signal_but_not_memory_or_a_value_for_each_pod(world):
    signals = {"cpu": {"resource": "cpu", "target": 1}, "memory": {"resource": "memory", "target": "1Gi"}}
    signals["slowness"] = {"metric": "latency", "target": 1, "per-pod": True}
    w = world(BUDGET | {"min-scale": "1"}, load_from="none", signals=signals)

    w.poll(120, cpu=4.0, memory=5.0 * 2**30, slowness=3.0)

    assert (w.replicas, [each.count for each in w.explain().signals]) == (6, [6, 5, 3])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({"overload-budget": "2%"}, "needs the policy adaptive"), (BUDGET | {"overload-budget": "0.02"}, "with its sign")],
)
def test_a_budget_that_would_be_ignored_or_misread_is_refused(settings, expected):
    with pytest.raises(BadInput, match=expected):
        parse(settings)


def test_tune_and_assess_offer_it():
    assert BUDGET in [changes for changes, _ in candidates.distinct(parse({}))]
    grid = grid_of(ORIGIN, ORIGIN + 14 * 86400, 120)
    history = demo._history(grid, Subject("HPA", "shop", "invoices", ("Deployment", "invoices")))

    found, _ = assess_workload(history, plan_of(grid, {}, None))

    resource = yaml.safe_load(found.saving.manifest)
    resource["metadata"] |= {"uid": "", "generation": 1}
    settings = scaling_spec.read(scaling_spec.ScalingSpec.of(resource), resource, {}, shadow=False).settings
    assert (settings.overload_budget, settings.min_scale, settings.signals[0].target) == (0.005, 2, 90)

"""The policy `hpa`, in a closed loop. `tests/conformance` holds it to the real controller's answers."""

from itertools import pairwise

import pytest
from msgspec.structs import replace

from tests.support import logs
from tests.support.world import START
from tidebook.domain.autoscaler import setting_keys, signal_keys
from tidebook.domain.autoscaler.events import ScaleDecided
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import OverridesReport
from tidebook.domain.overrides import Override

QUEUE = {"queue": {"metric": "queue", "target": "10", "period": "5s"}}
CPU = {"cpu": {"resource": "cpu", "target": "50%", "period": "5s"}}


@pytest.fixture
def worker(world):
    worlds = []

    def make(settings=(), signals=QUEUE, replicas=4, **options):
        settings = {"policy": "hpa", "min-scale": "1", "max-scale": "50"} | dict(settings)
        worlds.append(world(settings, load_from="none", signals=signals, replicas=replicas, **options))
        return worlds[-1]

    yield make
    for made in worlds:
        assert made.replay().differences == []


def counts(w):
    return [count for _, count in w.changes()]


def test_it_keeps_the_count_that_it_finds_for_the_window_and_then_follows_the_metric(worker):
    w = worker(replicas=8)
    w.poll(200, queue=20)
    held = w.explain()
    w.poll(150, queue=20)

    ((at, count),) = w.changes()
    assert (300 <= at <= 320, count) == (True, 2)
    assert (held.held_by, held.deciding_signal) == ("scale_down_delay", "queue")
    assert held.held_until == pytest.approx(START + at, abs=15)


def test_it_decides_once_in_a_sync_period_and_at_most_doubles(worker):
    w = worker()
    w.poll(90, queue=400)

    times = [at for at, _ in w.changes()]
    assert counts(w) == [8, 16, 32, 40]
    assert [later - earlier for earlier, later in pairwise(times)] == [15, 15, 15]
    assert [event.reason for event in w.of(ScaleDecided)] == ["scale_up_policies"] * 3 + ["metric"]


def test_a_limit_counts_over_its_period_and_its_end_is_told(worker):
    w = worker({"scale-up-policies": "2/60s"})
    w.poll(40, queue=100)
    held = w.explain()
    w.poll(110, queue=100)

    first = w.changes()[0][0]
    assert w.changes() == [(first, 6), (first + 60, 8), (first + 120, 10)]
    assert (held.held_by, held.held_until) == ("scale_up_policies", START + first + 60)
    assert "grow by at most 2 pods in 60 s" in held.why_this_count[0]


def test_within_the_tolerance_nothing_changes(worker):
    w = worker()
    w.poll(100, queue=44)

    assert (counts(w), w.explain().reason) == ([], "tolerance")


def test_at_its_maximum_the_status_says_that_the_load_wants_more(worker):
    w = worker({"max-scale": "6"})
    w.poll(100, queue=400)

    assert (counts(w), "capped" in logs.concerns(w), w.explain().held_by) == ([6], True, "max_scale")


def test_while_one_signal_fails_another_may_raise_the_count_and_none_may_lower_it(worker):
    w = worker({"scale-down-delay": "0s"}, QUEUE | CPU)
    w.poll(120, queue=None, cpu=50)
    w.poll(30, queue=None, cpu=300)

    assert counts(w) == [6]


def test_pods_that_are_still_starting_do_not_make_it_ask_for_more_or_fewer(worker):
    w = worker({"scale-down-delay": "0s"}, CPU, replicas=4, most_ready=2)
    w.poll(200, cpu=120)

    assert counts(w) == []


def test_it_wakes_only_above_the_threshold_at_once_and_sleeps_after_the_cooldown(worker):
    signals = {"queue": QUEUE["queue"] | {"activation": "5"}}
    w = worker({"min-scale": "0", "activation-scale": "2", "cooldown-period": "100s"}, signals, replicas=0)
    w.poll(60, queue=5)
    asleep = w.explain()
    w.poll(40, queue=6)
    w.poll(50, queue=3)
    cooling = w.explain()
    w.poll(100, queue=3)

    (woke_at, woke_to), (slept_at, slept_to) = w.changes()
    assert (woke_at, woke_to, slept_to) == (65, 2, 0)
    assert 190 <= slept_at <= 215
    assert "above 5" in asleep.why_no_change[0]
    assert (cooling.reason, cooling.zero_at) == ("cooldown", pytest.approx(START + slept_at, abs=15))


def test_a_silent_signal_does_not_let_the_cooldown_end_in_zero(worker):
    w = worker({"min-scale": "0", "cooldown-period": "30s"}, replicas=1)
    w.poll(20, queue=0)
    w.poll(200, queue=None)

    assert counts(w) == []


def test_a_schedule_counts_as_work_so_its_pods_stay_for_the_cooldown(worker):
    w = worker({"min-scale": "0", "cooldown-period": "60s"}, signals=None, replicas=0)
    w.wait(10)
    w.tell(OverridesReport, minimum=3, minimum_until=w.now + 100)
    w.wait(400)

    (_, raised), (slept_at, slept_to) = w.changes()
    assert (raised, slept_to, 150 <= slept_at <= 185) == (3, 0, True)
    assert w.state.deadline is None


def test_what_a_pin_kept_from_being_ordered_counts_against_no_limit(worker):
    w = worker({"scale-up-policies": "2/600s"})
    w.tell(OverridesReport, overrides=(Override("pin", "me", "test", w.now, w.now + 60, 4),))
    w.poll(120, queue=200)

    assert counts(w) == [6]


def test_a_server_is_scaled_on_its_requests_and_woken_by_one(world):
    w = world({"policy": "hpa", "cooldown-period": "10s", "window": "6s"}, load_from="gateway", replicas=0)
    w.run(1, 35, w.gateway)
    woken = w.replicas
    w.run(30, 35, w.gateway)
    peak = w.replicas
    w.run(100, 0, w.gateway)

    assert (woken, peak, w.replicas) == (1, 4, 0)


@pytest.mark.parametrize("text", ["4", "0/15s", "4/15", "4/31m", "4/15s,", "1.5/15s", "-1/15s"])
def test_a_bad_list_of_policies_is_refused_with_an_example(text):
    with pytest.raises(BadInput, match="such as 100%/15s,4/15s"):
        setting_keys.parse({"policy": "hpa", "scale-up-policies": text})


def test_an_activation_threshold_is_refused_where_it_would_be_ignored():
    signals = {"queue": QUEUE["queue"] | {"activation": "5"}}
    with pytest.raises(BadInput, match="only the policy hpa"):
        signal_keys.add(setting_keys.parse({}), signals, serves=False, by_metric=False, in_cluster=True)


def test_a_takeover_while_no_pod_is_ready_keeps_the_count(worker):
    w = worker(replicas=10, most_ready=0)

    w.wait(6)
    w.poll(120, queue=100.0)

    assert (w.replicas, w.changes()) == (10, [])


def test_neither_its_own_outage_nor_failed_polls_count_toward_a_window_or_a_cooldown(worker):
    stopped, blind = worker(replicas=20), worker({"min-scale": "0", "scale-down-delay": "0s"}, replicas=20)
    for w in stopped, blind:
        w.poll(120, queue=200.0)

    stopped.jump(400)
    stopped.catch_up()
    stopped.poll(240, queue=10.0)
    blind.poll(315, queue=None)
    blind.poll(240, queue=0.0)

    assert (stopped.replicas, blind.replicas) == (20, 1)


def test_a_shadow_follows_the_load_when_the_real_hpa_has_scaled_first(worker):
    w = worker(signals=CPU, executor="shadow")
    w.poll(60, cpu=200.0)

    w.target = replace(w.target, replicas=8)
    w.report_pods()
    w.poll(60, cpu=400.0)

    assert w.state.replicas == 8


def test_the_activation_threshold_is_for_the_value_as_it_is_read(worker):
    signals = {"queue": QUEUE["queue"] | {"per-pod": True, "activation": "5"}}
    w = worker({"min-scale": "0", "activation-scale": "3"}, signals, replicas=3)

    w.poll(320, queue=3 * 2.0)

    assert [count for _, count in w.changes()][:1] == [0]

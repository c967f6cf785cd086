"""The quick path and the full step give the same events and the same state, whatever comes in."""

from random import Random

import pytest

from tests.support.plug_ins import Banded, Spare
from tests.support.twins import SHAPES, Twins
from tests.support.world import NAME, World
from tidebook.domain.autoscaler.events import HoldChanged
from tidebook.domain.autoscaler.kpa import Kpa
from tidebook.domain.autoscaler.policy import Band
from tidebook.domain.autoscaler.registry import POLICIES
from tidebook.domain.autoscaler.steady import Sums
from tidebook.domain.events import Faulted


@pytest.fixture(autouse=True)
def banded(monkeypatch):
    monkeypatch.setitem(POLICIES, "banded", Banded)


def quick(w):
    return w.partition.streams[NAME].stream


def faults(w):
    return [event.cause for _, event in w.events if isinstance(event, Faulted)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("policy", ["standard", "knative", "adaptive", "adaptive with a budget", "banded"])
def test_the_quick_path_gives_what_the_full_step_gives(policy, shape):
    events = steady = 0
    # Some runs are too troubled to leap much, so it takes more seeds until enough samples have been in a leap.
    for seed in range(20):
        twins = Twins(seed, policy, shape)
        twins.run(700)
        events += twins.full.version
        steady += twins.steady
        if seed >= 2 and steady > 150:
            break

    assert events > 50 and steady > 150


@pytest.mark.parametrize(("field", "change"), [("high", 1.3), ("low", 0.7), ("until", 1 + 3e-9)])
def test_that_check_fails_if_a_band_is_too_wide(monkeypatch, field, change):
    true_band = Kpa.band_of

    def wider(*arguments):
        band = true_band(*arguments)
        if band:
            setattr(band, field, getattr(band, field) * change)
        return band

    monkeypatch.setattr(Kpa, "band_of", wider)

    with pytest.raises(AssertionError):
        for seed in range(0, 40, 2):
            Twins(seed, "standard", "gateway").run(700)


@pytest.mark.parametrize("limits", ["stable_limits", "panic_limits"])
def test_that_check_fails_if_a_sum_may_grow_too_far(monkeypatch, limits):
    true_sums = Sums.of

    def wider(*arguments):
        sums = true_sums(*arguments)
        getattr(sums, limits).high *= 1.2
        return sums

    monkeypatch.setattr(Sums, "of", wider)

    with pytest.raises(AssertionError):
        for seed in range(0, 80, 2):
            Twins(seed, "standard", "gateway").run(700)


def test_noise_that_averages_out_ends_no_leap(world):
    w = world({"window": "60s"})
    dice = Random(1)
    steady = 0

    for second in range(400):
        # One pod takes 10, so single seconds call for 7 to 13.
        w.run(1, round(dice.uniform(65, 125), 3))
        steady += second >= 200 and bool(quick(w).leap)

    assert steady > 180 and w.replicas == 10
    assert w.replay().differences == []


def test_a_source_whose_clock_is_ahead_is_silent_from_when_it_was_heard(world):
    w = world({})
    w.wait(0.7)
    w.run(100, 5, lambda load: w.scrape(load, at=w.now + 0.9))
    assert quick(w).leap

    w.wait(5.5)
    w.scrape(5)
    w.run(3, 5)

    assert (106, HoldChanged("no_data")) in w.events


def test_a_gateway_that_falls_silent_in_a_backlog_loses_its_load(world):
    w = world({"window": "30s"}, load_from="gateway")
    for _ in range(60):
        w.run(1, 14, w.gateway)
        w.gateway(21, source="other")
    w.partition.set_behind(True)
    w.wait(1)
    w.gateway(14)
    assert quick(w).leap.behind

    w.wait(6)
    w.run(40, 14, lambda load: w.gateway(load, at=w.now - 6))

    assert w.of(HoldChanged)[-1] == HoldChanged("behind")


def test_a_backlog_that_is_older_than_the_window_is_read_in_leaps_to_its_end(world):
    w = world({"window": "60s"})
    w.run(70, 25)
    w.partition.set_behind(True)
    read_to = w.now
    w.wait(100)
    full_steps, counted_from = 0, None

    while read_to < w.now - 1:
        w.wait(0.5)
        read_to += 1
        w.scrape(25, at=read_to)
        full_steps += not quick(w).aside
        if counted_from is None and not quick(w).state.evidence.expired:
            counted_from = w.now - read_to

    assert (counted_from, w.replicas) == (30, 3)
    assert full_steps < 20
    assert w.replay().differences == []


@pytest.mark.parametrize(("lag_s", "load", "hold"), [(10, 5, "behind"), (58, 25, None)])
def test_a_decider_that_stays_behind_takes_no_more_full_steps(world, lag_s, load, hold):
    w = world({"window": "60s"})
    w.run(70, 25)
    w.partition.set_behind(True)
    w.wait(lag_s)
    full_steps = 0

    for _ in range(200):
        w.run(1, load, lambda load: w.scrape(load, at=w.now - lag_s))
        full_steps += not quick(w).leap

    assert (w.replicas, quick(w).state.evidence.hold) == (3, hold)
    assert full_steps < 60
    assert w.replay().differences == []


def test_a_workload_leaps_again_after_one_of_its_sources_is_forgotten(world):
    w = world({}, load_from="gateway")
    w.gateway(0, source="gone")
    w.run(620, 5, w.gateway)

    w.run(60, 5, lambda load: w.gateway(load, source="next"))

    assert quick(w).leap


class TooWide(Spare):
    def band(self, workload, load, now):
        return Band(0, 1000)


@pytest.fixture
def faulty(tmp_path, monkeypatch):
    """Makes a workload whose log need not replay, with a policy of that class."""
    made = []

    def make(policy):
        monkeypatch.setitem(POLICIES, "faulty", policy)
        made.append(World({"policy": "faulty"}, str(tmp_path / "log.db")))
        return made[-1]

    yield make
    made[0].database.close()


def test_a_band_that_is_too_wide_costs_only_the_workloads_state(faulty):
    w = faulty(TooWide)
    w.run(80, 5)
    w.run(4, 500)

    w.configure({"policy": "faulty", "max-scale": "9"})

    assert len(faults(w)) == 1 and "within its policy's band" in faults(w)[0]
    assert w.state.target.last_count == w.replicas == 2
    w.commit()
    w.restart()
    w.configure({})
    w.report_pods()
    w.run(70, 45)
    assert w.replicas == 5


class Choking(Banded):
    def record(self, sample, workload, now):
        1 / (sample.concurrency - 7)
        return super().record(sample, workload, now)

    def band(self, workload, load, now):
        return super().band(workload, load, now)


@pytest.mark.parametrize("restart", [False, True])
def test_a_policy_that_raises_in_a_leap_costs_only_the_workloads_state(faulty, restart):
    w = faulty(Choking)
    w.run(80, 5)
    w.run(1, 7)
    assert quick(w).leap and faults(w) == []

    if restart:
        # The snapshot of a clean stop is taken before the fault is on record.
        w.partition.changes.snapshots.append(w.partition._snapshot(NAME))
        w.commit()
        w.restart()
        w.settle()
    else:
        w.run(70, 5)

    assert len(faults(w)) == 1 and "ZeroDivisionError" in faults(w)[0]
    assert quick(w).state is None and quick(w).last_count == 2


@pytest.mark.parametrize(
    ("methods", "leaps"),
    [
        ({"band": Banded.band}, True),
        ({}, False),
        ({"band": lambda *_: 1 / 0}, False),
        ({"band": lambda *_: (0, 10)}, False),
        ({"band": lambda *_: Band(0, 10, until=float("nan"))}, False),
    ],
)
def test_a_band_that_is_broken_or_only_inherited_gives_no_leap(world, monkeypatch, methods, leaps):
    monkeypatch.setitem(POLICIES, "own", type("Own", (Banded,), methods))
    w = world({"policy": "own"})

    w.run(80, 5)

    assert bool(quick(w).leap) == leaps
    assert w.replicas == 2 and faults(w) == []

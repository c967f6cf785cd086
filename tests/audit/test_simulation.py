"""The closed loop: what it counts, that it measures as the gateway does, and that its leaps change nothing."""

from collections import Counter
from functools import partial

import pytest

from tests.support.plug_ins import Banded, Lingering
from tests.support.simulated import NAME, bursts, requests, trace
from tidebook.audit.simulation import loop
from tidebook.audit.simulation.fleet import simulate
from tidebook.audit.simulation.loop import Simulation
from tidebook.audit.simulation.pods import SOURCE, PodModel
from tidebook.audit.simulation.tracks import Point, Track
from tidebook.consumers.gateway.meter import Meter
from tidebook.domain.autoscaler import signal_keys
from tidebook.domain.autoscaler.kpa import Kpa
from tidebook.domain.autoscaler.registry import POLICIES
from tidebook.domain.autoscaler.setting_keys import parse
from tidebook.domain.commands import command_for
from tidebook.domain.errors import BadInput
from tidebook.domain.events import Checkpointed, CommandFinished
from tidebook.domain.observations import Sample
from tidebook.domain.quick_stream import QuickStream
from tidebook.domain.stream import Stream
from tidebook.infra.platform.workloads import Workload
from tidebook.infra.traces.trace import ORIGIN, WorkloadTrace

VARIED = [
    {},
    {"target": "2"},
    {"target": "2", "window": "6s", "target-burst-capacity": "0"},
    {"target": "5", "target-burst-capacity": "4", "window": "2m", "panic-window-percentage": "50"},
    {"target": "2", "scale-down-delay": "45s"},
    {"target": "3", "metric": "rps", "scale-to-zero-pod-retention-period": "2m"},
    {"target": "2", "metric-aggregation-algorithm": "weighted-exponential", "target-burst-capacity": "-1"},
    {"container-concurrency": "2", "min-scale": "3"},
    {"target": "4", "activation-scale": "3", "carry-missing-seconds": "false"},
    {"target": "3", "cold-start-cost": "10m", "min-scale": "1"},
]


def run(of, settings=(), pod_start_s=2.0, **options):
    simulation = Simulation(NAME, of, parse(dict(settings)), ORIGIN, pod_start_s, **options)
    return simulation, simulation.finish(float(of.arrivals[-1]))


def test_one_request_waits_for_a_pod_that_stays_for_a_window():
    simulation, outcome = run(requests([10.2]))

    assert [(round(at - ORIGIN, 3), *pods) for at, *pods in simulation.counts] == [
        (0, 0, 0),
        (10.2, 1, 0),
        (12.2, 1, 1),
        (74, 0, 0),
    ]
    assert (outcome.requests, outcome.cold_starts, outcome.pod_starts, outcome.scale_changes) == (1, 1, 1, 2)
    assert (outcome.pod_seconds, outcome.idle_pod_seconds) == pytest.approx((63.8, 61.7))
    assert outcome.wait_at(99) == pytest.approx(2)


def test_every_request_that_finds_no_ready_pod_is_a_cold_start():
    _, outcome = run(requests([0.2, 1.2, 3, 50, 200]))

    assert (outcome.cold_starts, outcome.pod_starts) == (3, 2)
    assert (outcome.waiting_s, outcome.wait_at(50), outcome.wait_at(20)) == pytest.approx((5, 1, 0))


def test_min_scale_keeps_a_pod_to_the_end_of_the_trace():
    _, outcome = run(requests([10, 500], 0), {"min-scale": "1"})

    assert (outcome.cold_starts, outcome.pod_starts, outcome.pod_seconds) == (0, 1, 500)


def test_requests_queue_for_a_slot_in_order():
    _, outcome = run(requests([0, 0, 0], 5), {"container-concurrency": "1", "max-scale": "1"})

    assert list(outcome.waits) == [2, 7, 12]
    assert outcome.overloaded_s == pytest.approx(10, abs=1)


def test_a_full_queue_and_a_long_wait_refuse_requests():
    limits = {"container-concurrency": "1", "max-scale": "1", "queue-depth": "3", "queue-timeout": "10s"}

    _, outcome = run(requests([0] * 5, 5), limits)

    assert (outcome.refused, list(outcome.waits)) == (2 + 1, [2, 7, 10])


def test_a_pod_that_is_taken_away_counts_until_its_requests_end():
    pods = PodModel(NAME, requests([1], 20), parse({}), 0, ORIGIN)
    pods.scale(1)
    pods.finish_starting(ORIGIN)
    pods.run(ORIGIN + 5)

    pods.scale(0)

    assert (pods.outcome.pod_seconds, pods.outcome.idle_pod_seconds) == (21, 1)


def test_the_samples_are_those_of_the_real_gateways_meter():
    inputs, clock = [], [ORIGIN + 0.25]
    run(requests([0.25, 1, 2.75], [0.5, 2, 0.125]), inputs=inputs)
    meter, workload = Meter(lambda: clock[0]), Workload(name=NAME, settings=parse({}))
    meter.arrived = meter.cold_starts = 1
    meter.set(queued=1, forwarded=0)
    expected = [meter.first_request(workload, SOURCE)]
    # (moment, arrivals, change in the queue, change in the pod)
    story = [(1, 1, 1, 0), (2.25, 0, -2, 2), (2.75, 1, 0, 0), (2.875, 0, 0, -1), (4.25, 0, 0, -1)]
    for at, *change in sorted(story + [(second + 0.5,) for second in range(6)]):
        clock[0] = ORIGIN + at
        if change:
            meter.arrived += change[0]
            meter.cold_starts += change[0] * (at < 2.25)
            meter.count(clock[0], *change[1:])
        else:
            expected.append(meter.sample(workload, SOURCE))

    assert [message for _, message in inputs if hasattr(message, "source")][:7] == expected


@pytest.mark.parametrize("policy", sorted(POLICIES))
def test_the_decider_would_admit_every_input(policy):
    stream, inputs = Stream(NAME), []
    run(bursts(1), {"policy": policy, "target": "5"}, inputs=inputs)

    for now, message in inputs:
        stream.advance(now)
        assert stream.admits(message, now)
        stream.step(message, now)


def with_and_without_leaps(monkeypatch, simulate):
    """Checks that both give the same events and outcome. Returns how many inputs and full steps leaping has saved."""
    events, steps = [], Counter()
    react = Stream._react

    def note(name, version, at, event):
        # Versions count checkpoints, which a simulation makes only for a log.
        if not isinstance(event, Checkpointed | CommandFinished):
            events.append((at, event))
        return command_for(name, version, at, event)

    def count(stream, observation, into):
        steps[type(stream)] += type(observation) is Sample
        react(stream, observation, into)

    monkeypatch.setattr(loop, "command_for", note)
    monkeypatch.setattr(Stream, "_react", count)
    plain, expected = simulate(inputs=[])
    decisions, events[:] = events[:], []

    quick, outcome = simulate()

    assert events == decisions and outcome == expected and quick.counts == plain.counts
    return plain.stream.seq - quick.stream.seq, steps[Stream] - steps[QuickStream]


# `hpa` decides only once in a sync period, and remembers each of those.
LEAPING = sorted(POLICIES.keys() - {"hpa"})


@pytest.mark.parametrize("seed", range(2))
def test_the_policy_hpa_takes_every_step_in_full(monkeypatch, seed):
    settings = VARIED[seed] | {"policy": "hpa"}

    _, steps_saved = with_and_without_leaps(monkeypatch, partial(run, bursts(seed, 20, 60), settings))

    assert steps_saved == 0


@pytest.mark.parametrize("policy", LEAPING)
@pytest.mark.parametrize("seed", range(len(VARIED)))
def test_leaping_gives_the_same_decisions(monkeypatch, policy, seed):
    settings = VARIED[seed] | {"policy": policy}

    inputs_saved, steps_saved = with_and_without_leaps(monkeypatch, partial(run, bursts(seed, 20, 60), settings))

    assert steps_saved > 10 and inputs_saved > 0


@pytest.mark.parametrize("least", ["0", "1"])
def test_leaping_does_not_move_the_end_of_a_run(monkeypatch, least):
    monkeypatch.setattr(loop, "_TAIL_S", 100.6)
    settings = {"min-scale": least, "window": "5m"}

    with_and_without_leaps(monkeypatch, partial(run, requests([1, 99], 12.7), settings))


@pytest.mark.parametrize(("policy", "rests"), [(Lingering, True), (Banded, False)])
def test_a_plug_in_leaps_and_is_spared_samples_only_if_it_can_rest(monkeypatch, policy, rests):
    monkeypatch.setitem(POLICIES, "own", policy)
    settings = {"policy": "own", "min-scale": "1"}

    inputs_saved, steps_saved = with_and_without_leaps(monkeypatch, partial(run, bursts(3, 20, 60), settings))

    assert steps_saved > 300 and (inputs_saved > 300) == rests


@pytest.mark.parametrize("policy", LEAPING)
def test_a_worker_leaps_with_the_same_decisions(monkeypatch, policy):
    query = {"source": "metrics", "query": "up", "target": 10, "period": "5s"}
    settings = signal_keys.add(
        parse({"policy": policy}), {"jobs": query}, serves=False, by_metric=False, in_cluster=True
    )
    (signal,) = settings.all_signals
    values = [value + step % 3 * bool(value) for value in (0, 4, 35, 0, 75, 12, 0) for step in range(50)]
    points = [Point(ORIGIN + 5 * step + 0.25, signal, float(value)) for step, value in enumerate(values)]

    def work(**options):
        simulation = Simulation(NAME, requests([]), settings, ORIGIN, tracks=[Track(points)], **options)
        return simulation, simulation.finish(points[-1].at)

    _, steps_saved = with_and_without_leaps(monkeypatch, work)

    assert steps_saved > 20


def test_a_workloads_outcome_does_not_depend_on_the_others():
    alone = trace(bursts(1))
    both = alone._replace(loads=[WorkloadTrace("shop/other", *requests([5])), *alone.loads])

    assert simulate(both, parse({}), jobs=1)[NAME] == simulate(alone, parse({}), jobs=1)[NAME]


def test_a_policy_that_fails_stops_the_simulation_with_its_error(monkeypatch):
    monkeypatch.setattr(Kpa, "advise", lambda *_: 1 / 0)

    with pytest.raises(BadInput, match="failed on shop/cart: ZeroDivisionError"):
        run(requests([1]))

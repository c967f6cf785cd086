"""A load that is simulated as rates, beside the same load as requests."""

import numpy as np
import pytest

from tests.support.simulated import NAME, requests, trace
from tidebook.audit.simulation import fleet
from tidebook.audit.simulation.rates.hpa import simulate_hpa
from tidebook.audit.simulation.steps import pods_of
from tidebook.audit.simulation.tune import tune_trace
from tidebook.domain.autoscaler.kpa import Kpa
from tidebook.domain.autoscaler.setting_keys import parse
from tidebook.domain.autoscaler.signal import Signal
from tidebook.domain.autoscaler.signal_keys import with_signals
from tidebook.infra.traces.trace import ORIGIN, RateTrace, Trace, WorkloadTrace

WAVE = 12 * (1 + 0.6 * np.sin(np.arange(30) / 4)) * np.random.default_rng(1).lognormal(0, 0.15, 30)
ON_AND_OFF = [10, 0, 0, 0, 0, 20, 5, 0, 0, 0] * 5


def rates(values, duration=0.1):
    load = RateTrace(
        NAME, ORIGIN + 60.0 * np.arange(len(values) + 1), np.array(values, float), np.full(len(values), duration)
    )
    return Trace("Rates", load.edges[0], load.edges[-1], [load], [])


def simulate(of, settings, pod_start_s=2.0):
    return fleet.report(of, parse(settings), 1, pod_start_s, fleet.simulate(of, parse(settings), 1, pod_start_s, 1))


@pytest.mark.parametrize(
    ("values", "duration", "settings", "pod_start_s"),
    [
        ([500] * 3, 0.1, {"target": "10"}, 2),
        (WAVE, 3, {"target": "10"}, 2),
        (WAVE, 3, {"target": "10", "policy": "knative"}, 2),
        (WAVE, 3, {"target": "10", "policy": "hpa"}, 2),
        (WAVE, 3, {"container-concurrency": "10"}, 30),
        (WAVE, 3, {"container-concurrency": "10", "max-scale": "3"}, 2),
        (WAVE / 2, 30, {"target": "20", "scale-down-delay": "3m"}, 10),
        (WAVE, 0.1, {"metric": "rps", "target": "5", "min-scale": "2"}, 2),
        (ON_AND_OFF, 1, {"target": "10"}, 2),
        (ON_AND_OFF, 1, {"target": "10", "policy": "adaptive"}, 2),
        ([0.01] * 200, 0.1, {}, 2),
    ],
)
def test_rates_agree_with_the_same_load_as_requests(values, duration, settings, pod_start_s):
    as_rates = rates(values, duration)
    placed = as_rates.loads[0].requests(1)
    # The count that a wake reaches depends on the few requests of its first seconds, so there they come evenly.
    if isinstance(values, list) and max(values) > 1:
        times = [60 * minute + np.arange(60 * rate) / (rate or 1) for minute, rate in enumerate(values)]
        placed = requests(np.concatenate(times), duration)
    as_requests = as_rates._replace(loads=[WorkloadTrace(NAME, *placed)])

    ours, exact = (simulate(each, settings, pod_start_s) for each in (as_rates, as_requests))

    assert ours.requests == exact.requests
    assert ours.pod_seconds == pytest.approx(exact.pod_seconds, rel=0.05)
    assert ours.overload_share == pytest.approx(exact.overload_share, rel=0.05, abs=0.01)
    assert ours.cold_starts == pytest.approx(exact.cold_starts, rel=0.1, abs=30)
    assert ours.refused == pytest.approx(exact.refused, rel=0.1)


@pytest.mark.parametrize("pod_start_s", [0, 0.5, 2, 30])
def test_a_lone_request_is_one_cold_start_and_waits_for_the_whole_start_of_its_pod(pod_start_s):
    report = simulate(rates([1 / 60, *[0] * 9] * 20), {}, pod_start_s)

    assert (report.requests, report.pod_starts, report.cold_starts) == (20, 20, 20)
    assert (report.wait_p50_s, report.waiting_s) == (pod_start_s, 20 * pod_start_s)


@pytest.mark.parametrize(("rate", "policy"), [(0.1, "standard"), (0.2, "adaptive"), (1, "standard"), (5, "knative")])
def test_short_spells_of_load_cost_what_they_do_as_requests_that_come_at_random(rate, policy):
    as_rates = rates([rate, 0, 0, 0] * 100)
    as_requests = as_rates._replace(loads=[WorkloadTrace(NAME, *as_rates.loads[0].requests(1))])

    ours, exact = (simulate(each, {"policy": policy}) for each in (as_rates, as_requests))

    assert ours.pod_seconds == pytest.approx(exact.pod_seconds, rel=0.05)
    assert ours.cold_starts == pytest.approx(exact.cold_starts, rel=0.1)
    # The rates place a request at a whole second, which tells where only a handful wait.
    assert ours.waiting_s == pytest.approx(exact.waiting_s, rel=0.1, abs=2)


@pytest.mark.parametrize("metric", ["concurrency", "rps"])
def test_overload_is_the_share_of_the_load_above_the_target_before_utilization(metric):
    settings = {"metric": metric, "target": "10", "min-scale": "2", "max-scale": "2"}

    for of in rates([50] * 4, duration=1), trace(requests(np.arange(0, 240, 0.02), 1)):
        assert simulate(of, settings, 0).overload_share == pytest.approx(0.6, abs=0.005)
        assert simulate(of, settings | {"target": "25"}, 0).overload_share == 0


def test_the_work_follows_the_steps_and_not_the_rate(monkeypatch):
    asked, advise = [], Kpa.advise
    monkeypatch.setattr(Kpa, "advise", lambda *arguments: asked.append(1) or advise(*arguments))

    report = simulate(rates([500] * 1440), {})

    assert (report.requests, report.pod_seconds) == (43_200_000, pytest.approx(86400, rel=0.01))
    assert len(asked) < 1500


def test_in_a_gap_the_count_is_held_and_nothing_is_counted():
    whole, with_gap = (
        simulate(rates([20] * 5 + [np.nan] * minutes + [20] * 5, 1), {"target": "10"}) for minutes in (0, 60)
    )

    assert (with_gap.cold_starts, with_gap.pod_starts) == (whole.cold_starts, whole.pod_starts)
    assert with_gap.pod_seconds == pytest.approx(whole.pod_seconds, rel=0.01)


def test_tune_takes_rates():
    tuning = tune_trace("rates", rates([20, 0, 0] * 30), parse({}))

    assert tuning.present.earlier.requests + tuning.present.later.requests == 36_000
    assert tuning.chosen.later.cold_starts < tuning.present.later.cold_starts / 2


def test_what_rates_cannot_show_of_adaptive_is_said_where_it_matters():
    def is_said(result):
        return any("pauses between requests" in sentence for sentence in result.assumptions)

    slight, heavy = (rates([rate, 0, 0, 0, 0, 0] * 15) for rate in (0.05, 20))

    assert is_said(simulate(slight, {"policy": "adaptive"}))
    assert is_said(tune_trace("rates", slight, parse({})))
    assert not is_said(simulate(slight, {}))
    assert not is_said(simulate(heavy, {"policy": "adaptive"}))


@pytest.mark.parametrize("seed", range(12))
def test_the_syncs_that_an_hpas_simulation_skips_would_have_changed_nothing(seed):
    random = np.random.default_rng(seed)
    texts = {"policy": "hpa", "min-scale": str(seed % 3), "max-scale": "12", "scale-down-delay": f"{seed * 40}s"}
    cpu = Signal(name="cpu", kind="cpu", target=60, percent=True)
    queue = Signal(name="queue", kind="external_metric", target=10)
    signals = (cpu, queue) if seed % 4 == 1 else (cpu,) if seed % 3 else (queue,)
    settings = with_signals(parse(texts | ({"scale-up-select": "max"} if seed % 2 else {})), signals, serves=False)
    edges = ORIGIN + 120.0 * np.arange(301)
    shape = np.maximum(0, 5 + 8 * np.sin(np.arange(300) / 20))
    loads = [signal.target * shape * random.lognormal(0, 0.08, 300) for signal in signals]

    skipping, plain = (
        pods_of(simulate_hpa(settings, edges, loads, 20, 3, skips), edges[-1])[0] for skips in (True, False)
    )

    moments = np.arange(edges[0] + 1, edges[-1], 15)
    assert skipping.at(moments).tolist() == plain.at(moments).tolist()
    assert len(set(plain.values)) > 5

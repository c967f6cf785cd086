"""A what-if against runs that really had the other settings, and what it says when it cannot be trusted."""

from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from bench import fidelity
from tests.support import world as worlds
from tests.support.pool_world import PoolWorld
from tests.support.simulated import NAME, bursts, logged, requests
from tidebook.app.cli.options import open_log
from tidebook.app.demo import load
from tidebook.app.demo.demo import SETTINGS
from tidebook.audit.simulation import demand
from tidebook.audit.simulation.changes import with_changes
from tidebook.audit.simulation.outcome import Count
from tidebook.audit.simulation.recording import read
from tidebook.audit.simulation.whatif import whatif
from tidebook.consumers.compactor import Ages, compact
from tidebook.domain.autoscaler import setting_keys
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import OverridesReport, Sample
from tidebook.domain.overrides import Override
from tidebook.infra.store.database import Database
from tidebook.infra.store.reader import reading
from tidebook.infra.traces.trace import ORIGIN

BASE = {"target": "10"}


def ask(w, changes, **options):
    w.commit()
    with reading(w.database) as reader:
        return whatif(reader, worlds.NAME, changes, **options)


@pytest.mark.parametrize(
    "changes", [{"window": "15s"}, {"window": "5m"}, {"target": "3"}, {"policy": "knative"}, {"max-scale": "1"}]
)
def test_it_foretells_a_run_with_the_other_settings(tmp_path, changes):
    with logged(tmp_path / "other.db", bursts(3), BASE | changes) as reader:
        real = whatif(reader, NAME, BASE).recorded

    with logged(tmp_path / "log.db", bursts(3), BASE) as reader:
        found = whatif(reader, NAME, changes)

    assert found.candidate.pod_seconds == pytest.approx(real.pod_seconds, rel=0.1)
    assert found.candidate.cold_starts == pytest.approx(real.cold_starts, rel=0.1)
    assert found.trust == "good" and abs(found.model_error) < 0.05
    assert found.requests == len(bursts(3).arrivals)


def test_it_says_what_looks_free_only_because_the_model_cannot_show_it(tmp_path):
    with logged(tmp_path / "log.db", requests([n / 5 for n in range(600)], 6), BASE) as reader:

        def warnings(changes):
            return " ".join(whatif(reader, NAME, changes).warnings)

        assert "judged by the new target" in warnings({"target": "50"})
        assert "overloaded for longer" in warnings({"max-scale": "1"})
        assert "initial-scale plays no part" in warnings({"initial-scale": "5"})
        assert warnings({"min-scale": "1"}) == ""
        slower = whatif(reader, NAME, {"min-scale": "1"}, pod_start_s=30)

    assert "A pod starts in 30 s, as given, and not in the 2 s on record." in slower.assumptions


def test_time_spent_waiting_for_pods_is_not_taken_for_work(tmp_path):
    steady = requests([n / 5 for n in range(300)], 0.5)

    with logged(tmp_path / "log.db", steady, BASE, pod_start_s=20) as reader:
        past = read(reader, NAME)
        found = whatif(reader, NAME, {"min-scale": "1"}, pod_start_s=0)

    assert past.pod_start_s == 20
    assert past.demand.requests.durations.sum() == pytest.approx(150, rel=0.01)
    assert (found.recorded.cold_starts, found.recorded.waiting_s) == pytest.approx((100, 1010), rel=0.02)
    assert found.recorded.peak_pods > 1 == found.candidate.peak_pods


def woken_by_callers(world, counts):
    """Fifteen callers wait 1.7 s for a pod. Once it is ready, each sends request after request."""

    def counted(number):
        return {"cold_starts": number if counts else None}

    w = world({"target": "100"}, replicas=0, most_ready=0, load_from="gateway")
    w.wait(10)
    w.gateway(1, rps=1, queued=1, **counted(1))
    w.run(1, 14, w.gateway, rps=14, queued=15, **counted(14))
    w.wait(0.7)
    w.most_ready = 1
    w.report_pods()
    w.wait(0.3)
    w.gateway(15, rps=150, queued=10.5, **counted(0))
    w.run(5, 15, w.gateway, rps=500, queued=0, **counted(0))
    w.run(100, 0, w.gateway, rps=0, queued=0, **counted(0))
    return ask(w, {"window": "30s"})


def test_recorded_cold_starts_are_those_that_were_counted_and_the_model_is_given_no_more(world):
    found = woken_by_callers(world, counts=True)

    assert (found.recorded.cold_starts, found.model.cold_starts, found.trust) == (15, 15, "good")
    assert (found.recorded.refused, found.estimated) == (0, ["overloaded_s"])


def test_cold_starts_that_nothing_counted_are_unknown_and_never_match(world):
    found = woken_by_callers(world, counts=False)

    assert (found.recorded.cold_starts, found.trust) == (None, "rough")
    assert "Nothing counted the cold starts" in found.warnings[0]


def test_a_count_of_only_part_of_the_range_is_no_count_of_it(world):
    w = world(load_from="gateway")
    w.run(20, 5, w.gateway, rps=10, queued=0)
    w.run(20, 5, w.gateway, rps=10, queued=0, cold_starts=0)

    assert ask(w, {"window": "30s"}).recorded.cold_starts is None
    assert ask(w, {"window": "30s"}, since=w.now - 10).recorded.cold_starts == 0


def test_without_a_queue_on_record_waiting_and_refusals_are_not_told_as_none(world):
    w = world()
    w.run(20, 5, rps=10)
    scraped = ask(w, {"window": "30s"})
    w.run(20, 5, w.gateway, rps=10)
    through_an_activator = ask(w, {"window": "30s"})

    assert (scraped.recorded.waiting_s, scraped.recorded.refused) == (None, None)
    assert "waiting_s" in through_an_activator.estimated and through_an_activator.recorded.refused is None


def test_one_source_cannot_cancel_the_requests_of_another(world):
    w = world()
    for _ in range(30):
        w.run(1, 5, rps=10)
        w.scrape(0, source="other", proxied_concurrency=20, rps=0, proxied_rps=20)

    assert ask(w, {"window": "30s"}).requests == 300


def test_long_requests_keep_their_length(tmp_path):
    with logged(tmp_path / "log.db", requests([0.2] * 5, 100), BASE) as reader:
        rebuilt = read(reader, NAME).demand.requests

    assert rebuilt.durations == pytest.approx([100] * 5, abs=1)


def test_a_range_counts_only_its_own_time(tmp_path):
    with logged(tmp_path / "log.db", requests([0, 300, 600, 900]), BASE) as reader:
        found = whatif(reader, NAME, {"min-scale": "1"}, ORIGIN + 250, ORIGIN + 850)

    assert (found.requests, found.recorded.cold_starts, found.model.cold_starts) == (2, 2, 2)
    assert (found.candidate.cold_starts, found.candidate.pod_seconds) == (0, 600)
    assert found.candidate.pods == [(ORIGIN + 250, 1, 1)]


def test_scraped_load_is_modelled_through_a_change_of_settings_and_a_pin(world):
    w = world()
    w.run(100, 8, rps=16, pods=1)
    w.configure({"target": "2"})
    w.run(100, 8, rps=16, pods=4)
    w.tell(OverridesReport, overrides=(Override("pin", "ann", "a sale", w.now, w.now + 50, 9),))
    w.run(100, 8, rps=16, pods=4)

    found = ask(w, {"target": "1"})

    assert found.requests == 300 * 16
    assert found.model.peak_pods == 9 and abs(found.model_error) < 0.05
    assert found.candidate.pod_seconds == pytest.approx(250 * 8 + 50 * 9, rel=0.1)


def test_a_request_that_both_the_gateway_and_its_pod_report_counts_once(world):
    w = world()
    for _ in range(60):
        w.run(1, 4, rps=8, pods=1)
        w.gateway(4, proxied_concurrency=4, rps=8, proxied_rps=8, queued=0)

    assert ask(w, {"target": "2"}).requests == 60 * 8


@pytest.mark.parametrize("scraped_after_s", [0.03, 0.3, 0.7, 0.97])
def test_the_moment_of_a_scrape_adds_no_requests_to_those_that_the_gateway_counted(scraped_after_s):
    readings = demand.Readings()
    for second, (rps, concurrency) in enumerate([(0, 0), (10, 5), (10, 15), (10, 25), (0, 10), (0, 0)]):
        at = ORIGIN + second
        load = {"rps": rps, "concurrency": concurrency, "queued": concurrency}
        readings.add(Sample(workload=NAME, at=at, source="gateway", gateway=True, **load))
        readings.add(Sample(workload=NAME, at=at + scraped_after_s, source="scraper", rps=0, concurrency=0))

    rebuilt = demand.rebuild(readings, [Count(ORIGIN - 1, 1, 0)], setting_keys.parse({}))

    assert len(rebuilt.requests.arrivals) == 30


@pytest.mark.slow
def test_the_requests_of_a_live_run_are_rebuilt_from_its_log(tmp_path):
    plan = load.LoadPlan("", [n / 5 for n in range(20)], 0.5)

    db = str(tmp_path / "log.db")
    live = fidelity.run_live(plan, SETTINGS | {"max-scale": "1"}, db)

    with open_log(db) as reader:
        found = whatif(reader, fidelity.NAME, {"window": "30s"})
    assert found.requests == pytest.approx(20, abs=2)
    assert found.candidate.pod_seconds == pytest.approx(live + 24, rel=0.2)


def test_a_gap_in_the_samples_makes_it_worthless(world):
    w = world()
    w.run(60, 5, rps=10)
    w.wait(200)
    w.run(60, 5, rps=10)

    found = ask(w, {"window": "30s"})

    assert found.trust == "worthless" and "For 3 min there were pods but no samples" in found.warnings[0]


def test_saturation_makes_it_worthless(world):
    w = world({"max-scale": "1"})
    w.run(100, 50, rps=10)

    found = ask(w, {"max-scale": "10"})

    assert found.trust == "worthless" and "saturated for 100%" in found.warnings[0]


def test_missing_arrivals_make_it_worthless(world):
    w = world()
    w.run(100, 8)

    found = ask(w, {"target": "2"})

    assert found.trust == "worthless" and "no request rates" in found.warnings[0]
    assert found.candidate.pods[-1][1] == 4


def test_a_model_that_misses_what_happened_says_so(world):
    w = world(replicas=6)
    w.executor_works = False
    w.run(300, 5, rps=10)

    found = ask(w, {"window": "30s"})

    assert found.trust == "worthless" and found.model_error < -0.5


def test_it_says_when_the_answer_hangs_on_the_timing_of_a_burst(tmp_path):
    quick = {"target": "2", "window": "6s", "panic-window-percentage": "20"}

    with logged(tmp_path / "log.db", requests([0, *np.linspace(10.5, 11.4, 100)], 0.3), quick) as reader:
        lucky, steady = (whatif(reader, NAME, changes) for changes in ({"policy": "knative"}, {"max-scale": "1"}))

    assert lucky.trust == "rough" and "a moment later" in lucky.warnings[-1]
    assert "a moment later" not in "".join(steady.warnings)


def test_a_change_that_changes_nothing_is_pointed_out(world):
    w = world({"window": "30s"})
    w.run(20, 5, rps=10)

    assert "what they already are" in ask(w, {"stable-window": "10s"}).warnings[-1]


def test_a_time_that_the_log_lacks_is_refused(world):
    w = world()
    w.run(20, 5, rps=10)

    with pytest.raises(BadInput, match=r"from 2027-01-15T08:00:00\.000Z to 2027-01-15T08:00:20"):
        ask(w, {"window": "30s"}, since=1e9, until=1e9 + 60)


def test_it_begins_where_retention_has_cut_and_says_so(tmp_path):
    url = tmp_path / "log.db"
    with logged(url, requests(range(0, 2000, 10)), BASE), closing(Database(str(url))) as log:
        compact(log, Ages(samples=600), ORIGIN + 2000)

        with reading(log) as reader:
            found = whatif(reader, NAME, {"window": "6s"})
            cut_at = reader.kept(NAME).samples_from
            with pytest.raises(BadInput, match="Retention has dropped the samples"):
                whatif(reader, NAME, {"window": "6s"}, ORIGIN, ORIGIN + 500)

    # The cut is at the second checkpoint, which comes up to a minute early, as a fleet's are spread out.
    assert ORIGIN + 1140 < found.since == cut_at < ORIGIN + 1205 and "Retention has dropped" in found.warnings[0]
    assert found.requests == pytest.approx((ORIGIN + 2000 - cut_at) / 10, abs=1) and abs(found.model_error) < 0.02


def test_a_warm_pool_is_refused(tmp_path):
    pool = PoolWorld({}, str(tmp_path / "log.db"))
    pool.commit()

    with closing(pool.database), reading(pool.database) as reader, pytest.raises(BadInput, match="is a warm pool"):
        whatif(reader, reader.statuses()[0].workload, {"window": "30s"})


def test_a_clusters_defaults_stay_unless_they_are_changed():
    defaults = {
        "stable-window": "2m",
        "panic-window-percentage": "25",
        "container-concurrency-target-default": "30",
        "container-concurrency-target-percentage": "90",
        "scale-to-zero-grace-period": "5s",
        "enable-scale-to-zero": "false",
        "max-scale": "7",
    }
    recorded = setting_keys.resolve(setting_keys.read_config(defaults), {"min-scale": "1"}, {})

    changed = with_changes(recorded, {"window": "60s"})

    assert changed == replace(recorded, stable_window=60, panic_window=15, given=changed.given)


def test_a_policy_that_learns_has_had_the_time_before_the_range_to_learn_in(tmp_path):
    with logged(tmp_path / "log.db", requests(range(0, 30_000, 3000)), BASE) as reader:
        found = whatif(reader, NAME, {"policy": "adaptive"}, since=ORIGIN + 23_000)

    assert (found.recorded.cold_starts, found.candidate.cold_starts) == (2, 0)


def test_a_busy_workload_gets_a_shorter_lead_in_and_then_a_refusal(world, monkeypatch):
    monkeypatch.setattr(demand, "MAX_REQUESTS", 2000)
    w = world()
    w.run(300, 5, rps=10)

    assert ask(w, {"window": "30s"}, since=w.now - 50).requests == 500
    with pytest.raises(BadInput, match=r"3,000 requests.* Choose a shorter one"):
        ask(w, {"window": "30s"})


LOADS = st.sampled_from([None, 0.0, 0.001, 0.4, 1.0, 1.0, 7.0, 60.0])
GAPS = st.sampled_from([0.0001, 0.001, 0.3, 1, 1, 1, 4, 90])


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(GAPS, st.integers(0, 2), LOADS, LOADS, LOADS, LOADS, LOADS), max_size=12))
def test_any_samples_give_requests_that_can_be_simulated(rows):
    readings, at = demand.Readings(), ORIGIN
    for gap, source, *loads in rows:
        fields = dict(zip(["concurrency", "proxied_concurrency", "rps", "proxied_rps", "queued"], loads, strict=True))
        at += gap
        readings.add(Sample(workload=NAME, at=at, source=str(source), gateway=source > 0, **fields))

    with np.errstate(all="raise"):
        arrivals, durations = demand.rebuild(readings, [Count(ORIGIN, 1, 1)], setting_keys.parse({})).requests

    assert (np.diff(arrivals, prepend=ORIGIN, append=at + 0.001) >= 0).all()
    assert ((durations > 0) & (durations < 1000)).all()

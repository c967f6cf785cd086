"""Tuning chooses on the earlier part of a history, and owns up to what the later part shows."""

from tests.support import world as worlds
from tests.support.simulated import NAME, logged, requests, trace
from tidebook.audit.simulation.fleet import simulate
from tidebook.audit.simulation.tune import tune, tune_trace
from tidebook.domain.autoscaler.setting_keys import parse
from tidebook.infra.store.reader import reading

WASTEFUL = {"scale-to-zero-pod-retention-period": "5m"}
# Too far apart for five minutes of retention to catch any, and with no rhythm to learn.
RARE = [0, 700, 1900, 2500, 4100, 4800, 6500, 7300, 8800, 9300, 11000, 12000]


def test_it_finds_settings_that_do_win_when_they_are_used(tmp_path):
    with logged(tmp_path / "log.db", requests(RARE), WASTEFUL) as reader:
        found = tune(reader, NAME)

    before, after = (
        simulate(trace(requests(RARE)), parse(given), jobs=1)[NAME]
        for given in (WASTEFUL, WASTEFUL | found.recommended)
    )
    assert after.pod_seconds < before.pod_seconds / 5 and after.cold_starts <= before.cold_starts
    assert "tidebook.yaml, in the settings of shop/cart" in found.paste_into
    assert found.chosen.on_frontier and not found.present.on_frontier
    assert (found.present.earlier.requests, found.present.later.requests) == (8, 4)
    assert found.trust == "rough" and "little to go by" in found.warnings[0]


def test_the_later_part_has_no_say_in_the_choice_but_can_overturn_it():
    calm = tune_trace("t", trace(requests(RARE)), parse(WASTEFUL))
    busier = tune_trace("t", trace(requests([*RARE[:8], *range(8200, 12001, 200)])), parse(WASTEFUL))

    assert busier.chosen.changes == calm.chosen.changes == calm.recommended
    assert busier.recommended is None and "did not win on the later part" in busier.summary


def test_it_says_so_when_nothing_is_better():
    found = tune_trace("t", trace(requests(range(5, 400, 2))), parse({"min-scale": "1"}))

    assert (found.chosen, found.recommended) == (None, None)
    assert found.summary.startswith("Nothing beats the present settings")


def test_the_frontier_runs_from_the_cheapest_to_the_warmest_over_all_policies():
    found = tune_trace("t", trace(requests(range(5, 2000, 100))), parse({}))

    frontier = [trial.earlier for trial in found.trials if trial.on_frontier]
    cold_starts = [each.cold_starts for each in frontier]

    assert cold_starts == sorted(cold_starts, reverse=True) and cold_starts[0] > cold_starts[-1] == 0
    assert {trial.changes.get("policy") for trial in found.trials} == {None, "knative", "adaptive"}


def test_a_long_retention_costs_no_more_than_a_pod_that_never_goes():
    found = tune_trace("t", trace(requests(range(5, 400, 100))), parse({}))

    later = {str(*trial.changes.values()): trial.later for trial in found.trials if len(trial.changes) == 1}

    assert later["1h"].pod_seconds == later["1"].pod_seconds == round(found.until - found.split, 1)


def test_nothing_is_recommended_from_a_history_that_cannot_tell(world):
    w = world({"min-scale": "1", "window": "10m"})
    w.run(10, 8)
    w.run(200, 0)
    w.run(1, 1)
    w.commit()

    with reading(w.database) as reader:
        found = tune(reader, worlds.NAME)

    assert found.chosen and (found.trust, found.recommended) == ("worthless", None)


def test_it_cannot_tell_if_the_part_that_checks_has_no_requests(tmp_path):
    with logged(tmp_path / "log.db", requests(range(0, 100, 2)), WASTEFUL) as reader:
        found = tune(reader, NAME)

    assert (found.present.later.requests, found.trust) == (0, "worthless")
    assert found.chosen is found.recommended is found.paste_into is None
    assert found.summary.startswith("It cannot tell") and "no requests in the later part" in found.summary

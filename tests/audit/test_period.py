"""What kept a workload from zero, over histories whose answer is known."""

from tests.support.logs import cut
from tests.support.world import NAME, START
from tidebook.audit.explain.period import explain_period
from tidebook.domain.observations import Removal
from tidebook.infra.store.reader import reading


def asked(w, since=0, until=10**6):
    w.commit()
    with reading(w.database) as reader:
        return explain_period(reader, reader.status(NAME), START + since, START + until)


def causes(found):
    return {cause.code: round(cause.seconds) for cause in found.causes}


def test_a_health_check_is_told_by_its_source_and_its_period_also_across_checkpoints(world):
    w = world(load_from="gateway")
    for _ in range(30):
        w.run(1, 0.01, w.gateway)
        w.run(44, 0, w.gateway)

    found = asked(w, 700, 1300)

    assert (found.seconds, found.seconds_at_zero, causes(found)) == (600, 0, {"load_in_window": 600})
    assert (found.sources, found.load_every_seconds) == (["gateway"], 45)


def test_each_cause_has_its_time_and_the_time_at_zero_is_exact(world):
    w = world({"target-burst-capacity": "0"})
    w.run(100, 5)
    w.wait(400)
    w.run(300, 0)

    found = asked(w, 200)

    ((at_zero, _),) = w.changes()
    assert (found.start - START, found.end - START, found.seconds_at_zero) == (200, 800, 800 - at_zero)
    assert next(iter(causes(found).items())) == ("no_data", 302)
    assert all(
        cause.code in {b.code for b in w.explain(cause.at - START).keeps_from_zero} for cause in found.causes[:3]
    )


def test_an_order_that_is_not_carried_out_is_not_taken_for_zero(world):
    w = world()
    w.run(10, 5)
    w.executor_works = False
    w.run(300, 0)

    found = asked(w, 200)

    assert (w.state.replicas, found.seconds_at_zero, causes(found)) == (0, 0, {"not_applied": 110})
    assert "No executor confirms" in found.causes[0].text


def test_an_outage_is_a_cause_and_time_after_a_removal_is_left_out(world):
    w = world()
    w.run(100, 5)
    w.partition.set_behind(True)
    w.wait(500)
    w.partition.set_behind(False)
    w.tell(Removal)
    w.wait(50)

    found = asked(w, 100)

    assert (found.seconds, causes(found)) == (500, {"behind": 500})
    assert found.notes == ["It was not being scaled for 50 s of this time, which is left out."]


def test_past_the_samples_the_events_give_the_same_time_at_zero(world):
    w = world()
    for load in 5, 0, 5, 5:
        w.run(400, load)
    whole = asked(w)

    cut(w, samples=1590)
    found = asked(w)

    assert (found.seconds, found.seconds_at_zero) == (1600, whole.seconds_at_zero) and whole.seconds_at_zero > 300
    assert {"stable_load", "load_in_window"} <= causes(found).keys()
    assert "dropped the samples" in found.notes[0]

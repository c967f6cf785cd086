"""What the dashboard draws: timelines, what needs attention, and whether the log is current."""

import pytest

from tests.support.logs import cut
from tests.support.world import NAME, START
from tests.web import logs
from tidebook.audit.pools.timeline import pool_timeline
from tidebook.audit.status.concerns import ConcernFinder
from tidebook.audit.status.freshness import freshness
from tidebook.audit.timeline import recorded_load, time_range
from tidebook.audit.timeline.workload_timeline import timeline
from tidebook.domain import stream
from tidebook.domain.observations import OverridesReport, PodsReport, Removal
from tidebook.domain.overrides import Override
from tidebook.infra.store.reader import reading
from tidebook.infra.store.rows import Gap, PartitionHead, Status


def drawn(world, since=None, until=None, points=600, draw=timeline, now=None):
    world.commit()
    times = [at if at is None else START + at for at in (since, until)]
    with reading(world.database) as reader:
        return draw(reader, reader.status(world.stream.name), *times, points, now or world.now)


def at(steps, second):
    return [None, *(value for since, value in steps if since <= START + second)][-1]


def load_at(found, second, series="mean"):
    return getattr(found.load, series)[int((START + second - found.load.start) // found.load.step)]


@pytest.fixture
def incident(tmp_path):
    return logs.incident(str(tmp_path / "log.db"))


@pytest.mark.parametrize("since", [None, 120, 255])
def test_it_agrees_with_explain_wherever_the_range_begins(incident, since):
    found = drawn(incident, since)

    for second in range(since or 1, 260, 4):
        answer = incident.explain(second)
        shown = [at(steps, second) for steps in (found.desired, found.ready, found.phase, found.panic, found.target)]
        assert shown == [answer.desired, answer.ready, answer.phase, answer.panic, answer.target], second
    assert at(found.override, 256) == "pin"


def test_seconds_without_samples_are_a_gap_and_not_zero(incident):
    found = drawn(incident)

    assert [load_at(found, second) for second in (50, 130, 180, 230)] == [15, 80, None, 15]
    assert found.gaps == [(START + 160, START + 201)]
    assert at(found.hold, 180) == "no_data"


def test_a_period_with_no_record_has_no_figures_and_is_no_failure_to_measure(tmp_path):
    found = drawn(logs.incident(str(tmp_path / "log.db"), Gap(0, START + 161, START + 200, "restored")))

    series = found.desired, found.ready, found.phase, found.target
    assert [[at(steps, second) for steps in series] for second in (159, 180, 201)] == [
        [8, 8, "Active", 10],
        [None] * 4,
        [8, 8, "Active", 10],
    ]
    assert found.gaps == []


def test_sources_add_up_and_one_missed_sample_leaves_no_dip(world):
    made = world()
    for second in range(1, 21):
        made.wait(1)
        made.gateway(5, proxied_concurrency=2, queued=3)
        if second != 10:
            made.scrape(7)

    found = drawn(made, 1, 20)

    assert (set(found.load.mean), set(found.load.queued), found.gaps) == ({10}, {3}, [])


def test_a_gateway_that_reports_does_not_hide_that_the_pods_do_not(world):
    made = world()
    made.run(10, 7)
    made.run(20, 0, made.gateway)

    assert drawn(made).gaps == [(START + 10, START + 30)]


def test_sleep_is_no_gap_and_an_old_log_opens_on_its_data(world):
    made = world()
    made.run(10, 5)
    while made.replicas:
        made.run(1, 0)
    asleep = made.now
    made.wait(86400)

    found = drawn(made, now=made.now + 10**7)

    assert (found.gaps, found.start) == ([], START)
    assert asleep <= found.end < asleep + 120


def test_a_coarse_chart_keeps_a_short_peak(world):
    made = world({"window": "6s"})
    for seconds, load in (200, 5), (3, 90), (200, 5):
        made.run(seconds, load)

    found = drawn(made, points=10)

    assert (len(found.load.mean) <= 11, load_at(found, 202, "peak")) == (True, 90)
    assert max(count for _, count in found.desired) == max(made.ordered()) == 9


def test_every_decision_can_be_stepped_to_however_coarse_the_chart(world):
    made = world({"window": "6s"})
    for load in 15, 35, 55, 5:
        made.run(20, load)

    found = drawn(made, -10_000, points=10)

    assert [at - START for at in found.decisions] == [0, *(at for at, _ in made.changes())]
    assert len(found.decisions) > len(found.desired)


def test_nothing_is_drawn_for_a_workload_that_was_removed(world):
    made = world()
    made.run(10, 5)
    made.tell(Removal)
    made.wait(30)

    found = drawn(made, 0, 40)

    assert [at(found.desired, 5), at(found.desired, 20), at(found.phase, 20), found.gaps] == [1, None, None, []]


def test_what_is_too_much_to_read_is_said_and_is_no_gap(incident, monkeypatch):
    monkeypatch.setattr(time_range, "MAX_EVENTS", 8)
    monkeypatch.setattr(recorded_load, "BUDGET_S", 0)

    found = drawn(incident)

    assert START + 100 < found.events_from == found.desired[0][0] < found.load_from
    assert (set(found.load.mean), found.gaps) == ({None}, [])
    assert ["too many events" in found.notes[0], "too many samples" in found.notes[1]] == [True, True]


def test_what_retention_has_dropped_is_said_and_the_rest_is_drawn_as_before(world, monkeypatch):
    monkeypatch.setattr(stream, "CHECKPOINT_S", 60)
    made = world()
    made.tell(OverridesReport, overrides=(Override("pin", "ada", "a sale", START, START + 9999, 4),))
    made.run(400, 25)

    cut(made, samples=260, events=140)
    found = drawn(made, 0, 400)

    assert START + 100 < found.events_from < START + 200 < found.load_from < START + 260
    assert [at(steps, 150) for steps in (found.desired, found.ready, found.phase, found.override)] == [
        4,
        4,
        "Active",
        "pin",
    ]
    assert (at(found.desired, 50), set(found.load.mean) - {None}, found.gaps) == (None, {25}, [])
    assert [note.split(" of ")[0].split()[-1] for note in found.notes] == ["events", "samples"]


def test_a_pool_keeps_its_older_pods_after_a_cut(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "CHECKPOINT_S", 2)
    made = logs.pool_day(str(tmp_path / "log.db"))
    before = drawn(made, -220, draw=pool_timeline)

    cut(made, samples=-100, events=-230)
    after = drawn(made, -220, draw=pool_timeline)

    assert after.begins > before.begins
    assert {life.pod: life.turns for life in after.pods} == {life.pod: life.turns for life in before.pods}
    assert (after.size, after.warm) == (before.size, before.warm)


def test_a_pool_shows_each_pod_that_lived_in_the_range(tmp_path):
    made = logs.pool_day(str(tmp_path / "log.db"))

    whole, late = (drawn(made, since, draw=pool_timeline) for since in (None, -240))

    lives = [[turn.stage for turn in life.turns] for life in whole.pods]
    assert ["starting", "warm", "claimed", "specializing", "serving", "draining", "gone"] in lives
    assert next(mark.text for mark in whole.marks if mark.trouble).startswith("A start of shop/broken ended")
    assert [*(at(steps, -240) for steps in (late.size, late.warm, late.serving)), at(late.serving, -70)] == [3, 3, 1, 0]
    assert [life.turns[0].function for life in late.pods if life.turns[0].stage == "serving"] == ["shop/hello"]


def concerns(world, later=0):
    world.commit()
    with reading(world.database) as reader:
        found = ConcernFinder(reader, reader.heads().values(), world.now + later).concerns(reader.status(NAME))
    return [(each.level, each.text) for each in found]


def test_failed_requests_need_attention_for_a_while(world):
    made = world(most_ready=0)
    made.run(70, 3, made.gateway)
    made.gateway(3, timed_out=2, at=made.now + 0.5)

    assert concerns(made) == [
        ("trouble", "2 requests failed in the last 10 min"),
        ("trouble", "0 of 1 pod ready, after 70 s"),
    ]
    assert concerns(made, later=700) == [("trouble", "0 of 1 pod ready, after 13 min")]


def test_load_beyond_max_scale_needs_attention(world):
    made = world({"max-scale": "2", "window": "6s"})
    made.run(30, 25)

    assert concerns(made) == [("watch", "The load wants more pods than max-scale")]


def test_a_shortage_counts_from_its_start_however_often_its_pods_crash(world):
    made = world({"min-scale": "3"})
    made.run(200, 5)
    pods = {"uid": made.target.uid, "fence": made.target.fence, "replicas": 3, "ready": 2}
    made.tell(PodsReport, **pods)
    assert concerns(made) == []

    for number in range(9):
        made.run(10, 5)
        made.tell(PodsReport, problems={f"cart-{number}": "out of memory"}, **pods)

    assert concerns(made) == [("watch", "2 of 3 pods ready, after 90 s: out of memory")]


@pytest.mark.parametrize(
    ("owner", "status", "clocks", "until", "stale"),
    [
        ("me", {"desired": 1}, (999, 999), 1000, None),
        ("me", {}, (987, 987), 1000, None),
        ("me", {}, (100, 100), 100, "Nothing has been recorded for 15 min"),
        ("me", {"phase": "Removed"}, (100, 100), 1000, None),
        ("me", {"desired": 1}, (950, 950), 950, "Nothing has been recorded for 50 s"),
        ("me", {"desired": 1}, (100, 100), 100, "Nothing has been recorded for 15 min"),
        ("me", {"desired": 1}, (100, 999), 999, "Nothing has been recorded for some workloads"),
        ("", {}, (100, 999), 999, "Nothing is writing"),
        ("me", {"desired": 1}, (5000, 5000), 5000, "This log ends at"),
    ],
)
def test_a_log_is_stale_when_it_should_have_been_written_to(owner, status, clocks, until, stale):
    heads = {number: PartitionHead(number, owner, 1, 1, clock, 0, b"") for number, clock in enumerate(clocks)}

    found = freshness(heads, [Status(NAME, 0, 1, "", 0, **status)], now=1000)

    assert (found.known_until, found.stale and found.stale[: len(stale)]) == (until, stale)

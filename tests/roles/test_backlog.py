"""A partition that is behind: samples that overtake its backlog, and the work that it spreads over turns."""

import pytest

from tests.support.world import NAME, START
from tidebook.consumers.decider.early_messages import Origin
from tidebook.consumers.decider.partition import Partition
from tidebook.consumers.decider.recovery import recover
from tidebook.consumers.reporter import Reporter
from tidebook.domain.autoscaler import events as e
from tidebook.domain.autoscaler.setting_keys import parse
from tidebook.domain.observations import Declaration, Sample
from tidebook.domain.stream import Stream
from tidebook.infra.bus import wire
from tidebook.infra.bus.base import PROBES, SCRAPES
from tidebook.infra.bus.memory import MemoryBus
from tidebook.infra.store.reader import reading


def sample(at, load, source="a"):
    return Sample(workload=NAME, at=at, source=source, gateway=True, concurrency=float(load))


def lag_by(w, seconds):
    w.partition.set_behind(True)
    w.wait(seconds)
    w.partition.note_lag(seconds)


def overtake(w, load, only_wakes=False):
    w.partition.take_ahead(sample(w.now, load), only_wakes)
    w.settle()


def read(w, at, load, source="a"):
    w.partition.take(sample(at, load, source), Origin("scrapes", 0))
    w.settle()


def stored_times(w):
    w.commit()
    with reading(w.database) as reader:
        inputs = [item.observation for item in reader.inputs_between(reader.status(NAME))]
    return [each.at - START for each in inputs if type(each) is Sample]


def test_a_source_that_overtakes_adds_to_one_that_waits_and_neither_counts_twice(world):
    w = world(load_from="gateway")
    for _ in range(70):
        w.wait(1)
        read(w, w.now, 10, "a")
        read(w, w.now, 10, "b")
    lag_by(w, 20)

    for _ in range(55):
        w.wait(1)
        w.partition.note_lag(20)
        overtake(w, 40)
        read(w, w.now - 20, 10 if w.now - 20 <= START + 90 else 40, "a")
        read(w, w.now - 20, 10, "b")

    assert max(w.ordered(since=70)) == w.replicas == 5
    assert w.state.assessment.trackers[0].policy.load.series["concurrency"].totals == [20_000] * 5 + [50_000] * 55
    assert w.replay().differences == []


def test_every_sample_is_stored_once_however_many_would_overtake_it(world):
    w = world(load_from="gateway")
    w.run(10, 10, w.gateway, source="a")
    lag_by(w, 10)

    for _ in range(100):
        w.wait(1)
        overtake(w, 40)
    # Copies get rarer as the allowance is used up, but still come.
    assert max(stored_times(w)) > 100
    for second in range(11, 121):
        read(w, START + second, 10 if second <= 20 else 40)

    assert sorted(stored_times(w)) == list(range(1, 121))


def test_past_the_budget_a_copy_still_wakes_but_no_longer_raises(world):
    w = world({"allow-zero-initial-scale": "true", "initial-scale": "0"}, replicas=0, load_from="gateway")
    w.wait(100)
    lag_by(w, 10)

    for load in 1, 90, 90:
        w.wait(1)
        overtake(w, load, only_wakes=True)

    assert (w.replicas, stored_times(w)) == (1, [111])


def settled(partition, name):
    stream = Stream.restore(partition.streams[name].stream.snapshot())
    stream.advance(partition.now)
    return stream.snapshot()


@pytest.fixture
def fleet(world):
    """120 more workloads in the world's partition, each in a leap."""
    w = world()
    w.names = [f"many/w{number}" for number in range(120)]
    for name in w.names:
        w.partition.take(Declaration(workload=name, at=w.now, settings=parse({}), executor="external"), Origin("", 0))

    def second(at=None):
        w.now += 1
        w.partition.advance(w.now)
        for name in w.names:
            w.partition.take(Sample(workload=name, at=at or w.now, source="s", concurrency=30.0), Origin("", 0))
        commit = w.partition.prepare_commit()
        w.partition.head = w.writer.commit([commit])[0]
        return commit.changes

    w.second = second
    for _ in range(10):
        second()
    return w


def test_few_streams_are_told_of_lag_at_once_and_yet_none_takes_it_for_silence(fleet):
    def told():
        return sum(fleet.partition.streams[name].stream.behind for name in fleet.names)

    fleet.partition.set_behind(True)
    assert told() <= 16
    fleet.partition.advance(fleet.now + 30)
    holds = [entry.event() for entry in fleet.partition.changes.entries if entry.workload != NAME]
    assert (told(), [event for event in holds if isinstance(event, e.HoldChanged)]) == (120, [])

    fleet.partition.set_behind(False)
    assert told() >= 120 - 16
    while fleet.partition.untold:
        fleet.partition.tell_more()
    assert told() == 0


def test_snapshots_are_spread_over_commits_and_any_of_those_can_be_recovered_from(fleet):
    while not (changes := fleet.second()).snapshots:
        pass
    first_commit = fleet.partition.head.commits
    sizes = []

    while changes.snapshots:
        sizes.append(len(changes.snapshots))
        with reading(fleet.database) as reader:
            recovered = Partition(fleet.partition.head, *recover(reader, fleet.partition.head), "test")
        for name in fleet.names:
            assert settled(recovered, name) == settled(fleet.partition, name)
        changes = fleet.second()

    assert (sizes, fleet.partition.head.snapshot_commit) == ([50, 50, 21], first_commit)


def test_an_early_sample_is_kept_while_its_declaration_may_wait_on_control(world):
    w = world()
    w.partition.take(Sample(workload="shop/new", at=w.now, source="s", concurrency=1.0), Origin("scrapes", 0))

    w.partition.advance(w.now + 300, control_waits=True)
    assert w.partition.changes.dead_letters == []

    w.partition.advance(w.now + 301)
    assert [letter.reason for letter in w.partition.changes.dead_letters] == ["unknown_workload"]
    w.now += 301


def snapshots_in(fleet, seconds):
    sizes = [len(fleet.second().snapshots) for _ in range(seconds)]
    return [size for size in sizes if size]


def test_while_samples_wait_a_commit_holds_fewer_snapshots(fleet):
    fleet.partition.has_backlog = True

    assert snapshots_in(fleet, 80) == [10] * 12 + [1]


def test_no_snapshot_is_taken_while_streams_are_told_that_it_is_behind(fleet):
    while not snapshots_in(fleet, 1):
        pass

    fleet.partition.set_behind(True)
    assert snapshots_in(fleet, 2) == []

    while fleet.partition.untold:
        fleet.partition.tell_more()
    assert snapshots_in(fleet, 2) == [10, 10]


def test_while_behind_snapshots_go_by_the_samples_that_are_read_but_do_not_stop(world):
    w = world()
    w.run(61, 5)
    w.commit()
    w.partition.set_behind(True)
    taken_at = []

    for second in range(1, 500):
        w.wait(1)
        # It reads a third of what comes, and then nothing.
        read_s = min(second / 3, 61)
        w.scrape(5, at=START + 61 + read_s)
        w.partition.note_lag(second - read_s)
        before = w.partition.head.snapshot_commit
        w.commit()
        if w.partition.head.snapshot_commit != before:
            taken_at.append(second)

    assert taken_at == [177, 478]


async def test_an_urgent_sample_and_the_next_of_its_source_are_copied_ahead():
    bus = MemoryBus(lambda: START, 1)
    reporter = Reporter(bus)
    samples = [sample(START + second, 1, source) for second in range(4) for source in "ab"]

    for each in samples:
        reporter.report(each, urgent=each is samples[2])
    await reporter.flush()

    sent = {topic: wire.unpack(topic, log.records[0].value) for (topic, _), log in bus.logs.items()}
    assert sent == {SCRAPES: samples, PROBES: [samples[2], samples[4]]}

"""Repacking changes no answer, and retention drops only what nothing needs. On both databases."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest
from sqlalchemy import delete, select, update

from tests.support.chunks import chunk_of
from tests.support.logs import count, cut, rows, run, settle
from tests.support.pool_world import HELLO, PoolWorld
from tests.support.world import NAME, START
from tidebook.audit.history.compare import compare
from tidebook.audit.replay import parallel
from tidebook.audit.replay.rewind import Dropped
from tidebook.audit.replay.verify import replay
from tidebook.consumers import compactor
from tidebook.consumers.compactor import Ages, Compactor, compact
from tidebook.consumers.role import cancel
from tidebook.domain import stream
from tidebook.domain.observations import Removal
from tidebook.infra.store import columns, packing, repacking, retention, schema
from tidebook.infra.store.reader import reading
from tidebook.infra.store.rows import DeadLetter, Notice

events, cuts, baseline = schema.events, schema.cuts, schema.baseline


@pytest.fixture(autouse=True)
def _small(monkeypatch):
    """A checkpoint each minute, and steps so small that every loop goes round."""
    monkeypatch.setattr(stream, "CHECKPOINT_S", 60)
    monkeypatch.setattr(repacking, "CHUNK_INPUTS", 50)
    monkeypatch.setattr(repacking, "STEP_BATCHES", 4)
    monkeypatch.setattr(repacking, "BLOCK_INPUTS", 70)
    monkeypatch.setattr(retention, "STEP_CHECKPOINTS", 2)


def busy(w):
    for load in 5, 80, 30, 0, 0, 12, 44, 44, 17.125, 60:
        w.run(50, load)
        w.commit()
    return w


@pytest.fixture
def log(world, blank_url):
    return busy(world(url=blank_url))


@pytest.fixture
def small_log(world):
    return busy(world())


def inputs(w, since=0, until=1e9):
    with reading(w.database) as reader:
        return list(reader.inputs_between(reader.status(NAME), START + since, START + until))


def kept(w):
    with reading(w.database) as reader:
        return reader.kept(NAME)


def sound(w):
    report = w.replay()
    assert (report.differences, report.not_replayable) == ([], [])
    return report


def test_repacking_changes_no_answer(log):
    def answers():
        return inputs(log), inputs(log, 120, 333), [log.explain(at) for at in (1, 59, 61, 275, 499)], sound(log)

    before = answers()
    done = cut(log)

    assert (count(log, "inputs"), done.repacked_inputs, done.dropped_inputs) == (0, len(before[0]), 0)
    assert answers() == before
    assert {round(item.now - START) for item in before[1]} == set(range(120, 334))


def test_what_recovery_needs_stays_in_batches_and_is_read_after_the_chunks(log):
    log.run(10, 70)  # to a moment for snapshots, so that the next one is 30 s away
    settle(log)
    log.run(10, 70)
    log.commit()
    before, state = inputs(log), log.stream.snapshot()

    compact(log.database, Ages(1, 1), log.now + 1000)
    log.restart()

    assert count(log, "inputs") == 1
    assert log.stream.snapshot() == state
    left = inputs(log)
    assert 10 <= len(left) < 90 and left == before[-len(left) :]
    sound(log)


def test_events_outlive_their_samples_and_each_is_cut_at_the_checkpoint_before_its_age(log):
    all_inputs, explained = inputs(log), log.explain(310)

    done, report, at = cut(log, samples=310, events=130), sound(log), kept(log)

    assert (at.samples_from - START, at.events_from - START) == (pytest.approx(300, abs=3), pytest.approx(120, abs=3))
    assert rows(log, "SELECT type FROM events ORDER BY version")[0].type == "Checkpointed"
    assert done.dropped_events == at.events_version - 1 == len(log.events) - report.events
    assert report.verified_only == at.samples_version - at.events_version + 1
    assert [(each.samples_from, each.events_from) for each in report.cuts] == [(at.samples_from, at.events_from)]
    assert inputs(log) == [item for item in all_inputs if item.now >= at.samples_from]
    assert len(all_inputs) - report.inputs - 50 < done.dropped_inputs <= len(all_inputs) - report.inputs
    assert log.explain(310) == explained


def test_asking_about_a_dropped_time_says_so(small_log):
    cut(small_log, samples=310, events=130)

    assert "dropped the samples from before 2027-01-15T08:04:5" in small_log.explain(200).notes[0]
    with pytest.raises(Dropped, match=r"dropped the events of shop/cart from before .*T08:01:5"):
        small_log.explain(100)


def test_a_shadow_has_no_relay_to_wait_for_and_compares_from_its_cut(world):
    w = world(replicas=4, executor="shadow")
    w.run(200, 40)
    w.run(100, 80)

    assert cut(w, samples=130, events=130, relay=False).dropped_events
    with reading(w.database) as reader:
        (result,) = compare(reader, None, 0, 1e12, 0, 5).workloads
        assert (result.seconds, result.differences[0].shadow) == (pytest.approx(180, abs=3), 8)
        assert "dropped the samples" in result.dropped
        with pytest.raises(Dropped):
            compare(reader, None, 0, START + 50, 0, 5)


def test_nothing_is_cut_past_the_relay(log):
    (third,) = run(log, select(events).filter_by(type="Checkpointed").order_by("version").offset(2).limit(1))
    run(log, update(schema.outbox).values(relayed=third.position + 1))

    done = cut(log, samples=499, events=499, relay=False)

    assert (kept(log).events_version, kept(log).samples_version, done.waiting_for_relay) == (*[third.version] * 2, 1)
    sound(log)


def test_nothing_is_cut_that_is_still_in_a_batch(world):
    w = world()
    w.run(70, 5)
    w.commit()
    run(w, update(schema.partitions).values(snapshot_commit=0))
    run(w, update(schema.outbox).values(relayed=10**6))

    assert compact(w.database, Ages(1, 1), w.now + 1000) == retention.CompactionTally()


def test_the_log_stops_growing(world):
    w, sizes = world(), []
    for turn in range(12):
        w.run(60, 5)
        w.run(60, 50)
        cut(w, samples=turn * 120 - 120, events=turn * 120 - 240)
        sizes.append([count(w, table) for table in schema.metadata.tables])

    assert sum(sizes[-1]) <= sum(sizes[5]) + 3
    assert sound(w).verified_only


def test_a_sleeping_workload_keeps_only_what_follows_its_last_checkpoint_and_wakes(small_log):
    w = small_log
    while w.replicas:
        w.run(1, 0)
    w.wait(10**7)

    cut(w, samples=10**6, events=10**6)

    assert (count(w, "checkpoints"), count(w, "events WHERE type = 'Checkpointed'")) == (1, 1)
    assert (w.explain().reason, "→ 0" in w.explain().last_change) == ("idle", True)
    w.restart()
    w.gateway(1)
    assert w.replicas == 1
    sound(w)


@pytest.mark.parametrize("restarted", [False, True])
def test_a_removed_workload_goes_altogether_and_can_come_back(log, restarted):
    log.tell(Removal)
    log.wait(100)
    assert cut(log, samples=550, events=450).dropped_workloads == 0

    assert cut(log, samples=550, events=550).dropped_workloads == 1

    assert [table for table in schema.metadata.tables if count(log, table)] == ["book", "partitions", "outbox"]
    if not restarted:
        # Its decider still remembers it, and must not add to a chain that is gone.
        log.configure({})
        assert log.writer.commit([log.partition.prepare_commit()]) == {}
    log.restart()
    log.configure({})
    assert (sound(log).streams, rows(log, "SELECT min(version) AS n FROM events")[0].n) == (1, 1)


def test_a_pool_still_knows_its_functions_and_pods_after_a_cut(blank_url):
    w = PoolWorld({}, blank_url)
    pod = w.start()
    for _ in range(100):
        w.wait(5)
        w.use(pod, last_used=w.now)
    w.commit()
    before = w.explain(HELLO), w.explain(pod).summary

    assert cut(w, samples=400, events=400).dropped_events

    assert (w.explain(HELLO), w.explain(pod).summary) == before
    sound(w)
    w.database.close()


def test_old_dead_letters_and_notices_go(small_log):
    for at in START + 100, START + 400:
        small_log.partition.changes.dead_letters.append(DeadLetter(at, "scrapes", 0, 0, "undecodable", "why", b""))
        small_log.partition.changes.notices.append(Notice(at, 0, "offsets_lost", "some"))

    done = cut(small_log, samples=450, events=300)

    assert (done.dropped_dead_letters, done.dropped_notices, count(small_log, "notices")) == (2, 1, 1)


def test_a_damaged_batch_stays_as_evidence_until_its_age_and_holds_up_nothing(log):
    batch = run(log, select(schema.inputs).order_by("batch"))[1]
    run(log, update(schema.inputs).filter_by(batch=batch.batch).values(data=batch.data[:-9]))

    cut(log, samples=20)
    assert [row.batch for row in run(log, select(schema.inputs))] == [batch.batch]
    assert [row.kind for row in run(log, select(schema.notices))] == ["damaged_batch"]
    assert log.replay().mismatches == 1

    cut(log, samples=200)
    assert count(log, "inputs") == 0
    sound(log)


def changed_sample(w):
    chunk = run(w, select(schema.chunks).order_by("last_seq"))[1]
    taken = columns.unpack(chunk.data)
    next(item for item in taken if hasattr(item.observation, "rps")).observation.rps = 1.0
    return update(schema.chunks).filter_by(last_seq=chunk.last_seq).values(data=chunk_of(taken))


def event_at(version):
    return update(events).filter_by(version=version).values(payload="{}")


def moved_cut(w):
    """As if to hide a period from replay, with the seal worked out again."""
    at = kept(w)
    later = run(w, select(events).filter_by(type="Checkpointed").where(events.c.version > at.samples_version))[0]
    moved = at._replace(samples_version=later.version, samples_from=later.at)
    with reading(w.database) as reader:
        seal = moved.seal_over([*reader.baseline(NAME), next(reader.entries(NAME))])
    return update(cuts).values(moved._replace(seal=seal)._asdict())


def first_chunk(w):
    return schema.chunks.c.last_seq == rows(w, "SELECT min(last_seq) AS n FROM chunks")[0].n


TAMPERING = {
    "a sample": (changed_sample, "inputs_changed"),
    "the first chunk deleted": (lambda w: delete(schema.chunks).where(first_chunk(w)), "inputs_missing"),
    "a chunk's bytes": (lambda w: update(schema.chunks).where(first_chunk(w)).values(data=b"\x02x"), "damaged"),
    "a chunk's time": (lambda w: update(schema.chunks).where(first_chunk(w)).values(first_at=2e9), "damaged"),
    "the first event": (lambda w: event_at(kept(w).events_version), "cut_changed"),
    "an event that has no samples": (lambda w: event_at(kept(w).events_version + 1), "chain_broken"),
    "the first event deleted": (lambda w: delete(events).filter_by(version=kept(w).events_version), "event_missing"),
    "a baseline event": (lambda w: update(baseline).filter_by(type="PodsChanged").values(payload="{}"), "cut_changed"),
    "the baseline events deleted": (lambda w: delete(baseline), "cut_changed"),
    "the cut deleted": (lambda w: delete(cuts), "inputs_missing"),
    "the cut's time": (lambda w: update(cuts).values(events_from=START), "cut_changed"),
    "the cut moved": (moved_cut, "cut_changed"),
    "the state at the cut": (
        lambda w: (
            update(schema.checkpoints)
            .filter_by(version=kept(w).samples_version)
            .values(state=packing.compress(w.stream.snapshot()))
        ),
        "checkpoint_changed",
    ),
}


@pytest.mark.parametrize("what", TAMPERING)
def test_tampering_is_still_found_after_a_cut(small_log, what):
    statement, kind = TAMPERING[what]
    cut(small_log, samples=310, events=130)

    run(small_log, statement(small_log))

    assert [difference.kind for difference in small_log.replay().differences] == [kind]


@pytest.mark.parametrize("what", [None, "a sample", "a late event", "a late state", "a late chunk"])
def test_a_replay_on_all_cores_reports_what_one_on_one_core_does(small_log, monkeypatch, what):
    w, checkpoints, chunks, agreed = small_log, schema.checkpoints, schema.chunks, []
    cut(w, samples=70)
    late = run(w, select(checkpoints).order_by("version"))[-3].version
    if what:
        changes = {
            "a sample": changed_sample(w),
            "a late event": event_at(late - 1),
            "a late state": update(checkpoints).filter_by(version=late).values(state=packing.compress(b"x")),
            "a late chunk": delete(chunks).where(chunks.c.last_at.between(START + 300, START + 400)),
        }
        run(w, changes[what])
    alone, agreeing = w.replay(), parallel.Workers.agreeing
    monkeypatch.setattr(parallel, "SEGMENT_INPUTS", 30)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1})
    monkeypatch.setattr(parallel.threading, "active_count", lambda: 1)
    monkeypatch.setattr(parallel.Workers, "agreeing", lambda *given: agreed.extend(agreeing(*given)) or agreed)

    report = w.replay()

    assert (report.differences, report.mismatches) == (alone.differences, bool(what))
    assert what or (report, len(agreed)) == (alone, 7)
    assert bool(agreed) == (what != "a sample")


def test_a_replay_on_all_cores_reads_only_a_few_segments_ahead(small_log, monkeypatch):
    cut(small_log)
    read, segments = [], parallel._segments
    monkeypatch.setattr(parallel, "SEGMENT_INPUTS", 30)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1})
    monkeypatch.setattr(parallel.threading, "active_count", lambda: 1)
    monkeypatch.setattr(parallel, "_segments", lambda *given: (read.append(1) or each for each in segments(*given)))

    with reading(small_log.database) as reader, closing(parallel.Workers()) as workers:
        agreeing = workers.agreeing(reader, stream.Stream(NAME), "")
        ahead = [len(read) - done for done, _ in enumerate(agreeing, 1)]

    assert (len(ahead), max(ahead)) == (8, 4)


def test_a_later_cut_does_not_vouch_for_what_was_changed(small_log):
    w = small_log
    cut(w, samples=190, events=130)
    run(w, update(baseline).values(at=1.0))

    cut(w, samples=310, events=130)
    assert [difference.kind for difference in w.replay().differences] == ["cut_changed"]

    cut(w, samples=310, events=250)
    assert (count(w, "standing"), [row.kind for row in run(w, select(schema.notices))]) == (0, ["chain_broken"])
    sound(w)


def test_compactors_race_each_other_a_decider_and_a_reader(world, blank_url):
    w, done = world(url=blank_url), threading.Event()
    settle(w)

    def compacting():
        moved = 0
        while not done.wait(0.005):
            moved += compact(w.database, Ages(100, 200), w.now).repacked_inputs
        return moved

    def replaying():
        found = []
        while not done.wait(0.05):
            with reading(w.database) as reader:
                found += replay(reader).differences
        return found

    with ThreadPoolExecutor() as threads:
        compactors, reader = [threads.submit(compacting) for _ in range(2)], threads.submit(replaying)
        try:
            for turn in range(70):
                w.run(10, 10 + turn % 7 * 15)
                w.commit() if turn % 2 else settle(w)
                if turn % 10 == 9:
                    w.restart()
        finally:
            done.set()

    moved = sum(each.result() for each in compactors)
    assert moved + cut(w, samples=600, events=500).repacked_inputs == w.stream.seq
    assert (moved > 0, reader.result(), count(w, "events WHERE type = 'Faulted'")) == (True, [], 0)
    assert 100 <= sound(w).inputs < 250


def test_a_compactor_that_is_overtaken_writes_nothing(log):
    settle(log)
    before, others = inputs(log), []

    def let_another_go_first():
        others.append(others or compact(log.database, Ages(), log.now))

    assert compact(log.database, Ages(), log.now, pause=let_another_go_first).repacked_inputs == 0
    assert inputs(log) == before


async def test_the_role_compacts_by_its_clock_and_beats_meanwhile(small_log):
    settle(small_log)
    beats = []
    role = Compactor(small_log.database, Ages(30, 30), lambda: small_log.now)
    task = asyncio.create_task(role.run(lambda: beats.append(1)))

    async with asyncio.timeout(60):
        while kept(small_log).events_from < START + 400 and not task.done():
            await asyncio.sleep(0.05)
    assert beats and not task.done()
    await cancel(task)

    assert count(small_log, "inputs") == 0
    sound(small_log)


def test_a_pass_rests_four_times_as_long_as_it_has_worked(monkeypatch):
    cpu_times, waits = iter([5.0, 5.1, 5.1, 5.1, 5.1]), []
    monkeypatch.setattr(compactor, "time", SimpleNamespace(thread_time=lambda: next(cpu_times)))
    pauses = compactor._Pauses(SimpleNamespace(wait=waits.append))

    for _ in range(3):
        pauses.pause()

    assert waits == pytest.approx([0.002, 0.4, 0.002])


@pytest.mark.parametrize(("late_s", "is_cut"), [(20, False), (40, True)])
def test_the_role_leaves_a_cut_until_it_is_a_tenth_of_the_age_late(small_log, late_s, is_cut):
    settle(small_log)
    (first,) = run(small_log, select(events.c.at).filter_by(type="Checkpointed").order_by("version").limit(1))

    done = compact(small_log.database, Ages(300, 300), first.at + 300 + late_s, patience=50)

    assert bool(done.dropped_events) == is_cut

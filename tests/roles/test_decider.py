import asyncio
import time
from contextlib import nullcontext
from functools import partial

import pytest
from prometheus_client import REGISTRY

from tests.support.live import eventually
from tests.support.roles import NAME, start
from tidebook.consumers.decider import decider, gauges, pace
from tidebook.consumers.decider.decider import Decider
from tidebook.consumers.decider.partition import Partition
from tidebook.consumers.role import cancel
from tidebook.domain.autoscaler.setting_keys import parse
from tidebook.domain.observations import Declaration, Sample
from tidebook.infra.bus import wire
from tidebook.infra.bus.base import OWN_KEY, partition_of
from tidebook.infra.bus.memory import MemoryBus, MemoryMember
from tidebook.infra.store.database import Database
from tidebook.infra.store.reader import reading
from tidebook.infra.store.writer import Writer


@pytest.fixture
def database(tmp_path):
    made = Database(str(tmp_path / "log.db"))
    yield made
    made.close()


def declare(bus, name):
    bus.deliver(list(wire.pack([Declaration(workload=name, at=time.time(), settings=parse({}))], bus.partitions)))


def read(database, what):
    with reading(database) as reader:
        return getattr(reader, what)()


async def test_a_partition_with_no_inputs_still_shows_that_it_is_kept(database, stack, monkeypatch):
    monkeypatch.setattr(decider, "SIGN_OF_LIFE_S", 0)
    monkeypatch.setattr(decider, "OWNERSHIP_CHECK_S", 0)
    bus = MemoryBus(time.time, 1)
    declare(bus, NAME)

    await start(stack, Decider(Writer(database), partial(reading, database), bus, time.time, "me", lambda _: None).run)

    await eventually(lambda: read(database, "heads")[0].commits >= 10)


async def test_a_partition_decides_while_the_next_is_still_being_recovered(database, stack):
    class Slow(Writer):
        def claim(self, partition, owner):
            if partition == 1:
                seen.append([status.workload for status in read(database, "statuses")])
            return super().claim(partition, owner)

    seen, bus = [], MemoryBus(time.time, 2)
    name = next(name for name in ("a/a", "a/b", "a/c", "a/d") if partition_of(name, 2) == 0)
    declare(bus, name)

    await start(stack, Decider(Slow(database), partial(reading, database), bus, time.time, "me", lambda _: None).run)

    assert seen == [[name]]


async def test_the_metrics_show_a_silent_source_and_the_age_of_a_backlog(database, stack):
    class Backlogged(MemoryMember):
        def current_as_of(self, partition):
            # As on Kafka, where a reader that is far behind cannot tell.
            return 0.0 if behind else super().current_as_of(partition)

        def next_deferred(self):
            return None if behind else super().next_deferred()

    class Bus(MemoryBus):
        def join(self, group, topics):
            return nullcontext(Backlogged(self, topics, {}))

    def silent():
        return f'in_doubt{{cause="silent_source",workload="{NAME}"}} 1' in b"".join(gauges.WORKLOADS.slices()).decode()

    behind, bus, problems = False, Bus(time.time, 1), []
    settings = parse({"allow-zero-initial-scale": "true", "initial-scale": "0", "stale-after": "2s"})
    bus.deliver(
        list(wire.pack([Declaration(workload=NAME, at=time.time(), settings=settings, executor="external")], 1))
    )
    role = Decider(Writer(database), partial(reading, database), bus, time.time, "me", lambda _: None).run
    stack.push_async_callback(cancel, asyncio.create_task(role(lambda problem="": problems.append(problem))))
    await eventually(silent)

    behind, bus.clock = True, lambda: time.time() - 30
    bus.deliver(list(wire.pack([Sample(workload=NAME, at=bus.clock(), source="exporter", concurrency=0)], 1)))

    await eventually(lambda: "behind its inputs" in problems[-1])
    assert 30 <= REGISTRY.get_sample_value("tidebook_lag_seconds", {"partition": "0"}) < 40


@pytest.mark.parametrize(("key", "expected"), [(OWN_KEY, "60 s ahead of its own"), (NAME, "")])
async def test_only_a_wrong_clock_of_tidebooks_own_makes_the_decider_unready(database, stack, key, expected):
    bus = MemoryBus(time.time, 1)
    declare(bus, NAME)
    role, problems = Decider(Writer(database), partial(reading, database), bus, time.time, "me", lambda _: None).run, []
    stack.push_async_callback(cancel, asyncio.create_task(role(lambda problem="": problems.append(problem))))
    await eventually(lambda: problems)

    bus.clock = lambda: time.time() + 60
    (message,) = wire.pack([Sample(workload=NAME, at=bus.clock(), source="exporter", concurrency=1)], 1)
    bus.deliver([message._replace(key=key)])
    bus.clock = time.time

    await eventually(lambda: read(database, "count_dead_letters"))
    problems.clear()
    assert (await eventually(lambda: problems))[-1][-21:] == expected


async def test_a_stop_in_the_middle_of_a_commit_still_counts_as_clean(database, stack):
    class Stopping(Writer):
        def commit(self, commits):
            heads = super().commit(commits)
            loop.call_soon_threadsafe(running.cancel)
            return heads

    bus = MemoryBus(time.time, 1)
    declare(bus, NAME)
    loop, role = (
        asyncio.get_running_loop(),
        Decider(Stopping(database), partial(reading, database), bus, time.time, "me", lambda _: None),
    )
    running = asyncio.create_task(role.run(lambda problem="": None))
    await asyncio.wait([running])

    await start(
        stack,
        Decider(Writer(database), partial(reading, database), bus, lambda: time.time() + 3, "me", lambda _: None).run,
    )

    assert [gap.cause for gap in await eventually(lambda: read(database, "gaps"))] == ["stopped"]


async def test_a_flood_of_declarations_is_neither_a_stall_nor_a_gap(database, stack, monkeypatch):
    take, spent_s, beats = Partition.take, [0.0], []

    def slowly(*arguments):
        spent_s[0] += 1
        take(*arguments)

    def clock():
        return time.time() + spent_s[0]

    monkeypatch.setattr(Partition, "take", slowly)
    bus = MemoryBus(clock, 1)
    for number in range(30):
        declare(bus, f"many/w{number}")
    role = Decider(Writer(database), partial(reading, database), bus, clock, "me", lambda _: None).run

    stack.push_async_callback(cancel, asyncio.create_task(role(lambda problem="": beats.append(spent_s[0]))))

    await eventually(lambda: beats.count(30) > 2)
    assert (len(read(database, "statuses")), read(database, "gaps")) == (30, [])
    assert set(beats) >= set(range(1, 31))


async def test_no_order_is_repeated_while_its_result_may_wait_behind_a_flood(database, stack, monkeypatch):
    take, spent_s, repeats = Partition.take, [0.0], []

    def slowly(*arguments):
        spent_s[0] += 0.5
        take(*arguments)

    def clock():
        return time.time() + spent_s[0]

    def note_repeats(commits):
        repeats.extend(each.at for commit in commits for each in commit.changes.entries if each.type == "CommandIssued")

    monkeypatch.setattr(Partition, "take", slowly)
    bus = MemoryBus(clock, 1)
    for number in range(40):
        declaration = Declaration(workload=f"many/w{number}", at=clock(), settings=parse({}), executor="external")
        bus.deliver(list(wire.pack([declaration], 1)))
    role = Decider(Writer(database), partial(reading, database), bus, clock, "me", note_repeats).run
    stack.push_async_callback(cancel, asyncio.create_task(role(lambda problem="": None)))

    await eventually(lambda: spent_s[0] == 20 and len(read(database, "statuses")) == 40)
    assert repeats == [] or min(repeats) > read(database, "statuses")[0].phase_since + 20

    # No result has come after all.
    spent_s[0] += 6
    await eventually(lambda: len(repeats) >= 40)


async def test_the_more_inputs_come_the_fewer_turns_and_the_more_commits_there_are(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(pace, "_loop_time", lambda: now[0])

    def pace_at(rate):
        paced, turns, ends_at = pace.Pace(0.5), 0, now[0] + 15
        while now[0] < ends_at:
            waited_s = max(0.001, paced.early_s)
            now[0] += waited_s
            paced.count(round(rate * waited_s))
            paced.note_turn()
            turns += now[0] > ends_at - 10
        return round(turns / 10), round(paced.commit_s, 2)

    assert list(map(pace_at, [100, 2000, 5000, 50_000])) == [(50, 0.5), (50, 0.5), (20, 0.45), (10, 0.35)]


async def test_samples_that_trickle_in_share_their_turns(database, stack):
    bus, turns = MemoryBus(time.time, 1), []
    declare(bus, NAME)
    role = Decider(Writer(database), partial(reading, database), bus, time.time, "me", lambda _: None).run
    stack.push_async_callback(cancel, asyncio.create_task(role(lambda problem="": turns.append(problem))))
    await eventually(lambda: turns)
    began_at, turns_before = time.monotonic(), len(turns)

    for number in range(400):
        sample = Sample(workload=NAME, at=time.time(), source=f"s{number % 100}", concurrency=0.0)
        bus.deliver(list(wire.pack([sample], 1)))
        await asyncio.sleep(0.001)

    # Half a second's worth may come at once, and timers and commits add a few.
    assert len(turns) - turns_before < 70 * (time.monotonic() - began_at + 0.5)

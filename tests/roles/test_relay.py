"""The way of a commit to the topics, and to the executor in the same process."""

import asyncio
import time
from types import SimpleNamespace

import pytest
from msgspec import json

from tests.domain.test_fencing import command
from tests.support.live import eventually
from tests.support.roles import NAME, MemoryPlatform, Reports, start
from tidebook.consumers import executor, relay
from tidebook.consumers.executor import Executor
from tidebook.consumers.relay import Relay
from tidebook.consumers.role import cancel
from tidebook.domain.chain import StoredEvent
from tidebook.domain.commands import Dismiss, Probe
from tidebook.infra.bus import wire
from tidebook.infra.bus.base import COMMANDS, EVENTS, Outgoing
from tidebook.infra.bus.memory import MemoryBus
from tidebook.infra.store.database import Database
from tidebook.infra.store.outbox import Outbox
from tidebook.infra.store.rows import Changes, Commit
from tidebook.infra.store.writer import Writer


class CountingOutbox(Outbox):
    read_back = 0

    def pending(self, partitions):
        pending = super().pending(partitions)
        self.read_back += len(pending)
        return pending


@pytest.fixture
async def log(stack, tmp_path, monkeypatch):
    """A running relay, which has published one event from the log. Each event stands for a command."""
    monkeypatch.setattr(relay, "READ_S", 600)
    database = Database(str(tmp_path / "log.db"))
    stack.callback(database.close)
    database.upgrade()
    writer = Writer(database)
    writer.open_partitions(1)
    head = writer.claim(0, "me")
    bus = MemoryBus(time.time, 1)
    offered = []

    def store():
        nonlocal head
        version = head.position + 1
        entry = StoredEvent(NAME, version, 1.0, version, "ProbeRequested", 1, "{}", f"hash-{version}")
        commit = Commit(head, 1.0, b"", Changes(entries=[entry]))
        head = writer.commit([commit])[0]
        return [commit]

    async def published(last):
        await eventually(lambda: any(b'"hash-%d"' % last in record.value for record in bus.logs[EVENTS, 0].records))
        commands = [wire.unpack_command(record.value).version for record in bus.logs[COMMANDS, 0].records]
        events = [int(json.decode(record.value)["sequence"]) for record in bus.logs[EVENTS, 0].records]
        assert commands == events
        return events

    outbox = CountingOutbox(database)
    running = Relay(outbox, bus, lambda partition, command: not offered.append(command.version))
    store()
    task = await start(stack, running.run)
    return SimpleNamespace(
        relay=running, task=task, bus=bus, outbox=outbox, store=store, published=published, offered=offered
    )


async def test_what_is_handed_over_is_offered_at_once_and_published_without_being_read_back(log):
    log.relay.take(log.store())
    log.relay.take(log.store())

    assert log.offered == [2, 3]
    assert await log.published(3) == [1, 2, 3]
    assert log.outbox.read_back == 1


async def test_a_commit_that_was_not_handed_over_is_not_overtaken(log):
    log.store()
    log.relay.take(log.store())

    assert await log.published(3) == [1, 2, 3]


async def test_a_commit_that_a_read_found_first_is_published_once(log):
    second, third = log.store(), log.store()
    log.relay.take(third)
    await log.published(3)

    log.relay.take(second + log.store())

    assert await log.published(4) == [1, 2, 3, 4]


async def test_after_a_clean_stop_nothing_is_left_to_repeat(log):
    log.relay.take(log.store())
    await log.published(2)

    await cancel(log.task)

    assert log.outbox.pending({0}) == []
    assert not log.relay.publishes(0)


async def test_what_is_too_much_to_hold_is_left_to_the_log(log, monkeypatch):
    monkeypatch.setattr(relay, "MAX_IN_HAND", 2)
    for _ in range(4):
        log.relay.take(log.store())

    assert await log.published(5) == [1, 2, 3, 4, 5]
    assert log.outbox.read_back == 5


@pytest.fixture
async def beside(stack):
    """A running executor, and a way to send it commands on the bus."""
    bus, reports, platform = MemoryBus(time.time, 1), Reports(), MemoryPlatform()
    running = Executor(platform, bus, reports, time.time)
    await start(stack, running.run)

    async def send(*commands):
        await bus.send([Outgoing(COMMANDS, 0, NAME, wire.encode(each)) for each in commands])
        await eventually(
            lambda: bus._committed["executor"].get(0, {}).get(COMMANDS, [0])[0] == bus.logs[COMMANDS, 0].end
        )
        await eventually(lambda: not running._writes)

    return SimpleNamespace(executor=running, reports=reports, send=send)


def results(reports):
    return [(report.fence.version, report.outcome) for report in reports]


async def test_the_copy_of_an_early_command_and_those_that_it_overtook_are_passed_over(beside):
    assert beside.executor.offer(0, command(1, 9, 3))
    await eventually(lambda: beside.reports)

    await beside.send(command(1, 7, 70))
    await beside.send(command(1, 9, 3))
    await beside.send(command(1, 10, 4))

    assert results(beside.reports) == [(9, "applied"), (10, "applied")]


async def test_a_restored_log_hears_that_it_is_stale_even_if_a_copy_never_came(beside, monkeypatch):
    monkeypatch.setattr(executor, "AWAIT_COPY_S", 0)
    beside.executor.offer(0, command(1, 9, 3))
    await eventually(lambda: not beside.executor._early)

    await beside.send(command(1, 7, 70))

    assert results(beside.reports) == [(9, "applied"), (7, "stale")]


async def test_an_order_for_a_pod_is_carried_out_once_and_overtakes_no_other(beside):
    taken = []
    beside.executor._pod_orders.take = taken.append
    first, second = (Dismiss(workload=NAME, at=0, version=number, pod="p", action="retire") for number in (1, 2))

    beside.executor.offer(0, second)
    await beside.send(first, second)

    assert taken == [second, first]


async def test_a_command_for_another_process_or_role_is_left_to_the_bus(beside):
    stopped = Executor(MemoryPlatform(), MemoryBus(time.time), beside.reports, time.time)

    assert not beside.executor.offer(1, command(1, 9, 3))
    assert not beside.executor.offer(0, Probe(workload=NAME, at=0, version=1))
    assert not stopped.offer(0, command(1, 9, 3))
    await asyncio.sleep(0)
    assert beside.reports == []

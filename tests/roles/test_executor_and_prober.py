import asyncio
import time
from functools import partial

import pytest
from aiohttp import web
from msgspec.structs import replace
from prometheus_client import REGISTRY

from tests.domain.test_fencing import command
from tests.support.live import eventually
from tests.support.roles import NAME, MemoryPlatform, Reports, start
from tidebook.consumers import executor, prober
from tidebook.consumers.executor import Executor
from tidebook.consumers.prober import Prober
from tidebook.domain.commands import Probe
from tidebook.infra.bus import wire
from tidebook.infra.bus.base import COMMANDS, Outgoing
from tidebook.infra.bus.memory import MemoryBus
from tidebook.infra.platform.workloads import MetricSource


@pytest.fixture
def run(stack, monkeypatch):
    """Starts a role, and returns a function that sends it commands, and its reports."""
    monkeypatch.setattr(executor, "FIRST_RETRY_S", 0.001)
    monkeypatch.setattr(prober, "PERIOD_S", 0.01)

    async def begin(role, platform):
        bus, reports = MemoryBus(time.time), Reports()
        await start(stack, role(platform, bus, reports, time.time).run)
        return lambda *commands: bus.send([Outgoing(COMMANDS, 0, NAME, wire.encode(c)) for c in commands]), reports

    return begin


async def test_only_the_newest_command_is_applied_and_a_late_one_is_reported_as_stale(run):
    platform = MemoryPlatform()
    send, reports = await run(Executor, platform)

    await send(command(1, 5, 50), "not a command", command(1, 9, 3), command(1, 7, 70))
    await eventually(lambda: reports)
    await send(command(1, 8, 80))
    await eventually(lambda: len(reports) == 2)

    assert platform.inventory.workloads[NAME].target.replicas == 3
    assert [(report.fence, report.outcome) for report in reports] == [((1, 9), "applied"), ((1, 8), "stale")]
    assert (reports[1].found, reports[1].replicas) == ((1, 9), 3)


async def test_a_raise_does_not_wait_in_line_behind_an_earlier_command_for_its_target(run):
    class Limited(MemoryPlatform):
        async def turn(self, urgent):
            waited.append(urgent)
            if not urgent:
                await asyncio.Future()

    waited = []
    send, reports = await run(Executor, Limited(replicas=0))
    await send(command(1, 5, 0))
    await eventually(lambda: waited)

    await send(command(1, 6, 1))

    assert [report.fence for report in await eventually(lambda: reports)] == [(1, 6)]


async def test_commands_that_only_repeat_go_two_at_a_time_and_hold_up_no_change(run):
    class Slow(MemoryPlatform):
        async def apply(self, command):
            asked.append((command.workload, command.replicas))
            await asyncio.Future()

    asked, platform = [], Slow(replicas=3)
    names = [f"shop/{letter}" for letter in "abcd"]
    platform.inventory.workloads |= dict.fromkeys(names, platform.inventory.workloads[NAME])
    send, _ = await run(Executor, platform)

    await send(*(replace(command(1, 5, 3), workload=name) for name in names))
    await eventually(lambda: len(asked) >= 2)
    await send(replace(command(1, 6, 2), workload="shop/d"))

    await eventually(lambda: ("shop/d", 2) in asked)
    assert asked == [("shop/a", 3), ("shop/b", 3), ("shop/d", 2)]


async def test_a_failed_write_is_reported_once_and_tried_until_it_works(run):
    class Flaky(MemoryPlatform):
        failures = 4

        async def apply(self, command):
            self.failures -= 1
            if self.failures >= 0:
                raise OSError("the disk is full")
            return await super().apply(command)

    platform, failed = Flaky(), partial(REGISTRY.get_sample_value, "tidebook_commands_total", {"outcome": "failed"})
    failed_before = failed() or 0
    send, reports = await run(Executor, platform)
    await send(command(1, 5, 4))
    await eventually(lambda: platform.inventory.workloads[NAME].target.replicas == 4)

    assert [(report.outcome, report.detail) for report in reports] == [("failed", "the disk is full"), ("applied", "")]
    assert failed() - failed_before == 4


async def test_the_probe_is_retried_in_the_background_until_the_gateway_answers(run, serve):
    asked = []

    async def entrance(request):
        asked.append((request.path, request.headers["K-Network-Probe"], request.headers["User-Agent"]))
        return web.Response(text="activator" if len(asked) > 3 else "queue")

    send, reports = await run(Prober, MemoryPlatform(service_address=await serve(entrance)).inventory)
    await send(Probe(workload=NAME, at=0, version=7), Probe(workload=NAME, at=0, version=8))
    await eventually(lambda: reports)
    await asyncio.sleep(0.05)

    assert [(report.version, report.ok) for report in reports] == [(8, True)]
    assert asked == [("/healthz", "activator", "Knative-Autoscaling-Probe")] * 4


async def test_the_prober_gives_up_and_says_why(run, monkeypatch):
    monkeypatch.setattr(prober, "GIVE_UP_S", 0.05)
    send, reports = await run(Prober, MemoryPlatform().inventory)

    await send(Probe(workload=NAME, at=0, version=7))
    await eventually(lambda: reports)

    assert (reports[0].ok, reports[0].detail) == (False, "the workload has no address to probe")


async def test_no_probe_is_sent_to_a_server_that_would_count_it_as_load(run, serve):
    async def entrance(request):
        through_gateway.append(platform.inventory.workloads[NAME].proxying)
        return web.Response(text="activator")

    through_gateway, source = [], MetricSource(format="prometheus", concurrency=("load",))
    platform = MemoryPlatform(service_address=await serve(entrance), metrics=source, proxying=False)
    send, reports = await run(Prober, platform.inventory)
    await send(Probe(workload=NAME, at=0, version=7))
    await asyncio.sleep(0.1)
    platform.change(proxying=True)

    assert ((await eventually(lambda: reports))[0].ok, through_gateway) == (True, [True])

"""How the samples of a gateway with no bus reach one, and what the collector makes of a gateway's silence."""

import io
import socket
import time
from contextlib import AsyncExitStack
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web

from tests.support.roles import NAME, MemoryPlatform, Reports, start
from tidebook.consumers.collector import client as client_module
from tidebook.consumers.collector import silence
from tidebook.consumers.collector.client import BatchRefused, CollectorClient
from tidebook.consumers.collector.protocol import MAX_BATCH_BYTES, PATH, authorization
from tidebook.consumers.collector.server import Collector
from tidebook.consumers.collector.silence import SilentGateways
from tidebook.consumers.reporter import Reporter
from tidebook.domain.errors import BadInput
from tidebook.domain.observations import Sample
from tidebook.infra.bus import wire
from tidebook.infra.bus.base import PROBES, SCRAPES
from tidebook.infra.bus.memory import MemoryBus
from tidebook.infra.kubernetes.peers import GatewayPod
from tidebook.infra.runtime.outage import Unavailable


def sample(at, **fields):
    return Sample(**{"workload": NAME, "at": at, "source": "gateway-a", "gateway": True, "concurrency": 1.0} | fields)


def listening(stack):
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    return listener, listener.getsockname()[1]


@pytest.fixture
async def ends(stack, tmp_path):
    """A gateway's reporter, and a collector that `serve` starts."""
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    for file in ours, theirs:
        file.write_text("a secret of some length\n")
    listener, port = listening(stack)
    bus = MemoryBus(time.time, partitions=1)
    silent = SilentGateways(list, MemoryPlatform().inventory, Reports(), time.time)
    client = CollectorClient(f"127.0.0.1:{port}", ours)
    stack.push_async_callback(silent.aclose)
    stack.push_async_callback(client.aclose)

    def on_bus(topic=SCRAPES):
        return [item for record in bus.logs[topic, 0].records for item in wire.unpack(topic, record.value)]

    async def serve(within=stack):
        await start(within, Collector(bus, silent, theirs, listener).run)

    return SimpleNamespace(reporter=Reporter(client), serve=serve, on_bus=on_bus, bus=bus, secret=ours, port=port)


async def test_samples_reach_the_bus_over_one_connection_and_an_urgent_one_also_goes_ahead(ends, monkeypatch):
    callers, take = set(), Collector._take

    async def noting_the_caller(self, request):
        callers.add(request.transport.get_extra_info("peername"))
        return await take(self, request)

    monkeypatch.setattr(Collector, "_take", noting_the_caller)
    await ends.serve()

    for at in 1.0, 2.0, 3.0:
        ends.reporter.report(sample(at), urgent=at == 3)
        await ends.reporter.flush()

    assert ends.on_bus() == [sample(1.0), sample(2.0), sample(3.0)]
    assert (ends.on_bus(PROBES), len(callers)) == ([sample(3.0)], 1)


async def test_samples_are_kept_while_the_collector_restarts_or_its_bus_is_away(ends, monkeypatch):
    monkeypatch.setattr(client_module, "TIMEOUT_S", 1)

    async def away(_):
        raise Unavailable("Kafka", "no broker answers")

    async with AsyncExitStack() as first_life:
        await ends.serve(first_life)
        await ends.reporter.flush()
        ends.reporter.report(sample(1.0))
        with monkeypatch.context() as patched, pytest.raises(Unavailable, match="no broker answers"):
            patched.setattr(ends.bus, "send", away)
            await ends.reporter.flush()
    ends.reporter.report(sample(2.0))
    with pytest.raises(Unavailable, match=f"The collector at 127.0.0.1:{ends.port}"):
        await ends.reporter.flush()

    await ends.serve()
    await ends.reporter.flush()

    assert ends.on_bus() == [sample(1.0), sample(2.0)]


async def test_a_wrong_secret_gets_nothing_in_and_the_right_one_needs_no_restart(ends):
    await ends.serve()
    right = ends.secret.read_text()
    ends.secret.write_text("another secret of some length")
    ends.reporter.report(sample(1.0))

    with pytest.raises(Unavailable, match=r"401.*the same --gateway-secret"):
        await ends.reporter.flush()
    assert ends.on_bus() == []

    ends.secret.write_text(right)
    await ends.reporter.flush()
    assert ends.on_bus() == [sample(1.0)]


@pytest.mark.parametrize("text", [None, "", "short", "x" * 2000])
async def test_an_unusable_secret_is_refused_at_the_start(tmp_path, text):
    if text is not None:
        (tmp_path / "secret").write_text(text)

    with pytest.raises(BadInput, match="gateways' secret"):
        CollectorClient("127.0.0.1:1", tmp_path / "secret")


@pytest.mark.parametrize("fields", [{"gateway": False}, {"signal": "lag", "value": 0.0}, {"concurrency": -1.0}])
async def test_what_no_gateway_would_send_is_refused_and_blocks_no_later_sample(ends, fields):
    await ends.serve()

    ends.reporter.report(sample(1.0, **fields))
    with pytest.raises(BatchRefused):
        await ends.reporter.flush()
    ends.reporter.report(sample(2.0))
    await ends.reporter.flush()

    assert ends.on_bus() == [sample(2.0)]


async def test_a_batch_has_a_limit(ends):
    await ends.serve()
    body = io.BytesIO(b" " * (MAX_BATCH_BYTES + 1))

    async with aiohttp.ClientSession(headers={"Authorization": authorization(ends.secret)}) as session:
        answer = await session.post(f"http://127.0.0.1:{ends.port}{PATH}", data=body)

    assert answer.status == 413


@pytest.fixture
async def watched(stack, serve_app):
    """One gateway, whose roles a test sets. With None for them, its Tidebook does not answer."""
    made = SimpleNamespace(roles={"gateway": "ok", "reports": "ok"}, platform=MemoryPlatform(hosts=("cart.shop",)))

    async def ready(_):
        return web.json_response({"roles": made.roles})

    made.proxy, http_port = listening(stack)
    pod = GatewayPod("127.0.0.1", http_port, await serve_app(ready), ready=False)
    reports = Reports()
    silent = SilentGateways(lambda: [pod], made.platform.inventory, reports, time.time)
    stack.push_async_callback(silent.aclose)

    async def holds():
        reports.clear()
        await silent.check()
        assert all(each.partial and each.gateway for each in reports)
        return [each.workload for each in reports]

    made.holds = holds
    return made


@pytest.fixture
def serve_app(stack):
    async def serve(handler):
        listener, port = listening(stack)
        runner = web.ServerRunner(web.Server(handler))
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listener).start()
        return port

    return serve


async def test_a_gateway_that_is_cut_off_holds_the_workloads_that_are_awake_until_it_is_back(watched, monkeypatch):
    monkeypatch.setattr(silence, "CARRIED_S", -1)
    assert await watched.holds() == []

    watched.roles["reports"] = "failing"
    assert await watched.holds() == [NAME]
    watched.platform.change(target=None)
    assert await watched.holds() == []

    watched.platform.inventory.update(NAME, MemoryPlatform(hosts=("cart.shop",)).inventory.workloads[NAME])
    watched.roles["reports"] = "ok"
    assert await watched.holds() == []


async def test_load_that_nobody_counted_holds_them_for_a_window_more(watched, monkeypatch):
    now = 0
    monkeypatch.setattr(silence, "monotonic", lambda: now)
    working, watched.roles = watched.roles, None
    await watched.holds()
    now = 10
    assert await watched.holds() == [NAME]

    watched.roles = working
    now = 69
    assert await watched.holds() == [NAME]
    now = 71
    assert await watched.holds() == []


async def test_a_gateway_that_takes_no_connections_holds_nothing(watched):
    watched.roles = None
    watched.proxy.close()

    assert await watched.holds() == []

"""What becomes of a request that one gateway passes to another, on either proxy."""

import asyncio
import socket

import pytest
from aiohttp import web

from tests.support.gateway import CLOSE, END, SWITCHING, WEBSOCKET, Rig, head
from tests.support.haproxy import HAProxyRig, Sidecar
from tests.support.live import eventually
from tests.support.roles import NAME
from tidebook.consumers import fallback_activator
from tidebook.consumers.gateway.builtin import BuiltinProxy
from tidebook.infra.platform import callers
from tidebook.infra.platform.callers import Callers

pytestmark = pytest.mark.slow


class BuiltinRig(Rig):
    async def open_proxy(self):
        listener, peers = (self.stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2))
        self.port = listener.getsockname()[1]
        return BuiltinProxy(listener, peer_listener=peers)


class Pair:
    """`first` passes the workload's requests to `second`, which admits them. Each has its own view of the platform."""

    def __init__(self, rigs):
        self.rigs = rigs

    async def start(self, pods=1, handler=None):
        for rig in self.rigs:
            await rig.start({"container-concurrency": "1"}, pods=0)
        addresses = [rig.gateway.proxy.peer_address for rig in self.rigs]
        for rig in self.rigs:
            rig.platform.gateways = lambda _: addresses
        agreements = [rig.gateway._sharing._agreement for rig in self.rigs]
        await eventually(lambda: all(each.agreed and len(each.members) == 2 for each in agreements))
        self.first, self.second = sorted(self.rigs, key=lambda rig: rig.gateway._sharing._admits(NAME))
        for _ in range(pods):
            await self.second.add_pod(handler)
        await self.first.change(ready=self.second.platform.inventory.workloads[NAME].ready)
        return self.first, self.second


@pytest.fixture
def second_sidecar(_servers):
    return _servers.get("second haproxy") or _servers.setdefault("second haproxy", Sidecar())


@pytest.fixture(params=["builtin", "haproxy"])
def pair(request, stack, serve, quick_reports):
    if request.param == "builtin":
        return Pair([BuiltinRig(stack, serve) for _ in range(2)])
    rigs = [HAProxyRig(stack, serve, request.getfixturevalue(name)) for name in ("sidecar", "second_sidecar")]
    for rig in rigs:
        rig.has_peers = True
    return Pair(rigs)


async def test_both_gateways_requests_are_in_one_queue_and_are_load_once(pair):
    first, second = await pair.start(pods=2)

    requests = first.send(3) + second.send(2)
    await eventually(lambda: second.queue.waiting == 3)
    passing, admitting = await asyncio.gather(first.next_sample(), second.next_sample())

    assert sorted(second.inside) == ["pod-0", "pod-1"]
    assert (passing.concurrency, admitting.concurrency) == (0, pytest.approx(5, rel=0.2))
    second.finish.set()
    assert {status for status, _ in await asyncio.gather(*requests)} == {200}
    assert not any(sample.rps for sample in first.reports)


async def test_a_passed_request_wakes_the_workload_once(pair, monkeypatch):
    monkeypatch.setattr(fallback_activator, "PATIENCE_S", 0.05)
    first, second = await pair.start(pods=0)

    (request,) = first.send(1, "/")
    await eventually(lambda: second.platform.inventory.workloads[NAME].target.replicas == 1)
    await second.add_pod()

    assert await request == (200, "pod-0")
    assert [sum(sample.cold_starts for sample in rig.reports) for rig in (first, second)] == [0, 1]


async def test_the_pod_sees_what_it_would_through_one_gateway(pair):
    async def echo(request):
        return web.json_response(
            [sorted((name.lower(), value) for name, value in request.headers.items()), await request.text()]
        )

    first, second = await pair.start(handler=echo)
    headers = {"X-Forwarded-For": "192.0.2.1", "Tidebook-Route": "shop/other", "Tidebook-Peer-Report": "1"}

    passed, direct = [await rig.get("/", "POST", headers=headers, data="x" * 100_000) for rig in (first, second)]

    assert passed == direct
    assert '"192.0.2.1, 127.0.0.1"' in passed[1] and "tidebook" not in passed[1]


async def test_a_websocket_passes_both_gateways(pair):
    async def echo(reader, writer):
        await reader.readuntil(END)
        writer.write(SWITCHING)
        writer.write(await reader.readexactly(4))
        await reader.read()

    first, second = await pair.start(pods=0)
    await second.add_raw_pod(echo)

    reader, writer = await first.call(head(*WEBSOCKET))
    assert (await reader.readuntil(END)).startswith(b"HTTP/1.1 101 ")
    writer.write(b"ping")
    assert await reader.readexactly(4) == b"ping"
    writer.close()
    await eventually(lambda: not second.queue.in_flight and not first.queue.passed)


async def test_a_caller_that_hangs_up_leaves_the_other_gateways_queue(pair):
    first, second = await pair.start(pods=0)
    _, writer = await first.call(head())
    await eventually(lambda: second.queue.waiting)

    writer.close()

    await eventually(lambda: not second.queue.waiting and not first.queue.passed)


async def test_a_request_waits_for_a_gateway_that_learns_of_its_workload_later(pair):
    first, second = await pair.start()
    workload = second.platform.inventory.workloads[NAME]
    second.platform.inventory.update(NAME, None)
    await second.gateway.proxy.settle()

    (request,) = first.send(1, "/")
    await eventually(lambda: first.queue.passed)
    second.platform.inventory.update(NAME, workload)

    assert await request == (200, "pod-0")


async def test_the_first_gateway_checks_the_caller_and_the_peer_port_serves_only_gateways(pair, stack, monkeypatch):
    monkeypatch.setattr(callers, "WATCH_LAG_S", 0.1)
    first, second = await pair.start()
    allowed = Callers("one")
    allowed.update("127.0.0.2", admitted=True)
    for rig in first, second:
        await rig.change(callers=allowed)
    peer_port = int(second.gateway.proxy.peer_address.rpartition(":")[2])

    async def ask(port, source, *fields):
        reader, writer = await asyncio.open_connection("127.0.0.1", port, local_addr=(source, 0))
        stack.callback(writer.close)
        writer.write(head(CLOSE, *fields))
        return await reader.read()

    shut_out, stranger, asks_for_report = await asyncio.gather(
        ask(first.port, "127.0.0.3", "X-Forwarded-For: 127.0.0.2"),
        ask(peer_port, "127.0.0.2", f"Tidebook-Route: {NAME}"),
        ask(peer_port, "127.0.0.2", "Tidebook-Peer-Report: 1"),
    )
    await second.next_sample()

    assert shut_out.startswith(b"HTTP/1.1 403 ") and shut_out.endswith(b"do not admit the caller 127.0.0.3.\n")
    for answer in stranger, asks_for_report:
        assert answer.startswith(b"HTTP/1.1 403 ") and answer.endswith(b"127.0.0.2 is not known as one.\n")
    assert not any(sample.rps or sample.concurrency for sample in first.reports + second.reports)
    assert (await ask(first.port, "127.0.0.2")).endswith(b"pod-0")

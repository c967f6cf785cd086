"""Every wait for a caller or a pod has a bound, and a slot is held for just as long as the pod works."""

import asyncio
import os
import resource
import socket
import time
from contextlib import suppress

import pytest
from aiohttp import web

from tests.support.gateway import CHUNKED, CLOSE, END, OK, SWITCHING, WEBSOCKET, Rig, call, head, post
from tests.support.live import eventually
from tidebook.app.service.admin import Admin
from tidebook.app.service.health import Health
from tidebook.consumers.gateway import builtin, request_queue
from tidebook.consumers.listener import Listener
from tidebook.infra.http import pods, port, proxy
from tidebook.infra.platform.traffic import PodTraffic
from tidebook.infra.runtime import telemetry

ON_UVLOOP = True
pytestmark = pytest.mark.usefixtures("time_limit")
ONE_AT_A_TIME = {"container-concurrency": "1"}
STALLS = {
    "silent": b"",
    "half a head": b"GET / HTTP/1.1\r\nHo",
    "idle": head(),
    "no body": post("Content-Length: 10"),
    "half a large body": post("Content-Length: 1000000") + b"some",
    "half a chunk": post("Transfer-Encoding: chunked") + b"9\r\nsome",
}


@pytest.fixture
def rig(stack, serve):
    return Rig(stack, serve)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(port, "STALL_S", 0.3)
    monkeypatch.setattr(port, "SWEEP_S", 0.01)


class Site:
    """Reads each body. /endless never stops sending, and /quiet says nothing more until it is told to."""

    def __init__(self):
        self.inside, self.speak = 0, asyncio.Event()

    async def handle(self, request):
        self.inside += 1
        try:
            if request.path == "/socket":
                ws = web.WebSocketResponse()
                await ws.prepare(request)
                await self.speak.wait()
                await ws.send_str("alive")
                return ws
            size = len(await request.content.read())
            if request.path in ("/", "/healthz"):
                return web.Response(text=f"{size} bytes")
            response = web.StreamResponse()
            await response.prepare(request)
            while request.path == "/endless":
                await response.write(bytes(65536))
            await self.speak.wait()
            await response.write(b"alive")
            return response
        finally:
            self.inside -= 1


@pytest.fixture(params=["the gateway", "the other ports"])
async def site(request, impatient, rig, stack):
    site = Site()
    if request.param == "the gateway":
        await rig.start(handler=site.handle)
        site.port, site.has_requests = rig.port, lambda: site.inside or rig.queue.in_flight
    else:
        listening = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        await stack.enter_async_context(Listener(listening, site.handle).serving())
        site.port, site.has_requests = listening.getsockname()[1], lambda: site.inside
    return site


async def trickle(writer, data):
    for byte in data:
        await asyncio.sleep(0.03)
        if not writer.is_closing():
            writer.write(bytes([byte]))


async def test_a_caller_that_makes_no_progress_is_dropped_and_its_slot_is_freed(site, stack):
    unread, _ = await call(stack, site.port, head(line="GET /endless HTTP/1.1"))
    await eventually(lambda: site.inside)
    stalled = [await call(stack, site.port, data) for data in STALLS.values()]
    slow, writer = await call(stack, site.port)
    trickling = asyncio.create_task(trickle(writer, head("A: " + "a" * 5000)))

    for reader, _ in stalled:
        await reader.read()
    with suppress(ConnectionError):
        await slow.read()
    trickling.cancel()

    await eventually(lambda: not site.has_requests())
    with pytest.raises(ConnectionResetError):
        await unread.read()


@pytest.mark.slow
async def test_quiet_streams_and_slow_callers_live_on(site, stack):
    key = "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ=="
    handshake = head(*WEBSOCKET[:2], key, WEBSOCKET[3], line="GET /socket HTTP/1.1")
    quiet = [await call(stack, site.port, data) for data in (head(line="GET /quiet HTTP/1.1"), handshake)]
    upload, writer = await call(stack, site.port, post("Content-Length: 30"))
    download = stack.enter_context(socket.socket())
    download.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    download.connect(("127.0.0.1", site.port))
    download.sendall(head(line="GET /endless HTTP/1.1"))
    download.setblocking(False)

    trickling = asyncio.create_task(trickle(writer, bytes(30)))
    while not trickling.done():
        await asyncio.sleep(0.02)
        assert await asyncio.get_running_loop().sock_recv(download, 4096)

    assert site.inside >= 3
    site.speak.set()
    assert await upload.readuntil(b"30 bytes")
    for reader, _ in quiet:
        assert await reader.readuntil(b"alive")


async def test_a_stalled_request_is_told_why_but_an_upload_may_be_quiet_once_its_answer_streams(rig, impatient):
    async def echo(reader, writer):
        await reader.readuntil(END)
        writer.write(CHUNKED)
        writer.write(await reader.readuntil(END))

    await rig.start(pods=0)
    await rig.add_raw_pod(echo)
    reader, writer = await rig.call(post("Transfer-Encoding: chunked", CLOSE))
    await reader.readuntil(END)
    await asyncio.sleep(0.05)

    answers = await asyncio.gather(*(rig.exchange(STALLS[name]) for name in ("half a head", "no body")))
    writer.write(b"2\r\nhi\r\n0" + END)

    assert [answer[:12] for answer in answers] == [b"HTTP/1.1 408"] * 2
    assert await reader.read() == b"2\r\nhi\r\n0" + END


@pytest.mark.parametrize("length", [10, 1_000_000])
async def test_a_caller_that_never_sends_its_body_takes_no_slot(rig, length):
    await rig.start(ONE_AT_A_TIME, handler=Site().handle)

    reader, _ = await rig.call(post(f"Content-Length: {length}", "Expect: 100-continue"))
    assert await reader.readuntil(END) == b"HTTP/1.1 100 Continue" + END

    assert await rig.get() == (200, "0 bytes")


async def test_pods_that_take_no_connection_are_not_tried_past_the_queue_timeout(rig, monkeypatch):
    # As in earnest, a pod is chosen again sooner than the attempt on the other one ends.
    monkeypatch.setattr(pods, "CONNECT_S", 0.05)
    monkeypatch.setattr(request_queue, "AVOID_S", 0.005)
    await rig.start({"queue-timeout": "100ms"}, pods=0)
    for _ in range(2):
        full = rig.stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
        rig.stack.enter_context(socket.create_connection(full.getsockname()))
        await rig.add_pod(address=f"127.0.0.1:{full.getsockname()[1]}")

    assert await rig.get() == (504, "No pod of shop/cart had room and took the connection within 0.1 s.\n")


@pytest.mark.parametrize("stopping", [False, True], ids=["running", "stopping"])
async def test_past_its_share_of_the_files_the_gateway_makes_callers_wait_and_loses_none(rig, monkeypatch, stopping):
    monkeypatch.setattr(builtin, "FILES_SHARE", 4.5 / resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    await rig.start()

    held = rig.send(12)
    await eventually(lambda: len(rig.inside) == 4)
    await asyncio.sleep(0.1)
    assert len(rig.inside) == 4

    rig.finish.set()
    if stopping:
        await rig.gateway.drain()
    assert await asyncio.gather(*held) == [(200, "pod-0")] * 12


async def test_the_admin_port_answers_when_something_else_has_taken_every_file(stack):
    listening = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    await stack.enter_async_context(Admin(Health(), time.time, None).serving(listening))
    callers, loop = [stack.enter_context(socket.socket()) for _ in range(8)], asyncio.get_running_loop()
    limits, taken = resource.getrlimit(resource.RLIMIT_NOFILE), []
    resource.setrlimit(resource.RLIMIT_NOFILE, (callers[-1].fileno() + 20, limits[1]))
    try:
        with suppress(OSError):
            while True:
                taken.append(os.dup(listening.fileno()))
        for caller in callers:
            caller.connect(listening.getsockname())
            caller.sendall(head(line="GET /healthz HTTP/1.1"))
            caller.setblocking(False)
            assert (await loop.sock_recv(caller, 4096)).startswith(b"HTTP/1.1 200")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        for file in taken:
            os.close(file)


@pytest.mark.parametrize("first", [b"", CHUNKED], ids=["before the answer", "within the answer"])
async def test_a_pod_is_told_of_a_hang_up_and_keeps_its_slot_until_it_is_done(rig, first):
    jobs, half_closed, finish = [], asyncio.Event(), asyncio.Event()

    async def works_on(reader, writer):
        jobs.append(await reader.readuntil(END))
        if len(jobs) == 1:
            writer.write(first)
            await reader.read()
            half_closed.set()
            await finish.wait()
        writer.write(b"0" + END if first and len(jobs) == 1 else OK)

    await rig.start(ONE_AT_A_TIME, pods=0)
    await rig.add_raw_pod(works_on)
    reader, writer = await rig.call(head())
    await (reader.readuntil(END) if first else eventually(lambda: jobs))
    writer.transport.abort()
    (second,) = rig.send(1)

    await half_closed.wait()
    await eventually(lambda: rig.queue.waiting)
    await asyncio.sleep(0.05)
    assert (len(jobs), rig.queue.waiting) == (1, 1)
    if not first:
        assert rig.platform.hooks.traffic() == {"pod-0": PodTraffic(callers=0, unanswered=1, given_up=1)}
    finish.set()
    assert await second == (200, "ok")
    await eventually(lambda: rig.platform.hooks.traffic() == {"pod-0": PodTraffic(answers=2)})


async def test_a_pod_that_ends_its_stream_because_the_caller_left_is_not_counted_as_broken(rig):
    async def events(reader, writer):
        await reader.readuntil(END)
        writer.write(CHUNKED)
        await reader.read()

    await rig.start(pods=0)
    await rig.add_raw_pod(events)
    before = telemetry.GATEWAY_ERRORS.collect()
    reader, writer = await rig.call(head())
    await reader.readuntil(END)
    writer.close()

    await eventually(lambda: not rig.queue.in_flight)
    assert telemetry.GATEWAY_ERRORS.collect() == before


@pytest.mark.parametrize("streams", [False, True], ids=["silent", "streaming"])
async def test_a_pod_that_ignores_a_hang_up_does_not_keep_the_slot_for_good(rig, monkeypatch, streams):
    monkeypatch.setattr(proxy, "ABANDONED_S", 60 if streams else 0.05)
    monkeypatch.setattr(proxy, "UNHEARD_S", 0.05)

    async def deaf(reader, writer):
        while not writer.is_closing():
            writer.write(b"HTTP/1.0 200 OK" + END if streams else b"")
            await asyncio.sleep(0.01)

    await rig.start({"response-start-timeout": "0s"}, pods=0)
    await rig.add_raw_pod(deaf)
    _, writer = await rig.call(head())
    await eventually(lambda: rig.queue.in_flight)
    writer.close()

    await eventually(lambda: not rig.queue.in_flight)


async def test_connections_whose_callers_left_give_way_when_files_are_short(rig, monkeypatch):
    monkeypatch.setattr(builtin, "FILES_SHARE", 2.5 / resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    await rig.start(pods=0)
    await rig.add_raw_pod(lambda *_: asyncio.Future())

    for number in range(1, 4):
        _, writer = await rig.call(head())
        await eventually(lambda: rig.queue.traffic["pod-0"].callers)
        writer.close()
        await eventually(lambda number=number: rig.queue.traffic["pod-0"].given_up == number)

    assert rig.queue.in_flight == {"pod-0": 2}


async def test_a_pod_that_does_not_begin_its_answer_in_time_gives_504_and_is_not_asked_again(rig):
    await rig.start({"response-start-timeout": "50ms"}, pods=2)

    assert await rig.get("/hold") == (504, "The pod pod-0 did not begin an answer within 0.05 s.\n")
    await eventually(lambda: not rig.inside and not rig.queue.in_flight)
    assert rig.platform.hooks.traffic() == {"pod-0": PodTraffic(given_up=1), "pod-1": PodTraffic()}


@pytest.mark.parametrize(("setting", "parts"), [("response-idle-timeout", 20), ("request-timeout", 10_000)])
@pytest.mark.parametrize("websocket", [False, True])
@pytest.mark.slow
async def test_a_stream_is_cut_at_a_timeout_that_was_set(rig, setting, parts, websocket):
    async def streams(reader, writer):
        await reader.readuntil(END)
        writer.write(SWITCHING if websocket else b"HTTP/1.0 200 OK" + END)
        for _ in range(parts):
            writer.write(b"#")
            await asyncio.sleep(0.03)
        await reader.read()

    await rig.start({setting: "400ms"}, pods=0)
    await rig.add_raw_pod(streams)
    reader, _ = await rig.call(head(*WEBSOCKET * websocket))

    got = b""
    with pytest.raises(ConnectionResetError):
        while data := await reader.read(100):
            got += data
    assert got.count(b"#") == parts if setting == "response-idle-timeout" else got.count(b"#") < 20


async def test_by_default_only_the_start_of_an_answer_has_a_limit(rig):
    await rig.start({"container-concurrency": "5000"})

    settings = rig.queue.workload.settings
    assert (settings.timeouts, settings.container_concurrency) == ((300, 0, 0), 5000)

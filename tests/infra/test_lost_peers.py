"""A machine that dies closes none of its connections."""

import asyncio
import ctypes
import socket
import struct
import time

import pytest
from aiohttp import web

from tests.support.gateway import Rig, head
from tests.support.live import eventually
from tests.support.roles import MemoryPlatform, Reports, start
from tidebook.consumers import stats
from tidebook.infra.http import keepalive, pods, port

_SO_ATTACH_FILTER = 26


def vanish(transport):
    """From now on the kernel drops every packet for this end, before TCP can answer it."""
    drop_all = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))
    program = struct.pack("HP", 1, ctypes.addressof(drop_all))
    connection = transport.get_extra_info("socket")
    # What has arrived is acknowledged first, or the other end would be sending it again and not probing.
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
    connection.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(keepalive, "PROBES", 1)


async def test_a_request_ends_when_its_pod_is_lost_and_a_stream_when_its_caller_is(serve, stack, monkeypatch):
    monkeypatch.setattr(pods, "PROBE_S", 1)
    monkeypatch.setattr(port, "PROBE_S", 1)

    async def pod(request):
        if request.path == "/lost":
            vanish(request.transport)
        else:
            await web.StreamResponse().prepare(request)
        await asyncio.Future()

    async def call(path):
        reader, writer = await rig.call(head(line=f"POST {path} HTTP/1.1"))
        status = (await reader.readline()).split()[1]
        vanish(writer.transport)
        return status

    rig = Rig(stack, serve)
    await rig.start(handler=pod)
    async with asyncio.timeout(30):
        assert await asyncio.gather(call("/lost"), call("/stream")) == [b"502", b"200"]
        await eventually(lambda: not rig.queue.in_flight)


async def test_stats_are_passed_on_anew_if_knatives_autoscaler_takes_the_connection_and_says_nothing(
    serve, stack, monkeypatch
):
    monkeypatch.setattr(stats, "HANDSHAKE_S", 0.1)
    calls = []

    async def silent(request):
        calls.append(request)
        await asyncio.Future()

    listener, url = stack.enter_context(socket.create_server(("127.0.0.1", 0))), f"ws://{await serve(silent)}"
    server = stats.StatsServer(MemoryPlatform(), Reports(), time.time, "stats", listener, url, lambda _: True)
    await start(stack, server.run)

    await eventually(lambda: len(calls) > 1)

"""A function's slot is held while its pod works, and is given back however its request ends."""

import asyncio
import socket
import time

import pytest
from msgspec.structs import replace

from tests.roles.test_slots import HELLO, Desk
from tests.support.gateway import CHUNKED, CLOSE, END, OK, call, head, post, serve_raw
from tests.support.live import eventually
from tests.support.roles import MemoryPlatform, Reports, start
from tidebook.consumers.gateway.builtin import BuiltinProxy
from tidebook.consumers.gateway.gateway import Gateway
from tidebook.domain.pool.observations import Claim
from tidebook.infra.fission.executor_api import ApiError


class Leader(list):
    """It has one pod, and lists what it is told."""

    async def acquire(self, ask):
        self.append("acquire")
        return self.address

    async def tap(self, function, address):
        pass

    async def timed_out(self, function, address):
        await asyncio.sleep(0.01)
        self.append("timed out")

    async def release(self, function, address):
        self.append("release")


@pytest.fixture
def function(stack):
    """Starts a gateway for one function, whose pod runs that script. Gives the leader and the gateway's port."""

    async def begin(script, **settings):
        platform, leader, pool = MemoryPlatform(), Leader(), Desk(**settings).slots.pool
        platform.inventory.update(pool.name, replace(pool, hosts={"cart.example": HELLO}))
        leader.address = await serve_raw(stack, script)
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        await start(stack, Gateway(platform, Reports(), time.time, "gateway", BuiltinProxy(listener, leader)).run)
        return leader, listener.getsockname()[1]

    return begin


async def test_a_caller_that_hangs_up_keeps_its_slot_until_the_function_answers(function, stack):
    told, finish = asyncio.Event(), asyncio.Event()

    async def works_on(reader, writer):
        await reader.read()
        told.set()
        await finish.wait()
        writer.write(OK)

    leader, port = await function(works_on)
    _, writer = await call(stack, port, head())
    await eventually(lambda: leader)
    writer.close()
    await told.wait()
    await asyncio.sleep(0.05)
    assert leader == ["acquire"]

    finish.set()
    await eventually(lambda: leader == ["acquire", "release"])


@pytest.mark.parametrize("stays", [True, False])
async def test_a_function_that_never_returns_loses_its_pod_before_its_slot_is_free(function, stack, stays):
    leader, port = await function(lambda *_: asyncio.Future(), timeout=0.25)

    reader, writer = await call(stack, port, head(CLOSE))
    if stays:
        answer = await reader.read()
        assert answer.startswith(b"HTTP/1.1 504 ")
        assert answer.endswith(b"did not begin an answer within 0.25 s, which is the function's timeout.\n")
    await eventually(lambda: leader)
    writer.close()

    await eventually(lambda: "release" in leader)
    assert leader == ["acquire", "timed out", "release"]


@pytest.mark.slow
async def test_neither_a_slow_upload_nor_a_long_stream_is_held_against_a_function(function, stack):
    async def streams(reader, writer):
        await reader.readuntil(b"0" + END)
        writer.write(CHUNKED)
        await asyncio.sleep(0.7)
        writer.write(b"2\r\nok\r\n0" + END)

    leader, port = await function(streams, timeout=0.5)
    reader, writer = await call(stack, port, post(CLOSE, "Transfer-Encoding: chunked"))
    await asyncio.sleep(0.7)
    writer.write(b"0" + END)

    assert (await reader.read()).endswith(b"ok\r\n0" + END)
    await eventually(lambda: leader == ["acquire", "release"])


@pytest.mark.parametrize("target", ["/specialize?a", "/a/../v2/%73pecialize/", "http://cart.example/specialize#a"])
async def test_no_caller_reaches_the_path_that_loads_code(function, stack, target):
    leader, port = await function(None)

    reader, _ = await call(stack, port, head(CLOSE, line=f"POST {target} HTTP/1.1"))

    assert ((await reader.read())[:12], leader) == (b"HTTP/1.1 404", [])


async def test_a_slot_that_comes_just_as_the_start_times_out_is_given_back():
    desk = Desk(start_timeout=0)
    (asking,) = await desk.ask()
    # The timeout is due, and has not yet been told to the request.
    desk.load("p", desk.of(Claim)[0])

    with pytest.raises(ApiError, match="got no pod"):
        await asking
    assert desk.use("p", after=1).held == 0

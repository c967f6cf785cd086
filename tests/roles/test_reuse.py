"""No request is lost on a connection that is used again, whether a pod closes it or the gateway stops."""

import asyncio

import pytest

from tests.support.gateway import END, OK, Rig, head, post
from tests.support.live import eventually
from tidebook.infra.http import pods

ON_UVLOOP = True
pytestmark = pytest.mark.usefixtures("time_limit")


@pytest.fixture
async def rig(stack, serve):
    rig = Rig(stack, serve)
    await rig.start(pods=0)
    return rig


async def until_reused(rig, heard):
    """`heard` has an entry for each request, which names its connection."""
    while len(set(heard)) == len(heard):
        assert await rig.get() == (200, "ok")
        await asyncio.sleep(0.01)


async def test_connections_are_used_again_and_closed_well_before_a_keep_alive_of_one_second(rig):
    heard, closed = [], []

    async def keeps(reader, writer):
        try:
            while await reader.readuntil(END):
                heard.append(writer)
                writer.write(OK)
        finally:
            closed.append(writer)

    await rig.add_raw_pod(keeps)
    await until_reused(rig, heard)
    # Timers fire in order, so this holds on a busy machine too.
    await asyncio.sleep(0.5)
    await rig.get()

    assert heard.count(heard[-1]) == 1
    await eventually(lambda: set(heard) == set(closed))


@pytest.mark.parametrize(("method", "status"), [("HEAD", 200), ("GET", 204), ("GET", 304)])
async def test_a_body_where_none_may_be_is_not_taken_for_the_next_answer(rig, monkeypatch, method, status):
    monkeypatch.setattr(pods, "RENEW_S", 60)
    heard = []

    async def careless(reader, writer):
        late = b""
        while request := await reader.readuntil(END):
            heard.append(writer)
            if b"/bodiless" in request:
                writer.write(b"HTTP/1.1 %d OK\r\nContent-Length: 4" % status + END)
                late = b"body"
            else:
                writer.write(late + OK)

    await rig.add_raw_pod(careless)
    await until_reused(rig, heard)

    assert await rig.get("/bodiless", method) == (status, "")
    assert await rig.get() == (200, "ok")


async def test_a_stop_answers_the_next_request_of_a_caller_that_was_told_to_keep_its_connection(rig):
    await rig.add_pod()
    reader, writer = await rig.call(head(line="GET /hold HTTP/1.1"))
    await eventually(lambda: rig.inside)
    await asyncio.sleep(0.25)
    rig.finish.set()
    await reader.readuntil(b"pod-0")

    draining = asyncio.create_task(rig.gateway.drain())
    await asyncio.sleep(0.02)
    assert not draining.done()
    writer.write(post("Content-Length: 0"))

    assert b"Connection: close" + END + b"pod-0" in await reader.read()
    await draining


async def test_a_stop_waits_for_a_request_whose_body_is_on_its_way_to_a_sleeping_workload(rig):
    await eventually(lambda: not rig.gateway.router._awake)
    reader, writer = await rig.call(post("Content-Length: 1", "Expect: 100-continue"))
    await reader.readuntil(END)

    draining = asyncio.create_task(rig.gateway.drain())
    await asyncio.sleep(0.4)
    assert not draining.done()
    writer.write(b"#")
    await rig.add_pod()

    assert (await reader.read()).endswith(b"pod-0")
    await draining

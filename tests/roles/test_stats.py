"""The socket that Knative's activators report to."""

import asyncio
import socket
import time
from contextlib import suppress

import aiohttp
import pytest

from tests.services.activator import frame
from tests.support.live import eventually
from tests.support.roles import NAME, MemoryPlatform, Reports, start
from tidebook.consumers import fallback_activator, stats
from tidebook.consumers.role import cancel
from tidebook.consumers.stats import StatsServer
from tidebook.domain.autoscaler.sampling import Stat


def admits(ip):
    return ip == "127.0.0.1"


@pytest.fixture
async def server(stack):
    listener, platform, reports = socket.create_server(("127.0.0.1", 0)), MemoryPlatform(replicas=0), Reports()
    task = await start(stack, StatsServer(platform, reports, time.time, "stats", listener, None, admits).run)
    client = await stack.enter_async_context(aiohttp.ClientSession(f"http://127.0.0.1:{listener.getsockname()[1]}"))
    return client, platform, reports, task


async def test_what_cannot_be_used_is_skipped_and_the_socket_stays_up(server):
    client, _, reports, task = server
    good = frame("shop", "cart", Stat("activator-1", 2.5, 0, 4, 0))

    async with client.ws_connect("/", autoping=False) as ws:
        await ws.send_str("text")
        for data in (
            b"\xff\xff",
            frame("shop", "unknown", Stat("a", 1)),
            frame("shop", "cart", Stat("a", -1)),
            good,
            good,
        ):
            await ws.send_bytes(data)
        await ws.ping()
        assert (await ws.receive()).type == aiohttp.WSMsgType.PONG
        stopping = asyncio.create_task(cancel(task))
        assert (await ws.receive()).data == 1012
        await stopping

    assert [(s.workload, s.source, s.concurrency, s.rps, s.gateway) for s in reports] == [
        (NAME, "activator-1", 2.5, 4, True)
    ] * 2
    assert reports[0].at < reports[1].at


async def test_a_caller_that_is_no_activator_gets_no_socket(server):
    client = server[0]

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(local_addr=("127.0.0.2", 0))) as stranger:
        with pytest.raises(aiohttp.WSServerHandshakeError) as refusal:
            await stranger.ws_connect((await client.get("/")).url)

    assert refusal.value.status == 403


async def test_it_answers_the_kubelet(server):
    for headers, status in ({"User-Agent": "kube-probe/1.34"}, 200), ({"K-Kubelet-Probe": "x"}, 200), ({}, 400):
        assert (await server[0].get("/", headers=headers)).status == status


async def test_if_no_order_comes_it_wakes_the_revision_itself(server, monkeypatch):
    monkeypatch.setattr(fallback_activator, "PATIENCE_S", 0.05)
    client, platform, _, _ = server

    async with client.ws_connect("/") as ws:
        await ws.send_bytes(frame("shop", "cart", Stat("activator-1", 1)))
        await eventually(lambda: platform.inventory.workloads[NAME].target.replicas == 1)

    assert platform.inventory.workloads[NAME].target.mark.startswith("stats@")


async def send(client, *frames):
    """Returns once the server has read them."""
    async with client.ws_connect("/", autoping=False) as ws:
        for data in frames:
            await ws.send_bytes(data)
        await ws.ping()
        assert (await ws.receive()).type == aiohttp.WSMsgType.PONG


@pytest.mark.parametrize(
    ("filler", "count"),
    [(b"\x0a\x00", 6_500_000), (b"\x0a\x00", 1_000_000), (b"\x10\x00", 1_000_000)],
    ids=["13 MB", "a million entries", "a million unknown fields"],
)
async def test_a_frame_that_would_take_long_to_read_is_refused_and_others_are_still_taken(server, filler, count):
    client, _, reports, _ = server
    good = frame("shop", "cart", Stat("activator-1", 1))

    async with client.ws_connect("/") as ws:
        # The server need not wait for the whole of it.
        with suppress(ConnectionError):
            await ws.send_bytes(good + filler * count)
        assert (await ws.receive(10)).type != aiohttp.WSMsgType.BINARY
    assert reports == []

    await send(client, good + frame("shop", "other", Stat("activator-1", 1)) * 10_000)
    assert len(reports) == 1


async def test_a_stat_counts_only_for_what_it_is(server, monkeypatch):
    monkeypatch.setattr(fallback_activator, "PATIENCE_S", 0)
    client, platform, reports, _ = server
    now = int(time.time())
    sent = [
        Stat("cancels", 0, 20, 0, 20),
        Stat("scraper", 0),
        Stat("old", 5, timestamp=now - 60),
        Stat("ahead", 5, timestamp=2**62),
    ]

    await send(client, *(frame("shop", "cart", stat) for stat in sent))

    assert [each.source for each in reports] == ["cancels", "activator@127.0.0.1", "old"]
    assert (reports[0].load("concurrency"), reports[0].load("rps"), int(reports[2].at)) == (0, 0, now - 60)
    assert {(each.cold_starts, each.queued) for each in reports} == {(None, None)}
    assert platform.inventory.workloads[NAME].target.replicas == 0


async def test_of_the_frames_that_waited_through_a_stall_only_the_last_is_present_load(server, monkeypatch):
    client, _, reports, _ = server
    monkeypatch.setattr(stats, "STALL_S", 0.3)

    async with client.ws_connect("/") as ws:
        for load in 40, 40, 3:
            await ws.send_bytes(frame("shop", "cart", Stat("activator-1", load)))
        time.sleep(0.35)
        await eventually(lambda: reports)

    assert [each.concurrency for each in reports] == [3]


async def test_samples_follow_a_clock_that_is_set_back(stack):
    listener, reports, now = socket.create_server(("127.0.0.1", 0)), Reports(), 2e9
    await start(stack, StatsServer(MemoryPlatform(), reports, lambda: now, "stats", listener, None, admits).run)
    client = await stack.enter_async_context(aiohttp.ClientSession(f"http://127.0.0.1:{listener.getsockname()[1]}"))

    await send(client, frame("shop", "cart", Stat("activator-1", 0)))
    now -= 86400
    await send(client, frame("shop", "cart", Stat("activator-1", 0)))

    assert [each.at for each in reports] == [2e9, now]

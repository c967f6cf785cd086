"""For both proxies: which workload a request reaches, who may send it, and what becomes of it while it waits."""

import asyncio
import io
import time
from ipaddress import ip_network

import pytest
from aiohttp import web
from msgspec.structs import replace

from tests.support.gateway import CLOSE, END, OK, head
from tests.support.live import eventually
from tests.support.roles import NAME, MemoryPlatform
from tidebook.infra.http import pods
from tidebook.infra.platform import callers as callers_module
from tidebook.infra.platform.callers import Callers
from tidebook.infra.platform.traffic import PodTraffic
from tidebook.infra.platform.workloads import Pod
from tidebook.infra.runtime import telemetry


def errors(cause):
    return telemetry.GATEWAY_ERRORS.labels(cause)._value.get()


async def add_workload(rig, name, *hosts, **fields):
    """Its one pod answers with its name."""

    async def answer(_):
        return web.Response(text=name)

    address = await rig.serve(answer)
    workload = replace(rig.platform.inventory.workloads[NAME], name=name, hosts=hosts, **fields)
    rig.platform.inventory.update(name, replace(workload, ready=(Pod("pod", address, address, 0),)))
    await rig.gateway.proxy.settle()


async def reached(rig, host):
    status, text = await rig.get(headers={"Host": host})
    return text if status == 200 else status


async def test_a_host_itself_wins_over_the_longest_wildcard_and_that_over_any(rig):
    await rig.start()
    await add_workload(rig, "a/wide", "*.example")
    await add_workload(rig, "a/narrow", "*.eu.example", "[::1]")
    hosts = "CART.example.:80", "x.example", "x.y.example", "x.y.eu.example", "eu.example", "[::1]:80", "example"

    found = [await reached(rig, host) for host in hosts]
    assert found == ["pod-0", "a/wide", "a/wide", "a/narrow", "a/wide", "a/narrow", 404]

    await add_workload(rig, "a/any", "*")
    rig.platform.inventory.update("a/narrow", None)
    await rig.gateway.proxy.settle()
    assert [await reached(rig, host) for host in ("example", "x.eu.example")] == ["a/any", "a/wide"]


@pytest.fixture
def short_hosts(monkeypatch):
    monkeypatch.setattr(MemoryPlatform, "has_short_hosts", True)


@pytest.mark.slow
async def test_a_short_host_is_completed_by_the_callers_namespace(rig, short_hosts):
    await rig.start()
    await add_workload(rig, "one/api", "api.one")
    await add_workload(rig, "two/api", "api.two")
    namespaces = {"127.0.0.11": "one", "127.0.0.12": "two"}
    rig.platform.full_host = lambda host, ip: f"{host}.{namespaces[ip]}" if ip in namespaces else host

    answers = []
    for ip in *namespaces, "127.0.0.13":
        reader, writer = await asyncio.open_connection("127.0.0.1", rig.port, local_addr=(ip, 0))
        writer.write(head(CLOSE).replace(b"cart.example", b"api:80"))
        answers.append((await reader.read()).partition(END)[2][:11])
        writer.close()

    assert answers == [b"one/api", b"two/api", b"No workload"]


@pytest.mark.slow
async def test_a_caller_that_is_not_allowed_is_refused_and_wakes_nothing(rig):
    networks = [*ip_network("0.0.0.0/0").address_exclude(ip_network("127.0.0.1/32")), ip_network("::/0")]
    callers, before = Callers("rules", networks), errors("forbidden")
    await rig.start(pods=0, callers=callers)

    answer = await rig.get(headers={"X-Forwarded-For": "10.0.0.1"})

    assert answer == (403, "The NetworkPolicies of shop/cart do not admit the caller 127.0.0.1.\n")
    await eventually(lambda: errors("forbidden") == before + 1)
    assert rig.reports == []


async def test_a_caller_is_allowed_by_its_network_or_once_its_address_is_known(rig):
    await rig.start(callers=Callers("near", ip_network("0.0.0.0/0").address_exclude(ip_network("127.0.0.2/32"))))
    assert await rig.get() == (200, "pod-0")

    await rig.change(callers=(callers := Callers("pods")))
    (early,) = rig.send(1, "/")
    await asyncio.sleep(callers_module.WATCH_LAG_S / 20)
    assert not early.done()
    callers.update("127.0.0.1", admitted=True)
    assert await early == (200, "pod-0")

    # The check is made for each request, on a connection that is kept too.
    callers.update("127.0.0.1", admitted=False)
    await rig.gateway.proxy.settle()
    (late,) = rig.send(1, "/")
    await asyncio.sleep(callers_module.WATCH_LAG_S / 20)
    assert not late.done()
    late.cancel()


async def test_a_held_burst_is_spread_over_the_pods_as_they_become_ready(rig):
    await rig.start({"container-concurrency": "4"}, pods=0)
    held = rig.send(12)
    await eventually(lambda: rig.queue.waiting == 12)

    for served in 4, 8, 12:
        await rig.add_pod()
        await eventually(lambda served=served: (len(rig.inside), rig.queue.waiting) == (served, 12 - served))

    rig.finish.set()
    assert sorted(await asyncio.gather(*held)) == sorted([(200, f"pod-{number}") for number in range(3)] * 4)


async def test_a_waiting_request_outlasts_the_last_pod_and_asks_for_another(rig):
    await rig.start({"container-concurrency": "1"})
    running = rig.send(1)
    await eventually(lambda: rig.inside)
    waiting = rig.send(1, "/")
    await eventually(lambda: rig.queue.waiting)

    await rig.change(ready=())
    assert rig.queue.stranded
    assert rig.platform.hooks.in_flight() == {"pod-0": 1}
    rig.finish.set()
    assert await running[0] == (200, "pod-0")
    await eventually(lambda: rig.platform.hooks.in_flight() == {})
    await rig.add_pod()

    assert await waiting[0] == (200, "pod-0")


async def test_a_request_waits_while_its_only_pod_refuses_connections(rig):
    await rig.start(pods=0)
    server = await asyncio.start_server(lambda *_: None, "127.0.0.1")
    port = server.sockets[0].getsockname()[1]
    server.close()
    await rig.add_pod(address=f"127.0.0.1:{port}")
    posting = asyncio.create_task(rig.get(method="POST", data=b"once"))
    await eventually(lambda: rig.queue.waiting)

    async def answer(reader, writer):
        if await reader.read(1):
            await reader.readuntil(b"once")
            writer.write(OK)
        writer.close()

    rig.stack.callback((await asyncio.start_server(answer, "127.0.0.1", port)).close)

    assert await posting == (200, "ok")


async def test_a_pod_that_works_on_after_a_hang_up_keeps_its_slot(rig):
    jobs = []

    async def deaf(reader, writer):
        jobs.append(await reader.readuntil(END))
        await rig.finish.wait()
        writer.write(OK)

    await rig.start({"container-concurrency": "1"}, pods=0)
    await rig.add_raw_pod(deaf)
    _, writer = await rig.call(head())
    await eventually(lambda: jobs)
    writer.close()
    (second,) = rig.send(1)

    await eventually(lambda: rig.queue.waiting)
    await rig.next_sample()
    assert (len(jobs), rig.queue.waiting) == (1, 1)
    rig.finish.set()
    assert await second == (200, "ok")


async def test_a_caller_that_hangs_up_while_it_waits_is_no_error(rig):
    await rig.start(pods=0)
    before = telemetry.GATEWAY_ERRORS.collect()
    _, writer = await rig.call(head())
    await eventually(lambda: rig.queue.waiting)

    writer.close()

    await eventually(lambda: not rig.queue.waiting)
    assert telemetry.GATEWAY_ERRORS.collect() == before


async def test_a_pod_that_closes_with_no_answer_gives_its_slot_back(rig):
    async def crashes(request):
        if request.method == "POST":
            request.transport.abort()
        return web.Response()

    await rig.start({"container-concurrency": "1"}, handler=crashes)
    before = errors("pod_broke")
    reader, writer = await rig.call(head())
    await reader.readuntil(END)

    writer.write(head(CLOSE, "Content-Length: 0", line="POST / HTTP/1.1"))

    # HAProxy 2.6 closes a caller's connection that has been used before, in place of answering.
    assert (await reader.read())[:12] in (b"HTTP/1.1 502", b"")
    assert await rig.get() == (200, "")
    await eventually(lambda: errors("pod_broke") == before + 1)


@pytest.mark.parametrize("method", ["GET", "POST"])
async def test_a_pod_that_closes_after_each_answer_without_saying_so_loses_no_request(rig, monkeypatch, method):
    # However busy this machine is, the pod's close comes within the built-in proxy's trial.
    monkeypatch.setattr(pods, "TRIAL_S", 60)

    async def closes_late(reader, writer):
        await reader.readuntil(END)
        writer.write(OK)
        await reader.read(1)

    await rig.start(pods=0)
    await rig.add_raw_pod(closes_late)

    assert [await rig.get(method=method) for _ in range(10)] == [(200, "ok")] * 10


async def test_each_error_gives_its_cause_and_is_counted(rig):
    causes = "queue_full", "queue_timeout", "pod_timeout", "pod_broke", "unknown_host"
    before = list(map(errors, causes))
    await rig.start({"queue-depth": "1", "queue-timeout": "500ms", "response-start-timeout": "200ms"}, pods=0)

    assert sorted(await asyncio.gather(*rig.send(2))) == [
        (503, "1 requests are already waiting for shop/cart.\n"),
        (504, "No pod of shop/cart became ready within 0.5 s.\n"),
    ]
    await rig.add_pod()
    assert await rig.get("/hold") == (504, "The pod pod-0 did not begin an answer within 0.2 s.\n")
    await eventually(lambda: rig.platform.hooks.traffic() == {"pod-0": PodTraffic(given_up=1)})
    await rig.change(ready=())
    await rig.add_answering_pod(b"")
    broken = await rig.exchange(head(CLOSE, "Content-Length: 0", line="POST / HTTP/1.1"))
    assert (broken[:12], b"pod-0 closed the connection without an answer" in broken) == (b"HTTP/1.1 502", True)
    assert await reached(rig, "other.example") == 404

    await eventually(lambda: list(map(errors, causes)) == [count + 1 for count in before])


@pytest.mark.parametrize(("count", "seconds"), [(300, 0.001), (2, 0.3)], ids=["short", "long"])
async def test_load_is_the_time_that_requests_were_here(rig, count, seconds):
    """That is at least what the pod saw of them, and at most what the caller did."""
    in_pod_s = at_caller_s = 0.0

    async def work(_):
        nonlocal in_pod_s
        began = time.perf_counter()
        await asyncio.sleep(seconds)
        in_pod_s += time.perf_counter() - began
        return web.Response()

    await rig.start(handler=work)
    await rig.next_sample()
    first = len(rig.reports)
    for _ in range(count):
        began = time.perf_counter()
        await rig.get()
        at_caller_s += time.perf_counter() - began
    await rig.next_sample()

    periods = list(zip(rig.reports[first - 1 :], rig.reports[first:], strict=False))
    reported_s = sum(sample.concurrency * (sample.at - before.at) for before, sample in periods)
    assert 0.95 * in_pod_s < reported_s < 1.05 * at_caller_s
    assert sum(sample.rps * (sample.at - before.at) for before, sample in periods) == pytest.approx(count, rel=0.05)


async def test_a_short_host_waits_for_the_news_of_a_pod_that_has_just_started(rig, short_hosts):
    await rig.start(hosts=("cart.shop",))
    namespaces = {}
    rig.platform.full_host = lambda host, ip: f"{host}.{namespaces[ip]}" if ip in namespaces else host
    reader, writer = await asyncio.open_connection("127.0.0.1", rig.port, local_addr=("127.0.0.14", 0))
    rig.stack.callback(writer.close)

    writer.write(head(CLOSE).replace(b"cart.example", b"cart"))
    await asyncio.sleep(0.3)
    namespaces["127.0.0.14"] = "shop"

    assert (await reader.read()).endswith(b"pod-0")


@pytest.mark.parametrize("size", [10_000, 15_500, 100_000, 3_000_000])
@pytest.mark.parametrize("chunked", [False, True])
async def test_an_upload_that_is_held_at_zero_arrives_whole(rig, size, chunked):
    async def count(request):
        return web.Response(text=str(sum([len(part) async for part in request.content.iter_any()])))

    await rig.start(pods=0)
    upload = asyncio.create_task(rig.get(method="POST", data=io.BytesIO(b"#" * size), chunked=chunked or None))
    await eventually(lambda: rig.queue.waiting == 1 or upload.done())
    # Long enough for HAProxy to fill its buffer, and to pass the request to itself.
    await asyncio.sleep(0.25)
    await rig.add_pod(count)

    assert await upload == (200, str(size))

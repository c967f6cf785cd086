"""What holds for both proxies, between real clients and real servers."""

import asyncio
import gc
import gzip

import aiohttp
import pytest
from aiohttp import WSMsgType, web

from tests.support.live import eventually
from tests.support.ports import free_port, is_listening
from tests.support.roles import NAME
from tidebook.consumers import fallback_activator
from tidebook.consumers.gateway import router
from tidebook.infra.platform.workloads import MetricSource


async def test_it_routes_by_host_and_answers_the_probe_itself(rig):
    await rig.start()

    assert await rig.get() == (200, "pod-0")
    status, text = await rig.get(headers={"Host": "other"})
    assert (status, text.startswith("No workload has the host 'other'.")) == (404, True)
    assert await rig.get("/healthz", headers={"K-Network-Probe": "activator"}) == (200, "activator")


async def test_a_request_and_its_answer_pass_unchanged(rig):
    seen, packed = {}, gzip.compress(b"hello")

    async def echo(request):
        seen.update({name.title(): value for name, value in request.headers.items()})
        seen.update(path=request.raw_path, body=await request.read())
        headers = [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("Content-Encoding", "gzip"), ("Location", "/there")]
        return web.Response(status=302, body=packed, headers=headers)

    await rig.start(handler=echo)
    headers = {"Content-Encoding": "gzip", "Tidebook-Route": "shop/other", "X-Forwarded-For": "203.0.113.7"}
    path = aiohttp.client.URL("/a%2Fb/../c?q=%20+&q=2", encoded=True)
    async with rig.client.put(path, data=packed, headers=headers, allow_redirects=False, expect100=True) as answer:
        assert (answer.status, await answer.read()) == (302, packed)
        assert answer.headers.getall("Set-Cookie") == ["a=1", "b=2"]

    assert (seen["body"], seen["Host"], seen["K-Proxy-Request"]) == (packed, "Cart.Example:8080", "activator")
    assert seen["path"].endswith("c?q=%20+&q=2")
    assert (seen["X-Forwarded-For"], "Tidebook-Route" in seen) == ("203.0.113.7, 127.0.0.1", False)


async def test_head_keeps_the_length_of_the_body_it_has_not(rig):
    await rig.start()

    async with rig.client.head("/") as answer:
        assert (answer.headers["Content-Length"], await answer.read()) == ("5", b"")
    assert await rig.get() == (200, "pod-0")


async def test_requests_are_held_and_the_first_is_reported_at_once(rig, monkeypatch):
    monkeypatch.setattr(router, "REPORT_S", 3600)
    await rig.start(pods=0)

    held = rig.send(20, "/")
    await eventually(lambda: rig.queue.waiting == 20)
    assert [(sample.concurrency, sample.gateway) for sample in rig.reports] == [(1, True)]

    await rig.add_pod()
    assert await asyncio.gather(*held) == [(200, "pod-0")] * 20


async def test_if_no_order_comes_it_wakes_the_workload_itself_and_leaves_a_mark(rig, monkeypatch):
    monkeypatch.setattr(fallback_activator, "PATIENCE_S", 0.05)
    await rig.start(pods=0)

    (held,) = rig.send(1, "/")
    await eventually(lambda: rig.platform.inventory.workloads[NAME].target.replicas == 1)
    await rig.add_pod()

    assert await held == (200, "pod-0")
    assert rig.platform.inventory.workloads[NAME].target.mark.startswith("gateway@")


async def test_a_waiting_request_outlasts_its_workload_being_replaced(rig):
    await rig.start(pods=0)
    (held,), workload = rig.send(1, "/"), rig.platform.inventory.workloads[NAME]
    await eventually(lambda: rig.queue.waiting)

    rig.platform.inventory.update(NAME, None)
    rig.platform.inventory.update(NAME, workload)
    await rig.add_pod()

    assert await asyncio.wait_for(held, 10) == (200, "pod-0")


async def test_the_least_busy_pod_is_chosen(rig):
    await rig.start(pods=1)
    held = rig.send(3)
    await eventually(lambda: len(rig.inside) == 3)
    await rig.add_pod()

    held += rig.send(5)
    await eventually(lambda: len(rig.inside) == 8)

    assert sorted(rig.inside) == ["pod-0"] * 4 + ["pod-1"] * 4
    await rig.gateway.proxy.settle()
    assert rig.platform.hooks.in_flight() == {"pod-0": 4, "pod-1": 4}
    rig.finish.set()
    await asyncio.gather(*held)


async def test_the_hard_limit_holds_and_the_queue_is_first_come_first_served(rig):
    order, running = [], []

    async def one_at_a_time(request):
        running.append(request)
        order.append((request.path, len(running)))
        await rig.finish.wait()
        await asyncio.sleep(0.002)
        running.remove(request)
        return web.Response()

    await rig.start({"container-concurrency": "1"}, handler=one_at_a_time)
    held = []
    for number in range(6):
        held += rig.send(1, f"/{number}")
        await eventually(lambda number=number: rig.queue.waiting + len(running) == number + 1)
    rig.finish.set()
    await asyncio.gather(*held)

    assert order == [(f"/{number}", 1) for number in range(6)]


async def test_a_request_past_its_deadline_gets_504_and_stops_counting(rig):
    await rig.start({"queue-timeout": "200ms"}, pods=0)

    assert await rig.get() == (504, "No pod of shop/cart became ready within 0.2 s.\n")
    await eventually(lambda: rig.reports[-1].concurrency == 0 and sum(s.timed_out for s in rig.reports) == 1)


async def test_load_ends_at_exactly_zero_whatever_became_of_the_requests(rig):
    async def unreliable(request):
        await asyncio.sleep(0.05)
        if request.path == "/break":
            request.transport.abort()
        return web.Response(status=500 if request.path == "/fail" else 200)

    await rig.start({"container-concurrency": "4"}, pods=0)
    burst = [
        task for path in ("/", "/fail", "/break", "/hang-up") for task in rig.send(1 if path == "/break" else 10, path)
    ]
    await eventually(lambda: rig.queue.waiting == 31)
    for task in burst[-5:]:
        task.cancel()
    await rig.add_pod(unreliable)
    await asyncio.sleep(0.02)
    for task in burst[-10:]:
        task.cancel()
    results = await asyncio.gather(*burst, return_exceptions=True)

    assert [result[0] for result in results[:21]] == [200] * 10 + [500] * 10 + [502]
    await eventually(lambda: (rig.queue.waiting, rig.queue.in_flight) == (0, {}))
    assert (await rig.next_sample()).concurrency == 0


async def test_under_lasting_overload_the_queue_is_bounded_and_those_who_left_are_forgotten(rig):
    await rig.start({"container-concurrency": "2", "queue-depth": "30"})
    # Frozen objects are neither walked nor counted.
    gc.freeze()
    rig.stack.callback(gc.unfreeze)
    patient, refused = rig.send(2), 0
    await eventually(lambda: len(rig.inside) == 2)

    for _ in range(6):
        wave = rig.send(100)
        # Overflow is answered while the pod is still full.
        await eventually(lambda wave=wave: sum(task.done() for task in wave) == 70)
        refused += sum(task.done() and task.result()[0] == 503 for task in wave)
        await rig.gateway.proxy.settle()
        assert rig.queue.waiting == 30
        for task in wave:
            task.cancel()
        await asyncio.gather(*wave, return_exceptions=True)
        await eventually(lambda: rig.queue.waiting == 0)
        # Only the two in the pod, though the callers who were refused still have their connections.
        await rig.until_it_keeps(2)

    assert (refused, len(rig.inside)) == (420, 2)
    await eventually(lambda: sum(sample.overflowed for sample in rig.reports) == 420)
    rig.finish.set()
    assert await asyncio.gather(*patient) == [(200, "pod-0")] * 2


async def test_a_request_for_a_pod_that_is_gone_goes_to_another_with_its_body(rig):
    async def count(request):
        return web.Response(text=str(len(await request.content.read())))

    await rig.start(pods=0)
    await rig.add_pod(address=f"127.0.0.1:{free_port()}")
    await rig.add_pod(count)

    assert await rig.get(method="POST", data=b"x" * 500_000) == (200, "500000")


@pytest.mark.parametrize(("method", "expected"), [("GET", 200), ("POST", 502)])
async def test_only_a_request_that_is_safe_to_repeat_is_sent_again_after_its_pod_broke(rig, method, expected):
    async def crash(request):
        request.transport.abort()
        return web.Response()

    await rig.start(handler=crash)
    await rig.add_pod()

    assert (await rig.get(method=method))[0] == expected


async def test_a_request_that_breaks_every_pod_is_sent_twice_and_no_more(rig):
    seen = []

    async def crash(request):
        if request.path == "/poison":
            seen.append(request)
            request.transport.abort()
        return web.Response()

    await rig.start(pods=3, handler=crash)
    for _ in range(3):
        await rig.get()

    assert ((await rig.get("/poison"))[0], len(seen)) == (502, 2)


async def test_an_answer_without_a_type_is_given_none(rig):
    async def untyped(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nhi")
        writer.close()

    await rig.start(pods=0)
    server = await rig.stack.enter_async_context(await asyncio.start_server(untyped, "127.0.0.1"))
    await rig.add_pod(address=f"127.0.0.1:{server.sockets[0].getsockname()[1]}")

    async with rig.client.get("/" + "long" * 3000) as answer:
        assert (await answer.read(), "Content-Type" in answer.headers) == (b"hi", False)


async def test_server_sent_events_arrive_one_by_one(rig):
    next_one = asyncio.Queue()

    async def events(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        while data := await next_one.get():
            await response.write(b"data: %b\n\n" % data)
        return response

    await rig.start(handler=events)
    async with rig.client.get("/") as answer:
        for data in b"one", b"two":
            next_one.put_nowait(data)
            assert await answer.content.readuntil(b"\n\n") == b"data: %b\n\n" % data
        assert (await rig.next_sample()).concurrency == 1
        next_one.put_nowait(None)
        assert await answer.read() == b""


async def test_an_upload_streams_while_its_answer_does(rig):
    echoed = asyncio.Queue()

    async def echo(request):
        response = web.StreamResponse()
        await response.prepare(request)
        async for chunk in request.content.iter_any():
            await response.write(chunk)
        return response

    async def upload():
        for chunk in b"one", b"two":
            yield chunk
            await echoed.get()

    await rig.start(handler=echo)
    async with rig.client.post("/", data=upload()) as answer:
        for chunk in b"one", b"two":
            assert await answer.content.readexactly(3) == chunk
            echoed.put_nowait(None)


async def test_half_an_answer_is_not_passed_off_as_a_whole_one(rig):
    async def half(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"half")
        await rig.finish.wait()
        request.transport.abort()
        return response

    await rig.start(handler=half)
    async with rig.client.get("/") as answer:
        rig.finish.set()
        with pytest.raises(aiohttp.ClientPayloadError):
            await answer.read()


async def test_a_websocket_wakes_the_workload_and_carries_text_bytes_and_its_close(rig):
    async def echo(request):
        ws = web.WebSocketResponse(protocols=["chat"])
        await ws.prepare(request)
        async for message in ws:
            if message.data == "bye":
                await ws.close(code=4001, message=b"as asked")
            else:
                await (ws.send_str if message.type == WSMsgType.TEXT else ws.send_bytes)(message.data)
        return ws

    await rig.start(pods=0)
    connecting = asyncio.ensure_future(rig.client.ws_connect("/", protocols=["other", "chat"]))
    await eventually(lambda: rig.queue.waiting)
    await rig.add_pod(echo)

    async with await connecting as ws:
        await ws.send_str("héllo")
        await ws.send_bytes(b"\x00" * 100_000)
        assert (ws.protocol, await ws.receive_str(), len(await ws.receive_bytes())) == ("chat", "héllo", 100_000)
        assert (await rig.next_sample()).concurrency == 1
        await ws.send_str("bye")
        closed = await ws.receive()
    assert (closed.data, closed.extra) == (4001, "as asked")
    await eventually(lambda: not rig.queue.in_flight)


async def test_a_websocket_handshake_that_the_pod_redirects_is_not_followed(rig):
    asked = []

    async def redirect(request):
        asked.append(request.path)
        return web.Response(status=302, headers={"Location": "/elsewhere"})

    await rig.start(handler=redirect)
    handshake = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": "13"}
    handshake["Sec-WebSocket-Key"] = "dGhlIHNhbXBsZSBub25jZQ=="

    assert (await rig.get(headers=handshake, allow_redirects=False))[0] == 302
    assert asked == ["/"]


@pytest.mark.parametrize(
    ("source", "load"),
    [(None, 5), (MetricSource(format="knative"), 5), (MetricSource(format="prometheus", concurrency=("x",)), 3)],
)
async def test_a_request_that_a_scrape_sees_too_counts_once(rig, source, load):
    # Knative's pods subtract what was proxied themselves. With Prometheus text, only the held requests count.
    await rig.start({"container-concurrency": "2"}, metrics=source)
    held = rig.send(5)
    await eventually(lambda: rig.queue.waiting == 3)

    sample = await rig.next_sample()

    assert (sample.load("concurrency"), sample.queued) == (load, 3)
    rig.finish.set()
    await asyncio.gather(*held)


async def test_requests_that_go_from_the_queue_to_a_new_pod_stop_counting_at_once(rig):
    await rig.start(pods=0, metrics=MetricSource(format="prometheus", concurrency=("x",)))
    held = rig.send(5)
    await eventually(lambda: rig.reports and rig.reports[-1].load("concurrency") == 5)

    await rig.add_pod()
    reported = len(rig.reports) - 1
    await rig.next_sample()

    assert {sample.load("concurrency") for sample in rig.reports[reported:]} == {0}
    rig.finish.set()
    await asyncio.gather(*held)


async def test_a_sleeping_workload_is_not_reported_on(rig):
    await rig.start(pods=0)

    await asyncio.sleep(0.2)

    assert rig.reports == []


async def test_draining_lets_requests_finish_and_takes_no_new_connection(rig):
    await rig.start()
    (held,) = rig.send(1)
    await eventually(lambda: rig.inside)

    draining = asyncio.create_task(rig.gateway.drain())
    await eventually(lambda: not is_listening(rig.port))
    assert not draining.done()

    rig.finish.set()
    assert await held == (200, "pod-0")
    await draining

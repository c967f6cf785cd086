"""Tidebook's own requests must not take a caller's place, or be taken for one."""

import asyncio
import socket
import threading
import time
from contextlib import aclosing, asynccontextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from random import Random

import aiohttp
import pytest
from aiohttp import web

from tests.faults.machine import Loop
from tests.support.live import eventually, get
from tests.support.roles import MemoryPlatform, Reports, start
from tests.support.scraping import Scraping
from tidebook.consumers.gateway.builtin import BuiltinProxy
from tidebook.consumers.gateway.gateway import Gateway
from tidebook.consumers.role import cancel
from tidebook.consumers.scraper.scraper import Scraper
from tidebook.domain.observations import Sample, ScrapeReport
from tidebook.infra.bus.memory import MemoryBus
from tidebook.infra.platform.workloads import MetricSource, Pod
from tidebook.infra.scraping.endpoint import PodFailure
from tidebook.infra.scraping.polling import Answer, AwaitingClient
from tidebook.infra.scraping.scrape_client import ScrapeClient

GAUGE = MetricSource(format="prometheus", concurrency=("load",))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "7")
        self.end_headers()
        self.wfile.write(b"load 0\n")


async def test_a_scrape_leaves_a_servers_only_worker_free(stack):
    server = stack.enter_context(HTTPServer(("127.0.0.1", 0), Handler))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    stack.callback(server.shutdown)
    address = f"127.0.0.1:{server.server_port}"
    (workload,) = MemoryPlatform(metrics=GAUGE, ready=(Pod("pod", address, address, 0),)).inventory.workloads.values()

    async with aclosing(ScrapeClient(lambda: 0)) as client:
        (sample,) = await Scraping(client).samples(workload)
        status, _ = await asyncio.to_thread(get, server.server_port, timeout=10)

    assert (sample.sampled, status) == (1, 200)


@pytest.mark.slow
async def test_a_steady_caller_does_not_keep_scrapes_from_a_servers_only_worker(stack):
    async def call():
        while True:
            statuses.append((await asyncio.to_thread(get, listener.getsockname()[1]))[0])

    server = stack.enter_context(HTTPServer(("127.0.0.1", 0), Handler))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    stack.push_async_callback(asyncio.to_thread, server.shutdown)
    address, statuses = f"127.0.0.1:{server.server_port}", []
    platform = MemoryPlatform(ready=(Pod("pod", address, address, 0),), hosts=("*",))
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    await start(stack, Gateway(platform, Reports(), time.time, "gateway", BuiltinProxy(listener)).run)
    stack.push_async_callback(cancel, asyncio.create_task(call()))
    await eventually(lambda: statuses)

    async with aclosing(ScrapeClient(lambda: 0)) as client:
        assert (await client.load_of(GAUGE, address).get()).concurrency == 0
    assert set(statuses) == {200}


def scrape_for(seconds, answer, skew=lambda now: 0, source=GAUGE, settings=()):
    """Runs the scraper on a virtual clock against one pod. Returns its reports, and when it sent requests."""
    loop, reports, sent_at = Loop(), Reports(), []

    class Client(AwaitingClient):
        async def get(self, request):
            sent_at.append(loop.time())
            return Answer(200, "text/plain", (await answer(loop.time())).encode())

    def clock():
        return 1e9 + loop.time() + skew(loop.time())

    async def run():
        platform = MemoryPlatform(settings, metrics=source, ready=(Pod("pod", "pod:80", "pod:80", 0),))
        role = Scraper(platform, MemoryBus(clock), reports, clock, Random(1), Client)
        task = asyncio.create_task(role.run(lambda: None))
        await asyncio.sleep(seconds)
        await cancel(task)

    loop.run_until_complete(run())
    loop.close()
    return reports, sent_at


def test_scrapes_do_not_fill_the_listen_queue_of_a_busy_server_and_resume_when_it_is_free():
    async def busy_for_a_minute(now):
        await asyncio.sleep(60 - now)
        return "load 0\n"

    reports, sent_at = scrape_for(65, busy_for_a_minute)

    assert sum(at < 60 for at in sent_at) == 3
    assert sum(at > 60 for at in sent_at) == 5
    assert [report.problems for report in reports.of(ScrapeReport)] == [{"pod": "no answer in time"}, {}]


def test_rates_and_reports_of_trouble_go_on_after_the_wall_clock_has_jumped():
    async def ten_a_second(now):
        return f"calls {10 * now}\n" if now < 20 else ""

    source = MetricSource(format="prometheus", requests=("calls",))
    reports, _ = scrape_for(30, ten_a_second, lambda now: 86400 * (5 < now < 8), source, {"metric": "rps"})

    assert [sample.rps for sample in reports.of(Sample)] == [10] * 19
    assert reports.of(ScrapeReport)[-1].problems == {"pod": "the answer has no series calls"}


async def test_through_the_api_server_only_a_redirect_that_adds_a_slash_is_followed(serve, stack):
    async def api_server(request):
        asked.append(request.path)
        if request.path.endswith("/"):
            return web.Response(text="load 2\n")
        return web.Response(status=307, headers={"Location": location})

    @asynccontextmanager
    async def tunnel(address, path):
        async with session.get(f"http://{api}/proxy{path}", allow_redirects=False) as answer:
            yield answer

    asked, api = [], await serve(api_server)
    session = await stack.enter_async_context(aiohttp.ClientSession())
    client = await stack.enter_async_context(aclosing(ScrapeClient(lambda: 0, tunnel)))

    location = "/proxy/metrics/"
    assert (await client.load_of(GAUGE, "pod:80").get()).concurrency == 2
    location = "/secrets/"
    with pytest.raises(PodFailure, match="only to the same pod"):
        await client.load_of(GAUGE, "pod:80").get()
    assert asked == ["/proxy/metrics", "/proxy/metrics/", "/proxy/metrics"]

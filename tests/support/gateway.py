"""A gateway between real callers and real servers, either of which may speak in raw bytes."""

import asyncio
import gc
import re
import socket
import time
from contextlib import suppress

import aiohttp
from aiohttp import web

from tests.support.live import eventually
from tests.support.roles import NAME, MemoryPlatform, Reports, start
from tidebook.consumers.gateway.builtin import BuiltinProxy
from tidebook.consumers.gateway.gateway import Gateway
from tidebook.consumers.role import cancel
from tidebook.infra.http.caller import Request
from tidebook.infra.platform.workloads import Pod

END = b"\r\n\r\n"
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
CLOSE = "Connection: close"
KEY = "Sec-WebSocket-Key: c2l4dGVlbiBieXRlcyEhIQ=="
WEBSOCKET = "Upgrade: websocket", "Connection: Upgrade", KEY, "Sec-WebSocket-Version: 13"
SWITCHING = b"HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: a" + END


def head(*fields, line="GET / HTTP/1.1"):
    return "\r\n".join([line, "Host: cart.example", *fields]).encode("latin-1") + END


def post(*fields):
    return head(*fields, line="POST / HTTP/1.1")


def undated(answer):
    return re.sub(rb"Date: [^\r]*\r\n", b"", answer)


async def call(stack, port, data=b""):
    reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=2**20)
    # This keeps the writer too, which would close the connection if it were collected.
    stack.callback(lambda: writer.transport.abort())
    writer.write(data)
    return reader, writer


async def serve_raw(stack, script):
    async def connected(reader, writer):
        stack.push_async_callback(cancel, asyncio.current_task())
        with suppress(ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
            await script(reader, writer)
        writer.close()

    server = await asyncio.start_server(connected, "127.0.0.1", limit=2**20)
    stack.callback(server.close)
    return f"127.0.0.1:{server.sockets[0].getsockname()[1]}"


class Rig:
    def __init__(self, stack, serve):
        self.stack, self.serve, self.reports = stack, serve, Reports()
        # The requests that are now in the pods, and what lets them finish.
        self.inside, self.finish = [], asyncio.Event()

    async def open_proxy(self):
        listener = socket.create_server(("127.0.0.1", 0))
        self.port = listener.getsockname()[1]
        return BuiltinProxy(listener)

    async def start(self, settings=(), pods=1, handler=None, **fields):
        self.platform = MemoryPlatform(settings, replicas=pods, **{"hosts": ("cart.example",)} | fields)
        self.gateway = Gateway(self.platform, self.reports, time.time, "gateway", await self.open_proxy())
        # While a proxy has a problem, the gateway beats with it.
        await start(self.stack, lambda beat: self.gateway.run(lambda *problem: problem or beat()))
        self.client = await self.stack.enter_async_context(
            aiohttp.ClientSession(
                f"http://127.0.0.1:{self.port}",
                headers={"Host": "Cart.Example:8080"},
                connector=aiohttp.TCPConnector(limit=0),
                auto_decompress=False,
            )
        )
        for _ in range(pods):
            await self.add_pod(handler)

    async def add_pod(self, handler=None, address=None):
        ready = self.platform.inventory.workloads[NAME].ready
        name = f"pod-{len(ready)}"

        async def usual(request):
            self.inside.append(name)
            try:
                if request.path == "/hold":
                    await self.finish.wait()
            finally:
                self.inside.remove(name)
            return web.Response(text=name)

        address = address or await self.serve(handler or usual)
        await self.change(ready=(*ready, Pod(name, address, address, 0)))

    async def change(self, **fields):
        """Changes the workload, and returns once the proxy knows."""
        self.platform.change(**fields)
        await self.gateway.proxy.settle()

    async def get(self, path="/", method="GET", **options):
        async with self.client.request(method, path, **options) as answer:
            return answer.status, await answer.text()

    def send(self, count, path="/hold"):
        tasks = [asyncio.create_task(self.get(path)) for _ in range(count)]
        self.stack.push_async_callback(cancel, *tasks)
        return tasks

    async def add_raw_pod(self, script):
        """`script(reader, writer)` has each connection, which is closed when it returns."""
        await self.add_pod(address=await serve_raw(self.stack, script))

    async def add_answering_pod(self, answer, until=END):
        """It gives that answer and closes. Returns the list of the requests that it reads."""
        seen = []

        async def script(reader, writer):
            seen.append(await reader.readuntil(until))
            writer.write(answer)

        await self.add_raw_pod(script)
        return seen

    async def call(self, data=b""):
        return await call(self.stack, self.port, data)

    async def exchange(self, data):
        """All that comes back until the gateway closes."""
        reader, _ = await self.call(data)
        return await reader.read()

    async def until_it_keeps(self, requests):
        """The proxy must have just so many in memory."""
        # A task that has just ended is let go in the loop's next turn, and its traceback with it.
        await asyncio.sleep(0)
        gc.collect()
        assert sum(type(item) is Request for item in gc.get_objects()) == requests

    @property
    def queue(self):
        return self.gateway.router.counts[NAME]

    async def next_sample(self):
        """The first whose whole period lies ahead."""
        count = len(self.reports)
        await eventually(lambda: len(self.reports) >= count + 2)
        return self.reports[count + 1]

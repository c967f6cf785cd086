"""The API and the dashboard, as an aiohttp application."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import cast

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from msgspec import json

from tidebook.app.config.address import Address
from tidebook.app.web import routes
from tidebook.app.web.access import Guard
from tidebook.app.web.worker_pool import HEAVY_LIMIT_S, QUICK_LIMIT_S, ApiAnswer, Question, WorkerPool, refusal
from tidebook.consumers.listener import Listener
from tidebook.domain.errors import BadInput
from tidebook.infra.bus.wire import MAX_MESSAGE_BYTES

MAX_STREAMS = 16
# An event stream reads the log this often, and sends something at least this often.
POLL_S = 0.25
HEARTBEAT_S = 15
SEND_TIMEOUT_S = 30
# The server's connections may use this share of the limit on open files.
FILES_SHARE = 1 / 16
# When that is used up, a silent connection is closed this soon, so that idle ones cannot block a health check.
CROWDED_STALL_S = 0.06
STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_NO_LOG = "This process has no log. Ask one with the decider role, or start this one with --db postgresql://..."
_NO_WORKLOADS = "This process sees no workloads. Ask one that has the executor role."
_NO_TOKEN = "The token is missing or wrong. Set TIDEBOOK_TOKEN as the service has it: `tidebook token` there prints it."

Overrider = Callable[[str, bytes], Awaitable[ApiAnswer]]
SampleTaker = Callable[[bytes], Awaitable[ApiAnswer]]


def listen(what: str, host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise BadInput(f"The {what} server cannot listen on {Address(host, port)}: {cause}.") from None


class Server:
    def __init__(self, db: str | None) -> None:
        """`db` is the log's URL. It is only ever read, and never created."""
        self._db = db
        self._streams = 0
        self._quick = WorkerPool(2, most_waiting=64, limit_s=QUICK_LIMIT_S)
        self._heavy = WorkerPool(1, most_waiting=4, limit_s=HEAVY_LIMIT_S, kill_if_abandoned=True)
        self._closing = False
        self.override: Overrider | None = None
        self.take_samples: SampleTaker | None = None

    def _application(self, listener: socket.socket) -> web.Application:
        app = web.Application(client_max_size=16 * 1024, middlewares=[_guarding(Guard(listener))])
        app.on_response_prepare.append(_add_headers)
        for path, name in routes.READS.items():
            app.router.add_get(routes.PREFIX + path, partial(self._read, name))
        app.router.add_get(routes.PREFIX + routes.OPENAPI, partial(self._read, "openapi"))
        app.router.add_get(routes.PREFIX + routes.SERVICE, self._service)
        app.router.add_get(routes.PREFIX + routes.EVENTS, self._events, allow_head=False)
        app.router.add_post(routes.PREFIX + routes.OVERRIDES, self._override)
        app.router.add_post(routes.PREFIX + routes.SAMPLES, self._samples)
        # The pages hold no data, and must load in order to ask for the token.
        app.router.add_get("/", partial(_static, STATIC / "index.html"))
        app.add_routes(web.get(f"/static/{file.name}", partial(_static, file)) for file in STATIC.iterdir())
        return app

    @asynccontextmanager
    async def serving(self, listener: socket.socket, *unguarded: web.RouteDef) -> AsyncIterator[None]:
        """`unguarded` are extra routes that need no token, such as health checks."""
        app = self._application(listener)
        app.add_routes(unguarded)
        runner = web.AppRunner(app, shutdown_timeout=0.5)
        await runner.setup()
        site = cast(web.Server, runner.server)
        port = Listener(listener, site.request_handler, share=FILES_SHARE, crowded_stall_s=CROWDED_STALL_S)
        try:
            async with port.serving(request_factory=site.request_factory):
                try:
                    yield
                finally:
                    self._closing = True
        finally:
            listener.close()
            await runner.cleanup()
            await asyncio.gather(self._quick.close(), self._heavy.close())

    async def _ask(self, name: str, path: dict[str, str], query: list[tuple[str, str]]) -> ApiAnswer:
        if self._db is None and name != "openapi":
            return refusal(503, _NO_LOG)
        # Bytes that are not UTF-8 arrive as lone surrogates, which cannot be passed on.
        path = {part: _encodable(text) for part, text in path.items()}
        question = Question(name, self._db or "", path, [(_encodable(key), _encodable(text)) for key, text in query])
        return await (self._heavy if name in routes.HEAVY else self._quick).ask(question)

    async def _read(self, name: str, request: web.Request) -> web.Response:
        return _respond(await self._ask(name, dict(request.match_info), list(request.query.items())))

    async def _service(self, _: web.Request) -> web.Response:
        service = routes.Service(round(time.time(), 3), self._db is not None, self.override is not None)
        return _respond(ApiAnswer(200, json.encode(service)))

    async def _override(self, request: web.Request) -> web.Response:
        if self.override is None:
            return _respond(refusal(409, _NO_WORKLOADS))
        name = _encodable("{namespace}/{name}".format(**request.match_info))
        # A caller that hangs up must not leave the override half written.
        return _respond(await asyncio.shield(self.override(name, await request.read())))

    async def _samples(self, request: web.Request) -> web.Response:
        if self.take_samples is None:
            return _respond(refusal(409, _NO_WORKLOADS))
        try:
            body = await request.clone(client_max_size=MAX_MESSAGE_BYTES).read()
        except web.HTTPRequestEntityTooLarge:
            return _respond(refusal(413, f"The body is over {MAX_MESSAGE_BYTES // 1024} KiB. Send fewer at a time."))
        # A caller that hangs up must not leave an array half sent.
        return _respond(await asyncio.shield(self.take_samples(body)))

    async def _events(self, request: web.Request) -> web.StreamResponse:
        if self._streams >= MAX_STREAMS:
            return _respond(refusal(429, f"{MAX_STREAMS} streams are open, which is the limit."))
        self._streams += 1
        try:
            return await self._stream(request)
        finally:
            self._streams -= 1

    async def _stream(self, request: web.Request) -> web.StreamResponse:
        filters = [(key, text) for key, text in request.query.items() if key != "after"]
        after = request.headers.get("Last-Event-ID") or request.query.get("after", "now")
        answer = await self._ask("feed", {}, [*filters, ("after", after)])
        if answer.status != 200:
            return _respond(answer)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"})
        await response.prepare(request)
        sent_at = -float("inf")
        # A reader that has stopped reading is dropped. It can resume from its last id.
        with suppress(TimeoutError, ConnectionError):
            while answer.status in (200, 429) and not self._closing:
                feed = json.decode(answer.body) if answer.status == 200 else {}
                after = feed.get("after", after)
                if feed.get("text") or time.monotonic() - sent_at > HEARTBEAT_S:
                    # An id on its own gives even a reader that has had no event a place to resume from.
                    sent_at = time.monotonic()
                    await _send(response, f"{feed.get('text', '')}id: {after}\n\n".encode())
                await asyncio.sleep(0 if feed.get("more") else POLL_S)
                answer = await self._ask("feed", {}, [*filters, ("after", after)])
            if not self._closing:
                await _send(response, b"event: failure\ndata: %b\n\n" % answer.body)
        return response


async def _send(response: web.StreamResponse, data: bytes) -> None:
    async with asyncio.timeout(SEND_TIMEOUT_S):
        await response.write(data)


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _respond(answer: ApiAnswer) -> web.Response:
    headers = {"WWW-Authenticate": "Bearer"} if answer.status == 401 else None
    return web.Response(status=answer.status, body=answer.body, content_type="application/json", headers=headers)


def _guarding(guard: Guard) -> Middleware:
    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        resource = request.match_info.route.resource
        if resource and resource.canonical.startswith(routes.PREFIX) and not guard.admits(request):
            return _respond(refusal(401, _NO_TOKEN))
        try:
            return await handler(request)
        except web.HTTPClientError as error:
            response = _respond(refusal(error.status, f"{error.reason}. {routes.PREFIX}{routes.OPENAPI} has the API."))
            if "Allow" in error.headers:
                response.headers["Allow"] = error.headers["Allow"]
            return response

    return guarded


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


async def _static(path: Path, _: web.Request) -> web.Response:
    return web.Response(body=path.read_bytes(), content_type=_TYPES.get(path.suffix), charset="utf-8")

"""The API and the dashboard, as an aiohttp application."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec import json

from tidebook.app.config.address import Address
from tidebook.app.web import routes
from tidebook.app.web.access import Access, Guard, encodable, name_in
from tidebook.app.web.callers import Caller, Denied
from tidebook.app.web.routes import Scope
from tidebook.app.web.worker_pool import (
    HEAVY_LIMIT_S,
    QUICK_LIMIT_S,
    UNREVIEWED,
    ApiAnswer,
    Question,
    WorkerPool,
    refusal,
)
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
_MOST_ROUNDS_OF_REVIEW = 4

Overrider = Callable[[str, bytes, Access], Awaitable[ApiAnswer]]
SampleTaker = Callable[[bytes, Caller], Awaitable[ApiAnswer]]


class Route(NamedTuple):
    """The server takes routes only in this form, so none can be served without a scope."""

    method: str
    path: str
    scope: Scope
    handler: Callable[[web.Request, Access], Awaitable[web.StreamResponse]]


def listen(what: str, host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise BadInput(f"The {what} server cannot listen on {Address(host, port)}: {cause}.") from None


class Server:
    def __init__(self, db: str | None, *more_routes: Route) -> None:
        """`db` is the log's URL. It is only ever read, and never created."""
        self._db = db
        self._streams = 0
        self._quick = WorkerPool(2, most_waiting=64, limit_s=QUICK_LIMIT_S)
        self._heavy = WorkerPool(1, most_waiting=4, limit_s=HEAVY_LIMIT_S, kill_if_abandoned=True)
        self._closing = False
        self.guard = Guard()
        self.override: Overrider | None = None
        self.take_samples: SampleTaker | None = None
        self.routes = [*self._own_routes(), *more_routes]

    def _own_routes(self) -> list[Route]:
        api = [
            *(Route("GET", path, scope, partial(self._read, name)) for path, (name, scope) in routes.READS.items()),
            Route("GET", routes.OPENAPI, Scope.ANY_CALLER, partial(self._read, "openapi")),
            Route("GET", routes.SERVICE, Scope.ANY_CALLER, self._service),
            Route("GET", routes.EVENTS, Scope.LIST, self._events),
            Route("POST", routes.OVERRIDES, Scope.WRITE_WORKLOAD, self._override),
            Route("POST", routes.SAMPLES, Scope.WRITE_NAMED, self._samples),
        ]
        # The pages hold no data, and must load in order to ask for the token.
        files = {"/": STATIC / "index.html"} | {f"/static/{file.name}": file for file in STATIC.iterdir()}
        return [
            *(route._replace(path=routes.PREFIX + route.path) for route in api),
            *(Route("GET", path, Scope.NO_DATA, partial(_static, file)) for path, file in files.items()),
        ]

    @asynccontextmanager
    async def serving(self, listener: socket.socket) -> AsyncIterator[None]:
        self.guard.listens_on(listener)
        app = web.Application(client_max_size=16 * 1024, middlewares=[_refusing_in_json])
        app.on_response_prepare.append(_add_headers)
        for route in self.routes:
            app.router.add_route(route.method, route.path, partial(self._guarded, route))
            if route.method == "GET" and route.handler != self._events:
                app.router.add_head(route.path, partial(self._guarded, route))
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

    async def _guarded(self, route: Route, request: web.Request) -> web.StreamResponse:
        try:
            return await route.handler(request, await self.guard.admit(request, route.scope))
        except Denied as denied:
            return _respond(refusal(denied.status, str(denied)))

    async def _ask(self, name: str, subject: str, query: Iterable[tuple[str, str]], access: Access) -> ApiAnswer:
        if self._db is None and name != "openapi":
            return refusal(503, _NO_LOG)
        pairs = [(encodable(key), encodable(text)) for key, text in query]
        workers = self._heavy if name in routes.HEAVY else self._quick
        visible = access.visible
        for _ in range(_MOST_ROUNDS_OF_REVIEW):
            answer = await workers.ask(Question(name, self._db or "", subject, pairs, visible))
            if answer.status != UNREVIEWED:
                return answer
            self.guard.areas = json.decode(answer.body, type=frozenset[str])
            visible = await access.caller.listable(self.guard.areas)
        return refusal(429, "The log gains namespaces faster than rights to them are reviewed. Try again in a moment.")

    async def _read(self, name: str, request: web.Request, access: Access) -> web.Response:
        subject = name_in(request) if request.match_info else ""
        return _respond(await self._ask(name, subject, request.query.items(), access))

    async def _service(self, request: web.Request, access: Access) -> web.Response:
        caller = access.caller
        name = encodable(request.query.get("workload", ""))
        service = routes.Service(
            now=round(time.time(), 3),
            reads_log=self._db is not None,
            takes_overrides=self.override is not None,
            caller=caller.kind,
            user=caller.name,
            may_override=await caller.may_write(name) if name else None,
        )
        return _respond(ApiAnswer(200, json.encode(service)))

    async def _override(self, request: web.Request, access: Access) -> web.Response:
        if self.override is None:
            return _respond(refusal(409, _NO_WORKLOADS))
        body = await request.read()
        # A caller that hangs up must not leave the override half written.
        return _respond(await asyncio.shield(self.override(name_in(request), body, access)))

    async def _samples(self, request: web.Request, access: Access) -> web.Response:
        if self.take_samples is None:
            return _respond(refusal(409, _NO_WORKLOADS))
        try:
            body = await request.clone(client_max_size=MAX_MESSAGE_BYTES).read()
        except web.HTTPRequestEntityTooLarge:
            return _respond(refusal(413, f"The body is over {MAX_MESSAGE_BYTES // 1024} KiB. Send fewer at a time."))
        # A caller that hangs up must not leave an array half sent.
        return _respond(await asyncio.shield(self.take_samples(body, access.caller)))

    async def _events(self, request: web.Request, _: Access) -> web.StreamResponse:
        if self._streams >= MAX_STREAMS:
            return _respond(refusal(429, f"{MAX_STREAMS} streams are open, which is the limit."))
        self._streams += 1
        try:
            return await self._stream(request)
        finally:
            self._streams -= 1

    async def _next_events(self, request: web.Request, after: str) -> ApiAnswer:
        """The caller is admitted again for each batch, since a stream can outlast its token and its rights."""
        filters = [(key, text) for key, text in request.query.items() if key != "after"]
        try:
            access = await self.guard.admit(request, Scope.LIST)
            return await self._ask("feed", "", [*filters, ("after", after)], access)
        except Denied as denied:
            return refusal(denied.status, str(denied))

    async def _stream(self, request: web.Request) -> web.StreamResponse:
        after = request.headers.get("Last-Event-ID") or request.query.get("after", "now")
        answer = await self._next_events(request, after)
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
                answer = await self._next_events(request, after)
            if not self._closing:
                await _send(response, b"event: failure\ndata: %b\n\n" % answer.body)
        return response


async def _send(response: web.StreamResponse, data: bytes) -> None:
    async with asyncio.timeout(SEND_TIMEOUT_S):
        await response.write(data)


def _respond(answer: ApiAnswer) -> web.Response:
    headers = {"WWW-Authenticate": "Bearer"} if answer.status == 401 else None
    return web.Response(status=answer.status, body=answer.body, content_type="application/json", headers=headers)


@web.middleware
async def _refusing_in_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPClientError as error:
        response = _respond(refusal(error.status, f"{error.reason}. {routes.PREFIX}{routes.OPENAPI} has the API."))
        if "Allow" in error.headers:
            response.headers["Allow"] = error.headers["Allow"]
        return response


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


async def _static(path: Path, _: web.Request, __: Access) -> web.Response:
    return web.Response(body=path.read_bytes(), content_type=_TYPES.get(path.suffix), charset="utf-8")

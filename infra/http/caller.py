"""The gateway's side of a caller's connection: its requests, one after another, and their answers."""

import asyncio
import re
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus

import structlog

from tidebook.infra.http.connection import BUFFER_BYTES, Connection, reset
from tidebook.infra.http.messages import Body, Framing, Malformed, MessageHead, chunk, read_request_head
from tidebook.infra.http.port import Accepted, Port
from tidebook.infra.runtime import telemetry

# The wait before checking whether a caller that has half-closed still listens. A quick answer needs no check.
FIRST_CHECK_S = 0.1
# Closing with data unread sends a reset, which can destroy the answer. So what still comes is read for this long.
LINGER_S = 10
_EVERY_ANSWER_BEGINS = b"HTTP/1.1 "
_ABSOLUTE_TARGET = re.compile(rb"https?://([^/?#@]+)([/?].*|)", re.IGNORECASE)

log = structlog.get_logger()


class Request:
    """One request from a caller, and the means to answer it."""

    def __init__(self, caller: "Caller", head: MessageHead) -> None:
        """Raises Malformed."""
        self.caller = caller
        self.head = head
        self.target = head.target
        hosts = head.values(b"host")
        if len(hosts) > 1 or (not hosts and head.version == "1.1"):
            raise Malformed("it must have one Host")
        if head.method == b"CONNECT":
            raise Malformed("CONNECT is not supported", HTTPStatus.NOT_IMPLEMENTED)
        self.host = hosts[0] if hosts else b""
        if not self.target.startswith(b"/") and (head.method, self.target) != (b"OPTIONS", b"*"):
            absolute = _ABSOLUTE_TARGET.fullmatch(self.target)
            if not absolute:
                raise Malformed("its target is neither a path nor an http URL")
            self.host = absolute[1]
            self.target = b"/" + absolute[2].removeprefix(b"/")
        self.body = Body(caller, head.length(otherwise=0))
        self.keep_alive = head.keeps_alive
        # Whether its answer has begun, and has been written in full.
        self.begun = self.answered = False
        # Whether the gateway is waiting for more of its body.
        self.reading = False
        self._answer_in_chunks = False
        self._expects_continue = head.version == "1.1" and b"100-continue" in head.tokens(b"expect")

    async def read(self) -> bytes:
        """The next part of its body, which is empty only at the end. Raises Malformed."""
        if self._expects_continue and not self.begun:
            self._expects_continue = False
            self.caller.write_head(b"HTTP/1.1 100 Continue\r\n\r\n")
        self.reading = True
        try:
            return await self.body.read()
        finally:
            self.reading = False

    def inform(self, interim: MessageHead) -> None:
        """Passes on an interim answer, such as 103 Early Hints. HTTP/1.0 has none."""
        if self.head.version == "1.1":
            self.caller.write_head(b"HTTP/1.1 %d %b\r\n%b\r\n" % (interim.status, interim.reason, interim.end_to_end()))

    def switch_protocols(self, answer: MessageHead) -> None:
        """From here on `body` is whatever else the caller sends."""
        upgrade = b"Upgrade: %b\r\nConnection: Upgrade\r\n" % b", ".join(answer.values(b"upgrade"))
        self.caller.write_head(b"HTTP/1.1 101 %b\r\n%b%b\r\n" % (answer.reason, answer.end_to_end(), upgrade))
        self.begun = True
        self.keep_alive = False
        self.body = Body(self.caller, Framing.UNTIL_CLOSE)

    def begin(self, answer: MessageHead, length: int | Framing, start: bytes) -> None:
        """Writes the answer's head, with the start of its body if that has a length."""
        fields = answer.end_to_end()
        if not answer.values(b"date"):
            fields += _date(int(time.time()))
        if isinstance(length, Framing) and self.head.version == "1.1":
            self._answer_in_chunks = True
            fields += b"Transfer-Encoding: chunked\r\n"
        elif isinstance(length, Framing):
            self.keep_alive = False
        self._begin(answer.status, answer.reason, fields, start)

    def write(self, data: bytes, source: Body) -> None:
        """Writes what was just read from the answer's body."""
        self.caller.write(chunk(data, source) if self._answer_in_chunks else data)

    def respond(self, status: int, text: str) -> None:
        """Sends the gateway's own answer. One that has begun is reset instead, so that half cannot pass for all."""
        if self.begun:
            if not self.answered:
                reset(self.caller.transport)
            return
        body = text.encode()
        fields = _own_fields(status, body)
        self._begin(status, HTTPStatus(status).phrase.encode(), fields, b"" if self.head.method == b"HEAD" else body)
        self.answered = True

    def refuse(self, fault: Malformed) -> None:
        self.keep_alive = False
        self.respond(fault.status, _refusal(fault))

    def _begin(self, status: int, reason: bytes, fields: bytes, start: bytes) -> None:
        # The rest of a body that was refused is not worth waiting for.
        if not self.caller.port.keeps_connections or (status >= 300 and not self.body.done):
            self.keep_alive = False
        if not self.keep_alive:
            fields += b"Connection: close\r\n"
        elif self.head.version == "1.0":
            fields += b"Connection: keep-alive\r\n"
        self.begun = True
        self.caller.write_head(b"HTTP/1.1 %d %b\r\n%b\r\n%b" % (status, reason, fields, start))


class Caller(Connection, Accepted):
    """A caller's connection. When the caller has gone, `gone` is set and the handler of its request is cancelled."""

    def __init__(self, port: Port, handle: Callable[[Request], Awaitable[None]]) -> None:
        super().__init__()
        self.port = port
        self._handle = handle
        self.gone = False
        # Called if the caller stops sending while its answer is under way.
        self.on_half_close: Callable[[], None] | None = None
        self._request: Request | None = None
        self._requests_served = 0
        self._received_bytes = 0
        # How much of the next answer has been sent already, to learn whether the caller listens.
        self._sent_ahead = 0
        self._task: asyncio.Task[None] | None = None
        self._listen_check: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        peer = transport.get_extra_info("peername")
        self.address: str | None = peer[0] if peer else None

    def data_received(self, data: bytes) -> None:
        self._received_bytes += len(data)
        super().data_received(data)

    def eof_received(self) -> bool:
        if self.on_half_close:
            self.on_half_close()
        self._listen_check = self._loop.call_later(FIRST_CHECK_S, self._check_listens, 0.02)
        return super().eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.gone = True
        self.port.forget(self)
        if self._listen_check:
            self._listen_check.cancel()
        if self._task:
            self._task.cancel()

    @property
    def busy(self) -> bool:
        return self._request is not None

    def awaited(self) -> object:
        request = self._request
        if request is None:
            # A head must come whole in time, so a trickle is no progress.
            return self._requests_served
        # Once both sides have spoken, a body of no given length is a stream, and may be quiet.
        streaming = request.begun and not request.answered and isinstance(request.body.length, Framing)
        return (self._requests_served, self._received_bytes) if request.reading and not streaming else None

    def drop(self) -> None:
        if self._request:
            self._request.refuse(Malformed("the rest of its body did not come", HTTPStatus.REQUEST_TIMEOUT))
        elif self.buffer and self.writable:
            self._refuse(Malformed("the rest of its head did not come", HTTPStatus.REQUEST_TIMEOUT))
        self.transport.close()

    def write_head(self, head: bytes) -> None:
        self.write(head[self._sent_ahead :])
        self._sent_ahead = 0

    async def serve(self) -> None:
        if self.gone:
            return
        self._task = asyncio.current_task()
        try:
            while await self._serve_next():
                await self.drain()
                if self.buffer:
                    # Pipelined requests that the gateway answers itself never wait, and would starve the event loop.
                    await asyncio.sleep(0)
            await self._linger()
        finally:
            self._task = None
            self.transport.close()

    async def _serve_next(self) -> bool:
        """Serves one request. Returns whether another may follow."""
        # Some old clients send an empty line after a body. It is not the start of a request.
        if self.buffer == b"\r\n":
            self.take(2)
        if not self.buffer and not await self.more():
            return False
        try:
            self._request = request = Request(self, await read_request_head(self))
        except Malformed as fault:
            self._refuse(fault)
            return False
        try:
            await self._handle(request)
        except Malformed as fault:
            request.refuse(fault)
        except Exception:
            log.exception("A request failed in the gateway")
            request.respond(HTTPStatus.INTERNAL_SERVER_ERROR, "The gateway failed. Its log has the cause.\n")
        finally:
            self._request = self.on_half_close = None
            self._requests_served += 1
            if not request.answered:
                reset(self.transport)
        return request.answered and request.keep_alive and request.body.done

    def _refuse(self, fault: Malformed) -> None:
        """Answers bytes that could not be read as a request."""
        body = _refusal(fault).encode()
        phrase = HTTPStatus(fault.status).phrase.encode()
        fields = _own_fields(fault.status, body) + b"Connection: close\r\n"
        self.write_head(b"HTTP/1.1 %d %b\r\n%b\r\n%b" % (fault.status, phrase, fields, body))

    async def _linger(self) -> None:
        self.half_close()
        with suppress(TimeoutError):
            async with asyncio.timeout(LINGER_S):
                while self.take(BUFFER_BYTES) or await self.more():
                    pass

    def _check_listens(self, next_in_s: float) -> None:
        """A caller that hung up and one that only half-closed look the same, until the first is sent something.

        Then its machine answers with a reset. All answers begin alike, so those bytes can be sent ahead, one by one.
        """
        if self.transport.is_closing():
            return
        if self.transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self.transport.abort()
            return
        if self._request and not self._request.begun and self._sent_ahead < len(_EVERY_ANSWER_BEGINS):
            self.write(_EVERY_ANSWER_BEGINS[self._sent_ahead : self._sent_ahead + 1])
            self._sent_ahead += 1
        self._listen_check = self._loop.call_later(next_in_s, self._check_listens, min(2 * next_in_s, 2))


def _refusal(fault: Malformed) -> str:
    """Counts a refused request, and returns the text of its answer."""
    telemetry.GATEWAY_ERRORS.labels("bad_request").inc()
    return f"The request is refused: {fault}.\n"


def _own_fields(status: int, body: bytes) -> bytes:
    fields = b"Content-Type: text/plain; charset=utf-8\r\nContent-Length: %d\r\n" % len(body) + _date(int(time.time()))
    if status == HTTPStatus.SERVICE_UNAVAILABLE:
        fields += b"Retry-After: 1\r\n"
    return fields


@lru_cache(maxsize=1)
def _date(second: int) -> bytes:
    return b"Date: %b\r\n" % formatdate(second, usegmt=True).encode()

"""An HTTP client for thousands of small GETs a second. It calls back, as a task would cost more than a GET."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import httptools
from msgspec import Struct

from tidebook.infra.http.addresses import split_address

IDLE_S = 15
MAX_HEAD_BYTES = 64 * 1024
# So many heads are remembered, of answers up to this size.
_MOST_HEADS = 256
_SMALL_BYTES = 1024


class Request(Struct, frozen=True, gc=False):
    """A GET that can be sent again and again."""

    address: str
    path: str
    # The most bytes in the answer's body.
    limit: int
    # Whether the connection may stay open for the next request.
    keep: bool
    encoded: bytes

    @classmethod
    def of(cls, address: str, path: str, headers: Mapping[str, str], limit: int, keep: bool) -> "Request":
        lines = "".join([f"{name}: {value}\r\n" for name, value in {"Host": address, **headers}.items()])
        if not keep:
            lines += "Connection: close\r\n"
        return cls(address, path, limit, keep, f"GET {path} HTTP/1.1\r\n{lines}\r\n".encode())


class Answer(Struct, gc=False):
    status: int
    content_type: str
    body: bytes
    location: str = ""


class _Head(Struct, gc=False):
    """What the parser made of a head that gave the body's length and kept the connection open."""

    status: int
    content_type: str
    location: str
    length: int


class Unreachable(OSError):
    """No connection could be made."""


class TooLong(OSError):
    """The answer is longer than its limit."""


Receive = Callable[[Answer | OSError], None]


class Sent(Protocol):
    def cancel(self) -> object:
        """Gives the request up. Call it only while its outcome is still to come."""


class HttpClient(Protocol):
    """All that the scraper needs of the network."""

    def send(self, request: Request, receive: Receive) -> Sent:
        """Calls `receive` once, in a later turn of the event loop, unless the request is cancelled."""

    def close(self) -> None: ...


async def get(client: HttpClient, request: Request) -> Answer:
    """One request, for a caller that can afford to await it. Raises OSError."""
    received: asyncio.Queue[Answer | OSError] = asyncio.Queue()
    sent = client.send(request, received.put_nowait)
    try:
        outcome = await received.get()
    except asyncio.CancelledError:
        if received.empty():
            sent.cancel()
        raise
    if isinstance(outcome, OSError):
        raise outcome
    return outcome


class AwaitingClient(ABC):
    """A client that is written as a coroutine, at the cost of a task for each request."""

    @abstractmethod
    async def get(self, request: Request) -> Answer:
        """Raises OSError."""

    def send(self, request: Request, receive: Receive) -> Sent:
        return asyncio.create_task(self._deliver(request, receive))

    async def _deliver(self, request: Request, receive: Receive) -> None:
        try:
            answer = await self.get(request)
        except OSError as error:
            receive(error)
        else:
            receive(answer)

    def close(self) -> None:  # noqa: B027
        pass


class KeepAliveClient:
    """Keeps at most one idle connection to each address."""

    def __init__(self) -> None:
        self._idle: dict[str, _Connection] = {}
        self._heads: dict[bytes, _Head] = {}
        self._expiry: asyncio.TimerHandle | None = None

    def send(self, request: Request, receive: Receive) -> Sent:
        connection = self._idle.pop(request.address, None) if request.keep else None
        if connection is None or connection.transport.is_closing():
            connection = _Connection(self._idle, self._heads)
            if request.keep and self._expiry is None:
                self._close_unused()
        connection.ask(request, receive)
        return connection

    def close(self) -> None:
        if self._expiry:
            self._expiry.cancel()
            self._expiry = None
        while self._idle:
            self._idle.popitem()[1].transport.abort()

    def _close_unused(self) -> None:
        """Closes the connections that have had no request since the last call."""
        self._expiry = asyncio.get_running_loop().call_later(IDLE_S, self._close_unused)
        for address, connection in list(self._idle.items()):
            if not connection.was_used:
                del self._idle[address]
                connection.transport.abort()
            connection.was_used = False


class _Connection(asyncio.Protocol):
    """Carries one request at a time, and between them waits in `idle`. The parser calls the `on_` methods."""

    __slots__ = (
        *("_answer", "_body", "_connecting", "_content_type", "_framed", "_has_answered", "_has_head", "_heads"),
        *("_idle", "_location", "_parser", "_receive", "_received_bytes", "_request", "_stays_open", "transport"),
        "was_used",
    )
    transport: asyncio.Transport

    def __init__(self, idle: "dict[str, _Connection]", heads: dict[bytes, _Head]) -> None:
        self._idle = idle
        self._heads = heads
        self._connecting: asyncio.Task[None] | None = None
        self._has_answered = False
        self._body = bytearray()

    def ask(self, request: Request, receive: Receive) -> None:
        self.was_used = True
        self._request = request
        self._receive: Receive | None = receive
        self._received_bytes = 0
        self._has_head = False
        # Whether the head says where the body ends.
        self._framed = False
        self._content_type = b""
        self._location = b""
        self._answer: Answer | None = None
        self._stays_open = False
        if self._has_answered:
            self.transport.write(request.encoded)
        else:
            self._connecting = asyncio.create_task(self._connect())

    def cancel(self) -> None:
        self._receive = None
        if self._connecting:
            self._connecting.cancel()
        else:
            self.transport.abort()

    async def _connect(self) -> None:
        try:
            await asyncio.get_running_loop().create_connection(lambda: self, *split_address(self._request.address))
        except (OSError, ValueError, OverflowError):
            self._deliver(Unreachable())

    def connection_made(self, transport: Any) -> None:
        self._connecting = None
        self.transport = transport
        self._parser = httptools.HttpResponseParser(self)
        if self._receive:
            transport.write(self._request.encoded)
        else:
            transport.abort()

    def data_received(self, data: bytes) -> None:
        if self._receive is None:
            self.transport.abort()
            return
        request = self._request
        # Pods of one kind answer with the same few heads, and the parser's callbacks cost more than all else here.
        head = body = b""
        if not self._received_bytes and len(data) <= _SMALL_BYTES:
            head, _, body = data.partition(b"\r\n\r\n")
        known = self._heads.get(head)
        if known and known.length == len(body) <= request.limit:
            self._finish(Answer(known.status, known.content_type, body, known.location), stays_open=True)
            return
        self._received_bytes += len(data)
        error: OSError | None = None
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            error = ConnectionError()
        # The second limit is for an endless head or endless chunk framing, which add nothing to the body.
        if len(self._body) > request.limit or self._received_bytes > 2 * request.limit + MAX_HEAD_BYTES:
            self._answer = None
            error = TooLong()
        outcome = self._answer or error
        if outcome is None:
            return
        stays_open = self._stays_open and not error
        # Only a length makes the body exactly what follows the head.
        if stays_open and isinstance(outcome, Answer) and body and body == outcome.body:
            if len(self._heads) == _MOST_HEADS:
                self._heads.clear()
            self._heads[head] = _Head(outcome.status, outcome.content_type, outcome.location, len(body))
        self._finish(outcome, stays_open)

    def _finish(self, outcome: Answer | OSError, stays_open: bool) -> None:
        request = self._request
        if stays_open and request.keep and request.address not in self._idle:
            self._has_answered = True
            self._idle[request.address] = self
        else:
            self.transport.abort()
        self._deliver(outcome)

    def connection_lost(self, error: Exception | None) -> None:
        # The parser refers to this object, which would otherwise wait for the garbage collector.
        parser = self._parser
        del self._parser
        if self._receive is None:
            if self._idle.get(self._request.address) is self:
                del self._idle[self._request.address]
        elif self._has_answered and not self._received_bytes:
            # The server may have closed it just as it was used.
            self._has_answered = False
            self.ask(self._request, self._receive)
        elif self._has_head and not (self._framed or error):
            # An answer with neither a length nor chunks ends with its connection.
            self._deliver(self._answer_so_far(parser.get_status_code()))
        else:
            self._deliver(ConnectionError())

    def _deliver(self, outcome: Answer | OSError) -> None:
        receive = self._receive
        self._receive = self._answer = None
        # An idle connection must not hold on to a page of megabytes.
        self._body.clear()
        if receive:
            receive(outcome)

    def _answer_so_far(self, status: int) -> Answer:
        return Answer(status, self._content_type.decode("latin-1"), bytes(self._body), self._location.decode("latin-1"))

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name == b"content-type":
            self._content_type = value
        elif name in (b"content-length", b"transfer-encoding"):
            self._framed = True
        elif name == b"location":
            self._location = value

    def on_headers_complete(self) -> None:
        self._has_head = True

    def on_body(self, data: bytes) -> None:
        self._body += data

    def on_message_complete(self) -> None:
        # A server that sends a second answer to one request is not asked on this connection again.
        self._stays_open = self._answer is None and self._parser.should_keep_alive()
        self._answer = self._answer or self._answer_so_far(self._parser.get_status_code())

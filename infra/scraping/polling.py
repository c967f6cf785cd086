"""An HTTP client for thousands of small GETs a second. aiohttp's client takes five times as long for each."""

import asyncio
from typing import Any, NamedTuple, Protocol

import httptools

IDLE_S = 15
MAX_HEAD_BYTES = 64 * 1024


class Answer(NamedTuple):
    status: int
    content_type: str
    body: bytes
    location: str = ""


class Unreachable(OSError):
    """No connection could be made."""


class TooLong(OSError):
    """The answer is longer than its limit."""


class HttpClient(Protocol):
    """All that the scraper needs of the network."""

    async def get(self, address: str, path: str, headers: dict[str, str], limit: int, keep: bool) -> Answer:
        """Raises OSError. With `keep`, the connection may stay open for the next request."""

    def close(self) -> None: ...


class _Connection(asyncio.Protocol):
    """Carries one request at a time. The parser calls the `on_` methods."""

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._answer: asyncio.Future[Answer] | None = None
        self.received_bytes = 0
        self.used_at = 0.0

    def connection_made(self, transport: Any) -> None:
        self.transport: asyncio.Transport = transport

    def ask(self, request: bytes, limit: int) -> "asyncio.Future[Answer]":
        self._answer = asyncio.get_running_loop().create_future()
        self._limit = limit
        self.received_bytes = 0
        self._has_head = False
        # Whether the head says where the body ends.
        self._framed = False
        self._content_type = b""
        self._location = b""
        self._body = bytearray()
        self.transport.write(request)
        return self._answer

    def data_received(self, data: bytes) -> None:
        self.received_bytes += len(data)
        try:
            if self._answer is None:
                raise ConnectionError
            self._parser.feed_data(data)
            # The second limit is for an endless head or endless chunk framing, which add nothing to the body.
            if len(self._body) > self._limit or self.received_bytes > 2 * self._limit + MAX_HEAD_BYTES:
                raise TooLong
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._end(ConnectionError())
        except OSError as error:
            self._end(error)

    def connection_lost(self, error: Exception | None) -> None:
        # An answer with neither a length nor chunks ends with its connection.
        if self._answer and self._has_head and not (self._framed or error):
            self.on_message_complete()
        self._end(ConnectionError())

    def _end(self, error: OSError) -> None:
        self.transport.abort()
        if self._answer and not self._answer.done():
            self._answer.set_exception(error)

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name == b"content-type":
            self._content_type = value
        elif name == b"location":
            self._location = value
        elif name in (b"content-length", b"transfer-encoding"):
            self._framed = True

    def on_headers_complete(self) -> None:
        self._has_head = True

    def on_body(self, data: bytes) -> None:
        self._body += data

    def on_message_complete(self) -> None:
        if self._answer and not self._answer.done() and len(self._body) <= self._limit:
            content_type = self._content_type.decode("latin-1")
            location = self._location.decode("latin-1")
            self._answer.set_result(Answer(self._parser.get_status_code(), content_type, bytes(self._body), location))
            self._answer = None
            if not self._parser.should_keep_alive():
                self.transport.close()


class KeepAliveClient:
    """Keeps at most one idle connection to each address."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._swept_at = 0.0
        self._idle: dict[str, _Connection] = {}

    def close(self) -> None:
        while self._idle:
            self._idle.popitem()[1].transport.abort()

    async def get(self, address: str, path: str, headers: dict[str, str], limit: int, keep: bool) -> Answer:
        """Raises OSError."""
        lines = "".join([f"{name}: {value}\r\n" for name, value in ({"Host": address} | headers).items()])
        if not keep:
            lines += "Connection: close\r\n"
        request = f"GET {path} HTTP/1.1\r\n{lines}\r\n".encode()
        connection = self._idle.pop(address, None) if keep else None
        if connection and not connection.transport.is_closing():
            try:
                return await self._ask(address, connection, request, limit, keep)
            except ConnectionError:
                # The server may have closed it just as it was used.
                if connection.received_bytes:
                    raise
        host, _, port = address.rpartition(":")
        try:
            _, connection = await self._loop.create_connection(_Connection, host.strip("[]"), int(port))
        except (OSError, UnicodeError):
            raise Unreachable from None
        return await self._ask(address, connection, request, limit, keep)

    async def _ask(self, address: str, connection: _Connection, request: bytes, limit: int, keep: bool) -> Answer:
        try:
            answer = await connection.ask(request, limit)
            if keep and address not in self._idle:
                self._keep(address, connection)
            return answer
        finally:
            if self._idle.get(address) is not connection:
                connection.transport.abort()

    def _keep(self, address: str, connection: _Connection) -> None:
        now = self._loop.time()
        self._idle[address] = connection
        connection.used_at = now
        if now - self._swept_at > IDLE_S:
            self._swept_at = now
            expired = [address for address, idle in self._idle.items() if now - idle.used_at > IDLE_S]
            for unused in expired:
                self._idle.pop(unused).transport.abort()

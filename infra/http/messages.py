"""Reads HTTP/1.1 messages (RFC 9112). Names and values stay the bytes that came, in their order.

llhttp checks each head. Bodies are framed here, since its binding cannot be told that an answer is to a HEAD, does not
say where in a buffer a message ends, and skips the body of any request that offers an upgrade.
"""

import re
from enum import Enum
from http import HTTPStatus

import httptools

from tidebook.infra.http.connection import Connection

# The limit on a whole head, and on a body's trailers.
MAX_HEAD_BYTES = 256 * 1024

_HOP_BY_HOP = frozenset((b"connection", b"keep-alive", b"proxy-connection", b"te", b"transfer-encoding", b"upgrade"))
# If the `Connection` field could have these removed, a body could be passed off as a second request.
_ESSENTIAL = frozenset((b"content-length", b"host"))
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_CHUNK_SIZE = re.compile(rb"([0-9A-Fa-f]{1,16})[ \t]*(?:;[^\r\n\0]*)?\r\n")
_TRAILER = re.compile(rb"[-!#$%&'*+.^_`|~0-9A-Za-z]+:[^\r\n\0]*\r\n")


class Malformed(Exception):
    """The bytes are no message that can be passed on. `status` is the answer to give if a caller sent them."""

    def __init__(self, cause: str, status: int = HTTPStatus.BAD_REQUEST) -> None:
        super().__init__(cause)
        self.status = status


class Truncated(Malformed):
    def __init__(self) -> None:
        super().__init__("the connection ended before the message did")


class Framing(Enum):
    """How the end of a body is marked when it has no Content-Length."""

    CHUNKED = "chunked"
    UNTIL_CLOSE = "until close"


class MessageHead:
    """A request's or an answer's first line and header fields. The parser calls the `on_` methods."""

    def __init__(self) -> None:
        self.method = self.target = self.reason = b""
        self.version = ""
        self.status = 0
        self.complete = False
        # Each field's name in lower case, and its whole line.
        self._fields: list[tuple[bytes, bytes]] = []
        self._values: dict[bytes, list[bytes]] = {}

    def on_url(self, part: bytes) -> None:
        self.target += part

    def on_status(self, part: bytes) -> None:
        self.reason += part

    def on_header(self, name: bytes, value: bytes) -> None:
        lower = name.lower()
        self._fields.append((lower, b"%b: %b\r\n" % (name, value)))
        self._values.setdefault(lower, []).append(value.rstrip(b" \t"))

    def on_headers_complete(self) -> None:
        self.complete = True

    def values(self, name: bytes) -> list[bytes]:
        """The name must be in lower case."""
        return self._values.get(name, [])

    def tokens(self, name: bytes) -> list[bytes]:
        """The members of a field that is a list, in lower case."""
        if name not in self._values:
            return []
        return [token.strip() for token in b",".join(self._values[name]).lower().split(b",") if token.strip()]

    @property
    def keeps_alive(self) -> bool:
        options = self.tokens(b"connection")
        return b"close" not in options and (self.version == "1.1" or b"keep-alive" in options)

    def end_to_end(self, without: frozenset[bytes] = frozenset()) -> bytes:
        """The lines of the fields that a proxy passes on, less those named in `without`."""
        dropped = _HOP_BY_HOP.union(without, set(self.tokens(b"connection")) - _ESSENTIAL)
        return b"".join([line for name, line in self._fields if name not in dropped])

    def length(self, otherwise: int | Framing) -> int | Framing:
        """The body's length or framing, or `otherwise` if the head gives neither. Raises Malformed."""
        if b"transfer-encoding" in self._values:
            codings = self.tokens(b"transfer-encoding")
            if self.version != "1.1" or codings[-1:] != [b"chunked"] or b"content-length" in self._values:
                raise Malformed("Transfer-Encoding needs HTTP/1.1, `chunked` at its end, and no Content-Length")
            if len(codings) > 1:
                raise Malformed("the only transfer coding that is supported is chunked", HTTPStatus.NOT_IMPLEMENTED)
            return Framing.CHUNKED
        lengths = self.values(b"content-length")
        # The parser has checked that there is one, and that it fits 64 bits. int() would refuse thousands of zeros.
        return int(lengths[0].lstrip(b"0") or 0) if lengths else otherwise


async def read_request_head(connection: Connection) -> MessageHead:
    head = MessageHead()
    parser = httptools.HttpRequestParser(head)
    await _parse(connection, parser, head)
    head.method = parser.get_method()
    return head


async def read_answer_head(connection: Connection) -> MessageHead:
    head = MessageHead()
    parser = httptools.HttpResponseParser(head)
    # A simple server may end its lines with LF alone. That is safe to accept, since the caller gets them with CRLF.
    parser.set_dangerous_leniencies(lenient_optional_cr_before_lf=True)
    await _parse(connection, parser, head)
    head.status = parser.get_status_code()
    if head.status < 100:
        raise Malformed(f"{head.status} is not a status")
    return head


async def _parse(
    connection: Connection, parser: httptools.HttpRequestParser | httptools.HttpResponseParser, head: MessageHead
) -> None:
    """Takes nothing from the buffer until the head is whole, so it can be cancelled and begun again."""
    buffer = connection.buffer
    parsed = 0
    while not head.complete:
        if parsed == len(buffer) and not await connection.more():
            raise Truncated
        # The parser is fed only up to the blank line, so that it never sees the body.
        blank_line = _END_OF_HEAD.search(buffer, max(0, parsed - 2))
        end = max(blank_line.end(), parsed + 1) if blank_line else len(buffer)
        if end > MAX_HEAD_BYTES:
            cause = f"its head is larger than {MAX_HEAD_BYTES // 1024} KiB"
            raise Malformed(cause, HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE)
        try:
            parser.feed_data(buffer[parsed:end])
        except httptools.HttpParserUpgrade:
            pass
        except httptools.HttpParserError as error:
            raise Malformed(str(error)) from None
        parsed = end
        if blank_line and not head.complete and parsed > 16:
            # A few empty lines may come first. Thousands would each cost a turn of this loop.
            raise Malformed("it begins with empty lines")
    connection.take(parsed)
    head.version = parser.get_http_version()
    if head.version not in ("1.0", "1.1"):
        raise Malformed(f"HTTP/{head.version} is not supported", HTTPStatus.HTTP_VERSION_NOT_SUPPORTED)


class Body:
    """A message's body as it arrives. A read that is cancelled loses nothing."""

    def __init__(self, connection: Connection, length: int | Framing) -> None:
        self.length = length
        self.done = length == 0
        # The lines of the trailer fields, once it is done.
        self.trailers = bytearray()
        self._connection = connection
        # What is left of the body, or of its present chunk.
        self._left = length if isinstance(length, int) else 0
        self._after_chunk = self._in_trailers = False

    @property
    def has_arrived(self) -> bool:
        """Whether one read will give all the rest without waiting."""
        return isinstance(self.length, int) and self._left <= len(self._connection.buffer)

    async def read(self) -> bytes:
        """The next part, which is empty only at the end. Raises Malformed."""
        connection = self._connection
        while self.length is Framing.CHUNKED and not self._left and not self.done:
            self._take_line(await self._line())
        if self.done:
            return b""
        if not connection.buffer and not await connection.more():
            if self.length is not Framing.UNTIL_CLOSE or connection.failed:
                raise Truncated
            self.done = True
            return b""
        if self.length is Framing.UNTIL_CLOSE:
            return connection.take(len(connection.buffer))
        data = connection.take(self._left)
        self._left -= len(data)
        self.done = not self._left and self.length is not Framing.CHUNKED
        return data

    async def _line(self) -> bytes:
        connection = self._connection
        searched = 0
        while (end := connection.buffer.find(b"\n", searched)) < 0:
            searched = len(connection.buffer)
            if searched > MAX_HEAD_BYTES:
                raise Malformed("a line between its chunks is too long")
            if not await connection.more():
                raise Truncated
        return connection.take(end + 1)

    def _take_line(self, line: bytes) -> None:
        if self._in_trailers:
            if line == b"\r\n":
                self.done = True
            elif _TRAILER.fullmatch(line) and len(self.trailers) + len(line) <= MAX_HEAD_BYTES:
                self.trailers += line
            else:
                raise Malformed("its trailers are invalid or too large")
        elif self._after_chunk:
            if line != b"\r\n":
                raise Malformed("a chunk is longer than its size")
            self._after_chunk = False
        elif size := _CHUNK_SIZE.fullmatch(line):
            self._left = int(size[1], 16)
            self._after_chunk = self._left > 0
            self._in_trailers = self._left == 0
        else:
            raise Malformed("a chunk's size is invalid")


def chunk(data: bytes, body: Body) -> bytes:
    """Encodes what was just read from the body as a chunk. Empty data gives the last chunk, with the trailers."""
    return b"%x\r\n%b\r\n" % (len(data), data) if data else b"0\r\n%b\r\n" % bytes(body.trailers)

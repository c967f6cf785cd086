"""An aiohttp server on a port that drops stalled callers and keeps to its share of the open files."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, cast

from aiohttp import web

from tidebook.infra.http.port import Accepted, Port


class _Connection(Accepted):
    """Stands between the transport and aiohttp's protocol, to tell the port whether the caller makes progress."""

    def __init__(self, port: Port, protocol: asyncio.Protocol) -> None:
        self._port = port
        self._protocol = protocol
        self.request: web.BaseRequest | None = None
        self.requests = 0
        self._received_bytes = 0

    @property
    def busy(self) -> bool:
        return self.request is not None

    def awaited(self) -> object:
        if self.request is None:
            # A head must come whole in time, so a trickle is no progress.
            return self.requests
        if self.request.content.is_eof() or not self.transport.is_reading():
            return None
        return self.requests, self._received_bytes

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._protocol.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self._received_bytes += len(data)
        self._protocol.data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._port.forget(self)
        self._protocol.connection_lost(exc)

    def pause_writing(self) -> None:
        self._protocol.pause_writing()

    def resume_writing(self) -> None:
        self._protocol.resume_writing()


class Listener:
    def __init__(
        self,
        listening: socket.socket,
        answer: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]],
        *,
        share: float = 1 / 8,
        crowded_stall_s: float = 2.0,
    ) -> None:
        """`share` and `crowded_stall_s` are passed on to `Port`."""
        self._port = Port(listening, share, crowded_stall_s)
        self._answer = answer

    @asynccontextmanager
    async def serving(self, **options: Any) -> AsyncIterator[None]:
        """The options are those of aiohttp's low-level server."""
        # Cancelling the handler is how a caller that hangs up leaves its queue.
        server = web.Server(self._handle, handler_cancellation=True, auto_decompress=False, access_log=None, **options)
        async with self._port.serving(lambda: _Connection(self._port, server())):
            try:
                yield
            finally:
                self._port.stop_accepting()
                server.pre_shutdown()
                await server.shutdown(0.1)

    async def drain(self, patience_s: float) -> None:
        """Takes no more connections, and waits for the requests that it has."""
        await self._port.drain(patience_s)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = request.transport and request.transport.get_protocol()
        if not isinstance(connection, _Connection):
            raise ConnectionResetError("The caller has gone.")
        connection.request = request
        try:
            response = await self._answer(request)
        finally:
            connection.request = None
            connection.requests += 1
        if not self._port.keeps_connections:
            response.force_close()
        return response

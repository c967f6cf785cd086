"""One TCP connection, with a bounded buffer each way and each direction closed on its own."""

import asyncio
import socket
import struct
from contextlib import suppress
from typing import cast

# Reading stops while this much is unread, so a fast sender is held to the pace of a slow receiver.
BUFFER_BYTES = 128 * 1024


def reset(transport: asyncio.Transport) -> None:
    """Ends a connection so that the other end sees an error. A plain close can pass for the end of a body."""
    # The socket may have been closed just now, for which uvloop raises ValueError.
    with suppress(OSError, ValueError):
        if connection := transport.get_extra_info("socket"):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    transport.abort()


class Connection(asyncio.Protocol):
    """Writing never raises: whoever reads from the connection learns that it has ended."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self.buffer = bytearray()
        # Nothing more will arrive.
        self.ended = False
        # It was lost before the other end had closed its side in good order.
        self.failed = False
        self.writable = True
        self._loop = asyncio.get_running_loop()
        self._reading = True
        self._arrival: asyncio.Future[None] | None = None
        self._has_room = asyncio.Event()
        self._has_room.set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.buffer += data
        if len(self.buffer) >= BUFFER_BYTES and self._reading:
            self._reading = False
            self.transport.pause_reading()
        self._wake()

    def eof_received(self) -> bool:
        self.ended = True
        self._wake()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self.failed = not self.ended
        self.ended = True
        self.writable = False
        self._wake()
        self._has_room.set()

    def pause_writing(self) -> None:
        self._has_room.clear()

    def resume_writing(self) -> None:
        self._has_room.set()

    async def more(self) -> bool:
        """Waits for the buffer to grow. False if it never will."""
        size = len(self.buffer)
        if not self.ended:
            self._resume_reading()
            self._arrival = self._loop.create_future()
            await self._arrival
        return len(self.buffer) > size

    def take(self, most: int) -> bytes:
        """Removes up to `most` bytes from the buffer and returns them, without waiting."""
        data = bytes(self.buffer[:most])
        del self.buffer[:most]
        if len(self.buffer) < BUFFER_BYTES:
            self._resume_reading()
        return data

    def write(self, data: bytes) -> None:
        if self.writable and not self.transport.is_closing():
            self.transport.write(data)

    async def drain(self) -> None:
        await self._has_room.wait()

    def half_close(self) -> None:
        if self.writable and not self.transport.is_closing():
            self.writable = False
            with suppress(OSError):
                self.transport.write_eof()

    def _resume_reading(self) -> None:
        if not self._reading and not self.ended and not self.transport.is_closing():
            self._reading = True
            self.transport.resume_reading()

    def _wake(self) -> None:
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)

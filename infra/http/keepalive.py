"""Notices a peer whose machine has gone without closing the connection. Left alone, that takes hours."""

import socket
from asyncio import BaseTransport
from contextlib import suppress

PROBES = 3
# macOS has another name for it.
_IDLE = getattr(socket, "TCP_KEEPIDLE", None) or socket.TCP_KEEPALIVE  # type: ignore[attr-defined,unused-ignore]


def keep_alive(connection: socket.socket | BaseTransport | None, every_s: int) -> None:
    """A silent connection is probed this often, and fails after PROBES have gone unanswered."""
    if found := connection if isinstance(connection, socket.socket | None) else connection.get_extra_info("socket"):
        # It may have been closed just now, which uvloop tells with ValueError.
        with suppress(OSError, ValueError):
            found.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option, value in (_IDLE, every_s), (socket.TCP_KEEPINTVL, every_s), (socket.TCP_KEEPCNT, PROBES):
                found.setsockopt(socket.IPPROTO_TCP, option, value)

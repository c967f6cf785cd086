"""Notices a peer whose machine has gone without closing the connection. Left alone, that takes hours."""

import socket
from asyncio import BaseTransport
from contextlib import suppress

PROBES = 3
# macOS has another name for it.
_IDLE = getattr(socket, "TCP_KEEPIDLE", None) or socket.TCP_KEEPALIVE  # type: ignore[attr-defined,unused-ignore]


def keep_alive(connection: socket.socket | BaseTransport | None, every_s: int) -> None:
    """A silent connection is probed this often, and fails after PROBES have gone unanswered."""
    tcp_socket = connection if isinstance(connection, socket.socket | None) else connection.get_extra_info("socket")
    if not tcp_socket:
        return
    # The socket may have been closed just now, for which uvloop raises ValueError.
    with suppress(OSError, ValueError):
        tcp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        tcp_socket.setsockopt(socket.IPPROTO_TCP, _IDLE, every_s)
        tcp_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, every_s)
        tcp_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, PROBES)

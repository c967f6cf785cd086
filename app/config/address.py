"""An address to listen on."""

import socket
from typing import NamedTuple

from tidebook.domain.errors import BadInput


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, name: str, text: str) -> "Address":
        """A bare port means loopback."""
        host, _, port = text.rpartition(":")
        if not (port.isascii() and port.isdigit() and 0 < int(port) < 65536):
            raise BadInput(f"{name} is {text!r}, but must be PORT or HOST:PORT, with a port from 1 to 65535.")
        return cls(host.strip("[]") or "127.0.0.1", int(port))

    @classmethod
    def of(cls, listener: socket.socket) -> "Address":
        return cls(*listener.getsockname()[:2])

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def reachable(self) -> "Address":
        """Where this machine reaches it: a wildcard becomes loopback."""
        return self._replace(host={"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host))

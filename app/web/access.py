"""Access control. Callers on this machine may read from a server on loopback. Everything else needs the token."""

import os
import secrets
import socket
import tempfile
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from aiohttp import web

from tidebook.domain.errors import BadInput


def private_folder() -> Path:
    """Shared by this user's Tidebook processes on this machine, and by nobody else."""
    folder = Path(tempfile.gettempdir()) / f"tidebook-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid() or folder.lstat().st_mode & 0o077:
        raise BadInput(f"{folder} is another user's, or is open to them. Remove it, or set TMPDIR.")
    return folder


def token() -> str:
    """TIDEBOOK_TOKEN, or else one that is made up once, which only this user on this machine can read."""
    if configured := os.environ.get("TIDEBOOK_TOKEN", "").strip():
        return configured
    path = private_folder() / "token"
    # Linking fails if the file exists, so processes that start together agree on one token, and none reads half of it.
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
        draft.write(secrets.token_urlsafe())
        draft.flush()
        path.hardlink_to(draft.name)
    return path.read_text()


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host.lower() == "localhost"


class Guard:
    def __init__(self, listener: socket.socket) -> None:
        self._expected = f"Bearer {token()}".encode(errors="replace")
        # The peer's address would not do: a sidecar's connections come from loopback, whoever made them.
        self._on_loopback = is_loopback(listener.getsockname()[0])

    def admits(self, request: web.Request) -> bool:
        if secrets.compare_digest(request.headers.get("Authorization", "").encode(errors="replace"), self._expected):
            return True
        return request.method in ("GET", "HEAD") and self._on_loopback and _is_from_here(request)


def _is_from_here(request: web.Request) -> bool:
    """False if it came through a proxy, from another site's page, or by a name that was pointed at this machine."""
    headers = request.headers
    host = headers.get("Host", "")
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    proxied = any(header in headers for header in ("Forwarded", "X-Forwarded-For", "X-Real-IP", "Via"))
    return is_loopback(name) and not proxied and headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin")

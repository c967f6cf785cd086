"""The two tokens that all of a service's processes share: the administrator's, and the one that only reads."""

import hmac
import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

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


def read_token() -> str:
    """TIDEBOOK_READ_TOKEN, or else a hash of the administrator's token, from which that one cannot be found."""
    configured = os.environ.get("TIDEBOOK_READ_TOKEN", "").strip()
    if configured == token():
        raise BadInput("TIDEBOOK_READ_TOKEN is the same as TIDEBOOK_TOKEN, so it could write. Give it another value.")
    return configured or hmac.new(token().encode(errors="replace"), b"read-only token", "sha256").hexdigest()

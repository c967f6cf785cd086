"""How the gateways of one machine find each other. Each keeps a lock on a file that is named for its peer port."""

import errno
import socket
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from tidebook.infra.runtime.locks import try_lock

_SUFFIX = ".peer"


class GatewayList:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._own: Path | None = None
        self._lock: BinaryIO | None = None

    def addresses(self, own_address: str) -> list[str]:
        """Lists this gateway first, so that of two that start together at least one finds the other."""
        own = self._folder / f"{own_address}{_SUFFIX}"
        with suppress(OSError):
            # The file may have been deleted, by hand or as a dead gateway's just before it was locked.
            if own != self._own or not self._lock or not own.exists():
                self.close()
                self._own = own
                self._lock = try_lock(own)
        others = [path.stem for path in self._folder.glob(f"*{_SUFFIX}") if path != own and _is_in_use(path)]
        return [own_address, *others]

    def close(self) -> None:
        if self._own and self._lock:
            self._own.unlink(missing_ok=True)
            self._lock.close()
        self._own = self._lock = None


def _is_in_use(path: Path) -> bool:
    """The file of a dead gateway, whose lock is free, is deleted, unless its HAProxy still has the port."""
    with suppress(OSError):
        lock = try_lock(path)
        if lock is None:
            return True
        with lock:
            if _is_taken(path.stem):
                return True
            path.unlink()
    return False


def _is_taken(address: str) -> bool:
    host, _, port = address.rpartition(":")
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as trial:
        # Connections that are closing do not count, but a listener does.
        trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            trial.bind((host.strip("[]"), int(port)))
        except (OSError, ValueError, OverflowError) as error:
            return getattr(error, "errno", None) == errno.EADDRINUSE
    return False

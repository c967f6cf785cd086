"""How the gateways of one machine find each other. Each keeps a lock on a file that is named for its peer port."""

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

    def others(self, own_address: str) -> list[str]:
        """Lists this gateway first, so that of two that start together at least one finds the other."""
        own = self._folder / f"{own_address}{_SUFFIX}"
        with suppress(OSError):
            # The file may have been deleted, by hand or as a dead gateway's just before it was locked.
            if own != self._own or not self._lock or not own.exists():
                self.close()
                self._own = own
                self._lock = try_lock(own)
        return [path.stem for path in self._folder.glob(f"*{_SUFFIX}") if path != own and _is_held(path)]

    def close(self) -> None:
        if self._own and self._lock:
            self._own.unlink(missing_ok=True)
            self._lock.close()
        self._own = self._lock = None


def _is_held(path: Path) -> bool:
    """The file of a dead gateway, whose lock is free, is deleted."""
    with suppress(OSError):
        lock = try_lock(path)
        if lock is None:
            return True
        with lock:
            path.unlink()
    return False

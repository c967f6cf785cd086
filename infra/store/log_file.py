"""Notices when an SQLite log's file is deleted or replaced. SQLite itself would go on writing to the old one."""

import threading
from pathlib import Path

_SIDECARS = "-wal", "-shm"


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        stat = path.stat()
    except FileNotFoundError:
        return None
    return stat.st_dev, stat.st_ino


class LogFile:
    def __init__(self, path: Path) -> None:
        # Every name of the file must lead to the same lock.
        self._path = path.resolve()
        self._held: dict[str, tuple[int, int] | None] = {}
        self._checking = threading.Lock()
        # True from when a replacement is noticed until the decider starts on the new file.
        self.replaced = False

    def beside(self, suffix: str) -> Path:
        return self._path.with_name(self._path.name + suffix)

    def hold(self) -> bool:
        """Starts watching the file that is there now. Returns whether it has replaced the one watched before."""
        self._held = self._identities()
        replaced = self.replaced
        self.replaced = False
        return replaced

    def _identities(self) -> dict[str, tuple[int, int] | None]:
        # The main file is checked last. If it is still the old one, so were the sidecars that were checked before it.
        return {suffix: _identity(self.beside(suffix)) for suffix in (*_SIDECARS, "")}

    def was_replaced(self) -> bool:
        """Returns True once for each replacement, and then deletes the old file's sidecars."""
        with self._checking:
            if not self._held:
                return False
            current = self._identities()
            if current[""] == self._held[""]:
                self._held = current
                return False
            # SQLite would apply the old file's write-ahead log to the new one, and so destroy it.
            for suffix in _SIDECARS:
                if current[suffix] == self._held[suffix]:
                    self.beside(suffix).unlink(missing_ok=True)
            self._held = {}
            self.replaced = True
            return True

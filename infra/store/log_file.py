"""An SQLite log's file, which can be deleted or replaced under a process that goes on writing to the old one."""

import threading
from pathlib import Path

_SIDECARS = "-wal", "-shm"


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        found = path.stat()
    except FileNotFoundError:
        return None
    return found.st_dev, found.st_ino


class LogFile:
    def __init__(self, path: Path) -> None:
        # Every name of the file must lead to the same lock.
        self._path = path.resolve()
        self._held: dict[str, tuple[int, int] | None] = {}
        self._checking = threading.Lock()
        # It was replaced, and the decider has yet to begin on the one that is there now.
        self.replaced = False

    def beside(self, suffix: str) -> Path:
        return self._path.with_name(self._path.name + suffix)

    def hold(self) -> bool:
        """From here on, another file in its place is noticed. Returns whether this one has replaced the last."""
        self._held, replaced, self.replaced = self._identities(), self.replaced, False
        return replaced

    def _identities(self) -> dict[str, tuple[int, int] | None]:
        # The log's own file comes last, so that the others are not the new log's while it is still the old one.
        return {suffix: _identity(self.beside(suffix)) for suffix in (*_SIDECARS, "")}

    def was_replaced(self) -> bool:
        """True once for each time."""
        with self._checking:
            if not self._held:
                return False
            found = self._identities()
            if found[""] == self._held[""]:
                self._held = found
                return False
            # SQLite would apply the old file's write-ahead log to the new one, and so destroy it.
            for suffix in _SIDECARS:
                if found[suffix] == self._held[suffix]:
                    self.beside(suffix).unlink(missing_ok=True)
            self._held, self.replaced = {}, True
            return True

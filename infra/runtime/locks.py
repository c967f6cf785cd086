"""File locks. The kernel lets go of them when their process ends, however it ends."""

import fcntl
from pathlib import Path
from typing import BinaryIO


def try_lock(path: Path, shared: bool = False) -> BinaryIO | None:
    """The lock, held until it is closed; None if someone else has it."""
    file = path.open("ab")
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file

"""The output of one workload's pods."""

import os
import subprocess
import threading
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

KEPT_LOGS, MAX_LOG_BYTES = 20, 10 * 2**20
# Many servers fail a request if they cannot log it. So a pod writes to a pipe, and this copies the pipe to the file,
# dropping what a full disk will not take. It is a process of its own because pods outlive a Tidebook that is killed.
# After a failed write it waits for the next line, and by then there may be room for that.
_COPY = r"""until cat >>"$LOG" || ! IFS= read -r line; do printf '%s\n' "$line" >>"$LOG"; done"""


class Logs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()

    def path(self, pod: str) -> Path:
        return self._folder / f"{pod}.log"

    def open(self, pod: str) -> BinaryIO:
        """The pipe for a pod's output. Its reader ends once every copy of it is closed."""
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
        read_end, write_end = os.pipe()
        try:
            copier = subprocess.Popen(
                ["/bin/sh", "-c", _COPY],
                cwd="/",
                env={"LOG": str(self.path(pod)), "PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
                stdin=read_end,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError:
            os.close(write_end)
            raise
        finally:
            os.close(read_end)
        threading.Thread(target=copier.wait, daemon=True).start()
        return os.fdopen(write_end, "wb")

    def prune(self, running: Collection[str]) -> None:
        """Deletes all files but those of running pods and of the last KEPT_LOGS that ended."""
        with suppress(OSError):
            ended = [file for file in self._folder.iterdir() if file.stem not in running]
            for file in sorted(ended, key=lambda file: file.stat().st_mtime)[:-KEPT_LOGS]:
                file.unlink()

    def trim(self, pod: str) -> None:
        with suppress(OSError):
            if self.path(pod).stat().st_size > MAX_LOG_BYTES:
                os.truncate(self.path(pod), 0)

"""The demo's queue, and as a program its worker. A job is a file, which moves from one folder to the next."""

import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

JOB_S = 0.2
_IDLE_S = 0.02


class JobQueue:
    def __init__(self, folder: Path) -> None:
        self._waiting, self._taken, self._done = (folder / name for name in ("waiting", "taken", "done"))
        for part in self._waiting, self._taken, self._done:
            part.mkdir(exist_ok=True)
        self.added = 0

    def add(self) -> None:
        (self._waiting / f"{self.added:06}").touch()
        self.added += 1

    def done(self) -> int:
        return len(list(self._done.iterdir()))

    def take(self) -> str | None:
        for job in sorted(path.name for path in self._waiting.iterdir()):
            # Of the workers that try to move it, one succeeds.
            with suppress(FileNotFoundError):
                (self._waiting / job).rename(self._taken / job)
                return job
        return None

    def finish(self, job: str) -> None:
        (self._taken / job).rename(self._done / job)


def work(queue: JobQueue) -> None:
    """After SIGTERM it finishes the job in hand, and takes no other."""
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    while not stopping.is_set():
        job = queue.take()
        time.sleep(JOB_S if job else _IDLE_S)
        if job:
            queue.finish(job)


if __name__ == "__main__":
    work(JobQueue(Path(sys.argv[1])))

"""A pod with no port, for tests. It says what it has done, and is told to go on, by files in its directory."""

import os
import signal
import sys
import time
from pathlib import Path

NAME = os.environ["POD_NAME"]


def wait_for(name):
    while not Path(name).exists():
        time.sleep(0.02)


def in_child(work):
    if pid := os.fork():
        return pid
    work()
    os._exit(0)


def burn(seconds):
    while time.process_time() < seconds:
        pass


def job():
    """A child does the job, and would die of a SIGTERM that reached it."""

    def work():
        wait_for("finish")
        Path(f"{NAME}.done").touch()

    child = in_child(work)
    signal.signal(signal.SIGTERM, lambda *_: Path(f"{NAME}.told").touch())
    Path(f"{NAME}.up").touch()
    os.waitpid(child, 0)


def plain_job():
    signal.signal(signal.SIGTERM, lambda *_: Path(f"{NAME}.told").touch())
    Path(f"{NAME}.up").touch()
    wait_for("finish")
    Path(f"{NAME}.done").touch()


def forks():
    """It shares 64 MiB with four children. One uses 0.6 s of CPU at first, and on `go` five more use 0.1 s each."""

    def early():
        burn(0.6)
        Path("burnt-early").touch()
        wait_for("go")

    shared = b"x" * 64 * 2**20
    for _ in range(3):
        in_child(signal.pause)
    os.waitpid(in_child(early), 0)
    for _ in range(5):
        os.waitpid(in_child(lambda: burn(0.1)), 0)
    Path("burnt").write_text(str(len(shared)))
    signal.pause()


globals()[sys.argv[1]]()

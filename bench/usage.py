"""What a process uses, and where its time goes."""

import shutil
import signal
import subprocess
import sys
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil


def cpu_seconds(pid: int) -> float:
    """With that of its children, whether they have ended or not."""
    parent = psutil.Process(pid)
    seconds = sum(parent.cpu_times()[:4])
    for child in parent.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(child.cpu_times()[:4])
    return seconds


def megabytes(pid: int) -> float:
    """Resident memory, with that of its children. What they share counts once."""
    parent = psutil.Process(pid)
    size = parent.memory_info().rss
    for child in parent.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            size += child.memory_full_info().uss
    return size / 2**20


def add_profile_option(parser: ArgumentParser) -> None:
    text = "write py-spy's folded stacks of Tidebook there, one file for each case; it disturbs the figures"
    parser.add_argument("--profile", type=_profile_folder, metavar="FOLDER", help=text)


def _py_spy() -> str | None:
    return shutil.which("py-spy", path=Path(sys.executable).parent) or shutil.which("py-spy")


def _profile_folder(text: str) -> Path:
    if not _py_spy():
        raise ArgumentTypeError("it needs py-spy: pip install py-spy")
    return Path(text).resolve()


@contextmanager
def profiled(pid: int, folder: Path | None, case: str) -> Iterator[None]:
    """Samples the thread that holds the interpreter's lock. With no folder it does nothing."""
    if folder is None:
        yield
        return
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / f"{case}.folded"
    flags = ["--format=raw", "--gil", "--nonblocking", "--function", f"--pid={pid}", f"--output={file}"]
    spy = subprocess.Popen([_py_spy(), "record", *flags], stdout=subprocess.DEVNULL)
    try:
        yield
    finally:
        spy.send_signal(signal.SIGINT)
        spy.wait()
        print(f"The profile is in {file}" if file.exists() else f"py-spy could not profile {case}")

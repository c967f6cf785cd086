"""Worker processes for replays and simulations.

They are forks, because only a fork starts quickly enough and already has the policies that this process has loaded.
"""

import gc
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.synchronize import Lock
from typing import TypeVar

from tidebook.domain.errors import BadInput

# Called with the share of the whole work that has been done since the last call.
Progress = Callable[[float], object]

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_FORK = multiprocessing.get_context("fork")


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def inherited_lock() -> Lock:
    """A lock that is shared with the workers that are forked afterwards."""
    return _FORK.Lock()


def worker_pool(size: int, on_interrupt: signal.Handlers) -> ProcessPoolExecutor:
    """On Ctrl-C a worker ends at once (SIG_DFL) or finishes its item (SIG_IGN). Neither prints a traceback."""
    return ProcessPoolExecutor(size, _FORK, _prepare_worker, (on_interrupt,))


def in_parallel(work: Callable[[_Item], _Result], items: Sequence[_Item], jobs: int | None) -> Iterator[_Result]:
    """The results in order. With one job or one item, the work is done in this process."""
    size = min(jobs or usable_cores(), len(items))
    if size <= 1:
        yield from map(work, items)
        return
    pool = worker_pool(size, on_interrupt=signal.SIG_DFL)
    try:
        yield from pool.map(work, items)
    except BrokenProcessPool:
        raise BadInput("A worker process was killed, perhaps for want of memory. Try fewer with --jobs.") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _prepare_worker(on_interrupt: signal.Handlers) -> None:
    signal.signal(signal.SIGINT, on_interrupt)
    # A collection would otherwise touch, and so copy, all the memory that is shared with the parent.
    gc.freeze()

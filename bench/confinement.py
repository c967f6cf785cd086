"""Gives a process only a share of the time, by stopping and continuing it. That needs no rights over cgroups."""

import asyncio
import multiprocessing
import os
import signal
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

PERIOD_S = 0.04


@asynccontextmanager
async def confined(pid: int, first_share: float) -> AsyncIterator[Any]:
    """Yields the share, whose `value` may be changed. The signals come from a process that has nothing else to do."""
    context = multiprocessing.get_context("spawn")
    share = context.Value("d", first_share, lock=False)
    has_begun = context.Event()
    warden = context.Process(target=_stop_and_continue, args=(pid, share, has_begun), daemon=True)
    warden.start()
    try:
        assert await asyncio.to_thread(has_begun.wait, 60), "The process that sends the signals did not start"
        yield share
    finally:
        warden.kill()
        warden.join()
        os.kill(pid, signal.SIGCONT)


def _stop_and_continue(pid: int, share: Any, has_begun: Any) -> None:
    has_begun.set()
    while True:
        os.kill(pid, signal.SIGSTOP)
        time.sleep(PERIOD_S * (1 - share.value))
        os.kill(pid, signal.SIGCONT)
        time.sleep(PERIOD_S * share.value)

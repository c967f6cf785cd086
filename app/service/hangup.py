"""Tells the SIGHUP of a terminal that is closed, which stops the process, from `kill -HUP`, which reloads it.

The signal is the same. So it means a closed terminal if the process loses its terminal at about that time. That may
be just before, or just after, as some terminals signal their shell first and close afterwards.
"""

import asyncio
import math
import os
import signal
from collections.abc import Callable
from time import monotonic

ABOUT_S = 3.0
LOOK_S = 0.25


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


class Hangups:
    def __init__(self, stop: Callable[[], None], reload: Callable[[], None]) -> None:
        self._stop, self._reload = stop, reload
        # Under nohup, which ignores SIGHUP, the process outlives its terminal.
        self._attached = signal.getsignal(signal.SIGHUP) != signal.SIG_IGN and _has_terminal()
        self._signalled_at = self._lost_at = -math.inf
        self._closed = False
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._on_signal)

    async def watch_terminal(self) -> None:
        """A job that was disowned loses its terminal with no signal, and a later `kill -HUP` is then a reload."""
        while self._attached:
            await asyncio.sleep(LOOK_S)
            self._look()

    def _on_signal(self) -> None:
        self._signalled_at = monotonic()
        self._look()
        if not self._closed:
            self._reload()

    def _look(self) -> None:
        if self._attached and not _has_terminal():
            self._attached = False
            self._lost_at = monotonic()
        # Both the shell and the kernel may send the signal, and a second stop would cut the drain short.
        if not self._closed and abs(self._signalled_at - self._lost_at) <= ABOUT_S:
            self._closed = True
            self._stop()

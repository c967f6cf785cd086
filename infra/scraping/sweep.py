"""One timer for the timeouts of all open scrapes. Nearly all end within milliseconds, and so are never looked at."""

import asyncio
from typing import Protocol

SWEEP_S = 1 / 16


class Timed(Protocol):
    # On the sweep's clock.
    due: float

    def on_due(self) -> None:
        """Is called in each sweep after `due`, until it moves `due` on or leaves the sweep."""

    def cancel(self) -> None:
        """Ends it, and takes it out of the sweep."""


class Sweep:
    def __init__(self) -> None:
        # This clock counts sweeps. So a time in which this process stalled, and read no answer, is held against no pod.
        self.now = 0.0
        # A set that keeps its order. Its members delete themselves.
        self.open: dict[Timed, None] = {}
        self._timer: asyncio.TimerHandle | None = None

    def add(self, timed: Timed) -> None:
        self.open[timed] = None
        if self._timer is None:
            self._arm()

    def close(self) -> None:
        while self.open:
            next(iter(self.open)).cancel()
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _arm(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(SWEEP_S, self._run)

    def _run(self) -> None:
        self.now += SWEEP_S
        self._timer = None
        if self.open:
            self._arm()
        for timed in [timed for timed in self.open if timed.due < self.now]:
            # An earlier one may have ended it.
            if timed in self.open:
                timed.on_due()

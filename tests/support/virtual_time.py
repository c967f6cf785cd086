"""An event loop for tests of schedules, which then take no real time and come out the same on any machine."""

import asyncio
import selectors


class _Skipping(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits for something that will never happen"
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """Instead of waiting, it moves its clock to the next timer."""

    def __init__(self):
        self._clock = _Skipping()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now

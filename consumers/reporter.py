"""Sends observations to the bus for the other roles, which must never wait on it."""

import asyncio
from collections import deque
from collections.abc import Callable

from tidebook.consumers.collector.client import BatchRefused, CollectorClient
from tidebook.consumers.role import IDLE_BEAT_S, Beat, wait
from tidebook.domain.observations import Sample
from tidebook.infra.bus import wire
from tidebook.infra.bus.base import Bus
from tidebook.infra.bus.wire import Message
from tidebook.infra.runtime import telemetry

MAX_WAITING = 100_000
# Reports are batched for 20 ms: one message for many costs a thirtieth as much for each. And those that follow from a
# command's write do not compete with what a request is still waiting for.
LINGER_S = 0.02
_MAX_BATCH = 5000
_MAX_URGENT = 1000


class Reporter:
    def __init__(self, destination: Bus | CollectorClient, offer: Callable[[Sample], bool] = lambda _: False) -> None:
        """A gateway that runs on its own reaches the bus through a collector, which takes only samples.

        `offer` gives an urgent sample to the decider in this process, and says whether that took it.
        """
        self._destination = destination
        self._offer = offer
        # There are two queues, so that a flood of samples during an outage cannot push out a declaration.
        self._samples: deque[Message] = deque(maxlen=MAX_WAITING)
        self._others: deque[Message] = deque(maxlen=MAX_WAITING)
        # Copies of the urgent samples. They may be dropped, as the samples themselves follow.
        self._urgent: deque[Sample] = deque(maxlen=_MAX_URGENT)
        # The workload, source and signal of each whose last sample was urgent, as an ordered set.
        self._were_urgent: dict[tuple[str, str, str], None] = {}
        self._sending: list[Message] = []
        self._has_messages = asyncio.Event()
        self._has_urgent = asyncio.Event()

    def report(self, message: Message, urgent: bool = False) -> None:
        """Queues a message. An `urgent` one does not wait to be batched, and such a sample overtakes any backlog."""
        queue = self._others
        if type(message) is Sample:
            queue = self._samples
            if urgent or self._were_urgent:
                self._send_ahead(message, urgent)
            # Once the decider has it, sending it at once would only compete with the write of the command.
            urgent = urgent and not self._offer(message)
        if len(queue) == MAX_WAITING:
            telemetry.DROPPED.inc()
        queue.append(message)
        self._has_messages.set()
        if urgent:
            self._has_urgent.set()

    def _send_ahead(self, sample: Sample, urgent: bool) -> None:
        """The sample after an urgent one goes ahead too. Otherwise a spike would look as if it had lasted."""
        origin = sample.workload, sample.source, sample.signal
        if origin in self._were_urgent:
            del self._were_urgent[origin]
        elif not urgent:
            return
        self._urgent.append(sample)
        if urgent:
            self._were_urgent[origin] = None
            if len(self._were_urgent) > _MAX_URGENT:
                del self._were_urgent[next(iter(self._were_urgent))]

    async def run(self, beat: Beat) -> None:
        while True:
            await self.flush(beat)
            beat()
            await wait(self._has_messages, IDLE_BEAT_S)
            await wait(self._has_urgent, LINGER_S)
            self._has_messages.clear()
            self._has_urgent.clear()

    async def flush(self, beat: Callable[[], None] = lambda: None) -> None:
        await self._destination.connect()
        while self._sending or self._others or self._samples:
            # A batch that failed is kept and sent again. The decider knows a repeat when it sees one.
            for queue in (self._others, self._samples):
                room = _MAX_BATCH - len(self._sending)
                self._sending += [queue.popleft() for _ in range(min(len(queue), room))]
            urgent = list(self._urgent)
            self._urgent.clear()
            try:
                await self._send(self._sending, urgent)
            except BatchRefused:
                telemetry.DROPPED.inc(len(self._sending))
                self._sending = []
                raise
            self._sending = []
            # Under steady load this loop never ends, so it must show that it is alive.
            beat()

    async def _send(self, messages: list[Message], urgent: list[Sample]) -> None:
        destination = self._destination
        if isinstance(destination, CollectorClient):
            await destination.send(messages, urgent)
        else:
            await destination.send(list(wire.pack(messages, await destination.connect(), urgent)))

"""Reads lag as the poller does, on a clock that the test moves."""

import asyncio
import time

import psutil
from msgspec.structs import replace

from tidebook.domain.autoscaler.setting_keys import parse
from tidebook.domain.autoscaler.signal import Signal
from tidebook.infra.platform.workloads import Pod, Workload
from tidebook.infra.signals.kafka_lag import KafkaLag
from tidebook.infra.signals.reading import NoData

SETTINGS = parse({"window": "60s"})


class Lag:
    def __init__(self, source, name):
        self.now, self.pods = 0.0, 0
        # With a long period, a few reads cover many minutes.
        self.signal = Signal(name="backlog", kind="lag", target=10, period=100, group=name, topics=(name,))
        self.reader = KafkaLag(source, lambda: self.now)

    def watch(self, **changes):
        self.signal = replace(self.signal, **changes)

    async def read(self, after_s=0, **changes):
        self.now += after_s
        signal = replace(self.signal, **changes)
        pods = tuple(Pod(f"pod-{number}", "", "", 0.0) for number in range(self.pods))
        return await self.reader.read(Workload(name=f"shop/{signal.group}", settings=SETTINGS, ready=pods), signal)

    async def outcome(self, **changes):
        """The reading, or why there is none."""
        try:
            return await self.read(**changes)
        except NoData as error:
            return str(error)

    async def until(self, condition=lambda reading: not reading.partial, **changes):
        """The first reading that meets the condition. A new topic, group or marker takes Kafka a moment."""
        deadline = time.monotonic() + 45
        while isinstance(outcome := await self.outcome(**changes), str) or not condition(outcome):
            assert time.monotonic() < deadline, outcome
            await asyncio.sleep(0.05)
        return outcome

    async def at_end(self, end):
        """The value once the end offsets add up to that, and any transaction has closed."""
        await self.until(lambda reading: reading.arrived == end)
        return (await self.read()).value


def connections_to(port):
    """The local ports of this process's connections to it."""
    return {each.laddr.port for each in psutil.Process().net_connections() if each.raddr and each.raddr.port == port}

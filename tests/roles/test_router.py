"""The gateway's routing, holding and metering, with no sockets."""

import asyncio
import time

import pytest

from tests.support.live import eventually
from tests.support.roles import NAME, MemoryPlatform, Reports, start
from tidebook.consumers.gateway import router
from tidebook.consumers.gateway.meter import Meter
from tidebook.consumers.gateway.request_queue import Ticket
from tidebook.consumers.gateway.router import Router
from tidebook.infra.platform.workloads import MetricSource, Pod


@pytest.mark.parametrize("metrics", [None, MetricSource(format="prometheus", concurrency=("x",))])
async def test_each_request_that_finds_no_ready_pod_is_one_cold_start(stack, monkeypatch, metrics):
    monkeypatch.setattr(router, "REPORT_S", 0.01)
    platform, reports = MemoryPlatform({"container-concurrency": "1"}, replicas=0, metrics=metrics), Reports()
    routes = Router(platform, reports, time.time, "gateway")
    await start(stack, routes.run)

    async def call():
        ticket = Ticket(routes.proxy.queues[NAME])
        # The second slot is what it takes after its first pod has failed.
        for _ in range(2):
            async with ticket:
                await asyncio.sleep(0)

    cold = [asyncio.create_task(call()) for _ in range(15)]
    await asyncio.sleep(0)
    platform.change(ready=(Pod("pod", "", "", 0),))
    await asyncio.gather(*cold, call(), call())
    reported = len(reports)
    await eventually(lambda: len(reports) >= reported + 2)

    assert reports[0].cold_starts == 1
    assert sum(sample.cold_starts for sample in reports) == 15


def test_a_clock_that_is_set_back_neither_inflates_the_load_nor_leaves_samples_in_the_future():
    now, workload = 100_000.0, MemoryPlatform().inventory.workloads[NAME]
    counted = Meter(lambda: now)
    counted.timed_out = 1
    counted.sample(workload, "gateway")

    counted.set(queued=0, forwarded=3)
    counted.timed_out = 1
    now += 0.5
    counted.set(queued=0, forwarded=3)
    now -= 86_400
    sample = counted.sample(workload, "gateway")

    assert (sample.at, sample.concurrency, sample.timed_out) == (now, 3, 1)

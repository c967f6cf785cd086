"""The local platform, run in the test's own event loop."""

import asyncio
import sys
import time
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from tests.domain.test_fencing import command
from tests.support.live import POD, eventually, processes_in
from tests.support.roles import NAME
from tidebook.consumers.role import cancel
from tidebook.domain.autoscaler.setting_keys import parse
from tidebook.domain.autoscaler.signal_keys import with_signals
from tidebook.infra.local.declared import Declared
from tidebook.infra.local.platform import LocalPlatform
from tidebook.infra.local.process import Program
from tidebook.infra.platform.workloads import Workload

AT_ZERO = {"initial-scale": "0", "allow-zero-initial-scale": "true"}


@pytest.fixture(name="local")
async def local_fixture(tmp_path):
    async with AsyncExitStack() as stack:

        async def start(settings=(), command=POD, name=NAME, metrics=None, serves=True, supervise=True, **program):
            settings = parse(AT_ZERO | dict(settings))
            settings = settings if serves else with_signals(settings, (), serves=False)
            workload = Workload(name=name, settings=settings, metrics=metrics, hosts=("*",))
            programs = {name: Program(tuple(command), str(tmp_path), **program)}
            platform = LocalPlatform(tmp_path / "state", Declared([workload], programs), time.time, supervise)
            await platform.open()
            task = asyncio.create_task(platform.run(lambda: None))

            async def stop(stop_pods=True):
                if not task.done():
                    await cancel(task)
                    await platform.close(stop_pods)

            platform.stop = stop
            stack.push_async_callback(stop)
            return platform

        yield start
    assert processes_in(tmp_path) == []


def ready(platform):
    return {pod.name: pod for pod in platform.inventory.workloads[NAME].ready}


async def scale(platform, replicas, wait=True):
    target = platform.inventory.workloads[NAME].target
    await platform.apply(command(1, target.fence.version + 1, replicas, uid=target.uid))
    await eventually(lambda: platform.inventory.workloads[NAME].target.fence != target.fence)
    if wait:
        await eventually(lambda: len(ready(platform)) == replicas)


def problems(platform):
    return platform.inventory.workloads[NAME].problems


def port_of(pod):
    return int(pod.address.rpartition(":")[2])


def hanging_pod(workers):
    return [sys.executable, "-S", str(Path(__file__).with_name("hanging_pod.py")), "$PORT", workers]

import asyncio

import pytest
import uvloop

from tests.support.virtual_time import VirtualLoop


def pytest_asyncio_loop_factories(config, item):
    """The service runs on uvloop, whose transports differ from asyncio's in how they close."""
    if getattr(item.module, "ON_UVLOOP", False):
        return {"uvloop": uvloop.new_event_loop}
    if getattr(item.module, "ON_VIRTUAL_TIME", False):
        return {"virtual": VirtualLoop}
    return {"asyncio": asyncio.new_event_loop}


@pytest.fixture
async def time_limit():
    """Fails a test that hangs. pytest-timeout raises from a signal handler, which uvloop logs and passes over."""

    def cancel_all():
        for task in asyncio.all_tasks():
            task.cancel()

    timer = asyncio.get_running_loop().call_later(30, cancel_all)
    yield
    timer.cancel()
